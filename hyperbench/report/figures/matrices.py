"""Trait-by-step and trait-by-trait matrices."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.colors import PowerNorm
from matplotlib.ticker import MaxNLocator

from hyperbench.arrays import Array
from hyperbench.report.figures.style import BLUE, INK, MOST_LABELS, name_ticks


def _colour_bar(ax: Axes, label: str) -> None:
    ax.figure.colorbar(ax.images[-1], ax=ax, label=label, shrink=0.8, fraction=0.06, pad=0.03)


def bubbles(ax: Axes, ordering: Array, sd: Array | None, traits: Sequence[str]) -> None:
    """A disc's area is the probability, and a ring's is that plus one standard deviation."""
    n = len(traits)
    if n > MOST_LABELS:
        ax.imshow(ordering, cmap="Blues", norm=PowerNorm(0.5, 0), aspect="auto", extent=(0.5, n + 0.5, n - 0.5, -0.5))
        _colour_bar(ax, "probability")
    else:
        trait, step = np.indices(ordering.shape).reshape(2, -1)
        rings = [] if sd is None else [(np.where(sd > 1e-3, ordering + sd, 0), "none", INK)]
        for areas, face, edge in [(ordering, BLUE, "none"), *rings]:
            shown = areas.ravel() > 1e-3
            sizes = 0.92 * np.sqrt(areas.ravel()[shown])
            where = {"offsets": np.c_[step + 1, trait][shown], "offset_transform": ax.transData}
            ax.add_collection(
                EllipseCollection(
                    sizes, sizes, 0, units="xy", facecolors=face, edgecolors=edge, linewidths=0.6, **where
                )
            )
        ax.set(xlim=(0.4, n + 0.6), ylim=(n - 0.4, -0.6), aspect="equal")
    name_ticks(ax.yaxis, traits)
    ax.xaxis.set_major_locator(MaxNLocator(10, integer=True, min_n_ticks=1))
    ax.set_xlabel("step")


def heat(ax: Axes, values: Array, names: Sequence[str], label: str, colours: str, limits: tuple[float, float]) -> None:
    """A square matrix whose rows and columns have the same names."""
    ax.imshow(values, cmap=colours, vmin=limits[0], vmax=limits[1], interpolation="nearest", aspect="auto")
    name_ticks(ax.yaxis, names)
    name_ticks(ax.xaxis, names, rotation=90)
    _colour_bar(ax, label)


def precedence(ax: Axes, values: Array, traits: Sequence[str]) -> None:
    """Traits are sorted from early to late."""
    order = np.argsort(-values.sum(axis=1), kind="stable")
    shown = np.where(np.eye(len(traits)), np.nan, values[np.ix_(order, order)])
    heat(ax, shown, [traits[j] for j in order], "P(row before column)", "RdBu", (0, 1))


def influence(ax: Axes, theta: Array, traits: Sequence[str]) -> None:
    values = np.where(np.eye(len(traits)), np.nan, theta)
    reach = max(float(np.abs(np.nan_to_num(values)).max()), 0.1)
    heat(ax, values, traits, "row on column (log rate)", "RdBu_r", (-reach, reach))
