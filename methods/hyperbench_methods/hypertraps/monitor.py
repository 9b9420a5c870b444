"""Keeps a run's draws in bounded memory, and judges whether its ensembles agree."""

from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats

from hyperbench.arrays import Array

_MOST_BYTES = 100e6
_MOST_CELLS = 60
_FEWEST_BATCHES, _FEWEST_KEPT = 8, 100  # and checkpoints
PAPER_RULE = 0.001


class Diagnosis(NamedTuple):
    """The worst R-hat and effective sample size of an ordering probability, and the ensembles' widest gap."""

    r_hat: float
    ess: float
    disagreement: float


class Monitor:
    """Checkpoints are summed in batches. When the batches are many, neighbours merge.

    The first quarter is burn-in, and so are the first `tuning` checkpoints once enough have followed them.
    The walkers of an ensemble share a step size, so the chains compared are the ensembles' means.
    """

    def __init__(self, checkpoint_bytes: int, tuning: int = 0) -> None:
        self.tuning = tuning
        self.capacity = 4 * int(np.clip(_MOST_BYTES / checkpoint_bytes / 4, 4, 64))
        self.size = 1
        self.open = 0
        self.moments: list[Array] = []  # (2, ensembles, L, L): sums of the walkers' mean and mean square
        self.draws: list[Array] = []  # (ensembles, walkers, parameters): the latest of each batch

    def add(self, draws: Array, orderings: Array) -> None:
        """A checkpoint: the walkers' parameters, and their (ensembles, walkers, L, L) ordering matrices."""
        moments = np.array([orderings.mean(axis=1), (orderings**2).mean(axis=1)])
        if self.open:
            self.moments[-1] += moments
            self.draws[-1] = draws
        else:
            self.moments.append(moments)
            self.draws.append(draws)
        self.open = (self.open + 1) % self.size
        if not self.open and len(self.moments) == self.capacity:
            self.moments = [a + b for a, b in zip(self.moments[::2], self.moments[1::2], strict=True)]
            self.draws, self.size = self.draws[1::2], 2 * self.size

    def _kept(self) -> slice:
        whole = max(len(self.moments) - bool(self.open), 1)
        latest = max(whole // 2, whole - max(_FEWEST_KEPT // self.size, 2 * _FEWEST_BATCHES))
        return slice(min(max(whole // 4, -(-self.tuning // self.size)), latest), whole)

    @property
    def burn_in(self) -> int:
        """The number of checkpoints that are not kept."""
        return int(self._kept().start * self.size)

    def _draws(self, batches: slice) -> Array:
        return np.concatenate(self.draws[batches]).reshape(-1, self.draws[0].shape[-1])

    def draws_after(self, checkpoints: int) -> Array:
        """Or the latest, if there are not so many."""
        return self._draws(slice(min(checkpoints // self.size, len(self.draws) - 1), None))

    def kept_draws(self) -> Array:
        return self._draws(self._kept())

    def diagnose(self, agreement: float = np.inf) -> Diagnosis:
        """Only the disagreement is worked out while it is above `agreement`."""
        means, squares = np.moveaxis(np.array(self.moments[self._kept()]) / self.size, (1, 2), (0, 1))
        means = means.reshape(*means.shape[:2], -1)  # (ensembles, batches, cells)
        disagreement = float(np.ptp(means.mean(axis=1), axis=0).max())
        if means.shape[1] < _FEWEST_BATCHES or disagreement > agreement:
            return Diagnosis(np.nan, np.nan, disagreement)
        posterior = squares.mean(axis=(0, 1)).ravel() - means.mean(axis=(0, 1)) ** 2
        between = means.var(axis=(0, 1))
        cells = [cell for cell in np.argsort(-between)[:_MOST_CELLS] if between[cell] > 1e-14]
        if not cells:  # constraints, or a single trait, leave one ordering
            return Diagnosis(1.0, np.inf, disagreement)
        chains = np.moveaxis(means[:, :, cells], 2, 0)
        with np.errstate(all="ignore"):
            ess = array_stats.ess(chains, method="mean") * posterior[cells] / between[cells]
            return Diagnosis(float(np.max(array_stats.rhat(chains))), float(ess.min()), disagreement)


class PaperRule:
    """Met when one chain's running mean ordering moves by less than 0.001 between looks. A stuck chain passes."""

    def __init__(self, every: int) -> None:
        self.every, self.n = every, 0
        self.total: Array | float = 0.0
        self.last: Array | float = np.inf

    def met(self, ordering: Array) -> bool:
        self.total, self.n = self.total + ordering, self.n + 1
        if self.n % self.every:
            return False
        previous, self.last = self.last, self.total / self.n
        return bool(np.abs(self.last - previous).max() < PAPER_RULE)
