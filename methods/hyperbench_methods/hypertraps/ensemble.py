"""One emcee ensemble on the exact or the sampled likelihood."""

from typing import Any

import emcee
import numpy as np

from hyperbench.arrays import Array
from hyperbench.likelihood.exact import ExactLikelihood
from hyperbench.likelihood.sampled import SampledLikelihood
from hyperbench.models.rates import CubeSums, Rates
from hyperbench_methods.hypertraps.moves import (
    ExactHamiltonian,
    ExactPosterior,
    Hamiltonian,
    PathHamiltonian,
    PathPosterior,
    SampledPosterior,
)
from hyperbench_methods.hypertraps.tempering import Landmarks, Tempering

EXACT_ORDERINGS = 12  # traits; past this a draw's ordering matrix is simulated


class Ensemble:
    """`sigma` is None for the self-tuning move. Only the other uses `n_paths`."""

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
            CubeSums(likelihood.n_traits, likelihood.family.rules) if likelihood.n_traits <= EXACT_ORDERINGS else None
        )
        self.n_steps, self.n_moved, self._earlier_evaluations = 0, 0.0, 0
        self.draws = start.copy()
        self._begin(start)

    def _begin(self, start: Array) -> None:
        sampler = emcee.EnsembleSampler(*start.shape, self.posterior, moves=self.move, vectorize=True)
        # emcee takes a seed only in this form.
        self.state = emcee.State(start, random_state=np.random.RandomState(self.rng.integers(2**32)).get_state())
        self._steps = sampler.sample(self.state, iterations=None, store=False, skip_initial_state_check=True)

    @property
    def can_temper(self) -> bool:
        return self._plain is not None and self._plain.metric is not None

    def temper(self, landmarks: Landmarks) -> None:
        """From now on only the first walker samples the posterior. The others carry it between the modes."""
        assert self._plain is not None
        self._earlier_evaluations = self.evaluations
        self.move = Tempering(self._plain, self.state.coords, landmarks, self.rng)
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
        """(draws, trait, step). Past `EXACT_ORDERINGS` traits each is from so many paths."""
        likelihood = self.posterior.likelihood
        thetas, n = likelihood.theta(draws), likelihood.n_traits
        if self._sums:
            return self._sums.orderings(thetas)
        paths = (Rates(theta, likelihood.family.rules).sample_paths(n_paths, self.rng) for theta in thetas)
        cells = ((each * n + np.arange(n)).ravel() for each in paths)
        return np.array([np.bincount(each, minlength=n * n).reshape(n, n) for each in cells]) / n_paths

    @property
    def evaluations(self) -> int:
        """Of the likelihood, or of it and its gradient."""
        if isinstance(self.move, Hamiltonian | Tempering):
            return self._earlier_evaluations + self.move.evaluations
        return self.n_steps * len(self.draws)
