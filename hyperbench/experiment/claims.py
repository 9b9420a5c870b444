"""The claims of an experiment file: each one's measured value and verdict.

A claim that names a trait or a column that its runs cannot have is refused before anything is run.
"""

import contextlib
import inspect
import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from types import FunctionType
from typing import Any

import numpy as np
import pandas as pd

from hyperbench.data.records import Snapshots
from hyperbench.errors import Refusal, nearest
from hyperbench.experiment.backends import Local
from hyperbench.experiment.document import Document, Place
from hyperbench.experiment.keys import globals_used, nested_code
from hyperbench.experiment.results import COLUMNS, SCORE_COLUMNS, Results, run_columns
from hyperbench.experiment.spec import Claim, Quantity
from hyperbench.experiment.task import Task
from hyperbench.io.states import parse_state
from hyperbench.plugins.contracts import Method, tiny_records
from hyperbench.results.diagnostics import Diagnostics

log = logging.getLogger(__name__)
# Columns that depend on the data or the experiment, so that a fit of tiny data may lack them.
_OCCASIONAL = (*SCORE_COLUMNS, "mean_sd", "log_likelihood_error", *Diagnostics.column_names())
_TRACE_COLUMNS = {"iteration", "seconds"}
_TRIAL_SECONDS = 30


def _question(quantity: Quantity) -> str:
    return f"{quantity.next} | {quantity.given}"


def _next_probability(results: Results, run: Any, quantity: Quantity) -> float:
    if results.is_published:
        published = results.values[run.key]["published"].get("next", {}).get(_question(quantity))
        return np.nan if published is None else float(published)
    case, dynamics = results.cases[run.case], results.dynamics(run.key)
    names = Snapshots(tuple(case["traits"]), np.zeros((0, run.n_traits)), losses=case["losses"])
    state, trait = parse_state(quantity.given, names), parse_state(quantity.next or "", names)
    return float(dynamics.next_probabilities(state[None])[0, trait].sum()) if dynamics else np.nan


def _matching(results: Results, quantity: Quantity) -> pd.DataFrame:
    runs = results.ok[results.ok.method == quantity.method]
    for name in ("dataset", "n_traits", "n_records"):
        if (wanted := getattr(quantity, name)) is not None:
            runs = runs[runs[name] == wanted]
    return runs


def quantities(results: Results) -> list[Quantity]:
    claims = map(Claim.model_validate, results.manifest["claims"])
    return [quantity for claim in claims for quantity in (claim.value, claim.divided_by) if quantity]


def next_probabilities(results: Results) -> dict[str, dict[str, float]]:
    """Those that the claims ask of each run, by its key, for results that are published without their models."""
    asked: dict[str, dict[str, float]] = {}
    for quantity in quantities(results):
        for run in _matching(results, quantity).itertuples() if quantity.next is not None else ():
            with contextlib.suppress(Refusal):  # in merged results, a dataset may lack the trait
                asked.setdefault(run.key, {})[_question(quantity)] = _next_probability(results, run, quantity)
    return asked


def _measure(results: Results, quantity: Quantity) -> pd.DataFrame:
    """By dataset and seed: the value, whether it is only a lower bound, and the timing label."""
    runs = _matching(results, quantity)
    for name in filter(None, (quantity.column, quantity.lower_bound_unless)):
        if name not in runs and len(runs):
            raise Refusal(f"There is no column '{name}'. {nearest(name, runs.columns)}")
    table = runs.set_index(["case", "seed"])
    values: Any = np.nan
    if quantity.next is not None:
        values = [_next_probability(results, run, quantity) for run in runs.itertuples()]
    elif quantity.metric is not None:
        rows, pair = (
            results.agreement[results.agreement.metric == quantity.metric],
            [quantity.method, quantity.versus],
        )
        rows = rows[rows.method_a.isin(pair) & rows.method_b.isin(pair)]
        values = rows.set_index(["case", "seed"]).value.reindex(table.index)
    elif len(runs):
        values = pd.to_numeric(table[quantity.column], errors="coerce").astype(float)
    flag = quantity.lower_bound_unless or ("converged" if quantity.column == "fit_seconds" else None)
    bound = ~table[flag].astype("boolean").fillna(False).astype(bool) if flag and len(runs) else False
    timing = table.timing if (quantity.column or "").endswith("seconds") else ""
    return pd.DataFrame({"value": values, "bound": bound, "timing": timing}, index=table.index).dropna(subset="value")


def _judge(results: Results, claim: Claim) -> dict[str, Any]:
    top = _measure(results, claim.value)
    low, high = top.value, top.value.where(~top.bound, np.inf)
    if claim.divided_by:
        top, bottom = top.align(_measure(results, claim.divided_by), join="inner", axis=0)
        fair = top.timing == bottom.timing
        low = (top.value / bottom.value).where(~bottom.bound, 0)[fair]
        high = (top.value / bottom.value).where(~top.bound, np.inf)[fair]
    if low.empty:
        return {"ours": "no finished run", "verdict": "not tested", "runs": 0}
    least, most = float(np.median(low)), float(np.median(high))
    floor = -np.inf if claim.at_least is None else claim.at_least
    ceiling = np.inf if claim.at_most is None else claim.at_most
    verdict = (
        "holds" if floor <= least and most <= ceiling else "fails" if most < floor or least > ceiling else "undecided"
    )
    ours = (
        f"{least:.3g}" if least == most else f"at least {least:.3g}" if np.isinf(most) else f"{least:.3g} to {most:.3g}"
    )
    return {"ours": ours, "verdict": verdict, "runs": len(low)}


def verdicts(results: Results) -> pd.DataFrame:
    """Ours is the median over the matching runs. Where lower bounds leave it open, a claim is undecided."""
    rows = []
    for claim in map(Claim.model_validate, results.manifest["claims"]):
        try:
            outcome = _judge(results, claim)
        except Refusal as error:
            outcome = {"ours": str(error), "verdict": "not tested", "runs": 0}
        limits = [
            f"{sign} {value:g}" for sign, value in (("≥", claim.at_least), ("≤", claim.at_most)) if value is not None
        ]
        about = {"claim": claim.text, "printed": claim.printed, "test": " and ".join(limits), "added": claim.added}
        rows.append(about | outcome)
    return pd.DataFrame(rows, columns=["claim", "printed", "ours", "test", "verdict", "runs", "added"]).astype(
        {"added": bool}
    )


def _words_in_code(method: Method) -> set[str]:
    """The strings in a method's code and in its package's functions that it calls. Its own columns are among them."""
    classes = [cls for cls in type(method).__mro__ if cls not in Method.__mro__]
    packages = {cls.__module__.partition(".")[0] for cls in classes}
    todo: list[Any] = [member for cls in classes for member in vars(cls).values()]
    words: set[str] = set()
    seen: dict[int, Any] = {}
    while todo:
        if id(item := todo.pop()) in seen:
            continue
        seen[id(item)] = item
        if isinstance(item, str):
            words.add(item)
        elif isinstance(item, tuple | list | dict | frozenset):
            todo += item
        elif isinstance(item, classmethod | staticmethod):
            todo.append(item.__func__)
        elif isinstance(item, FunctionType) and item.__module__.partition(".")[0] in packages:
            todo += [code.co_consts for code in nested_code(item.__code__)]
            todo += globals_used(item).values()
        elif inspect.ismodule(item) and item.__name__.partition(".")[0] in packages:
            todo += [member for member in vars(item).values() if isinstance(member, FunctionType)]
    return words - _TRACE_COLUMNS


def _trial_columns(tasks: list[Task]) -> set[str] | None:
    """The columns of quick fits to tiny data of each kind, or None if one gives no result."""
    columns: set[str] = set()
    kinds = {(task.records.kind, task.records.n_unknown > 0) for task in tasks}
    trial = replace(tasks[0], truth=None, folds=None, timeout_seconds=_TRIAL_SECONDS, warm_up_settings=True)
    with contextlib.closing(Local(1)) as backend:
        for kind, unknown in sorted(kinds):
            result = backend.run(replace(trial, records=tiny_records(kind, unknown)))
            if result.values["status"] != "ok":
                return None
            columns |= run_columns(result).keys()
    return columns


def _check_column(name: str, label: str, method: Method, tasks: list[Task]) -> None:
    """A name that is right seldom needs a fit. Where nothing shows that it is wrong, it passes."""
    if name in (*COLUMNS, *_OCCASIONAL) or name in _words_in_code(method):
        return
    columns = _trial_columns(tasks) if method.for_warm_up() is not None else None
    if columns is None:
        log.warning("Only its runs will show whether %s gives the column '%s'.", label, name)
    # A number in a tiny fit's column stands for any trait or count.
    elif not any(re.fullmatch(re.sub("[0-9]+", ".+", re.escape(column)), name) for column in columns):
        raise Refusal(f"{label} gives no column '{name}'. {nearest(name, sorted({*columns, *COLUMNS, *_OCCASIONAL}))}")


def _check_state(text: str, tasks: list[Task]) -> None:
    for records in {task.records.traits: task.records for task in tasks}.values():
        try:
            parse_state(text, records)
        except Refusal as error:
            raise Refusal(f"In {records.source}: {error}") from None


def _quantities(document: Document) -> Iterator[tuple[Place, Quantity]]:
    for i, claim in enumerate(document.spec.claims):
        yield ("claims", i, "value"), claim.value
        if claim.divided_by:
            yield ("claims", i, "divided_by"), claim.divided_by


def check_claims(document: Document, methods: dict[str, Method], runs: list[tuple[dict[str, Any], Task]]) -> None:
    """`methods` are by label, and each run is its row and its task."""
    for place, quantity in _quantities(document):
        wanted = quantity.model_dump(include={"method", "dataset", "n_traits", "n_records"}, exclude_none=True)
        matching = (task for row, task in runs if wanted.items() <= row.items())
        tasks = [task for task in matching if not methods[quantity.method].skip(task.records)]
        for key in ("next", "given", "column", "lower_bound_unless"):
            if not tasks or not (name := getattr(quantity, key)):
                continue
            try:
                if key in ("next", "given"):
                    _check_state(name, tasks)
                else:
                    _check_column(name, quantity.method, methods[quantity.method], tasks)
            except Refusal as error:
                raise document.refusal((*place, key), error) from None
