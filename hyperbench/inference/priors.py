"""Priors on a likelihood's parameters. A prior is one value, from which both a fit and its intervals are computed."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import scipy

from hyperbench.arrays import Array
from hyperbench.likelihood.base import RateLikelihood

# A prior standard deviation, in log rate, past which a parameter is as good as unpenalised.
WIDEST = 10.0


class Prior(ABC):
    """A density on the standardised parameters z = (x - centre) / widths.

    centre: (size,), the prior's mode.
    widths: (k,), the scale of each of the first k parameters. The others, such as step weights and error rates, have
        a prior inside the likelihood.
    """

    centre: Array
    widths: Array

    def standardised(self, x: Array) -> Array:
        """z for x, or for a stack of them."""
        return np.asarray((x - self.centre)[..., : len(self.widths)] / self.widths)

    @abstractmethod
    def cost(self, z: Array) -> tuple[Array, Array]:
        """Minus the log density of each row of z, up to a constant, and its gradient."""

    @abstractmethod
    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """n rows of z."""

    def curvature(self, z: Array) -> Array:
        """The diagonal of a parabola that touches `cost` at z and lies about above it."""
        return np.ones(z.shape)

    def for_draws(self) -> "Prior":
        """The prior under which the posterior is drawn: this one, or one as good that is easier to explore."""
        return self


class Spreads(NamedTuple):
    """The prior's scale, in log rate, for each block of `RateLikelihood.blocks`."""

    base: float
    influence: float
    effect: float = 1.0
    departure: float = 1.0
    start: float = 1.0


class RatePrior(Prior):
    """A prior on the L² model, in which each block of parameters has one scale.

    level: the centre of the log base rates. Everything else is centred on 0.
    """

    def __init__(self, likelihood: RateLikelihood, spreads: Spreads, level: float = 0.0) -> None:
        self.likelihood, self.spreads = likelihood, spreads
        self.centre, self.widths = np.zeros(likelihood.size), np.empty(sum(map(len, likelihood.blocks.values())))
        self.centre[likelihood.blocks["base"]] = level
        for name, places in likelihood.blocks.items():
            self.widths[places] = getattr(spreads, name)


class NormalPrior(RatePrior):
    """Normal, with `spreads` as the standard deviations. Its MAP estimate is a ridge fit with the penalty 1 / spread².

    correlation: between the two influences that a pair of traits have on each other.
    """

    def __init__(
        self, likelihood: RateLikelihood, spreads: Spreads, level: float = 0.0, correlation: float = 0.0
    ) -> None:
        super().__init__(likelihood, spreads, level)
        self.correlation = correlation
        # The place of θ[j, i] for that of θ[i, j]. Any other parameter is its own partner.
        self.partners = np.arange(len(self.widths))
        self.partners[likelihood.thetas] = likelihood.theta(self.partners).T.ravel()
        self._correlations = correlation * (self.partners != np.arange(len(self.widths)))

    def cost(self, z: Array) -> tuple[Array, Array]:
        gradient = z
        if self.correlation:
            gradient = (z - self._correlations * z[:, self.partners]) / (1 - self._correlations**2)
        return np.einsum("ij,ij->i", z, gradient) / 2, gradient

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        z = rng.normal(size=(n, len(self.widths)))
        shared = (z + z[:, self.partners]) / 2
        return np.asarray(shared * np.sqrt(1 + self._correlations) + (z - shared) * np.sqrt(1 - self._correlations))

    def for_draws(self) -> "NormalPrior":
        """A flat prior has no draws, so no spread is above `WIDEST`."""
        spreads = Spreads(*np.minimum(self.spreads, WIDEST))
        return NormalPrior(self.likelihood, spreads, self.centre[0], self.correlation)


class LassoPrior(RatePrior):
    """Laplace, with `spreads` as the scales, but normal for the base rates. Its MAP estimate is a lasso fit.

    rounding: |z| is taken as √(z² + rounding²), so that the cost has a gradient everywhere.
    """

    def __init__(self, likelihood: RateLikelihood, spreads: Spreads, rounding: float = 0.3) -> None:
        super().__init__(likelihood, spreads)
        self.rounding = rounding
        self.is_laplace = np.ones(len(self.widths), np.bool_)
        self.is_laplace[likelihood.blocks["base"]] = False

    def cost(self, z: Array) -> tuple[Array, Array]:
        size = np.sqrt(z * z + self.rounding**2)
        return np.where(self.is_laplace, size, z * z / 2).sum(axis=1), np.where(self.is_laplace, z / size, z)

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        shape = n, len(self.widths)
        normal = rng.normal(size=shape)
        return np.where(self.is_laplace, rng.laplace(size=shape), normal)

    def curvature(self, z: Array) -> Array:
        return np.where(self.is_laplace, 1 / np.sqrt(z * z + self.rounding**2), 1)

    def for_draws(self) -> "LassoPrior":
        """A posterior has little mass at the kink, so the default, wide rounding does as well as a sharp one."""
        return LassoPrior(self.likelihood, self.spreads)


class MultivariateNormalPrior(Prior):
    """Normal on all of x, for any likelihood, with this (size,) mean and (size, size) precision."""

    def __init__(self, mean: Array, precision: Array) -> None:
        self.centre, self.precision, self.widths = mean, precision, precision.diagonal() ** -0.5
        self._precision_of_z = precision * self.widths * self.widths[:, None]

    def cost(self, z: Array) -> tuple[Array, Array]:
        gradient = z @ self._precision_of_z
        return np.einsum("ij,ij->i", z, gradient) / 2, gradient

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        factor = scipy.linalg.cholesky(self._precision_of_z)
        return np.asarray(scipy.linalg.solve_triangular(factor, rng.normal(size=(n, len(factor))).T).T)
