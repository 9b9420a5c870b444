"""Ancestors and findings under mixtures of tree models whose rates are given here, and not fitted."""

from dataclasses import replace

import numpy as np
import pytest

import dense_trees as dense
from hyperbench import Rates
from hyperbench.data.forest import Forest, longest_counted
from hyperbench.models.mixture import Mixture
from hyperbench.observation.relaxed_clock import RelaxedClock
from hyperbench.observation.tree import OnTree
from hyperbench.report.tree_findings import tree_findings
from hyperbench.results.decoding import ancestry, records_through
from hyperbench.results.fit import Fit

THETA, ERRORS = np.array([[-1.0, 0.5], [-0.3, -0.6]]), np.full((2, 2), 0.01)
# Four cherries on long stems. No two sisters share a trait.
PARENTS = np.array([-1, 0, 1, 1, 0, 4, 4, 0, 7, 7, 0, 10, 10])
LENGTHS, TIPS = np.r_[0, np.tile([2, 0.25, 0.25], 4)], np.tile([[1, 0], [0, 1], [1, 1], [0, 0]], (2, 1))
TREE = dense.on_tree(PARENTS, TIPS, LENGTHS)
ON_TIPS = RelaxedClock(np.zeros(5), np.array([-30.0, 0, 60, 0, 0]), typical=1.0)


def chain(loss_rate, clock=None, errors=ERRORS):
    return Rates(THETA).observed(OnTree(np.full(2, float(loss_rate)), errors, clock=clock, root="any"))


def fit_of(chains, weights, records=TREE, dynamics=None):
    models = [
        {"relaxed": c.observation.clock is not None, "reversible": bool(c.observation.loss_rates.any())} for c in chains
    ]
    weighed = [model | {"weight": weight, "held_out": 0.0} for model, weight in zip(models, weights, strict=True)]
    summary = {"diagnostics": {"sampling_weights": {OnTree.sampling: 1.0}, "tree_models": weighed}}
    return Fit(summary, records, dynamics or Mixture(chains, weights), (), {}, {})


def findings(*arguments):
    return " ".join(tree_findings(fit_of(*arguments)))


@pytest.mark.parametrize("n_trees", [1, 2])
def test_ancestors_are_averaged_over_the_first_trees_models(n_trees):
    def present(loss_rate, node):
        q = dense.generator(THETA, np.full(2, loss_rate))
        clamped = [dense.tree_likelihood(TREE.tree, q, 0.01, 0.01, (node, has)) for has in dense.cube(2).T]
        return np.array(clamped) / dense.tree_likelihood(TREE.tree, q, 0.01, 0.01)

    chains, weights = [chain(2), chain(0)], [0.7, 0.3]
    fit = fit_of(chains, weights)
    if n_trees > 1:
        fit = fit_of(chains, weights, replace(TREE, other_trees=(TREE,)), Mixture([fit.dynamics, chain(9)]))
    expected = ancestry(fit)
    for node in (0, 4):
        assert expected.present[node] == pytest.approx(0.7 * present(2.0, node) + 0.3 * present(0.0, node))
    net_gains = (expected.present - expected.present[PARENTS])[1:].sum(axis=0)
    assert expected.gains - expected.losses == pytest.approx(net_gains, abs=1e-6)
    assert records_through(fit, dense.cube(2) == 1).sum() == pytest.approx(expected.gains.sum())


def test_the_findings_say_which_model_the_data_prefer():
    said = findings([chain(0, ON_TIPS), chain(1, ON_TIPS), chain(1)], [0.5, 0.4, 0.1])
    assert "prefer a relaxed clock, on which the pace of change differs between branches (weight 90%)" in said
    assert "leave open whether traits get lost again (weight 50%" in said
    assert "mean over models with and without traits being lost again" in said
    said = findings([chain(0), chain(1, ON_TIPS)], [0.8, 0.2])
    assert "prefer a strict clock" in said and "no trait is lost again (weight 80%)" in said
    assert "concentrated" not in said


def test_what_was_assumed_is_not_said_to_be_preferred():
    said = findings([chain(0, ON_TIPS, 0 * ERRORS)], [1.0])
    assert "prefer" not in said and "about 8 gains on the tree" in said
    assert "lead to tips, which hold 100% of them in 20% of the tree's length" in said
    assert "twice as long has 1.0 times as much change" in said
    in_proportion = RelaxedClock(np.eye(5)[1], ON_TIPS.log_odds, typical=1.0)
    assert "twice as long" not in findings([chain(0, in_proportion)], [1.0])


def test_tips_that_were_taken_as_chosen_are_said_to_be():
    fit = fit_of([chain(0, ON_TIPS), chain(1)], [0.6, 0.4])
    fit.summary["diagnostics"]["tree_models"][0]["min_traits"] = 2
    said = " ".join(tree_findings(fit))
    assert "gained fewer than 2 of the traits" in said and "60% of the weight allow for that" in said


def test_a_root_that_had_a_trait_is_named():
    tips = np.c_[np.arange(8) > 0, TIPS[:, 1]]
    assert "had probably already gained T0." in findings([chain(0.3)], [1.0], dense.on_tree(PARENTS, tips, LENGTHS / 9))


@pytest.mark.parametrize(("node", "name"), [(3, "t1"), (4, "the common ancestor of t2 and t3")])
def test_an_extreme_branch_is_cut_and_named(node, name):
    records = dense.on_tree(PARENTS, TIPS, np.where(np.arange(13) == node, 1e6, LENGTHS))
    assert f"The branch to {name} (length 1e+06) is far longer" in findings([chain(1)], [1.0], records)
    assert 10 < Forest.of(records).lengths[node] < 100 and "longer" not in findings([chain(1)], [1.0])


def test_the_deep_branches_of_a_large_tree_are_not_extreme():
    """While a coalescent has k lineages, a branch is about 1 / k² long."""
    lengths = np.arange(2.0, 1000) ** -2
    assert longest_counted(lengths) > lengths.max() > 1000 * np.median(lengths)


@pytest.mark.parametrize(("with_losses", "open_question"), [(-99.0, True), (-120.0, False), (None, False)])
def test_losses_that_were_left_out_for_gaining_little_are_not_said_to_be_refuted(with_losses, open_question):
    fit = fit_of([chain(0, ON_TIPS), chain(1, ON_TIPS)], [1, 0], TREE, chain(0, ON_TIPS))
    for model, score in zip(fit.summary["diagnostics"]["tree_models"], (-100.0, with_losses), strict=True):
        model["held_out"] = score
    said = " ".join(tree_findings(fit))
    assert ("cannot rule it out" in said, "no trait is lost again (weight" in said) == (
        open_question,
        not open_question,
    )
