"""Methods judged by the orders that were really observed, as tables read from a store.

Scores are means over all the observed pairs. Their intervals come from a bootstrap of individuals, or of published
batches of them, with the same resamples for every method. The ranking counts each study once.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from hyperbench.arrays import Array, prefixed, section
from hyperbench.data.clusters import record_weights
from hyperbench.data.orders import count_orders
from hyperbench.data.records import Records, Series
from hyperbench.experiment import ranking, statistics
from hyperbench.experiment.order_scores import (
    FINAL_STATES,
    SETTINGS,
    TIE,
    WITH_ORDERS,
    gaining_visits,
    joined_predictions,
    predictions,
)
from hyperbench.experiment.results import Results
from hyperbench.inference.cross_validation import experiment_folds
from hyperbench.io.archive import Damaged
from hyperbench.plugins import registry
from hyperbench.plugins.contracts import Context

FLOOR, CEILING = CONTROLS = ("commonest-first", "observed-counts")
ORDER_LOG_LOSS = "order_log_loss"
# A method that rules out what then happened would have an infinite loss, and no mean. It is charged for this instead.
LEAST_PROBABILITY = 0.001
RESAMPLES = 1000
TALLY = "tally"  # the prefix of a published run's `tallies`
MEASURES = (".orders", ".next")  # how the names of those end that have a column for each individual
_WHERE = ("dataset", "setting", "method")
_SCORES = ("log_loss", "log_loss_lower", "log_loss_upper", "share_right", "share_right_lower", "share_right_upper")
_GAINS = ("gain", "gain_lower", "gain_upper")
_ABOUT = ("model_log_loss", "n_individuals", "n_scored", "saw_orders", "converged", "control", "case")


@dataclass(frozen=True, eq=False)
class Observed:
    """Every table has the columns dataset, setting (one of `SETTINGS`) and method, and `case` for joins.

    scores: a row for each of those, best first, with the two `CONTROLS` among the methods.
        log_loss, share_right: over the held-out individuals' observed pairs, each with a 95% interval, *_lower to
            *_upper. A coin has a log loss of 0.693.
        gain: the log loss of `FLOOR` less the method's, with the interval of that paired difference.
        model_log_loss: that of the model alone, before the training individuals' orders fill it in.
        n_individuals, n_scored: the individuals that show a pair, and the pairs.
        saw_orders: whether its model was fitted to orders. A method for snapshots never is, and `CEILING` always is.
        converged: whether every fold did. control: whether it is one of `CONTROLS`.
    next_events: the same columns for series, over the visits at which a trait came: was it predicted to come next?
    supported: for each method with intervals, n_supported orders from its fit to all the records, of which the
        observed counts confirm n_confirmed and refute n_refuted, by a two-sided binomial test at 5%.
    pairs: for each pair of traits (before, after) that some individuals show in either order, turned so that
        n_before >= n_after: `observed` is n_before over their sum, `predicted` the mean held-out probability of that
        order in those individuals, and `supported` is 1 if the method supports it, -1 if the reverse, and otherwise 0.
    rankings: by log loss across studies, for each setting and for design and test sets apart. `measure` is
        "order_log_loss (SETTING)", and `group` is as in other rankings.
    """

    scores: pd.DataFrame
    next_events: pd.DataFrame
    supported: pd.DataFrame
    pairs: pd.DataFrame
    rankings: list[ranking.Ranking]


class _Run(NamedTuple):
    """One method's `tally_of` in one setting, on one draw of a dataset with one seed's folds."""

    data: str
    tally: dict[str, Array]
    saw_orders: bool
    converged: bool


def _control(name: str, records: Records, n_folds: int, seed: int) -> dict[str, Array]:
    """A control only counts, so it is worked out from the stored records, on the methods' folds."""
    method, fold = registry.methods.create(name), experiment_folds(records, n_folds, seed)
    by_fold = []
    for held in (fold == number for number in np.unique(fold)):
        model = method.fit(method.usable(records.subset(~held)), Context(intervals=False)).dynamics
        by_fold.append({f"{WITH_ORDERS}.{key}": values for key, values in predictions(model, records, held).items()})
    return section(joined_predictions(by_fold), WITH_ORDERS)


def _by_individual(predicted: dict[str, Array], records: Records, measure: str) -> Array:
    """(4, individuals): each one's number of scores, their summed loss and rightness, and the model's own loss.

    Relatives make one column, and an individual with no score makes none.
    """
    chances = modelled = predicted[measure]
    if measure == "orders":
        modelled = predicted.get("modelled", chances)
        owners, right = records.observed_orders()[:, 0], np.where(np.abs(chances - 0.5) < TIE, 0.5, chances > 0.5)
    else:
        assert isinstance(records, Series)
        owners, right = records.owners[gaining_visits(records)], predicted["next_right"]
    loss, model_loss = -np.log(np.clip([chances, modelled], LEAST_PROBABILITY, 1))
    blocks, weights = records.blocks()[owners], record_weights(records)[owners]
    totals = np.array([np.bincount(blocks, weights * values) for values in (1, loss, right, model_loss)])
    return np.asarray(totals[:, totals[0] > 0])


def tally_of(predicted: dict[str, Array], records: Records) -> dict[str, Array]:
    """All that the tables need of one run's predictions in one setting, so that they need no records.

    `orders` and `next` are from `_by_individual`, and `n_orders` and `n_next` count their individuals. The rest are by
    pair of traits: `counts` of each order, their `summed` probabilities, and which are `confirmed` and `supported`.
    """
    orders, n = records.observed_orders(), records.n_traits
    tally: dict[str, Array] = {name: predicted[name] for name in ("supported", "converged") if name in predicted}
    for measure in ("orders", "next") if isinstance(records, Series) else ("orders",):
        tally[measure] = _by_individual(predicted, records, measure)
        tally[f"n_{measure}"] = np.array([tally[measure].shape[1]])
    return tally | {
        "counts": count_orders(orders, n),
        "summed": np.bincount(orders[:, 1] * n + orders[:, 2], predicted["orders"], n * n).reshape(n, n),
        "confirmed": confirmed_orders(count_orders(orders, n, record_weights(records)).round()),
    }


def tallies(results: Results, runs: pd.DataFrame) -> dict[str, dict[str, Array]]:
    """By key, for each run that was scored on observed orders: SETTING.NAME of its `tally_of`, and CONTROL.NAME."""
    runs = runs[["saw_orders" in results.values[key] for key in runs.key]]
    if results.is_published:
        return {key: kept for key in runs.key if (kept := section(results.result(key).arrays, TALLY))}
    by_key: dict[str, dict[str, Array]] = {}
    for (file, seed), same_folds in runs.groupby(["data_file", "seed"]):
        try:
            records = results.store.data(file)[0]
        except Damaged:  # the store was shared without its records
            continue
        controls: dict[str, Array] = {}
        for name in CONTROLS:
            controls |= prefixed(name, tally_of(_control(name, records, results.manifest["folds"], int(seed)), records))
        for key in same_folds.key:
            by_key[key] = dict(controls)
            for setting in SETTINGS:
                if "orders" in (predicted := section(results.result(key).arrays, setting)):
                    by_key[key] |= prefixed(setting, tally_of(predicted, records))
    return by_key


def _runs_by_method(
    results: Results, runs: pd.DataFrame, by_key: dict[str, dict[str, Array]], setting: str
) -> dict[str, list[_Run]]:
    """The methods that have predictions for all of a dataset's seeds, and the controls."""
    by_method: dict[str, list[_Run]] = {}
    for run in runs.itertuples():
        if tally := section(by_key[run.key], setting):
            values = results.values[run.key]
            converged = tally["converged"].all() if "converged" in tally else not values.get("unconverged_folds")
            saw_orders = values["saw_orders"] and (setting != FINAL_STATES or values["fit"]["method"] == CEILING)
            by_method.setdefault(run.method, []).append(_Run(run.data, tally, saw_orders, bool(converged)))
    draws = list(runs.drop_duplicates(["data", "seed"]).itertuples())
    complete = {name: its_runs for name, its_runs in by_method.items() if len(its_runs) == len(draws)}
    for name in CONTROLS:
        if name not in complete:
            complete[name] = [_Run(run.data, section(by_key[run.key], name), name == CEILING, True) for run in draws]
    return complete


def _scores(by_method: dict[str, list[_Run]], measure: str) -> Iterator[dict[str, Any]]:
    """Seeds on the same data only reshuffle the folds, so they are averaged."""
    sizes = {run.data: int(run.tally[f"n_{measure}"][0]) for run in by_method[FLOOR]}
    totals = np.array(
        [
            np.hstack([np.mean([run.tally[measure] for run in runs if run.data == data], axis=0) for data in sizes])
            for runs in by_method.values()
        ]
    )
    n, rng = totals.shape[2], np.random.default_rng(0)
    resampled = [totals @ np.bincount(rng.integers(n, size=n), minlength=n) for _ in range(RESAMPLES)]
    # Each is (methods, 1 + RESAMPLES).
    n_scored, loss, right, model_loss = np.transpose([totals.sum(axis=2), *resampled])
    loss, right = loss / n_scored, right / n_scored
    gain = loss[list(by_method).index(FLOOR)] - loss
    ends = [statistics.LEVEL / 2, 1 - statistics.LEVEL / 2] if n > 1 else []
    for row, (name, runs) in sorted(enumerate(by_method.items()), key=lambda item: loss[item[0], 0]):
        scores: dict[str, Any] = {"method": name}
        for column, values in (("log_loss", loss[row]), ("share_right", right[row]), ("gain", gain[row])):
            scores[column] = values[0]
            scores |= zip((f"{column}_lower", f"{column}_upper"), np.quantile(values[1:], ends), strict=False)
        yield scores | {
            "model_log_loss": model_loss[row, 0] / n_scored[row, 0],
            "n_individuals": sum(sizes.values()),
            "n_scored": round(n_scored[row, 0]),
            "saw_orders": runs[0].saw_orders,
            "converged": all(run.converged for run in runs),
            "control": name in CONTROLS,
        }


def confirmed_orders(counts: Array) -> Array:
    """[i, j]: whether more individuals show i before j than j before i, by a two-sided binomial test at 5%."""
    return np.asarray(2 * stats.binom.sf(counts - 1, counts + counts.T, 0.5) < statistics.LEVEL)


def _supported(run: _Run) -> dict[str, int]:
    supported, confirmed = run.tally["supported"], run.tally["confirmed"]
    counted = {"n_supported": supported, "n_confirmed": supported & confirmed, "n_refuted": supported & confirmed.T}
    return {name: int(mask.sum()) for name, mask in counted.items()}


def _pairs(run: _Run, traits: Array) -> pd.DataFrame:
    counts, summed = run.tally["counts"], run.tally["summed"]
    before, after = np.nonzero((counts > counts.T) | np.triu((counts == counts.T) & (counts > 0)))
    n_before, n_after = counts[before, after], counts[after, before]
    supported = run.tally.get("supported", np.zeros_like(counts)).astype(int)
    return pd.DataFrame(
        {
            "before": traits[before],
            "after": traits[after],
            "n_before": n_before,
            "n_after": n_after,
            "observed": n_before / (n_before + n_after),
            "predicted": (summed[before, after] + n_after - summed[after, before]) / (n_before + n_after),
            "supported": supported[before, after] - supported[after, before],
        }
    )


def order_losses(results: Results, scores: pd.DataFrame, setting: str) -> pd.DataFrame:
    """One setting's rows of `Observed.scores`, to rank by. A run that failed or timed out keeps its place, last."""
    scored = scores[scores.setting == setting]
    runs = scored.assign(loss=scored.log_loss, unconverged=~scored.converged, unfinished=False)
    unfinished = results.comparable[ranking.did_not_finish(results.comparable)]
    if len(unfinished := unfinished[unfinished.case.isin(scores.case)][["case", "method"]].drop_duplicates()):
        return pd.concat([runs, unfinished.assign(loss=np.inf, unconverged=False, unfinished=True)])
    return runs


def _rankings(results: Results, scores: pd.DataFrame) -> Iterator[ranking.Ranking]:
    """`CEILING` is no rival, but shows how far there is to go."""
    methods = list(dict.fromkeys([*results.methods, *CONTROLS]))
    for setting in scores.setting.unique():
        runs = order_losses(results, scores, setting)
        yield from ranking.rank_groups(results, runs, f"{ORDER_LOG_LOSS} ({setting})", methods)


def observed_orders(results: Results) -> Observed | None:
    """None unless a dataset that shows an order was cross-validated. `supported` and `pairs` are of the first seed."""
    scores, next_events, supported, pairs = [], [], [], []
    for case, runs in results.comparable.groupby("case"):
        if not (by_key := tallies(results, runs)):
            continue
        traits = np.array(results.cases[case]["traits"], object)
        for setting in SETTINGS:
            by_method = _runs_by_method(results, runs[runs.key.isin(by_key)], by_key, setting)
            where = {"dataset": results.cases[case]["label"], "setting": setting, "case": case}
            scores += [where | row for row in _scores(by_method, "orders")]
            if all("next" in run.tally for run in by_method[FLOOR]):
                next_events += [where | row for row in _scores(by_method, "next")]
            for name, (run, *_) in by_method.items():
                pairs.append(_pairs(run, traits).assign(method=name, **where))
                if "supported" in run.tally:
                    supported.append(where | {"method": name} | _supported(run))
    if not scores:
        return None
    score_table, next_table = (
        pd.DataFrame(rows, columns=[*_WHERE, *_SCORES, *_GAINS, *_ABOUT]) for rows in (scores, next_events)
    )
    pair_table = pd.concat(pairs, ignore_index=True)
    return Observed(
        score_table,
        next_table,
        pd.DataFrame(supported, columns=[*_WHERE, "n_supported", "n_confirmed", "n_refuted", "case"]),
        pair_table[list(dict.fromkeys([*_WHERE, *pair_table]))],
        list(_rankings(results, score_table)),
    )
