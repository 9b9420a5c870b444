"""`auto` on a sampled likelihood: one penalty for each way of sampling, and no departures."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from hyperbench import parallel, progress
from hyperbench.arrays import Array
from hyperbench.data.records import Records
from hyperbench.inference.averaging import model_weights, without_negligible
from hyperbench.inference.cross_validation import choose, fold_scores
from hyperbench.inference.sampled_fits import SHORTEST_RUN, SampledFits, averaged
from hyperbench.likelihood.sampled import SampledLikelihood
from hyperbench.plugins.contracts import Estimate
from hyperbench_methods.auto import candidates
from hyperbench_methods.pairwise import PENALTIES


@dataclass(frozen=True)
class Constants:
    """Beside those of `candidates`. They only bound the time."""

    first_penalty: float = 10.0  # where the search begins. Wide data nearly always choose it or a neighbour
    least_weight: float = 0.02  # of a way of sampling that is kept, since each costs a whole fit
    traits_for_thinning: int = 200  # scoring wide records is dear, so one held-out record in 1 + L // this is scored


CONSTANTS = Constants()


class Tuned(NamedTuple):
    """A way of sampling, with its penalty and the folds on which that was chosen."""

    fits: SampledFits
    splits: list[tuple[Array, Array]]
    penalty: float


def _log_prior(penalty: float) -> float:
    return float(candidates.CONSTANTS.temperature * candidates.CONSTANTS.log_prior_of_influences(penalty**-0.5))


def _tune(fits: SampledFits, splits: list[tuple[Array, Array]], penalty: float | None) -> Tuned:
    """The search climbs towards weaker penalties or, if the next is no better, towards stronger ones."""

    def climb(penalties: Sequence[float]) -> float:
        scores = fold_scores(penalties, splits, fits.fit, fits.held_out, threads=None)
        return choose(penalties, scores, _log_prior, patience=1)

    if penalty is None and splits:
        first = PENALTIES.index(CONSTANTS.first_penalty)
        if (penalty := climb(PENALTIES[first:])) == CONSTANTS.first_penalty:
            penalty = climb(PENALTIES[first::-1])
    return Tuned(fits, splits, penalty or 1.0)


def _fold_score(way: Tuned, fold: int) -> tuple[float, float]:
    """The held-out score, and its Monte Carlo variance."""
    likelihood, (training, held_out) = way.fits.likelihood, way.splits[fold]
    chosen = np.flatnonzero(held_out)[:: 1 + likelihood.n_traits // CONSTANTS.traits_for_thinning]
    model, counts = likelihood.model(way.fits.fit(training, way.penalty, None)), held_out[chosen]
    scores = model.scores(likelihood.records.take(chosen))
    return (counts * scores.values).sum(), scores.error**2 * (counts**2).mean()


def _weights(ways: list[Tuned]) -> Array:
    """By held-out scores, as on the exact likelihood. Their Monte Carlo error tempers them further."""
    jobs = list(product(ways, range(len(ways[0].splits)))) if len(ways) > 1 else []
    with progress.phase("Weighing step against clock"):
        scores = np.reshape(parallel.map(lambda job: _fold_score(*job), jobs), (len(ways), len(jobs) // len(ways), 2))
    totals, variance = scores[..., 0].sum(axis=1), scores[..., 1].sum()
    log_priors = np.log([candidates.CONSTANTS.beliefs[way.fits.likelihood.family.sampling].probability for way in ways])
    temperature = candidates.CONSTANTS.temperature + variance**0.5
    weights = model_weights(np.nan_to_num(totals, neginf=-1e12), log_priors, temperature)
    return without_negligible(weights, CONSTANTS.least_weight)


def fit(
    records: Records,
    likelihoods: list[SampledLikelihood],
    penalty: float | None,
    n_folds: int,
    max_iterations: int,
    n_draws: int,
    seed: int,
    threads: int,
) -> Estimate:
    """The model average over `likelihoods`, one for each way of sampling. With no `penalty`, each chooses its own."""

    def tune(likelihood: SampledLikelihood) -> Tuned:
        fits = SampledFits(likelihood, lambda ridge, _: candidates.prior(records, likelihood, ridge**-0.5))
        return _tune(fits, fits.splits(records, n_folds, seed), penalty)

    with parallel.sharing(threads):
        ways = parallel.map(tune, likelihoods)
        weights, fitted = _weights(ways), {}
    for k in np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]:
        fitted[k] = ways[k].fits.final(ways[k].penalty, max_iterations, n_draws, threads, weights[k])
        if not fitted[k].best.converged:  # nor will the average, so a lighter way need only give its few draws
            max_iterations = min(max_iterations, SHORTEST_RUN)
    return averaged(
        [fitted[k] for k in sorted(fitted)], weights[weights > 0], {"penalty": ways[weights.argmax()].penalty}
    )
