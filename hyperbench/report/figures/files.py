"""A figure's files, and its image for a page. The same figure always gives the same bytes."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from hyperbench.report.figures import style
from hyperbench.report.figures.style import SCREEN_DPI

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from PIL.Image import Image

Drawable: TypeAlias = "Figure | Callable[[], Figure]"
_MOST_PIXELS = 80e6
_MOST_ACROSS = 16_000  # pixels, which is about all that WebP can hold
_LEAST_VECTOR_DPI = 300  # of the parts that a vector file holds as pixels, such as many dots
_MOST_INLINE_SVG = 40_000  # bytes. An SVG spends about 600 on each disc, so a larger figure is shown as pixels
# The metadata that would differ between runs or machines.
_NO_METADATA = {"svg": ("Date", "Creator", "Format", "Type"), "pdf": ("CreationDate", "Creator", "Producer")}


class Drawn(NamedTuple):
    """A finished figure.

    files: by their extension.
    on_page: the image's media type and content.
    dpi: of the PNG file. It is less than was asked for if the figure is huge.
    lacking: its characters that no font has.
    """

    files: dict[str, bytes]
    on_page: tuple[str, bytes]
    inches: tuple[float, float]
    dpi: int
    lacking: set[str]


def lay_out(figure: Figure) -> None:
    """Fix a figure's layout once for all its files, since finding it takes longer than drawing."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    FigureCanvasAgg(figure)
    # To place an axis's label, even an empty one, matplotlib measures all its ticks' labels again at every drawing.
    unlabelled = [axis for ax in figure.axes for axis in (ax.xaxis, ax.yaxis) if not axis.get_label_text()]
    for axis in unlabelled:
        axis.set_label_coords(0.5, 0.5)
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)
    for axis in unlabelled:
        for tick in axis.majorTicks:
            tick.label1.set_in_layout(False)


def _affordable(figure: Figure, dpi: int) -> int:
    width, height = figure.get_size_inches()
    return int(min(dpi, (_MOST_PIXELS / width / height) ** 0.5, _MOST_ACROSS / max(width, height)))


def pixels(figure: Figure, dpi: int) -> Image:
    """The figure with a palette, which makes its files a third of the size. With no shades, 64 colours are enough."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.collections import PolyCollection
    from PIL import Image

    figure.set_dpi(_affordable(figure, dpi))
    content, size = FigureCanvasAgg(figure).print_to_buffer()  # type: ignore[no-untyped-call]
    has_shades = any(ax.images or ax.get_label() == "<colorbar>" or ax.findobj(PolyCollection) for ax in figure.axes)
    n_colours = 64 if figure.dpi <= SCREEN_DPI and not has_shades else 255
    image = Image.frombytes("RGBA", size, content).convert("RGB")
    return image.quantize(n_colours, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)


def _saved(save: Callable[..., None], **options: Any) -> bytes:
    save(out := io.BytesIO(), **options)
    return out.getvalue()


def draw(drawable: Drawable, dpi: int, vector: str, prefer_svg: bool) -> Drawn:
    """A figure, or the one that a function makes, as a PNG file at that dpi and a file of that vector format.

    prefer_svg: the page shows the SVG file if that is small.
    """
    with style.style():
        figure = drawable() if callable(drawable) else drawable
        lacking = style.choose_fonts(figure)
        lay_out(figure)
        bitmap, png_dpi = pixels(figure, dpi), _affordable(figure, dpi)
        vector_dpi, metadata = _affordable(figure, max(dpi, _LEAST_VECTOR_DPI)), dict.fromkeys(_NO_METADATA[vector])
        files = {
            "png": _saved(bitmap.save, format="png", dpi=(png_dpi, png_dpi)),
            vector: _saved(figure.savefig, format=vector, dpi=vector_dpi, metadata=metadata),
        }
        if prefer_svg and vector == "svg" and len(files["svg"]) <= _MOST_INLINE_SVG:
            on_page = "image/svg+xml", files["svg"]
        else:
            on_screen = bitmap if dpi == SCREEN_DPI else pixels(figure, SCREEN_DPI)
            on_page = "image/webp", _saved(on_screen.save, format="webp", lossless=True)
    return Drawn(files, on_page, (figure.get_figwidth(), figure.get_figheight()), png_dpi, lacking)
