"""The commands on one dataset: fit, contrast and simulate."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from hyperbench.cli import arguments as a
from hyperbench.cli.console import notice, progress_shown, say
from hyperbench.errors import Refusal
from hyperbench.io.text_files import check_name

if TYPE_CHECKING:
    from hyperbench.data.records import Records


@a.writes_report
@a.reads_data
def fit(
    data: a.Data,
    out: a.Out,
    method: Annotated[str | None, Option(metavar="NAME", help="By default, auto.")] = None,
    settings: a.Settings = None,
    seed: a.Seed = 0,
    jobs: a.Jobs = None,
    report: Annotated[bool, Option(help="Without it, only the tables and fit.npz are written.")] = True,
    plugin: a.Plugins = None,
    *,
    options: a.Reading,
    output: a.Writing,
) -> None:
    """Fit one method, and write its tables, figures and report."""
    from hyperbench import machine
    from hyperbench.api.fits import A_FIT, write_folder
    from hyperbench.cli.first_use import compiling_ahead
    from hyperbench.fitting.run import fit_chosen
    from hyperbench.fitting.sources import records_of
    from hyperbench.io.folder import OutputFolder
    from hyperbench.plugins import registry

    registry.read_local(plugin or ())
    OutputFolder(out, A_FIT, reads=[data, *options.files.values()])

    def read(noisy: bool) -> "Records":
        records = records_of(data, options, noisy, seed)
        notice(records.describe())
        return records

    with progress_shown(), compiling_ahead():
        result = fit_chosen(method, a.parse_settings(settings), read, seed, jobs)
        findings = write_folder(result, out, output, report, jobs or machine.usable_cores())
    say("\n".join([*findings, f"Report: {out / 'report.html'}" if report else f"Tables: {out}"]))


def simulate(
    name: Annotated[str, Argument(metavar="NAME", help="A dataset, such as double.")],
    out: Annotated[Path, Option(metavar="FILE", help="A table if it ends in .csv or .tsv, otherwise bit strings.")],
    settings: a.Settings = None,
    seed: a.Seed = 0,
    force: Annotated[bool, Option("--force", help="Replace the file if it holds something else.")] = False,
) -> None:
    """Write a synthetic dataset. A tree is a table of tips, with a .nwk file beside it."""
    from hyperbench.fitting.sources import load_dataset
    from hyperbench.io.archive import write_atomically
    from hyperbench.io.write import to_files

    check_name(out, ".csv, .tsv or .txt")
    records = load_dataset(name, a.parse_settings(settings), seed).records
    files, options = to_files(records, out)
    for path, content in files.items():
        check_name(path, ".csv, .tsv or .txt")
        if path.exists() and not force and path.read_bytes() not in (content, b""):
            raise Refusal(f"{path} already holds something else. Choose another --out, or give --force.")
    out.parent.mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        write_atomically(path, content)
    advice = f" Read it with {shlex.join(options)}." if options else ""
    say(f"Wrote {len(records.final_states):,} {records.units} of {records.n_traits} traits to {out}.{advice}")


@a.writes_report
@a.reads_data
def contrast(
    data: Annotated[str, Argument(metavar="DATA", help="A file.")],
    group: Annotated[str, Option(metavar="COLUMN", help="Which group each record is in. It is never a trait.")],
    out: a.Out,
    settings: a.Settings = None,
    seed: a.Seed = 0,
    jobs: a.Jobs = None,
    *,
    options: a.Reading,
    output: a.Writing,
) -> None:
    """Test whether groups of records gain their traits in different orders."""
    from hyperbench.api.contrasts import A_CONTRAST, write_contrast
    from hyperbench.contrasts.run import contrast_data
    from hyperbench.io.folder import OutputFolder

    OutputFolder(out, A_CONTRAST, reads=[data, *options.files.values()])
    with progress_shown():
        result = contrast_data(data, options, group, a.parse_settings(settings), seed, jobs, notice)
        findings = write_contrast(result, out, output)
    say("\n".join([*findings, f"Report: {out / 'report.html'}"]))
