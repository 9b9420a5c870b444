"""The order in carriers: of the records that have two traits, how many gained each first, under a chain.

A path has A before B exactly when it gains B in a state that has A. So the expected number of records with that order
is a sum of expected edge counts, and one forward-backward pass gives it for all records and all pairs at once. Heavy
records keep a sampled path each, which is handed on from one chain to the next.
"""

from dataclasses import dataclass

import numpy as np

from hyperbench import parallel
from hyperbench.arrays import Array, groups
from hyperbench.data.carriers import completed_pairs, inherited_pairs, weighted_products
from hyperbench.data.records import Phylogeny, Records
from hyperbench.errors import TooLarge
from hyperbench.histories.histories import Extent, Histories
from hyperbench.histories.model import ANNEALING, Constraints
from hyperbench.kernels.compile import kernel
from hyperbench.observation.base import PathObservation, Process, Scoring, sums_exactly
from hyperbench.observation.step import path_observations
from hyperbench.trellis.build import compile_records, exact_cost, light_records
from hyperbench.trellis.trellis import Trellis


@dataclass(frozen=True)
class Effort:
    """How much is computed. These trade time against Monte Carlo error, and were not calibrated."""

    # By `exact_cost`, under an L² model: up to the first, all records are summed. Past it, the lightest are, up to the
    # second. The first holds the whole cube of 16 traits.
    exact_cost: float = 2.5e6
    light_cost: float = 2e5
    # About how many seconds go to a fit's estimate, and to all its draws, going by sizes alone.
    estimate_seconds: float = 0.3
    draws_seconds: float = 0.3
    # The bounds on the chains that stand for a mixture or for a fit's draws.
    fewest_chains: int = 12
    most_chains: int = 100
    # The bounds on the paths of each heavy record that give the estimate, and on the passes that are dropped first.
    # A pass moves each of a record's traits once.
    fewest_paths: int = 8
    most_paths: int = 2000
    # The upper one in a fit's own table. Their error then adds a hundredth to the binomial variance that it allows for.
    reported_paths: int = 100
    fewest_burn_in: int = 4
    most_burn_in: int = 64
    # Heavy records are thinned at random, so long as each pair of traits can expect to keep so many carriers.
    kept_carriers: int = 200
    # They are sampled in 2, 4 or 8 independent parts, for as many threads, if a sweep of each then takes so long.
    shard_seconds: float = 6e-4
    # Steps times traits, of the reweighted paths that are held together.
    cells_at_once: float = 2e7


EFFORT = Effort()


def _keeping_chances(records: Records, weights: Array) -> Array:
    """The chance that each record is kept: its largest share of any pair's carriers, times `kept_carriers`."""
    present = records.final_states == 1
    n_both, rarest = weighted_products(present, present, weights), np.full(len(weights), weights.sum())
    for trait, column in enumerate(present.T):
        rarest[column] = np.minimum(rarest[column], np.where(present[column], n_both[trait], np.inf).min(axis=1))
    return np.asarray((EFFORT.kept_carriers * weights / rarest.clip(1e-300)).clip(1e-300, 1))


class _Layout:
    """Distinct records, split into light and heavy for one kind of chain and observation.

    weights: of the records. uniforms: a random number for each, which keeps it if it is below its `chances`.
    """

    def __init__(
        self,
        records: Records,
        weights: Array,
        uniforms: Array,
        chain: Process,
        observation: PathObservation,
        most_paths: int,
    ) -> None:
        self.most_paths = most_paths
        self.records, noise, self.pairwise = records, observation.noise, chain.nearest_rates().same
        self.light, self.trellis = np.ones(records.n_records, np.bool_), None
        cheap = exact_cost(records, noise, True) <= EFFORT.exact_cost
        if not (cheap or (not self.pairwise and sums_exactly(chain, records, noise, True))):
            self.light = light_records(records, noise, True, EFFORT.light_cost)
        if self.light.any():
            light = records.subset(self.light)
            whole_cube, on_clock = bool((light.states == 1).all(axis=1).any()), observation.stops_by_state
            try:
                self.trellis = compile_records(
                    light, noise, stops_by_state=on_clock, whole_cube=whole_cube, hidden=records.n_unknown > 0
                )
            except TooLarge:  # for this machine's memory
                self.light[:] = False
        self.chances = np.ones(records.n_records)
        if (~self.light).sum() > EFFORT.kept_carriers:
            self.chances[~self.light] = _keeping_chances(records.subset(~self.light), weights[~self.light])
        self.is_sampled = ~self.light & (uniforms < self.chances)
        self.heavy = records.subset(self.is_sampled)
        self.rng = np.random.default_rng(0)
        self._shards: list[Array] = []
        self._histories: list[Histories] = []
        self._rules: Constraints | None = None
        self._sweeps_a_pass, self.path_seconds = 0, 0.0
        if self.heavy.n_records:
            extent = Extent.of(self.heavy, noise)
            self._sweeps_a_pass = int(np.ceil(extent.free.sum() / max(extent.moves.sum(), 1)))
            self.path_seconds = self._sweeps_a_pass * float(extent.seconds().sum()) + 2e-9 * extent.free.size + 1e-4
            n_shards = int(np.clip(extent.seconds().sum() / EFFORT.shard_seconds, 1, min(len(extent.free), 8)))
            self._shards = groups(np.arange(len(extent.free)) % (1 << n_shards.bit_length() - 1))
            self.path_seconds *= 1 if chain.nearest_rates().rules is None else 3
            if not self.pairwise:  # each step asks the chain for its next-trait probabilities
                self.path_seconds += 3e-8 * records.n_traits * float(extent.lengths.sum()) + 1e-4 * extent.lengths.max()

    @property
    def n_paths(self) -> int:
        """Of each heavy record, for an estimate."""
        return int(np.clip(EFFORT.estimate_seconds / self.path_seconds, EFFORT.fewest_paths, self.most_paths))

    @property
    def least_seconds(self) -> float:
        """About how long one chain takes, with the fewest paths."""
        seconds = 1e-4 + self.path_seconds * (1 if self.pairwise else EFFORT.fewest_paths)
        if self.trellis is None:
            return seconds
        return (
            seconds + 2e-8 * self.trellis.lattice.n_states * self.records.n_traits + 5e-9 * len(self.trellis.graph.dst)
        )

    def summed(self, trellis: Trellis, p: Array, weights: Array) -> tuple[Array, Array]:
        """The light records' expected orders, and whether each has a path."""
        f, lattice = trellis.forward(p), trellis.lattice
        possible = np.isfinite(trellis.by_record(trellis.term_log_likelihoods(f)))
        uses, before = trellis.backward(p, f, trellis.weights(weights * possible))[1], np.zeros((lattice.n_traits,) * 2)
        uses *= p
        for states, edges, cells in lattice.blocks():
            gains = np.zeros(states.shape)
            gains.ravel()[cells] = uses[: lattice.n_edges][edges]
            before += states.T.astype(np.float64) @ gains
        return before, possible

    def sampled(
        self, chain: Process, observation: PathObservation, weights: Array, n_paths: int
    ) -> tuple[Array, Array]:
        """The same for the heavy records, by Gibbs sampling under an L² model."""
        model = observation.path_model(chain.nearest_rates(), self.records)
        burn_in, n_sweeps = 0, max(self._sweeps_a_pass, 1)
        if not self._histories or model.rules is not self._rules:  # other rules may forbid the present paths
            wanted = (n_paths if self._histories else self.n_paths) // 4
            burn_in, self._rules = max(min(wanted, EFFORT.most_burn_in), EFFORT.fewest_burn_in), model.rules
            parts = zip(self._shards, self.rng.spawn(len(self._shards)), strict=True)
            self._histories = [Histories(self.heavy.take(shard), observation.noise, rng) for shard, rng in parts]
        paths_found = np.zeros(len(weights))

        def sample(number: int) -> Array:
            shard, histories, before = self._shards[number], self._histories[number], np.zeros(model.theta.shape)
            if burn_in:
                histories.burn_in(model, burn_in * n_sweeps)
            for path in range(-int(n_paths > 1), n_paths):  # the first pass leaves the last chain's paths behind
                for _ in range(n_sweeps):
                    possible = np.isfinite(histories.redraw(model, weights[shard]).after)
                if path >= 0:
                    _count_places(histories.places(), weights[shard] * possible / n_paths, before)
                    paths_found[shard] += possible / n_paths
            return before

        return np.sum(parallel.map(sample, range(len(self._shards))), axis=0), paths_found

    def reweighted(
        self, chain: Process, observation: PathObservation, weights: Array, n_paths: int
    ) -> tuple[Array, Array]:
        """The same under any other chain, by self-normalised importance sampling."""
        n, n_draws = self.records.n_traits, -(-max(n_paths, EFFORT.fewest_paths) // ANNEALING.batches)
        before, possible = np.zeros((n, n)), np.ones(len(weights), np.bool_)
        scoring, cells = Scoring(self.records), np.bincount(self.heavy.owners) * n * n_draws * ANNEALING.batches
        for part in groups(cells.cumsum() // EFFORT.cells_at_once):
            runs, owners = observation.posterior_paths(chain, scoring, self.heavy.take(part), n_draws)
            log_weights, places = zip(*(draw for run in runs for draw in run), strict=True)
            shares = np.exp(log_weights - np.max(log_weights, axis=0).clip(-1e300))
            possible[part] = np.bincount(owners, ~shares.any(axis=0)) == 0
            shares *= (weights * possible)[part][owners] / shares.sum(axis=0).clip(1)
            for draw, its_shares in zip(places, shares, strict=True):
                _count_places(draw.astype(np.int16), its_shares, before)
        return before, possible


class Carriers:
    """Records whose orders are being counted, with the work that the chains of a mixture or a fit's draws share.

    weights: how much each record counts. By default, once. A phylogeny becomes its reconstructed branches, and each
        counts for the tips below it.
    most_paths: in place of `Effort.most_paths`.
    """

    def __init__(self, records: Records, weights: Array | None = None, most_paths: int | None = None) -> None:
        self.most_paths = most_paths or EFFORT.most_paths
        if isinstance(records, Phylogeny):
            records, weights = inherited_pairs(records)
        self.records, self.weights = records, np.ones(records.n_records) if weights is None else weights
        self.distinct, number = records.distinct()
        self.counts = np.bincount(number, self.weights, self.distinct.n_records)
        self._uniforms = np.random.default_rng(1).random(len(self.counts))
        self._reversed = records.first_reversal() is not None
        self._layouts: dict[tuple[bool, ...], _Layout] = {}

    def _observations(self, chain: Process) -> list[PathObservation]:
        return path_observations(chain, self.records, self._reversed)

    def _layout(self, chain: Process, observation: PathObservation) -> _Layout:
        noise = observation.noise
        key = (noise.adds, noise.misses, observation.stops_by_state, chain.nearest_rates().same)
        if key not in self._layouts:
            self._layouts[key] = _Layout(
                self.distinct, self.counts, self._uniforms, chain, observation, self.most_paths
            )
        return self._layouts[key]

    def is_exact(self, chain: Process) -> bool:
        """Whether all the records are summed over, under a chain like this one."""
        return bool(self._layout(chain, self._observations(chain)[0]).light.all())

    def keeps_no_paths(self, chain: Process) -> bool:
        """Whether nothing is sampled for a chain like this one. Threads may then ask for such chains at once."""
        return len(self._observations(chain)) == 1 and self.is_exact(chain)

    def affordable_chains(self, chain: Process, seconds: float) -> int:
        """How many chains like this one, and like the earlier ones, take about so long with no `effort`."""
        self._layout(chain, self._observations(chain)[0])
        seconds_each = max(layout.least_seconds for layout in self._layouts.values())
        return int(np.clip(seconds / seconds_each, EFFORT.fewest_chains, EFFORT.most_chains))

    @property
    def error(self) -> float:
        """About the largest Monte Carlo error of an order, or 0 if no record was sampled."""
        sampled = (
            layout.n_paths if layout.chances.min() == 1 else min(layout.n_paths, EFFORT.kept_carriers)
            for layout in self._layouts.values()
            if layout.heavy.n_records
        )
        return float(0.5 / np.sqrt(min(sampled, default=np.inf)))

    def expected_orders(self, chain: Process, effort: float = 1.0, shares: Array | float = 1.0) -> Array:
        """[i, j]: the expected weight of the records whose path gains j in a state that has i.

        A record that the chain cannot give counts half for each order.
        effort: the share of an estimate's sampled paths that is drawn. With 0 it is the fewest.
        shares: a further weight for each of the `distinct` records.
        """
        before, left = np.zeros((self.records.n_traits,) * 2), self.counts * shares
        chances = np.ones(len(left))
        for observation in self._observations(chain):
            if not left.any():
                break
            layout, explained = self._layout(chain, observation), np.ones(len(left))
            # A record that is kept also stands for those that were not (Horvitz & Thompson 1952, JASA 47:663).
            left, chances = left * chances, np.minimum(chances, layout.chances)
            left = left * (self._uniforms < chances) / chances
            if (trellis := layout.trellis) is not None:
                p = observation.parameters(chain, trellis)
                summed, explained[layout.light] = layout.summed(trellis, p, left[layout.light])
                before += summed
            if layout.heavy.n_records:
                sample = layout.sampled if layout.pairwise else layout.reweighted
                n_paths = max(round(effort * layout.n_paths), 1)
                sampled, explained[layout.is_sampled] = sample(chain, observation, left[layout.is_sampled], n_paths)
                before += sampled
            left = left * np.where(explained > 1 - 1e-9, 0, 1 - explained)
        if left.any():
            before += completed_pairs(self.distinct, left) / 2
        np.fill_diagonal(before, 0)
        return before


@kernel
def _count_places(places: Array, weights: Array, before: Array) -> None:
    """before[i, j] += weights[r] for each path r that gains j in a state that has i.

    places: (n, L), as in `Histories.places`. weights: (n,). before: (L, L).
    """
    n_traits = places.shape[1]
    path = np.empty(n_traits, np.int64)
    for r in range(len(places)):
        n_start = n_held = 0
        for j in range(n_traits):
            if places[r, j] < 0:
                path[n_start] = j
                n_start += 1
        for j in range(n_traits):
            if 0 <= places[r, j] < n_traits:
                path[n_start + places[r, j]] = j
                n_held += 1
        for later in range(n_start, n_start + n_held if weights[r] else 0):
            for earlier in range(later):
                before[path[earlier], path[later]] += weights[r]
