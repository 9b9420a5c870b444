"""How readily each group gains each trait, when the groups borrow strength from each other.

A group's *readiness* for a trait is its odds of gaining it, over the odds in all the groups at the same stage. The log
odds ratios share a prior that is learned from them: a mixture of normals about 0 (adaptive shrinkage; Stephens 2017,
Biostatistics 18:275). So a small group is drawn towards the others, and one that clearly differs is left where it is.
"""

from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, cast

import numpy as np
import scipy

from hyperbench import progress
from hyperbench.arrays import Array
from hyperbench.contrasts.same_order import Changes, tallies
from hyperbench.contrasts.trial import Trial
from hyperbench.models.dynamics import Chain
from hyperbench.models.rates import DepartingRates, Rates
from hyperbench.results.intervals import ENDS


@dataclass(frozen=True)
class Constants:
    """They are round figures, not tuned. tests/benchmarks/test_contrast.py checks the estimates that they give.

    spreads: of the prior's normals, from no difference to a very large one.
    shared_groups: each trait has its own mixture, in which that of all the traits counts as so many more groups.
    n_simulations: under each sampling, for the mean and variance that chance and progress give.
    n_steps: of the stochastic approximation that turns odds ratios into factors on the rates.
    """

    spreads: tuple[float, ...] = (0.03, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
    shared_groups: float = 10.0
    em_rounds: int = 200
    n_simulations: int = 100
    n_steps: int = 300


CONSTANTS = Constants()
_GRID = np.linspace(-7, 7, 701)  # of a log odds ratio


class Readiness(NamedTuple):
    """Each is (groups, L).

    n_gained, n_expected: the gains that were seen, and those of a group that is like all at the same stages.
    log_odds, lower, upper: the posterior mean of the log odds ratio, and its own 95% interval.
    """

    n_gained: Array
    n_expected: Array
    log_odds: Array
    lower: Array
    upper: Array


class _Gains:
    """The gains of one dataset, as a binomial for each stage, group and trait."""

    def __init__(self, changes: Changes, n_groups: int) -> None:
        gains, self.at_risk = tallies(changes, n_groups)
        self.shares = (gains.sum(axis=1, keepdims=True) / self.at_risk.sum(axis=1, keepdims=True).clip(1e-300)).clip(
            0, 1
        )
        self.excess = (gains - self.at_risk * self.shares).sum(axis=0)

    def moments(self, log_odds: Array | float = 0.0) -> tuple[Array, Array]:
        """The (groups, L) mean and variance of the gains, at these log odds ratios."""
        shares = scipy.special.expit(scipy.special.logit(self.shares) + log_odds)
        return (self.at_risk * shares).sum(axis=0), (self.at_risk * shares * (1 - shares)).sum(axis=0)

    def log_likelihoods(self, excess: Array) -> Array:
        """[group, trait, point of `_GRID`], if the gains had this excess."""
        normalisers = self.at_risk.T @ np.log1p(self.shares.T.swapaxes(1, 2) * np.expm1(_GRID))
        gains = (self.moments()[0] + excess).clip(self.moments(-50)[0], self.moments(50)[0])
        return np.asarray(gains[..., None] * _GRID - normalisers.swapaxes(0, 1))


def shrunken(log_likelihoods: Array) -> Array:
    """[group, trait, point of `_GRID`]: the posteriors, with the prior's mixing weights fitted by EM."""
    normals = scipy.special.softmax(-((_GRID / np.array(CONSTANTS.spreads)[:, None]) ** 2) / 2, axis=1)
    likelihoods = np.exp(log_likelihoods - log_likelihoods.max(axis=2, keepdims=True))
    marginals, weights = likelihoods @ normals.T, np.ones((likelihoods.shape[1], len(normals)))
    for _ in range(CONSTANTS.em_rounds):
        joint = marginals * weights
        counts = (joint / joint.sum(axis=2, keepdims=True)).sum(axis=0)
        shared = counts.sum(axis=0) + 1 / len(normals)  # so that no spread is ruled out
        weights = counts + CONSTANTS.shared_groups * shared / shared.sum()
    posteriors = likelihoods * (weights @ normals)
    return np.asarray(posteriors / posteriors.sum(axis=2, keepdims=True))


def readiness_of(trial: Trial) -> tuple[Readiness, Array]:
    """Also the (groups, L) excess of gains that progress alone gives.

    The likelihood is a quasi-likelihood, whose dispersion is that of the null's datasets, or of whole clusters.
    """
    races, n_groups, null = trial.observed[0], trial.n_groups, trial.null
    observed, excesses, variances = _Gains(races, n_groups), [], []
    for sampling in null.samplings:
        for changes in islice(null.simulate(sampling, trial.rng), CONSTANTS.n_simulations):
            simulated = _Gains(changes, n_groups)
            excesses.append(simulated.excess)
            variances.append(simulated.moments()[1])
    by_progress = np.mean(excesses, axis=0)
    # The quarters, one record's variance, keep a ratio near 1 where there is hardly anything to vary.
    dispersion = (np.var(excesses, axis=0) + 0.25) / (np.mean(variances, axis=0) + 0.25)
    if reweighted := [_Gains(dataset[0], n_groups).excess for dataset in trial.reweighted()]:
        dispersion = np.maximum(dispersion, np.var(reweighted, axis=0) / (observed.moments()[1] + 0.25))
    excess = observed.excess - by_progress
    posteriors = shrunken(observed.log_likelihoods(excess) / dispersion[..., None])
    lower, upper = (_GRID[(posteriors.cumsum(axis=2) >= end).argmax(axis=2)] for end in ENDS)
    n_gained = np.array([np.bincount(races.group, races.weight * gained, n_groups) for gained in races.gained.T]).T
    log_odds = posteriors @ _GRID
    estimates = log_odds, np.minimum(lower, log_odds), np.maximum(upper, log_odds)
    return Readiness(n_gained, (n_gained - excess).clip(0), *estimates), by_progress


def rate_factors(trial: Trial, readiness: Readiness, by_progress: Array) -> Array:
    """(groups, L): the log factors on the pooled rates with which simulations show the estimated readiness.

    They are found by stochastic approximation (Robbins & Monro 1951, Ann Math Stat 22:400). A factor on all of a
    group's rates is its pace, so each group's are centred on 0. So are each trait's: readiness is relative to all the
    groups, and would not notice if they drifted from the pooled fit together.
    """
    observed = _Gains(trial.observed[0], trial.n_groups)
    (alike, least_slope), (wanted, slope) = observed.moments(), observed.moments(readiness.log_odds)
    slope, log_factors = np.maximum(slope, least_slope) + 0.5, 0.7 * readiness.log_odds
    fitted_ways = [draw.observation.sampling for draw in trial.null.draws]
    datasets = trial.null.simulate(max(trial.null.samplings, key=fitted_ways.count), trial.rng, log_factors)
    with progress.phase("fitting the small groups", CONSTANTS.n_steps) as step:
        for k, changes in enumerate(islice(datasets, CONSTANTS.n_steps)):
            shortfall = wanted - alike + by_progress - _Gains(changes, trial.n_groups).excess
            log_factors += shortfall / slope / (5 + k / 1.5)
            for axis in (0, 1):
                log_factors -= np.average(log_factors, axis=axis, weights=slope, keepdims=True)
            step()
    return np.asarray(log_factors)


def with_factors(chain: Chain, log_factors: Array) -> Chain:
    """The L² chain with each trait's rate multiplied by its factor."""
    base = chain.base if isinstance(chain, DepartingRates) else cast(Rates, chain)
    rates = Rates(base.theta + np.diag(log_factors), base.rules)
    departing = DepartingRates(rates, chain.keys, chain.departures) if isinstance(chain, DepartingRates) else rates
    return departing.observed(chain.observation)
