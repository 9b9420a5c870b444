"""What the data support in a fit: the traits they can order, and the precedences and influences that hold up."""

from functools import lru_cache

import numpy as np

from hyperbench.arrays import Array, pack
from hyperbench.data.scope import scope_of
from hyperbench.kernels.lattice import DENSE, whole_cube
from hyperbench.models.dynamics import Chain, Dynamics
from hyperbench.models.flow import Flow
from hyperbench.models.table import Table
from hyperbench.results import intervals
from hyperbench.results.fit import Fit

_FLOW_PATHS = 2000  # simulated to stand for a wide fit, once traits are left out


def seen_among(dynamics: Dynamics, traits: Array) -> Chain:
    """The dynamics marginalised to these traits: a chain with the fluxes that remain when the others are ignored."""
    if dynamics.n_traits > DENSE:
        paths = intervals.restricted(dynamics.simulated_paths()[:_FLOW_PATHS], traits)
        return Flow.from_paths(paths.tolist(), [1 / len(paths)] * len(paths))
    rows = np.zeros((2 ** len(traits), len(traits)))
    np.add.at(rows, pack(whole_cube(dynamics.n_traits).states()[:, traits])[:, 0], dynamics.dense_flux()[:, traits])
    return Table.from_rows(rows)


@lru_cache(maxsize=1)
def among_varying(fit: Fit) -> Fit | None:
    """The fit as findings and figures show it: with only the traits that the data can order. None if there are none."""
    scope = scope_of(fit.used_records)
    kept = np.flatnonzero(scope.orderable)
    if len(kept) in (0, len(fit.traits)):
        return fit if len(kept) else None
    dynamics, place = seen_among(fit.dynamics, kept), {-1: -1} | {int(j): i for i, j in enumerate(kept)}
    by_traits = ("influence", "precedence")
    matrices = {name: fit.matrices[name][np.ix_(kept, kept)] for name in fit.matrices if name.startswith(by_traits)}
    matrices["ordering"] = dynamics.ordering().values
    if len(fit.replicates) > 1:
        samples = intervals.summarise_each(intervals.affordable(fit.replicates), kept)
        matrices |= intervals.ordering_matrices(matrices["ordering"], samples.orderings)
    if "start_spread" in fit.matrices:
        first = int(scope.always.sum())  # the traits that every record has take the first steps
        matrices["start_spread"] = fit.matrices["start_spread"][kept, first : first + len(kept)]
    graph = [(place.get(i, -1), place[j], weight) for i, j, weight in fit.summary["graph"] if j in place]
    summary = fit.summary | {"graph": graph}
    if fit.dynamics.n_traits > DENSE:
        summary["monte_carlo_error"] = 0.5 / _FLOW_PATHS**0.5
    return Fit(summary, fit.records.with_traits(kept.tolist()), dynamics, (), matrices, fit.trace, fit)


def _both_orderable(fit: Fit) -> Array:
    orderable = scope_of(fit.used_records).orderable
    return np.outer(orderable, orderable)


def supported_precedences(fit: Fit) -> Array:
    """[i, j]: whether the data can order both traits, and the whole interval of P(i before j) is above one half."""
    return np.asarray(_both_orderable(fit) & (fit.matrices.get("precedence_lower", 0) > 0.5 + 1e-9))


def excludes_zero(lower: Array, upper: Array) -> Array:
    """[i, j]: whether the whole interval of i's influence on j has one sign. A base rate is no influence."""
    return np.asarray(((lower > 0) | (upper < 0)) & ~np.eye(len(lower), dtype=np.bool_))


def supported_influences(fit: Fit) -> Array:
    """[i, j]: whether the data can order both traits, and the interval of i's influence on j excludes zero."""
    ends = (fit.matrices.get(f"influence_{end}", np.zeros((len(fit.traits),) * 2)) for end in ("lower", "upper"))
    return np.asarray(_both_orderable(fit) & excludes_zero(*ends))
