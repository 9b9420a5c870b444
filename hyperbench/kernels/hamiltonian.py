"""Hamiltonian dynamics inside a box, whose walls reflect. Float arrays are (n,) or (n, WIDTH): see `lanes`."""

from typing import NamedTuple

import numpy as np

from hyperbench.arrays import Array
from hyperbench.kernels.compile import kernel, lean_kernel
from hyperbench.kernels.ladder import Bearings, Ladder, add_rung_force
from hyperbench.kernels.lanes import WIDTH, absolute, fused, if_above, like, load, store
from hyperbench.kernels.pairwise import Emissions, Events, Workspace, evaluate
from hyperbench.kernels.passes import Graph


class Target(NamedTuple):
    """What the walkers move on: the exact likelihood, with these weights of its terms, in the box ±bound.

    spread: (size, size), the inverse of the metric, or empty for the identity, which takes no ladder.
    """

    events: Events
    emissions: Emissions
    graph: Graph
    weights: Array
    work: Workspace
    spread: Array
    bound: float
    ladder: Ladder
    bearings: Bearings


@kernel
def kick_and_drift(x: Array, v: Array, force: Array, kick: float, step: float, bound: float) -> None:
    """v += kick · force, then x += step · v, bouncing off the walls at ±bound."""
    for i in range(len(x)):
        velocity = load(v, i) + kick * load(force, i)
        position = load(x, i) + step * velocity
        outside = absolute(position)
        position = if_above(outside, bound, if_above(position, 0.0, 2 * bound, -2 * bound) - position, position)
        velocity = if_above(outside, bound, 0.0 - velocity, velocity)
        # Past the far wall too: the trajectory has diverged, and infinite energy rejects it.
        store(x, i, if_above(3 * bound, outside, position, 0.0))
        store(v, i, if_above(3 * bound, outside, velocity, np.inf))


@lean_kernel
def multiply_into(v: Array, force: Array, kick: float, spread: Array) -> None:
    """v += kick · spread @ force, for a symmetric `spread`. Four rows at once, so that no sum waits for another."""
    n = len(v)
    for i in range(0, n, 4):
        j, k, m = min(i + 1, n - 1), min(i + 2, n - 1), min(i + 3, n - 1)
        a = b = c = d = like(v, 0.0)
        for column in range(n):
            own = load(force, column)
            a, b = fused(own, spread[i, column], a), fused(own, spread[j, column], b)
            c, d = fused(own, spread[k, column], c), fused(own, spread[m, column], d)
        a, b, c, d = load(v, i) + kick * a, load(v, j) + kick * b, load(v, k) + kick * c, load(v, m) + kick * d
        store(v, i, a)
        store(v, j, b)
        store(v, k, c)
        store(v, m, d)


@lean_kernel
def _drift(x: Array, v: Array, left: float, bound: float, spread: Array) -> None:
    """Move one walker for that long. A wall reflects v in the metric, which changes every entry, so they take turns."""
    for _ in range(4 * len(x)):
        soonest, wall = left, -1
        for i in range(len(x)):
            if abs(x[i] + soonest * v[i]) > bound:
                soonest, wall = max(((bound if v[i] > 0 else -bound) - x[i]) / v[i], 0.0), i
        push = 2 * v[wall] / spread[wall, wall] if wall >= 0 else 0.0
        for i in range(len(x)):
            x[i] = min(max(x[i] + soonest * v[i], -bound), bound)
            v[i] -= push * spread[wall, i]
        if wall < 0:
            return
        left -= soonest
    v[0] = np.nan  # it has diverged, and will be rejected


@kernel
def leapfrog(target: Target, x: Array, v: Array, step: float, n: int) -> None:
    """n steps, in place, for WIDTH walkers. `target.work` ends with the values at the last point."""
    ladder, work, spread, bound = target.ladder, target.work, target.spread, target.bound
    own_x, own_v = np.empty(len(x)), np.empty(len(x))
    for i in range(n + 1):
        evaluate(target.events, target.emissions, target.graph, target.weights, x, work, i == n, True)
        kick = step if 0 < i < n else step / 2
        if not len(spread):
            kick_and_drift(x, v, work.gradient, kick, step if i < n else 0.0, bound)
            continue
        if len(ladder.landmarks):
            add_rung_force(ladder, x, target.bearings, work.gradient)
        multiply_into(v, work.gradient, kick, spread)
        for lane in range(WIDTH if i < n else 0):
            for k in range(len(x)):
                own_x[k], own_v[k] = x[k, lane], v[k, lane]
            _drift(own_x, own_v, step * ladder.pace[0, lane], bound, spread)
            for k in range(len(x)):
                x[k, lane], v[k, lane] = own_x[k], own_v[k]
