"""Array helpers with no meaning of their own."""

import hashlib
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def pack(states: Array) -> Array:
    """(n, L) booleans as (n, words) uint64 keys; trait j is bit j % 64 of word j // 64."""
    n, n_traits = states.shape
    packed = np.zeros((n, 8 * -(-n_traits // 64)), np.uint8)
    packed[:, : -(-n_traits // 8)] = np.packbits(states, axis=1, bitorder="little")
    return packed.view("<u8")


def unpack(keys: Array, n_traits: int) -> Array:
    """The inverse of `pack`."""
    octets = np.ascontiguousarray(keys).view(np.uint8)
    return np.unpackbits(octets, axis=1, count=n_traits, bitorder="little").view(np.bool_)


def distinct_rows(rows: Array) -> tuple[Array, Array]:
    """The index of one row of each distinct value, and for each row the number of its value."""
    if rows.dtype == np.bool_:
        rows = pack(rows)
    width = rows.shape[1] * rows.itemsize
    flat = np.ascontiguousarray(rows).view(np.uint64 if width == 8 else f"V{width}").ravel()
    _, first, inverse = np.unique(flat, return_index=True, return_inverse=True)
    return first, inverse


def groups(labels: Array) -> list[Array]:
    """The indices that share each label, in the labels' sorted order."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(labels) else []


def consecutive_ranges(starts: Array, stops: Array) -> tuple[Array, Array]:
    """range(start, stop) for each start and stop, end to end, and the number of the range that each value is from."""
    sizes = stops - starts
    numbers = np.repeat(np.arange(len(sizes)), sizes)
    return np.arange(len(numbers)) + (stops - sizes.cumsum())[numbers], numbers


def choose(weights: Array, rng: np.random.Generator) -> Array:
    """One column for each row, in proportion to the row's weights."""
    totals = weights.cumsum(axis=1)
    return np.asarray((totals >= (1 - rng.random(len(totals)))[:, None] * totals[:, -1:]).argmax(axis=1))


def evenly(n: int, most: int) -> Array:
    """At most `most` indices, spread evenly over range(n) with both ends."""
    return np.linspace(0, n - 1, min(n, most)).round().astype(np.intp)


def derive_seed(*parts: object) -> int:
    """A seed that depends on names and numbers alone, not on the order in which work is done."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8], "little")


def section(arrays: Mapping[str, Array], prefix: str) -> dict[str, Array]:
    """The inverse of `prefixed`."""
    return {name.removeprefix(f"{prefix}."): values for name, values in arrays.items() if name.startswith(f"{prefix}.")}


def prefixed(prefix: str, arrays: Mapping[str, Array | None]) -> dict[str, Array]:
    """The arrays that are not None, each named PREFIX.NAME."""
    return {f"{prefix}.{name}": np.asarray(values) for name, values in arrays.items() if values is not None}


def depths(before: Array) -> Array:
    """The longest chain of orders that ends in each trait. In a cycle, the trait with fewest before it goes first."""
    depth, left = np.zeros(len(before), np.int64), np.ones(len(before), np.bool_)
    for level in range(len(before)):
        waiting = np.where(left, before[left].sum(axis=0), len(before))
        ready = left & (waiting == waiting.min())
        depth[ready], left = level, left & ~ready
    return depth


def covering(before: Array) -> Array:
    """The transitive reduction: the orders in a boolean matrix that do not follow from two others. Cycles stay."""
    depth = depths(before)
    forward = (before & (depth[:, None] < depth)).astype(np.float32)
    return np.asarray(before & (forward @ forward == 0))
