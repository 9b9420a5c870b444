"""The L² model's likelihood at any width: light records are summed exactly, and the others keep a sampled path."""

import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from hyperbench.arrays import Array
from hyperbench.data.records import Records
from hyperbench.data.resampling import record_order
from hyperbench.errors import TooLarge
from hyperbench.histories import histories
from hyperbench.histories.histories import Extent, Histories
from hyperbench.histories.model import NearestRates, PathModel
from hyperbench.likelihood.base import Evaluation, RateFamily, RateLikelihood, weighted_sum
from hyperbench.likelihood.exact import ExactLikelihood
from hyperbench.trellis.build import heaviest, light_records, refuse_unsuited

MOST_SECONDS = 10.0  # for one sweep, by `Extent.seconds`
_LIGHT_COST = 1e5  # of the exact sum over the light records, by `exact_cost`
_FIRST_SWEEPS, _ATTEMPTS = 6, 4  # for the first paths. Under constraints a failed attempt is repeated with more
_BRIDGE_SWEEPS = 16  # points on the line between two fits, at which `change` takes the gradient


class Seen(NamedTuple):
    """What the present paths say of how the records were made, as far as that is fitted.

    steps: (L + 1,), the snapshots that truly have each number of traits.
    errors: (2, 2), the values that are wrong and right, among those that are truly absent and present.
    """

    steps: Array
    errors: Array


def sweep_seconds(records: Records, family: RateFamily) -> float:
    return float(Extent.of(records, family.noise).seconds().sum())


class SampledLikelihood(RateLikelihood):
    """Each record is a term of its own. Which are light depends on the records and the family alone.

    rng: for the paths.
    sum_light: if false, every record is sampled.
    """

    def __init__(
        self,
        records: Records,
        family: RateFamily = RateFamily(),  # noqa: B008 (frozen)
        rng: np.random.Generator | None = None,
        sum_light: bool = True,
    ) -> None:
        on_clock = family.sampling == "clock"
        refuse_unsuited(records, family.noise, on_clock)
        if family.departing is not None or family.free_start:
            raise ValueError("departures and a free start need the exact likelihood")
        if (seconds := sweep_seconds(records, family)) > MOST_SECONDS:
            raise TooLarge(
                f"one pass over its records' paths would take about {seconds:.0f} s, past its limit of "
                f"{MOST_SECONDS:.0f} s. {heaviest(records, replace(family.noise, false_negative=0, estimate=False))}"
            )
        super().__init__(records, family)
        order, self.rng = record_order(records), rng or np.random.default_rng(0)
        self.owners, self.terms = np.arange(records.n_records), np.argsort(order)
        self.records, self._given = records.take(order), records
        self.histories, self._started = Histories(self.records, family.noise, self.rng), False
        self.is_light = light_records(self.records, family.noise, on_clock, _LIGHT_COST) & sum_light
        self.light: ExactLikelihood | None = None
        if self.is_light.any():
            part = self.records.take(np.flatnonzero(self.is_light))
            self.light = ExactLikelihood(part, replace(family, hidden=records.n_unknown > 0))
        n = self.n_traits
        # The place in x of each entry of a `Sweep`'s gradient, or else -1.
        self.places = np.full((n + 1, n + 1), -1)
        self.places[:n, :n] = np.arange(n * n).reshape(n, n)
        self.places[n, :n] = self.places.diagonal()[:n]
        np.fill_diagonal(self.places, -1)
        self.places[: n * family.observation_effects, n] = np.arange(self.effects.start, self.effects.stop)
        self._entries = np.unravel_index(np.argsort(self.places, axis=None)[(self.places < 0).sum() :], (n + 1, n + 1))
        self._fixed_observation = self.observation(np.zeros(self.size))

    def with_new_paths(self, rng: np.random.Generator) -> "SampledLikelihood":
        """The same likelihood for an independent chain. It shares nothing that changes, so it may run on a thread."""
        other = copy.copy(self)
        other.rng, other.light = rng, self.light and self.light.with_own_workspace()
        other.histories, other._started = Histories(self.records, self.family.noise, rng), False
        return other

    def path_model(self, x: Array) -> PathModel:
        observation = self.observation(x) if self.size > self.thetas.stop else self._fixed_observation
        return observation.path_model(NearestRates(self.theta(x), self.family.rules), self.records)

    def start(self, x: Array) -> None:
        """Draw the first paths, if there are none yet. A record that no path can explain is refused by name."""
        if self._started:
            return
        model, self._started = self.path_model(x), True
        for attempt in range(_ATTEMPTS):
            n_sweeps = _FIRST_SWEEPS * (1 if model.rules is None else 6 * 2**attempt)
            impossible = ~self.histories.burn_in(model, n_sweeps)
            if model.rules is None or not impossible.any():
                break
        if impossible.any():
            raise self.family.refusal(self._given, impossible[self.terms])

    def seen(self, weights: Array) -> Seen:
        errors = np.zeros((2, 2))
        if self.family.noise.estimate:
            recorded, true, by_row = self.records.states, self.histories.true_states(), weights[self.records.owners]
            for right, present in np.ndindex(2, 2):
                errors[right, present] = by_row @ ((true == present) & (recorded == (right == present))).sum(axis=1)
        return Seen(np.bincount(self.histories.lengths, weights, self.n_traits + 1), errors)

    def observation_prior(self, x: Array) -> tuple[float, Array]:
        """The log prior of the step weights and error rates, as in `kernels.pairwise`, and its gradient."""
        steps, errors, gradient = x[self.steps], x[self.errors], np.zeros(self.size)
        if not len(steps) + len(errors):
            return 0.0, gradient
        gradient[self.steps], gradient[self.errors] = 1 - np.exp(steps), 1 - 2 * scipy.special.expit(errors)
        return float((steps - np.exp(steps)).sum() + (errors - 2 * np.logaddexp(0, errors)).sum()), gradient

    def given_paths(self, x: Array, weights: Array, redraw: bool = False, midway: bool = False) -> Evaluation:
        """The log-likelihood of the light records and of the others' paths, with its gradient.

        redraw: move those paths first. The gradient's mean over many such calls is that of the whole likelihood.
        midway: give the mean of the gradients before and after the move.
        """
        self.start(x)
        value, (log_prior, gradient) = 0.0, self.observation_prior(x)
        if self.light:
            value, _, exact = self.light.evaluate(x, self.light.trellis.weights(weights[self.is_light]))
            gradient = exact.copy()
        if not (weights := weights * ~self.is_light).any():
            return Evaluation(value, log_prior, gradient)
        model = self.path_model(x)
        is_hidden = self.size > self.steps.start  # there are step weights or error rates to fit
        before = self.emitted(x, self.seen(weights))[1] if midway and is_hidden else None
        sweep = self.histories.redraw(model, weights, midway) if redraw else self.histories.follow(model, weights)
        if is_hidden:
            emitted, after = self.emitted(x, self.seen(weights))
            value, gradient = value + emitted, gradient + (after if before is None else (before + after) / 2)
        gradient[: self.effects.stop] += sweep.gradient[self._entries]
        value += float(weights @ (sweep.after if redraw else sweep.before))
        return Evaluation(value, log_prior, gradient)

    def emitted(self, x: Array, seen: Seen) -> tuple[float, Array]:
        """What the step weights and the estimated errors add to the paths' log-likelihood, and to its gradient."""
        value, gradient = 0.0, np.zeros(self.size)
        if len(x[self.steps]):
            counts, shares = seen.steps, scipy.special.softmax(x[self.steps])
            value, gradient[self.steps] = float(counts @ np.log(shares)), counts - counts.sum() * shares
        if len(x[self.errors]):
            (wrong, right), rates = seen.errors, scipy.special.expit(x[self.errors]) / 2
            value += float(wrong @ np.log(rates) + right @ np.log1p(-rates))
            gradient[self.errors] = (wrong - right * rates / (1 - rates)) * (1 - 2 * rates)
        return value, gradient

    def evaluate(self, x: Array, weights: Array) -> Evaluation:
        """The value costs as much as some hundred gradients, which `given_paths` gives alone."""
        return self.given_paths(x, weights, redraw=True)._replace(log_likelihood=self.value(x, weights))

    def value(self, x: Array, weights: Array) -> float:
        return weighted_sum(weights, self.term_log_likelihoods(x, weights > 0))

    def term_log_likelihoods(self, x: Array, wanted: Array | None = None) -> Array:
        """wanted: the terms whose values will be read. By default, all."""
        values = np.zeros(len(self.terms))
        if self.light:
            values[self.is_light] = self.light.record_log_likelihoods(x)
        if len(heavy := np.flatnonzero(~self.is_light if wanted is None else wanted & ~self.is_light)):
            batches = histories.log_likelihoods(self.path_model(x), self.records.take(heavy), self.rng)
            values[heavy] = histories.pooled(batches)[0]
        return values

    def change(self, x: Array, other: Array, weights: Array) -> float:
        """The log-likelihood at `other` less that at x, by thermodynamic integration of its gradient.

        That is far cheaper than `value`. It goes there and back, so that the paths' lag cancels.
        """
        light, total = self.light, 0.0
        if light:
            light_weights = light.trellis.weights(weights[self.is_light])
            total = light.value(other, light_weights) - light.value(x, light_weights)
        if not (weights := weights * ~self.is_light).any():
            return total
        there = (np.arange(_BRIDGE_SWEEPS) + 0.5) / _BRIDGE_SWEEPS
        for number, share in enumerate(np.r_[np.zeros(_FIRST_SWEEPS), there, there[::-1]]):
            point = x + share * (other - x)
            gradient = self.given_paths(point, weights, redraw=True).gradient - self.observation_prior(point)[1]
            total += float(gradient @ (other - x)) / (2 * _BRIDGE_SWEEPS) if number >= _FIRST_SWEEPS else 0
        return total
