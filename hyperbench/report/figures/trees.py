"""The records beside their tree, ancestors on the tree, and rates of gain and loss."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from hyperbench.arrays import Array, evenly
from hyperbench.data.forest import longest_counted
from hyperbench.data.phylogeny import Tree, lineages
from hyperbench.data.records import UNKNOWN, Pairs, Phylogeny, Records, Series
from hyperbench.report.figures import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_ROWS, MOST_TIPS = 2000, 1000
_NAMED_TIPS = 40
_PIXELS = (320, 760)  # across and down a panel of many tips, which is about 200 to the inch
_VISIBLE = 0.02  # of a panel's width
UNKNOWN_CELL, INHERITED_CELL = 2, 3  # the colour codes beside 0 and 1
_CELL_COLOURS = ["#f2f2f2", style.BLUE, "#e9a23b", "#a9c8e6"]
_ANCESTOR_COLOURS = ["#c9c9c9", "#e9a23b", "#123f73"]


def _heights(parents: Array) -> Array:
    """Each node's place across the tree: 0, 1, … for the tips, and midway between its outermost children otherwise."""
    is_tip = np.bincount(parents[1:], minlength=len(parents)) == 0
    low, high = (np.where(is_tip, is_tip.cumsum() - 1, bound) for bound in (np.inf, -np.inf))
    for node in range(len(parents) - 1, 0, -1):
        middle, up = (low[node] + high[node]) / 2, parents[node]
        low[up], high[up] = min(low[up], middle), max(high[up], middle)
    return np.asarray((low + high) / 2)


def _levels(parents: Array) -> Array:
    """The most branches between each node and a tip below it."""
    levels = np.zeros(len(parents))
    for node in range(len(parents) - 1, 0, -1):
        levels[parents[node]] = max(levels[parents[node]], levels[node] + 1)
    return levels


def _cladogram(ax: Axes, tree: Tree, width: float, n_rows: int) -> None:
    """The tree to the left of x = -0.5, with its tips level with the rows."""
    parents, depth = tree.parents, _levels(tree.parents)
    x, y = -0.55 - width * depth / max(depth[0], 1), (_heights(parents) + 0.5) * n_rows / len(tree.tips) - 0.5
    below = evenly(len(parents) - 1, 5 * MOST_ROWS) + 1
    up = parents[below]
    # One line with gaps is far quicker to draw than thousands of lines.
    gaps = np.full(len(up), np.nan)
    elbows = np.c_[x[up], x[up], x[below], gaps].ravel(), np.c_[y[up], y[below], y[below], gaps].ravel()
    thickness = 0.8 if n_rows < 100 else 0.35
    ax.plot(*elbows, color=style.INK, linewidth=thickness, scalex=False, scaley=False)
    ax.set_xlim(left=-0.7 - width)


def record_cells(records: Records) -> tuple[Array, list[str]]:
    """Colour codes for the rows that are drawn, and their names if they are few.

    Tips and visits keep their order. Other rows are sorted by their number of traits.
    """
    states, rows = records.observed_states, np.arange(len(records.observed_states))
    if not isinstance(records, Phylogeny | Series):
        counts = (states == 1).sum(axis=1)
        rows = np.lexsort((*-states.T[::-1], counts)) if len(rows) < 10**5 else np.argsort(counts)
    rows = rows[evenly(len(rows), MOST_ROWS)]
    codes = np.where(states[rows] == UNKNOWN, UNKNOWN_CELL, states[rows])
    names = records.labels
    if isinstance(records, Phylogeny):
        names = records.tree.tip_names
    elif isinstance(records, Pairs):
        codes[records.ancestors[rows] == 1] = INHERITED_CELL
    return codes, [] if names is None or len(rows) > _NAMED_TIPS else list(names[rows])


def record_map(codes: Array, names: Sequence[str], traits: Sequence[str], tree: Tree | None) -> style.View:
    """The result of `record_cells` as a heat map, beside the tree if there is one."""

    def draw(ax: Axes, _: float) -> None:
        from matplotlib.colors import ListedColormap

        from hyperbench.report.figures import artists

        artists.show_cells(ax, codes, ListedColormap(_CELL_COLOURS), (-0.5, 3.5))
        if tree:
            _cladogram(ax, tree, 0.6 * len(traits), len(codes))
        style.name_ticks(ax.xaxis, traits, rotation=90)
        style.name_ticks(ax.yaxis, names)
        ax.yaxis.tick_right()
        ax.spines[:].set_visible(False)

    width = style.matrix_inches(len(traits)) * (1.7 if tree else 1) + style.label_inches(names) + 0.6
    height = max(0.17 * len(names), 1.5) if names else 5
    return style.View(draw, (width, height + style.label_inches(traits) + 0.2))


def _distances(tree: Tree) -> Array | None:
    """Of each node from the root. None if there are no lengths, or if most tips' branches would be too short to see."""
    if tree.lengths is None:
        return None
    lengths = np.minimum(tree.lengths, longest_counted(tree.lengths))
    distances = lengths.copy()
    for node in range(1, len(lengths)):
        distances[node] += distances[tree.parents[node]]
    return distances if np.median(lengths[tree.tips]) > _VISIBLE * distances.max() else None


def _node_of_each_pixel(parents: Array, x: Array, y: Array) -> Array:
    """(rows, columns): the tree in lines two pixels wide, with -1 where there is none. An upright is its parent's."""
    columns, rows = (
        np.rint((places - places.min()) / (np.ptp(places) or 1) * (size - 3)).astype(int).tolist()
        for places, size in zip((x, y), _PIXELS, strict=True)
    )
    nodes = np.full(_PIXELS[::-1], -1)
    for node, parent in enumerate(parents[1:].tolist(), 1):
        top, bottom = sorted((rows[node], rows[parent]))
        nodes[top : bottom + 2, columns[parent] : columns[parent] + 2] = parent
        nodes[rows[node] : rows[node] + 2, columns[parent] + 1 : columns[node] + 3] = node
    return nodes


def ancestors(tree: Tree, present: Array, traits: Sequence[str]) -> Figure:
    """The tree once for each trait, coloured by the (nodes, traits) probabilities."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.collections import LineCollection
    from matplotlib.colors import LinearSegmentedColormap, Normalize

    shown = evenly(len(tree.tips), MOST_TIPS)
    kept, parents = lineages(tree.parents, tree.tips[shown])
    distances, y = _distances(tree), _heights(parents)
    x = -np.sqrt(_levels(parents)) if distances is None else distances[kept]  # √ leaves room near the tips
    up, few = parents[1:], len(shown) <= _NAMED_TIPS
    uprights = np.stack([np.c_[x[up], y[up]], np.c_[x[up], y[1:]]], axis=1)
    branches = np.stack([np.c_[x[up], y[1:]], np.c_[x[1:], y[1:]]], axis=1)
    names = list(map(str, tree.tip_names)) if few else []
    height = max(0.15 * len(shown), 1.6) + 0.6 if few else 4.2
    figure, axes = style.panels(len(traits), 1.8 + (style.label_inches(names) if few else 0), height)
    scale = ScalarMappable(Normalize(0, 1), LinearSegmentedColormap.from_list("presence", _ANCESTOR_COLOURS))
    # Thousands of lines in each panel would take seconds to draw, so they are turned into pixels once for all.
    pixels = None if few else _node_of_each_pixel(parents, x, y)
    for ax, trait, chances in zip(axes, traits, present[kept].T, strict=True):
        colours = scale.to_rgba(chances)
        if pixels is None:
            ax.add_collection(LineCollection([*uprights, *branches], colors=np.r_[colours[up], colours[1:]], lw=1.4))
            ax.scatter(x, y, 18, colours, linewidths=0, zorder=3)
        else:
            palette = np.vstack([scale.to_rgba(chances, bytes=True), np.full(4, 255, np.uint8)])
            corners = x.min(), x.max() + 1e-9 * (np.ptp(x) == 0), y.min(), y.max()
            ax.imshow(palette[pixels], extent=corners, origin="lower", aspect="auto", interpolation="none")
            ax.use_sticky_edges = False
        ax.scatter(x[:1], y[:1], 36, colours[:1], edgecolors=style.INK, linewidths=0.6, zorder=4)
        ax.set_title(style.short(trait, 24), parse_math=False)
        ax.margins(0.07, 0.03)
        ax.invert_yaxis()
        style.name_ticks(ax.yaxis, names, fontsize=7)
        ax.tick_params(axis="y", length=0, labelleft=False, labelright=True)
        ax.locator_params(axis="x", nbins=2)
        ax.spines["left"].set_visible(False)
        if distances is None:
            ax.set_xticks([])
            ax.spines["bottom"].set_visible(False)
    figure.set_figheight(figure.get_figheight() + 0.6)
    label = "probability of having the trait" + (" (branch lengths are not to scale)" if distances is None else "")
    figure.colorbar(scale, ax=axes, location="bottom", shrink=0.5, aspect=35, label=label)
    return figure


def rates(columns: Mapping[str, Array], time_unit: str) -> Figure:
    """From the columns of rates.csv. A rate of zero has no place on the axis."""
    traits = list(columns["trait"])
    figure, (ax,) = style.panels(1, 4.5 + style.label_inches(traits), style.matrix_inches(len(traits)) + 1)
    for name, colour, marker, offset in (("gain", style.BLUE, "o", -0.15), ("loss", style.RED, "s", 0.15)):
        if len(rows := np.flatnonzero(columns[f"{name}_rate"] > 0)):
            rate, lower, upper = (columns[f"{name}_{part}"][rows] for part in ("rate", "lower", "upper"))
            ax.hlines(rows + offset, lower, upper, colour, linewidth=1.2)
            ax.plot(rate, rows + offset, marker, color=colour, markersize=4.5, label=name)
    style.name_ticks(ax.yaxis, traits)
    ax.set_ylim(len(traits) - 0.5, -0.5)
    ax.set_xscale("log")
    ax.autoscale(axis="x")
    style.log_axis(ax.xaxis)
    ax.set_xlabel(f"rate per {time_unit}")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return figure
