import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

import dense_trees as dense
from hyperbench import Noise, Records, Rules, parallel
from hyperbench.inference.laplace import observed_information
from hyperbench.likelihood.tree import TreeFamily, TreeLikelihood
from hyperbench.observation import pruning
from support import ROOT

ERRORS = Noise(estimate=True)


def point(likelihood, rng, level=-1.5):
    at, x = likelihood.parameters, rng.normal(0, 0.6, likelihood.size)
    x[at.base_rates] += level
    x[at.losses] -= 2
    x[at.errors] -= 2
    return x


def truth(likelihood, x, **options):
    """The generator and error rates, read from x as `TreeParameters` documents it."""
    at, n = likelihood.parameters, likelihood.forest.n_traits
    losses = np.exp(x[at.losses]) if at.family.reversible else np.zeros(n)
    errors = expit(x[at.errors]).reshape(2, n) / 2 if at.family.noise.estimate else (0, 0)
    return dense.generator(x[: n * n].reshape(n, n), losses, **options) / likelihood.forest.typical, *errors


def some_series(rng, n_traits):
    individuals = np.repeat(np.arange(4), [3, 1, 2, 4])
    states = rng.integers(-1, 2, (10, n_traits))
    return Records(tuple("ABCDEF"[:n_traits]), states, individuals=individuals, times=(0.1 + rng.random(10)).cumsum())


@pytest.mark.parametrize("n_traits", [1, 2, 3, 4, 6])
@pytest.mark.parametrize("family", [TreeFamily(True, ERRORS), TreeFamily(), TreeFamily(False)], ids=str)
def test_a_tree_equals_dense_matrix_exponentials(n_traits, family):
    rng = np.random.default_rng(n_traits)
    records = dense.random_tree(rng, 14, n_traits)
    likelihood = TreeLikelihood(records, family)
    x = point(likelihood, rng)
    expected = np.log(dense.tree_likelihood(records.tree, *truth(likelihood, x)))
    assert likelihood.value(x, np.ones(1)) == pytest.approx(expected, abs=1e-6)
    assert likelihood.evaluate(x, np.ones(1)).log_likelihood == pytest.approx(expected, abs=1e-6)
    assert likelihood.model(x).log_likelihoods(records).values.sum() == pytest.approx(expected, abs=1e-6)


UNEVEN = [
    TreeFamily(True, ERRORS, relaxed=True, root="stem"),
    TreeFamily(False, ERRORS, relaxed=True),
    TreeFamily(False, relaxed=True, root="empty"),
    TreeFamily(True, relaxed=True, root="empty"),
    TreeFamily(False, ERRORS, root="stem"),
    TreeFamily(True, ERRORS, relaxed=True, root="stem", min_traits=1),
]


def dense_likelihood(likelihood, x, tree):
    at, (q, fp, fn) = likelihood.parameters, truth(likelihood, x)
    stem = np.exp(x[at.onset]).sum() * at.forest.typical
    root = None if at.family.root == "any" else dense.after_exponential_time(q, stem)[0]
    paces = dense.relaxed_paces(tree, x[at.clock], at.forest.typical) if at.family.relaxed else None
    too_few = dense.cube(at.forest.n_traits).sum(axis=1) < at.family.min_traits
    sampled = np.where(too_few, expit(x[-1]), 1) if too_few.any() else None
    return dense.tree_likelihood(tree, q, fp, fn, paces=paces, root=root, sampled=sampled)


@pytest.mark.parametrize("n_traits", [1, 3, 6])
@pytest.mark.parametrize("family", UNEVEN, ids=str)
def test_relaxed_clocks_and_empty_roots_equal_dense_linear_algebra(n_traits, family):
    rng = np.random.default_rng(n_traits)
    records = dense.random_tree(rng, 14, n_traits)
    likelihood = TreeLikelihood(records, family)
    x, weights = point(likelihood, rng), np.ones(1)
    expected = np.log(dense_likelihood(likelihood, x, records.tree))
    assert likelihood.value(x, weights) == pytest.approx(expected, abs=1e-6)
    if not family.min_traits:  # the model is that of the population, from which the tips were chosen
        assert likelihood.model(x).log_likelihoods(records).values.sum() == pytest.approx(expected, abs=1e-6)
    gradient, steps = likelihood.evaluate(x, weights).gradient, 1e-4 * np.eye(len(x))
    likelihood.pruning.tolerance = 1e-13  # differences would magnify its error
    slopes = [(likelihood.value(x + h, weights) - likelihood.value(x - h, weights)) / 2e-4 for h in steps]
    assert gradient == pytest.approx(slopes, abs=1e-5)


@pytest.mark.parametrize("family", [*UNEVEN, TreeFamily(False)], ids=str)
def test_leave_one_out_equals_hiding_each_tip(family):
    rng = np.random.default_rng(3)
    tree = (records := dense.random_tree(rng, 14, 4, unknown=0)).tree
    likelihood = TreeLikelihood(records, family)
    x, tips = point(likelihood, rng), np.arange(len(tree.tips))[:, None]
    others = [replace(tree, tip_states=np.where(tips == tip, -1, tree.tip_states)) for tip in tips]
    expected = [dense_likelihood(likelihood, x, tree) / dense_likelihood(likelihood, x, other) for other in others]
    assert likelihood.leave_one_out(x) == pytest.approx(np.log(expected), abs=1e-5)


@pytest.mark.parametrize("noise", [ERRORS, Noise()], ids=str)
def test_chosen_tips_without_losses_equal_dense_linear_algebra(noise):
    """The root has so many children that their product needs logarithms."""
    states = np.array([[1, 1, 0, 0, 0], [0, 1, 0, 1, 1], [1, 0, 0, 0, 0], [0, 0, 1, 1, 1], [1, 1, 1, 1, 0]] * 2)
    records = dense.on_tree([-1, 0, 1, 1, 1, *[0] * 7], states, np.linspace(0.5, 2, 12))
    likelihood = TreeLikelihood(records, TreeFamily(False, noise, relaxed=True, root="stem", min_traits=2))
    x = point(likelihood, np.random.default_rng(0))

    def expected(x):
        return np.log(dense_likelihood(likelihood, x, records.tree))

    value, _, gradient = likelihood.evaluate(x, np.ones(1))
    assert value == pytest.approx(expected(x), abs=1e-8)
    for direction in np.random.default_rng(1).normal(0, 1e-5, (5, len(x))):
        assert gradient @ direction == pytest.approx((expected(x + direction) - expected(x - direction)) / 2, abs=1e-10)


def test_fast_gains_and_losses_on_a_relaxed_clock_equal_dense_linear_algebra():
    """Each trait turns over several times on a branch, so the solves take dozens of sweeps."""
    rng = np.random.default_rng(4)
    records = dense.random_tree(rng, 14, 5)
    likelihood = TreeLikelihood(records, UNEVEN[0])
    x = point(likelihood, rng, level=0.5)
    x[likelihood.parameters.losses] += 2.5
    expected = np.log(dense_likelihood(likelihood, x, records.tree))
    with likelihood.roughly_near(x):
        rough = observed_information(likelihood, x)
    assert likelihood.value(x, np.ones(1)) == pytest.approx(expected, abs=1e-4)
    likelihood.pruning.tolerance = 1e-13
    assert np.linalg.norm(rough - (fine := observed_information(likelihood, x)), 2) < 0.02 * np.linalg.norm(fine, 2)


def test_constraints_a_long_branch_and_no_lengths():
    rng = np.random.default_rng(0)
    records = dense.random_tree(rng, 30, 3)
    needs = np.zeros((3, 3), bool)
    needs[2, 0] = True
    for lengths in (None, np.r_[records.tree.lengths[:-1], 40]):
        tree = replace(records.tree, lengths=lengths)
        likelihood = TreeLikelihood(replace(records, tree=tree), TreeFamily(True, ERRORS, Rules.from_needs(needs)))
        x = point(likelihood, rng)
        expected = dense.tree_likelihood(tree, *truth(likelihood, x, permits=lambda state, j: j != 2 or state[0]))
        assert likelihood.value(x, np.ones(1)) == pytest.approx(np.log(expected), abs=1e-6)


def test_series_equal_dense_matrix_exponentials():
    rng = np.random.default_rng(1)
    records = some_series(rng, 4)
    likelihood = TreeLikelihood(records, TreeFamily(True, ERRORS))
    x = point(likelihood, rng)
    (q, fp, fn), onset = truth(likelihood, x), np.exp(x[-1]) * likelihood.forest.typical
    expected = [
        dense.series_likelihood(
            [dense.emission(row, fp, fn) for row in records.states[own]], records.times[own], q, onset
        )
        for own in (records.individuals == k for k in range(4))
    ]
    assert likelihood.record_log_likelihoods(x) == pytest.approx(np.log(expected), abs=1e-7)


@pytest.mark.parametrize("level", [-1.5, 2.5], ids=["slow", "past the fastest rate"])
@pytest.mark.parametrize("n_traits", [2, 5])
@pytest.mark.parametrize("series", [False, True])
def test_gradients_match_finite_differences(series, n_traits, level):
    rng = np.random.default_rng(2)
    records = some_series(rng, n_traits) if series else dense.random_tree(rng, 20, n_traits)
    likelihood = TreeLikelihood(records, TreeFamily(True, ERRORS))
    x, weights = point(likelihood, rng, level), np.array([2.0, 0, 1, 3]) if series else np.ones(1)
    steps = 1e-5 * np.eye(len(x))
    expected = [(likelihood.value(x + h, weights) - likelihood.value(x - h, weights)) / 2e-5 for h in steps]
    assert likelihood.evaluate(x, weights).gradient == pytest.approx(expected, abs=2e-6)


def test_it_equals_castor():
    case = json.loads((ROOT / "tests/reference/castor-tree.json").read_text())
    states = [[int(bit) for bit in bits] for bits in case["tip_states"]]
    likelihood = TreeLikelihood(dense.on_tree(case["parents"], np.array(states), np.array(case["lengths"])))
    shift = np.log(likelihood.forest.typical)
    x = np.r_[(case["theta"] + shift * np.eye(4)).ravel(), np.log(case["loss_rates"]) + shift]
    assert likelihood.value(x, np.ones(1)) == pytest.approx(case["log_likelihood"], abs=1e-4)


@pytest.mark.parametrize("ladder", [False, True], ids=["star", "ladder of no length"])
def test_a_huge_polytomy_does_not_underflow(ladder):
    """The 400 tips that are met first all speak for one state, and the other 2,000 for the other."""
    states = np.r_[np.zeros((2000, 1)), np.ones((400, 1))]
    parents = np.r_[-1, np.arange(2399), np.arange(2400)] if ladder else np.r_[-1, np.zeros(2400, int)]
    likelihood = TreeLikelihood(dense.on_tree(parents, states, np.r_[np.zeros(len(parents) - 2400), np.ones(2400)]))
    changed = (1 - np.exp(-2 * np.exp(-6))) / 2
    expected = np.log(0.75) + 400 * np.log(changed) + 2000 * np.log(1 - changed)
    assert likelihood.value(np.array([-6.0, -6.0]), np.ones(1)) == pytest.approx(expected)


@pytest.mark.parametrize("family", [TreeFamily(True, ERRORS), UNEVEN[1], replace(UNEVEN[-1], min_traits=2)], ids=str)
def test_a_forest_in_parts_and_without_its_unlikely_states_equals_dense_linear_algebra(family, monkeypatch):
    monkeypatch.setattr(pruning, "_ROWS_OF_A_PART", 1)
    rng = np.random.default_rng(5)
    records = dense.random_tree(rng, 90, 6)
    likelihood, weights = TreeLikelihood(records, family), np.ones(1)
    x, direction = point(likelihood, rng, level=-3), rng.normal(0, 1e-4, likelihood.size)
    above, below = (np.log(dense_likelihood(likelihood, x + move, records.tree)) for move in (direction, -direction))
    value, _, gradient = likelihood.evaluate(x, weights)
    assert (value, gradient @ direction) == pytest.approx(((above + below) / 2, (above - below) / 2), rel=1e-4)
    with parallel.sharing(3):
        assert (TreeLikelihood(records, family).evaluate(x, weights).gradient == gradient).all()
    with likelihood.near(x, 0.1):
        bound, _, rough = likelihood.evaluate(x, weights)
        assert (likelihood.pruning.posteriors == 0).mean() > 0.1
    assert value - 0.11 < bound < value - 0.01 and rough == pytest.approx(gradient, abs=0.1)
    assert likelihood.value(x, weights) == pytest.approx(value, abs=1e-9)
