"""Every compiled form of the L² rates, and of the guided path sampler, against the plain one."""

import numpy as np
import pytest
from scipy.special import softmax

from hyperbench import ByStep, Chain, OnClock, Rates
from hyperbench.arrays import pack
from hyperbench.histories.model import PathModel, by_event, rows_of_rates
from hyperbench.kernels import guided, rates
from hyperbench.kernels.lattice import whole_cube
from hyperbench.kernels.rates import log_rates
from hyperbench.models.dynamics import count_precedences, count_steps
from hyperbench.models.rates import DepartingRates, MeanRates
from hyperbench.models.rules import Rules
from hyperbench.prediction import completions

N = 11  # more than one SIMD block, and no multiple of four
THETA = np.random.default_rng(0).normal(0, 0.7, (N, N))
EFFECTS = np.linspace(-1, 1, N)
ORDER = np.random.default_rng(1).permutation(N)
STATES = np.argsort(ORDER) < np.arange(N + 1)[:, None]  # along that order


@pytest.mark.parametrize("theta", [THETA, np.diag(THETA[0])])
def test_the_plain_rates_are_the_definition(theta):
    expected = [
        [theta[j, j] + sum(theta[i, j] for i in range(N) if state[i] and i != j) for j in range(N)] for state in STATES
    ]
    assert log_rates(theta, STATES) == pytest.approx(np.array(expected))
    assert log_rates(np.array([theta, 2 * theta]), STATES) == pytest.approx(np.multiply.outer([1, 2], expected))


def test_gains_keep_the_plain_rates_in_both_layouts():
    expected = np.exp(log_rates(THETA, STATES)) * ~STATES
    relative, simd = np.empty(N), rows_of_rates(1, N) + 1
    factors = PathModel(THETA, effects=EFFECTS).compiled().factors
    rates.simd_gain(simd, factors, N)
    for trait, state, row in zip(ORDER[:-1], STATES[1:], expected[1:], strict=False):
        rates.set_relative_rates(THETA, state, relative)
        assert relative == pytest.approx(row / row.max())
        events = np.r_[row, np.exp(state @ EFFECTS)]
        assert rates.simd_gain(simd, factors, trait) == pytest.approx(events.sum())
        assert by_event(simd, N)[0] == pytest.approx(events)


def test_gains_and_losses_keep_the_plain_rates():
    state, running = STATES[4].copy(), np.empty(N)
    rates.set_rates(np.exp(THETA), state, running)
    for trait in np.random.default_rng(2).integers(N, size=40):
        assert running == pytest.approx(np.exp(log_rates(THETA, state[None])[0]))
        state[trait] ^= True
        rates.flip(np.exp(THETA), running, trait, state[trait])


def test_compiled_paths_step_by_the_mean_of_the_plain_probabilities():
    chain, paths = MeanRates(np.array([THETA, THETA.T])), np.tile(ORDER, (20_000, 1))
    chain.finish_paths(paths, np.full(len(paths), 3), np.random.default_rng(0))
    first = chain.next_probabilities(STATES[3:4])[0]
    both = first[:, None] * chain.next_probabilities(STATES[3] | np.eye(N, dtype=bool))
    assert np.bincount(paths[:, 3] * N + paths[:, 4], minlength=N * N) / len(paths) == pytest.approx(
        both.ravel(), abs=0.01
    )


def departing_along_the_order():
    kept = STATES[[0, 1, 2, 6]]
    return DepartingRates(Rates(THETA), pack(kept), np.random.default_rng(4).normal(0, 1.5, kept.shape))


@pytest.mark.parametrize("chain", [Rates(THETA), Rates(200 * THETA), departing_along_the_order()])
def test_compiled_chances_are_the_plain_ones_in_any_order_of_states(chain):
    states = np.r_[whole_cube(N).states(), STATES[::-1], STATES[:1], np.random.default_rng(5).random((50, N)) < 0.5]
    gains, stops = chain.event_chances(states, EFFECTS)
    expected = softmax(np.c_[chain.log_rates(states), states @ EFFECTS], axis=1)
    np.testing.assert_allclose(np.c_[gains, stops], expected, rtol=1e-10, atol=1e-300)
    going_on = ~states.all(axis=1)
    rows = chain.next_probabilities(states)
    np.testing.assert_allclose(rows[going_on], softmax(chain.log_rates(states[going_on]), axis=1), rtol=1e-10)
    assert not rows[~going_on].any()


@pytest.mark.parametrize("chain", [Rates(THETA), Rates(200 * THETA), departing_along_the_order()])
def test_compiled_paths_have_the_exact_ordering(chain):
    paths = chain.sample_paths(40_000, np.random.default_rng(0))
    assert (np.sort(paths, axis=1) == np.arange(N)).all()
    shares = np.array([(paths == trait).mean(axis=0) for trait in range(N)])
    assert shares == pytest.approx(chain.ordering().values, abs=0.01)


def test_waits_after_the_needed_traits_give_the_exact_ordering():
    needs = np.tril(np.random.default_rng(6).random((N, N)) < 0.2, -1)[ORDER][:, ORDER]
    chain = Rates(np.diag(3 * THETA[0]), Rules.from_needs(needs))
    paths = chain.many_paths(40_000, np.random.default_rng(0))
    assert count_steps(paths) / len(paths) == pytest.approx(chain.ordering().values, abs=0.01)
    assert count_precedences(paths) / len(paths) == pytest.approx(chain.precedence().values, abs=0.01)
    assert not count_precedences(paths)[needs].any()


def test_bundles_of_one_path_are_the_plain_guided_paths():
    """The kernel picks from the low end of its uniform number, and `guided_walk` from the high end."""
    chain, start, end = Rates(THETA), STATES[2:3], STATES[9:10]
    uniforms = 1 - np.random.default_rng(3).random(N)
    *_, last = guided.guided_walk(chain.next_probabilities, start, end, None, lambda _, step: uniforms[[step]])
    assert (last.states == end).all()
    assert chain.sampled_log_reach(start, end, 1, np.random.default_rng(3)) == pytest.approx(last.log_weights)


def test_large_bundles_agree_with_the_plain_guided_paths():
    arguments = STATES[[0, 2]], STATES[[4, 7]], 20_000, np.random.default_rng(0)
    plain = Chain.sampled_log_reach(Rates(THETA), *arguments)
    assert Rates(THETA).sampled_log_reach(*arguments) == pytest.approx(plain, abs=0.03)


@pytest.mark.parametrize("observation", [ByStep(), OnClock(effects=EFFECTS)])
def test_compiled_completions_are_those_of_the_plain_guided_paths(observation):
    chain, row = Rates(THETA), np.array([1, -1, 0, 1, 1, 0, -1, -1, 0, 1, 0], np.int8)
    uniforms, on_clock = np.random.default_rng(4).random((20, N)), isinstance(observation, OnClock)
    reach, seen, traits, unseen = 0.0, 0.0, np.zeros(N), np.ones(len(uniforms))
    rows = np.tile(row, (len(uniforms), 1))
    # The kernel lists the present traits before the unknown ones, so the plain walk gets them in that order.
    order = np.argsort(-2 * (row == 1) - (row == -1), kind="stable")
    back = np.argsort(order)
    for at in guided.guided_walk(
        lambda states: chain.next_probabilities(states[:, back])[:, order],
        np.zeros(rows.shape, bool),
        rows[:, order] == 1,
        rows[:, order] == -1,
        lambda paths, step: 1 - uniforms[paths, step],
    ):
        states = at.states[:, back]
        stop = 1 / (1 + np.exp(-observation.stop_log_odds(chain, states))) if on_clock else 1.0
        weights = np.exp(at.log_weights) * at.done
        reach, weights = reach + weights.sum() / len(uniforms), weights * unseen[at.paths] * stop
        seen, traits = seen + weights.sum(), traits + weights @ states
        unseen[at.paths] *= 1 - stop * on_clock
    model, chances = (
        completions.Model.of(THETA, EFFECTS if on_clock else None, np.ones(N + 1), uniforms),
        np.empty((1, 2, N)),
    )
    log_reach = completions.complete(model, row[None], -1, chances)
    assert log_reach == pytest.approx([np.log(reach)])
    assert chances[0, 1] == pytest.approx(traits / seen)
