"""One emcee ensemble on the exact or the sampled likelihood."""

from collections.abc import Callable
from typing import Any

import emcee
import numpy as np

from hyperbench.arrays import Array
from hyperbench.cube import lanes
from hyperbench.cube.rates import Rates, sampled_log_reach
from hyperbench.cube.rules import Rules
from hyperbench.data.records import Records
from hyperbench_methods.hypertraps.histories import Histories
from hyperbench_methods.hypertraps.moves import BOUND, Exact, ExactHamiltonian, Hamiltonian, PathHamiltonian
from hyperbench_methods.l2 import L2Model

EXACT_ORDERINGS = 12  # traits; past this a draw's ordering matrix is simulated


def draw_orderings(thetas: Array, rules: Rules | None, n_paths: int, rng: np.random.Generator) -> Array:
    """(draws, trait, step): the ordering matrix of each θ."""
    n = thetas.shape[-1]
    if n <= EXACT_ORDERINGS:
        return Rates(thetas, rules).draw_orderings()
    cells = (Rates(theta, rules).sample_paths(n_paths, rng) * n + np.arange(n) for theta in thetas)
    return np.array([np.bincount(each.ravel(), minlength=n * n).reshape(n, n) for each in cells]) / n_paths


class Sampled:
    """The paper's estimate of the log posterior. Every record has its own paths, so it is unbiased."""

    def __init__(self, records: Records, n_paths: int, rng: np.random.Generator) -> None:
        starts, ends = records.starts(), records.states == 1
        order = np.lexsort(np.packbits(np.c_[starts, ends], axis=1).T)  # whatever the order of the rows
        self.rows, self.n_paths, self.rng = (starts[order], ends[order]), n_paths, rng

    def log_likelihoods(self, x: Array, n_paths: int = 4) -> Array:
        n = self.rows[0].shape[1]
        return np.array([sampled_log_reach(each.reshape(n, n), *self.rows, n_paths, self.rng).sum() for each in x])

    def __call__(self, x: Array) -> Array:
        inside, density = (np.abs(x) <= BOUND).all(axis=1), np.full(len(x), -np.inf)
        density[inside] = self.log_likelihoods(x[inside], self.n_paths)
        return density


class Ensemble:
    """`model` is None for the sampled likelihood, and `sigma` is None for the self-tuning move."""

    def __init__(self, records: Records, model: L2Model | None, n_paths: int, sigma: float | None, seed: int) -> None:
        self.rng = rng = np.random.default_rng(seed)
        self.posterior = Exact(model) if model else Sampled(records, n_paths, rng)
        walkers = lanes.WIDTH if model else 1
        # Dispersed, so that agreement means something, but not so far that wide data overflows a rate.
        start = rng.uniform(-1, 1, (walkers, model.size if model else records.n_traits**2)) * min(
            2, 20 / records.n_traits
        )
        density: Callable[[Array], Array] = self.posterior
        self.move: Any
        if sigma is not None:
            self.move = emcee.moves.GaussianMove(sigma**2)
        elif isinstance(self.posterior, Exact):
            self.move = ExactHamiltonian(self.posterior)
        else:
            self.move, density = (
                PathHamiltonian([Histories(*self.posterior.rows, n_paths, rng)]),
                lambda x: np.zeros(len(x)),
            )
        sampler = emcee.EnsembleSampler(*start.shape, density, moves=self.move, vectorize=True)
        # emcee takes a seed only in this form.
        self.state = emcee.State(start, random_state=np.random.RandomState(seed % 2**32).get_state())
        self._steps = sampler.sample(self.state, iterations=None, store=False, skip_initial_state_check=True)
        self.n_steps = self.n_moved = 0

    def step(self) -> None:
        before = self.state.coords[:, 0].copy()
        self.state = next(self._steps)
        self.n_steps += 1
        self.n_moved += int(np.count_nonzero(self.state.coords[:, 0] != before))

    @property
    def evaluations(self) -> int:
        """Of the likelihood, or of it and its gradient."""
        return self.move.evaluations if isinstance(self.move, Hamiltonian) else self.n_steps * len(self.state.coords)
