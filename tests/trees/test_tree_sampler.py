from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import trapezoid

import dense_trees as dense
from hyperbench import Rates, Records
from hyperbench.data.forest import Forest
from hyperbench.kernels.rates import log_rates
from hyperbench.kernels.tree_histories import eras_of, model_of
from hyperbench.models.rules import parse_rules
from hyperbench.observation import tree as module
from hyperbench.observation.base import SampleSizes
from hyperbench.observation.relaxed_clock import RelaxedClock
from hyperbench.observation.tree import OnTree
from hyperbench.observation.tree_sampler import HistorySampler, gates_of
from hyperbench_methods.mk.gibbs import shift
from support import slow

THETA = np.array([[-0.3, 1.5, -1], [0.8, -1, 1.2], [-1.5, 0.5, 0.2]])
LOSSES = np.array([0.5, 0.2, 1.0])
ERRORS = np.array([[0.1, 0.05, 0.2], [0.15, 0.1, 0.05]])
CLOCK = RelaxedClock(np.array([0.3, 0.5, 0.4, -0.2, 0.1]), np.array([0.2, 0.3, 0.8, 0.1, -0.3]), 0.5)
ROOTS = {"empty root": "empty"}


def test_ancestors_and_numbers_of_changes_equal_dense_sums():
    """The slope of the log-likelihood in a log rate, with the diagonal held, is the expected number of its changes."""
    records, q = dense.random_tree(np.random.default_rng(0), 12, 3), dense.generator(THETA, LOSSES)
    found = OnTree(LOSSES, ERRORS).ancestry(Rates(THETA), Forest.of(records))
    states, whole = dense.cube(3), dense.tree_likelihood(records.tree, q, *ERRORS)
    for j, has in enumerate(states.T):
        chances = [dense.tree_likelihood(records.tree, q, *ERRORS, (node, has)) / whole for node in range(12)]
        assert found.present[:, j] == pytest.approx(chances, abs=1e-8)
        for counts, moves in ((found.gains, has[:, None] < has), (found.losses, has[:, None] > has)):
            slope = np.log(dense.tree_likelihood(records.tree, q * (1 + 1e-6 * moves), *ERRORS) / whole) / 1e-6
            assert counts[j] == pytest.approx(slope, rel=1e-4)


STRICT = ["tree", "star", "irreversible", "constrained", "series", "no influence", "empty root"]
RELAXED = ["relaxed", "relaxed star", "relaxed irreversible", "relaxed no influence", "relaxed constrained"]


@pytest.mark.parametrize("case", [slow(case) if "constrained" in case else case for case in STRICT + RELAXED])
def test_sampled_histories_agree_with_the_exact_sums(case, monkeypatch):
    rng = np.random.default_rng(1)
    records = dense.random_tree(rng, 16, 3)
    if "star" in case:
        records = dense.on_tree([-1, *[0] * 8], rng.integers(2, size=(8, 3)), np.linspace(0.1, 3, 9))
    if case == "series":
        records = Records("ABC", rng.integers(-1, 2, (9, 3)), individuals=np.arange(9) // 3, times=np.arange(9) / 2)
    rules = parse_rules(["T2 needs T0", "T0 -> T1"] if "constrained" in case else [], records)
    losses = np.zeros(3) if "irreversible" in case else LOSSES
    theta = np.vstack([THETA[:2], [0, 0, 0.2]]) if "no influence" in case else THETA
    if case in RELAXED:
        observation = OnTree(losses, ERRORS, 0.8, clock=CLOCK, root="stem")
    else:
        observation = OnTree(losses, ERRORS, 0.8 if case == "series" else None, root=ROOTS.get(case, "any"))
    exact = observation.ancestry(Rates(theta, rules), Forest.of(records))
    monkeypatch.setattr(module, "EXACT_TRAITS", 0)
    monkeypatch.setattr(module, "SAMPLE_SIZES", SampleSizes(sweeps=20_000 if rules else 4000))  # rules slow the chain
    sampled = observation.ancestry(Rates(theta, rules), Forest.of(records))
    assert exact.exact and not sampled.exact
    assert sampled.present == pytest.approx(exact.present, abs=0.04)
    assert np.r_[sampled.gains, sampled.losses] == pytest.approx(np.r_[exact.gains, exact.losses], rel=0.05, abs=0.05)


@pytest.mark.parametrize("errors", [ERRORS, np.zeros((2, 3))], ids=["errors", "none"])
def test_the_chance_of_a_held_out_value_equals_dense_sums(errors):
    records = dense.random_tree(np.random.default_rng(2), 12, 3)
    tree, forest, q = records.tree, Forest.of(records), dense.generator(THETA, LOSSES)
    sampler, sums = HistorySampler(forest, None, np.random.default_rng(0)), np.zeros((3, 2, 12))
    for _ in range(3000):
        sampler.sweep(THETA, OnTree(LOSSES, errors, 0.8, clock=CLOCK, root="stem"), sums)
    model = {"paces": CLOCK.paces(forest), "root": dense.after_exponential_time(q, 0.8)[0]}
    whole = dense.tree_likelihood(tree, q, *errors, **model)
    for tip, j in np.ndindex(tree.tip_states.shape):
        hidden = tree.tip_states.copy()
        hidden[tip, j] = -1
        rest = dense.tree_likelihood(replace(tree, tip_states=hidden), q, *errors, **model)
        assert 3000 / sums[j, 1, tree.tips[tip]] == pytest.approx(whole / rest, rel=0.08)


def test_each_era_has_the_plain_rates_and_traits_past_the_first_eight_are_drawn_alike(monkeypatch):
    rng = np.random.default_rng(3)
    records, theta, losses = dense.random_tree(rng, 8, 9), rng.normal(-0.1, 0.5, (9, 9)), rng.random(9)
    forest, observation = Forest.of(records), OnTree(losses, np.full((2, 9), 0.1), clock=CLOCK)
    history = HistorySampler(forest, None, rng).sweep(theta, observation)
    eras = eras_of(forest.parents, history, model_of(theta, losses, observation.error_rates, gates_of(None, 9)))
    assert eras.rates == pytest.approx(np.exp(log_rates(theta, eras.states)) * ~eras.states)
    assert eras.leaving == pytest.approx(eras.rates.sum(axis=1) + eras.states @ losses)
    exact = observation.ancestry(Rates(theta), forest)
    monkeypatch.setattr(module, "EXACT_TRAITS", 0)
    monkeypatch.setattr(module, "SAMPLE_SIZES", SampleSizes(sweeps=4000))
    assert observation.ancestry(Rates(theta), forest).present == pytest.approx(exact.present, abs=0.05)


@pytest.mark.parametrize(("count", "expected"), [(0.0, 0.0), (0.0, 30.0), (2.0, 0.1), (400.0, 3.0)])
def test_a_log_rate_is_drawn_from_its_conditional(count, expected):
    rng, draws = np.random.default_rng(0), [0.0]
    for _ in range(4000):
        draws.append(draws[-1] + shift(count, expected * np.exp(draws[-1]), 0.5 - draws[-1], 0.7, rng))
    grid = np.linspace(-10, 10, 20001)
    logs = count * grid - expected * np.exp(grid) - 0.7 * (grid - 0.5) ** 2 / 2
    density = np.exp(logs - logs.max()) / trapezoid(np.exp(logs - logs.max()), grid)
    mean = trapezoid(density * grid, grid)
    sd = trapezoid(density * (grid - mean) ** 2, grid) ** 0.5
    assert (np.mean(draws[20:]), np.std(draws[20:])) == pytest.approx((mean, sd), abs=0.07 * sd)
