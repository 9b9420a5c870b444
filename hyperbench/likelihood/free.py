"""The likelihood of the free hypercube, which has a probability for every edge."""

from typing import NamedTuple

import numpy as np

from hyperbench.arrays import Array
from hyperbench.data.resampling import Weighting
from hyperbench.likelihood.base import Evaluation, Likelihood, weighted_sum
from hyperbench.models.rates import MeanRates, Rates
from hyperbench.models.table import Table
from hyperbench.observation.step import ByStep
from hyperbench.trellis.trellis import Trellis


class Counts(NamedTuple):
    """How often the records use each edge of the lattice, and stop at each step."""

    edges: Array
    steps: Array


class FreeLikelihood(Likelihood):
    """x is the probabilities of the lattice's edges and then, if true states are hidden, of the snapshots' steps.

    `base` shares out what the edges leave over, and takes over beyond the lattice.
    """

    def __init__(self, trellis: Trellis, base: Rates | MeanRates, weighting: Weighting | None = None) -> None:
        self.trellis, self.lattice, self.base, self.weighting = trellis, trellis.lattice, base, weighting
        self.owners, self.terms, self.size = trellis.owners, trellis.terms, trellis.stops.stop

    @property
    def observed_states(self) -> Array:
        """For complete snapshots, the lattice state of each term."""
        return self.trellis.graph.ends if self.trellis.lattice_only else self.trellis.tails.states

    def base_table(self) -> Table:
        """The base on the lattice, with equally likely steps."""
        lattice = self.lattice
        if not self.base.is_uniform:
            return self.table(*lattice.split(self.base.next_probabilities(lattice.states())))
        degrees, uniform = np.diff(lattice.ptr), 1 / np.maximum(lattice.absent, 1)
        edges = np.repeat(uniform, degrees)
        return self.table(edges, np.multiply(uniform, lattice.absent - degrees, out=uniform))

    def table(
        self, edges: Array, exits: Array, step_weights: Array | None = None, base: Rates | MeanRates | None = None
    ) -> Table:
        """A model from its parts. By default the steps are equally likely and the base is this likelihood's."""
        observation = ByStep(self.trellis.noise, step_weights if self.trellis.n_stops else None)
        table = Table(self.lattice, edges, exits, base or self.base)
        table.observation = observation  # `observed` would copy it, for each of many resamples
        return table

    def model(self, x: Array) -> Table:
        edges = x[: self.lattice.n_edges]
        exits = 1 - np.bincount(self.lattice.src, edges, self.lattice.n_states)
        return self.table(edges, exits.clip(0) * (self.lattice.absent > np.diff(self.lattice.ptr)), x[len(edges) :])

    def x(self, table: Table) -> Array:
        """The inverse of `model`."""
        assert isinstance(table.observation, ByStep)
        return np.concatenate([table.p, table.observation.stops(self.trellis)]) if self.trellis.n_stops else table.p

    def parameters(self, x: Array) -> Array:
        """Those of the trellis's graph."""
        return self.trellis.parameters(x[: self.lattice.n_edges], x[self.lattice.n_edges :], self.trellis.noise)

    def term_log_likelihoods(self, x: Array) -> Array:
        return self.trellis.term_log_likelihoods(self.trellis.forward(self.parameters(x)))

    def evaluate(self, x: Array, weights: Array) -> Evaluation:
        """It needs a trellis with a graph. Each probability is taken as free of the others."""
        trellis, p = self.trellis, self.parameters(x)
        f = trellis.forward(p)
        value = weighted_sum(weights, trellis.term_log_likelihoods(f))
        return Evaluation(value, 0.0, trellis.backward(p, f, weights)[1][: self.size])

    def split(self, counts: Array) -> Counts:
        """Counts for each entry of x, or of the graph's parameters."""
        return Counts(counts[: self.lattice.n_edges], counts[self.trellis.stops])

    def expected_counts(self, x: Array, weights: Array) -> Counts:
        return self.split(x * self.evaluate(x, weights).gradient)
