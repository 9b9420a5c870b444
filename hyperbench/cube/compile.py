"""The decorator that compiles a kernel."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache

F = TypeVar("F", bound=Callable[..., Any])

# numba's cache notices a change only in a kernel's own file. Kernels elsewhere inline these.
_SHARED = hashlib.sha256(
    b"".join((Path(__file__).parent / name).read_bytes() for name in ("lanes.py", "passes.py", "rates.py"))
).hexdigest()


class _Cache(FunctionCache):  # type: ignore[misc]
    def _index_key(self, sig: Any, codegen: Any) -> tuple[Any, ...]:
        return (*super()._index_key(sig, codegen), _SHARED)


def kernel(function: F) -> F:
    """Compile on first use, cache on disk, release the GIL, and divide as IEEE 754 does."""
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    if not numba.config.DISABLE_JIT:
        dispatcher._cache = _Cache(function)
    return cast(F, dispatcher)
