"""The findings on which trait came first.

"A before B" always means the order in carriers. The first trait and the likeliest path are about paths that run until
they have every trait, so they are cut short, or explained, where they go against it.
"""

from collections.abc import Iterator

import numpy as np

from hyperbench.arrays import Array, covering, distinct_rows
from hyperbench.data.records import Phylogeny, Records
from hyperbench.data.scope import scope_of
from hyperbench.results.fit import Fit
from hyperbench.results.intervals import restricted
from hyperbench.results.orders import CONSTANTS, Orders, orders_of
from hyperbench.results.supported import supported_precedences
from hyperbench.wording import ARROW, MOST_NAMED, counted, first_few, trait_list

_MOST_LISTED = 45  # supported orders, past which those that lie along a chain of others are left out
_MOST_EXAMPLES = 5
_TIED = 0.005  # probabilities this close print alike
_LEAST_PATH_PROBABILITY = 0.1  # a rarer path is not named
_WHEN_SAMPLED = {"step": "after a random number of changes", "clock": "at a random time"}


def order_findings(fit: Fit, varying: Fit) -> list[str]:
    """varying: the fit with only the traits that the data can order, of which there are at least two."""
    return [
        _supported(varying),
        *_evidence(varying),
        *_apart(varying),
        *_sampling(varying),
        _first_trait(fit, varying),
        *_likeliest_path(fit, varying),
    ]


def change_verb(records: Records) -> str:
    return "lost" if records.losses else "gained"


def carriers_noun(records: Records) -> str:
    """Those in whom the order of two traits is defined."""
    who = "tips" if isinstance(records, Phylogeny) else "individuals" if records.shows_order else "records"
    return f"{who} that have lost both" if records.losses else f"{who} that have both"


def support_rule(orders: Orders) -> str:
    """What it takes for an order to be supported."""
    rule = f"An order is supported if the whole {100 * orders.level:.4g}% interval of its share is above one half."
    if orders.level > 0.95:
        rule += " That level allows for the number of pairs."
    if not orders.likely.any():
        return rule
    n_likely, odds = int(orders.likely.sum()), CONSTANTS.least_belief / (1 - CONSTANTS.least_belief)
    which = "each of these" if n_likely == orders.supported.sum() else f"{n_likely:,} of these"
    return (
        f"{rule} Snapshots seldom allow that, so odds of {odds:.0f} to 1 or more that it holds in most carriers are "
        f"enough for an inferred order. That is the case for {which}, whose intervals do reach one half."
    )


def earliest_first(orders: Orders) -> Array:
    """The traits, by how often each came first in its pairs."""
    return np.argsort(-np.nan_to_num(orders.probability, nan=0.5).sum(axis=1), kind="stable")


def _order_list(fit: Fit, before: Array) -> str:
    """The orders in a boolean matrix, from the earliest trait on."""
    rank = earliest_first(orders_of(fit))
    orders = [
        f"{fit.traits[i]} before {trait_list(fit.traits, rank[before[i, rank]])}" for i in rank if before[i].any()
    ]
    return first_few(orders, MOST_NAMED, "; ")


def _ranked_pairs(chosen: Array, merit: Array) -> list[tuple[int, int]]:
    """The cells that a mask chooses, the greatest `merit` first."""
    cells = np.argwhere(chosen)
    return [(i, j) for i, j in cells[np.argsort(-merit[chosen], kind="stable")].tolist()]


def _supported(fit: Fit) -> str:
    orders, carriers = orders_of(fit), carriers_noun(fit.records)
    supported, n_pairs = orders.supported, int((orders.n_both > 0).sum()) // 2
    unbounded = bool((np.isnan(orders.lower) & (orders.n_both > 0)).any())
    if not n_pairs:
        return "No order is supported: no two traits occur together."
    if not supported.any():
        if unbounded:
            return "This fit has no intervals, so no order is called supported. Add --set bootstrap=100 to get them."
        return f"No order is supported: in the {carriers} traits of a pair, either may have come first."
    listed = supported if supported.sum() <= _MOST_LISTED else covering(supported)
    sentences = [
        f"Supported orders, in the {carriers} ({supported.sum():,} of {counted(n_pairs, 'pair')} of traits that occur "
        f"together): {_order_list(fit, listed)}."
    ]
    if listed.sum() < supported.sum():
        sentences.append("The others run along chains of these, and orders.csv has them all.")
    sentences.append(support_rule(orders))
    if unbounded:
        sentences.append("Only orders that were seen have intervals, unless you add --set bootstrap=100.")
    return " ".join(sentences)


def _evidence(fit: Fit) -> Iterator[str]:
    """Which of the supported orders were seen, and how far the others can be trusted."""
    orders, names, records = orders_of(fit), fit.traits, fit.records
    seen, inferred = (
        orders.supported & orders.observed & ~orders.likely,
        orders.supported & (orders.likely | ~orders.observed),
    )
    if seen.any():
        cases = [
            f"{names[i]} came before {names[j]} in {orders.n_before[i, j]:,}, and after it in {orders.n_after[i, j]:,}"
            for i, j in _ranked_pairs(seen, orders.lower)
        ]
        which = f"{seen.sum():,} of these orders" if inferred.any() else "these orders"
        finding = f"The records themselves show {which}: {first_few(cases, _MOST_EXAMPLES, '; ')}."
        if (outnumbered := seen & (orders.n_before < orders.n_after)).any():
            finding += f" More show the reverse of {_order_list(fit, outnumbered)}, but those are mostly relatives."
        if (seen & (orders.n_before + orders.n_after < orders.n_both / 2)).any():
            finding += " Where most carriers show no order, their share is filled in from those that do and the model."
        yield finding
    if not inferred.any():
        return
    opening = "These orders are inferred, and were not seen."
    if seen.any():
        opening = f"These are inferred, since few records or none show them: {_order_list(fit, inferred)}."
    if isinstance(records, Phylogeny):
        yield f"{opening} They rest on the tree and, where two changes share a branch, on the model's assumptions."
    else:
        yield (
            f"{opening} They rest on the model's assumptions, which more records would not test. In other real data, "
            f"about {orders.held_up:.0%} of the default method's inferred orders held up where they could be checked."
        )


def _apart(fit: Fit) -> Iterator[str]:
    """The traits that exclude each other, and those that have no order because no record has both."""
    orders, names = orders_of(fit), fit.traits
    pairs = np.triu(np.ones(orders.n_both.shape, np.bool_), 1)
    exclusive, never = orders.exclusive & pairs, (orders.n_both == 0) & pairs & ~orders.exclusive
    if exclusive.any():
        cases = [
            f"{names[i]} and {names[j]} ({orders.n_both[i, j] or 'never'} together, "
            f"where chance gives {orders.n_expected[i, j]:.0f})"
            for i, j in _ranked_pairs(exclusive, orders.n_expected / (orders.n_both + 1))
        ]
        yield f"These traits tend to exclude each other: {first_few(cases, MOST_NAMED // 2, '; ')}."
    if never.any() and orders.n_both.any():
        cases = [f"{names[i]} and {names[j]}" for i, j in _ranked_pairs(never, orders.n_expected)]
        yield f"These traits never occur together, and so have no order: {first_few(cases, _MOST_EXAMPLES, '; ')}."


def _sampling(fit: Fit) -> Iterator[str]:
    """For a fit that averages over the ways in which snapshots may have been taken."""
    weights = {way: weight for way, weight in fit.diagnostics.sampling_weights.items() if way in _WHEN_SAMPLED}
    if len(weights) < 2:
        return
    ways = ", or ".join(f"{_WHEN_SAMPLED[way]} (weight {weight:.0%})" for way, weight in weights.items())
    compared = orders_of(fit).supported_only_by
    verdicts = [
        f"These further orders are supported only if they were taken {when}: {_order_list(fit, compared[way])}."
        for way, when in _WHEN_SAMPLED.items()
        if way in compared and compared[way].any()
    ]
    if compared and not verdicts and orders_of(fit).supported.any():
        verdicts = ["No order depends much on which is true."]
    yield " ".join([f"The fit averages over two assumptions about when samples were taken: {ways}.", *verdicts])


def _first_trait(fit: Fit, varying: Fit) -> str:
    chances, verb = varying.matrices["ordering"][:, 0], change_verb(fit.records)
    first, among = int(chances.argmax()), "" if varying is fit else "Among those that can be ordered, "
    tied = chances >= chances[first] - _TIED - 3 * varying.summary["monte_carlo_error"]
    if tied.sum() > 1:
        finding = (
            f"{among}{tied.sum()} traits tie as the most likely to be {verb} first (probability {chances[first]:.2f} "
            f"each): {trait_list(varying.traits, tied)}."
        )
    else:
        finding = f"{among}{'the' if among else 'The'} trait most likely to be {verb} first is {varying.traits[first]}"
        finding += _chance_of_first(varying, first)
    if (reversed_ := orders_of(varying).supported & tied).any():
        finding += (
            f" That also counts records with no other change, so it favours common traits. In the "
            f"{carriers_noun(fit.records)}, the order is {_order_list(varying, reversed_)}."
        )
    return finding


def _chance_of_first(fit: Fit, first: int) -> str:
    chances = fit.matrices["ordering"][:, 0]
    if "lower" not in fit.matrices:
        return f" (probability {chances[first]:.2f})."
    lower, upper = fit.matrices["lower"][:, 0], fit.matrices["upper"][:, 0]
    chance = f" (probability {chances[first]:.2f}, 95% interval {lower[first]:.2f} to {upper[first]:.2f})."
    rivals = np.argsort(-chances, kind="stable")[1:]
    rivals = rivals[((upper >= lower[first]) & ~supported_precedences(fit)[first])[rivals]]
    if not len(rivals):
        return chance
    return f"{chance} The data also allow {trait_list(fit.traits, rivals)} to be the commonest first change."


def _likeliest_path(fit: Fit, varying: Fit) -> list[str]:
    """The longest beginning that enough simulated paths share, and no longer than the records have gone.

    It ends before a step that would reverse a supported order, or put together two traits that no record has.
    """
    orders = orders_of(varying)
    if "precedence_lower" in fit.matrices and not (supported_precedences(fit).any() and orders.supported.any()):
        return []
    paths = restricted(fit.dynamics.simulated_paths(), np.flatnonzero(scope_of(fit.used_records).orderable))
    barred, finding = orders.supported.T | (orders.n_both == 0), []
    for length in range(2, min(scope_of(varying.used_records).supported_steps, MOST_NAMED) + 1):
        first, inverse = distinct_rows(paths[:, :length])
        shares = np.bincount(inverse) / len(paths)
        if (top := shares.max()) < _LEAST_PATH_PROBABILITY:
            break
        tied = np.flatnonzero(shares >= top - 4 * np.sqrt(2 * top / len(paths)))  # four Monte Carlo standard errors
        beginnings = paths[first[tied], :length]
        if any(np.triu(barred[np.ix_(path, path)], 1).any() for path in beginnings):
            break
        routes = "; ".join(sorted(ARROW.join(varying.traits[j] for j in path) for path in beginnings))
        what = "whole path" if length == len(varying.traits) else f"path through the first {length} changes"
        if len(tied) == 1:
            finding = [f"The most probable {what} is {routes} (probability about {top:.2f})."]
        elif len(tied) <= 3:
            finding = [f"There is a tie for the most probable {what} (about {shares[tied].mean():.2f} each): {routes}."]
    return finding


def whole_paths_note(fit: Fit) -> str:
    """What the ordering matrix, the precedences and the paths are, and where they go against the supported orders."""
    note = (
        "From here on, every path of the model is run on until it has all the traits, however few a record has. A "
        "common trait then tends to be ahead of a rare one, whichever came first in those who have both."
    )
    if (reversed_ := orders_of(fit).supported & (fit.precedence.values < 0.5)).any():
        note += f" That is why these supported orders appear reversed below: {_order_list(fit, reversed_)}."
    return note
