"""The pages and figures of `hyperbench fit`, section by section."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hyperbench import wording
from hyperbench.arrays import Array
from hyperbench.data.records import Phylogeny, Records
from hyperbench.data.scope import scope_of
from hyperbench.io.archive import Content
from hyperbench.io.states import parse_bits
from hyperbench.io.table_text import cell
from hyperbench.report import views
from hyperbench.report.figures import trees
from hyperbench.report.order_findings import whole_paths_note
from hyperbench.report.output import Output
from hyperbench.report.page import Drawing, Page
from hyperbench.results.decoding import ancestry, timed_chains
from hyperbench.results.fit import Fit
from hyperbench.results.supported import among_varying
from hyperbench.tables import MOST_INTERACTING

_MOST_ROWS, _MOST_RATES = 15, 40  # of a table on the page
_MOST_TREES = 12  # one is drawn for each trait
_QUICK_SECTIONS: tuple[views.Section, ...] = ("data", "fit", "orderings")
_SLOW_SECTIONS: tuple[views.Section, ...] = ("pathways", "carriers", "findings")
_Figures = list[tuple[str, Drawing, str]]


class Begun(NamedTuple):
    """A fit's page, still empty, and the figures that are being drawn for it, by section."""

    page: Page
    figures: dict[str, _Figures]


def begin_report(fit: Fit, output: Output) -> Begun:
    """Call it before the tables are worked out. The figures that need the least work here start first."""
    page = Page(f"{fit.summary['method']} on {fit.records.source}", vector=True, output=output)
    figures: dict[str, _Figures] = {section: [*views.begin_figures(page, fit, section)] for section in _QUICK_SECTIONS}
    figures["ancestors"] = [*_ancestors(page, fit)]
    figures |= {section: [*views.begin_figures(page, fit, section)] for section in _SLOW_SECTIONS}
    return Begun(page, figures)


def _add(page: Page, figures: _Figures) -> None:
    for figure in figures:
        page.figure(*figure)


def fit_report(fit: Fit, begun: Begun, tables: Mapping[str, pd.DataFrame], findings: list[str]) -> dict[str, Content]:
    """The report's files, by name. tables: from `tables.written`."""
    records, varying, scope = fit.records, among_varying(fit), scope_of(fit.used_records)
    page, figures = begun
    page.heading("Findings")
    page.bullets(findings)
    _add(page, figures["findings"])
    for name, title in (("orders", "supported orders"), ("influence", "supported influences")):
        if name in tables and (rows := tables[name][tables[name].supported]).size:
            page.latex(title, rows.drop(columns="supported"))
    if varying:
        _carriers(page, tables["orders"], figures["carriers"])
        page.heading("Steps and precedences")
        page.text(whole_paths_note(varying))
        if varying is not fit:
            page.text("The figures count steps among the traits that can be ordered. The CSV files have them all.")
        _add(page, figures["orderings"])
    if fit.in_continuous_time:
        _gains_and_losses(page, fit, tables["rates"], figures["ancestors"])
    elif isinstance(records, Phylogeny):
        _reconstruction(page, records)
    page.heading("Pathways")
    _add(page, figures["pathways"])
    if scope.orderable.all() and scope.supported_steps == len(fit.traits):  # a whole path orders every trait
        page.heading("The most probable paths", 3)
        page.text("Each path is one order of all the traits. If proven is false, a likelier one may exist.")
        page.table(tables["paths"], "paths.csv", 5)
    if not fit.in_continuous_time:  # histories know neither losses nor the whole tree
        _histories(page, fit, tables["histories"])
    _interactions(page, fit, tables["interactions"])
    page.heading("Data")
    page.text(records.describe())
    _add(page, figures["data"])
    if "unknown_values" in tables:
        page.text("For each unknown value, the fit gives the probability that the trait is present.")
        page.table(tables["unknown_values"], "unknown_values.csv", _MOST_ROWS)
    page.heading("The fit")
    _add(page, figures["fit"])
    _details(page, {**fit.summary, **tables["transitions"].attrs}, records.citation)
    return page.render()


def _carriers(page: Page, orders: pd.DataFrame, figures: _Figures) -> None:
    """Each pair once, in its likelier order, and the best supported first."""
    rows = orders[(orders.probability > 0.5) & (orders.supported | (orders.lower != 0))]
    if not orders.n_both.any():
        return
    page.heading("Order in carriers")
    _add(page, figures)
    counts = {"n_both": "have both"}
    if orders.n_before.any():
        counts |= {"n_before": "seen in this order", "n_after": "seen reversed"}
    rows = rows.sort_values(["supported", "lower", "n_both"], ascending=False, kind="stable")
    if len(rows):
        shown = rows[["before", "after", "probability", "lower", "upper", "supported", *counts]].dropna(
            axis=1, how="all"
        )
        page.table(shown.rename(columns=counts), "orders.csv", _MOST_ROWS)


def _counted_changes(records: Phylogeny) -> dict[str, Array]:
    """A column with each trait's changes in the pairs that were reconstructed from the tree."""
    counts = ((records.states == 1) & ~records.starts()).sum(axis=0)
    return {f"{'losses' if records.losses else 'gains'} by the rule": counts}


def _with_interval(rates: pd.DataFrame, name: str) -> list[str]:
    rows = rates[[f"{name}_rate", f"{name}_lower", f"{name}_upper"]].itertuples(index=False)
    return [cell(rate) + (f" ({cell(lower)} to {cell(upper)})" if upper > lower else "") for rate, lower, upper in rows]


def _gains_and_losses(page: Page, fit: Fit, rates: pd.DataFrame, ancestors: _Figures) -> None:
    """The section of a fit in continuous time."""
    records, observations = fit.records, [timed.observation for timed in timed_chains(fit.dynamics)]
    changes = [name for name in ("gain", "loss") if rates[f"{name}_rate"].any()]
    page.heading("Gains and losses")
    figure = partial(trees.rates, {name: rates[name].to_numpy() for name in rates.columns}, observations[0].time_unit)
    change, lineage = ("loss", "lost") if records.losses else ("gain", "gained")
    caption = (
        "How fast each trait changes, with 95% intervals (rates.csv). "
        f"The {change} rate is that in a lineage which has {lineage} no other trait."
    )
    if any(observation.clock for observation in observations):
        caption += " The pace differs between branches, so these are means over the tree."
    if any(((rates[f"{name}_lower"] == 0) & (rates[f"{name}_rate"] > 0)).any() for name in changes):
        caption += " An interval that runs off the left edge reaches 0."
    page.figure("rates", figure, caption)
    columns = {
        "trait": fit.traits,
        **{f"{name} rate": _with_interval(rates, name) for name in changes},
        **{name: rates[f"{name}_rate"].round(3) for name in ("false_positive", "false_negative")},
        **{name: rates[name].round(1) for name in ("expected_gains", "expected_losses") if rates[name].any()},
        **(_counted_changes(records) if isinstance(records, Phylogeny) else {}),
    }
    page.table(pd.DataFrame(columns), "rates.csv", _MOST_RATES)
    if isinstance(records, Phylogeny):
        page.text(
            "The last column is for comparison, and this fit does not use it. It counts changes by a simple rule: an "
            "ancestor has a change only if all the tips below it do."
        )
        _add(page, ancestors)


def _ancestors(page: Page, fit: Fit) -> Iterator[tuple[str, Drawing, str]]:
    if not (fit.in_continuous_time and isinstance(records := fit.records, Phylogeny)):
        return
    expected, tree = ancestry(fit), records.tree
    drawn = np.sort(np.argsort(-expected.gains - expected.losses, kind="stable")[:_MOST_TREES])
    present = 1 - expected.present if records.losses else expected.present
    caption = (
        "The probability that each ancestor had the trait (ancestors.csv). A branch has the colour of the descendant "
        "at its end, and a ring marks the root."
    )
    if len(drawn) < len(fit.traits):
        caption += f" These are the {len(drawn)} traits that change most often."
    if len(tree.tips) > trees.MOST_TIPS:
        caption += f" Only {trees.MOST_TIPS:,} tips are drawn, evenly spread over the tree."
    if not expected.exact:
        caption += " The probabilities are estimated by simulation."
    figure = partial(trees.ancestors, tree, present[:, drawn], [fit.traits[j] for j in drawn])
    yield "ancestors", page.begin(figure), caption


def _reconstruction(page: Page, records: Phylogeny) -> None:
    """The section of a fit to a tree's reconstructed pairs."""
    page.heading("Changes counted on the tree")
    page.text(
        "This method reconstructs the ancestors by a simple rule: an ancestor has a change only if all the tips below "
        "it do. One reversal or error in a clone then counts as a separate change in each of its other tips. If a "
        "count looks too high, use the default method, which allows for every possible ancestor."
    )
    n_tips = (records.observed_states == 1).sum(axis=0)
    table = pd.DataFrame({"trait": records.traits, **_counted_changes(records), "tips with the change": n_tips})
    page.table(table, most=len(table))


def _state_name(records: Records, bits: str) -> str:
    return records.state_name(parse_bits(bits, records))


def _histories(page: Page, fit: Fit, histories: pd.DataFrame) -> None:
    page.heading("Histories of the records", 3)
    page.text(
        "For each kind of record, this is the most probable order in which its changes happened, and the probability "
        "of that order (histories.csv)."
    )
    if fit.used_records is not fit.records:
        page.text("The method saw only the final states, so a history may differ from the order that was observed.")
    known = histories.dropna(subset="history")
    if len(known) < len(histories):
        page.text(
            f"There are too many traits to work this out exactly. Histories were searched for in {len(known):,} of "
            f"the {len(histories):,} records, the commonest first, and their probabilities are estimates."
        )
    states = [name for name in ("ancestor", "state") if name in known]
    counts = known[known.history != ""].groupby([*states, "history", "probability"]).size().rename("records")
    common = counts.sort_values(ascending=False, kind="stable").reset_index()
    for name in states:
        common[name] = common[name].head(_MOST_ROWS).map(partial(_state_name, fit.records))
    page.table(common, "histories.csv", _MOST_ROWS)


def _interactions(page: Page, fit: Fit, cases: pd.DataFrame) -> None:
    page.heading("Higher-order interactions")
    if len(fit.traits) > MOST_INTERACTING:
        page.text(f"They are not searched for in data with more than {MOST_INTERACTING} traits.")
        return
    page.text(
        "In a higher-order interaction, two traits B and C each make a third less likely to come next, but together "
        f"make it more likely again. The fit has {wording.counted(len(cases), 'such case')}."
    )
    if len(cases):
        page.text(
            "Support is the share of the posterior draws or bootstrap refits that show the case too. Records is how "
            "many had just B and C, and then changed further. A case with low support or few records may be chance."
        )
        page.table(cases, "interactions.csv", _MOST_ROWS)


def _details(page: Page, summary: Mapping[str, Any], data_citation: str) -> None:
    """The settings and the rest of summary.json, and what to cite."""
    rows = [
        (key, "; ".join(map(str, value)) if isinstance(value, list) else value)
        for key, value in {**summary["settings"], **summary}.items()
        if not isinstance(value, dict | None) and key not in ("traits", "graph", "citation", "caveat")
    ]
    page.table(pd.DataFrame([row for row in rows if row[1] != ""], columns=["name", "value"], dtype=object))
    page.text(f"Machine: {wording.machine(summary['machine'])}")
    citations = {"Method": summary["citation"], "Data": data_citation}
    page.bullets(f"{what}: {text}" for what, text in citations.items() if text)
