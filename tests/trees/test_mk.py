import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm

import dense_trees as dense
import hyperbench
from hyperbench import Refusal, tables
from hyperbench.data.records import tree_records
from hyperbench.prediction import forecast
from support import ROOT

FITS = ROOT / "tests/inputs/fits"


def simulated(n_traits=3, n_records=150, **settings):
    settings = {"kind": "tree", "loss_rate": 0.5, "strength": 1} | settings
    return hyperbench.simulate("random-pairwise", seed=1000, n_traits=n_traits, n_records=n_records, **settings)


def with_tree(records, **changes):
    return tree_records(replace(records.tree, **changes), records.traits)


@pytest.fixture(scope="module")
def fit():
    return hyperbench.fit(simulated().records, draws=40)


def test_it_recovers_a_truth_with_losses_and_errors():
    records, truth = simulated(4, 3000, false_negative=0.05)
    fit = hyperbench.fit(records, "mk")
    rates = tables.rates(fit)
    assert fit.summary["converged"]
    assert np.abs(fit.matrices["ordering"] - truth.ordering().values).sum() / 8 < 0.08
    assert rates.loss_rate.mean() == pytest.approx(0.5, rel=0.25)
    assert rates.false_negative_rate.mean() == pytest.approx(0.05, abs=0.02)
    assert ((rates.loss_lower < 0.5) & (rates.loss_upper > 0.5)).sum() >= 3


@pytest.mark.parametrize("kind", ["tree", "series"])
def test_the_routes_agree(kind):
    records = simulated(kind=kind, sampling="clock", n_records=300 if kind == "tree" else 100).records
    exact, sampled = (hyperbench.fit(records, "mk", route=route) for route in ("exact", "sampled"))
    assert sampled.summary["converged"] and sampled.summary["route"] == "sampled"
    assert np.abs(exact.matrices["ordering"] - sampled.matrices["ordering"]).sum() / 6 < 0.04
    assert sampled.summary["mean_sd"] == pytest.approx(exact.summary["mean_sd"], rel=0.3)


def test_sampled_chains_give_identical_columns_no_order():
    tree = simulated(2, 60).records.tree
    records = tree_records(replace(tree, tip_states=tree.tip_states.repeat(2, axis=1)), "ABCD")
    fit = hyperbench.fit(records, "mk", route="sampled", max_iterations=900, draws=100, jobs=2)
    lower, upper, twins = (
        fit.matrices["precedence_lower"],
        fit.matrices["precedence_upper"],
        ([0, 1, 2, 3], [1, 0, 3, 2]),
    )
    assert fit.precedence.values[twins] == pytest.approx(0.5, abs=0.06) and lower[twins].max() < 0.5
    assert ((lower <= fit.precedence.values) & (fit.precedence.values <= upper)).all()
    assert tables.ancestors(fit).probability.between(0, 1).all() and len(tables.rates(fit)) == 4


@pytest.mark.parametrize("unit", [1e-8, 3e6])
def test_the_unit_of_length_changes_only_the_unit_of_the_rates(fit, unit):
    other = hyperbench.fit(with_tree(fit.records, lengths=fit.records.tree.lengths * unit), draws=40)
    assert other.matrices["ordering"] == pytest.approx(fit.matrices["ordering"], abs=1e-4)
    for name in ("gain_rate", "loss_rate"):
        assert unit * tables.rates(other)[name].values == pytest.approx(tables.rates(fit)[name].values, rel=1e-3)


def test_one_event_supports_no_order():
    fit = hyperbench.fit(FITS / "no-loss.csv", tree=FITS / "clone.nwk")
    assert not tables.orders(fit).supported.any() and fit.matrices["sd"].min() > 0.05


@pytest.mark.usefixtures("blank_figures")
def test_one_loss_in_a_clone_is_not_29_gains(cli, tmp_path):
    data = [FITS / "one-loss.csv", "--tree", FITS / "clone.nwk", "--out", tmp_path / "fit"]
    assert cli("fit", *data).status == 0
    orders, rates, ancestors = (
        pd.read_csv(tmp_path / "fit" / f"{n}.csv") for n in ("precedence", "rates", "ancestors")
    )
    assert 0.35 < orders.set_index(["before", "after"]).probability["ESBL", "KPC"] < 0.65
    gains = rates.set_index("trait").expected_gains
    assert gains["KPC"] < gains["ESBL"] + 1 < 3
    assert "Over 90% of the tips have gyrA, ESBL, KPC." in (tmp_path / "fit/report.md").read_text()
    assert ancestors.query("first_tip == 'o0' and last_tip == 'o29'").probability.min() > 0.99
    assert (tmp_path / "fit/figures/ancestors.png").exists()
    said = cli("predict", tmp_path / "fit", "gyrA", "--time", "1", "--json")
    assert set(json.loads(said.out)["within_interval"]) == {"ESBL", "KPC"}
    assert "within a time of 1" in cli("predict", tmp_path / "fit", "gyrA", "--time", "1").out
    assert cli("fit", *data, "--method", "hyperhmm").status == 0
    assert "| KPC | 29 | 29 |" in (tmp_path / "fit/report.md").read_text()
    assert "no rates in time" in cli("predict", tmp_path / "fit", "gyrA", "--time", "1").err


@pytest.mark.parametrize("method", [None, "mk"])
def test_a_series_with_a_loss_needs_no_option(method):
    fit = hyperbench.fit(FITS / "series-with-loss.csv", method, id="patient", time="day")
    assert fit.summary["converged"] and tables.rates(fit).expected_losses[1] > 0.8
    assert "--losses" in fit.records.describe()


def test_stated_error_rates_explain_a_loss_in_a_series():
    fit = hyperbench.fit(FITS / "series-with-loss.csv", id="patient", time="day", false_negative=0.05, draws=0)
    assert "fitted_by" not in fit.summary and fit.summary["converged"]


def test_dates_count_in_days(tmp_path):
    (tmp_path / "visits.csv").write_text("patient,date,A,B\np,2024-01-01,1,0\np,2024-02-01,0,1\n")
    records = hyperbench.read(tmp_path / "visits.csv", id="patient", time="date")
    assert np.diff(records.times) == [31] and "counted in days" in records.describe()


def test_a_method_that_cannot_lose_a_trait_names_the_visit():
    for method, settings in (("hyperhmm", {}), ("mk", {"reversible": False, "estimate_errors": False})):
        with pytest.raises(Refusal, match=r"line 4.*KPC is lost"):
            hyperbench.fit(FITS / "series-with-loss.csv", method, id="patient", time="day", **settings)


@pytest.mark.parametrize("route", ["exact", "sampled", "weighed"])
@pytest.mark.parametrize("case", ["no length between tips", "no lengths", "no memory", "outgroup", "one tip"])
def test_awkward_trees_are_fitted(case, route):
    rng, records = np.random.default_rng(0), simulated(n_records=30).records
    tree = records.tree
    lengths = tree.lengths.copy()
    lengths[tree.tips[-1:] if case == "outgroup" else tree.tips] = 500 if case == "outgroup" else 0
    records = {
        "no lengths": with_tree(records, lengths=None),
        "no memory": with_tree(records, tip_states=rng.integers(2, size=(30, 3))),
        "one tip": dense.on_tree([-1, 0], np.array([[1, 0, 0]]), np.ones(2)),
    }.get(case) or with_tree(records, lengths=lengths, tip_states=rng.integers(2, size=(30, 3)))
    limit = {"max_iterations": 20} if route == "sampled" else {}
    settings = {"method": "auto"} if route == "weighed" else {"method": "mk", "route": route}
    fit = hyperbench.fit(records, estimate_errors=False, draws=10, **settings, **limit)
    assert fit.summary["converged"] == (route != "sampled") and np.isfinite(fit.summary["log_likelihood"])


def test_a_root_that_has_a_trait_is_no_gain_and_an_unknown_tip_follows_its_relatives(fit):
    states = fit.records.tree.tip_states.copy()
    states[:, 0] = 1
    states[::10, 0] = -1
    lengths = fit.records.tree.lengths.copy()
    lengths[: fit.records.tree.tips[1] + 1] = 0  # two tips are at the root, so no early gain can stand in for it
    other = hyperbench.fit(with_tree(fit.records, tip_states=states, lengths=lengths), draws=0)
    assert tables.ancestors(other).probability[0] > 0.9 and tables.rates(other).expected_gains[0] < 1
    assert len(unknown := tables.unknown_values(other)) and unknown.probability.min() > 0.95


def test_losses_are_reported_in_the_datas_own_coding(fit):
    other = hyperbench.fit(replace(fit.records, losses=True), draws=0)
    assert tables.rates(other).loss_rate.values == pytest.approx(tables.rates(fit).gain_rate.values)
    assert tables.ancestors(other).probability.values == pytest.approx(1 - tables.ancestors(fit).probability.values)


def test_the_default_passes_on_its_settings_and_several_trees(fit, tmp_path):
    records = replace(fit.records, other_trees=(with_tree(fit.records, lengths=fit.records.tree.lengths * 2),))
    found = hyperbench.fit(records, false_negative=0.1, constraints="2 needs 1", bootstrap=3)
    found.save(tmp_path / "fit.npz")
    again = hyperbench.load(tmp_path / "fit.npz")
    assert again.summary["uncertainty"] == "bootstrap and trees" and len(again.replicates) == 6
    assert again.precedence.values[0, 1] == pytest.approx(1)
    assert tables.rates(again).false_negative_rate.values == pytest.approx(0.1)


@pytest.mark.parametrize("route", ["exact", "sampled"])
def test_records_that_the_constraints_rule_out_are_refused(route):
    records = dense.on_tree([-1, 0, 0, 0], np.array([[0, 1], [0, 0], [0, 0]]), np.ones(4))
    with pytest.raises(Refusal, match="impossible"):
        hyperbench.fit(records, "mk", route=route, constraints="T1 needs T0", reversible=False, estimate_errors=False)


def test_the_default_takes_more_traits_than_a_word_holds():
    states = np.random.default_rng(0).random((30, 70)) < 0.03
    records = dense.on_tree(simulated(n_records=30).records.tree.parents, states)
    fit = hyperbench.fit(records, max_iterations=6, draws=2)
    assert fit.summary["route"] == "sampled" and not fit.summary["converged"]
    assert tables.ancestors(fit).probability.between(0, 1).all()


@pytest.mark.parametrize("exact", [True, False])
def test_predictions_in_time_equal_matrix_exponentials(fit, exact, monkeypatch):
    if not exact:
        monkeypatch.setattr(forecast, "EXACT_TRAITS", 0)
    fit = hyperbench.fit(fit.records, "mk", draws=0)
    found = hyperbench.predict(fit, "100", time=0.7)
    theta, losses, close = fit.dynamics.theta, fit.dynamics.observation.loss_rates, 1e-6 if exact else 0.01
    present = expm(0.7 * dense.generator(theta, losses))[1] @ dense.cube(3)
    assert list(found["present"].values()) == pytest.approx(present, abs=close)
    for j in (1, 2):
        lacking = np.flatnonzero(dense.cube(3)[:, j] == 0)
        never = expm(0.7 * dense.generator(theta, losses)[np.ix_(lacking, lacking)])[1].sum()
        assert found["within"][fit.traits[j]] == pytest.approx(1 - never, abs=close)


@pytest.mark.parametrize("time", [0, -1, np.nan, 1e12])
def test_a_senseless_time_is_refused(fit, time):
    with pytest.raises(Refusal, match="Give"):
        hyperbench.predict(fit, "100", time=time)
