"""Predictions for rows that have their own covariates."""

import numpy as np

from hyperbench.arrays import Array, evenly
from hyperbench.data.records import UNKNOWN
from hyperbench.models.covariates import Effects, alike
from hyperbench.models.rates import normalised
from hyperbench.prediction.outlook import Batch, Outlook, in_batches, paths_for
from hyperbench.prediction.spread import spread

_DRAWS_FOR_GAPS = 64  # since each costs a sum over the row's completions


def _of_complete(effects: Effects, states: Array, z: Array) -> Array:
    """(draws, n, 2, L), as in `Outlook`."""
    coming = [normalised(draw.base.log_rates(states) + draw.shifts(z)) for draw in effects.draws]
    return np.stack(np.broadcast_arrays(coming, states), axis=2)


def _with_gaps(effects: Effects, rows: Array, z: Array) -> Array:
    """The same for rows with unknown cells."""
    draws = [effects.draws[k] for k in evenly(len(effects.draws), _DRAWS_FOR_GAPS)]
    chances = np.empty((len(draws), len(rows), 2, rows.shape[1]))
    for values, chosen in alike(z):
        batch = Batch(rows[chosen], paths_for(len(draws)))
        chances[:, chosen] = [batch.of_chain(draw.at(values), seed)[1] for seed, draw in enumerate(draws)]
    chances[:, :, 1] = np.where(rows == UNKNOWN, chances[:, :, 1], rows)
    return chances.clip(0, 1)


def outlook_given(effects: Effects, rows: Array, z: Array) -> Outlook:
    """As `outlook`, for rows with these rows of the design. The values are posterior means."""
    n, n_draws = rows.shape[1], len(effects.draws)

    def work(joined: Array) -> Outlook:
        some, its_z = joined[:, :n].astype(np.int8), joined[:, n:]
        gaps, parts = (some == UNKNOWN).any(axis=1), np.empty((4, len(some), 2, n))
        for chosen, draws_of, given in (~gaps, _of_complete, some == 1), (gaps, _with_gaps, some):
            if chosen.any():
                draws = draws_of(effects, given[chosen], its_z[chosen])
                parts[:, chosen] = draws.mean(axis=0), *spread(draws)
        return Outlook(*parts)

    def costs(joined: Array) -> Array:
        """A row with gaps counts for more, so that progress is shown."""
        return np.asarray(4.0 * n * n_draws * np.where((joined[:, :n] == UNKNOWN).any(axis=1), 20, 1))

    return in_batches(np.c_[rows, z], costs, work, None)
