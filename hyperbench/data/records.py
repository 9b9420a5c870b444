"""The one form that data takes, whatever it was read from."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Literal

import numpy as np

from hyperbench.arrays import Array
from hyperbench.data import checks
from hyperbench.errors import Refusal

UNKNOWN = checks.UNKNOWN
Kind = Literal["snapshots", "pairs", "series"]


@dataclass(frozen=True, eq=False)
class Tree:
    """A rooted phylogeny and the states of its tips, unchanged branches included.

    Nodes are in preorder: the root is node 0, with parent -1, and a parent comes before its children. A node may
    have one child, or many. `tip_names` and the rows of `tip_states` follow `tips`, and states are coded as in
    `Records`.

    `lengths` holds the length of the branch above each node, in any unit. It may be 0, and the root's always is,
    since no state is known above it. A file's negative lengths are read as 0. If the file leaves out the length of
    any branch, or has only zeros, `lengths` is None. `tip_groups` is as `Records.groups`.
    """

    parents: Array
    tip_names: Array
    tip_states: Array
    lengths: Array | None = None
    tip_groups: Array | None = None

    def __post_init__(self) -> None:
        n = np.size(self.parents)
        parents = checks.whole_numbers("parents", checks.one_each("parents", self.parents, n, "node"))
        if not n or parents[0] != -1 or (parents[1:] < 0).any() or (parents >= np.arange(n)).any():
            raise Refusal("parents is not in preorder. Put the root first, with -1, and a parent before its children.")
        object.__setattr__(self, "parents", parents)
        n_tips, states = len(self.tips), checks.state_matrix("tip_states", self.tip_states)
        if len(states) != n_tips:
            raise Refusal(f"tip_states has {len(states):,} rows, and there are {n_tips:,} tips. Give one for each tip.")
        object.__setattr__(self, "tip_states", states)
        object.__setattr__(self, "tip_names", checks.one_each("tip_names", self.tip_names, n_tips, "tip"))
        if self.lengths is not None:
            lengths = checks.finite_numbers(
                "lengths", np.r_[0, checks.one_each("lengths", self.lengths, n, "node")[1:]]
            )
            if lengths.min() < 0:
                raise Refusal(f"lengths[{lengths.argmin()}] is {lengths.min()}. Give no negative length.")
            object.__setattr__(self, "lengths", lengths)

    @cached_property
    def tips(self) -> Array:
        """The node of each tip, in ascending order."""
        return np.flatnonzero(np.bincount(self.parents[1:], minlength=len(self.parents)) == 0)


@dataclass(frozen=True, eq=False)
class Records:
    """Observed states, one a row: 1 acquired, 0 not, `UNKNOWN`, for which NaN, None or a mask may be given.

    A row is a snapshot; or the descendant of the same row of `ancestors`; or one visit of a series, with
    each individual's visits together, in order, and numbered 0, 1, … in `individuals`. A series may have `times`,
    one for each row; dates are counted in days. Pairs from a phylogeny have the whole of it in `tree`, and so
    has each of `other_trees`. Under `losses` the values are already inverted, so 1 means "lost". `groups` names
    each row's group while a contrast reads it; no method sees them, and they are not stored.

    Arrays that break these rules are refused.
    """

    traits: tuple[str, ...]
    states: Array = field(repr=False)
    ancestors: Array | None = field(default=None, repr=False)
    individuals: Array | None = field(default=None, repr=False)
    clades: Array | None = field(default=None, repr=False)
    labels: Array | None = field(default=None, repr=False)
    lines: Array | None = field(default=None, repr=False)
    losses: bool = False
    source: str = "data"
    notes: tuple[str, ...] = ()
    citation: str = field(default="", repr=False)
    tree: Tree | None = field(default=None, repr=False)
    other_trees: tuple["Records", ...] = field(default=(), repr=False)
    times: Array | None = field(default=None, repr=False)
    groups: Array | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        keep = partial(object.__setattr__, self)
        keep("traits", checks.trait_names(self.traits, self.states))
        keep("states", checks.state_matrix("states", self.states, self.traits))
        for name in ("individuals", "times", "clades", "labels", "lines", "groups"):
            if (values := getattr(self, name)) is not None:
                keep(name, checks.one_each(name, values, len(self.states), "row"))
        if self.ancestors is not None:
            if self.individuals is not None:
                raise Refusal("Give either ancestors, for pairs, or individuals, for series.")
            checks.trait_names(self.traits, self.ancestors)
            keep("ancestors", checks.state_matrix("ancestors", self.ancestors, self.traits))
            checks.check_ancestors(self.ancestors, self.states, self.traits)
        if self.individuals is not None:
            keep("individuals", checks.whole_numbers("individuals", self.individuals))
            checks.check_individuals(self.individuals)
        if self.times is not None:
            if self.individuals is None:
                raise Refusal("times needs individuals, which says whose visit a row is.")
            keep("times", checks.finite_numbers("times", self.times))
            checks.check_times(self.times, self.individuals)
        if self.tree and (width := self.tree.tip_states.shape[1]) != self.n_traits:
            raise Refusal(f"the tree's tips have {counted(width, 'trait')}, and the records {self.n_traits}.")

    @property
    def kind(self) -> Kind:
        if self.ancestors is not None:
            return "pairs"
        return "snapshots" if self.individuals is None else "series"

    @property
    def n_traits(self) -> int:
        return len(self.traits)

    @property
    def owners(self) -> Array:
        """For each row, the record that it belongs to."""
        return np.arange(len(self.states)) if self.individuals is None else self.individuals

    @property
    def n_records(self) -> int:
        """Snapshots, pairs or individuals: the units that are resampled."""
        return len(self.states) if self.individuals is None else int(self.individuals[-1:].max(initial=-1)) + 1

    @cached_property
    def n_unknown(self) -> int:
        return int(np.count_nonzero(self.states == UNKNOWN))

    @property
    def last_rows(self) -> Array:
        """Whether each row is the last of its record."""
        return np.asarray(np.diff(self.owners, append=-1) != 0)

    def starts(self) -> Array:
        """For each row, the traits known to be there before it: none, the ancestor's or earlier visits'."""
        if self.ancestors is not None:
            return np.asarray(self.ancestors == 1)
        before = np.zeros(self.states.shape, np.bool_)
        if self.individuals is not None:
            for trait, column in enumerate(self.states.T):
                latest = np.maximum.accumulate(np.where(column == 1, self.individuals, -1))
                before[1:, trait] = latest[:-1] == self.individuals[1:]
        return before

    def place(self, row: int) -> str:
        """Where the user finds a row."""
        where = f"record {self.owners[row] + 1}" if self.lines is None else f"line {self.lines[row]}"
        return where if self.labels is None else f"{where} ({self.labels[row]})"

    def first_reversal(self) -> str | None:
        """A sentence on the first row that lacks a trait which it had before."""
        if self.kind == "snapshots":
            return None
        gone = self.starts() & (self.states == 0)
        if not gone.any():
            return None
        row, trait = np.unravel_index(gone.argmax(), gone.shape)
        change = "regained" if self.losses else "lost"
        return f"{self.place(int(row))}: trait {self.traits[trait]} is {change}, and changes are irreversible"

    def take(self, chosen: Array) -> "Records":
        """These records, repeats included, with no trace of the others."""
        rows, individuals = chosen, None
        if self.individuals is not None:
            sizes = np.bincount(self.individuals)
            individuals = np.repeat(np.arange(len(chosen)), sizes[chosen])
            shift = np.cumsum(sizes)[chosen] - np.cumsum(sizes[chosen])
            rows = np.arange(len(individuals)) + shift[individuals]
        by_row = {
            name: values[rows]
            for name in ("states", "ancestors", "times", "clades", "labels", "lines", "groups")
            if (values := getattr(self, name)) is not None
        }
        return replace(self, **by_row, individuals=individuals, tree=None, other_trees=())

    def bits(self, states: Array) -> list[str]:
        """States as bit strings, as the user writes them: trait 1 on the left, ? for unknown."""
        symbols = np.frombuffer(b"10?" if self.losses else b"01?", np.uint8)
        text = np.ascontiguousarray(symbols[states.astype(np.int8)]).view(f"S{self.n_traits}")
        return list(text.ravel().astype(str).tolist())

    def describe(self) -> str:
        """What was read, and what was left out."""
        n = self.n_records
        noun = self.kind if n != 1 or self.kind == "series" else self.kind[:-1]
        names = ", ".join(self.traits[:12]) + (", …" if self.n_traits > 12 else "")
        parts = [f"Read {n:,} {noun} of {counted(self.n_traits, 'trait')} ({names}) from {self.source}."]
        if self.kind == "series":
            parts.append(f"They hold {counted(len(self.states), 'visit')}.")
        if self.n_unknown:
            parts.append(f"It has {counted(self.n_unknown, 'unknown value')}.")
        if self.losses:
            parts.append("Traits are lost: a change is from 1 to 0.")
        return " ".join([*parts, *self.notes])

    @cached_property
    def digest(self) -> str:
        """A hash of all that a method can learn from."""
        content = hashlib.sha256(repr((self.traits, self.kind, self.losses)).encode())
        arrays = [self.states, self.ancestors, self.individuals, self.clades, self.times]
        if self.tree:
            arrays += [self.tree.parents, self.tree.lengths, self.tree.tip_states]
        for values in arrays:
            content.update(b"|" if values is None else values.tobytes())
        for other in self.other_trees:
            content.update(other.digest.encode())
        return content.hexdigest()


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}" + ("" if n == 1 else "s")


def first_few(texts: Sequence[str], most: int, separator: str = ", ") -> str:
    """And how many more there are."""
    more = f"{separator.strip(', ')} and {len(texts) - most:,} more" if len(texts) > most else ""
    return separator.join(texts[:most]) + more


def listing(names: Sequence[object]) -> str:
    """For a message on names from a file, which may be many and long."""
    return first_few([str(name)[:60] for name in names], 8)


def numbered_traits(n_traits: int) -> tuple[str, ...]:
    return tuple(str(index + 1) for index in range(n_traits))
