"""DATA is a file, an object or a dataset's name."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hyperbench.data.records import Records
from hyperbench.errors import Refusal, nearest
from hyperbench.io.options import ReadOptions
from hyperbench.io.read import read_records
from hyperbench.plugins import registry
from hyperbench.plugins.contracts import Data
from hyperbench.plugins.settings import validate


def read_options(given: Mapping[str, Any]) -> ReadOptions:
    return validate(ReadOptions, given, "read")


def load_dataset(name: str, settings: Mapping[str, Any], seed: int) -> Data:
    """Named for the dataset and with its citation, so that no path of this machine reaches a report."""
    dataset = registry.datasets.create(name, settings)
    records, truth = dataset.load(seed)
    notes = tuple(note for note in records.notes if note.startswith("Left out"))
    return Data(replace(records, source=name, citation=dataset.citation, notes=notes, lines=None), truth)


def is_dataset(data: Any) -> bool:
    """A file of the same name wins; a folder, such as an earlier --out, does not."""
    if not isinstance(data, str) or Path(data).is_file():
        return False
    if data not in (names := registry.datasets.names()) and not Path(data).suffix and not Path(data).exists():
        raise Refusal(f"'{data}' is neither a file nor a dataset. {nearest(data, names)}")
    return data in names


def _keeps_commonest(name: str) -> bool:
    """Whether the dataset's `n_traits` does what `--top` does."""
    dataset = registry.datasets.create(name)
    return "n_traits" in type(dataset).model_fields and dataset.role is not None


def records_of(data: Any, options: ReadOptions, noisy: bool = False, seed: int = 0) -> Records:
    if not isinstance(data, Records) and not is_dataset(data):
        return read_records(data, options, noisy)
    given, settings = options.model_dump(exclude_defaults=True), {}
    if "top" in given and not isinstance(data, Records) and _keeps_commonest(data):
        settings["n_traits"] = given.pop("top")
    for name in given:
        raise Refusal(
            f"--{name.replace('_', '-')} is an option for reading a file, and this data has been read already."
        )
    return data if isinstance(data, Records) else load_dataset(data, settings, seed).records
