"""The command that checks a fit on new records."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from hyperbench.cli import arguments as a
from hyperbench.cli.console import notice, progress_shown, say
from hyperbench.cli.text_files import check_replaceable, write_table

_HEADERS = (b"record,log_likelihood", b"record\tlog_likelihood")


@a.reads_data
def score(
    folder: Annotated[Path, Argument(metavar="DIR", help="The --out folder of `hyperbench fit`.")],
    data: a.Data,
    out: Annotated[Path | None, Option(metavar="FILE", help="A CSV file for each record's score.")] = None,
    plugin: a.Plugins = None,
    *,
    options: a.Reading,
) -> None:
    """Check a fit on new records: the log-likelihood of each, given its number of traits."""
    from hyperbench.fitting.fit import load
    from hyperbench.fitting.score import read_like, score_table, scores_of, verdict
    from hyperbench.plugins import registry

    registry.read_local(plugin or ())
    if out:
        check_replaceable(out, "scores", _HEADERS.__contains__)
    fit = load(folder)
    records = read_like(fit, data, options)
    notice(records.describe())
    with progress_shown():
        scores = scores_of(fit, records)
        said = verdict(fit, records, scores)
    if out:
        write_table(out, score_table(records, scores))
    say(said)
