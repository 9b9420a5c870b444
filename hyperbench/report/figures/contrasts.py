"""The figures of a contrast: groups against traits, a map of the groups, and intervals of differences."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hyperbench.arrays import Array
from hyperbench.report.figures import artists, style
from hyperbench.report.figures.style import BLUE, GREY, INK, RED

GROUPS_A_BLOCK = 50  # rows of a heat map, beyond which another block stands beside it
_NAME_LETTERS = 24
_LEAST_REACH = np.log(2)  # of a scale of log odds ratios, so that slight differences look slight


def differences(rows: pd.DataFrame, n_groups: int, relation: str, quantity: str) -> style.View:
    """An interval for each of these rows of contrast.csv. Those that differ are red, with a filled dot.

    relation: the words between a row's two traits. quantity: what the differences are in.
    """
    names = rows[["before", "after", "group_a", "group_b"]].map(lambda name: style.short(str(name), _NAME_LETTERS))
    groups = [f"({row.group_a} − {row.group_b})" for row in names.itertuples()]
    labels = [f"{row.before} {relation} {row.after}" for row in names.itertuples()]
    if n_groups > 2:
        labels = [f"{label}  {pair}" for label, pair in zip(labels, groups, strict=True)]
    which = groups[0] if n_groups == 2 and groups else "(first group − second)"

    def draw(ax: Axes, _: float) -> None:
        places, colours = np.arange(len(rows)), np.where(rows.differs, RED, GREY).tolist()
        ax.axvline(0, color=INK, lw=0.7)
        ax.hlines(places, rows.lower, rows.upper, colors=colours, lw=1.6)
        ax.scatter(rows.difference, places, 26, np.where(rows.differs, RED, "white"), edgecolors=colours, zorder=3)
        ax.set_yticks(places, labels, parse_math=False)
        ax.set(xlim=(np.min(rows.lower.to_numpy(), initial=0) - 0.05, 1.02), ylim=(len(rows) - 0.4, -0.6))
        ax.set_xlabel(f"difference in {quantity}\n{which}", parse_math=False)
        ax.tick_params(axis="y", length=0)
        ax.spines["left"].set_visible(False)

    return style.View(draw, (4.6 + 0.07 * max(map(style.letters, labels), default=0), 1 + 0.24 * len(rows)))


def readiness(log_odds: Array, marked: Array, groups: Sequence[str], traits: Sequence[str]) -> Figure:
    """A heat map of (groups, traits) log odds ratios, with a dot in the marked cells."""
    blocks = np.array_split(np.arange(len(groups)), -(-len(groups) // GROUPS_A_BLOCK))
    cell, reach = (0.15 if len(groups) > 12 else 0.32), float(np.clip(np.abs(log_odds).max(), _LEAST_REACH, np.log(16)))
    width = (cell if len(blocks) > 1 else 0.3) * len(traits) + style.label_inches(groups, _NAME_LETTERS)
    height = max(cell * len(blocks[0]), 1.2) + style.label_inches(traits, _NAME_LETTERS) + 0.2
    figure, axes = style.panels(len(blocks), width + 1.1 / len(blocks), height, most_inches=99)
    for ax, rows in zip(axes, blocks, strict=True):
        artists.show_cells(ax, log_odds[rows], "RdBu_r", (-reach, reach))
        style.name_ticks(ax.yaxis, [groups[row] for row in rows], _NAME_LETTERS, fontsize=8)
        style.name_ticks(ax.xaxis, traits, _NAME_LETTERS, rotation=90, fontsize=8)
        ax.plot(*np.nonzero(marked[rows])[::-1], "o", scalex=False, scaley=False, color=INK, mec="white", ms=4.5)
    bar = figure.colorbar(ax.images[0], ax=axes, label="odds ratio", shrink=min(2.5 / height, 1), aspect=14, pad=0.03)
    most = int(reach / np.log(2) + 1e-9)
    powers = np.arange(-most, most + 1, 2 if most == 4 else 1).tolist()
    bar.set_ticks([k * np.log(2) for k in powers], labels=[f"{2**k}" if k >= 0 else f"1/{2**-k}" for k in powers])
    return figure


def group_map(
    places: Array, axis_names: Sequence[str], names: Sequence[str], sizes: Array, marked: Sequence[int]
) -> Figure:
    """A disc at each group's place, (groups, 2). The marked ones are red, and are the first to get their names."""
    figure, (ax,) = style.panels(1, 6.5, 5.5)
    colours = np.where(np.isin(np.arange(len(names)), marked), RED, BLUE)
    areas = 12 + 110 * sizes / sizes.max()
    ax.scatter(places[:, 0], places[:, 1], s=areas, c=colours, alpha=0.7, edgecolors="white", linewidths=0.5)
    low, high = np.minimum(places.min(axis=0), -_LEAST_REACH), np.maximum(places.max(axis=0), _LEAST_REACH)
    span, centre = 1.25 * ((high - low) / [6, 5]).max() * np.array([6, 5]), (low + high) / 2
    ax.set(xlim=centre[0] + np.array([-0.5, 0.5]) * span[0], ylim=centre[1] + np.array([-0.5, 0.5]) * span[1])
    ax.set_xlabel(axis_names[0], parse_math=False)
    ax.set_ylabel(axis_names[1], parse_math=False)
    inches, written = places * 6 / span[0], np.zeros((0, 3))
    for group in dict.fromkeys([*marked, *np.argsort(-np.hypot(*places.T), kind="stable").tolist()]):
        name = style.short(names[group], _NAME_LETTERS)
        (x, y), half = inches[group], 0.035 * style.letters(name) + 0.03
        on_name = (np.abs(written[:, 0] - x) < half + written[:, 2]) & (np.abs(written[:, 1] - y) < 0.14)
        on_disc = (np.abs(inches[:, 0] - x) < half) & (np.abs(inches[:, 1] - y - 0.14) < 0.1)
        if not on_name.any() and (group in marked or not on_disc.any()):
            written = np.r_[written, [[x, y, half]]]
            look: dict[str, Any] = {"ha": "center", "fontsize": 8, "parse_math": False}
            ax.annotate(name, places[group], (0, 6), textcoords="offset points", **look)
    return figure
