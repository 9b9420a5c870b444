"""The sampled route: Gibbs sampling with data augmentation (Tanner & Wong 1987, JASA 82:528).

It draws the histories given the rates, and then the rates given the histories. Given a whole history, each log rate is
that of a Poisson count under a normal prior, and gets a Metropolis-Hastings step.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy

from hyperbench.arrays import Array
from hyperbench.data.forest import Forest
from hyperbench.errors import Refusal
from hyperbench.inference import mixing
from hyperbench.kernels.compile import kernel
from hyperbench.kernels.tree_histories import Proposals
from hyperbench.models.mixture import Mixture
from hyperbench.observation.pruning import recording_chances
from hyperbench.observation.tree_sampler import HistorySampler, Tally
from hyperbench.plugins.contracts import Context, Draws, Estimate, Mixing
from hyperbench_methods.mk.exact import ERRORS, LOG_ONSET, LOG_SCALE, Prior


@dataclass(frozen=True)
class Constants:
    """When the sampled route is taken, and how it runs. They were set on simulated trees with seeds from 1000."""

    always_exact_traits: int = 7  # up to here, a branch costs less to sum over than to sample
    exact_work: float = 5e10  # past that, the most multiplications of an exact fit: about half a minute
    most_exact_traits: int = 12  # even if route=exact is asked for
    first_sweeps: int = 150  # of each chain, before they are first compared
    first_scale: float = 0.5  # of the influences, if it is learned
    most_influences: int = 10_000  # that are fitted. Few lineages say what a rare trait does
    # On a typical branch. A faster loss leaves no trace in the tips, yet each must be drawn.
    most_log_loss: float = math.log(8)


CONSTANTS = Constants()


@kernel
def _log_density(step: float, count: float, expected: float, mean: float, precision: float) -> float:
    return count * step - expected * math.exp(step) - precision * (step - mean) ** 2 / 2


@kernel
def shift(count: float, expected: float, mean: float, precision: float, rng: np.random.Generator) -> float:
    """A change δ in a log rate, whose log density is count · δ - expected · e^δ - precision · (δ - mean)² / 2.

    It is one Metropolis-Hastings step from 0, with a logistic proposal about the mode, whose tails are the heavier.
    """
    # Both starts lie above the mode, from where Newton's steps cannot overshoot.
    mode = mean + count / precision
    if expected > 0:
        mode = min(mode, max(mean, math.log(max(count, 1e-9) / expected)))
    for _ in range(50):
        rate = expected * math.exp(min(mode, 700.0))
        step = (count - rate - precision * (mode - mean)) / (rate + precision)
        mode += step
        if step > -1e-3:
            break
    width = 0.6 / math.sqrt(expected * math.exp(mode) + precision)
    u = max(rng.random(), 1e-300)
    proposed, here = mode + width * math.log(u / (1 - u)), abs(mode / width)
    ratio = _log_density(proposed, count, expected, mean, precision) - _log_density(
        0.0, count, expected, mean, precision
    )
    ratio += -here - 2 * math.log1p(math.exp(-here)) - math.log(u * (1 - u))
    return proposed if np.log(rng.random()) < ratio else 0.0


@kernel
def _column_sums(expected: Array, rows: Array) -> Array:
    sums = np.zeros(expected.shape[1])
    for row in rows:
        for j in range(len(sums)):
            sums[j] += expected[row, j]
    return sums


@kernel
def _scale(expected: Array, rows: Array, steps: Array) -> None:
    factors = np.exp(steps)
    for row in rows:
        for j in range(len(factors)):
            expected[row, j] *= factors[j]


@kernel
def draw_theta(
    theta: Array,
    sources: Array,
    states: Array,
    expected: Array,
    counts: Array,
    level: float,
    precisions: tuple[float, float],
    rng: np.random.Generator,
) -> None:
    """Update θ in place: the base rates, and the rows of the traits `sources`.

    states: (n, L). expected: (n, L), the time in each state times each gain rate.
    counts: (L, L), the gains of j while i was there, with all gains of j on the diagonal.
    level: the prior mean of a base rate. precisions: the prior's, of a base rate and of an influence.
    """
    n, (of_base, of_influence) = len(theta), precisions
    steps, every = np.zeros(n), np.arange(len(states))
    sums = _column_sums(expected, every)
    for j in range(n):
        steps[j] = shift(counts[j, j], sums[j], level - theta[j, j], of_base, rng)
        theta[j, j] += steps[j]
    _scale(expected, every, steps)
    for i in sources:
        having = np.flatnonzero(states[:, i])
        sums, steps[i] = _column_sums(expected, having), 0
        for j in range(n):
            if j != i:
                steps[j] = shift(counts[i, j], sums[j], -theta[i, j], of_influence, rng)
                theta[i, j] += steps[j]
        _scale(expected, having, steps)
        if 3 * len(having) < len(states):
            continue
        # A common trait's influence is tied to the base rate, so they also move against each other.
        lacking = np.flatnonzero(~states[:, i])
        sums, both = _column_sums(expected, lacking), of_base + of_influence
        for j in range(n):
            if j != i:
                mean = (of_base * (level - theta[j, j]) + of_influence * theta[i, j]) / both
                steps[j] = shift(counts[j, j] - counts[i, j], sums[j], mean, both, rng)
                theta[j, j] += steps[j]
                theta[i, j] -= steps[j]
        _scale(expected, lacking, steps)


def _sources(forest: Forest) -> Array:
    """The traits that may influence others: all or, past 100, the commonest."""
    common = np.argsort(-(forest.states == 1).sum(axis=0), kind="stable")
    return np.sort(common[: CONSTANTS.most_influences // forest.n_traits])


class _Chain:
    """It yields x, with the scale of the influences at its end, after each sweep.

    Chains start in pairs, whose parameters are moved from the prior's start at random in opposite directions.
    """

    def __init__(self, prior: Prior, scale: float | None, seed: int, number: int) -> None:
        self.prior, self.at, self.rng = prior, prior.at, np.random.default_rng([seed, number, 1])
        self.learn, self.scale, n = scale is None, scale or CONSTANTS.first_scale, prior.at.forest.n_traits
        self.sources, widths = _sources(self.at.forest), np.ones(self.at.size)
        self.at.theta(widths)[:] = np.isin(np.arange(n), self.sources)[:, None] * min(self.scale, 2 / n**0.5)
        widths[self.at.base_rates] = 1
        self.x = prior.start + (-1) ** number * np.random.default_rng([seed, number // 2]).normal(0, widths)
        self.x[self.at.losses] = self.x[self.at.losses].clip(max=CONSTANTS.most_log_loss)
        self.levels = {name: group.level.mean for name, group in prior.groups.items()}
        self.sampler = HistorySampler(self.at.forest, self.at.family.rules, self.at.observation(self.x).onset, self.rng)
        self.sweeps, self.forbidden_gains = 0, 0

    def _propose(self) -> tuple[Array, Proposals]:
        """Another x, in which each trait has moved its loss rate, with its gains or alone, or one error rate."""
        at, rng, n = self.at, self.rng, self.at.forest.n_traits
        moves = [("base_rates", "losses"), ("losses",)] if at.family.reversible else [("base_rates",)]
        if at.family.noise.estimate:
            moves += [(name,) for name in ERRORS]
        other, ratios, steps = self.x.copy(), np.zeros(n), rng.normal(size=n) * rng.choice([0.3, 1.0], n)
        for name in moves[self.sweeps % len(moves)]:
            places, sd, _ = self.prior.groups[name]
            ratios -= steps * (other[places] - self.levels[name] + steps / 2) / sd**2
            other[places] += steps
        if at.family.reversible:
            ratios[other[at.losses] > CONSTANTS.most_log_loss] = -np.inf
        paces, observation = np.exp(other[at.base_rates] - self.x[at.base_rates]), at.observation(other)
        return other, Proposals(paces, observation.loss_rates, recording_chances(observation.error_rates), ratios)

    def _draw_gains(self, tally: Tally) -> None:
        at, theta, n = self.at, self.at.theta(self.x), self.at.forest.n_traits
        rates = self.sampler.gain_rates(theta, tally.states)
        gains = np.where(rates > 0, tally.gains, 0.0)
        self.forbidden_gains = int(tally.gains.sum() - gains.sum())
        counts = tally.states.T.astype(np.float64) @ gains + np.diag(gains.sum(axis=0))
        expected = rates * (tally.time / at.forest.typical)[:, None]
        precisions = self.prior.groups["base_rates"].sd ** -2, self.scale**-2
        draw_theta(theta, self.sources, tally.states, expected, counts, self.levels["base_rates"], precisions, self.rng)
        if self.learn:
            # In terms of log(1 / scale²), the influences' density is that of a Poisson count.
            squares, now = (theta**2).sum() - (theta.diagonal() ** 2).sum(), -2 * np.log(self.scale)
            mean, precision = -2 * LOG_SCALE.mean - now, (2 * LOG_SCALE.sd) ** -2
            self.scale *= np.exp(
                -shift(len(self.sources) * (n - 1) / 2, squares / self.scale**2 / 2, mean, precision, self.rng) / 2
            )

    def _draw_losses(self, tally: Tally) -> None:
        logs, counts = self.x[self.at.losses], tally.losses.sum(axis=0).astype(np.float64)
        at_risk, (_, sd, level) = tally.time @ tally.states / self.at.forest.typical, self.prior.groups["losses"]
        for j, now in enumerate(logs):
            step = shift(counts[j], at_risk[j] * np.exp(now), self.levels["losses"] - now, sd**-2, self.rng)
            if now + step <= CONSTANTS.most_log_loss:
                logs[j] += step
        # With few losses the rates and their level hold each other in place, so they also move together.
        step = shift(counts.sum(), at_risk @ np.exp(logs), level.mean - self.levels["losses"], level.sd**-2, self.rng)
        if logs.max() + step <= CONSTANTS.most_log_loss:
            logs += step
            self.levels["losses"] += step

    def _draw_errors(self, name: str, wrong: Array, right: Array) -> None:
        """Metropolis steps: for each trait, and then for all together with their level."""
        (places, sd, level), rng = self.prior.groups[name], self.rng

        def gain(steps: Array | float) -> Array:
            before, after = scipy.special.expit(self.x[places]) / 2, scipy.special.expit(self.x[places] + steps) / 2
            return np.asarray(wrong * np.log(after / before) + right * np.log((1 - after) / (1 - before)))

        steps = 2 * rng.normal(size=len(places)) / np.sqrt(wrong + sd**-2)
        ratios = gain(steps) - steps * (self.x[places] - self.levels[name] + steps / 2) / sd**2
        self.x[places] += steps * (ratios > -rng.exponential(size=len(places)))
        step = 2 * rng.normal() / np.sqrt(wrong.sum() + level.sd**-2)
        if gain(step).sum() - step * (self.levels[name] - level.mean + step / 2) / level.sd**2 > -rng.exponential():
            self.x[places] += step
            self.levels[name] += step

    def _draw_levels(self) -> None:
        for name, (places, sd, level) in self.prior.groups.items():
            precision = len(places) / sd**2 + level.sd**-2
            mean = (self.x[places].sum() / sd**2 + level.mean / level.sd**2) / precision
            self.levels[name] = self.rng.normal(mean, precision**-0.5)

    def _draw_onset(self) -> None:
        """Its inverse is the rate of the exponential times."""
        forest, now = self.at.forest, self.x[self.at.onset][0]
        expected = self.sampler.lengths[forest.roots].sum() / forest.typical * np.exp(-now)
        count = float(len(forest.roots))
        self.x[self.at.onset] -= shift(count, expected, now - LOG_ONSET.mean, LOG_ONSET.sd**-2, self.rng)

    def _sweep(self) -> None:
        at, observation, (other, proposals) = self.at, self.at.observation(self.x), self._propose()
        accepted = self.sampler.sweep(
            at.model(self.x).theta, observation.loss_rates, observation.error_rates, proposals
        )
        for places, _, _ in self.prior.groups.values():
            self.x[places[accepted]] = other[places[accepted]]
        tally = self.sampler.tally(at.model(self.x).theta, at.observation(self.x).loss_rates, observation.onset)
        self._draw_gains(tally)
        if at.family.reversible:
            self._draw_losses(tally)
        if at.family.noise.estimate:
            for true, name in enumerate(ERRORS):
                self._draw_errors(name, tally.recordings[true, 1 - true], tally.recordings[true, true])
        if at.forest.is_series:
            self._draw_onset()
        self._draw_levels()

    def __iter__(self) -> Iterator[Array]:
        while True:
            self._sweep()
            self.sweeps += 1
            yield np.r_[self.x, self.scale]


def fit_by_sampling(prior: Prior, scale: float | None, max_iterations: int, n_draws: int, context: Context) -> Estimate:
    """The posterior mean, from independent chains. An iteration is a sweep of one of them."""
    at, forest, rng = prior.at, prior.at.forest, np.random.default_rng(context.seed)
    chains = [_Chain(prior, scale, context.seed, number) for number in range(mixing.CONSTANTS.n_chains)]
    per_trait = np.arange(at.losses.start, at.errors.stop)
    orders = mixing.Orders(forest.states, at.family.rules, lambda x: at.model(x[:-1]), per_trait)
    sample = mixing.run_chains(
        lambda number: iter(chains[number] if number < len(chains) else _Chain(prior, scale, context.seed, number)),
        orders,
        size=at.size + 1,
        first_length=CONSTANTS.first_sweeps,
        max_iterations=max_iterations,
        n_draws=n_draws,
        threads=context.threads,
    )
    if all(chain.sweeps >= CONSTANTS.first_sweeps and chain.forbidden_gains for chain in chains):
        raise Refusal("the records are impossible under the constraints. Relax them, or set estimate_errors=true")
    means = sample.draws.mean(axis=1)
    members, draws = sample.summary(orders.symmetrised(means.mean(axis=0)), means, orders, n_draws, rng)
    mean, n = members.mean(axis=0), forest.n_traits
    model, models = at.model(mean[:-1]), [at.model(x[:-1]) for x in draws]
    influences = np.array([draw.theta for draw in models]).reshape(-1, n, n)
    left_out = (influences == 0) & ~np.eye(n, dtype=np.bool_)
    influences[left_out] = rng.normal(0, mean[-1], left_out.sum())  # they are not known to be 0
    return Estimate(
        # A mixture's ancestors are those of its first member, so the mean stands there, with next to no weight.
        Mixture([model, *map(orders.model, members)], [1e-9, *np.ones(len(members))]) if len(members) > 1 else model,
        sample.mixed,
        sample.stop_reason,
        sample.iterations,
        trace=sample.trace,
        details={
            "route": "sampled",
            "influence_scale": float(mean[-1]),
            "estimate": "mixture" if len(members) > 1 else "mean",
        },
        chosen={"influence_scale": float(np.clip(mean[-1], 0.01, 10))},
        draws=Draws(models, "posterior", influences) if models else None,
        influence=model.theta,
        mixing=Mixing(**sample.diagnosis._asdict()),
    )
