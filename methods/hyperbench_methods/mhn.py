"""Mutual hazard networks: the L² rates in continuous time, observed at a random moment."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np
import scipy
from pydantic import Field

from hyperbench.arrays import Array
from hyperbench.data.clusters import effective_records
from hyperbench.data.records import Kind, Records
from hyperbench.inference.cross_validation import Folds, choose, choose_within_one_standard_error, fold_scores
from hyperbench.inference.optimise import Minimum, Recorder, stop_reason
from hyperbench.inference.posterior import DRAWS, MapFit, wanted_draws
from hyperbench.inference.priors import LassoPrior, Spreads
from hyperbench.inference.sampled_fits import AnyWidth, SampledFits
from hyperbench.likelihood.base import BOUND, RateFamily, RateLikelihood
from hyperbench.likelihood.exact import ExactLikelihood
from hyperbench.plugins.contracts import Context, Estimate


@dataclass(frozen=True)
class Constants:
    """All that decides the fit besides its settings."""

    # Those that are cross-validated, times 1 / √n: the size of a score's noise, which is what a lasso has to hold back.
    penalties: tuple[float, ...] = (0.8, 0.4, 0.2, 0.1, 0.05, 0.025, 0.0125, 0.006, 0.003)
    # Those of the one-standard-error rule, times 1 / n. They are the `mhn` package's.
    package_penalties: tuple[float, ...] = tuple(np.geomspace(10, 0.1, 9).tolist())
    # The package takes |x| as √(x² + this).
    package_rounding: float = 1e-5
    # In log rate. Stochastic steps round the kink so far, and less than twice that is set to 0.
    sampled_rounding: float = 0.015
    # In log rate. A smaller influence is left out of the method's graph.
    smallest_edge: float = 0.05
    # In log rate: what the intervals assume of a parameter that is not penalised, as `pairwise` does.
    widest_prior: float = 5.0


CONSTANTS = Constants()
_ONE_STANDARD_ERROR = "choose λ as the mhn package does: the strongest within a standard error of the best"


class Lasso:
    """Minimises penalty · Σ |x| less the mean log-likelihood, where the sum leaves out the base rates.

    It works on z = (up, down), with x = up - down and both at least 0, which makes the lasso smooth. Base rates use
    `up` alone, with either sign.

    It uses scipy's L-BFGS-B, and not `fit_map`, for two reasons: exact zeros need bounds, and of the objective's
    several minima it must reach the one that the authors' package reports.
    """

    def __init__(self, records: Records, likelihood: RateLikelihood, max_iterations: int) -> None:
        self.likelihood, self.max_iterations = likelihood, max_iterations
        self.penalised = np.ones(likelihood.size, np.bool_)
        np.fill_diagonal(likelihood.theta(self.penalised), False)
        self.term_states = np.zeros((len(likelihood.weights()), records.n_traits))
        self.term_states[likelihood.terms] = records.states

    def parameters(self, z: Array) -> Array:
        return np.asarray(z[: self.likelihood.size] - z[self.likelihood.size :])

    def fit(
        self, weights: Array, penalty: float, start: Array | None = None, recorder: Recorder | None = None
    ) -> Minimum:
        """With a recorder the fit is exact; without, it is good enough to rank penalties."""
        penalised, total = self.penalised, weights.sum()
        shares, cost = weights / total, np.tile(penalised * penalty, 2)

        def objective(z: Array) -> tuple[float, Array]:
            mean, _, gradient = self.likelihood.evaluate(self.parameters(z), shares)
            value = float(cost @ z - mean)
            if recorder:
                recorder.note(value, mean * total)
            return value, cost + np.concatenate([-gradient, gradient])

        if start is None:
            x = self._approach(shares, penalty)
            start = np.r_[np.where(penalised, x.clip(0), x), np.where(penalised, (-x).clip(0), 0)]
        lower = np.r_[np.where(penalised, 0, -BOUND), np.zeros(len(penalised))]
        upper = np.r_[np.full(len(penalised), BOUND), np.where(penalised, BOUND, 0)]
        return self._minimise(objective, start, np.c_[lower, upper], final=recorder is not None)

    def _approach(self, shares: Array, penalty: float) -> Array:
        """The authors' route: from the fit with no influences, on a rounded |x|.

        The objective has several minima, and this leads to the one that their program reports.
        """
        cost = penalty * self.penalised

        def rounded(x: Array) -> tuple[float, Array]:
            mean, _, gradient = self.likelihood.evaluate(x.clip(-BOUND, BOUND), shares)
            size = np.sqrt(x * x + CONSTANTS.package_rounding)
            return float(cost @ size) - mean, cost * x / size - gradient

        frequency = np.clip(shares @ self.term_states, 1e-6, 1 - 1e-6)
        start, free = np.zeros(len(cost)), np.full(len(cost), np.inf)
        start[~self.penalised] = np.log(frequency / (1 - frequency))
        return self._minimise(rounded, start, np.c_[-free, free], final=False).x.clip(-BOUND, BOUND)

    def _minimise(
        self, objective: Callable[[Array], tuple[float, Array]], start: Array, bounds: Array, final: bool
    ) -> Minimum:
        limits = {"maxiter": self.max_iterations, "maxfun": 10 * self.max_iterations + 20}
        options = limits | {"gtol": 1e-8, "ftol": 1e-13 if final else 1e-7}
        result = scipy.optimize.minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        # Status 2 is a line search that found nothing lower: convergence only if the projected gradient is small too.
        projected = np.abs(np.clip(result.x - result.jac, *bounds.T) - result.x).max()
        converged = bool(result.status == 0 or (result.status == 2 and projected < 1e-5))
        reason = stop_reason(converged, result.status == 1)
        return Minimum(result.x, float(result.fun), int(result.nit), converged, reason)


def _prior(likelihood: RateLikelihood, penalty: float, n_records: float) -> LassoPrior:
    scale = 1 / max(penalty * n_records, 1 / CONSTANTS.widest_prior)
    return LassoPrior(
        likelihood, Spreads(CONSTANTS.widest_prior, scale, scale), rounding=CONSTANTS.sampled_rounding / scale
    )


class MHN(AnyWidth):
    """The classical mutual hazard network, with a lasso on the influences."""

    penalty: float | None = Field(None, ge=0, description="λ, on the mean log-likelihood; by default cross-validated")
    one_standard_error: bool = Field(False, description=_ONE_STANDARD_ERROR)
    folds: int = Field(5, ge=2, le=100, description="of the cross-validation inside the training data")
    max_iterations: int = Field(5000, ge=1, description="stop here, as not converged")
    draws: int = DRAWS
    max_edges: float = Field(5e6, gt=0, description="the most edges of an exact sum")

    citation: ClassVar[str] = "Schill et al. 2020, Bioinformatics 36:241"
    kinds: ClassVar[tuple[Kind, ...]] = ("snapshots",)
    takes_weights: ClassVar[bool] = True
    family: ClassVar[RateFamily] = RateFamily("clock")

    def _choose_penalty(
        self,
        n: float,
        splits: list[tuple[Array, Array]],
        fit: Callable[[Array, float, Array | None], Array],
        held_out: Callable[[Array, Array], float],
        parameters: Callable[[Array], Array] = lambda x: x,
        threads: int | None = 1,
    ) -> float:
        """`parameters` turns what `fit` returns into what `held_out` takes. `threads` is as in `fold_scores`."""

        def with_floor(z: Array, weights: Array) -> float:
            """As in the package, so that a trait which one fold has to itself does not swamp the standard error."""
            return held_out(parameters(z).clip(-np.log(n - weights.sum() + 1)), weights)

        if self.one_standard_error:
            penalties = [penalty / n for penalty in CONSTANTS.package_penalties]
            scores = fold_scores(penalties, splits, fit, with_floor, threads)
            return choose_within_one_standard_error(penalties, scores, splits)
        penalties = [penalty / n**0.5 for penalty in CONSTANTS.penalties]
        scores = fold_scores(penalties, splits, fit, lambda z, held: held_out(parameters(z), held), threads)
        return choose(penalties, scores)

    def _exact_fit(self, records: Records, n_draws: int, context: Context) -> tuple[Estimate, Array]:
        """The estimate, and the effects on being observed."""
        recorder, likelihood = Recorder(), ExactLikelihood(records, self.family, self.max_edges)
        lasso, penalty = Lasso(records, likelihood, self.max_iterations), self.penalty
        if penalty is None:
            penalty = self._choose_penalty(
                effective_records(records),
                Folds(records, self.folds, context.seed).splits(likelihood),
                lambda weights, penalty, start: lasso.fit(weights, penalty, start).x,
                likelihood.value,
                lasso.parameters,
            )
        minimum = lasso.fit(likelihood.weights(), penalty, recorder=recorder)
        minimum = replace(minimum, x=lasso.parameters(minimum.x))
        fit = MapFit(likelihood, _prior(likelihood, penalty, effective_records(records)), minimum, recorder)
        estimate = fit.estimate(fit.draws(n_draws, context.seed), penalty=penalty)
        estimate.details["objective"] = minimum.value
        # The summary works the log-likelihood out from the model, with the number of impossible records.
        return replace(estimate, log_likelihood=None), fit.x[likelihood.effects]

    def _sampled_fit(self, records: Records, n_draws: int, context: Context) -> tuple[Estimate, Array]:
        likelihood, penalty = self.sampled_likelihood(records, self.family, context.seed), self.penalty
        fits = SampledFits(likelihood, partial(_prior, likelihood))
        if penalty is None:
            splits = fits.splits(records, self.folds, context.seed, self.folds if self.one_standard_error else 1)
            held_out = partial(fits.held_out, absolute=self.one_standard_error)
            penalty = self._choose_penalty(effective_records(records), splits, fits.fit, held_out, threads=None)
        fitted = fits.final(penalty, self.max_iterations, n_draws, context.threads)
        x = fitted.best.x
        if fitted.is_mode:
            x[(np.abs(x) < 2 * CONSTANTS.sampled_rounding) & _prior(likelihood, penalty, 1).is_laplace] = 0
        return fitted.estimate({"penalty": penalty}), x[likelihood.effects]

    def fit(self, records: Records, context: Context) -> Estimate:
        route = self._sampled_fit if self.samples(records, self.family, self.max_edges) else self._exact_fit
        estimate, effects = route(records, wanted_draws(self, self.draws, context), context)
        if self.family.observation_effects:
            estimate.details["observation_effects"] = dict(zip(records.traits, effects.tolist(), strict=True))
        theta = np.asarray(estimate.influence)
        edges = np.argwhere(np.abs(theta) > CONSTANTS.smallest_edge).tolist()
        return replace(estimate, graph=tuple((i, j, float(theta[i, j])) for i, j in edges if i != j))


class ObservationMHN(MHN):
    """A mutual hazard network in which each trait also changes the rate of being observed."""

    one_standard_error: bool = Field(True, description=_ONE_STANDARD_ERROR)

    citation: ClassVar[str] = "Schill et al. 2024, J Comput Biol 31:927"
    family: ClassVar[RateFamily] = RateFamily("clock", observation_effects=True)
