"""One of an experiment's runs, as a `Fit`."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from hyperbench.arrays import section
from hyperbench.data.records import Records, Snapshots
from hyperbench.errors import Refusal, nearest
from hyperbench.experiment.results import Results, public
from hyperbench.experiment.store import Store
from hyperbench.experiment.task import unpack_replicates
from hyperbench.results.fit import Fit, stored_dynamics

log = logging.getLogger(__name__)
_WHICH = ("method", "dataset", "n_traits", "n_records", "seed")
_MOST_CHOICES = 20


class _NoRecords:
    """Stands in for records that the store lacks. It knows their traits, and refuses to say more."""

    def __init__(self, case: Mapping[str, Any]) -> None:
        empty = Snapshots(tuple(case["traits"]), np.zeros((0, len(case["traits"]))), losses=case["losses"])
        self.traits, self.n_traits, self.losses, self.bits = empty.traits, empty.n_traits, empty.losses, empty.bits

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise Refusal(
            "This needs the fit's records, which its store lacks, as those of release 0.1.0 do. "
            "Give them to load as records=hyperbench.read(...), or run the experiment again."
        )


def _choices(values: pd.Series) -> str:
    distinct = [repr(value) for value in values.dropna().drop_duplicates().tolist()]
    return ", ".join(distinct[:_MOST_CHOICES]) + (", …" if len(distinct) > _MOST_CHOICES else "")


def _choose(results: Results, wanted: Mapping[str, Any], folder: Path) -> Any:
    """The one run that has these values in runs.csv. A label may leave out the settings that it shows."""
    runs, table = results.runs, public(results.with_settings(results.runs))
    stems = {"method": runs.family, "dataset": runs.case.map(lambda case: results.cases[case]["family"])}
    for name, value in wanted.items():
        if name not in table:
            raise Refusal(f"The runs in {folder} have no column '{name}'. {nearest(name, table.columns)}")
        matches = table[name].isin([value])
        if name in stems and not matches.any():
            matches = stems[name][table.index] == value
        if not matches.any():
            raise Refusal(f"{folder} has no such run with {name}={value!r}. Choose from {_choices(table[name])}.")
        table = table[matches]
    if len(table) > 1:
        open_ = [f"{name}= one of {_choices(table[name])}" for name in _WHICH if table[name].nunique() > 1]
        raise Refusal(f"{len(table):,} runs in {folder} match. Give {'; '.join(open_) or 'a swept setting'}.")
    return runs.loc[table.index[0]]


def _checked(records: Records, summary: Mapping[str, Any]) -> Records:
    if not isinstance(records, Records):
        raise Refusal("records must be Records, as hyperbench.read and hyperbench.simulate give them.")
    given = {"traits": list(records.traits), **{k: getattr(records, k) for k in ("kind", "n_records", "n_unknown")}}
    for name, value in given.items():
        if value != summary[name]:
            raise Refusal(f"These are not the fit's records: their {name} is {value}, and its is {summary[name]}.")
    return records


def load_run(folder: Path, wanted: Mapping[str, Any], records: Records | None = None) -> Fit:
    """wanted: values of columns of runs.csv. records: the run's own, for a store that lacks them."""
    results = Results(Store(folder))
    run = _choose(results, wanted, folder)
    name = f"{run.method} on {results.title(run.case)}, seed {run.seed},"
    if run.status != "ok":
        raise Refusal(f"{name} has no fit ({run.status}: {run.reason}).")
    summary, arrays = results.values[run.key]["fit"], results.result(run.key).arrays
    if not section(arrays, "dynamics"):
        raise Refusal(f"The model of {name} was too large to store. Make it again with hyperbench.fit.")
    if run.data_file and records is None:
        records = results.store.data(run.data_file)[0]
    fitted_to = cast(Records, _NoRecords(results.cases[run.case])) if records is None else _checked(records, summary)
    dynamics, replicates = stored_dynamics(arrays, summary["method"])[0], unpack_replicates(arrays)
    if summary["uncertainty"] and not replicates:
        log.warning("The replicates of %s were not stored, so only its matrices and orders have intervals.", name)
    return Fit(summary, fitted_to, dynamics, replicates, section(arrays, "matrices"), section(arrays, "trace"))
