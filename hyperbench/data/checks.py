"""What the arrays of `Records` and `Tree` must satisfy, whoever built them."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from hyperbench.arrays import Array
from hyperbench.errors import Refusal

UNKNOWN = -1


def trait_names(traits: Iterable[object], states: object) -> tuple[str, ...]:
    """Distinct names, which do not contradict those of a DataFrame's columns."""
    if not isinstance(traits, Iterable):
        raise Refusal(f"traits is {traits!r}. Give a name for each column of the states.")
    names = tuple(map(str, traits))
    if not names:
        raise Refusal("traits is empty. Give a name for each column of the states.")
    if len(distinct := set(names)) < len(names):
        name, times = Counter(names).most_common(1)[0]
        raise Refusal(f"{times} traits are named {name}. Give each its own name.")
    for name, column in zip(names, getattr(states, "columns", ()), strict=False):
        if column != name and column in distinct:
            raise Refusal(f"trait {name} is over the column {column}. Give the traits in the order of the columns.")
    return names


def _as_array(name: str, values: Any) -> Array:
    try:
        if np.ma.isMaskedArray(values):
            return np.where(np.ma.getmaskarray(values), np.array(None), values.data)
        return np.asarray(values)
    except ValueError:
        raise Refusal(f"the rows of {name} differ in length. Give every row one value for each trait.") from None


def state_matrix(name: str, values: Any, traits: tuple[str, ...] | None = None) -> Array:
    """(rows, traits) int8 of 1, 0 and `UNKNOWN`. NaN, None, pandas' NA and masked values are unknown."""
    array = _as_array(name, values)
    if traits and array.shape == (0,):
        array = array.reshape(0, len(traits))
    if array.ndim != 2 or (traits and array.shape[1] != len(traits)):
        columns = f"each of the {len(traits)} traits" if traits else "each trait"
        raise Refusal(f"the shape of {name} is {array.shape}. Give a row for each state and a column for {columns}.")
    if array.dtype.kind == "b" or not array.size:
        return np.ascontiguousarray(array, np.int8)
    if array.dtype.kind in "iu" and array.min() >= UNKNOWN and array.max() <= 1:
        return np.ascontiguousarray(array, np.int8)
    if array.dtype.kind == "f":
        array = np.where(np.isnan(array), UNKNOWN, array)
    elif array.dtype.kind not in "iu":
        import pandas as pd

        array = np.where(pd.isna(array), UNKNOWN, array.astype(object))
    if (bad := (array != 0) & (array != 1) & (array != UNKNOWN)).any():
        row, column = divmod(int(bad.argmax()), array.shape[1])
        raise Refusal(
            f"{name}[{row}, {column}]{f' (trait {traits[column]})' if traits else ''} is {array.item(row, column)!r}. "
            "Write 1 for present, 0 for absent, and -1 or NaN for unknown."
        )
    return np.ascontiguousarray(array, np.int8)


def one_each(name: str, values: Any, n: int, noun: str) -> Array:
    """An array with one value for each of n rows, nodes or tips."""
    array = _as_array(name, values)
    if array.shape != (n,):
        raise Refusal(f"the shape of {name} is {array.shape}, and there are {n:,} {noun}s. Give one for each {noun}.")
    return array


def finite_numbers(name: str, array: Array) -> Array:
    try:
        if array.dtype.kind in "mM":  # their unit would be lost
            raise TypeError
        numbers = np.asarray(array, np.float64)
    except (TypeError, ValueError):
        raise Refusal(f"{name} holds values of type {array.dtype}. Give numbers.") from None
    if (bad := ~np.isfinite(numbers)).any():
        raise Refusal(f"{name}[{bad.argmax()}] is {array.item(int(bad.argmax()))!r}. Give a finite number.")
    return numbers


def whole_numbers(name: str, array: Array) -> Array:
    if array.dtype.kind not in "iu":
        array = finite_numbers(name, array)
        if (bad := array != array.round()).any():
            raise Refusal(f"{name}[{bad.argmax()}] is {array[bad.argmax()]}. Give a whole number.")
    return np.asarray(array, np.intp)


def check_ancestors(ancestors: Array, states: Array, traits: tuple[str, ...]) -> None:
    if len(ancestors) != len(states):
        raise Refusal(f"ancestors has {len(ancestors):,} rows and states {len(states):,}. Give one for each pair.")
    if ancestors.min(initial=0) == UNKNOWN:
        row, column = divmod(int(ancestors.argmin()), len(traits))
        raise Refusal(
            f"ancestors[{row}, {column}] (trait {traits[column]}) is unknown, and a pair is conditioned on its "
            "ancestor. Give the two states as a series instead, with individuals."
        )


def check_individuals(individuals: Array) -> None:
    steps = np.diff(individuals, prepend=0)
    bad = (steps != 0) & (steps != 1)
    bad[:1] = individuals[:1] != 0
    if bad.any():
        raise Refusal(
            f"individuals[{bad.argmax()}] is {individuals[bad.argmax()]}. Keep each individual's visits together, "
            "and number the individuals 0, 1, 2, … in the order of the rows."
        )


def check_constant(name: str, values: Array, individuals: Array) -> None:
    """values: (visits, columns)."""
    same = (values[1:] == values[:-1]) | (np.isnan(values[1:]) & np.isnan(values[:-1]))
    if (changes := ~same.all(axis=1) & (np.diff(individuals) == 0)).any():
        raise Refusal(f"{name} changes at row {changes.argmax() + 1}. Give all of an individual's visits the same.")


def check_times(times: Array, individuals: Array) -> None:
    if (earlier := (np.diff(times) < 0) & (np.diff(individuals) == 0)).any():
        row = int(earlier.argmax()) + 1
        raise Refusal(f"times[{row}] is {times[row]}, after {times[row - 1]}. Put each individual's visits in order.")
