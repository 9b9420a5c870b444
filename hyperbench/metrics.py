"""The built-in metrics, which compare a fit with the truth or with another fit.

- Metrics of order use the ordering and precedence matrices, or the order in carriers.
- Metrics of edges are means over the states that the reference visits, so none needs 2^L numbers.
- Metrics of structure ask which trait influences which, and which needs which. By step, adding a constant to one
  trait's influences, or to all base rates, changes no probability. So that every method is judged alike, no metric
  depends on those constants, although data on a clock do fix them.
"""

from abc import abstractmethod
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
import scipy
from scipy.sparse.csgraph import shortest_path

from hyperbench.arrays import Array
from hyperbench.kernels.lattice import DENSE, whole_cube
from hyperbench.models.dynamics import Dynamics, states_after
from hyperbench.models.mixture import shares_given
from hyperbench.plugins import registry
from hyperbench.plugins.metric import Metric, Score, Subject

LEAST_INFLUENCE = 0.5  # in log rate
_TIED = 1e-6  # mean steps that are closer than this have the same rank
# Where the cube is too large to sum over: the states, the paths to each, and a mixture's members that are sampled.
_STATES, _PATHS, _CHAINS = 300, 16, 8


def _error(fit: Subject, reference: Subject) -> float:
    return float(np.hypot(fit.ordering.error, reference.ordering.error))


class OrderingDistance(Metric):
    """Total variation between the ordering matrices' columns, averaged over steps."""

    def score(self, fit: Subject, reference: Subject) -> Score:
        a, b = fit.ordering, reference.ordering
        # Noise in simulated cells adds up here and does not cancel, so the error is that sum.
        noise = sum(
            matrix.error
            * np.sqrt(matrix.values * (1 - matrix.values).clip(0) / (matrix.values * (1 - matrix.values)).max())
            for matrix in (a, b)
            if matrix.error
        )
        return Score(
            float(np.abs(a.values - b.values).sum(axis=0).mean() / 2), float(np.sum(noise)) / (2 * len(a.values))
        )


class OrderingMaxDifference(Metric):
    """The largest difference between two ordering probabilities."""

    def score(self, fit: Subject, reference: Subject) -> Score:
        return Score(float(np.abs(fit.ordering.values - reference.ordering.values).max()), _error(fit, reference))


class RankAgreement(Metric):
    """Kendall's τ (tau-b) between the traits' mean acquisition steps."""

    def score(self, fit: Subject, reference: Subject) -> Score:
        signs = []
        for ordering in (fit.ordering, reference.ordering):
            n = len(ordering.values)
            means = ordering.values @ np.arange(n)
            gaps = means[:, None] - means
            if np.abs(gaps).max() <= _TIED + 4 * ordering.error * n:
                return Score(np.nan, note="undefined: all traits have the same mean step")
            signs.append(np.sign(gaps) * (np.abs(gaps) > _TIED))
        a, b = signs
        return Score(float((a * b).sum() / np.sqrt((a * a).sum() * (b * b).sum())))


class PrecedenceDistance(Metric):
    """Mean absolute difference in P(i before j), over pairs of traits."""

    def score(self, fit: Subject, reference: Subject) -> Score:
        a, b = fit.precedence, reference.precedence
        if (n := len(a.values)) == 1:
            return Score(np.nan, note="undefined: there is one trait")
        return Score(float(np.abs(a.values - b.values).sum() / (n * (n - 1))), float(np.hypot(a.error, b.error)))


class CarrierOrderDistance(Metric):
    """Mean absolute error of the order in carriers, over the pairs of traits that some record has together."""

    truth_only: ClassVar[bool] = True

    def score(self, fit: Subject, reference: Subject) -> Score:
        if (a := fit.order_in_carriers) is None or (b := reference.order_in_carriers) is None:
            return Score(np.nan, note="undefined: the run was stored without its order in carriers")
        if np.isnan(errors := np.abs(a.values - b.values)).all():
            return Score(np.nan, note="undefined: no record has two traits")
        return Score(float(np.nanmean(errors)), float(np.hypot(a.error, b.error)))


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
        path_numbers = np.arange(_STATES)
        share = float(np.mean(np.isinf(reach) | (rows[path_numbers, paths[path_numbers, steps]] == 0)))
        return Score(share, float(np.sqrt(share * (1 - share) / _STATES)))


class NextStepDistance(_StateMean):
    """Jensen-Shannon distance between next-trait distributions, where the reference goes."""

    def at(self, visits: Visits) -> Array:
        both = visits.fit + visits.reference
        ours, theirs = (scipy.special.rel_entr(2 * side, both) for side in (visits.fit, visits.reference))
        nats = (ours + theirs).sum(axis=1) / 4
        return np.asarray(np.sqrt(nats.clip(0) / np.log(2)))


def _off_diagonal(theta: Array) -> Array:
    """(L, L - 1): each trait's influences on the others."""
    return np.asarray(theta[~np.eye(len(theta), dtype=np.bool_)].reshape(len(theta), -1))


def influence_signs(theta: Array) -> Array:
    """(L, L): 1 where trait i speeds trait j up, -1 where it slows it down, and 0 elsewhere.

    A row is measured from its median. Of two middle values, it is the one that leaves fewer influences.
    """
    n, signs = len(theta), np.zeros(theta.shape, np.int64)
    if n > 1:
        rows = _off_diagonal(theta)
        middles = np.sort(rows, axis=1)[:, [(n - 2) // 2, (n - 1) // 2]]
        shifted = rows[:, None] - middles[:, :, None]
        choices = np.where(np.abs(shifted) >= LEAST_INFLUENCE, np.sign(shifted), 0)
        fewest = np.count_nonzero(choices, axis=2).argmin(axis=1)
        signs[~np.eye(n, dtype=np.bool_)] = choices[np.arange(n), fewest].ravel()
    return signs


def _share(hits: Array, among: Array, if_none: str) -> Score:
    return Score(float(hits[among].mean())) if among.any() else Score(np.nan, note=f"undefined: {if_none}")


class _OfInfluences(Metric):
    truth_only: ClassVar[bool] = True

    @abstractmethod
    def compare(self, fitted: Array, true: Array) -> Score: ...

    def score(self, fit: Subject, reference: Subject) -> Score:
        if reference.influence is None:
            return Score(np.nan, note="undefined: the truth is not an L² model")
        if fit.influence is None:
            return Score(np.nan, note="undefined: the fit has no θ")
        return self.compare(fit.influence, reference.influence)


class ThetaError(_OfInfluences):
    """Root mean square error of θ, with each trait's influences, and the base rates, measured from their mean."""

    def compare(self, fitted: Array, true: Array) -> Score:
        difference = fitted - true
        squares = sum(
            len(part) * part.var() for part in [difference.diagonal(), *_off_diagonal(difference)] if len(part)
        )
        return Score(float(np.sqrt(squares / difference.size)))


class InfluencePrecision(_OfInfluences):
    """The share of the fit's influences that the truth has, with the same sign."""

    def compare(self, fitted: Array, true: Array) -> Score:
        ours, theirs = influence_signs(fitted), influence_signs(true)
        return _share(ours == theirs, ours != 0, "the fit has no influence")


class InfluenceRecall(_OfInfluences):
    """The share of the truth's influences that the fit has, with the same sign."""

    def compare(self, fitted: Array, true: Array) -> Score:
        ours, theirs = influence_signs(fitted), influence_signs(true)
        return _share(ours == theirs, theirs != 0, "the truth has no influence")


def _enables(subject: Subject) -> Array | None:
    """[i, j]: whether trait i enables or speeds up trait j, by the subject's graph or else by its influences."""
    if subject.graph is None:
        return None if subject.influence is None else np.asarray(influence_signs(subject.influence) > 0)
    edges = np.zeros(subject.ordering.values.shape, np.bool_)
    for parent, child, weight in subject.graph:
        if parent >= 0 and weight >= 0:
            edges[parent, child] = True
    return edges


class _OfGraphs(Metric):
    """If C needs B and B needs A, no data can say whether C also needs A. Such an edge is neither wrong nor missed."""

    truth_only: ClassVar[bool] = True

    @abstractmethod
    def compare(self, edges: Array, implied: Array) -> Score:
        """edges: the fit's. implied[i, j]: whether the truth's trait j needs trait i, directly or not."""

    def score(self, fit: Subject, reference: Subject) -> Score:
        if reference.graph is None:
            return Score(np.nan, note="undefined: the truth is not a DAG")
        if (edges := _enables(fit)) is None:
            return Score(np.nan, note="undefined: the fit has no graph")
        lengths = shortest_path(_enables(reference), unweighted=True)
        return self.compare(edges, np.isfinite(lengths) & (lengths > 0))


class GraphPrecision(_OfGraphs):
    """The share of the fit's edges that the true DAG has or implies."""

    def compare(self, edges: Array, implied: Array) -> Score:
        return _share(implied, edges, "the fit has no edge")


class GraphRecall(_OfGraphs):
    """The share of the true DAG's edges, less those that others imply, that the fit has."""

    def compare(self, edges: Array, implied: Array) -> Score:
        through_another = implied.astype(np.float32) @ implied.astype(np.float32) > 0
        return _share(edges, implied & ~through_another, "the truth has no edge")


_FAILED = "failed: "
NO_DYNAMICS = "a fit was too large to store whole"
NO_TRUTH = "the store lacks the truth, or its plugin is not here"


def has_failed(note: str) -> bool:
    """Whether a score's note says that its metric raised an error."""
    return note.startswith(_FAILED)


def score_all(names: Iterable[str], fit: Subject, reference: Subject | None, is_truth: bool) -> list[dict[str, Any]]:
    """A row for each metric that applies. One that breaks costs only its own value.

    reference: None for a truth that cannot be had.
    """
    rows = []
    for name in names:
        try:
            metric = registry.metrics.create(name)
            if metric.truth_only and not is_truth:
                continue
            if reference is None:
                score = Score(np.nan, note=NO_TRUTH)
            elif metric.needs_dynamics and (fit.dynamics is None or reference.dynamics is None):
                score = Score(np.nan, note=NO_DYNAMICS)
            else:
                score = metric.score(fit, reference)
            rows.append(
                {"metric": name, "value": float(score.value), "error": float(score.error), "note": str(score.note)}
            )
        except (Exception, SystemExit) as error:
            rows.append({"metric": name, "value": np.nan, "error": 0.0, "note": f"{_FAILED}{error!r}"})
    return rows
