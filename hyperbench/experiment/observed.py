"""Methods judged by the orders that were really observed, as tables read from a store.

Scores are means over all the observed pairs. Their intervals come from a bootstrap of individuals, with the same
resamples for every method. The ranking counts each study once, however many of its datasets the experiment has.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from hyperbench.arrays import Array, section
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
    """One method's predictions in one setting, on one draw of a dataset with one seed's folds."""

    data_file: str
    arrays: dict[str, Array]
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


def _runs_by_method(
    results: Results, runs: pd.DataFrame, data: dict[str, Records], setting: str
) -> dict[str, list[_Run]]:
    """The methods that have predictions for all of a dataset's seeds, and the controls."""
    by_method: dict[str, list[_Run]] = {}
    for run in runs.itertuples():
        if "orders" in (arrays := section(results.result(run.key).arrays, setting)):
            values = results.values[run.key]
            converged = arrays["converged"].all() if "converged" in arrays else not values.get("unconverged_folds")
            saw_orders = values["saw_orders"] and (setting != FINAL_STATES or values["fit"]["method"] == CEILING)
            by_method.setdefault(run.method, []).append(_Run(run.data_file, arrays, saw_orders, bool(converged)))
    draws = list(runs[["data_file", "seed"]].drop_duplicates().itertuples(index=False))
    complete = {name: its_runs for name, its_runs in by_method.items() if len(its_runs) == len(draws)}
    n_folds = results.manifest["folds"]
    for name in CONTROLS:
        if name not in complete:
            complete[name] = [
                _Run(file, _control(name, data[file], n_folds, int(seed)), name == CEILING, True)
                for file, seed in draws
            ]
    return complete


def _by_individual(runs: list[_Run], data: dict[str, Records], measure: str) -> Array:
    """(4, individuals): each one's number of scores, their summed loss and rightness, and the model's own loss.

    Relatives make one column. Seeds on the same data only reshuffle the folds, so they are averaged.
    """
    draws = []
    for file, records in data.items():
        same = [run.arrays for run in runs if run.data_file == file]
        chances = modelled = np.array([arrays[measure] for arrays in same])
        if measure == "orders":
            modelled = np.array([arrays.get("modelled", arrays[measure]) for arrays in same])
            owners, right = records.observed_orders()[:, 0], np.where(np.abs(chances - 0.5) < TIE, 0.5, chances > 0.5)
        else:
            assert isinstance(records, Series)
            owners, right = records.owners[gaining_visits(records)], np.array([arrays["next_right"] for arrays in same])
        loss, model_loss = -np.log(np.clip([chances, modelled], LEAST_PROBABILITY, 1)).mean(axis=1)
        blocks, weights = records.blocks(), record_weights(records)[owners]
        sums = (weights, weights * loss, weights * right.mean(axis=0), weights * model_loss)
        draws.append([np.bincount(blocks[owners], values, blocks.max() + 1) for values in sums])
    totals = np.hstack(draws)
    return np.asarray(totals[:, totals[0] > 0])


def _scores(by_method: dict[str, list[_Run]], data: dict[str, Records], measure: str) -> Iterator[dict[str, Any]]:
    totals = np.array([_by_individual(runs, data, measure) for runs in by_method.values()])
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
            "n_individuals": n,
            "n_scored": round(n_scored[row, 0]),
            "saw_orders": runs[0].saw_orders,
            "converged": all(run.converged for run in runs),
            "control": name in CONTROLS,
        }


def confirmed_orders(counts: Array) -> Array:
    """[i, j]: whether more individuals show i before j than j before i, by a two-sided binomial test at 5%."""
    return np.asarray(2 * stats.binom.sf(counts - 1, counts + counts.T, 0.5) < statistics.LEVEL)


def _supported(run: _Run, records: Records) -> dict[str, int]:
    supported = run.arrays["supported"]
    confirmed = confirmed_orders(
        count_orders(records.observed_orders(), records.n_traits, record_weights(records)).round()
    )
    counted = {"n_supported": supported, "n_confirmed": supported & confirmed, "n_refuted": supported & confirmed.T}
    return {name: int(mask.sum()) for name, mask in counted.items()}


def _pairs(run: _Run, records: Records) -> pd.DataFrame:
    orders, n, traits = records.observed_orders(), records.n_traits, np.array(records.traits, object)
    counts = count_orders(orders, n)
    summed = np.bincount(orders[:, 1] * n + orders[:, 2], run.arrays["orders"], n * n).reshape(n, n)
    before, after = np.nonzero((counts > counts.T) | np.triu((counts == counts.T) & (counts > 0)))
    n_before, n_after = counts[before, after], counts[after, before]
    supported = run.arrays.get("supported", np.zeros((n, n))).astype(int)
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


def _rankings(results: Results, scores: pd.DataFrame) -> Iterator[ranking.Ranking]:
    """A run that failed or timed out keeps its place, last. `CEILING` is no rival, but shows how far there is to go."""
    unfinished = results.comparable[ranking.did_not_finish(results.comparable)]
    unfinished = unfinished[unfinished.case.isin(scores.case)][["case", "method"]].drop_duplicates()
    for setting, scored in scores.groupby("setting", sort=False):
        runs = scored.assign(loss=scored.log_loss, unconverged=~scored.converged, unfinished=False)
        if len(unfinished):
            runs = pd.concat([runs, unfinished.assign(loss=np.inf, unconverged=False, unfinished=True)])
        methods = list(dict.fromkeys([*results.methods, *CONTROLS]))
        yield from ranking.rank_groups(results, runs, f"{ORDER_LOG_LOSS} ({setting})", methods)


def observed_orders(results: Results) -> Observed | None:
    """None unless a dataset that shows an order was cross-validated. `supported` and `pairs` are of the first seed."""
    scores, next_events, supported, pairs = [], [], [], []
    scored = {key for key, values in results.values.items() if "saw_orders" in values}
    for case, runs in results.comparable[results.comparable.key.isin(scored)].groupby("case"):
        try:
            data = {file: results.store.data(file)[0] for file in runs.data_file.unique()}
        except Damaged:  # the store was shared without its records
            continue
        for setting in SETTINGS:
            by_method = _runs_by_method(results, runs, data, setting)
            where = {"dataset": results.cases[case]["label"], "setting": setting, "case": case}
            scores += [where | row for row in _scores(by_method, data, "orders")]
            if all(isinstance(records, Series) for records in data.values()):
                next_events += [where | row for row in _scores(by_method, data, "next")]
            for name, (run, *_) in by_method.items():
                pairs.append(_pairs(run, data[run.data_file]).assign(method=name, **where))
                if "supported" in run.arrays:
                    supported.append(where | {"method": name} | _supported(run, data[run.data_file]))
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
