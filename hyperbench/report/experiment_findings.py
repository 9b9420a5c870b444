"""What an experiment found, in sentences. `findings` gives those that open its report. Nothing here draws."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from hyperbench.experiment import ranking, statistics
from hyperbench.experiment.observed import CEILING, CONTROLS, FLOOR, Observed
from hyperbench.experiment.order_scores import FINAL_STATES, WITH_ORDERS
from hyperbench.experiment.ranking import AS_GOOD, CANNOT_TELL, HELD_OUT, MARGIN, TO_THE_TRUTH, WORSE, Ranking
from hyperbench.experiment.results import Results
from hyperbench.experiment.task import LEFT_OUT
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
MEASURES = {HELD_OUT: "prediction of unseen records", TO_THE_TRUTH: "ordering distance to the truth"}
# The prefix of each kind of interval's columns in runs.csv, and what it is an interval for.
INTERVALS = {
    "": "a trait comes at a given step",
    "carrier_order_": "one trait came before another in the records that have both",
    "precedence_": "one trait is ahead of another on a whole path",
}
LEAST_SEEDS = 5  # for coverage to be drawn, or be a finding
_GUESS = "a guess that all orders are equally likely"
_FEW = 4  # with more methods than this, sentences summarise and do not list
_MOST_RIVALS, _MOST_NAMED = 6, 24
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


def coverage_text(mean: float, error: float) -> str:
    return f"{mean:.0%}" + (f" ± {error:.0%}" if error >= 0.005 else "")


def _percent(share: float) -> str:
    """Some is not rounded to none."""
    return f"{share:.0%}" if share > 0.005 else "under 1%"


def mean_and_error(rows: pd.DataFrame, column: str, unit: str = "data") -> tuple[float, float]:
    """Rows with the same `unit` are averaged first, so seeds that repeat one draw of the data add no sample size."""
    means = rows.dropna(subset=column).groupby(unit)[column].mean().to_numpy(float)
    return float(means.mean()), statistics.error_of_mean(means)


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
        text += f" These do as well, to within {MARGIN}: {', '.join(as_good.method)}."
        text += f" Use any of them, such as {choice}."
    if len(unsure):
        gaps = map("{} (by {})".format, unsure.method, map(gap_text, unsure.behind_best, unsure.paired_standard_error))
        text += f" These score lower, but the data cannot tell whether they are really worse: {', '.join(gaps)}."
    return text


def advice(scores: pd.DataFrame) -> Iterator[str]:
    """Which method to use and which to distrust, from one dataset's rows of `held_out_scores`."""
    if scores.empty:
        yield "No method could be scored. That needs a method that takes the data, and two independent records."
        return
    yield _recommendation(scores)
    if below := scores.method[_below_baseline(scores)].tolist():
        yield f"These score lower than {_GUESS}: {', '.join(below)}."
    if shares := [
        f"{method} ({_percent(tiny)} of them" + (f", and {_percent(zero)} at exactly zero)" if zero else ")")
        for method, tiny, zero in scores[["method", "below_1e-12_share", "zero_probability_share"]].to_numpy()
        if tiny
    ]:
        yield f"These call some unseen records almost impossible, with a probability below 1e-12: {', '.join(shares)}."
    if unconverged := scores.method[~scores.converged].tolist():
        yield f"These did not always converge to a stable answer, and are not recommended: {', '.join(unconverged)}."


def _singular(group: str) -> str:
    """One member of a ranking's group, such as "test set"."""
    return "dataset" if group == ranking.ALL else group.replace("sets", "set", 1)


def ranked_on(ranked: Ranking) -> str:
    """Such as "12 test sets", "10 draws of one synthetic dataset" or "4 studies (design sets)"."""
    singular, plural = _singular(ranked.group), "datasets" if ranked.group == ranking.ALL else ranked.group
    if ranked.unit == "study":
        return f"{ranked.n_datasets:,} {'studies' if ranked.n_datasets > 1 else 'study'} ({ranked.group})"
    if ranked.unit == "draw":
        return f"{counted(ranked.n_datasets, 'draw')} of one {singular}"
    return f"{ranked.n_datasets:,} {plural if ranked.n_datasets > 1 else singular}"


def rank_tests(ranked: Ranking) -> str:
    if ranked.n_datasets < 2:
        return "With only one dataset, the ranking cannot be tested."
    friedman, others = f"(Friedman's test, {p_text(ranked.friedman_p_value)})", ranked.ranked.iloc[1:]
    if ranked.friedman_p_value >= statistics.LEVEL:
        return f"These data cannot tell the methods apart {friedman}."
    close = first_few(others.method[others.p_value >= statistics.LEVEL].tolist(), _MOST_RIVALS)
    verdict = "but these data cannot tell" if close else "and these data tell"
    return f"The methods differ {friedman}, {verdict} {ranked.leader} from {close or 'every other'} (Nemenyi's test)."


def ranking_finding(ranked: Ranking) -> str:
    """Which method leads a ranking, by how much, and how sure that is."""
    opening = f"By {MEASURES[ranked.measure]} on {ranked_on(ranked)}"
    if ranked.leader is None:
        return f"{opening}, no method leads, because each has a run that did not converge."
    first, others = ranked.ranked.iloc[0], ranked.ranked.iloc[1:]
    text = f"{opening}, {ranked.leader} ranks first of {counted(len(ranked.ranked), 'method')}"
    if level := others.method[np.isclose(others.mean_rank, first.mean_rank) & (others.not_converged == 0)].tolist():
        text += f", level with {first_few(level, _MOST_RIVALS)}"
    mean_rank = interval_text(first.mean_rank, first.rank_lower, first.rank_upper, 1, "95% interval ")
    text += f". Its mean rank is {mean_rank}."
    if np.isinf(first.mean_regret):
        text += " At least once it did not finish, or called an unseen record impossible."
    elif first.mean_regret > 0:
        regret = interval_text(first.mean_regret, first.lower, first.upper)
        unit = " nats a record" if ranked.measure == HELD_OUT else ""
        text += f" On average it is {regret}{unit} behind the best method for each {ranked.unit}."
    if ahead := others.method[others.mean_rank < first.mean_rank].tolist():
        text += f" These have a better mean rank, but did not always converge: {first_few(ahead, _MOST_RIVALS)}."
    text += f" {rank_tests(ranked)}"
    if ranked.left_out:
        text += f" The ranking leaves out {counted(ranked.left_out, ranked.unit)} where a method does not apply"
        text += " or none converged."
    return text


def _rankings(rankings: list[Ranking], measure: str) -> Iterator[str]:
    """The first by this measure and, where they are a part of the whole, the design sets' and the synthetic ones'."""
    for place, ranked in enumerate(ranked for ranked in rankings if ranked.measure == measure):
        if place == 0 or (ranked.group in (ranking.DESIGN_SETS, ranking.SYNTHETIC) and ranked.n_datasets > 1):
            yield ranking_finding(ranked)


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


def _where_the_default_loses(results: Results, scores: pd.DataFrame) -> Iterator[str]:
    """On every kind of dataset, with the test sets first."""
    best = scores.drop_duplicates("case").set_index("case").method
    lost = scores[scores.default & (scores.verdict == WORSE)]
    for method, rows in list(lost.groupby("method", sort=False))[:1]:
        losses = [
            f"{results.title(row.case)}, by {gap_text(row.behind_best, row.paired_standard_error)} to {best[row.case]}"
            for row in sorted(rows.itertuples(), key=lambda row: results.role(row.case) != "test")
        ]
        yield f"{method} loses at prediction on these datasets (in nats a record): {first_few(losses, 12, '; ')}."


def _prediction(results: Results, scores: pd.DataFrame, rankings: list[Ranking]) -> Iterator[str]:
    if len(results.cases) == 1:
        yield from advice(scores) if results.manifest["folds"] else ()
        return
    yield from _rankings(rankings, HELD_OUT)
    if len(scores):
        tests = scores[scores.case.map(results.role) == "test"]
        headline, noun = (tests, "test set") if len(tests) else (scores, "dataset")
        yield from _how_often_best(headline, noun)
        yield from _how_often_below_a_guess(headline, noun)
        yield from _where_the_default_loses(results, scores)


def sample_size(scores: pd.DataFrame, noun: str) -> str:
    """Of one dataset's rows of `Observed.scores` or `next_events`."""
    return f"{counted(scores.n_scored.iloc[0], noun)} in {counted(scores.n_individuals.iloc[0], 'individual')}"


def order_rankings(observed: Observed, setting: str) -> list[Ranking]:
    return [ranked for ranked in observed.rankings if ranked.measure.endswith(f"({setting})")]


def _against_the_floor(rivals: pd.DataFrame) -> str:
    """The methods whose 95% interval for their gain over the rule lies wholly on one side of zero."""

    def named(is_clear: pd.Series) -> str:
        tally = is_clear.groupby(rivals.method, sort=False).agg(n="sum", total="size").query("n > 0")
        tally = tally.sort_values("n", ascending=False, kind="stable")
        counts = [f"{method} on {n} of {total}" for method, n, total in tally.itertuples()]
        return first_few(counts if rivals.case.nunique() > 1 else tally.index.tolist(), _MOST_NAMED)

    better, worse = named((rivals.gain_lower > 0) & rivals.converged), named(rivals.gain_upper < 0)
    rule = "the rule that the commoner trait came first"
    text = f"these beat {rule}: {better}." if better else f"no method that converged is shown to beat {rule}."
    text += f" These do worse than it: {worse}." if worse else ""
    return text + (" Each comparison is judged alone, by its 95% interval." if better or worse else "")


def _best_at_orders(scores: pd.DataFrame, ranked: Ranking, where: str) -> str:
    """The converged method that ranks highest, beside the controls on the same datasets."""
    rivals = ranked.ranked[~ranked.ranked.method.isin(CONTROLS) & (ranked.ranked.not_converged == 0)]
    if (best := next((name for name in rivals.method if name in {*scores.method}), None)) is None:
        return f"no method can be ranked on the orders observed in {where}, since none always finished and converged."
    leads = ranked.pairs[(ranked.pairs.method_a == best) & ranked.pairs.method_b.isin(rivals.method)]
    is_clear = (leads.p_value < statistics.LEVEL).sum() == len(rivals) - 1
    shared = scores[scores.case.isin(scores.case[scores.method == best])]
    right, loss = (shared.groupby("method")[column].mean() for column in ("share_right", "log_loss"))
    average = "On average it" if scores.case.nunique() > 1 else "It"
    if shared.case.nunique() < scores.case.nunique():
        average = f"On average over the {shared.case.nunique()} where it applies, it"
    return (
        f"{best} ranks highest of {counted(len(rivals), 'converged method')} at predicting the orders observed in "
        f"{where}{'' if is_clear else ', though its lead may be chance'}. {average} gets {right[best]:.0%} right, with "
        f"a log loss of {loss[best]:.3f}. Saying that the commoner trait came first gets {right[FLOOR]:.0%} "
        f"({loss[FLOOR]:.3f}), and counting the other individuals' orders gets {right[CEILING]:.0%} "
        f"({loss[CEILING]:.3f})."
    )


def _observed_orders(results: Results, observed: Observed) -> Iterator[str]:
    """From the test sets if there are any. The second setting is left out if no method could use it."""
    tests = [case for case in observed.scores.case.unique() if results.role(case) == "test"]
    cases = tests or observed.scores.case.unique().tolist()
    for setting, scores in observed.scores[observed.scores.case.isin(cases)].groupby("setting", sort=False):
        rivals = scores[~scores.control]
        saw_orders = rivals.groupby("method", sort=False).saw_orders.any()
        if setting == WITH_ORDERS and not saw_orders.any():
            continue
        for ranked in order_rankings(observed, setting)[:1]:
            where = counted(len(cases), _singular(ranked.group)) if len(results.cases) > 1 else "these data"
            yield f"{GIVEN[setting]}, {_best_at_orders(scores, ranked, where)}"
        blind = first_few(saw_orders.index[~saw_orders].tolist(), _MOST_NAMED) if setting == WITH_ORDERS else ""
        blind = f" These cannot use the orders, and saw only final states: {blind}." if blind else ""
        yield f"{GIVEN[setting]}, {_against_the_floor(rivals)}{blind}"
        supported = observed.supported[observed.supported.case.isin(cases) & (observed.supported.setting == setting)]
        totals = supported.groupby("method", sort=False)[["n_supported", "n_confirmed", "n_refuted"]].sum()
        parts = [
            f"confirm {confirmed} and refute {refuted} of the {n:,} that {method} supports"
            for method, n, confirmed, refuted in totals[totals.n_supported > 0].itertuples()
        ]
        if listed := first_few(parts, _MOST_NAMED, "; "):
            yield f"{GIVEN[setting]}, methods call some orders supported. The observations {listed}."


def _coverage(results: Results) -> Iterator[str]:
    """Datasets that share a seed may share a truth, so the error is taken over seeds."""
    for prefix, event in INTERVALS.items():
        if (column := f"{prefix}coverage") not in results.ok:
            continue
        parts = [
            f"{coverage_text(*mean_and_error(runs, column, 'seed'))} of the time for {method}"
            + (" (which did not always converge)" if runs.unconverged.any() else "")
            for method, runs in results.ok.dropna(subset=column).groupby("method", sort=False)
            if runs.seed.nunique() >= LEAST_SEEDS
        ]
        if shares := first_few(parts, _MOST_NAMED):
            yield f"The 95% intervals for the probability that {event} held the true value {shares}."


def _speed(results: Results) -> Iterator[str]:
    runs = timed_runs(results)
    if not 2 <= runs.method.nunique() <= _FEW:
        return
    first, together = runs.method.iloc[0], ["case", "seed", "timing"]
    pairs = runs[runs.method != first].merge(
        runs[(runs.method == first) & ~runs.bound][[*together, "fit_seconds"]], on=together
    )
    for method, rows in pairs.assign(ratio=pairs.fit_seconds_x / pairs.fit_seconds_y).groupby("method", sort=False):
        ratios, bounds = rows.groupby("case").ratio.median(), rows.groupby("case").bound.any()
        if ratios.max() < _SIMILAR * ratios.min() and (ratios.min() >= 1 or ratios.max() <= 1):
            ratio = f"{'at least ' if bounds.any() else ''}{cell(ratios.median())}"
            over = f" (the median over {len(ratios):,} datasets)" if len(ratios) > 1 else ""
            yield f"{method} took {ratio} times as long as {first}{over}."
        else:
            least, most = (
                f"{'at least ' if bounds[case] else ''}{cell(ratios[case])} (on {results.title(case)})"
                for case in (ratios.idxmin(), ratios.idxmax())
            )
            yield f"{method} took from {least} to {most} times as long as {first}."


def _agreement(results: Results) -> Iterator[str]:
    if len(results.methods) <= _FEW and len(distances := distances_between_methods(results)):
        case, a, b = distances.idxmax()
        yield (
            f"The median ordering distance between two methods is {distances.median():.2f}. "
            f"The largest is {distances.max():.2f}, between {a} and {b} on {results.title(case)}."
        )


def _problems(results: Results) -> Iterator[str]:
    """Metrics that failed, and runs that did not finish or converge."""
    for metric, rows in results.failed_scores.groupby("metric", sort=False):
        total = int((results.agreement.metric == metric).sum())
        share = "every comparison" if len(rows) == total else f"{len(rows):,} of {counted(total, 'comparison')}"
        yield f"The metric {metric} failed on {share}: {rows.note.iloc[0].partition(': ')[2]:.200}"
    counts = results.runs.status.value_counts()
    words = {"ok": "finished", "skipped": "skipped", "timeout": "timed out", "failed": "failed"}
    tally = ", ".join(f"{counts[status]:,} {word}" for status, word in words.items() if status in counts)
    yield f"{counted(len(results.runs), 'run')}: {tally}."
    if len(left_out := results.runs.method[results.runs.reason.str.startswith(LEFT_OUT, na=False)].unique()):
        yield f"{LEFT_OUT.capitalize()}: {', '.join(left_out)}. The same command with more time adds them."
    unconverged = results.ok[results.ok.unconverged]
    for method, runs in list(unconverged.groupby("method", sort=False))[:_FEW]:
        share = f"{len(runs)} of {counted((results.ok.method == method).sum(), 'run')}"
        titles = first_few([results.title(case) for case in runs.case.unique()], 8, "; ")
        yield f"{method} did not converge to a stable answer in {share}, on: {titles}."
    if others := unconverged.method.unique()[_FEW:].tolist():
        yield f"These also have a run that did not converge: {first_few(others, _MOST_NAMED)}."


def _claims(claims: pd.DataFrame) -> Iterator[str]:
    """Those that the experiment added do not count for or against the study that it tests."""
    for added, rows in claims.groupby("added"):
        plural, counts = {"holds": "hold", "fails": "fail"}, rows.verdict.value_counts()
        tally = ", ".join(f"{n} {plural.get(verdict, verdict) if n > 1 else verdict}" for verdict, n in counts.items())
        yield f"Of {counted(len(rows), 'added check' if added else 'claim')}: {tally}."


def findings(
    results: Results, scores: pd.DataFrame, rankings: list[Ranking], claims: pd.DataFrame, observed: Observed | None
) -> list[str]:
    """The sentences that open an experiment's report. A unit is explained in the first that uses it."""
    lines = [
        *_claims(claims),
        *(_observed_orders(results, observed) if observed else ()),
        *_prediction(results, scores, rankings),
        *_coverage(results),
        *_speed(results),
        *_rankings(rankings, TO_THE_TRUTH),
        *_agreement(results),
        *_problems(results),
    ]
    for term, meaning in (("nats a record", NAT), ("ordering distance", DISTANCE), ("log loss", LOG_LOSS)):
        if uses := [place for place, line in enumerate(lines) if term in line]:
            lines[uses[0]] += f" {meaning}"
    return lines
