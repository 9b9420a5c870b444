"""Equal-tailed 95% intervals from a fit's replicates, which are posterior draws or bootstrap refits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hyperbench import parallel, progress
from hyperbench.arrays import Array, evenly
from hyperbench.kernels.lattice import whole_cube
from hyperbench.models.dynamics import Dynamics, count_precedences, count_steps

ENDS = (0.025, 0.975)  # the quantiles of an interval
_EXACT_TRAITS = 12  # past this each replicate is summarised from sampled paths, whose noise widens an interval a little
_FEWEST_SHARED_TRAITS = 11  # with fewer, most of the time is spent in Python, where threads wait for each other
_OPERATIONS = 4e9  # for sampling the paths of all the replicates
_NUMBERS = 2e7  # in one stack of the replicates' matrices
# The mean of skewed probabilities can lie beyond their interval by as much as a tail's mass, 0.025. Simulated paths
# add a little noise to that.
_SKEW_ALLOWANCE = 0.03


class Summaries(NamedTuple):
    """Each replicate's P(trait at step) and P(trait before trait). Both are (replicates, L, L)."""

    orderings: Array
    precedences: Array


def affordable(replicates: Sequence[Dynamics]) -> list[Dynamics]:
    """As many as `summarise_each` should be given, spread evenly over them all."""
    return [replicates[k] for k in evenly(len(replicates), max(int(_NUMBERS // replicates[0].n_traits ** 2), 2))]


def summarise_each(replicates: Sequence[Dynamics], among: Array | None = None) -> Summaries:
    """among: the indices of the traits whose order is wanted. By default, all."""
    n = replicates[0].n_traits
    kept = np.arange(n) if among is None else among
    matrices = np.empty((2, len(replicates), len(kept), len(kept)))
    n_paths = int(np.clip(_OPERATIONS / len(replicates) / n**2, 100, 2000))
    if n <= _EXACT_TRAITS:
        states = whole_cube(n).states()[:, kept]
        steps_and_states = np.c_[states.sum(axis=1)[:, None] == np.arange(len(kept)), states].astype(np.float64)

    def summarise(k: int) -> None:
        if n <= _EXACT_TRAITS:
            by_step, by_trait = np.split((steps_and_states.T @ replicates[k].dense_flux())[:, kept], 2)
            matrices[:, k] = by_step.T, by_trait
        else:
            paths = replicates[k].many_paths(n_paths, np.random.default_rng(k))
            paths = paths if among is None else restricted(paths, among)
            matrices[:, k] = count_steps(paths) / n_paths, count_precedences(paths) / n_paths
        step()

    with progress.phase("Working out each draw's orderings", len(replicates)) as step:
        parallel.map(summarise, range(len(replicates)), None if n >= _FEWEST_SHARED_TRAITS else 1)
    return Summaries(*matrices)


def restricted(paths: Array, traits: Array) -> Array:
    """The paths with only these traits, which are numbered by their place among them."""
    return np.argsort(np.argsort(paths, axis=1)[:, traits], axis=1)


def interval(samples: Array) -> Array:
    """(2, …): the central 95% of the samples on the first axis."""
    return np.asarray(np.quantile(samples, ENDS, axis=0))


def _interval_of(estimate: Array, probabilities: Array) -> tuple[Array, Array]:
    """The draws' interval, widened to an estimate that skew alone can put outside it. A larger gap stays visible."""
    lower, upper = interval(probabilities)
    near = (lower - _SKEW_ALLOWANCE <= estimate) & (estimate <= upper + _SKEW_ALLOWANCE)
    return np.where(near, np.minimum(lower, estimate), lower), np.where(near, np.maximum(upper, estimate), upper)


def ordering_matrices(estimate: Array, orderings: Array) -> dict[str, Array]:
    """A fit's matrices "sd", "lower" and "upper", from its own ordering matrix and those of its draws."""
    lower, upper = _interval_of(estimate, orderings)
    return {"sd": orderings.std(axis=0, ddof=1), "lower": lower, "upper": upper}


def precedence_matrices(
    fitted: Dynamics, replicates: Sequence[Dynamics], precedences: Array | None = None
) -> dict[str, Array]:
    """The precedences' intervals. precedences: those of the replicates, if they are known already."""
    if len(replicates) < 2:
        return {}
    if precedences is None:
        precedences = summarise_each(affordable(replicates)).precedences
    lower, upper = _interval_of(fitted.precedence().values, precedences)
    return {"precedence_lower": lower, "precedence_upper": upper}
