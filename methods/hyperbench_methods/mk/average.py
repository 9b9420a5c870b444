"""Weighing the models of a tree by held-out tips: with and without losses, on a strict and on a relaxed clock."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import scipy

from hyperbench import progress
from hyperbench.arrays import Array
from hyperbench.errors import Refusal
from hyperbench.inference.averaging import model_weights, without_negligible
from hyperbench.likelihood.tree import TreeFamily, TreeParameters
from hyperbench.models.mixture import Mixture
from hyperbench.plugins.contracts import Draws, Estimate, TreeModel


@dataclass(frozen=True)
class Constants:
    """How the models are weighed. They were chosen on simulated trees with seeds from 1000 up."""

    # Held-out scores are divided by the temperature, which is the one that weighs step against clock.
    temperature: float = 3.0
    # The prior odds of losses on a relaxed clock, against each of the other three. Where tips are nearly independent,
    # fast gains and losses fit them about as well as gains alone, whatever happened. So such losses must earn it:
    # they are also left out unless they then outweigh the same clock without losses. That is Occam's razor, and
    # a fit with so little support may drift, on its way to the end, to faster losses than those that were scored.
    relaxed_loss_odds: float = 0.2
    # Each model that keeps any weight needs intervals of its own, which cost more than its fit. So two kinds are left
    # out, as in Occam's window (Madigan & Raftery 1994, J Am Stat Assoc 89:1535): one with less than the least weight,
    # and one whose losses gain less than the temperature, and are at most this share of the gains in rate.
    least_weight: float = 0.1
    negligible_losses: float = 0.03
    # Tips are said to be chosen only if those with few traits were sampled at most this often, against the others.
    # Effective lengths that are not exponential give factors near 0.4 with no choosing at all.
    chosen_below: float = 0.25


CONSTANTS = Constants()


class Candidate(Protocol):
    """A fit that has gone just far enough to be judged, and to give another model a start.

    x: its best point so far, laid out by `at`.
    held_out: the sum over the tips of the log probability of all of a tip's record, given the other tips, less what
        fitting the parameters to that tip added. It is -∞ if the fit was given up as hopeless.
    """

    at: TreeParameters
    x: Array

    @property
    def held_out(self) -> float: ...

    def estimate(self, n_draws: int) -> Estimate:
        """Finish the fit, with exactly so many draws. Only a candidate that gets some weight is asked."""


# It fits a family. It may start from the fits given, and give up if it cannot reach the held-out score given.
Route = Callable[[TreeFamily, Sequence[Candidate], float], Candidate]


def mixed(estimates: Sequence[Estimate], weights: Array) -> Estimate:
    """One estimate, whose draws are all of theirs. Its details are those of the first, which should be the heaviest."""
    if len(estimates) == 1:
        return estimates[0]
    parts, shown = [estimate.dynamics.components(1000) for estimate in estimates], estimates[0]
    shares = np.concatenate([weight * part.weights for weight, part in zip(weights, parts, strict=True)])
    worst = next((estimate for estimate in estimates if not estimate.converged), shown)
    drawn = [estimate.draws for estimate in estimates if estimate.draws is not None]
    models, influences = [model for draws in drawn for model in draws.models], [draws.influences for draws in drawn]
    values = np.array([estimate.log_likelihood for estimate in estimates], np.float64)
    return replace(
        shown,
        dynamics=Mixture([chain for part in parts for chain in part.chains], shares),
        converged=worst.converged,
        stop_reason=worst.stop_reason,
        iterations=worst.iterations,
        mixing=worst.mixing,
        log_likelihood=None if np.isnan(values).any() else float(scipy.special.logsumexp(values, b=weights)),
        draws=Draws(models, drawn[0].source, np.vstack([m for m in influences if m is not None])) if drawn else None,
        influence=np.tensordot(weights, np.array([estimate.influence for estimate in estimates]), 1),
    )


def shares_of(n_draws: int, weights: Array) -> list[int]:
    """Whole numbers in proportion to the weights, which sum to `n_draws`."""
    return [int(n) for n in np.diff(np.round(weights.cumsum() * n_draws), prepend=0)]


def _simplest_wins(family: TreeFamily, families: Sequence[TreeFamily], fits: dict[TreeFamily, Candidate]) -> bool:
    """Whether the family has losses and a relaxed clock, of which neither helped alone, as in forward selection."""
    if not (family.relaxed and family.reversible and fits and len(families) == 4):
        return False
    best = max(fits, key=lambda other: fits[other].held_out)
    in_reach = fits[best].held_out + CONSTANTS.temperature * np.log(CONSTANTS.least_weight)
    is_close = any(other.relaxed and fit.held_out > in_reach for other, fit in fits.items())
    return not (best.relaxed or best.reversible or is_close)


def _search(families: Sequence[TreeFamily], route: Route) -> dict[TreeFamily, Candidate]:
    """Each starts from the earlier fits that differ from it only in the clock or only in the losses."""
    fits: dict[TreeFamily, Candidate] = {}
    with progress.phase("Fitting the candidates", len(families)) as step:
        for family in families:
            if _simplest_wins(family, families, fits):
                continue
            neighbours = [
                fit
                for other, fit in fits.items()
                if other.relaxed == family.relaxed or other.reversible == family.reversible
            ]
            best = max((fit.held_out for fit in fits.values()), default=-np.inf)
            try:
                fit = route(family, neighbours, best + CONSTANTS.temperature * np.log(CONSTANTS.least_weight))
            except Refusal:  # records that are impossible without losses may be possible with them
                if family is families[-1] and not fits:
                    raise
            else:
                if fit.held_out > -np.inf:
                    fits[family] = fit
            step()
    return fits


def _adds_nothing(fit: Candidate, simpler: Candidate | None) -> bool:
    """Whether a fit with losses is in effect the one without or, on a relaxed clock, does not outweigh it."""
    if simpler is None or simpler is fit:
        return False
    gain = (fit.held_out - simpler.held_out) / CONSTANTS.temperature
    if fit.at.family.relaxed:
        return bool(gain + np.log(CONSTANTS.relaxed_loss_odds) < 0)
    gain_rate, loss_rate = np.exp(np.median(fit.x[fit.at.base_rates])), np.exp(fit.x[fit.at.losses]).mean()
    return bool(gain <= 1 and loss_rate <= CONSTANTS.negligible_losses * gain_rate)


def declared(family: TreeFamily, weight: float, fit: Candidate | None) -> TreeModel:
    """`fit` is None if the family was given up."""
    score = float(fit.held_out) if fit and np.isfinite(fit.held_out) else None
    chosen = fit is not None and (scipy.special.expit(fit.x[fit.at.selection]) <= CONSTANTS.chosen_below).all()
    return TreeModel(family.relaxed, family.reversible, float(weight), score, family.min_traits * bool(chosen))


def weighed(families: Sequence[TreeFamily], route: Route, n_draws: int) -> Estimate:
    """The average of the families' fits. Give those without losses first, and the cheapest of all at the head."""
    fits = _search(families, route)
    scores = np.array([fits[family].held_out if family in fits else -np.inf for family in families])
    idle = [
        family in fits and _adds_nothing(fits[family], fits.get(replace(family, reversible=False)))
        for family in families
    ]
    odds = [CONSTANTS.relaxed_loss_odds if family.relaxed and family.reversible else 1 for family in families]
    weights = model_weights(scores, np.where(idle, -np.inf, np.log(odds)), CONSTANTS.temperature)
    weights = without_negligible(weights, CONSTANTS.least_weight)
    order = np.lexsort((-scores, -weights))
    kept = order[weights[order] > 0]
    counts = shares_of(n_draws, weights[kept])
    estimates = [fits[families[k]].estimate(count) for k, count in zip(kept, counts, strict=True)]
    models = (declared(families[k], weights[k], fits.get(families[k])) for k in order)
    return replace(mixed(estimates, weights[kept]), tree_models=tuple(models))
