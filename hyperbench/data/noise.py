"""Recording errors."""

from dataclasses import dataclass

import numpy as np

from hyperbench.arrays import Array
from hyperbench.stored import Stored


@dataclass(frozen=True)
class Noise(Stored):
    """The chance that a change is recorded though it has not happened, and the chance that one is missed.

    With `estimate`, both are still to be fitted, so either kind of error may occur.
    """

    false_positive: float = 0.0
    false_negative: float = 0.0
    estimate: bool = False

    @property
    def adds(self) -> bool:
        return self.estimate or self.false_positive > 0

    @property
    def misses(self) -> bool:
        return self.estimate or self.false_negative > 0

    def __bool__(self) -> bool:
        return self.adds or self.misses

    def chances(self) -> Array:
        """Of a false positive, a true negative, a false negative and a true positive, given the true value."""
        fp, fn = self.false_positive, self.false_negative
        return np.array([fp, 1 - fp, fn, 1 - fn])

    def recorded_counts(self, n_traits: int) -> Array:
        """[true, recorded]: the distribution of the number of traits recorded, for each true number."""
        kept, added = [np.ones(1)], [np.ones(1)]
        for _ in range(n_traits):
            kept.append(np.convolve(kept[-1], [self.false_negative, 1 - self.false_negative]))
            added.append(np.convolve(added[-1], [1 - self.false_positive, self.false_positive]))
        return np.array([np.convolve(kept[true], added[n_traits - true]) for true in range(n_traits + 1)])


NO_NOISE = Noise()


def misrecorded(
    true: Array, false_positive: Array | float, false_negative: Array | float, rng: np.random.Generator
) -> Array:
    """(n, L) boolean states with errors, at one rate of each kind or one for each trait."""
    return np.asarray(true ^ (rng.random(true.shape) < np.where(true, false_negative, false_positive)))
