"""Bayesian model averaging: several fitted models become one mixture, whose intervals keep the doubt between them.

Cross-validated scores stand in for marginal likelihoods. That is pseudo-BMA, in the terms of Yao, Vehtari, Simpson &
Gelman 2018, Bayesian Anal 13:917.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np
import scipy

from hyperbench import parallel, progress
from hyperbench.arrays import Array
from hyperbench.inference.posterior import DRAW_TOLERANCE, SOURCE, Posterior, as_draws
from hyperbench.kernels.lanes import WIDTH
from hyperbench.models.mixture import Mixture
from hyperbench.plugins.contracts import Draws

DEAR_PASS = 2e4  # the cost of a likelihood from which its passes take longer than the Python around them
_DRAWS_AT_ONCE = 6 * WIDTH  # of such a likelihood, on one thread


def model_weights(held_out: Array, log_priors: Array, temperature: float = 1.0) -> Array:
    """Weights in proportion to prior × exp(held-out log-likelihood / temperature), which sum to 1."""
    return np.asarray(scipy.special.softmax(held_out / temperature + log_priors))


def without_negligible(weights: Array, least: float) -> Array:
    """With those below `least` set to 0, and the others rescaled."""
    kept = np.where(weights >= least, weights, 0)
    return np.asarray(kept / kept.sum())


@dataclass(frozen=True, eq=False)
class Mode:
    """The MAP estimate x under `posterior.priors[prior]`."""

    posterior: Posterior
    prior: int
    x: Array


class _Batch(NamedTuple):
    """Draws that run side by side. The arrays are those of `Posterior.modes`."""

    posterior: Posterior
    starts: Array
    which: Array
    weights: Array
    shifts: Array

    def draws(self) -> Draws:
        """A preconditioner for their own prior, and not the first, halves their passes, if they can pay for it."""
        posterior, likelihood, middle = self.posterior, self.posterior.likelihood, len(self.starts) // 2
        if self.which[middle] and likelihood.cost >= DEAR_PASS and WIDTH * len(self.starts) >= likelihood.size:
            posterior = posterior.preconditioned_at(self.starts[middle], self.which[middle])
        points = posterior.modes(self.starts, DRAW_TOLERANCE, self.which, self.weights, self.shifts).x
        return as_draws(likelihood, points)


@dataclass(frozen=True, eq=False)
class ModelAverage:
    """Modes of L² models, with a weight for each. The draws of neighbours that share a posterior run side by side."""

    modes: Sequence[Mode]
    weights: Array

    def mixture(self) -> Mixture:
        return Mixture([mode.posterior.likelihood.model(mode.x) for mode in self.modes], self.weights)

    def influence(self) -> Array:
        """The weighted mean of their L² matrices."""
        matrices = np.array([mode.posterior.likelihood.influence(mode.x) for mode in self.modes])
        return np.tensordot(self.weights, matrices, 1)

    def draws(self, n: int, seed: int, prior_inflation: float = 1.0) -> Draws:
        """By the weighted Bayesian bootstrap. Systematic sampling gives each mode its share of the n."""
        rng = np.random.default_rng(seed)
        picked = [self.modes[k] for k in np.searchsorted(self.weights.cumsum(), (np.arange(n) + 0.5) / n)]
        batches: list[_Batch] = []
        for _, group in groupby(picked, lambda mode: id(mode.posterior)):
            modes = list(group)
            posterior, starts = modes[0].posterior, np.array([mode.x for mode in modes])
            problems = (
                starts,
                np.array([mode.prior for mode in modes]),
                *posterior.perturbations(len(modes), rng, prior_inflation),
            )
            size = _DRAWS_AT_ONCE if posterior.likelihood.cost >= DEAR_PASS else n
            batches += [
                _Batch(posterior, *(rows[at : at + size] for rows in problems)) for at in range(0, len(modes), size)
            ]

        def refit(batch: _Batch) -> Draws:
            draws = batch.draws()
            step(len(batch.starts))
            return draws

        with progress.phase("Drawing the intervals", n) as step:
            parts = parallel.map(refit, batches[::-1])[::-1]  # the larger models come last, and take longest
        influences = np.concatenate([np.asarray(part.influences) for part in parts])
        return Draws([model for part in parts for model in part.models], SOURCE, influences)
