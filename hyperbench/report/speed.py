"""The sections of an experiment's report on time, memory and convergence. They show only what methods declare."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from hyperbench.arrays import section
from hyperbench.experiment.results import Results
from hyperbench.observation.step import ByStep
from hyperbench.report import sweeps
from hyperbench.report.accuracy import by_method
from hyperbench.report.experiment_findings import FEW, time_ratios, timed_runs
from hyperbench.report.figures import curves, style
from hyperbench.report.page import Page, first_of
from hyperbench.report.views import DISAGREEMENT
from hyperbench.results.diagnostics import Diagnostics
from hyperbench.wording import first_few, seconds

# By their columns: the figure's name, its y axis and its caption.
_COSTS = {
    "fit_seconds": ("runtime", "seconds", "The time that a fit takes."),
    "seconds_per_iteration": ("iteration-time", "seconds an iteration", "The time that one iteration takes."),
    "peak_memory_mb": ("memory", "peak memory (MB)", "Peak memory, with the libraries that earlier runs loaded."),
}
_MOST_DATASETS, _MOST_TRACES, _MOST_TITLES = 48, 24, 4
Traces = dict[int, dict[str, tuple[curves.Trace, bool]]]  # by dataset and method, with whether the run converged


def growth(sweep: sweeps.Sweep, column: str) -> dict[str, str]:
    """Each line's fitted growth over its larger sizes, where overheads matter least."""
    rates, by_trait = {}, sweep.axis == sweeps.TRAITS_AXIS
    # What a fit adds to the interpreter's memory is lost in the allocator's slack below 10 MB.
    quantity, least = ("added_memory_mb", 10) if column == "peak_memory_mb" else (column, 0)
    for line, runs in sweep.runs[~sweep.runs.bound].groupby("line", sort=False):
        medians = runs.groupby("x")[quantity].median()
        medians = medians[medians > least]
        if len(medians := medians.iloc[-max(3, len(medians) // 2) :]) >= 3:
            x, y = medians.index.to_numpy(), np.log(medians.to_numpy(float))
            factor, exponent = np.exp(np.polyfit(x, y, 1)[0]), np.polyfit(np.log(x), y, 1)[0]
            power = f"{'L' if by_trait else 'N'}^{exponent:.2f}"
            rate = f"×{factor:.2f} a trait" if by_trait and factor > 1.1 else power
            rates[line] = f"{rate} ({x[0]:,.0f} to {x[-1]:,.0f})"
    return rates


def _against_size(page: Page, results: Results, runs: pd.DataFrame, suffix: str) -> None:
    rates = []
    for column, (name, label, caption) in _COSTS.items():
        known = runs.assign(value=runs[column], bound=runs.bound & (column == "fit_seconds")).dropna(subset=column)
        by_size = sweeps.find_sweeps(results, known, sizes_only=True)
        # Two or three sizes make a runtime curve, but say little about growth.
        if by_size and (column == "fit_seconds" or max(sweep.runs.x.nunique() for sweep in by_size) >= 4):
            quantity = sweeps.Quantity(label, sweeps.logarithmic, caption)
            sweeps.draw_sweeps(page, name + suffix, by_size, quantity, sweeps.colours_of(results))
            for sweep in by_size[: style.MOST_PANELS]:
                title = sweep.title.replace("\n", ", ")
                rates += [(title, line, label, rate) for line, rate in growth(sweep, column).items()]
    if rates:
        page.text(
            "This is how each cost that is drawn grows with the number of traits (L) or records (N), over the sizes in "
            "brackets. Lower bounds are left out, and memory is only what the fit adds."
        )
        page.table(pd.DataFrame(rates, columns=["dataset", "method", "quantity", "growth"]))


def _each_run(page: Page, results: Results, runs: pd.DataFrame, name: str) -> None:
    cases = np.unique(runs.case)
    drawn = runs[runs.case.isin(cases[:_MOST_DATASETS])].sort_values("case", kind="stable")
    figure, ax = curves.by_dataset(drawn, "fit_seconds", sweeps.colours_of(results))
    ax.set_xlabel("seconds")
    style.log_axis(ax.xaxis)
    page.figure(name, figure, "Each dot is the time of one run." + first_of(_MOST_DATASETS, len(cases), "datasets"))


def runtime(page: Page, results: Results) -> None:
    if (runs := timed_runs(results)).empty:
        return
    declared = {key: diagnostics.seconds_per_iteration for key, diagnostics in results.diagnostics.items()}
    runs = runs.assign(
        seconds_per_iteration=runs.key.map(declared).astype(float), title=runs.case.map(results.title), line=runs.method
    )
    page.heading("Runtime")
    page.text(
        "A time is the method's whole work on one thread, without imports, compilation or scoring. A run that did not "
        "converge, or timed out, would have needed longer. Its time is a lower bound, marked by a triangle or by ≥."
    )
    page.bullets(time_ratios(results))
    for number, (timing, same) in enumerate(runs.groupby("timing", sort=False)):
        suffix = f"-{number + 1}" if number else ""
        page.text(f"Timed on: {timing}.")
        _against_size(page, results, same, suffix)
        with page.details("Each dataset's times", fold=len(results.cases) > 1):
            if len(same) > same.method.nunique():  # otherwise the table says all
                _each_run(page, results, same, f"runtime-by-dataset{suffix}")
            groups = same.groupby(["case", "method"])
            cells = groups.bound.any().map({True: "≥ ", False: ""}) + groups.fit_seconds.median().map(seconds)
            page.table(by_method(results, cells), "runs.csv")


def _traces(results: Results) -> tuple[Traces, Traces, list[str]]:
    """The first seed's likelihoods and disagreements between chains, and the methods' notes on them."""
    likelihoods: Traces = {}
    disagreements: Traces = {}
    notes = []
    for case, runs in sweeps.first_timing(results.ok.drop_duplicates(["case", "method"])).groupby("case"):
        declared = [(run, results.diagnostics[run.key]) for run in runs.itertuples()]
        best = min((about.best_possible for _, about in declared if about.best_possible is not None), default=None)
        # On a clock, or with errors, a likelihood is on another scale, so only those on one scale are drawn.
        by_step = [(run, about) for run, about in declared if about.sampling == ByStep.sampling]
        for run, about in [(run, about) for run, about in by_step if not about.has_errors] or by_step:
            columns = section(results.result(run.key).arrays, "trace")
            if trace := curves.likelihood_trace(columns, best):
                likelihoods.setdefault(case, {})[run.method] = trace, not run.unconverged
                notes.append(about.trace_note)
            if trace := curves.disagreement_trace(columns):
                disagreements.setdefault(case, {})[run.method] = trace, not run.unconverged
        if len(likelihoods) == style.MOST_PANELS:
            break
    return likelihoods, disagreements, list(dict.fromkeys(filter(None, notes)))


def _draw_traces(page: Page, results: Results, name: str, traces: Traces, caption: str) -> None:
    if not traces:
        return
    colours = sweeps.colours_of(results)
    shown = {case: dict(list(traces[case].items())[:_MOST_TRACES]) for case in list(traces)[: style.MOST_PANELS]}
    figure, axes = curves.titled_panels([*map(results.title, shown)])
    for ax, lines in zip(axes, shown.values(), strict=True):
        looks = [curves.dot(colours[method], converged) for method, (_, converged) in lines.items()]
        curves.draw_traces(ax, [trace for trace, _ in lines.values()], looks)
    curves.key(figure, colours, (method for lines in shown.values() for method in lines))
    caption += " Each run ends in a dot, which is hollow if it did not converge."
    if len(shown) < len(results.cases):
        caption += f" These are the first {len(shown)} datasets that have such a trace, of {len(results.cases):,}."
    page.figure(name, figure, caption + first_of(_MOST_TRACES, max(map(len, traces.values())), "methods"))


def _mixing(diagnostics: Diagnostics) -> dict[str, Any]:
    numbers = asdict(diagnostics.mixing) if diagnostics.mixing else {}
    rules = numbers.pop("other_rules", {})
    return numbers | {f"met {rule}": bool(met) for rule, met in rules.items()}


def _optimality(diagnostics: Diagnostics) -> dict[str, Any]:
    names = ("distance_to_optimum", "optimality_gap") if diagnostics.optimality_gap is not None else ()
    return {name: getattr(diagnostics, name) for name in names}


def _diagnostics_table(results: Results, values_of: Callable[[Diagnostics], Mapping[str, Any]]) -> pd.DataFrame:
    """A row for each dataset and method. Numbers are medians over its runs, and rules that were met are counted."""
    rows = []
    for (case, method, timing), runs in results.ok.groupby(["case", "method", "timing"]):
        values = pd.DataFrame([row for key in runs.key if (row := values_of(results.diagnostics[key]))], dtype=float)
        if len(values):
            rows.append(
                {
                    "dataset": results.title(case),
                    "method": method,
                    **({"timing": timing} if results.ok.timing.nunique() > 1 else {}),
                    "converged": f"{runs.converged.sum()} of {len(runs)}",
                    **values.median(),
                    **{rule: f"{values[rule].sum():.0f} of {len(values)}" for rule in values.filter(regex="^met ")},
                }
            )
    return pd.DataFrame(rows)


def _courses(page: Page, results: Results) -> None:
    likelihoods, disagreements, notes = _traces(results)
    caption = (
        "How well each model explained its data as the fitting went on, for the first seed. Where the maximum "
        "likelihood is known, the axis is the distance to it. Samplers and penalised fits do not aim for that maximum. "
        "A fit whose likelihood is on another scale, as on a clock, is left out."
    )
    _draw_traces(page, results, "convergence", likelihoods, " ".join([caption, *notes]))
    _draw_traces(page, results, "disagreement", disagreements, DISAGREEMENT)


def convergence(page: Page, results: Results) -> None:
    """The course of each fit is drawn unless many methods all converged on one dataset, where it would say nothing."""
    mixing, optimality = _diagnostics_table(results, _mixing), _diagnostics_table(results, _optimality)
    doubtful, several = results.ok[results.ok.doubtful], len(results.cases) > 1
    if results.ok.empty:
        return
    page.heading("Convergence")
    page.text("" if len(doubtful) else "Every run that finished also converged.")
    page.bullets(
        f"{method} did not converge, in its fit or a fold, on: "
        f"{first_few([*map(results.title, runs.case.unique())], _MOST_TITLES, '; ')}."
        for method, runs in doubtful.groupby("method", sort=False)
    )
    if several or len(results.methods) <= FEW or results.ok.unconverged.any():
        _courses(page, results)
    with page.details("The samplers' diagnostics on each dataset", fold=several):
        if len(mixing):
            page.text(
                "A sampler has converged when its chains agree, so that R-hat is near 1, and when its draws are worth "
                "many independent ones (the effective sample size, ess). Both are for the worst ordering probability, "
                "and are medians over seeds."
            )
            page.table(mixing, "runs.csv")
    with page.details("The distance to the optimum on each dataset", fold=several):
        if len(optimality):
            page.text(
                "A fit stops a little short of the maximum log-likelihood. The distance to the optimum is how far "
                "short, and the optimality gap is the fit's own upper bound on that. Both are medians over seeds."
            )
            page.table(optimality, "runs.csv")
