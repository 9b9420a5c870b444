"""What a run predicts of the orders that were observed in held-out individuals.

Each fold is fitted in two settings: to the training individuals' final states alone, and to their records with the
orders. Either way the model is shown a held-out individual's final state, and is asked about each pair of traits whose
order was seen in it. With orders, its answer is filled in from those that the training individuals show, as it is in a
fit's own table. On series it is also shown each state on the way, and is asked which trait came next.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import numpy as np

from hyperbench.arrays import Array, distinct_rows, prefixed
from hyperbench.data.carriers import shown_orders
from hyperbench.data.clusters import record_weights
from hyperbench.data.records import Records, Series
from hyperbench.errors import Refusal
from hyperbench.fitting.run import fit_method
from hyperbench.inference.cross_validation import score_fold
from hyperbench.models.dynamics import Dynamics
from hyperbench.plugins.contracts import Method
from hyperbench.results.fit import Fit
from hyperbench.results.orders import filled_in, orders_of

FINAL_STATES, WITH_ORDERS = SETTINGS = ("final states", "with orders")
TIE = 1e-9  # probabilities that are closer than this are equal
Announce = Callable[[str], None]


def has_observed_orders(records: Records) -> bool:
    return len(records.observed_orders()) > 0


def gaining_visits(records: Series) -> Array:
    """The rows at which an individual has a trait for the first time."""
    return np.flatnonzero(((records.states == 1) & ~records.starts()).any(axis=1))


def _next_events(model: Dynamics, records: Series) -> dict[str, Array]:
    """For each of `gaining_visits`: the chance that the next trait is one of those that came, and whether the likeliest
    is. Where several are likeliest, that is the share of them which came.
    """
    rows = gaining_visits(records)
    before, present = records.starts()[rows], records.states[rows] == 1
    first, inverse = distinct_rows(before)
    chances = model.next_probabilities(before[first])[inverse]
    likeliest = chances >= chances.max(axis=1, keepdims=True) - TIE
    right = (likeliest & present).sum(axis=1) / likeliest.sum(axis=1)
    return {"next": (chances * present).sum(axis=1), "next_right": right}


def predictions(model: Dynamics, records: Records, held: Array) -> dict[str, Array]:
    """Arrays over all the records' observed orders or gaining visits, with NaN for those that are not held out."""
    held_out, orders = records.subset(held), records.observed_orders()
    values, owners = {}, {"orders": orders[:, 0]}
    if has_observed_orders(held_out):
        values["orders"] = model.order_probabilities(held_out.without_order(), held_out.observed_orders()).values
    if isinstance(records, Series) and isinstance(held_out, Series):
        owners |= dict.fromkeys(("next", "next_right"), records.owners[gaining_visits(records)])
        values |= _next_events(model, held_out) if len(gaining_visits(held_out)) else {}
    arrays = {name: np.full(len(owner), np.nan) for name, owner in owners.items()}
    for name, predicted in values.items():
        if np.isnan(predicted).any():
            raise ValueError("the probability of an observed order is not a number")
        arrays[name][held[owners[name]]] = predicted
    return arrays


def _as_reported(modelled: dict[str, Array], records: Records, held: Array) -> dict[str, Array]:
    """`predictions` with the training individuals' observed orders in the lead. "modelled" keeps the model's own."""
    training, (_, before, after) = records.subset(~held), records.observed_orders().T
    shown = shown_orders(training, record_weights(training))
    reported = filled_in(modelled["orders"], shown[before, after], shown[after, before])
    return modelled | {"orders": reported, "modelled": modelled["orders"]}


def sees_orders(method: Method, records: Records) -> bool:
    """Whether it can make use of them, and does not fall back on the final states."""
    return method.usable(records).shows_order


def fold_predictions(
    method: Method, model: Dynamics, records: Records, fold: Array, number: int, seed: int, announce: Announce
) -> dict[str, Array]:
    """`predictions` for one fold in each setting that the method can take, named SETTING.NAME.

    model: the fold's fit to the records as they are.
    """
    held, final_states = fold == number, records.without_order()
    as_given = predictions(model, records, held)
    arrays = prefixed(WITH_ORDERS, as_given if method.control else _as_reported(as_given, records, held))
    if method.control or not sees_orders(method, records):
        return arrays | prefixed(FINAL_STATES, as_given)
    if method.skip(final_states):
        return arrays
    try:
        blind = score_fold(method.for_records(final_states), final_states, fold, number, seed, announce)
    except Refusal:  # the method keeps its row in the other setting
        return arrays
    assert blind.model is not None
    return arrays | prefixed(
        FINAL_STATES, predictions(blind.model, records, held) | {"converged": np.array([blind.converged])}
    )


def joined_predictions(folds: Iterable[Mapping[str, Array]]) -> dict[str, Array]:
    """Those of all the folds as one. A setting that one fold lacks is left out."""
    first, *others = folds
    names = [name for name in first if name.startswith(SETTINGS) and all(name in other for other in others)]
    return {name: np.fmin.reduce([arrays[name] for arrays in (first, *others)]) for name in names}


def supported_by_setting(name: str, method: Method, fit: Fit, seed: int, announce: Announce) -> dict[str, Array]:
    """SETTING.supported: the orders that a fit to all the records supports, for a method that has intervals."""
    if "precedence_lower" not in fit.matrices:
        return {}
    final_states = fit.records.without_order()
    fits = {FINAL_STATES: replace(fit, records=final_states), WITH_ORDERS: fit}
    if not method.control and sees_orders(method, fit.records):
        try:
            fits[FINAL_STATES] = fit_method(name, method, final_states, seed, announce=announce)
        except Refusal:
            del fits[FINAL_STATES]
    return {f"{setting}.supported": orders_of(fitted).supported for setting, fitted in fits.items()}
