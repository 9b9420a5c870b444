"""Files that are written whole or not at all, and archives of JSON and arrays with no pickle."""

import io
import json
import math
import os
import uuid
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hyperbench.arrays import Array
from hyperbench.errors import Refusal

FORMAT_VERSION = 1
PARTIAL = ".partial"


class Damaged(Refusal):
    """An archive that fails its checksums, or is not one."""


def plain(value: Any) -> Any:
    """As strict JSON holds it: no numpy, and null for a number that is not finite."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if value is None or isinstance(value, str | int | float) else str(value)


def to_json(value: Any, indent: int | None = 2) -> str:
    return json.dumps(plain(value), indent=indent, ensure_ascii=False) + "\n"


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def encode(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> memoryview:
    """An .npz file, with the header as UTF-8 JSON in its array "header"."""
    text = json.dumps(plain({**header, "format_version": FORMAT_VERSION}))
    buffer = io.BytesIO()
    members: dict[str, Any] = {"header": np.frombuffer(text.encode(), np.uint8), **arrays}
    np.savez(buffer, allow_pickle=False, **members)
    return buffer.getbuffer()


def check_version(header: Mapping[str, Any], path: Path) -> None:
    if header["format_version"] > FORMAT_VERSION:
        raise Refusal(
            f"{path} has format version {header['format_version']}, and this hyperbench reads up to "
            f"{FORMAT_VERSION}. Upgrade hyperbench."
        )


def read(path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        header: dict[str, Any] = json.loads(arrays.pop("header").tobytes())
        check_version(header, path)
    except Refusal:
        raise
    except (OSError, ValueError, EOFError, KeyError, TypeError, RuntimeError, zipfile.BadZipFile) as error:
        raise Damaged(f"{path} is missing or damaged ({type(error).__name__}).") from None
    return header, arrays


def section(arrays: Mapping[str, Array], prefix: str) -> dict[str, Array]:
    return {name.removeprefix(f"{prefix}."): values for name, values in arrays.items() if name.startswith(f"{prefix}.")}


def prefixed(prefix: str, arrays: Mapping[str, Array | None]) -> dict[str, Array]:
    return {f"{prefix}.{name}": np.asarray(values) for name, values in arrays.items() if values is not None}
