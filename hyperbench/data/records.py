"""The records that methods are fitted to: one class for each kind.

Each kind knows how to select some of its records, split itself for cross-validation, store itself and describe itself.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from dataclasses import fields as dataclass_fields
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from hyperbench.arrays import Array, distinct_rows, prefixed, section
from hyperbench.data import checks
from hyperbench.data.covariates import Covariates
from hyperbench.data.orders import NO_ORDERS, CloneTrees, checked_orders, rows_of
from hyperbench.data.phylogeny import Tree, clades, prune, reconstruct, tip_blocks
from hyperbench.errors import Refusal
from hyperbench.wording import counted

UNKNOWN = checks.UNKNOWN
Kind = Literal["snapshots", "pairs", "series", "partial orders"]
_STORED_ARRAYS = ("states", "ancestors", "individuals", "times", "clades", "lines", "orders", "clusters")


class Split(NamedTuple):
    """One fold of a cross-validation. `places` says where each held-out score belongs: a record, or a tip's node."""

    training: "Records"
    held_out: "Records"
    places: Array


class _ChoosesKind(type):
    """Makes `Records(...)` return the kind that its arguments describe, as `Path(...)` returns a `PosixPath`."""

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        return any_kind(*arguments, **keywords) if cls is Records else super().__call__(*arguments, **keywords)


class _Optional:
    """A plugin may ask any records for these. They are None, or empty, unless the kind has them."""

    ancestors: Array | None = None
    individuals: Array | None = None
    times: Array | None = None
    tree: Tree | None = None
    other_trees: tuple["Phylogeny", ...] = ()


@dataclass(frozen=True, eq=False)
class Records(_Optional, metaclass=_ChoosesKind):
    """Observed states, one a row. It is the base class of the kinds below.

    traits: the name of each column.
    states: 1 for acquired, 0 for not, and `UNKNOWN`, for which NaN, None or a mask may be given.
    labels, lines: each row's name, and its line in the file.
    clusters: a whole number for each row. Records that share one are relatives, and so are not independent.
    weights: how many independent records each row's record counts as. `clusters.merged` sets them for a method, and
        they are not stored.
    covariates: each row's numbers or categories that may change the rates.
    losses: the values are already inverted, so 1 means "lost".
    groups: each row's group while a contrast reads it. No method sees them, and they are not stored.

    Arrays that break the rules of their kind are refused.
    """

    # What one record is. `Method.kinds` and summary.json use this name.
    kind: ClassVar[Kind]
    # What one row of `observed_states` is.
    row_noun: ClassVar[str]
    # Whether each record is one individual in whom the order of some traits can be seen.
    shows_order: ClassVar[bool] = False
    # The optional fields that have one value for each row.
    _row_fields: ClassVar[tuple[str, ...]] = ("labels", "lines", "groups", "clusters", "weights")

    traits: tuple[str, ...]
    states: Array = field(repr=False)
    labels: Array | None = field(default=None, repr=False, kw_only=True)
    lines: Array | None = field(default=None, repr=False, kw_only=True)
    groups: Array | None = field(default=None, repr=False, kw_only=True)
    clusters: Array | None = field(default=None, repr=False, kw_only=True)
    weights: Array | None = field(default=None, repr=False, kw_only=True)
    covariates: Covariates | None = field(default=None, repr=False, kw_only=True)
    losses: bool = field(default=False, kw_only=True)
    source: str = field(default="data", kw_only=True)
    notes: tuple[str, ...] = field(default=(), kw_only=True)
    citation: str = field(default="", repr=False, kw_only=True)

    def __post_init__(self) -> None:
        self._keep("traits", checks.trait_names(self.traits, self.states))
        self._keep("states", checks.state_matrix("states", self.states, self.traits))
        for name in self._row_fields:
            if (values := getattr(self, name)) is not None:
                self._keep(name, checks.one_each(name, values, len(self.states), "row"))
        if self.clusters is not None:
            self._keep("clusters", checks.whole_numbers("clusters", self.clusters))
        if self.covariates is not None and len(self.covariates) != len(self.states):
            raise Refusal(f"covariates has {len(self.covariates):,} rows and states {len(self.states):,}.")

    def _keep(self, name: str, checked: object) -> None:
        object.__setattr__(self, name, checked)

    def shared_fields(self) -> dict[str, Any]:
        """The fields that every kind has, from which to make the same rows into records of another kind."""
        return {shared.name: getattr(self, shared.name) for shared in dataclass_fields(Records)}

    @property
    def n_traits(self) -> int:
        return len(self.traits)

    @property
    def owners(self) -> Array:
        """For each row, the record that it belongs to."""
        return np.arange(len(self.states))

    @property
    def n_records(self) -> int:
        """Snapshots, pairs or individuals: the units that are resampled."""
        return len(self.states)

    @cached_property
    def n_unknown(self) -> int:
        return int(np.count_nonzero(self.states == UNKNOWN))

    @property
    def last_rows(self) -> Array:
        """Whether each row is the last of its record."""
        return np.asarray(np.diff(self.owners, append=-1) != 0)

    @property
    def observed_states(self) -> Array:
        """The states that were seen, as opposed to reconstructed: the rows, or a phylogeny's tips."""
        return self.states

    @property
    def final_states(self) -> Array:
        """The last state that was seen of each sampling unit: a snapshot, a pair, a series or a tip."""
        return self.states[self.last_rows]

    @property
    def units(self) -> str:
        """What the sampling units are called."""
        return self.kind

    def starts(self) -> Array:
        """For each row, the traits known to be there before it: none, the ancestor's or earlier visits'."""
        return np.zeros(self.states.shape, np.bool_)

    def blocks(self) -> Array:
        """For each record, the block that it shares with the records it is not independent of."""
        if self.clusters is None:
            return np.arange(self.n_records)
        return np.unique(self.clusters[self.last_rows], return_inverse=True)[1]

    def observed_orders(self) -> Array:
        """A row (record, before, after) for each pair of traits that one individual was seen to gain in that order."""
        return NO_ORDERS

    def without_order(self) -> "Records":
        """Records that show an order as snapshots, each with every trait that its individual had. Others stay."""
        return self

    def place(self, row: int) -> str:
        """Where the user finds a row."""
        where = f"record {self.owners[row] + 1}" if self.lines is None else f"line {self.lines[row]}"
        return where if self.labels is None else f"{where} ({self.labels[row]})"

    def first_reversal(self) -> str | None:
        """A sentence on the first row that lacks a trait which it had before."""
        gone = self.starts() & (self.states == 0)
        if not gone.any():
            return None
        row, trait = np.unravel_index(gone.argmax(), gone.shape)
        change = "regained" if self.losses else "lost"
        return f"{self.place(int(row))}: trait {self.traits[trait]} is {change}, and changes are irreversible"

    def _rows(self, rows: Array) -> dict[str, Any]:
        names = ("states", "covariates", *self._row_fields)
        return {name: values[rows] for name in names if (values := getattr(self, name)) is not None}

    def take(self, chosen: Array) -> "Records":
        """The records with these indices, repeats included, with no trace of the others."""
        return replace(self, **self._rows(chosen))

    def subset(self, mask: Array) -> "Records":
        """The sampling units that the mask marks, as if no others had been collected."""
        return self.take(np.flatnonzero(mask))

    def split(self, held: Array) -> Split:
        """Hold out the sampling units that the mask marks."""
        return Split(self.subset(~held), self.subset(held), np.flatnonzero(held))

    def score_places(self, fold: Array) -> Array:
        """Where the held-out scores belong, in ascending order, given each sampling unit's fold."""
        return np.arange(len(fold))

    def score_blocks(self, fold: Array) -> Array:
        """The block of each held-out score, given each sampling unit's fold. Some numbers may be unused."""
        return self.blocks()

    def on_first_tree(self) -> Self:
        """Without the other trees of a phylogeny."""
        return self

    def _columns(self, chosen: Sequence[int]) -> dict[str, Any]:
        return {"traits": tuple(self.traits[j] for j in chosen), "states": self.states[:, chosen]}

    def with_traits(self, chosen: Sequence[int]) -> Self:
        """The same rows with these traits, in this order."""
        return replace(self, **self._columns(chosen))

    def distinct(self) -> tuple["Records", Array]:
        """One of each distinct record, and each record's number among those."""
        first, number = distinct_rows(np.hstack([self.states, self.starts().view(np.int8)]))
        return self.take(first), number

    def bits(self, states: Array) -> list[str]:
        """States as bit strings, as the user writes them: trait 1 on the left, ? for unknown."""
        symbols = np.frombuffer(b"10?" if self.losses else b"01?", np.uint8)
        text = np.ascontiguousarray(symbols[states.astype(np.int8)]).view(f"S{self.n_traits}")
        return list(text.ravel().astype(str).tolist())

    def state_name(self, state: Array) -> str:
        """The traits that have changed, such as "INH + RIF", and then any that are unknown."""
        changed, unknown = ([self.traits[j] for j in np.flatnonzero(state == value)] for value in (1, UNKNOWN))
        name = ("lost " if self.losses else "") + " + ".join(changed) if changed else "start"
        return f"{name} (unknown: {', '.join(unknown)})" if unknown else name

    def _structure(self) -> list[str]:
        """Sentences on how the rows belong together."""
        return []

    def describe(self) -> str:
        """What was read, and what was left out."""
        noun = self.kind if self.n_records != 1 or self.kind == "series" else self.kind[:-1]
        names = ", ".join(self.traits[:12]) + (", …" if self.n_traits > 12 else "")
        parts = [f"Read {self.n_records:,} {noun} of {counted(self.n_traits, 'trait')} ({names}) from {self.source}."]
        parts += self._structure()
        if self.n_unknown:
            parts.append(f"It has {counted(self.n_unknown, 'unknown value')}.")
        if self.losses:
            parts.append("Traits are lost: a change is from 1 to 0.")
        return " ".join([*parts, *self.notes])

    def _hashed(self) -> list[bytes]:
        names = ("states", "ancestors", "individuals", "clades", "times")  # stores name their records by this layout
        hashed = [_bytes_of(getattr(self, name, None)) for name in names]
        if self.clusters is not None:
            hashed += [b"clusters", self.clusters.tobytes()]
        if (covariates := self.covariates) is not None:
            hashed += [repr((covariates.names, covariates.levels)).encode(), covariates.values.tobytes()]
        return hashed

    @cached_property
    def digest(self) -> str:
        """A hash of all that a method can learn from."""
        return hashlib.sha256(
            b"".join([repr((self.traits, self.kind, self.losses)).encode(), *self._hashed()])
        ).hexdigest()

    def dump(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """A JSON header and named arrays, from which `load_records` makes these records again."""
        header = {name: getattr(self, name) for name in ("traits", "labels", "losses", "source", "notes", "citation")}
        arrays = {name: values for name in _STORED_ARRAYS if (values := getattr(self, name, None)) is not None}
        if self.covariates is not None:
            header["covariates"] = {"names": self.covariates.names, "levels": self.covariates.levels}
            arrays["covariates"] = self.covariates.values
        return header | {"other_trees": []}, arrays


@dataclass(frozen=True, eq=False)
class Snapshots(Records):
    """Each row is one individual, seen once."""

    kind: ClassVar[Kind] = "snapshots"
    row_noun = "snapshot"


@dataclass(frozen=True, eq=False)
class PartialOrders(Snapshots):
    """Each row is one individual's final state, and the order of some of its traits is known.

    Mutation trees, several samples of one individual and allele fractions give such records. Traits that are tied, or
    on sister branches, are in no order.

    orders: a row (record, before, after) of indices for each pair of traits whose order is known.
    clones: the mutation trees that the orders come from, if they do.
    """

    kind = "partial orders"
    row_noun = "individual"
    shows_order = True

    orders: Array = field(repr=False)
    clones: CloneTrees | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep("orders", checked_orders(self.orders, self.states, self.traits))

    def observed_orders(self) -> Array:
        return self.orders

    def without_order(self) -> Snapshots:
        return Snapshots(**self.shared_fields())

    def take(self, chosen: Array) -> Self:
        rows, owners = rows_of(self.orders[:, 0], chosen)
        orders, clones = np.c_[owners, self.orders[rows, 1:]], self.clones and self.clones.take(chosen)
        return replace(self, **self._rows(chosen), orders=orders, clones=clones)

    def _columns(self, chosen: Sequence[int]) -> dict[str, Any]:
        position = np.full(self.n_traits, -1)
        position[list(chosen)] = np.arange(len(chosen))
        orders = np.c_[self.orders[:, 0], position[self.orders[:, 1:]]]
        clones = self.clones and replace(self.clones, gains=self.clones.gains[:, chosen])
        return super()._columns(chosen) | {"orders": orders[(orders >= 0).all(axis=1)], "clones": clones}

    def distinct(self) -> tuple[Self, Array]:
        """Records are alike if they have the same state and the same orders, whatever their trees.

        A record's orders are compared by a hash of 128 bits: the sum of a random number for each.
        """
        pairs, pair_of = np.unique(self.orders[:, 1] * self.n_traits + self.orders[:, 2], return_inverse=True)
        numbers = np.random.default_rng(0).integers(2**64, size=(len(pairs), 2), dtype=np.uint64)
        hashes = np.zeros((self.n_records, 2), np.uint64)
        np.add.at(hashes, self.orders[:, 0], numbers[pair_of])
        first, number = distinct_rows(np.hstack([self.states, hashes.view(np.int8)]))
        return self.take(np.sort(first)), np.argsort(np.argsort(first))[number]

    def _structure(self) -> list[str]:
        individuals = counted(len(np.unique(self.orders[:, 0])), "individual")
        return [f"They show the order of {counted(len(self.orders), 'pair')} of traits, in {individuals}."]

    def _hashed(self) -> list[bytes]:
        trees = self.clones.arrays().values() if self.clones else ()
        return [*super()._hashed(), *map(_bytes_of, (self.orders, *trees))]

    def dump(self) -> tuple[dict[str, Any], dict[str, Array]]:
        header, arrays = super().dump()
        return header, arrays | (prefixed("clones", self.clones.arrays()) if self.clones else {})


@dataclass(frozen=True, eq=False)
class Pairs(Records):
    """Each row is the descendant of the same row of `ancestors`.

    clades: for pairs from a phylogeny, the part of the tree that each is in.
    """

    kind = "pairs"
    row_noun = "pair"
    _row_fields = (*Records._row_fields, "clades")

    ancestors: Array = field(repr=False)
    clades: Array | None = field(default=None, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.trait_names(self.traits, self.ancestors)
        self._keep("ancestors", checks.state_matrix("ancestors", self.ancestors, self.traits))
        checks.check_ancestors(self.ancestors, self.states, self.traits)

    def starts(self) -> Array:
        return np.asarray(self.ancestors == 1)

    def blocks(self) -> Array:
        return super().blocks() if self.clades is None else np.unique(self.clades, return_inverse=True)[1]

    def take(self, chosen: Array) -> "Pairs":
        """Some of a phylogeny's pairs are plain pairs, since the tree would give the others away."""
        return Pairs(**self.shared_fields() | self._rows(chosen), ancestors=self.ancestors[chosen])

    def _columns(self, chosen: Sequence[int]) -> dict[str, Any]:
        return super()._columns(chosen) | {"ancestors": self.ancestors[:, chosen]}


@dataclass(frozen=True, eq=False)
class Series(Records):
    """Each row is one visit. An individual's visits stand together and in order, and make one record.

    individuals: whose visit each row is, numbered 0, 1, …
    times: of each visit, if they are known. Dates are counted in days.
    """

    kind = "series"
    row_noun = "visit"
    shows_order = True
    _row_fields = (*Records._row_fields, "individuals", "times")

    individuals: Array = field(repr=False)
    times: Array | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep("individuals", checks.whole_numbers("individuals", self.individuals))
        checks.check_individuals(self.individuals)
        if self.clusters is not None:
            checks.check_constant("clusters", self.clusters[:, None], self.individuals)
        if self.covariates is not None:
            checks.check_constant("covariates", self.covariates.values, self.individuals)
        if self.times is not None:
            self._keep("times", checks.finite_numbers("times", self.times))
            checks.check_times(self.times, self.individuals)

    @property
    def owners(self) -> Array:
        return self.individuals

    @property
    def n_records(self) -> int:
        return int(self.individuals[-1:].max(initial=-1)) + 1

    def starts(self) -> Array:
        before = super().starts()
        for trait, column in enumerate(self.states.T):
            latest = np.maximum.accumulate(np.where(column == 1, self.individuals, -1))
            before[1:, trait] = latest[:-1] == self.individuals[1:]
        return before

    def _over_visits(self, combine: np.ufunc, values: Array) -> Array:
        """(individuals, L) from (visits, L)."""
        return np.asarray(combine.reduceat(values, np.flatnonzero(np.diff(self.individuals, prepend=-1))))

    def observed_orders(self) -> Array:
        """A came before B if A had been seen by a visit at which B was known not to have come yet."""
        visit, never = np.arange(len(self.states), dtype=np.int32)[:, None], len(self.states)
        first_seen = self._over_visits(np.minimum, np.where(self.states == 1, visit, never))
        not_yet = (self.states == 0) & (visit < first_seen[self.individuals])
        last_absent = self._over_visits(np.maximum, np.where(not_yet, visit, -1))
        record, before = np.nonzero(first_seen < never)
        last_absent[first_seen == never] = -1
        gain, after = np.nonzero(first_seen[record, before, None] <= last_absent[record])
        return np.asarray(np.c_[record[gain], before[gain], after])

    def without_order(self) -> Records:
        ever = self._over_visits(np.logical_or, self.states == 1)[self.individuals]
        visits = replace(Snapshots(**self.shared_fields()), states=np.where(ever, 1, self.states))
        return visits.subset(self.last_rows)

    def take(self, chosen: Array) -> Self:
        rows, individuals = rows_of(self.individuals, chosen)
        taken = self._rows(rows)
        taken["individuals"] = individuals
        return replace(self, **taken)

    def distinct(self) -> tuple[Self, Array]:
        """Series are all kept."""
        return self, np.arange(self.n_records)

    def _structure(self) -> list[str]:
        return [f"They hold {counted(len(self.states), 'visit')}."]


@dataclass(frozen=True, eq=False)
class Phylogeny(Pairs):
    """A tree with states at its tips. `tree_records` makes one.

    The tips are what was observed, and they are the sampling units. The rows are the branches on which a
    reconstruction puts a change, so that a method for pairs can take a phylogeny too.

    other_trees: the same tips on other plausible trees.
    """

    row_noun = "tip of the tree"

    tree: Tree = field(repr=False, kw_only=True)
    other_trees: tuple["Phylogeny", ...] = field(default=(), repr=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (width := self.tree.tip_states.shape[1]) != self.n_traits:
            raise Refusal(f"the tree's tips have {counted(width, 'trait')}, and the records {self.n_traits}.")
        if self.clusters is not None or self.covariates is not None:
            raise Refusal("A phylogeny takes no clusters, which its tree replaces, and no covariates.")

    @property
    def observed_states(self) -> Array:
        return self.tree.tip_states

    @property
    def final_states(self) -> Array:
        return self.tree.tip_states

    @property
    def units(self) -> str:
        return "tips"

    def on_first_tree(self) -> Self:
        return replace(self, other_trees=())

    def _pruned(self, mask: Array) -> "Phylogeny":
        return tree_records(prune(self.tree, mask), self.traits, self.losses)

    def subset(self, mask: Array) -> "Phylogeny":
        """The mask is over the first tree's tips. The other trees keep the tips with the same names."""
        names = set(self.tree.tip_names[mask])
        masks = [np.array([name in names for name in other.tree.tip_names]) for other in self.other_trees]
        others = tuple(other._pruned(kept) for other, kept in zip(self.other_trees, masks, strict=True) if kept.any())
        return replace(self._pruned(mask), source=self.source, other_trees=others)

    def held_out_tips(self, held: Array) -> "HeldOutTips":
        tree = self.tree
        hidden = replace(tree, tip_states=np.where(held[:, None], UNKNOWN, tree.tip_states))
        nodes, states = tree.tips[held], tree.tip_states[held]
        before = reconstruct(hidden)[nodes]
        gains = (states > before).any(axis=1)
        after = np.where(before == 1, 1, states)
        return HeldOutTips(
            self.traits, after[gains], before[gains], losses=self.losses, tree=hidden, nodes=nodes[gains]
        )

    def split(self, held: Array) -> Split:
        """Tips are held out, and not pairs, since a pair's ancestor is made from the tips below it."""
        tips = self.held_out_tips(held)
        return Split(self._pruned(~held), tips, tips.nodes)

    def score_places(self, fold: Array) -> Array:
        """The nodes of the tips that get a score. Which tips do depends on the folds."""
        return np.sort(np.concatenate([self.held_out_tips(fold == number).nodes for number in np.unique(fold)]))

    def score_blocks(self, fold: Array) -> Array:
        return np.asarray(tip_blocks(self.tree)[self.score_places(fold)])

    def _columns(self, chosen: Sequence[int]) -> dict[str, Any]:
        tree = replace(self.tree, tip_states=self.tree.tip_states[:, chosen])
        others = tuple(other.with_traits(chosen) for other in self.other_trees)
        return super()._columns(chosen) | {"tree": tree, "other_trees": others}

    def _structure(self) -> list[str]:
        return [f"They are the changes on a phylogeny of {counted(len(self.tree.tips), 'tip')}."]

    def _hashed(self) -> list[bytes]:
        tree = map(_bytes_of, (self.tree.parents, self.tree.lengths, self.tree.tip_states))
        return [*super()._hashed(), *tree, *(other.digest.encode() for other in self.other_trees)]

    def dump(self) -> tuple[dict[str, Any], dict[str, Array]]:
        header, arrays = super().dump()
        header["tip_names"] = self.tree.tip_names
        arrays |= {"tree_parents": self.tree.parents, "tip_states": self.tree.tip_states}
        if self.tree.lengths is not None:
            arrays["tree_lengths"] = self.tree.lengths
        for number, other in enumerate(self.other_trees):
            other_header, other_arrays = other.dump()
            header["other_trees"].append(other_header)
            arrays |= prefixed(str(number), other_arrays)
        return header, arrays


@dataclass(frozen=True, eq=False)
class HeldOutTips(Phylogeny):
    """A pair for each held-out tip that has a trait which its ancestor lacks, when only the other tips make ancestors.

    The descendant has the ancestor's traits too, so a pair says only which new traits the tip has.
    `tree` is the whole tree with every held-out tip unknown, and `nodes` are the pairs' tips in it.
    """

    nodes: Array = field(kw_only=True, repr=False)


def tree_records(tree: Tree, traits: Iterable[str], losses: bool = False) -> Phylogeny:
    """One pair for each branch of `tree` with a known change, with their clades and the tree itself.

    An ancestor has a trait only if all the tips below it do, not counting those where it is unknown. A root that
    has traits gets a pair from the empty state. If no tip has a trait, there are no pairs. `traits` names the
    columns of `tree.tip_states`, and `losses` says that a 1 there means "lost".
    """
    states, n_branches = reconstruct(tree), len(tree.parents) - 1
    before, after = states[tree.parents], states[:-1]
    changed = (before != after).any(axis=1)
    after[tree.tips] = tree.tip_states
    labels = np.full(len(tree.parents), "an inner branch", object)
    labels[tree.tips] = tree.tip_names
    return Phylogeny(
        tuple(traits),
        after[changed],
        before[changed],
        clades=clades(tree.parents, changed)[changed],
        labels=labels[changed],
        losses=losses,
        notes=(f"The pairs leave out {int((~changed[1:]).sum()):,} of {n_branches:,} branches as unchanged.",),
        tree=tree,
    )


def any_kind(traits: Any, states: Any, ancestors: Any = None, individuals: Any = None, **fields: Any) -> Records:
    """Records of the kind that has the fields which are given and are not None. `Records(...)` calls this."""
    if ancestors is not None and individuals is not None:
        raise Refusal("Give either ancestors, for pairs, or individuals, for series.")
    given = {name: value for name, value in fields.items() if value is not None}
    if ancestors is None and (stray := given.keys() & {"tree", "clades"}):
        raise Refusal(f"{min(stray)} needs ancestors, the states at the top of the branches.")
    if individuals is not None:
        return Series(traits, states, individuals, **given)
    if "times" in given:
        raise Refusal("times needs individuals, which says whose visit a row is.")
    if ancestors is None:
        return (PartialOrders if "orders" in given else Snapshots)(traits, states, **given)
    return (Phylogeny if "tree" in given else Pairs)(traits, states, ancestors, **given)


def load_records(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> Records:
    """The inverse of `Records.dump`."""
    fields: dict[str, Any] = {name: arrays.get(name) for name in _STORED_ARRAYS}
    fields |= {name: header[name] for name in ("traits", "losses", "source", "citation")}
    if header["labels"] is not None:
        fields["labels"] = np.array(header["labels"], object)
    if "covariates" in header:
        fields["covariates"] = Covariates(**header["covariates"], values=arrays["covariates"])
    if trees := section(arrays, "clones"):
        fields["clones"] = CloneTrees(**trees)
    if "tip_names" in header:
        names = np.array(header["tip_names"], object)
        fields["tree"] = Tree(arrays["tree_parents"], names, arrays["tip_states"], arrays.get("tree_lengths"))
        others = enumerate(header["other_trees"])
        fields["other_trees"] = tuple(load_records(other, section(arrays, str(number))) for number, other in others)
    return any_kind(**fields, notes=tuple(header["notes"]))


def _bytes_of(values: Array | None) -> bytes:
    return b"|" if values is None else values.tobytes()


def numbered_traits(n_traits: int) -> tuple[str, ...]:
    return tuple(str(index + 1) for index in range(n_traits))
