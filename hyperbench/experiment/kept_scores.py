"""The scores of stored fits, against the truth and each other.

Each is kept with its metric's hash. So only a new or changed metric is worked out, and one whose plugin is absent
when a report is rebuilt keeps its scores.
"""

import contextlib
import csv
import math
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from hyperbench.experiment import keys
from hyperbench.experiment.keys import digest
from hyperbench.experiment.store import Store
from hyperbench.io import archive
from hyperbench.io.values import guard
from hyperbench.metrics import NO_DYNAMICS, NO_TRUTH, has_failed
from hyperbench.plugins import registry

Row = dict[str, Any]
_WHERE = ("dataset", "n_traits", "n_records", "seed")


def _read_table(path: Path) -> list[Row]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def _number(cell: str | float | None) -> float:
    return math.nan if cell is None or cell == "" else float(cell)


def as_score(row: Row) -> Row:
    return {
        "metric": row["metric"],
        "value": _number(row["value"]),
        "error": _number(row["error"]),
        "note": row["note"],
    }


class KeptScores:
    """A run is its row in the manifest, with its `fit_seconds`: those tell it from a repeat under the same key.

    `plugins` has the version of each metric, or None for one that does not load.
    """

    def __init__(self, store: Store, metrics: Iterable[str]) -> None:
        self._folder, self._path = store.folder.parent, store.folder / "agreement" / "scores.npz"
        self._metrics, self._changed = list(metrics), False

    @cached_property
    def plugins(self) -> dict[str, dict[str, str] | None]:
        return {name: keys.of_plugin(registry.metrics, name) for name in self._metrics}

    @cached_property
    def _kept(self) -> dict[str, dict[str, Row]]:
        """By pair and metric: the metric's hash, and its score or None if it does not apply."""
        try:
            return dict(archive.read(self._path)[0].get("scores", {}))
        except archive.Damaged:  # they are worked out again
            return {}

    @cached_property
    def _reported(self) -> dict[tuple[Any, ...], list[Row]]:
        """The scores in agreement.csv, which is the only place where 0.1.0 keeps those between methods."""
        pairs: dict[tuple[Any, ...], list[Row]] = {}
        with contextlib.suppress(OSError, ValueError, KeyError, csv.Error):
            seconds = {
                (*(row[name] for name in _WHERE), row["method"]): _number(row["fit_seconds"])
                for row in _read_table(self._folder / "runs.csv")
            }
            for row in _read_table(self._folder / "agreement.csv"):
                methods = [row["method_a"]] if row["method_b"] == "truth" else [row["method_a"], row["method_b"]]
                runs = [(*(row[name] for name in _WHERE), method) for method in methods]
                pairs.setdefault(tuple((*run, seconds[run]) for run in runs), []).append(as_score(row))
        return pairs

    @cached_property
    def _reported_metrics(self) -> set[str]:
        return {row["metric"] for rows in self._reported.values() for row in rows}

    def _in_report(self, runs: list[Row]) -> list[Row] | None:
        cells = [(*(guard(str(run[name])) for name in (*_WHERE, "method")), run["fit_seconds"]) for run in runs]
        return self._reported.get(tuple(cells))

    def _keep(self, kept: dict[str, Row], name: str, code: str | None, score: Row | None) -> None:
        # As text, since JSON has no infinity.
        text = score and {**score, "value": repr(score["value"]), "error": repr(score["error"])}
        kept[name], self._changed = {"hash": code, "score": text}, True

    def of(self, runs: list[Row], compute: Callable[[list[str]], list[Row]]) -> list[Row]:
        """A row for each metric that applies, to one run and its truth or to two runs.

        compute: gives those rows for some of the metrics.
        """
        kept = self._kept.setdefault(digest([(run["key"], run["fit_seconds"]) for run in runs]), {})
        codes = {name: plugin["hash"] if plugin else None for name, plugin in self.plugins.items()}
        absent = [name for name, code in codes.items() if not code and name not in kept]
        if absent and (reported := self._in_report(runs)):
            for name in self._reported_metrics.intersection(absent):
                self._keep(kept, name, None, next((row for row in reported if row["metric"] == name), None))
        scores = {
            name: kept[name]["score"] and as_score(kept[name]["score"])
            for name, code in codes.items()
            if name in kept and code in (None, kept[name]["hash"])
        }
        if wanted := [name for name in codes if name not in scores]:
            fresh = {row["metric"]: row for row in compute(wanted)}
            for name in wanted:
                score = scores[name] = fresh.get(name)
                if not score or not (has_failed(score["note"]) or score["note"] in (NO_DYNAMICS, NO_TRUTH)):
                    self._keep(kept, name, codes[name], score)
        return [score for name in codes if (score := scores[name])]

    def adopt(self, other: "KeptScores") -> None:
        """Keep another store's scores too."""
        for pair, scores in other._kept.items():
            self._kept.setdefault(pair, {}).update(scores)
        self._changed = True

    def save(self) -> None:
        """Call it with the folder locked."""
        if self._changed:
            self._path.parent.mkdir(exist_ok=True)
            archive.write_atomically(self._path, archive.encode({"scores": self._kept}, {}))
