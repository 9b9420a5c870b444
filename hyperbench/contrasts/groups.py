"""The groups that are compared, and the records of each."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from shlex import quote
from typing import NamedTuple

import numpy as np

from hyperbench.arrays import Array
from hyperbench.contrasts.same_order import MOST_PAIRED, changes_of, comparisons
from hyperbench.data.clusters import n_clusters, record_weights
from hyperbench.data.records import UNKNOWN, Phylogeny, Records
from hyperbench.data.scope import scope_of
from hyperbench.errors import Refusal, TooLarge
from hyperbench.io import values
from hyperbench.io.grouping import NO_GROUP, groups_of
from hyperbench.wording import counted, listing

FEWEST, SMALL = 5, 30  # records that show an order: with fewer, a group is left out, or is called small
MOST_GROUPS, MOST_TRAITS, MOST_COMPARISONS = 200, 200, 100_000
_MOST_NUMBERED = 10  # groups whose names are numbers, beyond which they may be a measurement
_MOST_VALUES = 1000  # of the column, with those too rare to compare


class Size(NamedTuple):
    """n_records: snapshots, pairs, series or tips.
    n_informative: those that gain one trait and lack another. On a tree, such branches, but no more than the tips.
    mean_traits: at the end of a record, if the unknown values are like the known.
    n_effective: how many independent records the informative ones are worth.
    n_clusters: among all its records, or 0 if they have none.
    """

    name: str
    n_records: int
    n_informative: int
    mean_traits: float
    n_effective: float
    n_clusters: int


@dataclass(frozen=True, eq=False)
class Groups:
    """pooled: the records of all the groups. A tree keeps its other tips too, since they tell of the ancestors.
    number: for each of its records or tips, the place of its group in `sizes` and `records`, or -1.
    weights: of its records. Relatives share a weight only within a group.
    """

    pooled: Records
    number: Array
    weights: Array
    records: list[Records]
    sizes: list[Size]
    left_out: list[Size]
    n_ungrouped: int


def _only(records: Records, chosen: Array) -> Records:
    return replace(records.subset(chosen), groups=None, notes=())


def frequencies(records: Records) -> Array:
    """Each trait's, among the last states in which it is known. It is NaN if there are none."""
    ends = records.final_states
    with np.errstate(invalid="ignore"):
        return np.asarray((ends == 1).sum(axis=0) / (ends != UNKNOWN).sum(axis=0))


def _size(name: str, records: Records, weights: Array) -> Size:
    """weights: of its records or tips."""
    racing = np.unique(records.owners[changes_of(records, np.zeros(records.n_records, np.intp)).informative])
    n_informative, mean_traits = min(len(racing), len(weights)), float(np.nansum(frequencies(records)))
    if records.clusters is None:
        return Size(name, len(weights), n_informative, mean_traits, n_informative, 0)
    return Size(name, len(weights), n_informative, mean_traits, float(weights[racing].sum()), n_clusters(records))


def _weights(records: Records, group: Array) -> Array:
    """group: that of each record or tip."""
    if records.clusters is None:
        return np.ones(len(group))
    within_groups = records.blocks() * (group.max() + 1) + group
    return record_weights(replace(records, clusters=within_groups[records.owners], groups=None))


def varying_traits(groups: Sequence[Records]) -> list[str]:
    """Those that are not the same in every record of every group."""
    scopes = [scope_of(group) for group in groups]
    constant = np.all([scope.never for scope in scopes], axis=0) | np.all([scope.always for scope in scopes], axis=0)
    return [trait for trait, same in zip(groups[0].traits, constant, strict=True) if not same]


def _natural(name: str) -> list[str | int]:
    """So that group 10 comes after group 9."""
    return [int(part) if i % 2 else part.casefold() for i, part in enumerate(re.split(r"([0-9]{1,18})", name))]


def too_small(sizes: list[Size]) -> str:
    return listing([f"{size.name} ({size.n_effective:,.0f} of {size.n_records:,})" for size in sizes])


def _check_limits(records: Records, column: str, n_groups: int) -> None:
    if n_groups > MOST_GROUPS:
        raise TooLarge(
            f"{records.source}: {column} has {n_groups:,} groups, and the limit is {MOST_GROUPS}. "
            "Merge some, or leave their cells blank."
        )
    most = min(int(0.5 + np.sqrt(0.25 + 2 * MOST_COMPARISONS / max(len(comparisons(n_groups)[0]), 1))), MOST_TRAITS)
    if records.n_traits > most:
        raise TooLarge(
            f"{records.source}: it has {records.n_traits:,} traits, and the limit for {n_groups} groups is {most}. "
            "Keep some with --top or --trait."
        )


def _is_quantity(names: list[str], column: str) -> bool:
    """Whether many groups' names are measured numbers, which have fractions or fill much of their range.

    Numbers that are names, such as sequence types, are whole and far apart. Or they count the groups off from 0
    or 1, as the ages of children do too.
    """
    numbers = np.array([number for name in names if (number := values.number(values.normal(name))) is not None])
    if len(numbers) <= _MOST_NUMBERED or len(numbers) < 0.9 * len(names):
        return False
    if np.array_equal(np.sort(numbers) - (numbers.min() == 1), np.arange(len(numbers))):
        return bool(re.search(r"(?<![a-z])age", column.casefold()))
    # The quartiles, since a code such as 999 for an unknown age would stretch the range.
    low, high = np.quantile(numbers, [0.25, 0.75])
    return bool((numbers % 1).any() or 2 * len(numbers) > high - low)


def split(records: Records, column: str) -> Groups:
    """The records must have been read with their groups."""
    if records.n_traits < 2:
        raise Refusal(f"{records.source}: it has one trait, and an order needs two.")
    distinct, which, counts = np.unique(groups_of(records), return_inverse=True, return_counts=True)
    named = sorted(np.flatnonzero(distinct != NO_GROUP).tolist(), key=lambda i: _natural(distinct[i]))
    if len(named) < 2:
        only = f" ({distinct[named[0]]})" if named else ""
        raise Refusal(f"{records.source}: {column} has {counted(len(named), 'group')}{only}, and a contrast needs two.")
    if _is_quantity(distinct[named].tolist(), column):
        raise Refusal(
            f"{records.source}: {column} has {len(named):,} values, which are numbers such as ages, and not groups. "
            f"Cut it in two with --threshold {quote(f'{column}>VALUE')}, or bin this one yourself. If the numbers are "
            "names, put a letter before each."
        )
    n_large = int((counts[named] >= FEWEST).sum())
    if n_large <= MOST_GROUPS and len(named) > (_MOST_VALUES if n_large > 1 else MOST_PAIRED):
        raise Refusal(
            f"{records.source}: {column} has {len(named):,} values ({listing(distinct[named].tolist())}), and only "
            f"{n_large:,} of them have {FEWEST} {records.units}. Give a column of categories, or bin this one."
        )
    _check_limits(records, column, n_large)
    parts = {i: _only(records, which == i) for i in named}
    weights = _weights(records, which)
    sizes = {i: _size(distinct[i], parts[i], weights[which == i]) for i in named}
    kept = [i for i in named if sizes[i].n_informative >= FEWEST]
    left_out = [sizes[i] for i in named if i not in kept]
    if len(kept) < 2:
        raise Refusal(
            f"{records.source}: a contrast needs two groups with at least {FEWEST} {records.units} that show an "
            f"order, by gaining one trait and lacking another. Too small: {too_small(left_out)}."
        )
    _check_limits(records, column, len(kept))  # fewer groups, taken two by two, can make more comparisons
    if len(varying_traits([parts[i] for i in kept])) < 2:
        raise Refusal(f"{records.source}: fewer than two traits vary in these groups, so no order can differ.")
    place = np.full(len(distinct), -1)
    place[kept] = np.arange(len(kept))
    number, pooled = place[which], records.on_first_tree()
    if not isinstance(records, Phylogeny):
        number, weights, pooled = number[number >= 0], weights[number >= 0], _only(records, number >= 0)
    n_ungrouped = int(counts[distinct == NO_GROUP].sum())
    return Groups(pooled, number, weights, [parts[i] for i in kept], [sizes[i] for i in kept], left_out, n_ungrouped)
