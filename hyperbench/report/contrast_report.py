"""Everything that `hyperbench contrast` writes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy

from hyperbench.arrays import Array, evenly
from hyperbench.contrasts.contrast import LEVEL, Contrast
from hyperbench.contrasts.readiness import Readiness
from hyperbench.data.scope import scope_of
from hyperbench.io.archive import Content, to_json
from hyperbench.io.table_text import csv
from hyperbench.report import views
from hyperbench.report.contrast_findings import clearest, contrast_findings, labelled
from hyperbench.report.figures import contrasts, matrices, style
from hyperbench.report.output import FOR_SCREEN, Output
from hyperbench.report.page import Page
from hyperbench.results.intervals import summarise_each

_SHOWN, _SHOWN_GROUPS = 15, 30  # rows of a table
_TABLED_TRAITS = 10  # columns of the table of groups against traits
_MAPPED_CELLS = 60  # columns of all the heat map's blocks together
_FEWEST_MAPPED = 4  # groups
_MOST_TRAITS = 20  # of the figures that stand side by side
_DRAWS = 50  # for the rings of the ordering figures


def differences(contrast: Contrast, most: int = _SHOWN) -> style.View:
    """The clearest differences in precedence, with their simultaneous intervals."""
    rows = clearest(contrast)
    caption = (
        "Each line is a difference between groups in precedence: the probability that one trait is ahead of another on "
        "a path that runs until it has every trait. That mostly says which is gained more readily. The 95% intervals "
        "allow for the number of comparisons. Red marks a difference that the data support."
    )
    view = contrasts.differences(labelled(contrast, rows.head(most)), len(contrast.fits), "ahead of", "precedence")
    return view.described(caption + _clearest_of(most, len(rows)))


def _clearest_of(most: int, n_rows: int) -> str:
    return f" These are the clearest {most} of {n_rows:,}; contrast.csv has all." if n_rows > most else ""


def _components(readiness: Readiness) -> tuple[Array, Array]:
    """The groups' scores, (groups, 2), on the first two principal components of readiness, and the (2, L) loadings."""
    centred = readiness.log_odds - readiness.log_odds.mean(axis=0)
    loadings = np.linalg.svd(centred, full_matrices=False)[2][:2]
    loadings *= np.sign(loadings[[0, 1], np.abs(loadings).argmax(axis=1)])[:, None]
    return centred @ loadings.T, loadings


def _groups(contrast: Contrast) -> pd.DataFrame:
    """groups.csv. A group's p-value is the least of its comparisons'."""
    summary, numbers = contrast.summary, np.arange(len(contrast.group_fits))
    about, least = pd.DataFrame(summary["groups"]), np.ones(len(numbers) + 1)
    for side in contrast.sides:
        np.minimum.at(least, side, contrast.evidence.p_values.min(axis=1))
    columns = {"group": about.name, summary["unit"]: about.n_records, "showing_an_order": about.n_informative}
    if summary.get("n_clusters"):
        columns |= {"clusters": about.n_clusters, "effective": about.n_effective.round(1)}
    return pd.DataFrame(columns).assign(
        mean_changes=about.mean_traits,
        p_adjusted=least[:-1],
        stands_out=np.isin(numbers, contrast.standing_out),
        borrows=about.borrows,
        fit_in=[f"group-{number + 1}" for number in numbers],
    )


def _traits_by_group(page: Page, contrast: Contrast, groups: pd.DataFrame) -> None:
    """The table, the heat map and the map. Where not all traits have room, those that differ most are shown."""
    n_groups, labels, unit = len(groups), groups.group.map(contrast.label).tolist(), contrast.summary["unit"]
    shares, odds, marked = (
        contrast.by_trait[name].to_numpy().reshape(n_groups, -1) for name in ("frequency", "odds_ratio", "stands_out")
    )
    log_odds, varying = np.log(odds), np.flatnonzero(np.isin(contrast.traits, contrast.varying))
    ranked = varying[np.lexsort((-np.nan_to_num(log_odds).std(axis=0)[varying], ~marked.any(axis=0)[varying]))]
    rows = list(dict.fromkeys([*contrast.standing_out, *np.argsort(-groups[unit], kind="stable")]))
    tabled = np.sort(ranked[:_TABLED_TRAITS])
    texts = [
        ["–" if np.isnan(shares[row, j]) else f"{100 * shares[row, j]:.0f}" + "†" * int(marked[row, j]) for j in tabled]
        for row in rows
    ]
    first = groups.loc[rows, ["group", unit, "p_adjusted"]].reset_index(drop=True)
    table = pd.concat([first, pd.DataFrame(texts, columns=[f"{contrast.traits[j]} %" for j in tabled])], axis=1)
    page.table(table, "traits.csv", _SHOWN_GROUPS)
    page.text(
        f"Each cell is the percentage of a group's {unit} with the change. † marks a trait that stands out. "
        "The groups that stand out come first, and then the largest."
        + (f" These are the {len(tabled)} traits that differ most." if len(tabled) < len(varying) else "")
    )
    if contrast.readiness is None:
        return
    drawn = np.sort(ranked[: _MAPPED_CELLS // max(-(-n_groups // contrasts.GROUPS_A_BLOCK), 2)])
    alike = scipy.cluster.hierarchy.leaves_list(scipy.cluster.hierarchy.ward(log_odds))
    cells, traits = np.ix_(alike, drawn), [contrast.traits[j] for j in drawn]
    page.figure(
        "traits",
        contrasts.readiness(log_odds[cells], marked[cells], [labels[row] for row in alike], traits),
        "Red is a trait that comes more readily in a group than in all the groups at the same stage, and blue less "
        "readily. It says nothing of order. The ratios are shrunk towards 1, the more so in a small group. Groups that "
        "are alike stand together, and a dot marks a trait that stands out."
        + (f" These are the {len(drawn)} traits that differ most." if len(drawn) < len(varying) else ""),
    )
    if n_groups >= _FEWEST_MAPPED:
        places, loadings = _components(contrast.readiness)
        axis_names = [_axis_name(weights, contrast.traits) for weights in loadings]
        page.figure(
            "map",
            contrasts.group_map(places, axis_names, labels, groups[unit].to_numpy(), contrast.standing_out),
            "Groups that lie close gain their traits alike. The axes are the first two principal components of the log "
            "odds ratios above. A disc grows with its group, and is red if the group stands out. A small group lies "
            "near the middle unless its data say otherwise. Names are left out where they would overlap.",
        )


def _axis_name(loadings: Array, traits: Sequence[str]) -> str:
    """By the traits that weigh most."""
    heavy = [j for j in np.argsort(-np.abs(loadings))[:3] if abs(loadings[j]) > np.abs(loadings).max() / 2]
    return ", ".join(f"{'more' if loadings[j] > 0 else 'less'} {style.short(traits[j], 20)}" for j in heavy) + " →"


def _orders(page: Page, contrast: Contrast) -> None:
    rows = clearest(contrast, of_order=True)
    if rows.empty:
        return page.text(
            "No order can be compared. That takes records with both traits on each side and, unless the order was "
            "seen, a fit that does not borrow."
        )
    shown = rows.head(_SHOWN)
    page.figure(
        "orders",
        contrasts.differences(
            labelled(contrast, shown), len(contrast.fits), "before", "the share of carriers"
        ).figure(),
        "Of the records that have both traits, the share in which one came first, in one group less that in another. "
        "Red marks another order: the test flags the pair, and the 95% interval excludes 0. Where the order is "
        "inferred and not seen, the interval allows for the model's being wrong." + _clearest_of(_SHOWN, len(rows)),
    )
    flagged = shown.p_adjusted < LEVEL
    finding = np.select(
        [shown.differs, flagged, shown.lower > 0],
        ["another order", "one comes more readily; another order is not shown", "the test does not confirm it"],
        "no evidence",
    )
    columns = ["group_a", "group_b", "before", "after", "order_a", "order_b", "lower", "upper", "p_adjusted"]
    return page.table(shown[columns].round(3).assign(finding=finding))


def _shown_traits(contrast: Contrast) -> Array:
    """Those of the clearest comparisons, from early to late over all groups."""
    named = pd.unique(clearest(contrast)[["before", "after"]].to_numpy().ravel())[:_MOST_TRAITS]
    shown = np.sort([contrast.traits.index(trait) for trait in named])
    earliness = sum(fit.precedence.values[np.ix_(shown, shown)].sum(axis=1) for fit in contrast.group_fits)
    return np.asarray(shown[np.argsort(-earliness, kind="stable")])


def _differing(contrast: Contrast, group: str, traits: list[str]) -> Array:
    """[i, j]: whether the group's precedence of i over j differs from another's."""
    table = contrast.table
    rows = table[table.differs & ((table.group_a == group) | (table.group_b == group))]
    pairs = set(zip(rows.before, rows.after, strict=True))
    return np.array([[(before, after) in pairs for after in traits] for before in traits])


def _side_by_side(page: Page, contrast: Contrast) -> None:
    shown = _shown_traits(contrast)
    traits, orderings, precedences, steps = [contrast.traits[j] for j in shown], {}, {}, []
    for fit, about in zip(contrast.group_fits, contrast.summary["groups"], strict=True):
        title = f"{contrast.label(about['name'])}\n{about['n_records']:,} {contrast.summary['unit']}"
        draws = [fit.replicates[i] for i in evenly(len(fit.replicates), _DRAWS)]
        ordering = summarise_each([fit.dynamics], shown).orderings[0]
        sd = summarise_each(draws, shown).orderings.std(axis=0, ddof=1)
        steps.append(scope_of(fit.records.with_traits(shown.tolist())).supported_steps)
        orderings[title] = matrices.bubbles(ordering, sd, traits, steps[-1], compact=True)
        values, differing = fit.precedence.values[np.ix_(shown, shown)], _differing(contrast, about["name"], traits)
        precedences[title] = matrices.orders(values, traits, "precedence", differing, compact=True)
    among = " Traits are in the same order in every panel."
    if len(shown) < len(contrast.varying):
        among += f" Only the {len(shown)} traits of the clearest comparisons are drawn."
    caption = views.BUBBLES + among
    if len(shown) < len(contrast.traits):
        caption += " Steps are counted among the traits that are drawn."
    if min(steps) < len(shown):
        caption += " No record of the group is known to have reached the shaded steps, so they are extrapolation."
    page.figure("orderings", style.side_by_side(orderings), caption)
    caption = views.PRECEDENCE + among
    if contrast.table.differs.any():
        caption += " A dot marks a precedence that differs from another group's."
    page.figure("precedences", style.side_by_side(precedences), caption)


def _method(contrast: Contrast) -> str:
    summary = contrast.summary
    where = "on each group's branches of the tree" if summary["n_trees"] else "among records with equally many traits"
    return (
        f"For each pair of traits, the test counts how often one came without the other {where}. It compares the "
        f"counts with {summary['simulations']:,} simulated datasets in which all groups are alike, though each "
        "progresses at its own pace. The p-value is the share of those with a discrepancy as large as the largest "
        f"one seen. Orders, precedences and their intervals come from the groups' fits, by {summary['method']}. "
        f"The seed was {summary['seed']}."
    )


def contrast_files(contrast: Contrast, output: Output = FOR_SCREEN) -> tuple[dict[str, Content], list[str]]:
    """The folder's files, and the findings."""
    summary, findings = contrast.summary, contrast_findings(contrast)
    page = Page(f"Does the order in {summary['source']} differ by {summary['column']}?", vector=True, output=output)
    groups = _groups(contrast)
    with style.style():
        page.heading("Findings")
        page.bullets(findings)
        page.heading("Traits by group")
        _traits_by_group(page, contrast, groups)
        page.heading("Order in carriers")
        _orders(page, contrast)
        page.heading("Differences")
        view = differences(contrast)
        page.figure("contrast", view.figure(), view.caption)
        rows = clearest(contrast).head(_SHOWN).loc[:, :"reason"].round(3)
        page.table(rows.rename(columns={"before": "ahead", "after": "behind"}))
        page.text(
            "The adjusted p-value is the test's, which counts the records that have just one of the two traits. A row "
            "differs if the overall p-value is below 0.05 and the interval, which comes from the fits, excludes 0. So "
            "the two can disagree, and the reason says how."
        )
        page.heading("Groups")
        page.table(groups, "groups.csv", _SHOWN_GROUPS)
        if contrast.pooled_fit is None:
            _side_by_side(page, contrast)
    page.heading("Data and method")
    page.text(summary["data"])
    page.text(_method(contrast))
    tables = {"contrast.csv": csv(contrast.table), "traits.csv": csv(contrast.by_trait), "groups.csv": csv(groups)}
    files = {"summary.json": to_json(summary | {"findings": findings}).encode(), **tables}
    return {**contrast.encode(), **files, **page.render()}, findings
