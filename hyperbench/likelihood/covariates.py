"""The likelihood of the L² model with covariates, which `models.covariates` describes.

Records with different covariates share no rates, so an exact sum would cost 2^k for each record with k traits. Each
keeps a sampled path instead, which costs the same as without covariates, at any width.
"""

from dataclasses import replace
from typing import cast

import numpy as np
import scipy

from hyperbench.arrays import Array
from hyperbench.data.records import Records
from hyperbench.histories.histories import pooled
from hyperbench.histories.model import ANNEALING, NearestRates, PathModel
from hyperbench.likelihood.base import Evaluation, RateFamily
from hyperbench.likelihood.sampled import SampledLikelihood, Seen
from hyperbench.models.covariates import CovariateRates, Design, going_on, later_weights, log_count_chances
from hyperbench.models.rates import Rates


class CovariateLikelihood(SampledLikelihood):
    """x is θ, then the (C, L) slopes, then by step the L + 1 log step weights, and then any error rates.

    By step it is the likelihood of the last number of traits too. For a pair, that is given the ancestor's.

    design: that of the records' covariates.
    rng: for the paths.
    """

    def __init__(self, records: Records, design: Design, family: RateFamily, rng: np.random.Generator) -> None:
        super().__init__(records, family, rng, sum_light=False)
        n, records = self.n_traits, self.records
        self.z = design.matrix(records.covariates)[records.last_rows]
        self.size = self.thetas.stop
        self.slopes = self._allot(self.z.shape[1] * n)
        self.steps = self._allot(n + 1 if family.sampling == "step" else 0)
        self.errors = self._allot(2 if family.noise.estimate else 0)
        of_slopes = np.arange(self.size)[self.slopes].reshape(-1, n)
        self.places = np.vstack([self.places, np.pad(of_slopes, ((0, 0), (0, 1)), constant_values=-1)])
        self._is_hidden = bool(family.noise) or records.n_unknown > 0
        starts, last, weights = self.histories.extent.starts, records.states[records.last_rows], self.weights()
        self._n_at_start = starts.sum(axis=1)
        gains = (weights @ (~starts & (last == 1)) + 1e-3) / (weights @ (last >= 0) + 1)
        self.shares = gains / gains.sum()

    def slopes_of(self, x: Array) -> Array:
        """(…, C, L), a view of x or of a stack of them."""
        return x[..., self.slopes].reshape(*x.shape[:-1], -1, self.n_traits)

    def with_covariates(self, x: Array) -> CovariateRates:
        """The model that x stands for. `model` gives its chain at z = 0."""
        return CovariateRates(cast(Rates, self.model(x)), self.slopes_of(x).copy(), self.shares)

    def _going_on(self, x: Array) -> Array:
        return going_on(scipy.special.softmax(x[self.steps]), self.z @ (self.slopes_of(x) @ self.shares))

    def _log_lengths(self, x: Array) -> Array:
        """(records, L + 1): by step, the log chance that each record's path has each length."""
        onward, n = self._going_on(x), self.n_traits
        if self._n_at_start.any():  # a pair goes on from its ancestor's number, and no further than L
            counts = self._n_at_start[:, None] + np.arange(n)
            onward = np.take_along_axis(onward, counts.clip(max=n - 1), axis=1) * (counts < n)
        return log_count_chances(onward)

    def path_model(self, x: Array) -> PathModel:
        """Complete records have paths of one length, so its chance is left out."""
        observation = self.observation(x) if self.family.noise.estimate else self._fixed_observation
        model = observation.path_model(NearestRates(self.theta(x), self.family.rules), self.records)
        log_steps = self._log_lengths(x) if self._is_hidden and self.family.sampling == "step" else None
        return replace(model, log_steps=log_steps, design=self.z, slopes=self.slopes_of(x))

    def seen(self, weights: Array) -> Seen:
        steps = np.bincount(self._n_at_start + self.histories.lengths, weights, self.n_traits + 1)
        return super().seen(weights)._replace(steps=steps)

    def _of_emissions(self, x: Array, weights: Array) -> Array:
        """The gradient of what the paths' lengths and the estimated errors add to their log-likelihood.

        A record that gets to k traits adds 1 if it goes on, less the chance of that, to the slope by the log odds.
        """
        gradient = np.zeros(self.size)
        if self.family.noise.estimate:
            gradient = self.emitted(x, self.seen(weights))[1]
        if self.family.sampling == "step":
            counts, first = np.arange(self.n_traits), self._n_at_start[:, None]
            last, step_weights = first + self.histories.lengths[:, None], scipy.special.softmax(x[self.steps])
            residuals = ((counts < last) - self._going_on(x)) * ((first <= counts) & (counts <= last))
            by_count, by_pace = weights @ residuals, (weights * residuals.sum(axis=1)) @ self.z
            through_later = np.r_[0, (by_count / later_weights(step_weights)).cumsum()]
            gradient[self.steps] = step_weights * through_later - np.r_[by_count, 0]
            gradient[self.slopes] = np.outer(by_pace, self.shares).ravel()
        return gradient

    def given_paths(self, x: Array, weights: Array, redraw: bool = False, midway: bool = False) -> Evaluation:
        """As `SampledLikelihood`'s, but only the gradient: the log-likelihood is NaN, since no fit reads it."""
        self.start(x)
        model, (log_prior, gradient) = self.path_model(x), self.observation_prior(x)
        before = self._of_emissions(x, weights) if midway and self._is_hidden else None
        sweep = self.histories.redraw(model, weights, midway) if redraw else self.histories.follow(model, weights)
        after, exists = self._of_emissions(x, weights), self.places >= 0
        gradient += after if before is None else (before + after) / 2
        gradient[self.places[exists]] += sweep.gradient[exists]
        return Evaluation(np.nan, log_prior, gradient)

    def annealed(self, x: Array, n_sweeps: int) -> Array:
        """(batches, terms): the logs of unbiased estimates of the likelihoods. It draws the paths anew."""
        model = self.path_model(x)
        if self.family.sampling == "step":
            model = replace(model, log_steps=self._log_lengths(x))
        return np.array([self.histories.restart(model, n_sweeps) for _ in range(ANNEALING.batches)])

    def term_log_likelihoods(self, x: Array, wanted: Array | None = None) -> Array:
        return pooled(self.annealed(x, ANNEALING.fewest_sweeps))[0]
