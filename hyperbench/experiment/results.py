"""A store read back as tables: its runs with their swept settings, and how the fits agree. Nothing is fitted."""

import itertools
from collections.abc import Callable, Collection, Mapping
from functools import cache, cached_property, lru_cache, partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from hyperbench.arrays import Array, evenly, section
from hyperbench.experiment.kept_scores import KeptScores, as_score
from hyperbench.experiment.keys import array_digest
from hyperbench.experiment.order_scores import FINAL_STATES
from hyperbench.experiment.published import Published
from hyperbench.experiment.store import Store
from hyperbench.experiment.task import Result, subject_of
from hyperbench.io.archive import Damaged, to_json
from hyperbench.metrics import has_failed, score_all
from hyperbench.models.dynamics import Dynamics, Matrix
from hyperbench.models.paths import Edges
from hyperbench.models.storage import from_arrays
from hyperbench.plugins import registry
from hyperbench.plugins.metric import Subject
from hyperbench.results.diagnostics import Diagnostics
from hyperbench.results.fit import stored_dynamics
from hyperbench.stored import UnknownKind
from hyperbench.wording import counted

Key = TypeVar("Key", int, str)
_SIZES = ("n_traits", "n_records")  # every table has these already


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def differing(entries: Mapping[Key, Mapping[str, Any]]) -> dict[str, dict[Key, Any]]:
    """For each setting in which the members of a family differ, each member's value.

    entries: the manifest's datasets by number, or its methods by label.
    """
    families: dict[str, dict[Key, Mapping[str, Any]]] = {}
    for key, entry in entries.items():
        families.setdefault(entry["family"], {})[key] = {**entry.get("defaults", {}), **entry["settings"]}
    by_setting: dict[str, dict[Key, Any]] = {}
    for members in families.values():
        for name in dict.fromkeys(name for key in members for name in entries[key]["settings"]):
            values = {key: settings.get(name) for key, settings in members.items()}
            if len({to_json(value) for value in values.values()}) > 1:
                by_setting.setdefault(name, {}).update(values)
    return by_setting


def _cell(value: Any) -> Any:
    return to_json(value, indent=None).strip() if isinstance(value, list | dict) else value


class Swept:
    """`of_datasets` and `of_methods` give each swept setting's value, by the dataset's number or the method's label."""

    def __init__(self, cases: list[dict[str, Any]], methods: Mapping[str, dict[str, Any]]) -> None:
        self.of_methods = differing(methods)
        self.of_datasets = {
            name: {case: about["settings"][name] for case, about in enumerate(cases) if name in about["settings"]}
            | differences
            for name, differences in differing(dict(enumerate(cases))).items()
            if name not in _SIZES
        }

    def add_to(self, table: pd.DataFrame, taken: Collection[str] = ()) -> pd.DataFrame:
        """With a column for each setting. One whose name means something else gets `dataset_` or `method_` before it.

        taken: names to avoid beside the table's own.
        """
        table = table.copy()
        for name, by_case in self.of_datasets.items():
            column = f"dataset_{name}" if name in table or name in taken else name
            table[column] = _column(table.case, by_case)
        for labels, suffix in (("method", ""), ("method_a", ""), ("method_b", "_b")):
            for name, by_label in self.of_methods.items() if labels in table else ():
                column, values = name + suffix, _column(table[labels], by_label)
                if name in self.of_datasets or column in taken or not _repeats(table, column, values):
                    column = f"method_{column}"
                table[column] = values.where(values.notna(), table[column]) if column in table else values
        return table


def _column(keys: pd.Series, values: Mapping[Any, Any]) -> pd.Series:
    return pd.Series([_cell(values.get(key)) for key in keys], keys.index, dtype=object).infer_objects()


def _repeats(table: pd.DataFrame, column: str, values: pd.Series) -> bool:
    """Whether the column, if there is one, only repeats the setting, as a method's details may."""
    if column not in table:
        return True
    both = values.notna() & table[column].notna()
    return bool((table[column][both].astype(object) == values[both].astype(object)).all())


COLUMNS = (
    *("method", "dataset", "n_traits", "n_records", "seed", "status", "reason", "fit_seconds", "iterations"),
    *("converged", "peak_memory_mb", "stop_reason", "log_likelihood", "warm_up_seconds", "timing"),
)
INTERNAL = ("case", "family", "data", "data_file", "key", "unconverged", "unsettled", "doubtful")
# Those of a run that was cross-validated, or has a truth.
SCORE_COLUMNS = (
    *("held_out_log_likelihood", "held_out_monte_carlo_error", "unconverged_folds", "coverage", "interval_width"),
    *("precedence_coverage", "precedence_interval_width", "carrier_order_coverage", "carrier_order_interval_width"),
)
# Columns that the experiment fills. A method's detail of the same name gets a column of its own.
_OF_THE_RUN = {"dataset", "status", "reason", "timing", *SCORE_COLUMNS, *INTERNAL}
_NOT_COLUMNS = {
    "format_version",
    "method",
    "seed",
    "kind",
    "citation",
    "caveat",
    "traceback",
    "neighbours",
    "overloaded",
    "saw_orders",
}
_MOST_PAIRED = 16  # with more methods than this, each is compared with the first alone
# The limits of the gallery, which keep a page to a few megabytes.
GALLERY_METHODS, _GALLERY_DATASETS, _GALLERY_FITS = 16, 12, 60
MOST_GRAPH_TRAITS = 31  # with more, the gallery has only the orderings
_OUTDATED = "by an earlier version of the metric, since the fit was too large to store"


def timing_of(values: dict[str, Any]) -> str | None:
    """Times are pooled only where this label is the same."""
    if "timing" in values or "machine" not in values:  # a time that was scaled to another machine has that one's label
        return values.get("timing")
    neighbours = values.get("neighbours", 0)
    name = str(values["machine"]["name"])
    if neighbours:
        return f"{name}, beside up to {counted(neighbours, 'other run')}"
    return f"{name}, under load" if values.get("overloaded") else name


def run_columns(result: Result) -> dict[str, Any]:
    """A result's part of its row in runs.csv."""
    fit = {
        f"own_{name}" if name in _OF_THE_RUN else name: value for name, value in result.values.get("fit", {}).items()
    }
    flat = fit | result.values
    scalars = {k: v for k, v in flat.items() if not isinstance(v, list | dict) and k not in _NOT_COLUMNS}
    if "held_out" in result.arrays:
        scalars["held_out_log_likelihood"] = np.average(result.arrays["held_out"], weights=result.arrays.get("weights"))
    return scalars


def _between(subject: Callable[[str], Subject], a: str, b: str, metrics: list[str]) -> list[dict[str, Any]]:
    return score_all(metrics, subject(a), subject(b), False)


class Results:
    """In `runs`, `unconverged` marks a fit that did not converge, and `unsettled` also one with a fold that did not.

    `doubtful` adds the runs in which a fold's refit to the final states did not, which no held-out score depends on.

    `truths` has a hash of the truth of each finished run that has one, by the run's key.
    """

    def __init__(self, store: Store) -> None:
        self.store, self.manifest = store, store.manifest()
        self.is_published = isinstance(store, Published)
        self.cases: list[dict[str, Any]] = self.manifest["cases"]
        self.values: dict[str, dict[str, Any]] = {}
        self.truths: dict[str, str] = {}
        self.result = lru_cache(maxsize=64)(self._result)
        self.kept_scores = KeptScores(store, self.manifest["metrics"])
        rows = []
        for row in self.manifest["runs"]:
            result = self.result(row["key"])
            values = self.values[row["key"]] = result.values
            if "truth" in values.get("published", ()):
                self.truths[row["key"]] = values["published"]["truth"]
            elif "truth" in result.arrays:
                self.truths[row["key"]] = array_digest({"truth": result.arrays["truth"].round(9)})
            unconverged = "fit" in values and not values["fit"]["converged"]
            unsettled = unconverged or bool(values.get("unconverged_folds"))
            refits = [result.arrays[name].all() for name in result.arrays if name.endswith(f"{FINAL_STATES}.converged")]
            flags = {"unconverged": unconverged, "unsettled": unsettled, "doubtful": unsettled or not all(refits)}
            rows.append({**run_columns(result), "data_file": "", **row, "timing": timing_of(values), **flags})
        runs = pd.DataFrame(rows)
        self.runs = runs.reindex(columns=[*COLUMNS, *(name for name in runs if name not in COLUMNS)])
        self.runs = self.runs.astype(
            {"n_traits": "Int64", "n_records": "Int64", "iterations": "Int64", "converged": "boolean"}
        )
        self.ok = self.runs[self.runs.status == "ok"]
        self.diagnostics = {key: Diagnostics.of(self.values[key]["fit"]) for key in self.ok.key}
        self.methods: list[str] = list(dict.fromkeys(self.runs.method))
        self.with_truth: set[int] = {*self.ok.case[self.ok.key.isin(self.truths)]}
        self._namesakes = pd.Series([case["label"] for case in self.cases]).value_counts()

    def _result(self, key: str) -> Result:
        try:
            return self.store.get(key) or Result.without_fit(
                "skipped", "not run yet; run the experiment again to resume"
            )
        except Damaged:
            return Result.without_fit("failed", f"store/{key}.npz is damaged; run the experiment again to redo it")

    @cached_property
    def method_entries(self) -> dict[str, dict[str, Any]]:
        """What the manifest says of each method that has a run, by its label. For format 1, what its fits say."""
        entries = {entry["label"]: entry for entry in self.manifest.get("methods", [])}
        for run in self.runs.sort_values("status", key=lambda status: status != "ok", kind="stable").itertuples():
            if run.method not in entries:
                fit = self.values[run.key].get("fit", {})
                about = {"settings": fit.get("settings", {}), "defaults": {}, "code": fit.get("method", "")}
                entries[run.method] = {"label": run.method, "family": run.family, **about}
        return {label: entries[label] for label in self.methods}

    @cached_property
    def swept(self) -> Swept:
        return Swept(self.cases, self.method_entries)

    def with_settings(self, table: pd.DataFrame) -> pd.DataFrame:
        """A table of runs, scores or agreements, with each dataset's role and study, and each swept setting."""
        for name, of_case in (("role", self.role), ("study", self.study)):
            if any(case.get(name) for case in self.cases):
                table = table.assign(**{f"dataset_{name}" if name in table else name: table.case.map(of_case)})
        return self.swept.add_to(table, (*COLUMNS, *_OF_THE_RUN))

    @cached_property
    def comparable(self) -> pd.DataFrame:
        """The runs on the seeds that all of a dataset's methods were given. Only merged experiments have others."""
        runs = self.runs
        given = runs.groupby(["case", "seed"]).method.transform("nunique")
        return runs[given == given.groupby(runs.case).transform("max")]

    @cached_property
    def plugins(self) -> pd.DataFrame:
        """The version and hash of each plugin. A metric that is here has scored the fits, whichever came before."""
        now = [] if self.is_published else [plugin for plugin in self.kept_scores.plugins.values() if plugin]
        names = {(plugin["kind"], plugin["name"]) for plugin in now}
        then = [plugin for plugin in self.manifest.get("plugins", []) if (plugin["kind"], plugin["name"]) not in names]
        return pd.DataFrame(then + now if then else [], columns=["kind", "name", "version", "hash"])

    def role(self, case: int) -> str | None:
        """Whether a real dataset is a "design" set or a "test" set."""
        return self.cases[case].get("role")

    def study(self, case: int) -> str:
        """Datasets of the same individuals, or of the same truths, share one. So do those that differ only in size."""
        return str(self.cases[case].get("study") or self.cases[case]["label"])

    def overlap(self, case: int) -> str:
        """The design set with which a test set probably shares individuals, if there is one."""
        return str(self.cases[case].get("overlap", ""))

    def title(self, case: int) -> str:
        """A dataset's label, with its size if another has the same label, and with its role."""
        about = self.cases[case]
        names = {"n_traits": "L", "n_records": "N"}
        sizes = [f"{names.get(name, name)} = {about['settings'][name]}" for name in about["sizes"]]
        title = ", ".join([about["label"], *sizes]) if self._namesakes[about["label"]] > 1 else str(about["label"])
        return f"{title} [{self.role(case)}]" if self.role(case) else title

    def array(self, key: str, name: str) -> Array | None:
        return self.result(key).arrays.get(name)

    def dynamics(self, key: str) -> Dynamics | None:
        """None if they were too large to store, or are of a kind whose plugin is not here."""
        arrays = self.result(key).arrays
        try:
            return (
                stored_dynamics(arrays, self.values[key]["fit"]["method"])[0] if section(arrays, "dynamics") else None
            )
        except UnknownKind:
            return None

    def routes(self, key: str) -> tuple[Edges | None, Matrix | None]:
        """What published results keep of the dynamics in the gallery: the heaviest edges, and what follows what."""
        parts: dict[str, Any] = self.result(key).arrays
        if "edges.flux" not in parts:
            return None, None
        edges: dict[str, Any] = section(parts, "edges") | {"error": parts["edges.error"].item()}
        return Edges(**edges), Matrix(parts["follows.values"], parts["follows.error"].item())

    @cached_property
    def gallery(self) -> dict[int, pd.DataFrame]:
        """The first seed's runs on each dataset that the experiment's `show` names; by default, on as many as fit."""
        first_seed = self.ok[self.ok.seed == self.ok.groupby("case").seed.transform("first")]
        cases = list(first_seed.groupby("case"))
        if (wanted := self.manifest["show"]) is not None:
            return {case: runs for case, runs in cases if self.cases[case]["label"] in wanted}
        widest = min(max((len(runs) for _, runs in cases), default=1), GALLERY_METHODS)
        return dict(cases[i] for i in evenly(len(cases), min(_GALLERY_FITS // widest, _GALLERY_DATASETS)))

    def subject(self, key: str) -> Subject:
        return subject_of(self.values[key], self.result(key).arrays, self.dynamics(key))

    def _truth(self, data_file: str) -> Subject | None:
        try:
            if not data_file:
                return None
            records, arrays = self.store.data(data_file)
            return Subject.of(from_arrays(arrays, "truth"), records)
        except (Damaged, UnknownKind):
            return None

    def _against_truth(
        self, run: dict[str, Any], subject: Callable[[str], Subject], truth: Callable[[str], Any], metrics: list[str]
    ) -> list[dict[str, Any]]:
        """A run has scores of its own if the store cannot give them: in format 1, and where its fit was too large."""
        values = self.values[run["key"]]
        stored_scores = {row["metric"]: as_score(row) for row in values.get("scores", []) if row["metric"] in metrics}
        for name, then in values.get("scored_by", {}).items():
            now = self.kept_scores.plugins.get(name)
            if name in stored_scores and now and (not then or then["hash"] != now["hash"]):
                stored_scores[name]["note"] = stored_scores[name]["note"] or _OUTDATED
                if not registry.metrics.load(name).needs_dynamics:
                    del stored_scores[name]
        if rest := [name for name in metrics if name not in stored_scores]:
            return [
                *stored_scores.values(),
                *score_all(rest, subject(run["key"]), truth(run.get("data_file", "")), True),
            ]
        return list(stored_scores.values())

    def _scores(self, runs: list[dict[str, Any]], compute: Callable[[list[str]], Any]) -> list[dict[str, Any]]:
        """Of one run against its truth, or between two. Published ones stay as they were."""
        if not self.is_published:
            return self.kept_scores.of(runs, compute)
        by_other = self.values[runs[0]["key"]]["published"].get("scores", {})
        return [as_score(row) for row in by_other.get(runs[1]["key"] if runs[1:] else "truth", ())]

    def to_the_truth(self, metric: str, runs: pd.DataFrame) -> pd.Series:
        """Each of these runs' value of a metric against its truth, or NaN."""
        rows = self.agreement[(self.agreement.method_b == "truth") & (self.agreement.metric == metric)]
        values = dict(zip(zip(rows.case, rows.seed, rows.method_a, strict=True), rows.value, strict=True))
        places = zip(runs.case, runs.seed, runs.method, strict=True)
        return pd.Series([values.get(place, np.nan) for place in places], runs.index, dtype=np.float64)

    @property
    def failed_scores(self) -> pd.DataFrame:
        """The rows of `agreement` whose metric raised an error."""
        return self.agreement[self.agreement.note.map(has_failed).astype(bool)]

    @cached_property
    def agreement(self) -> pd.DataFrame:
        """Each run against the truth, and against the other methods on the same data."""
        rows = []
        together: dict[tuple[int, int], list[dict[str, Any]]] = {}
        for run in self.manifest["runs"]:
            if self.values[run["key"]]["status"] == "ok":
                seconds = self.values[run["key"]]["fit"]["fit_seconds"]
                together.setdefault((run["case"], run["seed"]), []).append({**run, "fit_seconds": seconds})
        for runs in together.values():
            where = {name: runs[0][name] for name in ("dataset", "n_traits", "n_records", "seed", "case")}
            subject, truth, pairs = cache(self.subject), cache(self._truth), itertools.combinations(runs, 2)
            for run in runs:
                if run["key"] in self.truths:
                    scores = self._scores([run], partial(self._against_truth, run, subject, truth))
                    rows += [{**where, "method_a": run["method"], "method_b": "truth", **score} for score in scores]
            for a, b in pairs if len(runs) <= _MOST_PAIRED else itertools.islice(pairs, len(runs) - 1):
                scores = self._scores([a, b], partial(_between, subject, a["key"], b["key"]))
                rows += [{**where, "method_a": a["method"], "method_b": b["method"], **score} for score in scores]
        columns = [
            "dataset",
            "n_traits",
            "seed",
            "method_a",
            "method_b",
            "metric",
            "value",
            "error",
            "note",
            "n_records",
            "case",
        ]
        return pd.DataFrame(rows, columns=columns).astype({"value": np.float64})


def public(table: pd.DataFrame) -> pd.DataFrame:
    """Without the columns that only join tables."""
    return table.drop(columns=list(INTERNAL), errors="ignore")


AGREED = 0.6


def consensus(results: Results, case: int) -> pd.DataFrame:
    """Pairs of traits that every method puts in the same order with a probability of at least `AGREED`.

    A method with no opinion on any pair, such as a baseline, has no vote, and one vote is no agreement.
    """
    traits = np.array(results.cases[case].get("traits", []), object)
    matrices = [results.array(key, "matrices.precedence") for key in results.ok[results.ok.case == case].key]
    voters = [matrix for matrix in matrices if matrix is not None and matrix.max() > 0.5 + 1e-6]
    lowest = np.min(voters, axis=0) if len(voters) > 1 else np.zeros((len(traits),) * 2)
    before, after = np.nonzero(lowest >= AGREED)
    table = pd.DataFrame(
        {"before": traits[before], "after": traits[after], "lowest_probability": lowest[before, after]}
    )
    return table.sort_values("lowest_probability", ascending=False, kind="stable", ignore_index=True)
