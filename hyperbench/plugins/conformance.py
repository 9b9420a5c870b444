"""What every method must do. `hyperbench check` runs this, and the built-in methods pass it."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from hyperbench.cube.dynamics import whole_cube
from hyperbench.cube.storage import from_arrays, to_arrays
from hyperbench.data.records import Kind, Records
from hyperbench.errors import Refusal
from hyperbench.plugins.contracts import Context, Estimate, Method, tiny_records

_KINDS: tuple[Kind, ...] = ("snapshots", "pairs", "series")
_CLOSE = 0.1  # as loose as a sampler needs


def _require(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _valid(method: Method, records: Records) -> Estimate:
    before = replace(records).digest
    estimate = method.fit(records, Context(1))
    _require(replace(records).digest == before, "it changed its records")
    states = whole_cube(records.n_traits).states()
    rows = estimate.dynamics.next_probabilities(states)
    _require(rows.shape == states.shape and (rows >= 0).all(), "next_probabilities is not (n, L) and at least 0")
    _require(not rows[states].any(), "a state can gain a trait that it has")
    _require(np.allclose(rows[:-1].sum(axis=1), 1), "next-trait probabilities do not sum to 1")
    stored = from_arrays(to_arrays(estimate.dynamics, "fit"), "fit")
    _require(np.allclose(stored.next_probabilities(states), rows), "its dynamics change when stored")
    return estimate


def _repeatable(method: Method, records: Records) -> None:
    first, *others = (method.fit(records, Context(1, threads)) for threads in (1, 1, 2))
    for other, cause in zip(others, ("the same seed", "another number of threads"), strict=True):
        if "max_seconds" not in (first.stop_reason, other.stop_reason):
            _require(
                np.array_equal(first.dynamics.ordering().values, other.dynamics.ordering().values),
                f"{cause} gave another result",
            )


def _blind_to_layout(method: Method, records: Records) -> None:
    order = [2, 0, 1]
    moved = records.take(np.arange(records.n_records)[::-1])
    ancestors = None if moved.ancestors is None else moved.ancestors[:, order]
    moved = replace(moved, traits=("x", "y", "z"), states=moved.states[:, order], ancestors=ancestors)
    plain, shuffled = (method.fit(each, Context(1)).dynamics.ordering().values for each in (records, moved))
    _require(np.abs(plain[order] - shuffled).max() < _CLOSE, "reordering rows and columns changed the result")


def _honest_budget(method: Method, records: Records) -> None:
    if "max_iterations" in type(method).model_fields:
        short = method.model_copy(update={"max_iterations": 1}).fit(records, Context(1))
        _require(
            not short.converged or method.fit(records, Context(1)).iterations <= 1,
            "out of iterations, it says converged",
        )


def check_method(method: Method) -> Iterator[tuple[str, str | None]]:
    """Each check's name, and what is wrong or None."""
    checks: list[tuple[str, Callable[[Method, Records], object], Records]] = []
    for kind, unknown in itertools.product(_KINDS, (False, True)):
        if not method.skip(records := tiny_records(kind, unknown)):
            checks.append((f"valid dynamics on {kind}{' with gaps' * unknown}", _valid, records))
    if not checks:
        yield "takes some data", method.skip(tiny_records("snapshots"))
        return
    records = checks[0][2]
    checks += [
        ("valid dynamics on a single record", _valid, records.take(np.array([1]))),
        ("repeatable", _repeatable, records),
        ("blind to layout and names", _blind_to_layout, records),
        ("honest about its budget", _honest_budget, records),
    ]
    for name, check, data in checks:
        problem = None
        try:
            check(method, data)
        except Refusal:  # declining with a reason is allowed
            continue
        except Exception as error:
            problem = str(error) if isinstance(error, AssertionError) else repr(error)
        yield name, problem
