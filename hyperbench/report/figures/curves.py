"""Quantities against time, size and settings."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from hyperbench.arrays import Array, evenly
from hyperbench.report.figures import overlaps, style
from hyperbench.report.figures.style import BLUE, INK

_CLOSEST = 1e-4  # nats: distances below this are drawn at it
_MOST_BANDS = 4  # more would hide each other
MEDIANS = (
    f"Lines are medians over seeds. With up to {_MOST_BANDS} lines, a band is the range. Where lines coincide their "
    "colours alternate, and their dots stand side by side."
)
DAGGER = "† marks a method with a run that did not converge."


def marked(text: str, unconverged: bool) -> str:
    return f"{text} †" if unconverged else text


def dot(colour: str, converged: bool) -> dict[str, Any]:
    """How a run is marked: hollow if it did not converge."""
    return {"color": colour, "markerfacecolor": colour if converged else "white"}


def trace(
    ax: Axes, columns: Mapping[str, Array], best: float | None, colour: str = BLUE, converged: bool = True
) -> None:
    """The log-likelihood against time or, where the best possible is known, the distance to it."""
    values = columns["log_likelihood"]
    shown = np.unique(np.r_[np.arange(min(len(values), 100)), evenly(len(values), 300)])
    y = values[shown] if best is None else np.maximum(best - values[shown], _CLOSEST)
    ax.plot(columns["seconds"][shown], y, marker="o", markevery=[-1], ms=5, lw=1.4, **dot(colour, converged))
    ax.set(xlabel="seconds", ylabel="log-likelihood" if best is None else "nats below the optimum")


def finish_trace(ax: Axes, logarithmic: bool) -> None:
    for axis in (ax.xaxis, ax.yaxis)[: 1 + logarithmic]:
        style.log_axis(axis)
    low, high = ax.get_xlim()
    if high < 30 * low:  # such labels are long, and would touch
        ax.set_xscale("linear")
        ax.xaxis.set_major_locator(MaxNLocator(3))
    if len(curves := [line for line in ax.lines if len(line.get_xydata()) > 1]) > 1:  # type: ignore[arg-type]
        overlaps.alternate(ax, curves)


def disagreement(ax: Axes, columns: Mapping[str, Array], colour: str = BLUE, converged: bool = True) -> None:
    gaps = np.maximum(columns["disagreement"], 1e-4)
    ax.plot(columns["seconds"], gaps, marker="o", markevery=[-1], ms=5, lw=1.4, **dot(colour, converged))
    ax.set(xlabel="seconds", ylabel="widest gap between ensembles")


def _points(ax: Axes, runs: pd.DataFrame, x: pd.Series, y: pd.Series, colours: Mapping[str, str], arrow: str) -> None:
    """Runs that are `unconverged` are hollow, and those that are a lower `bound` are hollow arrows."""
    for (bound, hollow), part in runs.groupby([runs.bound, runs.unconverged | runs.bound]):
        edges = part.line.map(colours).tolist()
        look = {"marker": arrow if bound else "o", "facecolors": "white" if hollow else edges, "edgecolors": edges}
        ax.scatter(
            x[part.index], y[part.index], 30 if hollow else 14, lw=1, zorder=3, clip_on=False, in_layout=False, **look
        )


def against(
    ax: Axes, runs: pd.DataFrame, column: str, colours: Mapping[str, str], scale: Callable[[Axes], None]
) -> None:
    """`column` against x, for each `line`: the median over seeds, and each run. Among many lines, only the medians.

    scale: sets the y axis.
    """
    import seaborn as sns  # it takes a second, and the report of one fit does not need it

    few = runs.line.nunique() <= _MOST_BANDS
    look: dict[str, Any] = {"x": "x", "y": column, "hue": "line", "palette": colours, "ax": ax, "legend": False}
    sns.lineplot(runs, estimator="median", errorbar=("pi", 100) if few else None, lw=1.4, **look)
    if not few:
        runs = runs.groupby(["line", "x"], as_index=False).agg({column: "median", "bound": "any", "unconverged": "any"})
    ax.update_datalim(runs[["x", column]].to_numpy(float))
    ax.autoscale_view()
    values = np.unique(runs.x)
    if values[0] > 0 and values[-1] >= 30 * values[0]:
        style.log_axis(ax.xaxis)
    elif values[0] == 0 and len(values) > 2 and values[-1] >= 30 * values[1]:
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(values[1])))
        ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        ax.xaxis.get_major_locator().set_params(numticks=6)  # type: ignore[call-arg]
        ax.set_xlim(-0.2 * values[1], 1.5 * values[-1])
    else:
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=bool((values % 1 == 0).all())))
    scale(ax)
    overlaps.alternate(ax, list(ax.lines))
    x = overlaps.side_by_side(ax, runs.x.to_numpy(float), runs[column].to_numpy(float), runs.line.to_numpy(str))
    _points(ax, runs, pd.Series(x, runs.index), runs[column], colours, "^")


def by_dataset(ax: Axes, runs: pd.DataFrame, column: str, colours: Mapping[str, str]) -> None:
    """`column` for each run, in a row for each `title`, with a bar if there is a column `error`."""
    titles, lines = list(dict.fromkeys(runs.title)), list(dict.fromkeys(runs.line))
    y = runs.title.map(titles.index) + (runs.line.map(lines.index) - (len(lines) - 1) / 2) * 0.8 / len(lines)
    if "error" in runs:
        ends = runs[column] - runs.error.fillna(0), runs[column] + runs.error.fillna(0)
        ax.hlines(y, *ends, colors=runs.line.map(colours).tolist(), lw=1)
    _points(ax, runs, runs[column], y, colours, ">")
    ax.hlines(np.arange(len(titles) - 1) + 0.5, 0, 1, transform=ax.get_yaxis_transform(), color="#e4e4e4", lw=0.6)
    style.name_ticks(ax.yaxis, titles, style.LONGEST_TITLE)
    ax.set_ylim(len(titles) - 0.5, -0.5)


def key(figure: Figure, colours: Mapping[str, str], names: Sequence[str], runs: pd.DataFrame | None = None) -> None:
    """runs: those drawn, whose columns `unconverged` and `bound` say which marks need explaining."""
    names = list(dict.fromkeys(names))[:24]
    handles = [Line2D([], [], color=colours[name], marker="o", ms=5) for name in names]
    if runs is not None:
        marks = (("not converged", "o", runs.unconverged & ~runs.bound), ("lower bound (unfinished)", "^", runs.bound))
        for name, marker, which in marks:
            if which.any():
                handles.append(Line2D([], [], marker=marker, ls="", **dot(INK, False)))
                names.append(name)
    style.legend(figure, handles, names)
