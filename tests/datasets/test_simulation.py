"""Both loops of the simulator against matrix exponentials of generators that are written out here."""

from itertools import product

import numpy as np
import pytest
from scipy.linalg import expm

from dense_trees import generator
from distributions import assert_drawn_from, cube, keys
from hyperbench import Noise, Rates
from hyperbench.arrays import pack
from hyperbench.data.forest import Forest
from hyperbench.models.rates import DepartingRates
from hyperbench.models.rules import Rules
from hyperbench.observation.relaxed_clock import RelaxedClock
from hyperbench.observation.step import ByStep
from hyperbench.observation.tree import OnTree
from hyperbench.simulation import Branches, Simulator
from support import bits

N = 20_000
THETA = np.array([[0.5, -1.0, 0.7], [1.2, -0.3, 0.0], [0.0, 0.9, -1.0]])
LOSSES, NO_ERRORS = np.array([0.8, 0.0, 1.5]), np.zeros((2, 3))
# Trait 2 needs trait 0, and from the state with trait 0 alone, only trait 2 may come.
RULES = Rules(bits(["000", "000", "100"]) == 1, bits(["100"]) == 1, bits(["001"]) == 1)
DEPARTURES = {0: [0, 1.5, 0], 1: [0, 2.0, -1.0], 5: [0, 1.0, 0]}


def chain_of(ruled, departing, fastest=None, losses=LOSSES):
    chain = Rates(THETA, RULES if ruled else None)
    if departing:
        chain = DepartingRates(chain, pack(cube(3)[list(DEPARTURES)]), np.array(list(DEPARTURES.values())))
    return chain.observed(OnTree(losses, NO_ERRORS, fastest=fastest))


def generator_of(ruled, departing, fastest=None, losses=LOSSES):
    matrix = np.zeros((8, 8))
    for key, j in product(range(8), range(3)):
        state = cube(3)[key]
        gain = np.exp(THETA[j, j] + state @ THETA[:, j] + departing * DEPARTURES.get(key, [0] * 3)[j])
        forbidden = ruled and ((j == 2 and not state[0]) or (key == 1 and j == 1))
        matrix[key, key ^ 1 << j] = losses[j] if state[j] else 0 if forbidden else gain
    for row in matrix:
        if fastest and row.sum() > fastest / 2:
            row *= (fastest - fastest**2 / 4 / row.sum()) / row.sum()
    return matrix - np.diag(matrix.sum(axis=1))


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("model", [(False, False), (True, False), (False, True), (True, True), (True, True, 2.0)])
def test_two_visits_follow_the_matrix_exponential(model, compiled):
    rng = np.random.default_rng(0)
    starts = rng.integers(8, size=N)
    branches = Branches(np.r_[np.full(N, -1), np.arange(N)], np.repeat([0.4, 0.7], N))
    evolved = Simulator(chain_of(*model), compiled).evolve(branches, np.tile(cube(3)[starts], (2, 1)), rng)
    matrix, (first, second) = generator_of(*model), keys(evolved.states).reshape(2, N)
    assert_drawn_from(64 * starts + 8 * first + second, expm(0.4 * matrix)[:, :, None] * expm(0.7 * matrix) / 8)
    never = expm(0.4 * matrix[::2, ::2]).sum() / 8  # the even states lack trait 0
    assert_drawn_from(evolved.ever[:N, 0], np.array([never, 1 - never]))


def test_a_relaxed_clock_draws_the_lengths():
    """A tip's branch, 2 typical ones long, moves with the odds 3, and then for a mean time of 0.25 · 2² · 1.5."""
    clock = RelaxedClock(np.array([0, 2, np.log(1.5), 0, 0]), np.array([0, 0, np.log(3), 0, 0]), typical=0.25)
    simulator = Simulator(Rates(THETA).observed(OnTree(LOSSES, NO_ERRORS, clock=clock)))
    expected = (np.eye(8) / 4 + 3 / 4 * np.linalg.inv(np.eye(8) - 1.5 * generator_of(False, False)))[1]
    parents, rng = np.r_[-1, np.zeros(N, int)], np.random.default_rng(0)
    star = Forest(parents, 0.5 * (parents == 0), np.zeros((N + 1, 3), np.int8), 0.5, "year", is_series=False)
    branches = Branches(parents, simulator.durations_on(star)(rng))
    assert_drawn_from(keys(simulator.evolve(branches, cube(3)[1], rng).states[1:]), expected)


def test_loss_paces_scale_the_losses_alone():
    branches = Branches(np.full(N, -1), np.full(N, 0.6), np.full(N, 3.0))
    states = Simulator(chain_of(False, False)).evolve(branches, cube(3)[5], np.random.default_rng(0)).states
    assert_drawn_from(keys(states), expm(0.6 * generator_of(False, False, losses=3 * LOSSES))[5])


def test_gain_paces_scale_each_traits_gains():
    paces = np.array([3.0, 0.2, 1.0])
    branches = Branches(np.full(N, -1), np.full(N, 0.6), gain_paces=np.tile(paces, (N, 1)))
    states = Simulator(chain_of(False, False)).evolve(branches, cube(3)[0], np.random.default_rng(0)).states
    assert_drawn_from(keys(states), expm(0.6 * generator(THETA + np.diag(np.log(paces)), LOSSES))[0])


def test_a_quota_takes_so_many_steps():
    model = True, True, None, np.zeros(3)
    branches = Branches(np.full(N, -1), np.full(N, np.inf), quotas=np.full(N, 2), counted=np.ones((N, 3), bool))
    evolved = Simulator(chain_of(*model)).evolve(branches, cube(3)[0], np.random.default_rng(0))
    matrix = generator_of(*model)
    jumps = np.eye(8) + matrix / np.maximum(-matrix.diagonal(), 1e-300)[:, None]
    assert_drawn_from(keys(evolved.states), (jumps @ jumps)[0])
    spans = evolved.spans
    two_at_time_one = expm(matrix)[0, [3, 5, 6]].sum()
    assert ((spans[:, 0] < 1) & (spans[:, 1] > 1)).mean() == pytest.approx(two_at_time_one, abs=0.015)


def test_a_departure_is_found_past_one_word_of_traits():
    state, departures = np.arange(70)[None] == 66, 40.0 * (np.arange(70)[None] == 69)
    chain = DepartingRates(Rates.uniform(70), pack(state), departures)
    branches = Branches(np.full(40, -1), np.full(40, np.inf), quotas=np.full(40, 1), counted=np.ones((40, 70), bool))
    starts = np.arange(70) == np.repeat([66, 2], 20)[:, None]
    came = Simulator(chain).evolve(branches, starts, np.random.default_rng(0)).states[:, 69]
    assert came[:20].all() and came[20:].sum() < 4


@pytest.mark.parametrize("observation", [ByStep(Noise(0.1, 0.3)), OnTree(LOSSES, np.outer([0.1, 0.3], np.ones(3)))])
def test_records_get_the_observations_errors_and_the_given_gaps(observation):
    true, like = np.tile(bits(["011"]) == 1, (N, 1)), np.tile(bits(["00?"]), (N, 1))
    recorded = Simulator(Rates(THETA).observed(observation)).recorded(true, like, np.random.default_rng(0))
    assert recorded.mean(axis=0) == pytest.approx([0.1, 0.7, -1], abs=0.01)
