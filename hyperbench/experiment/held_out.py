"""Which method predicts a dataset's unseen records best, and how sure that is."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hyperbench.arrays import Array
from hyperbench.experiment import statistics
from hyperbench.experiment.results import Results
from hyperbench.fitting.default import DEFAULT_METHOD
from hyperbench.fitting.validation import standard_error

TINY = 1e-12
MARGIN = 0.02  # nats a record: a method that is surely closer than this to the best is as good
BEST, AS_GOOD, CANNOT_TELL, WORSE, NOT_CONVERGED = "best", "as good", "cannot tell", "worse", "not converged"
_COLUMNS = (
    *("method", "held_out_log_likelihood", "standard_error", "behind_best", "paired_standard_error", "tied_with_best"),
    *("zero_probability_share", "below_1e-12_share", "unconverged_folds", "dataset", "n_traits", "n_records"),
    *("verdict", "lower", "upper", "p_value", "converged", "monte_carlo_error", "case", "baseline", "default"),
)


class _Mean(NamedTuple):
    value: float
    error: float
    n_units: int


class _Layout(NamedTuple):
    """How a dataset's scores hang together: the block of each, and its draw where each draw has a truth of its own."""

    blocks: Array
    truths: Array | None

    def mean(self, values: Array) -> _Mean:
        within = standard_error(values, self.blocks)
        if self.truths is None:
            return _Mean(float(values.mean()), within, int(self.blocks.max()) + 1)
        means = np.bincount(self.truths, values) / np.bincount(self.truths)
        # A few truths can agree by chance, but their mean is never surer than its records allow.
        return _Mean(float(means.mean()), float(np.fmax(statistics.error_of_mean(means), within)), len(means))


class _Pooled(NamedTuple):
    """Several seeds' scores on the same data, end to end; the record of each; and each record's block."""

    scores: Array
    records: Array
    blocks: Array


def _pooled(results: Results, runs: pd.DataFrame) -> _Pooled:
    """On a tree each seed scores somewhat different tips. A format-1 store has no `scored`, and scores every record."""
    stored = [results.result(key).arrays for key in runs.key]
    places = np.concatenate([each.get("scored", np.arange(len(each["held_out"]))) for each in stored])
    scores, blocks = (np.concatenate([each[name] for each in stored]) for name in ("held_out", "blocks"))
    _, first, records = np.unique(places, return_index=True, return_inverse=True)
    return _Pooled(scores, records, np.unique(blocks[first], return_inverse=True)[1])


def _layout(results: Results, runs: pd.DataFrame) -> _Layout:
    """From one method's runs."""
    keys = runs.groupby("data").key.first()
    blocks = [_pooled(results, same).blocks for _, same in runs.groupby("data")]
    offsets = np.cumsum([0, *(each.max() + 1 for each in blocks)])
    # Where no truth is known, new records may come from a new one.
    truths = pd.factorize(pd.Series([results.truths.get(key, data) for data, key in keys.items()]))[0]
    return _Layout(
        np.concatenate([each + offset for each, offset in zip(blocks, offsets, strict=False)]),
        np.repeat(truths, list(map(len, blocks))) if truths.any() else None,
    )


def _scores(results: Results, runs: pd.DataFrame) -> tuple[Array, Array]:
    """One method's scores by record, and every single score.

    Seeds on the same data only reshuffle the folds, so they are averaged and add no sample size.
    """
    draws = [_pooled(results, same) for _, same in runs.groupby("data")]
    by_record = [np.bincount(each.records, each.scores) / np.bincount(each.records) for each in draws]
    return np.concatenate(by_record), np.concatenate([each.scores for each in draws])


def _monte_carlo_error(results: Results, runs: pd.DataFrame) -> float:
    """Of the mean score over these runs. The standard errors hold most of it already, as noise in each record."""
    errors = [results.values[key].get("held_out_monte_carlo_error") or 0 for key in runs.key]
    return float(np.linalg.norm(errors)) / len(errors)


def judge(behind: Array, upper: Array, p_values: Array, converged: Array) -> list[str]:
    """Each method's verdict. The best is first, and the rest follow by their scores.

    upper: the upper end of the interval for `behind`.
    """
    verdicts, ties_open = [], True
    for i, gap in enumerate(behind):
        if not converged[i]:
            verdicts.append(NOT_CONVERGED)
        elif np.isnan(gap):  # the best gives some record a probability of zero too
            verdicts.append(CANNOT_TELL)
        elif i == 0:
            verdicts.append(BEST)
        elif ties_open and upper[i] < MARGIN:
            verdicts.append(AS_GOOD)
        else:
            ties_open = False  # no method ties with the best while one that scores higher does not
            verdicts.append(WORSE if p_values[i] < statistics.LEVEL and gap >= MARGIN / 2 else CANNOT_TELL)
    return verdicts


def _of_dataset(results: Results, complete: dict[str, pd.DataFrame]) -> pd.DataFrame:
    layout = _layout(results, next(iter(complete.values())))
    scores = {name: _scores(results, runs) for name, runs in complete.items()}
    means = {name: layout.mean(by_record) for name, (by_record, _) in scores.items()}
    converged = {name: not runs.unsettled.any() for name, runs in complete.items()}
    order = sorted(complete, key=lambda name: -means[name].value)
    best = next((name for name in order if converged[name]), order[0])
    rows: list[dict[str, Any]] = []
    for name in dict.fromkeys([best, *order]):
        (by_record, singles), run = scores[name], complete[name].iloc[0]
        with np.errstate(invalid="ignore"):
            behind = layout.mean(scores[best][0] - by_record)
        half = 0 if np.isinf(behind.value) else statistics.half_width(behind.error, behind.n_units)
        rows.append(
            {
                **run[["method", "dataset", "n_traits", "n_records", "case"]],
                "held_out_log_likelihood": means[name].value,
                "standard_error": means[name].error,
                "behind_best": behind.value,
                "paired_standard_error": behind.error,
                "lower": behind.value - half,
                "upper": behind.value + half,
                "p_value": statistics.p_value(*behind),
                "zero_probability_share": np.isinf(singles).mean(),
                "below_1e-12_share": (singles < np.log(TINY)).mean(),
                "unconverged_folds": int(complete[name].unconverged_folds.sum()),
                "converged": converged[name],
                "monte_carlo_error": _monte_carlo_error(results, complete[name]),
                "baseline": results.diagnostics[run.key].baseline,
                "default": results.values[run.key]["fit"]["method"] == DEFAULT_METHOD,
            }
        )
    table = pd.DataFrame(rows)
    table["p_value"] = np.r_[np.nan, statistics.holm(table.p_value.to_numpy()[1:])]
    table["verdict"] = judge(*(table[name].to_numpy() for name in ("behind_best", "upper", "p_value", "converged")))
    return table.assign(tied_with_best=table.verdict.isin([BEST, AS_GOOD]))[list(_COLUMNS)]


def held_out_scores(results: Results) -> pd.DataFrame:
    """A row for each dataset and each method that finished on all its seeds. The best that converged is first."""
    tables = []
    if "held_out_log_likelihood" in results.runs:
        for _, runs in results.comparable.dropna(subset="held_out_log_likelihood").groupby("case"):
            by_method = runs.groupby("method", sort=False)
            if complete := {name: own for name, own in by_method if len(own) == runs.seed.nunique()}:
                tables.append(_of_dataset(results, complete))
    table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=_COLUMNS)
    return table.astype({"baseline": bool, "default": bool})
