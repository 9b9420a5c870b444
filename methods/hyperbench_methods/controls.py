"""The two controls of the benchmark against observed orders. Each only counts."""

from typing import ClassVar

import numpy as np

from hyperbench.arrays import Array
from hyperbench.data.carriers import completed_pairs
from hyperbench.data.clusters import record_weights
from hyperbench.data.orders import count_orders
from hyperbench.data.records import Kind, Records
from hyperbench.models.dynamics import Chain, Matrix
from hyperbench.models.rates import Rates
from hyperbench.observation.carriers import Carriers
from hyperbench.plugins.contracts import NO_COVARIATES, Context, Estimate, Method

_PSEUDOCOUNT = 0.5  # Jeffreys' prior for a proportion


class CountedOrders(Chain):
    """It answers a question on two traits from counts alone, whatever else the record has.

    rates: (L,), in proportion to which the traits come.
    wins: (L, L). Trait i comes before trait j with the odds wins[i, j] to wins[j, i].
    """

    def __init__(self, rates: Array, wins: Array) -> None:
        self.rates, self.wins, self.n_traits = rates, wins, len(rates)

    def next_probabilities(self, states: Array) -> Array:
        return Rates(np.diag(np.log(self.rates))).next_probabilities(states)

    def order_probabilities(self, records: Records, pairs: Array) -> Matrix:
        _, before, after = pairs.T
        return Matrix(self.wins[before, after] / (self.wins[before, after] + self.wins[after, before]))

    def expected_orders(self, carriers: Carriers, effort: float = 1.0) -> Array:
        n_both = completed_pairs(carriers.records, carriers.weights) * (1 - np.eye(self.n_traits))
        return np.asarray(n_both * self.wins / (self.wins + self.wins.T))


class CommonestFirst(Method):
    """The commoner of two traits came first, with the odds of their frequencies. Any method should beat this."""

    kinds: ClassVar[tuple[Kind, ...]] = ("snapshots",)
    takes_unknown: ClassVar[bool] = True
    takes_weights: ClassVar[bool] = True
    control: ClassVar[bool] = True

    def fit(self, records: Records, context: Context) -> Estimate:
        present, absent = (record_weights(records) @ (records.states == value) + _PSEUDOCOUNT for value in (1, 0))
        shares = present / (present + absent)
        return Estimate(CountedOrders(shares, np.tile(shares[:, None], records.n_traits)))


class ObservedCounts(Method):
    """Two traits come in the order that the other individuals show, as often. This is about the best one can do."""

    kinds: ClassVar[tuple[Kind, ...]] = ("series", "partial orders")
    takes_unknown: ClassVar[bool] = True
    takes_weights: ClassVar[bool] = True
    control: ClassVar[bool] = True

    def skip(self, records: Records) -> str | None:
        """It only counts, so a trait that is lost again does no harm."""
        if not records.shows_order:
            return super().skip(records)
        return None if records.covariates is None else NO_COVARIATES

    def fit(self, records: Records, context: Context) -> Estimate:
        """A trait's rate is how often it is an individual's first, with no other seen before it."""
        orders, first = records.observed_orders(), records.without_order().states == 1
        first[orders[:, 0], orders[:, 2]] = False
        weights = record_weights(records)
        wins = count_orders(orders, records.n_traits, weights) + _PSEUDOCOUNT
        return Estimate(CountedOrders(weights @ first + _PSEUDOCOUNT, wins))
