"""An experiment as a list of runs, each with its data and its key."""

import logging
import pickle
from dataclasses import dataclass
from typing import Any

from hyperbench import machine
from hyperbench.errors import BrokenPlugin, Refusal, nearest
from hyperbench.experiment import keys
from hyperbench.experiment.claims import check_claims
from hyperbench.experiment.document import Document
from hyperbench.experiment.keys import array_digest, code_digest, digest, instance_digest, pack, source_digest
from hyperbench.experiment.store import DataFile
from hyperbench.experiment.sweep import Variant, expand
from hyperbench.experiment.task import Result, Task
from hyperbench.fitting.sources import load_dataset
from hyperbench.io.options import ReadOptions
from hyperbench.io.read import read_records
from hyperbench.models.storage import to_arrays
from hyperbench.plugins import registry
from hyperbench.plugins.contracts import Data, Dataset, Method

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """`work` is a task, or the result if that is known without one. `row` says which run it is."""

    key: str
    row: dict[str, Any]
    sizes: dict[str, Any]
    work: Task | Result


@dataclass(frozen=True)
class Plan:
    """`reads` has the files that the datasets were read from."""

    document: Document
    metrics: tuple[str, ...]
    cases: list[dict[str, Any]]
    methods: list[dict[str, Any]]
    plugins: list[dict[str, str]]
    data: list[DataFile]
    runs: list[Run]
    reads: tuple[object, ...] = ()

    def manifest(self) -> dict[str, Any]:
        """All that the report needs beside the results."""
        spec = self.document.spec
        return {
            **spec.model_dump(include={"name", "description", "timeout_seconds", "folds", "claims", "show", "suite"}),
            "metrics": self.metrics,
            "yaml": [self.document.text] if self.document.text else [],
            "plugins": self.plugins,
            "cases": self.cases,
            "methods": self.methods,
            "runs": [{**run.row, "key": run.key} for run in self.runs],
        }


def _local_plugins(document: Document, allow_code: bool) -> registry.LocalFiles:
    if document.spec.plugins and not allow_code:
        raise document.refusal(("plugins",), "This loads local code. If you trust the file, give --allow-code.")
    try:
        return registry.read_local(document.folder / name for name in document.spec.plugins)
    except (Refusal, BrokenPlugin) as error:
        raise document.refusal(("plugins",), error) from None


def _check_names(document: Document, metrics: tuple[str, ...], datasets: list[Variant], methods: list[Variant]) -> None:
    def check(place: tuple[str | int, ...], name: str | None, valid: set[str]) -> None:
        if name is not None and name not in valid:
            raise document.refusal(place, f"There is no '{name}' here. {nearest(name, valid)}")

    for i, name in enumerate(metrics):
        check(("metrics", i), name, {*registry.metrics.names()})
    for i, name in enumerate(document.spec.show or ()):
        check(("show", i), name, {dataset.label for dataset in datasets})
    labels = {method.label for method in methods}
    choices = {
        "method": labels,
        "versus": labels | {"truth"},
        "dataset": {dataset.label for dataset in datasets},
        "metric": {*metrics},
    }
    for i, claim in enumerate(document.spec.claims):
        for part in ("value", "divided_by"):
            for key, valid in choices.items():
                check(("claims", i, part, key), getattr(getattr(claim, part), key, None), valid)
    if suite := document.spec.suite:
        check(("suite", "reference"), suite.reference, labels)
        for i, name in enumerate(suite.datasets):
            check(
                ("suite", "datasets", i), name, {name for one in datasets for name in (one.label, one.stem, one.name)}
            )
        reference = next(method for method in methods if method.label == suite.reference)
        for dataset in (dataset for dataset in datasets if dataset.is_among(suite.datasets)):
            if dataset.path:
                raise document.refusal(dataset.place, "Others must load a suite's datasets, so make this a plugin.")
            if not reference.takes(dataset):
                raise document.refusal(reference.place, f"A suite's reference must run on {dataset.label} too.")


def _load(document: Document, dataset: Variant, seed: int, noisy: bool) -> Data | Result:
    """A bad file refuses the experiment. A dataset that cannot be had costs only its own runs."""
    if dataset.path and isinstance(dataset.checked, ReadOptions):
        try:
            return Data(read_records(dataset.path, dataset.checked, noisy))
        except Refusal as error:
            raise document.refusal(dataset.place, error) from None
    try:
        if dataset.checked is None:
            raise dataset.broken or AssertionError
        return load_dataset(dataset.name, dataset.checked.model_dump(exclude_unset=True), seed)
    except Refusal as error:
        return Result.without_fit("skipped", error)
    except Exception as error:
        return Result.of_error(error)


@dataclass(frozen=True)
class _Prepared:
    """A method as its tasks carry it, and its part of their keys."""

    settings: dict[str, Any]
    instance: bytes | None
    code: str
    identity: str


def _prepare(document: Document, variant: Variant, local: registry.LocalFiles) -> _Prepared | None:
    if not isinstance(method := variant.checked, Method):
        return None
    code = code_digest(type(method), local=local)
    shared = (variant.name, method.fingerprint(), code, machine.versions())
    if not variant.is_instance:
        return _Prepared(method.model_dump(exclude_unset=True), None, code, digest(method.model_dump(), *shared))
    try:
        return _Prepared({}, pack(method), code, digest(instance_digest(method), *shared))
    except (pickle.PicklingError, TypeError, ValueError, RuntimeError) as error:
        message = f"{variant.label} cannot be sent to a worker ({error}). Create that object inside its fit method."
        raise document.refusal(variant.place, message) from error


def make_plan(document: Document, allow_code: bool = False, given: Data | None = None) -> Plan:
    """`given` stands in for every dataset, for data that has been read already."""
    spec, plugins = document.spec, _local_plugins(document, allow_code)
    datasets, methods = expand(document, allow_code)
    metrics = tuple(registry.metrics.names() if spec.metrics is None else spec.metrics)
    _check_names(document, metrics, datasets, methods)
    noisy = any(isinstance(method.checked, Method) and method.checked.noise for method in methods)
    source_digest.cache_clear()  # a notebook outlives edits to the files that it imports
    prepared = [_prepare(document, method, plugins) for method in methods]
    loaded: dict[int, Data | Result] = {}
    cases: dict[int, dict[str, Any]] = {}
    files: dict[str, DataFile] = {}
    runs = []
    # Seeds are outermost, so that repeats are spread over the whole experiment and not run back to back.
    for seed in spec.seeds:
        for case, dataset in enumerate(datasets):
            if dataset.seeds and seed not in dataset.seeds:
                continue
            if case not in loaded or (isinstance(loaded[case], Data) and not dataset.path):
                loaded[case] = given or _load(document, dataset, seed, noisy)
            data = loaded[case]
            records, truth = data if isinstance(data, Data) else (None, None)
            arrays = to_arrays(truth, "truth") if truth else None
            data_key = records and digest(records.digest, array_digest(arrays or {}))
            file = DataFile.of(records, arrays) if records else None
            if file:
                files.setdefault(file.name, file)
            if case not in cases:
                cases[case] = _case(dataset, data, plugins)
                if spec.suite:
                    cases[case]["in_suite"] = dataset.is_among(spec.suite.datasets)
                if records and not given and (truth is None or case < 20):
                    log.info("%s", records.describe())
            if records:  # unlike `data_key` it leaves out the truth, whose last bits differ between processors
                cases[case].setdefault("draws", {})[str(seed)] = digest(records.digest)
            for method, ready in zip(methods, prepared, strict=True):
                if not method.takes(dataset):
                    continue
                row = {
                    "method": method.label,
                    "dataset": dataset.label,
                    "n_traits": records.n_traits if records else dataset.settings.get("n_traits"),
                    "n_records": records.n_records if records else None,
                    "seed": seed,
                    "case": case,
                    "family": method.stem,
                    "data": data_key,
                    "data_file": file.name if file else "",
                }
                work: Task | Result
                key = digest(row)
                if not isinstance(data, Data):
                    work = data
                elif ready is None:
                    work = Result.of_error(method.broken or AssertionError())
                else:
                    case_and_seed = (data.records, arrays, seed, spec.folds, metrics, plugins)
                    ends = (ready.code, spec.timeout_seconds, spec.memory_mb, ready.instance)
                    work = Task(method.name, ready.settings, *case_and_seed, *ends)
                    key = digest(ready.identity, data_key, seed, spec.folds)
                runs.append(Run(key, row, dataset.sizes(), work))
    by_label = {method.label: method.checked for method in methods if isinstance(method.checked, Method)}
    check_claims(document, by_label, [(run.row, run.work) for run in runs if isinstance(run.work, Task)])
    about_cases = [cases[case] for case in range(len(datasets))]
    about_methods = [_method(method, plugins) for method in methods]
    used = [entry["plugin"] for entry in about_methods + about_cases]
    used += [keys.of_plugin(registry.metrics, name) for name in metrics]
    versions = list({digest(plugin): plugin for plugin in used if plugin}.values())
    reads = [
        path
        for dataset in datasets
        if isinstance(dataset.checked, ReadOptions)
        for path in (dataset.path, *dataset.checked.files.values())
    ]
    return Plan(document, metrics, about_cases, about_methods, versions, list(files.values()), runs, tuple(reads))


def _entry(variant: Variant) -> dict[str, Any]:
    """What the manifest says of both a dataset and a method."""
    defaults = variant.checked.model_dump(exclude={*variant.settings}) if variant.checked else {}
    return {"label": variant.label, "family": variant.stem, "settings": variant.settings, "defaults": defaults}


def _method(method: Variant, local: registry.LocalFiles) -> dict[str, Any]:
    """`code` tells two versions of a method apart."""
    plugin = keys.of_plugin(registry.methods, method.name, local)
    fingerprint = ""
    if isinstance(method.checked, Method):
        fingerprint = method.checked.fingerprint()
        if method.is_instance:
            plugin = keys.of_instance(method.name, method.checked)
    return _entry(method) | {"plugin": plugin, "code": digest(method.name, plugin and plugin["hash"], fingerprint)}


def _case(dataset: Variant, data: Data | Result, local: registry.LocalFiles) -> dict[str, Any]:
    declared = dataset.checked if isinstance(dataset.checked, Dataset) else None
    case = _entry(dataset) | {
        "sizes": list(dataset.sizes()),
        "role": declared.role if declared else None,
        "study": dataset.study or (declared.study if declared else ""),
        "overlap": declared.overlap if declared else "",
        "plugin": None if dataset.path else keys.of_plugin(registry.datasets, dataset.name, local),
    }
    if isinstance(data, Result):
        return case
    records = data.records
    return case | {
        "traits": records.traits,
        "losses": records.losses,
        "read": records.describe(),
        "citation": records.citation,
    }
