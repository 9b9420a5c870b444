"""The L² model with covariates, each of which multiplies each trait's rate, as in a proportional hazards model.

In state s, a record with the covariates z gains trait j at the rate exp(θ[j, j] + Σ θ[i, j] + Σ z[c] · slopes[c, j]).
On a clock that is all. By step, a factor on every rate changes no order, so it is read from the number of traits: the
*pace* of a covariate, which is the mean of its slopes, multiplies the odds of gaining one more before the record is
taken. That is a continuation-ratio model, and it is what a common factor does on a clock too. So a slope means the same
in both, and the two can be averaged.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from hyperbench import progress
from hyperbench.arrays import Array, distinct_rows, groups
from hyperbench.data.covariates import Covariates
from hyperbench.data.records import Records
from hyperbench.data.resampling import record_order
from hyperbench.errors import Refusal, nearest
from hyperbench.histories.gibbs import LARGEST_SHIFT
from hyperbench.models.dynamics import Dynamics, Matrix
from hyperbench.models.mixture import Mixture
from hyperbench.models.rates import Rates
from hyperbench.observation.step import ByStep
from hyperbench.stored import Stored
from hyperbench.wording import listing

NUMBER, MISSING = -1, -2  # in place of a level, in a column of a `Design`


@dataclass(frozen=True, eq=False)
class Design(Stored):
    """How covariates become the standardised columns z of a design matrix, so that units and names decide nothing.

    A number has one column. A category has one for each level but its first, the reference. A covariate with missing
    values has one more, which marks them, and its other columns are then 0, their mean.

    names, levels: as in `Covariates`, with the commonest level first.
    columns: (C, 2), the covariate of each column, and its level, `NUMBER` or `MISSING`.
    centres, scales: (C,), in the covariate's own units. A scale is the standard deviation, or with only two values
        half of their distance, so that a rare level gets no wider a prior than a common one.
    """

    names: tuple[str, ...]
    levels: tuple[tuple[str, ...], ...]
    columns: Array
    centres: Array
    scales: Array

    @classmethod
    def of(cls, records: Records, covariates: Covariates, weights: Array) -> "Design":
        """weights: of each record. A covariate that does not vary gets no column. A level that a fold lacks does."""
        covariates, ranks = covariates[records.last_rows], np.argsort(record_order(records))
        levels, columns = [], []
        for k, (named, values) in enumerate(zip(covariates.levels, covariates.values.T, strict=True)):
            # Ties go by the records' content, so that the levels' names do not choose the reference.
            keys = [
                (-(values == level).sum(), ranks[values == level].min(initial=len(ranks)))
                for level in range(len(named))
            ]
            levels.append(tuple(name for _, name in sorted(zip(keys, named, strict=True))))
            if len(np.unique(values[~np.isnan(values)])) > 1:
                kinds = [*range(1, len(named))] if named else [NUMBER]
                columns += [(k, kind) for kind in kinds + [MISSING] * bool(np.isnan(values).any())]
        places = np.array(columns, np.int64).reshape(-1, 2)
        unscaled = cls(covariates.names, tuple(levels), places, np.zeros(len(places)), np.ones(len(places)))
        centres, scales = np.empty((2, len(places)))
        for c, column in enumerate(unscaled._unscaled(covariates).T):
            known, counts = column[~np.isnan(column)], weights[~np.isnan(column)]
            centres[c] = np.average(known, weights=counts)
            spread = np.average((known - centres[c]) ** 2, weights=counts) ** 0.5
            scales[c] = spread if len(np.unique(known)) > 2 else np.ptp(known) / 2 or 0.5
        return cls(covariates.names, tuple(levels), places, centres, scales)

    def _matched(self, covariates: Covariates | None, k: int) -> Array:
        """The values of covariate k, with each level numbered as it is here."""
        name, levels = self.names[k], self.levels[k]
        if covariates is None or name not in covariates.names:
            raise Refusal(f"the fit has the covariate {name}, and these records do not. Give it, blank where unknown")
        values, named = covariates.values[:, (at := covariates.names.index(name))], covariates.levels[at]
        known = ~np.isnan(values)
        if not known.any() or not (levels or named):
            return values
        if not levels:
            raise Refusal(f"the covariate {name} is a number in the fit, and here it holds {listing(named)}")
        present, place = np.unique(values[known], return_inverse=True)
        numbers, matched = {level.casefold(): number for number, level in enumerate(levels)}, values.copy()
        numbers |= {level: number for number, level in enumerate(levels)}
        texts = [named[int(value)] if named else f"{value:g}" for value in present]
        if unseen := [text for text in texts if text not in numbers and text.casefold() not in numbers]:
            raise Refusal(
                f"the covariate {name} has the level '{unseen[0][:60]}', which the fit never saw. "
                f"{nearest(unseen[0], levels)} Give one of the fit's levels, or leave it blank"
            )
        matched[known] = np.array([numbers.get(text, numbers.get(text.casefold())) for text in texts])[place]
        return matched

    def _unscaled(self, covariates: Covariates | None) -> Array:
        matched = np.column_stack([self._matched(covariates, k) for k in range(len(self.names))])
        values, kinds = matched[:, self.columns[:, 0]], self.columns[:, 1]
        given = np.where((kinds == NUMBER) | np.isnan(values), values, values == kinds)
        return np.where(kinds == MISSING, np.isnan(values), given)

    def matrix(self, covariates: Covariates | None) -> Array:
        """(rows, C). Covariates and levels are matched by name, and those that cannot be are refused."""
        return np.ascontiguousarray(np.nan_to_num((self._unscaled(covariates) - self.centres) / self.scales))


def going_on(step_weights: Array, paces: Array) -> Array:
    """(n, L): the chance that a record with k traits gains one more before it is taken, by step.

    step_weights: (L + 1,), the chance of each number of traits at z = 0. paces: (n,), each record's log factor.
    """
    odds = np.outer(np.exp(paces.clip(-LARGEST_SHIFT, LARGEST_SHIFT)), later_weights(step_weights) / step_weights[:-1])
    return np.asarray(odds / (1 + odds))


def later_weights(step_weights: Array) -> Array:
    """(L,): the chance of more than k traits."""
    return np.asarray(step_weights[:0:-1].cumsum()[::-1])


def log_count_chances(onward: Array) -> Array:
    """(n, L + 1): the log chance of each number of traits, from the (n, L) chances of `going_on`."""
    chances = np.zeros((len(onward), onward.shape[1] + 1))
    np.cumsum(np.log(onward.clip(1e-30)), axis=1, out=chances[:, 1:])
    chances[:, :-1] += np.log((1 - onward).clip(1e-30))
    return chances


class CovariateRates(Stored):
    """One L² model with covariates.

    base: the chain of a record with z = 0.
    slopes: (C, L), the change in each log rate for each column of the design.
    shares: (L,), each trait's share of the gains, by which it counts in a pace.
    """

    def __init__(self, base: Rates, slopes: Array, shares: Array) -> None:
        self.base, self.slopes, self.shares = base, slopes, shares

    def shifts(self, z: Array) -> Array:
        """(…, L): what rows of the design add to the log rates."""
        return np.asarray((z @ self.slopes).clip(-LARGEST_SHIFT, LARGEST_SHIFT))

    def at(self, z: Array) -> Rates:
        """The chain of the records with this (C,) row of the design."""
        observation = self.base.observation
        if isinstance(observation, ByStep) and observation.step_weights is not None:
            onward = going_on(observation.step_weights, z[None] @ self.slopes @ self.shares)
            observation = ByStep(observation.noise, scipy.special.softmax(log_count_chances(onward)[0]))
        return Rates(self.base.theta + np.diag(self.shifts(z)), self.base.rules).observed(observation)


class Contrasts(NamedTuple):
    """What is reported of each column of the design. They are logs, and the last axis of each is the traits'.

    ratios: (…, C, L), the slopes.
    relative: (…, C, L), the slopes less the pace. Only these change the order.
    pace: (…, C, 1).
    """

    ratios: Array
    relative: Array
    pace: Array

    @classmethod
    def of(cls, slopes: Array, shares: Array) -> "Contrasts":
        pace = (slopes @ shares)[..., None]
        return cls(slopes, slopes - pace, pace)


@dataclass(frozen=True, eq=False)
class Effects(Stored):
    """The posterior of the model with covariates.

    centres, weights: a few posterior means, whose mixture scores new records.
    draws: equally likely draws, for predictions.
    means, sds: the posterior mean and standard deviation of each of the `Contrasts`.
    """

    design: Design
    centres: Sequence[CovariateRates]
    weights: Array
    draws: Sequence[CovariateRates]
    means: Sequence[Array]
    sds: Sequence[Array]


def alike(z: Array) -> Iterator[tuple[Array, Array]]:
    """Each distinct row of a design matrix, with the places of the rows that equal it."""
    return ((z[rows[0]], rows) for rows in groups(distinct_rows(z)[1]))


class WithCovariates(Mixture):
    """The dynamics of the records as a whole, whatever their covariates, together with what those change.

    Only `scores` reads the records' covariates. members, weights: as in `Mixture`.
    """

    def __init__(self, members: Sequence[Dynamics], weights: Array, effects: Effects) -> None:
        super().__init__(members, weights)
        self.effects = effects

    def scores(self, records: Records) -> Matrix:
        """Given each record's own covariates, and its number of traits."""
        effects, values, variance = self.effects, np.empty(records.n_records), 0.0
        z = effects.design.matrix(records.covariates)[records.last_rows]
        with progress.phase("Scoring by covariates", len(z)) as step:
            for row, chosen in alike(z):
                mixture = Mixture([centre.at(row) for centre in effects.centres], effects.weights)
                values[chosen], error = mixture.scores(records.take(chosen))
                variance += error**2
                step(len(chosen))
        return Matrix(values, variance**0.5)


def effects_of(dynamics: Dynamics) -> Effects | None:
    """None if they were fitted with no covariates."""
    return dynamics.effects if isinstance(dynamics, WithCovariates) else None
