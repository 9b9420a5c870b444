"""The sampled route as a whole: its posterior, its weighing of the tree models, and its scores of new tips."""

from itertools import islice

import numpy as np
import pytest
import scipy

import dense_trees as dense
import hyperbench
from hyperbench import Rates, Records
from hyperbench.data.forest import Forest
from hyperbench.data.noise import Noise
from hyperbench.likelihood.tree import TreeFamily, TreeLikelihood, TreeParameters
from hyperbench.observation import new_tips
from hyperbench.observation.tree import OnTree
from hyperbench.plugins.contracts import Context
from hyperbench_methods.mk.exact import Prior
from hyperbench_methods.mk.sampled import SampledCandidate


def simulated(n_traits, n_records, **settings):
    settings = {"kind": "tree", "strength": 1, "base_rates": "even", "base_spread": 1.5} | settings
    return hyperbench.simulate("random-pairwise", seed=1000, n_traits=n_traits, n_records=n_records, **settings)


def test_a_chain_on_a_relaxed_clock_has_the_exact_routes_posterior():
    """Stein's identities: under the density p, ∇ log p has the mean 0, and its covariance with x is -I."""
    records = simulated(3, 30, loss_rate=0.3, burst_shape=0.5).records
    likelihood = TreeLikelihood(records, TreeFamily(True, Noise(estimate=True), relaxed=True, root="stem"))
    prior = Prior(records, likelihood.parameters)
    chain = SampledCandidate(prior, [], 0.7, 1, Context())._dispersed(0)
    draws = np.array([*islice(chain, 100, 6100, 10)])[:, :-1]
    slopes = np.array([likelihood.evaluate(x, likelihood.weights()).gradient for x in draws])
    slopes -= (draws - prior.mean) @ prior.precision(0.7)
    assert slopes.mean(axis=0) * draws.std(axis=0) == pytest.approx(0, abs=0.3)
    covariances = ((draws - draws.mean(axis=0)) * slopes).mean(axis=0)
    assert covariances == pytest.approx(-1, abs=0.3) and covariances.mean() == pytest.approx(-1, abs=0.05)


@pytest.mark.slow
def test_most_chosen_tips_are_sampled_once_they_have_enough_traits():
    """Against dense sums, with Stein's identity for the clock and the rates from their numerical slopes."""
    states = np.array([[1, 1, 0], [1, 1, 1], [0, 1, 1], [1, -1, 0], [1, 0, 0], [1, 1, 0]])
    records = dense.on_tree([-1, 0, 1, 1, 0, 4, 4, 4, 0], states, np.linspace(0.3, 1, 9))
    family = TreeFamily(True, Noise(0.05, 0.1), relaxed=True, root="empty", min_traits=2)
    at, tree, enough = TreeParameters(family.forest(records), family), records.tree, dense.cube(3).sum(axis=1) >= 2
    prior, emissions = Prior(records, at), [dense.emission(row, 0.05, 0.1) for row in states]

    tips = set(tree.tips.tolist())

    def log_likelihood(x):
        q = dense.generator(at.theta(x), np.exp(x[at.losses])) / at.forest.typical
        (moving, means), below = at.relaxed_clock(x).paces_from(at.features), np.ones((9, 8))
        below[tree.tips] = emissions
        for node in range(8, 0, -1):
            message, unchosen = 0, scipy.special.expit(x[-1]) if node in tips else 1
            for share, may_end in ((unchosen, np.ones(8)), (1 - unchosen, enough))[: 1 + (node in tips)]:
                moves = np.where(may_end, moving[node], 1)
                moved = np.linalg.solve(np.diag(may_end) - means[node] * q, may_end * below[node])
                message += share * ((1 - moves) * below[node] + moves * moved)
            below[tree.parents[node]] *= message
        return np.log(below[0, 0])

    draws = np.array([*islice(SampledCandidate(prior, [], 0.7, 1, Context())._dispersed(0), 100, 4100, 8)])[:, :-1]
    at_draws = [log_likelihood(x) for x in draws]
    for places in (at.base_rates, at.losses, at.clock, at.selection):
        offsets = np.zeros_like(draws)
        offsets[:, places] = (draws - draws.mean(axis=0))[:, places]
        for directions, expected in ((offsets, -offsets[0].astype(bool).sum()), (offsets.std(axis=0) + 0 * draws, 0)):
            slopes = (np.array(list(map(log_likelihood, draws + 1e-5 * directions))) - at_draws) / 1e-5
            slopes -= ((draws - prior.mean) @ prior.precision(0.7) * directions).sum(axis=1)
            assert slopes.mean() == pytest.approx(expected, abs=0.5)


@pytest.mark.parametrize(
    ("settings", "relaxed", "reversible"), [({"burst_shape": 0.2}, True, False), ({"loss_rate": 1.5}, False, True)]
)
@pytest.mark.slow
def test_the_default_finds_bursts_or_losses_past_ten_traits(settings, relaxed, reversible):
    records, truth = simulated(11, 500, **settings)
    fit = hyperbench.fit(records, draws=0, max_iterations=24)
    best = fit.diagnostics.tree_models[0]
    assert fit.summary["route"] == "sampled"
    assert (best.relaxed, best.reversible) == (relaxed, reversible)
    assert np.abs(fit.precedence.values - truth.precedence().values).mean() < 0.12


@pytest.mark.parametrize("exact", [True, False])
def test_a_new_tip_is_scored_with_the_roots_traits_the_losses_and_the_errors(exact, monkeypatch):
    monkeypatch.setattr(new_tips, "EXACT_TRAITS", 10 * exact)
    rng, errors = np.random.default_rng(0), np.array([[0.01, 0.05, 0.02, 0.1], [0.15, 0.02, 0.05, 0.1]])
    theta, losses, cube = rng.normal(-0.3, 0.7, (4, 4)), rng.random(4), dense.cube(4)
    records = dense.on_tree([-1, 0, 1, 1, 0], np.array([[1, 0, 1, 0], [1, 1, 0, 0], [1, 0, 0, 1]]), np.arange(5) / 4)
    q, mean_depth = dense.generator(theta, losses), (3 + 4 + 4) / 12
    whole = dense.tree_likelihood(records.tree, q, *errors)
    at_root = np.array([dense.tree_likelihood(records.tree, q, *errors, (0, has)) / whole for has in cube.T])
    true = np.where(cube, at_root, 1 - at_root).prod(axis=1) @ dense.after_exponential_time(q, mean_depth)
    chances = np.array([true @ dense.emission(row, *errors) for row in cube])
    chances /= np.bincount(cube.sum(axis=1), chances)[cube.sum(axis=1)]
    with_gap = chances[(cube[:, :2] == [1, 0]).all(axis=1)].sum() / 5
    new = Records(records.traits, np.vstack([cube, [1, 0, -1, -1]]))
    batches = new_tips.NewTip(Rates(theta).observed(OnTree(losses, errors)), Forest.of(records), 1, rng).scores(new)
    assert np.exp(batches).mean(axis=0) == pytest.approx([*chances, with_gap], rel=1e-6 if exact else 0.12)


def test_the_exact_route_is_not_offered_for_a_tree_that_it_refused():
    with pytest.raises(hyperbench.Refusal, match=r"With their default settings, .*: auto, .*mk"):
        hyperbench.fit(simulated(30, 60).records, "mk", route="exact")
