"""A finished contrast: how the groups differ in readiness, in precedence and in order, and its files."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from hyperbench import progress
from hyperbench.arrays import Array, derive_seed, prefixed, section
from hyperbench.contrasts.groups import frequencies, varying_traits
from hyperbench.contrasts.readiness import Readiness
from hyperbench.contrasts.same_order import MOST_PAIRED, Evidence, comparisons
from hyperbench.data.records import Phylogeny, Records
from hyperbench.data.scope import scope_of
from hyperbench.io import archive, values
from hyperbench.io.archive import Content
from hyperbench.results import fit as fit_file
from hyperbench.results import intervals
from hyperbench.results.fit import Fit
from hyperbench.results.orders import orders_of

FILE_NAME = "contrast.npz"
LEVEL = 0.05
ALL = "all groups"  # what each of many groups is compared with
_ALL_PATH = f"all-groups/{fit_file.FILE_NAME}"
_PAIRINGS = 2000  # random combinations of one draw from each group
_LEAST_SD = 0.01  # so that a precedence which hardly ever leaves 0 or 1 does not widen all the others when it does

# Why a row of the table differs or does not, by whether the test flags its pair and whether `differs` holds.
_REASONS = {
    (True, True): "the test and the fits both show it",
    (True, False): "the test shows it, but the fits leave its size open",
    (False, True): "the fits show it, but the test points to other pairs",
    (False, False): "no evidence",
}


class Differences(NamedTuple):
    """A probability for the first trait of a pair, in one group less that in another: (comparisons, pairs) each."""

    estimate: Array
    lower: Array
    upper: Array

    @property
    def excludes_0(self) -> Array:
        return np.asarray((self.lower > 0) | (self.upper < 0))


def simultaneous(
    estimates: Array, draws: Sequence[Array], unknown: Array, sides: tuple[Array, Array], rng: np.random.Generator
) -> Differences:
    """Simultaneous (max-t) intervals: each estimate ± c standard deviations, where 95% of draws lie within them all.

    estimates: (fits, pairs of traits).
    draws: for each fit, (its draws, pairs of traits). They are taken as independent of the other fits'.
    unknown: (fits, pairs of traits), the precedences that may be anything from 0 to 1, whatever their draws say.
    sides: the two fits of each comparison.
    """
    errors = [
        np.where(anything, 0, drawn - estimate).astype(np.float32)
        for drawn, estimate, anything in zip(draws, estimates, unknown, strict=True)
    ]
    picks = [rng.integers(len(drawn), size=_PAIRINGS) for drawn in draws]
    (first, second), sds, largest = sides, [], np.zeros(_PAIRINGS)
    for a, b in zip(first, second, strict=True):
        error = errors[a][picks[a]] - errors[b][picks[b]]
        sds.append(np.maximum(np.sqrt((error**2).mean(axis=0)), _LEAST_SD))
        largest = np.maximum(largest, np.abs(error / sds[-1]).max(axis=1))
    margin = np.quantile(largest, 1 - LEVEL) * np.array(sds)
    least, most = np.where(unknown, 0, estimates), np.where(unknown, 1, estimates)
    lower, upper = least[first] - most[second] - margin, most[first] - least[second] + margin
    return Differences(estimates[first] - estimates[second], lower.clip(min=-1), upper.clip(max=1))


def inherited(records: Records) -> Array:
    """The traits that no tip of a tree lacks. That may be one event, yet a fit takes them to be surely early."""
    return np.asarray(scope_of(records).always & isinstance(records, Phylogeny))


def differences(group_fits: Sequence[Fit], pooled: Fit | None, seed: int) -> Differences:
    """In precedence. A trait that a group inherited, or in which it is hardly known, may come anywhere."""
    fits = [*group_fits, *filter(None, [pooled])]
    first, second = np.triu_indices(len(fits[0].traits), 1)
    estimates = np.array([fit.precedence.values[first, second] for fit in fits])
    draws = []
    with progress.phase("the intervals", len(fits)) as step:
        for fit in fits:
            draws.append(intervals.summarise_each(intervals.affordable(fit.replicates)).precedences[:, first, second])
            step()
    unknown = np.array([inherited(fit.records) | scope_of(fit.records).hardly_known for fit in fits])
    rng = np.random.default_rng(derive_seed(seed, "pairings"))
    return simultaneous(estimates, draws, unknown[:, first] | unknown[:, second], comparisons(len(group_fits)), rng)


class Culprit(NamedTuple):
    """A group and a trait that account for some of the comparisons which the test flags.

    more: whether the trait wins more races there.
    others, rivals: the other groups and traits of those comparisons, by their numbers.
    """

    group: int
    trait: int
    more: bool
    others: list[int]
    rivals: list[int]


def _culprits(z: Array, flagged: Array, n_groups: int, n_traits: int) -> list[Culprit]:
    """Few that account for all the flagged comparisons, by a greedy set cover. Both are (comparisons, pairs).

    One trait that one group gains more readily moves all its races, against every other trait and group. Of two that
    would account for the same, the one is taken whose other races lean the same way.
    """
    (a, b), (i, j), (rows, pairs) = comparisons(n_groups), np.triu_indices(n_traits, 1), np.nonzero(z)
    a, b, z, left = a[rows], b[rows], z[rows, pairs], flagged[rows, pairs]
    winner, loser = np.where(z > 0, i[pairs], j[pairs]), np.where(z > 0, j[pairs], i[pairs])
    # The four ways to account for each, as places in [more or less, group, trait].
    shape, found = (2, n_groups + 1, n_traits), []
    ways = np.array(
        [np.ravel_multi_index(way, shape) for way in ((0, a, winner), (0, b, loser), (1, a, loser), (1, b, winner))]
    )

    def totals(among: Array) -> Array:
        return np.bincount(ways[:, among].ravel(), np.tile(np.abs(z[among]), 4), np.prod(shape)).reshape(shape)

    leaning = totals(np.ones(len(z), np.bool_))
    while left.any():
        scores = totals(left)
        scores[:, n_groups] = 0  # all the others are no group
        best = np.where(np.isclose(scores, scores.max()), (leaning - leaning[::-1]).round(3), -np.inf).argmax()
        (less, group, trait), covered = np.unravel_index(best, shape), left & (ways == best).any(axis=0)
        others = np.setdiff1d(np.r_[a[covered], b[covered]], group).tolist()
        rivals = np.setdiff1d(np.r_[winner[covered], loser[covered]], trait).tolist()
        found.append(Culprit(int(group), int(trait), not less, others, rivals))
        left &= ~covered
    return found


def _fit_path(number: int) -> str:
    return f"group-{number + 1}/{fit_file.FILE_NAME}"


@dataclass(frozen=True, eq=False)
class Contrast:
    """The result of a contrast. `hyperbench.Contrast` adds its findings in words.

    `summary` is summary.json, `table` is contrast.csv, `by_trait` is traits.csv, and `fits` has each group's `Fit`.
    differences: in precedence. readiness: None if it was stored in format 2.
    pooled_fit: to all the groups, where they are so many that each is compared with that.
    """

    summary: dict[str, Any]
    group_fits: tuple[Fit, ...] = field(repr=False)
    evidence: Evidence = field(repr=False)
    differences: Differences = field(repr=False)
    readiness: Readiness | None = field(repr=False)
    pooled_fit: Fit | None = field(repr=False)

    @property
    def p_value(self) -> float:
        """For "all groups gain their traits alike, apart from their pace"."""
        return self.evidence.p_value

    @property
    def fits(self) -> dict[str, Fit]:
        return {group["name"]: fit for group, fit in zip(self.summary["groups"], self.group_fits, strict=True)}

    @property
    def traits(self) -> tuple[str, ...]:
        return self.group_fits[0].traits

    @property
    def sides(self) -> tuple[Array, Array]:
        """The numbers of the two groups in each comparison. One past the last stands for all of them."""
        return comparisons(len(self.group_fits))

    def label(self, group: str) -> str:
        """A group in a sentence or a figure. A code such as 0 or yes means nothing without its column."""
        return group if values.meaning(group) == values.TEXT else f"{self.summary['column']} {group}"

    @cached_property
    def varying(self) -> list[str]:
        """The traits that findings and figures show."""
        return varying_traits([fit.records for fit in self.group_fits])

    @property
    def _compared(self) -> list[Fit]:
        return [*self.group_fits, *filter(None, [self.pooled_fit])]

    @cached_property
    def _orders(self) -> dict[str, Array]:
        """The fits' orders in carriers: (fits, L, L) for each of their matrices.

        A fit that borrows has all the groups' influences, so its draws do not bound its group's order. Without them,
        only the orders that were seen get intervals.
        """
        borrows = [group["borrows"] for group in self.summary["groups"]] + [False]
        fits = (replace(fit, replicates=()) if b else fit for fit, b in zip(self._compared, borrows, strict=False))
        orders = list(map(orders_of, fits))
        names = ("probability", "lower", "n_both", "n_before")
        return {name: np.array([getattr(of_fit, name) for of_fit in orders]) for name in names}

    @cached_property
    def order_differences(self) -> Differences:
        """In the order in carriers. They are NaN where a group has none, or no interval for it.

        The fits' own intervals combine by the method of variance estimates recovery (Zou & Donner 2008, Stat Med
        27:1693). Only the pairs that the test flags are judged by them, so they widen for that number, by Bonferroni.
        """
        (a, b), (i, j) = self.sides, np.triu_indices(len(self.traits), 1)
        below = self._orders["probability"] - self._orders["lower"]
        probability, below, above = self._orders["probability"][:, i, j], below[:, i, j], below[:, j, i]
        estimate, n_flagged = probability[a] - probability[b], (self.evidence.p_values < LEVEL).sum()
        widening = scipy.special.ndtri(LEVEL / 2 / max(n_flagged, 1)) / scipy.special.ndtri(LEVEL / 2)
        lower = estimate - widening * np.hypot(below[a], above[b])
        return Differences(
            estimate, lower.clip(min=-1), (estimate + widening * np.hypot(above[a], below[b])).clip(max=1)
        )

    @cached_property
    def _in_another_order(self) -> Array:
        """(comparisons, pairs). The test of seen orders says so itself, and that of the races needs the interval."""
        p_values, _, _, of_orders = self.evidence
        by_interval = (p_values < LEVEL) & self.order_differences.excludes_0
        return np.asarray(by_interval if of_orders is None else by_interval | (of_orders < LEVEL))

    @cached_property
    def readier(self) -> list[Culprit]:
        """The traits that a group gains more or less readily, the clearest first. Another order is not counted."""
        flagged = (self.evidence.p_values < LEVEL) & ~self._in_another_order
        return _culprits(self.evidence.z, flagged, len(self.group_fits), len(self.traits))

    @cached_property
    def standing_out(self) -> list[int]:
        """The numbers of the groups that account for what the test flags, the clearest first."""
        sizes = np.nan_to_num(self.order_differences.estimate) + 1e-3
        by_order = _culprits(sizes, self._in_another_order, len(self.group_fits), len(self.traits))
        return list(dict.fromkeys(culprit.group for culprit in (*by_order, *self.readier)))

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each comparison of groups and each ordered pair of traits. docs/contrast.md has the columns."""
        names, traits = np.array([*self.fits, ALL], object), np.array(self.traits, object)
        (a, b), (first, second) = (groups[:, None] for groups in self.sides), np.triu_indices(len(traits), 1)
        before, after = np.r_[first, second], np.r_[second, first]

        def both_ways(prefix: str, estimate: Array, lower: Array, upper: Array) -> dict[str, Array]:
            ends = {"lower": np.c_[lower, -upper], "upper": np.c_[upper, -lower]}
            return {prefix + name: part for name, part in ({"difference": np.c_[estimate, -estimate]} | ends).items()}

        def each_side(name: str, matrices: Array) -> dict[str, Array]:
            return {f"{name}_a": matrices[a, before, after], f"{name}_b": matrices[b, before, after]}

        flagged, differs = self.evidence.p_values < LEVEL, self.differences.excludes_0 & (self.p_value < LEVEL)
        reasons = np.select([(flagged == x) & (differs == y) for x, y in _REASONS], list(_REASONS.values()), "")
        reasons = np.where(self.differences.excludes_0 & ~differs, "the fits show it, but the test does not", reasons)
        if (of_orders := self.evidence.order_p_values) is not None:
            reasons = np.where((of_orders < LEVEL) & ~differs, "the seen orders differ, not the precedence", reasons)
        columns = {
            "group_a": names[a],
            "group_b": names[b],
            "before": traits[before],
            "after": traits[after],
            **both_ways("", *self.differences),
            **each_side("precedence", np.array([fit.precedence.values for fit in self._compared])),
            "differs": np.tile(differs, 2),
            "p_adjusted": np.tile(self.evidence.p_values, 2),
            "reason": np.tile(reasons.astype(object), 2),
            **each_side("order", self._orders["probability"]),
            **both_ways("order_", *self.order_differences),
            "order_differs": np.tile(self._in_another_order, 2),
            **each_side("n_both", self._orders["n_both"]),
            **each_side("n_before", self._orders["n_before"]),
            **each_side("n_after", self._orders["n_before"].swapaxes(1, 2)),
        }
        order, shape = np.lexsort((after, before)), (len(a), len(before))
        return pd.DataFrame({name: np.broadcast_to(columns[name], shape)[:, order].ravel() for name in columns})

    @cached_property
    def by_trait(self) -> pd.DataFrame:
        """A row for each group and trait: its frequency, and how readily it is gained beside all the groups."""
        shape = len(self.group_fits), len(self.traits)
        readiness, differs = self.readiness or Readiness(*np.full((5, *shape), np.nan)), np.zeros(shape, np.bool_)
        for culprit in self.readier:
            differs[culprit.group, culprit.trait] = True
        columns = {
            "group": np.array(list(self.fits), object)[:, None],
            "trait": np.array(self.traits, object),
            "frequency": np.array([frequencies(fit.records) for fit in self.group_fits]),
            "n_gained": readiness.n_gained,
            "n_expected": readiness.n_expected,
            **dict(zip(("odds_ratio", "lower", "upper"), np.exp(readiness[2:]), strict=True)),
            "stands_out": differs,
        }
        return pd.DataFrame({name: np.broadcast_to(column, shape).ravel() for name, column in columns.items()})

    def encode(self) -> dict[str, Content]:
        """The files from which `load` reads it. Each group's folder opens as that of `hyperbench fit` does."""
        arrays = prefixed("evidence", self.evidence._asdict()) | prefixed("differences", self.differences._asdict())
        arrays |= prefixed("readiness", self.readiness._asdict() if self.readiness else {})
        paths = [*map(_fit_path, range(len(self.group_fits))), _ALL_PATH]
        fits = {path: fit.encode() for path, fit in zip(paths, self._compared, strict=False)}
        return {FILE_NAME: archive.encode({"summary": self.summary}, arrays), **fits}


def load(folder: Path) -> Contrast:
    header, arrays = archive.read(folder / FILE_NAME)
    summary, readiness = header["summary"], section(arrays, "readiness")
    for group in (*summary["groups"], *summary["left_out"]) if not readiness else ():  # as format 2 has them
        group |= {"n_effective": group["n_informative"], "n_clusters": 0, "borrows": False}
    fits = tuple(fit_file.load(folder / _fit_path(number)) for number in range(len(summary["groups"])))
    pooled = fit_file.load(folder / _ALL_PATH) if len(fits) > MOST_PAIRED else None
    evidence, estimates = Evidence(**section(arrays, "evidence")), Differences(**section(arrays, "differences"))
    return Contrast(summary, fits, evidence, estimates, Readiness(**readiness) if readiness else None, pooled)
