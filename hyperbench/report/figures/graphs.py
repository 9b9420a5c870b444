"""Three kinds of graph: arrows between traits in a list, a partial order of traits, and routes through the states."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hyperbench.arrays import Array, covering, depths, groups
from hyperbench.report.figures import style
from hyperbench.report.figures.style import BLUE, FAINT, INK, MOST_LABELS, RED, View, letters, short

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.path import Path

    from hyperbench.models.paths import Edges

# A partial order.
_MOST_BOXES, _MOST_ARROWS, _BOX_LETTERS = 40, 60, 18
# Routes.
_ROUTES_INCHES, _COMPACT_ROUTES_INCHES = 9.5, 6.7
_LEAST_FLUX = 0.01
_USUAL_EDGES, _MORE_EDGES = 10, 18  # in a step: more are drawn until they hold half of its flux
_MOST_EDGES = 40  # in a step, if the least flux is given
_LEAST_SHARE, _FEWEST_STEPS = 0.2, 2
_LINE_LETTERS, _POINTS, _WIDEST_POINTS = 16, 7.5, 8
_LETTER, _LINE, _BEND, _WIDEST_BEND, _LEAST_WIDTH = 0.07, 0.125, 0.2, 0.45, 3.8  # inches


def _bezier(corners: Array | Sequence[tuple[float, float]]) -> Path:
    from matplotlib.path import Path

    return Path(corners, [Path.MOVETO, *[Path.CURVE4] * (len(corners) - 1)])


def arcs(links: Iterable[Sequence[float]], order: Array, traits: Sequence[str], root: str, compact: bool) -> View:
    """An arc diagram of links (from, or -1 for the root; to; weight) between traits that are listed in that order.

    Arrows down the list bow to the right, and those up it to the left. Negative weights are red.
    """
    order = order[: MOST_LABELS - 1]
    names, row = [root, *(traits[j] for j in order)], {-1: 0, **{int(j): i + 1 for i, j in enumerate(order)}}
    arrows = [(row[int(i)], row[int(j)], weight) for i, j, weight in links if int(i) in row and int(j) in row]
    arrows = sorted(arrows, key=lambda arrow: abs(arrow[2]))[-4 * len(names) :]
    # Methods weigh their links in different units, so panels do not share this scale.
    heaviest = max([1.0, *(abs(arrow[2]) for arrow in arrows)])

    def draw(ax: Axes, _: float) -> None:
        from matplotlib.patches import FancyArrowPatch

        for start, end, weight in arrows:
            bow = np.sign(end - start) * (0.2 + 1.1 * (abs(end - start) / len(names)) ** 0.7)
            side, size = 0.04 * np.sign(bow), abs(weight) / heaviest
            curve = _bezier([(side, start), (bow, start), (bow, end), (side, end)])
            look = {"color": BLUE if weight > 0 else RED, "lw": 0.4 + 3 * size, "alpha": 0.35 + 0.55 * size**0.5}
            ax.add_patch(FancyArrowPatch(path=curve, arrowstyle="-|>", mutation_scale=7 + 5 * size, **look))
        ax.hlines(range(len(names)), -1, 0, color=FAINT, lw=0.6, zorder=0)
        ax.scatter(np.zeros(len(names)), range(len(names)), s=16, color=INK, zorder=3)
        style.name_ticks(ax.yaxis, names)
        ax.set(xlim=(-1, 1), ylim=(len(names) - 0.5, -0.5), xticks=[])
        ax.tick_params(left=False)
        ax.spines[:].set_visible(False)

    height = max(0.24 * min(len(names), 30), 0.16 * len(names), 1.6)
    return View(draw, (2.6, height + 0.6) if compact else (4, height + 1.1), names)


def _with_waypoints(arrows: Array, depth: Array) -> tuple[list[list[int]], Array]:
    """Each arrow's nodes, and every node's depth. An arrow gets a node of its own in each layer that it passes."""
    waypoints: dict[tuple[int, int], int] = {}
    chains = [
        [i, *(waypoints.setdefault((i, k), len(depth) + len(waypoints)) for k in range(depth[i] + 1, depth[j])), j]
        for i, j in np.argwhere(arrows).tolist()
    ]
    return chains, np.r_[depth, [k for _, k in waypoints]].astype(np.int64)


def _across(chains: list[list[int]], depth: Array, room: Array) -> Array:
    """Each node's place within its layer, by the barycentre heuristic: near its neighbours, so few arrows cross."""
    links = np.zeros((len(depth),) * 2)
    for chain in chains:
        links[chain[:-1], chain[1:]] = 1
    layers, across = groups(depth), np.zeros(len(depth))
    for towards, sweep in ((links.T, layers), (links, layers[::-1]), (links.T, layers)):
        for layer in sweep:
            pull = (towards[layer] @ across + 1e-3 * across[layer]) / (towards[layer].sum(axis=1) + 1e-3)
            order = layer[np.argsort(pull, kind="stable")]
            across[order] = room[order].cumsum() - room[order] / 2 - room[order].sum() / 2
    return np.asarray(across - (across - room / 2).min())


def readable_traits(before: Array) -> Array:
    """The traits with the most orders, as many as leave few enough arrows to follow. Those with none are left out."""
    orders = before.sum(axis=0) + before.sum(axis=1)
    ranked = np.argsort(-orders, kind="stable")[: min(np.count_nonzero(orders), _MOST_BOXES)]
    while covering(before[np.ix_(ranked, ranked)]).sum() > _MOST_ARROWS:
        ranked = ranked[:-1]
    return np.sort(ranked)


def partial_order(before: Array, traits: Sequence[str], dashed: Array) -> View:
    """The Hasse diagram of a boolean matrix, in layers that run to the right, or downwards if that is narrower."""
    labels = [textwrap.fill(short(name), _BOX_LETTERS) or " " for name in traits]
    longest = max(letters(line) for label in labels for line in label.splitlines())
    box = np.array([0.2 + 0.085 * longest, 0.26 + 0.16 * max(label.count("\n") for label in labels)])
    chains, depth = _with_waypoints(covering(before), depths(before))
    n_layers, widest = depth.max() + 1, np.bincount(depth[: len(labels)]).max()
    along, gap = (0, 0.9) if n_layers * (box[0] + 0.9) <= max(widest * box[0], 8) else (1, 0.45)
    room = np.where(np.arange(len(depth)) < len(labels), box[1 - along] + 0.1, 0.12)
    places, half = np.empty((len(depth), 2)), np.eye(2)[along] * box / 2
    places[:, along], places[:, 1 - along] = depth * (box[along] + gap) + half[along], _across(chains, depth, room)
    arrows, bend = [], np.eye(2)[along] * gap / 2
    for chain in chains:
        corners = [places[chain[0]] + half]
        for node in chain[1:]:
            near = places[node] - half
            corners += [corners[-1] + bend, near - bend, near]
            if node != chain[-1]:
                corners += [near, near, near + 2 * half]
        arrows.append(corners)
    width, height = (places[: len(labels)] + box / 2).max(axis=0).clip(places.max(axis=0)) + 0.05

    def draw(ax: Axes, _: float) -> None:
        from matplotlib.patches import FancyArrowPatch, Rectangle

        for arrow, chain in zip(arrows, chains, strict=True):
            patch = FancyArrowPatch(
                path=_bezier(arrow), arrowstyle="-|>", mutation_scale=9, color=INK, lw=0.8, alpha=0.75
            )
            patch.set_linestyle("--" if dashed[chain[0], chain[-1]] else "-")
            ax.add_patch(patch)
        for label, place in zip(labels, places, strict=False):  # the waypoints come last, and have no box
            ax.add_patch(Rectangle(place - box / 2, *box, fc="#eaf1f9", ec=BLUE, lw=0.8))
            ax.text(place[0], place[1], label, ha="center", va="center", parse_math=False)
        ax.set(xlim=(-0.05, width), ylim=(height, -0.05))
        ax.set_axis_off()

    return View(draw, (width + 0.3, height + 0.3))


class _Edge(NamedTuple):
    """It runs from the height of its source, through its label's, to that of its target."""

    source: float
    row: float
    target: float
    label: str
    flux: float


class _Routes(NamedTuple):
    """Each step's edges, and the x of the states between steps. Lengths are in inches."""

    steps: list[list[_Edge]]
    x: Array
    bend: float
    height: float


def _onward(edges: Edges, here: Array, reached: dict[bytes, float], least: float | None) -> list[int]:
    """The heaviest of a step's edges that go on from the states already drawn."""
    here = here[np.argsort(-edges.flux[here], kind="stable")]
    onward = [e for e in here.tolist() if edges.states[e].tobytes() in reached and edges.flux[e] > 0]
    if least is not None:
        return [e for e in onward if edges.flux[e] >= least][:_MOST_EDGES]
    to_half = int(np.searchsorted(edges.flux[onward].cumsum(), 0.5)) + 1
    onward = onward[: min(max(to_half, _USUAL_EDGES), _MORE_EDGES)]
    return [e for e in onward if edges.flux[e] >= min(_LEAST_FLUX, edges.flux[onward[0]] / 4)]


def _placed(
    edges: Edges, chosen: list[int], reached: dict[bytes, float], labels: Sequence[str], row: float
) -> tuple[list[_Edge], dict[bytes, float]]:
    """Each edge has a row of its own, so no labels touch, and those that meet in a state lie together."""
    into: dict[bytes, list[int]] = {}
    for e in chosen:
        into.setdefault((edges.states[e] | (np.arange(len(labels)) == edges.traits[e])).tobytes(), []).append(e)
    source = {e: reached[edges.states[e].tobytes()] for e in chosen}
    placed: list[_Edge] = []
    targets = {}
    for state, meeting in sorted(into.items(), key=lambda item: float(np.mean([source[e] for e in item[1]]))):
        rows = (len(placed) + np.arange(len(meeting)) - (len(chosen) - 1) / 2) * row
        targets[state] = float(rows.mean())
        for e, y in zip(sorted(meeting, key=source.__getitem__), rows.tolist(), strict=True):
            placed.append(_Edge(source[e], y, targets[state], labels[edges.traits[e]], float(edges.flux[e])))
    return placed, targets


def _step_inches(step: list[_Edge]) -> float:
    return 2 * _BEND + 0.05 + _LETTER * max(letters(line) for edge in step for line in edge.label.split("\n"))


def _route_steps(
    edges: Edges, labels: Sequence[str], row: float, most_steps: int, least: float | None
) -> Iterator[list[_Edge]]:
    reached, taken = {np.zeros(len(labels), np.bool_).tobytes(): 0.0}, edges.states.sum(axis=1)
    for step in range(most_steps):
        chosen = _onward(edges, np.flatnonzero(taken == step), reached, least)
        if not chosen or (step >= _FEWEST_STEPS and least is None and edges.flux[chosen].sum() < _LEAST_SHARE):
            return
        placed, reached = _placed(edges, chosen, reached, labels, row)
        yield placed


def _lay_out_routes(offered: Iterable[list[_Edge]], row: float, most_inches: float) -> _Routes:
    """As many of the steps as there is room for."""
    steps: list[list[_Edge]] = []
    x = [0.0]
    for step in offered:
        if len(steps) >= _FEWEST_STEPS and x[-1] + _step_inches(step) > most_inches:
            break
        steps.append(step)
        x.append(x[-1] + _step_inches(step))
    more = float(np.clip((most_inches - x[-1]) / 2 / max(len(steps), 1), 0, _WIDEST_BEND - _BEND))
    return _Routes(steps, x + 2 * more * np.arange(len(x)), _BEND + more, row * max([2, *map(len, steps)]))


def _line(edge: _Edge, left: float, right: float, bend: float) -> Path:
    """The curve of an edge, with a gap for its label."""
    from matplotlib.path import Path

    half = (0.05 + _LETTER * max(map(letters, edge.label.split("\n")))) / 2
    middle, corners = (left + right) / 2, []
    for end, y, side in ((left, edge.source, -1), (right, edge.target, 1)):
        turn = end - side * bend / 2
        corners += [(end, y), (turn, y), (turn, edge.row), (end - side * bend, edge.row)]
        corners.append((middle + side * half, edge.row))
    return Path(corners, [Path.MOVETO, *[Path.CURVE4] * 3, Path.LINETO] * 2)


def _line_width(flux: float, heaviest: float) -> float:
    return max(_WIDEST_POINTS * flux / heaviest, 0.3)


def _draw_routes(ax: Axes, routes: _Routes, heaviest: float) -> None:
    from matplotlib.collections import PathCollection

    middles = (routes.x[:-1] + routes.x[1:]) / 2
    edges = [(k, edge) for k, step in enumerate(routes.steps) for edge in step]
    lines = [_line(edge, routes.x[k], routes.x[k + 1], routes.bend) for k, edge in edges]
    widths = [_line_width(edge.flux, heaviest) for _, edge in edges]
    ax.add_collection(PathCollection(lines, facecolors="none", edgecolors=BLUE, linewidths=widths, alpha=0.7))
    for k, edge in edges:
        words = ax.text(middles[k], edge.row, edge.label, ha="center", va="center", size=_POINTS, parse_math=False)
        words.set_in_layout(False)
    states = sorted({(0.0, 0.0), *((routes.x[k + 1], edge.target) for k, edge in edges)})
    ax.plot(*np.array(states).T, "o", ms=3.5, color=INK)
    shares = [f"{k + 1}\n{sum(edge.flux for edge in step):.0%}" for k, step in enumerate(routes.steps)]
    ax.set_xticks(middles, shares, size=8)
    ax.set(xlim=(-0.08, routes.x[-1] + 0.08), ylim=(routes.height / 2 + 0.03, -routes.height / 2 - 0.03), yticks=[])
    ax.set_xlabel("step, and the share of paths that is drawn")
    ax.spines[["left", "top", "right"]].set_visible(False)


def _flux_key(ax: Axes, heaviest: float) -> None:
    from matplotlib.lines import Line2D

    fluxes = style.key_values(heaviest)
    widths = [_line_width(flux, heaviest) for flux in fluxes]
    handles = [Line2D([], [], color=BLUE, alpha=0.7, lw=width, solid_capstyle="butt") for width in widths]
    labels = [f"{flux:g}" for flux in fluxes]
    ax.legend(handles, labels, title="flux", fontsize=8, loc="center left", bbox_to_anchor=(1, 0.5))


def routes(edges: Edges, traits: Sequence[str], most_steps: int, least: float | None, compact: bool) -> View:
    """The heaviest routes through the hypercube of states, from left to right.

    least: the lightest edge to draw. By default the figure ends where its edges hold too few of the paths.
    """
    labels = [textwrap.fill(short(name), _LINE_LETTERS) for name in traits]
    row = 0.09 + _LINE * (1 + max(label.count("\n") for label in labels))
    steps = _route_steps(edges, labels, row, most_steps, least)
    full = _lay_out_routes(steps, row, _COMPACT_ROUTES_INCHES if compact else _ROUTES_INCHES)
    width = max(float(full.x[-1]) + 0.4, _LEAST_WIDTH)

    def draw(ax: Axes, heaviest: float) -> None:
        inches = style.inches_of(ax)[0]
        fits = compact or inches > 0.75 * width  # a user's narrow Axes gets fewer steps
        _draw_routes(ax, full if fits else _lay_out_routes(full.steps, row, inches), heaviest)

    heaviest = max((edge.flux for step in full.steps for edge in step), default=1.0)
    return View(draw, (width, max(full.height + 0.85, 1.8)), key=_flux_key, scale=heaviest)
