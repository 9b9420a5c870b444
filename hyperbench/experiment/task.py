"""One run, as it is sent to a worker, and the work that the worker does."""

import io
import os
import pickle
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hyperbench import machine, memory
from hyperbench.arrays import Array, prefixed
from hyperbench.data.clusters import merged, record_weights
from hyperbench.data.records import Records
from hyperbench.errors import Refusal
from hyperbench.experiment import keys
from hyperbench.experiment.keys import code_digest
from hyperbench.experiment.order_scores import (
    fold_predictions,
    has_observed_orders,
    joined_predictions,
    sees_orders,
    supported_by_setting,
)
from hyperbench.fitting.run import fit_method, warm_up
from hyperbench.inference.cross_validation import FoldScores, experiment_folds, joined, score_fold
from hyperbench.io.archive import plain
from hyperbench.metrics import score_all
from hyperbench.models.dynamics import Dynamics, Matrix
from hyperbench.models.storage import from_arrays, to_arrays
from hyperbench.plugins import registry
from hyperbench.plugins.contracts import Method
from hyperbench.plugins.metric import Subject
from hyperbench.results.fit import Fit
from hyperbench.results.orders import in_place_of_replicates, orders_of

SMALLER_TIMED_OUT = "a smaller size"  # how the reason for such a skip begins
LEFT_OUT = "left out to keep to the time limit"
_STORED_DYNAMICS_BYTES, _STORED_REPLICATES_BYTES = 20e6, 5e6
_OPEN = 0.01  # coverage counts the probabilities that are at least this far from 0 and 1


class Allowance(NamedTuple):
    """Seconds for all of a run: without its start and compilation, and with them."""

    working: float = np.inf
    whole: float = np.inf


@dataclass(frozen=True)
class Task:
    """It holds all that the run needs, so a worker shares no files with the runner.

    `instance` is the pickled method, if it was given as an object. Otherwise `method` and `settings` make it.
    `metrics` are used only on a fit that is too large to store, and so are no part of the run's key.
    `only_fold` leaves out the fit and the other folds, and `folds_apart` all the folds. `add_held_out` joins them.
    """

    method: str
    settings: dict[str, Any]
    records: Records
    truth: dict[str, Array] | None
    seed: int
    folds: int | None
    metrics: tuple[str, ...]
    plugins: registry.LocalFiles
    code: str
    timeout_seconds: float
    memory_mb: float | None
    instance: bytes | None = None
    warm_up_settings: bool = False
    allowance: Allowance = Allowance()  # noqa: RUF009 (immutable)
    only_fold: int | None = None
    folds_apart: bool = False

    def fold(self) -> Array:
        """Of each record, or each tip."""
        return experiment_folds(self.records, self.folds or 1, self.seed)

    def fold_numbers(self) -> list[int]:
        """Empty if there is nothing to hold out."""
        numbers = np.unique(self.fold()).tolist() if self.folds else []
        return numbers if len(numbers) > 1 else []


@dataclass
class Result:
    """`values` is JSON, with at least `status` and `reason`."""

    values: dict[str, Any]
    arrays: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def without_fit(cls, status: str, reason: object, **more: Any) -> "Result":
        return cls({"status": status, "reason": str(reason), **more})

    @classmethod
    def left_out(cls, seconds: float) -> "Result":
        """After so many seconds of work."""
        return cls.without_fit("skipped", LEFT_OUT + (f", after {seconds:.0f} s" if seconds >= 1 else ""))

    @classmethod
    def of_error(cls, error: BaseException) -> "Result":
        text = "".join(traceback.format_exception(error))
        return cls.without_fit("failed", f"{type(error).__name__}: {error}", traceback=text)


def subject_of(values: Mapping[str, Any], arrays: Mapping[str, Array], dynamics: Dynamics | None) -> Subject:
    """A finished run as metrics see it, from its result's two parts."""
    return Subject(
        Matrix(arrays["matrices.ordering"], values["fit"]["monte_carlo_error"]),
        Matrix(arrays["matrices.precedence"], values["precedence_error"]),
        dynamics,
        arrays.get("matrices.influence"),
        [(parent, child, weight) for parent, child, weight in values["fit"]["graph"]] or None,
        arrays.get("order_in_carriers"),
    )


def _pack_replicates(replicates: tuple[Dynamics, ...]) -> Array:
    """As one array, since only `load` wants them, and hundreds of small arrays would slow every report."""
    buffer = io.BytesIO()
    members: dict[str, Any] = to_arrays(list(replicates), "replicates")
    np.savez_compressed(buffer, allow_pickle=False, **members)
    return np.frombuffer(buffer.getbuffer(), np.uint8)


def unpack_replicates(arrays: Mapping[str, Array]) -> tuple[Dynamics, ...]:
    if "replicates" not in arrays:
        return ()
    return tuple(from_arrays(dict(np.load(io.BytesIO(arrays["replicates"].tobytes()))), "replicates"))


def perform(task: Task, announce: Callable[[str], None]) -> Result:
    if task.memory_mb:
        os.environ[memory.LIMIT_VARIABLE] = str(task.memory_mb)
    try:
        registry.use_local(task.plugins)
        method = pickle.loads(task.instance) if task.instance else registry.methods.create(task.method, task.settings)
        if code_digest(type(method), local=task.plugins) != task.code:
            raise RuntimeError("the worker's code differs from the runner's. Install the same versions on both")
        if task.warm_up_settings:
            method = method.for_warm_up() or method
        if task.only_fold is not None:
            return _perform_fold(task, task.only_fold, method, announce)
        return _perform(task, method, announce)
    except Refusal as error:
        return Result.without_fit("skipped", error)
    except TimeoutError as error:
        return Result.without_fit("timeout", error)
    except (Exception, SystemExit) as error:
        return Result.of_error(error)


def _perform(task: Task, method: Method, announce: Callable[[str], None]) -> Result:
    records = task.records
    fit = fit_method(task.method, method, records, task.seed, announce=announce)
    result = Result({"status": "ok", "reason": "", "fit": fit.summary, "overloaded": machine.overloaded()})
    result.arrays = prefixed("matrices", {**fit.matrices, "precedence": fit.precedence.values}) | prefixed(
        "trace", fit.trace
    )
    result.values["precedence_error"] = fit.precedence.error
    if fit.dynamics.nbytes <= _STORED_DYNAMICS_BYTES:
        result.arrays |= to_arrays([fit.dynamics], "dynamics")
        if fit.replicates and sum(replicate.nbytes for replicate in fit.replicates) <= _STORED_REPLICATES_BYTES:
            result.arrays["replicates"] = _pack_replicates(fit.replicates)
        elif fit.replicates:
            result.arrays |= prefixed("matrices", in_place_of_replicates(fit))
    if task.truth is not None:
        _compare_with_truth(result, fit, from_arrays(task.truth, "truth"), task.metrics)
    if task.fold_numbers() and has_observed_orders(records):
        result.values["saw_orders"] = sees_orders(method, records)
        result.arrays |= supported_by_setting(task.method, method, fit, task.seed, announce)
    if not task.folds_apart:
        add_held_out(result, task, [_score_fold(task, number, method, announce) for number in task.fold_numbers()])
    result.values = plain(result.values)
    return result


def _perform_fold(task: Task, number: int, method: Method, announce: Callable[[str], None]) -> Result:
    records = method.usable(task.records)
    if reason := method.skip(records):
        raise Refusal(reason)
    announce("warm-up")
    warm_up(method.for_records(records), records)
    return _score_fold(task, number, method, announce)


def _score_fold(task: Task, number: int, method: Method, announce: Callable[[str], None]) -> Result:
    records, fold = task.records, task.fold()
    fitted_by = method.for_records(merged(method.usable(records)))
    scored = score_fold(fitted_by, records, fold, number, task.seed, announce)
    arrays = {"scores": scored.scores, "places": scored.places}
    if scored.model and has_observed_orders(records):
        arrays |= fold_predictions(method, scored.model, records, fold, number, task.seed, announce)
    return Result({"status": "ok", "reason": "", "converged": scored.converged, "error": scored.error}, arrays)


def add_held_out(result: Result, task: Task, folds: list[Result]) -> None:
    """folds: the result of each fold of the run."""
    if not folds:
        return
    scores, result.values["unconverged_folds"], error = joined(
        [
            FoldScores(part.arrays["scores"], part.arrays["places"], part.values["converged"], part.values["error"])
            for part in folds
        ]
    )
    result.arrays |= joined_predictions(part.arrays for part in folds)
    result.values |= {"held_out_monte_carlo_error": error} if error else {}
    if len(scores):
        fold = task.fold()
        result.arrays |= {"held_out": scores, "blocks": task.records.score_blocks(fold)}
        result.arrays["scored"] = task.records.score_places(fold)
        if task.records.clusters is not None:
            result.arrays["weights"] = record_weights(task.records)


def _compare_with_truth(result: Result, fit: Fit, truth: Dynamics, metrics: tuple[str, ...]) -> None:
    ordering = result.arrays["truth"] = truth.ordering().values
    result.arrays["order_in_carriers"] = orders_of(fit).probability
    if "lower" in fit.matrices:
        result.values |= coverage(ordering, fit.matrices, "")
    if "precedence_lower" in fit.matrices:
        result.values |= coverage(np.triu(truth.precedence().values), fit.matrices, "precedence_")
        result.values |= order_coverage(truth, fit)
    if fit.dynamics.nbytes > _STORED_DYNAMICS_BYTES:  # this is the last chance to score it
        subject = subject_of(result.values, result.arrays, fit.dynamics)
        result.values["scores"] = score_all(metrics, subject, Subject.of(truth, fit.records), True)
        result.values["scored_by"] = {name: keys.of_plugin(registry.metrics, name) for name in metrics}


def order_coverage(truth: Dynamics, fit: Fit) -> dict[str, float]:
    """`coverage` of the true order in the carriers among the fit's records, over the pairs that have an interval."""
    orders, true = orders_of(fit), truth.order_in_carriers(fit.records).values
    ends = {"carrier_order_lower": orders.lower, "carrier_order_upper": orders.upper}
    return coverage(np.triu(np.where(np.isnan(orders.lower), 0, true)), ends, "carrier_order_")


def coverage(true: Array, matrices: Mapping[str, Array], prefix: str) -> dict[str, float]:
    """The share of the true probabilities that their intervals hold, and the intervals' mean width."""
    if not (cells := np.abs(true - 0.5) < 0.5 - _OPEN).any():
        return {}
    lower, upper = matrices[f"{prefix}lower"][cells], matrices[f"{prefix}upper"][cells]
    # An interval of no width, at a probability that symmetry fixes, must not miss by a rounding error.
    inside = (lower - 1e-9 <= true[cells]) & (true[cells] <= upper + 1e-9)
    return {f"{prefix}coverage": float(inside.mean()), f"{prefix}interval_width": float(np.mean(upper - lower))}
