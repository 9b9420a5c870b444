import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import hyperbench
from hyperbench import Context, ExactLikelihood, Rates, Records, Refusal, SampledLikelihood, Subject
from hyperbench.kernels import lanes
from hyperbench.kernels.hamiltonian import Bearings, Ladder, add_rung_force, log_density, take_bearings
from hyperbench.metrics import SpuriousFlux
from hyperbench.plugins import registry
from hyperbench_methods.hypertraps.moves import SampledPosterior, landmarks
from hyperbench_methods.hypertraps.run import Ensemble, Monitor, PaperRule, Run
from support import REFERENCE, ordering, slow, snapshots

GAUSSIAN = {"kernel": "gaussian", "sigma": 0.75}


@pytest.mark.parametrize(
    "settings",
    [
        {"max_iterations": 2000},
        slow({"likelihood": "sampled", "max_iterations": 2500}),
        slow({**GAUSSIAN, "max_iterations": 12_000}),
    ],
)
def test_it_matches_long_metropolis_chains(settings):
    reference = pd.read_csv(REFERENCE / "hypertraps-double-5.csv").probability.to_numpy().reshape(5, 5)
    fit = hyperbench.fit(hyperbench.simulate("double", copies=4).records, "hypertraps", **settings)
    assert np.abs(ordering(fit) - reference).max() < 0.02
    assert fit.summary["converged"] or settings.get("kernel")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        slow({"likelihood": "sampled"}),
        slow({"likelihood": "sampled", "kernel": "gaussian", "sigma": 4, "paths": 2}),
    ],
)
def test_it_matches_a_posterior_by_quadrature(settings):
    """With two traits, P(1 first) = expit(d) for d = θ11 - θ22, whose prior is a triangle."""
    d = np.linspace(-20, 20, 20_001)
    p = expit(d)
    weights = (20 - np.abs(d)) * p**3 * (1 - p)
    mean = np.average(p, weights=weights)
    budget = 12_000 if settings.get("kernel") else 1500
    fit = hyperbench.fit(
        snapshots("10", "10", "10", "01"), "hypertraps", max_iterations=budget, agreement=0, **settings
    )
    assert ordering(fit)[0, 0] == pytest.approx(mean, abs=0.025)
    assert fit.matrices["sd"][0, 0] == pytest.approx(np.average((p - mean) ** 2, weights=weights) ** 0.5, abs=0.02)
    free = fit.dynamics.thetas[:, 0, 1]  # no record bears on it, so it keeps its uniform prior
    assert np.abs(free).max() < 10 and free.std() == pytest.approx(20 / 12**0.5, rel=0.08)


@pytest.mark.slow
def test_tempering_keeps_the_posterior():
    """As above, with so many records that a hotter walker's spread would be half as much again."""
    d = np.linspace(-20, 20, 20_001)
    weights = (20 - np.abs(d)) * expit(d) ** 30 * expit(-d) ** 10
    mean, records = np.average(d, weights=weights), snapshots(*["10"] * 30, *["01"] * 10)
    fit = hyperbench.fit(records, "hypertraps", temper="always", max_iterations=800, agreement=0)
    draws = fit.dynamics.thetas[:, 0, 0] - fit.dynamics.thetas[:, 1, 1]
    assert fit.summary["tempered"] and np.mean(draws) == pytest.approx(mean, abs=0.03)
    assert np.std(draws) == pytest.approx(np.average((d - mean) ** 2, weights=weights) ** 0.5, rel=0.06)


def test_neither_shrinkage_nor_landmarks_reach_the_first_rung():
    """Against draws from the prior, weighted by the likelihood. The landmarks all lie to one side."""
    rng, records = np.random.default_rng(0), snapshots("110", "110", "101")
    prior = rng.uniform(-10, 10, (400_000, 3, 3))
    first = softmax(prior.diagonal(axis1=1, axis2=2), axis=1)
    second = softmax(prior + prior.diagonal(axis1=1, axis2=2)[:, None] - 1e3 * np.eye(3), axis=2)
    pairs = first[:, :, None] * second
    weights = (pairs[:, 0, 1] + pairs[:, 1, 0]) ** 2 * (pairs[:, 0, 2] + pairs[:, 2, 0])
    ensemble = Ensemble(ExactLikelihood(records), 0, None, rng)
    for _ in range(50):
        ensemble.step()
    ensemble.temper(landmarks(rng.normal(size=(100, 3, 3)) + 3 * np.eye(3, k=1)))
    draws = np.concatenate([ensemble.step() or ensemble.draws.copy() for _ in range(4000)][100:])
    mean = np.average(prior.reshape(-1, 9), weights=weights, axis=0)
    spread = np.average((prior.reshape(-1, 9) - mean) ** 2, weights=weights, axis=0) ** 0.5
    assert draws.mean(axis=0) == pytest.approx(mean, abs=0.35) and draws.std(axis=0) == pytest.approx(spread, rel=0.04)


def test_a_rungs_force_is_the_slope_of_its_density():
    rng, width = np.random.default_rng(0), lanes.WIDTH
    ladder = Ladder(
        *rng.uniform(0.5, 3, (4, 1, width)),
        landmarks(rng.normal(size=(50, 4, 4))).directions[:3],
        rng.random((3, width)),
    )
    at, x, force = (
        Bearings(*(np.zeros((n, width)) for n in (16, 1, 3, 4))),
        rng.normal(size=(18, width)),
        np.zeros((18, width)),
    )

    def densities(x):
        take_bearings(ladder, x, at)
        return np.array([log_density(ladder, rung, at, np.zeros(width), rung) for rung in range(width)])

    add_rung_force(ladder, x, at, force)
    slopes = [(densities(x + nudge) - densities(x - nudge)) / 2e-5 for nudge in 1e-5 * np.eye(18)[:, :, None]]
    assert force == pytest.approx(np.array(slopes) * ladder.pace, abs=1e-6)


def test_a_rare_mode_gets_a_landmark():
    rng = np.random.default_rng(0)
    common, rare = (3 * (np.eye(6, k=k) - np.eye(6, k=-k)) for k in (1, 3))
    found = landmarks(np.r_[[common] * 990, [rare] * 10][rng.permutation(1000)] + rng.normal(size=(1000, 6, 6)))
    assert (found.directions @ rare.ravel()).max() > 0.8 * np.linalg.norm(rare)
    assert found.shares.sum() == pytest.approx(1)


@pytest.mark.slow
def test_it_tempers_walkers_that_stay_apart():
    records = hyperbench.simulate("logic", n_records=20_000).records
    fits = [hyperbench.fit(records, "hypertraps", max_iterations=330, temper=how).summary for how in ("auto", "never")]
    assert [fit["tempered"] for fit in fits] == [True, False] and fits[1]["r_hat"] > 1.4


def test_a_fold_has_a_budget_of_its_own():
    method = registry.methods.create("hypertraps", {"max_iterations": 30, "fold_seconds": 1e-6})
    fits = [method.fit(snapshots("10", "01"), Context(intervals=wanted)) for wanted in (True, False)]
    assert [fit.stop_reason for fit in fits] == ["max_iterations", "max_seconds"]


@pytest.mark.parametrize(
    ("n_records", "intervals", "seconds", "steps"),
    [(20_000, False, 200, 100), (20_000, True, 200, 110), (20_000, False, 500, 110), (8, False, 390, 110)],
    ids=["a fold in separate modes", "a whole fit", "time to temper", "one mode"],
)
def test_a_fold_gives_up_only_if_it_cannot_converge_in_time(n_records, intervals, seconds, steps, monkeypatch):
    monkeypatch.setattr(Run, "seconds", property(lambda run: run.steps))  # each step takes a second
    method = registry.methods.create("hypertraps", {"max_iterations": 110, "max_seconds": seconds})
    fit = method.fit(hyperbench.simulate("logic", n_records=n_records).records, Context(intervals=intervals))
    assert (fit.iterations, fit.converged) == (steps, False)


def test_the_sampled_likelihood_is_unbiased_even_for_repeated_records():
    records, rng = snapshots("1110", "1110", "1110", "0110"), np.random.default_rng(0)
    theta = rng.normal(size=(4, 4))
    exact = Rates(theta).log_likelihoods(records).values.sum()
    ratios = np.exp(
        SampledPosterior(SampledLikelihood(records, rng=rng), 2)(np.tile(theta.ravel(), (20_000, 1))) - exact
    )
    assert ratios.std() > 0.1
    assert abs(ratios.mean() - 1) < 4 * ratios.std() / len(ratios) ** 0.5


def test_on_logic_only_the_pairwise_model_takes_false_edges():
    records, truth = hyperbench.simulate("logic", copies=2)
    fits = [hyperbench.fit(records, "hyperhmm"), hyperbench.fit(records, "hypertraps", max_iterations=400)]
    hmm, traps = (SpuriousFlux().score(Subject.of(fit.dynamics), Subject.of(truth)).value for fit in fits)
    assert hmm < 0.01
    assert traps > 0.05


def test_a_seed_reproduces_a_bounded_run_which_is_not_converged():
    a, b, c = (
        hyperbench.fit("tcga-lung", "hypertraps", max_iterations=30, seed=s, jobs=j)
        for s, j in ((1, 1), (1, 2), (2, 1))
    )
    assert (ordering(a) == ordering(b)).all() and (ordering(a) != ordering(c)).any()
    assert (a.summary["converged"], a.summary["stop_reason"], a.summary["iterations"]) == (False, "max_iterations", 30)


def test_a_stuck_chain_meets_the_papers_rule_but_is_not_converged():
    summary = hyperbench.fit("double", "hypertraps", kernel="gaussian", sigma=1e-9, max_iterations=1000).summary
    assert summary["paper_rule_iteration"] == 200
    assert not summary["converged"] and summary["disagreement"] > 0.05


def test_the_monitor_measures_known_chains():
    rng, mixed, apart = np.random.default_rng(0), Monitor(1), Monitor(1)
    for _ in range(1000):
        draws = rng.normal(0.5, 0.1, (4, 8, 2, 2))
        mixed.add(draws.reshape(4, 8, 4), draws)
        apart.add(draws.reshape(4, 8, 4), draws + 0.03 * np.arange(4)[:, None, None, None])
    assert mixed.diagnose().r_hat < 1.02 and mixed.diagnose().ess == pytest.approx(4 * 8 * 750, rel=0.35)
    assert apart.diagnose().r_hat > 1.5 and apart.diagnose().disagreement == pytest.approx(0.09, abs=0.01)
    rule = PaperRule(1)
    assert [rule.met(np.array([x])) for x in (0, 1, 0.5)] == [False, False, True]


def test_it_sees_through_gaps_and_noise():
    records, truth = hyperbench.simulate("double", n_traits=4, n_records=600, missing=0.2, noise=0.04)
    fit = hyperbench.fit(records, "hypertraps", estimate_errors=True, max_iterations=250)
    assert np.abs(ordering(fit) - truth.ordering().values).max() < 0.1
    assert fit.summary["false_negative"] == pytest.approx(0.04, abs=0.03)
    with pytest.raises(Refusal, match="likelihood=exact"):
        hyperbench.fit(records, "hypertraps", likelihood="sampled", kernel="gaussian")


@pytest.mark.slow
def test_sampled_paths_give_the_same_posterior_through_gaps_and_noise():
    records = hyperbench.simulate("random-pairwise", n_traits=3, n_records=25, missing=0.2, noise=0.04).records
    settings = {"false_negative": 0.05, "max_iterations": 1500}
    exact, sampled = (
        hyperbench.fit(records, "hypertraps", likelihood=each, **settings) for each in ("exact", "sampled")
    )
    assert np.abs(ordering(exact) - ordering(sampled)).max() < 0.05


def test_sampled_paths_work_past_64_traits():
    records = hyperbench.simulate("single", n_traits=70, n_records=60).records
    method = registry.methods.create("hypertraps", {"max_iterations": 25, "ensembles": 2})
    fit = method.fit(Records(records.traits, records.states), Context())
    assert fit.details["likelihood"] == "sampled" and not fit.converged
    assert np.corrcoef(fit.dynamics.ordering().values @ np.arange(70), np.arange(70))[0, 1] > 0.9


def test_long_paths_do_not_take_the_order_of_the_columns():
    fit = registry.methods.create("hypertraps", {"max_iterations": 20}).fit(
        snapshots(*["1" * 40 + "0"] * 10), Context()
    )
    assert abs(np.corrcoef((fit.dynamics.ordering().values @ np.arange(41))[:40], np.arange(40))[0, 1]) < 0.5
