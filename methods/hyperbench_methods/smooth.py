"""The full hypercube under a Dirichlet prior that is centred on the pairwise fit."""

import time
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from pydantic import Field

from hyperbench.arrays import Array
from hyperbench.data.records import Records
from hyperbench.inference.baum_welch import BaumWelch, Problem, Solution
from hyperbench.inference.cross_validation import Folds, choose
from hyperbench.inference.hidden import HYPERHMM
from hyperbench.inference.optimise import Minima, Recorder, stop_reason
from hyperbench.inference.posterior import FINAL_TOLERANCE, Posterior
from hyperbench.inference.priors import NormalPrior
from hyperbench.likelihood.exact import ExactLikelihood
from hyperbench.likelihood.free import FreeLikelihood
from hyperbench.models.rates import MeanRates
from hyperbench.plugins.contracts import Context, Estimate
from hyperbench_methods.hyperhmm import estimate_of
from hyperbench_methods.pairwise import TunedRidgeMethod, fit_at_estimated_errors, ridge


@dataclass(frozen=True)
class Constants:
    """All that decides the fit besides its settings and the ridge's constants.

    They were chosen by held-out score on ovarian, tuberculosis, breast, colorectal and renal.
    """

    # Those that are cross-validated, in prior records a state.
    strengths: tuple[float, ...] = (10_000.0, 1000.0, 300.0, 100.0, 30.0, 10.0, 3.0, 1.0)
    # The centre averages fits at these multiples of the penalty, which predicts better than any one of them.
    penalty_factors: tuple[float, ...] = (3.0, 1.0, 1 / 3)
    # The penalty's log-normal prior. On a small sample, cross-validation alone often picks a far too weak one.
    median_penalty: float = 1.5
    log_penalty_sd: float = 0.7
    # Of the kink in `SparsePairsPrior`, in log rate.
    rounding: float = 0.3

    def log_prior_of_penalty(self, penalty: float) -> float:
        return -(float(np.log(penalty / self.median_penalty) / self.log_penalty_sd) ** 2) / 2


CONSTANTS = Constants()


class SparsePairsPrior(NormalPrior):
    """A rounded group lasso on each pair of traits, which charges less for a mutual influence than a one-way one.

    It has the weight of the ridge with the same spreads, and its prior on the base rates. It is never drawn from.
    """

    def cost(self, z: Array) -> tuple[Array, Array]:
        spread, places = self.spreads.influence, self.likelihood.blocks["influence"]
        influences, reverse = spread * z[:, places], spread * z[:, self.partners[places]]
        mutual, one_way = (influences + reverse) / 2, (influences - reverse) / 2
        size = np.sqrt(mutual**2 + 2 * one_way**2 + CONSTANTS.rounding**2)
        costs, gradient = z * z / 2, z.copy()
        costs[:, places] = (size - CONSTANTS.rounding) / spread**2
        gradient[:, places] = (mutual + 2 * one_way) / size / spread
        return costs.sum(axis=1), gradient


def _mean_rates(likelihood: ExactLikelihood, fits: list[Minima], row: int) -> MeanRates:
    return MeanRates(likelihood.theta(np.array([fit.x[row] for fit in fits])), likelihood.family.rules)


class HyperHMMSmooth(TunedRidgeMethod):
    """The full hypercube, shrunk toward `pairwise`: it departs from it only where the data demand."""

    strength: float | None = Field(None, gt=0, description="prior records a state; by default cross-validated")
    tolerance: float = Field(1e-4, ge=0, description="stop when no probability moves by this much")

    citation: ClassVar[str] = f"after {HYPERHMM}"

    def fit(self, records: Records, context: Context) -> Estimate:
        if self.estimate_errors:
            return fit_at_estimated_errors(self, records, context)
        begun = time.perf_counter()
        likelihood, penalty, strength = self.rate_likelihood(records), self.penalty, self.strength
        splits = []
        if penalty is None or strength is None:
            folds = Folds(records, self.folds, context.seed)
            splits = folds.splits(likelihood) if strength is None else []
        if penalty is None:
            penalty = self.choose_penalty(likelihood, folds, CONSTANTS.log_prior_of_penalty)
        fits = self._pairwise_fits(likelihood, penalty, [*(training for training, _ in splits), likelihood.weights()])
        strength = strength or self._choose_strength(likelihood, splits, fits)
        centre, elapsed = _mean_rates(likelihood, fits, -1), time.perf_counter() - begun
        solution, trace = self._em(likelihood, centre).solve(Problem(likelihood.weights(), strength))
        chosen = {"penalty": penalty, "strength": strength}
        estimate = estimate_of(
            solution,
            log_likelihood=float(trace.log_likelihood[-1]),
            trace=trace._replace(seconds=trace.seconds + elapsed)._asdict(),
            details=dict(chosen),
            chosen=chosen,
            influence=centre.thetas.mean(axis=0),
        )
        if stalled := [fit.iterations for fit in fits if not fit.converged[-1]]:
            return replace(estimate, converged=False, stop_reason=stop_reason(False, stalled[0] >= self.max_iterations))
        return estimate

    def _pairwise_fits(self, likelihood: ExactLikelihood, penalty: float, weights: list[Array]) -> list[Minima]:
        """Six MAP estimates for each of the weights: near the penalty, under the ridge and under the sparse prior."""
        fits, starts = [], np.zeros((len(weights), likelihood.size))
        for factor in CONSTANTS.penalty_factors:
            normal = ridge(likelihood, penalty * factor)
            for prior in (normal, SparsePairsPrior(likelihood, normal.spreads)):
                recorder = Recorder() if len(weights) == 1 else None
                posterior = Posterior(likelihood, [prior], self.max_iterations, recorder=recorder)
                fits.append(posterior.modes(starts, FINAL_TOLERANCE, weights=np.array(weights)))
                starts = fits[-1].x if prior is normal else starts
        return fits

    def _em(self, likelihood: ExactLikelihood, centre: MeanRates) -> BaumWelch:
        free = FreeLikelihood(likelihood.trellis, centre, likelihood.weighting)
        return BaumWelch(free, self.tolerance, self.max_iterations, tails=False)

    def _choose_strength(
        self, likelihood: ExactLikelihood, splits: list[tuple[Array, Array]], fits: list[Minima]
    ) -> float:
        """By cross-validation. A fold's strengths are fitted side by side, so all are tried."""
        strengths = CONSTANTS.strengths
        scores = np.empty((len(strengths), len(splits)))
        for fold, (training, held_out) in enumerate(splits):
            em = self._em(likelihood, _mean_rates(likelihood, fits, fold))
            solutions: dict[int, Solution] = {}
            em.solve_many((Problem(training, strength) for strength in strengths), solutions.__setitem__)
            scores[:, fold] = [em.log_likelihood(solutions[k].table, held_out) for k in range(len(strengths))]
        return choose(strengths, scores, patience=len(strengths))
