"""Many runs."""

import contextlib
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hyperbench import machine, memory, progress
from hyperbench.api.fits import PathLike, numbers_of
from hyperbench.data.records import Records
from hyperbench.errors import BrokenPlugin, Refusal
from hyperbench.experiment import document
from hyperbench.experiment.backends import Dask, Local
from hyperbench.experiment.execute import execute, finished
from hyperbench.experiment.interrupts import interruptible
from hyperbench.experiment.plan import Plan, make_plan
from hyperbench.experiment.store import Store
from hyperbench.fitting.sources import read_options, records_of
from hyperbench.io.folder import OutputFolder
from hyperbench.plugins import registry
from hyperbench.plugins.contracts import Data, Method
from hyperbench.plugins.outside import OutsideMethod
from hyperbench.plugins.settings import SettingError
from hyperbench.report.output import FOR_SCREEN, Output

if TYPE_CHECKING:  # the report's libraries take a second to import
    from hyperbench.report.experiment_report import Report

COMPARISON_SECONDS = 10  # for each fit of a method that has a time budget
_WORKER_BYTES = 2e9  # by default, each run at once needs so much free memory


def experiment_folder(out: PathLike, name: str, reads: Iterable[object] = ()) -> OutputFolder:
    return OutputFolder(Path(out), f"the experiment '{name}'", reads)


def publish(folder: OutputFolder, output: Output, staged: Path | None = None) -> "Report":
    """Write the report of the folder's store, or of a staged store, which then comes with it."""
    from hyperbench.experiment.results import Results
    from hyperbench.report.experiment_report import experiment_files

    results = Results(Store(staged or folder.path))
    with progress.phase("Writing the report"):
        files, report = experiment_files(results, output)
    results.kept_scores.save()
    folder.publish(files, staged)
    return report


def run_plan(
    plan: Plan,
    out: PathLike,
    jobs: int = 1,
    scheduler: str | None = None,
    retry_failed: bool = False,
    output: Output = FOR_SCREEN,
    max_seconds: float | None = None,
) -> "Report":
    folder, store = experiment_folder(out, plan.document.spec.name, plan.reads), Store(Path(out))
    backend = Dask(scheduler) if scheduler else Local(jobs)
    with folder.locked():
        standing = finished(plan, store, retry_failed)
        store.begin(plan.manifest())
        for data in plan.data:
            store.put_data(data)
        execute(plan, store, backend, standing, max_seconds)
        return publish(folder, output)


@interruptible()
def run(
    experiment: PathLike | dict[str, Any],
    out: PathLike,
    *,
    jobs: int = 1,
    scheduler: str | None = None,
    allow_code: bool = False,
    retry_failed: bool = False,
    **output: Any,
) -> "Report":
    """Run what is missing of an experiment (a path, a bundled name or a dict), and write its report."""
    jobs = numbers_of("run", jobs=jobs).jobs or 1
    written = Output.of(output)
    parsed = (
        document.from_python(experiment) if isinstance(experiment, dict) else document.read_document(Path(experiment))
    )
    return run_plan(make_plan(parsed, allow_code), out, jobs, scheduler, retry_failed, output=written)


def _ready(name: str) -> bool:
    try:
        method = registry.methods.create(name)
        return not (isinstance(method, OutsideMethod) or method.control)
    except (BrokenPlugin, SettingError):
        return False


def _time_budget(method: str | Method, seconds: float) -> dict[str, float]:
    """An instance keeps its own settings, and a name that does not load is left for the plan to explain."""
    with contextlib.suppress(BrokenPlugin, SettingError):
        if isinstance(method, str) and (setting := registry.methods.load(method).time_budget):
            return {setting: seconds}
    return {}


def runs_at_once() -> int:
    """A comparison's default: as many as the cores and the memory allow."""
    return max(min(machine.usable_cores(), int(memory.budget() // _WORKER_BYTES)), 1)


def comparison_plan(
    records: Records,
    methods: Iterable[str | Method],
    folds: int,
    seed: int,
    plugins: Iterable[PathLike] = (),
    max_seconds: float | None = None,
    reads: Iterable[object] = (),
) -> Plan:
    """With no methods named: all that work as installed. Those that cannot take the records say why.

    reads: the files that the records came from.
    """
    plugins = [Path(path) for path in plugins]
    registry.read_local(plugins)
    chosen: list[str | Method] = []
    for method in list(methods) or filter(_ready, registry.methods.names()):
        if method not in chosen:
            chosen.append(method)
    each_fit = min(COMPARISON_SECONDS, (max_seconds or float("inf")) / (8 * (folds + 1)))
    entries = [{"name": method, **_time_budget(method, each_fit)} for method in chosen]
    if not max_seconds:  # those with a budget take longest, so the others should run beside them
        entries.sort(key=lambda entry: len(entry) == 1)
    label = records.source
    content = {
        "name": f"Which method for {label}?",
        "seeds": [seed],
        "folds": folds,
        "plugins": list(map(str, plugins)),
        "datasets": [{"path": label, "label": label}],
        "methods": entries,
    }
    plan = make_plan(document.from_mapping(content, "compare", Path()), allow_code=True, given=Data(records))
    return replace(plan, reads=tuple(reads))


@interruptible()
def compare(
    data: Any,
    out: PathLike,
    methods: str | Method | Iterable[str | Method] = (),
    *,
    folds: int = 5,
    seed: int = 0,
    jobs: int | None = None,
    max_seconds: float | None = None,
    **options: Any,
) -> "Report":
    """Rank methods, by name or as instances, by how well they predict unseen records of the data.

    jobs: methods at once, by default one for each core.
    max_seconds: for all the methods together. The findings name those that had to be left out.
    """
    numbers = numbers_of("compare", seed=seed, jobs=jobs, folds=folds, max_seconds=max_seconds)
    output = Output.taken_from(options)
    reading = read_options(options)
    records = records_of(data, reading, seed=numbers.seed)
    several = [methods] if isinstance(methods, str | Method | type) else methods
    plan = comparison_plan(
        records,
        several,
        numbers.folds,
        numbers.seed,
        max_seconds=numbers.max_seconds,
        reads=[data, *reading.files.values()],
    )
    return run_plan(plan, out, numbers.jobs or runs_at_once(), output=output, max_seconds=numbers.max_seconds)


@interruptible()
def merge(folders: Iterable[PathLike], out: PathLike, **output: Any) -> "Report":
    """Write one store and one report from the stores of several experiments' folders. Nothing is fitted."""
    from hyperbench.experiment.merge import NAME, Merged

    sources = [Path(folders)] if isinstance(folders, str | os.PathLike) else [Path(source) for source in folders]
    if Path(out).resolve() in {source.resolve() for source in sources}:
        raise Refusal(f"{out} is one of the folders to merge. Choose another --out.")
    written, folder, merged = Output.of(output), experiment_folder(out, NAME), Merged(sources)
    with folder.locked(), folder.staging() as staged:
        merged.write(Store(staged))
        return publish(folder, written, staged)
