"""Several experiments' stores as one. Nothing is fitted, and the stores that are read do not change."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from hyperbench.errors import Refusal
from hyperbench.experiment.kept_scores import KeptScores
from hyperbench.experiment.published import Published, reported_from
from hyperbench.experiment.publishing import check_scoring, publishable
from hyperbench.experiment.results import Results
from hyperbench.experiment.store import Store
from hyperbench.io import archive

NAME = "Merged results"
Row = dict[str, Any]


def distinct(items: Iterable[Any]) -> list[Any]:
    return list({archive.to_json(item): item for item in items}.values())


def _free_label(label: str, taken: Iterable[str], source: Results) -> str:
    """The label, with its folder's name after it if something else has it."""
    used, folder = {*taken}, source.store.folder.resolve().parent.name
    choices = (label, f"{label} [{folder}]", *(f"{label} [{folder} {n}]" for n in range(2, len(used) + 2)))
    return next(choice for choice in choices if choice not in used)


def _relabelled(entry: Row, label: str) -> Row:
    return {**entry, "label": label, "family": entry["family"] + label.removeprefix(entry["label"])}


def _identity(method: Row) -> str:
    return archive.to_json([sorted({**method["defaults"], **method["settings"]}.items()), method["code"]])


class Merged:
    """Runs on the same records join one dataset. Namesakes that differ are told apart by their folders' names.

    If one folder's results are published, the merged ones are in that form too.
    """

    def __init__(self, folders: Sequence[Path]) -> None:
        if not folders:
            raise Refusal("Give the folders of the experiments to merge.")
        self.sources = [Results(reported_from(folder)) for folder in folders]
        self.is_published = any(source.is_published for source in self.sources)
        if self.is_published:  # scores pair up only if all are in batches
            for source in filter(lambda source: source.is_published, self.sources):
                check_scoring(source.manifest, "Its scores cannot be merged with others. Run its experiment again.")
            self.sources = [Results(publishable(source)) for source in self.sources]
        self._folds = {source.manifest["folds"]: folder for source, folder in zip(self.sources, folders, strict=True)}
        self._folds.pop(None, None)
        if len(self._folds) > 1:
            listed = " and ".join(f"{folder} has {folds}" for folds, folder in self._folds.items())
            raise Refusal(f"Held-out scores compare only with the same number of folds, but {listed}. Run one again.")
        self._cases: list[Row] = []
        self._data: list[dict[int, str]] = []  # each dataset's data, by seed
        self._methods: dict[str, Row] = {}
        self._known_as: dict[tuple[str, str], str] = {}
        self._runs: dict[tuple[str, int, int], Row] = {}
        self._holders: dict[str, Results] = {}  # the source of each key's result
        self._claims: list[Row] = []
        self._shown: list[str] = []
        for source in self.sources:
            self._add(source)

    def _method(self, source: Results, entry: Row) -> str:
        identity = (entry["label"], _identity(entry))
        if identity not in self._known_as:
            label = self._known_as[identity] = _free_label(entry["label"], self._methods, source)
            self._methods[label] = _relabelled(entry, label)
        return self._known_as[identity]

    def _is_same(self, number: int, case: Row, data: dict[int, str], is_synthetic: bool) -> bool:
        other, known = self._cases[number], self._data[number]
        if shared := data.keys() & known.keys():
            return all(data[seed] == known[seed] for seed in shared)
        if {*data.values()} & {*known.values()}:
            return True
        # With no records to go by: other seeds of one simulation, or a dataset that one side could not have.
        alike = all(case.get(part) == other.get(part) for part in ("label", "settings"))
        return alike and (not data or not known or (is_synthetic and case.get("plugin") == other.get("plugin")))

    def _datasets(self, source: Results) -> list[int]:
        """The number that each of the source's datasets gets."""
        earlier, numbers = list(range(len(self._cases))), []
        seen: dict[int, dict[int, str]] = {}
        for run in source.manifest["runs"]:
            if run["data"]:
                seen.setdefault(run["case"], {})[run["seed"]] = run["data"]
        for position, case in enumerate(source.cases):
            data = seen.get(position, {})
            same = [number for number in earlier if self._is_same(number, case, data, position in source.with_truth)]
            if same:
                number = min(same, key=lambda candidate: self._cases[candidate]["label"] != case["label"])
                earlier.remove(number)
                self._cases[number] = case | self._cases[number]
            else:
                number = len(self._cases)
                taken = (other["label"] for other in self._cases if _sizes(other) == _sizes(case))
                self._cases.append(_relabelled(case, _free_label(case["label"], taken, source)))
                self._data.append({})
            self._data[number] |= data
            numbers.append(number)
        return numbers

    def _add(self, source: Results) -> None:
        methods = {label: self._method(source, entry) for label, entry in source.method_entries.items()}
        numbers = self._datasets(source)
        labels = {case["label"]: self._cases[n]["label"] for case, n in zip(source.cases, numbers, strict=True)}
        for run in source.manifest["runs"]:
            key, method, case = run["key"], methods[run["method"]], numbers[run["case"]]
            if key not in self._holders or _worth(source, key) > _worth(self._holders[key], key):
                self._holders[key] = source
            first = self._runs.get(place := (method, case, run["seed"]))
            if first is None or _worth(source, key) > _worth(self._holders[first["key"]], first["key"]):
                names = {"method": method, "family": self._methods[method]["family"]}
                self._runs[place] = run | names | {"case": case, "dataset": self._cases[case]["label"]}
        renamed = {"method": methods, "versus": methods, "dataset": labels}
        for claim in source.manifest["claims"]:
            quantities = {
                part: claim[part] | {key: new.get(claim[part][key], claim[part][key]) for key, new in renamed.items()}
                for part in ("value", "divided_by")
                if claim[part]
            }
            self._claims.append(claim | quantities)
        self._shown += [labels[label] for label in source.manifest["show"] or ()]

    def _manifest(self) -> Row:
        manifests = [source.manifest for source in self.sources]

        def joined(part: str) -> list[Any]:
            return distinct(item for manifest in manifests for item in manifest.get(part, []))

        return {
            "name": NAME,
            "description": f"The runs of: {'; '.join(manifest['name'] for manifest in manifests)}.",
            "timeout_seconds": max(manifest["timeout_seconds"] for manifest in manifests),
            "folds": next(iter(self._folds), None),
            "claims": distinct(self._claims),
            "show": None if any(manifest["show"] is None for manifest in manifests) else distinct(self._shown),
            **{part: joined(part) for part in ("metrics", "yaml", "plugins")},
            "cases": self._cases,
            "methods": list(self._methods.values()),
            "runs": list(self._runs.values()),
        }

    def published(self, folder: Path) -> Published:
        """The merged results, if `is_published`."""
        scorings = [source.manifest["scoring"] for source in self.sources]
        scored = {name: any(scoring["of"][name] for scoring in scorings) for name in ("held_out", "orders")}
        listed = {
            part: distinct(name for scoring in scorings for name in scoring["of"][part])
            for part in ("metrics", "forms")
        }
        probe = {name: values for scoring in scorings for name, values in scoring["probe"].items()}
        manifest = self._manifest() | {"scoring": {"of": listed | scored, "probe": probe}}
        return Published.of(folder, manifest, {key: source.result(key) for key, source in self._holders.items()})

    def write(self, store: Store) -> None:
        """Fill an empty store."""
        files = {
            store.path(run["key"]): self._holders[run["key"]].store.path(run["key"]) for run in self._runs.values()
        }
        kept = KeptScores(store, [])
        for source in self.sources:
            for name in source.runs.data_file[source.runs.data_file != ""].unique():
                if source.store.data_path(name).exists():
                    files[store.data_path(name)] = source.store.data_path(name)
            if source.manifest["format_version"] == 1:
                _ = source.agreement  # it gathers the scores that only the source's agreement.csv has
            kept.adopt(source.kept_scores)
        for target, origin in files.items():
            if origin.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                archive.write_atomically(target, origin.read_bytes())
        store.begin(self._manifest())
        kept.save()


def _sizes(case: Row) -> Row:
    return {name: case["settings"][name] for name in case["sizes"]}


def _worth(source: Results, key: str) -> tuple[bool, bool, bool]:
    """Of two results for one run, the one that says more is kept."""
    values = source.values[key]
    return values["status"] == "ok", "unconverged_folds" in values, values["status"] != "skipped"
