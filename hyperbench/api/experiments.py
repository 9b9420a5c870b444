"""Many runs."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hyperbench import machine, memory, progress
from hyperbench.api.fits import PathLike, numbers_of
from hyperbench.data.records import Records
from hyperbench.errors import BrokenPlugin, Refusal
from hyperbench.experiment import document, published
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
# A published report leaves these out if they are large. `rebuild` writes them again.
_LONG_TABLES, _MOST_PUBLISHED_BYTES = ("agreement.csv", "observed_pairs.csv"), 300_000


def experiment_folder(out: PathLike, name: str, reads: Iterable[object] = ()) -> OutputFolder:
    return OutputFolder(Path(out), f"the experiment '{name}'", reads)


def write_report(
    folder: OutputFolder, store: Store, output: Output, staged: Path | None = None, publish: bool = False
) -> "Report":
    """Write a store's report. Published results are written beside it, and so is a store that is `staged`.

    publish: draw it from the store's published form, and keep the folder small enough for a repository.
    """
    from hyperbench.experiment.publishing import publishable
    from hyperbench.experiment.results import Results
    from hyperbench.report.experiment_report import experiment_files

    stored = Results(store)
    with progress.phase("Writing the report"):
        results = Results(publishable(stored)) if publish and not stored.is_published else stored
        files, report = experiment_files(results, output, linked=publish)
    for name in _LONG_TABLES if publish else ():
        if isinstance(table := files.get(name), bytes) and len(table) > _MOST_PUBLISHED_BYTES:
            del files[name]
    if isinstance(results.store, published.Published):
        files[published.FILE_NAME] = results.store.content()
    stored.kept_scores.save()
    folder.publish(files, staged)
    return report


@contextlib.contextmanager
def _carried_out(
    plan: Plan, out: PathLike, jobs: int, scheduler: str | None, retry_failed: bool, max_seconds: float | None = None
) -> Iterator[tuple[OutputFolder, Store]]:
    """The folder, still locked, and its store with all the plan's runs."""
    folder, store = experiment_folder(out, plan.document.spec.name, plan.reads), Store(Path(out))
    backend = Dask(scheduler) if scheduler else Local(jobs)
    with folder.locked():
        standing = finished(plan, store, retry_failed)
        store.begin(plan.manifest())
        for data in plan.data:
            store.put_data(data)
        execute(plan, store, backend, standing, max_seconds)
        yield folder, store


def run_plan(
    plan: Plan,
    out: PathLike,
    jobs: int = 1,
    scheduler: str | None = None,
    retry_failed: bool = False,
    output: Output = FOR_SCREEN,
    max_seconds: float | None = None,
    publish: bool = False,
) -> "Report":
    if publish:
        from hyperbench.experiment.suites import check_frozen

        check_frozen(plan, Path(out))
    with _carried_out(plan, out, jobs, scheduler, retry_failed, max_seconds) as (folder, store):
        return write_report(folder, store, output, publish=publish)


@interruptible()
def run(
    experiment: PathLike | dict[str, Any],
    out: PathLike,
    *,
    jobs: int = 1,
    scheduler: str | None = None,
    allow_code: bool = False,
    retry_failed: bool = False,
    publish: bool = False,
    **output: Any,
) -> "Report":
    """Run what is missing of an experiment (a path, a bundled name or a dict), and write its report.

    publish: also write published.npz, which holds no records, and draw the report from that.
    """
    jobs = numbers_of("run", jobs=jobs).jobs or 1
    written = Output.of(output)
    parsed = (
        document.from_python(experiment) if isinstance(experiment, dict) else document.read_document(Path(experiment))
    )
    return run_plan(make_plan(parsed, allow_code), out, jobs, scheduler, retry_failed, output=written, publish=publish)


@interruptible()
def evaluate(
    method: str | Method,
    suite: PathLike,
    out: PathLike,
    *,
    plugin: PathLike | Iterable[PathLike] = (),
    settings: Mapping[str, Any] | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    retry_failed: bool = False,
    **options: Any,
) -> "Report":
    """Run one method on a frozen suite, and report it among the published methods.

    method: a name or an instance. plugin: the Python files that define it, if it is not installed.
    suite: observed, cohorts, simulated or trees; or the folder of a published experiment that declares a suite.
    options: the report's, and the method's settings. `settings` takes those too, whatever their names.
    """
    from hyperbench.experiment.results import Results
    from hyperbench.experiment.suites import Suite

    jobs, output = numbers_of("evaluate", jobs=jobs).jobs or 1, Output.taken_from(options)
    registry.read_local(plugins := _paths(plugin))
    chosen = {**options, **(settings or {})}
    registry.methods.create(method, chosen)  # a wrong name or setting is refused before any data is fetched
    frozen = Suite.open(suite)
    plan = frozen.plan(method, chosen, plugins)
    with _carried_out(plan, out, jobs, scheduler, retry_failed) as (folder, store):
        results = Results(store)
        joined = frozen.joined_by(results)
        results.kept_scores.save()
        return write_report(folder, joined, output)


def _paths(given: PathLike | Iterable[PathLike]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else [Path(path) for path in given]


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
    """Write one report from several experiments' folders, with their stores or published results. Nothing is fitted."""
    from hyperbench.experiment.merge import NAME, Merged

    sources = _paths(folders)
    if Path(out).resolve() in {source.resolve() for source in sources}:
        raise Refusal(f"{out} is one of the folders to merge. Choose another --out.")
    written, folder, merged = Output.of(output), experiment_folder(out, NAME), Merged(sources)
    with folder.locked(), folder.staging() as staged:
        if merged.is_published:
            return write_report(folder, merged.published(folder.path), written)
        merged.write(Store(staged))
        return write_report(folder, Store(staged), written, staged)
