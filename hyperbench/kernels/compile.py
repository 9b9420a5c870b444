"""The decorator that compiles a kernel.

numba notices a change only in a kernel's own file. It also writes its index before the machine code, and reuses the
names of old files, so after a failed write the index points at old code. So each version of the source gets a cache
folder of its own, named by its hash, in which no other version's code has ever been.

Starting quickly and passing over a damaged cache take private classes. pyproject.toml bounds numba's version for them.
"""

import contextlib
import hashlib
import os
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, NullCache
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys

F = TypeVar("F", bound=Callable[..., Any])


@cache
def _shared_source() -> bytes:
    """Kernels everywhere inline those of this package."""
    return b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))


@cache
def _cache_folder(file: Path) -> Path | None:
    """For this version of the file's kernels, in the first of numba's usual places that can be written."""
    name = "numba-" + hashlib.sha256(numba.__version__.encode() + _shared_source() + file.read_bytes()).hexdigest()[:16]
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "numba")
    for place in filter(None, (numba.config.CACHE_DIR, file.parent / "__pycache__", user_cache)):
        with contextlib.suppress(OSError):
            (folder := Path(place, name)).mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    return None


class _Cache(NullCache):  # type: ignore[misc]
    """A cache only saves time, so one that is damaged or cannot be written is passed over."""

    def __init__(self, function: Callable[..., Any], folder: Path) -> None:
        self.function, self.folder = function, folder

    @cached_property
    def _on_disk(self) -> Any:
        """Opened on first use, since a command uses few of the kernels that it imports."""
        users_choice, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(self.folder)
        try:
            on_disk = FunctionCache(self.function)
        except (OSError, RuntimeError):
            return NullCache()
        finally:
            numba.config.CACHE_DIR = users_choice
        # numba falls back on a folder that all versions share.
        return on_disk if Path(on_disk.cache_path).is_relative_to(self.folder) else NullCache()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if isinstance(self._on_disk, NullCache):
            return None
        rtsys.initialize(target_context)  # all that compiled code needs: numba would first import its whole compiler
        try:
            compiled = self._on_disk._load_overload(sig, target_context)
        except Exception:  # unpickling a damaged file can raise anything
            with contextlib.suppress(OSError):
                self._on_disk.flush()
            return None
        # Two processes that compile for different types at once may give their files the same name.
        return compiled if compiled and compiled.signature.args == tuple(sig) else None

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(Exception):  # saving reads the index too, which may still be the damaged one
            self._on_disk.save_overload(sig, data)


class _Kernel(CPUDispatcher):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any], options: dict[str, Any], folder: Path | None) -> None:
        super().__init__(function, targetoptions=options)
        self._folder = folder
        if folder:
            self._cache = _Cache(function, folder)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """numba would compile a kernel once more for each constant that another passes to it."""
        return super().get_call_template(tuple(map(numba.types.unliteral, args)), kws)

    @cached_property
    def _inner(self) -> "_Kernel":
        options = self.targetoptions | {"no_cpython_wrapper": True}
        return _Kernel(self.py_func, options, self._folder and self._folder / "inner")

    @property
    def _numba_type_(self) -> Any:
        """Other kernels call a twin that Python cannot. Code to unpack a tuple of arrays is slow to compile."""
        return numba.types.Dispatcher(self if "no_cpython_wrapper" in self.targetoptions else self._inner)


def _compiled(function: F, **options: bool) -> F:
    if numba.config.DISABLE_JIT:
        return function
    try:
        folder = _cache_folder(Path(function.__code__.co_filename))
    except OSError:  # its source has no file
        folder = None
    shared = {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    return cast(F, _Kernel(function, shared | options, folder))


def kernel(function: F) -> F:
    """Compile on first use, cache on disk if possible, release the GIL, and divide as IEEE 754 does."""
    return _compiled(function)


def lean_kernel(function: F) -> F:
    """One that makes no array, and so need not count references, which can cost more than a short loop."""
    return _compiled(function, _nrt=False)
