"""The L² model's MAP estimate under a ridge prior, with and without influences between traits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from pydantic import Field

from hyperbench.data.records import Records
from hyperbench.errors import TooLarge
from hyperbench.inference.cross_validation import Folds, choose, fold_scores
from hyperbench.inference.hidden import HiddenMethod
from hyperbench.inference.optimise import Recorder
from hyperbench.inference.posterior import DRAWS, choose_prior, fit_map, wanted_draws
from hyperbench.inference.priors import NormalPrior, Spreads
from hyperbench.inference.sampled_fits import AnyWidth, SampledFits
from hyperbench.likelihood.base import RateLikelihood
from hyperbench.likelihood.sampled import SampledLikelihood
from hyperbench.plugins.contracts import Context, Estimate
from hyperbench.trellis.build import heaviest


@dataclass(frozen=True)
class Constants:
    """All that decides a ridge fit besides its settings. None was tuned on data."""

    # Those that are cross-validated, in steps of about three: from almost no influences to almost no penalty.
    penalties: tuple[float, ...] = (100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01)
    # The standard deviation of a log base rate. It only keeps the rate of a trait that is never seen finite.
    base_spread: float = 5.0
    # These stand for a penalty of 0, and for an infinite one.
    no_penalty: float = 1e-8
    no_influence: float = 1e7


CONSTANTS = Constants()
PENALTIES = CONSTANTS.penalties


def ridge(likelihood: RateLikelihood, penalty: float) -> NormalPrior:
    """The prior whose cost is penalty / 2 · Σ θ[i, j]² over i ≠ j."""
    return NormalPrior(likelihood, Spreads(CONSTANTS.base_spread, max(penalty, CONSTANTS.no_penalty) ** -0.5))


def _sampled_ridge(likelihood: SampledLikelihood) -> SampledFits:
    """Its steps are random, so even the fit needs a prior that is not flat."""
    return SampledFits(likelihood, lambda penalty, _: ridge(likelihood, penalty).for_draws())


class RidgeMethod(HiddenMethod):
    """A method that fits the L² model, whose rates count towards `max_edges`."""

    max_iterations: int = Field(5000, ge=1, description="stop here, as not converged")
    max_edges: float = Field(5e6, gt=0, description="the most edges of an exact sum")

    def check_cost(self, records: Records, n_states: int) -> None:
        if (n_rates := records.n_traits * (n_states + 10 * records.n_traits)) > 2 * self.max_edges:
            raise TooLarge(
                f"its rates would cost as much as {n_rates / 2:.3g} edges, past its limit of {self.max_edges:.3g}. "
                + heaviest(records, self.noise)
            )


class Independent(RidgeMethod, AnyWidth):
    """Each trait has one rate, whatever came before."""

    def fit(self, records: Records, context: Context) -> Estimate:
        if self.samples(records, family := self.family(records), self.max_edges):
            fits = _sampled_ridge(self.sampled_likelihood(records, family, context.seed))
            fitted = fits.final(CONSTANTS.no_influence, self.max_iterations, 0, context.threads)
            fitted.likelihood.theta(fitted.best.x)[:] *= np.eye(records.n_traits)
            return fitted.estimate({})
        recorder, likelihood = Recorder(), self.rate_likelihood(records)
        prior = ridge(likelihood, CONSTANTS.no_influence)
        fit = fit_map(likelihood, prior, max_iterations=self.max_iterations, recorder=recorder)
        fit.x[likelihood.blocks["influence"]] = 0
        return fit.estimate()


class TunedRidgeMethod(RidgeMethod):
    """One whose penalty is given or cross-validated."""

    penalty: float | None = Field(None, ge=0, description="ridge on the influences; by default cross-validated")
    folds: int = Field(5, ge=2, le=100, description="of the cross-validation inside the training data")

    def choose_penalty(
        self, likelihood: RateLikelihood, folds: Folds, log_prior: Callable[[float], float] = lambda _: 0.0
    ) -> float:
        priors = [ridge(likelihood, penalty) for penalty in PENALTIES]
        return PENALTIES[
            choose_prior(likelihood, priors, folds, lambda k: log_prior(PENALTIES[k]), self.max_iterations)
        ]


class Pairwise(TunedRidgeMethod, AnyWidth):
    """The L² model at its ridge-penalised maximum, with the penalty cross-validated."""

    draws: int = DRAWS

    citation: ClassVar[str] = "Johnston & Williams 2016, Cell Syst 2:101"

    def fit(self, records: Records, context: Context) -> Estimate:
        penalty, n_draws = self.penalty, wanted_draws(self, self.draws, context)
        if self.samples(records, family := self.family(records), self.max_edges):
            fits = _sampled_ridge(self.sampled_likelihood(records, family, context.seed))
            if penalty is None:
                splits = fits.splits(records, self.folds, context.seed)
                penalty = choose(PENALTIES, fold_scores(PENALTIES, splits, fits.fit, fits.held_out, context.threads))
            return fits.final(penalty, self.max_iterations, n_draws, context.threads).estimate({"penalty": penalty})
        recorder, likelihood = Recorder(), self.rate_likelihood(records)
        if penalty is None:
            penalty = self.choose_penalty(likelihood, Folds(records, self.folds, context.seed))
        fit = fit_map(likelihood, ridge(likelihood, penalty), max_iterations=self.max_iterations, recorder=recorder)
        return fit.estimate(fit.draws(n_draws, context.seed), penalty=penalty)


def fit_at_estimated_errors(method: HiddenMethod, records: Records, context: Context) -> Estimate:
    """Estimate the error rates under the pairwise model, and fit the method with them held fixed.

    A free hypercube cannot estimate them itself: it explains any error as well by a rare path.
    """
    settings = {"estimate_errors": True, "draws": 0, "likelihood": "exact", "constraints": method.constraints}
    pairwise = Pairwise.model_validate(settings).fit(records, context)
    noise = pairwise.dynamics.error_rates()
    rates = {"false_positive": noise.false_positive, "false_negative": noise.false_negative, "estimate_errors": False}
    estimate = method.model_copy(update=rates).fit(records, context)
    return replace(estimate, chosen=estimate.chosen | rates)
