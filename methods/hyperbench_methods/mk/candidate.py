"""What the default needs of one tree model, on whichever route it was fitted, in order to weigh it against others."""

from typing import Protocol

from hyperbench.arrays import Array
from hyperbench.likelihood.tree import TreeParameters
from hyperbench.plugins.contracts import Estimate


class Candidate(Protocol):
    """A fit that has gone just far enough to be judged, and to give another model a start.

    x: its best point so far, laid out by `at`.
    held_out: the sum over the tips of the log probability of all of a tip's record, given the other tips, less what
        fitting the parameters to that tip added.
    """

    at: TreeParameters
    x: Array
    held_out: float

    def estimate(self, n_draws: int) -> Estimate:
        """Finish the fit, with exactly so many draws. Only a candidate that gets some weight is asked."""
