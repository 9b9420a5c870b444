"""The findings of one fit: the sentences that open its report. None may say more than the data support."""

from collections.abc import Iterator

import numpy as np

from hyperbench.arrays import Array, distinct_rows
from hyperbench.data.orders import count_orders
from hyperbench.data.records import Records
from hyperbench.data.scope import scope_of
from hyperbench.plugins.contracts import Mixing
from hyperbench.report.tree_findings import tree_findings
from hyperbench.results.fit import Fit
from hyperbench.results.intervals import restricted
from hyperbench.results.supported import among_varying, covering, supported_orders
from hyperbench.wording import ARROW, MOST_NAMED, counted, describe_draws, first_few, seconds, trait_list

LEFT_OUT = "left out of the findings and figures"
_TIED = 0.005  # probabilities this close print alike
_LEAST_PATH_PROBABILITY = 0.1  # a rarer path is not named
_WHEN_SAMPLED = {"step": "after a random number of changes", "clock": "at a random time"}


def fit_findings(fit: Fit) -> list[str]:
    """A fit that did not converge says so first. Otherwise the orders lead, and the limits and cautions follow."""
    varying, convergence = among_varying(fit), " ".join(_convergence(fit))
    if varying is None or len(varying.traits) < 2:
        orders = ["No order is supported: fewer than two traits are known well enough and vary between the records."]
    else:
        orders = [_supported(varying), *_contradicted(varying), *_sampling(varying)]
        orders += [_first_trait(fit, varying), *_likeliest_path(fit, varying)]
    if fit.summary["caveat"]:
        orders.insert(1, f"A note on the method {fit.summary['method']}: {fit.summary['caveat']}")
    results = [*orders, *tree_findings(fit), *_limits(fit, varying)]
    results = [*results, convergence] if fit.summary["converged"] else [convergence, *results]
    return [*results, *_cautions(fit, varying)]


def change_verb(records: Records) -> str:
    return "lost" if records.losses else "gained"


def _order_list(fit: Fit, before: Array) -> str:
    """The orders in a boolean matrix, from the earliest trait on."""
    rank = np.argsort(-fit.precedence.values.sum(axis=1), kind="stable")
    orders = [
        f"{fit.traits[i]} before {trait_list(fit.traits, rank[before[i, rank]])}" for i in rank if before[i].any()
    ]
    return first_few(orders, MOST_NAMED, "; ")


def _supported(fit: Fit) -> str:
    n, supported = len(fit.traits), supported_orders(fit)
    if "precedence_lower" not in fit.matrices:
        return "This fit has no intervals, so no order is called supported. Add --set bootstrap=100 to get them."
    if not supported.any():
        return "No order is supported: in every pair of traits, the data allow either one to come first."
    direct = covering(supported)
    rest = " The others follow from these." if direct.sum() < supported.sum() else ""
    return (
        f"Supported orders ({supported.sum():,} of {counted(n * (n - 1) // 2, 'pair')} of traits): "
        f"{_order_list(fit, direct)}.{rest} An order is supported if the whole 95% interval of its probability is "
        "above one half."
    )


def _contradicted(fit: Fit) -> Iterator[str]:
    """Supported orders are about all paths, so the individuals who have both traits may mostly show the reverse."""
    counts = count_orders(fit.records.observed_orders(), len(fit.traits))
    before, after = np.nonzero(supported_orders(fit) & (counts < counts.T))
    if len(before):
        cases = [
            f"{fit.traits[j]} came before {fit.traits[i]} in {counts[j, i]:,}, and after it in {counts[i, j]:,}"
            for i, j in sorted(zip(before, after, strict=True), key=lambda pair: counts[pair] - counts.T[pair])
        ]
        yield (
            f"Caution: for {len(cases):,} of the supported orders, more of the individuals in whom the order was seen "
            f"show the reverse ({first_few(cases, 3, '; ')}). The fit's orders also count individuals who have only "
            "one of the two traits, so they favour the commoner trait."
        )


def _sampling(fit: Fit) -> Iterator[str]:
    """For a fit that averages over the ways in which snapshots may have been taken."""
    weights = {way: weight for way, weight in fit.diagnostics.sampling_weights.items() if way in _WHEN_SAMPLED}
    if len(weights) < 2:
        return
    ways = ", or ".join(f"{_WHEN_SAMPLED[way]} (weight {weight:.0%})" for way, weight in weights.items())
    compared = {way: fit.matrices[name] for way in weights if (name := f"supported_only_by_{way}") in fit.matrices}
    verdicts = [
        f"These further orders are supported only if they were taken {_WHEN_SAMPLED[way]}: {_order_list(fit, orders)}."
        for way, orders in compared.items()
        if orders.any()
    ]
    if compared and not verdicts:
        verdicts = ["No order depends much on which is true."]
    yield " ".join([f"The fit averages over two assumptions about when samples were taken: {ways}.", *verdicts])


def _first_trait(fit: Fit, varying: Fit) -> str:
    chances, verb = varying.matrices["ordering"][:, 0], change_verb(fit.records)
    first, among = int(chances.argmax()), "" if varying is fit else "Among those that can be ordered, "
    tied = chances >= chances[first] - _TIED - 3 * varying.summary["monte_carlo_error"]
    if tied.sum() > 1:
        return (
            f"{among}{tied.sum()} traits tie as the most likely to be {verb} first (probability {chances[first]:.2f} "
            f"each): {trait_list(varying.traits, tied)}."
        )
    opening = f"{among}{'the' if among else 'The'} trait most likely to be {verb} first is {varying.traits[first]}"
    if "lower" not in varying.matrices:
        return f"{opening} (probability {chances[first]:.2f})."
    lower, upper = varying.matrices["lower"][:, 0], varying.matrices["upper"][:, 0]
    opening += f" (probability {chances[first]:.2f}, 95% interval {lower[first]:.2f} to {upper[first]:.2f})."
    rivals = np.argsort(-chances, kind="stable")[1:]
    rivals = rivals[((upper >= lower[first]) & ~supported_orders(varying)[first])[rivals]]
    return (
        f"{opening} The data also allow {trait_list(varying.traits, rivals)} to be first." if len(rivals) else opening
    )


def _likeliest_path(fit: Fit, varying: Fit) -> list[str]:
    """The longest beginning that enough simulated paths share, and no longer than the records have gone."""
    if "precedence_lower" in fit.matrices and not supported_orders(fit).any():
        return []
    paths, finding = (
        restricted(fit.dynamics.simulated_paths(), np.flatnonzero(scope_of(fit.used_records).orderable)),
        [],
    )
    for length in range(2, min(scope_of(varying.used_records).supported_steps, MOST_NAMED) + 1):
        first, inverse = distinct_rows(paths[:, :length])
        shares = np.bincount(inverse) / len(paths)
        if (top := shares.max()) < _LEAST_PATH_PROBABILITY:
            break
        tied = np.flatnonzero(shares >= top - 4 * np.sqrt(2 * top / len(paths)))  # four Monte Carlo standard errors
        routes = "; ".join(sorted(ARROW.join(varying.traits[j] for j in paths[first[k], :length]) for k in tied))
        path = "whole path" if length == len(varying.traits) else f"path through the first {length} changes"
        if len(tied) == 1:
            finding = [f"The most probable {path} is {routes} (probability about {top:.2f})."]
        elif len(tied) <= 3:
            finding = [f"There is a tie for the most probable {path} (about {shares[tied].mean():.2f} each): {routes}."]
    return finding


def with_known_counts(records: Records, chosen: Array) -> str:
    """The traits that a mask chooses. Each that has unknown values is followed by how many are known."""
    scope = scope_of(records)
    names = [
        f"{trait} ({n_known:,} of {scope.n_rows:,} values known)" if 0 < n_known < scope.n_rows else trait
        for trait, n_known in zip(records.traits, scope.n_known, strict=True)
    ]
    return trait_list(names, chosen)


def unorderable_traits(records: Records, among: Array | bool = True) -> Iterator[tuple[str, str]]:
    """Each reason why the data cannot order a trait, with its traits. "Never" and "always" need every value known."""
    scope = scope_of(records)
    complete = scope.n_known == scope.n_rows
    seen, unchanged, changed = ("lost", "Present", "Absent") if records.losses else ("seen", "Absent", "Present")
    for description, traits in {
        f"Never {seen}": scope.never & complete,
        f"Always {seen}": scope.always & complete,
        f"{unchanged} wherever known": scope.never & ~complete & ~scope.hardly_known,
        f"{changed} wherever known": scope.always & ~complete & ~scope.hardly_known,
        "Too rarely known": scope.hardly_known & (scope.n_known > 0),
        "Never known": scope.n_known == 0,
    }.items():
        if (traits & among).any():
            yield description, with_known_counts(records, traits & among)


def _limits(fit: Fit, varying: Fit | None) -> Iterator[str]:
    """What the records cannot show."""
    for description, names in unorderable_traits(fit.used_records):
        yield f"{description}, and so {LEFT_OUT}: {names}."
    if varying is None:
        return
    scope, n_traits = scope_of(varying.used_records), len(varying.traits)
    if scope.mostly_unknown.any():
        names = with_known_counts(varying.used_records, scope.mostly_unknown)
        yield f"These traits are unknown in most records, so there is less evidence for their order: {names}."
    if scope.supported_steps < n_traits:
        yield (
            f"No record is known to have {change_verb(fit.records)} more than {scope.supported_steps:,} of the "
            f"{n_traits:,} traits{'' if varying is fit else ' that can be ordered'}, so later steps are extrapolation."
        )


def _disagree(mixing: Mixing) -> bool:
    """Whether chains that have not converged are far apart, and not merely too short to tell."""
    return (mixing.r_hat or 1) > 1.05 or (mixing.disagreement or 0) > 0.05


def _convergence(fit: Fit) -> Iterator[str]:
    summary, diagnostics, mixing = fit.summary, fit.diagnostics, fit.diagnostics.mixing
    effort, reason = seconds(summary["fit_seconds"]), summary["stop_reason"]
    if summary["iterations"]:
        effort = f"{counted(summary['iterations'], 'iteration')} ({effort})"
    if summary["converged"]:
        yield f"The fit converged after {effort}."
    else:
        yield "The fit did NOT converge, so its probabilities may be wrong."
        why = (
            f"at the limit {reason}, which you can raise" if reason in summary["settings"] else f'reporting "{reason}"'
        )
        yield f"It stopped after {effort}, {why}."
        if mixing and (reason == "chains disagree" or _disagree(mixing)):
            yield "Independent runs of the sampler (chains) disagree, so another seed may give other results."
    if mixing and mixing.disagreement is not None:
        yield f"The probabilities from independent chains differ by up to {mixing.disagreement:.3f}."
    if mixing and mixing.r_hat is not None:
        size = "" if mixing.ess is None else f", and the effective sample size is {mixing.ess:,.0f}"
        yield f"R-hat, which is near 1 when chains agree, is {mixing.r_hat:.2f}{size}."
    if diagnostics.distance_to_optimum is not None:
        yield f"Its log-likelihood is within {diagnostics.distance_to_optimum:.2g} of the best possible."
    if summary["uncertainty"]:
        yield f"The intervals are based on {describe_draws(summary['uncertainty'])}."
    if summary["uncertainty"] == "trees":
        yield "They ignore the limited size of the sample, unless you add --set bootstrap=100."
    if diagnostics.unconverged_resamples:
        yield f"Of the refits, {diagnostics.unconverged_resamples:,} did not converge."


def _cautions(fit: Fit, varying: Fit | None) -> Iterator[str]:
    diagnostics, probability = fit.diagnostics, "the probability that a trait comes at a given step"
    if diagnostics.max_tree_spread is not None:
        yield (
            f"The result is the mean over {fit.summary['n_trees']} trees. Between them, {probability} has a "
            f"standard deviation of up to {diagnostics.max_tree_spread:.2f}."
        )
    if diagnostics.max_start_spread is not None:
        fits = f"{diagnostics.equally_good_starts} equally" if diagnostics.equally_good_starts else "Equally"
        yield f"{fits} good fits differ by up to {diagnostics.max_start_spread:.2f} in {probability}."
        if varying and (unsettled := varying.matrices["start_spread"].max(axis=1) > 0.1).any():
            yield f"The data cannot determine when these traits come: {trait_list(varying.traits, unsettled)}."
    if diagnostics.has_errors:
        yield (
            f"The fit allows for errors in the data, with a false positive rate of {diagnostics.false_positive:.1%} "
            f"and a false negative rate of {diagnostics.false_negative:.1%}."
        )
    if diagnostics.impossible_records:
        yield f"Under the fitted model, {diagnostics.impossible_records:,} of the records could only arise by error."
