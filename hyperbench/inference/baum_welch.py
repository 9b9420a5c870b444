"""Baum-Welch expectation-maximisation for the free hypercube: one traced fit, or many side by side with SIMD."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from hyperbench import memory, progress
from hyperbench.arrays import Array
from hyperbench.kernels import lanes
from hyperbench.kernels.baum_welch import (
    COUNT_SCALE,
    FINISHED,
    QUEUE_SIZE,
    Edges,
    Prior,
    Tails,
    Workspace,
    iterate,
    iterate_snapshots,
    tasks_of,
)
from hyperbench.kernels.lanes import columns
from hyperbench.likelihood.base import Trace
from hyperbench.likelihood.free import FreeLikelihood
from hyperbench.models.table import Table

_EDGE_VISITS_A_CALL = 30_000_000  # a kernel returns this often, so that Ctrl-C is heard
_MOST_LANE_BYTES = 1e9
_TASKS_A_THREAD = 50  # in an iteration. More threads would have no stage wide enough for them
_LEAST_SHARED_BYTES = 20_000  # smaller fits spend most of their time in Python, where threads only wait for each other


@dataclass(frozen=True)
class Problem:
    """Term weights, the strength of the Dirichlet prior, and where to start (by default, at the prior)."""

    weights: Array
    strength: float = 0.0
    start: Table | None = None


@dataclass(frozen=True)
class Solution:
    table: Table
    iterations: int
    converged: bool


@dataclass(frozen=True)
class BaumWelch:
    """The likelihood's base is the start, the centre of the prior and the fate of states with no count.

    `tails` adds each record's unobserved way to the full state to the counts, as the paper does. A trellis with
    only a lattice always has them, and needs a uniform base and no prior.
    """

    likelihood: FreeLikelihood
    tolerance: float
    max_iterations: int
    tails: bool = True

    def log_likelihood(self, table: Table, weights: Array) -> float:
        return self.likelihood.value(self.likelihood.x(table), weights)

    def solve(self, problem: Problem, threads: int = 1) -> tuple[Solution, Trace]:
        """threads: they share the iterations of a large trellis that has only a lattice."""
        begun = time.perf_counter()
        solver = _Solver(self, 1, in_place=problem.start is None and self.likelihood.trellis.lattice_only)
        solver.load(0, problem)
        marks, likelihoods = [(0, time.perf_counter() - begun)], []
        with progress.phase("Iterating", self.max_iterations, at_most=True) as step:
            while not solver.finished():
                trace = np.zeros(min(max(solver.count // 2, 1), 4096))
                likelihoods.append(trace[: solver.advance(trace, threads)] / COUNT_SCALE)
                marks.append((solver.count, time.perf_counter() - begun))
                step(len(likelihoods[-1]))
        solution = solver.take(0, copy=False)
        del solver
        steps = np.arange(solution.iterations + 1)
        values = np.r_[np.concatenate(likelihoods), self.log_likelihood(solution.table, problem.weights)]
        return solution, Trace(steps, np.interp(steps, *np.transpose(marks)), values)

    def solve_many(
        self, problems: Iterable[Problem], collect: Callable[[int, Solution], None], threads: int = 1
    ) -> None:
        """Solve each problem and pass it to `collect` with its number, in no fixed order or thread."""
        trellis = self.likelihood.trellis
        lane_bytes = 8 * ((1 if trellis.lattice_only else 2) * trellis.lattice.n_edges + 4 * trellis.n_nodes)
        width = lanes.WIDTH if lane_bytes * lanes.WIDTH < _MOST_LANE_BYTES else 1
        memory.require(thread_bytes := lane_bytes * (width + 2), "its further fits")
        if lane_bytes < _LEAST_SHARED_BYTES:
            threads = 1
        elif threads > 1:
            threads = int(np.clip(memory.budget() / 2 // thread_bytes, 1, threads))
        waiting: Iterator[tuple[int, Problem]] = enumerate(problems)
        lock, abandoned = threading.Lock(), threading.Event()

        def work() -> None:
            solver = _Solver(self, width)
            numbers: dict[int, int] = {}
            free = list(range(width))
            while not abandoned.is_set():
                for lane in free:
                    with lock:
                        job = next(waiting, None)
                    if job is not None:
                        numbers[lane] = job[0]
                        solver.load(lane, job[1])
                if not numbers:
                    return
                solver.advance(solver.no_trace)
                free = solver.finished()
                for lane in free:
                    collect(numbers.pop(lane), solver.take(lane))

        with ThreadPoolExecutor(threads) as pool:
            helpers = [pool.submit(work) for _ in range(threads - 1)]
            try:
                work()
                for helper in helpers:
                    helper.result()
            finally:
                abandoned.set()


class _Solver:
    """The arrays of one thread. All are allocated here, and none in an iteration.

    `in_place` iterates in the prior's own memory: at L = 24 a copy is 1.3 GB.
    """

    def __init__(self, method: BaumWelch, width: int, in_place: bool = False) -> None:
        self.method, self.in_place = method, in_place
        self.trellis = trellis = method.likelihood.trellis
        lattice, start = trellis.lattice, method.likelihood.base_table()
        self.prior = Prior(start.p, start.exits)
        self.tasks = tasks_of(lattice, trellis.graph.ends) if trellis.lattice_only else None
        if lattice.n_edges > _EDGE_VISITS_A_CALL:  # what follows is a large fit's peak
            memory.give_back()
        n_nodes = 0 if trellis.lattice_only else trellis.n_nodes
        self.work = work = Workspace(
            p=start.p if in_place else lanes.zeros(trellis.n_parameters, width),
            exits=start.exits if in_place else lanes.zeros(lattice.n_states, width),
            weights=lanes.zeros(trellis.n_terms, width),
            f=lanes.zeros(n_nodes, width),
            b=lanes.zeros(n_nodes, width),
            g=lanes.zeros(trellis.n_parameters if n_nodes else 0, width),
            tail=lanes.zeros(lattice.n_states * (2 if trellis.lattice_only else 1), width),
            change=lanes.zeros(1 if self.tasks is None else len(self.tasks), width),
            strength=lanes.zeros(1, width),
        )
        self.by_lane = Workspace(*map(columns, work))
        self.by_lane.p[trellis.stops.stop :] = trellis.error_products(trellis.noise)[:, None]
        self.change = self.by_lane.change[0]
        self.edges = Edges(lattice.ptr, lattice.dst, lattice.absent)
        self.tails = trellis.tails if method.tails else Tails(*(part[:0] for part in trellis.tails))
        self.beyond = [start.base] * width
        self.begun: dict[int, int] = {}  # for each lane that is in use, the count of iterations when it was loaded
        self.limits, self.count = lanes.zeros(1, width), 0
        self.tolerances = columns(self.limits)[0]
        self.tolerances[:] = -1
        self.no_trace = lanes.zeros(0, width)
        visits = trellis.n_parameters + len(trellis.graph.dst) + 1
        self.burst = 1 if trellis.n_stops else 1 + _EDGE_VISITS_A_CALL // visits

    def load(self, lane: int, problem: Problem) -> None:
        start, trellis, work = problem.start, self.trellis, self.by_lane
        if not self.in_place:
            work.p[: trellis.lattice.n_edges, lane], work.exits[:, lane] = (
                (start.p, start.exits) if start else self.prior
            )
        if trellis.n_stops:
            work.p[trellis.stops, lane] = 1 / trellis.n_stops
        work.weights[:, lane] = problem.weights * COUNT_SCALE
        work.strength[0, lane] = problem.strength * COUNT_SCALE
        self.beyond[lane] = (start or self.method.likelihood).base
        self.tolerances[lane], self.change[lane] = self.method.tolerance, np.inf
        self.begun[lane] = self.count

    def _iterate_snapshots(self, tasks: Array, budget: int, trace: Array, threads: int) -> int:
        work, counters = self.work, np.zeros(QUEUE_SIZE, np.int64)
        arrays = self.trellis.graph.ends, work.weights, work.p, work.exits, work.tail, work.change, self.limits, trace
        arguments = *self.edges, *arrays, tasks, budget * len(tasks), counters
        if helpers := min(threads - 1, len(tasks) // _TASKS_A_THREAD):
            with ThreadPoolExecutor(helpers) as pool:
                for _ in range(helpers):
                    pool.submit(iterate_snapshots, *arguments)
                iterate_snapshots(*arguments)
        else:
            iterate_snapshots(*arguments)
        return int(counters[FINISHED]) // len(tasks)

    def advance(self, trace: Array, threads: int = 1) -> int:
        left = self.method.max_iterations - self.count + min(self.begun.values())
        budget = min(left, self.burst, len(trace) or left)
        if self.tasks is None:
            done = iterate(
                self.edges, self.trellis.graph, self.tails, self.work, self.prior, self.limits, budget, trace
            )
        else:
            done = self._iterate_snapshots(self.tasks, budget, trace, threads)
        self.count += done
        if self.trellis.n_stops:
            self._update_step_weights()
        return done

    def _update_step_weights(self) -> None:
        weights = self.by_lane.p[self.trellis.stops]
        uses = weights * self.by_lane.g[self.trellis.stops]
        total = uses.sum(axis=0)
        new = np.divide(uses, total, out=weights.copy(), where=total > 0)
        np.maximum(self.change, np.abs(new - weights).max(axis=0), out=self.change)
        weights[:] = new

    def finished(self) -> list[int]:
        """The lanes that have converged, or run out of iterations."""
        change, tolerance, latest = self.change.tolist(), self.method.tolerance, self.count - self.method.max_iterations
        return [lane for lane, begun in self.begun.items() if change[lane] < tolerance or begun <= latest]

    def take(self, lane: int, copy: bool = True) -> Solution:
        trellis, work = self.trellis, self.by_lane
        p, exits = work.p[: trellis.lattice.n_edges, lane], work.exits[:, lane]
        if copy:
            p, exits = p.copy(), exits.copy()
        table = self.method.likelihood.table(p, exits, work.p[trellis.stops, lane].copy(), self.beyond[lane])
        converged = bool(self.change[lane] < self.tolerances[lane])
        self.tolerances[lane] = -1
        return Solution(table, self.count - self.begun.pop(lane), converged)
