"""The most probable paths, and the edges that carry the most flux."""

from typing import NamedTuple

import numpy as np

from hyperbench.arrays import Array, distinct_rows
from hyperbench.cube.dynamics import DENSE, Dynamics, states_after, whole_cube

EVERY_EDGE = 14  # up to this many traits, no edge is left out


class Paths(NamedTuple):
    """Traits in order, one path a row, best first. `proven` is false if a better path may exist."""

    traits: Array
    log_probabilities: Array
    proven: bool


def best_paths(
    dynamics: Dynamics, k: int = 1, start: Array | None = None, end: Array | None = None, beam: int = 0
) -> Paths:
    """The k most probable paths between two states, by Viterbi's recursion with k survivors a state.

    At most `beam` partial paths survive a step. A path only loses probability as it grows, so the result
    is proven if every one that was dropped was already worse than the k-th found. By default the beam
    widens until that holds, which it does by `DENSE` traits.
    """
    n = dynamics.n_traits
    start = np.zeros(n, np.bool_) if start is None else start
    end = np.ones(n, np.bool_) if end is None else end
    if not beam:
        paths = best_paths(dynamics, k, start, end, 32 * k)
        wider = 13_000 * k if (end & ~start).sum() <= DENSE else 2_000_000 // (n * n * len(dynamics.components(64)))
        return paths if paths.proven or wider <= 32 * k else best_paths(dynamics, k, start, end, wider)
    states, scores, traits = start[None], np.zeros(1), np.zeros((1, 0), np.int64)
    best_dropped = -np.inf
    for _ in range(int((end & ~start).sum())):
        first, inverse = distinct_rows(states)
        rows = dynamics.next_probabilities(states[first])[inverse] * end
        parent, gained = np.nonzero(rows)
        scores = scores[parent] + np.log(rows[parent, gained])
        if len(scores) > 4 * beam and (end & ~start).sum() > DENSE:  # spare the sorting of hopeless ones
            ranked = np.argpartition(-scores, 4 * beam)
            best_dropped, kept = max(best_dropped, scores[ranked[4 * beam]]), ranked[: 4 * beam]
            parent, gained, scores = parent[kept], gained[kept], scores[kept]
        states = states[parent]
        states[np.arange(len(parent)), gained] = True
        state = distinct_rows(states)[1]
        order = np.lexsort((-scores, state))
        order = order[np.arange(len(order)) - np.searchsorted(state[order], state[order]) < k]
        order = order[np.argsort(-scores[order], kind="stable")]
        if len(order) > beam:
            best_dropped, order = max(best_dropped, scores[order[beam]]), order[:beam]
        states, scores, traits = states[order], scores[order], np.c_[traits[parent[order]], gained[order]]
    return Paths(traits, scores, bool(best_dropped <= (scores[-1] if len(scores) == k else -np.inf)))


class Edges(NamedTuple):
    """Edges by source state and trait. `error` bounds the Monte Carlo standard error of a flux."""

    states: Array
    traits: Array
    probabilities: Array
    flux: Array
    error: float


def heaviest_edges(dynamics: Dynamics, most: int = 5_000) -> Edges:
    """Every edge up to `EVERY_EDGE` traits. Above that, the heaviest of those that simulated paths take."""
    n, error = dynamics.n_traits, 0.0
    if n <= DENSE:
        cube = whole_cube(n)
        flux = dynamics.dense_flux()[cube.src, cube.traits]
        kept = np.arange(len(flux)) if n <= EVERY_EDGE else np.argsort(-flux, kind="stable")[:most]
        states, traits, flux = cube.states()[cube.src[kept]], cube.traits[kept].astype(np.int64), flux[kept]
    else:
        paths = dynamics.simulated_paths()
        codes = np.random.default_rng(0).integers(2**63, size=n)[paths]
        _, first, counts = np.unique(codes.cumsum(axis=1) + codes, return_index=True, return_counts=True)
        kept = np.argsort(-counts, kind="stable")[:most]
        path, step = np.divmod(first[kept], n)
        states, traits, flux = states_after(paths[path], step), paths[path, step], counts[kept] / len(paths)
    first, inverse = distinct_rows(states)
    probabilities = dynamics.next_probabilities(states[first])[inverse, traits]
    if n > DENSE:
        exact = dynamics.known_reach(states[first])[inverse] * probabilities
        error = float(np.sqrt((flux * (1 - flux))[np.isnan(exact)].max(initial=0) / len(paths)))
        flux = np.where(np.isnan(exact), flux, exact)
    return Edges(states, traits, probabilities, flux, error)
