"""CAPRI: a Bayesian network over the edges that pass Suppes' conditions for causation."""

from functools import partial
from typing import ClassVar

import numpy as np
from pydantic import Field
from scipy.sparse.csgraph import breadth_first_order, connected_components
from scipy.special import xlogy
from scipy.stats import hypergeom, mannwhitneyu

from hyperbench.arrays import Array, distinct_rows
from hyperbench.data.records import Kind, Records
from hyperbench.data.resampling import resamples, trait_ranks
from hyperbench.observation.networks import NetworkOfTraits, tally
from hyperbench.plugins.contracts import Context, Estimate, Method
from hyperbench_methods.conjunctive import conjunctive_dynamics


def _exceeds(more: Array, less: Array) -> Array:
    """The rank test's p-value for each column."""
    return np.asarray(mannwhitneyu(more, less, alternative="greater", method="asymptotic").pvalue)


def _p_values(states: Array, counts: Array) -> tuple[Array, Array]:
    """[i, j]: that i is commoner than j, and that j is likelier with i than without.

    counts: (resamples, states), how often each resample has each distinct state.
    """
    n, present = counts.sum(axis=1, keepdims=True), states.astype(np.float64)
    totals = counts @ present
    varies = (totals > 0) & (totals < n)
    priority, raising = np.ones((2, states.shape[1], states.shape[1]))
    for i in np.flatnonzero(varies.any(axis=0)):
        cause, together = totals[:, [i]], (counts * present[:, i]) @ present
        priority[i] = _exceeds(np.broadcast_to(cause, totals.shape), totals)
        # A resample in which either trait is constant, or the two are equal, says nothing. The others stand in for it.
        usable = varies & varies[:, [i]] & ((together < cause) | (together < totals))
        turns = np.arange(len(counts))[:, None] % np.maximum(usable.sum(axis=0), 1)
        taken = np.take_along_axis(np.argsort(~usable, axis=0, kind="stable"), turns, axis=0)
        chances = together / np.maximum(cause, 1), (totals - together) / np.maximum(n - cause, 1)
        with_it, without = (np.take_along_axis(table, taken, axis=0) for table in chances)
        raising[i] = np.where(usable.any(axis=0), _exceeds(with_it, without), 1)
    return priority, raising


def _on_cycles(edges: Array) -> Array:
    component = connected_components(edges, connection="strong")[1]
    return np.asarray(edges & (component[:, None] == component))


def _without_cycles(edges: Array, doubt: Array, ranks: Array) -> Array:
    """Remove the most doubtful edge that is on a cycle, until none is."""
    edges = edges.copy()
    parents, children = np.nonzero(_on_cycles(edges))
    for edge in np.lexsort((ranks[children], ranks[parents], -doubt[parents, children])):
        if parents[edge] in breadth_first_order(edges, children[edge], return_predecessors=False):
            edges[parents[edge], children[edge]] = False
    return edges


class Capri(Method):
    """A DAG of selective advantage: a trait needs all its parents."""

    resamples: int = Field(100, ge=10, le=10_000, description="for the tests of priority and probability raising")
    significance: float = Field(0.05, gt=0, lt=1, description="of those tests")

    citation: ClassVar[str] = "Ramazzotti et al. 2015, Bioinformatics 31:3016"
    kinds: ClassVar[tuple[Kind, ...]] = ("snapshots",)

    def _prima_facie(self, records: Records, states: Array, rows: Array, ranks: Array, seed: int) -> Array:
        """[i, j]: the acyclic graph of the edges that may be chosen, by the rules of the authors' package TRONCO."""
        chosen = resamples(records, self.resamples, seed)
        priority, raising = _p_values(
            states, np.array([np.bincount(rows[resample], None, len(states)) for resample in chosen])
        )
        n, together = records.n_records, (states.T * np.bincount(rows).astype(np.float64)) @ states
        totals, first = together.diagonal(), ranks[:, None] < ranks
        varies = (totals > 0) & (totals < n)
        # An edge falls only if its child is clearly the commoner, so traits of like frequency keep both directions.
        edges = (raising < self.significance) & (self.significance <= priority.T) & varies & varies[:, None]
        doubt = priority + raising
        edges &= ~edges.T | (doubt < doubt.T) | ((doubt == doubt.T) & first)
        doubt = raising + hypergeom.sf(together, n, totals[:, None], totals)
        edges = _without_cycles(edges, doubt, ranks)
        twins = (together == totals) & (together == totals[:, None]) & varies & first  # which no test can order
        return edges if _on_cycles(edges | twins).any() else np.asarray(edges | twins)

    def takes_any_width(self, records: Records) -> bool:
        return True

    def fit(self, records: Records, context: Context) -> Estimate:
        first, rows = distinct_rows(records.states == 1)
        states, counts, n = records.states[first] == 1, np.bincount(rows), records.n_traits
        ranks, needs, steps = trait_ranks(records), np.zeros((n, n), np.bool_), 0
        candidates = self._prima_facie(records, states, rows, ranks, context.seed)

        def bic(trait: int, parents: list[int]) -> float:
            table = tally(states, counts, trait, parents)
            fit = xlogy(table, table / np.maximum(table.sum(axis=1, keepdims=True), 1)).sum()
            return round(float(fit - len(table) * np.log(records.n_records) / 2), 8)

        # The candidates have no cycle, so each trait climbs alone.
        chosen: list[list[int]] = [[] for _ in range(n)]
        for j in range(n):
            options = sorted(np.flatnonzero(candidates[:, j]).tolist(), key=ranks.__getitem__)
            while (
                best := max([chosen[j], *(sorted({*chosen[j]} ^ {i}) for i in options)], key=partial(bic, j))
            ) != chosen[j]:
                chosen[j], steps = best, steps + 1
            needs[j, chosen[j]] = True
        network = NetworkOfTraits.counted(chosen, states, counts)
        chances = np.array([table[-1] for table in network.chances])
        return Estimate(
            conjunctive_dynamics(needs, chances).observed(network),
            stop_reason="no edge improves the BIC",
            iterations=steps,
            graph=tuple((i, j, float(chances[j])) for j in range(n) for i in chosen[j] or [-1]),
        )
