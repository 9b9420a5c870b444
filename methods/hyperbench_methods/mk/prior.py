"""What is believed before the data. Every part is normal in the x of `TreeParameters`."""

from typing import NamedTuple

import numpy as np

from hyperbench.arrays import Array
from hyperbench.data.records import Records
from hyperbench.likelihood.tree import TreeParameters


class Normal(NamedTuple):
    mean: float
    sd: float


# An influence has a mean of 0. Its standard deviation, the scale, is learned from all of them.
LOG_SCALE = Normal(0.0, 0.7)
LOG_ONSET = Normal(1.0, 2.0)
ERRORS = ("false_positive", "false_negative")
_ERROR_LOGIT = Normal(-4.6, 1.5)  # error rates of about 0.5%
_LEVEL_SD = 2.0


class Group(NamedTuple):
    """A parameter for each trait, at these places in x. They scatter by `sd` about a level that they share."""

    places: Array
    sd: float
    level: Normal


class Prior:
    """`groups` has the log base rates, and whichever of "losses", "false_positive" and "false_negative" are fitted.

    `start` is where a fit begins: each trait at the rate that its apparent gains suggest.
    """

    def __init__(self, records: Records, at: TreeParameters) -> None:
        self.at, forest = at, at.forest
        time = forest.lengths.sum() / forest.typical
        if forest.is_series:
            time += len(forest.roots) * np.exp(LOG_ONSET.mean)
        crude = (((records.states == 1) & ~records.starts()).sum(axis=0) + 0.5) / max(time, 1)
        level, places = float(np.log(crude.mean())), np.arange(at.size)
        self.groups = {"base_rates": Group(at.base_rates, 1.5, Normal(level, _LEVEL_SD))}
        if at.family.reversible:
            self.groups["losses"] = Group(places[at.losses], 1.0, Normal(level - 1, _LEVEL_SD))
        if at.family.noise.estimate:
            for name, own in zip(ERRORS, places[at.errors].reshape(2, -1), strict=True):
                self.groups[name] = Group(own, 1.2, _ERROR_LOGIT)
        self.mean = np.zeros(at.size)
        self.mean[at.onset] = LOG_ONSET.mean
        for group in self.groups.values():
            self.mean[group.places] = group.level.mean
        self.start = self.mean.copy()
        self.start[at.base_rates] = np.log(crude)

    def precision(self, scale: float) -> Array:
        """(size, size), when the influences have this standard deviation."""
        precision = np.eye(self.at.size) / scale**2
        precision[self.at.onset, self.at.onset] = LOG_ONSET.sd**-2
        for places, sd, level in self.groups.values():
            precision[np.ix_(places, places)] = np.linalg.inv(sd**2 * np.eye(len(places)) + level.sd**2)
        return precision
