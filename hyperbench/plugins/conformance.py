"""What every plugin must do. `hyperbench check` runs this, and the built-in plugins pass it."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, get_args

import numpy as np

from hyperbench import machine, stored
from hyperbench.data.records import Kind, PartialOrders, Records, Snapshots, any_kind, numbered_traits
from hyperbench.errors import Refusal, nearest
from hyperbench.kernels.lattice import DENSE, whole_cube
from hyperbench.models.dynamics import Dynamics, states_after
from hyperbench.models.rates import Rates
from hyperbench.plugins import registry
from hyperbench.plugins.contracts import Context, Data, Dataset, Method, tiny_records
from hyperbench.plugins.metric import Metric, Score, Subject

_CLOSE = 0.1  # as loose as a sampler needs
Outcomes = Iterator[tuple[str, str | None]]  # each check's name, and what is wrong or None


def _require(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _problem(check: Callable[[], object], may_refuse: bool = False) -> str | None:
    try:
        with machine.one_blas_thread():
            check()
    except Exception as error:
        if may_refuse and isinstance(error, Refusal):
            raise
        return str(error) if isinstance(error, AssertionError | Refusal) else repr(error)
    return None


def _valid_dynamics(dynamics: Dynamics, n_traits: int) -> None:
    _require(isinstance(dynamics, Dynamics) and dynamics.n_traits == n_traits, f"they are not of {n_traits} traits")
    rng = np.random.default_rng(0)
    if n_traits <= 10:
        states = whole_cube(n_traits).states()[:-1]
    else:
        states = states_after(dynamics.sample_paths(50, rng), rng.integers(n_traits, size=50))
    rows = dynamics.next_probabilities(states)
    _require(rows.shape == states.shape and (rows >= 0).all(), "next_probabilities is not (n, L) and at least 0")
    _require(not rows[states].any(), "a state can gain a trait that it has")
    _require(np.allclose(rows.sum(axis=1), 1), "next-trait probabilities do not sum to 1")
    # As its own kind, which is how it is stored once it is too wide to be tabulated.
    again = stored.restore(stored.dump(dynamics, "fit"), "fit")
    _require(np.allclose(again.next_probabilities(states), rows), "its dynamics change when stored")


def _valid(method: Method, records: Records) -> None:
    before = replace(records).digest
    dynamics = method.fit(records, Context(1)).dynamics
    _require(replace(records).digest == before, "it changed its records")
    _valid_dynamics(dynamics, records.n_traits)
    if (problem := _problem(partial(dynamics.scores, records))) is not None:
        raise AssertionError(f"its observation cannot score its own records: {problem}")
    _require(not np.isnan(dynamics.scores(records).values).any(), "a record's score is not a number")


def _normalised(method: Method, records: Records) -> None:
    """Otherwise a method could win by giving every record a high score."""
    cube = whole_cube(records.n_traits)
    scores = method.fit(records, Context(1)).dynamics.scores(Snapshots(records.traits, cube.states())).values
    totals = np.bincount(cube.steps, np.exp(scores))
    _require((totals < 1 + 1e-6).all(), "the probabilities of the snapshots with one number of traits sum to over 1")


def _repeatable(method: Method, records: Records) -> None:
    first, *others = (method.fit(records, Context(1, threads)) for threads in (1, 1, 2))
    for other, cause in zip(others, ("the same seed", "another number of threads"), strict=True):
        if (method.time_budget or "max_seconds") not in (first.stop_reason, other.stop_reason):
            _require(
                np.array_equal(first.dynamics.ordering().values, other.dynamics.ordering().values),
                f"{cause} gave another result",
            )


def _blind_to_layout(method: Method, records: Records) -> None:
    order = [2, 0, 1]
    moved = records.take(np.arange(records.n_records)[::-1])
    moved = replace(moved.with_traits(order), traits=("x", "y", "z"))
    plain, shuffled = (method.fit(layout, Context(1)).dynamics.ordering().values for layout in (records, moved))
    _require(np.abs(plain[order] - shuffled).max() < _CLOSE, "reordering rows and columns changed the result")


def _weighs(method: Method, records: Records) -> None:
    if method.takes_weights:
        weighted = replace(records, weights=np.where(records.owners == 1, 20.0, 1.0))
        plain, heavy = (method.fit(data, Context(1)).dynamics.ordering().values for data in (records, weighted))
        _require(not np.allclose(plain, heavy), "it says that it takes weights, and they change nothing")


def _honest_budget(method: Method, records: Records) -> None:
    if "max_iterations" in type(method).model_fields:
        short = method.model_copy(update={"max_iterations": 1}).fit(records, Context(1))
        _require(
            not short.converged or method.fit(records, Context(1)).iterations <= 1,
            "out of iterations, it says converged",
        )


def _wide(records: Records) -> Records:
    """With traits that no record has, until there are too many to tabulate."""
    padding = ((0, 0), (0, DENSE + 1 - records.n_traits))
    states, traits = np.pad(records.states, padding), numbered_traits(DENSE + 1)
    if isinstance(records, PartialOrders):
        clones = records.clones and replace(records.clones, gains=np.pad(records.clones.gains, padding))
        return PartialOrders(traits, states, records.orders, clones)
    ancestors = None if records.ancestors is None else np.pad(records.ancestors, padding)
    return any_kind(traits, states, ancestors, records.individuals)


def _valid_when_wide(method: Method, records: Records) -> None:
    quick = method.for_warm_up() or method
    _valid_dynamics(quick.fit(records, Context(1)).dynamics, records.n_traits)


def check_method(method: Method) -> Outcomes:
    """Declining some data with a reason is allowed, and declining all is not."""
    taken, reasons = [], []
    for kind, unknown in itertools.product(get_args(Kind), (False, True)):
        records = tiny_records(kind, unknown)
        if method.usable(records) is not records:  # it would get snapshots, which are checked anyway
            continue
        try:
            if reason := method.skip(records):
                raise Refusal(reason)
            problem = _problem(partial(_valid, method, records), may_refuse=True)
        except Refusal as refusal:
            reasons.append(str(refusal))
            continue
        taken.append(records)
        yield f"valid dynamics on {kind}" + (" with gaps" if unknown else ""), problem
    if not taken:
        yield "takes some data", f"it refuses snapshots, pairs and series alike: {reasons[0]}"
        return
    records = taken[0]
    checks: dict[str, tuple[Callable[[Method, Records], None], Records]] = {
        "valid dynamics on a single record": (_valid, records.take(np.array([1]))),
        f"valid dynamics on {DENSE + 1} traits": (_valid_when_wide, _wide(records)),
        "scores that are probabilities": (_normalised, records),
        "repeatable": (_repeatable, records),
        "blind to layout and names": (_blind_to_layout, records),
        "honest about weights": (_weighs, records),
        "honest about its budget": (_honest_budget, records),
    }
    for name, (check, data) in checks.items():
        try:
            if not method.skip(data):
                yield name, _problem(partial(check, method, data), may_refuse=data is not records)
        except Refusal:
            continue


def check_dataset(dataset: Dataset) -> Outcomes:
    def loads() -> None:
        data = dataset.load(0)
        _require(isinstance(data, Data) and isinstance(data.records, Records), "load does not return Data(records)")
        _require(len(data.records.states), "it has no records")

    def valid_truth() -> None:
        records, truth = dataset.load(0)
        if truth is not None:
            _valid_dynamics(truth, records.n_traits)

    def repeatable() -> None:
        first, second = dataset.load(1), dataset.load(1)
        _require(first.records.digest == second.records.digest, "the same seed gave other records")
        if first.truth is not None and second.truth is not None:
            _require(
                np.array_equal(first.truth.ordering().values, second.truth.ordering().values),
                "the same seed gave another truth",
            )

    yield "gives records", (problem := _problem(loads))
    if problem is None:
        yield "a valid truth, if any", _problem(valid_truth)
        yield "repeatable", _problem(repeatable)


def check_metric(metric: Metric) -> Outcomes:
    def scored(n_traits: int) -> Score:
        thetas = np.random.default_rng(0).normal(size=(2, n_traits, n_traits))
        fit, reference = (Subject.of(Rates(theta)) for theta in thetas)
        before = fit.ordering.values.copy(), reference.ordering.values.copy()
        score = metric.score(fit, reference)
        _require(isinstance(score, Score), "score does not return a Score")
        _require(np.isfinite(score.value) or score.note, "its value is not finite, and it has no note that says why")
        _require(score.error >= 0, "its error is not at least 0")
        _require(np.array_equal(before, (fit.ordering.values, reference.ordering.values)), "it changed its subjects")
        return score

    def repeatable() -> None:
        _require(np.array_equal(scored(4).value, scored(4).value, equal_nan=True), "the same fits gave another value")

    for n_traits in (4, DENSE + 1):
        yield f"a score for {n_traits} traits", _problem(partial(scored, n_traits))
    yield "repeatable", _problem(repeatable)


def check_plugin(name: str, settings: Mapping[str, Any]) -> Outcomes:
    """Of each method, dataset and metric that has the name."""
    checks: dict[registry.Registry[Any], Callable[[Any], Outcomes]] = {
        registry.methods: check_method,
        registry.datasets: check_dataset,
        registry.metrics: check_metric,
    }
    known = [known_name for kind in checks for known_name in kind.names()]
    if name not in known:
        raise Refusal(f"There is no method, dataset or metric '{name}'. {nearest(name, known)}")
    for kind, check in checks.items():
        if name in kind.names():
            yield from check(kind.create(name, settings))
