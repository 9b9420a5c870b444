"""The hierarchical prior of `mk`, and its exact route: MAP estimates, and Laplace approximations about them.

Every part of the prior is normal in the x of `TreeParameters`.
The scale of the influences is learned by empirical Bayes: the Laplace approximation gives the marginal likelihood of
each scale on a grid. The fit is at the posterior mean of its logarithm, and the draws average over the grid.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np
import scipy

from hyperbench.arrays import Array
from hyperbench.data.clusters import effective_records, row_weights
from hyperbench.data.records import Records
from hyperbench.errors import Refusal
from hyperbench.inference.averaging import model_weights
from hyperbench.inference.laplace import LaplaceApproximation, observed_information, without_negative_curvature
from hyperbench.inference.mixing import Orders
from hyperbench.inference.optimise import Recorder
from hyperbench.inference.posterior import FINAL_TOLERANCE, SEARCH_TOLERANCE, MapFit, fit_map
from hyperbench.inference.priors import MultivariateNormalPrior
from hyperbench.likelihood.tree import LEFT_OUT, TreeLikelihood, TreeParameters
from hyperbench.models.mixture import Mixture
from hyperbench.plugins.contracts import Draws, Estimate
from hyperbench_methods.mk.average import Candidate, mixed, shares_of


class Normal(NamedTuple):
    mean: float
    sd: float


@dataclass(frozen=True)
class Constants:
    """The prior of `mk`, on both routes, and the exact route's search. Rates are in changes on a typical branch.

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
    # So may one on a tree. Where a model without losses is weighed too, that one covers the case that all are kept.
    weighed_loss_sd: float = 2.0
    # The level of the base rates is centred on the log of the apparent gains' mean rate, and that of the losses lower.
    level_sd: float = 2.0
    loss_offset: float = -1.0
    error_level: Normal = Normal(-4.6, 1.5)  # noqa: RUF009 (error rates of about 0.5%)
    # On a relaxed clock the influences share a level about 0. It changes no order, only how the
    # pace goes with the number of traits, and so it takes up effective lengths that are not exponential.
    influence_level_sd: float = 1.0
    # Of the factor by which a tip with too few traits is less likely to be sampled.
    logit_selection: Normal = Normal(-2.0, 3.0)  # noqa: RUF009
    # Selection is allowed for if the tips' numbers of traits pile up at some k: this many times as many tips have k as
    # have k - 1, and at most this share have fewer. Those are controls, or have lost a trait to an error.
    pile_up: float = 3.0
    most_below: float = 0.2
    # A relaxed clock's coefficients, in the order of `TreeParameters.clock`. At their means most branches move, and a
    # short branch's expected length is about in proportion to its own, wherever it lies.
    log_mean_slopes: tuple[Normal, ...] = (Normal(0.7, 0.7), Normal(0, 2), Normal(0, 1), Normal(0, 1.5))
    log_odds: tuple[Normal, ...] = (Normal(1, 2), Normal(0.5, 1), Normal(0, 2), Normal(0, 1), Normal(0, 1.5))

    # The search for modes, which runs at the prior's median scale. It stops once a step gains less than the tolerance,
    # and keeps a mode that is within so many nats of the best. A start may still gain `outlook` times what it gained in
    # the second half of its last round.
    search_tolerance: float = 0.01
    mode_nats: float = 4.0
    outlook: float = 8.0
    snapshot_clock: tuple[float, ...] = (0, 1, 0, 0, -2, 0, 4, 0, 0)  # a start, at which the tree says little


CONSTANTS = Constants()
LOG_SCALE, LOG_ONSET = CONSTANTS.log_scale, CONSTANTS.log_onset
CLOCK_MEANS, CLOCK_SDS = np.transpose(CONSTANTS.log_mean_slopes + CONSTANTS.log_odds)
ERRORS = ("false_positive", "false_negative")


def apparent_min_traits(tip_states: Array) -> int:
    """The number of traits that the tips seem to have been chosen for, or 0. An unknown value may be a trait."""
    counts = np.bincount((tip_states != 0).sum(axis=1), minlength=2)
    at_k, below, fewer = counts[1:], counts[:-1], counts.cumsum()[:-1]
    piles_up = (at_k >= CONSTANTS.pile_up * (below + 1)) & (fewer <= CONSTANTS.most_below * counts.sum())
    return int(np.argmax((at_k - below) * piles_up)) + 1 if piles_up.any() else 0


class Group(NamedTuple):
    """A parameter for each trait, at these places in x. They scatter by `sd` about a level that they share."""

    places: Array
    sd: float
    level: Normal


class Prior:
    """`groups` has the log base rates, and whichever of "losses", "false_positive" and "false_negative" are fitted.

    `start` is where a fit begins: each trait at the rate that its apparent gains suggest.
    """

    def __init__(self, records: Records, at: TreeParameters, losses_are_weighed: bool = False) -> None:
        self.at, forest = at, at.forest
        time = forest.lengths.sum() / forest.typical
        if forest.is_series:
            time += len(forest.roots) * np.exp(LOG_ONSET.mean)
            time *= effective_records(records) / records.n_records
        crude = (row_weights(records) @ ((records.states == 1) & ~records.starts()) + 0.5) / max(time, 1)
        level, places = float(np.log(crude.mean())), np.arange(at.size)
        self.groups = {"base_rates": Group(at.base_rates, CONSTANTS.base_rate_sd, Normal(level, CONSTANTS.level_sd))}
        if at.family.reversible:
            on_tree = CONSTANTS.weighed_loss_sd if losses_are_weighed else CONSTANTS.loss_sd
            sd = CONSTANTS.series_loss_sd if forest.is_series else on_tree
            self.groups["losses"] = Group(
                places[at.losses], sd, Normal(level + CONSTANTS.loss_offset, CONSTANTS.level_sd)
            )
        if at.family.noise.estimate:
            for name, logits in zip(ERRORS, places[at.errors].reshape(2, -1), strict=True):
                self.groups[name] = Group(logits, CONSTANTS.error_sd, CONSTANTS.error_level)
        self.mean = np.zeros(at.size)
        self.mean[at.onset], self.mean[at.selection] = LOG_ONSET.mean, CONSTANTS.logit_selection.mean
        if at.family.relaxed:
            self.mean[at.clock] = CLOCK_MEANS
        for group in self.groups.values():
            self.mean[group.places] = group.level.mean
        self.start = self.mean.copy()
        self.start[at.base_rates] = np.log(crude)

    def start_as_snapshots(self) -> Array:
        """For a relaxed clock: nearly all change is on the tips' branches, and each trait has its odds at the tips."""
        at, start, states = self.at, self.start.copy(), self.at.forest.states
        start[at.clock] = CONSTANTS.snapshot_clock
        odds = ((states == 1).sum(axis=0) + 0.5) / ((states == 0).sum(axis=0) + 0.5)
        start[at.base_rates] = np.log(odds * max(at.features.values[:, 2].sum(), 1) / max(at.features.total_length, 1))
        return start

    def starts(self, others: Sequence[Candidate]) -> list[Array]:
        """From the fits of other families, and from none.

        With losses on a relaxed clock, a vague start drifts to fast gains and losses, and is slow to get there.
        """
        at = self.at
        starts = [at.carried(other.x, other.at, self.start) for other in others]
        if starts and at.family.relaxed and at.family.reversible:
            return starts
        return [*starts, self.start, *([self.start_as_snapshots()] if at.family.relaxed else [])]

    def normal(self, scale: float) -> MultivariateNormalPrior:
        return MultivariateNormalPrior(self.mean, self.precision(scale))

    @cached_property
    def _fixed_precision(self) -> Array:
        """(size, size), with zeros for the influences."""
        at, precision = self.at, np.zeros((self.at.size, self.at.size))
        precision[at.onset, at.onset] = LOG_ONSET.sd**-2
        precision[at.selection, at.selection] = CONSTANTS.logit_selection.sd**-2
        if at.family.relaxed:
            precision[at.clock, at.clock] = np.diag(CLOCK_SDS**-2)
        for places, sd, level in self.groups.values():
            precision[np.ix_(places, places)] = np.linalg.inv(sd**2 * np.eye(len(places)) + level.sd**2)
        return precision

    def precision(self, scale: float) -> Array:
        """(size, size), when the influences have this standard deviation."""
        is_influence = self._fixed_precision.diagonal() == 0
        shared = CONSTANTS.influence_level_sd**2 * self.at.family.relaxed
        together = shared / (scale**2 + is_influence.sum() * shared) * is_influence[:, None] * is_influence
        return np.asarray(self._fixed_precision + (np.diag(is_influence) - together) / scale**2)


_GRID = np.linspace(-3.5, 2.5, 25)  # of the log scale, in its prior's standard deviations
_SCALES = np.exp(LOG_SCALE.mean + LOG_SCALE.sd * _GRID)
# An evaluation is dear, and the complete-data information comes with it, so the optimiser gets that as a new
# preconditioner after each round of so many iterations. The last length is repeated.
_ROUNDS = (6, 12, 24, 40)
_MIRROR_IMAGES = 12  # in pairs of opposite orders, so that two identical traits come first equally often


class _Fitter:
    """Follows one mode from its start as the scale of the influences changes, within one budget of iterations.

    height: the log posterior at x, up to a constant. outlook: a generous guess of what the likelihood may still gain.
    """

    def __init__(self, likelihood: TreeLikelihood, prior: Prior, start: Array, max_iterations: int) -> None:
        self.likelihood, self.prior, self.max_iterations = likelihood, prior, max_iterations
        self.x, self.iterations, self.recorder = start, 0, Recorder()
        self.height, self.outlook = -np.inf, np.inf

    def complete_information(self) -> Array:
        return self.likelihood.complete_information(self.x, self.likelihood.weights())

    def rounds(self, scale: float, tolerance: float, information: Array | None = None) -> Iterator[MapFit]:
        """Go on to the mode at this scale. `information` is the first preconditioner, if there is a good one."""
        prior = self.prior.normal(scale)
        for length in chain(_ROUNDS if information is None else (), repeat(_ROUNDS[-1])):
            hessian = (self.complete_information() if information is None else information) + prior.precision
            n_marks = len(self.recorder.marks)
            with self.likelihood.near(self.x):
                fit = fit_map(
                    self.likelihood,
                    prior,
                    start=self.x,
                    max_iterations=min(length, self.max_iterations - self.iterations),
                    tolerance=tolerance,
                    preconditioner=np.linalg.inv(np.linalg.cholesky(hessian)),
                    recorder=self.recorder,
                )
            self.x, offsets, information = fit.x, fit.x - prior.centre, None
            log_likelihood = self.likelihood.evaluate(fit.x, self.likelihood.weights()).log_likelihood
            self.height = log_likelihood - float(offsets @ prior.precision @ offsets) / 2
            self.iterations += fit.minimum.iterations
            # States that were skipped may have come to matter, and then the climb goes on with them.
            missed = max(self.height + fit.minimum.value - 2 * LEFT_OUT, 0)
            if missed:
                fit = replace(fit, minimum=replace(fit.minimum, converged=False, reason="max_iterations"))
            ended = fit.minimum.reason != "max_iterations" or self.iterations >= self.max_iterations
            climb = [mark[2] for mark in self.recorder.marks[n_marks:]]
            lately = abs(climb[-1] - climb[len(climb) // 2]) if len(climb) > 3 else np.inf
            self.outlook = 0.0 if ended else CONSTANTS.outlook * (lately + missed)
            yield replace(fit, minimum=replace(fit.minimum, iterations=self.iterations))
            if ended:
                return

    def fit(self, scale: float, tolerance: float, information: Array) -> MapFit:
        return list(self.rounds(scale, tolerance, information))[-1]

    def held_out(self, scale: float) -> float:
        """The leave-one-out score at x, less the effective number of parameters."""
        score, information = self.likelihood.leave_one_out(self.x).sum(), self.complete_information() / 2
        return float(score - np.linalg.solve(information + self.prior.precision(scale), information).trace())

    def approximations(self, scales: Array, information: Array) -> list[LaplaceApproximation]:
        gradient = self.likelihood.evaluate(self.x, self.likelihood.weights()).gradient
        return [LaplaceApproximation(self.x, gradient, information, self.prior.normal(scale)) for scale in scales]

    def learn_scale(self, information: Array) -> float:
        return float(np.exp(_scale_weights(self.approximations(_SCALES, information)) @ np.log(_SCALES)))

    def estimate(self, scale: float | None, n_draws: int, seed: int) -> Estimate:
        """Finish the fit. `scale` is the standard deviation of the influences, or None to learn it."""
        likelihood, learn, at, rng = self.likelihood, scale is None, self.prior.at, np.random.default_rng(seed)
        information = self.complete_information() / 2  # as if half of the information in the changes reached the tips
        scale = scale or self.learn_scale(information)
        fit = self.fit(scale, SEARCH_TOLERANCE if learn else FINAL_TOLERANCE, information)
        if learn or n_draws:
            with likelihood.roughly_near(fit.x):
                information = without_negative_curvature(observed_information(likelihood, fit.x))
        if learn:
            fit = self.fit(scale := self.learn_scale(information), FINAL_TOLERANCE, information)
        estimate = fit.estimate(influence_scale=scale)
        estimate = replace(estimate, details={"route": "exact", **estimate.details})
        orders = Orders(at.forest.states, at.family.rules, at.model, np.arange(at.losses.start, at.errors.stop))
        if n_draws:
            approximations = self.approximations(_SCALES if learn else np.array([scale]), information)
            picks = rng.choice(len(approximations), n_draws, p=_scale_weights(approximations) if learn else None)
            points = orders.relabelled(np.array([approximations[k].draw(rng) for k in picks]), rng)
            models = [likelihood.model(x) for x in points]
            draws = Draws(models, "normal approximation", np.array([model.theta for model in models]))
            estimate = replace(estimate, draws=draws)
        if orders.blocks:  # swapping traits with identical columns gives a mode that is just as good
            images = orders.relabelled(np.tile(fit.x, (_MIRROR_IMAGES, 1)), np.random.default_rng(seed))
            images, counts = np.unique(images, axis=0, return_counts=True)
            mixture = Mixture(list(map(likelihood.model, images)), counts / counts.sum())
            estimate = replace(estimate, dynamics=mixture, influence=likelihood.influence(orders.symmetrised(fit.x)))
        return estimate


def _scale_weights(approximations: list[LaplaceApproximation]) -> Array:
    """The posterior probability of each of `_SCALES`."""
    return model_weights(np.array([laplace.log_evidence for laplace in approximations]), -(_GRID**2) / 2)


class ExactCandidate:
    """The modes that several starts lead to, as a `Candidate`.

    others: fits of other families to the same records, from which it starts too.
    scale: the standard deviation of the influences, or None to learn it.
    to_reach: a start is given up once it has no prospect of this held-out score, or of the best mode so far.
    """

    def __init__(
        self,
        likelihood: TreeLikelihood,
        prior: Prior,
        others: Sequence[Candidate],
        scale: float | None,
        max_iterations: int,
        seed: int,
        to_reach: float = -np.inf,
    ) -> None:
        self.likelihood, self.prior, self.at, self.scale = likelihood, prior, prior.at, scale
        self.max_iterations, self.seed, self.to_reach = max_iterations, seed, to_reach
        self._first_scale = scale or float(np.exp(LOG_SCALE.mean))
        self._modes: list[_Fitter] = []  # best first
        self.x, self.held_out = prior.start, -np.inf
        starts = prior.starts(others)
        heights = np.array([self._height(start) for start in starts])
        if not np.isfinite(heights).any():
            raise Refusal("the records are impossible under these settings. Relax them, or set estimate_errors=true")
        for k in np.argsort(-heights)[: np.isfinite(heights).sum()]:
            self._climb(starts[k])
        for other in others:
            if other.at.family == self.at.family.simpler():
                self.match(other)

    def match(self, simpler: Candidate) -> None:
        """If a family that this one contains fits better, climb from there, with what it lacks made negligible."""
        negligible = np.full(self.at.size, -np.log(10 * len(self.at.forest.parents)))
        start = self.at.carried(simpler.x, simpler.at, negligible)
        if simpler.held_out > -np.inf and self._value(start) > self._value(self.x) + 1:
            self._climb(start)

    def _value(self, x: Array) -> float:
        return self.likelihood.value(x, self.likelihood.weights())

    def _height(self, x: Array) -> float:
        offsets = x - self.prior.mean
        return self._value(x) - float(offsets @ self.prior.precision(self._first_scale) @ offsets) / 2

    def _same_hill(self, one: _Fitter, other: _Fitter) -> bool:
        """Whether no valley lies between them."""
        return self._height((one.x + other.x) / 2) > min(one.height, other.height)

    def _climb(self, start: Array) -> None:
        fitter, modes = _Fitter(self.likelihood, self.prior, start, self.max_iterations), self._modes
        for _ in fitter.rounds(self._first_scale, CONSTANTS.search_tolerance):
            if modes and fitter.height + fitter.outlook < modes[0].height - CONSTANTS.mode_nats:
                return
            if (score := fitter.held_out(self._first_scale)) + fitter.outlook < self.to_reach - CONSTANTS.mode_nats:
                return
            if any(
                0 <= mode.height - fitter.height < CONSTANTS.mode_nats and self._same_hill(fitter, mode)
                for mode in modes
            ):
                return
        if not modes or fitter.height > modes[0].height:
            self.x, self.held_out = fitter.x, score
        others = [mode for mode in modes if mode.height > fitter.height or not self._same_hill(fitter, mode)]
        self._modes = sorted([fitter, *others], key=lambda mode: -mode.height)

    def estimate(self, n_draws: int) -> Estimate:
        """Modes that are about as good share the weight, as they do in the default for snapshots."""
        heights = np.array([mode.height for mode in self._modes])
        weights = scipy.special.softmax(heights[heights >= heights[0] - CONSTANTS.mode_nats] / 2)
        counts = shares_of(n_draws, weights)
        return mixed([self._modes[k].estimate(self.scale, n, self.seed) for k, n in enumerate(counts)], weights)
