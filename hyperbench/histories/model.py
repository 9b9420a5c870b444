"""The L² model and its observation as the Gibbs sampler takes them, and the constants of the annealing."""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np

from hyperbench.arrays import Array
from hyperbench.data.noise import NO_NOISE, Noise
from hyperbench.histories.gibbs import set_factors
from hyperbench.kernels import lanes
from hyperbench.kernels.record_paths import Model


@dataclass(frozen=True)
class Annealing:
    """The constants of sampled likelihoods. They trade time against Monte Carlo error, and were not calibrated.

    None depends on the number of records, so a record's estimate is as good in any data.
    """

    # Independent estimates of each likelihood. Their spread gives the Monte Carlo error.
    batches: int = 4
    # Sweeps of annealing for each step of a path, and their bounds.
    sweeps_a_step: int = 3
    fewest_sweeps: int = 64
    most_sweeps: int = 256
    # A sweep moves half of a record's traits, but a long path only about so many traits times steps, or the fewest.
    moved_steps: int = 1500
    fewest_moves: int = 8
    # The nats that breaking a rule costs just before the end of annealing.
    hardening: float = 20.0
    # Sweeps over which the paths are reweighted to a chain that is not an L² model.
    reweightings: int = 16
    # Sweeps from which unknown values are estimated, to within about 0.04.
    imputations: int = 400
    # The most nats that the jackknife adds to one record.
    largest_correction: float = 2.0


ANNEALING = Annealing()


class Constraints(Protocol):
    """The members of `Rules`, which is in a later layer, that samplers use."""

    def __hash__(self) -> int: ...

    @property
    def needs(self) -> Array: ...

    @property
    def listed(self) -> Array: ...

    @property
    def allowed(self) -> Array: ...

    def permits(self, states: Array) -> Array: ...


class NearestRates(NamedTuple):
    """An L² model that stands for a chain. It is the chain itself if `same`."""

    theta: Array
    rules: Constraints | None = None
    same: bool = False


def rows_of_rates(n_rows: int, n_traits: int) -> Array:
    """Zeros, laid out as `kernels.rates` describes."""
    return lanes.zeros(n_rows * (n_traits // lanes.WIDTH + 1), lanes.WIDTH)


def by_event(rows: Array, n_traits: int) -> Array:
    """A view of such rows as (rows, L + 1)."""
    return rows.reshape(-1, lanes.WIDTH * (n_traits // lanes.WIDTH + 1))[:, : n_traits + 1]


@lru_cache(4)
def _laid_out(rules: Constraints | None, n_traits: int) -> tuple[Array, Array, Array, Array, Array, Array, Array]:
    """A `Model`'s fields from `needs` to `sizes`. Copies have the one layout that the kernels are compiled for."""
    needs, listed, allowed = np.zeros((0, 2), np.int64), *np.zeros((2, 0, n_traits), np.bool_)
    if rules is not None:
        needs, listed, allowed = np.argwhere(rules.needs).copy(), rules.listed.copy(), rules.allowed.copy()
    by_parent, traits = needs[np.argsort(needs[:, 1], kind="stable")], np.arange(n_traits + 1)
    links = np.searchsorted(needs[:, 0], traits), by_parent[:, 0].copy(), np.searchsorted(by_parent[:, 1], traits)
    return needs, *links, listed, allowed, listed.sum(axis=1)


@dataclass(frozen=True, eq=False)
class PathModel:
    """An L² model with its rules and its recording errors.

    effects: on a clock, how each trait changes the log rate of being observed. None by step.
    log_steps: (L + 1,), a further log weight for a snapshot that truly has so many traits. With covariates each
        record has a row of them.
    design, slopes: (records, C) and (C, L). Covariates add their product to each record's log base rates.
    """

    theta: Array
    rules: Constraints | None = None
    noise: Noise = NO_NOISE
    effects: Array | None = None
    log_steps: Array | None = None
    design: Array = field(default_factory=lambda: np.zeros((0, 0)))
    slopes: Array = field(default_factory=lambda: np.zeros((0, 0)))

    @property
    def is_uniform(self) -> bool:
        """Whether it is the same at every `share`, but for a constant."""
        flat = self.log_steps is None or not np.ptp(self.log_steps)
        return flat and self.rules is None and self.effects is None and not (self.theta.any() or self.slopes.any())

    def chances(self) -> Array:
        """[truly present, recorded value + 1]."""
        fp, fn = self.noise.false_positive, self.noise.false_negative
        return np.array([[1, 1 - fp, fp], [1, fn, 1 - fn]], np.float64)

    def compiled(self, share: float = 1.0) -> Model:
        """The tempered model, whose log weights are `share` times this one's. At 0 every order is equally likely."""
        n = len(self.theta)
        rows = rows_of_rates(2 * n + 2, n)
        set_factors(
            np.ascontiguousarray(share * self.theta),
            np.zeros(0) if self.effects is None else share * self.effects,
            rows,
        )
        steps = np.ones((1, n + 1))
        if self.log_steps is not None:
            steps = np.exp(share * np.atleast_2d(self.log_steps - self.log_steps.max()))
        closed = math.exp(-ANNEALING.hardening * share**2) if share < 1 else 0.0
        rules = *_laid_out(self.rules, n), closed
        return Model(rows, self.effects is not None, steps, self.chances(), *rules, self.design, share * self.slopes)
