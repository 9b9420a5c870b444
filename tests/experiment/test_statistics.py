"""Rankings and verdicts, on numbers that are written down here."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from hyperbench.experiment import statistics
from hyperbench.experiment.ranking import Outcomes, judge, rank
from hyperbench.experiment.task import coverage
from hyperbench.report.experiment_findings import gap_text, ranking_finding
from hyperbench.report.figures.curves import alike


def ranked(unconverged=(), **losses):
    table = pd.DataFrame(losses, dtype=float)
    flags = pd.DataFrame(False, table.index, table.columns)
    for place in unconverged:
        flags.loc[place] = True
    return rank(Outcomes(table, flags, np.isinf(table)))


def test_a_ranking_worked_out_by_hand():
    found = ranked(b=[2, 5, 1, 9], a=[1, 4, 2, 6], c=[3, 5, 4, 8])
    table = found.table.set_index("method")
    assert table.mean_rank.to_dict() == {"a": 1.25, "b": 2.125, "c": 2.625} and found.leader == "a"
    assert table.mean_regret.to_dict() == {"a": 0.25, "b": 1.25, "c": 2} and table.first_places.tolist() == [3, 1, 0]
    assert (table.lower["c"], table.upper["c"]) == pytest.approx(
        stats.ttest_1samp([2, 1, 3, 2], 0).confidence_interval()
    )
    assert found.friedman_p_value == pytest.approx(stats.friedmanchisquare([2, 5, 1, 9], [1, 4, 2, 6], [3, 5, 4, 8])[1])
    assert "cannot tell the methods apart" in ranking_finding(found)


def test_nemenyis_test_has_the_published_critical_values():
    """Table 5a of Demšar 2006."""
    for k, q in {2: 1.960, 4: 2.569, 10: 3.164}.items():
        critical = q * np.sqrt(k * (k + 1) / (6 * 14))
        assert statistics.critical_difference(14, k) == pytest.approx(critical, rel=1e-3)
        assert statistics.nemenyi(np.array([critical, 0]), 14, k) == pytest.approx([0.05, 1], abs=1e-3)


def test_equal_methods_are_seldom_told_apart():
    ranks = stats.rankdata(np.random.default_rng(0).random((1000, 12, 6)), axis=2)
    assert 0.025 < np.mean([statistics.friedman(each) < 0.05 for each in ranks]) < 0.07
    assert 0.025 < np.mean(np.ptp(ranks.mean(axis=1), axis=1) > statistics.critical_difference(12, 6)) < 0.07


def test_holms_correction():
    assert statistics.holm(np.array([0.01, 0.04, 0.03, 0.005])) == pytest.approx([0.03, 0.06, 0.06, 0.02])


def test_a_run_that_did_not_converge_wins_nothing():
    found = ranked([(i, "fast") for i in range(3)], fast=[0, 0, 0], a=[1, 3, 2], b=[2, 1, 3], c=[3, 2, 1.5])
    table = found.table.set_index("method")
    assert (table.mean_rank["fast"], table.first_places["fast"], table.mean_regret["fast"]) == (2, 0, 0)
    assert found.leader == table.index[0] == "a" and "did not always converge: fast" in ranking_finding(found)
    assert ranked([(0, "a"), (0, "b")], a=[1], b=[2]) is None


def test_a_leader_does_not_hide_a_tie_with_a_method_that_did_not_converge():
    found = ranked([(0, "close")], close=[0, 0], far=[1, 1])
    assert found.table.mean_rank.tolist() == [1.5, 1.5] and found.leader == "far"
    assert "as high or higher, but did not always converge: close." in ranking_finding(found)


def test_a_failure_comes_last_and_a_skip_does_not():
    nan = np.nan
    found = ranked(a=[1, np.inf, 1, 1], b=[2, 2, 2, nan], c=[3, 3, 3, 3], rare=[nan, nan, nan, 0])
    table = found.table.set_index("method")
    assert (found.n_datasets, found.left_out) == (3, 1)
    assert table.mean_rank.tolist() == pytest.approx([5 / 3, 5 / 3, 8 / 3, nan], nan_ok=True)
    assert table.mean_regret["a"] == np.inf and table.note["rare"] == "not ranked: scored on 1 of 4"


def verdicts(*rows):
    behind, errors, converged = map(np.array, zip((0, 0, True), *rows, strict=True))
    p_values = np.array([statistics.p_value(*each, 1000) for each in zip(behind, errors, strict=True)])
    return judge(behind, behind + 2 * errors, p_values, converged)[1:]


def test_cannot_tell_is_not_a_tie():
    rows = [(-0.5, 0.01, False), (1e-5, 1e-7, True), (0.1, 0.01, True), (0.9, 0.6, True), (np.inf, np.nan, True)]
    assert verdicts(*rows) == ["not converged", "as good", "worse", "cannot tell", "worse"]


def test_no_method_ties_while_a_better_one_does_not():
    assert verdicts((0.002, 0.05, True), (0.004, 0.001, True)) == ["cannot tell", "cannot tell"]


def test_no_gap_is_rounded_to_nothing():
    gaps = [(1e-5, 1e-6), (0.5, 1e-5), (0.0277, 0.0521), (1e-5, 0.01), (np.inf, np.nan)]
    assert [gap_text(*each) for each in gaps] == ["under 0.001", "0.500 ± 0.001", "0.028 ± 0.052", "0 ± 0.010", "inf"]


def test_bars_join_the_longest_runs_within_the_critical_difference():
    assert alike(np.array([1, 1.5, 2.2, 2.4, 5]), 1) == [(0, 1), (1, 3)]


def test_coverage_counts_only_what_is_open():
    bounds = {"precedence_lower": np.array([0.1, 0.1, 0.5]), "precedence_upper": np.array([0.3, 0.5, 0.6])}
    assert coverage(np.array([0.2, 0.6, 1.0]), bounds, "precedence_") == pytest.approx(
        {"precedence_coverage": 0.5, "precedence_interval_width": 0.3}
    )
