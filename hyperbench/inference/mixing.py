"""Independent Markov chains from different starts, and the one test of whether they have mixed.

The test is the rank-normalised split R-hat, with the effective sample size (Vehtari et al. 2021, Bayesian Analysis
16:667). Tests hold both to those of arviz-stats, which takes longer to import than a small fit takes to run.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple, Protocol

import numpy as np
import scipy

from hyperbench import memory, parallel, progress
from hyperbench.arrays import Array, distinct_rows, evenly, groups, unpack
from hyperbench.data.records import PartialOrders, Records
from hyperbench.models.dynamics import Chain
from hyperbench.models.rules import Rules

AGREED = "chains agree"
FEWEST_DRAWS = 8  # of each chain, for an R-hat


@dataclass(frozen=True)
class Constants:
    """What decides whether chains have mixed. `hypertraps` has its own thresholds, and its own way to run them."""

    n_tested: int = 60  # quantities whose R-hat is worked out: those most likely to fail
    n_chains: int = 4  # as Vehtari et al. advise
    # The bound of Brooks & Gelman 1998, here on the worst of hundreds of precedences. On simulated data with one mode a
    # typical one is then near 1.02, and 1.1 takes far longer. Chains in different modes give 1.5 or more.
    r_hat: float = 1.2
    burn_in: float = 0.25  # the share of each chain that is dropped
    growth: float = 1.4  # of the chains between two tests
    # Chains that do not mix are joined by others, up to so many. If two modes are equally easy to reach, all the
    # chains then miss one of them once in 30,000 runs, where four chains do so once in eight.
    most_chains: int = 16
    n_pairs: int = 2000  # the most pairs of traits that are watched, which is all of them up to 45 traits
    # R-hat is that of how often one trait precedes another in so many paths from each draw. Their noise hides gaps
    # between chains of under about 0.1. Closing those takes several times the work on many records with unknown values.
    n_paths: int = 100
    n_paths_of_draw: int = 800  # when an estimate is checked against the draws
    n_paths_of_centre: int = 4000  # for a chain's centre, of which there are few
    slack: float = 0.01  # by which a precedence may lie outside its interval through the error of simulating both
    # A centre whose precedence is further than this from that of the estimate is in another mode. On simulated data
    # with one mode the widest gap is about 0.1, and a pair of traits whose order is reversed gives 0.5 or more.
    same_mode: float = 0.2
    n_checked: int = 100  # the fewest draws against which an estimate is checked


CONSTANTS = Constants()


class Diagnosis(NamedTuple):
    """The worst R-hat and effective sample size of a quantity, or NaN, and the widest gap between two chains' means."""

    r_hat: float
    ess: float
    disagreement: float

    def times_longer(self, r_hat: float) -> float:
        """By what factor the chains must grow to reach that R-hat, since R-hat² - 1 falls as one over their length."""
        return (self.r_hat**2 - 1) / (r_hat**2 - 1)


def gaps(values: Array) -> Array:
    """From (chains, draws, quantities): the range of the chains' means of each quantity."""
    return np.asarray(np.ptp(values.mean(axis=1), axis=0))


def _variances(chains: Array) -> tuple[Array, Array]:
    """From (quantities, chains, draws): the mean variance within a chain, and the estimate of the posterior's."""
    within, n = chains.var(axis=2, ddof=1).mean(axis=1), chains.shape[2]
    return within, within * (n - 1) / n + chains.mean(axis=2).var(axis=1, ddof=1)


def _r_hat_of_ranks(chains: Array) -> Array:
    """Of the normal scores of (quantities, chains, draws) values. Ties share their mean rank."""
    ranks = np.empty(chains.shape)
    for values, its_ranks in zip(chains, ranks, strict=True):
        in_order = np.sort(values, axis=None)
        its_ranks[:] = (in_order.searchsorted(values) + in_order.searchsorted(values, "right") + 1) / 2
    within, overall = _variances(scipy.special.ndtri((ranks - 3 / 8) / (ranks[0].size + 1 / 4)))
    return np.asarray(np.sqrt(overall / within))


def _effective_sizes(chains: Array) -> Array:
    """Of (quantities, chains, draws) values, by Geyer's initial monotone sequence of paired autocorrelations."""
    n, size, (within, overall) = chains.shape[2], chains[0].size, _variances(chains)
    power = np.abs(np.fft.rfft(chains - chains.mean(axis=2, keepdims=True), 2 * n)) ** 2
    correlations = 1 - (within[:, None] - np.fft.irfft(power.mean(axis=1))[:, :n] / n) / overall[:, None]
    correlations[:, 0] = 1
    pairs = correlations[:, : (n - 1) // 2 * 2].reshape(len(chains), -1, 2).sum(axis=2)[:, :-1]
    summed = np.minimum.accumulate(pairs, axis=1).clip(0)
    next_lag = correlations[np.arange(len(chains)), 2 * np.count_nonzero(summed, axis=1)]
    return np.asarray(size / np.maximum(2 * summed.sum(axis=1) - 1 + next_lag.clip(0), 1 / np.log10(size)))


def diagnose(values: Array, priority: Array, posterior_variance: Array | None = None) -> Diagnosis:
    """Test (chains, draws, quantities) values, on the quantities with the highest `priority`.

    posterior_variance: of each quantity, if the values are means of batches of draws. The effective sample size is
        then in draws, and not in batches.
    """
    disagreement, variance = float(gaps(values).max(initial=0)), values.var(axis=(0, 1))
    if values.shape[1] < FEWEST_DRAWS:
        return Diagnosis(np.nan, np.nan, disagreement)
    tested = [cell for cell in np.argsort(-priority)[: CONSTANTS.n_tested] if variance[cell] > 1e-14]
    if not tested:  # constraints, or a single trait, leave one ordering
        return Diagnosis(1.0, np.inf, disagreement)
    half = values.shape[1] // 2
    halves = np.moveaxis(np.concatenate([values[:, :half, tested], values[:, -half:, tested]]), 2, 0)
    with np.errstate(all="ignore"):
        ess, folded = _effective_sizes(halves), np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True))
        if posterior_variance is not None:
            ess = ess * posterior_variance[tested] / variance[tested]
        r_hat = np.fmax(_r_hat_of_ranks(halves), _r_hat_of_ranks(folded))
    return Diagnosis(float(r_hat.max()), float(ess.min()), disagreement)


class Watcher(Protocol):
    def watched(self, x: Array, rng: np.random.Generator) -> Array:
        """The quantities on which chains must agree."""


class Orders:
    """The precedences by which a model's parameters x are compared, and the symmetry between identical traits.

    Traits with identical columns, which the constraints also treat alike, are exchangeable: the posterior is the same
    when their labels are swapped. Each of its modes therefore has mirror images, between which no chain moves. As for
    label switching in mixture models (Stephens 2000, J R Stat Soc B 62:795), chains are compared up to such swaps.

    columns: (rows, L), all that the likelihood reads of each trait.
    model: the chain that an x stands for. x begins with θ, row by row.
    per_trait: the places in x of any further vectors with an entry for each trait.
    """

    def __init__(self, columns: Array, rules: Rules | None, model: Callable[[Array], Chain], per_trait: Array) -> None:
        self.model, self.n_traits = model, columns.shape[1]
        self.per_trait = per_trait.reshape(-1, self.n_traits)
        constraints = () if rules is None else (rules.needs, rules.needs.T, rules.listed, rules.allowed)
        self.block_of = distinct_rows(np.vstack([columns == 1, columns == 0, *constraints]).T)[1]
        self.blocks = [block for block in groups(self.block_of) if len(block) > 1]
        self.pairs = _most_alike(columns[evenly(len(columns), 5000)] == 1)

    def _steps(self, x: Array, n_paths: int, rng: np.random.Generator) -> Array:
        """(L, n_paths): the step at which each simulated path gains each trait."""
        steps = np.empty((self.n_traits, n_paths), np.int16)
        steps[self.model(x).sample_paths(n_paths, rng), np.arange(n_paths)[:, None]] = np.arange(self.n_traits)
        return steps

    def _before(self, steps: Array) -> Array:
        return np.asarray(np.count_nonzero(steps[self.pairs[0]] < steps[self.pairs[1]], axis=1) / steps.shape[1])

    def precedences(self, x: Array, n_paths: int) -> Array:
        """For each of `pairs`. Every x gets the same random numbers, which steadies their differences."""
        return self._before(self._steps(x, n_paths, np.random.default_rng(0)))

    def watched(self, x: Array, rng: np.random.Generator) -> Array:
        """The precedences, with exchangeable traits renumbered by their mean step, so that mirror images agree."""
        steps = self._steps(x, CONSTANTS.n_paths, rng)
        for block in self.blocks:
            steps[block] = steps[block[steps[block].sum(axis=1).argsort()]]
        return self._before(steps)

    def relabelled(self, draws: Array, rng: np.random.Generator) -> Array:
        """The draws with exchangeable traits shuffled.

        Every second gets the labels of the one before in the opposite order of gain. Such antithetic pairs keep the
        mean precedence within a block close to one half.
        """
        result, n, labels = draws.copy(), self.n_traits, np.arange(self.n_traits)
        for number, x in enumerate(result if self.blocks else ()):
            if number % 2 == 0:
                shuffles = [rng.permutation(block) for block in self.blocks]
            lateness = self._steps(x, CONSTANTS.n_paths, rng).sum(axis=1)
            for block, shuffle in zip(self.blocks, shuffles, strict=True):
                labels[block[lateness[block].argsort()]] = shuffle[:: (-1) ** number]
            theta = x[: n * n].reshape(n, n)
            theta[np.ix_(labels, labels)], x[self.per_trait[:, labels]] = theta.copy(), x[self.per_trait]
        return result

    def symmetrised(self, x: Array) -> Array:
        """The mean of x under every relabelling."""
        x, n = x.copy(), self.n_traits
        kinds = np.where(np.eye(n), n * n + self.block_of, n * self.block_of[:, None] + self.block_of).ravel()
        for places, kind in [(np.arange(n * n), kinds), *((row, self.block_of) for row in self.per_trait)]:
            x[places] = np.bincount(kind, x[places])[kind] / np.bincount(kind)[kind]
        return x

    def distances(self, x: Array, others: Array) -> Array:
        """(others, pairs): how far their precedences are from those of x."""
        first, *rest = parallel.map(partial(self.precedences, n_paths=CONSTANTS.n_paths_of_centre), (x, *others))
        return np.asarray(np.abs(rest - first))

    def represents(self, x: Array, draws: Array) -> bool:
        """Whether the θ and the precedences of x all lie in the central 95% of the draws'."""

        def inside(value: Array, values: Array, slack: float) -> bool:
            lower, upper = np.quantile(values, (0.025, 0.975), axis=0)
            return bool(((lower - slack <= value) & (value <= upper + slack)).all())

        thetas, precedences = slice(self.n_traits**2), partial(self.precedences, n_paths=CONSTANTS.n_paths_of_draw)
        return inside(x[thetas], draws[:, thetas], 0) and inside(
            precedences(x), np.array(parallel.map(precedences, draws)), CONSTANTS.slack
        )


def columns_of(records: Records) -> Array:
    """All that a sum over paths reads of each trait, as `Orders` takes it.

    An observed order tells two traits apart unless the other has the same one. A trait's orders go in as the 64 bits of
    a hash, so that they take no more room than the states.
    """
    rows = [records.states, records.starts()]
    if isinstance(records, PartialOrders):
        rng, hashes = np.random.default_rng(0), np.zeros(records.n_traits, np.uint64)
        of_record = rng.integers(2**64, size=records.n_records, dtype=np.uint64) | 1
        of_sides = rng.integers(2**64, size=(2, records.n_traits), dtype=np.uint64)
        record, before, after = records.orders.T
        np.add.at(hashes, before, of_record[record] * of_sides[0][after])
        np.add.at(hashes, after, of_record[record] * of_sides[1][before])
        rows.append(unpack(hashes[:, None], 64).T)
    return np.vstack(rows)


def _most_alike(present: Array) -> Array:
    """(2, pairs): each trait with those that correlate most with it, since it is their order that has several modes."""
    n = present.shape[1]
    centred = present - present.mean(axis=0)
    centred /= np.linalg.norm(centred, axis=0) + 1e-9
    partners = np.argsort(-centred.T @ centred, axis=1, kind="stable")[:, : max(CONSTANTS.n_pairs // n + 1, 4)]
    watched = np.zeros((n, n), np.bool_)
    watched[np.arange(n)[:, None], partners] = True
    return np.array(np.nonzero(np.triu(watched | watched.T, 1)))


class _Thinned:
    """A value from every `stride` iterations. The stride doubles when there are more than `capacity`."""

    def __init__(self, capacity: int, stride: int) -> None:
        self.capacity, self.stride = capacity, stride
        self.values: list[Array] = []

    def offer(self, iteration: int, value: Callable[[], Array]) -> None:
        if iteration % self.stride == 0:
            self.values.append(value())
        if len(self.values) > self.capacity:
            self.values, self.stride = self.values[::2], 2 * self.stride

    def after_burn_in(self) -> Array:
        return np.array(self.values[int(CONSTANTS.burn_in * len(self.values)) :])


class _Run:
    """One chain's past: its draws, and their precedences."""

    def __init__(self, steps: Iterator[Array], orders: Watcher, capacity: int, number: int) -> None:
        self.steps, self.orders, self.length, self.rng = steps, orders, 0, np.random.default_rng(number)
        self.draws, self.precedences = _Thinned(capacity, 1), _Thinned(160, 2)

    def extend(self, length: int, advance: progress.Phase) -> None:
        for x in islice(self.steps, length - self.length):
            self.draws.offer(self.length, x.copy)
            self.precedences.offer(self.length, partial(self.orders.watched, x, self.rng))
            self.length += 1
            advance()


class Summary(NamedTuple):
    """The estimate is the equal mixture of `members`, and `draws` give its intervals. Each has an x in each row."""

    members: Array
    draws: Array


class Sample(NamedTuple):
    """What some chains gave.

    draws: (chains, draws, size), not yet relabelled.
    iterations: of all the chains together.
    trace: the iterations, seconds and disagreement at each test.
    """

    draws: Array
    diagnosis: Diagnosis
    stop_reason: str
    iterations: int
    trace: dict[str, Array]

    @property
    def mixed(self) -> bool:
        return self.stop_reason == AGREED

    def summary(self, x: Array, centres: Array, orders: Orders, n_draws: int, rng: np.random.Generator) -> Summary:
        """The estimate is x if that one model stands for the draws, and for each chain's centre, such as its mode.

        Otherwise it is the mixture of the very draws that give the intervals or, if none are wanted, of the chains'
        means. That is needed where there are several modes, and where the mode lies outside the bulk of the posterior.
        """
        pooled = self.draws.reshape(-1, len(x))
        checked = orders.relabelled(pooled[evenly(len(pooled), max(n_draws, CONSTANTS.n_checked))], rng)
        draws = checked if n_draws >= len(checked) else orders.relabelled(pooled[evenly(len(pooled), n_draws)], rng)
        one_mode = self.mixed and orders.distances(x, centres).max(initial=0) <= CONSTANTS.same_mode
        if one_mode and orders.represents(x, checked):
            return Summary(x[None], draws)
        means = self.draws.mean(axis=1).repeat(2 if orders.blocks else 1, axis=0)
        return Summary(draws if n_draws > 1 else orders.relabelled(means, rng), draws)


def run_chains(
    chain: Callable[[int], Iterator[Array]],
    orders: Watcher,
    *,
    size: int,
    first_length: int,
    max_iterations: int,
    n_draws: int,
    threads: int,
) -> Sample:
    """Lengthen independent chains until R-hat passes, or until it is plain that it will not within `max_iterations`.

    Chains that stay far apart sit in different modes. Further short ones are started, so that the draws span those.
    Each chain counts equally, so a mode is weighted by how often it is reached, and not by its posterior mass.

    chain: from a chain's number, its x after each iteration. Chains must share no state, since they run on threads.
    size: of x.
    first_length: of each chain at the first test. No shorter run has converged.
    max_iterations: of all the chains together.
    n_draws: the fewest to return, if `max_iterations` allows.
    """
    begun, n_chains = time.perf_counter(), CONSTANTS.n_chains
    capacity = max(3 * n_draws // n_chains, int(np.clip(2.5e6 / size, 24, 256)))
    memory.require(8 * 3 * n_chains * capacity * size, "its draws")
    runs, marks = [_Run(chain(k), orders, capacity, k) for k in range(n_chains)], []
    longest = max(max_iterations // n_chains, 1)
    length = min(first_length, longest)
    with parallel.sharing(threads), progress.phase("Sampling", max_iterations, at_most=True) as advance:
        while True:
            parallel.map(partial(_Run.extend, length=length, advance=advance), runs)
            values = np.array([run.precedences.after_burn_in() for run in runs])
            diagnosis, draws = diagnose(values, gaps(values)), [run.draws.after_burn_in() for run in runs]
            marks.append((n_chains * length, time.perf_counter() - begun, diagnosis.disagreement))
            mixed = length >= first_length and diagnosis.r_hat <= CONSTANTS.r_hat
            stuck = len(marks) > 2 and length * diagnosis.times_longer(CONSTANTS.r_hat) > longest
            if stuck or length == longest or (mixed and n_chains * len(draws[0]) >= n_draws):
                break
            length = min(int(length * CONSTANTS.growth), longest)

        def further(number: int) -> Array:
            run = _Run(chain(number), orders, capacity // 3, number)
            run.extend(first_length, advance)
            return run.draws.after_burn_in()

        apart = not mixed and diagnosis.disagreement > CONSTANTS.same_mode  # otherwise they only mix slowly
        affordable = (max_iterations - n_chains * length) // first_length if n_draws and apart else 0
        draws += parallel.map(further, range(n_chains, min(n_chains + affordable, CONSTANTS.most_chains)))
    fewest = min(map(len, draws))
    return Sample(
        np.array([past[evenly(len(past), fewest)] for past in draws]),
        diagnosis,
        AGREED if mixed else "chains disagree" if stuck and apart else "max_iterations",
        n_chains * length + (len(draws) - n_chains) * first_length,
        dict(zip(("iteration", "seconds", "disagreement"), np.transpose(marks), strict=True)),
    )
