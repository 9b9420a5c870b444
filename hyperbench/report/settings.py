"""The section of an experiment's report that draws results against each swept setting."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from hyperbench.experiment.ranking import HELD_OUT, TO_THE_TRUTH
from hyperbench.experiment.results import Results
from hyperbench.report.figures import curves, style
from hyperbench.report.page import Page
from hyperbench.report.speed import MOST_PANELS, panel_title
from hyperbench.report.sweeps import Sweep, colours_of, find_method_sweeps, find_sweeps

_LINEAR_NATS = 0.1


def _from_zero(ax: Axes) -> None:
    """With a margin, or the axis would hide a curve at zero."""
    ax.set_ylim(-0.05 * ax.get_ylim()[1], None)


def _logarithmic(ax: Axes) -> None:
    style.log_axis(ax.yaxis)


def _behind_axis(ax: Axes) -> None:
    """One method far behind would hide the differences between the rest."""
    if ax.dataLim.y1 > 10 * _LINEAR_NATS:
        ax.set_yscale("symlog", linthresh=_LINEAR_NATS)
        ax.set_yticks([-0.1, 0, 0.05, 0.1, 0.3, 1, 3, 10, 30, 100, 1000])
        ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        ax.set_ylim(1.5 * min(ax.dataLim.y0, -0.01), 1.5 * ax.dataLim.y1)


class _Quantity(NamedTuple):
    """`runs` has it in the column value."""

    name: str
    label: str
    runs: pd.DataFrame
    scale: Callable[[Axes], None]
    note: str = ""


def _quantities(results: Results) -> tuple[_Quantity, _Quantity, _Quantity]:
    runs = results.ok.assign(bound=False)
    score = pd.Series(runs.get(HELD_OUT, np.nan), runs.index)
    best = score.mask(runs.unsettled).groupby([runs.case, runs.seed]).transform("max")
    behind = runs.assign(value=(best - score).replace([np.inf, -np.inf], np.nan), unconverged=runs.unsettled)
    zero = " A run that gives a record a probability of zero is not drawn." if np.isinf(score).any() else ""
    distance = runs.assign(value=results.to_the_truth(TO_THE_TRUTH, runs))
    timed = runs[runs.timing == runs.groupby("case").timing.transform("first")]
    return (
        _Quantity("held-out", "nats a record behind the best", behind, _behind_axis, zero),
        _Quantity("truth", "ordering distance to the truth", distance, _from_zero),
        _Quantity("time", "seconds", timed.assign(value=timed.fit_seconds, bound=timed.unconverged), _logarithmic),
    )


def _draw(page: Page, results: Results, name: str, quantity: _Quantity, sweeps: list[Sweep]) -> None:
    shown, drawn = sweeps[:MOST_PANELS], pd.concat([sweep.runs for sweep in sweeps[:MOST_PANELS]])
    colours = style.palette(drawn.line.unique().tolist()) if name.endswith("setting") else colours_of(results)
    figure, axes = style.curve_panels(len(shown))
    for ax, sweep in zip(axes, shown, strict=True):
        curves.against(ax, sweep.runs, "value", colours, quantity.scale)
        ax.set(title=panel_title(sweep.title), xlabel=sweep.axis, ylabel=quantity.label)
    curves.key(figure, colours, drawn.line.tolist(), drawn)
    more = f" These are the first {len(shown)} of {len(sweeps)} sweeps." if len(shown) < len(sweeps) else ""
    page.figure(name, figure, f"Lower is better. {curves.MEDIANS}{quantity.note}{more}")


def section(page: Page, results: Results) -> None:
    held_out, truth, time = _quantities(results)
    figures = [
        (each.name, each, find_sweeps(results, each.runs.dropna(subset="value"), sizes_only=False))
        for each in (held_out, truth)
    ]
    figures += [
        (f"{each.name}-by-setting", each, find_method_sweeps(results, each.runs.dropna(subset="value")))
        for each in (held_out, truth, time)
    ]
    if figures := [figure for figure in figures if figure[2]]:
        page.heading("Swept settings")
    for name, quantity, sweeps in figures:
        _draw(page, results, name, quantity, sweeps)
