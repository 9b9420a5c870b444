"""Other people's files: found in HYPERBENCH_DATA or the cache, or downloaded, and always checksummed."""

import csv
import os
from functools import cache
from pathlib import Path

import pooch

from hyperbench.errors import Unavailable

VARIABLE = "HYPERBENCH_DATA"
OFFLINE = "HYPERBENCH_OFFLINE"
_TIMEOUT_SECONDS = 15


@cache
def _sources() -> dict[str, dict[str, str]]:
    with (Path(__file__).parent / "sources.csv").open(newline="") as file:
        return {row["file"]: row for row in csv.DictReader(file)}


def find(name: str) -> Path | None:
    """A good copy on this machine."""
    folders = [os.environ.get(VARIABLE), pooch.os_cache("hyperbench")]
    paths = (Path(folder) / name for folder in folders if folder)
    return next((p for p in paths if p.is_file() and pooch.file_hash(p) == _sources()[name]["sha256"]), None)


def fetch(name: str) -> Path:
    if found := find(name):
        return found
    source, problem = _sources()[name], f"{OFFLINE} is set"
    if not os.environ.get(OFFLINE):
        try:
            downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)
            cache_folder = pooch.os_cache("hyperbench")
            return Path(pooch.retrieve(source["url"], source["sha256"], name, cache_folder, downloader=downloader))
        except (OSError, ValueError) as error:
            problem = type(error).__name__
    folder = os.environ.get(VARIABLE)
    changed = f" The copy in {VARIABLE} has the wrong checksum." if folder and (Path(folder) / name).exists() else ""
    raise Unavailable(
        f"{name} could not be downloaded ({problem}).{changed} Save {source['url']} in a folder, and name "
        f"that folder in the environment variable {VARIABLE}."
    )
