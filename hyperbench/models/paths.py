"""The main routes through a model: its most probable paths, by beam search, and the edges with the most flux."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hyperbench import parallel
from hyperbench.arrays import Array, distinct_rows, groups, pack
from hyperbench.data.orders import NO_ORDERS, rows_of
from hyperbench.kernels.lattice import DENSE, whole_cube
from hyperbench.models.dynamics import Chain, Components, Dynamics, states_after
from hyperbench.models.mixture import log_reaches, shares_given

_MIXTURE_NUMBERS = 5e5  # of all the chains through which a mixture is searched, for a narrow beam or for the cube
_MOST_CHAINS = 4000  # by which the paths that it finds are weighed
_NARROW_BEAM = 32  # for each path that is wanted
# A wide beam times L² and the chains: on a small cube, where it is likely to end in a proof, and on a large one.
_PROVING_NUMBERS, _WIDE_NUMBERS = 2e7, 2e6
_TIE = 1e-9  # nats within which two paths are equally probable
EVERY_EDGE = 14  # up to this many traits, no edge is left out
_MOST_EDGES = 5_000  # that are kept above that


class Paths(NamedTuple):
    """Traits in order, one path a row, best first. `proven` is false if a better path may exist."""

    traits: Array
    log_probabilities: Array
    proven: bool


def best_paths(dynamics: Dynamics, k: int = 1, start: Array | None = None) -> Paths:
    """The k most probable ways on to the full state, given that a path is in `start`. By default, whole paths.

    The result is proven if no partial path that was dropped could have beaten the k-th found. If a narrow beam proves
    nothing, a wide one is tried, which for one chain is enough up to `DENSE` steps.
    """
    n = dynamics.n_traits
    start = np.zeros(n, np.bool_) if start is None else start
    search = BeamSearch(dynamics, start[None], np.ones((1, n), np.bool_))
    (paths,), n_chains = search.best(k, _NARROW_BEAM * k), len(search.parts.chains)
    widest = int((_PROVING_NUMBERS if n <= DENSE else _WIDE_NUMBERS) // (n_chains * n * n))
    widest = 13_000 * k if n_chains == 1 and (~start).sum() <= DENSE else widest
    if paths.proven or widest <= _NARROW_BEAM * k or not search.parts.whole:
        return paths
    return search.best(k, widest)[0]


def _log_chances(chains: Sequence[Chain], states: Array, cells: Array) -> Array:
    """(chains, cells): the logs of the states' next-trait probabilities, at these places in the flattened rows."""
    with np.errstate(divide="ignore"):
        return np.array(parallel.map(lambda chain: np.log(chain.next_probabilities(states).take(cells)), chains))


def _log_total(by_chain: Array) -> Array:
    """scipy's logsumexp over the first axis takes several times as long."""
    if len(by_chain) == 1:
        return np.asarray(by_chain[0])
    top = by_chain.max(axis=0).clip(-1e300)
    with np.errstate(divide="ignore"):
        return np.asarray(top + np.log(np.exp(by_chain - top).sum(axis=0)))


def _ranks(labels: Array) -> Array:
    """How many earlier entries have the same label."""
    order, ranks = np.argsort(labels, kind="stable"), np.arange(len(labels))
    ranks[order] = ranks - np.maximum.accumulate(ranks * (labels[order] != np.roll(labels[order], 1)))
    return ranks


class BeamSearch:
    """For many problems at once, the most probable ways from a row of `starts` to that of `ends`, both (n, L).

    Each partial path keeps its probability under each chain. It is ranked by an upper bound on its completions: for one
    problem on a small cube each chain's own best completion, and otherwise 1. A large mixture is searched through a
    sample of its chains, which proves nothing, and the paths found are then weighed by all of them.

    Only k paths survive in a state, as in the list Viterbi algorithm. For one chain that loses nothing. A mixture
    remembers the way it came, so there they count as dropped, and with completions to go by all are kept.

    orders: rows (problem, before, after), sorted by problem, that the paths must keep to.
    """

    def __init__(self, dynamics: Dynamics, starts: Array, ends: Array, orders: Array = NO_ORDERS) -> None:
        n = dynamics.n_traits
        self.starts, self.ends, self.orders, self.lengths = starts, ends, orders, (ends & ~starts).sum(axis=1)
        self.everything = dynamics.components(int(np.clip(1e9 // n**3, 16, _MOST_CHAINS)))
        affordable = max(int(_MIXTURE_NUMBERS // (n * 2**n if n <= DENSE else 8 * n * n)), 16)
        self.parts = self.everything if len(self.everything.chains) <= affordable else dynamics.components(affordable)
        self.log_shares, self.completions = self._log_shares(self.parts), None
        if n <= DENSE and len(ends) == 1:
            self.completions = np.array(parallel.map(self._completions, self.parts.chains))

    def _log_shares(self, parts: Components) -> Array:
        """(chains, problems): the log chance that a path which is in the start follows each chain."""
        shares = parts.weights[:, None].repeat(len(self.starts), axis=1)
        if self.starts.any() and len(shares) > 1:
            shares = shares_given(log_reaches(parts.chains, self.starts), parts.weights)
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(shares))

    def _completions(self, chain: Chain) -> Array:
        """For each state of the cube, the log probability of the chain's best way on to the end."""
        cube = whole_cube(chain.n_traits)
        best = np.full(cube.n_states, -np.inf)
        best[pack(self.ends)[0, 0]] = 0
        log_rows = _log_chances([chain], cube.states(), cube.cells)[0]
        for edges, firsts, states in _levels(chain.n_traits)[: int(self.ends.sum())][::-1]:
            best[states] = np.maximum.reduceat(log_rows[edges] + best[cube.dst[edges]], firsts)
        return best

    def _open(self, states: Array, owners: Array) -> Array:
        """The traits that each partial path may gain."""
        open_ = self.ends[owners] & ~states
        rows, paths = rows_of(self.orders[:, 0], owners)
        waits = ~states[paths, self.orders[rows, 1]]
        open_[paths[waits], self.orders[rows[waits], 2]] = False
        return np.asarray(open_)

    def best(self, k: int, beam: int) -> list[Paths]:
        """The k best paths of each problem, of which `beam` partial ones survive a step."""
        (n_problems, n), one_chain = self.starts.shape, len(self.parts.chains) == 1
        codes = np.random.default_rng(0).integers(
            2**64, size=n + n_problems, dtype=np.uint64
        )  # sums of them name states
        owners, states, by_chain, names = np.arange(n_problems), self.starts, self.log_shares, codes[n:]
        traits, best_dropped = np.zeros((n_problems, 0), np.int64), np.full(n_problems, -np.inf)
        finished = [(np.zeros((0, length), np.int64), np.zeros(0)) for length in self.lengths]
        while len(owners):
            done = np.flatnonzero(self.lengths[owners] == traits.shape[1])
            for rows in (done[group] for group in groups(owners[done])):
                finished[owners[rows[0]]] = traits[rows], _log_total(by_chain[:, rows])
            _, first, inverse = np.unique(names, return_index=True, return_inverse=True)
            parent, gained = np.nonzero(self._open(states, owners))
            by_chain = by_chain[:, parent] + _log_chances(
                self.parts.chains, states[first], inverse[parent] * n + gained
            )
            owners, names, ahead = owners[parent], names[parent] + codes[gained], np.zeros(1)
            if self.completions is not None:
                ahead = self.completions[:, pack(states)[parent, 0].astype(np.int64) + (1 << gained)]
            bounds = _log_total(by_chain + ahead)
            dropped, hopeful = np.isfinite(bounds), np.flatnonzero(np.isfinite(bounds))
            if n_problems == 1 and len(hopeful) > 4 * beam and self.lengths[0] > DENSE:  # spare the sorting of the rest
                hopeful = np.sort(np.argpartition(-bounds, 4 * beam)[: 4 * beam])
            order = hopeful[np.argsort(-bounds[hopeful], kind="stable")]
            if one_chain or self.completions is None:
                surplus = _ranks(names[order]) >= k
                dropped[order[surplus & one_chain]], order = False, order[~surplus]
            order = order[:beam] if n_problems == 1 else order[_ranks(owners[order]) < beam]
            dropped[order] = False
            np.maximum.at(best_dropped, owners[dropped], bounds[dropped])
            owners, names, by_chain, parent = owners[order], names[order], by_chain[:, order], parent[order]
            states, traits = states[parent], np.column_stack([traits[parent], gained[order]])
            states[np.arange(len(order)), gained[order]] = True
        if not self.parts.whole:
            finished = self._weighed_by_everything([ways[: 4 * k] for ways, _ in finished])
        best = []
        for (ways, scores), dropped_bound in zip(finished, best_dropped, strict=True):
            order = np.argsort(-scores, kind="stable")[:k]
            last = scores[order[-1]] if len(order) == k else -np.inf
            best.append(Paths(ways[order], scores[order], bool(self.parts.whole and dropped_bound <= last + _TIE)))
        return best

    def _weighed_by_everything(self, ways: list[Array]) -> list[tuple[Array, Array]]:
        """Each problem's (paths, steps) traits, with their log probabilities under the whole mixture."""
        n, owners = self.starts.shape[1], np.repeat(np.arange(len(ways)), list(map(len, ways)))
        gained, path = (
            np.concatenate([its.ravel() for its in ways]),
            np.arange(len(owners)).repeat(self.lengths[owners]),
        )
        step, places = _ranks(path), np.where(self.starts[owners], -1, n)
        places[path, gained] = step
        states = places[path] < step[:, None]
        first, inverse = distinct_rows(states)
        by_step = _log_chances(self.everything.chains, states[first], inverse * n + gained)
        by_chain = np.array([np.bincount(path, logs, len(owners)) for logs in by_step])
        scores = _log_total(by_chain + self._log_shares(self.everything)[:, owners])
        return list(zip(ways, np.split(scores, np.cumsum(list(map(len, ways)))[:-1]), strict=True))


@lru_cache(maxsize=1)
def _levels(n_traits: int) -> list[tuple[Array, Array, Array]]:
    """For each step of the cube: its edges, where those of each state begin among them, and those states."""
    cube = whole_cube(n_traits)
    by_step = enumerate(groups(cube.absent[cube.src])[::-1])
    firsts = ((edges, np.arange(0, len(edges), n_traits - step)) for step, edges in by_step)
    return [(edges, first, cube.src[edges[first]]) for edges, first in firsts]


class Edges(NamedTuple):
    """Edges by source state and trait. `error` bounds the Monte Carlo standard error of a flux."""

    states: Array
    traits: Array
    probabilities: Array
    flux: Array
    error: float


@lru_cache(maxsize=1)  # a report wants them for a table and for a figure
def heaviest_edges(dynamics: Dynamics) -> Edges:
    """Every edge up to `EVERY_EDGE` traits. Above that, the heaviest of those that simulated paths take."""
    n, error = dynamics.n_traits, 0.0
    if n <= DENSE:
        cube = whole_cube(n)
        flux = dynamics.dense_flux().take(cube.cells)
        kept = np.arange(len(flux)) if n <= EVERY_EDGE else np.argsort(-flux, kind="stable")[:_MOST_EDGES]
        states, traits, flux = cube.states()[cube.src[kept]], cube.traits[kept].astype(np.int64), flux[kept]
    else:
        paths = dynamics.simulated_paths()
        codes = np.random.default_rng(0).integers(2**63, size=n)[paths]
        names = (codes.cumsum(axis=1) + codes).ravel()
        order = np.argsort(names)  # np.unique's stable sort takes several times as long
        begins = np.flatnonzero(np.r_[True, np.diff(names[order]) != 0])
        counts = np.diff(begins, append=len(names))
        kept = np.argsort((len(paths) - counts).astype(np.uint16), kind="stable")[:_MOST_EDGES]
        path, step = np.divmod(order[begins[kept]], n)
        states, traits, flux = states_after(paths[path], step), paths[path, step], counts[kept] / len(paths)
    first, inverse = distinct_rows(states)
    probabilities = dynamics.next_probabilities(states[first])[inverse, traits]
    if n > DENSE:
        exact = np.exp(dynamics.known_log_reach(states[first]))[inverse] * probabilities
        error = float(np.sqrt((flux * (1 - flux))[np.isnan(exact)].max(initial=0) / len(paths)))
        flux = np.where(np.isnan(exact), flux, exact)
    return Edges(states, traits, probabilities, flux, error)
