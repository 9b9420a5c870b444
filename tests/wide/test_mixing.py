"""The test of mixing, and the symmetry between identical traits, on chains whose law is known."""

from itertools import permutations, product

import numpy as np
import pytest
from arviz_stats.base import array_stats

from hyperbench import Rates
from hyperbench.data.records import PartialOrders
from hyperbench.inference import mixing
from hyperbench.models.rules import Rules

DISTINCT = np.eye(3, dtype=np.int8)
TWINS = np.array([[1, 1, 0], [0, 0, 1], [-1, -1, 0]])
NO_PLACES = np.zeros(0, np.intp)


def orders_of(columns, rules=None, per_trait=NO_PLACES):
    return mixing.Orders(columns, rules, lambda x: Rates(x[:9].reshape(3, 3)), per_trait)


def sample(orders, lead):
    """Independent normal draws, in which chain k favours the first trait over the second by lead(k)."""

    def chain(number):
        rng = np.random.default_rng(1000 + number)
        while True:
            yield rng.normal(np.diag([lead(number), -lead(number), 0]).ravel(), 0.2)

    return mixing.run_chains(chain, orders, size=9, first_length=100, max_iterations=5000, n_draws=200, threads=1)


def summary_of(drawn, orders, shift=0):
    centres = drawn.draws.mean(axis=1) + shift
    return drawn.summary(orders.symmetrised(centres.mean(axis=0)), centres, orders, 200, np.random.default_rng(0))


@pytest.mark.parametrize("n_draws", [8, 37, 200])
def test_r_hat_and_the_effective_sample_size_are_those_of_arviz(n_draws):
    rng = np.random.default_rng(n_draws)
    for memory, apart, digits in product((-0.5, 0, 0.9), (0, 2), (0, 6)):
        chains = rng.normal(size=(4, n_draws))
        for k in range(1, n_draws):
            chains[:, k] += memory * chains[:, k - 1]
        chains = (chains * rng.uniform(1, 1 + apart, (4, 1)) + rng.normal(0, apart, (4, 1))).round(digits)
        r_hat, ess, _ = mixing.diagnose(chains[..., None], np.ones(1))
        assert r_hat == pytest.approx(array_stats.rhat(chains))
        assert ess == pytest.approx(array_stats.ess(chains, method="mean"), rel=1e-6 if n_draws > 100 else 0.05)


def test_chains_in_one_mode_stop_at_once_and_give_one_model():
    drawn = sample(orders := orders_of(DISTINCT), lambda _: 2)
    members, draws = summary_of(drawn, orders)
    assert drawn.mixed and drawn.iterations == 400 and len(draws) == 200
    assert members == pytest.approx(np.diag([2, -2, 0]).reshape(1, 9), abs=0.05)


def test_chains_in_two_modes_are_joined_by_others_and_give_their_mixture():
    drawn = sample(orders := orders_of(DISTINCT), lambda number: 2 if number else -2)
    members, draws = summary_of(drawn, orders)
    assert drawn.stop_reason == "chains disagree" and drawn.iterations < 3000 and len(drawn.draws) == 16
    assert drawn.diagnosis.disagreement == pytest.approx(np.tanh(2), abs=0.03)
    assert (members == draws).all() and (draws[:, 0] < 0).mean() == pytest.approx(1 / 16, abs=0.01)


@pytest.mark.parametrize("lead", [lambda _: 2, lambda number: 2 * (-1) ** number])
def test_mirror_images_count_as_one_mode_and_are_both_reported(lead):
    drawn = sample(orders := orders_of(TWINS), lead)
    members, _ = summary_of(drawn, orders)
    assert drawn.mixed and (members[:, 0] > members[:, 4]).mean() == 0.5


def test_a_centre_outside_the_draws_is_not_the_estimate():
    drawn = sample(orders := orders_of(DISTINCT), lambda _: 2)
    assert len(summary_of(drawn, orders, 0.6 * np.eye(9)[1]).members) == 200


def test_a_constraint_or_a_gap_tells_traits_apart():
    needs = np.zeros((3, 3), bool)
    needs[2, :2] = True
    assert [block.tolist() for block in orders_of(TWINS, Rules.from_needs(needs)).blocks] == [[0, 1]]
    needs[2, 0] = False
    assert not orders_of(TWINS, Rules.from_needs(needs)).blocks
    assert not orders_of(np.vstack([TWINS, [0, -1, 0]])).blocks


@pytest.mark.parametrize(
    ("orders", "blocks"),
    [([[0, 0, 2], [0, 1, 2]], [[0, 1]]), ([[0, 0, 2], [1, 1, 2]], []), ([[0, 0, 1], [1, 1, 0]], [])],
)
def test_traits_with_different_observed_orders_are_told_apart(orders, blocks):
    records = PartialOrders(tuple("ABC"), np.ones((2, 3), np.int8), np.array(orders))
    assert [block.tolist() for block in orders_of(mixing.columns_of(records)).blocks] == blocks


def test_relabelling_and_its_mean_match_an_enumeration():
    orders, x = orders_of(np.ones((2, 3)), per_trait=np.arange(9, 12)), np.arange(13.0) ** 2 / 64
    theta = x[:9].reshape(3, 3)
    images = [(*theta[np.ix_(p, p)].ravel(), *x[9:12][list(p)], x[12]) for p in permutations(range(3))]
    assert set(map(tuple, orders.relabelled(np.tile(x, (60, 1)), np.random.default_rng(0)))) == set(images)
    assert orders.symmetrised(x) == pytest.approx(np.mean(images, axis=0))
