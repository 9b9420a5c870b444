"""The gradient optimiser: L-BFGS (Liu & Nocedal 1989, Math Program 45:503) with a backtracking line search.

It runs many smooth problems side by side, so that one SIMD pass evaluates several of their likelihoods.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hyperbench import parallel
from hyperbench.arrays import Array
from hyperbench.kernels.compile import kernel
from hyperbench.likelihood.base import Trace

# From (n, size) points and the numbers of their problems: (n,) values and (n, size) gradients.
Objective = Callable[[Array, Array], tuple[Array, Array]]
_MEMORY = 10  # pairs of a move and the change of gradient along it
_LONGEST_MOVE = 2.0  # in any parameter, since they are logarithms
_SHORTEST_STEP = 1e-8


@dataclass(frozen=True)
class Minimum:
    """Where one search ended, and why."""

    x: Array
    value: float
    iterations: int
    converged: bool
    reason: str


class Minima(NamedTuple):
    """A row for each problem. `iterations` is that of the slowest."""

    x: Array
    values: Array
    converged: Array
    iterations: int


def stop_reason(converged: bool, out_of_iterations: bool) -> str:
    return "tolerance" if converged else "max_iterations" if out_of_iterations else "line search failed"


class Recorder:
    """The log-likelihood at each evaluation that lowered the objective, for a fit's trace."""

    def __init__(self) -> None:
        self.begun, self.lowest = time.perf_counter(), np.inf
        self.marks: list[tuple[int, float, float]] = []

    def note(self, objective: float, log_likelihood: float) -> None:
        if objective < self.lowest:
            self.lowest = objective
            self.marks.append((len(self.marks), time.perf_counter() - self.begun, log_likelihood))

    def columns(self) -> dict[str, Array]:
        return Trace(*np.transpose(self.marks))._asdict() if self.marks else {}


class _State(NamedTuple):
    """Of every problem. All but x are in preconditioned units. The last `_MEMORY` moves lie in a ring."""

    x: Array  # (problems, size)
    values: Array  # (problems,)
    gradients: Array  # (problems, size)
    directions: Array  # (problems, size)
    steps: Array  # (problems,): the share of its direction that the next trial goes
    converged: Array  # (problems,)
    moves: Array  # (problems, _MEMORY, size)
    changes: Array  # (problems, _MEMORY, size): of the gradient along each move
    curvatures: Array  # (problems, _MEMORY): move · change
    n_moves: Array  # (problems,): how many were ever put in the ring


def minimise_many(
    objective: Objective, start: Array, preconditioners: Sequence[Array], tolerance: float, max_iterations: int
) -> Minima:
    """Minimise from each row of `start`. An iteration evaluates each unfinished problem once.

    preconditioners: for each problem P, (size, size) or its (size,) diagonal, such that Pᵀ P is near its inverse
        Hessian. Neighbours that have the same array share its products.
    tolerance: a problem has converged once its last and its next step each gain less than this.
    """
    (n, size), active, iteration = start.shape, np.arange(len(start)), 0
    firsts = [k for k in range(n) if not k or preconditioners[k] is not preconditioners[k - 1]]

    def times(vectors: Array, transposed: bool) -> Array:
        """Each active problem's row times its P, in place."""
        for k, (begin, end) in zip(firsts, pairwise(active.searchsorted([*firsts, n]).tolist()), strict=True):
            if begin < end:
                rows, matrix = vectors[begin:end], preconditioners[k].T if transposed else preconditioners[k]
                rows[:] = rows.astype(matrix.dtype, copy=False) @ matrix if matrix.ndim == 2 else rows * matrix
        return vectors

    values, gradients = objective(start, active)
    gradients = times(gradients, True)
    ring = np.zeros((n, _MEMORY, size)), np.zeros((n, _MEMORY, size)), np.zeros((n, _MEMORY)), np.zeros(n, np.int64)
    state = _State(start.copy(), values, gradients, -gradients, np.ones(n), np.zeros(n, np.bool_), *ring)
    with np.errstate(invalid="ignore"):  # a trial whose gradient is not finite is rejected
        while len(active) and iteration < max_iterations:
            parallel.checkpoint()
            iteration += 1
            trials = _trials(state, active, times(state.directions[active], False))
            values, gradients = objective(trials, active)
            active = active[_advance(state, active, trials, values, times(gradients, True), tolerance)]
    return Minima(state.x, state.values, state.converged, iteration)


@kernel
def _dot(a: Array, b: Array) -> float:
    """In four sums, which the processor overlaps."""
    one = two = three = four = 0.0
    whole = len(a) - len(a) % 4
    for i in range(0, whole, 4):
        one, two = one + a[i] * b[i], two + a[i + 1] * b[i + 1]
        three, four = three + a[i + 2] * b[i + 2], four + a[i + 3] * b[i + 3]
    for i in range(whole, len(a)):
        one += a[i] * b[i]
    return one + two + three + four


@kernel
def _add(total: Array, factor: float, other: Array) -> None:
    for i in range(len(total)):
        total[i] += factor * other[i]


@kernel
def _trials(state: _State, active: Array, moves: Array) -> Array:
    """Turn each active problem's full move, (active, size), into the next point to try, in place."""
    for row in range(len(active)):
        k, move, longest = active[row], moves[row], 1e-300
        for i in range(len(move)):
            longest = max(longest, abs(move[i]))
        step = state.steps[k] = min(state.steps[k], _LONGEST_MOVE / longest)
        for i in range(len(move)):
            move[i] = state.x[k, i] + step * move[i]
    return moves


@kernel
def _advance(state: _State, active: Array, trials: Array, values: Array, gradients: Array, tolerance: float) -> Array:
    """Accept each trial that meets Armijo's condition, and shorten the other steps. Returns which problems go on."""
    unfinished = np.empty(len(active), np.bool_)
    for row in range(len(active)):
        k, step = active[row], state.steps[active[row]]
        promised, gain = -step * _dot(state.directions[k], state.gradients[k]), state.values[k] - values[row]
        if gain >= 1e-4 * promised and _dot(gradients[row], gradients[row]) < np.inf:
            for i in range(trials.shape[1]):
                state.x[k, i] = trials[row, i]
            next_gain = _next_direction(state, k, gradients[row])
            state.values[k], state.steps[k] = values[row], 1.0
            state.converged[k] = gain < tolerance and next_gain < tolerance
        else:
            state.steps[k] = 0.3 * step
            # A step that promises less than rounding cannot be seen to gain.
            state.converged[k] = promised < 1e-3 * tolerance and step > _SHORTEST_STEP
        unfinished[row] = not state.converged[k] and state.steps[k] > _SHORTEST_STEP
    return unfinished


@kernel
def _next_direction(state: _State, k: int, gradient: Array) -> float:
    """Note problem k's move, and set its direction by the two-loop recursion. Returns the gain that this promises."""
    step, previous, direction = state.steps[k], state.gradients[k], state.directions[k]
    moves, changes, curvatures, shares = state.moves[k], state.changes[k], state.curvatures[k], np.empty(_MEMORY)
    curvature = step * (_dot(direction, gradient) - _dot(direction, previous))
    if curvature > 0:
        at = state.n_moves[k] % _MEMORY
        for i in range(len(gradient)):
            moves[at, i], changes[at, i] = step * direction[i], gradient[i] - previous[i]
        curvatures[at] = curvature
        state.n_moves[k] += 1
    for i in range(len(gradient)):
        previous[i], direction[i] = gradient[i], -gradient[i]
    newest = state.n_moves[k] - 1
    oldest = max(newest + 1 - _MEMORY, 0)
    for number in range(newest, oldest - 1, -1):
        at = number % _MEMORY
        shares[at] = _dot(moves[at], direction) / curvatures[at]
        _add(direction, -shares[at], changes[at])
    if newest >= 0:
        at = newest % _MEMORY
        _add(direction, curvatures[at] / _dot(changes[at], changes[at]) - 1, direction)
    for number in range(oldest, newest + 1):
        at = number % _MEMORY
        _add(direction, shares[at] - _dot(changes[at], direction) / curvatures[at], moves[at])
    return -_dot(direction, gradient) / 2
