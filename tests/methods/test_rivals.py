import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import enumeration as brute
import hyperbench
from hyperbench import Context, Rates, Records
from hyperbench.cube.dynamics import whole_cube
from hyperbench.cube.observation import Noise, noise_of
from hyperbench.cube.rules import parse_rules
from hyperbench.cube.trellis import compile_records
from hyperbench.data.records import numbered_traits
from hyperbench.fitting.validation import cross_validate, experiment_folds
from hyperbench.plugins.registry import methods
from hyperbench_methods import mhn, pairwise
from hyperbench_methods.l2 import L2Model
from support import REFERENCE, ordering, snapshots


def check_gradient(model, x):
    work, weights = model.workspace(), model.trellis.weights()

    def value(point):
        model.evaluate(point, weights, work)
        return work[-1].sum()

    numeric = [(value(x + h) - value(x - h)) / 2e-5 for h in 1e-5 * np.eye(len(x))]
    value(x)
    assert work[-2][:-1] == pytest.approx(numeric, abs=1e-6)
    return work[-1][0]


@given(brute.cases(), st.booleans(), st.booleans())
def test_l2_likelihood_equals_enumeration_and_its_gradient_finite_differences(case, constrain, estimate):
    records, noise, rng = case
    rules = parse_rules(["2 needs 1"] * constrain, records)
    model = L2Model(compile_records(records, Noise(noise.false_positive, noise.false_negative, estimate)), rules)
    x = rng.normal(size=model.size)
    bases = model.bases(x)
    steps = bases[:-4] if model.trellis.hidden and records.kind == "snapshots" else None
    rows = brute.row_of(Rates(model.theta(x), rules))
    expected = np.log(brute.expected_counts(rows, records, noise_of(bases), steps, False)[0]).sum()
    assert check_gradient(model, x) == pytest.approx(expected, abs=1e-9)


def test_the_sparse_penalty_has_the_right_slope():
    x = np.random.default_rng(0).normal(size=(3, 3))
    numeric = [
        (pairwise._sparse(x + h)[0] - pairwise._sparse(x - h)[0]) / 2e-6 for h in 1e-6 * np.eye(9).reshape(9, 3, 3)
    ]
    assert pairwise._sparse(x)[1].ravel() == pytest.approx(numeric, abs=1e-7)


def test_mhn_is_the_resolvent_of_its_generator():
    theta, states = np.random.default_rng(0).normal(size=(4, 4)), whole_cube(4).states()
    generator = np.zeros((16, 16))
    for s, j in np.argwhere(~states):
        generator[s, s | 1 << j] = np.exp(theta[j, j] + theta[states[s], j].sum())
    exact = np.linalg.inv(np.eye(16) - generator + np.diag(generator.sum(axis=1)))[0]
    assert check_gradient(mhn.hazard_model(Records(numbered_traits(4), states)), theta.ravel()) == pytest.approx(
        np.log(exact).sum()
    )
    draws = mhn._sample(theta, 40_000, np.random.default_rng(0)) @ (1 << np.arange(4))
    assert np.bincount(draws) / 40_000 == pytest.approx(exact, abs=0.008)


def test_mhn_matches_its_package(public):
    reference = pd.read_csv(REFERENCE / "mhn-ovarian.csv", index_col=0).to_numpy()
    fit = hyperbench.fit(public("ovarian"), "mhn", penalty=0.01)
    assert np.abs(fit.matrices["influence"].T - reference).max() < 0.05


def test_oncotree_matches_its_package(public):
    summary = hyperbench.fit(public("ovarian"), "oncotree").summary
    parents, _, weights = zip(*summary["graph"], strict=True)
    assert parents == (-1, 0, -1, 2, 2, -1, 4)
    assert weights == pytest.approx([0.644, 0.703, 0.419, 0.893, 0.828, 0.299, 0.830], abs=0.01)
    assert list(summary["observed_weights"].values()) == pytest.approx(
        [0.701, 0.689, 0.529, 0.739, 0.696, 0.437, 0.659], abs=0.01
    )
    assert (summary["false_positive"], summary["false_negative"]) == pytest.approx((0.208, 0.027), abs=0.01)


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_capri_recovers_a_conjunctive_dag(seed):
    parents, rng = [[], [], [0], [0, 1], [2, 3], [1]], np.random.default_rng(seed)
    states = np.zeros((2000, 6), bool)
    for j, own in enumerate(parents):
        states[:, j] = states[:, own].all(axis=1) & (rng.random(2000) < 0.7)
    fit = hyperbench.fit(states, "capri")
    assert {(i, j) for i, j, _ in fit.summary["graph"]} == {
        (i, j) for j, own in enumerate(parents) for i in own or [-1]
    }
    assert fit.precedence.values[3, 4] == pytest.approx(1)


@pytest.mark.parametrize("name", ["mhn", "oncotree", "capri"])
def test_own_snapshot_scores_are_distributions_given_the_count(name):
    records, states = hyperbench.simulate("random-dag", noise=0.05).records, whole_cube(5).states()
    scores = methods.create(name).fit(records, Context()).snapshot_score(states)
    assert np.bincount(states.sum(axis=1), np.exp(scores)) == pytest.approx(np.ones(6))


@pytest.mark.parametrize("name", ["mhn", "oncotree", "capri", "hyperhmm-chain"])
def test_they_say_why_they_skip(name):
    assert "these are pairs" in methods.create(name).skip(hyperbench.read(["00 10"]))
    assert "unknown" in methods.create(name).skip(snapshots("1?", "10"))


def test_independent_finds_the_odds():
    assert ordering(hyperbench.fit(snapshots(*["10"] * 300, *["01"] * 100), "independent"))[0, 0] == pytest.approx(
        0.75, abs=1e-3
    )


def test_pairwise_recovers_a_pairwise_truth():
    records, truth = hyperbench.simulate("random-pairwise", n_records=5000, kind="pairs")
    assert np.abs(hyperbench.fit(records, "pairwise").dynamics.dense_flux() - truth.dense_flux()).max() < 0.03


def held_out(records, *names):
    fold = experiment_folds(records, 5, 0)
    return [cross_validate(methods.create(name), records, fold, 0)[0].mean() for name in names]


def test_smooth_follows_logic_that_pairwise_cannot():
    smooth, plain, pair = held_out(
        hyperbench.simulate("logic", n_records=2000).records, "hyperhmm-smooth", "hyperhmm", "pairwise"
    )
    assert smooth > pair
    assert smooth > plain - 0.02


def test_smooth_departs_from_pairwise_for_higher_order_truths():
    smooth, pair = held_out(
        hyperbench.simulate("random-higher-order", n_records=2000, kind="pairs").records, "hyperhmm-smooth", "pairwise"
    )
    assert smooth > pair + 0.05


def test_the_papers_fit_predicts_worse_than_uniform_and_smooth_cures_it(public):
    smooth, uniform, plain = held_out(public("ovarian"), "hyperhmm-smooth", "uniform", "hyperhmm")
    assert uniform == pytest.approx(-2.57, abs=0.005)
    assert smooth > uniform > plain + 1
