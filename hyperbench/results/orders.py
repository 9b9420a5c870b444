"""The order in carriers, as a fit reports it: of the records that have two traits, the share in which each came first.

A carrier that shows its order counts as it is. The others are filled in from those that do and from the model.
`evidence_of` gathers what the records and the fit say, which is the costly step, and `judge` makes intervals of it.
"""

from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import scipy

from hyperbench import parallel, progress
from hyperbench.arrays import Array, distinct_rows, evenly
from hyperbench.data.carriers import completed_pairs, inherited_pairs, order_shares, shown_orders, weighted_products
from hyperbench.data.clusters import distinct_members, record_weights
from hyperbench.data.records import UNKNOWN, Phylogeny, Records, Snapshots
from hyperbench.data.scope import scope_of
from hyperbench.models.dynamics import Chain, Dynamics
from hyperbench.models.mixture import Mixture
from hyperbench.observation.carriers import EFFORT, Carriers
from hyperbench.observation.tree_orders import inherited_orders, order_draws
from hyperbench.results.fit import Fit

_ERROR_RATE = 0.05  # of an interval, and the false discovery rate among the pairs that are said to exclude each other
_FEWEST_DRAWS = 5  # under one way of sampling, to say what it alone would support
_FEWEST_CARRIERS = 5  # fewer support no order, even if all of them show it
_STORED_SPREAD = "carriers_spread"
_MOST_TREES = 12  # on which a method for pairs is decoded


@dataclass(frozen=True)
class Constants:
    """What turns evidence into reported orders. tests/benchmarks/test_observed.py derives them from the design sets."""

    # The standard deviation, on the logit scale, of the error that the model's assumptions leave in an order that
    # was not seen. It is the maximum-likelihood estimate from the observed counts, given fits to the final states.
    discrepancy: float = 0.7
    # How many observed orders the model is worth, as the prior of a beta-binomial. By held-out log loss.
    prior_records: float = 8.0
    # Snapshots say so little of the order that they hardly ever put a whole interval above one half. There an order
    # is also supported with this probability that most carriers have it. Much less lets through too many that are
    # refuted, and more leaves few.
    least_belief: float = 0.75
    # Up to so many pairs, which are those of ten traits, the intervals are not widened for their number. The
    # others were chosen at that width, so they allow for them already.
    free_pairs: int = 45
    # Of the inferred and supported orders that observations could settle, the share that they confirmed.
    held_up: float = 0.94


CONSTANTS = Constants()


class Inferred(NamedTuple):
    """What the model says about the carriers that show no order. Both are (L, L).

    spread: the standard deviation below `probability`, on the scale arcsin √p. It is None without draws.
    """

    probability: Array
    spread: Array | None


class Evidence(NamedTuple):
    """All that `judge` needs. The arrays are (L, L), and [i, j] is about i before j.

    n_both, n_before: the numbers of carriers, and of those that show the order.
    shown, unshown: those that show this order, and those that show neither, with relatives counted as such.
    inferred, by_sampling: the model's answer, and that of its draws under each way of taking snapshots.
    assumed: the share of that answer which rests on the model's assumptions, and not on the shape of a tree.
    decidable: whether the data can tell the two orders apart at all.
    n_expected, exclusive: as in `Orders`.
    from_snapshots: whether the model was fitted to snapshots, with or without some orders.
    """

    n_both: Array
    n_before: Array
    shown: Array
    unshown: Array
    inferred: Inferred
    by_sampling: dict[str, Inferred]
    assumed: Array
    decidable: Array
    n_expected: Array
    exclusive: Array
    from_snapshots: bool = False


@dataclass(frozen=True, eq=False)
class Orders:
    """The arrays are (L, L), and [i, j] is about trait i before trait j.

    probability: the share of the carriers in which i came first. NaN where no record has both, and on the diagonal.
    lower, upper: its interval. NaN too where the fit has no draws and no record shows the order.
    n_both: the records, or tips, that are known to have both traits. n_before: those that show this order.
    shown: `n_before` with relatives counted as such, which is what the estimate uses.
    n_expected: the carriers that there would be if the two traits were independent.
    exclusive: whether there are significantly fewer, at a false discovery rate of 5%.
    decidable: False for identical columns, and for a trait that is constant or hardly known. The interval is 0 to 1.
    likely: orders that are inferred from snapshots, and supported by `Constants.least_belief` although their interval
        reaches one half.
    supported_only_by: for each way of taking snapshots, further orders that it supports and that another way doubts.
    level: that of the intervals. It is 0.95, or more where few of very many pairs are supported.
    held_up: the share of supported orders, of those that are only inferred, which observations confirmed elsewhere.
    """

    probability: Array
    lower: Array
    upper: Array
    n_both: Array
    n_before: Array
    shown: Array
    n_expected: Array
    exclusive: Array
    decidable: Array
    likely: Array
    supported_only_by: dict[str, Array]
    level: float
    held_up: float

    @property
    def supported(self) -> Array:
        """Whether the whole interval is above one half, or the order is `likely`."""
        return np.asarray((self.lower > 0.5) | self.likely)

    @property
    def n_after(self) -> Array:
        """The records that show the reverse."""
        return self.n_before.T

    @property
    def observed(self) -> Array:
        """Whether any record shows either order. If none does, the order is only inferred."""
        return np.asarray(self.n_before + self.n_after > 0)

    def among(self, traits: Array) -> "Orders":
        """Those of some traits, in this order."""
        cells, values = np.ix_(traits, traits), {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(
            self,
            **{name: matrix[cells] for name, matrix in values.items() if isinstance(matrix, np.ndarray)},
            supported_only_by={way: matrix[cells] for way, matrix in self.supported_only_by.items()},
        )


@lru_cache(maxsize=4)
def orders_of(fit: Fit) -> Orders:
    """The fit's order in carriers, with its intervals and the counts that stand beside it."""
    if fit.part_of is not None:
        return orders_of(fit.part_of).among(np.array([fit.part_of.traits.index(name) for name in fit.traits]))
    return judge(evidence_of(fit))


def filled_in(modelled: Array, n_before: Array, n_after: Array, constants: Constants = CONSTANTS) -> Array:
    """The probability of an order that was not seen: the mean of a beta-binomial whose prior is the model's answer."""
    return np.asarray((n_before + constants.prior_records * modelled) / (n_before + n_after + constants.prior_records))


class _Modelled(NamedTuple):
    """The order in all the carriers under a fit, (L, L), and under some of its replicates, (draws, L, L).

    ways: how each of those replicates takes its records. assumed: as in `Evidence`.
    of_sample: whether the draws are about these very carriers, and so lack the binomial error of a share among them.
    """

    probability: Array
    draws: Array
    ways: Array
    assumed: Array | float = 1.0
    of_sample: bool = True


def _inherited(fit: Fit, weights: Array) -> _Modelled:
    """Where two gains lie on different branches of a phylogeny, the tree orders them, whatever the rates."""
    records, (chains, shares, _) = fit.used_records, fit.dynamics.components(EFFORT.most_chains)
    on_phylogeny, replicates = isinstance(records, Phylogeny), [draw.components(1).chains[0] for draw in fit.replicates]
    if records.clusters is not None:  # a history is sampled for each series, and a clone needs only one
        weights = record_weights(records := distinct_members(records))
    counted = None if on_phylogeny else weights
    inherited, draws = parallel.both(
        lambda: inherited_orders(chains, shares, records, counted),
        lambda: order_draws(replicates, records, counted) if len(replicates) > 1 else np.zeros(0),
    )
    ways = np.full(len(draws), chains[0].observation.sampling)
    return _Modelled(inherited.probability, draws, ways, inherited.same_branch if on_phylogeny else 1.0, False)


def _drawn_shares(replicates: list[Dynamics], carriers: Carriers) -> list[Array]:
    """Sampled paths are handed on from one replicate to the next, so where there are any they go in turn."""
    independent = all(isinstance(replicate, Chain) and carriers.keeps_no_paths(replicate) for replicate in replicates)
    return parallel.map(
        lambda replicate: order_shares(replicate.expected_orders(carriers, 0)).astype(np.float32),
        replicates,
        None if independent else 1,
    )


def _modelled(fit: Fit, weights: Array) -> _Modelled:
    """With several trees, the fit's members and its replicates are in the trees' order."""
    records, dynamics, replicates = fit.used_records, fit.dynamics, fit.replicates
    trees = (records, *records.other_trees)
    models = dynamics.members if isinstance(dynamics, Mixture) and len(trees) > 1 else (dynamics,)
    chosen, probabilities, draws, ways = evenly(len(models), _MOST_TREES), [], [], []
    for tree in chosen:
        carriers = Carriers(trees[tree], weights, EFFORT.reported_paths)
        probabilities.append(order_shares(models[tree].expected_orders(carriers, 1 / len(chosen))))
        if len(replicates) < 2:
            continue
        of_tree = np.array_split(np.arange(len(replicates)), len(models))[tree]
        n_draws = carriers.affordable_chains(replicates[0].components(1).chains[0], EFFORT.draws_seconds)
        picked = [replicates[k] for k in of_tree[evenly(len(of_tree), -(-n_draws // len(chosen)))]]
        draws += _drawn_shares(picked, carriers)
        ways += [replicate.components(1).chains[0].observation.sampling for replicate in picked]
    return _Modelled(np.mean(probabilities, axis=0), np.array(draws), np.array(ways))


def _angle(probability: Array) -> Array:
    """The transformation that gives a binomial share the variance 1 / 4n, whatever its mean."""
    return np.asarray(np.arcsin(np.sqrt(probability)))


def _inferred(probability: Array, draws: Array, variance: Array) -> Inferred:
    """Draws are often skewed, so the spread on each side is their semi-deviation. `variance` is added to its square."""
    if not len(draws):
        return Inferred(probability, None)
    shortfalls = (_angle(probability) - _angle(draws)).clip(0)
    return Inferred(probability, np.sqrt(2 * (shortfalls**2).mean(axis=0) + variance))


def _independent_carriers(records: Records, weights: Array) -> Array:
    """Tips that inherit the same gains count by Kish's effective number, (Σ heirs)² / Σ heirs²."""
    if not isinstance(records, Phylogeny):
        return completed_pairs(records, weights)
    branches, heirs = inherited_pairs(records)
    return np.asarray(completed_pairs(branches, heirs) ** 2 / completed_pairs(branches, heirs**2).clip(1))


def _identical(records: Records, n_before: Array) -> Array:
    """Whether two columns are the same in every row and ancestor, and no record orders them."""
    kind = distinct_rows(np.r_[records.observed_states, records.starts().view(np.int8)].T)[1]
    return np.asarray((kind[:, None] == kind) & (n_before + n_before.T == 0))


def _discoveries(p_values: Array) -> Array:
    """Which of them the procedure of Benjamini & Hochberg (1995, J R Stat Soc B 57:289) rejects."""
    ranked = np.sort(p_values)
    passing = ranked[ranked <= _ERROR_RATE * np.arange(1, len(ranked) + 1) / max(len(ranked), 1)]
    return np.asarray(p_values <= passing.max(initial=-1))


def _exclusions(states: Array, weights: Array, independent: Array) -> tuple[Array, Array]:
    """The carriers that independent traits would have, and whether there are significantly fewer.

    Among the rows in which both are known, those with the rarer trait have the commoner one with a binomial chance.
    That is a little more cautious than Fisher's exact test, and takes counts that are not whole.
    independent: (L,), how many independent records each trait's carriers are worth.
    """
    present, known, ones = states == 1, states != UNKNOWN, np.ones(len(states))

    def table(row_weights: Array) -> tuple[Array, Array, Array]:
        with_trait, n_known = (weighted_products(rows, known, row_weights) for rows in (present, known))
        share = np.maximum(with_trait, with_trait.T) / n_known.clip(1e-300)
        return weighted_products(present, present, row_weights), np.minimum(with_trait, with_trait.T), share.clip(0, 1)

    both, rarer, share = table(ones)
    n_expected = rarer * share
    if (weights != 1).any():
        both, rarer, share = table(weights)
    worth = np.minimum(independent / both.diagonal().clip(1e-300), 1)
    scale, tested = np.minimum.outer(worth, worth), np.triu((rarer > 0) & (share < 1), 1)
    apart = ((rarer - both) * scale).clip(1e-300)
    exclusive = np.zeros(both.shape, np.bool_)
    exclusive[tested] = _discoveries(
        scipy.special.betainc(apart[tested], (both * scale)[tested] + 1, 1 - share[tested])
    )
    return n_expected, exclusive | exclusive.T


def in_place_of_replicates(fit: Fit) -> dict[str, Array]:
    """The matrix that a store adds to a fit whose replicates are too large to keep, so that its intervals remain."""
    spread = evidence_of(fit).inferred.spread
    return {} if spread is None else {_STORED_SPREAD: spread}


@lru_cache(maxsize=1)
def evidence_of(fit: Fit) -> Evidence:
    """The counts come from the whole records, also if the method saw only their final states."""
    records, weights = fit.records, record_weights(fit.records)
    states = records.without_order().final_states
    n_both = weighted_products(states == 1, states == 1, np.ones(len(states)))
    np.fill_diagonal(n_both, 0)
    shown = shown_orders(records, weights)
    n_before = shown if (weights == 1).all() else shown_orders(records, np.ones(records.n_records))
    independent = _independent_carriers(records, weights)
    with progress.phase("Ordering the traits in their carriers"):
        modelled = (_inherited if fit.dynamics.follows_lineages(fit.used_records) else _modelled)(fit, weights)
    # Draws of a tree's histories count the independent origins themselves.
    carried = n_both if isinstance(records, Phylogeny) and not modelled.of_sample else independent
    unshown = (carried - shown - shown.T).clip(0)

    def in_unshown(in_all: Array) -> Array:
        """A model that was conditioned on the shown orders has them in its answer."""
        in_all = np.nan_to_num(in_all, nan=0.5)
        if fit.used_records is not records:
            return in_all
        return np.where(unshown > 1e-9, (in_all * carried - shown) / unshown.clip(1e-9), 0.5).clip(0, 1)

    draws = in_unshown(modelled.draws) if len(modelled.draws) else modelled.draws
    variance = modelled.of_sample / (4 * unshown.clip(1e-9))
    by_way = {str(way): draws[modelled.ways == way] for way in np.unique(modelled.ways)}
    by_way = {way: its_draws for way, its_draws in by_way.items() if len(its_draws) >= _FEWEST_DRAWS}
    identical, orderable = _identical(records, n_before), scope_of(records).orderable
    inferred = _inferred(np.where(identical, 0.5, in_unshown(modelled.probability)), draws, variance)
    tip_weights = np.ones(len(states)) if isinstance(records, Phylogeny) else weights
    return Evidence(
        n_both.astype(np.int64),
        n_before.astype(np.int64),
        shown,
        unshown,
        inferred._replace(spread=fit.matrices.get(_STORED_SPREAD, inferred.spread)),
        {way: _inferred(its_draws.mean(axis=0), its_draws, variance) for way, its_draws in by_way.items()},
        np.broadcast_to(modelled.assumed, n_both.shape),
        np.outer(orderable, orderable) & ~identical,
        *_exclusions(states, tip_weights, independent.diagonal()),
        isinstance(fit.used_records, Snapshots),
    )


def _wilson_lower(successes: Array, n: Array, z: float) -> Array:
    """The lower end of Wilson's score interval with a continuity correction (Newcombe 1998, Stat Med 17:857)."""
    corrected = (successes - 0.5).clip(0)
    root = np.sqrt(z**2 / 4 + corrected * (1 - corrected / n.clip(1e-300)))
    return np.asarray((corrected + z**2 / 2 - z * root) / (n + z**2))


def _model_lower(evidence: Evidence, inferred: Inferred, z: float, constants: Constants) -> Array:
    """The statistical error and the discrepancy add in quadrature on the logit scale.

    Half a carrier more for each order keeps the logit finite. With no draws nothing bounds the model's answer.
    """
    if inferred.spread is None:
        return np.zeros(inferred.probability.shape)
    centre = (inferred.probability * evidence.unshown + 0.5) / (evidence.unshown + 1)
    statistical = np.sin((_angle(centre) - z * inferred.spread).clip(1e-9)) ** 2
    log_odds = scipy.special.logit(centre)
    margin = np.hypot(log_odds - scipy.special.logit(statistical), z * constants.discrepancy * evidence.assumed)
    return np.asarray(np.minimum(scipy.special.expit(log_odds - margin), inferred.probability))


def _estimate(evidence: Evidence, inferred: Inferred, z: float, constants: Constants) -> tuple[Array, Array]:
    """The order in carriers, and the lower end of its interval, z standard deviations away.

    It is a weighted mean of the share that was seen and the model's answer, so their margins combine by the method of
    variance estimates recovery (Zou & Donner 2008, Stat Med 27:1693). The carriers that were seen stand for the others
    only up to the discrepancy, which gives a third margin. Whatever the model says, the interval of an order that is
    mostly seen reversed reaches one half.
    """
    shown, n_shown = evidence.shown, evidence.shown + evidence.shown.T
    seen, smoothed = np.nan_to_num(order_shares(shown)), (shown + 0.5) / (n_shown + 1)
    unshown = np.where(n_shown > 0, evidence.unshown / (n_shown + evidence.unshown).clip(1e-300), 1)
    probability = (1 - unshown) * seen + unshown * filled_in(inferred.probability, shown, shown.T, constants)
    modelled = unshown * constants.prior_records / (n_shown + constants.prior_records)
    margins = (
        (1 - modelled) * (seen - _wilson_lower(shown, n_shown, z)),
        modelled * (inferred.probability - _model_lower(evidence, inferred, z, constants)),
        (unshown - modelled)
        * (smoothed - scipy.special.expit(scipy.special.logit(smoothed) - z * constants.discrepancy)),
    )
    lower = (probability - np.linalg.norm(margins, axis=0)).clip(0)
    return probability, np.where(shown < shown.T, lower.clip(0, 0.5), lower) * evidence.decidable


def _likely(evidence: Evidence, inferred: Inferred, z: float, n_pairs: int, constants: Constants) -> Array:
    """The orders that no record shows reversed, and that have `least_belief`. With many pairs that rises.

    The carriers must also be so many that, had they shown the model's share, it would lie z errors above one half.
    """
    unopposed = evidence.from_snapshots & evidence.decidable & (evidence.shown.T == 0)
    likely = unopposed & (_wilson_lower(inferred.probability * evidence.unshown, evidence.unshown, z) > 0.5)
    while True:
        doubt = (1 - constants.least_belief) * min((likely.sum() + constants.free_pairs) / n_pairs, 1)
        kept = likely & (_model_lower(evidence, inferred, -scipy.special.ndtri(doubt), constants) > 0.5)
        if kept.sum() == likely.sum():
            return np.asarray(kept)
        likely = kept


def judge(evidence: Evidence, constants: Constants = CONSTANTS) -> Orders:
    """With many pairs the intervals widen, until their error rate is 5% times the share of pairs that they support.

    That controls the false coverage rate (Benjamini & Yekutieli 2005, J Am Stat Assoc 100:71). The `free_pairs` count
    as supported in that share, and pairs with too few carriers ever to be supported do not count at all.
    """
    carried = evidence.n_both > 0
    bounded = carried & ((evidence.inferred.spread is not None) | (evidence.shown + evidence.shown.T > 0))
    enough = evidence.shown + evidence.shown.T + evidence.unshown >= _FEWEST_CARRIERS
    n_pairs, error_rate = max(int((bounded & evidence.decidable & enough).sum()) // 2, 1), _ERROR_RATE
    while True:
        z = float(-scipy.special.ndtri(error_rate / 2))
        probability, lower = _estimate(evidence, evidence.inferred, z, constants)
        allowed = _ERROR_RATE * (int((lower[bounded] > 0.5).sum()) + constants.free_pairs) / n_pairs
        if allowed >= error_rate:
            break
        error_rate = allowed
    by_way = {way: _estimate(evidence, inferred, z, constants) for way, inferred in evidence.by_sampling.items()}
    least = np.min([its_probability for its_probability, _ in by_way.values()], axis=0, initial=1)
    likely = bounded & (lower <= 0.5) & _likely(evidence, evidence.inferred, z, n_pairs, constants)
    only_by = {
        way: (bounded & (lower <= 0.5) & ~likely & (least - 0.5 < (its_probability - 0.5) / 2))
        & ((its_lower > 0.5) | _likely(evidence, evidence.by_sampling[way], z, n_pairs, constants))
        for way, (its_probability, its_lower) in by_way.items()
    }
    lower = np.where(bounded, lower, np.nan)
    return Orders(
        np.where(carried, probability, np.nan),
        lower,
        1 - lower.T,
        evidence.n_both,
        evidence.n_before,
        evidence.shown,
        evidence.n_expected,
        evidence.exclusive,
        evidence.decidable,
        likely,
        only_by if len(only_by) > 1 else {},
        1 - error_rate,
        constants.held_up,
    )
