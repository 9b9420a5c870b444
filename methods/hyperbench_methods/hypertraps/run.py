"""Independent ensembles, which run until they agree or the budget ends."""

import time
from typing import Any, Literal, NamedTuple

import emcee
import numpy as np

from hyperbench import parallel, progress
from hyperbench.arrays import Array
from hyperbench.inference.mixing import FEWEST_DRAWS, Diagnosis, diagnose, gaps
from hyperbench.likelihood.exact import ExactLikelihood
from hyperbench.likelihood.sampled import SampledLikelihood
from hyperbench.models.rates import CubeSums, Rates
from hyperbench_methods.hypertraps.constants import CONSTANTS
from hyperbench_methods.hypertraps.moves import (
    ExactHamiltonian,
    ExactPosterior,
    Hamiltonian,
    Landmarks,
    PathHamiltonian,
    PathPosterior,
    SampledPosterior,
    Tempering,
    landmarks,
)

Temper = Literal["auto", "always", "never"]
AGREED, PAPERS_RULE, TOO_SLOW = "ensembles agree", "the paper's rule", "too slow for max_seconds"
_MOST_BYTES = 100e6  # of a run's past
_TRIALS = tuple(CONSTANTS.first_trial * 2**k for k in range(20))


class _Sampler(emcee.EnsembleSampler):  # type: ignore[misc]
    """It does not copy its generator's state after each step, which takes longer than a small likelihood."""

    random_state = emcee.EnsembleSampler.random_state.getter(lambda _: None)


class Ensemble:
    """One emcee ensemble. `sigma` is None for the self-tuning move. Only the other uses `n_paths`."""

    def __init__(
        self,
        likelihood: ExactLikelihood | SampledLikelihood,
        n_paths: int,
        sigma: float | None,
        rng: np.random.Generator,
    ) -> None:
        self.rng = rng
        self._plain: ExactHamiltonian | None = None
        self.posterior: ExactPosterior | SampledPosterior | PathPosterior
        if isinstance(likelihood, ExactLikelihood):
            self.posterior = exact = ExactPosterior(likelihood)
            self._plain = ExactHamiltonian(exact)
            self.move: Any = self._plain
        elif sigma is None:
            self.posterior = paths = PathPosterior(likelihood)
            self.move = PathHamiltonian(paths)
        else:
            self.posterior = SampledPosterior(likelihood, n_paths)
        if sigma is not None:
            self.move = emcee.moves.GaussianMove(sigma**2)
        # Dispersed, so that agreement means something, but not so far that wide data overflows a rate.
        start = rng.uniform(-1, 1, (self.posterior.walkers, likelihood.size)) * min(2, 20 / likelihood.n_traits)
        self._sums = (
            CubeSums(likelihood.n_traits, likelihood.family.rules)
            if likelihood.n_traits <= CONSTANTS.exact_orderings
            else None
        )
        self.n_steps, self.n_moved, self._earlier_evaluations = 0, 0.0, 0
        self.draws = start.copy()
        self._begin(start)

    def _begin(self, start: Array) -> None:
        sampler = _Sampler(*start.shape, self.posterior, moves=self.move, vectorize=True)
        # emcee takes a seed only in this form.
        self.state = emcee.State(start, random_state=np.random.RandomState(self.rng.integers(2**32)).get_state())
        self._steps = sampler.sample(self.state, iterations=None, store=False, skip_initial_state_check=True)

    @property
    def can_temper(self) -> bool:
        return self._plain is not None and self._plain.metric is not None

    def temper(self, marks: Landmarks) -> None:
        """From now on only the first walker samples the posterior. The others carry it between the modes."""
        assert self._plain is not None
        self._earlier_evaluations = self.evaluations
        self.move = Tempering(self._plain, self.state.coords, marks, self.rng)
        self._begin(self.state.coords)

    def step(self) -> None:
        """`draws` then has the walkers or, once it is tempered, as many of the first walker's latest places."""
        before = self.state.coords[:, 0].copy()
        self.state = next(self._steps)
        self.n_steps += 1
        if isinstance(self.move, Tempering):
            self.draws[:], moved = self.move.draws, self.move.moved
        else:
            self.draws[:], moved = self.state.coords, (self.state.coords[:, 0] != before).sum()
        self.n_moved += float(moved)

    def orderings(self, draws: Array, n_paths: int) -> Array:
        """(draws, trait, step). Past `CONSTANTS.exact_orderings` traits each is from so many paths."""
        likelihood = self.posterior.likelihood
        thetas, n = likelihood.theta(draws), likelihood.n_traits
        if self._sums:
            return self._sums.orderings(thetas)
        paths = (Rates(theta, likelihood.family.rules).sample_paths(n_paths, self.rng) for theta in thetas)
        cells = ((sample * n + np.arange(n)).ravel() for sample in paths)
        return np.array([np.bincount(sample, minlength=n * n).reshape(n, n) for sample in cells]) / n_paths

    @property
    def evaluations(self) -> int:
        """Of the likelihood, or of it and its gradient."""
        if isinstance(self.move, Hamiltonian | Tempering):
            return self._earlier_evaluations + self.move.evaluations
        return self.n_steps * len(self.draws)


class Monitor:
    """A run's past in bounded memory: checkpoints are summed in batches, and when those are many, neighbours merge.

    The first quarter is burn-in, and so are the first `tuning` checkpoints once enough have followed them.
    The walkers of an ensemble share a step size, so the chains compared are the ensembles' means.
    """

    def __init__(self, checkpoint_bytes: int, tuning: int = 0) -> None:
        self.tuning = tuning
        self.capacity = 4 * int(np.clip(_MOST_BYTES / checkpoint_bytes / 4, 4, 64))
        self.size = 1
        self.open = 0
        self.moments: list[Array] = []  # (2, ensembles, L, L): sums of the walkers' mean and mean square
        self.draws: list[Array] = []  # (ensembles, walkers, parameters): the latest of each batch

    def add(self, draws: Array, orderings: Array) -> None:
        """A checkpoint: the walkers' parameters, and their (ensembles, walkers, L, L) ordering matrices."""
        moments = np.array([orderings.mean(axis=1), (orderings**2).mean(axis=1)])
        if self.open:
            self.moments[-1] += moments
            self.draws[-1] = draws
        else:
            self.moments.append(moments)
            self.draws.append(draws)
        self.open = (self.open + 1) % self.size
        if not self.open and len(self.moments) == self.capacity:
            self.moments = [a + b for a, b in zip(self.moments[::2], self.moments[1::2], strict=True)]
            self.draws, self.size = self.draws[1::2], 2 * self.size

    def _kept(self) -> slice:
        whole = max(len(self.moments) - bool(self.open), 1)
        latest = max(whole // 2, whole - max(CONSTANTS.fewest_kept // self.size, 2 * FEWEST_DRAWS))
        return slice(min(max(whole // 4, -(-self.tuning // self.size)), latest), whole)

    @property
    def burn_in(self) -> int:
        """The number of checkpoints that are not kept."""
        return int(self._kept().start * self.size)

    def _draws(self, batches: slice) -> Array:
        return np.concatenate(self.draws[batches]).reshape(-1, self.draws[0].shape[-1])

    def draws_after(self, checkpoints: int) -> Array:
        """Or the latest, if there are not so many."""
        return self._draws(slice(min(checkpoints // self.size, len(self.draws) - 1), None))

    def kept_draws(self) -> Array:
        return self._draws(self._kept())

    def diagnose(self, agreement: float = np.inf) -> Diagnosis:
        """Of the ordering probabilities. Only the disagreement is worked out while it is above `agreement`."""
        means, squares = np.moveaxis(np.array(self.moments[self._kept()]) / self.size, (1, 2), (0, 1))
        means = means.reshape(*means.shape[:2], -1)  # (ensembles, batches, cells)
        if (disagreement := float(gaps(means).max())) > agreement:
            return Diagnosis(np.nan, np.nan, disagreement)
        posterior_variance = squares.mean(axis=(0, 1)).ravel() - means.mean(axis=(0, 1)) ** 2
        return diagnose(means, means.var(axis=(0, 1)), posterior_variance)


class PaperRule:
    """Met when one chain's running mean ordering moves by less than 0.001 between looks. A stuck chain passes."""

    def __init__(self, every: int) -> None:
        self.every, self.n = every, 0
        self.total: Array | float = 0.0
        self.last: Array | float = np.inf

    def met(self, ordering: Array) -> bool:
        self.total, self.n = self.total + ordering, self.n + 1
        if self.n % self.every:
            return False
        previous, self.last = self.last, self.total / self.n
        return bool(np.abs(self.last - previous).max() < CONSTANTS.paper_rule)


class Stops(NamedTuple):
    """When a run ends: as the settings `agreement`, `max_seconds`, `max_iterations` and `stop` say.

    may_give_up: it need not use all its seconds if it cannot converge in them.
    """

    agreement: float
    seconds: float
    steps: float
    at_papers_rule: bool
    may_give_up: bool


class Run:
    """`marks` has the steps, seconds, log-likelihood and disagreement at each look. `begun` is by `perf_counter`."""

    def __init__(self, ensembles: list[Ensemble], stops: Stops, begun: float, temper: Temper) -> None:
        self.ensembles, self.stops, self.begun, self.temper = ensembles, stops, begun, temper
        self.n_chains, self.tempered = sum(len(ensemble.draws) for ensemble in ensembles), False
        tunes, n = isinstance(ensembles[0].move, Hamiltonian), ensembles[0].posterior.likelihood.n_traits
        self.monitor = Monitor(8 * n * n * (self.n_chains + 2 * len(ensembles)), CONSTANTS.tuning_steps if tunes else 0)
        self.thinning = 1 if tunes else CONSTANTS.gaussian_thinning
        self.rule = PaperRule(CONSTANTS.paper_look // (10 if tunes else self.thinning))
        self.rule_met: tuple[int, float] | None = None  # after so many steps and seconds
        self.marks: list[tuple[float, ...]] = []

    @property
    def steps(self) -> int:
        return self.ensembles[0].n_steps

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.begun

    def _advance(self, ensemble: Ensemble) -> Array:
        for _ in range(int(min(self.thinning, self.stops.steps - ensemble.n_steps))):
            ensemble.step()
            if self.seconds > self.stops.seconds:
                break
        return ensemble.orderings(ensemble.draws, 200)

    def _cut_short(self, ordering: Array) -> str:
        """The reason to stop without agreement, if there is one. `ordering` is that of the first walker."""
        if self.rule_met is None and self.rule.met(ordering):
            self.rule_met = self.steps, self.seconds
            if self.stops.at_papers_rule:
                return PAPERS_RULE
        if self.steps == self.stops.steps:
            return "max_iterations"
        if self.seconds > self.stops.seconds:
            return "max_seconds"
        return TOO_SLOW if self.stops.may_give_up and self._is_hopeless() else ""

    def _is_hopeless(self) -> bool:
        """Asked as the tuning ends. Tempering may converge in `tempering_cost` steps, however high R-hat is."""
        affordable = CONSTANTS.hopeless * self.steps * self.stops.seconds / self.seconds
        if not self.steps == self.monitor.tuning == CONSTANTS.tuning_steps or affordable > CONSTANTS.tempering_cost:
            return False
        return self.monitor.diagnose().times_longer(CONSTANTS.r_hat) * (self.steps - self.monitor.burn_in) > affordable

    def _look(self, is_last: bool) -> Diagnosis:
        seconds, diagnosis = self.seconds, self.monitor.diagnose(np.inf if is_last else self.stops.agreement)
        level = np.mean([ensemble.posterior.log_likelihoods(ensemble.draws) for ensemble in self.ensembles])
        self.marks.append((self.steps, seconds, float(level), diagnosis.disagreement))
        return diagnosis

    def _agree(self, diagnosis: Diagnosis) -> bool:
        mixed = diagnosis.r_hat <= CONSTANTS.r_hat and diagnosis.ess >= CONSTANTS.ess
        tuned = self.monitor.burn_in >= self.monitor.tuning
        return mixed and tuned and diagnosis.disagreement <= self.stops.agreement

    def _held_by_modes(self) -> bool:
        """Whether R-hat is far from passing, and further than the disagreement is, which tempering slows down.

        Once it is tempered: whether so much is left to do that starting again costs little.
        """
        diagnosis = self.monitor.diagnose()
        longer = diagnosis.times_longer(CONSTANTS.r_hat)
        to_go = (longer - 1) * (self.steps - self.monitor.burn_in)
        if self.tempered:
            return to_go > 3 * self.steps
        if to_go < CONSTANTS.tempering_cost:
            return False
        return diagnosis.r_hat > CONSTANTS.far_apart or longer * self.stops.agreement**2 > diagnosis.disagreement**2

    def _should_temper(self) -> bool:
        if self.temper == "never" or not self.ensembles[0].can_temper:
            return False
        if self.temper == "always" and not self.tempered:
            return self.steps >= min(_TRIALS[0], self.stops.steps / 2)
        return self.steps in _TRIALS and self._held_by_modes()

    def _temper(self) -> None:
        """Start tempering, or start it afresh. The ensembles share the modes that any has found."""
        draws = self.monitor.draws_after(CONSTANTS.approach_steps)
        marks = landmarks(self.ensembles[0].posterior.likelihood.theta(draws))
        for ensemble in self.ensembles:
            ensemble.temper(marks)
        self.tempered, self.monitor.tuning = True, self.steps + CONSTANTS.tempering_tuning_steps

    def finish(self, threads: int) -> tuple[str, Diagnosis]:
        """Why it stopped, and how well it had mixed."""
        next_look = 1.0
        with progress.phase("Sampling", 1, at_most=True) as phase:
            while True:
                orderings = np.array(parallel.map(self._advance, self.ensembles, threads))
                self.monitor.add(np.array([ensemble.draws for ensemble in self.ensembles]), orderings)
                phase.done = max(self.seconds / self.stops.seconds, self.steps / self.stops.steps)
                if (reason := self._cut_short(orderings[0, 0])) or self.steps >= next_look:
                    diagnosis, next_look = self._look(bool(reason)), self.steps * 1.25
                    if reason := AGREED if self._agree(diagnosis) else reason:
                        return reason, diagnosis
                if self._should_temper():
                    self._temper()

    def details(self) -> dict[str, Any]:
        """The paper runs one chain, so it is charged one chain's share of the time."""
        steps, seconds = self.rule_met or (None, self.seconds)
        return {
            "paper_rule_iteration": steps,
            "paper_rule_seconds": seconds / self.n_chains if self.rule_met else None,
            "paper_rule_met": self.rule_met is not None,
            "chain_seconds": seconds / self.n_chains,
            "tempered": self.tempered,
            "acceptance": sum(ensemble.n_moved for ensemble in self.ensembles) / (self.steps * self.n_chains),
            "evaluations": sum(ensemble.evaluations for ensemble in self.ensembles),
        }
