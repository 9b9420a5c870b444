"""Which method is best, and how sure that is.

Within a dataset, methods are compared by paired tests of their held-out scores. Across datasets they are compared by
their ranks, with Friedman's and Nemenyi's tests, in which the datasets of one study count once.
"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from hyperbench.arrays import Array
from hyperbench.experiment import statistics
from hyperbench.experiment.results import Results
from hyperbench.experiment.task import SMALLER_TIMED_OUT
from hyperbench.fitting.run import DEFAULT_METHOD
from hyperbench.inference.cross_validation import standard_error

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
    """How a dataset's scores hang together: each one's block and weight, and its draw if each has its own truth."""

    blocks: Array
    weights: Array
    truths: Array | None

    def _n_units(self) -> int:
        """The blocks. Relatives' clusters count by Kish's effective number, since a few may have most of the weight."""
        totals = np.bincount(self.blocks, self.weights)
        if (self.weights == 1).all():
            return len(totals)
        return max(round(totals.sum() ** 2 / (totals @ totals)), min(len(totals), 2))

    def mean(self, values: Array) -> _Mean:
        within = standard_error(values, self.blocks, self.weights)
        if self.truths is None:
            return _Mean(float(np.average(values, weights=self.weights)), within, self._n_units())
        means = np.bincount(self.truths, values * self.weights) / np.bincount(self.truths, self.weights)
        # A few truths can agree by chance, but their mean is never surer than its records allow.
        return _Mean(float(means.mean()), float(np.fmax(statistics.error_of_mean(means), within)), len(means))


class _Pooled(NamedTuple):
    """Several seeds' scores on the same data, end to end; the record of each; and each record's block and weight."""

    scores: Array
    records: Array
    blocks: Array
    weights: Array


def _pooled(results: Results, runs: pd.DataFrame) -> _Pooled:
    """On a tree each seed scores somewhat different tips. A format-1 store has no `scored`, and scores every record.

    Only relatives have `weights`, and published batches, each of which stands as a record.
    """
    stored = [results.result(key).arrays for key in runs.key]
    places = np.concatenate([arrays.get("scored", np.arange(len(arrays["held_out"]))) for arrays in stored])
    scores, blocks = (np.concatenate([arrays[name] for arrays in stored]) for name in ("held_out", "blocks"))
    weights = np.concatenate([arrays.get("weights", np.ones(len(arrays["held_out"]))) for arrays in stored])
    _, first, records = np.unique(places, return_index=True, return_inverse=True)
    return _Pooled(scores, records, np.unique(blocks[first], return_inverse=True)[1], weights[first])


def _layout(results: Results, runs: pd.DataFrame) -> _Layout:
    """From one method's runs."""
    keys = runs.groupby("data").key.first()
    draws = [_pooled(results, same) for _, same in runs.groupby("data")]
    blocks = [draw.blocks for draw in draws]
    offsets = np.cumsum([0, *(block.max() + 1 for block in blocks)])
    # Where no truth is known, new records may come from a new one.
    truths = pd.factorize(pd.Series([results.truths.get(key, data) for data, key in keys.items()]))[0]
    return _Layout(
        np.concatenate([block + offset for block, offset in zip(blocks, offsets, strict=False)]),
        np.concatenate([draw.weights for draw in draws]),
        np.repeat(truths, list(map(len, blocks))) if truths.any() else None,
    )


def impossible_counts(arrays: Mapping[str, Array]) -> Array:
    """Of a run's held-out records: how many there are, how many have no probability, and how many less than `TINY`."""
    scores = arrays["held_out"]
    return arrays.get("impossible", np.array([len(scores), np.isinf(scores).sum(), (scores < np.log(TINY)).sum()]))


def _scores(results: Results, runs: pd.DataFrame) -> Array:
    """One method's scores by record.

    Seeds on the same data only reshuffle the folds, so they are averaged and add no sample size.
    """
    draws = [_pooled(results, same) for _, same in runs.groupby("data")]
    return np.concatenate([np.bincount(draw.records, draw.scores) / np.bincount(draw.records) for draw in draws])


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
    means = {name: layout.mean(by_record) for name, by_record in scores.items()}
    converged = {name: not runs.unsettled.any() for name, runs in complete.items()}
    order = sorted(complete, key=lambda name: -means[name].value)
    best = next((name for name in order if converged[name]), order[0])
    rows: list[dict[str, Any]] = []
    for name in dict.fromkeys([best, *order]):
        run = complete[name].iloc[0]
        n_scored, n_zero, n_tiny = np.sum(
            [impossible_counts(results.result(key).arrays) for key in complete[name].key], 0
        )
        with np.errstate(invalid="ignore"):
            behind = layout.mean(scores[best] - scores[name])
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
                "zero_probability_share": n_zero / n_scored,
                "below_1e-12_share": n_tiny / n_scored,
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
            if complete := {name: its_runs for name, its_runs in by_method if len(its_runs) == runs.seed.nunique()}:
                tables.append(_of_dataset(results, complete))
    table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=_COLUMNS)
    return table.astype({"baseline": bool, "default": bool})


HELD_OUT, TO_THE_TRUTH = "held_out_log_likelihood", "ordering_distance"
ALL, TEST_SETS, DESIGN_SETS, SYNTHETIC = "all datasets", "test sets", "design sets", "synthetic datasets"
UNSEEN_TEST_SETS = "test sets that overlap no design set"
_DIGITS = 9  # regrets that agree so far are tied
_MOST_PAIRED = 40  # with more methods than this, each is tested against the first alone
_LEAST_IN_GROUP = 3  # datasets that share a swept setting's value, for a ranking of their own
COLUMNS = (
    *("method", "mean_rank", "mean_regret", "lower", "upper", "rank_lower", "rank_upper", "median_regret"),
    *("first_places", "not_converged", "not_finished", "p_value", "note"),
)
BETTER = "better"
_RIVAL_COLUMNS = (
    "rival",
    "n_datasets",
    "ahead",
    "behind",
    "gain",
    "lower",
    "upper",
    "test",
    "uncorrected_p_value",
    "converged",
)


class Outcomes(NamedTuple):
    """A row for each independent unit, such as a dataset or a study, and a column for each method.

    losses: lower is better; infinite for a run that did not finish, and NaN where the method does not apply.
    """

    losses: pd.DataFrame
    unconverged: pd.DataFrame
    unfinished: pd.DataFrame
    cases: pd.Series | None = None  # each unit's datasets, unless each is one


@dataclass(frozen=True, eq=False)
class Ranking:
    """`table` has a row for each method: the leader, then the rest by mean rank, then those that are not ranked.

    leader: the method with the best mean rank among those that always converged, if there is one.
    unit: what was ranked on: "dataset", "study", or "draw" for the seeds of a lone dataset or study.
    n_datasets: the number of those units. n_cases: the datasets that they hold.
    left_out: how many units were left out, since some method could not take them or none converged.
    outcomes: of every unit and method, those that were left out included.
    """

    measure: str
    group: str
    unit: str
    table: pd.DataFrame
    pairs: pd.DataFrame
    leader: str | None
    n_datasets: int
    left_out: int
    friedman_p_value: float
    critical_difference: float
    n_cases: int
    outcomes: Outcomes

    @property
    def ranked(self) -> pd.DataFrame:
        return self.table.dropna(subset="mean_rank")

    def labelled(self, table: pd.DataFrame) -> pd.DataFrame:
        """`table` or `pairs`, with the columns that say which ranking it is."""
        about = ("measure", "group", "n_datasets", "friedman_p_value", "critical_difference", "unit")
        return table.assign(**{name: getattr(self, name) for name in about})


def in_common(losses: pd.DataFrame) -> pd.DataFrame:
    """The methods that took the fewest datasets go, until the rest have half of the datasets in common."""
    kept = losses.dropna(axis="columns", how="all")
    while kept.shape[1] > 2 and 2 * len(kept.dropna()) < len(losses):
        kept = kept.drop(columns=kept.count().iloc[::-1].idxmin())
    return kept.dropna()


def _pairs(ranks: pd.DataFrame, methods: list[str]) -> pd.DataFrame:
    pairs = itertools.combinations(methods, 2)
    rows = []
    for a, b in pairs if len(methods) <= _MOST_PAIRED else itertools.islice(pairs, len(methods) - 1):
        ahead = ranks[b].to_numpy() - ranks[a].to_numpy()
        rows.append((a, b, ahead.mean(), (ahead > 0).sum(), (ahead < 0).sum()))
    table = pd.DataFrame(rows, columns=["method_a", "method_b", "rank_difference", "a_ahead", "b_ahead"])
    p_values = statistics.nemenyi(table.rank_difference.to_numpy(), *ranks.shape)
    return table.assign(p_value=p_values if len(ranks) > 1 else np.nan)


def rank(outcomes: Outcomes, measure: str = HELD_OUT, group: str = ALL, unit: str = "dataset") -> Ranking | None:
    """None unless two methods have a dataset in common."""
    losses = in_common(outcomes.losses)
    unconverged = outcomes.unconverged.loc[losses.index, losses.columns]
    best = losses.mask(unconverged).min(axis="columns")
    losses, unconverged = losses[np.isfinite(best)], unconverged[np.isfinite(best)]
    n, k = losses.shape
    if not n or k < 2:
        return None
    regrets = losses.sub(best[losses.index], axis="index").clip(lower=0).round(_DIGITS)
    # A run that did not converge wins nothing: at most, it comes directly behind the best that did.
    places = regrets.mask(unconverged & (regrets == 0), 0.1**_DIGITS / 2)
    ranks = pd.DataFrame(rankdata(places, axis=1), losses.index, losses.columns)
    rows = [
        (
            *(name, ranks[name].mean(), regrets[name].mean()),
            *statistics.interval(regrets[name].to_numpy(), 0),
            *statistics.interval(ranks[name].to_numpy(), 1, k),
            *(regrets[name].median(), (places[name] == 0).sum(), unconverged[name].sum()),
            *(outcomes.unfinished.loc[losses.index, name].sum(), np.nan, ""),
        )
        for name in losses
    ]
    table = pd.DataFrame(rows, columns=COLUMNS).sort_values(["mean_rank", "mean_regret"], kind="stable")
    leader = next(iter(table.method[table.not_converged == 0]), None)
    table = table.sort_values("method", key=lambda names: names != leader, kind="stable")
    pairs = _pairs(ranks, table.method.tolist())
    table["p_value"] = np.r_[np.nan, pairs.p_value[: k - 1]]
    taken, total = outcomes.losses.count().drop(losses.columns), len(outcomes.losses)
    others = [{"method": name, "note": f"not ranked: scored on {count} of {total}"} for name, count in taken.items()]
    table = pd.DataFrame([*table.to_dict("records"), *others], columns=COLUMNS)
    table = table.astype(dict.fromkeys(("first_places", "not_converged", "not_finished"), "Int64"))
    tests = statistics.friedman(ranks.to_numpy()), statistics.critical_difference(n, k) if n > 1 else np.nan
    n_cases = n if outcomes.cases is None else outcomes.cases[losses.index].explode().nunique()
    return Ranking(measure, group, unit, table, pairs, leader, n, total - n, *tests, n_cases, outcomes)


def rival_tests(outcomes: Outcomes, method: str, rivals: list[str]) -> pd.DataFrame:
    """One method against each rival, paired on the units that both take. `gain` is how much less it loses.

    The test is Student's. Where a loss is infinite there is no mean, and it is the sign test. `p_value` is corrected
    for the number of rivals by Holm's method.
    """
    rows = []
    for rival in (name for name in rivals if name != method and method in outcomes.losses):
        if (both := outcomes.losses[[method, rival]].dropna()).empty:
            continue
        gains = (both[rival] - both[method]).fillna(0).round(_DIGITS).to_numpy()  # two failures are a tie
        ahead, behind, has_mean = int((gains > 0).sum()), int((gains < 0).sum()), np.isfinite(gains).all()
        with np.errstate(invalid="ignore"):
            gain = gains.mean()
        if has_mean:
            p_value = statistics.p_value(gain, statistics.error_of_mean(gains), len(gains))
        else:
            p_value = statistics.sign_test(ahead, behind)
        lower, upper = statistics.interval(gains) if has_mean else (np.nan, np.nan)
        converged = not outcomes.unconverged.loc[both.index, [method, rival]].any(axis=None)
        rows.append(
            (rival, len(both), ahead, behind, gain, lower, upper, "t" if has_mean else "sign", p_value, converged)
        )
    table = pd.DataFrame(rows, columns=_RIVAL_COLUMNS).astype({"converged": bool})
    table["p_value"] = statistics.holm(table.uncorrected_p_value.to_numpy(float))
    is_ahead = np.where(table.test == "t", table.gain > 0, table.ahead > table.behind)
    return table.assign(
        verdict=np.where(table.p_value < statistics.LEVEL, np.where(is_ahead, BETTER, WORSE), CANNOT_TELL)
    )


def did_not_finish(runs: pd.DataFrame) -> pd.Series:
    """Whether each run failed or ran out of time, as opposed to one whose method does not take its data."""
    return runs.status.isin(["failed", "timeout"]) | runs.reason.str.startswith(SMALLER_TIMED_OUT)


def losses_of(results: Results, measure: str) -> pd.DataFrame:
    """The runs on the datasets that have this measure, with the columns loss, unconverged and unfinished."""
    runs = results.comparable
    if measure == HELD_OUT:
        runs = runs.assign(loss=-runs.get(HELD_OUT, np.nan), unconverged=runs.unsettled)
    else:
        runs = runs.assign(loss=results.to_the_truth(measure, runs))
    runs = runs[runs.case.isin(runs.case[runs.loss.notna()])]
    unfinished = did_not_finish(runs)
    return runs.assign(loss=runs.loss.mask(unfinished, np.inf), unfinished=unfinished)


def outcomes_by(runs: pd.DataFrame, by: str, methods: list[str]) -> Outcomes:
    """For each value of the column `by`, the mean over its datasets of their means over seeds.

    A method that lacks one of those has no mean, unless it failed on another.
    """
    present = [name for name in methods if name in {*runs.method}]
    runs = runs.assign(unit=runs[by])
    by_unit = runs.groupby(["unit", "method"])
    unconverged, unfinished = (
        by_unit[name].any().unstack(fill_value=False)[present] for name in ("unconverged", "unfinished")
    )
    seeds = runs.groupby(["unit", "case", "method"]).loss
    by_case = seeds.mean().where(seeds.count() == seeds.size()).unstack()[present]
    losses = by_case.groupby("unit").mean().mask(by_case.isna().groupby("unit").any())
    return Outcomes(losses.mask(unfinished, np.inf), unconverged, unfinished, runs.groupby("unit").case.unique())


def dataset_groups(results: Results, cases: set[int]) -> dict[str, set[int]]:
    """Those of the datasets that belong together. The first group gives the headline."""
    roles = {role: {case for case in cases if results.role(case) == role} for role in ("test", "design")}
    synthetic = cases & results.with_truth
    groups = {TEST_SETS: roles["test"], UNSEEN_TEST_SETS: {case for case in roles["test"] if not results.overlap(case)}}
    groups |= {ALL: cases, DESIGN_SETS: roles["design"], SYNTHETIC: synthetic}
    for name, values in results.swept.of_datasets.items():
        for value in dict.fromkeys(setting for setting in values.values() if isinstance(setting, str)):
            if len(same := {case for case in cases if values.get(case) == value}) >= _LEAST_IN_GROUP:
                groups[f"datasets with {name}={value}"] = same
    if roles["design"] == cases:  # a reader must know that
        del groups[ALL]
    distinct: dict[str, set[int]] = {}
    for name, members in groups.items():
        if members and members not in distinct.values():
            distinct[name] = members
    return distinct


def rank_groups(results: Results, runs: pd.DataFrame, measure: str, methods: list[str]) -> Iterator[Ranking]:
    """A ranking for each group of datasets, on independent units: its studies, or the draws of a lone one.

    runs: with the columns case, method, loss, unconverged and unfinished; and seed and data, if a row is one run.
    """
    runs = runs.assign(study=runs.case.map({case: results.study(case) for case in runs.case.unique()}))
    for group, cases in dataset_groups(results, {*runs.case}).items():
        in_group = runs[runs.case.isin(cases)]
        is_declared = any(results.cases[case].get("study") for case in cases)
        by, unit = ("study", "study") if is_declared or in_group.study.nunique() < len(cases) else ("case", "dataset")
        if in_group.study.nunique() == 1 and "data" in runs and in_group.groupby("case").data.nunique().min() > 1:
            by, unit = "data" if len(cases) == 1 else "seed", "draw"
        if ranking := rank(outcomes_by(in_group, by, methods), measure, group, unit):
            yield ranking


def rankings(results: Results) -> list[Ranking]:
    """By each measure, for each group of datasets. The first is the headline."""
    return [
        ranking
        for measure in (HELD_OUT, TO_THE_TRUTH)
        for ranking in rank_groups(results, losses_of(results, measure), measure, results.methods)
    ]
