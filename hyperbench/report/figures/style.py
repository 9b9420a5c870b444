"""One look for all figures."""

import contextlib
import math
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from hyperbench.arrays import evenly
from hyperbench.report.output import SCREEN_DPI

INK, BLUE, RED = "#222222", "#2a6fb0", "#c8502d"
MOST_LABELS = 70
_LONGEST_NAME, LONGEST_TITLE = 48, 90  # letters. A dataset's title has its settings too
_COLOURS = (
    *("#0173b2", "#de8f05", "#029e73", "#b2182b", "#7b2d8e", "#56b4e9", "#000000"),
    *("#949494", "#e377c2", "#8c564b", "#b5b800", "#00c2c2", "#ff6a3d"),
    *("#1b3a6b", "#8fd694", "#f2c14e", "#c5a3ff", "#0b5345", "#ff9896", "#d400a8"),
)


@contextlib.contextmanager
def style() -> Iterator[None]:
    """Users' text stays text: no maths between dollar signs, and real text in SVG."""
    settings: Any = {
        **dict.fromkeys(("axes.edgecolor", "axes.labelcolor", "text.color", "xtick.color", "ytick.color"), ".15"),
        "axes.axisbelow": True,
        "grid.color": ".8",
        "lines.solid_capstyle": "round",
        "patch.edgecolor": "white",
        "patch.force_edgecolor": True,
        **dict.fromkeys(("axes.spines.top", "axes.spines.right", "text.parse_math", "legend.frameon"), False),
        "font.family": "sans-serif",
        "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
        "font.size": 9,
        "axes.titlesize": 9.5,
        "svg.fonttype": "none",
        "svg.hashsalt": "hyperbench",
        "pdf.fonttype": 42,  # TrueType, since journals refuse Type 3
    }
    with mpl.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # `fonts.cover` says it once, and plainly
        yield


def short(name: str, most: int = _LONGEST_NAME) -> str:
    text = "".join(char if char.isprintable() else " " for char in name)
    return text if len(text) <= most else f"{text[: most - 13]}…{text[-12:]}"


def letters(text: str) -> int:
    """A text's width in Latin letters. A Chinese, Japanese or Korean character takes two."""
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)


def label_inches(names: Sequence[str], most: int = _LONGEST_NAME) -> float:
    return 0.3 + 0.078 * max((letters(short(name, most)) for name in names), default=0)


def matrix_inches(n: int) -> float:
    """The side of an n by n matrix whose labels do not touch."""
    return max(min(0.36 * n, 3.2), 0.155 * n, 1.8) if n <= MOST_LABELS else 5


def inches_of(ax: Axes) -> tuple[float, float]:
    """About the size that it will have."""
    box, dpi = ax.get_position(original=True).transformed(ax.figure.transSubfigure), ax.figure.dpi
    return box.width / dpi, box.height / dpi


def key_values(largest: float) -> list[float]:
    """Three round values for a key of sizes, the first at most the largest."""
    values = [factor * 10.0**power for power in range(0, -9, -1) for factor in (1, 0.5, 0.2)]
    first = next((k for k, value in enumerate(values[:-4]) if value <= largest * 1.001), len(values) - 4)
    return [values[first + k] for k in (0, 1, 3)]


def name_ticks(axis: Axis, names: Sequence[str], most: int = _LONGEST_NAME, **text: Any) -> None:
    shown = np.arange(len(names)) if len(names) <= MOST_LABELS else evenly(len(names), 25)
    axis.set_ticks(shown, [short(names[i], most) for i in shown.tolist()], parse_math=False, **text)


def log_axis(axis: Axis) -> None:
    """Call it after drawing. Ticks are plain numbers, and there are always at least two."""
    (axis.axes.set_xscale if axis is axis.axes.xaxis else axis.axes.set_yscale)("log")
    low, high = axis.get_view_interval()
    axis.set_major_locator(
        LogLocator(
            subs=(1,)
            if high > 100 * low or (high > 30 * low and axis is axis.axes.xaxis)
            else (1, 2, 5)
            if high > 3 * low
            else "all",
            numticks=8 if axis is axis.axes.yaxis else 5,
        )
    )
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def palette(names: Sequence[str]) -> dict[str, str]:
    return {name: _COLOURS[i % len(_COLOURS)] for i, name in enumerate(names)}


def panels(n: int, width: float, height: float, most_inches: float = 11) -> tuple[Figure, list[Axes]]:
    """A grid of n panels of about that size."""
    across = math.ceil(n / math.ceil(n / max(int(most_inches // width), 1)))
    down = math.ceil(n / across)
    figure = Figure(
        (across * width, down * height), dpi=SCREEN_DPI, layout=ConstrainedLayoutEngine(w_pad=0.08, h_pad=0.08)
    )
    return figure, [figure.add_subplot(down, across, i + 1) for i in range(n)]


def curve_panels(n: int) -> tuple[Figure, list[Axes]]:
    """The fewer, the larger."""
    return panels(n, *{1: (6.5, 3.8), 2: (4.6, 3.4)}.get(n, (3.6, 2.9)))


def legend(figure: Figure, handles: Sequence[Any], labels: Sequence[str]) -> None:
    """Below the panels, which keep their size."""
    width, height = figure.get_size_inches()
    width = max(width, label_inches(labels) + 0.6)
    across = max(min(int(width // (label_inches(labels) + 0.5)), len(labels)), 1)
    figure.set_size_inches(width, height + 0.22 * math.ceil(len(labels) / across) + 0.1)
    figure.legend(handles, [short(label) for label in labels], loc="outside lower center", ncols=across)
