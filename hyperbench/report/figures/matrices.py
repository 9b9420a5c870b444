"""Trait-by-step and trait-by-trait matrices. Rows are drawn in the order given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from hyperbench.arrays import Array
from hyperbench.report.figures.style import (
    GREY,
    INK,
    View,
    inches_of,
    key_values,
    label_inches,
    matrix_inches,
    name_ticks,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_DISCS = 32  # in a row: more would be too small to compare, so they become shades
_WIDEST_IN_KEY = 0.35  # inches
_NO_VALUE = "#d4d4d4"
_FAINTEST = 1e-3


def early_to_late(ordering: Array) -> Array:
    """The traits of an ordering matrix by their mean step. Those that tie keep their order."""
    return np.argsort((ordering @ np.arange(ordering.shape[1])).round(9), kind="stable")


def _colour_bar(ax: Axes, label: str) -> None:
    ax.figure.colorbar(ax.images[-1], ax=ax, label=label, shrink=0.8, fraction=0.06, pad=0.03, aspect=30)


def _disc_key(ax: Axes, largest: float, rings: bool, title: str) -> None:
    from matplotlib.lines import Line2D

    from hyperbench.report.figures import artists

    width, height = inches_of(ax)
    cell = min(width / abs(np.diff(ax.get_xlim())[0]), height / abs(np.diff(ax.get_ylim())[0]))
    values = key_values(largest * min(2 / 3, (_WIDEST_IN_KEY / cell) ** 2))
    entries = {f"{value:g}": artists.KeyDisc(value / largest) for value in values}
    if rings:
        entries["+ 1 sd"] = artists.KeyDisc(values[1] / largest, 2 * values[1] / largest)
    side = max(0.92 * cell * (values[0] / largest) ** 0.5 * 72 / 8, 1)  # in units of the font's size
    handles = [Line2D([], []) for _ in entries]
    ax.legend(
        handles,
        list(entries),
        handler_map=dict(zip(handles, entries.values(), strict=True)),
        title=title,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        fontsize=8,
        handlelength=side,
        handleheight=side / 0.65,  # matplotlib gives the rest to the descent
        labelspacing=0.2,
    )


def _side(n_traits: int, compact: bool) -> float:
    """The inches across a matrix, with its ticks."""
    side = matrix_inches(n_traits)
    return (max(0.75 * side, 1.8) if n_traits < 13 else side) + 0.2 if compact else side + 0.6


def bubbles(
    values: Array,
    sd: Array | None,
    traits: Sequence[str],
    supported_steps: int,
    least: float | None = None,
    title: str = "probability",
    compact: bool = False,
) -> View:
    """A disc for each trait and step. Its area is the value, and a ring's is that plus one standard deviation.

    supported_steps: later steps are marked as extrapolation.
    least: smaller values are left out.
    title: of the key.
    compact: smaller, to stand beside others.
    """
    n_rows, n_steps = values.shape
    as_discs = n_steps <= MOST_DISCS

    def draw_discs(ax: Axes, largest: float) -> None:
        from hyperbench.report.figures import artists

        shown = values >= (_FAINTEST if least is None else least)
        places = np.indices(values.shape)[::-1].transpose(1, 2, 0) + np.array([1, 0])
        ax.add_collection(artists.discs(values[shown] / largest, places[shown], ax.transData, False))
        if sd is not None:
            shown = (sd > _FAINTEST) & (shown | (least is None))
            ax.add_collection(artists.discs((values + sd)[shown] / largest, places[shown], ax.transData, True))
        ax.set(xlim=(0.4, n_steps + 0.6), ylim=(n_rows - 0.4, -0.6), aspect="equal")

    def draw_shades(ax: Axes, largest: float) -> None:
        from hyperbench.report.figures import artists

        artists.show_cells(ax, np.where(values >= (least or 0), values, 0), "Blues", (0, largest), 0.5, first_column=1)

    def draw(ax: Axes, largest: float) -> None:
        from matplotlib.ticker import MaxNLocator

        (draw_discs if as_discs else draw_shades)(ax, largest)
        if supported_steps < n_steps:
            ax.axvline(supported_steps + 0.5, color=INK, lw=1, ls=":")
            if as_discs:  # over shades, grey would change their meaning
                ax.axvspan(supported_steps + 0.5, n_steps + 0.6, color=GREY, alpha=0.14, lw=0)
        name_ticks(ax.yaxis, traits)
        ax.xaxis.set_major_locator(MaxNLocator(10, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
        ax.set_xlabel("step")

    def key(ax: Axes, largest: float) -> None:
        rings = sd is not None or compact  # the panels beside a compact one may have them
        return _disc_key(ax, largest, rings, title) if as_discs else _colour_bar(ax, title)

    width = _side(n_steps, compact)
    height = width * n_rows / n_steps if as_discs else _side(n_rows, compact)
    # The largest value fills a cell, so that the small probabilities of many traits can still be seen.
    largest = float((values + sd if as_discs and sd is not None else values).max(initial=0.05))
    return View(draw, (width, max(height, 1.6) + (0.3 if compact else 0.6)), traits, key, largest)


def heat_map(
    values: Array,
    names: Sequence[str],
    label: str,
    colours: str,
    scale: float,
    signed: bool = False,
    marked: Array | None = None,
    compact: bool = False,
) -> View:
    """A square matrix whose rows and columns have the same names. A NaN is grey, unlike any value.

    scale: the colours run up to it from zero or, if the values are `signed`, from its negative.
    marked: the cells that get a dot.
    """

    def draw(ax: Axes, scale: float) -> None:
        from hyperbench.report.figures import artists

        ax.set_facecolor(_NO_VALUE)
        artists.show_cells(ax, values, colours, (-scale if signed else 0, scale))
        name_ticks(ax.yaxis, names)
        name_ticks(ax.xaxis, names, rotation=90)
        if marked is not None and marked.any():
            row, column = np.nonzero(marked & ~np.isnan(values))
            size = float(np.clip(0.4 * 72 * min(inches_of(ax)) / len(values), 1, 6))
            ax.plot(column, row, "o", scalex=False, scaley=False, color=INK, mec="white", mew=size / 8, ms=size)

    side = max(_side(len(names), compact), 2.2)
    size = side if compact else side - 0.25, side + label_inches(names)
    return View(draw, size, names, lambda ax, _: _colour_bar(ax, label), scale)


def orders(
    values: Array, traits: Sequence[str], label: str, marked: Array | None, least: float = 0, compact: bool = False
) -> View:
    """P(row before column). A pair is left blank unless one of its orders has a probability of `least` or more."""
    values = np.where(np.eye(len(traits), dtype=np.bool_) | (np.maximum(values, values.T) < least), np.nan, values)
    return heat_map(values, traits, label, "RdBu", 1, marked=marked, compact=compact)


def influence(theta: Array, traits: Sequence[str], marked: Array | None, least: float, compact: bool) -> View:
    """The influences of a pairwise model. Base rates, and influences weaker than `least`, are left blank."""
    theta = np.where(np.eye(len(traits), dtype=np.bool_) | (np.abs(theta) < least), np.nan, theta)
    strongest = float(np.nanmax(np.abs(theta), initial=0.1))
    return heat_map(theta, traits, "row on column (log rate)", "RdBu_r", strongest, True, marked, compact)
