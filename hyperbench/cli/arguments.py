"""Options that several commands share."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from hyperbench.errors import Refusal

if TYPE_CHECKING:
    from hyperbench.data.options import ReadOptions

_READING = "Reading a file"

Data = Annotated[str, Argument(metavar="DATA", help="A file, or the name of a dataset.")]
Out = Annotated[Path, Option(metavar="DIR", help="A new or empty folder, or one that this command wrote.")]
Seed = Annotated[int, Option(min=0, help="Seeds all randomness.")]
Jobs = Annotated[int, Option(min=1, max=1024, help="Runs at once, or for `fit`, threads.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting; `hyperbench list` has them.")
]
Plugins = Annotated[list[Path] | None, Option("--plugin", metavar="FILE", help="Load the plugins in a Python file.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Tree = Annotated[
    Path | None,
    Option(metavar="FILE", help="A Newick or NEXUS tree whose tips are the rows.", rich_help_panel=_READING),
]
Losses = Annotated[bool, Option("--losses", help="Traits are lost: a change is from 1 to 0.", rich_help_panel=_READING)]
Missing = Annotated[
    list[str] | None, Option(metavar="CODE", help="A value that means unknown.", rich_help_panel=_READING)
]
Id = Annotated[str | None, Option("--id", metavar="COLUMN", help="Whose visit a row is.", rich_help_panel=_READING)]
Time = Annotated[str | None, Option(metavar="COLUMN", help="When the visit was.", rich_help_panel=_READING)]
Ignore = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="A column that is no trait.", rich_help_panel=_READING)
]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.", rich_help_panel=_READING)]


def parse_settings(pairs: list[str] | None) -> dict[str, Any]:
    """Values stay text for the plugin's types to convert, except a JSON list or object. Repeats make a list."""
    found: dict[str, list[Any]] = {}
    for pair in pairs or []:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not equals or not key:
            raise Refusal(f"--set {pair}: write it as KEY=VALUE.")
        try:
            value = json.loads(text) if text[:1] in "[{" or text.isdigit() or text == "null" else text
        except ValueError:
            value = text
        found.setdefault(key, []).append(value)
    return {key: values[0] if len(values) == 1 else values for key, values in found.items()}


def read_options(
    tree: Tree, losses: Losses, missing: Missing, id_: Id, time: Time, ignore: Ignore, sheet: Sheet
) -> "ReadOptions":
    from hyperbench.data.options import ReadOptions

    codes, ignored = tuple(missing or ()), tuple(ignore or ())
    return ReadOptions(tree=tree, losses=losses, missing=codes, id=id_, time=time, ignore=ignored, sheet=sheet)
