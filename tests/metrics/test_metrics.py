import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon
from scipy.stats import kendalltau

import enumeration as brute
import hyperbench
from hyperbench import Flow, Rates, Rules, Subject
from hyperbench import metrics as flux
from hyperbench.data.records import Snapshots
from hyperbench.experiment.results import Results
from hyperbench.experiment.store import Store
from hyperbench.metrics import score_all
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
    assert {name: row["value"] for name, row in found.items() if not row["note"]} == pytest.approx(expected)


def test_the_order_in_carriers_is_scored_only_where_there_are_carriers():
    """A path is 0 1 2 or, three times as often, 2 1 0. So 0 leads in all who lack 2, although it loses the race."""
    truth = Flow.from_paths([[0, 1, 2], [2, 1, 0]], [0.25, 0.75])
    records = Snapshots("ABC", np.array([[1, 1, 0], [0, 1, 1], [0, 0, 1]]))
    fit = Subject.of(Rates.uniform(3))
    fit.reported_order = np.array([[np.nan, 0.9, np.nan], [0.1, np.nan, 0.3], [np.nan, 0.7, np.nan]])
    (row,) = score_all(["carrier_order_distance"], fit, Subject.of(truth, records), True)
    assert row["value"] == pytest.approx((0.1 + 0.3) / 2)
    (row,) = score_all(["carrier_order_distance"], fit, Subject.of(truth, records.take(np.array([2]))), True)
    assert np.isnan(row["value"]) and row["note"] == "undefined: no record has two traits"


def test_an_experiment_measures_the_order_in_carriers(tmp_path):
    """On the path 1 2 3, every carrier has one order, and a fit with no preference is half a unit off."""
    datasets = [{"name": name, "n_traits": 3, "n_records": 200} for name in ("single", "random-pairwise")]
    methods = ["uniform", {"name": "pairwise", "draws": 20}]
    experiment = {"datasets": datasets, "methods": methods, "metrics": ["carrier_order_distance"], "show": []}
    hyperbench.run(experiment, tmp_path, jobs=1)
    results = Results(Store(tmp_path))
    errors = results.agreement.set_index(["dataset", "method_a"]).value
    assert errors["single", "uniform"] == pytest.approx(0.5) and errors["single", "pairwise"] < 0.05
    run = results.ok.set_index(["dataset", "method"]).loc["random-pairwise", "pairwise"]
    assert run.carrier_order_coverage == 1 and 0.05 < run.carrier_order_interval_width < 0.7
    assert "Orders in carriers" in (tmp_path / "report.md").read_text()


def structure(fit, truth):
    fit = fit if isinstance(fit, Subject) else Subject.of(fit)
    names = ["theta_error", "influence_precision", "influence_recall", "graph_precision", "graph_recall"]
    return [row["value"] for row in score_all(names, fit, Subject.of(truth), True)]


def test_influences_worked_out_by_hand():
    true, fitted = np.zeros((2, 4, 4))
    true[0, 1], true[1, 2], true[2, 3], true[3, 0] = 2, -2, 1, 3
    fitted[0, 1], fitted[1, 2], fitted[2, 3] = 1, 2, 0.2  # found, of the wrong sign, too weak; the last is missed
    # A lone difference d in a row of three leaves 2 d² / 3 once the row's mean is taken off.
    error = np.sqrt(2 / 3 * (1 + 4**2 + 0.8**2 + 3**2) / 16)
    assert structure(Rates(fitted), Rates(true)) == pytest.approx([error, 1 / 2, 1 / 4, np.nan, np.nan], nan_ok=True)
    assert structure(Rates.uniform(4), Rates(true))[1:3] == pytest.approx([np.nan, 0], nan_ok=True)


@pytest.mark.parametrize("n_traits", [4, 5, 7])
def test_models_with_the_same_dynamics_have_the_same_structure(n_traits):
    truth = hyperbench.simulate("random-pairwise", n_traits=n_traits).truth
    shifts = np.random.default_rng(0).normal(0, 5, (n_traits, 1))
    same = Rates(truth.theta + np.where(np.eye(n_traits), 7, shifts))
    assert same.dense_flux() == pytest.approx(truth.dense_flux())
    assert structure(same, truth)[:3] == pytest.approx([0, 1, 1])


def test_a_methods_graph_is_compared_with_the_true_dag():
    needs = np.zeros((4, 4), bool)
    needs[1, 0] = needs[2, 1] = needs[3, 1] = needs[3, 0] = True  # the last is implied
    truth = Rates(np.zeros((4, 4)), Rules.from_needs(needs))
    # A root edge, a true one, an implied one, a reversed one, and an inhibition.
    graph = [(-1, 0, 1.0), (0, 1, 1.0), (0, 2, 1.0), (3, 1, 1.0), (1, 2, -1.0)]
    fit = Subject(truth.ordering(), truth.precedence(), None, graph=graph)
    assert structure(fit, truth) == pytest.approx([np.nan] * 3 + [2 / 3, 1 / 3], nan_ok=True)
    assert structure(truth, truth)[3:] == [1, 1]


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
