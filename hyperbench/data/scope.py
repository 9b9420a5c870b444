"""How much the records can say about order: which traits vary in them, how often each is known, and how far they go."""

from typing import NamedTuple

import numpy as np

from hyperbench.arrays import Array
from hyperbench.data.clusters import row_weights
from hyperbench.data.records import UNKNOWN, Pairs, PartialOrders, Phylogeny, Records

# A rule of thumb, the same as a contrast's least group size. Resampling cannot show the doubt that so few values leave:
# a trait known in 2 or 3 of 111 records got "supported" orders from a bootstrap.
_FEWEST_KNOWN = 5


class Scope(NamedTuple):
    """The arrays have one entry for each trait, and are about known values only.

    never: no known value shows the change. This includes a trait that has no known value.
    always: there are known values, and all of them show the change.
    n_known: in how many of the `n_rows` observed rows the trait is known.
    supported_steps: the most changes that a record is known to have. Later steps are extrapolation.
    effectively_known, effective_rows: `n_known` and `n_rows`, with relatives counted by their weights.
    """

    never: Array
    always: Array
    n_known: Array
    n_rows: int
    supported_steps: int
    effectively_known: Array
    effective_rows: float

    @property
    def mostly_unknown(self) -> Array:
        return np.asarray(2 * self.n_known < self.n_rows)

    @property
    def hardly_known(self) -> Array:
        return np.asarray((2 * self.effectively_known < self.effective_rows) & (self.effectively_known < _FEWEST_KNOWN))

    @property
    def orderable(self) -> Array:
        """Whether the trait is known often enough, and was seen both with and without the change."""
        return np.asarray(~self.never & ~self.always & ~self.hardly_known)


def scope_of(records: Records) -> Scope:
    """The ancestors of pairs count as observed. Those of a phylogeny do not, since they are reconstructed."""
    states = records.observed_states
    n_changed, n_unchanged = (states == 1).sum(axis=0), (states == 0).sum(axis=0)
    never, always = n_changed == 0, n_unchanged == 0
    if isinstance(records, Pairs) and not isinstance(records, Phylogeny):
        never &= ~records.ancestors.any(axis=0)
        always &= records.ancestors.all(axis=0)
    if isinstance(records, PartialOrders):
        always[records.orders[:, 2]] = False  # a trait that came after another was once absent
    steps = int((states == 1).sum(axis=1).max())
    if steps == records.n_traits - 1:  # the only trait that is left must come last
        steps += 1
    n_known = n_changed + n_unchanged
    effective = n_known, float(len(states))
    if records.clusters is not None:
        weights = row_weights(records)
        effective = (weights @ (states != UNKNOWN)).round(6), round(float(weights.sum()), 6)
    return Scope(never, always & ~never, n_known, len(states), steps, *effective)
