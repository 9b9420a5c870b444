"""CAPRI: a Bayesian network over the edges that pass Suppes' conditions for causation."""

from functools import partial
from typing import ClassVar

import numpy as np
from pydantic import Field
from scipy.special import xlogy
from scipy.stats import mannwhitneyu

from hyperbench.arrays import Array, distinct_rows
from hyperbench.cube.likelihood import given_count
from hyperbench.data.records import Kind, Records
from hyperbench.data.resampling import resamples, trait_ranks
from hyperbench.plugins.contracts import Context, Estimate, Method
from hyperbench_methods.conjunctive import conjunctive_dynamics

Family = tuple[int, list[int], Array]  # a trait, its parents, and its chance for each pattern of theirs


def _patterns(states: Array, parents: list[int]) -> Array:
    return np.asarray(states[:, parents] @ (1 << np.arange(len(parents))))


def _tally(states: Array, counts: Array, trait: int, parents: list[int]) -> Array:
    """(patterns, 2): how often the trait is absent and present with each pattern of its parents."""
    return np.bincount(2 * _patterns(states, parents) + states[:, trait], counts, 2 << len(parents)).reshape(-1, 2)


def _log_probability(families: list[Family], states: Array) -> Array:
    total = np.zeros(len(states))
    for trait, parents, chances in families:
        chance = chances[_patterns(states, parents)]
        total += np.log(np.where(states[:, trait], chance, 1 - chance))
    return total


def _sample(families: list[Family], n: int, rng: np.random.Generator) -> Array:
    states = np.zeros((n, len(families)), np.bool_)
    for trait, parents, chances in families:
        states[:, trait] = rng.random(n) < chances[_patterns(states, parents)]
    return states


class Capri(Method):
    """A DAG of selective advantage: a trait needs all its parents."""

    resamples: int = Field(100, ge=10, le=10_000, description="for the tests of priority and probability raising")
    significance: float = Field(0.05, gt=0, lt=1, description="of those tests")

    citation: ClassVar[str] = "Ramazzotti et al. 2015, Bioinformatics 31:3016"
    kinds: ClassVar[tuple[Kind, ...]] = ("snapshots",)

    def _prima_facie(self, records: Records, states: Array, rows: Array, seed: int) -> Array:
        """[i, j]: i is commoner than j, and j is likelier with i than without, by rank tests on resamples."""
        shares = np.array(
            [np.bincount(rows[each], minlength=len(states)) for each in resamples(records, self.resamples, seed)]
        )
        shares, totals = shares / records.n_records, records.states.sum(axis=0)
        frequency = shares @ states
        edges = (totals[:, None] > totals) & (totals[:, None] < records.n_records)
        for i in np.flatnonzero(edges.any(axis=1)):
            cause, together = frequency[:, [i]], (shares * states[:, i]) @ states
            with_it, without = (
                together / np.maximum(cause, 1e-12),
                (frequency - together) / np.maximum(1 - cause, 1e-12),
            )
            for more, less in ((np.broadcast_to(cause, frequency.shape), frequency), (with_it, without)):
                edges[i] &= mannwhitneyu(more.round(9), less.round(9), alternative="greater").pvalue < self.significance
        return np.asarray(edges)

    def fit(self, records: Records, context: Context) -> Estimate:
        first, rows = distinct_rows(records.states == 1)
        states, counts, n = records.states[first] == 1, np.bincount(rows), records.n_traits
        candidates = self._prima_facie(records, states, rows, context.seed)
        ranks, needs, steps = trait_ranks(records), np.zeros((n, n), np.bool_), 0

        def bic(trait: int, parents: list[int]) -> float:
            tally = _tally(states, counts, trait, parents)
            fit = xlogy(tally, tally / np.maximum(tally.sum(axis=1, keepdims=True), 1)).sum()
            return round(float(fit - len(tally) * np.log(records.n_records) / 2), 8)

        # Every candidate goes from a commoner trait to a rarer, so there is no cycle and each trait climbs alone.
        families: list[Family] = []
        for j in np.argsort(-records.states.sum(axis=0), kind="stable").tolist():
            parents: list[int] = []
            options = sorted(np.flatnonzero(candidates[:, j]).tolist(), key=ranks.__getitem__)
            while (
                best := max([parents, *(sorted({*parents} ^ {i}) for i in options)], key=partial(bic, j))
            ) != parents:
                parents, steps = best, steps + 1
            tally = _tally(states, counts, j, parents)
            families.append((j, parents, (tally[:, 1] + 0.5) / (tally.sum(axis=1) + 1)))
            needs[j, parents] = True
        chances = np.array([family[2][-1] for family in sorted(families, key=lambda family: family[0])])
        return Estimate(
            conjunctive_dynamics(needs, chances),
            stop_reason="no edge improves the BIC",
            iterations=steps,
            graph=tuple((i, j, float(chance[-1])) for j, parents, chance in families for i in parents or [-1]),
            snapshot_score=given_count(partial(_log_probability, families), partial(_sample, families), n),
        )
