"""Options that several commands share."""

import json
from collections.abc import Callable, Sequence
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from typer import Argument, Option

from hyperbench.errors import Refusal
from hyperbench.report.figures import painters

if TYPE_CHECKING:
    from hyperbench.io.options import ReadOptions
    from hyperbench.report.output import Output

Data = Annotated[str, Argument(metavar="DATA", help="A file, or the name of a dataset.")]
Out = Annotated[Path, Option(metavar="DIR", help="A new or empty folder, or one that this command wrote.")]
Seed = Annotated[int, Option(min=0, help="Seeds all randomness.")]
Jobs = Annotated[int | None, Option(min=1, max=1024, help="The cores to use. By default, all.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting; `hyperbench list` has them.")
]
Plugins = Annotated[list[Path] | None, Option("--plugin", metavar="FILE", help="Load the plugins in a Python file.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Reading: TypeAlias = "ReadOptions"  # quoted, since --help must not wait for pydantic
Writing: TypeAlias = "Output"


def parse_settings(pairs: list[str] | None) -> dict[str, Any]:
    """Values stay text for the plugin's types to convert, except a JSON list or object. Repeats make a list."""
    settings: dict[str, list[Any]] = {}
    for pair in pairs or []:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not equals or not key:
            raise Refusal(f"--set {pair}: write it as KEY=VALUE.")
        try:
            value = json.loads(text) if text[:1] in "[{" or text.isdigit() or text == "null" else text
        except ValueError:
            value = text
        settings.setdefault(key, []).append(value)
    return {key: values[0] if len(values) == 1 else values for key, values in settings.items()}


def _option(name: str, kind: Any, metavar: str | None, text: str, panel: str) -> Parameter:
    option = Option(f"--{name.replace('_', '-')}", metavar=metavar, help=text, rich_help_panel=panel)
    default = False if kind is bool else None
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option])


def _reading(name: str, kind: Any, metavar: str | None, text: str) -> Parameter:
    return _option(name, kind, metavar, text, "Reading a file")


_ONE, _MANY = str | None, list[str] | None
_READING = (
    _reading("format", _ONE, "NAME", "A tool's format, where the file does not show it; 'table' for none."),
    _reading("sheet", _ONE, "NAME", "The sheet of a workbook."),
    _reading("transpose", bool, None, "Traits are in rows."),
    _reading("long", _ONE, "RECORD,TRAIT[,VALUE]", "The columns of a table with a row for each record and trait."),
    _reading("split", _ONE, "TEXT", "With --long, a cell is a list of traits with this separator."),
    _reading("trait", _MANY, "PATTERN", "Only these are traits. Repeat it; * matches anything."),
    _reading("ignore", _MANY, "PATTERN", "These are no traits. Repeat it; * matches anything."),
    _reading("top", int | None, "N", "Keep the N commonest traits."),
    _reading("present", _MANY, "CODE", "A value that means present."),
    _reading("absent", _MANY, "CODE", "A value that means absent. With --trait, any other text means present."),
    _reading("missing", _MANY, "CODE", "A value that means unknown."),
    _reading("threshold", _MANY, "'NAME>VALUE'", "A column of numbers is a trait where this holds. Also >=, < and <=."),
    _reading("variant_class", _MANY, "PATTERN", "The classes of variant that count in a MAF. Repeat it."),
    _reading("losses", bool, None, "Traits are lost: a change is from 1 to 0."),
    _reading("pairs", _ONE, "'a.*,d.*'", "The ancestor's and the descendant's columns, where a row is a pair."),
    _reading("tree", Path | None, "FILE", "A Newick or NEXUS tree whose tips are the rows."),
    _reading("root", _ONE, "TIP|midpoint", "Root the tree on that outgroup, or at its midpoint."),
    _reading("id", _ONE, "COLUMN", "Whose visit or sample a row is."),
    _reading("time", _ONE, "COLUMN", "When the visit was."),
    _reading(
        "date_format", _ONE, "FORMAT", "How the dates are written, such as %d/%m/%Y; 'number' if they are no dates."
    ),
    _reading("visits", _ONE, "A,B,C", "The order of visits that have names."),
    _reading(
        "fraction", _ONE, "COLUMN|reads", "Allele fractions, which order a sample's mutations; 'reads' for a MAF's."
    ),
    _reading("depth", _ONE, "COLUMN", "The read depth of each allele fraction."),
    _reading("copy_number", _ONE, "COLUMN", "The copy number at each allele fraction. By default, 2."),
    _reading("metadata", Path | None, "FILE", "A table with more columns for the records, joined by their names."),
    _reading("cluster", _ONE, "COLUMN|none", "Records that share a value are relatives; 'none' turns a format's off."),
    _reading("covariate", _MANY, "COLUMN", "A number or category that may change the rates. Repeat it."),
)


def _writing(name: str, kind: Any, metavar: str | None, text: str) -> Parameter:
    return _option(name, kind, metavar, text, "Figures and tables to print")


_WRITING = (
    _writing("dpi", int | None, "N", "The resolution of the PNG files; 300 or 600 for print."),
    _writing("vector", _ONE, "svg|pdf", "The format of each figure's vector file. By default, svg."),
    _writing("latex", bool, None, "Also write the report's tables as LaTeX, in tables/."),
)
Command = Callable[..., None]


def _with_group(command: Command, keyword: str, group: Sequence[Parameter], check: Callable[[Any], Any]) -> Command:
    """The command with a group of options, which it gets checked and together as that keyword.

    An option that the command has already stays its own.
    """
    group = [parameter for parameter in group if parameter.name not in signature(command).parameters]

    @wraps(command)
    def with_options(**arguments: Any) -> None:
        given = {parameter.name: value for parameter in group if (value := arguments.pop(parameter.name)) is not None}
        command(**arguments, **{keyword: check(given)})

    # Typer reads a command's options from these two.
    parameters = [
        *(parameter for parameter in signature(command).parameters.values() if parameter.name != keyword),
        *group,
    ]
    with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    with_options.__dict__["__signature__"] = Signature(parameters)
    return with_options


def _read_options(given: dict[str, Any]) -> "ReadOptions":
    from hyperbench.fitting.sources import read_options

    return read_options(given)


def _output(given: dict[str, Any]) -> "Output":
    from hyperbench.report.output import Output

    return Output.of(given)


def reads_data(command: Command) -> Command:
    """Give a command every reading option, as its keyword `options: Reading`."""
    return _with_group(command, "options", _READING, _read_options)


def writes_report(command: Command) -> Command:
    """Give a command the options for figures and tables, as its keyword `output: Writing`."""
    with_output = _with_group(command, "output", _WRITING, _output)

    @wraps(with_output)
    def with_painters(**arguments: Any) -> None:
        from hyperbench.machine import usable_cores

        if arguments.get("report", True) and not arguments.get("dry_run"):
            painters.start(min(arguments.get("jobs") or usable_cores(), usable_cores()))
        with_output(**arguments)

    return with_painters
