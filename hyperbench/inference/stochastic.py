"""The L² model's posterior from a sampled likelihood, whose gradient is known only with noise.

The mode is found by stochastic approximation EM, in the form that takes a Newton step given the sampled paths (Gu &
Kong 1998, PNAS 95:7270), with Polyak-Ruppert averaging. Draws come from stochastic-gradient Langevin dynamics (Welling
& Teh 2011, ICML) with momentum. Both are preconditioned by the `Curvature` given the paths.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
import scipy

from hyperbench.arrays import Array
from hyperbench.inference.priors import Prior
from hyperbench.likelihood.base import BOUND
from hyperbench.likelihood.sampled import SampledLikelihood


@dataclass(frozen=True)
class Constants:
    """Those of the fits on a sampled likelihood. They were set on malaria, mtdna and simulations with seeds from 1000.

    Steps are in units of a Newton step, and moves in log rate.
    """

    # The ascent to the mode.
    step: float = 0.7
    momentum: float = 0.5
    longest_move: float = 1.5
    decay: float = 0.35  # the power of the iteration by which later steps shrink
    # Of a fit that only ranks penalties: the first, and each that goes on from it. With `rough_values` of the data's
    # values or more, twice as many rank them alike. Smaller data are noisy, and get more in proportion.
    rough_iterations: tuple[int, int] = (40, 24)
    rough_values: int = 20_000
    most_rough: float = 3.0
    # The iterations of each start that are dropped, and those in the first window that is averaged: as many as pass
    # over `window_values` of the data's values, within these bounds. Small data are cheap, and their gradient is noisy.
    window: tuple[int, int] = (32, 128)
    window_values: int = 1_500_000
    agreement: float = 0.015  # the mean difference in a precedence at which the starts have found one mode
    # The ascent is given up when a doubled window leaves more than this share of that difference: first for starts in
    # one mode, where noise alone leaves 0.71, and then for starts in several.
    progress: tuple[float, float] = (0.9, 0.75)
    # Langevin dynamics.
    # The paths lag behind the parameters, which is friction enough where the order is in doubt. A step of 0.55 with a
    # friction of 0.25 gives the same spreads, and about half as many effective draws.
    langevin_step: float = 0.75
    friction: float = 0.08
    longest_kick: float = 4.0
    too_hot: float = 1.3  # the configurational temperature, which should be 1, at which the step is halved
    first_length: int = 100  # of a chain: about ten autocorrelation times on simulated data
    drawn_numbers: float = 4e6  # in all the draws, unless that leaves fewer than `fewest_draws`
    fewest_draws: int = 40
    # The curvature.
    refresh: int = 32  # iterations between two, once the first few are past
    block_numbers: float = 1.1e6  # in all its blocks
    least_precision: float = 1.0  # so that no step leaps where a rate is too rare to have any curvature
    fixed_precision: float = 1e7  # at which a parameter cannot move
    # Cross-validation uses only as many folds as hold so many records, or so many values, between them.
    held_out_records: int = 500
    held_out_values: int = 20_000


CONSTANTS = Constants()


def _times(matrices: Array, vectors: Array) -> Array:
    return np.asarray((matrices @ vectors[..., None])[..., 0])


class Curvature:
    """M, close to minus the Hessian of the log posterior at x, given the paths.

    Each event's rate is a regression on the traits held, so M has a block B[j] = A[j] + Λ[j] for each: the data's part
    and the prior's. The commonest traits are in the blocks, and any others have a diagonal. Only the ratios of rates
    count, so raising them all alike costs far less than the blocks say. Woodbury's identity allows for that:
    M⁻¹ = B⁻¹ + G S⁻¹ Gᵀ, with G[j] = 1 - B[j]⁻¹ Λ[j] and S = Σ Λ[j] G[j].

    precision: (size,), the diagonal of the prior's.
    """

    def __init__(self, likelihood: SampledLikelihood, x: Array, weights: Array, precision: Array) -> None:
        n, places, histories = likelihood.n_traits, likelihood.places, likelihood.histories
        self.places, self.exists = places, places >= 0
        fixed = CONSTANTS.fixed_precision
        prior = np.where(self.exists, precision[places].clip(CONSTANTS.least_precision, fixed), fixed)
        commonest = np.argsort(-(likelihood.records.states != 0).sum(axis=0), kind="stable")
        movable = commonest[(prior[commonest] < fixed).any(axis=1)]
        self.sources = np.r_[n : len(places), movable[: int((CONSTANTS.block_numbers / (n + 1)) ** 0.5)]]
        likelihood.start(x)
        model = likelihood.path_model(x)
        for _ in range(2):  # nothing else moves the light records' paths
            histories.redraw(model, weights * likelihood.is_light)
        joint, alone = histories.curvature(model, weights, self.sources)
        self.prior, diagonal = prior[self.sources].T, np.arange(len(self.sources))
        blocks = joint.copy()
        blocks[:, diagonal, diagonal] += self.prior
        self.inverses = np.linalg.inv(blocks)
        shared = (self.prior[:, :, None] * (self.inverses @ joint)).sum(axis=0)
        self.shared_inverse = np.linalg.inv((shared + shared.T) / 2 + 1e-3 * np.eye(len(diagonal)))
        self.alone = 2 * alone + prior  # doubled, since they are not independent of the blocks
        self.others = self._of_observation(likelihood, x, weights)
        self._roots: tuple[Array, Array] | None = None

    @staticmethod
    def _of_observation(likelihood: SampledLikelihood, x: Array, weights: Array) -> Array:
        """The diagonal for the step weights and error rates, which end x."""
        steps, errors, seen = np.exp(x[likelihood.steps]), x[likelihood.errors], likelihood.seen(weights)
        if len(steps):
            steps += (seen.steps + weights.sum() * scipy.special.softmax(x[likelihood.steps])) / 2
        if len(errors):
            wrong, right = seen.errors
            errors = (wrong + (wrong + right) * scipy.special.expit(errors) / 2) / 2
        return np.asarray(np.r_[steps, errors] + CONSTANTS.least_precision)

    def _as_x(self, grid: Array, blocks: Array, shift: Array, others: Array, longest: float) -> Array:
        grid[self.sources] = (blocks + shift - _times(self.inverses, self.prior * shift)).T
        grid *= self.exists
        grid /= np.maximum(np.abs(grid).max(axis=0) / longest, 1)
        result = np.empty(int(self.exists.sum()) + len(others))
        result[self.places[self.exists]] = grid[self.exists]
        result[len(result) - len(others) :] = others.clip(-longest, longest)
        return result

    def solve(self, gradient: Array, longest: float) -> Array:
        """M⁻¹ · gradient, with each event's part shortened until no entry is above `longest`."""
        grid = gradient[self.places] * self.exists
        in_blocks = grid[self.sources].T
        blocks = _times(self.inverses, in_blocks)
        shift = self.shared_inverse @ (in_blocks - self.prior * blocks).sum(axis=0)
        others = gradient[len(gradient) - len(self.others) :] / self.others
        return self._as_x(grid / self.alone, blocks, shift, others, longest)

    def noise(self, rng: np.random.Generator) -> Array:
        """A normal draw whose covariance is M⁻¹."""
        self._roots = self._roots or (np.linalg.cholesky(self.inverses), np.linalg.cholesky(self.shared_inverse))
        blocks, shift = (_times(root, rng.standard_normal(root.shape[:-1])) for root in self._roots)
        grid, others = (rng.standard_normal(part.shape) / np.sqrt(part) for part in (self.alone, self.others))
        return self._as_x(grid, blocks, shift, others, np.inf)


class StochasticPosterior:
    """The likelihood, with its records counted by `weights`, times the prior."""

    def __init__(self, likelihood: SampledLikelihood, prior: Prior, weights: Array) -> None:
        self.likelihood, self.prior, self.weights = likelihood, prior, weights

    def first_guess(self) -> Array:
        """No influences, and base rates from how often each trait was gained."""
        likelihood, x = self.likelihood, self.prior.centre.copy()
        records, weights = likelihood.records, self.weights[likelihood.records.owners]
        open_ = ~records.starts()
        odds = (weights @ (open_ & (records.states == 1)) + 0.5) / (weights @ (open_ & (records.states == 0)) + 0.5)
        log_rates = np.log(odds if likelihood.family.sampling == "clock" else np.log1p(odds))
        np.fill_diagonal(likelihood.theta(x), log_rates - (likelihood.family.sampling == "step") * log_rates.mean())
        x[likelihood.errors] = -2.0
        return x

    def dispersed_start(self, rng: np.random.Generator, sign: int) -> Array:
        """The first guess, moved at random. A log rate sums many influences, so each of those moves less."""
        x, n = self.first_guess(), self.likelihood.n_traits
        widths = np.where(np.eye(n), 1, self.likelihood.theta(self.prior.widths).clip(max=1) * min(1, 2 / n**0.5))
        self.likelihood.theta(x)[:] += sign * rng.normal(0, widths)
        return x

    def _gradient(self, x: Array, midway: bool = False) -> Array:
        gradient = self.likelihood.given_paths(x, self.weights, redraw=True, midway=midway).gradient
        widths = self.prior.widths
        gradient[: len(widths)] -= self.prior.cost(self.prior.standardised(x[None]))[1][0] / widths
        return gradient

    def _curvature(self, x: Array, precision: Array) -> Curvature:
        """precision: the prior's, of the standardised parameters."""
        return Curvature(self.likelihood, x, self.weights, precision / self.prior.widths**2)

    def ascend(self, x: Array, n_bold: int, settled: bool = False) -> Iterator[Array]:
        """Stochastic approximation EM from x. The first n_bold steps have momentum, and later ones shrink.

        settled: x is near the mode already, so the curvature changes little at first.
        """
        velocity = np.zeros(len(x))
        for iteration in count():
            if iteration % CONSTANTS.refresh == 0 or (iteration in (1, 2, 4, 8, 16) and not settled):
                curvature = self._curvature(x, self.prior.curvature(self.prior.standardised(x[None]))[0])
            momentum, step = CONSTANTS.momentum * min(iteration / 8, 1), CONSTANTS.step
            if iteration > n_bold:
                momentum, step = 0, step * (n_bold / iteration) ** CONSTANTS.decay
            velocity = momentum * velocity + step * curvature.solve(self._gradient(x), CONSTANTS.longest_move)
            yield (x := (x + velocity).clip(-BOUND, BOUND))

    def _precision_for_draws(self) -> Array:
        """A log rate sums an influence for each trait held, so on heavy records each must take smaller steps."""
        precision = self.prior.curvature(np.full((1, len(self.prior.widths)), 0.3))[0]
        held = float(np.quantile((self.likelihood.records.states != 0).sum(axis=1), 0.9))
        least = np.full(len(precision), held / 5)
        np.fill_diagonal(self.likelihood.theta(least), 0)
        return np.asarray(np.maximum(precision, least * self.prior.widths**2))

    def langevin(self, mode: Array) -> Iterator[Array]:
        """Langevin dynamics by the BAOAB scheme (Leimkuhler & Matthews 2013), which is exact for a normal law.

        The paths move between the half kicks of two steps. In equilibrium each parameter's covariance with its force
        is -1, so far more than that shows steps too long for the posterior, and the chain starts again with half.
        """
        rng, x, step, n = self.likelihood.rng, mode, CONSTANTS.langevin_step, CONSTANTS.refresh
        for block in count():
            if block < 3:
                curvature = self._curvature(x, self._precision_for_draws())
            if x is mode:  # with no potential energy, so twice the mean kinetic energy spares a long warming
                velocity = 2**0.5 * curvature.noise(rng)
            persistence, products, (places, forces) = np.exp(-CONSTANTS.friction * step), 0.0, np.zeros((2, len(x)))
            for _ in range(n):
                force = self._gradient(x, midway=True)
                places, forces, products = places + x, forces + force, products + x @ force
                kicked = velocity + step * curvature.solve(force, CONSTANTS.longest_kick)
                velocity = persistence * kicked + np.sqrt(1 - persistence**2) * curvature.noise(rng)
                yield (x := (x + step * (kicked + velocity) / 2).clip(-BOUND, BOUND))
            if (places @ forces / n - products) / n > CONSTANTS.too_hot * len(x) + 10:
                x, step = mode, step / 2
