"""Penalised L² fits where the exact sum is too dear: the choice of likelihood, the tuning and the final fit."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field

from hyperbench import parallel, progress
from hyperbench.arrays import Array, derive_seed
from hyperbench.data.clusters import effective_records
from hyperbench.data.records import Records
from hyperbench.inference import mixing
from hyperbench.inference.cross_validation import Folds
from hyperbench.inference.optimise import Minimum
from hyperbench.inference.posterior import SOURCE
from hyperbench.inference.priors import Prior
from hyperbench.inference.stochastic import CONSTANTS, StochasticPosterior
from hyperbench.likelihood.base import RateFamily
from hyperbench.likelihood.sampled import MOST_SECONDS, SampledLikelihood, sweep_seconds
from hyperbench.models.mixture import Mixture
from hyperbench.plugins.contracts import Draws, Estimate, Method, Mixing
from hyperbench.trellis.build import exact_cost

SHORTEST_RUN = mixing.CONSTANTS.n_chains * CONSTANTS.first_length  # of all the chains together, that can converge


class AnyWidth(Method):
    """A method that sums over paths exactly where that is cheap, and samples them otherwise."""

    likelihood: Literal["auto", "exact", "sampled"] = Field(
        "auto", description="auto: exact where that is cheap, and otherwise for the light records"
    )

    most_exact_cost: ClassVar[float] = 2e6

    def samples(self, records: Records, family: RateFamily, most_edges: float) -> bool:
        """Whether to use the sampled likelihood. It goes by the records' sizes alone."""
        if self.likelihood != "auto":
            return self.likelihood == "sampled"
        cost = exact_cost(records, family.noise, family.sampling == "clock") + 10 * records.n_traits**2
        return cost > min(self.most_exact_cost, 2 * most_edges)

    def sampled_likelihood(self, records: Records, family: RateFamily, seed: int) -> SampledLikelihood:
        rng = np.random.default_rng(derive_seed(seed, "paths", family.sampling))
        return SampledLikelihood(records, family, rng, sum_light=self.likelihood == "auto")

    def for_warm_up(self) -> Self | None:
        quick = super().for_warm_up()
        return quick.model_copy(update={"max_iterations": 8}) if quick and self.likelihood == "sampled" else quick

    def remedy(self, records: Records, estimate: Estimate) -> dict[str, Any]:
        """More iterations do not help chains that are in different modes. A stronger penalty leaves fewer modes."""
        penalty = estimate.chosen.get("penalty")
        return super().remedy(records, estimate) or ({"penalty": float(f"{4 * penalty:.2g}")} if penalty else {})

    def takes_any_width(self, records: Records) -> bool:
        return self.likelihood != "exact" and sweep_seconds(records, RateFamily(noise=self.noise)) <= MOST_SECONDS


class Fitted(NamedTuple):
    """A final fit. `best.x` is the mean of the summary's members, and `diagnosis` is None if no chains were run."""

    likelihood: SampledLikelihood
    best: Minimum
    summary: mixing.Summary
    diagnosis: mixing.Diagnosis | None

    @property
    def is_mode(self) -> bool:
        return len(self.summary.members) == 1

    def estimate(self, chosen: dict[str, float]) -> Estimate:
        return averaged([self], np.ones(1), chosen)


def averaged(fits: Sequence[Fitted], weights: Array, chosen: dict[str, float]) -> Estimate:
    """The mixture of some fits, whose numbers of draws are in proportion to these weights.

    How it ended is told of the heaviest that did not converge, or else of the heaviest.
    """
    members = [
        fit.likelihood.model(fit.best.x)
        if fit.is_mode
        else Mixture(list(map(fit.likelihood.model, fit.summary.members)))
        for fit in fits
    ]
    models = [fit.likelihood.model(x) for fit in fits for x in fit.summary.draws]
    influences = np.concatenate([fit.likelihood.theta(fit.summary.draws) for fit in fits])
    told = fits[min(range(len(fits)), key=lambda k: (fits[k].best.converged, -weights[k]))]
    details = {
        "likelihood": "sampled",
        "sampled_records": int((~fits[0].likelihood.is_light).sum()),
        "estimate": "mode" if all(fit.is_mode for fit in fits) else "mixture",
    }
    return Estimate(
        Mixture(members, weights) if len(members) > 1 else members[0],
        told.best.converged,
        told.best.reason,
        max(fit.best.iterations for fit in fits),
        details=chosen | details,
        chosen=dict(chosen),
        draws=Draws(models, SOURCE, influences) if models else None,
        influence=np.tensordot(weights, [fit.likelihood.theta(fit.best.x) for fit in fits], 1),
        mixing=Mixing(**told.diagnosis._asdict()) if told.diagnosis else None,
    )


def _mean_of_next(steps: Iterator[Array], n: int) -> Array:
    return np.asarray(sum(islice(steps, n)) / n)


class _Start:
    """One of several independent ascents. `mode` is the mean of its latest window.

    Starts come in pairs that are moved in opposite directions, so that two traits which could come in either order are
    likely to be tried in both.
    """

    def __init__(self, shared: StochasticPosterior, seed: int, number: int, window: int) -> None:
        likelihood = shared.likelihood.with_new_paths(np.random.default_rng([seed, number, 1]))
        self.posterior = StochasticPosterior(likelihood, shared.prior, shared.weights)
        self.mode = self.posterior.dispersed_start(np.random.default_rng([seed, number // 2]), (-1) ** number)
        self.steps = self.posterior.ascend(self.mode, window)

    def advance(self, n: int) -> Array:
        self.mode = _mean_of_next(self.steps, n)
        return self.mode

    def chain(self) -> Iterator[Array]:
        likelihood, prior, weights = self.posterior.likelihood, self.posterior.prior, self.posterior.weights
        return StochasticPosterior(likelihood, prior.for_draws(), weights).langevin(self.mode)


def _ascend_together(
    starts: list[_Start], orders: mixing.Orders, window: int, agreement: float, max_iterations: int
) -> Minimum:
    """Average over windows that double, until the starts agree with each other and with the windows before.

    It gives up when they no longer draw together, as they never do from different modes. The result is their median,
    which one start in a lesser mode does not move.
    """
    spent, last_gap = 0, np.inf
    with progress.phase("Finding the mode", max_iterations, at_most=True) as step:

        def advance(n: int) -> tuple[Array, Array]:
            nonlocal spent
            modes = np.array(parallel.map(lambda start: start.advance(n), starts))
            spent += n * len(starts)
            step(n * len(starts))
            return orders.symmetrised(np.median(modes, axis=0)), modes

        for _ in range(2):  # the second half of the dropped steps is the first window's "before"
            x, _ = advance(-(-window // 2))
        while True:
            before, (x, modes) = x, advance(window)
            distances = orders.distances(x, np.vstack([before, modes]))
            drift, *apart = distances.sum(axis=1) / max(distances.shape[1], 1)
            gap, one_mode = max(drift, np.mean(apart)), distances.max(initial=0) <= mixing.CONSTANTS.same_mode
            if window >= CONSTANTS.window[0] and gap <= agreement and one_mode:
                return Minimum(x, np.nan, spent, True, "starts agree")
            window *= 2
            stalled = gap > CONSTANTS.progress[0 if one_mode else 1] * last_gap
            if stalled or spent + window * len(starts) > max_iterations:
                return Minimum(x, np.nan, spent, False, "starts disagree")
            last_gap = gap


class _Fold:
    """One fold's own paths, so that folds can be fitted side by side, and what has been worked out with them."""

    def __init__(self, likelihood: SampledLikelihood, split: tuple[Array, Array]) -> None:
        self.likelihood, self.split, self.last_scored = likelihood, split, np.zeros(0)
        self.modes: dict[float, Array] = {}  # by penalty
        self.scores: dict[bytes, float] = {}  # by x


class SampledFits:
    """Fits under several penalties. `fit` and `held_out` are as `fold_scores` takes them, for the weights of `splits`.

    priors: from a penalty and the number of training records.
    """

    def __init__(self, likelihood: SampledLikelihood, priors: Callable[[float, float], Prior]) -> None:
        self.likelihood, self.priors = likelihood, priors
        self._folds: list[_Fold] = []

    def splits(self, records: Records, n_folds: int, seed: int, fewest: int = 1) -> list[tuple[Array, Array]]:
        """As `Folds.splits`, but large data need only the first few."""
        parts = Folds(records, n_folds, seed).splits(self.likelihood)
        enough = min(CONSTANTS.held_out_records, CONSTANTS.held_out_values / records.n_traits)
        parts = parts[: max(int(np.ceil(enough * len(parts) / effective_records(records))), fewest)]
        rngs = self.likelihood.rng.spawn(len(parts))
        self._folds = [
            _Fold(self.likelihood.with_new_paths(rng), split) for split, rng in zip(parts, rngs, strict=True)
        ]
        return parts

    def _fold_of(self, weights: Array) -> _Fold:
        """By identity, since two folds may have equal weights, and must not share their paths across threads."""
        return next(fold for fold in self._folds if any(weights is part for part in fold.split))

    def fit(self, weights: Array, penalty: float, start: Array | None) -> Array:
        """A rough mode, which is good enough to rank penalties. It is found once."""
        if penalty not in (fold := self._fold_of(weights)).modes:
            posterior = StochasticPosterior(fold.likelihood, self.priors(penalty, weights.sum()), weights)
            settled, smallness = start is not None, CONSTANTS.rough_values / self.likelihood.records.states.size
            n = int(CONSTANTS.rough_iterations[settled] * np.clip(smallness, 1, CONSTANTS.most_rough))
            steps = posterior.ascend(posterior.first_guess() if start is None else start, n * 3 // 4, settled)
            fold.modes[penalty] = _mean_of_next(islice(steps, n // 2, None), n - n // 2)
        return fold.modes[penalty]

    def held_out(self, x: Array, weights: Array, absolute: bool = False) -> float:
        """Unless `absolute`, it is relative to the first x that was scored with these weights."""
        fold = self._fold_of(weights)
        if not fold.scores:
            fold.scores[x.tobytes()] = fold.likelihood.value(x, weights) if absolute else 0.0
        if x.tobytes() not in fold.scores:
            last = fold.last_scored
            fold.scores[x.tobytes()] = fold.scores[last.tobytes()] + fold.likelihood.change(last, x, weights)
        fold.last_scored = x
        return fold.scores[x.tobytes()]

    def final(self, penalty: float, max_iterations: int, n_draws: int, threads: int, share: float = 1) -> Fitted:
        """The fit to all the records, from several starts. Each then begins a chain, if draws are wanted.

        The chains are also run if the starts disagree. They show whether the modes are only bumps on one posterior.

        max_iterations: of all the starts together, and again of all the chains.
        share: of this fit in a mixture. It gets that share of the draws, and of the iterations that are averaged, so
            that the mixture is as precise as one fit.
        """
        likelihood, n_starts = self.likelihood, mixing.CONSTANTS.n_chains
        weights, seed = likelihood.weights(), int(likelihood.rng.integers(2**63))
        posterior = StochasticPosterior(likelihood, self.priors(penalty, weights.sum()), weights)
        records, effects = likelihood.records, np.arange(likelihood.size)[likelihood.effects]
        orders = mixing.Orders(mixing.columns_of(records), likelihood.family.rules, likelihood.model, effects)
        window = int(np.clip(share * CONSTANTS.window_values / records.states.size, *CONSTANTS.window))
        window = max(min(window, max_iterations // (2 * n_starts)), 1)
        starts = [_Start(posterior, seed, number, window) for number in range(n_starts)]
        with parallel.sharing(threads):
            best = _ascend_together(starts, orders, window, CONSTANTS.agreement / share**0.5, max_iterations)
        affordable = max(CONSTANTS.fewest_draws, int(CONSTANTS.drawn_numbers / likelihood.size))
        n_draws = round(share * min(n_draws, affordable))
        if best.converged and not n_draws:
            return Fitted(likelihood, best, mixing.Summary(best.x[None], np.zeros((0, likelihood.size))), None)

        def chain(number: int) -> Iterator[Array]:
            if number < n_starts:
                return starts[number].chain()
            further = _Start(posterior, seed, number, window)
            for _ in range(2):
                further.advance(-(-window // 2))
            return further.chain()

        sample = mixing.run_chains(
            chain,
            orders,
            size=likelihood.size,
            first_length=CONSTANTS.first_length,
            max_iterations=max_iterations,
            n_draws=n_draws,
            threads=threads,
        )
        summary = sample.summary(best.x, np.array([start.mode for start in starts]), orders, n_draws, likelihood.rng)
        iterations = max(best.iterations, sample.iterations)
        best = Minimum(summary.members.mean(axis=0), np.nan, iterations, sample.mixed, sample.stop_reason)
        return Fitted(likelihood, best, summary, sample.diagnosis)
