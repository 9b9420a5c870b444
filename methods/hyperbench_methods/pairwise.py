"""The L² model by penalised maximum likelihood, with and without influences between traits."""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

import numpy as np
from pydantic import Field

from hyperbench.arrays import Array
from hyperbench.cube.rates import Rates
from hyperbench.data.records import Records
from hyperbench.errors import TooLarge
from hyperbench.plugins.contracts import Context, Estimate
from hyperbench_methods import tuning
from hyperbench_methods.hidden import HiddenMethod
from hyperbench_methods.l2 import L2Model

PENALTIES = (100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01)
_BASE_RATE_PENALTY = 0.04  # a standard deviation of 5: it only keeps a never-seen trait's rate finite


def _ridge(influences: Array) -> tuple[float, Array]:
    return float((influences**2).sum() / 2), influences


def _sparse(influences: Array) -> tuple[float, Array]:
    """A rounded lasso on each pair of traits, which charges less for a mutual influence than a one-way one."""
    mutual, one_way = (influences + influences.T) / 2, (influences - influences.T) / 2
    size = np.sqrt(mutual**2 + 2 * one_way**2 + 0.09)
    return float((size - 0.3).sum()), (mutual + 2 * one_way) / size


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
        sparse: bool = False,
    ) -> tuning.Minimum:
        """A fit with a recorder is a final one, and is run to full precision."""
        model, n = self.model, self.model.n_traits
        off_diagonal = 1 - np.eye(n)
        precision = np.zeros(model.size)
        precision[: n * n] = np.where(off_diagonal, penalty, _BASE_RATE_PENALTY).ravel()
        free, total = np.isfinite(precision), max(weights.sum(), 1)
        x, weight, shape = np.zeros(model.size), penalty if free.all() else 0, _sparse if sparse else _ridge
        # In these units the curvature is about the same in every direction.
        units = 1 / np.sqrt(1 + precision[free] * 20 / total)
        gradient, values, theta = self.work[-2][:-1], self.work[-1], model.theta(x)

        def objective(scaled: Array) -> tuple[float, Array]:
            x[free] = scaled * units
            model.evaluate(x, weights, self.work)
            influences = theta * off_diagonal
            (cost, slope), (base_cost, base_slope) = shape(influences), _ridge(theta - influences)
            gradient[: n * n] -= (weight * slope + _BASE_RATE_PENALTY * base_slope).ravel()
            value = float(weight * cost + _BASE_RATE_PENALTY * base_cost - values.sum()) / total
            if recorder:
                recorder.note(value, values[0])
            return value, gradient[free] * units / -total

        first, bound = (x if start is None else start)[free] / units, tuning.BOUND / units
        found = tuning.minimise(objective, first, -bound, bound, self.max_iterations, recorder is not None)
        x[free] = found.x * units
        return replace(found, x=x)

    def choose(self, parts: list[tuple[Array, Array]], log_prior: Callable[[float], float] = lambda _: 0.0) -> float:
        return tuning.choose_penalty(
            PENALTIES,
            parts,
            lambda weights, each, start: self.fit(weights, each, start).x,
            lambda x: self.model.likelihoods(x, self.work),
            log_prior,
        )


class RidgeMethod(HiddenMethod):
    max_iterations: int = Field(2000, ge=1, description="stop here, as not converged")
    max_edges: float = Field(5e6, gt=0, description="refuse data that needs more edges than this")

    def ridge(self, records: Records) -> tuple[Ridge, Rates]:
        trellis, base = self.compile(records)
        n_rates = records.n_traits * (trellis.lattice.n_states + 10 * records.n_traits)
        if n_rates > 2 * self.max_edges:
            cost = f"its rates would cost as much as {n_rates / 2:.3g} edges"
            raise TooLarge(f"{cost}, past its limit of {self.max_edges:.3g}; hyperhmm has no rates, and may fit")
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

    penalty: float | None = Field(None, ge=0, description="ridge on the influences; by default cross-validated")
    folds: int = Field(5, ge=2, le=100, description="of the cross-validation inside the training data")

    citation: ClassVar[str] = "Johnston & Williams 2016, Cell Syst 2:101"

    def fit(self, records: Records, context: Context) -> Estimate:
        recorder = tuning.Recorder()
        ridge, base = self.ridge(records)
        penalty = self.penalty
        if penalty is None:
            penalty = ridge.choose(tuning.splits(records, ridge.model.trellis, self.folds, context.seed))
        return self.estimate(ridge, base, penalty, recorder)


def fit_at_estimated_errors(method: HiddenMethod, records: Records, context: Context) -> Estimate:
    """Estimate the error rates under the pairwise model, and fit the method with them held fixed.

    A free hypercube cannot estimate them itself: it explains any error as well by a rare path.
    """
    pairwise = Pairwise.model_validate({"estimate_errors": True, "constraints": method.constraints}).fit(
        records, context
    )
    rates = {name: pairwise.details[name] for name in ("false_positive", "false_negative")} | {"estimate_errors": False}
    estimate = method.model_copy(update=rates).fit(records, context)
    return replace(estimate, chosen=estimate.chosen | rates)
