"""What this code makes of fixed models and records. Unlike a hash of the code, that changes only if the scores do.

Each form of data is scored by code of its own, so published results are probed in the forms that they have.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from pydantic import PrivateAttr

from hyperbench.arrays import Array, section
from hyperbench.data.clusters import record_weights
from hyperbench.data.noise import Noise
from hyperbench.data.phylogeny import Tree
from hyperbench.data.records import (
    UNKNOWN,
    Pairs,
    PartialOrders,
    Records,
    Series,
    Snapshots,
    numbered_traits,
    tree_records,
)
from hyperbench.experiment import observed
from hyperbench.experiment.order_scores import SETTINGS, fold_predictions, has_observed_orders, joined_predictions
from hyperbench.inference.cross_validation import cross_validate, experiment_folds
from hyperbench.metrics import has_failed, score_all
from hyperbench.models.dynamics import Chain
from hyperbench.models.rates import Rates
from hyperbench.observation.base import Observation
from hyperbench.observation.clock import OnClock
from hyperbench.observation.relaxed_clock import FEATURES, RelaxedClock
from hyperbench.observation.step import ByStep
from hyperbench.observation.tree import OnTree
from hyperbench.plugins.contracts import Context, Estimate, Method
from hyperbench.plugins.metric import Subject
from hyperbench.results.diagnostics import Diagnostics

_TREES, _GAPS, _RELATIVES, _ERRORS = "trees", "records with gaps", "relatives", "records with errors"
_N_FOLDS = 3


def forms_of(results: Iterable[Mapping[str, Any]]) -> list[str]:
    """Those that some results' values show: each kind of record, and whatever else changes how it is scored."""
    forms = set()
    for fit in (values["fit"] for values in results if "fit" in values):
        has = {_GAPS: fit["n_unknown"], _RELATIVES: fit.get("n_clusters"), _ERRORS: Diagnostics.of(fit).has_errors}
        forms |= {_TREES if fit.get("n_trees") else fit["kind"], *filter(has.get, has)}
    return sorted(forms)


def _example(form: str) -> tuple[Records, list[Observation]]:
    """Records of that form, and the ways in which a model may observe them."""
    traits, rows = numbered_traits(4), np.arange(24)
    states = (rows[:, None] * 5 % 14 + 1) >> np.arange(4) & 1
    snapshots, earlier = Snapshots(traits, states), states & np.roll(states, 1, axis=0)
    on_paths: list[Observation] = [ByStep(), OnClock()]
    losses_and_errors = np.linspace(0.1, 0.4, 4), np.linspace(0.01, 0.08, 8).reshape(2, 4)
    if form == _TREES:
        parents = np.r_[-1, np.zeros(len(rows) // 3, np.intp), 1 + rows // 3]
        tree = Tree(parents, rows.astype(str), states, 0.2 + np.arange(len(parents)) % 5 / 10)
        clock = RelaxedClock(np.linspace(-0.4, 0, len(FEATURES)), np.linspace(0.1, 0.5, len(FEATURES)), 0.4)
        on_tree = [OnTree(*losses_and_errors, clock=clock), OnTree(*losses_and_errors)]
        return tree_records(tree, traits), on_paths + on_tree
    if form == Series.kind:
        visits, times = np.stack([earlier, states], axis=1).reshape(-1, 4), np.c_[0 * rows, 1 + rows % 3].ravel()
        return Series(traits, visits, rows.repeat(2), times), [*on_paths, OnTree(*losses_and_errors, onset=0.5)]
    if form == _ERRORS:
        return snapshots, [ByStep(Noise(0.03, 0.1))]
    orders = [[row, 0, 1] if row % 3 else [row, 1, 0] for row in np.flatnonzero(states[:, :2].all(axis=1))]
    examples = {
        Snapshots.kind: snapshots,
        PartialOrders.kind: PartialOrders(traits, states, np.array(orders)),
        Pairs.kind: Pairs(traits, states, earlier),
        _GAPS: replace(snapshots, states=np.where(rows[:, None] % 7 == np.arange(4), UNKNOWN, states)),
        _RELATIVES: replace(snapshots, clusters=np.where(rows % 2, rows % 14, rows + len(rows))),
    }
    return examples[form], on_paths


def _model(observation: Observation, frequency: float = 1.0) -> Chain:
    return Rates(1.5 * np.sin(np.arange(16.0) * frequency).reshape(4, 4)).observed(observation)


class _Fixed(Method):
    """It gives one model, whatever the records."""

    _model: Chain = PrivateAttr()
    takes_weights: ClassVar[bool] = True

    @classmethod
    def of(cls, model: Chain) -> "_Fixed":
        method = cls(bootstrap=0)
        method._model = model
        return method

    def fit(self, records: Records, context: Context) -> Estimate:
        return Estimate(self._model)


def _order_scores(model: Chain, records: Records, fold: Array) -> Iterator[Array]:
    predicted = joined_predictions(
        fold_predictions(_Fixed.of(model), model, records, fold, number, 0, lambda _: None)
        for number in range(_N_FOLDS)
    )
    for setting in SETTINGS:
        tally = observed.tally_of(section(predicted, setting), records)
        yield from (tally[name].ravel() for name in sorted(tally))


def fixed_scores(metrics: list[str], held_out: bool, orders: bool, forms: Iterable[str]) -> Iterator[tuple[str, Any]]:
    """Numbers, each under a name that a refusal can show.

    metrics: those against a truth. held_out, orders: whether unseen records, and their observed orders, are scored.
    """
    for form in forms:
        records, observations = _example(form)
        models, fold = [*map(_model, observations)], experiment_folds(records, _N_FOLDS, 0)
        if held_out:
            yield f"the folds of {form}", fold
            yield f"the blocks and weights of {form}", np.r_[records.score_blocks(fold), record_weights(records)]
            scores = [cross_validate(_Fixed.of(model), records, fold, 0).scores for model in models]
            yield f"the held-out score of {form}", np.hstack(scores)
        if orders and has_observed_orders(records):
            tallies = [values for model in models for values in _order_scores(model, records, fold)]
            yield f"the score of observed orders in {form}", np.hstack([observed.LEAST_PROBABILITY, *tallies])
        if metrics:
            truths = [_model(observation, 1.2) for observation in observations]
            scored = [
                score_all(metrics, Subject.of(model, records), Subject.of(truth, records), True)
                for model, truth in zip(models, truths, strict=True)
            ]
            for metric, *rows in zip(metrics, *scored, strict=True):
                if not any(has_failed(row["note"]) for row in rows):  # one fails if its plugin is not here
                    yield f"the metric {metric} on {form}", [row["value"] for row in rows]
