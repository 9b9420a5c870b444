"""An output folder. Only files that hyperbench wrote there are ever replaced or removed."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from hyperbench.archive import to_json, write_atomically
from hyperbench.errors import Refusal

_MARKER = ".hyperbench"
_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}
log = logging.getLogger(__name__)


class OutputFolder:
    """`contents` says what the folder is for, such as "a fit". One that holds something else is refused."""

    def __init__(self, path: Path, contents: str) -> None:
        self.path, self.contents = path, contents
        self._ledger = path / _MARKER / "files.json"
        self._own_files()

    def _own_files(self) -> set[str]:
        path = self.path
        if any(each.exists() and not each.is_dir() for each in (path, *path.parents)):
            raise Refusal(f"{path} is not a folder, and cannot be made one. Choose another --out.")
        names = {each.name for each in path.iterdir()} - _LITTER if path.exists() else set()
        if names and _MARKER not in names:
            raise Refusal(f"{path} already holds other files, such as {min(names)}. Choose a new or empty --out.")
        if not self._ledger.exists():
            return set()
        try:
            ledger = json.loads(self._ledger.read_bytes())
            contents, files = ledger["contents"], set(ledger["files"])
        except (ValueError, KeyError, TypeError):
            raise Refusal(
                f"{self._ledger} is damaged, so it is not known what {path} holds. Choose another --out."
            ) from None
        if contents != self.contents:
            raise Refusal(f"{path} holds {contents}, not {self.contents}. Choose another --out.")
        return {name for name in files if path.resolve() in (path / name).parent.resolve().joinpath("_").parents}

    def _note(self, files: set[str]) -> None:
        write_atomically(self._ledger, to_json({"contents": self.contents, "files": sorted(files)}).encode())

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder and keep other processes out. The lock dies with its process."""
        self._ledger.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._ledger.parent / "lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            log.warning("Another process is using %s; waiting for it.", self.path)
            lock.acquire()
        try:
            self._note(self._own_files())
            yield
        finally:
            lock.release()

    def publish(self, files: Mapping[str, bytes | memoryview]) -> None:
        """Make these the folder's files. Call it while `locked`."""
        old = self._own_files()
        for name in files.keys() - old:
            if (self.path / name).exists():
                raise Refusal(f"{self.path / name} is not hyperbench's, so it is not overwritten. Move it away.")
        self._note(old | files.keys())
        for name, content in files.items():
            (self.path / name).parent.mkdir(exist_ok=True)
            write_atomically(self.path / name, content)
        for name in old - files.keys():
            (self.path / name).unlink(missing_ok=True)
        self._note(set(files))
