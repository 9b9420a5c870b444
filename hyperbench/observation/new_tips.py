"""The probability of a record with no place on the tree, under a fit to that tree.

It is taken as one more tip, unrelated to the others: it starts as the root, and gains and loses traits for an
exponential time, as long on average as the tips' own lineages. Then it is recorded with each trait's errors. A score is
given the number of traits, so the time's distribution matters little.

Past `EXACT_TRAITS`, the sum over its paths is by sequential Monte Carlo. At each state on a path, the chance of ending
there is added.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from hyperbench.arrays import Array, distinct_rows
from hyperbench.data.forest import Forest
from hyperbench.data.noise import misrecorded
from hyperbench.data.records import UNKNOWN, Records
from hyperbench.observation.base import Process
from hyperbench.observation.pruning import all_states, recording_chances, scores_from_joint
from hyperbench.observation.tree import EXACT_TRAITS, OnTree


@dataclass(frozen=True)
class Constants:
    """How much is simulated, over all the chains of a mixture. They trade time against Monte Carlo error."""

    batches: int = 4
    paths: tuple[int, int] = (16, 256)  # of each record in a batch: the most that `cells` allows, within these bounds
    cells: float = 1e6  # paths times traits, which are also the most that are held together
    counting_paths: int = 5000  # in a batch, for the chance of each number of traits
    # The guide takes the traits as independent, so it is flattened by this power. Against exact sums on 14 traits of
    # Klebsiella, 0.3 and 0.5 were a little worse, and 1 four times as bad.
    guidance: float = 0.4
    # Russian roulette: paths that together promise less than this share of what has been found are thinned out.
    roulette: float = 0.1


CONSTANTS = Constants()


class _Step(NamedTuple):
    """The paths that are still going, with their records, their states and their weights for ending there."""

    owners: Array
    states: Array
    weights: Array


class NewTip:
    """The distribution of a new tip's record under one chain that is observed `OnTree`.

    share: of the paths, for a chain with that weight in a mixture.
    """

    def __init__(self, chain: Process, forest: Forest, share: float, rng: np.random.Generator) -> None:
        self.chain, self.observation, self.share, self.rng = chain, cast(OnTree, chain.observation), share, rng
        self.at_root = self.observation.ancestry(chain, forest).present[0]
        paces = self.observation.paces(forest)
        depths = (forest.lengths if paces is None else paces.moving * paces.means).tolist()
        for node, parent in enumerate(forest.parents.tolist()[1:], 1):
            depths[node] += depths[parent]
        self.mean_time = float(np.delete(depths, forest.parents[1:]).mean())

    def _walk(self, emissions: Array, n_paths: int, found: Array) -> Iterator[_Step]:
        """Paths that are guided towards their records, by each trait's chance of its value if its rates stayed.

        At each step a record's paths are resampled by what they promise.
        emissions: (2, records, L), the chance of each recorded value if the trait is absent, and if it is present.
        found: (records,), against which the roulette is played. The caller keeps it up to date.
        """
        owners, rng = np.arange(len(found)).repeat(n_paths), self.rng
        losses = self.mean_time * self.observation.loss_rates
        tilted = np.clip(self.at_root, 0.01, 0.99) * (emissions[1] + 0.1)
        tilted /= tilted + np.clip(1 - self.at_root, 0.01, 0.99) * (emissions[0] + 0.1)
        tilted = np.where(self.at_root % 1 == 0, self.at_root, tilted)[owners]
        states = rng.random(tilted.shape) < tilted
        weights = np.where(states, self.at_root, 1 - self.at_root) / np.where(states, tilted, 1 - tilted)
        weights = weights.prod(axis=1) / n_paths
        while len(owners):
            rates, (absent, present) = self.mean_time * self.observation.rates(self.chain, states), emissions[:, owners]
            weights = weights / (1 + rates.sum(axis=1))
            yield _Step(owners, states, weights * np.where(states, present, absent).prod(axis=1))
            # A trait that is there has no rate of gain at hand, so 1 stands in for it.
            gains = np.where(states, 1.0, rates)
            if_absent = (gains * present + (1 + losses) * absent) / (1 + gains + losses)
            if_present = ((1 + gains) * present + losses * absent) / (1 + gains + losses)
            now = np.maximum(np.where(states, if_present, if_absent), 1e-30)
            pulls = (np.where(states, if_absent, if_present) / now) ** CONSTANTS.guidance
            totals = (rates * pulls).cumsum(axis=1)
            promise = weights * totals[:, -1] * now.prod(axis=1) ** CONSTANTS.guidance
            least = np.maximum(np.bincount(owners, promise, len(found)), CONSTANTS.roulette * found) / n_paths
            copies = promise / (least[owners] + 1e-200)
            going = np.arange(len(owners)).repeat(np.diff((rng.random() + copies.cumsum()).astype(np.intp), prepend=0))
            totals, rows = totals[going], np.arange(len(going))
            traits = (totals < totals[:, -1:] * (1 - rng.random((len(going), 1)))).sum(axis=1)
            weights = weights[going] * totals[:, -1] / pulls[going, traits] / copies[going]
            owners, states = owners[going], states[going]
            states[rows, traits] ^= True

    def _recorded(self, states: Array) -> Array:
        false_positive, false_negative = self.observation.error_rates
        return misrecorded(states, false_positive, false_negative, self.rng)

    def _count_chances(self) -> Array:
        """(L + 1,): of recording each number of traits. One that no path gave counts as given once."""
        n, n_paths = self.chain.n_traits, max(int(self.share * CONSTANTS.counting_paths), 500)
        sums, found = np.zeros(n + 1), np.zeros(1)
        for _, states, weights in self._walk(np.ones((2, 1, n)), n_paths, found):
            counts = self._recorded(states).sum(axis=1)
            sums += np.bincount(counts, weights, n + 1)
            found[0] = sums[counts].mean()
        return np.where(sums > 0, sums, 1 / n_paths)

    def _batch(self, recorded: Array, n_paths: int, count_chances: Array) -> Array:
        n = self.chain.n_traits
        emissions = np.moveaxis(recording_chances(self.observation.error_rates)[np.arange(n), recorded], 2, 0)
        ones, unknown = (recorded == 1).sum(axis=1), recorded == UNKNOWN
        scores, found = np.zeros((2, len(recorded)))
        for owners, states, weights in self._walk(emissions, n_paths, found):
            counts = ones[owners] + ((self._recorded(states) & unknown[owners]).sum(axis=1) if unknown.any() else 0)
            scores += np.bincount(owners, weights / count_chances[counts], len(recorded))
            found += np.bincount(owners, weights, len(recorded))
        return np.asarray(scores / np.where(unknown.any(axis=1), n + 1, 1))

    def _true_states(self) -> Array:
        """(2^L,): the exact distribution, from the resolvent of the rates."""
        states = all_states(self.chain.n_traits)
        keys, rates = np.arange(len(states))[:, None], self.mean_time * self.observation.rates(self.chain, states)
        matrix = np.diag(1 + rates.sum(axis=1))
        matrix[keys ^ (1 << np.arange(self.chain.n_traits)), keys] = -rates
        return np.maximum(np.linalg.solve(matrix, np.where(states, self.at_root, 1 - self.at_root).prod(axis=1)), 0)

    def scores(self, records: Records) -> Array:
        """(batches, records): the log probability of each snapshot, given its number of traits.

        For one with unknown values all numbers are equally likely, as for every method.
        """
        first, inverse = distinct_rows(records.states)
        if records.n_traits <= EXACT_TRAITS:
            true = np.broadcast_to(self._true_states(), (len(first), 1 << records.n_traits))
            return scores_from_joint(records.take(first), true, self.observation.error_rates)[None, inverse]
        distinct = records.states[first]
        n_paths = max(int(self.share * np.clip(CONSTANTS.cells / distinct.size, *CONSTANTS.paths)), 8)
        parts = np.array_split(distinct, min(1 + int(n_paths * distinct.size // CONSTANTS.cells), len(distinct)))
        batches = []
        for _ in range(CONSTANTS.batches):
            count_chances = self._count_chances()
            batches.append(np.concatenate([self._batch(part, n_paths, count_chances) for part in parts]))
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(batches)[:, inverse])
