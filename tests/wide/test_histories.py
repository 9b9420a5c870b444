"""The path sampler against enumeration."""

import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import enumeration as brute
import hyperbench
from hyperbench import ExactLikelihood, Noise, RateFamily, Rates, Records, Refusal, SampledLikelihood, Snapshots
from hyperbench.histories import histories as annealing
from hyperbench.histories.histories import Histories
from hyperbench.histories.model import PathModel
from hyperbench.inference.stochastic import Curvature
from hyperbench.models.rules import parse_rules
from support import snapshots

COPIES = 1500


def enumerated(chain, records, noise, steps=None):
    rows = brute.row_of(chain)
    return [list(brute.explanations(rows, records, r, noise, steps)) for r in range(records.n_records)]


def repeated(records, times=COPIES):
    return records.take(np.arange(records.n_records).repeat(times))


def random_model(records, noise, rng, ruled):
    n, rules = records.n_traits, parse_rules(["2 needs 1"], records) if ruled else None
    steps = rng.dirichlet(np.full(n + 1, 3)) if isinstance(records, Snapshots) else None
    return PathModel(rng.normal(size=(n, n)), rules, noise, None, None if steps is None else np.log(steps)), steps


@settings(max_examples=35)
@given(brute.cases(kinds=brute.ALL_KINDS), st.booleans())
def test_annealing_is_unbiased_and_its_paths_follow_their_posterior(case, ruled):
    records, noise, rng = case
    model, steps = random_model(records, noise, rng, ruled)
    histories = Histories(repeated(records), noise, rng)
    estimates = np.exp(histories.restart(model, 12)).reshape(-1, COPIES)
    for _ in range(20):
        histories.redraw(model, np.ones(estimates.size))
    owner, _, gained = histories.steps()
    paths = [tuple(each[:-1].tolist()) for each in np.split(gained, np.flatnonzero(np.diff(owner)) + 1)]
    for r, ways in enumerate(enumerated(Rates(model.theta, model.rules), records, noise, steps)):
        total, exact = sum(way[-1] for way in ways), Counter()
        assert abs(estimates[r].mean() - total) <= 5 * estimates[r].std() / COPIES**0.5 + 1e-6 * total
        for order, _, visits, joint in ways:
            exact[order[: visits[-1]]] += joint / total
        found = Counter(paths[r * COPIES : (r + 1) * COPIES])
        assert found.keys() <= exact.keys()
        assert [found[path] / COPIES for path in exact] == pytest.approx([*exact.values()], abs=0.06)


@pytest.mark.parametrize("noise", [Noise(), Noise(0.1, 0.2)])
def test_on_a_clock_it_matches_the_generator(noise):
    rng, records = np.random.default_rng(0), snapshots("1110", "0?1?", "1111", "0000")
    theta, effects = rng.normal(size=(4, 4)), rng.normal(size=4)
    chances = brute.clock_distribution(theta, effects)
    states = [frozenset(j for j in range(4) if key >> j & 1) for key in range(16)]
    exact = [chances @ [brute.emission(state, row, noise) for state in states] for row in records.states]
    found = Histories(repeated(records), noise, rng).restart(PathModel(theta, None, noise, effects), 20)
    assert np.exp(found).reshape(4, -1).mean(axis=1) == pytest.approx(exact, rel=0.05)


def test_paths_cross_between_listed_pathways_that_no_single_move_joins():
    records, rng = repeated(snapshots("11110")), np.random.default_rng(0)
    rules = parse_rules(["start -> 1, 2", "1 -> 3", "1, 3 -> 2", "2 -> 4", "2, 4 -> 1"], records)
    histories, theta = Histories(records, Noise(), rng), np.diag([1.5, 0, 0, 0, 0])
    histories.restart(PathModel(-theta, rules), 40)
    for _ in range(20):
        histories.redraw(PathModel(theta, rules), np.ones(COPIES))
    assert (histories.steps()[2][::5] == 0).mean() == pytest.approx(1 / (1 + np.exp(-1.5)), abs=0.04)


def test_extreme_rates_on_long_paths_neither_overflow_nor_vanish():
    n, rng = 150, np.random.default_rng(0)
    theta = np.full((n, n), -9.0)
    theta[np.arange(n - 1), np.arange(1, n)], theta[0, 0] = 9, 9
    histories = Histories(snapshots("1" * 140 + "0" * 10), Noise(), rng)
    histories.restart(PathModel(theta), 50)
    found, order = histories.follow(PathModel(theta), np.ones(1)), histories.steps()[2][:-1]
    states = np.argsort(np.r_[order, 140:n]) < np.arange(140)[:, None]
    assert found.before[0] == pytest.approx(
        np.log(Rates(theta).next_probabilities(states)[np.arange(140), order]).sum()
    )


FAMILIES = {
    "complete pairs": ({"kind": "pairs"}, RateFamily()),
    "gaps by step": ({"missing": 0.2}, RateFamily()),
    "series with errors": ({"kind": "series", "noise": 0.05, "missing": 0.1}, RateFamily(noise=Noise(estimate=True))),
    "clock": ({"missing": 0.1}, RateFamily("clock", Noise(0.05, 0.1), observation_effects=True)),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_the_gradient_given_paths_is_right_and_its_mean_is_the_exact_one(name):
    given, family = FAMILIES[name]
    records, rng = (
        hyperbench.simulate("random-pairwise", n_traits=4, n_records=30, **given).records,
        np.random.default_rng(0),
    )
    exact, sampled = ExactLikelihood(records, family), SampledLikelihood(records, family, rng, sum_light=False)
    x, chosen = rng.normal(0, 0.7, exact.size), np.arange(40) // 2
    weights, (value, _, gradient) = sampled.weights(chosen), exact.evaluate(x, exact.weights(chosen))
    draws = [sampled.given_paths(x, weights, redraw=True).gradient for _ in range(2000)]
    assert np.mean(draws, axis=0) == pytest.approx(gradient, abs=0.5)
    assert sampled.value(x, weights) == pytest.approx(value, abs=2)
    ends = [[sum(sampled.given_paths(x + h, weights)[:2]) for h in side * 1e-6 * np.eye(len(x))] for side in (1, -1)]
    assert sampled.given_paths(x, weights).gradient == pytest.approx(np.subtract(*ends) / 2e-6, abs=1e-5)
    other = x + rng.normal(0, 0.2, len(x))
    assert sampled.change(x, other, weights) == pytest.approx(exact.value(other, exact.weights(chosen)) - value, abs=1)


def test_light_records_are_summed_exactly_whatever_the_order_of_the_rows():
    words = ["1" * 19 + "0?0", "110" + "0" * 19, "0110" + "0" * 18, "1" + "0" * 21]
    for order in itertools.islice(itertools.permutations(range(4)), 0, 24, 7):
        likelihood = SampledLikelihood(snapshots(*(words[i] for i in order)))
        assert likelihood.is_light[likelihood.terms].tolist() == [i > 0 for i in order]
        values = np.exp(likelihood.record_log_likelihoods(np.zeros(likelihood.size)))[np.argsort(order)] * 23
        assert values == pytest.approx([1 / 1540 + 1 / 231, 1 / 231, 1 / 231, 1 / 22])  # one over 22 choose k


def test_a_newton_step_given_the_paths_is_about_the_right_length_in_every_direction():
    records = hyperbench.simulate("random-pairwise", n_traits=8, n_records=2000, density=0, base_spread=0).records
    likelihood = SampledLikelihood(records, sum_light=False)
    x, weights, rng = np.zeros(64), likelihood.weights(), np.random.default_rng(0)
    curvature, at_x = Curvature(likelihood, x, weights, np.ones(64)), likelihood.given_paths(x, weights).gradient
    hessian = np.array([at_x - likelihood.given_paths(h, weights).gradient for h in 1e-5 * np.eye(64)]) / 1e-5
    inverse = np.array([curvature.solve(unit, np.inf) for unit in np.eye(64)])
    sizes = np.linalg.eigvals(inverse @ (hessian + np.eye(64))).real
    assert sizes.min() > 0.6 and sizes.max() < 1.3
    assert np.cov([curvature.noise(rng) for _ in range(4000)], rowvar=False) == pytest.approx(inverse, abs=0.02)


def test_unknown_values_get_their_posterior_chances():
    records, rng = snapshots(*["1??0"] * 20), np.random.default_rng(0)
    model, steps = random_model(records, Noise(), rng, False)
    ways = enumerated(Rates(model.theta), records.take(np.arange(1)), Noise(), steps)[0]
    exact = [
        sum(joint for _, states, k, joint in ways if j in states[k[0]]) / sum(w[-1] for w in ways) for j in range(4)
    ]
    assert annealing.true_chances(model, records, rng).mean(axis=0) == pytest.approx(exact, abs=0.02)


def test_pooling_takes_the_bias_out_of_lognormal_estimates():
    batches = np.random.default_rng(0).normal(-0.25, 0.5**0.5, (4, 20_000))  # each is unbiased for 1
    values, error = annealing.pooled(batches)
    assert np.log(np.exp(batches).mean(axis=0)).mean() < -0.06 and abs(values.mean()) < 0.015
    assert error == pytest.approx(values.std() * 20_000**0.5, rel=0.25)


def test_a_record_that_the_rules_forbid_is_refused_by_name():
    records = Records(tuple("abc"), np.array([[1, 1, 0], [0, 1, 0], [1, 0, 0]]))
    with pytest.raises(Refusal, match="record 2, 010, is impossible under the constraints"):
        hyperbench.fit(records, "pairwise", likelihood="sampled", constraints="b needs a")


@pytest.mark.parametrize("given", [{"free_start": True}, {"departing": np.zeros((1, 2), bool)}])
def test_what_the_sampler_cannot_follow_is_refused(given):
    with pytest.raises(ValueError, match="need the exact likelihood"):
        SampledLikelihood(Snapshots("AB", [[1, 0], [0, 0]]), RateFamily("clock", **given))
