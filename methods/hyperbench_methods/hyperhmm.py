"""HyperHMM: Baum-Welch on the hypercube, exactly as in the paper."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from hyperbench.arrays import Array
from hyperbench.cube.dynamics import Dynamics
from hyperbench.cube.em import EM, Problem, Solution, Trace
from hyperbench.cube.optimum import certificate
from hyperbench.cube.rates import Rates
from hyperbench.cube.table import Table
from hyperbench.data.records import Records
from hyperbench.plugins.contracts import Context, Estimate
from hyperbench_methods import selection
from hyperbench_methods.hidden import HYPERHMM, HiddenMethod
from hyperbench_methods.pairwise import fit_at_estimated_errors

EQUALLY_GOOD = 0.1  # nats: about what the paper's stopping rule leaves behind


def trace_columns(trace: Trace) -> dict[str, Array]:
    return {"iteration": trace.iterations, "seconds": trace.seconds, "log_likelihood": trace.log_likelihoods}


def estimate_of(solution: Solution, hidden: bool, **more: Any) -> Estimate:
    reason = "tolerance" if solution.converged else "max_iterations"
    bases = solution.bases if hidden else None
    return Estimate(solution.table, solution.converged, reason, solution.iterations, bases=bases, **more)


class HyperHMM(HiddenMethod):
    """The paper's Baum-Welch: a free probability on every edge of the hypercube."""

    tolerance: float = Field(0.001, ge=0, description="stop when no probability moves by this much")
    max_iterations: int = Field(1000, ge=1, description="stop here, as not converged")
    starts: int = Field(1, ge=1, le=10_000, description="the uniform start, and so many less one at random")
    prune: Literal["none", "aic", "bic"] = Field("none", description="remove edges while this criterion falls")
    states: Literal["auto", "all"] = Field("auto", description="auto: only the states below observed ones")

    citation: ClassVar[str] = HYPERHMM

    def _em(self, records: Records) -> EM:
        trellis, base = self.compile(records, bare=self.prune == "none", whole_cube=self.states == "all")
        return EM(trellis, base, self.tolerance, self.max_iterations)

    def fit(self, records: Records, context: Context) -> Estimate:
        if self.estimate_errors:
            estimate = fit_at_estimated_errors(self, records, context)
            n_parameters = estimate.details["n_parameters"] + 2
            estimate.details.update(selection.criteria(estimate.log_likelihood or 0.0, n_parameters, records))
            return estimate
        em = self._em(records)
        trellis, weights = em.trellis, em.trellis.weights()
        solution, trace = em.solve(Problem(weights))
        value, spread = float(trace.log_likelihoods[-1]), None
        details: dict[str, Any] = {
            "n_states": trellis.lattice.n_states,
            "seconds_per_iteration": float(trace.seconds[-1] - trace.seconds[0]) / solution.iterations,
        }
        if self.starts > 1:
            solution, value, spread, details["equally_good_starts"] = self._restart(em, solution, value, context)
        structure: Dynamics | None = em.base if em.base.rules else None
        if self.prune != "none":
            pruned = selection.prune(em, solution, selection.price(self.prune, records))
            details["edges_kept"] = int(np.count_nonzero(pruned.table.p[pruned.table.reach()[trellis.lattice.src] > 0]))
            solution, value, structure = pruned, em.log_likelihood(pruned, weights), pruned.table
        n_step_weights = records.n_traits * (trellis.hidden and records.kind == "snapshots")
        n_parameters = selection.count_parameters(trellis, structure) + n_step_weights
        details |= selection.criteria(value, n_parameters, records) | self.error_details(solution.bases)
        if records.kind == "snapshots" and not trellis.hidden and em.base.rules is None:
            lattice = trellis.lattice
            observed = trellis.ends if trellis.bare else trellis.seen[np.argsort(trellis.dst[trellis.seen[:, 0]]), 2]
            details["optimality_gap"] = certificate(lattice.ptr, lattice.dst, solution.table.reach(), observed, weights)
        return estimate_of(
            solution,
            trellis.hidden,
            log_likelihood=value,
            trace=trace_columns(trace),
            details=details,
            start_spread=spread,
        )

    def _restart(self, em: EM, first: Solution, value: float, context: Context) -> tuple[Solution, float, Array, int]:
        """The best fit, its log-likelihood, how far the equally good ones differ, and their number."""
        lattice, weights = em.trellis.lattice, em.trellis.weights()
        rng = np.random.default_rng(context.seed)

        def random_start() -> Problem:
            # A random base too, or orderings beyond the data would look settled.
            base = Rates(np.diag(rng.normal(0, 1.5, lattice.n_traits)), em.base.rules)
            rows = base.next_probabilities(lattice.states()) * rng.exponential(
                size=(lattice.n_states, lattice.n_traits)
            )
            rows /= np.maximum(rows.sum(axis=1, keepdims=True), 1e-300)
            return Problem(weights, start=Table(lattice, *lattice.split(rows), base))

        found = {-1: (value, first.table.ordering().values)}
        better: dict[int, Solution] = {}

        def collect(number: int, solution: Solution) -> None:
            found[number] = (em.log_likelihood(solution, weights), solution.table.ordering().values)
            if found[number][0] > value + EQUALLY_GOOD:
                better[number] = solution

        em.solve_many((random_start() for _ in range(self.starts - 1)), collect, context.threads)
        best = max(sorted(better), key=lambda number: found[number][0], default=-1)
        good = [ordering for each, ordering in found.values() if each >= found[best][0] - EQUALLY_GOOD]
        return better.get(best, first), found[best][0], np.ptp(good, axis=0), len(good)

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
        problems = (Problem(em.trellis.weights(chosen)) for chosen in resamples)
        return em.solve_many(problems, lambda n, s: collect(n, estimate_of(s, em.trellis.hidden)), context.threads)
