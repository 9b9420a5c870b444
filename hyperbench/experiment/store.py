"""Results on disk: one checksummed file a run, and a manifest of the runs that make up the experiment."""

import json
from pathlib import Path
from typing import Any

from hyperbench import archive
from hyperbench.errors import Refusal
from hyperbench.experiment.task import Result


class Store:
    """Results of earlier versions of the experiment stay, so going back to one costs nothing."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder / "store"
        self.manifest_path = self.folder / "manifest.json"

    def path(self, key: str) -> Path:
        return self.folder / f"{Path(key).name}.npz"

    def begin(self, manifest: dict[str, Any]) -> None:
        """Call it with the folder locked."""
        self.folder.mkdir(exist_ok=True)
        for leftover in self.folder.glob(f".*{archive.PARTIAL}"):
            leftover.unlink()
        text = archive.to_json({"format_version": archive.FORMAT_VERSION, **manifest}, indent=None)
        archive.write_atomically(self.manifest_path, text.encode())

    def manifest(self) -> dict[str, Any]:
        try:
            manifest: dict[str, Any] = json.loads(self.manifest_path.read_bytes())
        except FileNotFoundError:
            raise Refusal(
                f"{self.folder.parent} holds no stored results. Give the --out folder of a run or fit."
            ) from None
        except ValueError:
            raise Refusal(
                f"{self.manifest_path} is damaged. Run the experiment again: no finished run is repeated."
            ) from None
        archive.check_version(manifest, self.manifest_path)
        return manifest

    def get(self, key: str) -> Result | None:
        """Raises `Damaged` for a file that is there but is not this run's, whole."""
        if not self.path(key).exists():
            return None
        header, arrays = archive.read(self.path(key))
        if header.get("key") != key or sorted(arrays) != header.get("arrays"):
            raise archive.Damaged(f"{self.path(key)} is damaged (it is not what its name says).")
        return Result(header["values"], arrays)

    def put(self, key: str, result: Result) -> None:
        header = {"key": key, "arrays": sorted(result.arrays), "values": result.values}
        archive.write_atomically(self.path(key), archive.encode(header, result.arrays))
