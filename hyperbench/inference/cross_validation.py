"""K-fold cross-validation: every record is scored by a fit that never saw it.

`Folds`, `fold_scores` and `choose` serve a method that tunes itself. They only reweight the terms of one likelihood, so
the records are compiled once. `cross_validate` scores a whole method from outside, which is shown only the training
records, so that nothing can leak.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from hyperbench import machine, parallel, progress
from hyperbench.arrays import Array, derive_seed
from hyperbench.data.clusters import merged
from hyperbench.data.phylogeny import tip_folds
from hyperbench.data.records import PartialOrders, Phylogeny, Records
from hyperbench.data.resampling import folds
from hyperbench.likelihood.base import Likelihood
from hyperbench.models.dynamics import Dynamics
from hyperbench.models.rates import Rates
from hyperbench.plugins.contracts import Context, Estimate, Method

Candidate = TypeVar("Candidate")
Fitted = TypeVar("Fitted")
_LEAST_GAIN = 1e-6  # in nats. Of candidates that differ by less, the earlier is chosen


class Folds:
    """A division of the records into at most `n_folds`, which keeps dependent records together.

    `training` and `held_out` have the indices of each fold's records. Both are empty if the records cannot be split.
    """

    def __init__(self, records: Records, n_folds: int = 5, seed: int = 0) -> None:
        fold = folds(records, n_folds, derive_seed(seed, "tuning"))
        numbers = np.unique(fold) if fold.any() else ()
        self.training = [np.flatnonzero(fold != k) for k in numbers]
        self.held_out = [np.flatnonzero(fold == k) for k in numbers]

    def splits(self, likelihood: Likelihood) -> list[tuple[Array, Array]]:
        """The likelihood's (training, held-out) term weights for each fold."""
        pairs = zip(self.training, self.held_out, strict=True)
        return [(likelihood.weights(training), likelihood.weights(held_out)) for training, held_out in pairs]


def fold_scores(
    candidates: Iterable[Candidate],
    splits: Sequence[tuple[Array, Array]],
    fit: Callable[[Array, Candidate, Fitted | None], Fitted],
    held_out: Callable[[Fitted, Array], float],
    threads: int | None = 1,
) -> Iterator[Array]:
    """The held-out log-likelihood of every fold, for each candidate in turn. Nothing is fitted until it is asked for.

    fit: from training weights, a candidate and, as a warm start, that fold's fit for the candidate before.
    held_out: from a fit and held-out weights.
    threads: as in `parallel.map`, if both may be called for several folds at once.
    """
    fits: list[Fitted | None] = [None] * len(splits)

    def score(candidate: Candidate, fold: int) -> float:
        fits[fold] = fitted = fit(splits[fold][0], candidate, fits[fold])
        return held_out(fitted, splits[fold][1])

    for candidate in candidates:
        yield np.array(parallel.map(partial(score, candidate), range(len(splits)), threads))


def choose(
    candidates: Sequence[Candidate],
    scores: Iterable[Array],
    log_prior: Callable[[Candidate], float] = lambda _: 0.0,
    patience: int = 2,
) -> Candidate:
    """The candidate with the highest sum of held-out log-likelihood and `log_prior`, or the first if there is no fold.

    candidates: from the strongest penalty to the weakest.
    scores: as `fold_scores` gives them.
    patience: the search ends once so many in a row are worse than the best.
    """
    best, best_total = 0, -np.inf
    with progress.phase("Choosing the penalty", len(candidates), at_most=True) as step:
        for number, (candidate, by_fold) in enumerate(zip(candidates, scores, strict=True)):
            total = by_fold.sum() + log_prior(candidate)
            step()
            if total > best_total + _LEAST_GAIN:
                best, best_total = number, total
            if number - best == patience or not len(by_fold):
                break
    return candidates[best]


def choose_within_one_standard_error(
    candidates: Sequence[Candidate], scores: Iterable[Array], splits: Sequence[tuple[Array, Array]]
) -> Candidate:
    """The one-standard-error rule: the first candidate whose mean score is within a standard error of the best's."""
    if not splits:
        return candidates[0]
    per_record = np.empty((len(candidates), len(splits)))
    with progress.phase("Choosing the penalty", len(candidates)) as step:
        for row, by_fold in zip(per_record, scores, strict=True):
            row[:] = by_fold / [weights.sum() for _, weights in splits]
            step()
    means = per_record.mean(axis=1)
    error = per_record[means.argmax()].std() / len(splits) ** 0.5
    return candidates[int(np.argmax(means >= means.max() - error))]


def experiment_folds(records: Records, n_folds: int, seed: int) -> Array:
    """The fold of each record, or of each tip if there is a tree. It is the same for every method."""
    seed = derive_seed(seed, "folds")
    return tip_folds(records.tree, n_folds, seed) if isinstance(records, Phylogeny) else folds(records, n_folds, seed)


class HeldOut(NamedTuple):
    """`scores` has -inf for a probability of zero. `error` is the Monte Carlo error of their mean."""

    scores: Array
    n_unconverged: int
    error: float


class FoldScores(NamedTuple):
    """Of the records at `places`. `error` is the Monte Carlo error of their sum, and `model` the fold's fit."""

    scores: Array
    places: Array
    converged: bool
    error: float
    model: Dynamics | None = None


def comparable(records: Records) -> Records:
    """What models are compared on: of a partial order only the final state, since orders have a score of their own.

    A model with errors is not bound by the order of a trait that it takes for an error, so it would score too well.
    """
    return records.without_order() if isinstance(records, PartialOrders) else records


def score_fold(
    method: Method, records: Records, fold: Array, number: int, seed: int, announce: Callable[[str], None]
) -> FoldScores:
    """`method` is as `Method.for_records` gives it for all the usable records."""
    announce(f"fold {number + 1}")
    training, held_out, places = records.split(fold == number)
    if not held_out.n_records:
        return FoldScores(np.zeros(0), places, True, 0.0)
    with machine.one_blas_thread():
        estimate = Estimate(Rates.uniform(records.n_traits))  # for a tree whose other tips have no trait
        if training.n_records:
            context = Context(derive_seed(seed, "method", number), intervals=False)
            estimate = method.fit(method.weighed(method.usable(training), context), context)
        announce("scoring")
        scores, error = estimate.dynamics.scores(comparable(held_out))
    if np.isnan(scores).any():
        raise ValueError("a held-out score is not a number")
    return FoldScores(scores, places, bool(estimate.converged), float(error), estimate.dynamics)


def joined(parts: Sequence[FoldScores]) -> HeldOut:
    """There is a score for each record in order or, on a tree, for each tip that `HeldOutTips` makes a pair of."""
    scores, places, converged, errors, _ = zip(*parts, strict=True)
    values = np.concatenate(scores)[np.argsort(np.concatenate(places))]
    return HeldOut(values, converged.count(False), math.hypot(*errors) / max(len(values), 1))


def cross_validate(method: Method, records: Records, fold: Array, seed: int) -> HeldOut:
    """Score every record by the method's fit to the other folds. `fold` is as `experiment_folds` gives it."""
    method = method.for_records(merged(method.usable(records)))
    return joined([score_fold(method, records, fold, k, seed, lambda _: None) for k in np.unique(fold).tolist()])


def standard_error(values: Array, block: Array, weights: Array | None = None) -> float:
    """The cluster-robust standard error of the records' weighted mean, which allows for dependence inside a block."""
    n_blocks = block.max() + 1
    if n_blocks < 2 or not np.isfinite(values).all():
        return np.nan
    weights = np.ones(len(values)) if weights is None else weights
    residuals = np.bincount(block, weights * (values - np.average(values, weights=weights)))
    return float(np.sqrt(n_blocks / (n_blocks - 1) * residuals @ residuals) / weights.sum())
