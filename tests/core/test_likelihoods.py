import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import rosen, rosen_der
from scipy.special import logsumexp

import enumeration as brute
import hyperbench
from hyperbench import (
    ByStep,
    ExactLikelihood,
    Likelihood,
    Noise,
    OnClock,
    RateFamily,
    Rates,
    Records,
    tables,
)
from hyperbench.inference.optimise import minimise_many
from hyperbench.kernels.lattice import whole_cube
from hyperbench.likelihood.free import FreeLikelihood
from hyperbench.models.rules import parse_rules
from hyperbench.trellis.build import compile_records
from support import snapshots


def checked_value(likelihood, x):
    """The log-likelihood, once its gradient has matched finite differences."""
    weights = likelihood.weights()
    steps = 1e-5 * np.eye(len(x))
    numeric = [
        (sum(likelihood.evaluate(x + h, weights)[:2]) - sum(likelihood.evaluate(x - h, weights)[:2])) / 2e-5
        for h in steps
    ]
    found = likelihood.evaluate(x, weights)
    assert found.gradient == pytest.approx(numeric, abs=1e-6, rel=1e-6)
    assert likelihood.record_log_likelihoods(x).sum() == pytest.approx(found.log_likelihood)
    return found.log_likelihood


def by_enumeration(chain, records):
    observation = chain.observation
    return np.log(
        brute.expected_counts(brute.row_of(chain), records, observation.noise, observation.step_weights, False)[0]
    )


def recorded_on_clock(distribution, records, noise):
    states = [frozenset(np.flatnonzero(state).tolist()) for state in whole_cube(records.n_traits).states()]
    return np.array([distribution @ [brute.emission(state, row, noise) for state in states] for row in records.states])


@given(brute.cases(), st.booleans(), st.booleans())
def test_rates_by_step_equal_enumeration(case, constrain, estimate):
    records, noise, rng = case
    noise = Noise(noise.false_positive, noise.false_negative, estimate)
    likelihood = ExactLikelihood(records, RateFamily("step", noise, parse_rules(["2 needs 1"] * constrain, records)))
    x = rng.normal(size=likelihood.size)
    assert checked_value(likelihood, x) == pytest.approx(by_enumeration(likelihood.model(x), records).sum(), abs=1e-9)


@given(brute.cases(kinds=["snapshots"]), st.booleans(), st.booleans())
def test_rates_on_a_clock_equal_the_resolvent_of_their_generator(case, effects, estimate):
    records, noise, rng = case
    noise = Noise(noise.false_positive, noise.false_negative, estimate)
    likelihood = ExactLikelihood(records, RateFamily("clock", noise, observation_effects=effects))
    x = rng.normal(size=likelihood.size)
    chain = likelihood.model(x)
    expected = recorded_on_clock(
        brute.clock_distribution(chain.theta, chain.observation.effects), records, chain.observation.noise
    )
    assert checked_value(likelihood, x) == pytest.approx(np.log(expected).sum(), abs=1e-9)


@given(brute.cases(), st.booleans(), st.booleans())
def test_departing_rates_equal_enumeration_in_every_lane(case, constrain, on_clock):
    records, noise, rng = case
    on_clock &= records.kind == "snapshots"
    below = compile_records(records, noise).lattice.states()
    departing = rng.permutation(below[(rng.random(len(below)) < 0.6) | ~below.any(axis=1)])
    rules = parse_rules(["2 needs 1"] * constrain, records)
    likelihood = ExactLikelihood(
        records, RateFamily("clock" if on_clock else "step", noise, rules, departing=departing)
    )
    x, weights = rng.normal(size=(11, likelihood.size)), rng.random((11, len(likelihood.weights())))
    chain = likelihood.model(x[0])
    if on_clock:
        rates = np.exp(chain.log_rates(whole_cube(records.n_traits).states()))
        expected = np.log(recorded_on_clock(brute.observed_on_clock(rates, np.ones(len(rates))), records, noise))
    else:
        expected = by_enumeration(chain, records)
    assert checked_value(likelihood, x[0]) == pytest.approx(expected.sum(), abs=1e-9)
    for found, alone in zip(
        likelihood.evaluate_rows(x, weights), Likelihood.evaluate_rows(likelihood, x, weights), strict=True
    ):
        assert found == pytest.approx(alone, abs=1e-10)


def test_many_minima_are_found_side_by_side():
    centres = np.random.default_rng(0).normal(size=(9, 4))

    def objective(x, rows):
        return np.array([rosen(each) for each in x - centres[rows]]), np.array(
            [rosen_der(each) for each in x - centres[rows]]
        )

    found = minimise_many(objective, centres + 0.5, [np.full(4, 0.1)] * 5 + [np.eye(4) / 20] * 4, 1e-12, 500)
    assert found.converged.all() and found.x == pytest.approx(centres + 1, abs=1e-4)
    assert not minimise_many(objective, centres + 0.5, [np.eye(4)] * 9, 1e-12, 3).converged.any()


@given(brute.cases())
def test_the_free_hypercube_equals_enumeration(case):
    records, noise, rng = case
    likelihood = FreeLikelihood(compile_records(records, noise), Rates.uniform(records.n_traits))
    edges = likelihood.lattice.split(
        brute.random_table(records.n_traits, rng).next_probabilities(likelihood.lattice.states())
    )[0]
    x = np.r_[edges, rng.uniform(0.1, 0.3, likelihood.size - len(edges))]
    assert checked_value(likelihood, x) == pytest.approx(by_enumeration(likelihood.model(x), records).sum(), abs=1e-9)


@pytest.mark.parametrize("noise", [Noise(), Noise(0.1, 0.2), Noise(0.1, 0)])
def test_scores_on_a_clock_are_given_the_recorded_count(noise):
    rng, cube = np.random.default_rng(0), whole_cube(4)
    theta, effects, records = rng.normal(size=(4, 4)), rng.normal(size=4), Records(tuple("abcd"), cube.states())
    recorded = recorded_on_clock(brute.clock_distribution(theta, effects), records, noise)
    scores = Rates(theta).observed(OnClock(noise, effects)).scores(records).values
    assert np.exp(scores) == pytest.approx(recorded / np.bincount(cube.steps, recorded)[cube.steps])


def test_with_gaps_every_count_is_equally_likely_on_a_clock_too():
    theta, steps, records = np.random.default_rng(0).normal(size=(3, 3)), whole_cube(3).steps, snapshots("0??", "11?")
    true = brute.clock_distribution(theta)
    expected = recorded_on_clock(true / np.bincount(steps, true)[steps] / 4, records, Noise())
    assert np.exp(Rates(theta).observed(OnClock()).scores(records).values) == pytest.approx(expected)


def test_a_clock_is_counted_rightly():
    theta = np.random.default_rng(0).normal(size=(4, 4))
    exact = brute.clock_distribution(theta)
    simulated = np.exp(OnClock().log_count_probabilities(Rates(theta), 4, exact=False))
    assert simulated.mean(axis=0) == pytest.approx(np.bincount(whole_cube(4).steps, exact), rel=0.05)


@pytest.fixture(scope="module")
def long_series():
    """1,500 visits with a fifth of their values wrong, whose likelihood is near 1e-980."""
    true = np.arange(1500)[:, None] >= [400, 800, 1200]
    return Records(
        tuple("ABC"), true ^ (np.random.default_rng(0).random(true.shape) < 0.2), individuals=np.zeros(1500, int)
    )


def test_a_long_noisy_series_equals_a_forward_pass_in_logs(long_series):
    theta, noise, states = np.random.default_rng(0).normal(size=(3, 3)), Noise(0.2, 0.2), whole_cube(3).states()
    step = np.zeros((8, 8))
    for s, j in np.argwhere(~states):
        step[s, s | 1 << j] = Rates(theta).next_probabilities(states)[s, j]
    reach, log_f = np.linalg.inv(np.eye(8) - step), np.r_[0, np.full(7, -np.inf)]
    for row in long_series.states:
        log_f = logsumexp(log_f[:, None], b=reach, axis=0) + np.log(np.where(states == row, 0.8, 0.2)).sum(axis=1)
    chain = Rates(theta).observed(ByStep(noise))
    assert chain.log_likelihoods(long_series).values == pytest.approx([logsumexp(log_f)])
    assert checked_value(ExactLikelihood(long_series, RateFamily("step", noise)), theta.ravel()) == pytest.approx(
        logsumexp(log_f)
    )
    assert logsumexp(log_f) < chain.scores(long_series).values[0] < 0


@pytest.mark.parametrize("method", ["hyperhmm", "hyperhmm-viterbi", "hyperhmm-smooth", "pairwise"])
def test_a_long_noisy_series_is_fitted_and_decoded(method, long_series):
    fit = hyperbench.fit(long_series, method, false_positive=0.2, false_negative=0.2)
    assert fit.precedence.values[[0, 1], [1, 2]].min() > 0.9 and -2500 < fit.summary["log_likelihood"] < -2000
    assert tables.histories(fit).history.tolist() == ["A → B → C"]
