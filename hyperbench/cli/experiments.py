"""The commands on many runs: run, evaluate, compare, merge and report."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from hyperbench.cli import arguments as a
from hyperbench.cli.console import notice, progress_shown, say
from hyperbench.errors import Refusal

if TYPE_CHECKING:
    from hyperbench.experiment.plan import Plan
    from hyperbench.report.experiment_report import Report

_MOST_NOTICES = 20
RunsAtOnce = Annotated[int, Option(min=1, max=1024, help="Runs at once. More than one disturbs their timing.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler.")]
RetryFailed = Annotated[bool, Option("--retry-failed", help="Redo runs that failed or timed out.")]
Publish = Annotated[
    bool, Option("--publish", help="Also write published.npz, which holds no records, and draw a small report from it.")
]


def _carry_out(
    plan: "Plan",
    out: Path,
    output: a.Writing,
    jobs: int,
    scheduler: str | None = None,
    retry_failed: bool = False,
    max_seconds: float | None = None,
    publish: bool = False,
) -> "Report":
    from hyperbench.api import experiments as api

    with progress_shown():
        return api.run_plan(plan, out, jobs, scheduler, retry_failed, output, max_seconds, publish)


def _conclude(result: "Report", out: Path) -> None:
    runs = result.own_runs
    unfinished = runs[runs.status != "ok"].drop_duplicates(["status", "method", "dataset"])
    for run in unfinished.head(_MOST_NOTICES).itertuples():
        notice(f"{run.status}: {run.method} on {run.dataset}: {run.reason}")
    if len(unfinished) > _MOST_NOTICES:
        notice(f"{len(unfinished) - _MOST_NOTICES:,} more did not finish. runs.csv has them all.")
    say("\n".join([*result.findings, f"Report: {out / 'report.html'}"]))
    raise Exit(int(result.has_failures))


def _say_order_scores(result: "Report") -> None:
    from hyperbench.report.experiment_findings import GIVEN
    from hyperbench.report.observed import score_table

    for question, table in (("first", result.observed_scores), ("next", result.observed_next_events)):
        for setting, scores in table.groupby("setting", sort=False) if len(table) else ():
            shown = score_table(scores).drop(columns="saw orders")
            say(f"\nWhich trait came {question}? {GIVEN[setting]}:")
            for row in [shown.columns, *shown.to_numpy()]:
                say("{:<28}{:<25}{:<22}{}".format(*row).rstrip())
    say("")


@a.writes_report
def run(
    experiment: Annotated[str, Argument(metavar="EXPERIMENT", help="A YAML file, or a bundled name such as quick.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="By default results/NAME. Running again resumes.")] = None,
    jobs: RunsAtOnce = 1,
    scheduler: Scheduler = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check the file and list the runs.")] = False,
    allow_code: Annotated[bool, Option("--allow-code", help="Let the file load local code or run a program.")] = False,
    retry_failed: RetryFailed = False,
    publish: Publish = False,
    *,
    output: a.Writing,
) -> None:
    """Run an experiment and write its report."""
    from hyperbench.api import experiments as api
    from hyperbench.experiment.document import read_document
    from hyperbench.experiment.execute import finished
    from hyperbench.experiment.plan import make_plan
    from hyperbench.experiment.store import Store

    document = read_document(experiment)
    out = out or Path("results") / Path(experiment).stem
    try:
        api.experiment_folder(out, document.spec.name)
    except Refusal as error:
        if not dry_run:
            raise
        notice(f"A real run would be refused: {error}")
    plan = make_plan(document, allow_code)
    if not dry_run:
        _conclude(_carry_out(plan, out, output, jobs, scheduler, retry_failed, publish=publish), out)
    standing = finished(plan, Store(out), retry_failed)
    for planned in plan.runs:
        row = planned.row
        size = f"L = {row['n_traits']}, {row['n_records']} records" if row["n_records"] else "not available"
        say(
            f"{'stored' if planned.key in standing else 'to do '}  {row['method']} on "
            f"{row['dataset']} ({size}), seed {row['seed']}"
        )
    say(f"{len(plan.runs):,} runs, {sum(planned.key not in standing for planned in plan.runs):,} to do.")


@a.writes_report
def evaluate(
    method: Annotated[str, Argument(metavar="METHOD", help="An installed method, or one in a --plugin file.")],
    suite: Annotated[
        str, Option(metavar="NAME", help="observed, cohorts, simulated or trees; or the folder of a published suite.")
    ],
    out: a.Out,
    settings: a.Settings = None,
    plugin: a.Plugins = None,
    jobs: RunsAtOnce = 1,
    scheduler: Scheduler = None,
    retry_failed: RetryFailed = False,
    *,
    output: a.Writing,
) -> None:
    """Run one method on a frozen suite, and rank it among the published ones."""
    from hyperbench.api import experiments as api

    with progress_shown():
        result = api.evaluate(
            method,
            suite,
            out,
            plugin=plugin or (),
            settings=a.parse_settings(settings),
            jobs=jobs,
            scheduler=scheduler,
            retry_failed=retry_failed,
            **dict(output),
        )
    _conclude(result, out)


@a.writes_report
@a.reads_data
def compare(
    data: a.Data,
    out: a.Out,
    method: Annotated[list[str] | None, Option(metavar="NAME", help="Repeat it. By default, all that apply.")] = None,
    folds: Annotated[int, Option(min=2, max=1000, help="Of the cross-validation.")] = 5,
    max_seconds: Annotated[
        float | None, Option(min=1, metavar="S", help="For all the methods together. Slow ones are left out.")
    ] = None,
    seed: a.Seed = 0,
    jobs: a.Jobs = None,
    plugin: a.Plugins = None,
    *,
    options: a.Reading,
    output: a.Writing,
) -> None:
    """Say which method predicts this data best."""
    from hyperbench.api import experiments as api
    from hyperbench.fitting.sources import records_of
    from hyperbench.plugins import registry
    from hyperbench.report.experiment_findings import gap_text

    registry.read_local(plugin or ())
    records = records_of(data, options, seed=seed)
    notice(records.describe())
    reads = [data, *options.files.values()]
    plan = api.comparison_plan(records, method or (), folds, seed, plugin or (), max_seconds, reads)
    result = _carry_out(plan, out, output, jobs or api.runs_at_once(), max_seconds=max_seconds)
    say(f"{'method':<20}{'held out':>10}   {'behind the best':<18}verdict")
    for place, row in enumerate(result.scores.itertuples()):
        behind = gap_text(row.behind_best, row.paired_standard_error) if place else ""
        say(f"{row.method:<20}{row.held_out_log_likelihood:>10.3f}   {behind:<18}{row.verdict}")
    if (error := result.scores.monte_carlo_error.max()) >= 0.0005:
        say(f"Some scores are sampled, with a Monte Carlo error of at most {error:.3f}.")
    if len(result.observed_scores):
        _say_order_scores(result)
    if len(result.consensus.columns):
        pairs = [f"{row.before} ahead of {row.after}" for row in result.consensus.head(10).itertuples()]
        if len(result.consensus) > len(pairs):
            pairs.append(f"and {len(result.consensus) - len(pairs):,} more in consensus.csv")
        agreed = f"{'; '.join(pairs)}. This mostly says which trait is commoner" if pairs else "no pair of traits"
        say(f"On paths that run until they have every trait, all methods agree on: {agreed}.")
    _conclude(result, out)


@a.writes_report
def merge(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Folders of run or compare, or published reports.")],
    out: a.Out,
    plugin: a.Plugins = None,
    *,
    output: a.Writing,
) -> None:
    """Write one report from several experiments' stored results, fitting nothing."""
    from hyperbench.api import experiments as api
    from hyperbench.plugins import registry

    registry.read_local(plugin or ())
    _conclude(api.merge(folders, out, **dict(output)), out)


@a.writes_report
def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="The --out folder of any command that writes a report.")],
    plugin: a.Plugins = None,
    publish: Publish = False,
    *,
    output: a.Writing,
) -> None:
    """Write the report again from stored results, fitting nothing."""
    from hyperbench.api.rebuild import rebuild
    from hyperbench.plugins import registry

    registry.read_local(plugin or ())
    with progress_shown():
        result = rebuild(folder, publish=publish, **dict(output))
    say("\n".join([*(result if isinstance(result, list) else result.findings), f"Report: {folder / 'report.html'}"]))
