"""The likelihood of heavy records, and their unknown values, from annealed paths."""

from collections.abc import Callable, Iterator

import numpy as np
import scipy

from hyperbench import progress
from hyperbench.arrays import Array, groups
from hyperbench.data.records import Records
from hyperbench.histories.histories import Extent, Histories
from hyperbench.histories.model import PathModel

BATCHES = 4
# Sweeps for each step of a path, and their bounds. They never depend on the number of records.
_SWEEPS_A_STEP, _FEWEST_SWEEPS, _MOST_SWEEPS = 3, 64, 256
_REWEIGHTINGS, _IMPUTATIONS = 16, 400
_CELLS_AT_ONCE = 1e7
_LARGEST_CORRECTION = 2.0  # nats

# From (n, L) states and the trait that each gains, or -1 where its path ends: the log probabilities of those events.
Events = Callable[[Array, Array], Array]


def _alike(model: PathModel, extent: Extent) -> Iterator[tuple[Array, int]]:
    """Records with paths of about one length, and how many sweeps they are annealed for."""
    for group in groups(np.ceil(2 * np.log2(extent.lengths.clip(8)))):
        lengths = extent.lengths[group]
        n_sweeps = (
            1 if model.is_uniform else int(np.clip(_SWEEPS_A_STEP * lengths.mean(), _FEWEST_SWEEPS, _MOST_SWEEPS))
        )
        n_parts = min(1 + int((lengths + 1).sum() * len(model.theta) // _CELLS_AT_ONCE), len(group))
        yield from ((part, n_sweeps) for part in np.array_split(group, n_parts))


def seconds(model: PathModel, records: Records) -> float:
    """About how long `log_likelihoods` takes, from sizes alone."""
    extent = Extent.of(records, model.noise)
    each = extent.seconds()
    return BATCHES * sum(n_sweeps * float(each[part].sum()) for part, n_sweeps in _alike(model, extent))


def _reweighted(histories: Histories, model: PathModel, events: Events) -> Array:
    """The log of the mean ratio of the paths' probabilities, under those events and under the model."""
    ones, ratios = np.ones(len(histories.lengths)), []
    for _ in range(_REWEIGHTINGS):
        under_model = histories.redraw(model, ones).after
        owner, states, gained = histories.steps()
        ratios.append(np.bincount(owner, events(states, gained)) - np.where(np.isinf(under_model), 0, under_model))
    return np.asarray(scipy.special.logsumexp(ratios, axis=0) - np.log(_REWEIGHTINGS))


def log_likelihoods(
    model: PathModel, records: Records, rng: np.random.Generator, events: Events | None = None
) -> Array:
    """(BATCHES, records): the logs of independent, unbiased estimates of the likelihoods.

    events: those of another chain, whose likelihoods are wanted in place of the model's.
    """
    extent, values = Extent.of(records, model.noise), np.empty((BATCHES, records.n_records))
    each = extent.seconds()
    with progress.phase("Sampling the likelihood", seconds(model, records)) as step:
        for part, n_sweeps in _alike(model, extent):
            histories = Histories(records.take(part), model.noise, rng)
            for batch in values:
                batch[part] = histories.restart(model, n_sweeps)
                if events:
                    batch[part] += _reweighted(histories, model, events)
                step(n_sweeps * each[part].sum())
    return values


def pooled(batches: Array) -> tuple[Array, float]:
    """Each record's log-likelihood from its batches, and the Monte Carlo error of their sum.

    The log of an unbiased estimate is too low, and more so for a sharper model, which could reorder two methods. The
    jackknife takes most of that out.
    """
    n = len(batches)
    if n == 1:
        return batches[0], 0.0
    values = scipy.special.logsumexp(batches, axis=0) - np.log(n)
    others = np.array([scipy.special.logsumexp(np.delete(batches, k, axis=0), axis=0) for k in range(n)])
    others -= np.log(n - 1)
    known = np.isfinite(others).all(axis=0)
    others = others[:, known]
    values[known] += ((n - 1) * (values[known] - others.mean(axis=0))).clip(0, _LARGEST_CORRECTION)
    # On a clock the records share the error of their counts, which only the batches' sums show.
    return values, float(np.sqrt((n - 1) * max(others.var(axis=0).sum(), others.sum(axis=1).var())))


def true_chances(model: PathModel, records: Records, rng: np.random.Generator, share: float = 1) -> Array:
    """(rows, L): the probability that each row truly has each trait, given its record, to within about 0.04.

    share: of the sweeps, for a model that has only that weight in a mixture.
    """
    histories, ones = Histories(records, model.noise, rng), np.ones(records.n_records)
    histories.restart(model, _FEWEST_SWEEPS)
    total, n_sweeps = np.zeros(records.states.shape), 1 + int(share * _IMPUTATIONS)
    with progress.phase("Sampling the unknown values", n_sweeps) as step:
        for _ in range(n_sweeps):
            histories.redraw(model, ones)
            total += histories.true_states()
            step()
    return total / n_sweeps
