"""What is published of an experiment: all that its report shows, and nothing about any one individual.

Scores are summed over batches of individuals, which are the same for every method. The batches are independent, so they
still give paired tests (the method of batch means). No model is kept, since an unsmoothed one repeats its records.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from hyperbench.arrays import Array, evenly, groups, prefixed, section
from hyperbench.errors import Refusal
from hyperbench.experiment import claims, observed
from hyperbench.experiment.probe import fixed_scores, forms_of
from hyperbench.experiment.published import Published
from hyperbench.experiment.ranking import TO_THE_TRUTH, impossible_counts
from hyperbench.experiment.results import MOST_GRAPH_TRAITS, Results
from hyperbench.experiment.task import Result
from hyperbench.models.paths import heaviest_edges

LEAST_IN_BATCH = 3  # individuals, or clusters of relatives: with two, either could work out the other's score
# With 100 batches a standard error is known to 7%. A simulation's error comes mostly from its seeds, so it needs fewer.
_MOST_BATCHES, _MOST_SIMULATED_BATCHES = 100, 20
_TRACE_POINTS, _EDGES_IN_STEP = 30, 40
_MOST_BETWEEN_RUNS = 5000  # scores, which grow with the square of the number of methods
_ORDERING, _INFLUENCE = ("ordering", "sd"), ("influence", "influence_lower", "influence_upper")
_NESTED_IN_FIT = ("settings", "diagnostics", "machine", "uncertainty")


def batches(n_units: int, most: int) -> Array:
    """The batch of each independent unit. They are shuffled, since a file may be sorted by its traits."""
    n_batches = max(min(n_units // LEAST_IN_BATCH, most), 1)
    return np.random.RandomState(0).permutation(n_units) % n_batches  # numpy never changes this generator's stream


def _held_out(arrays: Mapping[str, Array], blocks: Array, most: int) -> dict[str, Array]:
    """Each batch stands as one record, weighed by its size. blocks: all that any seed scores on these data."""
    weights = arrays.get("weights", np.ones(len(arrays["held_out"])))
    batch = batches(len(blocks), most)[np.searchsorted(blocks, arrays["blocks"])]
    scored, batch = np.unique(batch, return_inverse=True)
    sizes = np.bincount(batch, weights)
    means = np.bincount(batch, weights * arrays["held_out"]) / sizes
    return {
        "held_out": means,
        "weights": sizes,
        "blocks": scored,
        "scored": scored,
        "impossible": impossible_counts(arrays),
    }


def _tallies(tallies: Mapping[str, Array], most: int) -> dict[str, Array]:
    def in_batches(sums: Array) -> Array:
        return np.array([np.bincount(batches(len(row), most), row) for row in sums])

    return {name: in_batches(sums) if name.endswith(observed.MEASURES) else sums for name, sums in tallies.items()}


def _trace(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Thinned for a linear and for a logarithmic axis."""
    columns = {name: arrays.get(f"trace.{name}", ()) for name in ("seconds", "log_likelihood", "disagreement")}
    if not (n := len(columns["seconds"])):
        return {}
    kept = np.union1d(evenly(n, _TRACE_POINTS), np.geomspace(1, n, _TRACE_POINTS).round().astype(int) - 1)
    return {f"trace.{name}": np.asarray(values)[kept] for name, values in columns.items() if len(values) == n}


def _drawn(results: Results, run: Any) -> dict[str, Array]:
    """The numbers of a run's panels in the gallery."""
    arrays, is_wide = results.result(run.key).arrays, run.n_traits > MOST_GRAPH_TRAITS
    names = ["truth", *(f"matrices.{name}" for name in (_ORDERING if is_wide else _ORDERING + _INFLUENCE))]
    drawn = {name: arrays[name].astype(np.float32) for name in names if name in arrays}
    if is_wide or not (dynamics := results.dynamics(run.key)):
        return drawn
    edges = heaviest_edges(dynamics)
    heaviest_first = np.argsort(-edges.flux, kind="stable")
    steps = groups(edges.states[heaviest_first].sum(axis=1))
    kept = heaviest_first[np.concatenate([step[:_EDGES_IN_STEP] for step in steps])]
    kept = kept[edges.flux[kept] > 0]
    columns = {name: values[kept] if np.ndim(values) else values for name, values in edges._asdict().items()}
    return drawn | prefixed("edges", columns) | prefixed("follows", dynamics.follows()._asdict())


def _values(values: Mapping[str, Any], is_drawn: bool) -> dict[str, Any]:
    """Without a traceback, or a method's own lists, which could hold anything."""

    def flat(mapping: Mapping[str, Any], nested: Iterable[str]) -> dict[str, Any]:
        return {name: value for name, value in mapping.items() if name in nested or not isinstance(value, list | dict)}

    kept = flat(values, ["machine"])
    kept.pop("traceback", None)
    if "fit" in values:
        kept["fit"] = flat(values["fit"], [*_NESTED_IN_FIT, *["graph"] * is_drawn])
    return kept


def _metric_scores(results: Results) -> dict[str, dict[str, list[Any]]]:
    """By a run's key, and then "truth" or the other run's key. Of many between runs, only those shown are kept."""
    runs, rows = results.runs, results.agreement
    keys = dict(zip(zip(runs.case, runs.seed, runs.method, strict=True), runs.key, strict=True))
    shown = {TO_THE_TRUTH, *(quantity.metric for quantity in claims.quantities(results))}
    scores: dict[str, dict[str, dict[str, Any]]] = {}
    if (between := rows.method_b != "truth").sum() > _MOST_BETWEEN_RUNS:
        rows = rows[~between | rows.metric.isin(shown)]
    for row in rows.itertuples():
        other = keys.get((row.case, row.seed, row.method_b), "truth")
        # As text, since JSON has no infinity.
        score = {"metric": row.metric, "value": str(row.value), "error": str(row.error), "note": row.note}
        scores.setdefault(keys[row.case, row.seed, row.method_a], {}).setdefault(other, {})[row.metric] = score
    return {key: {other: [*by_metric.values()] for other, by_metric in pairs.items()} for key, pairs in scores.items()}


def _probe(scored: Mapping[str, Any]) -> dict[str, list[float]]:
    """scored: the arguments of `fixed_scores`."""
    numbers = {"the batches": [*batches(400, _MOST_BATCHES)[:9], *batches(20, _MOST_SIMULATED_BATCHES)]}
    return {name: [*map(float, values)] for name, values in (numbers | dict(fixed_scores(**scored))).items()}


def check_scoring(manifest: Mapping[str, Any], remedy: str) -> None:
    """Refuse published results if this code would score the same fits otherwise."""
    scoring = manifest["scoring"]
    for name, now in _probe(scoring["of"]).items():
        then = np.array(scoring["probe"].get(name, now), float)
        if len(then) != len(now) or not np.allclose(then, now, rtol=1e-6, atol=1e-9, equal_nan=True):
            raise Refusal(f"The scoring has changed since '{manifest['name']}' was published ({name}). {remedy}")


def publishable(results: Results) -> Published:
    if isinstance(results.store, Published):
        return results.store
    kept = {key: Result(_values(values, False)) for key, values in results.values.items()}
    for runs in results.gallery.values():
        for run in runs.itertuples():
            kept[run.key] = Result(_values(results.values[run.key], True), _drawn(results, run))
    first_seed = {*results.ok.drop_duplicates(["case", "method"]).key}
    for _, runs in results.ok.groupby("data"):
        most = _MOST_SIMULATED_BATCHES if runs.key.iloc[0] in results.truths else _MOST_BATCHES
        stored = {key: results.result(key).arrays for key in runs.key}
        blocks = np.unique(np.concatenate([arrays.get("blocks", ()) for arrays in stored.values()]))
        for key, arrays in stored.items():
            kept[key].arrays |= _held_out(arrays, blocks, most) if "held_out" in arrays else {}
            kept[key].arrays |= _trace(arrays) if key in first_seed else {}
            if len(results.cases) == 1:  # for the orderings that all agree on
                kept[key].arrays["matrices.precedence"] = arrays["matrices.precedence"]
        for key, tallies in observed.tallies(results, runs).items():
            kept[key].arrays |= prefixed(observed.TALLY, _tallies(tallies, most))
    scores, next_probabilities = _metric_scores(results), claims.next_probabilities(results)
    for key, result in kept.items():
        parts = {"truth": results.truths.get(key), "scores": scores.get(key), "next": next_probabilities.get(key)}
        result.values["published"] = {name: part for name, part in parts.items() if part}
    scored = {
        "metrics": results.manifest["metrics"] if results.truths else [],
        "held_out": bool(results.manifest["folds"]),
        "orders": any(section(result.arrays, observed.TALLY) for result in kept.values()),
        "forms": forms_of(results.values.values()),
    }
    manifest = results.manifest | {
        "methods": list(results.method_entries.values()),
        "plugins": results.plugins.to_dict("records"),
        "scoring": {"of": scored, "probe": _probe(scored)},
    }
    return Published.of(results.store.folder.parent, manifest, kept)
