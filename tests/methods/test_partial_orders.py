"""What each method makes of records that show an order."""

import numpy as np
import pytest

import hyperbench
from hyperbench import PartialOrders, tables
from hyperbench.inference.cross_validation import cross_validate
from hyperbench.plugins.registry import methods


@pytest.fixture(scope="module")
def records():
    """Everybody has A and B, and nobody C, so only the orders say that A is first in 60 of the 80 that show one."""
    orders = np.c_[np.arange(80), np.repeat([[0, 1], [1, 0]], [60, 20], axis=0)]
    return PartialOrders(("A", "B", "C"), np.tile([1, 1, 0], (100, 1)), orders)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("auto", {"sampling": "step"}),
        ("auto", {"sampling": "clock"}),
        ("auto", {"likelihood": "sampled", "penalty": 1}),
        ("auto", {"false_positive": 0.001, "false_negative": 0.001}),
        ("pairwise", {}),
        ("independent", {}),
        ("hyperhmm", {"bootstrap": 3}),
        ("hyperhmm", {"prune": "aic", "starts": 2}),
        ("hyperhmm-smooth", {}),
    ],
)
def test_the_orders_are_fitted(records, name, settings):
    fit = hyperbench.fit(records, name, **settings)
    assert fit.precedence.values[0, 1] == pytest.approx(0.75, abs=0.03)
    assert fit.summary["converged"] and fit.summary["caveat"] is None and fit.diagnostics.optimality_gap is None


def test_viterbi_training_gives_the_unordered_records_the_commoner_order(records):
    assert hyperbench.fit(records, "hyperhmm-viterbi").precedence.values[0, 1] == pytest.approx(0.8)


def test_the_defaults_interval_is_about_the_binomials(records):
    row = tables.orders(hyperbench.fit(records)).set_index(["before", "after"]).loc["A", "B"]
    assert row.supported and (row.lower, row.upper) == pytest.approx((0.645, 0.832), abs=0.04)  # Wilson's, for 60 of 80


@pytest.mark.parametrize("name", ["mhn", "omhn", "cbn", "oncotree", "capri", "hyperhmm-chain"])
@pytest.mark.parametrize("kind", ["partial orders", "series"])
def test_a_method_for_snapshots_uses_the_final_states_and_says_so(records, name, kind):
    if kind == "series":
        records = hyperbench.simulate("random-pairwise", n_traits=3, n_records=100, kind="series").records
    fit, final = (hyperbench.fit(data, name) for data in (records, records.without_order()))
    assert fit.precedence.values == pytest.approx(final.precedence.values)
    assert "final state" in fit.summary["caveat"] and final.summary["caveat"] is None


@pytest.mark.parametrize("settings", [{}, {"false_positive": 0.2}])
def test_a_held_out_score_is_that_of_the_final_state_so_errors_cannot_excuse_an_order(records, settings):
    """All have A and B, in either order. So that state is all but certain, unless C is recorded by error."""
    method, final = methods.create("pairwise", settings), records.without_order()
    fit = hyperbench.fit(records, method)
    assert hyperbench.score(fit, records).equals(hyperbench.score(fit, final))
    scores = cross_validate(method, records, np.arange(100) % 2, 0).scores
    assert np.exp(scores) == pytest.approx(1 - settings.get("false_positive", 0), abs=0.03)


def test_a_program_gets_the_final_states_of_what_it_does_not_accept(records):
    series = hyperbench.simulate("random-pairwise", kind="series").records
    assert [methods.create("program").usable(data).kind for data in (records, series)] == ["snapshots"] * 2
    assert methods.create("program", {"accepts": ["snapshots", "series"]}).usable(series) is series
