"""A latent path for each record, which Gibbs sampling redraws given the model.

The paths give the gradient of the likelihood, and the records' unknown values. The likelihood itself comes from
annealed importance sampling (Neal 2001, Statistics and Computing 11:125).
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy

from hyperbench import memory, parallel, progress
from hyperbench.arrays import Array, consecutive_ranges, groups
from hyperbench.data.noise import Noise
from hyperbench.data.records import Records
from hyperbench.histories import first_paths, gibbs
from hyperbench.histories.model import ANNEALING, PathModel, by_event, rows_of_rates
from hyperbench.kernels.lanes import WIDTH
from hyperbench.kernels.record_paths import Paths
from hyperbench.trellis.build import path_orders

_CELLS_AT_ONCE = 1e6  # steps times traits, of the paths that one thread anneals together
_RECORDS_AT_ONCE = 250  # whose unknown values one thread samples

# From (n, L) states and the trait that each gains, or -1 where its path ends: the log probabilities of those events.
Events = Callable[[Array, Array], Array]


class Extent(NamedTuple):
    """The size of each record's problem."""

    starts: Array  # (n, L) the traits that it starts with
    free: Array  # (n, L) those that it can have gained
    lengths: Array  # (n,) about how many it did gain
    moves: Array  # (n,) how many a sweep moves

    @classmethod
    def of(cls, records: Records, noise: Noise) -> "Extent":
        last, starts = records.states[records.last_rows], records.starts()[np.roll(records.last_rows, 1)]
        free = ~starts & ((last != 0) | noise.misses)
        lengths, n_free = (~starts & (last != 0)).sum(axis=1), free.sum(axis=1)
        moves = np.minimum((n_free + 1) // 2, (ANNEALING.moved_steps // (lengths + 1)).clip(ANNEALING.fewest_moves))
        return cls(starts, free, lengths, moves)

    def seconds(self) -> Array:
        """About how long a sweep takes for each record."""
        steps = (self.moves + 2) * (self.lengths + 2) + self.starts.sum(axis=1)
        return np.asarray(steps * (8 + self.starts.shape[1] // WIDTH) * 1e-9)


class Sweep(NamedTuple):
    """What one pass over the paths gives.

    before, after: each record's log probability of its path, without `log_steps` or errors.
    gradient: (L + 1, L + 1), of their weighted sum. [i, j] is by θ[i, j]. Row L is by the base rates, and column L
        by the effects on being observed. A row for each covariate follows, by its slopes.
    """

    before: Array
    after: Array
    gradient: Array


def _offsets(sizes: Array) -> Array:
    return np.asarray(np.r_[0, np.cumsum(sizes)], np.int64)


class Histories:
    """A path for each record, through its true states. `restart` or `burn_in` gives the first ones.

    noise: which errors can occur. Their rates are the model's.
    """

    def __init__(self, records: Records, noise: Noise, rng: np.random.Generator) -> None:
        self.records, self.rng, n = records, rng, records.n_traits
        self.extent = extent = Extent.of(records, noise)
        memory.require(24 * float(extent.free.sum()), "its records' paths")
        n_rows, orders = np.bincount(records.owners), np.array(path_orders(records), np.int64, order="C")
        start, free = (np.flatnonzero(mask) % n for mask in (extent.starts, extent.free))
        self.paths = Paths(
            np.array(records.states, np.int8, order="C"),
            _offsets(n_rows),
            start,
            _offsets(extent.starts.sum(axis=1)),
            free,
            _offsets(extent.free.sum(axis=1)),
            free.copy(),
            np.zeros(len(free), np.int64),
            np.zeros(len(n_rows), np.int64),
            orders,
            _offsets(np.bincount(orders[:, 0], minlength=len(n_rows))),
        )
        self._turns = gibbs.Turns(extent.moves.astype(np.int64), np.zeros(len(n_rows), np.int64))
        first, rates, gate, other_gate, later = (rows_of_rates(1, n) for _ in range(5))
        gate[:] = 1
        by_step = rows_of_rates(n + 1, n), rows_of_rates(n + 1, n), np.zeros(n + 1)
        self._walk = gibbs.Walk(first, rates, gate, other_gate, later, *by_step, np.zeros(n, np.bool_))
        (here, ratios), (trial, place_of) = np.zeros((2, n + 1)), np.zeros((2, n + 1), np.int64)
        self._places = gibbs.Places(here, ratios, np.zeros(n_rows.max() + 1), trial, place_of)

    @property
    def lengths(self) -> Array:
        return self.paths.length

    def _sweep(self, model: PathModel, weights: Array, before: float, after: float, share: float = 1.0) -> Sweep:
        """before, after: the `shares` of `gibbs.sweep`. share: as in `PathModel.compiled`."""
        parallel.checkpoint()
        n = self.records.n_traits
        gradient, shares = rows_of_rates(n + 1 + len(model.slopes), n), np.array([before, after], np.float64)
        compiled, densities = model.compiled(share), np.zeros((2, len(weights)))
        scratch = self._walk, self._places
        gibbs.sweep(compiled, self.paths, self._turns, weights, *scratch, shares, gradient, densities, self.rng)
        return Sweep(densities[0], densities[1], by_event(gradient, n))

    def follow(self, model: PathModel, weights: Array) -> Sweep:
        """The densities and the gradient of the present paths, which stay as they are and count as `before`."""
        return self._sweep(model, weights, 1, np.nan)

    def redraw(self, model: PathModel, weights: Array, midway: bool = False) -> Sweep:
        """Move the paths of the records that have a weight.

        The gradient is that of the new paths or, `midway`, the mean of the old and the new.
        """
        return self._sweep(model, weights, 0.5, 0.5) if midway else self._sweep(model, weights, np.nan, 1)

    def leapfrog(self, model: PathModel, weights: Array, x: Array, v: Array, step: float, n: int, bound: float) -> None:
        """As `gibbs.leapfrog`. The model gives all but θ."""
        gibbs.leapfrog(model.compiled(), self.paths, weights, self._walk, x, v, step, n, bound)

    def restart(self, model: PathModel, n_sweeps: int) -> Array:
        """Draw new paths by annealed importance sampling, from the uniform model to this one.

        Returns the log of an unbiased estimate of each record's likelihood, which is also its path's weight.
        """
        n, ones = self.records.n_traits, np.ones(len(self.lengths))
        log_steps = np.broadcast_to(0.0 if model.log_steps is None else model.log_steps, (len(ones), n + 1))
        weights = first_paths.draw_uniform(self.paths, model.chances(), len(self._places.emitted) - 1, self.rng)
        if len(self.paths.orders):
            weights += first_paths.draw_linear_extensions(self.paths, self.rng)
        weights -= 0 if model.effects is None else np.log(n + 1)  # on a uniform clock, so is the number of traits
        last, previous = self._sweep(model, ones, 0, np.nan, 0).before, 0.0
        for share in (np.arange(1, n_sweeps + 1) / n_sweeps) ** 1.5:
            weights += (share - previous) * log_steps[np.arange(len(ones)), self.lengths]
            swept = self._sweep(model, ones, 0, 0, share)
            weights += swept.before - last
            last, previous = swept.after, share
        return np.where(np.isnan(weights), -np.inf, weights)

    def burn_in(self, model: PathModel, n_sweeps: int) -> Array:
        """`restart`, and then mend the paths that still break the model's rules. Returns whether each is possible."""
        possible = np.isfinite(self.restart(model, n_sweeps))
        if model.rules is not None and not possible.all():
            mended = first_paths.mend(model.compiled(), self.paths, ~possible)
            for _ in range(n_sweeps if mended.any() else 0):
                possible[mended] = np.isfinite(self.redraw(model, 1.0 * mended).after[mended])
        return np.asarray(possible)

    def true_states(self) -> Array:
        """(rows, L): what each row of the records truly has, by the present paths."""
        return gibbs.true_states(self.paths)

    def steps(self) -> tuple[Array, Array, Array]:
        """For each state that a path passes: the record, the state, and the next trait, or -1 after the last."""
        paths = self.paths
        step, owner = consecutive_ranges(np.zeros_like(self.lengths), self.lengths + 1)
        moves_on, gained = step < self.lengths[owner], np.full(len(owner), -1)
        gained[moves_on] = paths.path[(paths.ptr[owner] + step)[moves_on]]
        return owner, self.places()[owner] < step[:, None], gained

    def places(self) -> Array:
        """(records, L): the step at which each path gains each trait. It is -1 for one at its start, and L for none."""
        paths = self.paths
        slots, owner = consecutive_ranges(paths.ptr[:-1], paths.ptr[:-1] + paths.length)
        places = np.where(self.extent.starts, np.int16(-1), np.int16(self.records.n_traits))
        places[owner, paths.path[slots]] = slots - paths.ptr[owner]
        return places

    def curvature(self, model: PathModel, weights: Array, sources: Array) -> tuple[Array, Array]:
        """The complete-data Fisher information, given the paths, for each of the L + 1 events.

        sources: S rows of a `Sweep`'s gradient, with L and all after it among them. Returns their joint information,
        (L + 1, S, S), and for the other rows a diagonal that bounds theirs, laid out as that gradient.
        """
        n, size, n_rows = self.records.n_traits, len(sources), self.records.n_traits + 1 + len(model.slopes)
        joint, alone, number = rows_of_rates(size**2, n), rows_of_rates(n_rows, n), np.full(n_rows, -1)
        number[sources] = np.arange(size)
        gibbs.add_curvature(model.compiled(), self.paths, weights, self._walk, number, size, joint, alone)
        half = by_event(joint, n).T.reshape(n + 1, size, size)
        if len(model.slopes) and model.effects is None:  # a path's length tells about as much as its stop on a clock
            half[n][np.ix_(number[n + 1 :], number[n + 1 :])] = np.tril((model.design.T * weights) @ model.design)
        return (half + half.transpose(0, 2, 1)) * (1 - np.eye(size) / 2), by_event(alone, n)


def _by_length(model: PathModel, extent: Extent) -> Iterator[tuple[Array, int]]:
    """Records with paths of about one length, and how many sweeps they are annealed for."""
    for group in groups(np.ceil(2 * np.log2(extent.lengths.clip(8)))):
        lengths = extent.lengths[group]
        wanted = np.clip(ANNEALING.sweeps_a_step * lengths.mean(), ANNEALING.fewest_sweeps, ANNEALING.most_sweeps)
        n_sweeps = 1 if model.is_uniform else int(wanted)
        cells = ANNEALING.batches * (lengths + 1).sum() * len(model.theta)
        n_parts = min(1 + int(cells // _CELLS_AT_ONCE), len(group))
        yield from ((part, n_sweeps) for part in np.array_split(group, n_parts))


def seconds(model: PathModel, records: Records) -> float:
    """About how long `log_likelihoods` takes, from sizes alone."""
    extent = Extent.of(records, model.noise)
    by_record = extent.seconds()
    return ANNEALING.batches * sum(
        n_sweeps * float(by_record[part].sum()) for part, n_sweeps in _by_length(model, extent)
    )


def _redraw_for(histories: Histories, model: PathModel, events: Events | None) -> Array:
    """Move the paths. Returns the log ratio of their probabilities, under those events if any and under the model."""
    under_model = histories.redraw(model, np.ones(len(histories.lengths))).after
    if events is None:
        return np.where(np.isfinite(under_model), 0, -np.inf)
    owner, states, gained = histories.steps()
    return np.asarray(np.bincount(owner, events(states, gained)) - np.where(np.isinf(under_model), 0, under_model))


def log_likelihoods(
    model: PathModel, records: Records, rng: np.random.Generator, events: Events | None = None
) -> Array:
    """(batches, records): the logs of independent, unbiased estimates of the likelihoods.

    events: those of another chain, whose likelihoods are wanted in place of the model's.
    """
    extent, values = Extent.of(records, model.noise), np.empty((ANNEALING.batches, records.n_records))
    sweep_seconds = extent.seconds()

    def anneal(part: Array, n_sweeps: int, its_rng: np.random.Generator) -> None:
        histories = Histories(records.take(part.repeat(ANNEALING.batches)), model.noise, its_rng)
        estimates = histories.restart(model, n_sweeps)
        if events:
            ratios = [_redraw_for(histories, model, events) for _ in range(ANNEALING.reweightings)]
            estimates += scipy.special.logsumexp(ratios, axis=0) - np.log(len(ratios))
        values[:, part] = estimates.reshape(len(part), -1).T
        step(ANNEALING.batches * n_sweeps * sweep_seconds[part].sum())

    parts = list(_by_length(model, extent))[::-1]  # the dearest first
    with progress.phase("Sampling the likelihood", seconds(model, records)) as step:
        parallel.map(lambda job: anneal(*job[0], job[1]), zip(parts, rng.spawn(len(parts)), strict=True))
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
    values[known] += ((n - 1) * (values[known] - others.mean(axis=0))).clip(0, ANNEALING.largest_correction)
    # On a clock the records share the error of their counts, which only the batches' sums show.
    return values, float(np.sqrt((n - 1) * max(others.var(axis=0).sum(), others.sum(axis=1).var())))


def true_chances(model: PathModel, records: Records, rng: np.random.Generator, share: float = 1) -> Array:
    """(rows, L): the probability that each row truly has each trait, given its record, to within about 0.04.

    share: of the sweeps, for a model that has only that weight in a mixture.
    """
    n_sweeps, n_dropped = 1 + int(share * ANNEALING.imputations), 1 + int(share**0.5 * ANNEALING.fewest_sweeps)
    parts = np.array_split(np.arange(records.n_records), -(-records.n_records // _RECORDS_AT_ONCE))

    def of_part(part: Array, its_rng: np.random.Generator) -> Array:
        histories, ones = Histories(records.take(part), model.noise, its_rng), np.ones(len(part))
        histories.burn_in(model, ANNEALING.fewest_sweeps if model.rules is not None else n_dropped)
        total = np.zeros(histories.records.states.shape)
        for _ in range(n_sweeps):
            histories.redraw(model, ones)
            total += histories.true_states()
            step()
        return total / n_sweeps

    with progress.phase("Sampling the unknown values", n_sweeps * len(parts)) as step:
        return np.vstack(parallel.map(lambda job: of_part(*job), zip(parts, rng.spawn(len(parts)), strict=True)))


def posterior_paths(
    model: PathModel, records: Records, rng: np.random.Generator, events: Events | None, n_draws: int
) -> Iterator[tuple[Array, Array]]:
    """One run of the sampler. Each draw has a log importance weight for each record, and its `Histories.places`.

    events: those of another chain, to which the paths are reweighted.
    """
    histories = Histories(records, model.noise, rng)
    histories.burn_in(model, ANNEALING.fewest_sweeps)
    for _ in range(n_draws):
        yield _redraw_for(histories, model, events), histories.places()
