"""`auto` with covariates. It fits the records as a whole first, and then samples the model with covariates from there.

The first fit gives the orders, the starts and the spread of the influences. Step and clock are weighed anew.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from hyperbench import parallel, progress
from hyperbench.arrays import Array, derive_seed, evenly
from hyperbench.data.clusters import record_weights
from hyperbench.data.records import Records
from hyperbench.histories.histories import pooled
from hyperbench.inference import mixing
from hyperbench.inference.averaging import model_weights, without_negligible
from hyperbench.inference.priors import Prior
from hyperbench.inference.stochastic import StochasticPosterior
from hyperbench.likelihood.base import RateFamily
from hyperbench.likelihood.covariates import CovariateLikelihood
from hyperbench.models.covariates import Contrasts, CovariateRates, Design, Effects, WithCovariates
from hyperbench.models.dynamics import Dynamics
from hyperbench.models.mixture import Mixture
from hyperbench.plugins.contracts import Context, Estimate, Mixing
from hyperbench_methods.auto import candidates


@dataclass(frozen=True)
class Constants:
    """Scales are in log rate for one standard deviation of a number, or for half the step between two levels.

    The prior was chosen so that, at a standard error of 0.1, no effect is shrunk by more than a third of one. The
    lengths trade time against Monte Carlo error.
    """

    # The prior is Student's t, which shrinks noise and leaves a clear effect almost as it is.
    degrees_of_freedom: float = 4.0
    relative_scale: float = 0.4  # of a slope about the mean of its covariate's
    pace_scale: float = 0.7  # of that mean

    ascent: int = 12  # steps towards the mode, with which each chain begins
    # Before it is first tested. At 12 traits the four chains then have some 40 effective draws of the worst slope.
    shortest_chain: int = 66
    # More records narrow the posterior, and the chains cross it more slowly. So that the cost stays linear, they need
    # agree no more closely than for so many records, whose slopes have about this standard error. Noise on the slopes
    # that are tested makes up the difference, or is at least the last. The intervals include any gap that is left.
    reference_records: int = 1000
    reference_error: float = 0.1
    negligible_gap: float = 0.03
    annealing_sweeps: int = 24  # for the likelihoods that weigh step against clock
    least_weight: float = 0.01  # of a way of sampling that is kept
    drawn_numbers: float = 4e6  # in the draws that are kept for predictions
    kept_draws: tuple[int, int] = (40, 200)


CONSTANTS = Constants()


def refusal(records: Records, has_losses: bool) -> str | None:
    """Why these records' covariates cannot be fitted. has_losses: whether they need a model with loss rates."""
    if records.covariates is None:
        return None
    if has_losses:
        return (
            f"{records.first_reversal() or 'reversible=true asks for losses'} in the model with covariates, which has "
            "no loss rates. Take each loss as an error, with --set estimate_errors=true, or record whether each trait "
            "has ever been seen, or leave out --covariate"
        )
    for name, values in zip(records.covariates.names, records.covariates.values.T, strict=True):
        if len(known := np.unique(values[~np.isnan(values)])) < 2:
            fault = "the same value in every record that has one" if len(known) else "no known value"
            return f"the covariate {name} has {fault}, so it can show no effect. Leave it out"
    return None


class SlopePrior(Prior):
    """A prior on θ, and Student's t on the slopes, whose mean over the traits has a scale of its own.

    So a covariate that speeds every trait pays for that once, and not L times.
    """

    def __init__(self, likelihood: CovariateLikelihood, of_theta: Prior) -> None:
        self.of_theta, self.slopes, self.n_traits = of_theta, likelihood.slopes, likelihood.n_traits
        self.centre = of_theta.centre
        self.widths = np.r_[of_theta.widths, np.full(self.slopes.stop - self.slopes.start, CONSTANTS.relative_scale)]
        # The scale along the direction in which all of a covariate's slopes change alike, over that across it.
        self._scale_ratio = CONSTANTS.pace_scale * self.n_traits**0.5 / CONSTANTS.relative_scale

    def _with_means_times(self, factor: float, z: Array) -> Array:
        by_column = z.reshape(len(z), -1, self.n_traits)
        return np.asarray((by_column + (factor - 1) * by_column.mean(axis=2, keepdims=True)).reshape(z.shape))

    def cost(self, z: Array) -> tuple[Array, Array]:
        costs, gradients = self.of_theta.cost(z[:, : self.slopes.start])
        t, freedom = self._with_means_times(1 / self._scale_ratio, z[:, self.slopes]), CONSTANTS.degrees_of_freedom
        by_slope = self._with_means_times(1 / self._scale_ratio, (freedom + 1) * t / (freedom + t * t))
        return costs + (freedom + 1) / 2 * np.log1p(t * t / freedom).sum(axis=1), np.hstack([gradients, by_slope])

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        t = rng.standard_t(CONSTANTS.degrees_of_freedom, (n, self.slopes.stop - self.slopes.start))
        return np.hstack([self.of_theta.draw(n, rng), self._with_means_times(self._scale_ratio, t)])


class _Sampled(NamedTuple):
    likelihood: CovariateLikelihood
    sample: mixing.Sample

    @property
    def centres(self) -> Array:
        """The posterior mean or, since they may be in different modes, that of each chain if they disagree."""
        means = self.sample.draws.mean(axis=1)
        return np.asarray(means.mean(axis=0, keepdims=True) if self.sample.mixed else means)


class _Way:
    """The model with covariates under one way of sampling.

    first: the fit without covariates, whose modes under this way are the starts.
    """

    def __init__(self, likelihood: CovariateLikelihood, prior: Prior, first: Dynamics, seed: int) -> None:
        self.likelihood, self.prior, self.seed = likelihood, prior, seed
        surplus = max(1 - CONSTANTS.reference_records / likelihood.weights().sum(), 0)
        self.noise = max(CONSTANTS.reference_error * surplus**0.5, CONSTANTS.negligible_gap)
        chains, weights, _ = first.components(200)
        its = np.flatnonzero([chain.observation.sampling == likelihood.family.sampling for chain in chains])
        self.starts = []
        if len(its):  # as many as there are chains, in proportion to their weights, and the heaviest first
            its, n = its[np.argsort(-weights[its], kind="stable")], mixing.CONSTANTS.n_chains
            picks = np.searchsorted(weights[its].cumsum() / weights[its].sum(), (np.arange(n) + 0.5) / n)
            self.starts = [chains[k].nearest_rates().theta for k in its[picks]]

    def watched(self, x: Array, rng: np.random.Generator) -> Array:
        slopes = self.likelihood.slopes_of(x)
        return rng.normal(np.append(slopes, slopes @ self.likelihood.shares), self.noise)

    def _chain(self, number: int) -> Iterator[Array]:
        likelihood = self.likelihood.with_new_paths(np.random.default_rng([self.seed, number]))
        posterior = StochasticPosterior(likelihood, self.prior, likelihood.weights())
        x = posterior.first_guess()
        if self.starts:
            likelihood.theta(x)[:] = self.starts[number % len(self.starts)]
        if likelihood.family.sampling == "step":
            likelihood.start(x)
            counts = likelihood.seen(posterior.weights).steps + 1
            x[likelihood.steps] = np.log(counts / counts.mean())
        *_, x = islice(posterior.ascend(x, CONSTANTS.ascent, settled=bool(self.starts)), CONSTANTS.ascent)
        yield from posterior.langevin(x)

    def sample(self, length: int, max_iterations: int, threads: int) -> _Sampled:
        """length: of each chain, before it is first tested."""
        sample = mixing.run_chains(
            self._chain,
            self,
            size=self.likelihood.size,
            first_length=length,
            max_iterations=max_iterations,
            n_draws=CONSTANTS.kept_draws[0],
            threads=threads,
        )
        return _Sampled(self.likelihood, sample)


def _weights(ways: Sequence[_Sampled]) -> Array:
    """By their tempered likelihoods. They have about as many parameters, so neither gains by overfitting.

    The first fit's weights will not do: covariates tell the ways apart far better than the traits alone.
    """
    if len(ways) == 1:
        return np.ones(1)
    totals, variance = np.empty(len(ways)), 0.0
    annealed = parallel.map(lambda way: way.likelihood.annealed(way.centres[0], CONSTANTS.annealing_sweeps), ways)
    for k, way in enumerate(ways):
        values, error = pooled(annealed[k])
        counts = way.likelihood.weights()
        totals[k], variance = counts @ values.clip(-1e3), variance + error**2 * (counts**2).mean()
    log_priors = np.log([candidates.CONSTANTS.beliefs[way.likelihood.family.sampling].probability for way in ways])
    weights = model_weights(totals, log_priors, candidates.CONSTANTS.temperature + variance**0.5)
    return without_negligible(weights, CONSTANTS.least_weight)


def _moments(values: Sequence[Array], weights: Array) -> tuple[Array, Array]:
    """The mean and standard deviation of a mixture, from each part's (chains, draws, …) values.

    Short chains miss some of the variance, and their mean has a Monte Carlo error. Both are added, as in Gelman & Rubin
    1992, Stat Sci 7:457.
    """
    means = np.array([part.mean(axis=(0, 1)) for part in values])
    between = np.array([part.mean(axis=1).var(axis=0, ddof=1) / len(part) for part in values])
    mean = np.tensordot(weights, means, 1)
    variances = np.array([part.var(axis=(0, 1)) for part in values]) + between + (means - mean) ** 2
    return mean, np.sqrt(np.tensordot(weights, variances, 1) + np.tensordot(weights**2, between, 1))


def _effects(design: Design, ways: Sequence[_Sampled], weights: Array) -> Effects:
    centres: list[CovariateRates] = []
    draws: list[CovariateRates] = []
    centre_weights, contrasts = [], []
    for way, weight in zip(ways, weights, strict=True):
        likelihood, points, its_centres = way.likelihood, np.concatenate(way.sample.draws), way.centres
        centres += map(likelihood.with_covariates, its_centres)
        centre_weights += [weight / len(its_centres)] * len(its_centres)
        n_draws = min(np.clip(CONSTANTS.drawn_numbers / likelihood.size, *CONSTANTS.kept_draws), len(points))
        draws += map(likelihood.with_covariates, points[evenly(len(points), round(weight * n_draws))])
        contrasts.append(Contrasts.of(likelihood.slopes_of(way.sample.draws), likelihood.shares))
    means, sds = zip(*(_moments(by_way, weights) for by_way in zip(*contrasts, strict=True)), strict=True)
    return Effects(design, centres, np.array(centre_weights), draws, means, sds)


def fit(
    records: Records,
    families: Sequence[RateFamily],
    whole: Estimate,
    influence_spread: float,
    draws: int,
    max_iterations: int,
    context: Context,
) -> Estimate:
    """The first fit, `whole`, with the covariates' effects. Its influences become those that allow for them.

    families: one for each way of sampling.
    influence_spread: the prior's standard deviation.
    draws: the method's setting. Many lengthen the chains.
    """
    if records.covariates is None:
        return whole
    design = Design.of(records, records.covariates, record_weights(records))
    if not len(design.columns):  # as in a fold that has only one level
        return whole
    # Records with the same traits are sampled in the order of their covariates, and not in that of the file.
    records = records.take(np.lexsort(design.matrix(records.covariates)[records.last_rows].T))
    ways, length = [], max(draws // 3, CONSTANTS.shortest_chain)
    with progress.phase("Fitting the covariates", len(families)) as step:
        for family in families:
            seed = derive_seed(context.seed, "covariates", family.sampling)
            likelihood = CovariateLikelihood(records, design, family, np.random.default_rng(seed))
            prior = SlopePrior(likelihood, candidates.prior(records, likelihood, influence_spread))
            ways.append(_Way(likelihood, prior, whole.dynamics, seed).sample(length, max_iterations, context.threads))
            step()
        weights = _weights(ways)
    ways = [way for way, weight in zip(ways, weights, strict=True) if weight]
    effects, dynamics = _effects(design, ways, weights[weights > 0]), whole.dynamics
    members, shares = (dynamics.members, dynamics.weights) if type(dynamics) is Mixture else ([dynamics], np.ones(1))
    thetas = np.array([draw.base.theta for draw in effects.draws])
    estimate = replace(
        whole,
        dynamics=WithCovariates(members, shares, effects),
        iterations=max(whole.iterations, *(way.sample.iterations for way in ways)),
        influence=np.tensordot(effects.weights, [centre.base.theta for centre in effects.centres], 1),
        draws=whole.draws and replace(whole.draws, influences=thetas),
    )
    if whole.converged and (unmixed := next((way.sample for way in ways if not way.sample.mixed), None)):
        mixed = Mixing(**unmixed.diagnosis._asdict())
        return replace(estimate, converged=False, stop_reason=unmixed.stop_reason, mixing=mixed)
    return estimate
