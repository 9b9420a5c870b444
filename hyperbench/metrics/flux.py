"""Measures on edges. Each is a mean over the states that the reference visits, so none needs 2^L numbers."""

from abc import abstractmethod
from functools import lru_cache
from typing import ClassVar, NamedTuple

import numpy as np
import scipy

from hyperbench.arrays import Array
from hyperbench.kernels.lattice import DENSE, whole_cube
from hyperbench.models.dynamics import Dynamics, states_after
from hyperbench.models.mixture import shares_given
from hyperbench.plugins.metric import Metric, Score, Subject

_STATES, _PATHS, _CHAINS = 300, 16, 8


class Visits(NamedTuple):
    """At some states: each side's next-trait probabilities, and the fit's reach over the reference's."""

    weights: Array
    fit: Array
    reference: Array
    ratio: Array


def _dense_flux(dynamics: Dynamics) -> Array:
    return dynamics.dense_flux()


def _sampled_flux(dynamics: Dynamics, states: Array) -> tuple[Array, Array]:
    """log reach, and the next-trait probabilities of the paths that get there."""
    parts, rng = dynamics.components(_CHAINS), np.random.default_rng(0)
    reach = np.array([chain.sampled_log_reach(np.zeros_like(states), states, _PATHS, rng) for chain in parts.chains])
    shares = zip(shares_given(reach, parts.weights), parts.chains, strict=True)
    rows = sum(share[:, None] * chain.next_probabilities(states) for share, chain in shares)
    return scipy.special.logsumexp(reach, axis=0, b=parts.weights[:, None]), np.asarray(rows)


@lru_cache(maxsize=1)
def _visits(fit: Subject, reference: Subject) -> Visits:
    assert fit.dynamics is not None and reference.dynamics is not None
    n = fit.dynamics.n_traits
    if n > DENSE:
        rng = np.random.default_rng(0)
        states = states_after(reference.dynamics.sample_paths(_STATES, rng), rng.integers(n, size=_STATES))
        (ours, our_rows), (theirs, their_rows) = (_sampled_flux(d, states) for d in (fit.dynamics, reference.dynamics))
        with np.errstate(invalid="ignore", over="ignore"):
            ratio = np.nan_to_num(np.exp(ours - theirs), posinf=1e300)
        return Visits(np.full(_STATES, 1 / _STATES), our_rows, their_rows, ratio)
    visited = reference.remember(_dense_flux).sum(axis=1) > 1e-200
    ours, theirs = (subject.remember(_dense_flux)[visited] for subject in (fit, reference))
    our_reach, their_reach = ours.sum(axis=1), theirs.sum(axis=1)
    reached = our_reach > 1e-200
    ours[reached] /= our_reach[reached, None]
    ours[~reached] = fit.dynamics.next_probabilities(whole_cube(n).states()[visited][~reached])
    return Visits(their_reach / n, ours, theirs / their_reach[:, None], our_reach / their_reach)


class _StateMean(Metric):
    needs_dynamics: ClassVar[bool] = True

    @abstractmethod
    def at(self, visits: Visits) -> Array: ...

    def score(self, fit: Subject, reference: Subject) -> Score:
        visits = _visits(fit, reference)
        values = self.at(visits)
        sampled = len(fit.ordering.values) > DENSE
        error = float(values.std(ddof=1) / np.sqrt(len(values))) if sampled else 0.0
        return Score(float(np.clip(visits.weights @ values, 0, 1)), error)


class EdgeDistance(_StateMean):
    """Total variation between edge fluxes, averaged over steps."""

    def at(self, visits: Visits) -> Array:
        return np.asarray((visits.reference - visits.ratio[:, None] * visits.fit).clip(0).sum(axis=1))


class SpuriousFlux(_StateMean):
    """The fit's flux on edges that the truth never takes, averaged over steps."""

    truth_only: ClassVar[bool] = True

    def at(self, visits: Visits) -> Array:
        return np.asarray(1 - visits.ratio * (visits.fit * (visits.reference > 0)).sum(axis=1))

    def score(self, fit: Subject, reference: Subject) -> Score:
        assert fit.dynamics is not None and reference.dynamics is not None
        n = fit.dynamics.n_traits
        if n <= DENSE:
            return super().score(fit, reference)
        # The ratio of reaches has a heavy tail, so follow the fit's own paths and ask the truth.
        rng = np.random.default_rng(0)
        paths, steps = fit.dynamics.sample_paths(_STATES, rng), rng.integers(n, size=_STATES)
        reach, rows = _sampled_flux(reference.dynamics, states_after(paths, steps))
        each = np.arange(_STATES)
        share = float(np.mean(np.isinf(reach) | (rows[each, paths[each, steps]] == 0)))
        return Score(share, float(np.sqrt(share * (1 - share) / _STATES)))


class NextStepDistance(_StateMean):
    """Jensen-Shannon distance between next-trait distributions, where the reference goes."""

    def at(self, visits: Visits) -> Array:
        both = visits.fit + visits.reference
        ours, theirs = (scipy.special.rel_entr(2 * each, both) for each in (visits.fit, visits.reference))
        nats = (ours + theirs).sum(axis=1) / 4
        return np.asarray(np.sqrt(nats.clip(0) / np.log(2)))
