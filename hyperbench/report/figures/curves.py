"""Curves and dots: quantities against time, size and settings, and mean ranks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hyperbench.arrays import Array, evenly
from hyperbench.report.figures import style
from hyperbench.report.figures.style import INK

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.transforms import Transform

_SMALLEST = 1e-4  # on a trace's logarithmic axis, smaller values are drawn at this one
MOST_BANDS = 4  # more would hide each other
_STRIPES = 48  # across the Axes, in which curves that coincide take turns
_TOUCHING_LINES, _TOUCHING_DOTS = 0.008, 0.026  # as shares of the Axes
_RANK_ROW_INCHES, _RANK_AXIS_INCHES = 0.21, 4.6
_BAR_ROWS = 0.45  # the height of a bar that joins ranks, in rows of names


def dot(colour: str, converged: bool) -> dict[str, Any]:
    """How a run is marked: hollow if it did not converge."""
    return {"color": colour, "markerfacecolor": colour if converged else "white"}


def titled_panels(titles: Sequence[str]) -> tuple[Figure, list[Axes]]:
    """A panel for each title. The fewer they are, the larger."""
    figure, axes = style.panels(len(titles), *{1: (6.5, 3.8), 2: (4.6, 3.4)}.get(len(titles), (3.6, 2.9)))
    for ax, title in zip(axes, titles, strict=True):
        ax.set_title(style.panel_title(title))
    return figure, axes


def _to_axes(ax: Axes) -> Transform:
    """From data to shares of the Axes. Call it once the Axes has its scales and limits."""
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())  # what is drawn next must not move them
    return ax.transScale + ax.transLimits


def _runs(values: Array, gaps: Array | float) -> list[Array]:
    """The indices of each run of two or more values in which each is within its gap of the one before."""
    order = np.argsort(values, kind="stable")
    apart = np.diff(values[order]) > np.broadcast_to(gaps, values.shape)[order][1:]
    return [np.sort(run) for run in np.split(order, np.flatnonzero(apart) + 1) if len(run) > 1]


def _alternate(ax: Axes, lines: Sequence[Line2D]) -> None:
    """Where curves coincide, they take turns to be on top. Each curve's x must ascend."""
    from matplotlib.collections import LineCollection

    to_axes, edges = _to_axes(ax), np.linspace(0, 1, _STRIPES + 1)
    curves = [to_axes.transform(line.get_xydata()) for line in lines]
    curves = [points[np.isfinite(points).all(axis=1)] for points in curves]
    pieces, owners = [], []
    for stripe in range(_STRIPES):
        here = {}
        for k, (x, y) in enumerate(points.T for points in curves):
            if len(x) and (left := max(edges[stripe], x[0])) < (right := min(edges[stripe + 1], x[-1])):
                inside = np.r_[left, x[(left < x) & (x < right)], right]
                here[k] = np.c_[inside, np.interp(inside, x, y)]
        heights = np.array([(piece[0, 1] + piece[-1, 1]) / 2 for piece in here.values()])
        slopes = np.array([(piece[-1, 1] - piece[0, 1]) * _STRIPES for piece in here.values()])
        for run in _runs(heights, _TOUCHING_LINES * np.hypot(1, slopes)):
            owner = list(here)[run[stripe % len(run)]]
            pieces.append(here[owner])
            owners.append(lines[owner])
    if pieces:
        colours, widths = [line.get_color() for line in owners], [line.get_linewidth() + 0.3 for line in owners]
        on_top = LineCollection(pieces, colors=colours, linewidths=widths, transform=ax.transAxes, zorder=2.5)
        ax.add_collection(on_top, autolim=False)


def _dodge(ax: Axes, x: Array, y: Array, owners: Array) -> Array:
    """The x of dots, moved just enough that those of different owners at one place can all be seen."""
    to_axes = _to_axes(ax)
    places, moved = to_axes.transform(np.c_[x, y]), np.array(x, np.float64)
    for column in _runs(places[:, 0], _TOUCHING_LINES):
        for run in (column[close] for close in _runs(places[column, 1], _TOUCHING_DOTS)):
            names, turn = np.unique(owners[run], return_inverse=True)
            shift = (turn - (len(names) - 1) / 2) * min(_TOUCHING_DOTS, 0.15 / len(names))
            across = places[run, 0] + shift
            across += max(0.015 - across.min(), 0) - max(across.max() - 0.985, 0)
            moved[run] = to_axes.inverted().transform(np.c_[across, places[run, 1]])[:, 0]
    return moved


def time_axis(ax: Axes) -> None:
    """Call it after drawing. Seconds are on a logarithmic x axis, unless their range is narrow."""
    from matplotlib.ticker import MaxNLocator

    ax.set_xlabel("seconds")
    style.log_axis(ax.xaxis)
    low, high = ax.get_xlim()
    if high < 30 * low:  # such labels are long, and would touch
        ax.set_xscale("linear")
        ax.xaxis.set_major_locator(MaxNLocator(3))


class Trace(NamedTuple):
    """A quantity's course during one fit."""

    seconds: Array
    values: Array
    label: str
    logarithmic: bool


def likelihood_trace(columns: Mapping[str, Array], best: float | None) -> Trace | None:
    """The log-likelihood or, where the best possible is known, the distance to that. None if the fit kept no trace."""
    if not (n := len(columns.get("seconds", ()))) or "log_likelihood" not in columns:
        return None
    shown = np.unique(np.r_[np.arange(min(n, 100)), evenly(n, 300)])
    seconds, values = columns["seconds"][shown], columns["log_likelihood"][shown]
    if best is None:
        return Trace(seconds, values, "log-likelihood", False)
    return Trace(seconds, np.maximum(best - values, _SMALLEST), "log-likelihood below the best", True)


def disagreement_trace(columns: Mapping[str, Array]) -> Trace | None:
    if not {"seconds", "disagreement"} <= columns.keys():
        return None
    return Trace(columns["seconds"], np.maximum(columns["disagreement"], _SMALLEST), "widest gap between chains", True)


def draw_traces(ax: Axes, traces: Sequence[Trace], looks: Iterable[dict[str, Any]]) -> None:
    """Traces of one quantity. Each ends in a dot, and has a look from `dot`."""
    for trace, look in zip(traces, looks, strict=True):
        ax.plot(trace.seconds, trace.values, marker="o", markevery=[-1], ms=5, lw=1.4, **look)
    ax.set_ylabel(traces[0].label)
    time_axis(ax)
    if traces[0].logarithmic:
        style.log_axis(ax.yaxis)
    if len(traces) > 1:
        _alternate(ax, list(ax.lines))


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
    from matplotlib.ticker import FuncFormatter, MaxNLocator

    few = runs.line.nunique() <= MOST_BANDS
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
    _alternate(ax, list(ax.lines))
    x = _dodge(ax, runs.x.to_numpy(float), runs[column].to_numpy(float), runs.line.to_numpy(str))
    _points(ax, runs, runs.assign(x=x).x, runs[column], colours, "^")


def by_dataset(runs: pd.DataFrame, column: str, colours: Mapping[str, str]) -> tuple[Figure, Axes]:
    """A dot at `column` for each run, in a row for each `title`, with a bar if there is a column `error`."""
    titles, lines = list(dict.fromkeys(runs.title)), list(dict.fromkeys(runs.line))
    height = 0.9 + len(titles) * min(0.2 + 0.06 * len(lines), 0.9 if "error" in runs else 0.5)
    figure, (ax,) = style.panels(1, 5 + style.label_inches(titles, style.LONGEST_TITLE), height)
    y = runs.title.map(titles.index) + (runs.line.map(lines.index) - (len(lines) - 1) / 2) * 0.8 / len(lines)
    if "error" in runs:
        ends = runs[column] - runs.error.fillna(0), runs[column] + runs.error.fillna(0)
        ax.hlines(y, *ends, colors=runs.line.map(colours).tolist(), lw=1)
    _points(ax, runs, runs[column], y, colours, ">")
    ax.hlines(np.arange(len(titles) - 1) + 0.5, 0, 1, transform=ax.get_yaxis_transform(), color=style.FAINT, lw=0.6)
    style.name_ticks(ax.yaxis, titles, style.LONGEST_TITLE)
    ax.set_ylim(len(titles) - 0.5, -0.5)
    key(figure, colours, lines, runs)
    return figure, ax


def key(figure: Figure, colours: Mapping[str, str], names: Iterable[str], runs: pd.DataFrame | None = None) -> None:
    """A legend below the panels, which keep their size.

    runs: those drawn, whose columns `unconverged` and `bound` say which marks need explaining.
    """
    from matplotlib.lines import Line2D

    names = list(dict.fromkeys(names))
    handles = [Line2D([], [], color=colours[name], marker="o", ms=5) for name in names]
    if runs is not None:
        marks = (("not converged", "o", runs.unconverged & ~runs.bound), ("lower bound (unfinished)", "^", runs.bound))
        for name, marker, which in marks:
            if which.any():
                handles.append(Line2D([], [], marker=marker, ls="", **dot(INK, False)))
                names.append(name)
    width, height = max(figure.get_figwidth(), style.label_inches(names) + 0.6), figure.get_figheight()
    across = max(min(int(width // (style.label_inches(names) + 0.5)), len(names)), 1)
    figure.set_size_inches(width, height + 0.22 * math.ceil(len(names) / across) + 0.1)
    figure.legend(handles, [*map(style.short, names)], loc="outside lower center", ncols=across)


def alike(ranks: Array, critical: float) -> list[tuple[int, int]]:
    """The first and last of each longest run of ascending ranks that differ by less than the critical difference."""
    lasts = (np.searchsorted(ranks, ranks + critical) - 1).tolist()
    return [(i, last) for i, last in enumerate(lasts) if last > i and (i == 0 or last > lasts[i - 1])]


def critical_difference(
    mean_ranks: Mapping[str, float], colours: Mapping[str, str], n_methods: int, critical: float, differ: bool
) -> Figure:
    """The critical-difference diagram of Demšar 2006 (JMLR 7:1).

    mean_ranks, colours: by the name to show. differ: whether Friedman's test found any difference.
    """
    from matplotlib.ticker import MaxNLocator

    names = sorted(mean_ranks, key=lambda name: mean_ranks[name])
    ranks, n_left = np.array([mean_ranks[name] for name in names]), (len(names) + 1) // 2
    bars = alike(ranks, critical if differ else np.inf)
    top = 0.9 + _BAR_ROWS * len(bars)
    labels = [f"{style.short(name)}: {rank:.1f}" for name, rank in zip(names, ranks, strict=True)]
    margins = style.label_inches(labels[:n_left]) + style.label_inches(labels[n_left:]) + 0.5
    figure, (ax,) = style.panels(1, _RANK_AXIS_INCHES + margins, 0.8 + _RANK_ROW_INCHES * (top + n_left + 1))
    for i, (name, rank, label) in enumerate(zip(names, ranks, labels, strict=True)):
        is_left = i < n_left
        row, edge = top + (i if is_left else len(names) - 1 - i), 1 if is_left else n_methods
        edge_of_line = edge + (n_methods - 1) * (-0.02 if is_left else 0.02)
        ax.plot([rank, rank, edge_of_line], [0, row, row], color=colours[name], lw=1.1, clip_on=False)
        ax.plot(rank, 0, "o", color=colours[name], ms=4.5, clip_on=False, zorder=4)
        where = {"xytext": (-4 if is_left else 4, 0), "textcoords": "offset points", "annotation_clip": False}
        ax.annotate(label, (edge_of_line, row), ha="right" if is_left else "left", va="center", **where)  # type: ignore[arg-type]
    for number, (first, last) in enumerate(bars):
        ax.plot(ranks[[first, last]], [0.5 + _BAR_ROWS * number] * 2, color=INK, lw=3, clip_on=False, zorder=3)
    scale = top + n_left + 0.2
    ax.plot([1, min(1 + critical, n_methods)], [scale] * 2, color=INK, lw=1, marker="|", ms=6, clip_on=False)
    longer = ", longer than the axis" if 1 + critical > n_methods else ""
    ax.text(1, scale + 0.35, f"critical difference: {critical:.1f}{longer}", va="top", color=INK)
    ax.set(xlim=(1, n_methods), ylim=(scale + 1.2, 0), yticks=[], xlabel="mean rank (1 is best)")
    ax.xaxis.set_major_locator(MaxNLocator(16, integer=True, steps=[1, 2, 5, 10]))
    ax.xaxis.set(ticks_position="top", label_position="top")
    ax.spines[["left", "bottom"]].set_visible(False)
    ax.spines["top"].set_visible(True)
    return figure
