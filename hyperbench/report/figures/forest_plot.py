"""The forest plot of covariates' rate ratios."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hyperbench.report.figures import style
from hyperbench.report.figures.style import BLUE, FAINT, GREY, INK, RED, View

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from hyperbench.results.covariates import Term

_MOST_ROWS, _MOST_TERMS = 60, 12
_CAPTION = (
    "How each covariate multiplies each trait's rate, with 95% intervals (covariates.csv). The diamond and the dashed "
    "line are its pace: the effect on the traits as a whole, which changes no order. A filled mark is supported, "
    "allowing for the number of effects. Red marks a trait that differs from the pace, so that the order changes."
)


class _Row(NamedTuple):
    """ratio: the estimate and the ends of its interval."""

    label: str
    ratio: Sequence[float]
    is_supported: bool
    changes_order: bool = False


def _rows(term: Term, traits: Sequence[str], shown: Sequence[int], most: int, least: float) -> list[_Row]:
    """The pace, and then the clearest traits in the order given."""
    ratios = term.for_step(term.ratios)
    large = [j for j in shown if abs(np.log(ratios[0, j])) >= least]
    clearest = set(sorted(large, key=lambda j: -term.clarity[j])[:most])
    rows = [_Row(style.short(term.title, 56), term.for_step(term.pace)[:, 0].tolist(), term.pace.supported[0])]
    return rows + [
        _Row(style.short(traits[j]), ratios[:, j].tolist(), term.ratios.supported[j], term.relative.supported[j])
        for j in large
        if j in clearest
    ]


def forest_plot(terms: Sequence[Term], traits: Sequence[str], shown: Sequence[int], least: float = 0) -> View:
    """A block of rows for each term. shown: the traits to draw, in order. least: the size of a log rate ratio."""
    kept = sorted(sorted(range(len(terms)), key=lambda k: -terms[k].clarity.max())[:_MOST_TERMS])
    most = _MOST_ROWS // len(kept) - 1
    blocks = [_rows(terms[k], traits, shown, most, least) for k in kept]
    rows = [row for block in blocks for row in block]
    heads = np.cumsum([0, *map(len, blocks[:-1])])
    is_head = np.isin(np.arange(len(rows)), heads)
    places = np.arange(len(rows)) + 0.6 * is_head.cumsum()

    def draw(ax: Axes, _: float) -> None:
        values, lower, upper = np.transpose([row.ratio for row in rows])
        colours = np.array([RED if row.changes_order else BLUE if row.is_supported else GREY for row in rows])
        faces = np.where([row.is_supported for row in rows], colours, "white")
        ax.axvline(1, color=INK, lw=0.7)
        for head, block in zip(heads, blocks, strict=True):
            ax.axhspan(places[head] - 0.5, places[head] + 0.5, color=FAINT, alpha=0.6, lw=0, zorder=0)
            ax.vlines(values[head], places[head], places[head] + len(block) - 0.6, GREY, "dashed", lw=0.8)
        ax.hlines(places, lower, upper, colors=colours.tolist(), lw=1.6)
        for chosen, marker in (is_head, "D"), (~is_head, "o"):
            ax.scatter(
                values[chosen],
                places[chosen],
                28,
                faces[chosen],
                marker=marker,
                edgecolors=[*colours[chosen]],
                zorder=3,
            )
        ax.set_yticks(places, [row.label for row in rows], parse_math=False)
        for head in heads:
            ax.get_yticklabels()[head].set_fontweight("bold")
        ax.set(xlim=(min(lower.min(), 0.8) / 1.1, max(upper.max(), 1.25) * 1.1), ylim=(places[-1] + 0.7, 0))
        style.log_axis(ax.xaxis)
        ax.set_xlabel("rate ratio")
        ax.tick_params(axis="y", length=0)
        ax.spines["left"].set_visible(False)

    size = 4.6 + 0.08 * max(style.letters(row.label) for row in rows), 0.8 + 0.2 * places[-1]
    is_cut = len(kept) < len(terms) or most < len(shown)
    return View(draw, size).described(_CAPTION, "Only the clearest effects are drawn." if is_cut else "")
