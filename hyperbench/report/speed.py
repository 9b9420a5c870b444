"""The sections of an experiment's report on time and memory."""

import textwrap

import pandas as pd

from hyperbench.experiment.results import Results
from hyperbench.report import wording
from hyperbench.report.figures import curves, style
from hyperbench.report.page import Page
from hyperbench.report.sweeps import colours_of, find_sweeps, growth

MOST_PANELS = 18
_QUANTITIES = {
    "fit_seconds": ("runtime", "seconds"),
    "seconds_per_iteration": ("iteration-time", "seconds an iteration"),
    "peak_memory_mb": ("memory", "peak memory (MB)"),
}


def panel_title(text: str) -> str:
    return "\n".join(textwrap.fill(style.short(line, 64), 34) for line in text.splitlines())


def timed_runs(results: Results) -> pd.DataFrame:
    """Runs with a time. `bound` marks those whose time is only a lower bound."""
    runs = results.runs.dropna(subset="fit_seconds")
    declared = {key: found.seconds_per_iteration for key, found in results.diagnostics.items()}
    return runs.assign(
        seconds_per_iteration=runs.key.map(declared).astype(float),
        bound=~runs.converged.fillna(False).astype(bool),
        title=runs.case.map(results.title),
        line=runs.method,
    )


def by_method(results: Results, table: pd.DataFrame, cells: pd.Series) -> pd.DataFrame:
    """Cells indexed by (case, method), as a row for each dataset and a column for each method, or the reverse."""
    wide = cells.unstack().reindex(columns=[name for name in results.methods if name in {*table.method}])
    wide = wide.set_axis(pd.Index([results.title(case) for case in wide.index], name="dataset"))
    return (wide.T if 2 * len(wide) < wide.shape[1] else wide).reset_index(allow_duplicates=True)


def _curves(page: Page, results: Results, runs: pd.DataFrame, suffix: str) -> None:
    colours = colours_of(results)
    rates = []
    for column, (name, label) in _QUANTITIES.items():
        known = runs.dropna(subset=column)
        known = known.assign(bound=known.bound & (column == "fit_seconds"))
        sweeps = find_sweeps(results, known, sizes_only=True)[:MOST_PANELS]
        # Two or three sizes make a runtime curve, but say little about growth.
        if not sweeps or (column != "fit_seconds" and max(sweep.runs.x.nunique() for sweep in sweeps) < 4):
            continue
        figure, axes = style.curve_panels(len(sweeps))
        for ax, sweep in zip(axes, sweeps, strict=True):
            curves.against(ax, sweep.runs, column, colours, lambda ax: style.log_axis(ax.yaxis))
            ax.set(title=panel_title(sweep.title), xlabel=sweep.axis, ylabel=label)
            title = sweep.title.replace("\n", ", ")
            rates += [(title, line, label, rate) for line, rate in growth(sweep, column).items()]
        drawn = pd.concat([sweep.runs for sweep in sweeps])
        curves.key(figure, colours, drawn.line.tolist(), drawn)
        note = " It includes libraries that earlier runs loaded." if name == "memory" else ""
        page.figure(name + suffix, figure, f"{label[0].upper()}{label[1:]}.{note} {curves.MEDIANS}")
    if rates:
        page.text("Growth, fitted to the larger sizes. Lower bounds are left out, and memory is what the fit adds.")
        page.table(pd.DataFrame(rates, columns=["dataset", "method", "quantity", "growth"]))
    if runs.case.nunique() <= 48:
        height = 0.8 + runs.case.nunique() * min(0.16 + 0.035 * runs.method.nunique(), 0.5)
        figure, (ax,) = style.panels(1, 5.5 + style.label_inches(runs.title.tolist(), style.LONGEST_TITLE), height)
        curves.by_dataset(ax, runs.sort_values("case", kind="stable"), "fit_seconds", colours)
        ax.set_xlabel("seconds")
        style.log_axis(ax.xaxis)
        curves.key(figure, colours, runs.method.tolist(), runs)
        page.figure("runtime-by-dataset" + suffix, figure, "The time of each run.")


def runtime(page: Page, results: Results) -> None:
    runs = timed_runs(results)
    if runs.empty:
        return
    page.heading("Runtime")
    page.text(
        "A time is the method's whole work on one thread, without imports, compilation or scoring. A run that did not "
        "converge or timed out gives only a lower bound, marked by a triangle or by ≥."
    )
    for number, (timing, same) in enumerate(runs.groupby("timing", sort=False)):
        page.text(f"Timed on: {timing}.")
        _curves(page, results, same, f"-{number + 1}" if number else "")
        groups = same.groupby(["case", "method"])
        cells = groups.bound.any().map({True: "≥ ", False: ""}) + groups.fit_seconds.median().map(wording.seconds)
        page.table(by_method(results, same, cells), "runs.csv")
