"""The hierarchical prior of `mk`, and its exact route: the MAP estimate, and a Laplace approximation about it.

Every part of the prior is normal in the x of `TreeParameters`.
The scale of the influences is learned by empirical Bayes: the Laplace approximation gives the marginal likelihood of
each scale on a grid. The fit is at the posterior mean of its logarithm, and the draws average over the grid.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hyperbench.arrays import Array
from hyperbench.data.records import Records
from hyperbench.errors import Refusal
from hyperbench.inference.averaging import model_weights
from hyperbench.inference.laplace import LaplaceApproximation, observed_information, without_negative_curvature
from hyperbench.inference.mixing import Orders
from hyperbench.inference.optimise import Recorder
from hyperbench.inference.posterior import FINAL_TOLERANCE, MapFit, as_draws, fit_map
from hyperbench.inference.priors import MultivariateNormalPrior
from hyperbench.likelihood.tree import TreeLikelihood, TreeParameters
from hyperbench.models.mixture import Mixture
from hyperbench.plugins.contracts import Estimate


class Normal(NamedTuple):
    mean: float
    sd: float


@dataclass(frozen=True)
class Constants:
    """The prior of `mk`, on both routes. Rates are in changes on a typical branch.

    The values are weakly informative: wide enough for the data to overrule, and narrow enough to keep a rare trait's
    rates finite.
    """

    # An influence has a mean of 0. Its standard deviation, the scale, is learned from all of them.
    log_scale: Normal = Normal(0.0, 0.7)  # noqa: RUF009 (immutable)
    # For series, of the mean time before the first visit.
    log_onset: Normal = Normal(1.0, 2.0)  # noqa: RUF009
    # How far the traits' log base rates, log loss rates and error logits scatter about the level that each kind shares.
    base_rate_sd: float = 1.5
    loss_sd: float = 1.0
    error_sd: float = 1.2
    # In series one trait may come and go while the others stay. With an sd of 1 that costs so many nats that the fit
    # calls its losses recording errors, and puts the trait last. Chosen on simulated series with seeds from 1000 up.
    series_loss_sd: float = 3.0
    # The level of the base rates is centred on the log of the apparent gains' mean rate, and that of the losses lower.
    level_sd: float = 2.0
    loss_offset: float = -1.0
    error_level: Normal = Normal(-4.6, 1.5)  # noqa: RUF009 (error rates of about 0.5%)
    # A relaxed clock's coefficients, in the order of `TreeParameters.clock`. At their means most branches move, and a
    # short branch's expected length is about in proportion to its own, wherever it lies.
    log_mean_slopes: tuple[Normal, ...] = (Normal(0.7, 0.7), Normal(0, 2), Normal(0, 1), Normal(0, 1.5))
    log_odds: tuple[Normal, ...] = (Normal(1, 2), Normal(0.5, 1), Normal(0, 2), Normal(0, 1), Normal(0, 1.5))


CONSTANTS = Constants()
LOG_SCALE, LOG_ONSET = CONSTANTS.log_scale, CONSTANTS.log_onset
CLOCK_MEANS, CLOCK_SDS = np.transpose(CONSTANTS.log_mean_slopes + CONSTANTS.log_odds)
ERRORS = ("false_positive", "false_negative")


class Group(NamedTuple):
    """A parameter for each trait, at these places in x. They scatter by `sd` about a level that they share."""

    places: Array
    sd: float
    level: Normal


class Prior:
    """`groups` has the log base rates, and whichever of "losses", "false_positive" and "false_negative" are fitted.

    `start` is where a fit begins: each trait at the rate that its apparent gains suggest.
    """

    def __init__(self, records: Records, at: TreeParameters) -> None:
        self.at, forest = at, at.forest
        time = forest.lengths.sum() / forest.typical
        if forest.is_series:
            time += len(forest.roots) * np.exp(LOG_ONSET.mean)
        crude = (((records.states == 1) & ~records.starts()).sum(axis=0) + 0.5) / max(time, 1)
        level, places = float(np.log(crude.mean())), np.arange(at.size)
        self.groups = {"base_rates": Group(at.base_rates, CONSTANTS.base_rate_sd, Normal(level, CONSTANTS.level_sd))}
        if at.family.reversible:
            sd = CONSTANTS.series_loss_sd if forest.is_series else CONSTANTS.loss_sd
            self.groups["losses"] = Group(
                places[at.losses], sd, Normal(level + CONSTANTS.loss_offset, CONSTANTS.level_sd)
            )
        if at.family.noise.estimate:
            for name, logits in zip(ERRORS, places[at.errors].reshape(2, -1), strict=True):
                self.groups[name] = Group(logits, CONSTANTS.error_sd, CONSTANTS.error_level)
        self.mean = np.zeros(at.size)
        self.mean[at.onset] = LOG_ONSET.mean
        if at.family.relaxed:
            self.mean[at.clock] = CLOCK_MEANS
        for group in self.groups.values():
            self.mean[group.places] = group.level.mean
        self.start = self.mean.copy()
        self.start[at.base_rates] = np.log(crude)

    def precision(self, scale: float) -> Array:
        """(size, size), when the influences have this standard deviation."""
        precision = np.eye(self.at.size) / scale**2
        precision[self.at.onset, self.at.onset] = LOG_ONSET.sd**-2
        if self.at.family.relaxed:
            precision[self.at.clock, self.at.clock] = np.diag(CLOCK_SDS**-2)
        for places, sd, level in self.groups.values():
            precision[np.ix_(places, places)] = np.linalg.inv(sd**2 * np.eye(len(places)) + level.sd**2)
        return precision


_GRID = np.linspace(-3.5, 2.5, 25)  # of the log scale, in its prior's standard deviations
_SCALES = np.exp(LOG_SCALE.mean + LOG_SCALE.sd * _GRID)
# An evaluation is dear, and the complete-data information costs only one, so the optimiser gets it as a new
# preconditioner after a few iterations, and again after each longer round.
_FIRST_ROUND, _ROUND = 6, 40
_MIRROR_IMAGES = 12  # in pairs of opposite orders, so that two identical traits come first equally often


class _Fitter:
    """Follows the MAP estimate as the scale of the influences changes, within one budget of iterations."""

    def __init__(self, likelihood: TreeLikelihood, prior: Prior, max_iterations: int) -> None:
        self.likelihood, self.prior, self.max_iterations = likelihood, prior, max_iterations
        self.x, self.iterations, self.recorder = prior.start, 0, Recorder()

    def _prior(self, scale: float) -> MultivariateNormalPrior:
        return MultivariateNormalPrior(self.prior.mean, self.prior.precision(scale))

    def complete_information(self) -> Array:
        return self.likelihood.complete_information(self.x, self.likelihood.weights())

    def fit(self, scale: float, information: Array | None = None) -> MapFit:
        """Go on to the mode at this scale. `information` is the first preconditioner, if there is a good one."""
        prior, length = self._prior(scale), _FIRST_ROUND if information is None else _ROUND
        while True:
            hessian = (self.complete_information() if information is None else information) + prior.precision
            fit = fit_map(
                self.likelihood,
                prior,
                start=self.x,
                max_iterations=min(length, self.max_iterations - self.iterations),
                tolerance=FINAL_TOLERANCE,
                preconditioner=np.linalg.inv(np.linalg.cholesky(hessian)),
                recorder=self.recorder,
            )
            self.x, self.iterations = fit.x, self.iterations + fit.minimum.iterations
            if fit.minimum.reason != "max_iterations" or self.iterations >= self.max_iterations:
                return replace(fit, minimum=replace(fit.minimum, iterations=self.iterations))
            information, length = None, _ROUND

    def approximations(self, scales: Array, information: Array) -> list[LaplaceApproximation]:
        gradient = self.likelihood.evaluate(self.x, self.likelihood.weights()).gradient
        return [LaplaceApproximation(self.x, gradient, information, self._prior(scale)) for scale in scales]

    def learn_scale(self, information: Array) -> float:
        return float(np.exp(_scale_weights(self.approximations(_SCALES, information)) @ np.log(_SCALES)))


def _scale_weights(approximations: list[LaplaceApproximation]) -> Array:
    """The posterior probability of each of `_SCALES`."""
    return model_weights(np.array([laplace.log_evidence for laplace in approximations]), -(_GRID**2) / 2)


def fit_exactly(
    likelihood: TreeLikelihood, prior: Prior, scale: float | None, max_iterations: int, n_draws: int, seed: int
) -> Estimate:
    """`scale` is the standard deviation of the influences, or None to learn it."""
    fitter = _Fitter(likelihood, prior, max_iterations)
    if not np.isfinite(likelihood.value(prior.start, likelihood.weights())):
        raise Refusal("the records are impossible under these settings. Relax them, or set estimate_errors=true")
    learn, scale = scale is None, scale or float(np.exp(LOG_SCALE.mean))
    fit = fitter.fit(scale)
    if learn:  # a first guess, as if half of the information in the changes reached the tips
        information = fitter.complete_information() / 2
        fit = fitter.fit(scale := fitter.learn_scale(information), information)
    if learn or n_draws:
        information = without_negative_curvature(observed_information(likelihood, fit.x))
    if learn:
        fit = fitter.fit(scale := fitter.learn_scale(information), information)
    estimate, at, rng = fit.estimate(influence_scale=scale), prior.at, np.random.default_rng(seed)
    estimate = replace(estimate, details={"route": "exact", **estimate.details})
    orders = Orders(at.forest.states, at.family.rules, at.model, np.arange(at.losses.start, at.errors.stop))
    if n_draws:
        approximations = fitter.approximations(_SCALES if learn else np.array([scale]), information)
        picks = rng.choice(len(approximations), n_draws, p=_scale_weights(approximations) if learn else None)
        points = orders.relabelled(np.array([approximations[k].draw(rng) for k in picks]), rng)
        estimate = replace(estimate, draws=as_draws(likelihood, points, "normal approximation"))
    if orders.blocks:  # swapping traits with identical columns gives a mode that is just as good
        images = orders.relabelled(np.tile(fit.x, (_MIRROR_IMAGES, 1)), np.random.default_rng(seed))
        images, counts = np.unique(images, axis=0, return_counts=True)
        mixture = Mixture(list(map(likelihood.model, images)), counts / counts.sum())
        estimate = replace(estimate, dynamics=mixture, influence=likelihood.influence(orders.symmetrised(fit.x)))
    return estimate
