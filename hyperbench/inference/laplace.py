"""The Hessian of a log-likelihood, and the Laplace approximation (Tierney & Kadane 1986, J Am Stat Assoc 81:82)."""

import numpy as np
import scipy

from hyperbench import progress
from hyperbench.arrays import Array
from hyperbench.inference.priors import MultivariateNormalPrior
from hyperbench.likelihood.base import Likelihood

_STEP = 1e-4  # of the finite differences
_POINTS_AT_ONCE = 16  # two SIMD passes


def observed_information(likelihood: Likelihood, x: Array) -> Array:
    """Minus the (size, size) Hessian of the log-likelihood, by forward differences of its gradient.

    x: a point, or a stack of points over which the result is averaged. Each costs size + 1 evaluations.
    """
    points, size = np.atleast_2d(x), likelihood.size
    tiled = np.tile(likelihood.weights(), (_POINTS_AT_ONCE, 1))
    moves = np.repeat(np.vstack([np.zeros(size), _STEP * np.eye(size)]), len(points), axis=0)
    moved = moves + np.tile(points, (size + 1, 1))
    gradients = np.empty(moved.shape)
    with progress.phase("Working out the curvature", len(moved)) as step:
        for first in range(0, len(moved), _POINTS_AT_ONCE):
            batch = moved[first : first + _POINTS_AT_ONCE]
            gradients[first : first + len(batch)] = likelihood.evaluate_rows(batch, tiled[: len(batch)])[1]
            step(len(batch))
    means = gradients.reshape(size + 1, len(points), size).mean(axis=1)
    differences = np.nan_to_num((means[0] - means[1:]) / _STEP)
    return np.asarray((differences + differences.T) / 2)


def without_negative_curvature(information: Array) -> Array:
    """The nearest positive semi-definite matrix: wherever the log-likelihood curves upward, it is taken as flat."""
    eigenvalues, eigenvectors = np.linalg.eigh(information)
    return np.asarray(eigenvectors * eigenvalues.clip(0) @ eigenvectors.T)


class LaplaceApproximation:
    """The normal posterior that there would be if the log-likelihood were quadratic about x.

    x need not be the mode, so one Hessian serves many priors.
    gradient, information: the log-likelihood's gradient at x, and minus its Hessian there.

    `mean` is the posterior's. `log_evidence` is the log marginal likelihood, less the log-likelihood at x.
    """

    def __init__(self, x: Array, gradient: Array, information: Array, prior: MultivariateNormalPrior) -> None:
        self._factor = scipy.linalg.cholesky(information + prior.precision)
        shrinkage = prior.precision @ (x - prior.centre)
        newton_step = scipy.linalg.cho_solve((self._factor, False), gradient - shrinkage)
        self.mean: Array = x + newton_step
        height = newton_step @ (gradient - shrinkage) - shrinkage @ (x - prior.centre)
        log_determinants = np.linalg.slogdet(prior.precision)[1] - 2 * np.log(self._factor.diagonal()).sum()
        self.log_evidence = float(height + log_determinants) / 2

    def draw(self, rng: np.random.Generator) -> Array:
        return np.asarray(self.mean + scipy.linalg.solve_triangular(self._factor, rng.normal(size=len(self.mean))))
