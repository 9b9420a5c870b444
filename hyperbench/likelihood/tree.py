"""The likelihood of a whole tree, or of series with their times, under gains at the L² rates, losses and errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
import scipy

from hyperbench.arrays import Array
from hyperbench.data.forest import Forest
from hyperbench.data.noise import NO_NOISE, Noise
from hyperbench.data.records import Records
from hyperbench.data.resampling import Weighting
from hyperbench.likelihood.base import BOUND, Evaluation, Likelihood, weighted_sum
from hyperbench.models.rates import Rates
from hyperbench.models.rules import Rules
from hyperbench.observation.pruning import SWEEP_TOLERANCE, Expectations, Pruning, all_states, emissions_of
from hyperbench.observation.relaxed_clock import FEATURES, BranchFeatures, Paces, RelaxedClock
from hyperbench.observation.tree import OnTree, Root, slowing

FASTEST = 32.0
_ROUGH_TOLERANCE = 1e-3
# The nats that may be left out of a sum near a point, and of a rough one.
LEFT_OUT, _ROUGHLY_LEFT_OUT = 0.02, 0.5


@dataclass(frozen=True)
class TreeFamily:
    """Unless `reversible`, no trait is ever lost. `relaxed`, for the clock, and `root` concern trees alone.

    min_traits: on a relaxed clock, tips with fewer traits were less likely to be sampled, by a fitted factor.
    """

    reversible: bool = True
    noise: Noise = NO_NOISE
    rules: Rules | None = None
    relaxed: bool = False
    root: Root = "any"
    min_traits: int = 0

    def simpler(self) -> "TreeFamily | None":
        """The next family that this one contains: without its losses, or else without its fitted errors."""
        if self.reversible:
            return replace(self, reversible=False)
        return replace(self, noise=NO_NOISE) if self.noise.estimate else None

    def forest(self, records: Records) -> Forest:
        """What it is fitted to. Only on a strict clock are two branches in a row the same as one."""
        whole = Forest.of(records)
        contracted = whole.contracted()
        return replace(whole, typical=contracted.typical) if self.relaxed else contracted


class TreeParameters:
    """Where a model is in x. Time is counted in typical branches, so x does not depend on the data's unit.

    thetas: θ row by row.
    losses: L log loss rates, if the family is reversible.
    errors: the logits of twice the L false-positive rates and the L false-negative rates, if those are estimated.
    onset: the log of the mean time before a series' first visit, or of the mean length of a root's stem.
    clock: for a relaxed clock, its `log_mean` without the constant, and then its `log_odds`. The constant is such that
        the tree's expected effective length is its length, so the rates are means over the whole tree.
    selection: with `min_traits`, the logit of the factor by which a tip with fewer is less likely to be sampled.
    """

    def __init__(self, forest: Forest, family: TreeFamily, fastest: float | None = None) -> None:
        self.forest, self.family, self.fastest, n = forest, family, fastest, forest.n_traits
        sizes = [n * n, n if family.reversible else 0, 2 * n if family.noise.estimate else 0]
        sizes += [int(forest.is_series or family.root == "stem"), 2 * len(FEATURES) - 1 if family.relaxed else 0]
        ends = np.cumsum([*sizes, family.min_traits > 0]).tolist()
        self.thetas, self.losses, self.errors, self.onset, self.clock, self.selection = map(slice, [0, *ends], ends)
        self.size: int = ends[-1]
        self.base_rates = np.arange(n) * (n + 1)

    def theta(self, x: Array) -> Array:
        """(L, L), a view of x."""
        return x[self.thetas].reshape(self.forest.n_traits, -1)

    def error_rates(self, x: Array) -> Array:
        """(2, L)."""
        if (noise := self.family.noise).estimate:
            return np.asarray(scipy.special.expit(x[self.errors]).reshape(2, -1) / 2)
        return np.outer([noise.false_positive, noise.false_negative], np.ones(self.forest.n_traits))

    @cached_property
    def features(self) -> BranchFeatures:
        return BranchFeatures.of(self.forest, self.forest.typical)

    def relaxed_clock(self, x: Array) -> RelaxedClock | None:
        if not self.family.relaxed:
            return None
        log_mean, log_odds = np.append(0.0, x[self.clock]).reshape(2, -1)
        moving, means = RelaxedClock(log_mean, log_odds, 1.0).paces_from(self.features)
        if self.features.real.any():
            log_mean[0] = np.log(self.features.total_length / (moving @ means))
        return RelaxedClock(log_mean, log_odds, self.forest.typical)

    def _constant_slopes(self, paces: Paces) -> Array:
        """The derivative by x[clock] of the constant in the log mean."""
        features, shares = self.features.values, paces.moving * paces.means
        shares /= shares.sum() + 1e-300
        return -np.concatenate([shares @ features[:, 1:], shares * (1 - paces.moving) @ features])

    def clock_gradient(self, paces: Paces, by_log_mean: Array, by_log_odds: Array) -> Array:
        """From the (nodes,) derivatives by each branch's own."""
        direct = np.append((by_log_mean @ self.features.values)[1:], by_log_odds @ self.features.values)
        return np.asarray(direct + by_log_mean.sum() * self._constant_slopes(paces))

    def clock_information(self, paces: Paces, n_changes: float) -> Array:
        """Roughly that in x[clock], if each branch's number of changes were seen and were 0 or geometric."""
        features, (moving, means) = self.features.values, paces
        counts = means * n_changes / max(float(moving @ means), 1e-300)
        changing, zeros = counts / (1 + counts), np.zeros_like(features)
        of_mean = np.hstack([features[:, 1:], zeros]) + self._constant_slopes(paces)
        # One part is in whether a branch has any change, and one in how many more it then has.
        of_any = of_mean * (1 - changing)[:, None] + np.hstack([zeros[:, 1:], features * (1 - moving)[:, None]])
        chances = moving * changing
        return np.asarray(
            of_any.T * (chances / (1 - chances + 1e-9)) @ of_any + of_mean.T * (chances * changing) @ of_mean
        )

    def carried(self, x: Array, source: "TreeParameters", rest: Array) -> Array:
        """The x of another family on the same records, laid out for this one. What it lacks is taken from `rest`."""
        carried = rest.copy()
        for name in ("thetas", "losses", "errors", "onset", "clock", "selection"):
            here, there = carried[getattr(self, name)], x[getattr(source, name)]
            if len(here) == len(there):
                here[:] = there
        return carried

    def observation(self, x: Array) -> OnTree:
        forest, family = self.forest, self.family
        return OnTree(
            np.exp(x[self.losses]) / forest.typical if family.reversible else np.zeros(forest.n_traits),
            self.error_rates(x),
            float(np.exp(x[self.onset][0])) * forest.typical if len(x[self.onset]) else None,
            None if self.fastest is None else self.fastest / forest.typical,
            forest.time_unit,
            self.relaxed_clock(x),
            family.root,
        )

    def model(self, x: Array) -> Rates:
        """With rates in the data's unit."""
        theta = self.theta(x) - np.log(self.forest.typical) * np.eye(self.forest.n_traits)
        return Rates(theta, self.family.rules).observed(self.observation(x))


class _Terms(NamedTuple):
    """What `Pruning` needs of one x. `unslowed` are the rates without the bound `fastest`."""

    observation: OnTree
    unslowed: Array
    rates: Array
    emissions: Array
    start: Array
    paces: Paces | None
    sampled: Array | None


class TreeLikelihood(Likelihood):
    """Exact, at a cost of L · 2^L for each branch. `parameters` lays out x.

    Each series is a term. A tree is a single term, and counts as a single record, since no part of it is independent.
    `fastest` is `OnTree`'s, in changes on a typical branch. A relaxed clock needs no such bound.
    """

    def __init__(self, records: Records, family: TreeFamily = TreeFamily(), fastest: float = FASTEST) -> None:
        self.forest = family.forest(records)
        self.parameters, self.pruning = (
            TreeParameters(self.forest, family, None if family.relaxed else fastest),
            Pruning(self.forest, family.min_traits > 0),
        )
        self.size, self.states = self.parameters.size, all_states(records.n_traits)
        self._numbers = self.states.astype(np.float64)  # BLAS takes no booleans
        self._has_value = np.array([self.pruning.patterns == value for value in (0, 1)], np.float64)
        self.owners = self.terms = np.arange(len(self.forest.roots))
        self._latest: tuple[Array, _Terms, Expectations] | None = None  # what the posteriors in `pruning` belong to
        self.weighting = Weighting.of(records)

    def model(self, x: Array) -> Rates:
        return self.parameters.model(x.clip(-BOUND, BOUND))

    def influence(self, x: Array) -> Array:
        return self.model(x).theta if x.ndim == 1 else np.array([self.model(row).theta for row in x])

    def _terms(self, x: Array, least_error: float = 0.0) -> _Terms:
        chain = self.model(x)
        observation = cast(OnTree, chain.observation)
        unslowed = observation.unslowed_rates(chain, self.states)
        rates, leaving = unslowed, unslowed.sum(axis=1)
        if observation.fastest is not None and leaving.max() > observation.fastest / 2:
            rates = unslowed * slowing(leaving, observation.fastest)[0][:, None]
        emissions = emissions_of(self.pruning.patterns, np.maximum(observation.error_rates, least_error))
        paces = None if observation.clock is None else observation.clock.paces_from(self.parameters.features)
        start, at, sampled = observation.start(self.forest.n_traits), self.parameters, None
        if at.family.min_traits:
            factor = scipy.special.expit(x[at.selection].clip(-BOUND, BOUND))
            sampled = np.where(self.states.sum(axis=1) < at.family.min_traits, factor, 1)
        return _Terms(observation, unslowed, rates, emissions, start, paces, sampled)

    def term_log_likelihoods(self, x: Array) -> Array:
        (observation, _, rates, emissions, start, paces, sampled), self._latest = self._terms(x), None
        return self.pruning.log_likelihoods(rates, emissions, start, observation.onset, paces, sampled)

    def _expect(self, x: Array, weights: Array, least_error: float = 0.0) -> tuple[_Terms, Expectations]:
        observation, _, rates, emissions, start, paces, sampled = terms = self._terms(x, least_error)
        expectations = self.pruning.expect(rates, emissions, start, observation.onset, weights, paces, sampled)
        self._latest = np.concatenate([x, weights]), terms, expectations
        return terms, expectations

    def _recalled(self, x: Array, weights: Array) -> tuple[_Terms, Expectations]:
        """As `_expect`, but free straight after an evaluation at the same point."""
        if self._latest is not None and np.array_equal(self._latest[0], np.concatenate([x, weights])):
            return self._latest[1:]
        return self._expect(x, weights)

    @contextmanager
    def near(self, x: Array, left_out: float = LEFT_OUT) -> Iterator[None]:
        """Evaluations within it skip the states that are unlikely at x on each branch, which are most of them.

        So they give a lower bound, which is short by about `left_out` nats at x. To climb that and then renew it is
        the sparse EM algorithm (Neal & Hinton 1998, in Learning in Graphical Models).
        """
        if not self.pruning.is_worth_narrowing:
            yield
            return
        self._recalled(x, self.weights())
        self.pruning.narrow(left_out)
        self._latest = None
        try:
            yield
        finally:
            self.pruning.widen()
            self._latest = None

    @contextmanager
    def roughly_near(self, x: Array) -> Iterator[None]:
        """Evaluations within it are cheaper still, good to about 1%, and smooth near x, as differences must be."""
        with self.near(x, _ROUGHLY_LEFT_OUT):
            if not (self.parameters.family.relaxed and self.parameters.family.reversible):  # no other sum is iterative
                yield
                return
            try:
                self.pruning.tolerance = _ROUGH_TOLERANCE
                self._expect(x, self.weights())
                self.pruning.tolerance, self._latest = 0, None
                yield
            finally:
                self.pruning.tolerance, self._latest = SWEEP_TOLERANCE, None

    def leave_one_out(self, x: Array) -> Array:
        """The log probability of each tip's record, given the other tips and x. It costs at most one evaluation."""
        if self.parameters.error_rates(x).all():
            return self.pruning.leave_one_out(self._recalled(x, self.weights())[0].emissions)
        # The sum divides by every emission, so errors that are ruled out get a chance too small to matter.
        return self.pruning.leave_one_out(self._expect(x, self.weights(), least_error=1e-12)[0].emissions)

    def _recordings(self, expectations: Expectations) -> Array:
        """[true value, recorded value, trait]: the expected numbers of cells."""
        present = expectations.seen @ self._numbers
        truths = expectations.seen.sum(axis=1, keepdims=True) - present, present
        return np.asarray(np.einsum("tpj,vpj->tvj", truths, self._has_value))

    def evaluate(self, x: Array, weights: Array) -> Evaluation:
        """The derivative in a log rate is the expected number of its changes, less the time at risk times the rate."""
        (observation, unslowed, rates, _, _, paces, sampled), expectations = self._recalled(x, weights)
        at, states = self.parameters, self.states
        by_rate = expectations.changes - expectations.time[:, None] * rates
        if rates is not unslowed:
            leaving = np.maximum(unslowed.sum(axis=1), 1e-300)
            by_rate += (by_rate.sum(axis=1) * slowing(leaving, observation.fastest)[1] / leaving)[:, None] * unslowed
        gradient, gains = np.zeros(self.size), by_rate * ~states
        gradient[at.thetas] = (self._numbers.T @ gains + np.diag(gains.sum(axis=0))).ravel()
        if at.family.reversible:
            gradient[at.losses] = (by_rate * states).sum(axis=0)
        if at.family.noise.estimate:
            cells, chances = self._recordings(expectations), observation.error_rates
            wrong, right = cells.reshape(4, -1)[1:3], cells.reshape(4, -1)[::3]
            gradient[at.errors] = ((wrong - right * chances / (1 - chances)) * (1 - 2 * chances)).ravel()
        gradient[at.onset] = expectations.onset_slope
        if paces is not None:
            gradient[at.clock] = at.clock_gradient(paces, *expectations.pace_slopes)
        if sampled is not None:
            gradient[at.selection] = expectations.seen.sum(axis=0) @ (1 - sampled) - expectations.passed_over @ sampled
        gradient[np.abs(x) > BOUND] = 0
        return Evaluation(weighted_sum(weights, expectations.log_likelihoods), 0.0, gradient)

    def complete_information(self, x: Array, weights: Array) -> Array:
        """(size, size): about the curvature that there would be if every change were seen."""
        (terms, expectations), at, n = self._recalled(x, weights), self.parameters, self.forest.n_traits
        expected, information = expectations.time[:, None] * terms.rates, np.zeros((self.size, self.size))
        for j in range(n):
            lacking = ~self.states[:, j]
            design = self.states[lacking] | (np.arange(n) == j)
            information[j : n * n : n, j : n * n : n] = design.T * expected[lacking, j] @ design
        rest = np.zeros(self.size)
        if at.family.reversible:
            rest[at.losses] = (expected * self.states).sum(axis=0)
        if at.family.noise.estimate:
            rest[at.errors] = (self._recordings(expectations).sum(axis=1) * at.error_rates(x)).ravel() / 2
        rest[at.onset] = weights.sum() / 2
        if terms.sampled is not None:
            rest[at.selection] = expectations.seen.sum(axis=0) @ (1 - terms.sampled)
        if terms.paces is not None:
            information[at.clock, at.clock] = at.clock_information(terms.paces, expected.sum())
        return information + np.diag(rest)
