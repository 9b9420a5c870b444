"""An experiment's results as one small file, which holds no records. It is read as a store is.

`publishing.py` chooses what goes into it. The file is an archive of two LZMA streams: "index", which is JSON with the
manifest and each run's values, and "numbers", which has each distinct array once.
"""

import json
import lzma
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hyperbench.arrays import Array
from hyperbench.data.records import Records
from hyperbench.experiment.store import Store, check_manifest
from hyperbench.experiment.task import Result
from hyperbench.io import archive

FILE_NAME = "published.npz"


class Published(Store):
    """Make one with `of` or `read`. Both go through the packed form, so both give the same report."""

    def __init__(self, folder: Path, index: bytes, numbers: bytes) -> None:
        super().__init__(folder)
        self._streams = {"index": index, "numbers": numbers}
        content = json.loads(index)
        self._manifest: dict[str, Any] = content["manifest"]
        check_manifest(self._manifest, folder / FILE_NAME)
        arrays = [
            np.frombuffer(numbers, dtype, int(np.prod(shape)), start).reshape(shape).copy()
            for dtype, shape, start in content["arrays"]
        ]
        self._results = {
            key: Result(values, {name: arrays[number] for name, number in names.items()})
            for key in (run["key"] for run in self._manifest["runs"])
            for values, names in [content["results"][key]]
        }

    @classmethod
    def of(cls, folder: Path, manifest: Mapping[str, Any], results: Mapping[str, Result]) -> "Published":
        """results: by key. Only those of the manifest's runs are kept."""
        numbers, places = bytearray(), list[Any]()
        distinct: dict[tuple[str, tuple[int, ...], bytes], int] = {}

        def number_of(values: Array) -> int:
            if (identity := (values.dtype.str, values.shape, values.tobytes())) not in distinct:
                distinct[identity] = len(places)
                places.append((values.dtype.str, values.shape, len(numbers)))
                numbers.extend(identity[2])
            return distinct[identity]

        packed = {
            key: (results[key].values, {name: number_of(values) for name, values in results[key].arrays.items()})
            for key in (run["key"] for run in manifest["runs"])
        }
        manifest = {**manifest, "format_version": archive.FORMAT_VERSION}
        index = archive.to_json({"manifest": manifest, "results": packed, "arrays": places}, indent=None)
        return cls(folder, index.encode(), bytes(numbers))

    @classmethod
    def read(cls, folder: Path) -> "Published":
        path = folder / FILE_NAME
        streams = archive.read(path)[1]
        try:
            return cls(folder, *(lzma.decompress(streams[name].tobytes()) for name in ("index", "numbers")))
        except (lzma.LZMAError, LookupError, TypeError, ValueError) as error:
            raise archive.Damaged(f"{path} is damaged, or holds no published results.") from error

    def content(self) -> archive.Content:
        streams = {name: np.frombuffer(lzma.compress(stream), np.uint8) for name, stream in self._streams.items()}
        return archive.encode({}, streams)

    def manifest(self) -> dict[str, Any]:
        return self._manifest

    def get(self, key: str) -> Result:
        return self._results[key]

    def data(self, name: str) -> tuple[Records, dict[str, Array]]:
        raise archive.Damaged("Published results hold no records.")


def reported_from(folder: Path) -> Store:
    """What a folder's report is drawn from: its published results if it has them, and otherwise its store."""
    return Published.read(folder) if (folder / FILE_NAME).exists() else Store(folder)
