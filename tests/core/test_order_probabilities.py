"""Partial orders, P(A before B | the record) and the order in carriers, against enumeration of paths."""

import itertools
import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import enumeration as brute
from hyperbench import (
    ByStep,
    ExactLikelihood,
    Flow,
    Mixture,
    NetworkOfTraits,
    Noise,
    OnClock,
    RateFamily,
    Rates,
    Refusal,
    Rules,
    Series,
    Snapshots,
    TreeOfTraits,
    parallel,
)
from hyperbench.arrays import pack
from hyperbench.data.carriers import order_shares
from hyperbench.data.phylogeny import Tree
from hyperbench.data.records import PartialOrders, numbered_traits, tree_records
from hyperbench.histories.histories import Histories
from hyperbench.histories.model import PathModel
from hyperbench.kernels import lattice
from hyperbench.models.paths import BeamSearch
from hyperbench.models.rates import DepartingRates
from hyperbench.models.rules import parse_rules
from hyperbench.observation import base, carriers
from hyperbench.trellis.build import compile_records, exact_cost, path_orders
from support import bits, slow, snapshots


def every_pair(records):
    pairs = list(itertools.permutations(range(records.n_traits), 2))
    return np.array([(record, a, b) for record in range(records.n_records) for a, b in pairs])


def enumerated(chains, records, shares=None):
    """For `every_pair`. shares: (chains, records), the chance that each chain is behind each record."""
    mass = Counter()
    for (k, chain), record in itertools.product(enumerate(chains), range(records.n_records)):
        ways, start = (
            brute.true_histories(chain, records, record),
            np.flatnonzero(records.starts()[records.owners == record][0]),
        )
        total = sum(ways.values())
        for gained, joint in ways.items() if total else ():
            for pair in [*itertools.product(start, gained), *itertools.combinations(gained, 2)]:
                mass[record, *pair] += joint / total * (1 if shares is None else shares[k][record])
    both_ways = np.array([(mass[record, a, b], mass[record, b, a]) for record, a, b in every_pair(records)])
    either = both_ways.sum(axis=1)
    return np.divide(both_ways[:, 0], either, out=np.full(len(either), 0.5), where=either > 0), either


def enumerated_in_carriers(chains, records, weights=1, shares=None):
    """The mean of `enumerated` over the records, each by its weight and its chance of having both traits."""
    (values, either), pairs = enumerated(chains, records, shares), every_pair(records)
    sums = np.zeros((2, records.n_traits, records.n_traits))
    either = either * np.broadcast_to(weights, records.n_records)[pairs[:, 0]]
    np.add.at(sums, (slice(None), *pairs[:, 1:].T), [values * either, either])
    with np.errstate(invalid="ignore"):
        return sums[0] / sums[1]


def observed_at_random(chain, noise, on_clock, rng):
    n = chain.n_traits
    return chain.observed(
        OnClock(noise, rng.normal(size=n)) if on_clock else ByStep(noise, rng.dirichlet([3] * (n + 1)))
    )


def sample_everything(monkeypatch):
    monkeypatch.setattr(base, "sums_exactly", lambda *_: False)
    monkeypatch.setattr(base, "light_records", lambda records, *_: np.zeros(records.n_records, bool))


def sample_carriers(monkeypatch, most_light=-1):
    """Records with more traits than that are heavy."""
    monkeypatch.setattr(carriers, "EFFORT", carriers.Effort(exact_cost=0, most_paths=400, most_burn_in=8))
    monkeypatch.setattr(carriers, "sums_exactly", lambda *_: False)
    monkeypatch.setattr(
        carriers, "light_records", lambda records, *_: (records.final_states != 0).sum(axis=1) <= most_light
    )


@settings(max_examples=120)
@given(brute.cases(kinds=brute.ALL_KINDS), st.booleans(), st.booleans())
def test_exact_order_probabilities_equal_enumeration(case, on_clock, as_table):
    records, noise, rng = case
    n = records.n_traits
    chain = brute.random_table(n, rng) if as_table else Rates(rng.normal(size=(n, n)))
    chain = observed_at_random(chain, noise, on_clock, rng)
    values, error = chain.order_probabilities(records, every_pair(records))
    assert error == 0
    assert values == pytest.approx(enumerated([chain], records)[0], abs=1e-10)
    weights = rng.uniform(0.1, 1, records.n_records)
    values, error = chain.order_in_carriers(records, weights)
    assert error == 0
    assert values == pytest.approx(enumerated_in_carriers([chain], records, weights), abs=1e-9, nan_ok=True)


@settings(max_examples=40)
@given(brute.cases(kinds=["partial orders"]), st.booleans())
def test_likelihoods_of_partial_orders_equal_enumeration(case, on_clock):
    records, noise, rng = case
    likelihood = ExactLikelihood(records, RateFamily("clock" if on_clock else "step", noise))
    x = rng.normal(size=likelihood.size)
    ways = [brute.true_histories(likelihood.model(x), records, record) for record in range(records.n_records)]
    assert np.exp(likelihood.record_log_likelihoods(x)) == pytest.approx([sum(way.values()) for way in ways])


def mixed_records(kind, gaps):
    rng = np.random.default_rng(3)
    paths = np.array([rng.permutation(5) for _ in range(6)])
    states = np.argsort(paths, axis=1)[:, None] < np.array([[1, 4], [2, 5], [0, 3], [2, 4], [3, 5], [1, 4]])[..., None]
    states = np.where(rng.random(states.shape) < 0.15 * gaps, -1, states)
    if kind == "series":
        return Series(numbered_traits(5), states.reshape(-1, 5), np.arange(12) // 2)
    records = Snapshots(numbered_traits(5), states[:, 1])
    return records if kind == "snapshots" else brute.with_orders(records, paths, rng, 0.3)


def chain_of(kind):
    rng = np.random.default_rng(4)
    rates = Rates(rng.normal(0, 0.7, (5, 5)))
    if kind == "departing":
        return DepartingRates(rates, pack(np.tri(3, 5, -1, bool)), rng.normal(0, 0.7, (3, 5)))
    return rates if kind == "rates" else brute.random_table(5, rng)


@pytest.mark.parametrize("kind", ["snapshots", "series", "partial orders"])
@pytest.mark.parametrize(
    ("model", "on_clock", "hidden"),
    [
        ("rates", False, False),
        slow("rates", True, True),
        ("table", False, False),
        slow("departing", True, False),
        ("table", False, True),
    ],
)
def test_sampled_orders_and_scores_agree_with_the_exact(kind, model, on_clock, hidden, monkeypatch):
    records = mixed_records(kind, hidden)
    chain = observed_at_random(
        chain_of(model), Noise(0.05, 0.1) if hidden else Noise(), on_clock, np.random.default_rng(5)
    )
    (expected, has_both), exact_scores = enumerated([chain], records), chain.scores(records).values
    sample_everything(monkeypatch)
    if model == "rates" and hidden:  # with the usual paths the tolerance is only three standard errors
        monkeypatch.setattr(base, "SAMPLE_SIZES", base.SampleSizes(order_paths=2000))
    values, error = chain.order_probabilities(records, every_pair(records)[has_both > 0.5])
    assert 0 < error < 0.08
    assert values == pytest.approx(expected[has_both > 0.5], abs=0.1 if model != "rates" else 0.06)
    assert np.abs(values - expected[has_both > 0.5]).mean() < 0.02
    copies = records.take(np.tile(np.arange(6), 20))
    assert chain.scores(copies).values.reshape(20, 6).mean(axis=0) == pytest.approx(exact_scores, abs=0.08)
    sample_carriers(monkeypatch, 3)
    (values, error), weights = chain.order_in_carriers(records, np.arange(1.0, 7)), np.arange(1, 7)
    assert error > 0 and values == pytest.approx(
        enumerated_in_carriers([chain], records, weights), abs=0.07, nan_ok=True
    )


def test_light_and_heavy_records_mix(monkeypatch):
    records, chain = mixed_records("partial orders", False), chain_of("rates")
    monkeypatch.setattr(base, "_ORDER_EDGES", 0)
    monkeypatch.setattr(base, "_ORDER_TRAITS", 4)
    pairs, expected = every_pair(records), enumerated([chain], records)[0]
    values, error = chain.order_probabilities(records, pairs[::-1])
    is_light = records.states.sum(axis=1)[pairs[:, 0]] <= 4
    assert values[::-1][is_light] == pytest.approx(expected[is_light])
    assert error > 0 and values[::-1] == pytest.approx(expected, abs=0.06)


def test_members_of_a_mixture_count_by_how_well_they_explain_the_record():
    rng, records = np.random.default_rng(0), mixed_records("partial orders", False)
    chains = [observed_at_random(Rates(rng.normal(size=(5, 5))), Noise(), on_clock, rng) for on_clock in (False, True)]
    likelihoods = np.array([[sum(brute.true_histories(c, records, r).values()) for r in range(6)] for c in chains])
    # Members are compared given the number of traits, which only the one on a clock predicts.
    by_state = brute.clock_distribution(chains[1].theta, chains[1].observation.effects)
    likelihoods[1] /= np.bincount(np.bitwise_count(np.arange(32)), by_state)[records.states.sum(axis=1)]
    expected = enumerated(chains, records, likelihoods * [[0.3], [0.7]])[0]
    assert Mixture(chains, [0.3, 0.7]).order_probabilities(records, every_pair(records)).values == pytest.approx(
        expected
    )
    shares = likelihoods * [[0.3], [0.7]]
    assert Mixture(chains, [0.3, 0.7]).order_in_carriers(records).values == pytest.approx(
        enumerated_in_carriers(chains, records, 1, shares / shares.sum(axis=0)), nan_ok=True
    )


def test_sampled_paths_follow_each_chain_in_turn_whatever_its_rules(monkeypatch):
    sample_carriers(monkeypatch)
    records = snapshots("1111", "1110", "0111")
    shared, rng = carriers.Carriers(records), np.random.default_rng(0)
    for rules in (None, None, "2 needs 3", "3 needs 2"):
        chain = Rates(rng.normal(0, 1.5, (4, 4)), rules and parse_rules([rules], records))
        before = chain.expected_orders(shared)
        assert before[1, 2] + before[2, 1] == pytest.approx(3)
        assert before[1, 2] / 3 == pytest.approx(enumerated_in_carriers([chain], records)[1, 2], abs=0.05)


def test_heavy_records_are_sampled_in_parts_on_any_number_of_threads(monkeypatch):
    records, chain = snapshots("1111", "1110", "0111", "1011", "1011"), Rates(np.diag([1.0, 0, -1, 0.5]))
    sample_carriers(monkeypatch)
    monkeypatch.setattr(carriers, "EFFORT", replace(carriers.EFFORT, shard_seconds=1e-12))
    alone = chain.order_in_carriers(records).values
    with parallel.sharing(3):
        np.testing.assert_equal(chain.order_in_carriers(records).values, alone)
    assert alone == pytest.approx(enumerated_in_carriers([chain], records), abs=0.06, nan_ok=True)


@pytest.mark.parametrize("on_clock", [False, True])
def test_a_lattice_in_blocks_gives_the_orders_of_enumeration(on_clock, monkeypatch):
    monkeypatch.setattr(lattice, "_BLOCK_CELLS", 15)
    rng, records = np.random.default_rng(0), snapshots("11110", "01011", "11111")
    chain = observed_at_random(Rates(rng.normal(size=(5, 5))), Noise(), on_clock, rng)
    expected = enumerated_in_carriers([chain], records)
    assert chain.order_in_carriers(records).values == pytest.approx(expected, nan_ok=True)


def test_the_uniform_model_counts_half_of_the_carriers_for_each_order():
    before = Rates.uniform(3).expected_orders(carriers.Carriers(snapshots("111", "110", "110", "001")))
    assert before.tolist() == [[0, 1.5, 0.5], [1.5, 0, 0.5], [0.5, 0.5, 0]]


def test_thinning_keeps_the_carriers_of_rare_pairs(monkeypatch):
    rng, chain = np.random.default_rng(0), Rates(np.random.default_rng(1).normal(0, 0.7, (11, 11)))
    records = Snapshots(numbered_traits(11), rng.random((4000, 11)) < np.r_[[0.5] * 10, 0.003])
    exact, error = chain.order_in_carriers(records)
    sample_carriers(monkeypatch)
    monkeypatch.setattr(carriers, "EFFORT", replace(carriers.EFFORT, most_paths=150))
    shared = carriers.Carriers(records)
    before = chain.expected_orders(shared)
    assert error == 0 and next(iter(shared._layouts.values())).heavy.n_records < 0.8 * shared.distinct.n_records
    assert (before + before.T)[10, :10] == pytest.approx(records.states[records.states[:, 10] == 1, :10].sum(axis=0))
    assert order_shares(before) == pytest.approx(exact, abs=0.08, nan_ok=True)


def test_heavy_snapshots_go_back_along_a_flow(monkeypatch):
    """From the empty state by 1000 or 0110 to 1110, and half of those that reach 1000 go to 1001 instead."""
    nodes = bits(["0000", "1000", "0110", "1110", "1001", "1111"]) == 1
    src, dst, flux = np.array([[0, 0, 1, 1, 2, 3, 4], [1, 2, 3, 4, 3, 5, 5], [3, 2, 1.5, 1.5, 2, 3.5, 1.5]])
    sample_carriers(monkeypatch)
    values = (
        Flow(4, pack(nodes), src, dst, flux / 5).order_in_carriers(snapshots("1110", "1110", "0110", "1001")).values
    )
    assert values[[0, 1, 0], [1, 2, 3]] == pytest.approx([1.5 / 3.5, 0.5, 1]) and np.isnan(values[1, 3])


def test_on_a_phylogeny_each_tip_counts_with_the_gains_that_it_inherits():
    """Four tips gained A and then B on their way, one gained B and then A, and one gained both on its own branch."""
    parents = np.array([-1, 0, 1, 1, 3, 3, 3, 3, 0, 8, 8, 0, 0])
    tips = bits(["100", "110", "110", "110", "111", "010", "110", "110", "000"])
    records, chain = tree_records(Tree(parents, np.arange(9).astype(str), tips), "ABC"), Rates(np.diag([1.0, 0, 0]))
    alone = enumerated_in_carriers([chain], snapshots("110"))[0, 1]
    assert chain.order_in_carriers(records).values[0, 1:] == pytest.approx([(4 + alone) / 6, 1])


def test_a_record_with_no_path_gets_one_half():
    forward, backward = Flow.from_paths([[0, 1, 2, 3]], [1]), Flow.from_paths([[3, 2, 1, 0]], [1])
    records, pairs = snapshots("1110", "0111", "1001"), [(0, 1, 2), (1, 1, 2), (2, 0, 3)]
    assert forward.order_probabilities(records, pairs).values.tolist() == [1, 0.5, 0.5]
    assert Mixture([forward, backward]).order_probabilities(records, pairs).values.tolist() == [1, 0, 0.5]
    assert forward.order_in_carriers(records).values[[1, 0], [2, 3]].tolist() == [0.75, 0.5]


def line_of_traits(noise):
    chain = Rates(np.diag([0.0, 0.5, -0.5, 0.2]), Rules.from_needs(np.diag([True, True, False], -1)))
    return chain.observed(TreeOfTraits(np.array([-1, 0, 1, -1]), np.full(4, 0.6), noise))


def test_a_tree_of_traits_explains_a_record_with_no_path_by_its_errors():
    records, noise = snapshots("1101", "0111"), Noise(0.1, 0.2)
    values = line_of_traits(noise).order_probabilities(records, every_pair(records)).values
    without, with_errors = (
        enumerated([line_of_traits(noise).observed(ByStep(n))], records)[0] for n in (Noise(), noise)
    )
    assert values == pytest.approx(np.r_[without[:12], with_errors[12:]])
    assert line_of_traits(Noise()).order_probabilities(records, [(1, 1, 2)]).values == [0.5]
    chains = [line_of_traits(noise).observed(ByStep(n)) for n in (Noise(), noise)]
    assert line_of_traits(noise).order_in_carriers(records).values == pytest.approx(
        enumerated_in_carriers(chains, records, 1, np.eye(2)), nan_ok=True
    )


@pytest.mark.parametrize("noise", [Noise(), Noise(0.1, 0.2)])
def test_a_distribution_over_snapshots_scores_orders_along_its_paths(noise):
    chain = line_of_traits(noise)
    records = PartialOrders(numbered_traits(4), bits(["1101", "1001", "1100"]), [(0, 3, 1), (1, 0, 3)])
    by_step, plain = chain.observed(ByStep(noise)), records.without_order()
    totals = [[sum(brute.true_histories(by_step, given, r).values()) for r in range(3)] for given in (records, plain)]
    assert chain.scores(records).values == pytest.approx(chain.scores(plain).values + np.log(np.divide(*totals)))
    series = Series(numbered_traits(4), bits(["1000", "1101"]), [0, 0])
    assert chain.scores(series).values == pytest.approx(by_step.scores(series).values)


def test_with_no_path_to_a_snapshot_all_its_orders_are_equally_likely():
    network = NetworkOfTraits([[], [], [], []], [np.array([0.5])] * 4)
    chain, records = (
        line_of_traits(Noise()).observed(network),
        PartialOrders("abcd", bits(["0111"]), [(0, 1, 2), (0, 1, 3)]),
    )
    assert np.exp(chain.scores(records).values) == pytest.approx([1 / 4 * 1 / 3])


def test_listed_edges_keep_to_the_orders():
    records, rng = PartialOrders("abcd", np.ones((1, 4)), [(0, 3, 2)]), np.random.default_rng(0)
    model = PathModel(rng.normal(size=(4, 4)), parse_rules(["a -> b", "b -> c, d"], records))
    ways = brute.true_histories(Rates(model.theta, model.rules), records, 0)
    histories = Histories(records.take(np.zeros(3000, int)), Noise(), rng)
    histories.restart(model, 40)
    for _ in range(30):
        histories.redraw(model, np.ones(3000))
    drawn = Counter(map(tuple, np.argsort(histories.places(), axis=1).tolist()))
    assert drawn.keys() <= ways.keys()
    assert [drawn[way] / 3000 for way in ways] == pytest.approx(
        np.array([*ways.values()]) / sum(ways.values()), abs=0.03
    )


@pytest.mark.parametrize("kind", ["snapshots", "partial orders", "series"])
@pytest.mark.parametrize("noise", [Noise(), Noise(0.05, 0), Noise(0, 0.05)])
def test_sampled_paths_keep_to_a_long_line_of_rules(kind, noise):
    """Annealing leaves most such paths with several rules broken, and no move of one trait mends those."""
    n, rng = 30, np.random.default_rng(0)
    model = PathModel(np.zeros((n, n)), Rules.from_needs(np.eye(n, k=-2, dtype=bool)), noise)
    paths = Rates(model.theta, model.rules).sample_paths(20, rng)
    records = brute.sample_records(paths, "series" if kind == "series" else "snapshots", rng)
    records.states[rng.random(records.states.shape) < 0.2] = -1
    records = brute.with_orders(records, paths, rng, 0.05) if kind == "partial orders" else records
    histories = Histories(records, noise, rng)
    assert histories.burn_in(model, 4).all()
    places, true, (record, before, after) = histories.places(), histories.true_states(), path_orders(records).T
    assert ((places[:, :-2] < places[:, 2:]) | (places[:, 2:] == n)).all()
    assert ((places[record, before] < places[record, after]) | (places[record, before] == n)).all()
    assert noise.adds or true[records.states == 1].all()
    assert noise.misses or not true[records.states == 0].any()


def test_wide_partial_orders_have_their_closed_form():
    """With equal rates, a tree's orders have the chance 1 / Π (the sizes of its subtrees), at any width."""
    n, k = 150, 40
    traits = np.random.default_rng(0).permutation(n)[:k]
    orders = [(0, traits[i], traits[j]) for i in range(10) for j in range(i + 1, k)]
    records = PartialOrders(numbered_traits(n), np.isin(np.arange(n), traits)[None], orders)
    chain, log_reach = Rates(np.eye(n)), np.log(np.arange(1, k + 1) / np.arange(n, n - k, -1)).sum()
    assert chain.log_likelihoods(records).values == pytest.approx([log_reach - np.log(np.arange(k - 9, k + 1)).sum()])
    values = chain.order_probabilities(records, [(0, *traits[[3, 20]]), (0, *traits[[20, 30]])]).values
    assert values[0] == 1 and values[1] == pytest.approx(0.5, abs=0.1)


def test_light_partial_orders_are_exact_past_64_traits():
    n, traits = 130, [129, 3, 70, 64]
    records = PartialOrders(numbered_traits(n), np.isin(np.arange(n), traits)[None], [(0, 129, 3), (0, 3, 70)])
    values, error = Rates.uniform(n).order_probabilities(records, [(0, 129, 70), (0, 64, 129), (0, 64, 70)])
    assert error == 0 and values == pytest.approx([1, 1 / 4, 3 / 4])


def test_alike_records_share_a_term_and_only_agreeing_states_are_kept():
    orders = [(record, j, j + 1) for record in range(50) for j in range(11)]
    records = PartialOrders(numbered_traits(12), np.ones((50, 12)), orders)
    trellis = compile_records(records, lattice_only=True)
    assert trellis.n_terms == 1 and len(trellis.graph.dst) == 12 + 2
    assert exact_cost(records) < exact_cost(records.without_order(), stops_by_state=True)


@pytest.mark.parametrize("n_members", [1, 2])
def test_the_best_path_can_keep_to_a_records_orders(n_members):
    thetas = np.random.default_rng(1).normal(size=(n_members, 5, 5))
    dynamics = Rates(thetas if n_members > 1 else thetas[0])
    ways = {
        way: p
        for way, p in brute.path_probabilities(dynamics).items()
        if all(way.index(j + 2) < way.index(j) for j in range(3))
    }
    orders, starts = np.array([(1, j + 2, j) for j in range(3)]), np.zeros((2, 5), bool)
    free, ordered = BeamSearch(dynamics, starts, ~starts, orders).best(1, beam=120)
    assert tuple(ordered.traits[0]) == max(ways, key=ways.get)
    assert np.exp(free.log_probabilities) == pytest.approx(max(brute.path_probabilities(dynamics).values()))


def test_pairs_must_name_a_record_and_two_traits():
    assert not len(Rates.uniform(3).order_probabilities(snapshots("110"), []).values)
    for pair in ((1, 0, 1), (0, 0, 3), (0, -1, 1)):
        with pytest.raises(Refusal, match="names no record or no trait"):
            Rates.uniform(3).order_probabilities(snapshots("110"), [pair])


def test_a_long_order_with_errors_has_its_closed_form():
    """Orders make false positives far likelier, which a sampler that ignored them at first would hardly ever try."""
    n, k, noise = 40, 20, Noise(0.05, 0)
    orders = [(0, i, j) for i, j in itertools.combinations(range(k), 2)]
    records = PartialOrders(numbered_traits(n), (np.arange(n) < k)[None], orders).take(np.zeros(20, int))
    # Each choice of m true traits has one path that agrees, and each of the n + 1 steps is equally likely.
    exact = sum(math.comb(k, m) / math.perm(n, m) * 0.05 ** (k - m) * 0.95 ** (n - k) for m in range(k + 1)) / (n + 1)
    values = Rates.uniform(n).observed(ByStep(noise)).log_likelihoods(records).values
    assert values.mean() == pytest.approx(np.log(exact), abs=0.15)
