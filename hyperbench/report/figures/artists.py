"""Our own kinds of matplotlib artist."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.colors import Colormap, Normalize, PowerNorm
from matplotlib.image import AxesImage
from matplotlib.legend_handler import HandlerBase
from matplotlib.transforms import Affine2D, Bbox, Transform

from hyperbench.arrays import Array
from hyperbench.report.figures.style import BLUE, INK

_VECTOR_PIXELS = 500  # across a heat map in a vector file, at least


def discs(areas: Array, places: Any, transform: Transform, is_ring: bool) -> EllipseCollection:
    """One of area 1 nearly fills a cell, whatever the size of the Axes."""
    sizes, (face, edge) = 0.92 * np.sqrt(areas), ("none", INK) if is_ring else (BLUE, "none")
    look = {"facecolors": face, "edgecolors": edge, "linewidths": 0.5}
    return EllipseCollection(sizes, sizes, 0, units="xy", offsets=places, offset_transform=transform, **look)


class KeyDisc(HandlerBase):
    """Draws a legend's entry at the size that it has in the Axes."""

    def __init__(self, area: float, ring: float | None = None) -> None:
        super().__init__()
        self.area, self.ring = area, ring

    def create_artists(self, legend: Any, _: Artist, *box: Any) -> list[Artist]:
        left, bottom, width, height, _, transform = box
        centre = [(width / 2 - left, height / 2 - bottom)]
        areas = [self.area] if self.ring is None else [self.area, self.ring]
        return [discs(np.array([area]), centre, transform, k > 0) for k, area in enumerate(areas)]


class _Cells(AxesImage):
    """Each pixel has the colour of the cell at its centre. matplotlib's own resampling takes ten times as long."""

    def make_image(self, renderer: Any, magnification: float = 1.0, unsampled: bool = False) -> Any:
        if unsampled:  # a vector file scales the image. Some viewers blur it, so a cell still has several pixels
            colours, left, bottom, transform = super().make_image(renderer, magnification, unsampled)
            if colours is None:
                return None, 0, 0, None
            down, across = (-(-_VECTOR_PIXELS // size) for size in colours.shape[:2])
            colours = colours.repeat(down, axis=0).repeat(across, axis=1)
            return colours, left, bottom, Affine2D().scale(1 / across, 1 / down) + transform
        whole = self.get_window_extent()
        if (seen := Bbox.intersection(whole, self.axes.bbox)) is None:
            return None, 0, 0, None
        first, stop = np.floor(seen.get_points() * magnification + 0.5)
        if (first == stop).any():
            return None, 0, 0, None
        colours = self.to_rgba(np.ma.asarray(self.get_array()), bytes=True)[::-1]  # pixels start at the bottom
        for axis, (start, end), low, high in zip((1, 0), whole.get_points().T, first, stop, strict=True):
            shares = ((np.arange(low, high) + 0.5) / magnification - start) / (end - start)
            colours = colours.take((shares * colours.shape[axis]).astype(np.intp), axis, mode="clip")
        return colours, *(first / magnification), Affine2D()


def show_cells(
    ax: Axes,
    values: Array,
    colours: str | Colormap,
    limits: tuple[float, float],
    power: float = 1,
    first_column: int = 0,
) -> None:
    """As `ax.imshow`, with sharp edges. The colours run between the limits, with that power of the value."""
    norm = Normalize(*limits) if power == 1 else PowerNorm(power, *limits)
    image = _Cells(ax, cmap=colours, norm=norm, interpolation="none", origin="upper")
    image.set_data(values)
    image.set_clip_path(ax.patch)
    ax.add_image(image)
    image.set_extent((first_column - 0.5, first_column + values.shape[1] - 0.5, len(values) - 0.5, -0.5))
