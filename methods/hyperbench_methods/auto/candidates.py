"""The models that `auto` averages over, their MAP estimates and their weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast

import numpy as np
import scipy

from hyperbench.arrays import Array
from hyperbench.data.clusters import effective_records, record_weights, row_weights
from hyperbench.data.records import Records
from hyperbench.data.resampling import trait_ranks
from hyperbench.inference.averaging import DEAR_PASS, Mode, ModelAverage, model_weights, without_negligible
from hyperbench.inference.cross_validation import Folds
from hyperbench.inference.posterior import FINAL_TOLERANCE, SEARCH_TOLERANCE, Posterior
from hyperbench.inference.priors import NormalPrior, Spreads
from hyperbench.likelihood.base import RateLikelihood, weighted_sum
from hyperbench.likelihood.exact import ExactLikelihood
from hyperbench.observation.base import Scoring


class Belief(NamedTuple):
    """What is assumed of one way of sampling before the data are seen.

    probability: its prior probability.
    departure_odds: the prior odds of a candidate with departures against one without.
    """

    probability: float
    departure_odds: float


@dataclass(frozen=True)
class Constants:
    """All that decides `auto`'s result besides its settings. Spreads are standard deviations, in log rate.

    The priors, the weights and the inflation were chosen on the design sets and on simulated truths with the seeds
    from 1000 up, for held-out score and for the coverage of the intervals. The limits on size only bound the time.
    """

    # The priors. Each spread of the influences or of the departures is one candidate, and modes are looked for under
    # the first.
    base_spread: float = 2.0
    influence_spreads: tuple[float, ...] = (1.0, 0.15, 0.4, 2.2, 5.0)
    departure_spreads: tuple[float, ...] = (1.0, 0.35, 2.5)
    correlation: float = 0.2  # of the two influences within a pair of traits
    start_spread: float = 3.0  # of the pace at which a clock leaves the state with no trait; wide enough to be free

    # The weights. Held-out scores are divided by the temperature, since they are noisy, and picking by them outright
    # is confidently wrong too often.
    temperature: float = 3.0
    likeliest_influence_spread: float = 0.9
    least_weight: float = 0.002  # a mode with less is left out of the mixture
    # On a clock, departures cannot tell a state that is seldom reached from one that is soon left. So they widen the
    # intervals much more there, and must earn it. The clock's probability and its free start were chosen by the log
    # loss of the design sets' observed orders, which tests/benchmarks/test_observed.py checks.
    beliefs: Mapping[str, Belief] = field(default_factory=lambda: {"step": Belief(0.2, 2.5), "clock": Belief(0.8, 0.2)})

    # The intervals. It multiplies the random move of the prior's centre, to allow for modes that were not found.
    # Without it they are about a tenth narrower, and hold two in a hundred fewer of the true values.
    prior_inflation: float = 1.3

    # The search for modes. One is kept if it is within so many nats of the best, and differs from every better one by
    # so much in some parameter.
    starts: int = 8  # one SIMD pass. Twice as many make no measurable difference
    most_modes: int = 4
    mode_nats: float = 4.0
    mode_distance: float = 0.3

    # Limits on size. The cost is that of `ExactLikelihood`.
    cost_for_three_candidates: float = 3e5  # past it only the first three spreads are tried, and no departures
    # Where passes are dear, a spread after the first three is tried only while the widest so far is within so many
    # held-out nats of the best. Such fits are the slowest, and in tests/benchmarks/test_wide_priors.py those that are
    # given up would have had less than `least_weight`.
    hopeless_nats: float = 8.0
    departures: tuple[int, int] = (200, 800)  # one for every four records, within these bounds

    def log_prior_of_influences(self, spread: Array | float) -> Array:
        """Of a candidate whose influences have this spread: log-normal, with a variance of one half."""
        return np.asarray(-(np.log(spread / self.likeliest_influence_spread) ** 2))


CONSTANTS = Constants()


def prior(records: Records, likelihood: RateLikelihood, influence: float, departure: float = 1.0) -> NormalPrior:
    """With these spreads. On a clock the base rates are centred on the traits' mean log odds; by step, on 0."""
    level = 0.0
    if likelihood.family.sampling == "clock":
        weights = row_weights(records)
        odds = (weights @ (records.states == 1) + 0.5) / (weights @ (records.states == 0) + 0.5)
        level = float(np.log(odds).mean())
    spreads = Spreads(CONSTANTS.base_spread, influence, departure=departure, start=CONSTANTS.start_spread)
    return NormalPrior(likelihood, spreads, level, CONSTANTS.correlation)


class Candidate(NamedTuple):
    """One model under one prior.

    modes: best first. `shares` divides the candidate's weight between them, and `converged` has a value for each.
    held_out: the cross-validated score of all the records.
    """

    likelihood: ExactLikelihood
    spreads: Spreads
    modes: list[Mode]
    shares: Array
    converged: Array
    iterations: int
    held_out: float

    @property
    def departs(self) -> bool:
        return len(self.likelihood.departing) > 0


def _distinct_modes(x: Array, costs: Array) -> Array:
    """The rows that are good and unlike any better one, best first."""
    kept: list[int] = []
    for row in np.argsort(costs, kind="stable").tolist():
        is_new = all(np.abs(x[row] - x[other]).max() > CONSTANTS.mode_distance for other in kept)
        if is_new and costs[row] <= costs.min() + CONSTANTS.mode_nats:
            kept.append(row)
    return np.array(kept[: CONSTANTS.most_modes])


def _departing_states(likelihood: ExactLikelihood, x: Array, n_records: float) -> Array:
    """Those that most records leave. On a small cube that is all, so that the intervals doubt the unseen ones too."""
    trellis, chain = likelihood.trellis, likelihood.model(x)
    lattice, p = trellis.lattice, chain.observation.along_paths().parameters(chain, trellis)
    counts = trellis.expected_counts(p, likelihood.weights())[: lattice.n_edges]
    order = np.argsort(-np.bincount(lattice.src, counts, lattice.n_states), kind="stable")
    order = order[lattice.absent[order] > 0]
    affordable = lattice.absent[order].cumsum() <= np.clip(n_records / 4, *CONSTANTS.departures)
    return np.asarray(lattice.states()[order[affordable]])


class Search:
    """Fits and cross-validates the candidates for some records. It is for one thread, since scoring has a state."""

    def __init__(self, records: Records, folds: Folds, max_iterations: int) -> None:
        self.records, self.folds, self.max_iterations = records, folds, max_iterations
        distinct, number = records.distinct()
        self._scoring = Scoring(distinct)
        weights = record_weights(records)
        self._held_out_counts = [
            np.bincount(number[held], weights[held], distinct.n_records) for held in folds.held_out
        ]

    def pairwise(self, likelihood: ExactLikelihood, penalty: float | None, seed: int) -> list[Candidate]:
        """The L² models. Their likelihood has several modes, above all on a clock, so all starts but one are random."""
        if likelihood.family.sampling == "clock":  # cohorts leave out many who have no trait
            family = replace(likelihood.family, free_start=True)
            likelihood = ExactLikelihood(self.records, family, trellis=likelihood.trellis)
        spreads = CONSTANTS.influence_spreads[: 3 if likelihood.cost > CONSTANTS.cost_for_three_candidates else None]
        priors = [prior(self.records, likelihood, spread) for spread in ([penalty**-0.5] if penalty else spreads)]
        # A log rate sums an influence for each trait, so with many traits the starts are drawn in.
        z = priors[0].draw(CONSTANTS.starts, np.random.default_rng(seed)) * min(1, 6 / likelihood.n_traits)
        ranks = trait_ranks(self.records)  # so that the order of the columns decides nothing
        likelihood.theta(z)[:] = likelihood.theta(z)[:, ranks][:, :, ranks]
        starts = np.tile(priors[0].centre, (CONSTANTS.starts, 1))
        starts[1:, : z.shape[1]] += (priors[0].widths * z[1:]).clip(-3, 3)
        posterior, starts = self._pilot(likelihood, priors, starts)
        n_first = min(3, len(priors)) if likelihood.cost >= DEAR_PASS else len(priors)
        candidates = self._fit(posterior, starts, np.arange(n_first))
        for wider in range(n_first, len(priors)):
            widest = max(candidates, key=lambda candidate: candidate.spreads.influence)
            if widest.held_out < max(candidate.held_out for candidate in candidates) - CONSTANTS.hopeless_nats:
                break
            candidates += self._fit(posterior, starts, np.array([wider]))
        return candidates

    def with_departures(self, pairwise: Sequence[Candidate], strength: float | None) -> list[Candidate]:
        """Refit the best L² model with a log-rate offset for each trait in each common state, if that is affordable."""
        best, records = max(pairwise, key=lambda candidate: candidate.held_out), self.records
        if strength is None and best.likelihood.cost > CONSTANTS.cost_for_three_candidates:
            return []
        if not len(states := _departing_states(best.likelihood, best.modes[0].x, effective_records(records))):
            return []
        family = replace(best.likelihood.family, departing=states)
        likelihood = ExactLikelihood(records, family, trellis=best.likelihood.trellis)
        # Wider priors on the influences mostly made up for the lack of departures.
        influence = min(best.spreads.influence, pairwise[0].spreads.influence)
        spreads = [(records.n_traits / strength) ** 0.5] if strength else CONSTANTS.departure_spreads
        places = np.full(np.count_nonzero(~states), likelihood.departures.start)
        starts = np.insert([mode.x for mode in best.modes], places, 0, axis=1)
        priors = [prior(records, likelihood, influence, spread) for spread in spreads]
        return self._fit(*self._pilot(likelihood, priors, starts), np.arange(len(priors)))

    def _pilot(
        self, likelihood: ExactLikelihood, priors: Sequence[NormalPrior], starts: Array
    ) -> tuple[Posterior, Array]:
        """The modes that `starts` lead to under the first prior, and a posterior that is preconditioned at the best."""
        posterior = Posterior(likelihood, priors, self.max_iterations)
        pilot = posterior.modes(starts, SEARCH_TOLERANCE)
        modes = pilot.x[_distinct_modes(pilot.x, pilot.values)]
        return posterior.preconditioned_at(modes[0]), modes

    def _fit(self, posterior: Posterior, starts: Array, priors: Array) -> list[Candidate]:
        """A candidate for each of these numbers of priors, under which the pilot's modes are refitted."""
        which, likelihood = priors.repeat(len(starts)), cast(ExactLikelihood, posterior.likelihood)
        x, costs, converged, iterations = posterior.modes(np.tile(starts, (len(priors), 1)), FINAL_TOLERANCE, which)
        kept = [rows[_distinct_modes(x[rows], costs[rows])] for rows in np.arange(len(x)).reshape(len(priors), -1)]
        held_out = self._cross_validate(posterior, x[[rows[0] for rows in kept]], priors)
        candidates = []
        for k, rows, score in zip(priors.tolist(), kept, held_out, strict=True):
            modes, spreads = (
                [Mode(posterior, k, x[row]) for row in rows],
                cast(NormalPrior, posterior.priors[k]).spreads,
            )
            shares = scipy.special.softmax(-costs[rows] / 2)
            candidates.append(Candidate(likelihood, spreads, modes, shares, converged[rows], iterations, score))
        return candidates

    def _cross_validate(self, posterior: Posterior, modes: Array, priors: Array) -> Array:
        """Each prior's held-out score, from its best mode. Step and clock are scored alike, given a record's count."""
        likelihood, n_folds, totals = posterior.likelihood, len(self.folds.training), np.zeros(len(modes))
        if not n_folds:
            return totals
        rows = np.arange(len(modes)).repeat(n_folds)
        weights = np.tile([likelihood.weights(chosen) for chosen in self.folds.training], (len(modes), 1))
        fits = posterior.modes(modes[rows], SEARCH_TOLERANCE, priors[rows], weights).x
        for row, x, counts in zip(rows, fits, self._held_out_counts * len(modes), strict=True):
            chain = likelihood.model(x)
            totals[row] += weighted_sum(counts, chain.observation.scores(chain, self._scoring).mean(axis=0))
        return totals


def average(by_sampling: Mapping[str, Sequence[Candidate]]) -> ModelAverage:
    """Weigh the candidates within each way of sampling, and then the ways.

    A way is judged by the weighted mean score of its candidates, so that having more of them earns it nothing.
    """
    modes, within, mean_scores = [], [], []
    for sampling, candidates in by_sampling.items():
        held_out = np.array([candidate.held_out for candidate in candidates])
        log_priors = CONSTANTS.log_prior_of_influences(np.array([c.spreads.influence for c in candidates]))
        log_priors += np.log([CONSTANTS.beliefs[sampling].departure_odds if c.departs else 1 for c in candidates])
        weights = model_weights(held_out, log_priors, CONSTANTS.temperature)
        modes += [mode for candidate in candidates for mode in candidate.modes]
        within.append(np.concatenate([weight * c.shares for weight, c in zip(weights, candidates, strict=True)]))
        mean_scores.append(weights @ held_out)
    log_priors = np.log([CONSTANTS.beliefs[sampling].probability for sampling in by_sampling])
    between = model_weights(np.array(mean_scores), log_priors, CONSTANTS.temperature)
    weights = np.concatenate([weight * shares for weight, shares in zip(between, within, strict=True)])
    return ModelAverage(modes, without_negligible(weights, CONSTANTS.least_weight))
