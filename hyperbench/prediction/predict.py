"""What comes next, for one state or for each row of a table.

`outlook` gives the chances of the next trait and of unknown values, and `forecast` those within a time. This module
reads what the user gives, and lays the chances out as a table or as a dictionary.
"""

import logging
import os
from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from hyperbench import machine, parallel
from hyperbench.arrays import Array, distinct_rows
from hyperbench.data.records import UNKNOWN, Records
from hyperbench.errors import Refusal, refusals_opening
from hyperbench.fitting.sources import read_options, records_of
from hyperbench.io.options import ReadOptions
from hyperbench.io.read import read_records
from hyperbench.io.rows import WholeTable
from hyperbench.io.states import read_state
from hyperbench.models.covariates import effects_of
from hyperbench.models.paths import best_paths
from hyperbench.prediction.cautions import repeat_warnings
from hyperbench.prediction.covariates import outlook_given
from hyperbench.prediction.forecast import forecast
from hyperbench.prediction.outlook import Outlook, outlook
from hyperbench.prediction.score import is_read_already, new_rows, with_traits_of
from hyperbench.results.decoding import Support, records_going_on, support
from hyperbench.results.fit import Fit
from hyperbench.wording import counted

RECORDS = "expected_records"
_NEXT, _PRESENT = 0, 1  # the two kinds of chance in an `Outlook`
_FEW_RECORDS = 5
_NO_FINDING = "These probabilities are the model's default or extrapolation, not a finding."
log = logging.getLogger(__name__)


def read_rows(fit: Fit, data: Any, options: ReadOptions) -> Records:
    """Every row of the data, with the fit's traits and covariates."""
    if is_read_already(data):
        return with_traits_of(fit, records_of(data, options))
    if options.tree:
        log.warning("Each row is predicted from its own values, so the tree is not used.")
    given = options.model_dump(exclude={"top", "tree", "root"}, exclude_defaults=True)
    return with_traits_of(fit, read_records(data, new_rows(fit, given | {"wanted": fit.traits}), noisy=True))


def in_data_coding(chances: Outlook, records: Records) -> Outlook:
    """Where traits are lost, the chance that a trait has changed becomes the chance that it is present."""
    if not records.losses:
        return chances
    values = np.stack([chances.values[:, 0], 1 - chances.values[:, 1]], axis=1)
    if chances.lower is None or chances.upper is None:
        return Outlook(values)
    lower = np.stack([chances.lower[:, 0], 1 - chances.upper[:, 1]], axis=1)
    return Outlook(values, chances.sd, lower, np.stack([chances.upper[:, 0], 1 - chances.lower[:, 1]], axis=1))


def _columns(
    chances: Outlook, kind: int, suffix: str, traits: Sequence[str], shown: Array
) -> Iterator[tuple[str, Array]]:
    yield from ((f"{traits[j]}{suffix}", chances.values[:, kind, j]) for j in shown)
    if chances.lower is not None and chances.upper is not None:
        for j in shown:
            yield f"{traits[j]}{suffix}_lower", chances.lower[:, kind, j]
            yield f"{traits[j]}{suffix}_upper", chances.upper[:, kind, j]


def _identifiers(records: Records) -> dict[str, Array]:
    if isinstance(records, WholeTable) and records.identifiers:
        return records.identifiers
    return {"record": records.owners + 1 if records.labels is None else records.labels}


def predict_rows(
    fit: Fit, records: Records, time: float | None, identifiers: dict[str, Array] | None = None
) -> pd.DataFrame:
    """A row of predictions for each row of `records`, which come from `read_rows`.

    time: how far to look ahead, if at all.
    identifiers: the leading columns, which by default are the records' own.
    """
    repeat_warnings(fit)
    effects, z = effects_of(fit.dynamics), np.zeros((len(records.states), 0))
    if effects:
        with refusals_opening(f"{records.source} cannot be predicted"):
            z = effects.design.matrix(records.covariates)
    first, inverse = distinct_rows(np.c_[records.states, z] if effects else records.states)
    rows, everyone = records.states[first], np.arange(len(fit.traits))

    def next_traits() -> tuple[Outlook, Array]:
        """With the records that went on from each row's likeliest state."""
        chances = outlook_given(effects, rows, z[first]) if effects else outlook(fit, rows)
        return in_data_coding(chances, records), records_going_on(fit, chances.values[:, 1] > 0.5)

    with parallel.sharing(machine.usable_cores()):
        upcoming, later = parallel.both(
            next_traits, lambda: None if time is None else in_data_coding(forecast(fit, rows, time).chances, records)
        )
    chances, n_records = upcoming
    columns = [*_columns(chances, _NEXT, "", fit.traits, everyone)]
    columns += _columns(chances, _PRESENT, "_now", fit.traits, np.flatnonzero((rows == UNKNOWN).any(axis=0)))
    if later is not None:
        columns += _columns(later, _NEXT, "_within", fit.traits, everyone)
        columns += _columns(later, _PRESENT, "_present", fit.traits, everyone)
    columns.append((RECORDS, n_records))
    table, taken = {}, set(fit.traits)
    leading = list((_identifiers(records) if identifiers is None else identifiers).items())
    for k, (name, values) in enumerate([*leading, *((name, values[inverse]) for name, values in columns)]):
        while name in taken and not 0 <= k - len(leading) < len(fit.traits):  # a trait keeps its name
            name += "_"
        table[name] = values
        taken.add(name)
    return pd.DataFrame(table, copy=False)


def predict_table(fit: Fit, data: Any, time: float | None, options: ReadOptions) -> pd.DataFrame:
    """A DataFrame that has a row for each record keeps its index, and its identifiers their types."""
    records = read_rows(fit, data, options)
    if not (isinstance(data, pd.DataFrame) and isinstance(records, WholeTable) and records.numbers is not None):
        return predict_rows(fit, records, time)
    data = data.iloc[records.numbers - 1]
    identifiers = {str(name): data.iloc[:, k].array for k, name in enumerate(data) if str(name) in records.identifiers}
    return predict_rows(fit, records, time, identifiers).set_axis(data.index)


def _support_text(evidence: Support, n_absent: int) -> str:
    """How many records went on from a state, and so how far its prediction can be trusted."""
    expected, to_full, compatible = evidence
    if not n_absent:
        return "Every trait has changed, so nothing comes next."
    if np.isnan(expected) and compatible > to_full:
        return f"At most {counted(compatible, 'record')} can have gone on from this state."
    shown = 0 if np.isnan(expected) else round(expected)
    if shown:
        sentence = (
            f"About {counted(shown + to_full, 'record')} went on from this state, of {compatible:,} that could have."
        )
    elif to_full:
        sentence = f"{counted(to_full, 'record')} went on from this state."
    else:
        sentence = "No record is known to have gone on from this state."
    if n_absent == 1:
        return f"{sentence} Only one trait is left to come."
    if to_full and shown < _FEW_RECORDS:
        sentence += f" {to_full:,} of them went straight to the full state, which shows no order."
    if not shown:
        return f"{sentence} {_NO_FINDING}"
    return f"{sentence} That is too few to rely on." if shown < _FEW_RECORDS else sentence


def _timed_support_text(evidence: Support, n_absent: int) -> str:
    """The same for a fit in continuous time, where a lineage may pass a state more than once."""
    if not n_absent:
        return _support_text(evidence, n_absent)
    if not (shown := round(evidence.expected)):
        return f"No lineage is expected to have gone on from this state. {_NO_FINDING}"
    sentence = f"Lineages went on from this state about {counted(shown, 'time')}."
    return f"{sentence} That is too few to rely on." if shown < _FEW_RECORDS and n_absent > 1 else sentence


def _by_trait(fit: Fit, chances: Outlook, kind: int, traits: Array, name: str, interval: str) -> dict[str, Any]:
    entries: dict[str, Any] = {name: {fit.traits[j]: float(chances.values[0, kind, j]) for j in traits}}
    if chances.lower is not None and chances.upper is not None:
        ends = np.c_[chances.lower[0, kind], chances.upper[0, kind]]
        entries[interval] = {fit.traits[j]: ends[j].tolist() for j in traits}
    return entries


def _likeliest_first(chances: Outlook, row: Array) -> Array:
    """The traits that may still change."""
    open_ = np.flatnonzero(row != 1)
    return np.asarray(open_[np.argsort(-chances.values[0, 0, open_].round(12), kind="stable")])


def _likeliest_paths(fit: Fit, start: Array, n_paths: int) -> dict[str, Any]:
    best, evidence = best_paths(fit.dynamics, n_paths, start), support(fit, start)
    paths = [
        {"path": [fit.traits[j] for j in traits], "probability": float(np.exp(value))}
        for traits, value in zip(best.traits, best.log_probabilities, strict=True)
    ]
    say_support = _timed_support_text if fit.in_continuous_time else _support_text
    return {
        "path": paths[0]["path"],
        "path_probability": paths[0]["probability"],
        "paths": paths,
        "paths_proven": best.proven,
        "expected_records": evidence.expected + evidence.to_full,
        "compatible_records": evidence.compatible,
        "support": say_support(evidence, int((~start).sum())),
    }


def _in_time(fit: Fit, row: Array, time: float) -> dict[str, Any]:
    with parallel.sharing(machine.usable_cores()):
        future = forecast(fit, row[None], time)
    chances = in_data_coding(future.chances, fit.records)
    return (
        {"time": time, "time_unit": future.unit, "time_error": future.error}
        | _by_trait(fit, chances, _NEXT, _likeliest_first(chances, row), "within", "within_interval")
        | _by_trait(fit, chances, _PRESENT, np.arange(len(row)), "present", "present_interval")
    )


def predict_state(fit: Fit, state: Any, n_paths: int, time: float | None, options: ReadOptions) -> dict[str, Any]:
    """With unknown values, the paths and the records are those of the state in which each has its likelier value."""
    if n_paths < 1:
        raise Refusal("n_paths must be at least 1.")
    for option, value in options.model_dump(exclude_defaults=True).items():
        number = f" Give a number in place of '{value}'." if option == "time" else ""
        raise Refusal(f"--{option} is an option for reading a table, and this is one state.{number}")
    row = read_state(state, fit.records)
    repeat_warnings(fit)
    if effects_of(fit.dynamics):
        log.warning("This is for all the fit's records together. For given covariates, predict from a table.")
    later, chances = {} if time is None else _in_time(fit, row, time), outlook(fit, row[None])
    start, open_ = chances.values[0, 1] > 0.5, _likeliest_first(chances, row)
    result = {"state": fit.records.bits(row[None])[0], "state_name": fit.records.state_name(row)}
    result |= _by_trait(fit, chances, _NEXT, open_, "next", "interval") | _likeliest_paths(fit, start, n_paths)
    more: dict[str, Any] = {}
    if chances.sd is not None:
        more["sd"] = {fit.traits[j]: float(chances.sd[0, 0, j]) for j in open_}
        more["uncertainty"] = f"{fit.summary['uncertainty']}, {len(fit.replicates)} replicates"
    if len(unknown := np.flatnonzero(row == UNKNOWN)):
        more |= _by_trait(fit, in_data_coding(chances, fit.records), _PRESENT, unknown, "unknown", "unknown_interval")
        more["likeliest_state"] = fit.records.bits(start[None])[0]
        more["likeliest_state_name"] = name = fit.records.state_name(start)
        more["support"] = f"With each unknown value at its likelier, that is {name}. {result['support']}"
    return result | more | later


def split_times(times: Sequence[Any], options: ReadOptions) -> tuple[float | None, ReadOptions]:
    """`time` is two options: a number is how far to look ahead, and other text the table's column of times."""
    numbers, columns = [], []
    for time in times:
        if isinstance(time, bool) or not isinstance(time, Real | str):
            raise Refusal(f"The time is {time!r}. Give a number above 0.")
        try:
            numbers.append(float(time))
        except ValueError:
            columns.append(time)
    if len(numbers) > 1 or len(columns) > 1:
        raise Refusal("Give --time at most one number, and one column.")
    return numbers[0] if numbers else None, options.model_copy(update={"time": columns[0]} if columns else {})


def predict(fit: Fit, state: Any, n_paths: int = 3, time: Any = None, **options: Any) -> Any:
    """What comes next: for one state, what `hyperbench predict --json` prints, and for a table, a DataFrame.

    state: bits; the names of the traits that have changed, in a list or joined by commas; or every trait's value
        as the data has it, in a mapping, a Series or a list. NaN, None, or ? as a bit or after a name, is unknown.
        A table is a DataFrame, a `Path`, a matrix or `Records`, and `options` are those of `read`.
    n_paths: how many of the likeliest paths to give for one state.
    time: in the unit of the tree's lengths or the series' times. It adds "within", the chance that each trait changes
        at some moment in that time, and "present", the chance of having each at its end. Text names a table's column
        of times instead, and a list may hold one of each.
    """
    times = [] if time is None else time if isinstance(time, list | tuple) else [time]
    horizon, reading = split_times(times, read_options(options))
    if isinstance(state, pd.DataFrame | os.PathLike | Records) or (isinstance(state, np.ndarray) and state.ndim == 2):
        return predict_table(fit, state, horizon, reading)
    return predict_state(fit, state, n_paths, horizon, reading)
