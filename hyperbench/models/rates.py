"""The L² models: in state s, trait j comes at the rate exp(θ[j, j] + Σ over i in s of θ[i, j]).

These are the rates of HyperTraPS and of mutual hazard networks. `Rates` is one model, `RateDraws` a mixture of them,
`MeanRates` their average as one chain, and `DepartingRates` a model from which a few states depart.
"""

from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import scipy

from hyperbench.arrays import Array, unpack
from hyperbench.data.carriers import completed_pairs
from hyperbench.data.records import Snapshots
from hyperbench.histories.model import NearestRates
from hyperbench.kernels import guided
from hyperbench.kernels.compile import kernel, lean_kernel
from hyperbench.kernels.lanes import WIDTH, across, like, load, store
from hyperbench.kernels.lattice import find_keys, whole_cube
from hyperbench.kernels.rates import log_rates
from hyperbench.models.dynamics import Chain, Matrix
from hyperbench.models.mixture import Mixture
from hyperbench.models.rate_loops import Departures, event_chances, finish_paths, multiplies_safely
from hyperbench.models.rules import Rules
from hyperbench.observation.base import Observation
from hyperbench.observation.carriers import Carriers
from hyperbench.observation.step import ByStep


def _open(states: Array, rules: Rules | None) -> Array:
    return ~states if rules is None else rules.permits(states)


def _independent(thetas: Array, rules: Rules | None) -> bool:
    """Whether each trait has one rate throughout, in every θ of a stack."""
    return rules is None and not thetas[:, ~np.eye(thetas.shape[-1], dtype=np.bool_)].any()


def _sample_paths(thetas: Array, n: int, rng: np.random.Generator) -> Array:
    """Each path follows one θ of a stack, with no rules."""
    draws = np.sort(rng.integers(len(thetas), size=n))
    if _independent(thetas, None):  # a race of exponential waiting times, by the Gumbel-max trick
        logits = thetas.diagonal(axis1=1, axis2=2)[draws]
        return rng.permutation(np.argsort(-logits - rng.gumbel(size=logits.shape), axis=1))
    paths, taken = np.empty((n, thetas.shape[-1]), np.int64), np.zeros(n, np.int64)
    for theta, its_paths in zip(thetas, np.split(paths, np.searchsorted(draws, range(1, len(thetas)))), strict=True):
        if len(its_paths):
            finish_paths(theta[None], its_paths, taken[: len(its_paths)], rng)
    return rng.permutation(paths)


def _race_precedence(thetas: Array) -> Matrix:
    """For independent traits, P(i before j) = rate i / (rate i + rate j), averaged over a stack of θ."""
    logits = thetas.diagonal(axis1=1, axis2=2)
    return Matrix(scipy.special.expit(logits[:, :, None] - logits[:, None]).mean(axis=0) - np.eye(thetas.shape[-1]) / 2)


def normalised(logits: Array) -> Array:
    """Rows of log rates as next-trait probabilities."""
    top = logits.max(axis=1, keepdims=True)
    rates = np.exp(logits - np.where(np.isinf(top), 0, top))
    return np.asarray(rates / np.maximum(rates.sum(axis=1, keepdims=True), 1))


class Rates(Chain):
    """One L² model.

    theta: (L, L), with each trait's influences in its row and the base rates on the diagonal.
        An (M, L, L) stack of posterior draws gives their mixture, `RateDraws`.
    rules: the edges that are left.
    """

    def __new__(cls, theta: Any = None, *arguments: Any, **keywords: Any) -> Any:
        is_stack = cls is Rates and np.ndim(theta) == 3
        return RateDraws(theta, *arguments, **keywords) if is_stack else super().__new__(cls)

    def __init__(self, theta: Array, rules: Rules | None = None) -> None:
        self.theta, self.rules = np.array(theta, np.float64, order="C"), rules
        self.n_traits = len(self.theta)
        if self.theta.shape != (self.n_traits,) * 2:
            raise ValueError(f"theta must be square, and its shape is {self.theta.shape}")

    @classmethod
    def uniform(cls, n_traits: int, rules: Rules | None = None) -> "Rates":
        return cls(np.zeros((n_traits, n_traits)), rules)

    @property
    def is_uniform(self) -> bool:
        return self.rules is None and not np.count_nonzero(self.theta)

    def nearest_rates(self) -> NearestRates:
        return NearestRates(self.theta, self.rules, type(self) is Rates)

    def log_rates(self, states: Array) -> Array:
        return np.where(_open(states, self.rules), log_rates(self.theta, states), -np.inf)

    def next_probabilities(self, states: Array) -> Array:
        if self.is_uniform:
            return np.asarray(~states / np.maximum((~states).sum(axis=1, keepdims=True), 1))
        if self.by_products():
            return event_chances(self.theta, None, Departures.none(self.n_traits), states)[0]
        return normalised(self.log_rates(states))

    def by_products(self, effects: Array | None = None) -> bool:
        """Whether the kernel, which spares the exponentials, can take this model and has anything to gain."""
        if self.rules is not None or _independent(self.theta[None], None):
            return False
        return multiplies_safely(self.theta, effects)

    def event_chances(self, states: Array, effects: Array) -> tuple[Array, Array]:
        if self.by_products(effects):
            return event_chances(self.theta, effects, Departures.none(self.n_traits), states)
        return super().event_chances(states, effects)

    def sample_paths(self, n: int, rng: np.random.Generator) -> Array:
        return _sample_paths(self.theta[None], n, rng) if self.rules is None else super().sample_paths(n, rng)

    def many_paths(self, n: int, rng: np.random.Generator) -> Array:
        """If rates are constant and traits only need others, each comes an exponential wait after the last of those."""
        if self.rules is None or len(self.rules.listed) or not _independent(self.theta[None], None):
            return self.sample_paths(n, rng)
        log_times = -self.theta.diagonal()[:, None] - rng.gumbel(size=(self.n_traits, n))
        needs = {j: np.flatnonzero(row).tolist() for j, row in enumerate(self.rules.needs)}
        order = np.array(list(TopologicalSorter(needs).static_order()))
        for j in order:
            log_times[j] = np.logaddexp(log_times[j], log_times[needs[j]].max(axis=0, initial=-np.inf))
        return np.asarray(order[np.argsort(log_times[order].T, axis=1, kind="stable")])  # rounding may tie a short wait

    def expected_orders(self, carriers: Carriers, effort: float = 1.0) -> Array:
        """Under the uniform model, both orders are equally likely in a complete snapshot."""
        records, observation = carriers.distinct, self.observation
        by_symmetry = self.is_uniform and type(observation) is ByStep and not observation.noise
        if by_symmetry and type(records) is Snapshots and not records.n_unknown:
            return np.asarray(completed_pairs(records, carriers.counts) * (1 - np.eye(self.n_traits)) / 2)
        return super().expected_orders(carriers, effort)

    def finish_paths(self, paths: Array, taken: Array, rng: np.random.Generator) -> None:
        """Complete paths that have taken so many steps. It ignores `rules`."""
        if not self.is_uniform:
            return finish_paths(self.theta[None], paths, taken, rng)
        row, step = np.nonzero(np.arange(self.n_traits) < taken[:, None])
        places = self.n_traits + rng.random(paths.shape)
        places[row, paths[row, step]] = step
        paths[:] = np.argsort(places, axis=1)
        return None

    def sampled_log_reach(self, starts: Array, ends: Array, n_paths: int, rng: np.random.Generator) -> Array:
        if self.rules is not None:
            return super().sampled_log_reach(starts, ends, n_paths, rng)
        starts, ends = np.ascontiguousarray(starts), np.ascontiguousarray(ends)
        return guided.sampled_log_reach(self.theta, starts, ends, n_paths, rng)

    def ordering(self) -> Matrix:
        if self.is_uniform:
            return Matrix(np.full((self.n_traits,) * 2, 1 / self.n_traits))
        return super().ordering()

    def precedence(self) -> Matrix:
        thetas = self.theta[None]
        return _race_precedence(thetas) if _independent(thetas, self.rules) else super().precedence()


class RateDraws(Mixture):
    """An equal mixture of `Rates` that share their rules and their observation. thetas is (M, L, L)."""

    def __init__(self, thetas: Array, rules: Rules | None = None, observation: Observation = Chain.observation) -> None:
        self.thetas, self.rules, self.observation = np.array(thetas, np.float64, order="C"), rules, observation
        super().__init__([Rates(theta, rules).observed(observation) for theta in self.thetas])

    def observed(self, observation: Observation) -> "RateDraws":
        """The same draws, whose records arise in this way."""
        return RateDraws(self.thetas, self.rules, observation)

    def _summed_flux(self) -> Array:
        return CubeSums(self.n_traits, self.rules).mean_flux(self.thetas)

    def sample_paths(self, n: int, rng: np.random.Generator) -> Array:
        if self.rules is None:
            return _sample_paths(self.thetas, n, rng)
        return Mixture(self.components(200).chains).sample_paths(n, rng)

    def precedence(self) -> Matrix:
        return _race_precedence(self.thetas) if _independent(self.thetas, self.rules) else super().precedence()


class CubeSums:
    """Exact sums over the whole cube, for (M, L, L) stacks of θ with these rules."""

    def __init__(self, n_traits: int, rules: Rules | None) -> None:
        open_ = _open(whole_cube(n_traits).states(), rules)
        self.ptr, self.traits = np.r_[0, open_.sum(axis=1).cumsum()], np.ascontiguousarray(np.nonzero(open_)[1])
        self.n_traits = n_traits

    def _sum(self, thetas: Array, flux: Array) -> Array:
        orderings = np.empty(thetas.shape)
        for first in range(0, len(thetas), WIDTH):
            rows = first + np.arange(WIDTH)
            factors = np.exp(thetas.take(rows, axis=0, mode="clip").reshape(WIDTH, -1).T, order="C")
            by_lane, share = np.zeros(factors.shape), (rows < len(thetas))[None] / len(thetas)
            _cube_sums(factors, share, self.ptr, self.traits, by_lane, flux)
            orderings[first : first + WIDTH] = by_lane.T.reshape(-1, *thetas.shape[1:])[: len(thetas) - first]
        return orderings

    def orderings(self, thetas: Array) -> Array:
        """(M, L, L): the ordering matrix of each θ."""
        return self._sum(thetas, np.zeros((0, self.n_traits)))

    def mean_flux(self, thetas: Array) -> Array:
        """(2^L, L): as `dense_flux`, averaged over the stack."""
        self._sum(thetas, flux := np.zeros((2**self.n_traits, self.n_traits)))
        return flux


class MeanRates(Chain):
    """One chain, whose next-trait probabilities in each state are the mean of those of an (M, L, L) stack."""

    is_uniform = False

    def __init__(self, thetas: Array, rules: Rules | None = None) -> None:
        self.thetas, self.rules = np.array(thetas, np.float64, order="C"), rules
        self.n_traits = self.thetas.shape[-1]

    def nearest_rates(self) -> NearestRates:
        return NearestRates(self.thetas.mean(axis=0), self.rules)

    def next_probabilities(self, states: Array) -> Array:
        total = sum(Rates(theta, self.rules).next_probabilities(states) for theta in self.thetas)
        return np.asarray(total / len(self.thetas))

    def finish_paths(self, paths: Array, taken: Array, rng: np.random.Generator) -> None:
        """As `Rates.finish_paths`."""
        finish_paths(self.thetas, paths, taken, rng)


class DepartingRates(Chain):
    """In the state keys[k], the log rate of trait j is that of `base` plus departures[k, j].

    keys: (K, words), packed states in a lattice's order.
    """

    def __init__(self, base: Rates, keys: Array, departures: Array) -> None:
        self.base, self.keys, self.departures, self.n_traits = base, keys, departures, base.n_traits

    def log_rates(self, states: Array) -> Array:
        logits, rows = self.base.log_rates(states), find_keys(self.keys, states)
        logits[rows >= 0] += self.departures[rows[rows >= 0]]
        return logits

    def nearest_rates(self) -> NearestRates:
        return self.base.nearest_rates()._replace(same=False)

    @cached_property
    def _table(self) -> Departures:
        return Departures.of(unpack(self.keys, self.n_traits), self.departures)

    def next_probabilities(self, states: Array) -> Array:
        if self.base.by_products():
            return event_chances(self.base.theta, None, self._table, states)[0]
        return normalised(self.log_rates(states))

    def event_chances(self, states: Array, effects: Array) -> tuple[Array, Array]:
        if self.base.by_products(effects):
            return event_chances(self.base.theta, effects, self._table, states)
        return super().event_chances(states, effects)

    def sample_paths(self, n: int, rng: np.random.Generator) -> Array:
        if self.base.rules is not None:
            return super().sample_paths(n, rng)
        paths = np.empty((n, self.n_traits), np.int64)
        finish_paths(self.base.theta[None], paths, np.zeros(n, np.int64), rng, self._table)
        return paths


@lean_kernel
def _products(factors: Array, n: int, first: int, stop: int, out: Array) -> None:
    """out[s · n + j] = out[j] · Π factors[i · n + j], over the traits i of a state s on the traits first:stop."""
    for i in range(first, stop):
        size = n << i - first
        for at in range(0, size, n):
            for j in range(n):
                store(out, size + at + j, load(out, at + j) * load(factors, i * n + j))


@kernel
def _cube_sums(factors: Array, share: Array, ptr: Array, traits: Array, ordering: Array, flux: Array) -> None:
    """Add the ordering matrices of WIDTH models in SIMD lanes, and if `flux` has room, their fluxes times `share`.

    reach[s + j] += reach[s] · p(j | s), and that flux also goes to ordering[j, |s|]. A rate is a product of one factor
    for each half of the traits, so two tables of 2^(L / 2) states give them all.

    factors, ordering: (L · L, WIDTH), exp θ and the result. share: (1, WIDTH). flux: (2^L, L).
    traits[ptr[s]:ptr[s + 1]] can be gained in state s.
    """
    n = flux.shape[1]
    half = n // 2
    low, high = np.empty((n << half, WIDTH)), np.empty((n << n - half, WIDTH))
    reach, rates, steps = np.zeros((1 << n, WIDTH)), np.empty((n, WIDTH)), np.zeros(1 << n, np.int64)
    for j in range(n):
        store(low, j, load(factors, j * n + j))
        store(high, j, 1.0)
    _products(factors, n, 0, half, low)
    _products(factors, n, half, n, high)
    store(reach, 0, 1.0)
    for s in range(len(reach) - 1):
        step = steps[s] = steps[s >> 1] + (s & 1)
        in_low, in_high, total = (s & (1 << half) - 1) * n, (s >> half) * n, like(reach, 0.0)
        for e in range(ptr[s], ptr[s + 1]):
            rate = load(low, in_low + traits[e]) * load(high, in_high + traits[e])
            store(rates, traits[e], rate)
            total += rate
        scale = load(reach, s) / total
        for e in range(ptr[s], ptr[s + 1]):
            j = traits[e]
            onward = load(rates, j) * scale
            store(ordering, j * n + step, load(ordering, j * n + step) + onward)
            store(reach, s | 1 << j, load(reach, s | 1 << j) + onward)
            if len(flux):
                flux[s, j] += across(onward * load(share, 0))
