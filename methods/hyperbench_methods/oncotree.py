"""Oncogenetic trees with false positives and negatives."""

from functools import partial
from typing import ClassVar

import numpy as np
from pydantic import Field
from scipy.optimize import minimize

from hyperbench.arrays import Array
from hyperbench.cube.likelihood import given_count
from hyperbench.data.records import Kind, Records
from hyperbench.plugins.contracts import Context, Estimate, Method
from hyperbench_methods.conjunctive import conjunctive_dynamics


class _Tree:
    """Each trait hangs from the commoner trait, or the root, that maximises p_ij / (p_j · (p_i + p_j))."""

    def __init__(self, states: Array) -> None:
        with_root = np.c_[states, np.ones(len(states))]
        joint = with_root.T @ with_root / len(states)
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
        found = minimize(cost, min(grid, key=cost), method="Nelder-Mead", bounds=np.c_[[0, 0], limits], tol=1e-7)
        return np.asarray(found.x)

    def log_probability(self, weights: Array, errors: Array, states: Array) -> Array:
        """From the leaves up: each subtree's likelihood when its top trait is there, and when it is not."""
        fp, fn = errors
        with np.errstate(divide="ignore"):
            there = np.c_[np.log(np.where(states, 1 - fn, fn)), np.zeros(len(states))]
            absent = np.c_[np.log(np.where(states, fp, 1 - fp)), np.zeros(len(states))]
            for j in self.order[::-1]:
                chance = np.log([weights[j], 1 - weights[j]])
                there[:, self.parents[j]] += np.logaddexp(there[:, j] + chance[0], absent[:, j] + chance[1])
                absent[:, self.parents[j]] += absent[:, j]
        return np.asarray(there[:, -1])

    def sample(self, weights: Array, errors: Array, n: int, rng: np.random.Generator) -> Array:
        true = np.ones((n, len(weights) + 1), np.bool_)
        for j in self.order:
            true[:, j] = true[:, self.parents[j]] & (rng.random(n) < weights[j])
        return np.asarray(true[:, :-1] ^ (rng.random((n, len(weights))) < np.where(true[:, :-1], errors[1], errors[0])))


class Oncotree(Method):
    """An oncogenetic tree: each trait needs one parent, and records have errors."""

    estimate_errors: bool = Field(True, description="fit false-positive and false-negative rates")

    citation: ClassVar[str] = "Szabo & Boucher 2002, Math Biosci 176:219"
    kinds: ClassVar[tuple[Kind, ...]] = ("snapshots",)

    def fit(self, records: Records, context: Context) -> Estimate:
        tree, n = _Tree(records.states), records.n_traits
        errors = tree.error_rates() if self.estimate_errors else np.zeros(2)
        weights = tree.weights(errors).clip(0, 1)
        details = {
            "false_positive": float(errors[0]),
            "false_negative": float(errors[1]),
            "observed_weights": dict(zip(records.traits, tree.weights(np.zeros(2)).tolist(), strict=True)),
        }
        return Estimate(
            conjunctive_dynamics(tree.parents[:, None] == np.arange(n), weights),
            details=details,
            graph=tuple((int(tree.parents[j]), j, float(weights[j])) for j in range(n)),
            snapshot_score=given_count(
                partial(tree.log_probability, weights, errors), partial(tree.sample, weights, errors), n
            ),
        )
