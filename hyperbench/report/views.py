"""A fit's figures. Each is one function that gives its drawing, size and caption, and that registers itself.

A fit's report, an experiment's gallery and `hyperbench.plot` all draw whatever is registered here.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from hyperbench.arrays import Array
from hyperbench.data.scope import scope_of
from hyperbench.models.dynamics import Dynamics, Matrix
from hyperbench.models.paths import Edges, heaviest_edges
from hyperbench.report.figures import curves, graphs, matrices, trees
from hyperbench.report.figures.forest_plot import forest_plot
from hyperbench.report.figures.style import BLUE, MOST_LABELS, View, side_by_side
from hyperbench.report.order_findings import carriers_noun, earliest_first
from hyperbench.report.page import Drawing, Page
from hyperbench.results.covariates import terms_of
from hyperbench.results.fit import Fit
from hyperbench.results.orders import orders_of
from hyperbench.results.supported import among_varying, excludes_zero, seen_among, supported_precedences
from hyperbench.wording import describe_draws

Section = Literal["findings", "carriers", "orderings", "pathways", "data", "fit"]
BUBBLES = "A disc's area is the probability that the trait comes at that step. A ring adds one standard deviation."
PRECEDENCE = (
    "Each cell is a precedence: the probability that the row's trait is ahead of the column's on a path that runs "
    "until it has every trait. It mostly says which trait is commoner, and not which came first in those who have both."
)
DISAGREEMENT = (
    "The sampler runs independent chains, which should come to agree. This is their largest difference in the "
    "probability that a trait comes at a step."
)


@dataclass(frozen=True)
class Source:
    """What a figure is drawn from.

    shown: the indices of the traits to draw, in order.
    matrices, summary: as those of a `Fit`.
    supported_steps: the most steps that a record is known to have taken.
    dynamics: None if they were not stored.
    fit: None in a gallery, which has no records. Its panels are compact, and a figure that needs the fit is left out.
    threshold: the least value to draw.
    edges, follows: what published results keep in place of the dynamics.
    """

    traits: tuple[str, ...]
    shown: Array
    matrices: Mapping[str, Array]
    summary: Mapping[str, Any]
    supported_steps: int
    dynamics: Dynamics | None = None
    fit: Fit | None = None
    threshold: float | None = None
    edges: Edges | None = None
    follows: Matrix | None = None

    @classmethod
    def of(cls, whole: Fit, section: Section) -> "Source | None":
        """Traits run from early to late. Figures of the model have only those that the data can order, if any."""
        if not (fit := whole if section in ("data", "fit") else among_varying(whole)):
            return None
        in_carriers = section in ("findings", "carriers")
        order = earliest_first(orders_of(fit)) if in_carriers else matrices.early_to_late(fit.matrices["ordering"])
        return cls(
            fit.traits, order, fit.matrices, fit.summary, scope_of(fit.records).supported_steps, fit.dynamics, fit
        )

    @property
    def names(self) -> list[str]:
        return [self.traits[j] for j in self.shown]

    @property
    def compact(self) -> bool:
        return self.fit is None

    def square(self, matrix: Array) -> Array:
        """The rows and columns of the traits that are shown."""
        return np.asarray(matrix[np.ix_(self.shown, self.shown)])


MakeView = Callable[[Source], View | None]


class Definition(NamedTuple):
    """A figure. `view` gives None if the source has no such thing, and `section` is its place in a fit's report."""

    view: MakeView
    section: Section


FIGURES: dict[str, Definition] = {}


def register(section: Section) -> Callable[[MakeView], MakeView]:
    """The function's name becomes that of the figure's files, and of its function in `hyperbench.plot`."""
    return lambda view: FIGURES.setdefault(view.__name__, Definition(view, section)).view


def begin_figures(page: Page, fit: Fit, section: Section) -> Iterator[tuple[str, Drawing, str]]:
    """Start to draw the figures of one section of a fit's report. Each comes with its name and caption."""
    source = Source.of(fit, section)
    for name, figure in FIGURES.items():
        if source and figure.section == section and (view := figure.view(source)):
            yield name, page.begin(view.figure), f"{view.caption} {view.note}".strip()


def add_side_by_side(page: Page, name: str, figure: Definition, sources: Mapping[str, Source]) -> None:
    """Draw a figure with a panel for each source that has it, under that source's title."""
    views = {title: view for title, source in sources.items() if (view := figure.view(source))}
    titles_by_note: dict[str, list[str]] = {}
    for title, view in views.items():
        titles_by_note.setdefault(view.note, []).append(title.partition("\n")[0])
    notes = [f"{note[:-1]} ({'; '.join(titles)})." for note, titles in titles_by_note.items() if note]
    if views:
        page.figure(name, partial(side_by_side, views), " ".join([next(iter(views.values())).caption, *notes]))


def _simulated(error: float | None) -> str:
    return f" The values are simulated, with a standard error of at most {error:.2g}." if error else ""


@register("findings")
def orders(source: Source) -> View | None:
    """The supported orders in carriers, as a graph. The threshold is their least probability."""
    if not (fit := source.fit):
        return None
    ordered = orders_of(fit).among(source.shown)
    before = ordered.supported & (ordered.probability >= (source.threshold or 0))
    if not len(drawn := graphs.readable_traits(before)):
        return None
    is_cut, cells = len(drawn) < (before | before.T).any(axis=0).sum(), np.ix_(drawn, drawn)
    view = graphs.partial_order(
        before[cells], [source.names[k] for k in drawn], (ordered.likely | ~ordered.observed)[cells]
    )
    return view.described(
        f"An arrow is a supported order. It runs from the trait that came first in most of the "
        f"{carriers_noun(fit.records)}, and is dashed if that is inferred. An arrow beside a chain of others is left "
        "out, but a chain does not imply one, since each pair has its own carriers. Traits with no arrow are "
        "left out.",
        f"These are the {len(drawn)} traits with the most orders. orders.csv has all." if is_cut else "",
    )


@register("carriers")
def carriers(source: Source) -> View | None:
    """The order in carriers of every pair. The threshold is the probability of a pair's likelier order."""
    if not (fit := source.fit) or not (ordered := orders_of(fit).among(source.shown)).n_both.any():
        return None
    supported = ordered.supported & (len(source.shown) <= MOST_LABELS)
    view = matrices.orders(
        ordered.probability, source.names, "row first, in carriers", supported, source.threshold or 0
    )
    return view.described(
        f"Each cell is the share of the {carriers_noun(fit.records)} traits in which the row's came first. It is grey "
        "if there are none." + (" A dot marks a supported order." if supported.any() else "")
    )


@register("findings")
def covariates(source: Source) -> View | None:
    """The forest plot of the covariates' rate ratios. The threshold is the least size of the log of one."""
    if not source.fit or not (terms := terms_of(whole := source.fit.part_of or source.fit)):
        return None
    shown = [whole.traits.index(name) for name in source.names]
    return forest_plot(terms, whole.traits, shown, source.threshold or 0)


def _bubbles(source: Source, matrix: str, sd: Array | None, title: str, caption: str, note: str = "") -> View:
    values, steps = source.matrices[matrix][source.shown], source.supported_steps
    sd = None if sd is None else sd[source.shown]
    if steps < len(source.traits):
        caption += " No record is known to have reached the steps past the dotted line, so they are extrapolation."
    view = matrices.bubbles(values, sd, source.names, steps, source.threshold, title, source.compact)
    return view.described(caption, note)


@register("orderings")
def ordering(source: Source) -> View:
    """The bubble plot of traits by steps, with uncertainty. The threshold is the least probability."""
    caption, note = "The darker a cell, the more probable it is that the trait comes at that step.", ""
    if len(source.traits) <= matrices.MOST_DISCS:
        caption = BUBBLES
        if source.fit and source.summary["uncertainty"]:
            note = f"The rings come from {describe_draws(source.summary['uncertainty'])}."
    note += _simulated(source.summary.get("monte_carlo_error"))
    return _bubbles(source, "ordering", source.matrices.get("sd"), "probability", caption, note)


@register("orderings")
def start_spread(source: Source) -> View | None:
    """How far equally good fits differ. The threshold is the least range."""
    if not source.fit or "start_spread" not in source.matrices:
        return None
    caption = (
        "Several fits explain the data equally well. This is how far they differ in the probability that a trait "
        "comes at a step. Where the range is large, the data cannot settle that probability."
    )
    return _bubbles(source, "start_spread", None, "range", caption)


@register("orderings")
def precedence(source: Source) -> View | None:
    """The race between each two traits on whole paths. The threshold is the precedence of a pair's likelier winner."""
    if not (fit := source.fit):
        return None
    supported = source.square(supported_precedences(fit)) & (len(source.shown) <= MOST_LABELS)
    dots = " A dot marks a precedence whose whole 95% interval lies above one half." if supported.any() else ""
    view = matrices.orders(
        source.square(fit.precedence.values), source.names, "precedence", supported, source.threshold or 0
    )
    return view.described(PRECEDENCE + dots, _simulated(fit.precedence.error))


@register("pathways")
def flux(source: Source) -> View | None:
    """The heaviest paths through the hypercube of the chosen traits. The threshold is an edge's least flux."""
    dynamics, shown, steps = source.dynamics, np.sort(source.shown), source.supported_steps
    if source.fit and len(shown) < len(source.traits):
        dynamics = seen_among(source.fit.dynamics, shown)
        steps = scope_of(source.fit.records.with_traits(shown.tolist())).supported_steps
    if not (edges := heaviest_edges(dynamics) if dynamics else source.edges):
        return None
    return graphs.routes(edges, [source.traits[j] for j in shown], steps, source.threshold, source.compact).described(
        "The commonest routes, read from the left. Each line is a change in one trait, and each dot is the combination "
        "of the changes that lead to it. A line's width is its flux: the share of all paths that take it. The figure "
        "ends where the records end, where its lines hold under a fifth of the paths, or at the edge of the page.",
        _simulated(edges.error),
    )


def _arcs(source: Source, links: list[Any], root: str, caption: str, note: str = "") -> View:
    if len(source.shown) >= MOST_LABELS:
        caption += f" These are the first {MOST_LABELS - 1} traits."
    return graphs.arcs(links, source.shown, source.traits, root, source.compact).described(caption, note)


@register("pathways")
def follows(source: Source) -> View | None:
    """Which trait directly follows which. The threshold is the least probability."""
    if not (matrix := source.dynamics.follows() if source.dynamics else source.follows):
        return None
    weights = np.vstack([source.matrices["ordering"][:, 0], matrix.values])
    least = min(0.05, weights.max() / 2) if source.threshold is None else source.threshold
    links = [(i - 1, j, weights[i, j]) for i, j in np.argwhere((weights >= least) & (weights > 0))]
    caption = (
        "An arrow runs from a trait to one that comes directly after it. The wider the arrow, the more probable that "
        "is, and the faintest are left out. Traits are listed from early to late."
    )
    return _arcs(source, links, "(start)", caption, _simulated(matrix.error))


@register("pathways")
def graph(source: Source) -> View | None:
    """The method's own tree, DAG or network. The threshold is the least size of a weight."""
    if not source.summary.get("graph"):
        return None
    links = [link for link in source.summary["graph"] if abs(link[2]) >= (source.threshold or 0)]
    caption = "In the method's own graph, a trait points to those that it enables or speeds up (blue), or slows (red)."
    return _arcs(source, links, "(root)", caption)


@register("pathways")
def influence(source: Source) -> View | None:
    """The influences of a pairwise model, with a dot on those supported. The threshold is the least size of one."""
    if "influence" not in source.matrices:
        return None
    supported, note = None, "The fit has no intervals for the influences, so none has a dot."
    if "influence_lower" in source.matrices:
        supported = source.square(excludes_zero(source.matrices["influence_lower"], source.matrices["influence_upper"]))
        note = f"That holds for {supported.sum():,} of {supported.size - len(supported):,}." if source.fit else ""
    theta = source.square(source.matrices["influence"])
    return matrices.influence(theta, source.names, supported, source.threshold or 0, source.compact).described(
        "In the pairwise part of the model, the row's trait speeds up (red) or slows down (blue) the column's. A value "
        "of 0.7 doubles the rate, and −0.7 halves it. A dot marks an influence whose 95% interval excludes zero, with "
        "no correction for the number of pairs.",
        note,
    )


@register("data")
def data(source: Source) -> View | None:
    """The records as a heat map, beside their tree. The threshold is the least share of rows that have a trait."""
    if not source.fit:
        return None
    shares = (source.fit.records.observed_states == 1).mean(axis=0)
    if not len(shown := source.shown[shares[source.shown] >= (source.threshold or 0)]):
        return None
    records = source.fit.records.on_first_tree().with_traits(shown.tolist())
    codes, names = trees.record_cells(records)
    changed = "lost" if records.losses else "present"
    caption = f"Each row is a {records.row_noun}. Blue means that the trait is {changed}."
    if (codes == trees.INHERITED_CELL).any():
        caption += " Pale blue means that this was already so in the ancestor."
    if (codes == trees.UNKNOWN_CELL).any():
        caption += " Orange is an unknown value."
    if len(codes) < len(records.observed_states):
        caption += f" Only {len(codes):,} rows are drawn, evenly spread."
    return trees.record_map(codes, names, records.traits, records.tree).described(caption)


def _course(course: curves.Trace | None, caption: str, note: str = "") -> View | None:
    look = curves.dot(BLUE, converged=True)
    return course and View(lambda ax, _: curves.draw_traces(ax, [course], [look]), (5, 3), caption=caption, note=note)


@register("fit")
def trace(source: Source) -> View | None:
    """The fit's progress against time."""
    if not (fit := source.fit):
        return None
    caption = "How well the model explained the data as the fitting went on. The dot is where it stopped."
    course = curves.likelihood_trace(fit.trace, fit.diagnostics.best_possible)
    return _course(course, caption, fit.diagnostics.trace_note)


@register("fit")
def disagreement(source: Source) -> View | None:
    """How far independent chains differ, against time."""
    if not source.fit or source.fit.diagnostics.mixing is None:
        return None
    return _course(curves.disagreement_trace(source.fit.trace), DISAGREEMENT)
