"""The posteriors that emcee samples, and self-tuning moves on them.

Each walker is a chain of its own. Those of an ensemble share only a step size and a mass matrix.
"""

from typing import Any, NamedTuple

import emcee
import numpy as np

from hyperbench.arrays import Array
from hyperbench.inference.laplace import observed_information
from hyperbench.kernels import lanes
from hyperbench.kernels.hamiltonian import (
    Bearings,
    Ladder,
    Tally,
    Target,
    Walkers,
    centre,
    kick_and_drift,
    leapfrog,
    run_rounds,
)
from hyperbench.likelihood.exact import ExactLikelihood
from hyperbench.likelihood.sampled import SampledLikelihood
from hyperbench.models.rates import Rates
from hyperbench.observation.step import guided_log_reach
from hyperbench_methods.hypertraps.constants import CONSTANTS

_TRACED_PATHS = 4  # for each record, when a sampled likelihood is only traced
_ROUNDS = lanes.WIDTH  # in a tempered step, so that it gives as many draws as an untempered one
_NONE, _ONES = np.zeros((0, 0)), np.ones((1, lanes.WIDTH))
_NO_LADDER = Ladder(_ONES, _ONES, 0 * _ONES, 0 * _ONES, _NONE, _NONE), Bearings(*[_NONE] * 4)


class ExactPosterior:
    """The log posterior of `lanes.WIDTH` walkers at once."""

    walkers = lanes.WIDTH

    def __init__(self, likelihood: ExactLikelihood) -> None:
        self.likelihood, self.work = likelihood, likelihood.workspace(lanes.WIDTH)
        self.x, self.v = lanes.zeros(likelihood.size, lanes.WIDTH), lanes.zeros(likelihood.size, lanes.WIDTH)
        self.weights = lanes.zeros(len(likelihood.weights()), lanes.WIDTH)
        self.weights[:] = likelihood.weights()[:, None]

    def __call__(self, x: Array) -> Array:
        self.x[:] = x.T.clip(-CONSTANTS.bound, CONSTANTS.bound)
        self.likelihood.evaluate_into(self.work, self.x, self.weights, gradient=False)
        return np.where((np.abs(x) <= CONSTANTS.bound).all(axis=1), self.work.values.sum(axis=0), -np.inf)

    def log_likelihoods(self, x: Array) -> Array:
        self(x)
        return np.array(self.work.values[0])


class SampledPosterior:
    """The paper's estimate of the log posterior, for complete records. It is unbiased: each row has its own paths."""

    walkers = 1

    def __init__(self, likelihood: SampledLikelihood, n_paths: int) -> None:
        self.likelihood, self.n_paths = likelihood, n_paths

    def log_likelihoods(self, x: Array, n_paths: int = _TRACED_PATHS) -> Array:
        records, thetas, rng = self.likelihood.records, self.likelihood.theta(x), self.likelihood.rng
        # Identical records get their own paths, since a power of one unbiased estimate is biased.
        return np.array([guided_log_reach(Rates(theta), records, n_paths, rng).sum() for theta in thetas])

    def __call__(self, x: Array) -> Array:
        inside, density = (np.abs(x) <= CONSTANTS.bound).all(axis=1), np.full(len(x), -np.inf)
        density[inside] = self.log_likelihoods(x[inside], self.n_paths)
        return density


class PathPosterior:
    """That of θ and all the records' paths together. Only `PathHamiltonian` evaluates it, since the paths move."""

    walkers = 1

    def __init__(self, likelihood: SampledLikelihood) -> None:
        self.likelihood, self.weights = likelihood, likelihood.weights()

    def log_likelihoods(self, x: Array) -> Array:
        return np.array([self.likelihood.given_paths(row, self.weights).log_likelihood for row in x])

    def __call__(self, x: Array) -> Array:
        return np.zeros(len(x))


class Metric:
    """The mass matrix: minus the second derivatives of the log posterior, blended with those of an earlier metric.

    spread: its inverse, the covariance of the velocities. `root` is the symmetric square root of that.
    """

    def __init__(self, curvature: Array, earlier: "Metric | None") -> None:
        self.curvature: Array = (
            curvature
            if earlier is None
            else CONSTANTS.metric_memory * earlier.curvature + (1 - CONSTANTS.metric_memory) * curvature
        )
        sizes, axes = np.linalg.eigh(self.curvature)
        widths = (np.abs(sizes) + CONSTANTS.least_curvature) ** -0.5
        self.spread, self.root, self.inverse_root = ((axes * widths**power) @ axes.T for power in (2, 1, -1))


class Hamiltonian(emcee.moves.Move):  # type: ignore[misc]
    """Hamiltonian Monte Carlo (Neal 2011, Handbook of Markov Chain Monte Carlo) inside the prior's box.

    The posterior is as wide as the box in some directions and a hundred times narrower in others, so a
    random walk needs about 10^4 steps to cross it where a trajectory needs 10^2. The step size adapts for
    the first `CONSTANTS.tuning_steps` moves, which are never kept, and is then fixed.

    The L + 1 directions that leave the likelihood unchanged stay in θ, since the prior's walls tie them to the rest.
    """

    duration: float
    most_steps: int

    def __init__(self) -> None:
        self.step, self.moves, self.evaluations = 0.05, 0, 0
        self.metric: Metric | None = None

    def density(self, state: Any) -> Array:
        """The walkers' log densities before the move."""
        return np.asarray(state.log_prob)

    def travel(self, x: Array, v: Array, step: float, n: int) -> Array:
        """Move x and v, (walkers, parameters), in place, and return the new log densities."""
        raise NotImplementedError

    def propose(self, model: Any, state: Any) -> tuple[Any, Array]:
        random, metric = model.random, self.metric
        step = self.step * random.uniform(0.5, 1.2)
        n = min(1 + int(random.uniform(0.3, 1.0) * self.duration / step), self.most_steps, 10 + 4 * self.moves)
        x, white = state.coords.copy(), random.standard_normal(state.coords.shape)
        v, state.log_prob = white @ metric.root if metric else white.copy(), self.density(state)
        with np.errstate(all="ignore"):
            density = self.travel(x, v, step, n)
            v = v @ metric.inverse_root if metric else v
            gain = density - state.log_prob + (white * white - v * v).sum(axis=1) / 2
            chance = np.fmax(np.exp(np.minimum(gain, 0)), 0)  # a trajectory that diverged gives NaN
        accepted = random.random(len(x)) < chance
        self.moves, self.evaluations = self.moves + 1, self.evaluations + (n + 1) * len(x)
        if self.moves <= CONSTANTS.tuning_steps:
            self.step = min(
                self.step * np.exp((chance.mean() - CONSTANTS.target_acceptance) * 2 / self.moves**0.5), 2.0
            )
        state.coords[accepted], state.log_prob[accepted] = x[accepted], density[accepted]
        return state, accepted


class ExactHamiltonian(Hamiltonian):
    """While it tunes, it also measures the curvature at the walkers for its `Metric`."""

    duration = 22.0

    def __init__(self, posterior: ExactPosterior) -> None:
        super().__init__()
        self.posterior, exact = posterior, posterior.likelihood
        trellis = exact.events, exact.emissions, exact.graph
        self.target = Target(*trellis, posterior.weights, posterior.work, _NONE, CONSTANTS.bound, *_NO_LADDER)
        # A move ends within about a second, so that a time limit is kept.
        self.most_steps = int(np.clip(1e8 / posterior.likelihood.cost, 5, 400))
        if posterior.likelihood.size > CONSTANTS.metric_parameters:
            self.duration = 12.0  # its steps are shorter

    def propose(self, model: Any, state: Any) -> tuple[Any, Array]:
        if self.moves in CONSTANTS.metric_moves and self.posterior.likelihood.size <= CONSTANTS.metric_parameters:
            self.metric = Metric(observed_information(self.posterior.likelihood, state.coords), self.metric)
            self.target = self.target._replace(spread=self.metric.spread)
            self.evaluations += state.coords.size
        return super().propose(model, state)

    def travel(self, x: Array, v: Array, step: float, n: int) -> Array:
        posterior = self.posterior
        posterior.x[:], posterior.v[:] = x.T, v.T
        leapfrog(self.target, posterior.x, posterior.v, step, n)
        x[:], v[:] = posterior.x.T, posterior.v.T
        return np.asarray(posterior.work.values.sum(axis=0))


class PathHamiltonian(Hamiltonian):
    """For sampled likelihoods: redraw each record's path given θ, then move θ given the paths.

    With the paths known the likelihood and its gradient are exact and cost O(L) a step, at any L. The
    chain on (θ, paths) has the same posterior for θ.
    """

    duration, most_steps = 8.0, 60

    def __init__(self, posterior: PathPosterior) -> None:
        super().__init__()
        self.likelihood, self.weights = posterior.likelihood, posterior.weights

    def density(self, state: Any) -> Array:
        likelihood, x = self.likelihood, state.coords[0]
        likelihood.start(x)
        model = likelihood.path_model(x)
        for _ in range(likelihood.rng.integers(*CONSTANTS.path_sweeps)):
            likelihood.histories.redraw(model, self.weights)
        return np.array([sum(likelihood.given_paths(x, self.weights)[:2])])

    def travel(self, x: Array, v: Array, step: float, n: int) -> Array:
        """Given the paths, θ and the parameters of the observation, which follow it in x, are independent."""
        likelihood, (x, v) = self.likelihood, (x[0], v[0])
        thetas, rest, seen = likelihood.thetas, slice(likelihood.thetas.stop, None), likelihood.seen(self.weights)
        likelihood.histories.leapfrog(
            likelihood.path_model(x), self.weights, x[thetas], v[thetas], step, n, CONSTANTS.bound
        )
        for i in range(n + 1 if len(x[rest]) else 0):
            force = (likelihood.emitted(x, seen)[1] + likelihood.observation_prior(x)[1])[rest]
            kick_and_drift(
                x[rest], v[rest], force, step if 0 < i < n else step / 2, step if i < n else 0.0, CONSTANTS.bound
            )
        return np.array([sum(likelihood.given_paths(x, self.weights)[:2])])


class Landmarks(NamedTuple):
    """directions: (K, L²), which stand for the modes. shares: (K, 1), how often each is to be visited."""

    directions: Array
    shares: Array


def landmarks(thetas: Array) -> Landmarks:
    """Among (M, L, L) draws, by k-means on the sphere. The seeds are far apart, so that a rare mode gets one."""
    points = np.ascontiguousarray(thetas[:: -(-len(thetas) // CONSTANTS.landmark_draws)].reshape(-1, thetas[0].size))
    directions = np.empty(points.shape)
    for point, direction in zip(points, directions, strict=True):
        centre(point, direction)
    directions = _unit(directions)
    marks = directions[-1:]
    while len(marks) < CONSTANTS.n_landmarks:
        marks = np.r_[marks, directions[None, (directions @ marks.T).max(axis=1).argmin()]]
    for _ in range(CONSTANTS.landmark_refinements):
        members = np.eye(CONSTANTS.n_landmarks)[(directions @ marks.T).argmax(axis=1)].T
        marks = _unit(1e-6 * marks + members @ directions)
    even = CONSTANTS.even_share
    return Landmarks(marks, even / len(marks) + (1 - even) * members.mean(axis=1, keepdims=True))


def _unit(rows: Array) -> Array:
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12))


class Tempering(emcee.moves.Move):  # type: ignore[misc]
    """Parallel tempering (Geyer 1991), for a posterior whose walkers stay in separate modes.

    Each walker is on a rung of a `Ladder`, and only the first samples the posterior.
    A lower power and a shrinkage of the influences let the others leave a mode. They would seldom find a narrow one
    again, so they are also drawn to landmarks, whose weights adapt until each gets its share of each rung. The step
    adapts too, and so does the shrinkage, to keep up the exchanges. All adapt at a rate that falls as 1 / steps.

    plain: the tuned move that it follows. Of the latest step, `draws` has the first walker's places, and `moved` the
    mean number of trajectories accepted in a round.
    """

    def __init__(self, plain: ExactHamiltonian, x: Array, goals: Landmarks, rng: np.random.Generator) -> None:
        assert plain.metric is not None
        self.rng, self.step, self.most_steps = rng, plain.step, max(plain.most_steps // _ROUNDS, 5)
        self.moves, self.moved, self.evaluations = 0, 0.0, 0
        self.shrinkage, self.roots = 0.05, np.array([plain.metric.root, plain.metric.inverse_root])
        marks, self.shares = goals
        power = np.geomspace(1, CONSTANTS.hottest, lanes.WIDTH)[None]
        pull = CONSTANTS.pull * np.minimum(np.arange(lanes.WIDTH)[None] / 2, 1)
        self.ladder = Ladder(power, power**-0.5, 0 * power, pull, marks, np.ones((len(marks), lanes.WIDTH)))
        bearings = Bearings(*(lanes.zeros(n, lanes.WIDTH) for n in (marks.shape[1], 1, len(marks), len(marks) + 1)))
        posterior, size = plain.posterior, x.shape[1]
        self.target = plain.target._replace(weights=posterior.weights * power, ladder=self.ladder, bearings=bearings)
        self.now, self.then = (Walkers(*(lanes.zeros(n, lanes.WIDTH) for n in (size, size, 2))) for _ in range(2))
        posterior(x)
        self.now.x[:], self.now.values[:] = x.T, posterior.work.values
        self.now.momenta[:] = rng.standard_normal(x.T.shape)
        self.v, self.draws = lanes.zeros(size, lanes.WIDTH), np.empty((_ROUNDS, size))

    def propose(self, model: Any, state: Any) -> tuple[Any, Array]:
        spacing = (1 + self.shrinkage / CONSTANTS.even_shrinkage) ** (np.arange(lanes.WIDTH) / (lanes.WIDTH - 1))
        self.ladder.shrinkage[0] = CONSTANTS.even_shrinkage * (spacing - 1)
        steps = self.step * self.rng.uniform(0.5, 1.2, _ROUNDS)
        lengths = np.minimum(
            1 + self.rng.uniform(0.3, 1, _ROUNDS) * CONSTANTS.tempered_duration / steps, self.most_steps
        ).astype(int)
        tally = Tally(self.draws, np.zeros(3), np.zeros(self.ladder.weights.shape))
        run_rounds(self.target, self.roots, self.now, self.then, self.v, steps, lengths, tally, self.rng)
        accepted, exchanged, self.moved = tally.chances / _ROUNDS
        self.moves += 1
        self.evaluations += int(lengths.sum() + _ROUNDS) * lanes.WIDTH
        self._adapt(accepted, exchanged, tally.shares / _ROUNDS)
        state.coords[:], state.log_prob[:] = self.now.x.T, self.now.values.sum(axis=0)
        return state, np.ones(lanes.WIDTH, np.bool_)

    def _adapt(self, accepted: float, exchanged: float, shares: Array) -> None:
        rate, weights = 3 / (self.moves + 3), self.ladder.weights
        self.step = min(self.step * np.exp(rate * (accepted - CONSTANTS.target_acceptance)), 2.0)
        least, most = CONSTANTS.shrinkage
        self.shrinkage *= np.exp(4 * rate * (exchanged - CONSTANTS.target_exchange))
        self.shrinkage = min(max(self.shrinkage, least), most)
        weights *= np.exp(-rate * (shares / self.shares - 1).clip(max=10))
        weights /= weights.max(axis=0)
