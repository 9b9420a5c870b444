"""Expectation-maximisation on a trellis: one traced fit, or many side by side in vector lanes."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from hyperbench import memory
from hyperbench.arrays import Array
from hyperbench.cube import lanes, passes
from hyperbench.cube.lanes import columns
from hyperbench.cube.observation import factor_values, updated_bases
from hyperbench.cube.rates import Rates
from hyperbench.cube.table import Table
from hyperbench.cube.trellis import Trellis

_EDGE_VISITS_A_CALL = 30_000_000  # a kernel returns this often, so that Ctrl-C is heard
_MOST_LANE_BYTES = 1e9


@dataclass(frozen=True)
class Problem:
    """Term weights, the strength of the Dirichlet prior, and where to start (by default, at the prior)."""

    weights: Array
    strength: float = 0.0
    start: Table | None = None


@dataclass(frozen=True)
class Solution:
    table: Table
    bases: Array
    iterations: int
    converged: bool


@dataclass(frozen=True)
class Trace:
    """The log-likelihood after so many iterations and seconds."""

    iterations: Array
    seconds: Array
    log_likelihoods: Array


@dataclass(frozen=True)
class EM:
    """`base` is the start, the centre of the prior and the fate of states with no count.

    `tails` adds each record's unobserved way to the full state to the counts, as the paper does. A bare
    trellis always has them, and needs a uniform base and no prior.
    """

    trellis: Trellis
    base: Rates
    tolerance: float
    max_iterations: int
    tails: bool = True

    def centre(self) -> tuple[Array, Array]:
        """The base's probabilities on the lattice: of each edge, and of any exit."""
        lattice = self.trellis.lattice
        if not self.base.is_uniform:
            return lattice.split(self.base.next_probabilities(lattice.states()))
        degrees, each = np.diff(lattice.ptr), 1 / np.maximum(lattice.absent, 1)
        return np.repeat(each, degrees), each * (lattice.absent - degrees)

    def log_likelihood(self, solution: Solution, weights: Array) -> float:
        trellis, p = self.trellis, solution.table.p
        likelihoods = trellis.forward(p if trellis.bare else trellis.parameters(p, solution.bases))
        with np.errstate(divide="ignore"):
            return float(weights[weights > 0] @ np.log(likelihoods[trellis.ends][weights > 0]))

    def solve(self, problem: Problem) -> tuple[Solution, Trace]:
        begun = time.perf_counter()
        solver = _Solver(self, 1, adopt=problem.start is None)
        solver.load(0, problem)
        marks, likelihoods = [(0, time.perf_counter() - begun)], []
        while not solver.finished()[0]:
            trace = np.zeros(min(max(int(solver.iterations[0]) // 2, 1), 4096))
            likelihoods.append(trace[: solver.advance(trace)] / passes.COUNT_SCALE)
            marks.append((int(solver.iterations[0]), time.perf_counter() - begun))
        solution = solver.take(0, copy=False)
        del solver
        steps = np.arange(solution.iterations + 1)
        values = np.r_[np.concatenate(likelihoods), self.log_likelihood(solution, problem.weights)]
        return solution, Trace(steps, np.interp(steps, *np.transpose(marks)), values)

    def solve_many(
        self, problems: Iterable[Problem], collect: Callable[[int, Solution], None], threads: int = 1
    ) -> None:
        """Solve each problem and pass it to `collect` with its number, in no fixed order or thread."""
        lattice = self.trellis.lattice
        lane_bytes = 8 * ((1 if self.trellis.bare else 2) * lattice.n_edges + 4 * self.trellis.n_nodes)
        width = lanes.WIDTH if lane_bytes * lanes.WIDTH < _MOST_LANE_BYTES else 1
        memory.require(lane_bytes * (width + 2) * threads, f"its fits on {threads} threads")
        queue: Iterator[tuple[int, Problem]] = enumerate(problems)
        lock, abandoned = threading.Lock(), threading.Event()

        def work() -> None:
            solver = _Solver(self, width)
            numbers: dict[int, int] = {}
            free = list(range(width))
            while not abandoned.is_set():
                for lane in free:
                    with lock:
                        job = next(queue, None)
                    if job is not None:
                        numbers[lane] = job[0]
                        solver.load(lane, job[1])
                if not numbers:
                    return
                solver.advance(solver.no_trace)
                free = np.flatnonzero(solver.finished()).tolist()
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
    """The arrays of one thread. All are allocated here, and none in an iteration."""

    def __init__(self, em: EM, width: int, adopt: bool = False) -> None:
        self.em, trellis = em, em.trellis
        lattice, bare = trellis.lattice, trellis.bare
        self.centre = em.centre()
        self.adopted = adopt and bare  # iterate in the start's own memory: at L = 24 a copy is 1.3 GB
        n_parameters = lattice.n_edges + len(trellis.exponents)
        sizes = (
            (0, 0, 0, 2 * lattice.n_states)
            if bare
            else (trellis.n_nodes, trellis.n_nodes, n_parameters, lattice.n_states)
        )
        own = self.centre if self.adopted else [lanes.zeros(n, width) for n in (n_parameters, lattice.n_states)]
        self.work = (*own, *(lanes.zeros(n, width) for n in (len(trellis.ends), *sizes, 1, 1)))
        self.p, self.exits, self.weights, _, _, self.g, _, change, strength = map(columns, self.work)
        self.change, self.strength = change[0], strength[0]
        self.graphs = (lattice.ptr, lattice.dst, lattice.absent), trellis.circuit(em.tails)
        self.first_bases = trellis.noise.bases(lattice.n_traits)
        self.first_factors = factor_values(trellis.exponents, self.first_bases[:, None])[:, 0]
        self.bases = np.tile(self.first_bases[:, None], width)
        self.beyond = [em.base] * width
        self.tolerances, self.iterations = np.full(width, -1.0), np.zeros(width, np.int64)
        self.active = np.zeros(width, np.bool_)
        self.no_trace = lanes.zeros(0, width)
        self.burst = 1 if trellis.hidden else 1 + _EDGE_VISITS_A_CALL // (n_parameters + len(trellis.dst) + 1)

    def load(self, lane: int, problem: Problem) -> None:
        start, n_edges = problem.start, len(self.centre[0])
        if not self.adopted:
            self.p[:n_edges, lane], self.exits[:, lane] = (start.p, start.exits) if start else self.centre
        self.p[n_edges:, lane], self.bases[:, lane] = self.first_factors, self.first_bases
        self.weights[:, lane] = problem.weights * passes.COUNT_SCALE
        self.strength[lane] = problem.strength * passes.COUNT_SCALE
        self.beyond[lane] = start.base if start else self.em.base
        self.tolerances[lane], self.change[lane] = self.em.tolerance, np.inf
        self.iterations[lane], self.active[lane] = 0, True

    def advance(self, trace: Array) -> int:
        left = self.em.max_iterations - int(self.iterations[self.active].max())
        budget = min(left, self.burst, len(trace) or left)
        done = passes.iterate(*self.graphs, self.work, self.centre, self.tolerances, budget, trace)
        self.iterations += done
        trellis, factors = self.em.trellis, slice(len(self.centre[0]), None)
        if trellis.hidden:
            new = updated_bases(trellis.exponents, self.p[factors] * self.g[factors], self.bases)
            np.maximum(self.change, np.abs(new - self.bases).max(axis=0), out=self.change)
            self.bases, self.p[factors] = new, factor_values(trellis.exponents, new)
        return done

    def finished(self) -> Array:
        out_of_budget = self.iterations >= self.em.max_iterations
        return np.asarray(self.active & ((self.change < self.tolerances) | out_of_budget))

    def take(self, lane: int, copy: bool = True) -> Solution:
        p, exits = self.p[: len(self.centre[0]), lane], self.exits[:, lane]
        table = Table(self.em.trellis.lattice, *((p.copy(), exits.copy()) if copy else (p, exits)), self.beyond[lane])
        converged = bool(self.change[lane] < self.tolerances[lane])
        self.tolerances[lane], self.active[lane] = -1, False
        return Solution(table, self.bases[:, lane].copy(), int(self.iterations[lane]), converged)
