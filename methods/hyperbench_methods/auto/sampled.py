"""`auto` on a sampled likelihood: one penalty for each way of sampling, and no departures."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hyperbench import progress
from hyperbench.arrays import Array
from hyperbench.data.records import Records
from hyperbench.inference.averaging import model_weights, without_negligible
from hyperbench.inference.cross_validation import choose, fold_scores
from hyperbench.inference.sampled_fits import SampledFits, averaged
from hyperbench.likelihood.sampled import SampledLikelihood
from hyperbench.plugins.contracts import Estimate
from hyperbench_methods.auto import candidates
from hyperbench_methods.pairwise import PENALTIES


@dataclass(frozen=True)
class Constants:
    """Beside those of `candidates`. Both only bound the time."""

    least_weight: float = 0.02  # of a way of sampling that is kept, since each costs a whole fit
    traits_for_thinning: int = 200  # scoring wide records is dear, so one held-out record in 1 + L // this is scored


CONSTANTS = Constants()
_PHASES = {"step": "By step", "clock": "On a clock"}


class Tuned(NamedTuple):
    """A way of sampling, with its penalty and its fits to the folds."""

    sampling: str
    fits: SampledFits
    penalty: float


def _log_prior(penalty: float) -> float:
    return float(candidates.CONSTANTS.temperature * candidates.CONSTANTS.log_prior_of_influences(penalty**-0.5))


def _tune(fits: SampledFits, penalty: float | None, splits: list[tuple[Array, Array]], scored: bool) -> Tuned:
    with progress.phase(_PHASES[sampling := fits.likelihood.family.sampling]):
        if penalty is None:
            scores = fold_scores(PENALTIES, splits, fits.fit, fits.held_out)
            penalty = choose(PENALTIES, scores, _log_prior) if splits else 1.0
        elif scored:
            for training, _ in splits:
                fits.fit(training, penalty, None)
    return Tuned(sampling, fits, penalty)


def _weights(ways: list[Tuned], splits: list[tuple[Array, Array]]) -> Array:
    """By held-out scores, as on the exact likelihood. Their Monte Carlo error tempers them further."""
    totals, variance, records = np.zeros(len(ways)), 0.0, ways[0].fits.likelihood.records
    with progress.phase("Weighing step against clock", len(splits) * len(ways)) as step:
        for fold, (_, held_out) in enumerate(splits if len(ways) > 1 else ()):
            chosen = np.flatnonzero(held_out)[:: 1 + records.n_traits // CONSTANTS.traits_for_thinning]
            scored, counts = records.take(chosen), held_out[chosen]
            for way, (_, fits, penalty) in enumerate(ways):
                scores = fits.likelihood.model(fits.by_penalty[penalty][fold]).scores(scored)
                totals[way], variance = (
                    totals[way] + (counts * scores.values).sum(),
                    variance + scores.error**2 * (counts**2).mean(),
                )
                step()
    log_priors = np.log([candidates.CONSTANTS.beliefs[way.sampling].probability for way in ways])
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

    def fits_of(likelihood: SampledLikelihood) -> SampledFits:
        return SampledFits(likelihood, lambda ridge, _: candidates.prior(records, likelihood, ridge**-0.5))

    untuned = list(map(fits_of, likelihoods))
    splits = untuned[0].splits(records, n_folds, seed)
    ways = [_tune(fits, penalty, splits, len(untuned) > 1) for fits in untuned]
    weights, fitted = _weights(ways, splits), []
    for way, weight in zip(ways, weights, strict=True):
        with progress.phase(_PHASES[way.sampling]):
            fitted += [way.fits.final(way.penalty, max_iterations, n_draws, threads, weight)] if weight else []
    return averaged(fitted, weights[weights > 0], {"penalty": ways[weights.argmax()].penalty})
