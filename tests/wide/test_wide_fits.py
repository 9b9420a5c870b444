"""Fits and scores where the exact sum is too dear."""

import re

import numpy as np
import pytest

import hyperbench
from hyperbench import ByStep, Context, Noise, OnClock, Rates, Records, tables
from hyperbench.arrays import pack
from hyperbench.data.records import PartialOrders
from hyperbench.errors import TooLarge
from hyperbench.models.rates import DepartingRates
from hyperbench.observation import base
from hyperbench.plugins.registry import methods
from support import INPUTS, ordering, slow

HEAVY = INPUTS / "fits" / "one-heavy-record.csv"
BLOCKS = INPUTS / "fits" / "identical-blocks.csv"
SPOILT = {"missing": 0.1, "false_negative": 0.05}


def distance(a, b):
    return np.abs(ordering(a) - ordering(b)).sum(axis=0).mean() / 2


@pytest.mark.parametrize(
    ("method", "data", "settings"),
    [
        ("pairwise", SPOILT, {"penalty": 3, "false_negative": 0.05}),
        slow("pairwise", {"kind": "series", "missing": 0.1}, {"penalty": 3}),
        slow(
            "pairwise", SPOILT, {"penalty": 3, "estimate_errors": True, "constraints": "2 needs 1; start -> 1, 3, 4, 5"}
        ),
        ("independent", {"kind": "pairs"}, {}),
        slow("mhn", {"sampling": "clock", "seed": 1}, {"penalty": 0.01}),  # the lasso has several minima at seed 0
        slow("omhn", {"sampling": "clock", "seed": 1}, {"penalty": 0.01}),
        (
            "auto",
            {"sampling": "clock", **SPOILT},
            {"sampling": "clock", "penalty": 3, "false_negative": 0.05},
        ),
    ],
)
def test_sampled_and_exact_fits_agree(method, data, settings):
    records = hyperbench.simulate("random-pairwise", n_traits=6, n_records=500, **data).records
    no_departures = {"strength": 1e6} if method == "auto" else {}
    exact = hyperbench.fit(records, method, likelihood="exact", **settings, **no_departures)
    sampled = hyperbench.fit(records, method, likelihood="sampled", **settings)
    assert sampled.summary["converged"] and sampled.summary["sampled_records"] == 500
    assert distance(exact, sampled) < 0.02
    if "sd" in exact.matrices:
        assert sampled.matrices["sd"].mean() == pytest.approx(exact.matrices["sd"].mean(), rel=0.4)


def test_one_heavy_record_is_sampled_and_the_rest_are_summed():
    fit = hyperbench.fit(HEAVY, draws=20)
    assert fit.summary["converged"] and fit.summary["sampled_records"] == 1
    assert not tables.orders(fit).supported.mean() > 0.2


def test_a_seed_reproduces_a_fit_and_a_short_one_is_not_converged():
    records = hyperbench.simulate("random-pairwise", n_traits=20, n_records=60, missing=0.02).records
    a, b, c = (
        hyperbench.fit(each, "pairwise", penalty=3, max_iterations=12, draws=4, seed=seed)
        for each, seed in ((records, 1), (records.take(np.arange(60)[::-1]), 1), (records, 2))
    )
    assert (ordering(a) == ordering(b)).all() and (ordering(a) != ordering(c)).any()
    assert not a.summary["converged"] and a.summary["stop_reason"].startswith("max_iterations")


def assert_estimates_lie_in_their_intervals(fit):
    matrices = fit.matrices
    estimates = {"precedence_": fit.precedence.values, "": matrices["ordering"], "influence_": matrices["influence"]}
    for name, estimate in estimates.items():
        assert ((matrices[f"{name}lower"] <= estimate) & (estimate <= matrices[f"{name}upper"])).all(), name


def within_blocks(size):
    return (np.kron(np.eye(2), np.ones((size, size))) - np.eye(2 * size)).astype(bool)


@pytest.mark.parametrize(
    ("method", "penalty"), [("auto", 1), slow("pairwise", 0.1), ("mhn", 0.001), slow("omhn", 0.001)]
)
def test_identical_columns_have_no_order(method, penalty):
    settings = {"sampling": "step"} if method == "auto" else {}
    fit = hyperbench.fit(BLOCKS, method, likelihood="sampled", penalty=penalty, max_iterations=400, **settings)
    assert fit.precedence.values[within_blocks(10)] == pytest.approx(0.5, abs=0.05)
    assert fit.matrices["precedence_lower"][within_blocks(10)].max() < 0.5
    assert fit.matrices["precedence_lower"][:10, 10:].min() > 0.5
    assert_estimates_lie_in_their_intervals(fit)


@pytest.mark.slow
def test_intervals_span_the_modes_of_nearly_identical_columns():
    """Each column differs from the rest of its block in one record, so no symmetry can be used."""
    states = np.repeat([[0, 0], [1, 0], [1, 1]], [50, 100, 100], axis=0).repeat(6, axis=1)
    states[150 + np.arange(12), np.arange(12)] = 0
    records = Records(tuple("abcdefghijkl"), states)
    fit = hyperbench.fit(records, "pairwise", likelihood="sampled", penalty=0.1)
    assert not fit.summary["converged"] and fit.summary["r_hat"] > 1.2
    assert fit.matrices["precedence_lower"][within_blocks(6)].max() < 0.5
    assert_estimates_lie_in_their_intervals(fit)


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("pairwise", {"penalty": 1}),
        ("hypertraps", {}),
        slow("hypertraps", {"kernel": "gaussian", "sigma": 1, "paths": 4}),
    ],
)
def test_observed_orders_order_identical_columns(method, settings):
    """Every record has both traits, and in 15 of the 20 the first came first."""
    orders = np.array([[record, record >= 15, record < 15] for record in range(20)])
    records = PartialOrders(("A", "B"), np.ones((20, 2), np.int8), orders)
    method = methods.create(method, {"likelihood": "sampled", "max_iterations": 400, **settings})
    assert method.fit(records, Context()).dynamics.precedence().values[0, 1] == pytest.approx(0.75, abs=0.06)


@pytest.mark.parametrize(("method", "settings"), [("pairwise", {"penalty": 3}), slow("auto", {})])
def test_threads_do_not_change_a_fit(method, settings):
    one, two = (hyperbench.fit(HEAVY, method, max_iterations=60, draws=8, jobs=n, **settings) for n in (1, 2))
    assert all((one.matrices[name] == two.matrices[name]).all() for name in one.matrices)


@pytest.mark.slow
def test_a_wide_fit_with_gaps_finds_the_order_and_the_unknown_values():
    given = {"n_traits": 24, "n_records": 300, "influences_per_trait": 2, "base_spread": 1.5}
    (records, truth), whole = (hyperbench.simulate("random-pairwise", missing=share, **given) for share in (0.1, 0))
    fit, true = hyperbench.fit(records, draws=40), np.triu(truth.precedence().values)
    cells = true > 0
    assert fit.summary["converged"] and np.abs(fit.precedence.values - true)[cells].mean() < 0.06
    assert ((fit.matrices["precedence_lower"] <= true) & (true <= fit.matrices["precedence_upper"]))[cells].mean() > 0.8
    hidden, chances = whole.records.states[records.states < 0], tables.unknown_values(fit).probability
    assert np.mean((chances - hidden) ** 2) < 0.6 * hidden.var()


@pytest.mark.parametrize("observation", [ByStep(), ByStep(Noise(0.02, 0.05)), OnClock(), OnClock(Noise(0.02, 0.05))])
def test_sampled_scores_match_exact_ones_and_keep_their_order(observation, monkeypatch):
    records, truth = hyperbench.simulate("random-pairwise", n_traits=10, n_records=400, missing=0.05)
    chains = [Rates(share * truth.theta) for share in (1, 0.7, 0)]
    chains.append(
        DepartingRates(chains[0], pack(np.tri(3, 10, -1, bool)), np.random.default_rng(0).normal(size=(3, 10)))
    )
    chains = [each.observed(observation) for each in chains]
    exact = np.array([each.scores(records).values for each in chains])
    for name in ("_EXACT_COST", "_OTHER_KINDS_HIDDEN_COST", "_LIGHT_COST"):
        monkeypatch.setattr(base, name, 0)
    values, errors = map(np.array, zip(*(each.scores(records) for each in chains), strict=True))
    assert errors[0] > 0 and errors.max() / 400 < 0.025
    assert (np.abs((values - exact).sum(axis=1)) <= 4 * errors + 1e-6).all()
    leads = exact[:, None] - exact
    ranked = leads.mean(axis=2) > leads.std(axis=2) / 400**0.5  # by one paired standard error
    assert ranked.sum() >= 3 and ((values[:, None] - values).mean(axis=2)[ranked] > 0).all()


def test_simulated_counts_on_a_clock_match_summed_ones_far_into_the_tail():
    chain = Rates(np.random.default_rng(0).normal(size=(10, 10)) - 4 * np.eye(10))
    exact, simulated = (OnClock().log_count_probabilities(chain, 10, each) for each in (True, False))
    assert exact.min() < -8 and simulated.mean(axis=0) == pytest.approx(exact[0], abs=0.2)


@pytest.mark.parametrize("settings", [{}, {"false_positive": 0.01}])
def test_a_refusal_names_the_heavy_record_and_only_what_works(settings):
    states = np.tri(45, dtype=np.int8)[[0, 1, 41, 2]]
    states[2, 44] = -1
    records = Records(tuple(f"t{j}" for j in range(45)), states, labels=np.array(list("abcd")))
    with pytest.raises(TooLarge, match=r"The heaviest is record 3 \(c\), with 43 traits, 1 of them unknown") as refusal:
        hyperbench.fit(records, "hyperhmm-smooth", **settings)
    offered = re.search(r"can take the records: (.*)\.", str(refusal.value))[1].split(", ")
    assert offered == ["auto", "hypertraps", "independent", "pairwise"]
    for name in offered[1:3]:
        assert hyperbench.fit(records, name, max_iterations=4, **settings).summary["likelihood"] == "sampled"


def test_work_past_the_limit_is_refused_at_once():
    records = Records(tuple(f"t{j}" for j in range(2000)), np.tri(2000, dtype=np.int8)[np.arange(12_000) % 2000])
    with pytest.raises(TooLarge, match=r"one pass over its records' paths.*limit of 10 s.*2000 traits"):
        hyperbench.fit(records, "independent")
