"""The L² model by penalised maximum likelihood, with and without influences between traits."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from hyperbench.arrays import Array
from hyperbench.cube.rates import Rates
from hyperbench.data.records import Records
from hyperbench.plugins.contracts import Context, Estimate
from hyperbench_methods import tuning
from hyperbench_methods.hidden import HiddenMethod
from hyperbench_methods.l2 import L2Model

PENALTIES = (100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01)
_BASE_RATE_PENALTY = 0.04  # a standard deviation of 5: it only keeps a never-seen trait's rate finite


class Ridge:
    """Minimises -LL + penalty / 2 · Σ θ[i, j]² over i ≠ j. An infinite penalty leaves only base rates."""

    def __init__(self, model: L2Model, max_iterations: int) -> None:
        self.model, self.max_iterations, self.work = model, max_iterations, model.workspace()

    def fit(
        self,
        weights: Array,
        penalty: float,
        start: Array | None = None,
        recorder: tuning.Recorder | None = None,
    ) -> tuning.Minimum:
        model, n = self.model, self.model.n_traits
        precision = np.zeros(model.size)
        precision[: n * n] = np.where(np.eye(n), _BASE_RATE_PENALTY, penalty).ravel()
        free = np.isfinite(precision)
        x, precision, total = np.zeros(model.size), precision[free], max(weights.sum(), 1)
        # In these units the curvature is about the same in every direction.
        units = 1 / np.sqrt(1 + precision * 20 / total)
        gradient, values = self.work[-2][:-1], self.work[-1]

        def objective(scaled: Array) -> tuple[float, Array]:
            x[free] = point = scaled * units
            model.evaluate(x, weights, self.work)
            value = float(precision @ point**2 / 2 - values.sum()) / total
            if recorder:
                recorder.note(value, values[0])
            return value, (precision * point - gradient[free]) * units / total

        first, bound = (x if start is None else start)[free] / units, tuning.BOUND / units
        found = tuning.minimise(objective, first, -bound, bound, self.max_iterations, recorder is not None)
        x[free] = found.x * units
        return tuning.Minimum(x, found.value, found.iterations, found.converged, found.reason)

    def choose(self, penalty: float | None, parts: list[tuple[Array, Array]]) -> tuple[float, list[Array]]:
        """The given or the best penalty, and each fold's parameters at it."""
        return tuning.choose_penalty(
            PENALTIES if penalty is None else (penalty,),
            parts,
            lambda weights, each, start: self.fit(weights, each, start).x,
            lambda x: self.model.likelihoods(x, self.work),
        )


class RidgeMethod(HiddenMethod):
    max_iterations: int = Field(2000, ge=1, description="stop here, as not converged")
    max_edges: float = Field(5e6, gt=0, description="refuse data that needs more edges than this")

    def ridge(self, records: Records) -> tuple[Ridge, Rates]:
        trellis, base = self.compile(records)
        return Ridge(L2Model(trellis, base.rules), self.max_iterations), base

    def estimate(self, ridge: Ridge, base: Rates, penalty: float, recorder: tuning.Recorder) -> Estimate:
        model, weights = ridge.model, ridge.model.trellis.weights()
        found = ridge.fit(weights, penalty, recorder=recorder)
        theta, bases = model.theta(found.x), model.bases(found.x)
        chosen = {"penalty": penalty} if np.isfinite(penalty) else {}
        return Estimate(
            Rates(theta, base.rules),
            found.converged,
            found.reason,
            found.iterations,
            tuning.score(weights, model.likelihoods(found.x, ridge.work)),
            recorder.columns(),
            chosen | self.error_details(bases),
            chosen,
            bases if model.trellis.hidden else None,
            influence=theta,
        )


class Independent(RidgeMethod):
    """Each trait has one rate, whatever came before."""

    def fit(self, records: Records, context: Context) -> Estimate:
        recorder = tuning.Recorder()
        return self.estimate(*self.ridge(records), np.inf, recorder)


class Pairwise(RidgeMethod):
    """The L² model at its ridge-penalised maximum, with the penalty cross-validated."""

    penalty: float | None = Field(
        None, ge=0, description="ridge on the influences; by default cross-validated"
    )
    folds: int = Field(5, ge=2, le=100, description="of the cross-validation inside the training data")

    citation: ClassVar[str] = "Johnston & Williams 2016, Cell Syst 2:101"

    def fit(self, records: Records, context: Context) -> Estimate:
        recorder = tuning.Recorder()
        ridge, base = self.ridge(records)
        penalty = self.penalty
        if penalty is None:
            penalty = ridge.choose(
                None, tuning.splits(records, ridge.model.trellis, self.folds, context.seed)
            )[0]
        return self.estimate(ridge, base, penalty, recorder)
