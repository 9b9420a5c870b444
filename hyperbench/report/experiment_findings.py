"""What an experiment found, in sentences. `findings` gives those that open its report. Nothing here draws."""

from collections.abc import Iterator
from textwrap import shorten
from typing import NamedTuple

import numpy as np
import pandas as pd

from hyperbench.experiment import ranking, statistics
from hyperbench.experiment.observed import CEILING, CONTROLS, FLOOR, Observed
from hyperbench.experiment.order_scores import FINAL_STATES, WITH_ORDERS
from hyperbench.experiment.ranking import AS_GOOD, CANNOT_TELL, HELD_OUT, MARGIN, TO_THE_TRUTH, WORSE, Ranking
from hyperbench.experiment.results import Results
from hyperbench.experiment.task import LEFT_OUT
from hyperbench.fitting.run import DEFAULT_METHOD
from hyperbench.io.table_text import cell
from hyperbench.wording import counted, first_few

NAT = (
    "A nat is the unit of log-likelihood: a method that is 0.1 nats a record ahead finds a typical record about 10% "
    "more probable."
)
DISTANCE = (
    "The ordering distance compares the steps at which two models expect each trait. It runs from 0 (the same) to 1 "
    "(nothing in common)."
)
LOG_LOSS = "The log loss punishes being sure and wrong. Lower is better, and tossing a coin scores 0.693."
GIVEN = {FINAL_STATES: "Given only final states", WITH_ORDERS: "Given the other individuals' orders too"}
MEASURES = {HELD_OUT: "prediction of unseen records", TO_THE_TRUTH: "closeness to the true orders"}
# The prefix of each kind of interval's columns in runs.csv, and what it is an interval for.
INTERVALS = {
    "": "a trait comes at a given step",
    "carrier_order_": "one trait came before another in the records that have both",
    "precedence_": "one trait is ahead of another on a whole path",
}
LEAST_SEEDS = 5  # for coverage to be drawn, or be a finding
_RULE = "the rule that the commoner trait came first"
_GUESS = "a guess that all orders are equally likely"
FEW = 4  # with more methods than this, sentences summarise and do not list
_MOST_RIVALS, _MOST_NAMED = 6, 24
_MOST_LOSSES = 3  # datasets that a finding names
MOST_FINDINGS = 5
_SIMILAR = 3  # ratios of times that differ by less than this factor are summed up by their median


def gap_text(behind: float, error: float) -> str:
    """A distance behind the best with its standard error. Neither is rounded to nothing."""
    if not np.isfinite(behind):
        return "–" if np.isnan(behind) else str(behind)
    if abs(behind) < 0.0005 and not error >= 0.0005:
        return "under 0.001"
    gap = f"{behind:.3f}" if abs(behind) >= 0.0005 else "0"
    return f"{gap} ± {max(error, 0.001):.3f}" if error > 0 else gap


def interval_text(value: float, lower: float = np.nan, upper: float = np.nan, digits: int = 3, label: str = "") -> str:
    if value == 0 or np.isinf(value):
        return f"{value:g}"
    if np.fmax(value, upper) < 0.1**digits:
        return f"under {0.1**digits:.{digits}f}"
    return f"{value:.{digits}f}" + (f" ({label}{lower:.{digits}f} to {upper:.{digits}f})" if lower < upper else "")


def p_text(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def p_cell(p_value: float) -> str:
    """For a column whose heading says that it is a p-value."""
    return p_text(p_value).lstrip("p= ")


def coverage_text(mean: float, error: float) -> str:
    return f"{mean:.0%}" + (f" ± {error:.0%}" if error >= 0.005 else "")


def _percent(share: float) -> str:
    """Some is not rounded to none."""
    return f"{share:.0%}" if share > 0.005 else "under 1%"


def mean_and_error(rows: pd.DataFrame, column: str, unit: str = "data") -> tuple[float, float]:
    """Rows with the same `unit` are averaged first, so seeds that repeat one draw of the data add no sample size."""
    means = rows.dropna(subset=column).groupby(unit)[column].mean().to_numpy(float)
    return float(means.mean()), statistics.error_of_mean(means)


def _in_common(results: Results, values: pd.Series) -> pd.DataFrame:
    """From values by (case, method), those of the methods that can be compared, on the datasets that they share."""
    wide = values.unstack()
    return ranking.in_common(wide[[name for name in dict.fromkeys([*results.methods, *CONTROLS]) if name in wide]])


def like_for_like(results: Results, runs: pd.DataFrame) -> pd.DataFrame:
    """The runs on the datasets that most methods share. A method that lacks one keeps its own, marked `apart`."""
    shared = _in_common(results, runs.groupby(["case", "method"]).size())
    runs = runs.assign(apart=~runs.method.isin(shared.columns) | shared.empty)
    return runs[runs.apart | runs.case.isin(shared.index)]


class Means(NamedTuple):
    """table: a row for each method, with the column `unconverged`. scope: what they are over, such as "4 test sets"."""

    table: pd.DataFrame
    scope: str


def mean_scores(results: Results, rows: pd.DataFrame, columns: list[str]) -> Means:
    """Means over the datasets that the methods share, in which a study counts once, from the lowest first column up.

    A method that did not finish on one of those datasets has infinite means.
    """
    runs = results.comparable[results.comparable.case.isin(rows.case)]
    unfinished = runs[ranking.did_not_finish(runs)][["case", "method"]].assign(**dict.fromkeys(columns, np.inf))
    by_case = pd.concat([rows[["case", "method", *columns]], unfinished]).groupby(["case", "method"]).mean()
    shared = _in_common(results, by_case[columns[0]])
    studies = shared.index.map(results.study)
    wide = {name: by_case[name].unstack().loc[shared.index, shared.columns] for name in columns}
    table = pd.DataFrame({name: values.groupby(studies).mean().mean() for name, values in wide.items()})
    flagged = rows.method[rows.unconverged & rows.case.isin(shared.index)]
    roles = {results.role(case) for case in shared.index}
    scope = counted(len(shared), f"{roles.pop()} set" if roles in ({"test"}, {"design"}) else "dataset")
    if (n_studies := studies.nunique()) < len(shared):
        scope += f" from {_studies(n_studies)}"
    table = table.assign(unconverged=table.index.isin(flagged)).sort_values(columns[0], kind="stable")
    return Means(table.dropna(), scope if len(results.cases) > 1 else "these data")


def timed_runs(results: Results) -> pd.DataFrame:
    """Runs with a time. `bound` marks those whose time is only a lower bound."""
    runs = results.runs.dropna(subset="fit_seconds")
    return runs.assign(bound=~runs.converged.fillna(False).astype(bool))


def distances_between_methods(results: Results) -> pd.Series:
    """The mean ordering distance over seeds, by (case, method_a, method_b)."""
    rows = results.agreement.dropna(subset="value")
    pairs = rows[(rows.method_b != "truth") & (rows.metric == TO_THE_TRUTH)]
    return pairs.groupby(["case", "method_a", "method_b"], sort=False).value.mean()


def _below_baseline(scores: pd.DataFrame) -> pd.Series:
    """Whether each row scores below its dataset's baseline, by enough to matter."""
    floor = scores.case.map(scores[scores.baseline].groupby("case").held_out_log_likelihood.max())
    return scores.held_out_log_likelihood < floor.astype(float) - MARGIN / 2


def _recommendation(scores: pd.DataFrame) -> str:
    best = scores.iloc[0]
    score = f"{best.held_out_log_likelihood:.3f} nats a record"
    as_good, unsure, worse = (scores[scores.verdict == verdict] for verdict in (AS_GOOD, CANNOT_TELL, WORSE))
    if not best.converged:
        return "No method converged to a stable answer, so none can be recommended."
    if not np.isfinite(best.held_out_log_likelihood):
        return "Every method that converged calls some unseen record impossible, so none can be recommended."
    if scores.converged.sum() == 1:
        only = "was scored" if len(scores) == 1 else "converged"
        return f"Only {best.method} {only}, so there is nothing to compare it with. Its score is {score}."
    if (scores.baseline & (scores.verdict != WORSE) & scores.converged).any():
        return f"The data cannot tell the best method from {_GUESS}, so trust no ordering from any method."
    among = "" if scores.converged.all() else " of the methods that converged"
    if as_good.empty and unsure.empty:
        if np.isfinite((second := worse.iloc[0]).behind_best):
            score += f", which is {gap_text(second.behind_best, second.paired_standard_error)} ahead of {second.method}"
        return f"Use {best.method}: it predicts unseen records best{among}. Its score is {score}."
    text = f"{best.method} has the highest score{among} at predicting unseen records, {score}."
    if len(as_good):
        defaults = scores[scores.tied_with_best & scores.default].method
        choice = f"{defaults.iloc[0]}, the default" if len(defaults) else best.method
        text += f" These do as well, to within {MARGIN}: {first_few(as_good.method.tolist(), _MOST_RIVALS)}."
        text += f" Use any of them, such as {choice}."
    if len(unsure):
        listed = first_few(unsure.method.tolist(), _MOST_RIVALS)
        text += f" These score lower, but the data cannot tell whether they are really worse: {listed}."
    return text


def _warnings(scores: pd.DataFrame) -> Iterator[str]:
    if below := scores.method[_below_baseline(scores)].tolist():
        yield f"These score lower than {_GUESS}: {first_few(below, _MOST_NAMED)}."
    if shares := [
        f"{method} ({_percent(tiny)} of them" + (f", and {_percent(zero)} at exactly zero)" if zero else ")")
        for method, tiny, zero in scores[["method", "below_1e-12_share", "zero_probability_share"]].to_numpy()
        if tiny
    ]:
        listed = first_few(shares, _MOST_RIVALS)
        yield f"These call some unseen records almost impossible, with a probability below 1e-12: {listed}."


def advice(scores: pd.DataFrame) -> Iterator[str]:
    """Which method to use, and then any to distrust, from one dataset's rows of `held_out_scores`."""
    if scores.empty:
        yield "No method could be scored. That needs a method that takes the data, and two independent records."
        return
    yield _recommendation(scores)
    if warnings := " ".join(_warnings(scores)):
        yield warnings


def _studies(n: int) -> str:
    return f"{n:,} {'study' if n == 1 else 'studies'}"


def ranked_on(ranked: Ranking) -> str:
    """Such as "4 test sets", "12 test sets from 7 studies" or "10 draws of one synthetic dataset"."""
    group = "datasets" if ranked.group == ranking.ALL else ranked.group
    singular = group.replace("sets", "set", 1).replace("overlap ", "overlaps ")
    datasets = f"{ranked.n_cases:,} {group if ranked.n_cases > 1 else singular}"
    if ranked.unit == "draw":
        return f"{counted(ranked.n_datasets, 'draw')} of {datasets if ranked.n_cases > 1 else f'one {singular}'}"
    return datasets + (f" from {_studies(ranked.n_datasets)}" if ranked.n_datasets < ranked.n_cases else "")


def rank_tests(ranked: Ranking) -> str:
    """The tests behind a ranking, and what it leaves out."""
    text = ""
    if ranked.n_datasets > 1:
        text = f"Friedman's test that all the methods are equally good gives {p_text(ranked.friedman_p_value)}."
    if ranked.left_out:
        text += f" The ranking leaves out {ranked.left_out:,} more, where a method does not apply or none converged."
    if unranked := ranked.table.method[ranked.table.mean_rank.isna()].tolist():
        text += f" These were scored on too few datasets to be ranked: {first_few(unranked, _MOST_RIVALS)}."
    return text


def _how_sure(ranked: Ranking) -> str:
    if ranked.n_datasets < 2:
        return f"With only one {ranked.unit}, the ranking cannot be tested."
    if ranked.friedman_p_value >= statistics.LEVEL:
        return "That may be chance: these data cannot tell the methods apart."
    others = ranked.ranked.iloc[1:]
    if close := first_few(others.method[others.p_value >= statistics.LEVEL].tolist(), _MOST_RIVALS):
        return f"These data cannot tell it from {close}."
    return "These data tell it from every other."


def _default(results: Results) -> str | None:
    """The first label under which the default method ran."""
    runs = results.ok.drop_duplicates("method").itertuples()
    return next((run.method for run in runs if results.values[run.key]["fit"]["method"] == DEFAULT_METHOD), None)


def ranking_finding(ranked: Ranking, default: str | None = None) -> str:
    """Which method leads a ranking and how sure that is, and the place of the `default` if it is another."""
    opening = f"By {MEASURES[ranked.measure]} on {ranked_on(ranked)}"
    if ranked.leader is None:
        return f"{opening}, no method leads, because each has a run that did not converge."
    first, others = ranked.ranked.iloc[0], ranked.ranked.iloc[1:]
    text = f"{opening}, {ranked.leader} ranks first of {counted(len(ranked.ranked), 'method')}"
    tied, converged = np.isclose(others.mean_rank, first.mean_rank), others.not_converged == 0
    if level := others.method[tied & converged].tolist():
        text += f", level with {first_few(level, _MOST_RIVALS)}"
    text += f". {_how_sure(ranked)}"
    if np.isinf(first.mean_regret):
        text += " At least once it did not finish, or called an unseen record impossible."
    if ahead := others.method[(tied | (others.mean_rank < first.mean_rank)) & ~converged].tolist():
        text += f" These rank as high or higher, but did not always converge: {first_few(ahead, _MOST_RIVALS)}."
    if default in {*others.method} - {*level, *ahead}:
        place = ranked.ranked.set_index("method").mean_rank.rank(method="min")[default]
        text += f" The default, {default}, is in place {place:.0f}."
    return text


def _headline(results: Results, rankings: list[Ranking], measure: str) -> list[str]:
    """The first ranking by this measure. If a test set in it may not be unseen, also the leader without those."""
    by_group = {ranked.group: ranked for ranked in rankings if ranked.measure == measure}
    texts = [ranking_finding(ranked, _default(results)) for ranked in list(by_group.values())[:1]]
    if (unseen := by_group.get(ranking.UNSEEN_TEST_SETS)) and unseen.leader:
        texts[0] += f" Without the test sets that may share individuals with a design set, {unseen.leader} leads."
    return texts


def _how_often_best(scores: pd.DataFrame, noun: str) -> Iterator[str]:
    by_method = scores.assign(unsure=scores.verdict == CANNOT_TELL).groupby("method", sort=False)
    tally = by_method.agg(tied=("tied_with_best", "sum"), unsure=("unsure", "sum"), total=("case", "size"))
    parts = [
        f"{row.Index} on {row.tied} of {row.total}" + (f" (undecided on {row.unsure} more)" if row.unsure else "")
        for row in tally[tally.tied > 0].sort_values(["tied", "unsure"], ascending=False, kind="stable").itertuples()
    ]
    if parts:
        yield f"These predict the {noun}s best, or as well as the best: {first_few(parts, _MOST_RIVALS)}."


def _how_often_below_a_guess(scores: pd.DataFrame, noun: str) -> Iterator[str]:
    """Methods with the same count stand together, and the default first among them, so that it is always named."""
    rows = scores.assign(below=_below_baseline(scores)).sort_values("default", ascending=False, kind="stable")
    tally = rows.groupby("method", sort=False).below.agg(n="sum", total="size")
    tally = tally[tally.n > 0].sort_values("n", ascending=False, kind="stable")
    parts = [
        f"{first_few(alike.index.tolist(), _MOST_NAMED)} on {n} of {counted(total, noun)}"
        for (n, total), alike in tally.groupby(["n", "total"], sort=False)
    ]
    if parts:
        yield f"These score lower than {_GUESS}: {'; '.join(parts)}."


def _where_the_default_loses(results: Results, scores: pd.DataFrame, most: int) -> Iterator[str]:
    """On every kind of dataset, with the test sets first."""
    best = scores.drop_duplicates("case").set_index("case").method
    lost = scores[scores.default & (scores.verdict == WORSE)]
    for method, rows in list(lost.groupby("method", sort=False))[:1]:
        losses = [
            f"{results.title(row.case)}, by {gap_text(row.behind_best, row.paired_standard_error)} to {best[row.case]}"
            for row in sorted(rows.itertuples(), key=lambda row: results.role(row.case) != "test")
        ]
        share = f"{len(losses)} of {counted((scores.method == method).sum(), 'dataset')}"
        listed = first_few(losses, most, "; ")
        yield f"{method} predicts clearly worse than the best method on {share} (in nats a record): {listed}."


def prediction_tallies(results: Results, scores: pd.DataFrame) -> Iterator[str]:
    """Over several datasets, and from the test sets if there are any."""
    tests = scores[scores.case.map(results.role) == "test"]
    headline, noun = (tests, "test set") if len(tests) else (scores, "dataset")
    yield from _how_often_best(headline, noun)
    yield from _how_often_below_a_guess(headline, noun)
    if (n_studies := headline.case.map(results.study).nunique()) < headline.case.nunique():
        yield f"These {headline.case.nunique()} {noun}s are not independent: they come from {_studies(n_studies)}."
    yield from _where_the_default_loses(results, scores, _MOST_NAMED // 2)


def sample_size(scores: pd.DataFrame, noun: str) -> str:
    """Of one dataset's rows of `Observed.scores` or `next_events`."""
    return f"{counted(scores.n_scored.iloc[0], noun)} in {counted(scores.n_individuals.iloc[0], 'individual')}"


def order_rankings(observed: Observed, setting: str) -> list[Ranking]:
    return [ranked for ranked in observed.rankings if ranked.measure.endswith(f"({setting})")]


def headline_orders(results: Results, observed: Observed) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each setting's scores, on the test sets if there are any. The second is left out if no method could use it."""
    scores = observed.scores.assign(unconverged=~observed.scores.converged)
    tests = scores[scores.case.map(results.role) == "test"]
    for setting, rows in (tests if len(tests) else scores).groupby("setting", sort=False):
        if setting != WITH_ORDERS or rows.saw_orders[~rows.control].any():
            yield setting, rows


def against_the_floor(rivals: pd.DataFrame) -> str:
    """The methods whose 95% interval for their gain over the rule lies wholly on one side of zero."""

    def named(is_clear: pd.Series) -> str:
        tally = is_clear.groupby(rivals.method, sort=False).agg(n="sum", total="size").query("n > 0")
        tally = tally.sort_values("n", ascending=False, kind="stable")
        counts = [f"{method} on {n} of {total}" for method, n, total in tally.itertuples()]
        return first_few(counts if rivals.case.nunique() > 1 else tally.index.tolist(), _MOST_NAMED)

    better, worse = named((rivals.gain_lower > 0) & rivals.converged), named(rivals.gain_upper < 0)
    text = f"These beat {_RULE}: {better}." if better else f"No method that converged is shown to beat {_RULE}."
    text += f" These do worse than it: {worse}." if worse else ""
    return text + (" Each comparison is judged alone, by its 95% interval." if better or worse else "")


def _beats_the_rule(scores: pd.DataFrame) -> str:
    """From one method's scores."""
    better, worse = (scores.gain_lower > 0).sum(), (scores.gain_upper < 0).sum()
    if len(scores) == 1:
        verdict = "clearly beats" if better else "clearly loses to" if worse else "is not shown to beat"
        return f"It {verdict} that rule."
    return f"It clearly beats that rule on {better} of {len(scores)} datasets, and loses to it on {worse or 'none'}."


def _best_at_orders(results: Results, scores: pd.DataFrame, ranked: Ranking) -> str:
    """The converged method with the lowest log loss, beside the controls and the default on the same datasets."""
    means, scope = mean_scores(results, scores, ["log_loss", "share_right"])
    finished, right = means[np.isfinite(means.log_loss)], means.share_right
    rivals = finished.index[~finished.index.isin(CONTROLS) & ~finished.unconverged]
    if rivals.empty or not {*CONTROLS} <= {*finished.index}:
        return f"no method can be ranked on the orders observed in {scope}, since none always finished and converged."
    best, default = rivals[0], _default(results)
    leads = ranked.pairs[(ranked.pairs.method_a == best) & ranked.pairs.method_b.isin(rivals)]
    doubt = "" if (leads.p_value < statistics.LEVEL).sum() == len(rivals) - 1 else ", though its lead may be chance"
    text = (
        f"{best} scores best of {counted(len(rivals), 'converged method')} at predicting the orders observed in "
        f"{scope}{doubt}. It gets {right[best]:.0%} right, against {right[FLOOR]:.0%} for {_RULE}, and "
        f"{right[CEILING]:.0%} for counting the others' orders."
    )
    if scores.setting.iloc[0] == WITH_ORDERS:
        text += " Every method starts from those counts here."
    else:
        text += f" {_beats_the_rule(scores[scores.method == best])}"
    if default != best and default in finished.index:
        text += f" The default, {default}, gets {right[default]:.0%}."
    return text


def _observed_orders(results: Results, observed: Observed) -> Iterator[str]:
    for setting, scores in headline_orders(results, observed):
        for ranked in order_rankings(observed, setting)[:1]:
            yield f"{GIVEN[setting]}, {_best_at_orders(results, scores, ranked)}"


def _refuted_orders(results: Results, observed: Observed) -> Iterator[str]:
    """Given only final states, since otherwise a method is checked against its own input."""
    for setting, scores in list(headline_orders(results, observed))[:1]:
        supported = observed.supported[observed.supported.case.isin(scores.case)]
        by_method = supported[supported.setting == setting].groupby("method", sort=False)
        totals = by_method[["n_supported", "n_confirmed", "n_refuted"]].sum()
        parts = [
            f"confirm {confirmed} and refute {refuted} of the {n:,} that {method} supports"
            for method, n, confirmed, refuted in totals[totals.n_supported > 0].itertuples()
        ]
        if listed := first_few(parts, FEW, "; "):
            yield f"{GIVEN[setting]}, methods call some orders supported. The observations {listed}."


def main_interval(results: Results) -> str | None:
    """The prefix of the kind of interval that most methods have."""
    prefixes = [prefix for prefix in INTERVALS if f"{prefix}coverage" in results.ok]
    return max(prefixes, key=lambda p: results.ok.dropna(subset=f"{p}coverage").method.nunique(), default=None)


def coverage_by_method(results: Results, prefix: str) -> pd.DataFrame:
    """Datasets that share a seed may share a truth, so the error is taken over seeds."""
    groups = like_for_like(results, results.ok.dropna(subset=f"{prefix}coverage")).groupby("method", sort=False)
    table = groups.agg(
        width=(f"{prefix}interval_width", "mean"),
        n_seeds=("seed", "nunique"),
        unconverged=("unconverged", "any"),
        apart=("apart", "any"),
    )
    table[["value", "error"]] = [mean_and_error(runs, f"{prefix}coverage", "seed") for _, runs in groups]
    return table


def _coverage(results: Results) -> Iterator[str]:
    if (prefix := main_interval(results)) is None:
        return
    table = coverage_by_method(results, prefix)
    parts = [
        f"{row.value:.0%} for {row.Index}" + (" (not always converged)" if row.unconverged else "")
        for row in table[table.n_seeds >= LEAST_SEEDS].itertuples()
    ]
    if shares := first_few(parts, _MOST_RIVALS):
        yield f"Of the 95% intervals for the chance that {INTERVALS[prefix]}, this share held the truth: {shares}."


def _ratio_text(ratio: float) -> str:
    """1/170 is easier to read than 0.00588."""
    return f"1/{1 / ratio:,.0f}" if 0 < ratio < 0.1 else cell(ratio)


def time_ratios(results: Results) -> Iterator[str]:
    runs = timed_runs(results)
    if not 2 <= runs.method.nunique() <= FEW:
        return
    first, together = runs.method.iloc[0], ["case", "seed", "timing"]
    pairs = runs[runs.method != first].merge(
        runs[(runs.method == first) & ~runs.bound][[*together, "fit_seconds"]], on=together
    )
    for method, rows in pairs.assign(ratio=pairs.fit_seconds_x / pairs.fit_seconds_y).groupby("method", sort=False):
        ratios, bounds = rows.groupby("case").ratio.median(), rows.groupby("case").bound.any()
        if ratios.max() < _SIMILAR * ratios.min() and (ratios.min() >= 1 or ratios.max() <= 1):
            ratio = f"{'at least ' if bounds.any() else ''}{_ratio_text(ratios.median())}"
            over = f" (the median over {len(ratios):,} datasets)" if len(ratios) > 1 else ""
            yield f"{method} took {ratio} times as long as {first}{over}."
        else:
            least, most = (
                f"{'at least ' if bounds[case] else ''}{_ratio_text(ratios[case])} (on {results.title(case)})"
                for case in (ratios.idxmin(), ratios.idxmax())
            )
            yield f"{method} took from {least} to {most} times as long as {first}."


def agreement(results: Results) -> Iterator[str]:
    if len(results.methods) <= FEW and len(distances := distances_between_methods(results)):
        case, a, b = distances.idxmax()
        yield (
            f"The median ordering distance between two methods is {distances.median():.2f}. "
            f"The largest is {distances.max():.2f}, between {a} and {b} on {results.title(case)}."
        )


def _problems(results: Results) -> Iterator[str]:
    """The count of runs, with any metrics that failed and any runs that did not finish or converge."""
    for metric, rows in results.failed_scores.groupby("metric", sort=False):
        total = int((results.agreement.metric == metric).sum())
        share = "every comparison" if len(rows) == total else f"{len(rows):,} of {counted(total, 'comparison')}"
        yield f"The metric {metric} failed on {share}: {shorten(rows.note.iloc[0].partition(': ')[2], 200)}"
    counts = results.runs.status.value_counts()
    words = {"ok": "finished", "skipped": "skipped", "timeout": "timed out", "failed": "failed"}
    tally = ", ".join(f"{counts[status]:,} {word}" for status, word in words.items() if status in counts)
    yield f"{counted(len(results.runs), 'run')}: {tally}."
    if len(left_out := results.runs.method[results.runs.reason.str.startswith(LEFT_OUT, na=False)].unique()):
        yield f"{LEFT_OUT.capitalize()}: {', '.join(left_out)}. The same command with more time adds them."
    tallies = results.ok.groupby("method", sort=False).doubtful.agg(["sum", "size"])
    if shares := [f"{method} ({n} of {counted(total, 'run')})" for method, n, total in tallies.itertuples() if n]:
        yield f"These did not converge to a stable answer, so distrust them there: {first_few(shares, _MOST_RIVALS)}."


def _claims(claims: pd.DataFrame) -> Iterator[str]:
    """Those that the experiment added do not count for or against the study that it tests."""
    for added, rows in claims.groupby("added"):
        plural, counts = {"holds": "hold", "fails": "fail"}, rows.verdict.value_counts()
        tally = ", ".join(f"{n} {plural.get(verdict, verdict) if n > 1 else verdict}" for verdict, n in counts.items())
        yield f"Of {counted(len(rows), 'added check' if added else 'claim')}: {tally}."


def findings(
    results: Results,
    scores: pd.DataFrame,
    rankings: list[Ranking],
    claims: pd.DataFrame,
    observed: Observed | None,
    first: list[str],
) -> list[str]:
    """The few that matter most, from the question that matters most. A unit is explained in the first that uses it.

    A problem with the runs always has the last place.
    """
    one_dataset = len(results.cases) == 1 and results.manifest["folds"]
    prediction = list(advice(scores)) if one_dataset else _headline(results, rankings, HELD_OUT)
    lines = [
        *first,
        *_claims(claims),
        *(_observed_orders(results, observed) if observed else ()),
        *prediction[:1],
        *_headline(results, rankings, TO_THE_TRUTH),
        *(_refuted_orders(results, observed) if observed else ()),
        *prediction[1:],
        *_coverage(results),
        *(_where_the_default_loses(results, scores, _MOST_LOSSES) if len(results.cases) > 1 else ()),
        *filter(None, [" ".join(time_ratios(results))]),
        *agreement(results),
    ]
    problems = list(_problems(results))
    has_problems = len(problems) > 1 or ranking.did_not_finish(results.runs).any()
    lines = [*lines[: MOST_FINDINGS - bool(has_problems)], " ".join(problems)][:MOST_FINDINGS]
    for term, meaning in (("nats a record", NAT), ("median ordering distance", DISTANCE)):
        if uses := [place for place, line in enumerate(lines) if term in line]:
            lines[uses[0]] += f" {meaning}"
    return lines
