"""What all synthetic datasets share: sampling records from true dynamics, then spoiling them."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from hyperbench.arrays import Array, derive_seed
from hyperbench.data.noise import Noise, misrecorded
from hyperbench.data.phylogeny import Tree, prune
from hyperbench.data.records import UNKNOWN, Records, Series, any_kind, numbered_traits, tree_records
from hyperbench.errors import Refusal
from hyperbench.io import limits
from hyperbench.models.dynamics import Chain, states_after
from hyperbench.models.rates import RateDraws
from hyperbench.observation.base import Observation
from hyperbench.observation.clock import OnClock
from hyperbench.observation.step import ByStep
from hyperbench.observation.tree import OnTree
from hyperbench.plugins.contracts import Data, Dataset
from hyperbench.simulation import Branches, Simulator

DEFAULT_RECORDS = 500
Truth = Chain | RateDraws
_VISITS = {"snapshots": 1, "pairs": 2, "series": 3}
When = Literal["exponential", "early", "late"]
# The shape and mean of a gamma distribution. Another exponential would only rescale the rates, and stay MHN's model.
_TIMES: dict[When, tuple[int, float]] = {"exponential": (1, 1.0), "early": (4, 0.5), "late": (4, 2.0)}
_ONLY_ON_A_TREE = ("era", "pace", "burst_shape", "min_traits", "plasmid_rate")


def yule_tree(n_tips: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """The parents and branch lengths, in preorder, of a pure-birth tree that is scaled to height 1.

    The root splits at time 0, and the tips are taken just before there would be one more.
    """
    splits = np.r_[0, np.cumsum(rng.exponential(1 / np.arange(2, n_tips + 1)))]
    heights, lineages, first_child = np.ones(2 * n_tips - 1), [0], {}
    for split, place in enumerate(rng.integers(np.arange(1, n_tips)).tolist()):
        node = lineages[place]
        heights[node], first_child[node] = splits[split] / splits[-1], 2 * split + 1
        lineages[place] = 2 * split + 1
        lineages.append(2 * split + 2)
    order: list[int] = []
    parents, pending = [], [(0, -1)]
    while pending:
        node, parent = pending.pop()
        if node in first_child:
            pending += [(first_child[node] + 1, len(order)), (first_child[node], len(order))]
        order.append(node)
        parents.append(parent)
    heights = heights[order]
    return np.array(parents), np.r_[0, heights[1:] - heights[parents[1:]]]


def lengths_in_era(parents: Array, lengths: Array, era: float) -> Array:
    """The part of each branch that lies in the last `era` of a tree of height 1."""
    heights = lengths.tolist()
    for node, parent in enumerate(parents[1:].tolist(), 1):
        heights[node] += heights[parent]
    return np.asarray(np.clip(np.array(heights) - (1 - era), 0, lengths))


def _simulator(truth: Chain, loss_rate: float) -> Simulator:
    """Stores and reports rest on the records that a seed gives, and those are the numpy loop's."""
    losing = OnTree(np.full(truth.n_traits, float(loss_rate)), np.zeros((2, truth.n_traits)))
    return Simulator(truth.observed(losing), compiled=False)


def on_branches(truth: Chain, loss_rate: float, branches: Branches, rng: np.random.Generator) -> Array:
    """(branches, L): the true states at their ends, from no traits, if any trait is lost at this rate."""
    return _simulator(truth, loss_rate).evolve(branches, np.zeros(truth.n_traits, np.bool_), rng).states


def with_plasmid(
    truth: Chain, loss_rate: float, branches: Branches, carried: Array, rate: float, rng: np.random.Generator
) -> Array:
    """As `on_branches`, while a plasmid arrives at this rate and brings all the `carried` traits at once."""
    simulator, parents = _simulator(truth, loss_rate), branches.parents
    states = np.zeros((len(parents) + 1, truth.n_traits), np.bool_)  # the last row is the state above a root
    at_depth = parents < 0
    while len(rows := np.flatnonzero(at_depth)):
        states[rows], time_left = states[parents[rows]], branches.durations[rows]
        while len(rows):
            waits = rng.exponential(1 / rate, len(rows))
            until_arrival = Branches(np.full(len(rows), -1), np.minimum(waits, time_left))
            states[rows] = simulator.evolve(until_arrival, states[rows], rng).states
            rows, time_left = rows[waits < time_left], (time_left - waits)[waits < time_left]
            states[rows] |= carried
        at_depth = at_depth[parents] & (parents >= 0)
    return states[:-1]


def at_visits(truth: Chain, loss_rate: float, times: Array, rng: np.random.Generator) -> Array:
    """(n, visits, L): the states of n lineages, which are empty at time 0, at their (n, visits) rising times."""
    parents = np.arange(times.size) - 1
    parents[:: times.shape[1]] = -1
    branches = Branches(parents, np.diff(times, prepend=0).ravel())
    return on_branches(truth, loss_rate, branches, rng).reshape(*times.shape, -1)


class Synthetic(Dataset):
    n_traits: int = Field(5, ge=2, le=limits.TRAITS, description="L")
    n_records: int | None = Field(None, ge=1, le=limits.RECORDS, description="sample so many, or so many tips")
    kind: Literal["snapshots", "pairs", "series", "tree"] = Field(
        "snapshots", description="of the sampled records; a series has three visits"
    )
    sampling: Literal["step", "clock"] = Field(
        "step", description="records are taken after a number of steps, or after a time, as on a tree"
    )
    when: When = Field("exponential", description="the times at which records are taken on a clock")
    loss_rate: float = Field(0, ge=0, le=100, description="at which each trait is lost again, on a clock")
    noise: float = Field(0, ge=0, lt=0.5, description="the share of cells flipped")
    false_positive: float | None = Field(None, ge=0, lt=0.5, description="in place of noise, for absent traits")
    false_negative: float | None = Field(None, ge=0, lt=0.5, description="in place of noise, for present traits")
    missing: float = Field(0, ge=0, lt=1, description="the share of cells made unknown")
    era: float = Field(1, gt=0, le=1, description="on a tree, nothing changes before this last share of its height")
    pace: float = Field(1, gt=0, le=100, description="on a tree, a factor on all rates")
    burst_shape: float | None = Field(
        None, ge=0.01, le=1000, description="each branch's pace is gamma with this shape and mean 1; small is bursty"
    )
    min_traits: int = Field(0, ge=0, description="keep only the tips that truly have at least so many traits")
    plasmid_rate: float = Field(0, ge=0, le=100, description="on a tree, at which several traits are gained at once")
    plasmid_size: int = Field(2, ge=2, description="the plasmid carries the last so many traits")
    clones: int | None = Field(None, ge=1, description="the records are relatives, in so many clones of unequal sizes")
    relatedness: float = Field(0.9, ge=0, le=1, description="the chance that a clone's member is a copy of its founder")

    @model_validator(mode="before")
    @classmethod
    def _trees_are_on_a_clock(cls, given: Any) -> Any:
        return {"sampling": "clock", **given} if isinstance(given, dict) and given.get("kind") == "tree" else given

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if (self.n_records or 0) * self.n_traits > limits.CELLS // 10:
            raise ValueError(f"n_records times n_traits is past the limit of {limits.CELLS // 10:,}")
        if self.sampling == "step" and (self.kind == "tree" or self.loss_rate or self.when != "exponential"):
            raise ValueError("a tree, loss_rate and when need sampling = clock")
        if self.kind == "tree" and self.when != "exponential":
            raise ValueError("a tree's tips are all taken at time 1, so leave out when")
        if self.kind == "tree" and not 2 <= self._size <= limits.TIPS:
            raise ValueError(f"a tree needs n_records from 2 to {limits.TIPS:,}")
        changed = [name for name in _ONLY_ON_A_TREE if getattr(self, name) != Synthetic.model_fields[name].default]
        if changed and self.kind != "tree":
            raise ValueError(f"{changed[0]} needs kind = tree")
        if self.clones and (self.kind == "tree" or self.clones > self._size):
            raise ValueError("clones can be at most n_records, and a tree has none")
        if max(self.min_traits, self.plasmid_size) > self.n_traits:
            raise ValueError("min_traits and plasmid_size can be at most n_traits")
        return self

    @property
    def _size(self) -> int:
        return self.n_records or DEFAULT_RECORDS

    @property
    def errors(self) -> Noise:
        fp, fn = (self.noise if rate is None else rate for rate in (self.false_positive, self.false_negative))
        return Noise(fp, fn)

    @abstractmethod
    def truth(self, rng: np.random.Generator) -> Truth:
        """On a clock it is a chain, whose `log_rates` set the pace."""

    def observation(self) -> Observation:
        """How the records arise. Where no observation can say so, it is by step with the true error rates."""
        if self.kind != "snapshots" or self.loss_rate or self.when != "exponential":
            return ByStep(self.errors)
        if self.sampling == "clock":
            return OnClock(self.errors)
        return ByStep(self.errors, np.r_[0, np.full(self.n_traits - 1, 1 / (self.n_traits - 1)), 0])

    def states_by_step(self, truth: Truth, rng: np.random.Generator) -> Array:
        """(records, visits, L). A snapshot is never empty or full, which would say nothing, and a pair differs."""
        n, n_traits = self._size, self.n_traits
        paths = truth.sample_paths(n, rng)
        if self.kind == "snapshots":
            steps = rng.integers(1, n_traits, (n, 1))
        elif self.kind == "series":
            steps = rng.integers(0, n_traits + 1, (n, _VISITS["series"]))
        else:
            one = rng.integers(0, n_traits + 1, n)
            steps = np.c_[one, (one + rng.integers(1, n_traits + 1, n)) % (n_traits + 1)]
        return np.stack([states_after(paths, column) for column in np.sort(steps, axis=1).T], axis=1)

    def _recorded(self, true: Array, rng: np.random.Generator) -> Array:
        states, errors = true.astype(np.int8), self.errors
        if errors or self.missing:
            states[:] = misrecorded(true, errors.false_positive, errors.false_negative, rng)
            states[rng.random(true.shape) < self.missing] = UNKNOWN
        return states

    def _on_tree(self, truth: Chain, rng: np.random.Generator, errors_rng: np.random.Generator) -> Records:
        parents, lengths = yule_tree(self._size, rng)
        names = np.array([f"t{tip + 1}" for tip in range(self._size)], object)
        blank = Tree(parents, names, np.zeros((self._size, self.n_traits), np.int8), lengths)
        true = self._on_branches(truth, Branches(parents, self._durations(parents, lengths, rng)), rng)[blank.tips]
        tree = replace(blank, tip_states=self._recorded(true, errors_rng))
        if (chosen := true.sum(axis=1) >= self.min_traits).sum() < 2:
            raise Refusal(f"Fewer than 2 tips have {self.min_traits} traits. Lower min_traits, or raise pace.")
        return tree_records(tree if chosen.all() else prune(tree, chosen), numbered_traits(self.n_traits))

    def _durations(self, parents: Array, lengths: Array, rng: np.random.Generator) -> Array:
        """For how long the truth runs on each branch. The records show only the lengths."""
        durations = self.pace * (lengths if self.era == 1 else lengths_in_era(parents, lengths, self.era))
        if self.burst_shape is None:
            return durations
        return durations * rng.gamma(self.burst_shape, 1 / self.burst_shape, len(durations))

    def _on_branches(self, truth: Chain, branches: Branches, rng: np.random.Generator) -> Array:
        if not self.plasmid_rate:
            return on_branches(truth, self.loss_rate, branches, rng)
        carried = np.arange(self.n_traits) >= self.n_traits - self.plasmid_size
        return with_plasmid(truth, self.loss_rate, branches, carried, self.plasmid_rate, rng)

    def _records(self, truth: Truth, rng: np.random.Generator, errors_rng: np.random.Generator) -> Records:
        if self.sampling == "step":
            true = self.states_by_step(truth, rng)
            times = np.broadcast_to(np.arange(1.0, true.shape[1] + 1), true.shape[:2])
        else:
            assert isinstance(truth, Chain)
            if self.kind == "tree":
                return self._on_tree(truth, rng, errors_rng)
            shape, mean = _TIMES[self.when]
            times = np.sort(rng.gamma(shape, mean / shape, (self._size, _VISITS[self.kind])), axis=1)
            true = at_visits(truth, self.loss_rate, times, rng)
        traits = numbered_traits(self.n_traits)
        if self.kind == "series":
            states = self._recorded(true.reshape(-1, self.n_traits), errors_rng)
            return Series(traits, states, individuals=np.arange(len(states)) // true.shape[1], times=times.ravel())
        return any_kind(traits, self._recorded(true[:, -1], errors_rng), true[:, 0] if self.kind == "pairs" else None)

    def _in_clones(self, records: Records, n_clones: int, rng: np.random.Generator) -> Records:
        """The first records found the clones, and the others join the k-th with a chance in proportion to 1 / k."""
        chances = 1 / np.arange(1, n_clones + 1)
        clone = np.r_[:n_clones, rng.choice(n_clones, records.n_records - n_clones, p=chances / chances.sum())]
        members = records.take(np.where(rng.random(len(clone)) < self.relatedness, clone, np.arange(len(clone))))
        return replace(members, clusters=clone[members.owners])

    def load(self, seed: int) -> Data:
        # Separate streams, so that a sweep over size or noise keeps the truth, and one over noise the states.
        streams = [np.random.default_rng(derive_seed(seed, part)) for part in ("truth", "states", "errors")]
        truth = self.truth(streams[0]).observed(self.observation())
        records = self._records(truth, *streams[1:])
        if self.clones:
            records = self._in_clones(records, self.clones, np.random.default_rng(derive_seed(seed, "clones")))
        return Data(records, truth)
