"""The sections of an experiment's report on accuracy: rankings, prediction, the truth, coverage and agreement."""

import numpy as np
import pandas as pd

from hyperbench.experiment import statistics
from hyperbench.experiment.ranking import MARGIN, Ranking
from hyperbench.experiment.results import AGREED, Results
from hyperbench.io.table_text import cell
from hyperbench.report import experiment_findings as findings
from hyperbench.report.experiment_findings import coverage_text, interval_text, mean_and_error
from hyperbench.report.figures import curves, matrices, style
from hyperbench.report.page import Page, first_of
from hyperbench.report.sweeps import colours_of, first_timing
from hyperbench.wording import counted

DAGGER = " † means that a run did not converge."
APART = " ‡ marks a value from other datasets or conditions than the rest, which cannot be compared with them."
_MOST_RANKINGS, _MOST_RANKED = 12, 30
_MOST_DATASETS, _MOST_DATASETS_DRAWN, _MOST_METHODS = 60, 40, 24
_MOST_TIMED = 6  # datasets whose scores are drawn against time


def marked(text: str, unconverged: bool) -> str:
    return f"{text} †" if unconverged else text


def _dagger(unconverged: pd.Series) -> str:
    """The sentence that explains the mark, if any run needs it."""
    return DAGGER if unconverged.any() else ""


def by_method(results: Results, cells: pd.Series) -> pd.DataFrame:
    """Cells indexed by (case, method), as a row for each dataset and a column for each method, or the reverse."""
    wide = cells.unstack()
    wide = wide[[name for name in results.methods if name in wide]]
    wide = wide.set_axis(pd.Index([results.title(case) for case in wide.index], name="dataset"))
    return (wide.T if 2 * len(wide) < wide.shape[1] else wide).reset_index(allow_duplicates=True)


def ranking_table(table: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "method": table.method,
        "mean_rank": [interval_text(row.mean_rank, row.rank_lower, row.rank_upper, 1) for row in table.itertuples()],
        "mean_regret": [*map(interval_text, table.mean_regret, table.lower, table.upper)],
        "median_regret": table.median_regret.map(interval_text),
        "first_places": table.first_places,
        "p against the first": [findings.p_cell(p) if p >= 0 else "" for p in table.p_value],
    }
    problems = {name: table[name] for name in ("not_converged", "not_finished") if table[name].any()}
    return pd.DataFrame(columns | problems)


def ranking_figure(page: Page, results: Results, ranked: Ranking, name: str) -> None:
    table = ranked.ranked.head(_MOST_RANKED)
    table = table.set_axis([*map(marked, table.method, table.not_converged > 0)])
    colours = table.method.map(colours_of(results)).fillna(style.GREY).to_dict()  # a control may have no run
    differ = ranked.friedman_p_value < statistics.LEVEL
    figure = curves.critical_difference(
        table.mean_rank.to_dict(), colours, len(ranked.ranked), ranked.critical_difference, differ
    )
    caption = "A thick bar joins methods that the tests cannot tell apart. That does not show that they are as good."
    caption += first_of(len(table), len(ranked.ranked), "methods") + _dagger(table.not_converged)
    page.figure(name, figure, caption)


def ranking(page: Page, results: Results, rankings: list[Ranking]) -> None:
    """It is left out where one draw of one dataset is all that there is to rank on."""
    if not any(ranked.n_datasets > 1 for ranked in rankings):
        return
    page.heading("Ranking")
    page.text(
        "The methods are ranked on each study, by their mean over its datasets and seeds. A method's regret is how far "
        "it is behind the best one there. For prediction that is in nats, the units of log-likelihood. Brackets hold "
        "95% intervals over the studies, and the p-values are from Nemenyi's test, which allows for the number of "
        "pairs. A run that did not converge cannot come first. One that failed, timed out or called a record "
        "impossible comes last, with an infinite regret."
        + first_of(_MOST_RANKINGS, len(rankings), "rankings", "ranking_by_group.csv")
    )
    measures = [ranked.measure for ranked in rankings]
    for number, ranked in enumerate(rankings[:_MOST_RANKINGS]):
        is_headline = measures.index(ranked.measure) == number
        if is_headline:
            page.heading(f"By {findings.MEASURES[ranked.measure]}: {findings.ranked_on(ranked)}", 3)
        with page.details(
            f"The ranking on {findings.ranked_on(ranked)}, led by {ranked.leader or 'none'}", fold=not is_headline
        ):
            page.text(f"{findings.ranking_finding(ranked)} {findings.rank_tests(ranked)}")
            if is_headline and ranked.n_datasets > 1:
                ranking_figure(page, results, ranked, "critical-difference" + (f"-{number + 1}" if number else ""))
            page.table(ranking_table(ranked.ranked), "ranking_by_group.csv")


def _by_dataset(results: Results, scores: pd.DataFrame) -> list[tuple[int, pd.DataFrame]]:
    """Test sets come first."""
    return sorted(scores.groupby("case"), key=lambda group: results.role(group[0]) != "test")


def _against_time(page: Page, results: Results, scores: pd.DataFrame) -> None:
    colours, runs = colours_of(results), first_timing(findings.timed_runs(results))
    times = runs.groupby(["case", "method"]).fit_seconds.median().rename("seconds")
    timed = scores.join(times, on=["case", "method"], how="inner")
    cases = _by_dataset(results, timed)[:_MOST_TIMED]
    figure, axes = curves.titled_panels([results.title(case) for case, _ in cases])
    for ax, (_, rows) in zip(axes, cases, strict=True):
        finite = rows.held_out_log_likelihood[np.isfinite(rows.held_out_log_likelihood)]
        top = finite.max() if len(finite) else 0
        bottom = min(finite[finite >= top - 3].min() if len(finite) else 0, top - 0.05)
        floor = bottom - 0.15 * (top - bottom)
        for row in rows.itertuples():
            off = not row.held_out_log_likelihood >= bottom
            y, error = (floor, None) if off else (row.held_out_log_likelihood, row.paired_standard_error)
            look = curves.dot(colours[row.method], row.converged)
            ax.errorbar(row.seconds, y, error, fmt="v" if off else "o", ms=6, **look)
        ax.set_ylabel("held-out log-likelihood")
        curves.time_axis(ax)
    drawn = pd.concat([rows for _, rows in cases])
    marks = drawn.assign(unconverged=~drawn.converged, bound=False)
    curves.key(figure, colours, [name for name in results.methods if name in {*drawn.method}], marks)
    caption = (
        "A method that is higher predicts better, and one further left is quicker. A bar is the standard error of its "
        "difference from the best. A triangle stands for a score far below the axis."
    )
    page.figure("accuracy-against-time", figure, caption + first_of(len(cases), scores.case.nunique(), "datasets"))


def _score_table(rows: pd.DataFrame) -> pd.DataFrame:
    gaps = map(findings.gap_text, rows.behind_best.iloc[1:], rows.paired_standard_error.iloc[1:])
    table = rows[["method"]].assign(
        held_out_log_likelihood=rows.held_out_log_likelihood.map("{:.3f}".format),
        standard_error=rows.standard_error.round(4),
        behind_best=["0", *gaps],
        verdict=rows.verdict,
    )
    names = {
        "below_1e-12_share": "share below 1e-12",
        "zero_probability_share": "share at zero",
        "monte_carlo_error": "Monte Carlo error",
    }
    rows = rows.round({"monte_carlo_error": 4})
    return table.assign(
        **{names.get(name, name): rows[name] for name in (*names, "unconverged_folds") if rows[name].any()}
    )


def held_out(page: Page, results: Results, scores: pd.DataFrame) -> None:
    if scores.empty:
        return
    page.heading("Prediction of unseen records")
    page.text(
        f"The records are split into {results.manifest['folds']} parts, and each part is predicted from a fit to the "
        "rest (cross-validation). Every method gets the same parts. On a tree, what is predicted is a tip's new "
        f"traits. The score is the log-likelihood in nats a record, and higher is better. {findings.NAT} A score of "
        "-inf means that the method called some record impossible."
    )
    page.text(
        f"A method is as good as the best if its 95% interval keeps it within {MARGIN} nats a record. It is worse if a "
        "test that allows for the number of methods says so. Otherwise the data cannot tell. ± is a standard error, "
        "and where seeds draw new truths it includes the variation between them."
    )
    if len(results.cases) == 1:
        _against_time(page, results, scores)
        page.table(_score_table(scores), "scores.csv")
        return
    page.bullets(findings.prediction_tallies(results, scores))
    with page.details("Each dataset's scores"):
        _against_time(page, results, scores)
        for case, rows in _by_dataset(results, scores)[:_MOST_DATASETS]:
            with page.details(results.title(case)):
                page.text(" ".join(findings.advice(rows)))
                page.table(_score_table(rows), "scores.csv")
        page.text(first_of(_MOST_DATASETS, scores.case.nunique(), "datasets", "scores.csv"))


def consensus(page: Page, table: pd.DataFrame) -> None:
    page.heading("Orderings that all methods agree on")
    page.text(
        f"For {counted(len(table), 'pair')} of traits, every method puts the same one ahead on a whole path, with a "
        f"probability of {AGREED} or more. That mostly says which is commoner, and not which came first in those who "
        "have both. A method that prefers no order at all has no vote."
    )
    if len(table):
        page.table(table, "consensus.csv", 30)


def _metric_cell(rows: pd.DataFrame) -> str:
    if rows.value.isna().all():
        return str(rows.note.iloc[0]).partition(":")[0]
    mean, error = mean_and_error(rows, "value")
    error = np.fmax(error, rows.error.max())
    text = cell(round(mean, 4)) + (f" ± {error:.1g}" if error >= 5e-5 else "")
    if rows.value.isna().any():
        text += f" ({rows.value.count()} of {len(rows)})"
    return marked(text, rows.unconverged.any())


def _metric_cells(rows: pd.DataFrame) -> pd.Series:
    return rows.groupby(["case", "method"])[["value", "error", "note", "data", "unconverged"]].apply(_metric_cell)


def _methods_down(results: Results, columns: dict[str, pd.Series]) -> pd.DataFrame:
    """Columns of cells by method, as a table."""
    table = pd.DataFrame(columns)
    table = table.reindex([name for name in results.methods if name in table.index])
    return table.rename_axis("method").reset_index(allow_duplicates=True)


def _truth_means(page: Page, results: Results, scores: pd.DataFrame) -> None:
    columns = {}
    for metric, rows in scores.groupby("metric", sort=False):
        table = findings.mean_scores(results, rows, ["value"]).table
        table = table[np.isfinite(table.value)]
        columns[metric] = pd.Series(map(marked, table.value.round(4).map(cell), table.unconverged), table.index, object)
    if columns:
        page.text("Each column is a mean over the datasets on which its methods all have that metric.")
        page.table(_methods_down(results, columns), "agreement.csv")


def with_truth(page: Page, results: Results) -> None:
    truth = results.agreement[results.agreement.method_b == "truth"].rename(columns={"method_a": "method"})
    if truth.empty:
        return
    truth = truth.merge(results.ok[["case", "seed", "method", "data", "unconverged"]])
    page.heading("Agreement with the truth")
    page.text(
        "These datasets were simulated, so each fit can be compared with the true model. Distances run from 0 (the "
        "same) to 1. A dataset's value is the mean over seeds, and ± is its standard error, or the error of simulating "
        "the metric if that is larger. Where a metric is undefined, agreement.csv says why."
        + _dagger(truth.unconverged)
    )
    applies = truth[truth.value.notna() | ~truth.note.str.startswith("undefined")]
    if truth.case.nunique() == 1:
        columns = {
            metric: _metric_cells(rows).droplevel("case") for metric, rows in applies.groupby("metric", sort=False)
        }
        page.table(_methods_down(results, columns), "agreement.csv")
        return
    _truth_means(page, results, truth.dropna(subset="value"))
    with page.details("Each metric on each dataset"):
        for metric, rows in applies.groupby("metric", sort=False):
            cases, methods = rows.case.unique(), rows.method.unique()
            shown = truth[truth.case.isin(cases[:_MOST_DATASETS]) & truth.method.isin(methods[:_MOST_METHODS])]
            with page.details(metric.replace("_", " ").capitalize()):
                page.table(by_method(results, _metric_cells(shown[shown.metric == metric])), "agreement.csv")
                page.text(first_of(_MOST_DATASETS, len(cases), "datasets", "agreement.csv"))
                page.text(first_of(_MOST_METHODS, len(methods), "methods", "agreement.csv"))


def _coverage_figure(page: Page, results: Results, means: pd.DataFrame, name: str) -> None:
    means = means.reset_index().sort_values("method", key=lambda names: names.map(results.methods.index), kind="stable")
    cases = np.unique(means.case)
    means = means[means.case.isin(cases[:_MOST_DATASETS_DRAWN])]
    means = means.assign(title=means.case.map(results.title), line=means.method, bound=False)
    figure, ax = curves.by_dataset(means.sort_values("case", kind="stable"), "value", colours_of(results))
    ax.axvline(0.95, color=style.INK, ls=":", lw=1)
    ax.set(xlabel="coverage (the dotted line is 0.95)", xlim=(-0.02, 1.02))
    caption = "A method left of the dotted line is more sure than it should be. A bar is one standard error each way."
    page.figure(name, figure, caption + first_of(_MOST_DATASETS_DRAWN, len(cases), "datasets"))


def coverage_cells(table: pd.DataFrame, with_width: bool = False) -> pd.Series:
    """table: has the columns value, error, width, unconverged and apart."""
    cells = [
        marked(coverage_text(row.value, row.error) + f" ({row.width:.2f})" * with_width, row.unconverged)
        + " ‡" * row.apart
        for row in table.itertuples()
    ]
    return pd.Series(cells, table.index)


def _coverage_by_dataset(page: Page, results: Results, prefix: str) -> None:
    runs = results.ok.dropna(subset=(column := f"{prefix}coverage"))
    groups = runs.groupby(["case", "method"])
    means = groups.agg(width=(f"{prefix}interval_width", "mean"), unconverged=("unconverged", "any"))
    means[["value", "error"]] = [mean_and_error(rows, column) for _, rows in groups]
    if runs.seed.nunique() >= findings.LEAST_SEEDS:
        _coverage_figure(page, results, means, column.replace("_", "-"))
    page.table(by_method(results, coverage_cells(means.assign(apart=False), with_width=True)), "runs.csv")


def coverage(page: Page, results: Results) -> None:
    titles = {"": "Ordering probabilities", "carrier_order_": "Orders in carriers", "precedence_": "Precedences"}
    if not (prefixes := [prefix for prefix in findings.INTERVALS if f"{prefix}coverage" in results.ok]):
        return
    tables = {titles[prefix]: findings.coverage_by_method(results, prefix) for prefix in prefixes}
    page.heading("Do the intervals cover the truth?")
    page.text(
        "A 95% interval should hold the true value 95% of the time. The tables give the share that did (the coverage), "
        "with its standard error over seeds, and in brackets the intervals' mean width. Only true probabilities "
        "between 0.01 and 0.99 count."
        + _dagger(results.ok.unconverged)
        + APART * any(table.apart.any() for table in tables.values())
    )
    columns = {title: coverage_cells(table, with_width=True) for title, table in tables.items()}
    page.table(_methods_down(results, columns), "runs.csv")
    page.bullets(
        (f"{titles[prefix]}: the probability that {findings.INTERVALS[prefix]}." for prefix in prefixes), small=True
    )
    for prefix in prefixes if len(results.with_truth) > 1 else ():
        with page.details(f"{titles[prefix]} on each dataset"):
            _coverage_by_dataset(page, results, prefix)


def between_methods(page: Page, results: Results) -> None:
    """A bar for each dataset if there are two methods, and otherwise a heat map of the methods."""
    means = findings.distances_between_methods(results).reset_index()
    if means.empty:
        return
    page.heading("Agreement between methods")
    page.text(f"{findings.DISTANCE} Methods that agree may still all be wrong. agreement.csv has each pair's values.")
    page.bullets(findings.agreement(results))
    compared = [name for name in results.methods if name in {*means.method_a, *means.method_b}]
    names = compared[:_MOST_METHODS]
    runs = results.ok[results.ok.method.isin(names)]
    if len(names) == 2:
        shown, unconverged = means.head(_MOST_DATASETS_DRAWN), runs.groupby("case").unconverged.any()
        labels = [marked(results.title(case), unconverged[case]) for case in shown.case]
        figure, (ax,) = style.panels(1, 4.5 + style.label_inches(labels), 0.8 + 0.26 * len(labels))
        ax.barh(range(len(labels)), shown.value, color=style.BLUE)
        style.name_ticks(ax.yaxis, labels)
        ax.set(xlabel="ordering distance", ylim=(len(labels) - 0.5, -0.5))
        caption = f"The distance between {names[0]} and {names[1]}, averaged over seeds."
        caption += first_of(len(shown), len(means), "datasets")
    else:
        labels = [marked(name, runs.unconverged[runs.method == name].any()) for name in names]
        matrix = means.pivot_table("value", "method_a", "method_b").reindex(index=names, columns=names)
        values, largest = matrix.combine_first(matrix.T).loc[names, names].to_numpy(), max(means.value.max(), 0.05)
        figure = matrices.heat_map(values, labels, "ordering distance", "magma_r", largest).figure()
        caption = "The distance between each two methods, averaged over the datasets and seeds that both fitted."
        caption += " A blank pair was not compared." if np.isnan(values[np.triu_indices(len(names), 1)]).any() else ""
        caption += first_of(len(names), len(compared), "methods", "agreement.csv")
    page.figure("agreement", figure, caption + _dagger(runs.unconverged))
