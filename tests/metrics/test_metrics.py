import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon
from scipy.stats import kendalltau

import enumeration as brute
import hyperbench
from hyperbench import Flow, Rates, Subject
from hyperbench.metrics import flux
from hyperbench.metrics.scoring import score_all
from hyperbench.plugins.registry import metrics


def scores(fit, truth):
    return {row["metric"]: row for row in score_all(metrics.installed(), Subject.of(fit), Subject.of(truth), True)}


def test_values_worked_out_by_hand():
    found = scores(Flow.from_paths([[0, 1, 2], [1, 0, 2]], [0.75, 0.25]), Flow.from_paths([[0, 1, 2]], [1]))
    expected = {
        "ordering_distance": 0.5 / 3,
        "ordering_max_difference": 0.25,
        "rank_agreement": 1,
        "precedence_distance": 0.25 / 3,
        "edge_distance": 0.5 / 3,
        "spurious_flux": 0.5 / 3,
        "next_step_distance": jensenshannon([0.75, 0.25], [1, 0], 2) / 3,
    }
    assert {name: row["value"] for name, row in found.items()} == pytest.approx(expected)


def test_against_their_definitions():
    rng = np.random.default_rng(0)
    fit, truth = brute.random_table(5, rng), hyperbench.simulate("random-dag").truth
    found, ours, theirs = scores(fit, truth), fit.dense_flux(), truth.dense_flux()
    assert found["edge_distance"]["value"] == pytest.approx(np.abs(ours - theirs).sum() / 10)
    assert found["spurious_flux"]["value"] == pytest.approx(ours[theirs == 0].sum() / 5)
    means = [each.ordering().values @ np.arange(5) for each in (fit, truth)]
    assert found["rank_agreement"]["value"] == pytest.approx(kendalltau(*means).statistic)


def test_rank_agreement_says_when_it_is_undefined():
    truth = hyperbench.simulate("double").truth
    row = scores(truth, truth)["rank_agreement"]
    assert np.isnan(row["value"]) and "undefined" in row["note"]


def test_sampled_measures_are_within_their_error(monkeypatch):
    fit, truth = (
        Rates(np.random.default_rng(0).normal(size=(7, 7))),
        hyperbench.simulate("random-dag", n_traits=7).truth,
    )
    exact = scores(fit, truth)
    monkeypatch.setattr(flux, "DENSE", 0)
    for name in ("edge_distance", "spurious_flux", "next_step_distance"):
        row = scores(fit, truth)[name]
        assert 0 < abs(row["value"] - exact[name]["value"]) < 4 * row["error"]


def test_no_measure_needs_the_whole_cube():
    double, single = (hyperbench.simulate(name, n_traits=100).truth for name in ("double", "single"))
    found = scores(double, single)
    assert [found[name]["value"] for name in ("ordering_distance", "edge_distance", "spurious_flux")] == pytest.approx(
        [0.5] * 3, abs=0.09
    )
