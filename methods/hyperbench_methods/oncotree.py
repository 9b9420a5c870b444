"""Oncogenetic trees with false positives and negatives."""

from typing import ClassVar

import numpy as np
import scipy
from pydantic import Field

from hyperbench.arrays import Array
from hyperbench.data.clusters import record_weights
from hyperbench.data.noise import Noise
from hyperbench.data.records import Kind, Records
from hyperbench.observation.networks import TreeOfTraits
from hyperbench.plugins.contracts import Context, Estimate, Method
from hyperbench_methods.conjunctive import conjunctive_dynamics


class _Tree:
    """Each trait hangs from the commoner trait, or the root, that maximises p_ij / (p_j · (p_i + p_j))."""

    def __init__(self, states: Array, counts: Array) -> None:
        with_root = np.c_[states, np.ones(len(states))]
        joint = with_root.T * counts @ with_root / counts.sum()
        self.frequency = p = joint.diagonal()[:-1]
        above = joint.diagonal()[:, None]
        weights = np.where(above > p, joint[:, :-1] / np.maximum(p * (above + p), 1e-300), -1)
        weights[-1] = np.maximum(weights[-1], 0) + 1e-12  # the root wins ties
        self.parents = weights.argmax(axis=0)
        self.together, self.above = joint[self.parents, np.arange(len(p))], above[self.parents, 0]
        self.parents[self.parents == len(p)] = -1
        self.order = np.argsort(-p, kind="stable")

    def weights(self, errors: Array) -> Array:
        """P(trait | its parent) once the errors are allowed for."""
        fp, fn = errors
        both = self.together - fp * (self.frequency + self.above) + fp * fp
        return np.asarray(both / ((self.above - fp) * (1 - fp - fn)))

    def misfit(self, errors: Array) -> float:
        """The squared distance between the traits' frequencies and those that the model implies."""
        weights = self.weights(errors)
        if (weights > 1).any() or (weights < 0).any():
            return float(len(weights))
        true = np.ones(len(weights) + 1)
        for j in self.order:
            true[j] = true[self.parents[j]] * weights[j]
        return float(((errors[0] + (1 - errors.sum()) * true[:-1] - self.frequency) ** 2).sum())

    def error_rates(self) -> Array:
        """Least squares, from the best point of a grid. Of equally good rates, the smallest win."""
        limits = np.array([max(min(self.frequency.min(), 0.5) - 0.001, 0), 0.499])

        def cost(errors: Array) -> float:
            return self.misfit(errors) + 1e-9 * float(errors.sum())

        grid = np.mgrid[0:1:15j, 0:1:15j].reshape(2, -1).T * limits
        optimum = scipy.optimize.minimize(
            cost, min(grid, key=cost), method="Nelder-Mead", bounds=np.c_[[0, 0], limits], tol=1e-7
        )
        return np.asarray(optimum.x)


class Oncotree(Method):
    """An oncogenetic tree: each trait needs one parent, and records have errors."""

    estimate_errors: bool = Field(True, description="fit false-positive and false-negative rates")

    citation: ClassVar[str] = "Szabo & Boucher 2002, Math Biosci 176:219"
    kinds: ClassVar[tuple[Kind, ...]] = ("snapshots",)
    takes_weights: ClassVar[bool] = True

    def takes_any_width(self, records: Records) -> bool:
        return True

    def fit(self, records: Records, context: Context) -> Estimate:
        """Constant traits are left out of the tree and its error rates, and then hang from the root."""
        counts, n = record_weights(records), records.n_traits
        frequency = (counts @ records.states / counts.sum()).clip(max=1)
        varying = np.flatnonzero(np.ptp(records.states, axis=0))
        parents, weights, observed, errors = np.full(n, -1), frequency.copy(), frequency.copy(), np.zeros(2)
        if len(varying):
            tree = _Tree(records.states[:, varying], counts)
            errors = tree.error_rates() if self.estimate_errors else errors
            parents[varying] = np.append(varying, -1)[tree.parents]
            weights[varying], observed[varying] = tree.weights(errors).clip(0, 1), tree.weights(np.zeros(2))
        noise = Noise(float(errors[0]), float(errors[1]))
        dynamics = conjunctive_dynamics(parents[:, None] == np.arange(n), weights)
        return Estimate(
            dynamics.observed(TreeOfTraits(parents, weights, noise)),
            details={
                "false_positive": noise.false_positive,
                "false_negative": noise.false_negative,
                "observed_weights": dict(zip(records.traits, observed.tolist(), strict=True)),
            },
            graph=tuple((int(parents[j]), j, float(weights[j])) for j in range(n)),
        )
