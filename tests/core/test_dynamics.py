import math
from collections import Counter

import numpy as np
import pytest

import enumeration as brute
import hyperbench
from hyperbench import Flow, Rates, Table
from hyperbench.inference.optimum import maximise_flow
from hyperbench.kernels.lattice import whole_cube
from hyperbench.models import dynamics as module
from hyperbench.models import mixture, paths
from hyperbench.models.mixture import Mixture
from hyperbench.models.paths import BeamSearch, best_paths, heaviest_edges
from hyperbench.models.rules import Rules
from hyperbench.models.storage import from_arrays, to_arrays
from support import bits, snapshots

N = 5
rng = np.random.default_rng(0)
KINDS = {
    "uniform": lambda: Rates.uniform(N),
    "independent": lambda: Rates(np.diag([1, 0, -1, 0.5, 2])),
    "rates": lambda: Rates(np.random.default_rng(1).normal(size=(N, N))),
    "posterior": lambda: Rates(np.random.default_rng(2).normal(size=(3, N, N))),
    "dag": lambda: Rates(np.diag([1, 0, -1, 0.5, 2]), Rules.from_needs(np.eye(N, k=-2, dtype=bool))),
    "table": lambda: brute.random_table(N, np.random.default_rng(3)),
    "restricted": lambda: hyperbench.fit(snapshots("11000", "01100", "01000", "10010"), "hyperhmm").dynamics,
    "smooth": lambda: hyperbench.fit(snapshots("11000", "01100", "01000"), "hyperhmm-smooth", strength=1).dynamics,
    "flow": lambda: maximise_flow(bits(["11100", "01110", "01000", "00001"]) == 1, 1e-3, 1000).flow,
    "mixture": lambda: Mixture([Rates.uniform(N), Flow.from_paths([[0, 1, 2, 3, 4]], [1])]),
    "nested": lambda: Mixture([KINDS["posterior"](), KINDS["dag"]()], [3, 1]),
}


@pytest.fixture(params=KINDS, scope="module")
def dynamics(request):
    return KINDS[request.param]()


def enumerated(dynamics):
    matrices = np.zeros((3, N, N))
    for order, probability in brute.path_probabilities(dynamics).items():
        steps = np.argsort(order)
        matrices += probability * np.array(
            [steps[:, None] == np.arange(N), steps[:, None] < steps, steps[:, None] + 1 == steps]
        )
    return matrices


def onward(dynamics, start):
    """The ways on from a state, with their probabilities given that a path is there."""
    ways = Counter()
    for order, probability in brute.path_probabilities(dynamics).items():
        if set(order[: len(start)]) == start and probability > 0:
            ways[order[len(start) :]] += probability
    return {way: probability / ways.total() for way, probability in ways.items()}


@pytest.mark.parametrize("dense", [True, False])
def test_the_next_trait_is_that_of_the_paths_through_a_state(dynamics, dense, monkeypatch):
    monkeypatch.setattr(mixture, "DENSE", N if dense else 0)
    for state, row in brute.row_of(dynamics).items():
        if len(state) < N and (ways := onward(dynamics, state)):
            assert row == pytest.approx(np.bincount([way[0] for way in ways], list(ways.values()), N), abs=1e-12)
        assert row.sum() == pytest.approx(float(len(state) < N))


def test_summaries_equal_enumeration(dynamics):
    for found, expected in zip(
        (dynamics.ordering(), dynamics.precedence(), dynamics.follows()), enumerated(dynamics), strict=True
    ):
        assert found.error == 0
        assert found.values == pytest.approx(expected, abs=1e-12)


def test_simulated_summaries_are_within_their_stated_error(dynamics, monkeypatch):
    expected = enumerated(dynamics)
    monkeypatch.setattr(module, "DENSE", 0)
    assert dynamics.follows().error > 0
    for found, exact in zip((dynamics.ordering(), dynamics.precedence()), expected, strict=False):
        assert np.abs(found.values - exact).max() <= 4.5 * found.error + 1e-12


def test_sampled_reach_is_unbiased(dynamics):
    chain = dynamics.components(1).chains[0]
    start, end = bits(["01000"]) == 1, bits(["11110"]) == 1
    exact = sum(
        p for _, states, p in brute.whole_paths(brute.row_of(chain), N, frozenset({1})) if frozenset(range(4)) in states
    )
    for n_paths in (1, 3, 200):  # one at a time, in small bundles, and split by binomial draws
        draws = np.exp(
            chain.sampled_log_reach(start.repeat(1500, 0), end.repeat(1500, 0), n_paths, np.random.default_rng(5))
        )
        assert abs(draws.mean() - exact) <= 4 * draws.std() / len(draws) ** 0.5 + 1e-12


@pytest.mark.parametrize("start", [frozenset(), frozenset({0, 1})])
def test_best_paths_equal_enumeration(dynamics, start):
    ways = onward(dynamics, start)
    found = best_paths(dynamics, 4, np.isin(np.arange(N), list(start)))
    assert found.proven
    assert np.exp(found.log_probabilities) == pytest.approx(sorted(ways.values(), reverse=True)[:4])
    assert [ways[tuple(path)] for path in found.traits] == pytest.approx(np.exp(found.log_probabilities))


def test_ways_of_different_lengths_are_searched_together(dynamics):
    starts = [frozenset({0, 1}), frozenset(), frozenset(range(N))]
    states = np.array([np.isin(np.arange(N), list(start)) for start in starts])
    *searched, empty = paths.BeamSearch(dynamics, states, np.ones_like(states)).best(100, beam=1000)
    for start, best in zip(starts, searched, strict=False):
        ways = onward(dynamics, start)
        assert np.exp(best.log_probabilities) == pytest.approx([ways[tuple(path)] for path in best.traits])
        assert np.exp(best.log_probabilities[0]) == pytest.approx(max(ways.values()))
    assert empty.traits.shape == (1, 0)


def test_a_narrow_beam_admits_it():
    start = np.zeros((1, 17), np.bool_)
    assert not BeamSearch(Rates.uniform(17), start, ~start).best(1, beam=2)[0].proven


def test_storage_keeps_everything(dynamics):
    again = from_arrays(to_arrays(dynamics, "x"), "x")
    states = whole_cube(N).states()
    assert (again.next_probabilities(states) == dynamics.next_probabilities(states)).all()
    assert (again.dense_flux() == dynamics.dense_flux()).all()


def test_wide_flow_has_exact_edges():
    edges = heaviest_edges(hyperbench.simulate("double", n_traits=100).truth)
    assert edges.error == 0
    assert edges.flux == pytest.approx(np.full(200, 0.5))


def test_rates_stay_finite_at_the_bounds_of_the_prior():
    theta = np.random.default_rng(0).choice([-10.0, 10.0], (200, 200))
    assert (np.sort(Rates(theta).sample_paths(20, rng), axis=1) == np.arange(200)).all()


def test_rows_need_no_normalising():
    assert Table.from_rows(np.array([[3.0, 1], [0, 0], [0, 0], [0, 0]])).ordering().values[:, 0] == pytest.approx(
        [0.75, 0.25]
    )


@pytest.mark.parametrize("n", [4, 30])
def test_a_mixture_of_two_paths_has_two_paths(n):
    forward = list(range(n))
    both = Mixture([Flow.from_paths([forward], [1]), Flow.from_paths([forward[::-1]], [1])])
    found = best_paths(both, 10)
    assert found.traits.tolist() == [forward, forward[::-1]] and found.proven
    assert np.exp(found.log_probabilities) == pytest.approx([0.5, 0.5])
    edges = heaviest_edges(both)
    assert edges.probabilities[(edges.flux > 0) & edges.states.any(axis=1)] == pytest.approx(np.ones(2 * n - 2))


def test_paths_that_cross_keep_to_their_own_member():
    crossing = Mixture([Flow.from_paths([[0, 1, 2, 3]], [1]), Flow.from_paths([[1, 0, 3, 2]], [1])], [0.7, 0.3])
    found = best_paths(crossing, 4)
    assert found.traits.tolist() == [[0, 1, 2, 3], [1, 0, 3, 2]]
    assert np.exp(found.log_probabilities) == pytest.approx([0.7, 0.3])


def test_a_search_through_a_sample_of_a_posterior_is_weighed_by_all_of_it_and_proves_nothing(monkeypatch):
    posterior = Rates(
        np.random.default_rng(0).normal(size=(4, 4)) + np.random.default_rng(1).normal(0, 0.3, (40, 4, 4))
    )
    monkeypatch.setattr(paths, "_MIXTURE_NUMBERS", 1)
    found, exact = best_paths(posterior, 3), brute.path_probabilities(posterior)
    assert not found.proven
    assert np.exp(found.log_probabilities) == pytest.approx(sorted(exact.values(), reverse=True)[:3])


def test_reach_inside_a_very_long_edge_does_not_underflow():
    n = 1500
    flow = maximise_flow(np.arange(n)[None] < 1400, 1e-3, 10).flow
    state = np.arange(n)[None] < 700
    assert flow.known_log_reach(state) == pytest.approx([-math.log(math.comb(1400, 700))])
    assert flow.next_probabilities(state)[0] == pytest.approx(((np.arange(n) < 1400) & ~state[0]) / 700)
