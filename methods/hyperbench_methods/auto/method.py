"""The default method: its settings, and the route that each kind of record takes."""

from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from hyperbench import parallel, progress
from hyperbench.arrays import derive_seed
from hyperbench.data.noise import Noise
from hyperbench.data.records import Phylogeny, Records, Series, Snapshots
from hyperbench.errors import Refusal
from hyperbench.inference.cross_validation import Folds
from hyperbench.inference.posterior import DRAWS, affordable_draws, wanted_draws
from hyperbench.inference.sampled_fits import AnyWidth
from hyperbench.likelihood.base import RateFamily, Sampling
from hyperbench.likelihood.exact import ExactLikelihood
from hyperbench.observation.tree import Root
from hyperbench.plugins.contracts import Context, Estimate, Method
from hyperbench_methods.auto import covariates, sampled
from hyperbench_methods.auto.candidates import CONSTANTS, Candidate, Search, average
from hyperbench_methods.mk.method import Mk
from hyperbench_methods.pairwise import RidgeMethod

# What becomes of each setting when `mk` does the work. `penalty` and `likelihood` are translated.
_PASSED_TO_MK = ("false_positive", "false_negative", "estimate_errors", "constraints", "bootstrap", "draws")
_FOR_TREES = ("clock", "root_state", "chosen_tips")
_UNKNOWN_TO_MK = ("sampling", "strength", "folds", "max_edges")
_PENALTIES_OF_MK = (0.01, 10_000)  # 1 / influence_scale²


class Auto(RidgeMethod, AnyWidth):
    """The default: it averages over step and clock and over penalties, and its intervals keep the doubt."""

    sampling: Literal["auto", "step", "clock"] = Field("auto", description="when snapshots are taken; auto weighs both")
    estimate_errors: bool | None = Field(  # type: ignore[assignment]
        None, description="fit the error rates too; by default only with a tree or losses, and if none is given"
    )
    reversible: bool | None = Field(
        None, description="fit a loss rate for each trait; by default weighed on a tree, and if series show a loss"
    )
    clock: Literal["auto", "strict", "relaxed"] = Field(
        "auto", description="whether the pace varies between a tree's branches; auto weighs both"
    )
    root_state: Root | None = Field(None, description=Mk.model_fields["root_state"].description)
    chosen_tips: bool = Field(True, description=Mk.model_fields["chosen_tips"].description)
    draws: int = DRAWS
    penalty: float | None = Field(None, gt=0, description="ridge on the influences; by default several are weighed")
    strength: float | None = Field(
        None, gt=0, description="prior records that hold a state to the L² model; by default several are weighed"
    )
    folds: int = Field(5, ge=2, le=100, description="of the cross-validation that gives the weights")

    most_exact_cost: ClassVar[float] = 6e5
    takes_covariates: ClassVar[bool] = True

    @property
    def noise(self) -> Noise:
        return Noise(self.false_positive, self.false_negative, bool(self.estimate_errors))

    def _changed(self, name: str) -> bool:
        return bool(getattr(self, name) != type(self).model_fields[name].default)

    def _needs_mk(self, records: Records) -> bool:
        """Reconstructed pairs cannot allow for losses. Nor can a path that only gains, unless errors explain them."""
        if isinstance(records, Series):
            return self.reversible or (not self.noise and records.first_reversal() is not None)
        return isinstance(records, Phylogeny)

    def _mk(self) -> Mk:
        return Mk(
            **{name: getattr(self, name) for name in _PASSED_TO_MK + _FOR_TREES},
            max_iterations=self.max_iterations,
            reversible=self.reversible,
            route=self.likelihood,
            influence_scale=self.penalty and self.penalty**-0.5,
        )

    def skip(self, records: Records) -> str | None:
        """A setting that the records' route cannot honour is refused."""
        if self.bootstrap and self.draws and self._changed("draws"):
            return "`bootstrap` and `draws` both set the number of replicates, so give only one"
        if self.sampling == "clock" and not isinstance(records, Snapshots):
            return f"sampling=clock is for snapshots and partial orders, and these are {records.units}"
        if reason := covariates.refusal(records, self._needs_mk(records)):
            return reason
        if not isinstance(records, Phylogeny) and (given := [name for name in _FOR_TREES if self._changed(name)]):
            return f"`{given[0]}` is for a tree, and these are {records.kind} with no tree"
        if not self._needs_mk(records):
            if self.reversible:
                return f"reversible=true needs a tree or series, and these are {records.kind} with no tree"
            return super().skip(records)
        by_mk = "a tree, or series with losses, is fitted by `mk`"
        if unknown := [f"`{name}`" for name in _UNKNOWN_TO_MK if self._changed(name)]:
            return f"{by_mk}, which has no such setting, so leave out {' and '.join(unknown)}"
        if self.penalty and not _PENALTIES_OF_MK[0] <= self.penalty <= _PENALTIES_OF_MK[1]:
            return f"{by_mk}, which takes a `penalty` from {_PENALTIES_OF_MK[0]} to {_PENALTIES_OF_MK[1]:,}"
        return self._mk().skip(records)

    def for_records(self, records: Records) -> Method:
        return self._mk().for_records(records) if self._needs_mk(records) else self

    def takes_any_width(self, records: Records) -> bool:
        if self._needs_mk(records):
            return self.likelihood != "exact"
        return self.strength is None and super().takes_any_width(records)

    def remedy(self, records: Records, estimate: Estimate) -> dict[str, Any]:
        if not self._needs_mk(records):
            return super().remedy(records, estimate)
        changes = Method.remedy(self, records, estimate) or self._mk().remedy(records, estimate)
        if scale := changes.pop("influence_scale", None):
            changes["penalty"] = round(scale**-2)
        return changes

    def for_warm_up(self) -> Any:
        return super().for_warm_up().model_copy(update={"draws": min(self.draws, 2), "folds": 2, "max_iterations": 3})

    def fit(self, records: Records, context: Context) -> Estimate:
        if self._needs_mk(records):
            return self._mk().fit(records, context)
        ways: list[Sampling] = ["step", "clock"] if isinstance(records, Snapshots) else ["step"]
        ways = ways if self.sampling == "auto" else [self.sampling]
        families = [RateFamily(way, self.noise, self.rules(records)) for way in ways]
        plain = records if records.covariates is None else replace(records, covariates=None)
        with parallel.sharing(context.threads):
            whole, spread = self._fit_whole(plain, families, context)
            return covariates.fit(records, families, whole, spread, self.draws, self.max_iterations, context)

    def _fit_whole(self, records: Records, families: list[RateFamily], context: Context) -> tuple[Estimate, float]:
        """The fit without covariates, and the spread of the influences that it favours."""
        if not self.samples(records, families[-1], self.max_edges):
            return self._fit_exactly(records, families, context)
        if self.strength:
            raise Refusal("the sampled likelihood has no departures, so leave out `strength` or set likelihood=exact")
        estimate = sampled.fit(
            records,
            [self.sampled_likelihood(records, family, context.seed) for family in families],
            self.penalty,
            self.folds,
            self.max_iterations,
            wanted_draws(self, self.draws, context),
            context.seed,
            context.threads,
        )
        return estimate, estimate.chosen["penalty"] ** -0.5

    def _fit_exactly(self, records: Records, families: list[RateFamily], context: Context) -> tuple[Estimate, float]:
        by_step = self.rate_likelihood(records)  # it also refuses records that the constraints rule out
        folds = Folds(records, self.folds, context.seed)

        def fit_candidates(family: RateFamily) -> list[Candidate]:
            likelihood = by_step if family.sampling == "step" else ExactLikelihood(records, family, self.max_edges)
            search = Search(records, folds, self.max_iterations)
            pairwise = search.pairwise(likelihood, self.penalty, derive_seed(context.seed, "starts"))
            step()
            departing = search.with_departures(pairwise, self.strength)
            if self.strength and not departing:
                raise Refusal("with so many traits no state departs from the L² model, so leave out `strength`")
            step()
            return pairwise + departing

        with progress.phase("Fitting the candidates", 2 * len(families)) as step:
            fitted = parallel.map(fit_candidates, families)
        by_sampling = {str(family.sampling): listed for family, listed in zip(families, fitted, strict=True)}
        averaged = average(by_sampling)
        candidates = [candidate for listed in by_sampling.values() for candidate in listed]
        converged = bool(np.concatenate([candidate.converged for candidate in candidates])[averaged.weights > 0].all())
        departs = [candidate.departs for candidate in candidates for _ in candidate.modes]
        # A draw is already a fit to reweighted records, so `bootstrap` only sets how many there are.
        n_draws = self.bootstrap or min(affordable_draws(self.draws, candidate.likelihood) for candidate in candidates)
        seed = derive_seed(context.seed, "draws")
        spreads = [candidate.spreads.influence for candidate in candidates for _ in candidate.modes]
        estimate = Estimate(
            averaged.mixture(),
            converged,
            "tolerance" if converged else "max_iterations",
            max(candidate.iterations for candidate in candidates),
            details={"departure_weight": float(averaged.weights[departs].sum())},
            draws=averaged.draws(n_draws, seed, CONSTANTS.prior_inflation) if n_draws and context.intervals else None,
            influence=averaged.influence(),
        )
        return estimate, float(np.exp(averaged.weights @ np.log(spreads)))
