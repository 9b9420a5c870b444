"""A run's key: a hash of everything that decides its result."""

import hashlib
import json
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import hyperbench
from hyperbench.archive import plain
from hyperbench.arrays import Array

# The parts of the framework that only show or route results. A change there redoes nothing.
_NOT_COMPUTING = ("report", "cli", "api.py", "plot.py", "folder.py")


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(plain(parts), sort_keys=True).encode()).hexdigest()[:24]


@cache
def _source_digest(top_module: str) -> str:
    module = sys.modules[top_module]
    if top_module.startswith("hyperbench_local_"):  # the name is a hash of the file's text
        return top_module
    content = hashlib.sha256()
    roots = [Path(each) for each in getattr(module, "__path__", [])]
    files = [
        (path.relative_to(root), path)
        for root in roots
        for path in sorted(root.rglob("*"))
        if path.suffix in (".py", ".so", ".pyd")
    ]
    for name, path in files if roots else [(Path(top_module), Path(module.__file__ or ""))]:
        if module is not hyperbench or name.parts[0] not in _NOT_COMPUTING:
            content.update(name.as_posix().encode() + path.read_bytes())
    return content.hexdigest()


def code_digest(*plugins: type) -> str:
    """Of the framework, and of the whole package of each plugin and its base classes, helpers included."""
    packages = {each.__module__.partition(".")[0] for plugin in plugins for each in plugin.__mro__}
    return digest([_source_digest(name) for name in sorted(packages - {"builtins", "pydantic", "abc", "typing"})])


def array_digest(arrays: Mapping[str, Array]) -> str:
    return hashlib.sha256(b"".join(values.tobytes() for values in arrays.values())).hexdigest()
