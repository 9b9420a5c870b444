"""Small seeded versions of tests/benchmarks/test_default.py, and the default's settings."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import expit

import hyperbench
from hyperbench import Context, Refusal, parallel, tables
from hyperbench.data.noise import Noise
from hyperbench.data.records import tree_records
from hyperbench.experiment.task import order_coverage
from hyperbench.inference.cross_validation import cross_validate, experiment_folds
from hyperbench.likelihood import exact
from hyperbench.likelihood.base import RateFamily
from hyperbench.likelihood.exact import ExactLikelihood
from hyperbench.plugins.registry import methods
from hyperbench.results import intervals
from support import INPUTS, ordering, slow, snapshots


def coverage(fit, truth):
    true = truth.ordering().values
    return ((fit.matrices["lower"] <= true) & (true <= fit.matrices["upper"]))[np.abs(true - 0.5) < 0.49].mean()


@pytest.mark.parametrize(("sampling", "n_truths"), [("step", 4), slow("clock", 20)])
def test_its_intervals_hold_the_truth_on_many_records(sampling, n_truths):
    truths = {"n_traits": 6, "base_rates": "even", "base_spread": 2, "sampling": sampling}
    data = [hyperbench.simulate("random-pairwise", n_records=20_000, seed=seed, **truths) for seed in range(n_truths)]
    fits = [hyperbench.fit(records, draws=100) for records, _ in data]
    assert np.mean([coverage(fit, truth) for fit, (_, truth) in zip(fits, data, strict=True)]) > 0.85
    of_orders = [order_coverage(truth, fit) for fit, (_, truth) in zip(fits[:4], data, strict=False)]
    assert np.mean([values["carrier_order_coverage"] for values in of_orders]) > 0.9
    assert np.mean([fit.matrices["upper"] - fit.matrices["lower"] for fit in fits]) < 0.15
    assert all(fit.summary["converged"] and fit.summary["method"] == "auto" for fit in fits)


def test_the_number_of_threads_changes_no_result(monkeypatch):
    monkeypatch.setattr(exact, "_LEAST_SHARED_COST", 0)
    monkeypatch.setattr(intervals, "_FEWEST_SHARED_TRAITS", 0)
    monkeypatch.setattr(intervals, "_EXACT_TRAITS", 0)
    records, results = hyperbench.simulate("random-pairwise", n_traits=5, n_records=200, seed=1).records, []
    for jobs in (1, 3):
        fit = hyperbench.fit(records, draws=40, jobs=jobs)
        with parallel.sharing(jobs):
            results.append((fit.matrices, {name: table.to_csv() for name, table in tables.written(fit).items()}))
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("departing", [None, [[0, 0], [1, 0]], [[1, 0]]])
def test_a_free_start_changes_only_the_share_of_records_with_no_trait(departing):
    """The base rates are 1 and 2, A triples the rate of B, and the first state is left four times as slowly."""
    family = RateFamily("clock", departing=departing and np.array(departing, bool), free_start=True)
    likelihood = ExactLikelihood(snapshots("00", "10", "01", "11"), family)
    x = np.zeros(likelihood.size)
    x[likelihood.thetas], x[likelihood.first_wait] = np.log([1, 3, 1, 2]), np.log(4)
    expected = np.array([4 / 7, 1 / 7 / 7, 2 / 7 / 2, 1 / 7 * 6 / 7 + 2 / 7 / 2])
    assert np.exp(likelihood.record_log_likelihoods(x)) == pytest.approx(expected)
    model = likelihood.model(x)
    by_count = np.exp(model.observation.log_count_probabilities(model, 2, exact=True)[0])
    assert by_count == pytest.approx([expected[0], expected[1:3].sum(), expected[3]])


def test_a_free_start_has_the_gradient_of_its_likelihood():
    family = RateFamily("clock", Noise(0.05, 0.1), free_start=True)
    likelihood = ExactLikelihood(snapshots("000", "100", "0?0", "110", "111"), family)
    x, weights = np.random.default_rng(0).normal(size=likelihood.size), likelihood.weights()
    assert likelihood.evaluate(x, weights).gradient.copy() == pytest.approx(
        approx_fprime(x, lambda x: likelihood.value(x, weights)), abs=1e-5
    )


def test_leaving_out_the_records_with_no_trait_changes_no_order():
    records = hyperbench.simulate("random-pairwise", n_traits=4, n_records=1000, sampling="clock", seed=1000).records
    patients = records.subset(records.states.any(axis=1))
    whole, selected = (
        hyperbench.fit(cohort, sampling="clock", penalty=1, draws=0).dynamics.order_in_carriers(patients).values
        for cohort in (records, patients)
    )
    assert records.n_records - patients.n_records > 100 and np.nanmax(np.abs(whole - selected)) < 0.04


def test_draws_match_a_posterior_by_quadrature():
    """With two traits, P(1 first) = expit(θ11 - θ22), and that difference has a normal prior of variance 2 · 5²."""
    d = np.linspace(-8, 8, 4001)
    weights = np.exp(-(d**2) / 100) * expit(d) ** 30 * expit(-d) ** 12
    expected = expit(d[np.searchsorted(weights.cumsum() / weights.sum(), [0.025, 0.975])])
    row = tables.precedence_pairs(hyperbench.fit(snapshots(*["10"] * 30, *["01"] * 12), "pairwise", draws=4000)).iloc[1]
    assert [row.lower, row.upper] == pytest.approx(expected, abs=0.015) and row.supported


@pytest.mark.parametrize("name", ["auto", "pairwise", "mhn", "omhn"])
def test_precedences_influences_and_predictions_carry_intervals(name):
    fit = hyperbench.fit(hyperbench.simulate("random-pairwise", n_traits=4, n_records=300).records, name)
    for table, column in (
        (tables.orders(fit).query("before != after"), "probability"),
        (tables.influence(fit), "log_rate"),
    ):
        assert (table.lower < table.upper).all() and table[column].between(table.lower, table.upper).mean() > 0.9
    assert all(low < high for low, high in hyperbench.predict(fit, "1000")["interval"].values())


def test_with_no_order_few_pairs_are_supported():
    shares = [
        tables.orders(hyperbench.fit(np.random.default_rng(seed).random((200, 5)) < 0.4, draws=100)).supported.sum()
        / 10
        for seed in range(8)
    ]
    assert np.mean(shares) <= 0.05


def test_it_leaves_the_pairwise_model_where_the_data_demand():
    records = hyperbench.simulate("random-higher-order", n_traits=5, n_records=2000, kind="pairs").records
    fold = experiment_folds(records, 2, 0)
    auto, pairwise = (cross_validate(methods.create(name), records, fold, 0)[0].mean() for name in ("auto", "pairwise"))
    assert auto > pairwise + 0.05


def test_on_logic_it_is_nearly_as_good_as_the_free_hypercube():
    training, unseen = (hyperbench.simulate("logic", n_records=2000, seed=seed).records for seed in (0, 1))
    auto, free = (
        hyperbench.score(hyperbench.fit(training, name), unseen).log_likelihood.mean() for name in ("auto", "hyperhmm")
    )
    assert auto > free - 0.02


@pytest.mark.parametrize("sampling", ["step", "clock"])
def test_the_way_of_sampling_can_be_given(sampling):
    assert hyperbench.fit(INPUTS / "clean.csv", sampling=sampling, draws=0).diagnostics.sampling_weights == {
        sampling: 1
    }


def test_pairs_are_not_on_a_clock():
    with pytest.raises(Refusal, match="for snapshots"):
        hyperbench.fit(INPUTS / "pairs.txt", sampling="clock")


@pytest.mark.parametrize("kind", ["snapshots", "pairs", "series"])
def test_it_takes_gaps_errors_constraints_and_a_bootstrap(kind):
    records, truth = hyperbench.simulate("single", n_traits=4, n_records=200, kind=kind, missing=0.1, noise=0.03)
    fit = hyperbench.fit(records, false_positive=0.03, false_negative=0.03, constraints="2 needs 1", bootstrap=7)
    assert np.abs(ordering(fit) - truth.ordering().values).max() < 0.15
    assert (fit.summary["uncertainty"], len(fit.replicates)) == ("approximate posterior", 7)
    assert fit.precedence.values[1, 0] == fit.matrices["precedence_upper"][1, 0] == 0


def test_it_estimates_error_rates():
    records, _ = hyperbench.simulate("single", n_traits=5, n_records=4000, false_positive=0.03, false_negative=0.1)
    summary = hyperbench.fit(records, estimate_errors=True, draws=0).summary
    assert (summary["false_positive"], summary["false_negative"]) == pytest.approx((0.03, 0.1), abs=0.025)


@pytest.mark.parametrize("copies", [1, 300])
def test_identical_columns_are_not_ordered(copies):
    records = hyperbench.read(INPUTS / "identical-columns.csv")
    fit = hyperbench.fit(records.take(np.arange(records.n_records).repeat(copies)))
    orders = tables.orders(fit).set_index(["before", "after"])
    assert orders.probability["A", "B"] == pytest.approx(0.5, abs=0.01)
    assert not orders.supported["A", "B"] and not orders.supported["B", "A"]


def test_identical_columns_are_not_ordered_on_a_tree():
    tree = hyperbench.simulate("random-pairwise", seed=1000, kind="tree", n_traits=2, n_records=200).records.tree
    fit = hyperbench.fit(tree_records(replace(tree, tip_states=tree.tip_states[:, [0, 0, 0, 1]]), "ABCD"), draws=40)
    twins = ([0, 0, 1], [1, 2, 2])
    assert fit.summary["route"] == "exact" and fit.precedence.values[twins] == pytest.approx(0.5, abs=0.02)
    assert (fit.matrices["precedence_lower"][twins] < 0.5).all() and (
        fit.matrices["precedence_upper"][twins] > 0.5
    ).all()
    assert len(tables.rates(fit)) == 4


def test_the_order_of_rows_and_columns_changes_nothing():
    records, order = hyperbench.simulate("random-pairwise", n_records=80, sampling="clock").records, [3, 0, 4, 2, 1]
    moved = replace(records, states=records.states[::-1, order])
    plain, other = (methods.create("auto").fit(each, Context(intervals=False)) for each in (records, moved))
    assert other.dynamics.ordering().values == pytest.approx(plain.dynamics.ordering().values[order], abs=2e-3)


def test_sparse_wide_data_get_intervals_too():
    states = np.random.default_rng(0).random((60, 40)) < 0.03
    states[:40, 39] = True
    fit = hyperbench.fit(states, draws=40, folds=2)
    assert fit.summary["converged"] and fit.matrices["lower"][39, 0] > 0.2 > fit.matrices["upper"][:39, 0].max()


@pytest.fixture(scope="module")
def by_kind():
    small = {"n_traits": 3, "n_records": 40, "seed": 1000}
    return {
        "snapshots": hyperbench.simulate("random-pairwise", **small).records,
        "pairs": hyperbench.simulate("random-pairwise", kind="pairs", **small).records,
        "series": hyperbench.simulate("random-pairwise", kind="series", **small).records,
        "tree": hyperbench.simulate("random-pairwise", kind="tree", loss_rate=0.5, **small).records,
        "losses": hyperbench.read(INPUTS / "fits/series-with-loss.csv", id="patient", time="day"),
    }


@pytest.mark.parametrize(
    ("kinds", "settings"),
    [
        ("tree losses", {"strength": 10}),
        ("tree losses", {"folds": 3}),
        ("tree losses", {"sampling": "step"}),
        ("tree losses", {"max_edges": 1000}),
        ("tree losses", {"penalty": 1e6}),
        ("pairs series tree losses", {"sampling": "clock"}),
        ("snapshots pairs series", {"strength": 10, "likelihood": "sampled"}),
        ("snapshots pairs", {"reversible": True}),
        ("snapshots tree", {"bootstrap": 5, "draws": 50}),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused_by_name(by_kind, kinds, settings):
    for kind in kinds.split():
        with pytest.raises(Refusal, match=next(iter(settings))):
            hyperbench.fit(by_kind[kind], **settings)


def test_on_a_tree_every_other_setting_reaches_mk(by_kind):
    shared = {
        "false_positive": 0.01,
        "false_negative": 0.02,
        "estimate_errors": True,
        "constraints": ("2 needs 1",),
        "max_iterations": 7,
        "reversible": False,
        "bootstrap": 3,
        "draws": 0,
        "clock": "relaxed",
        "root_state": "empty",
        "chosen_tips": False,
    }
    auto = methods.create("auto", shared | {"likelihood": "sampled", "penalty": 4})
    assert auto.for_records(by_kind["tree"]).model_dump() == shared | {"route": "sampled", "influence_scale": 0.5}
    refused = {"sampling", "strength", "folds", "max_edges"}
    assert set(auto.model_dump()) == {*shared, "likelihood", "penalty", *refused}


def test_reversible_decides_whether_traits_are_lost(by_kind):
    assert (tables.rates(hyperbench.fit(by_kind["tree"], reversible=False, draws=0)).loss_rate == 0).all()
    assert (tables.rates(hyperbench.fit(by_kind["series"], reversible=True, draws=0)).loss_rate > 0).all()
    assert "fitted_by" not in hyperbench.fit(by_kind["series"], reversible=False, draws=0).summary


@pytest.mark.parametrize(
    ("name", "kind", "source"),
    [
        ("auto", "snapshots", "approximate posterior"),
        ("auto", "tree", "bootstrap"),
        ("pairwise", "snapshots", "bootstrap"),
        ("mhn", "snapshots", "bootstrap"),
    ],
)
def test_only_refitted_resamples_are_called_a_bootstrap(by_kind, name, kind, source):
    fit = hyperbench.fit(by_kind[kind], name, bootstrap=3)
    assert (fit.summary["uncertainty"], len(fit.replicates)) == (source, 3)
    assert (fit.diagnostics.unconverged_resamples is not None) == (source == "bootstrap")
