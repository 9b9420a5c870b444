"""Records at the tips of a tree, or at the visits of a series, with traits gained and lost in continuous time.

Up to `EXACT_TRAITS`, sums run over all states (`pruning`). Past that, `HistorySampler` draws whole histories.
"""

import math
from collections import Counter
from dataclasses import replace
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from hyperbench.arrays import Array
from hyperbench.data.forest import Forest
from hyperbench.data.noise import NO_NOISE, Noise
from hyperbench.data.records import UNKNOWN, HeldOutTips, Phylogeny, Series
from hyperbench.errors import TooLarge
from hyperbench.observation import pruning
from hyperbench.observation.base import SAMPLE_SIZES, Observation, PathObservation, Process, Scoring
from hyperbench.observation.pruning import Pruning, all_states, emissions_of, root_log_chances
from hyperbench.observation.relaxed_clock import Paces, RelaxedClock
from hyperbench.observation.step import ByStep
from hyperbench.observation.tree_sampler import HistorySampler, rates_to_sample

# A tree's root has the prior of `root_log_chances`, or is empty, or lies an exponential time below the empty state.
Root = Literal["any", "empty", "stem"]
EXACT_TRAITS = 10  # up to here, sums run over all states
_EXACT_NUMBERS = 3e7  # unless the nodes would hold more than this
_SUMMED_RATE = 32.0  # changes on a typical branch, past which that branch counts as several


class Ancestry(NamedTuple):
    """What happened on a forest, given its records.

    present: (nodes, L), the chance that each node truly has each trait. gains, losses: (L,), expected numbers.
    onward: the expected number of gains made in each of `states`, and none in any other.
    exact: whether these were summed, and not sampled.
    """

    present: Array
    gains: Array
    losses: Array
    states: Array
    onward: Array
    exact: bool


def slowing(leaving: Array, fastest: float | None) -> tuple[Array, Array]:
    """The factor on all rates of a state that is left at this total rate, and d log factor / d log total.

    It is 1 up to half of `fastest`, and then makes the total level off smoothly at `fastest`.
    """
    if fastest is None:
        return np.ones_like(leaving), np.zeros_like(leaving)
    share = fastest / 2 / np.maximum(leaving, fastest / 2)
    return share * (2 - share), (2 * share - 2) / (2 - share)


class OnTree(Observation):
    """The chain's rates are those of gains, in the data's unit of time.

    loss_rates: (L,), at which each trait is lost, whatever the others.
    error_rates: (2, L), each trait's chance of a false positive, and of a false negative. `noise` has their means.
    onset: the mean of the exponential time from the empty state to a series' first visit, or to a root with a stem.
        None is for any other tree.
    fastest: no state is left at a higher total rate, which bounds the cost of a sum. All rates of a state slow down
        together, so no order changes.
    time_unit: what the rates are per, in words.
    clock: a tree's relaxed clock. None is the strict clock, on which a branch is as long as it is drawn.
    root: what is assumed of a tree's root. Series leave it as it is.
    """

    sampling: ClassVar[str] = "continuous time"

    def __init__(
        self,
        loss_rates: Array,
        error_rates: Array,
        onset: float | None = None,
        fastest: float | None = None,
        time_unit: str = "unit of time",
        clock: RelaxedClock | None = None,
        root: Root = "any",
    ) -> None:
        self.loss_rates, self.error_rates, self.onset = loss_rates, error_rates, onset
        self.noise = Noise(*error_rates.mean(axis=1).tolist())
        self.fastest, self.time_unit, self.clock, self.root = fastest, time_unit, clock, root

    @property
    def is_for_series(self) -> bool:
        return self.onset is not None and self.root != "stem"

    def unslowed_rates(self, chain: Process, states: Array) -> Array:
        """(n, L): as `rates`, without the bound `fastest`."""
        return np.where(states, self.loss_rates, np.exp(chain.log_rates(states)))

    def rates(self, chain: Process, states: Array) -> Array:
        """(n, L): the rate at which each trait changes in each state."""
        rates = self.unslowed_rates(chain, states)
        return np.asarray(rates * slowing(rates.sum(axis=1), self.fastest)[0][:, None])

    def log_rates(self, chain: Process, states: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.rates(chain, states)))

    def start(self, n_traits: int) -> Array:
        """(2^L,): the distribution of the state at a tree's root or, if there is an `onset`, that long before."""
        counts = all_states(n_traits).sum(axis=1)
        if self.onset is None and self.root == "any":
            return np.asarray(np.exp(root_log_chances(n_traits))[counts])
        return np.asarray(counts == 0, np.float64)

    def paces(self, forest: Forest) -> Paces | None:
        return None if self.clock is None else self.clock.paces(forest)

    def _affordable(self, chain: Process, forest: Forest, share: float = 1.0) -> bool:
        """Whether to sum. On a strict clock that takes longer with faster rates, and a sampled fit has no `fastest`."""
        if (n := forest.n_traits) > EXACT_TRAITS:
            return False
        terms = forest.lengths.sum() / forest.typical
        if self.fastest is None and self.clock is None:
            terms *= max(self.rates(chain, all_states(n)).sum(axis=1).max() * forest.typical / _SUMMED_RATE, 1)
            terms /= share
        return bool(max(len(forest.parents), terms) * 2**n <= _EXACT_NUMBERS)

    def ancestry(self, chain: Process, forest: Forest, share: float = 1.0) -> Ancestry:
        """What happened on the forest, given its records. Where the sum is too dear, histories are sampled.

        share: of the usual effort. The chains of a mixture divide that by their weights.
        """
        if not self._affordable(chain, forest, share):
            return self._sampled_ancestry(chain, forest, share)
        (expected, posteriors), states = self._expect(chain, forest), all_states(forest.n_traits)
        present, gains, losses = (posteriors @ states).clip(0, 1), expected.changes * ~states, expected.changes * states
        return Ancestry(present, gains.sum(axis=0), losses.sum(axis=0), states, gains.sum(axis=1), True)

    def _terms(self, chain: Process, emissions: Array) -> tuple[Array, Array, Array, float | None]:
        """The arguments of `Pruning`'s sums."""
        return self.rates(chain, all_states(chain.n_traits)), emissions, self.start(chain.n_traits), self.onset

    def _expect(self, chain: Process, forest: Forest) -> tuple[pruning.Expectations, Array]:
        sums = Pruning(forest)
        terms = self._terms(chain, emissions_of(sums.patterns, self.error_rates))
        return sums.expect(*terms, np.ones(len(forest.roots)), self.paces(forest)), sums.posteriors

    def _sampled_ancestry(self, chain: Process, forest: Forest, share: float = 1.0) -> Ancestry:
        # A large tree gets fewer sweeps: its totals average over more branches, and it mixes in two or three.
        (theta, rules, _), effort = rates_to_sample(chain), float(np.clip(1e4 / forest.states.size, 0.3, 1))
        n_sweeps = math.ceil(share * effort * SAMPLE_SIZES.sweeps)
        sampler, n = HistorySampler(forest, rules, np.random.default_rng(0)), forest.n_traits
        for _ in range(round(effort * SAMPLE_SIZES.burn_in)):
            sampler.sweep(theta, self)
        sums, changes = np.zeros((n, 2, len(forest.parents))), np.zeros(2 * n)
        onward: Counter[bytes] = Counter()
        for _ in range(n_sweeps):
            history = sampler.sweep(theta, self, sums)
            changes += np.bincount(history.trait + n * history.is_gain, minlength=2 * n) / n_sweeps
            onward.update(sampler.states_before_changes()[history.is_gain].view(f"V{n}").ravel().tolist())
        states = np.frombuffer(b"".join(onward), np.bool_).reshape(-1, forest.n_traits)
        gains_there = np.array([*onward.values()]) / n_sweeps
        return Ancestry((sums[:, 0].T / n_sweeps).clip(0, 1), changes[n:], changes[:n], states, gains_there, False)

    def log_likelihoods(self, chain: Process, scoring: Scoring) -> Array:
        """Of each series, or of the whole tree, shared equally among its pairs."""
        if not isinstance(records := scoring.records, Phylogeny | Series):
            return self.scores(chain, scoring)
        if not self._affordable(chain, forest := Forest.of(records)):
            raise TooLarge("there are too many states to sum the likelihood over")
        sums = Pruning(forest)
        values = sums.log_likelihoods(
            *self._terms(chain, emissions_of(sums.patterns, self.error_rates)), self.paces(forest)
        )
        return values[None] if forest.is_series else np.full((1, records.n_records), values[0] / records.n_records)

    def scores(self, chain: Process, scoring: Scoring) -> Array:
        """Held-out tips and complete series are scored in continuous time, and any other record by step."""
        records = scoring.records
        if isinstance(records, HeldOutTips):
            return self._tip_scores(chain, records)[None]
        narrow = chain.n_traits <= EXACT_TRAITS
        by_step = ByStep(self.noise if narrow or records.first_reversal() else NO_NOISE)
        if (
            not isinstance(records, Series)
            or not self.is_for_series
            or not self._affordable(chain, forest := Forest.of(records))
        ):
            return by_step.scores(chain, scoring)
        counts = (forest.states == 1).sum(axis=1)
        sums = Pruning(replace(forest, states=np.arange(chain.n_traits) < counts[:, None]))
        emissions = pruning.count_emissions(self.error_rates)[sums.patterns.sum(axis=1)]
        given = sums.log_likelihoods(*self._terms(chain, emissions))
        values = self.log_likelihoods(chain, scoring) - np.where(np.isfinite(given), given, 0)
        if records.n_unknown:
            gaps = np.bincount(records.owners, (records.states == UNKNOWN).any(axis=1)) > 0
            values[0, gaps] = by_step.scores(chain, scoring)[0, gaps]
        return np.asarray(values)

    def _tip_scores(self, chain: Process, tips: HeldOutTips) -> Array:
        """Given the other tips. Where histories are sampled, a tip's traits are taken as independent."""
        forest, (fp, fn) = Forest.of(tips), self.error_rates
        if self._affordable(chain, forest):
            return pruning.scores_from_joint(tips, self._expect(chain, forest)[1][tips.nodes], self.error_rates)
        present = self._sampled_ancestry(chain, forest).present[tips.nodes]
        return pruning.scores_from_marginals(tips, present * (1 - fn) + (1 - present) * fp)

    def along_paths(self) -> PathObservation:
        """A tree's pairs have no errors left in them. In a series, only an error can stand for a loss."""
        return ByStep(self.noise) if self.is_for_series else ByStep()
