"""The order in carriers against a dense chain whose states are the traits in the order of their last gains."""

from dataclasses import replace
from itertools import permutations
from math import factorial

import numpy as np
import pytest
from scipy import stats
from scipy.linalg import expm

import dense_trees as dense
from hyperbench import Rates
from hyperbench.data.records import Series
from hyperbench.observation import tree_orders
from hyperbench.observation.relaxed_clock import RelaxedClock
from hyperbench.observation.tree import OnTree
from hyperbench.observation.tree_orders import inherited_orders, order_draws

THETA = np.array([[0.3, 1.0, -0.5], [-0.8, -0.5, 0.9], [0.4, 0.0, -0.2]])
LOSSES, ERRORS, NONE = np.array([1.2, 0.1, 0.5]), np.array([[0.05] * 3, [0.15] * 3]), np.zeros((2, 3))
LISTS = [order for size in range(4) for order in permutations(range(3), size)]
KEYS = np.array([sum(1 << j for j in order) for order in LISTS])
IN_ORDER = np.array(
    [[[j in order and i in order[: order.index(j)] for j in range(3)] for i in range(3)] for order in LISTS]
)
ANY_ROOT = dense.root_prior(3)[KEYS] / [factorial(len(order)) for order in LISTS]
EMPTY = np.eye(len(LISTS))[0]
PARENTS, LENGTHS = np.array([-1, 0, 1, 1, 0, 4, 4, 4]), np.array([0, 0.7, 0.5, 1.1, 0.3, 0.9, 0.4, 1.5])
TIPS = np.array([[1, 1, 0], [1, 1, 1], [0, 1, 1], [1, -1, 1], [0, 0, 1]])
TREE, ONE = dense.on_tree(PARENTS, TIPS, LENGTHS), np.ones(1)


@pytest.fixture
def many_sweeps(monkeypatch):
    monkeypatch.setattr(tree_orders, "CONSTANTS", replace(tree_orders.CONSTANTS, sweeps=4000))


def generator(losses):
    plain, q = dense.generator(THETA, losses), np.zeros((len(LISTS),) * 2)
    for row, order in enumerate(LISTS):
        for j in range(3):
            after = tuple(k for k in order if k != j) if j in order else (*order, j)
            q[row, LISTS.index(after)] = plain[KEYS[row], KEYS[row] ^ 1 << j]
    return q - np.diag(q.sum(axis=1))


def carriers_in_order(parents, transitions, start, recorded, errors):
    """`recorded` maps nodes to their rows. Each leaf's posterior comes from clamping it to each list in turn."""

    def likelihood(leaf, clamp):
        below = np.ones((len(parents), len(LISTS)))
        for node, row in recorded.items():
            below[node] = dense.emission(row, *errors)[KEYS]
        below[leaf] *= clamp
        for node in range(len(parents) - 1, 0, -1):
            below[parents[node]] *= transitions[node] @ below[node]
        return start @ below[0]

    total = np.zeros((3, 3))
    for leaf in set(recorded) - set(parents):
        joint, has = np.array([likelihood(leaf, clamp) for clamp in np.eye(len(LISTS))]), recorded[leaf] == 1
        total += np.tensordot(joint / joint.sum(), IN_ORDER, 1) * np.outer(has, has)
    return total


def on_the_tree(transitions, start, errors):
    return carriers_in_order(PARENTS, transitions, start, dict(zip(TREE.tree.tips, TIPS, strict=True)), errors)


def strictly(losses, errors):
    return on_the_tree([expm(generator(losses) * length) for length in LENGTHS], ANY_ROOT, errors)


@pytest.mark.parametrize(("losses", "errors"), [(0 * LOSSES, NONE), (LOSSES, ERRORS)], ids=["gains", "losses, errors"])
def test_tips_inherit_their_last_gains(many_sweeps, losses, errors):
    chain = Rates(THETA).observed(OnTree(losses, errors))
    assert inherited_orders([chain], ONE, TREE).before == pytest.approx(strictly(losses, errors), abs=0.06)


@pytest.mark.parametrize(("losses", "errors"), [(0 * LOSSES, NONE), (LOSSES, ERRORS)], ids=["gains", "losses, errors"])
def test_on_a_relaxed_clock_below_a_stem(many_sweeps, losses, errors):
    """A tip's branch moves with the odds 3 and an inner one with the odds 1, for a mean time of twice its length."""
    clock = RelaxedClock(np.array([np.log(2), 1, 0, 0, 0]), np.array([0, 0, np.log(3), 0, 0]), typical=1.0)
    q, stay, moving = generator(losses), np.eye(len(LISTS)), np.where(np.isin(np.arange(8), PARENTS), 0.5, 0.75)
    transitions = [(1 - p) * stay + p * np.linalg.inv(stay - 2 * t * q) for p, t in zip(moving, LENGTHS, strict=True)]
    expected = on_the_tree(transitions, EMPTY @ np.linalg.inv(stay - 0.6 * q), errors)
    chain = Rates(THETA).observed(OnTree(losses, errors, onset=0.6, clock=clock, root="stem"))
    assert inherited_orders([chain], ONE, TREE).before == pytest.approx(expected, abs=0.06)


def test_a_mixture_counts_by_its_weights(many_sweeps):
    chains = [Rates(THETA).observed(OnTree(losses, ERRORS)) for losses in (0 * LOSSES, 4 * LOSSES)]
    expected = 0.2 * strictly(0 * LOSSES, ERRORS) + 0.8 * strictly(4 * LOSSES, ERRORS)
    assert inherited_orders(chains, np.array([0.2, 0.8]), TREE).before == pytest.approx(expected, abs=0.06)


def test_a_series_is_conditioned_on_all_its_visits():
    visits = np.array([[[1, 0, 0], [0, 1, 0], [1, 1, 1]], [[0, 1, 1], [1, 1, -1], [1, 1, 0]]])
    n, q = 20, generator(LOSSES)
    states, times = np.tile(visits.reshape(-1, 3), (n, 1)), np.tile([0, 0.5, 1.5], 2 * n)
    series = Series(("A", "B", "C"), states, individuals=np.arange(6 * n) // 3, times=times)
    start, transitions = EMPTY @ np.linalg.inv(np.eye(len(q)) - 0.8 * q), [None, expm(0.5 * q), expm(q)]
    first, second = (carriers_in_order([-1, 0, 1], transitions, start, dict(enumerate(v)), ERRORS) for v in visits)
    chain = Rates(THETA).observed(OnTree(LOSSES, ERRORS, onset=0.8))
    orders = inherited_orders([chain], ONE, series, np.tile([0.5, 1.5], n))
    assert orders.before / n == pytest.approx(0.5 * first + 1.5 * second, abs=0.04)


def clones(n_clones, size):
    """In each clone A came on the stem, and B on the one branch that leads to all but one of its tips."""
    parents, states = [-1], []
    for _ in range(n_clones):
        top = len(parents)
        parents += [0, top, top, *[top + 2] * size, 0]
        states += [[1, 0], *[[1, 1]] * size, [0, 0]]
    return dense.on_tree(parents, np.array(states))


@pytest.mark.parametrize("n_clones", [1, 12])
def test_the_evidence_is_in_the_origins_and_not_in_the_tips(n_clones):
    chain, records = Rates(-12 * np.eye(2)).observed(OnTree(np.zeros(2), np.zeros((2, 2)))), clones(n_clones, 30)
    orders = inherited_orders([chain], ONE, records)
    assert [orders.probability[0, 1], orders.origins[0, 1], orders.same_branch[0, 1]] == pytest.approx([1, n_clones, 0])
    draws = order_draws([chain] * 200, records)
    assert stats.kstest(draws[:, 0, 1], stats.beta(n_clones + 0.5, 0.5).cdf).pvalue > 0.001


def test_each_chain_is_taken_on_its_own_tree():
    chain, first = Rates(-12 * np.eye(2)).observed(OnTree(np.zeros(2), np.zeros((2, 2)))), clones(3, 2)
    records = replace(first, other_trees=(first.with_traits([1, 0]),))
    assert inherited_orders([chain] * 3, np.array([0.4, 0.1, 0.5]), records).probability[0, 1] == pytest.approx(0.5)
