"""The findings of a contrast: the sentences that open its report. None may say more than the data support."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from hyperbench.arrays import Array
from hyperbench.contrasts.contrast import LEVEL, Contrast, Culprit, inherited
from hyperbench.contrasts.groups import FEWEST, SMALL, Size, frequencies, too_small
from hyperbench.data.clusters import CONSTANTS as CLUSTERS
from hyperbench.data.scope import scope_of
from hyperbench.report.fit_findings import LEFT_OUT, unorderable_traits, with_known_counts
from hyperbench.wording import counted, listing

_MOST_NAMED, _MOST_DOUBTS = 5, 6
_MOST_RIVALS = 2  # a trait that stands out beside more is not compared with each by name
_NOTABLE = 0.35  # a difference in order that is worth naming even if it is not shown
_FURTHER = 1.25  # a group with so many times the changes of another is said to have progressed further


def contrast_findings(contrast: Contrast) -> list[str]:
    """The test's conclusion leads, and the limits and cautions follow."""
    parts = (_conclusion, _relatives, _small_groups, _stages, _doubtful_traits, _cautions)
    return [finding for part in parts for finding in part(contrast)]


def clearest(contrast: Contrast, of_order: bool = False) -> pd.DataFrame:
    """Each comparison of varying traits once, in the direction whose difference is positive, the clearest first.

    of_order: `difference`, `lower`, `upper` and `differs` are those of the order in carriers, where both groups have
        one, and not of precedence.
    """
    table, place = contrast.table, {trait: i for i, trait in enumerate(contrast.varying)}
    if of_order:
        table = table.assign(**{name: table[f"order_{name}"] for name in ("difference", "lower", "upper", "differs")})
    before, after = table.before.map(place), table.after.map(place)
    positive = (table.difference > 0) | ((table.difference == 0) & (before < after))
    table = table[positive & before.notna() & after.notna() & table.lower.notna()]
    half_width = (table.difference - table.lower).clip(lower=1e-9)
    order = np.lexsort((-table.difference / half_width, table.p_adjusted >= LEVEL, ~table.differs))
    return table.iloc[order].reset_index(drop=True)


def labelled(contrast: Contrast, rows: pd.DataFrame) -> pd.DataFrame:
    """Rows of the contrast's table, with the groups named as in a sentence."""
    return rows.assign(group_a=rows.group_a.map(contrast.label), group_b=rows.group_b.map(contrast.label))


def _order_in_carriers(row: Any) -> str:
    """row: of `clearest`, of the order."""
    n_a, n_b = row.n_before_a + row.n_after_a, row.n_before_b + row.n_after_b
    seen = f"The records show that order in {row.n_before_a:,} of {n_a:,} and in {row.n_before_b:,} of {n_b:,}."
    return (
        f"{row.before} came before {row.after} in {row.order_a:.0%} of those with both in {row.group_a}, and in "
        f"{row.order_b:.0%} in {row.group_b} (a difference of {row.difference:.2f}, 95% interval {row.lower:.2f} to "
        f"{row.upper:.2f}). {seen if n_a + n_b else 'That order is inferred by the model, and was not seen.'}"
    )


def _readiness(contrast: Contrast, culprit: Culprit) -> str:
    group, trait, more, others, rivals = culprit
    names = [*map(contrast.label, contrast.fits), "the other groups"]
    than = names[-1] if len(others) == len(names) - 2 > 1 else listing([names[other] for other in others])
    verb, noun = ("lost", "losses") if contrast.group_fits[0].records.losses else ("gained", "gains")
    claim = f"{contrast.traits[trait]} is {verb} {'more' if more else 'less'} readily in {names[group]} than in {than}"
    if len(rivals) <= _MOST_RIVALS:
        claim += f", compared with {' or '.join(contrast.traits[rival] for rival in rivals)}"
    if contrast.readiness is None:
        return f"{claim}."
    seen, expected = contrast.readiness.n_gained[:, trait], contrast.readiness.n_expected[:, trait]
    if (seen[group] > expected[group]) != more:  # it is so against some groups only
        return f"{claim}."
    counts = f"{seen[group]:,.0f} {noun} there, against {expected[group]:,.0f} expected at the same stages"
    if len(seen) == 2:  # the larger of two groups is always near what is expected
        counts += f", and {seen[1 - group]:,.0f} against {expected[1 - group]:,.0f} in {than}"
    return f"{claim}: {counts}{' (relatives count as such)' if contrast.summary['n_clusters'] else ''}."


def _what_differs(contrast: Contrast) -> Iterator[str]:
    orders, n_groups = labelled(contrast, clearest(contrast, of_order=True)), len(contrast.group_fits)
    if n_groups > 2 and (standing_out := contrast.standing_out):
        names = [contrast.label(contrast.summary["groups"][group]["name"]) for group in standing_out]
        yield f"Of the {n_groups} groups, {len(names)} stand{'s' * (len(names) == 1)} out: {listing(names)}."
    yield from map(_order_in_carriers, orders[orders.differs].head(_MOST_NAMED).itertuples())
    if (n_differing := orders.differs.sum()) > _MOST_NAMED:
        yield f"In all, {n_differing:,} comparisons show another order. They are in contrast.csv."
    yield from (_readiness(contrast, culprit) for culprit in contrast.readier[:_MOST_NAMED])
    if len(contrast.readier) > _MOST_NAMED:
        yield f"In all, {len(contrast.readier):,} traits of a group stand out in this way. They are in traits.csv."
    if contrast.readier and not orders.differs.any():
        flagged = orders[(orders.p_adjusted < LEVEL) & (orders.difference > _NOTABLE)]
        caution = "A trait that comes more readily need not come first in those who have both"
        if flagged.empty:
            yield f"{caution}, and no pair of traits is shown to come in another order."
        else:
            nearest = _order_in_carriers(next(flagged.itertuples()))
            yield f"{caution}, and these data do not settle whether the order differs. At the clearest, {nearest}"


def _conclusion(contrast: Contrast) -> Iterator[str]:
    summary, evidence = contrast.summary, contrast.evidence
    is_least = contrast.p_value <= 1 / (summary["simulations"] + 1)
    p = f"(p = {contrast.p_value:.3f}{', the smallest that this test can give' if is_least else ''})"
    differ, readily = f"groups of {summary['column']} differ", "in how readily each trait comes"
    if contrast.p_value < LEVEL:
        ways = ["in order"] * bool(contrast.table.order_differs.any()) + [readily] * bool(contrast.readier)
        yield f"The {differ} {ways[0]} {p}" + "".join(f", and {way}" for way in ways[1:]) + "."
        yield from _what_differs(contrast)
    elif not evidence.variance.any():
        yield f"The data cannot say whether the {differ} in order {p}."
    else:
        rows = labelled(contrast, clearest(contrast))
        yield (
            f"There is no evidence that the {differ} in order, or {readily} {p}. That does not show that they are "
            f"alike: a precedence could still differ by up to {max(rows.upper.max(), -rows.lower.min()):.2f}."
        )
        if len(apart := rows[rows.lower > 0]):
            yield (
                f"The fits to the groups do differ in {counted(len(apart), 'precedence')}, most clearly in that of "
                f"{apart.before.iloc[0]} over {apart.after.iloc[0]}. The test, which relies less on the model, does "
                "not confirm this, so take it only as something to follow up."
            )


def _relatives(contrast: Contrast) -> Iterator[str]:
    summary = contrast.summary
    if not (n_clusters := summary.get("n_clusters")):
        if not summary["n_trees"]:
            yield (
                f"The {summary['unit']} are taken as independent. If some are relatives, such as isolates of one "
                "lineage or samples of one patient, chance can look like a difference: give --cluster or --tree."
            )
        return
    sizes = _sizes(contrast, summary["groups"])
    n_informative, n_effective = np.sum([(size.n_informative, size.n_effective) for size in sizes], axis=0)
    yield (
        f"The {summary['unit']} are in {counted(n_clusters, 'cluster')} of relatives. The {n_informative:,.0f} that "
        f"have one trait and not yet another count as {n_effective:,.0f}: the effective number of records."
    )
    if few := [f"{size.name} ({size.n_clusters})" for size in sizes if size.n_clusters < CLUSTERS.fewest_resampled]:
        yield (
            f"These groups have so few clusters that a difference can hardly be told from inheritance: {listing(few)}. "
            "A tree or finer clusters would help."
        )


def _sizes(contrast: Contrast, groups: list[Mapping[str, Any]]) -> list[Size]:
    return [Size(contrast.label(group["name"]), *(group[name] for name in Size._fields[1:])) for group in groups]


def _small_groups(contrast: Contrast) -> Iterator[str]:
    summary = contrast.summary
    units = "branches or tips" if summary["n_trees"] else summary["unit"]
    informative = f"{units} that show an order, by having one trait and not yet another"
    if left_out := _sizes(contrast, summary["left_out"]):
        yield f"These groups are left out, because they have fewer than {FEWEST} {informative}: {too_small(left_out)}."
    if small := [size for size in _sizes(contrast, summary["groups"]) if size.n_effective < SMALL]:
        yield (
            f"Only a large difference could be detected in these groups, because they have fewer than {SMALL} "
            f"{'independent ' * bool(summary.get('n_clusters'))}{informative}: {too_small(small)}."
        )
    if borrowing := [contrast.label(group["name"]) for group in summary["groups"] if group["borrows"]]:
        who = listing(borrowing) if len(borrowing) <= _MOST_NAMED else f"{len(borrowing)} of the groups"
        yield (
            f"To borrow strength from the others, {who} got the fit to all the groups, with a factor of the group's "
            "own on each trait's rate."
        )
    if n := summary["n_ungrouped"]:
        yield f"Of the {summary['unit']}, {n:,} had a blank or unknown {summary['column']} and are in no group."


def _stages(contrast: Contrast) -> Iterator[str]:
    """How far the groups have progressed, going by the traits that are mostly known in all of them."""
    names, groups = [contrast.label(name) for name in contrast.fits], [fit.records for fit in contrast.group_fits]
    shares = np.array([frequencies(records) for records in groups])
    known = np.isfinite(shares).all(axis=0) & ~np.any([scope_of(records).mostly_unknown for records in groups], axis=0)
    means = shares[:, known].sum(axis=1)
    if means.max() > _FURTHER * means.min():
        yield (
            f"{names[means.argmax()]} has progressed further than {names[means.argmin()]}, with {means.max():.1f} "
            f"changes on average against {means.min():.1f}. That alone is not a difference in order."
        )
    pairs, names = zip(*contrast.sides, contrast.evidence.variance.max(axis=1), strict=True), [*names, "the others"]
    small = [group["n_effective"] < SMALL for group in contrast.summary["groups"]] + [False]  # they are named already
    if incomparable := [f"{names[a]} and {names[b]}" for a, b, v in pairs if v < 1 and not (small[a] or small[b])]:
        yield (
            "The test cannot compare these groups, because hardly any of their records show an order at the same "
            f"stage of progression: {listing(incomparable)}."
        )


def _doubtful_traits(contrast: Contrast) -> Iterator[str]:
    """The traits that vary in no group, and those whose place in one group's order the data hardly show."""
    if constant := [trait for trait in contrast.traits if trait not in contrast.varying]:
        yield f"These traits do not vary wherever they are known, and so are {LEFT_OUT}: {listing(constant)}."
    doubts = list(_doubts(contrast, np.isin(contrast.traits, contrast.varying)))
    yield from doubts[:_MOST_DOUBTS]
    if len(doubts) > _MOST_DOUBTS:
        yield "Further groups have such traits. Their frequencies are in traits.csv."


def _doubts(contrast: Contrast, shown: Array) -> Iterator[str]:
    """Of the groups that have fits of their own."""
    place = "place in that group's order"
    for about, fit in zip(contrast.summary["groups"], contrast.group_fits, strict=True):
        if about["borrows"]:
            continue
        records, scope, group = fit.records, scope_of(fit.records), contrast.label(about["name"])
        in_every_tip = inherited(records) & (scope.n_known == scope.n_rows)
        if (in_every_tip & shown).any():
            names = with_known_counts(records, in_every_tip & shown)
            yield f"In every tip of {group}, perhaps by one event: {names}. Such a trait's {place} is unknown."
        for description, names in unorderable_traits(records, shown & ~in_every_tip):
            yield f"{description} in {group}: {names}. The data say little about such a trait's {place}."
        if (scarce := scope.mostly_unknown & scope.orderable).any():
            names = with_known_counts(records, scarce)
            yield f"Mostly unknown in {group}: {names}. There is less evidence for such a trait's {place}."


def _cautions(contrast: Contrast) -> Iterator[str]:
    summary = contrast.summary
    if summary["n_trees"] > 1:
        yield f"The intervals allow for all {summary['n_trees']} trees. The p-value is from the first tree alone."
    if not summary["converged"]:
        groups = [
            contrast.label(group["name"]) for group in summary["groups"] if not (group["converged"] or group["borrows"])
        ]
        yield (
            f"The fit to {listing(groups) or 'all groups together'} did NOT converge, so these results may be wrong. "
            "Allow it more iterations with --set max_iterations."
        )
