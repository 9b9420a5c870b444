"""Mutual hazard networks: the L² rates in continuous time, observed at an Exp(1) moment."""

from functools import partial
from typing import ClassVar

import numpy as np
from pydantic import Field

from hyperbench.arrays import Array
from hyperbench.cube.likelihood import given_count
from hyperbench.cube.rates import Rates
from hyperbench.cube.trellis import compile_records
from hyperbench.data.records import Kind, Records
from hyperbench.plugins.contracts import Context, Estimate, Method
from hyperbench_methods import tuning
from hyperbench_methods.l2 import L2Model

# Times 1 / sqrt(n): the size of a score's noise, which is what a lasso has to hold back.
_PENALTIES = (0.8, 0.4, 0.2, 0.1, 0.05, 0.025, 0.0125, 0.006, 0.003)
_ROUNDING = 1e-5


def hazard_model(records: Records, most_edges: float = np.inf) -> L2Model:
    # Here the full state is as informative as any other.
    whole_cube = bool(records.states.all(axis=1).any())
    return L2Model(compile_records(records, whole_cube=whole_cube, most_edges=most_edges), stop=True)


def _log_probability(theta: Array, traits: tuple[str, ...], states: Array) -> Array:
    model = hazard_model(Records(traits, states))
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(model.likelihoods(theta.ravel(), model.workspace()))[model.trellis.terms])


def _sample(theta: Array, n: int, rng: np.random.Generator) -> Array:
    paths, states = Rates(theta).sample_paths(n, rng), np.zeros((n, len(theta)), np.bool_)
    alive = np.arange(n)
    for step in range(len(theta)):
        total = (np.exp(theta.diagonal() + states[alive] @ theta) * ~states[alive]).sum(axis=1)
        alive = alive[rng.random(len(alive)) * (1 + total) > 1]
        states[alive, paths[alive, step]] = True
    return states


class MHN(Method):
    """A mutual hazard network, with a lasso on the influences."""

    penalty: float | None = Field(None, ge=0, description="λ, on the mean log-likelihood; by default cross-validated")
    folds: int = Field(5, ge=2, le=100, description="of the cross-validation inside the training data")
    max_iterations: int = Field(5000, ge=1, description="stop here, as not converged")
    max_edges: float = Field(5e6, gt=0, description="refuse data that needs more edges than this")

    citation: ClassVar[str] = "Schill et al. 2020, Bioinformatics 36:241"
    kinds: ClassVar[tuple[Kind, ...]] = ("snapshots",)

    def fit(self, records: Records, context: Context) -> Estimate:
        recorder = tuning.Recorder()
        model, n = hazard_model(records, self.max_edges), records.n_traits
        work, influences = model.workspace(), ~np.eye(n, dtype=np.bool_).ravel()
        # θ = up - down with both at least 0 makes the lasso smooth. Base rates use `up` alone, unbounded.
        lower = np.r_[np.where(influences, 0, -tuning.BOUND), np.zeros(n * n)]
        upper = np.r_[np.full(n * n, tuning.BOUND), influences * tuning.BOUND]
        present = np.zeros((len(model.trellis.ends), n))
        present[model.trellis.terms] = records.states

        def theta(z: Array) -> Array:
            return np.asarray(z[: n * n] - z[n * n :])

        def optimise(weights: Array, penalty: float, start: Array | None, exact: bool = False) -> tuning.Minimum:
            shares, cost = weights / weights.sum(), np.tile(influences * penalty, 2)

            def objective(z: Array) -> tuple[float, Array]:
                model.evaluate(theta(z), shares, work)
                value, slope = float(cost @ z - work[-1][0]), work[-2][:-1]
                if exact:
                    recorder.note(value, work[-1][0] * records.n_records)
                return value, cost + np.concatenate([-slope, slope])

            if start is None:
                x = approach(shares, penalty)
                start = np.r_[np.where(influences, x.clip(0), x), influences * (-x).clip(0)]
            return tuning.minimise(objective, start, lower, upper, self.max_iterations, exact)

        def approach(shares: Array, penalty: float) -> Array:
            """The authors' route: from the fit with no influences, on a rounded |θ|.

            The objective has several minima, and this leads to the one that their program reports.
            """

            def rounded(x: Array) -> tuple[float, Array]:
                model.evaluate(x.clip(-tuning.BOUND, tuning.BOUND), shares, work)
                size = np.sqrt(x * x + _ROUNDING)
                return penalty * float(influences @ size) - work[-1][0], penalty * influences * x / size - work[-2][:-1]

            frequency = np.clip(shares @ present, 1e-6, 1 - 1e-6)
            odds, free = np.diag(np.log(frequency / (1 - frequency))).ravel(), np.full(n * n, np.inf)
            return tuning.minimise(rounded, odds, -free, free, self.max_iterations, False).x.clip(
                -tuning.BOUND, tuning.BOUND
            )

        penalty = self.penalty
        if penalty is None:
            penalty = tuning.choose_penalty(
                [each / records.n_records**0.5 for each in _PENALTIES],
                tuning.splits(records, model.trellis, self.folds, context.seed),
                lambda weights, each, start: optimise(weights, each, start).x,
                lambda z: model.likelihoods(theta(z), work),
            )
        found = optimise(model.trellis.weights(), penalty, None, exact=True)
        fitted = theta(found.x).reshape(n, n)
        return Estimate(
            Rates(fitted),
            found.converged,
            found.reason,
            found.iterations,
            trace={name.replace("log_", "own_log_"): values for name, values in recorder.columns().items()},
            details={"penalty": penalty, "objective": found.value},
            chosen={"penalty": penalty},
            influence=fitted,
            graph=tuple((int(i), int(j), float(fitted[i, j])) for i, j in np.argwhere(np.abs(fitted) > 0.05) if i != j),
            snapshot_score=given_count(partial(_log_probability, fitted, records.traits), partial(_sample, fitted), n),
        )
