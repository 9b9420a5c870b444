"""What a fit says about its own records: their histories, their unknown values, and where they have been."""

from functools import lru_cache

import numpy as np

from hyperbench.arrays import Array, distinct_rows, pack
from hyperbench.cube.decode import History, term_histories, unknown_posteriors
from hyperbench.cube.dynamics import DENSE
from hyperbench.cube.likelihood import EXACT_EDGES
from hyperbench.cube.paths import best_paths
from hyperbench.cube.trellis import Trellis, compile_records
from hyperbench.errors import TooLarge
from hyperbench.fitting.fit import Fit

_WIDE_STEPS = 3_000  # without a trellis, histories are searched for until so many steps are spent


@lru_cache(maxsize=1)
def _compiled(fit: Fit) -> tuple[Trellis, Array] | None:
    """The records' trellis and the fit's parameters on it, unless that is too large."""
    records = fit.records
    hidden = bool(fit.noise) or records.n_unknown > 0
    has_full = records.n_traits <= DENSE and bool((records.states == 1).all(axis=1).any())
    try:
        trellis = compile_records(records, fit.noise, whole_cube=has_full, most_edges=np.inf if hidden else EXACT_EDGES)
    except TooLarge:
        return None
    return trellis, trellis.parameters_of(fit.dynamics, fit.matrices.get("bases"))


def _searched(fit: Fit, start: Array, end: Array) -> History:
    """A history by beam search. Its probability is relative to a sampled estimate of the record's."""
    found = best_paths(fit.dynamics, 1, start, end, beam=16)
    if not len(found.traits):
        return History((), 0.0)
    total = fit.dynamics.sampled_log_reach(start[None], end[None], 16, np.random.default_rng(0))[0]
    return History(tuple(found.traits[0].tolist()), float(np.exp(min(found.log_probabilities[0] - total, 0))))


def histories(fit: Fit) -> tuple[list[History | None], Array]:
    """The distinct most probable histories, and each record's index among them. None was not searched for."""
    records, compiled = fit.records, _compiled(fit)
    starts, ends = records.starts(), records.states == 1
    parts: list[History | None]
    if compiled:
        trellis, p = compiled
        parts, owners, terms = [*term_histories(trellis, p)], trellis.owners, trellis.terms.copy()
        # A trellis stops short of the full state where it can, so those rows are searched for.
        left = np.flatnonzero(ends.all(axis=1) & (not trellis.hidden and records.n_traits > DENSE))
    elif records.n_unknown or fit.noise:
        return [None], np.zeros(records.n_records, np.intp)
    else:
        parts, owners, terms, left = [], records.owners, np.zeros(len(ends), np.intp), np.arange(len(ends))
    if len(left):
        first, inverse = distinct_rows(np.c_[starts[left], ends[left]])
        terms[left], rows = len(parts) + inverse, left[first]
        order = np.argsort(-np.bincount(inverse), kind="stable")
        affordable = set(order[(ends & ~starts)[rows[order]].sum(axis=1).cumsum() <= _WIDE_STEPS].tolist())
        parts += [_searched(fit, starts[row], ends[row]) if k in affordable else None for k, row in enumerate(rows)]
    if len(terms) == records.n_records:
        return parts, terms
    joined: list[History | None] = [History((), 1.0)] * records.n_records
    for owner, term in zip(owners.tolist(), terms.tolist(), strict=True):
        before, part = joined[owner], parts[term]
        joined[owner] = before and part and History(before.traits + part.traits, before.probability * part.probability)
    return joined, np.arange(records.n_records)


def unknown_probabilities(fit: Fit) -> Array:
    """P(the change has happened) for each unknown cell, in the order of `np.nonzero`."""
    compiled = _compiled(fit) if fit.records.n_unknown else None
    if compiled is None:
        return np.full(fit.records.n_unknown, np.nan)
    trellis, bases = compiled[0], fit.matrices.get("bases")
    chains = fit.dynamics.components(32)
    return np.asarray(
        np.mean(
            [unknown_posteriors(trellis, trellis.parameters_of(each, bases), fit.records) for each in chains], axis=0
        )
    )


def records_through(fit: Fit, states: Array) -> Array:
    """How many records are expected to have been seen to go on from each state. NaN if that is too costly."""
    if (compiled := _compiled(fit)) is None:
        return np.full(len(states), np.nan)
    trellis, p = compiled
    lattice, weights = trellis.lattice, trellis.weights()
    if not trellis.hidden:  # every path ends in the full state, so getting there is no evidence
        weights[trellis.terms[(fit.records.states == 1).all(axis=1)]] = 0
    leaving = np.bincount(lattice.src, trellis.expected_counts(p, weights)[: lattice.n_edges], lattice.n_states)
    found = lattice.find(states)
    return np.where(found >= 0, leaving[found], 0.0)


def records_compatible(fit: Fit, state: Array) -> int:
    """How many records can have gone on from a state, whatever the fit."""
    records, key = fit.records, pack(state[None])
    starts, ends = pack(records.starts()), pack(records.states != 0)
    inside = ~((starts & ~key) | (key & ~ends)).any(axis=1) & (ends != key).any(axis=1)
    return len(np.unique(records.owners[inside & ~(records.states == 1).all(axis=1)]))
