"""Results on disk: a checksummed file for each run and for each draw of data, and a manifest of the runs."""

import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, NonNegativeInt

from hyperbench.arrays import Array, prefixed, section
from hyperbench.data.records import Records, load_records
from hyperbench.errors import Refusal
from hyperbench.experiment.keys import array_digest, digest
from hyperbench.experiment.spec import Claim, SuiteEntry
from hyperbench.experiment.task import Result
from hyperbench.io import archive
from hyperbench.results import format_1


class _Case(BaseModel):
    label: str
    family: str
    settings: dict[str, Any]
    sizes: list[str]


class _Run(BaseModel):
    key: str
    method: str
    dataset: str
    n_traits: int | None
    n_records: int | None
    seed: int
    case: NonNegativeInt
    family: str
    data: str | None
    data_file: str = ""


class _Method(BaseModel):
    label: str
    family: str
    settings: dict[str, Any]
    defaults: dict[str, Any]
    code: str


class _Manifest(BaseModel):
    """What a report needs of a manifest."""

    name: str
    description: str
    timeout_seconds: float
    folds: int | None
    claims: list[Claim]
    show: list[str] | None
    metrics: list[str]
    cases: list[_Case]
    runs: list[_Run] = Field(min_length=1)
    methods: list[_Method] = []
    plugins: list[dict[str, str]] = []
    yaml: list[str] = []
    suite: SuiteEntry | None = None


def check_manifest(manifest: Mapping[str, Any], path: Path) -> None:
    """Raises `Refusal` for a later format, and `ValueError`, `KeyError` or `TypeError` for one that is damaged."""
    archive.check_version(manifest, path)
    checked = _Manifest.model_validate(manifest)
    if max(run.case for run in checked.runs) >= len(checked.cases):
        raise ValueError("a run has no dataset")


@dataclass(frozen=True, eq=False)
class DataFile:
    """One draw of a dataset, as it is stored: its records, and its truth if that is known."""

    header: dict[str, Any]
    arrays: dict[str, Array]

    @classmethod
    def of(cls, records: Records, truth: Mapping[str, Array] | None) -> "DataFile":
        header, arrays = records.dump()
        return cls({"records": header}, prefixed("records", arrays) | dict(truth or {}))

    @cached_property
    def name(self) -> str:
        """It covers the records' labels too, which a run's key does not."""
        return digest(self.header, list(self.arrays), array_digest(self.arrays))


class Store:
    """Results of earlier versions of the experiment stay, so going back to one costs nothing."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder / "store"
        self.manifest_path = self.folder / "manifest.json"

    def path(self, key: str) -> Path:
        return self.folder / f"{Path(key).name}.npz"

    def data_path(self, name: str) -> Path:
        return self.folder / "data" / f"{Path(name).name}.npz"

    def put_data(self, data: DataFile) -> None:
        """Unless it is there, and whole."""
        with contextlib.suppress(archive.Damaged):
            self.data(data.name)
            return
        self.data_path(data.name).parent.mkdir(exist_ok=True)
        header = {"name": data.name, **data.header}
        archive.write_atomically(self.data_path(data.name), archive.encode(header, data.arrays))

    def data(self, name: str) -> tuple[Records, dict[str, Array]]:
        """The records, and the arrays that the truth is among. Raises `Damaged` if they cannot be had."""
        header, arrays = archive.read(self.data_path(name))
        if header.get("name") != name:
            raise archive.Damaged(f"{self.data_path(name)} is damaged (it is not what its name says).")
        return load_records(header["records"], section(arrays, "records")), arrays

    def begin(self, manifest: dict[str, Any]) -> None:
        """Call it with the folder locked."""
        self.folder.mkdir(exist_ok=True)
        for leftover in self.folder.rglob(f".*{archive.PARTIAL}"):
            leftover.unlink()
        text = archive.to_json({"format_version": archive.FORMAT_VERSION, **manifest}, indent=None)
        archive.write_atomically(self.manifest_path, text.encode())

    def manifest(self) -> dict[str, Any]:
        try:
            manifest: dict[str, Any] = json.loads(self.manifest_path.read_bytes())
            check_manifest(manifest, self.manifest_path)
        except Refusal:
            raise
        except (FileNotFoundError, NotADirectoryError):
            raise Refusal(
                f"{self.folder.parent} holds no stored results. Give the --out folder of a run or fit."
            ) from None
        except (ValueError, KeyError, TypeError):
            raise Refusal(
                f"{self.manifest_path} is damaged. Run the experiment again: no finished run is repeated."
            ) from None
        return manifest

    def get(self, key: str) -> Result | None:
        """Raises `Damaged` for a file that is there but is not this run's, whole."""
        if not self.path(key).exists():
            return None
        header, arrays = archive.read(self.path(key))
        if header.get("key") != key or sorted(arrays) != header.get("arrays"):
            raise archive.Damaged(f"{self.path(key)} is damaged (it is not what its name says).")
        values = header["values"]
        if header["format_version"] == 1 and "fit" in values:
            prefixes = ["dynamics"] if section(arrays, "dynamics") else []
            values["fit"], arrays = format_1.upgrade(values["fit"], arrays, prefixes)
        return Result(values, arrays)

    def put(self, key: str, result: Result) -> None:
        header = {"key": key, "arrays": sorted(result.arrays), "values": result.values}
        archive.write_atomically(self.path(key), archive.encode(header, result.arrays))
