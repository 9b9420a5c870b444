"""Dynamics of the L² family: A[s, j] ∝ exp(θ[j, j] + Σ over i in s of θ[i, j])."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.special import expit

from hyperbench.arrays import Array, evenly
from hyperbench.cube.compile import kernel
from hyperbench.cube.dynamics import Dynamics, Matrix, Mixture, whole_cube
from hyperbench.cube.rules import Rules


class Rates(Dynamics):
    """One θ, or an (M, L, L) sample of them as an equal mixture. `rules` removes edges."""

    def __init__(self, theta: Array, rules: Rules | None = None) -> None:
        self.n_traits = theta.shape[-1]
        self.thetas = np.array(theta, np.float64, order="C", ndmin=3)
        self.rules = rules

    @classmethod
    def uniform(cls, n_traits: int, rules: Rules | None = None) -> "Rates":
        return cls(np.zeros((n_traits, n_traits)), rules)

    @property
    def nbytes(self) -> int:
        return self.thetas.nbytes

    @cached_property
    def is_uniform(self) -> bool:
        return self.rules is None and not self.thetas.any()

    @cached_property
    def _independent(self) -> bool:
        return self.rules is None and not self.thetas[:, ~np.eye(self.n_traits, dtype=np.bool_)].any()

    def _open(self, states: Array) -> Array:
        return ~states if self.rules is None else self.rules.permits(states)

    def next_probabilities(self, states: Array) -> Array:
        open_ = self._open(states)
        if self.is_uniform:
            return np.asarray(open_ / np.maximum(open_.sum(axis=1, keepdims=True), 1))
        total, present = np.zeros(states.shape), states.astype(np.float64)
        for theta in self.thetas:
            logits = np.where(open_, theta.diagonal() + (0 if self._independent else present @ theta), -1e300)
            rates = np.exp(logits - logits.max(axis=1, keepdims=True))
            total += rates / rates.sum(axis=1, keepdims=True)
        return np.asarray(total * open_ / len(self.thetas))

    def components(self, most: int) -> Sequence[Dynamics]:
        if len(self.thetas) == 1:
            return [self]
        return [Rates(self.thetas[i], self.rules) for i in evenly(len(self.thetas), most)]

    def dense_flux(self) -> Array:
        if len(self.thetas) == 1:
            return super().dense_flux()
        return _cube_sums(self.thetas, self._open(whole_cube(self.n_traits).states()))[0]

    def draw_orderings(self) -> Array:
        """(M, L, L): the exact ordering matrix of each θ. For small L only."""
        return _cube_sums(self.thetas, self._open(whole_cube(self.n_traits).states()))[1]

    def sample_paths(self, n: int, rng: np.random.Generator) -> Array:
        if self.rules is not None:
            if len(self.thetas) > 1:
                return Mixture(self.components(200)).sample_paths(n, rng)
            return super().sample_paths(n, rng)
        draws = np.sort(rng.integers(len(self.thetas), size=n))
        if self._independent:  # a race of exponential waiting times
            logits = self.thetas.diagonal(axis1=1, axis2=2)[draws]
            return rng.permutation(np.argsort(-logits - rng.gumbel(size=logits.shape), axis=1))
        paths, taken = np.empty((n, self.n_traits), np.int64), np.zeros(n, np.int64)
        for theta, own in zip(
            self.thetas, np.split(paths, np.searchsorted(draws, range(1, len(self.thetas)))), strict=True
        ):
            _finish_paths(theta[None], own, taken, rng)
        return rng.permutation(paths)

    def finish_paths(self, paths: Array, taken: Array, rng: np.random.Generator) -> None:
        """Complete paths that have taken so many steps, by `next_probabilities`. It ignores `rules`."""
        if not self.is_uniform:
            return _finish_paths(self.thetas, paths, taken, rng)
        row, step = np.nonzero(np.arange(self.n_traits) < taken[:, None])
        places = self.n_traits + rng.random(paths.shape)
        places[row, paths[row, step]] = step
        paths[:] = np.argsort(places, axis=1)
        return None

    def sampled_log_reach(self, starts: Array, ends: Array, n_paths: int, rng: np.random.Generator) -> Array:
        if self.rules is not None or len(self.thetas) > 1:
            return super().sampled_log_reach(starts, ends, n_paths, rng)
        starts, ends = np.ascontiguousarray(starts), np.ascontiguousarray(ends)
        return sampled_log_reach(self.thetas[0], starts, ends, n_paths, rng)

    def ordering(self) -> Matrix:
        if self.is_uniform:
            return Matrix(np.full((self.n_traits,) * 2, 1 / self.n_traits))
        return super().ordering()

    def precedence(self) -> Matrix:
        if not self._independent:
            return super().precedence()
        logits = self.thetas.diagonal(axis1=1, axis2=2)
        return Matrix(expit(logits[:, :, None] - logits[:, None]).mean(axis=0) - np.eye(self.n_traits) / 2)


@kernel
def _cube_sums(thetas: Array, open_: Array) -> tuple[Array, Array]:
    """flux[s, j] averaged over θ, and each θ's ordering matrix.

    The rates of s are those of s less its highest trait i, times exp θ[i].
    """
    n_states, n_traits = open_.shape
    flux, rates, reach = np.zeros(open_.shape), np.empty(open_.shape), np.empty(n_states)
    orderings, steps = np.zeros(thetas.shape), np.zeros(n_states, np.int64)
    for m in range(len(thetas)):
        factors = np.exp(thetas[m])
        reach[:] = 0
        reach[0] = 1
        highest = 0
        for s in range(n_states - 1):
            highest += s >> highest > 1
            steps[s] = steps[s >> 1] + (s & 1)
            total = 0.0
            for j in range(n_traits):
                rates[s, j] = rates[s - (1 << highest), j] * factors[highest, j] if s else factors[j, j]
                total += rates[s, j] * open_[s, j]
            scale = reach[s] / total
            for j in range(n_traits):
                share = rates[s, j] * open_[s, j] * scale
                flux[s, j] += share
                orderings[m, j, steps[s]] += share
                reach[s | 1 << j] += share
    return flux / len(thetas), orderings


@kernel
def rates_at(theta: Array, present: Array, rates: Array) -> None:
    """The rates out of one state, scaled so that the largest is 1."""
    for j in range(len(rates)):
        rates[j] = -np.inf if present[j] else theta[j, j]
    for i in range(len(rates)):
        if present[i]:
            for j in range(len(rates)):
                rates[j] += theta[i, j]
    largest = rates.max()
    for j in range(len(rates)):
        rates[j] = np.exp(rates[j] - largest)


@kernel
def _pick(rates: Array, n: int, target: float) -> int:
    """The first of rates[:n] at which the running sum passes the target."""
    last = 0
    for j in range(n):
        if rates[j] > 0:
            last = j
            target -= rates[j]
            if target < 0:
                break
    return last


@kernel
def _finish_paths(thetas: Array, paths: Array, taken: Array, rng: np.random.Generator) -> None:
    """Fill paths[i, taken[i]:], stepping by the mean over θ of the next-trait probabilities."""
    n_draws, n_traits = len(thetas), paths.shape[1]
    factors, rates, totals = np.exp(thetas), np.empty((n_draws, n_traits)), np.empty(n_draws)
    present = np.empty(n_traits, np.bool_)
    for i in range(len(paths)):
        present[:], totals[:] = False, 0.0
        for step in range(taken[i]):
            present[paths[i, step]] = True
        for step in range(taken[i], n_traits):
            m = int(rng.random() * n_draws)
            for each in range(n_draws):
                if not 1e-100 < totals[each] < 1e100:
                    rates_at(thetas[each], present, rates[each])
                    totals[each] = rates[each].sum()
            gained = paths[i, step] = _pick(rates[m], n_traits, rng.random() * totals[m])
            present[gained] = True
            for each in range(n_draws):
                rates[each, gained] = 0.0
                for j in range(n_traits):
                    rates[each, j] *= factors[each, gained, j]
                totals[each] = rates[each].sum()


@kernel
def sampled_log_reach(theta: Array, starts: Array, ends: Array, n_paths: int, rng: np.random.Generator) -> Array:
    """The HyperTraPS estimate of log reach(start, end), each row from its own n_paths paths.

    A path chooses only among the traits that the end has, and its weight is multiplied at each step by
    their share of the total rate. Paths that have made the same choices so far travel as one bundle, which
    a multinomial draw splits: the same estimator as one path at a time, with shared steps computed once.
    """
    n_traits = len(theta)
    factors = np.exp(theta)
    result = np.zeros(len(starts))
    order, first_rates = np.empty(n_traits, np.int64), np.empty(n_traits)
    local, rates = np.empty((n_traits, n_traits)), np.empty((n_traits, n_traits))
    bundles = np.zeros((n_traits, n_traits), np.int64)
    cursor, log_weight, totals = np.zeros(n_traits, np.int64), np.zeros(n_traits), np.zeros(n_traits)
    for r in range(len(starts)):
        wanted = 0
        for j in range(n_traits):
            if ends[r, j] and not starts[r, j]:
                order[wanted] = j
                wanted += 1
        absent = wanted
        for j in range(n_traits):
            if not ends[r, j]:
                order[absent] = j
                absent += 1
        if wanted in (0, absent):
            continue
        rates_at(theta, starts[r], first_rates)
        for j in range(absent):
            rates[0, j] = first_rates[order[j]]
            for i in range(wanted):
                local[i, j] = factors[order[i], order[j]] * (i != j)
        depth, n, largest, total_weight = 0, n_paths, -1e300, 0.0
        while depth >= 0:
            if n:  # a bundle of n paths arrives at this depth
                inside = 0.0
                for j in range(wanted):
                    inside += rates[depth, j]
                totals[depth] = inside
                for j in range(wanted, absent):
                    totals[depth] += rates[depth, j]
                weight = (log_weight[depth - 1] if depth else 0.0) + np.log(inside / totals[depth])
                if depth == wanted - 1 or not inside > 0:
                    if weight > largest:
                        total_weight, largest = total_weight * np.exp(largest - weight) + n, weight
                    elif inside > 0:
                        total_weight += n * np.exp(weight - largest)
                    depth, n = depth - 1, 0
                    continue
                log_weight[depth], cursor[depth] = weight, 0
                for j in range(wanted):
                    if n > 16 and rates[depth, j] > 0:
                        bundles[depth, j] = rng.binomial(n, min(rates[depth, j] / inside, 1.0))
                        n -= bundles[depth, j]
                        inside = rates[depth, j + 1 : wanted].sum()
                        cursor[depth] = j + 1
                rest = cursor[depth]
                for _ in range(n):
                    target = rng.random() * inside
                    bundles[depth, rest + _pick(rates[depth, rest:], wanted - rest, target)] += 1
                cursor[depth] = 0
            i = cursor[depth]
            while i < wanted and bundles[depth, i] == 0:
                i += 1
            if i == wanted:
                depth, n = depth - 1, 0
                continue
            n, bundles[depth, i], cursor[depth] = bundles[depth, i], 0, i + 1
            scale = 1 / totals[depth]
            for j in range(absent):
                rates[depth + 1, j] = rates[depth, j] * local[i, j] * scale
            depth += 1
        result[r] = largest + np.log(total_weight / n_paths)
    return result
