"""The commands that use a fit on new records: predict and score."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from hyperbench.cli import arguments as a
from hyperbench.cli.console import notice, progress_shown, say
from hyperbench.errors import Refusal
from hyperbench.io.text_files import check_replaceable, write_table
from hyperbench.wording import counted

if TYPE_CHECKING:
    from hyperbench.io.options import ReadOptions
    from hyperbench.results.fit import Fit


def _say_chances(title: str, chances: dict[str, float], ends: dict[str, list[float]] | None, note: str = "") -> None:
    if chances:
        say(f"{title} (95% interval{note}):" if ends else f"{title}:")
    width = max(map(len, chances), default=0)
    for trait, chance in chances.items():
        interval = f"  ({ends[trait][0]:.3f} to {ends[trait][1]:.3f})" if ends else ""
        say(f"  {trait:<{width}}  {chance:.3f}{interval}")


def _say_prediction(result: dict[str, Any], verb: str) -> None:
    say(f"From {result['state_name']} ({result['state']}). {result['support']}")
    _say_chances("Chance that an unknown trait is present", result.get("unknown", {}), result.get("unknown_interval"))
    _say_chances("Next trait", result["next"], result.get("interval"), f"; {result.get('uncertainty')}")
    if result["path"]:
        start = result.get("likeliest_state_name", "here")
        say(f"Likeliest paths from {start}" + (":" if result["paths_proven"] else " (by beam search):"))
        for path in result["paths"]:
            say(f"  {path['probability']:<8.3g}  {' → '.join(path['path'])}")
    if "time" in result:
        title = f"Chance of being {verb} within a time of {result['time']:g}, where 1 is a {result['time_unit']}"
        _say_chances(title, result["within"], result.get("within_interval"))
        _say_chances(
            "Chance of being present at the end of that time", result["present"], result.get("present_interval")
        )


def _is_predictions_header(names: list[str]) -> bool:
    from hyperbench.prediction.predict import RECORDS

    return names[-1].rstrip("_") == RECORDS


def _is_scores_header(names: list[str]) -> bool:
    return names == ["record", "log_likelihood"]


def _write_table(fit: "Fit", table: str, out: Path | None, time: float | None, options: "ReadOptions") -> None:
    from hyperbench.io.table_text import csv
    from hyperbench.prediction.predict import predict_rows, read_rows

    records = read_rows(fit, table, options)
    notice(records.describe())
    with progress_shown():
        predictions = predict_rows(fit, records, time)
        if out:
            write_table(out, predictions)
    if out is None:
        return say(csv(predictions).decode().removesuffix("\n"))
    unseen = int((predictions.iloc[:, -1] < 0.5).sum())
    doubt = f" No record of the fit is known to have gone on from the states of {unseen:,} of them." if unseen else ""
    return say(f"Wrote predictions for {counted(len(predictions), 'row')} to {out}.{doubt}")


@a.reads_data
def predict(
    folder: Annotated[Path, Argument(metavar="DIR", help="The --out folder of `hyperbench fit`.")],
    state: Annotated[
        str | None,
        Argument(
            metavar="[STATE]", help="Bits, or trait names joined by commas; 'start' for none. ? marks an unknown."
        ),
    ] = None,
    table: Annotated[str | None, Option(metavar="FILE", help="Predict for each row of this data instead.")] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="A CSV file for the table. By default it is printed.")
    ] = None,
    paths: Annotated[int, Option(min=1, max=1000, help="How many of the likeliest paths to give.")] = 3,
    time: Annotated[
        list[str] | None,
        Option(metavar="T", help="Also each trait's chance within this time. Text names the table's column of times."),
    ] = None,
    as_json: a.Json = False,
    plugin: a.Plugins = None,
    *,
    options: a.Reading,
) -> None:
    """The next trait, from a state or for each row of a table."""
    from hyperbench.io.archive import to_json
    from hyperbench.plugins import registry
    from hyperbench.prediction import predict as prediction
    from hyperbench.results.fit import load

    if (state is None) == (table is None):
        both = f", not both '{state}' and a table" if table else ", such as 'start'"
        raise Refusal(f"Give either --table FILE or a STATE{both}.")
    if table is None and out:
        raise Refusal("--out is for --table. For one state, redirect what is printed.")
    if table is not None and as_json:
        raise Refusal("--json is for one state. A table is written as CSV.")
    if out:
        check_replaceable(out, "predictions", _is_predictions_header, [table, *options.files.values()])
    horizon, options = prediction.split_times(time or [], options)
    registry.read_local(plugin or ())
    fit = load(folder)
    notice(f"A fit by {fit.summary['method']}. {fit.records.describe()}")
    if table is not None:
        return _write_table(fit, table, out, horizon, options)
    result = prediction.predict_state(fit, state, paths, horizon, options)
    if as_json:
        return say(to_json(result).rstrip())
    return _say_prediction(result, "lost" if fit.records.losses else "gained")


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
    from hyperbench.plugins import registry
    from hyperbench.prediction.score import read_like, score_table, scores_of, verdict
    from hyperbench.results.fit import load

    registry.read_local(plugin or ())
    if out:
        check_replaceable(out, "scores", _is_scores_header, [data, *options.files.values()])
    fit = load(folder)
    records = read_like(fit, data, options)
    notice(records.describe())
    with progress_shown():
        scores = scores_of(fit, records)
        sentences = verdict(fit, records, scores)
    if out:
        write_table(out, score_table(records, scores))
    say(sentences)
