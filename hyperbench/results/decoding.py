"""Decoding: what a fit infers about the unseen past of its own records.

It gives each record's most probable history (Viterbi decoding), the probability of each unknown value (posterior
decoding), and the number of records that went on from a state. Where the records' trellis is too large, paths are
searched for or sampled. A fit in continuous time uses the ancestral reconstruction on its tree or series instead.
"""

from functools import lru_cache, partial
from typing import NamedTuple, cast

import numpy as np
import scipy

from hyperbench import parallel
from hyperbench.arrays import Array, distinct_rows, pack
from hyperbench.data.forest import Forest
from hyperbench.data.noise import Noise
from hyperbench.data.records import UNKNOWN, Pairs, PartialOrders, Phylogeny, Records, Series
from hyperbench.errors import Refusal, TooLarge
from hyperbench.histories.histories import true_chances
from hyperbench.kernels.lattice import DENSE
from hyperbench.models.dynamics import Chain, Components, Dynamics
from hyperbench.models.mixture import Mixture, log_reaches, shares_given
from hyperbench.models.paths import BeamSearch
from hyperbench.observation.base import Scoring, sums_exactly
from hyperbench.observation.step import guided_log_reach
from hyperbench.observation.tree import Ancestry, OnTree
from hyperbench.results.fit import Fit
from hyperbench.trellis import trellis as decode
from hyperbench.trellis.build import compile_records, has_orders, path_orders
from hyperbench.trellis.trellis import Trellis

_SEARCHED_STEPS = 3_000  # without a trellis, histories are searched for until they have so many steps in all
_FEWEST_CHAINS, _MOST_CHAINS = 8, 64  # that stand for a large mixture
_MOST_PARAMETERS = 3e7  # of all those chains together
_MOST_TIMED = 10_000  # chains of a fit in continuous time: of every tree and every model
_MOST_RECONSTRUCTED, _LEAST_WEIGHT = 12, 0.005  # of the chains under which ancestors are reconstructed


class TimedChain(NamedTuple):
    chain: Chain
    observation: OnTree


def timed_chains(dynamics: Dynamics) -> list[TimedChain]:
    """The chains of a model in continuous time: one for each tree, and for each model that was weighed on it."""
    timed = []
    for chain in dynamics.components(_MOST_TIMED).chains:
        if not isinstance(chain.observation, OnTree):
            raise Refusal("This fit has no rates in time. They need a tree or series, and a method such as mk.")
        timed.append(TimedChain(chain, chain.observation))
    return timed


def timed_weights(dynamics: Dynamics) -> Array:
    """The weight of each of `timed_chains`."""
    return dynamics.components(_MOST_TIMED).weights


def on_first_tree(fit: Fit) -> Components:
    """The chains that stand for the fit on its first tree, or on its series. The very lightest are left out."""
    dynamics = cast(Mixture, fit.dynamics).members[0] if fit.used_records.other_trees else fit.dynamics
    chains, weights, whole = dynamics.components(_MOST_RECONSTRUCTED)
    kept = np.flatnonzero(weights >= _LEAST_WEIGHT)
    return Components(
        [chains[k] for k in kept.tolist()], weights[kept] / weights[kept].sum(), whole and len(kept) == len(chains)
    )


@lru_cache(maxsize=1)
def ancestry(fit: Fit) -> Ancestry:
    """The marginal ancestral reconstruction at the fitted rates, averaged over the models by their weights.

    With several trees it is that on the first. A state may be listed once for each model.
    """
    (chains, weights, _), forest = on_first_tree(fit), Forest.of(fit.used_records)
    observations = [timed_chains(chain)[0].observation for chain in chains]
    parts = parallel.map(lambda k: observations[k].ancestry(chains[k], forest, weights[k]), range(len(chains)))
    return Ancestry(
        np.average([part.present for part in parts], 0, weights).clip(0, 1),
        weights @ [part.gains for part in parts],
        weights @ [part.losses for part in parts],
        np.concatenate([part.states for part in parts]),
        np.concatenate([weight * part.onward for weight, part in zip(weights, parts, strict=True)]),
        all(part.exact for part in parts),
    )


def gains_and_losses(fit: Fit) -> tuple[Array, Array]:
    """Each trait's expected numbers of changes from 0 to 1 and from 1 to 0, in the data's own coding."""
    expected = ancestry(fit)
    return (expected.losses, expected.gains) if fit.used_records.losses else (expected.gains, expected.losses)


class _Compiled(NamedTuple):
    """A fit on the trellis of its distinct `records`. The fit's record i is the distinct record number[i].

    parameters: the trellis's, for each chain of the fit.
    shares: [chain, record], the posterior probability that the chain produced the record.
    """

    records: Records
    number: Array
    trellis: Trellis
    parameters: list[Array]
    shares: Array


@lru_cache(maxsize=1)
def _compiled(fit: Fit) -> _Compiled | None:
    """None if the trellis is too large."""
    (records, number), chains = fit.used_records.distinct(), fit.dynamics.components(_MOST_CHAINS).chains
    observations = [chain.observation.along_paths() for chain in chains]
    noises = [observation.noise for observation in observations]
    noise = Noise(max(rates.false_positive for rates in noises), max(rates.false_negative for rates in noises))
    stops_by_state = any(observation.stops_by_state for observation in observations)
    if not any(sums_exactly(chain, records, noise, stops_by_state) for chain in chains[:_FEWEST_CHAINS]):
        return None
    whole_cube = records.n_traits <= DENSE and bool(_is_full(records).any())
    try:
        trellis = compile_records(records, noise, stops_by_state=stops_by_state, whole_cube=whole_cube)
    except TooLarge:
        return None
    affordable = _MOST_PARAMETERS // (trellis.lattice.n_states * records.n_traits)
    chains, weights, _ = fit.dynamics.components(int(np.clip(affordable, _FEWEST_CHAINS, _MOST_CHAINS)))
    scoring, scores = Scoring(records), np.zeros((1, records.n_records))
    if len(chains) > 1:
        scores = np.array([chain.observation.along_paths().scores(chain, scoring).mean(axis=0) for chain in chains])
    parameters = parallel.map(lambda chain: chain.observation.along_paths().parameters(chain, trellis), chains)
    return _Compiled(records, number, trellis, parameters, shares_given(scores, weights))


def _is_full(records: Records) -> Array:
    """Whether each row has every trait and no observed order. Every path ends there, so it shows nothing."""
    return np.asarray((records.states == 1).all(axis=1) & ~has_orders(records))


class History(NamedTuple):
    """Traits in order, and the probability of that path given the record."""

    traits: tuple[int, ...]
    probability: float


def _viterbi(compiled: _Compiled) -> list[History]:
    """Each chain proposes its best history for each record, and the one likeliest under the whole mixture wins."""
    trellis = compiled.trellis
    routes = parallel.map(partial(decode.best_routes, trellis), compiled.parameters)
    probabilities = np.zeros((len(routes), compiled.records.n_records))
    for parameters, shares in zip(compiled.parameters, compiled.shares, strict=True):
        log_parameters, totals = decode.logarithms(parameters), trellis.record_log_likelihoods(parameters)
        possible = np.isfinite(totals)
        for of_route, route in zip(probabilities, routes, strict=True):
            joint = trellis.by_record(log_parameters[route].sum(axis=1))
            of_route[possible] += shares[possible] * np.exp(joint[possible] - totals[possible])
    winners = probabilities.argmax(axis=0)
    paths: list[tuple[int, ...]] = [()] * len(winners)
    for owner, term in zip(trellis.owners.tolist(), trellis.terms.tolist(), strict=True):
        paths[owner] += decode.route_traits(trellis, routes[winners[owner]][term])
    best = probabilities.max(axis=0).clip(0, 1).tolist()
    return [History(path if chance else (), chance) for path, chance in zip(paths, best, strict=True)]


def _beam_search(fit: Fit, rows: Records) -> list[History]:
    """The best path to each row that keeps its orders. The probability of the row itself is estimated by sampling."""
    (chains, weights, _), rng = fit.dynamics.components(16), np.random.default_rng(0)
    starts, paths = rows.starts(), []
    shares = shares_given(log_reaches(chains, starts), weights) if len(chains) > 1 else weights[:, None]
    totals = scipy.special.logsumexp([guided_log_reach(chain, rows, 16, rng) for chain in chains], axis=0, b=shares)
    search = BeamSearch(fit.dynamics, starts, rows.states == 1, path_orders(rows))
    for best, total in zip(search.best(1, beam=16), totals, strict=True):
        chance = float(np.exp(min(best.log_probabilities[0] - total, 0))) if len(best.traits) else 0.0
        paths.append(History(tuple(best.traits.ravel().tolist()), chance))
    return paths


def _extended(fit: Fit, records: Records, counts: Array, begun: list[History], rows: Array) -> list[History | None]:
    """Add the paths to these rows to their records' histories, the commonest first, as far as can be afforded."""
    starts, ends, owners = records.starts()[rows], records.states[rows] == 1, records.owners[rows]
    searched: Records
    if isinstance(records, PartialOrders):  # they are distinct already, though some have the same state
        searched, first, inverse = records.take(rows), np.arange(len(rows)), np.arange(len(rows))
    else:
        searched, (first, inverse) = Pairs(records.traits, ends, starts), distinct_rows(np.c_[starts, ends])
    order = np.argsort(-np.bincount(inverse, counts[owners]), kind="stable")
    chosen = order[(ends & ~starts)[first[order]].sum(axis=1).cumsum() <= _SEARCHED_STEPS]
    best = _beam_search(fit, searched.take(first[chosen])) if len(chosen) else []
    paths = dict(zip(chosen.tolist(), best, strict=True))
    extended: list[History | None] = list(begun)
    for owner, k in zip(owners.tolist(), inverse.tolist(), strict=True):
        past, path = extended[owner], paths.get(k)
        extended[owner] = past and path and History(past.traits + path.traits, past.probability * path.probability)
    return extended


def histories(fit: Fit) -> tuple[list[History | None], Array]:
    """The distinct records' most probable histories, and each record's index among them. None was not searched for."""
    if compiled := _compiled(fit):
        records, number, begun = compiled.records, compiled.number, _viterbi(compiled)
        stops_short = compiled.trellis.lattice.absent.min() > 0  # a wide trellis leaves out the full state if it can
        left = np.flatnonzero(_is_full(records) & stops_short)
    elif fit.used_records.n_unknown or fit.dynamics.components(1).chains[0].observation.along_paths().noise:
        return [None], np.zeros(fit.used_records.n_records, np.intp)
    else:
        records, number = fit.used_records.distinct()
        begun, left = [History((), 1.0)] * records.n_records, np.arange(len(records.states))
    return (_extended(fit, records, np.bincount(number), begun, left) if len(left) else list(begun)), number


def _sampled_unknowns(fit: Fit) -> Array:
    """A mixture's chains count by their weights. NaN if a chain is not a pairwise model."""
    records, (chains, weights, _), rng = (
        fit.used_records,
        fit.dynamics.components(_FEWEST_CHAINS),
        np.random.default_rng(0),
    )
    gapped = records.take(np.unique(records.owners[(records.states == UNKNOWN).any(axis=1)]))
    total = np.zeros(records.n_unknown)
    for chain, weight in zip(chains, weights, strict=True):
        if not (rates := chain.nearest_rates()).same:
            return total + np.nan
        model = chain.observation.along_paths().path_model(rates, records)
        total += weight * true_chances(model, gapped, rng, weight)[gapped.states == UNKNOWN]
    return total.clip(0, 1)


def unknown_probabilities(fit: Fit) -> Array:
    """P(the change has happened) for each unknown cell, in the order of `np.nonzero`."""
    records, (rows, traits) = fit.used_records, np.nonzero(fit.used_records.states == UNKNOWN)
    if not records.n_unknown:
        return np.zeros(0)
    if fit.in_continuous_time:
        if isinstance(records, Phylogeny) and records.labels is not None:
            node_of = dict(zip(records.tree.tip_names, records.tree.tips, strict=True))
            rows = np.array([node_of[label] for label in records.labels[rows]], np.intp)
        return np.asarray(ancestry(fit).present[rows, traits])
    if (compiled := _compiled(fit)) is None:
        return _sampled_unknowns(fit)
    distinct, values = compiled.records, np.zeros(compiled.records.states.shape)
    cells = np.nonzero(distinct.states == UNKNOWN)
    for parameters, shares in zip(compiled.parameters, compiled.shares, strict=True):
        posteriors = decode.unknown_posteriors(compiled.trellis, parameters, distinct)
        values[cells] += shares[distinct.owners[cells[0]]] * posteriors
    return np.asarray(values[rows if isinstance(records, Series) else compiled.number[rows], traits].clip(0, 1))


def _total_in(states: Array, visited: Array, weights: Array | None = None) -> Array:
    """For each of `states`, the total weight of the rows of `visited` that equal it."""
    first, inverse = distinct_rows(np.concatenate([states, visited]))
    return np.bincount(inverse[len(states) :], weights, len(first))[inverse[: len(states)]]


def records_through(fit: Fit, states: Array) -> Array:
    """How many records are expected to show which trait came next from each state. NaN if that is too costly.

    In continuous time it is the expected number of gains that were made in the state.
    """
    if fit.in_continuous_time:
        return _total_in(states, ancestry(fit).states, ancestry(fit).onward)
    if (compiled := _compiled(fit)) is None:
        return np.full(len(states), np.nan)
    trellis, lattice, counts = compiled.trellis, compiled.trellis.lattice, np.bincount(compiled.number)
    leaving = np.zeros(lattice.n_states)
    for parameters, shares in zip(compiled.parameters, compiled.shares, strict=True):
        weights = trellis.weights(counts * shares)
        if not trellis.hidden:
            weights[trellis.terms[_is_full(compiled.records)]] = 0
        by_edge = trellis.expected_counts(parameters, weights)[: lattice.n_edges]
        leaving += np.bincount(lattice.src, by_edge, lattice.n_states)
    places = lattice.find(states)
    return np.where(places >= 0, leaving[places], 0.0)


def _certainly_full(fit: Fit) -> Array:
    """The rows that have every trait. There are none if the fit allows for errors, gaps or losses."""
    hidden = fit.in_continuous_time or bool((compiled := _compiled(fit)) and compiled.trellis.hidden)
    return np.asarray(_is_full(fit.used_records) & (not hidden))


class Support(NamedTuple):
    """The records that went on from a state.

    expected: those that the fit sends through it, and that show what came next. NaN if that is too costly to say.
    to_full: those known to have been in it and seen next in the full state, which shows no order.
    compatible: all that can have gone on from it, whatever the fit.
    """

    expected: float
    to_full: int
    compatible: int


def support(fit: Fit, state: Array) -> Support:
    records, key, full = fit.used_records, pack(state[None]), _certainly_full(fit)
    starts, ends = pack(records.starts()), pack(records.states != 0)
    inside = ~((starts & ~key) | (key & ~ends)).any(axis=1) & (ends != key).any(axis=1)
    record, before, after = path_orders(records).T
    inside[record[state[after] & ~state[before]]] = False
    to_full = inside & full & (starts == key).all(axis=1)
    compatible = len(np.unique(records.owners[(inside & ~full) | to_full]))
    return Support(float(records_through(fit, state[None])[0]), int(to_full.sum()), compatible)


def records_going_on(fit: Fit, states: Array) -> Array:
    """For each state, the `expected` and `to_full` of its `support` together."""
    starts = fit.used_records.starts()[_certainly_full(fit)]
    return np.asarray(records_through(fit, states) + _total_in(states, starts[~starts.all(axis=1)]))
