"""The findings of one fit: the sentences that open its report. None may say more than the data support."""

from collections.abc import Iterator

from hyperbench.arrays import Array
from hyperbench.data.clusters import CONSTANTS as CLUSTERS
from hyperbench.data.clusters import describe_relatives, n_clusters
from hyperbench.data.records import Records
from hyperbench.data.scope import scope_of
from hyperbench.plugins.contracts import Mixing
from hyperbench.report.covariate_findings import covariate_findings
from hyperbench.report.order_findings import change_verb, order_findings
from hyperbench.report.tree_findings import tree_findings
from hyperbench.results.diagnostics import LARGE_SPREAD
from hyperbench.results.fit import Fit
from hyperbench.results.supported import among_varying
from hyperbench.wording import counted, describe_draws, describe_remedy, seconds, trait_list

LEFT_OUT = "left out of the findings and figures"


def fit_findings(fit: Fit) -> list[str]:
    """A fit that did not converge says so first. Otherwise the orders lead, and the limits and cautions follow."""
    varying, convergence = among_varying(fit), " ".join(_convergence(fit))
    if varying is None or len(varying.traits) < 2:
        orders = ["No order is supported: fewer than two traits are known well enough and vary between the records."]
    else:
        orders = order_findings(fit, varying)
    if fit.summary["caveat"]:
        orders.insert(1, f"A note on the method {fit.summary['method']}: {fit.summary['caveat']}")
    if relatives := describe_relatives(fit.used_records):
        orders.insert(0 if n_clusters(fit.used_records) < CLUSTERS.fewest_for_correlation else len(orders), relatives)
    results = [*orders, *covariate_findings(fit), *tree_findings(fit), *_limits(fit, varying)]
    results = [*results, convergence] if fit.summary["converged"] else [convergence, *results]
    return [*results, *_cautions(fit, varying)]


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
        why = f"at the limit {reason}" if reason in summary["settings"] else f'reporting "{reason}"'
        yield f"It stopped after {effort}, {why}."
        if mixing and (reason == "chains disagree" or _disagree(mixing)):
            yield "Independent runs of the sampler (chains) disagree, so another seed may give other results."
        if diagnostics.remedy:
            yield describe_remedy(diagnostics.remedy)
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
        if varying and (unsettled := varying.matrices["start_spread"].max(axis=1) > LARGE_SPREAD).any():
            yield f"The data cannot determine when these traits come: {trait_list(varying.traits, unsettled)}."
    if diagnostics.has_errors:
        yield (
            f"The fit allows for errors in the data, with a false positive rate of {diagnostics.false_positive:.1%} "
            f"and a false negative rate of {diagnostics.false_negative:.1%}."
        )
    if diagnostics.impossible_records:
        yield f"Under the fitted model, {diagnostics.impossible_records:,} of the records could only arise by error."
