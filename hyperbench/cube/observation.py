"""How true states become recorded ones: errors, and the step at which a snapshot is taken."""

from dataclasses import dataclass

import numpy as np

from hyperbench.arrays import Array


@dataclass(frozen=True)
class Noise:
    """The chance that a change is recorded though it has not happened, and that one is missed."""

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

    def bases(self, n_traits: int) -> Array:
        """The numbers that every emission is a product of: L + 1 step weights, fp, 1 - fp, fn, 1 - fn."""
        fp, fn = self.false_positive, self.false_negative
        return np.append(np.full(n_traits + 1, 1 / (n_traits + 1)), [fp, 1 - fp, fn, 1 - fn])


def noise_of(bases: Array) -> Noise:
    return Noise(float(bases[-4]), float(bases[-2]))


def factor_values(exponents: Array, bases: Array) -> Array:
    """(K, lanes) emission factors from (K, L + 5) exponents and (L + 5, lanes) bases."""
    return np.asarray((bases ** exponents[:, :, None]).prod(axis=1))


def updated_bases(exponents: Array, counts: Array, bases: Array) -> Array:
    """The M-step for the step weights, from the (K, lanes) expected uses of each factor."""
    uses = (exponents[:, :-4, None] * counts[:, None]).sum(axis=0)
    new, total = bases.copy(), uses.sum(axis=0)
    np.divide(uses, total, out=new[:-4], where=total > 0)
    return new
