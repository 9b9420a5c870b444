"""HyperHMM: the Baum-Welch (EM) algorithm on the hypercube, as in Moen & Johnston 2023.

Beyond the paper, it can take several starts, and prune edges by Akaike's or the Bayesian information criterion.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from hyperbench.arrays import Array, distinct_rows
from hyperbench.data.clusters import effective_records
from hyperbench.data.records import Records, Snapshots
from hyperbench.inference.baum_welch import BaumWelch, Problem, Solution
from hyperbench.inference.hidden import HYPERHMM, HiddenMethod
from hyperbench.inference.optimum import certificate, maximise_flow
from hyperbench.likelihood.free import FreeLikelihood
from hyperbench.models.dynamics import Chain
from hyperbench.models.rates import Rates
from hyperbench.models.table import Table
from hyperbench.plugins.contracts import Certificate, Context, Estimate


@dataclass(frozen=True)
class Constants:
    """The numbers that decide a result, beside the method's settings."""

    # Starts whose log-likelihoods are this close are equally good. The paper's stopping rule leaves about so much.
    equally_good: float = 0.1
    # The standard deviation of a random start's base log rates.
    start_sd: float = 1.5
    # Pruning tries to close all edges with expected counts under each of these in turn, and then single edges.
    pruning_thresholds: tuple[float, ...] = (1e-6, 1e-3, 0.03, 0.1, 0.3, 0.6, 0.9)
    # The most single edges that it tries, which bounds its time.
    pruning_trials: int = 400


CONSTANTS = Constants()
_SOLVED_STATES = 5000  # up to so many distinct snapshots, the optimum itself is quick to find


def parameter_penalty(criterion: str, records: Records) -> float:
    """What a parameter costs, in units of -2 log-likelihood."""
    return 2.0 if criterion == "aic" else float(np.log(effective_records(records)))


def criteria(log_likelihood: float, n_parameters: int, records: Records) -> dict[str, float]:
    values = {name: parameter_penalty(name, records) * n_parameters - 2 * log_likelihood for name in ("aic", "bic")}
    return {"n_parameters": n_parameters, **values}


def count_parameters(likelihood: FreeLikelihood, structure: Chain | None) -> int:
    """Open edges less one, summed over the states that a record can have left, and any free step weights.

    No other state's probabilities enter the likelihood. `structure` closes the edges where it is zero.
    """
    lattice = likelihood.lattice
    n_steps = likelihood.size - lattice.n_edges
    if likelihood.trellis.lattice_only:
        left = np.diff(lattice.ptr) > 0
        return int(lattice.absent[left].sum(dtype=np.int64) - left.sum())
    if structure is None:
        choices, open_edges = lattice.absent.astype(np.int64), np.ones(lattice.n_edges)
    else:
        rows = structure.next_probabilities(lattice.states()) > 0
        choices, open_edges = rows.sum(axis=1), rows[lattice.src, lattice.traits].astype(float)
    used = likelihood.expected_counts(np.r_[open_edges / 2, np.ones(n_steps)], likelihood.weights()).edges > 0
    return int((choices[np.unique(lattice.src[used])] - 1).sum()) + max(n_steps - 1, 0)


def _without(table: Table, closed: Array) -> Table:
    """Close these edges and all exits, except in a state that would have no way on."""
    lattice = table.lattice
    kept = table.p * ~closed
    totals = np.bincount(lattice.src, kept, lattice.n_states)
    alive = totals > 0
    p = np.where(alive[lattice.src], kept / np.where(alive, totals, 1)[lattice.src], table.p)
    return Table(lattice, p, np.where(alive, 0, table.exits), table.base).observed(table.observation)


def prune(em: BaumWelch, solution: Solution, cost: float) -> Solution:
    """A greedy search: close all edges under rising expected counts, then the lightest one by one."""
    likelihood, weights = em.likelihood, em.likelihood.weights()
    quick = replace(em, tails=False)

    def criterion(candidate: Solution) -> float:
        return cost * count_parameters(likelihood, candidate.table) - 2 * em.log_likelihood(candidate.table, weights)

    def counts(candidate: Solution) -> Array:
        return likelihood.expected_counts(likelihood.x(candidate.table), weights).edges

    best, lowest = solution, criterion(solution)

    def attempt(closed: Array) -> None:
        nonlocal best, lowest
        start = _without(best.table, closed)
        if np.isfinite(em.log_likelihood(start, weights)):
            candidate = quick.solve(Problem(weights, start=start))[0]
            if (value := criterion(candidate)) < lowest - 1e-9:
                best, lowest = candidate, value

    for threshold in CONSTANTS.pruning_thresholds:
        attempt(counts(best) < threshold)
    uses = counts(best)
    for edge in np.flatnonzero(uses)[np.argsort(uses[uses > 0], kind="stable")][: CONSTANTS.pruning_trials]:
        if 0 < best.table.p[edge] < 1:
            attempt(np.arange(len(uses)) == edge)
    return replace(best, iterations=solution.iterations, converged=solution.converged and best.converged)


def estimate_of(solution: Solution, **more: Any) -> Estimate:
    reason = "tolerance" if solution.converged else "max_iterations"
    return Estimate(solution.table, solution.converged, reason, solution.iterations, **more)


class HyperHMM(HiddenMethod):
    """The paper's Baum-Welch: a free probability on every edge of the hypercube."""

    tolerance: float = Field(0.001, ge=0, description="stop when no probability moves by this much")
    max_iterations: int = Field(1000, ge=1, description="stop here, as not converged")
    starts: int = Field(1, ge=1, le=10_000, description="the uniform start, and so many less one at random")
    prune: Literal["none", "aic", "bic"] = Field("none", description="remove edges while this criterion falls")
    states: Literal["auto", "all"] = Field("auto", description="auto: only the states below observed ones")

    citation: ClassVar[str] = HYPERHMM

    def _em(self, records: Records) -> BaumWelch:
        likelihood = self.free_likelihood(records, lattice_only=self.prune == "none", whole_cube=self.states == "all")
        return BaumWelch(likelihood, self.tolerance, self.max_iterations)

    def fit(self, records: Records, context: Context) -> Estimate:
        if self.estimate_errors:
            from hyperbench_methods.pairwise import fit_at_estimated_errors  # a plain fit should not wait for it

            estimate = fit_at_estimated_errors(self, records, context)
            n_parameters = estimate.details["n_parameters"] + 2
            estimate.details.update(criteria(estimate.log_likelihood or 0.0, n_parameters, records))
            return estimate
        em = self._em(records)
        likelihood, weights = em.likelihood, em.likelihood.weights()
        solution, trace = em.solve(Problem(weights), context.threads)
        value, spread, n_good = float(trace.log_likelihood[-1]), None, None
        details: dict[str, Any] = {"n_states": likelihood.lattice.n_states}
        seconds_per_iteration = float(trace.seconds[-1] - trace.seconds[0]) / solution.iterations
        if self.starts > 1:
            solution, value, spread, n_good = self._restart(em, solution, value, context)
        structure: Chain | None = likelihood.base if likelihood.base.rules else None
        if self.prune != "none":
            pruned = prune(em, solution, parameter_penalty(self.prune, records))
            details["edges_kept"] = int(
                np.count_nonzero(pruned.table.p[pruned.table.reach()[likelihood.lattice.src] > 0])
            )
            solution, value, structure = pruned, em.log_likelihood(pruned.table, weights), pruned.table
        details |= criteria(value, count_parameters(likelihood, structure), records)
        proof = None
        only_states = isinstance(records, Snapshots) and not records.shows_order
        if only_states and not likelihood.trellis.hidden and likelihood.base.rules is None:
            lattice, reach = likelihood.lattice, solution.table.reach()
            proof = Certificate(certificate(lattice.ptr, lattice.dst, reach, likelihood.observed_states, weights))
        return estimate_of(
            solution,
            log_likelihood=value,
            trace=trace._asdict(),
            details=details,
            start_spread=spread,
            equally_good_starts=n_good,
            certificate=proof,
            seconds_per_iteration=seconds_per_iteration,
        )

    def best_possible(self, records: Records, estimate: Estimate) -> float:
        """The certificate is only a bound, so solve to the optimum as well where that is quick."""
        loose = estimate.certificate is not None and estimate.certificate.optimality_gap > 0.001
        if not loose or records.clusters is not None or len(distinct_rows(records.states == 1)[0]) > _SOLVED_STATES:
            return np.inf
        optimum = maximise_flow(records.states == 1, 1e-4, 20_000)
        return float(optimum.trace.log_likelihood[-1] + optimum.gap)

    def _restart(
        self, em: BaumWelch, first: Solution, value: float, context: Context
    ) -> tuple[Solution, float, Array, int]:
        """The best fit, its log-likelihood, how far the equally good ones differ, and their number."""
        lattice, weights = em.likelihood.lattice, em.likelihood.weights()
        rng = np.random.default_rng(context.seed)

        def random_start() -> Problem:
            # A random base too, or orderings beyond the data would look settled.
            base = Rates(np.diag(rng.normal(0, CONSTANTS.start_sd, lattice.n_traits)), em.likelihood.base.rules)
            rows = base.next_probabilities(lattice.states()) * rng.exponential(
                size=(lattice.n_states, lattice.n_traits)
            )
            rows /= np.maximum(rows.sum(axis=1, keepdims=True), 1e-300)
            return Problem(weights, start=em.likelihood.table(*lattice.split(rows), base=base))

        by_start = {-1: (value, first.table.ordering().values)}
        better: dict[int, Solution] = {}

        def collect(number: int, solution: Solution) -> None:
            by_start[number] = (em.log_likelihood(solution.table, weights), solution.table.ordering().values)
            if by_start[number][0] > value + CONSTANTS.equally_good:
                better[number] = solution

        em.solve_many((random_start() for _ in range(self.starts - 1)), collect, context.threads)
        best = max(sorted(better), key=lambda number: by_start[number][0], default=-1)
        good = [
            ordering
            for log_likelihood, ordering in by_start.values()
            if log_likelihood >= by_start[best][0] - CONSTANTS.equally_good
        ]
        return better.get(best, first), by_start[best][0], np.ptp(good, axis=0), len(good)

    def refit(
        self,
        records: Records,
        estimate: Estimate,
        resamples: Iterable[Array],
        context: Context,
        collect: Callable[[int, Estimate], None],
    ) -> None:
        if self.prune != "none":
            return HiddenMethod.refit(
                self.model_copy(update={"starts": 1}), records, estimate, resamples, context, collect
            )
        em = self.model_copy(update=estimate.chosen)._em(records)
        problems = (Problem(em.likelihood.weights(chosen)) for chosen in resamples)
        return em.solve_many(problems, lambda n, s: collect(n, estimate_of(s)), context.threads)
