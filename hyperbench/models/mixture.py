"""Several fits as one: a posterior, the fits on several trees, or a Bayesian model average."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from hyperbench import parallel
from hyperbench.arrays import Array, pack
from hyperbench.histories.histories import pooled
from hyperbench.kernels.lattice import DENSE, Lattice, estimate_size
from hyperbench.models.dynamics import Chain, Components, Dynamics
from hyperbench.observation.base import Scoring

_REACH_OPERATIONS, _SAMPLED_STEPS = 1e9, 1.5e6  # that exact sums may take, and otherwise guided paths
_REACH_CELLS = 2.5e6  # the most states times traits of an exact sum, whose lattice must be built first
_LEAST_REACH = 1e-280  # a sum of fluxes below this has lost its precision
_ORDER_CHAINS = 64  # the most from which the order of a record's traits is computed


def log_reaches(chains: Sequence[Chain], states: Array) -> Array:
    """(chains, n): the log probability that each chain passes each state. It is sampled where the sum is too dear."""
    n_cells = estimate_size(states)[0] * states.shape[1]
    if n_cells <= _REACH_CELLS and 20 * n_cells * len(chains) <= _REACH_OPERATIONS:
        lattice = Lattice.below(states)
        wanted = lattice.find(states)
        reaches = parallel.map(
            lambda chain: lattice.reach(lattice.edge_values(chain.next_probabilities))[wanted], chains
        )
        with np.errstate(divide="ignore"):
            return np.log(reaches)
    n_paths = int(np.clip(_SAMPLED_STEPS / (len(chains) * max(states.sum(), 1)), 1, 500))
    starts = np.zeros_like(states)  # common random numbers steady the ratios between the chains
    return np.array(
        parallel.map(lambda chain: chain.sampled_log_reach(starts, states, n_paths, np.random.default_rng(0)), chains)
    )


def shares_given(log_likelihoods: Array, weights: Array) -> Array:
    """(chains, n): the chance that each chain is the one behind each event. An impossible event changes nothing."""
    top = log_likelihoods.max(axis=0)
    possible = np.isfinite(top)
    shares = weights[:, None] * np.exp(np.where(possible, log_likelihoods - np.where(possible, top, 0), 0))
    return np.asarray(shares / shares.sum(axis=0))


class Mixture(Dynamics):
    """Each path follows one of the members from start to end, so its past says which one that is likely to be.

    members: dynamics on the same traits.
    weights: their probabilities, up to a factor. By default they are equal.
    """

    def __init__(self, members: Sequence[Dynamics], weights: Sequence[float] | Array | None = None) -> None:
        shares = np.ones(len(members)) if weights is None else np.array(weights, np.float64)
        if shares.shape != (len(members),) or not (shares >= 0).all() or not 0 < shares.sum() < np.inf:
            raise ValueError("a mixture needs members, and for each a weight of at least 0")
        self.members = tuple(member for member, share in zip(members, shares, strict=True) if share)
        # Weights that sum to 1 already are kept to the last bit, so that a stored mixture comes back the same.
        self.weights = shares[shares > 0] / (1 if abs(shares.sum() - 1) < 1e-14 else shares.sum())
        self.n_traits = members[0].n_traits

    @property
    def nbytes(self) -> int:
        return sum(member.nbytes for member in self.members)

    def components(self, most: int) -> Components:
        chosen, weights = np.arange(len(self.members)), self.weights
        if len(chosen) > most:
            picks = np.searchsorted(weights.cumsum(), (np.arange(most) + 0.5) / most)
            chosen, times = np.unique(picks, return_counts=True)
            weights = times / most
        parts = [self.members[i].components(most // len(chosen)) for i in chosen]
        return Components(
            [chain for part in parts for chain in part.chains],
            np.concatenate([weight * part.weights for weight, part in zip(weights, parts, strict=True)]),
            len(chosen) == len(self.members) and all(part.whole for part in parts),
        )

    def _explanations(self, scoring: Scoring, parts: Components | None = None) -> list[tuple[Chain, Array]]:
        parts = parts or self.components(min(scoring.affordable_chains(self.components(1).chains[0]), _ORDER_CHAINS))
        scores = np.array([pooled(chain.observation.scores(chain, scoring))[0] for chain in parts.chains])
        return list(zip(parts.chains, shares_given(scores, parts.weights), strict=True))

    def _summed_flux(self) -> Array:
        return np.asarray(sum(w * member.dense_flux() for member, w in zip(self.members, self.weights, strict=True)))

    @cached_property
    def _flux(self) -> Array:
        return self._summed_flux()

    def dense_flux(self) -> Array:
        return self._flux.copy()

    def next_probabilities(self, states: Array) -> Array:
        """Each member counts by how often it gets to the state. Where none does, they count by their weights."""
        rows, left = np.zeros(states.shape), ~states.all(axis=1)
        if self.n_traits <= DENSE:
            rows = self._flux[pack(states)[:, 0]]
            reach = rows.sum(axis=1)
            rows /= np.maximum(reach, _LEAST_REACH)[:, None]
            left &= reach < _LEAST_REACH
        if left.any():
            cost = self.n_traits * (states[left].sum() + 20 * left.sum())
            parts = self.components(int(np.clip(_REACH_OPERATIONS / 4 / cost, 16, 400)))
            shares = shares_given(log_reaches(parts.chains, states[left]), parts.weights)
            rows[left] = sum(
                share[:, None] * chain.next_probabilities(states[left])
                for chain, share in zip(parts.chains, shares, strict=True)
            )
        return rows

    def sample_paths(self, n: int, rng: np.random.Generator) -> Array:
        shares = rng.multinomial(n, self.weights)
        paths = [member.sample_paths(k, rng) for member, k in zip(self.members, shares, strict=True) if k]
        return rng.permutation(np.concatenate(paths))
