"""The table that opens a comparison: a row for each method, and a column for each way of judging it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from hyperbench.experiment.observed import CONTROLS, Observed
from hyperbench.experiment.order_scores import FINAL_STATES
from hyperbench.experiment.ranking import HELD_OUT, TO_THE_TRUTH, Ranking, did_not_finish
from hyperbench.experiment.results import Results
from hyperbench.report import experiment_findings as findings
from hyperbench.report.accuracy import APART, DAGGER, coverage_cells, marked
from hyperbench.report.page import Page
from hyperbench.report.sweeps import first_timing
from hyperbench.wording import counted, seconds

_UNFINISHED = "did not finish"


class Column(NamedTuple):
    """cells: by method, and for a score with the best first. meaning: its line in the key."""

    heading: str
    cells: pd.Series
    meaning: str


def _observed_orders(results: Results, observed: Observed) -> Iterator[Column]:
    for setting, scores in findings.headline_orders(results, observed):
        means = findings.mean_scores(results, scores, ["log_loss", "share_right"])
        cells = {
            row.Index: marked(f"{row.log_loss:.3f} ({row.share_right:.0%} right)", row.unconverged)
            if np.isfinite(row.log_loss)
            else _UNFINISHED
            for row in means.table.itertuples()
        }
        if setting == FINAL_STATES:
            meaning = (
                "the log loss at saying which of two traits came first in an unseen individual, from the final states "
                f"of the others, on {means.scope}. It punishes being sure and wrong. Lower is better, and a coin "
                "scores 0.693. The controls use no model."
            )
            yield Column("observed orders", pd.Series(cells), meaning)
        else:
            meaning = f"the same when the others' orders are known too, on {means.scope}."
            yield Column("observed orders, given others", pd.Series(cells), meaning)


def _prediction(results: Results, scores: pd.DataFrame, rankings: list[Ranking]) -> Iterator[Column]:
    heading = "held-out prediction"
    if len(results.cases) == 1 and len(scores):
        cells = {row.method: f"{row.held_out_log_likelihood:.3f} ({row.verdict})" for row in scores.itertuples()}
        meaning = "the log-likelihood of an unseen record, and how it compares with the best. Higher is better."
        yield Column(heading, pd.Series(cells), meaning)
    elif ranked := next((ranked for ranked in rankings if ranked.measure == HELD_OUT), None):
        cells = {
            row.method: marked(f"{row.mean_regret:.3f} (rank {row.mean_rank:.1f})", row.not_converged > 0)
            for row in ranked.ranked.itertuples()
        }
        meaning = (
            f"how far the log-likelihood of an unseen record is behind the best method's, and the mean rank, on "
            f"{findings.ranked_on(ranked)}. Lower is better. inf means that a run did not finish, or called a record "
            "impossible."
        )
        yield Column(heading, pd.Series(cells), meaning)


def _truth(results: Results) -> Iterator[Column]:
    runs = results.comparable.assign(distance=results.to_the_truth(TO_THE_TRUTH, results.comparable))
    if len(runs := runs.dropna(subset="distance")):
        means = findings.mean_scores(results, runs, ["distance"])
        cells = {
            row.Index: marked(f"{row.distance:.3f}", row.unconverged) if np.isfinite(row.distance) else _UNFINISHED
            for row in means.table.itertuples()
        }
        meaning = f"how far the traits are from their true steps, from 0 (exact) to 1, on {means.scope}."
        yield Column("distance to the truth", pd.Series(cells), meaning)


def _coverage(results: Results) -> Iterator[Column]:
    if (prefix := findings.main_interval(results)) is not None:
        event = findings.INTERVALS[prefix]
        meaning = f"how often a 95% interval held the true probability that {event}. It should be 95%."
        yield Column("coverage", coverage_cells(findings.coverage_by_method(results, prefix)), meaning)


def _convergence(results: Results) -> Iterator[Column]:
    tried = results.runs[(results.runs.status == "ok") | did_not_finish(results.runs)]
    settled = ((tried.status == "ok") & ~tried.doubtful).groupby(tried.method, sort=False)
    cells = pd.Series({method: f"{runs.sum():,} of {len(runs):,}" for method, runs in settled})
    yield Column("convergence", cells, "the runs that finished with a stable answer, in every fold too.")


def _time(results: Results) -> Iterator[Column]:
    if (timed := findings.timed_runs(results)).empty:
        return
    alike = findings.like_for_like(results, first_timing(timed))
    runs = pd.concat([alike, timed[~timed.method.isin(alike.method)].assign(apart=True)])
    cells = {}
    for method, its_runs in runs.groupby("method", sort=False):
        median = its_runs.groupby("case").fit_seconds.median().median()
        cells[method] = "≥ " * bool(its_runs.bound.any()) + seconds(median) + " ‡" * bool(its_runs.apart.any())
    n_datasets = runs.case[~runs.apart].nunique()
    over = f", as the median over {counted(n_datasets, 'dataset')}" if len(results.cases) > 1 else ""
    bound = " ≥ means that a run stopped early, and would have needed longer." if runs.bound.any() else ""
    yield Column("time", pd.Series(cells), f"that of one fit on one thread{over}.{bound}")


def section(
    page: Page, results: Results, scores: pd.DataFrame, rankings: list[Ranking], observed: Observed | None
) -> None:
    """It has the columns that the experiment measured, and its rows are in the order of the first."""
    columns = [
        *(_observed_orders(results, observed) if observed else ()),
        *_prediction(results, scores, rankings),
        *_truth(results),
        *_coverage(results),
        *_convergence(results),
        *_time(results),
    ]
    columns = [column for column in columns if len(column.cells)]
    methods = list(dict.fromkeys(method for column in columns for method in column.cells.index))
    if len(methods) < 2:
        return
    table = pd.DataFrame({column.heading: column.cells.reindex(methods) for column in columns})
    signs = {"†": DAGGER, "‡": APART, "–": " A dash means that the method has no score on those datasets."}
    shown = "".join(table.fillna("–").to_numpy().ravel())
    roles = dict.fromkeys(CONTROLS, " (control)") | {results.manifest.get("evaluated", ""): " (new)"}
    table.insert(0, "method", [name + roles.get(name, "") for name in methods])
    page.heading("Scorecard")
    page.table(table, most=len(table))
    key = [f"{column.heading.capitalize()}: {column.meaning}" for column in columns]
    marks = "".join(meaning for sign, meaning in signs.items() if sign in shown).strip()
    page.bullets(filter(None, [*key, marks]), small=True)
