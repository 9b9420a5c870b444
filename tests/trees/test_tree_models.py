"""The default's weighing of tree models, mk's starts and roots, and constant traits."""

from dataclasses import replace

import numpy as np
import pytest

import dense_trees as dense
import hyperbench
from hyperbench import Refusal, tables
from hyperbench.data.forest import Forest
from hyperbench.data.records import tree_records
from hyperbench.plugins.contracts import Context
from hyperbench_methods.mk import exact
from hyperbench_methods.mk.method import Mk
from support import INPUTS


def simulated(n_records=300, **settings):
    truth = {"kind": "tree", "n_traits": 4, "strength": 1, "base_rates": "even", "base_spread": 1.5}
    return hyperbench.simulate("random-pairwise", seed=1000, n_records=n_records, **truth | settings)


def weight(fit, feature):
    return sum(model.weight for model in fit.diagnostics.tree_models if getattr(model, feature))


def star(counts):
    """So many tips with none, the first, the first two and all of three traits."""
    states = np.tri(4, 3, -1, int).repeat(counts, axis=0)
    return dense.on_tree([-1, *[0] * len(states)], states, np.ones(len(states) + 1))


@pytest.mark.parametrize("chosen", [{}, {"min_traits": 2, "false_negative": 0.05}], ids=str)
def test_recent_traits_get_a_relaxed_clock_and_no_losses(chosen):
    records, truth = simulated(800, n_traits=6, era=0.15, pace=6, **chosen)
    fit = hyperbench.fit(records, draws=0)
    rates = tables.rates(fit)
    assert weight(fit, "relaxed") > 0.95 and rates.expected_losses.sum() < rates.expected_gains.sum() / 10
    assert np.abs(fit.matrices["ordering"] - truth.ordering().values).sum() / 12 < 0.12
    assert fit.summary["converged"] and fit.diagnostics.tree_models[0].min_traits == chosen.get("min_traits", 0)


def test_real_losses_are_found():
    fit = hyperbench.fit(simulated(1500, loss_rate=1).records, draws=0)
    assert weight(fit, "reversible") > 0.95 and weight(fit, "relaxed") < 0.5
    assert tables.rates(fit).loss_rate.mean() == pytest.approx(1, rel=0.35)


def test_each_model_has_its_share_of_the_draws_and_is_stored(tmp_path):
    hyperbench.fit(simulated(30).records, draws=40).save(tmp_path / "fit.npz")
    fit = hyperbench.load(tmp_path / "fit.npz")
    assert 0 < weight(fit, "relaxed") < 1 and len(fit.replicates) == 40
    relaxed = [draw.observation.clock is not None for draw in fit.replicates]
    assert np.mean(relaxed) == pytest.approx(weight(fit, "relaxed"), abs=0.05)


def test_a_model_does_not_end_below_those_that_it_contains():
    records = star([15, 35, 50, 100])
    settings = ({"reversible": False, "estimate_errors": False}, {"reversible": False}, {})
    plain, *richer = (Mk(draws=0, **chosen).fit(records, Context()) for chosen in settings)
    assert all(fit.log_likelihood > plain.log_likelihood - 2 for fit in richer)  # the priors keep every rate above 0
    fit = hyperbench.fit(records, draws=0)
    assert fit.precedence.values[[0, 1], [1, 2]].min() > 0.7 and tables.ancestors(fit).probability[:3].max() < 0.1


def test_a_second_mode_counts_in_the_fit_and_its_intervals(monkeypatch):
    """On a star, 60 tips of 100 may have gained a trait that the root lacked, or 40 have lost one that it had."""
    records = dense.on_tree([-1, *[0] * 100], np.array([[0], [1]]).repeat([40, 60], axis=0), np.ones(101))
    monkeypatch.setattr(
        exact.Prior, "starts", lambda self, _: [x[: self.at.size] for x in np.array([[0.0, -4], [-4, -1]])]
    )
    fit = hyperbench.fit(records, "mk", estimate_errors=False, draws=60)
    forest = Forest.of(records)
    for chains in (fit.dynamics.components(9).chains, fit.replicates):
        at_root = [chain.observation.ancestry(chain, forest).present[0, 0] for chain in chains]
        assert min(at_root) < 0.1 and max(at_root) > 0.9


@pytest.mark.parametrize("clock", ["strict", "relaxed"])
def test_an_empty_root_can_be_asked_for(clock):
    records = dense.on_tree([-1, *[0] * 12], np.array([[1, 0], [1, 1]] * 6), np.r_[0, np.full(4, 0.01), np.ones(8)])
    empty, stem = (
        hyperbench.fit(records, clock=clock, root_state=root, estimate_errors=False, draws=0)
        for root in ("empty", "stem")
    )
    assert tables.ancestors(empty).probability[:2].max() == 0 and tables.rates(empty).expected_gains[0] > 10
    assert tables.ancestors(stem).probability[0] > 0.9 and tables.rates(stem).expected_gains[0] < 1.5
    assert weight(empty, "relaxed") == pytest.approx(float(clock == "relaxed"))


@pytest.mark.parametrize("setting", [{"clock": "relaxed"}, {"root_state": "empty"}, {"chosen_tips": False}], ids=str)
@pytest.mark.parametrize("method", ["auto", "mk"])
def test_settings_for_a_tree_are_refused_without_one(method, setting):
    with pytest.raises(Refusal, match="for a tree"):
        hyperbench.fit(simulated(20, kind="series").records, method, **setting)


def test_one_loss_in_a_clone_with_no_outgroup_gives_no_order():
    states = np.ones((30, 2), int)
    states[7, 1] = 0
    fit = hyperbench.fit(dense.on_tree(simulated(30).records.tree.parents, states), draws=100)
    assert 0.35 < fit.precedence.values[0, 1] < 0.75 and not tables.precedence_pairs(fit).supported.any()


def test_a_trait_that_comes_and_goes_is_not_put_first():
    fit = hyperbench.fit(INPUTS / "trees/flicker.csv", tree=INPUTS / "trees/flicker.nwk")
    assert tables.orders(fit).query("supported")[["before", "after"]].values.tolist() == [["steady", "flicker"]]


def test_an_extreme_branch_is_named_and_does_not_decide_the_rates():
    records = hyperbench.read(INPUTS / "trees/long-branch.csv", tree=INPUTS / "trees/long-branch.nwk")
    fit, without = (
        hyperbench.fit(some, draws=0) for some in (records, records.subset(records.tree.tip_names != "t598"))
    )
    assert "The branch to t598" in " ".join(fit.findings)
    assert tables.rates(fit).gain_rate.values == pytest.approx(tables.rates(without).gain_rate.values, rel=0.2)


def test_constant_traits_change_nothing_for_the_others():
    records = simulated(100).records
    states = np.column_stack([np.ones(100), records.tree.tip_states, np.zeros((100, 12))]).astype(np.int8)
    wide = tree_records(replace(records.tree, tip_states=states), [f"T{j}" for j in range(17)])
    narrow, padded = (Mk(draws=40).fit(given, Context()) for given in (records, wide))
    assert padded.details["route"] == "exact"
    assert padded.influence[1:5, 1:5] == pytest.approx(narrow.influence)
    for one, other in zip(narrow.draws.models, padded.draws.models, strict=True):
        assert other.log_rates(states[:9] == 1)[:, 1:5] == pytest.approx(one.log_rates(states[:9, 1:5] == 1))
    assert np.isfinite(padded.draws.influences).all() and padded.draws.influences.std(axis=0).min() > 0.1
    before = padded.dynamics.precedence().values
    assert before[0, 1:].min() > 0.7 and before[1, 5:].min() > 0.9
    assert np.exp(padded.dynamics.theta[5, 5]) * records.tree.lengths[1:].sum() == pytest.approx(0.5)
