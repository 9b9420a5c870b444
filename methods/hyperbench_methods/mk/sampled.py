"""The sampled route: independent chains of `gibbs`, their held-out score, and the estimate that they give."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from hyperbench import parallel
from hyperbench.arrays import Array
from hyperbench.data.forest import Forest
from hyperbench.data.records import UNKNOWN
from hyperbench.errors import Refusal
from hyperbench.inference import mixing
from hyperbench.kernels.lanes import WIDTH
from hyperbench.kernels.tree_histories import eras_of
from hyperbench.models.mixture import Mixture
from hyperbench.observation.tree_sampler import gates_of, no_changes, shape_of
from hyperbench.plugins.contracts import Context, Draws, Estimate, Mixing
from hyperbench_methods.mk import exact, gibbs
from hyperbench_methods.mk.average import Candidate
from hyperbench_methods.mk.exact import CLOCK_MEANS, CLOCK_SDS, ERRORS, LOG_ONSET, LOG_SCALE, Normal, Prior


class Margin(NamedTuple):
    """Between two scores: so many nats, and this share of the higher."""

    nats: float
    share: float


@dataclass(frozen=True)
class Constants:
    """When the sampled route is taken, and how it runs. They were set on simulated trees with seeds from 1000."""

    always_exact_traits: int = 7  # up to here, a branch costs less to sum over than to sample
    exact_work: float = 5e10  # past that, the most multiplications of an exact fit: about half a minute
    most_exact_traits: int = 12  # even if route=exact is asked for
    first_sweeps: int = 150  # of each chain, before they are first compared
    first_scale: float = 0.5  # of the influences, if it is learned
    clock_dispersion: float = 0.4  # the standard deviation by which chains' starts differ in a clock's coefficient
    most_influences: int = 10_000  # that are fitted. Few lineages say what a rare trait does
    # On a typical branch. A faster loss leaves no trace in the tips, yet each must be drawn.
    most_log_loss: float = math.log(8)
    # A sweep costs in proportion to the cells: the traits times the nodes and apparent gains. Small trees say least
    # about the rates and so mix most slowly, in up to 100 sweeps where a large one takes 5. They get more sweeps, both
    # in an iteration and in a round of the pilot run that judges a start: so many cells' worth, within these bounds.
    iteration_cells: float = 3e5
    iteration_sweeps: tuple[int, int] = (1, 10)
    round_cells: float = 7e5
    round_sweeps: tuple[int, int] = (16, 100)
    most_rounds: int = 8
    first_rounds: int = 6  # as many sweeps take the place of `first_sweeps`, if they are more
    # A held-out score is still rising if it gains about the spread of scores in one mode, and ten times that decides.
    rising: Margin = Margin(2, 0.002)  # noqa: RUF009 (immutable)
    decisive: Margin = Margin(10, 0.02)  # noqa: RUF009
    # A harmonic mean from few sweeps is too high, and most so with fast losses. The excess shrinks about as one over
    # the root of the sweeps, so what is left is 1 / (√2 - 1) times the fall in score from one round to two. That fall
    # is also about the Monte Carlo error of a difference, by which losses must win.
    further_falls: float = 2.4
    falls_for_losses: float = 1.0
    fewer_losses: float = 4.0  # in the log rate, than the prior's start has


CONSTANTS = Constants()


_GROUPS = ("base_rates", "losses", *ERRORS)  # in the order of the rows of `gibbs.Point.logs`
_NO_SUMS = np.zeros((0, 2, 0))


def _sources(forest: Forest) -> Array:
    """The traits that may influence others: all or, past 100, the commonest."""
    common = np.argsort(-(forest.states == 1).sum(axis=0), kind="stable")
    return np.sort(common[: CONSTANTS.most_influences // forest.n_traits])


def _apparent_gains(prior: Prior) -> Array:
    """(L,): about how often each trait is gained on the reconstructed branches."""
    forest = prior.at.forest
    return np.asarray(np.exp(prior.start[prior.at.base_rates]) * forest.lengths.sum() / forest.typical)


def _problem(prior: Prior, learn_scale: bool) -> gibbs.Problem:
    at, forest, groups = prior.at, prior.at.forest, [prior.groups.get(name) for name in _GROUPS]
    levels = [group.level if group else Normal(0, 1) for group in groups]
    levels += [LOG_ONSET, LOG_SCALE, Normal(0, exact.CONSTANTS.influence_level_sd), exact.CONSTANTS.logit_selection]
    lengths, features, total_length = forest.lengths / forest.typical, np.zeros((0, WIDTH)), 0.0
    if at.family.relaxed:
        features, total_length = at.features.values * at.features.real[:, None], at.features.total_length
        features = np.pad(features, ((0, 0), (0, WIDTH - features.shape[1])))
    # Chosen tips tie each trait to all the others, which is the cost that few sources are meant to spare.
    min_traits = at.family.min_traits if len(sources := _sources(forest)) == forest.n_traits else 0
    has_onset = len(prior.start[at.onset]) > 0
    return gibbs.Problem(
        shape_of(forest, at.family.root),
        gates_of(at.family.rules, forest.n_traits),
        lengths,
        features,
        total_length,
        np.flatnonzero((forest.states != UNKNOWN).any(axis=1)),
        min_traits,
        sources,
        np.array([*(group is not None for group in groups), has_onset, learn_scale, at.family.relaxed, min_traits > 0]),
        np.array([level.mean for level in levels], np.float64),
        np.array([level.sd for level in levels], np.float64),
        np.array([group.sd if group else 1.0 for group in groups]),
        np.r_[0, CLOCK_MEANS],
        np.r_[prior.groups["base_rates"].level.sd, CLOCK_SDS],
        (_apparent_gains(prior) + 4) ** -0.5,
        CONSTANTS.most_log_loss,
    )


class _Chain:
    """It starts at x. Iterating gives x after each sweep, with the scale of the influences at its end."""

    def __init__(self, prior: Prior, problem: gibbs.Problem, x: Array, scale: float, rng: np.random.Generator) -> None:
        self.prior, self.rng, at, n, tips = prior, rng, prior.at, prior.at.forest.n_traits, problem.tips
        self.problem = problem._replace(shape=problem.shape._replace(fewest=problem.shape.fewest.copy()))
        has_enough = (at.forest.states[tips] != 0).sum(axis=1) >= problem.min_traits
        self.problem.shape.fewest[tips] = problem.min_traits * has_enough
        losses = x[at.losses].clip(max=CONSTANTS.most_log_loss) if at.family.reversible else np.full(n, -np.inf)
        logs = np.vstack([x[at.base_rates], losses, scipy.special.logit(2 * at.error_rates(x))])
        influences = at.theta(x) * (1 - np.eye(n)) * np.isin(np.arange(n), problem.sources)[:, None]
        centre, clock = influences[problem.sources].mean() if at.family.relaxed else 0, at.relaxed_clock(x)
        levels = np.r_[logs.mean(axis=1), x[at.onset].sum(), math.log(scale), centre, x[at.selection].sum()]
        coefficients = np.zeros(0) if clock is None else np.r_[clock.log_mean, clock.log_odds]
        self.point = gibbs.Point(influences, logs, levels, coefficients)
        self.history, self.sweeps = no_changes(at.forest), 0

    def sweep(self, sums: Array = _NO_SUMS) -> Array:
        """`sums` are those of `tree_histories.sweep`."""
        at, (influences, logs, levels, clock) = self.prior.at, self.point
        # At first the rates wait for a history that is like one of theirs.
        for learn in (True,) if self.sweeps else (False, False, False, True):
            self.history = gibbs.sweep(self.problem, self.point, self.history, learn, sums, self.rng)
        self.sweeps += 1
        x = np.empty(at.size + 1)
        x[at.thetas], x[at.onset], x[at.clock] = influences.ravel(), levels[gibbs.ONSET], clock[1:]
        for name, group in self.prior.groups.items():
            x[group.places] = logs[_GROUPS.index(name)]
        x[at.selection], x[-1] = levels[gibbs.UNCHOSEN], math.exp(levels[gibbs.SCALE])
        return x

    def __iter__(self) -> Iterator[Array]:
        while True:
            yield self.sweep()

    def breaks_constraints(self) -> bool:
        at, history = self.prior.at, self.history
        if at.family.rules is None:
            return False
        eras = eras_of(at.forest.parents, history, gibbs.model_at(self.problem, self.point))
        permitted = at.family.rules.permits(eras.states[eras.before])
        return not permitted[history.is_gain, history.trait[history.is_gain]].all()


class _Pilot(NamedTuple):
    """A short run, with its held-out score and its mean x."""

    chain: _Chain
    held_out: float
    x: Array


def _behind(score: float, other: float, margin: Margin = CONSTANTS.decisive) -> bool:
    return score < other - margin.nats - margin.share * abs(other)


def _pilot(chain: _Chain, n_sweeps: int, to_reach: float) -> _Pilot:
    """Rounds of so many sweeps, until the score stops rising or is decisively behind `to_reach`.

    The first round is dropped, and the result is that of the last two.
    A tip's score is its pseudo-likelihood (Besag 1975, Statistician 24:179): the sum over its values of the log
    probability of each, given all other values on the tree. That probability is the harmonic mean of those given the
    chain's parameters and the other traits' histories (Gelfand & Dey 1994, J R Stat Soc B 56:501), so nothing is
    refitted.
    """
    forest, rounds = chain.prior.at.forest, deque[tuple[Array, Array]](maxlen=2)
    for _ in range(n_sweeps):
        chain.sweep()
    before = -np.inf
    for _ in range(CONSTANTS.most_rounds):
        sums = np.zeros((forest.n_traits, 2, len(forest.parents)))
        mean = sum(chain.sweep(sums) for _ in range(n_sweeps)) / n_sweeps
        rounds.append((sums[:, 1] / n_sweeps, np.asarray(mean)))
        score = -float(np.log(rounds[-1][0]).sum())
        if _behind(score, to_reach) or not _behind(before, score, CONSTANTS.rising):
            break
        before = score
    inverses, mean = (np.mean(values, axis=0) for values in zip(*rounds, strict=True))
    pooled = -float(np.log(inverses).sum())
    fall = -float(np.mean([np.log(of_round).sum() for of_round, _ in rounds])) - pooled
    falls = CONSTANTS.further_falls + CONSTANTS.falls_for_losses * chain.prior.at.family.reversible
    return _Pilot(chain, pooled - falls * fall, mean[:-1])


def pilot_starts(prior: Prior, others: Sequence[Candidate]) -> list[Array]:
    """Those of the exact route. One from a fit without losses begins with hardly any, since they are slow to fade."""
    starts = prior.starts(others)
    for start, other in zip(starts, others, strict=False):
        if not other.at.family.reversible:
            start[prior.at.losses] -= CONSTANTS.fewer_losses
    return starts


class SampledCandidate:
    """Chains of one model, as a `Candidate`. An iteration is one sweep of one chain, or several of a small tree.

    starts: each gets a pilot run. With none, there is no `x` or `held_out`, and all chains start about the prior's.
    scale: the standard deviation of the influences, or None to learn it.
    to_reach: a pilot run is cut short once it has no prospect of this held-out score.
    """

    def __init__(
        self,
        prior: Prior,
        starts: Sequence[Array],
        scale: float | None,
        max_iterations: int,
        context: Context,
        to_reach: float = -np.inf,
    ) -> None:
        self.prior, self.at, self.context, forest = prior, prior.at, context, prior.at.forest
        self._problem, self._scale = _problem(prior, scale is None), scale or CONSTANTS.first_scale
        cells = forest.n_traits * (len(forest.parents) + _apparent_gains(prior).sum())
        self._stride = int(np.clip(CONSTANTS.iteration_cells / cells, *CONSTANTS.iteration_sweeps))
        self._most_sweeps = max_iterations * self._stride
        n_sweeps = int(np.clip(CONSTANTS.round_cells / cells, *CONSTANTS.round_sweeps))
        self._first_sweeps = max(CONSTANTS.first_sweeps, CONSTANTS.first_rounds * n_sweeps)
        run = partial(_pilot, n_sweeps=min(n_sweeps, self._most_sweeps // 12 + 1), to_reach=to_reach)
        chains = [self._chain(start, number) for number, start in enumerate(starts)]
        pilots = sorted(parallel.map(run, chains, context.threads), key=lambda pilot: -pilot.held_out)
        self.x: Array = pilots[0].x if pilots else prior.start
        # The best of several noisy scores would favour the noisier model, so those that could be of one mode all count.
        best = pilots[0].held_out if pilots else np.nan
        alike = [pilot.held_out for pilot in pilots if not _behind((pilot.held_out + best) / 2, best)]
        self.held_out = float(np.mean(alike or best))
        # Those in a mode that is about as good as the best go on, but at least two chains start afresh.
        self._chains = [pilot.chain for pilot in pilots if not _behind(pilot.held_out, best)][:2]
        self._check_constraints([pilot.chain for pilot in pilots], 2 * CONSTANTS.round_sweeps[0])

    def _chain(self, x: Array, *number: int) -> _Chain:
        return _Chain(self.prior, self._problem, x, self._scale, np.random.default_rng([self.context.seed, *number]))

    def _dispersed(self, number: int) -> _Chain:
        """Chains start in pairs, whose parameters are moved at random in opposite directions.

        θ, which decides the orders, is moved from the prior's start and knows nothing of the pilot runs.
        """
        at, centre, widths = self.at, self.x.copy(), np.ones(self.at.size)
        centre[at.thetas], widths[at.thetas] = (
            self.prior.start[at.thetas],
            min(self._scale, 2 / at.forest.n_traits**0.5),
        )
        widths[at.base_rates], widths[at.clock] = 1, CONSTANTS.clock_dispersion
        moves = np.random.default_rng([self.context.seed, number // 2, 2]).normal(0, widths)
        return self._chain(centre + (-1) ** number * moves, number, 1)

    @staticmethod
    def _check_constraints(chains: Sequence[_Chain], fewest_sweeps: int) -> None:
        if chains and all(chain.sweeps >= fewest_sweeps and chain.breaks_constraints() for chain in chains):
            raise Refusal("the records are impossible under the constraints. Relax them, or set estimate_errors=true")

    def estimate(self, n_draws: int) -> Estimate:
        """The posterior mean, from independent chains."""
        at, forest, rng = self.at, self.at.forest, np.random.default_rng(self.context.seed)
        chains = [*self._chains, *map(self._dispersed, range(len(self._chains), mixing.CONSTANTS.n_chains))]
        per_trait = np.arange(at.losses.start, at.errors.stop)
        orders = mixing.Orders(forest.states, at.family.rules, lambda x: at.model(x[:-1]), per_trait)
        sample = mixing.run_chains(
            lambda number: iter(chains[number] if number < len(chains) else self._dispersed(number)),
            orders,
            size=at.size + 1,
            first_length=self._first_sweeps,
            max_iterations=self._most_sweeps,
            n_draws=n_draws,
            threads=self.context.threads,
        )
        self._check_constraints(chains, CONSTANTS.first_sweeps)
        means = sample.draws.mean(axis=1)
        members, draws = sample.summary(orders.symmetrised(means.mean(axis=0)), means, orders, n_draws, rng)
        mean, n = members.mean(axis=0), forest.n_traits
        model, models = at.model(mean[:-1]), [at.model(x[:-1]) for x in np.resize(draws, (n_draws, len(mean)))]
        influences = np.array([draw.theta for draw in models]).reshape(-1, n, n)
        left_out = (influences == 0) & ~np.eye(n, dtype=np.bool_)
        influences[left_out] = rng.normal(0, mean[-1], left_out.sum())  # they are not known to be 0
        return Estimate(
            # A mixture's ancestors are those of its first member, so the mean stands there, with next to no weight.
            Mixture([model, *map(orders.model, members)], [1e-9, *np.ones(len(members))])
            if len(members) > 1
            else model,
            sample.mixed,
            sample.stop_reason,
            math.ceil(sample.iterations / self._stride),
            trace=sample.trace | {"iteration": np.ceil(sample.trace["iteration"] / self._stride)},
            details={
                "route": "sampled",
                "influence_scale": float(mean[-1]),
                "estimate": "mixture" if len(members) > 1 else "mean",
            },
            chosen={"influence_scale": float(np.clip(mean[-1], 0.01, 10))},
            draws=Draws(models, "posterior", influences) if models else None,
            influence=model.theta,
            mixing=Mixing(**sample.diagnosis._asdict()),
        )
