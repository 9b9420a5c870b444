"""The interface between a method and its records, and the layout of the L² model's parameters in a vector x."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import scipy

from hyperbench.arrays import Array, pack
from hyperbench.data.noise import NO_NOISE, Noise
from hyperbench.data.records import Records, Snapshots
from hyperbench.data.resampling import Weighting
from hyperbench.errors import Refusal
from hyperbench.models.dynamics import Chain
from hyperbench.models.rates import DepartingRates, Rates
from hyperbench.models.rules import Rules
from hyperbench.observation.base import PathObservation
from hyperbench.observation.clock import OnClock
from hyperbench.observation.step import ByStep


class Evaluation(NamedTuple):
    """`log_prior` is that of the observation's parameters, which no method penalises. `gradient` is of the sum."""

    log_likelihood: float
    log_prior: float
    gradient: Array


class Trace(NamedTuple):
    """The log-likelihood after so many iterations and seconds."""

    iteration: Array
    seconds: Array
    log_likelihood: Array


def weighted_sum(weights: Array, log_likelihoods: Array) -> float:
    """A term with no weight counts for nothing, even if it is impossible."""
    return float(weights[weights > 0] @ log_likelihoods[weights > 0])


class Likelihood(ABC):
    """The log-likelihood of some records, as a function of a vector x of `size` parameters.

    It is a weighted sum of *terms*, which equal records may share. Resamples and folds only change the weights, so
    the records are compiled once. (owners[i], terms[i]) lists the terms of each record.

    `weighting` says how much each record counts if some are relatives. Set it to `Weighting.of(records)`.
    """

    size: int
    owners: Array
    terms: Array
    weighting: Weighting | None = None

    @property
    def cost(self) -> int:
        """About how many multiplications an evaluation takes."""
        return len(self.terms) * self.size

    def weights(self, chosen: Array | None = None) -> Array:
        """How much each term counts among the chosen records, repeats included, or among all."""
        n_records = self.owners.max(initial=-1) + 1 if self.weighting is None else len(self.weighting.weights)
        times = np.ones(n_records) if chosen is None else np.bincount(chosen, minlength=n_records)
        return self.term_weights(times if self.weighting is None else times * self.weighting.weights)

    def term_weights(self, by_record: Array) -> Array:
        """The weight of each term, given that of each record."""
        return np.bincount(self.terms, by_record[self.owners]).astype(np.float64, copy=False)

    def random_weights(self, n: int, rng: np.random.Generator) -> Array:
        """(n, terms), for the Bayesian bootstrap: each record, or else each cluster, gets an Exp(1) weight."""
        if self.weighting is None:
            counts = self.weights()
            return rng.gamma(counts, size=(n, len(counts)))
        return np.array([self.term_weights(self.weighting.draw(rng)) for _ in range(n)])

    def value(self, x: Array, weights: Array) -> float:
        return weighted_sum(weights, self.term_log_likelihoods(x))

    def record_log_likelihoods(self, x: Array) -> Array:
        return np.bincount(self.owners, self.term_log_likelihoods(x)[self.terms])

    def evaluate_rows(self, x: Array, weights: Array) -> tuple[Array, Array]:
        """For each row of both: the log-likelihood plus `log_prior`, and its gradient."""
        values, gradients = np.empty(len(x)), np.empty(x.shape)
        for row in range(len(x)):
            log_likelihood, log_prior, gradients[row] = self.evaluate(x[row], weights[row])
            values[row] = log_likelihood + log_prior
        return values, gradients

    def influence(self, x: Array) -> Array | None:
        """The L² matrix of x, or of each of a stack of them, if the model has one."""
        return None

    @abstractmethod
    def term_log_likelihoods(self, x: Array) -> Array: ...

    @abstractmethod
    def evaluate(self, x: Array, weights: Array) -> Evaluation:
        """The value with its gradient, which the next call may overwrite."""

    @abstractmethod
    def model(self, x: Array) -> Chain:
        """The chain that x stands for, with its observation."""


Sampling = Literal["step", "clock"]
BOUND = 20.0  # on every parameter, so that no rate overflows


@dataclass(frozen=True, eq=False)
class RateFamily:
    """observation_effects: on a clock, each trait also changes the rate of being observed.
    departing: (K, L) states whose rates are free to depart from the L² model.
    hidden: fit step weights even to complete snapshots, which are a part of data with gaps.
    free_start: on a clock, the state with no trait is left at a pace of its own, so that the share of such records says
        nothing of the other rates. A cohort of patients leaves most of them out. Only `ExactLikelihood` takes it.
    """

    sampling: Sampling = "step"
    noise: Noise = NO_NOISE
    rules: Rules | None = None
    observation_effects: bool = False
    departing: Array | None = None
    hidden: bool = False
    free_start: bool = False

    def refusal(self, records: Records, impossible: Array) -> Refusal:
        """For the records that no model of the family can give."""
        row = int(np.searchsorted(records.owners, impossible.argmax()))
        cause = "the constraints" if self.rules is not None else "these error rates"
        others = f", as are {impossible.sum() - 1} more" if impossible.sum() > 1 else ""
        return Refusal(
            f"{records.place(row)}, {records.bits(records.states[row : row + 1])[0]}, is impossible under "
            f"{cause}{others}. Relax them, or allow for errors with false_positive and false_negative"
        )


class RateLikelihood(Likelihood):
    """x is θ row by row, and then whichever of these the family and the records call for.

    effects: L changes in the log rate of being observed.
    first_wait: the log of how much more slowly the state with no trait is left, for a free start.
    departures: a change in the log rate of each trait that each departing state lacks, in the order of their keys.
    steps: L + 1 log step weights, for snapshots by step whose true states are hidden.
    errors: two logits, of twice the false-positive and false-negative rates, if those are estimated.

    `blocks` has the places of the parameters that a method puts a prior on, which come first. A new block needs a line
    there and a field of the same name in `inference.priors.Spreads`, and every way of fitting then takes it.
    """

    def __init__(self, records: Records, family: RateFamily) -> None:
        self.family, self.n_traits, self.weighting = family, records.n_traits, Weighting.of(records)
        hidden = family.hidden or bool(family.noise) or records.n_unknown > 0
        self.size = 0
        self.thetas = self._allot(self.n_traits**2)
        self.effects = self._allot(self.n_traits if family.observation_effects else 0)
        self.first_wait = self._allot(int(family.free_start))
        departing = np.zeros((0, self.n_traits), np.bool_) if family.departing is None else family.departing
        self.departing = departing[np.lexsort(departing.T)]
        # A model holds a free start as a departure of the state with no trait, which sorts first.
        n_added = int(family.free_start and bool(departing.any(axis=1).all()))
        self._model_states = np.vstack([np.zeros((n_added, self.n_traits), np.bool_), self.departing])
        self._departing_keys = pack(self._model_states)
        self.departures = self._allot(int((~departing).sum()))
        places, diagonal = np.arange(self.size), np.eye(self.n_traits, dtype=np.bool_)
        self.blocks = {
            "base": self.theta(places)[diagonal],
            "influence": self.theta(places)[~diagonal],
            "effect": places[self.effects],
            "start": places[self.first_wait],
            "departure": places[self.departures],
        }
        by_step = hidden and isinstance(records, Snapshots) and family.sampling == "step"
        self.steps = self._allot(self.n_traits + 1 if by_step else 0)
        self.errors = self._allot(2 if family.noise.estimate else 0)

    @property
    def cost(self) -> int:
        return len(self.terms) * self.n_traits**2

    def _allot(self, n: int) -> slice:
        self.size += n
        return slice(self.size - n, self.size)

    def theta(self, x: Array) -> Array:
        """(…, L, L), a view of x or of a stack of them."""
        return x[..., self.thetas].reshape(*x.shape[:-1], self.n_traits, self.n_traits)

    def influence(self, x: Array) -> Array:
        return self.theta(x)

    def observation(self, x: Array) -> PathObservation:
        """That of x, or the mean of those of a stack."""
        x, noise = np.atleast_2d(x), self.family.noise
        if noise.estimate:
            noise = Noise(*(scipy.special.expit(x[:, self.errors]).mean(axis=0) / 2).tolist())
        if self.family.sampling == "clock":
            return OnClock(noise, x[:, self.effects].mean(axis=0) if self.family.observation_effects else None)
        log_weights = x[:, self.steps]
        return ByStep(noise, scipy.special.softmax(log_weights, axis=1).mean(axis=0) if log_weights.size else None)

    def model(self, x: Array) -> Chain:
        rates = Rates(self.theta(x), self.family.rules)
        if not len(self._model_states):
            return rates.observed(self.observation(x))
        departures = np.zeros(self._model_states.shape)
        departures[len(departures) - len(self.departing) :][~self.departing] = x[self.departures]
        departures[0] -= x[self.first_wait].sum()
        return DepartingRates(rates, self._departing_keys, departures).observed(self.observation(x))
