"""What all figures share: their look, their fonts, and the layout of their panels."""

from __future__ import annotations

import contextlib
import math
import textwrap
import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from hyperbench.arrays import evenly

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure
    from matplotlib.font_manager import FontEntry

SCREEN_DPI = 110
INK, BLUE, RED, GREY, FAINT = "#222222", "#2a6fb0", "#c8502d", "#777777", "#e4e4e4"
MOST_LABELS, MOST_PANELS = 70, 18
_KEY_INCHES, _PAGE_INCHES = 1.15, 12
_LONGEST_NAME, LONGEST_TITLE = 48, 90  # letters. A dataset's title has its settings too
_COLOURS = (
    *("#0173b2", "#de8f05", "#029e73", "#b2182b", "#7b2d8e", "#56b4e9", "#000000"),
    *("#949494", "#e377c2", "#8c564b", "#b5b800", "#00c2c2", "#ff6a3d"),
    *("#1b3a6b", "#8fd694", "#f2c14e", "#c5a3ff", "#0b5345", "#ff9896", "#d400a8"),
)


@contextlib.contextmanager
def style() -> Iterator[None]:
    """Users' text stays text: no maths between dollar signs, and real text in SVG."""
    import matplotlib as mpl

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
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # `choose_fonts` says it once, and plainly
        yield


def short(name: str, most: int = _LONGEST_NAME) -> str:
    text = "".join(char if char.isprintable() else " " for char in name)
    return text if len(text) <= most else f"{text[: most - 13]}…{text[-12:]}"


def letters(text: str) -> int:
    """A text's width in Latin letters. A Chinese, Japanese or Korean character takes two."""
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)


def label_inches(names: Sequence[str], most: int = _LONGEST_NAME) -> float:
    return 0.3 + 0.078 * max((letters(short(name, most)) for name in names), default=0)


def panel_title(text: str) -> str:
    return "\n".join(textwrap.fill(short(line, 64), 34) for line in text.splitlines())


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
    if len(shown) < len(names):
        axis.set_label_text(f"{len(shown)} of the {len(names):,} names are shown")


def log_axis(axis: Axis) -> None:
    """Call it after drawing. Ticks are plain numbers, and there are always at least two."""
    from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

    is_x = axis is axis.axes.xaxis
    (axis.axes.set_xscale if is_x else axis.axes.set_yscale)("log")
    low, high = axis.get_view_interval()
    multiples: Any = (1,) if high > (30 if is_x else 100) * low else (1, 2, 5) if high > 3 * low else "all"
    axis.set_major_locator(LogLocator(subs=multiples, numticks=5 if is_x else 8))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def palette(names: Sequence[str]) -> dict[str, str]:
    return {name: _COLOURS[i % len(_COLOURS)] for i, name in enumerate(names)}


def panels(n: int, width: float, height: float, most_inches: float = 11) -> tuple[Figure, list[Axes]]:
    """A grid of n panels of about that size, in rows of at most `most_inches`."""
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    down = math.ceil(n / max(int(most_inches // width), 1))
    across = math.ceil(n / down)
    layout = ConstrainedLayoutEngine(w_pad=0.08, h_pad=0.08)
    figure = Figure((across * width, down * height), dpi=SCREEN_DPI, layout=layout)
    return figure, [figure.add_subplot(down, across, i + 1) for i in range(n)]


@dataclass(frozen=True)
class View:
    """One panel that is ready to be drawn, alone or beside others of its kind.

    draw: draws it on an Axes, at a scale.
    size: its width and height in inches, without the names of its rows and without its key.
    key: draws the legend or colour bar for a scale, to the right of an Axes.
    scale: the value that gets the largest disc, the widest line or the darkest colour.
    caption: how to read a panel of this kind.
    note: what holds for this panel alone.
    """

    draw: Callable[[Axes, float], object]
    size: tuple[float, float]
    row_names: Sequence[str] = ()
    key: Callable[[Axes, float], object] | None = None
    scale: float = 1
    caption: str = ""
    note: str = ""

    def described(self, caption: str, note: str = "") -> View:
        return replace(self, caption=caption, note=note.strip())

    @property
    def margins(self) -> float:
        """The inches that the names of the rows and the key add to the width."""
        return (label_inches(self.row_names) if self.row_names else 0) + (_KEY_INCHES if self.key else 0)

    @property
    def full_size(self) -> tuple[float, float]:
        return self.size[0] + self.margins, self.size[1]

    def draw_alone(self, ax: Axes) -> None:
        self.draw(ax, self.scale)
        if self.key:
            self.key(ax, self.scale)

    def figure(self) -> Figure:
        figure, (ax,) = panels(1, *self.full_size)
        self.draw_alone(ax)
        return figure


def side_by_side(views: Mapping[str, View]) -> Figure:
    """Views of one kind, under their titles. They have the same rows, and share one scale and one key."""
    titles, first = [*map(panel_title, views)], next(iter(views.values()))
    width, height = np.max([view.size for view in views.values()], axis=0)
    width = max(width, *(0.08 * letters(line) + 0.2 for title in titles for line in title.splitlines()))
    room = max(_PAGE_INCHES - first.margins, 2 * width if width < 0.6 * _PAGE_INCHES else 0)
    figure, axes = panels(len(views), width, height + 0.45, room)
    figure.set_figwidth(figure.get_figwidth() + first.margins)
    across, scale = figure.axes[0].get_gridspec().ncols, max(view.scale for view in views.values())  # type: ignore[union-attr]
    for place, (ax, title, view) in enumerate(zip(axes, titles, views.values(), strict=True)):
        view.draw(ax, scale)
        ax.set_title(title)
        ax.tick_params(labelleft=place % across == 0)
    if first.key:
        first.key(axes[across - 1], scale)
    return figure


@cache
def _characters(path: str) -> frozenset[str]:
    from matplotlib.ft2font import FT2Font

    return frozenset(map(chr, FT2Font(path).get_charmap()))


@cache
def _installed_fonts() -> list[FontEntry]:
    """Upright sans-serif fonts of normal weight come first. matplotlib's own list misses any installed since."""
    from matplotlib import font_manager
    from matplotlib.ft2font import FT2Font

    fonts = []
    for path in font_manager.findSystemFonts():
        try:
            entry = font_manager.ttfFontProperty(FT2Font(path))
        except (OSError, RuntimeError, NotImplementedError):  # such as a font of bitmaps, which cannot be drawn
            continue
        if "lastresort" not in entry.name.lower().replace(" ", ""):  # it has a box for every character
            fonts.append(entry)
    return sorted(fonts, key=lambda e: (e.style != "normal", e.weight != 400, "Sans" not in e.name, e.name, e.fname))


@cache
def _family_with(char: str) -> str | None:
    from matplotlib import font_manager

    for entry in _installed_fonts():
        if char in _characters(entry.fname):
            if entry not in font_manager.fontManager.ttflist:
                font_manager.fontManager.addfont(entry.fname)
            return entry.name
    return None


def choose_fonts(drawing: Artist) -> set[str]:
    """Give each text fonts for the characters that its own lacks, and return those that no installed font has."""
    from matplotlib import font_manager
    from matplotlib.text import Text

    lacking: set[str] = set()
    for text in drawing.findobj(Text):
        if not text.get_text().isascii():
            drawable = _characters(font_manager.findfont(text.get_fontproperties()))
            families = {char: _family_with(char) for char in text.get_text() if char not in drawable and char != "\n"}
            text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *filter(None, families.values())])))
            lacking |= {char for char, family in families.items() if family is None}
    return lacking


def font_notice(lacking: Collection[str]) -> str:
    shown = " ".join(sorted(lacking)[:8]) + (" …" if len(lacking) > 8 else "")
    return (
        f"No installed font has these characters, so they are drawn as boxes: {shown}. Install a font that has them, "
        "such as Noto Sans for that script, and draw the figures again."
    )
