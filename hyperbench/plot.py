"""A fit's figures. Each function draws on the Axes that it is given, or on a new one, and returns it."""

from collections.abc import Callable
from typing import Protocol

from matplotlib.axes import Axes

from hyperbench.fitting.fit import Fit
from hyperbench.report import views
from hyperbench.report.figures.style import style

__all__ = ["data", "flux", "follows", "graph", "influence", "ordering", "precedence", "trace"]


class Plot(Protocol):
    def __call__(self, fit: Fit, ax: Axes | None = None) -> Axes: ...


def _public(view: Callable[[Fit], views.View | None]) -> Plot:
    def draw(fit: Fit, ax: Axes | None = None) -> Axes:
        if (found := view(fit)) is None:
            raise ValueError(f"a fit by {fit.summary['method']} has no {view.__name__} to plot")
        with style():
            if ax is None:
                from matplotlib import pyplot

                ax = pyplot.figure(figsize=found.size, layout="constrained").add_subplot()
            found.draw(ax)
        return ax

    draw.__name__, draw.__doc__ = view.__name__, view.__doc__
    return draw


ordering = _public(views.ordering)
flux = _public(views.flux)
follows = _public(views.follows)
precedence = _public(views.precedence)
influence = _public(views.influence)
graph = _public(views.graph)
data = _public(views.data)
trace = _public(views.trace)
