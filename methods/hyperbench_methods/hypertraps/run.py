"""The loop that runs ensembles until they agree or the budget ends."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, NamedTuple

import numpy as np

from hyperbench import progress
from hyperbench.arrays import Array
from hyperbench_methods.hypertraps import tempering
from hyperbench_methods.hypertraps.ensemble import Ensemble
from hyperbench_methods.hypertraps.monitor import Diagnosis, Monitor, PaperRule
from hyperbench_methods.hypertraps.moves import TUNING_STEPS, Hamiltonian

Temper = Literal["auto", "always", "never"]
AGREED, PAPERS_RULE = "ensembles agree", "the paper's rule"
_R_HAT, _ESS = 1.05, 400
_GAUSSIAN_THINNING, _PAPER_LOOK = 20, 100  # steps between checkpoints, and between looks of the paper's rule
_TRIALS = tuple(150 * 2**k for k in range(20))  # steps, after which tempering may start, or start again
_TEMPERING_COST = 800  # it takes at least about as long as so many plain steps
_LOST = 50  # steps in which the walkers are still on their way to the modes
_FAR_APART = 1.4  # R-hat


class Stops(NamedTuple):
    """When a run ends: as the settings `agreement`, `max_seconds`, `max_iterations` and `stop` say."""

    agreement: float
    seconds: float
    steps: float
    at_papers_rule: bool


class Run:
    """`marks` has the steps, seconds, log-likelihood and disagreement at each look. `begun` is by `perf_counter`."""

    def __init__(self, ensembles: list[Ensemble], stops: Stops, begun: float, temper: Temper) -> None:
        self.ensembles, self.stops, self.begun, self.temper = ensembles, stops, begun, temper
        self.n_chains, self.tempered = sum(len(each.draws) for each in ensembles), False
        tunes, n = isinstance(ensembles[0].move, Hamiltonian), ensembles[0].posterior.likelihood.n_traits
        self.monitor = Monitor(8 * n * n * (self.n_chains + 2 * len(ensembles)), TUNING_STEPS if tunes else 0)
        self.thinning = 1 if tunes else _GAUSSIAN_THINNING
        self.rule = PaperRule(_PAPER_LOOK // (10 if tunes else self.thinning))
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
        return "max_seconds" if self.seconds > self.stops.seconds else ""

    def _look(self, is_last: bool) -> Diagnosis:
        seconds, diagnosis = self.seconds, self.monitor.diagnose(np.inf if is_last else self.stops.agreement)
        level = np.mean([each.posterior.log_likelihoods(each.draws) for each in self.ensembles])
        self.marks.append((self.steps, seconds, float(level), diagnosis.disagreement))
        return diagnosis

    def _agree(self, diagnosis: Diagnosis) -> bool:
        mixed = diagnosis.r_hat <= _R_HAT and diagnosis.ess >= _ESS
        tuned = self.monitor.burn_in >= self.monitor.tuning
        return mixed and tuned and diagnosis.disagreement <= self.stops.agreement

    def _held_by_modes(self) -> bool:
        """Whether R-hat is far from passing, and further than the disagreement is, which tempering slows down.

        Once it is tempered: whether so much is left to do that starting again costs little.
        """
        diagnosis = self.monitor.diagnose()
        longer = (diagnosis.r_hat**2 - 1) / (_R_HAT**2 - 1)  # R-hat² - 1 falls as one over the steps
        to_go = (longer - 1) * (self.steps - self.monitor.burn_in)
        if self.tempered:
            return to_go > 3 * self.steps
        if to_go < _TEMPERING_COST:
            return False
        return diagnosis.r_hat > _FAR_APART or longer * self.stops.agreement**2 > diagnosis.disagreement**2

    def _should_temper(self) -> bool:
        if self.temper == "never" or not self.ensembles[0].can_temper:
            return False
        if self.temper == "always" and not self.tempered:
            return self.steps >= min(_TRIALS[0], self.stops.steps / 2)
        return self.steps in _TRIALS and self._held_by_modes()

    def _temper(self) -> None:
        """Start tempering, or start it afresh. The ensembles share the modes that any has found."""
        draws = self.monitor.draws_after(_LOST)
        marks = tempering.landmarks(self.ensembles[0].posterior.likelihood.theta(draws))
        for each in self.ensembles:
            each.temper(marks)
        self.tempered, self.monitor.tuning = True, self.steps + tempering.TUNING_STEPS

    def finish(self, threads: int) -> tuple[str, Diagnosis]:
        """Why it stopped, and how well it had mixed."""
        next_look = 1.0
        with ThreadPoolExecutor(threads) as pool, progress.phase("Sampling", 1, at_most=True) as phase:
            while True:
                orderings = np.array(list((pool.map if threads > 1 else map)(self._advance, self.ensembles)))
                self.monitor.add(np.array([each.draws for each in self.ensembles]), orderings)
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
            "acceptance": sum(each.n_moved for each in self.ensembles) / (self.steps * self.n_chains),
            "evaluations": sum(each.evaluations for each in self.ensembles),
        }
