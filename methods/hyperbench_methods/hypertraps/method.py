"""The method's settings, its choice of likelihood, and its result."""

import time
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from hyperbench import memory
from hyperbench.arrays import Array, derive_seed, evenly
from hyperbench.data.records import Records
from hyperbench.errors import TooLarge
from hyperbench.inference.hidden import HiddenMethod
from hyperbench.kernels import lanes
from hyperbench.likelihood.base import RateFamily, Trace
from hyperbench.likelihood.exact import ExactLikelihood
from hyperbench.likelihood.sampled import MOST_SECONDS, SampledLikelihood, sweep_seconds
from hyperbench.models.rates import RateDraws
from hyperbench.plugins.contracts import Context, Estimate, Mixing
from hyperbench_methods.hypertraps.constants import CONSTANTS
from hyperbench_methods.hypertraps.run import AGREED, PAPERS_RULE, Ensemble, Run, Stops, Temper

_DEFAULT_SECONDS = 60.0
_KEPT_BYTES = 4e6
_LEAST_SHARED_COST = 3e4  # a cheaper step is mostly Python, in which threads only wait for each other
_PASSES_A_TRAJECTORY = 50
_SAMPLED_TRACE = "A sampled likelihood is traced from four paths a record, which reads lower as the fit sharpens."
_PATHS_TRACE = "A sampled likelihood is traced together with the records' present paths, so it reads lower."


class HyperTraPS(HiddenMethod):
    """The L² model's posterior by MCMC, on the exact or the path-sampled likelihood."""

    bootstrap: Literal[0] = Field(0, description="always 0: it has a posterior")
    likelihood: Literal["auto", "exact", "sampled"] = Field("auto", description="auto: exact where that is cheap")
    paths: int = Field(2000, ge=1, le=10**9, description="sampled paths for each record, with kernel=gaussian")
    kernel: Literal["auto", "gaussian"] = Field(
        "auto", description="auto: self-tuning Hamiltonian; gaussian: the paper's"
    )
    sigma: float = Field(0.25, gt=0, description="the Gaussian step; the paper has 0.75 for synthetic data")
    ensembles: int = Field(4, ge=2, le=64, description="independent ensembles")
    agreement: float = Field(0.02, ge=0, description="converged needs the ensembles' orderings this close")
    temper: Temper = Field("auto", description="go on with parallel tempering; auto: if walkers stay in separate modes")
    stop: Literal["agreement", "paper"] = Field("agreement", description="paper: stop at the paper's rule too")
    max_seconds: float | None = Field(None, gt=0, description="by default 60, unless max_iterations is set")
    fold_seconds: float | None = Field(None, gt=0, description="for a fold of a cross-validation; by default as above")
    max_iterations: int | None = Field(None, ge=1, description="steps of each ensemble")
    max_edges: float = Field(2e7, gt=0, description="refuse an exact likelihood on more edges than this")

    citation: ClassVar[str] = "Johnston & Williams 2016, Cell Syst 2:101; Greenbury et al. 2020, Cell Syst 10:39"
    time_budget: ClassVar[str] = "max_seconds"

    def _needs_exact(self, records: Records) -> bool:
        """The paper's estimate, which its move uses, is for complete records."""
        return self.kernel == "gaussian" and bool(self.noise or records.n_unknown or self.constraints)

    def thins_relatives(self) -> bool:
        """A weight is a power of a record's likelihood, and a power of the paper's estimate is biased."""
        return self.kernel == "gaussian" and self.likelihood != "exact"

    def skip(self, records: Records) -> str | None:
        if self.likelihood == "sampled" and self._needs_exact(records):
            return "unknown values, error rates and constraints need likelihood=exact or kernel=auto"
        return super().skip(records)

    def remedy(self, records: Records, estimate: Estimate) -> dict[str, Any]:
        return super().remedy(records, estimate) or ({} if self.max_seconds else {"max_seconds": 10 * _DEFAULT_SECONDS})

    def for_warm_up(self) -> Any:
        budget = {"max_iterations": 20, "max_seconds": None, "fold_seconds": None, "paths": 20}
        return (
            super()
            .for_warm_up()
            .model_copy(update=budget | {"temper": "never" if self.temper == "never" else "always"})
        )

    def takes_any_width(self, records: Records) -> bool:
        return self._may_sample(records) and sweep_seconds(records, RateFamily(noise=self.noise)) <= MOST_SECONDS

    def _may_sample(self, records: Records) -> bool:
        return self.likelihood != "exact" and not self._needs_exact(records)

    def _exact(self, records: Records) -> ExactLikelihood | None:
        """None if paths are to be sampled."""
        if self.likelihood == "sampled":
            return None
        optional = self._may_sample(records)
        limited = self.model_copy(update={"max_edges": CONSTANTS.exact_edges}) if optional else self
        try:
            exact = limited.rate_likelihood(records)
        except TooLarge:
            if optional:
                return None
            raise
        memory.require(self.ensembles * exact.workspace_bytes(lanes.WIDTH), "its ensembles")
        return exact

    def _ensemble(self, records: Records, exact: ExactLikelihood | None, seed: int) -> Ensemble:
        rng, gaussian = np.random.default_rng(seed), self.kernel == "gaussian"
        likelihood = exact or SampledLikelihood(records, self.family(records), rng, sum_light=False)
        return Ensemble(likelihood, self.paths, self.sigma if gaussian else None, rng)

    def _step_cost(self, records: Records, exact: ExactLikelihood | None) -> float:
        """About how many rates an ensemble works out in a step."""
        if self.kernel == "gaussian":
            return exact.cost if exact else self.paths * records.states.size
        return _PASSES_A_TRAJECTORY * (exact.cost if exact else records.states.size)

    def fit(self, records: Records, context: Context) -> Estimate:
        begun, n = time.perf_counter(), records.n_traits
        exact, gaussian = self._exact(records), self.kernel == "gaussian"
        ensembles = [self._ensemble(records, exact, derive_seed(context.seed, k)) for k in range(self.ensembles)]
        seconds = (None if context.intervals else self.fold_seconds) or self.max_seconds
        stops = Stops(
            self.agreement,
            seconds or (np.inf if self.max_iterations else _DEFAULT_SECONDS),
            self.max_iterations or np.inf,
            self.stop == "paper",
            may_give_up=not context.intervals,
        )
        run = Run(ensembles, stops, begun, self.temper)
        reason, diagnosis = run.finish(context.threads if self._step_cost(records, exact) > _LEAST_SHARED_COST else 1)
        likelihood, draws = ensembles[0].posterior.likelihood, run.monitor.kept_draws()
        most = int(np.clip(_KEPT_BYTES / draws[0].nbytes, 8, 4000 if n <= CONSTANTS.exact_orderings else 200))
        draws = draws[_thin(len(draws), most)]
        details = run.details() | {"likelihood": "exact" if exact else "sampled"}
        speed, rules = diagnosis.ess / run.seconds, {PAPERS_RULE: run.rule_met is not None}
        return Estimate(
            RateDraws(likelihood.theta(draws), likelihood.family.rules, likelihood.observation(draws)),
            reason == AGREED,
            reason,
            run.steps,
            trace=dict(zip((*Trace._fields, "disagreement"), np.transpose(run.marks), strict=True)),
            details=details,
            orderings=ensembles[0].orderings(draws, max(100, 20_000 // n)) if context.intervals else None,
            influence=likelihood.theta(draws).mean(axis=0),
            mixing=Mixing(diagnosis.disagreement, diagnosis.r_hat, diagnosis.ess, speed, rules),
            trace_note="" if exact else _SAMPLED_TRACE if gaussian else _PATHS_TRACE,
        )


def _thin(n: int, most: int) -> Array:
    """In a shuffled order, since an even stride, here or later, could pick the same walker every time."""
    return np.random.default_rng(0).permutation(n)[evenly(n, most)]
