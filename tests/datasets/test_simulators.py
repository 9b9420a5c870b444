"""Each simulator against its exact distribution, from matrix exponentials."""

import hashlib

import numpy as np
import pytest
from scipy import stats
from scipy.linalg import expm, fractional_matrix_power

import hyperbench
from distributions import assert_drawn_from, cube, keys
from hyperbench import Noise, Refusal
from hyperbench.models.storage import from_arrays, to_arrays
from hyperbench.plugins import registry
from hyperbench.simulation import Branches
from hyperbench_datasets.synthetic import lengths_in_era, on_branches, with_plasmid, yule_tree

RELEASED = {
    "single": "b641b15ae768503c",
    "double": "c4c7b31a53eb4c61",
    "logic": "799fef4297144f8e",
    "random-pairwise": "2d7e56892e5f6fe3",
    "random-dag": "b7118e8754152345",
    "random-higher-order": "8287ecbb21d1f111",
}
RELEASED_ON_A_CLOCK = {  # by version 0.2.0
    "single": "3303043ad36b7797",
    "double": "070ac836a69f8d4e",
    "logic": "f0e96c31e64e1818",
    "random-pairwise": "cd4d691a4f603401",
    "random-dag": "678234830c4a5584",
    "random-higher-order": "c047fe3b53579fb2",
    "fitness-landscape": "a8bfa6f475deee45",
}
FAMILIES = [
    ("single", {"n_traits": 3}),
    ("single", {"n_traits": 3, "jitter": 0.7}),
    ("double", {"n_traits": 4}),
    ("double", {"n_traits": 3, "jitter": 0.7}),
    ("logic", {}),
    ("random-pairwise", {"n_traits": 3}),
    ("random-dag", {"n_traits": 4}),
    ("random-higher-order", {"n_traits": 3}),
    ("fitness-landscape", {"n_traits": 4}),
]


def generator(truth, loss_rate=0):
    states = cube(truth.n_traits)
    rates, matrix = np.where(states, loss_rate, np.exp(truth.log_rates(states))), np.zeros((len(states),) * 2)
    for state, trait in np.ndindex(states.shape):
        matrix[state, state ^ 1 << trait] = rates[state, trait]
    return matrix - np.diag(matrix.sum(axis=1))


def at_gamma_time(matrix, shape, mean):
    return np.linalg.matrix_power(np.linalg.inv(np.eye(len(matrix)) - matrix * mean / shape), shape)


def digest(name, cases):
    content = hashlib.sha256()
    for settings in cases:
        records = hyperbench.simulate(name, seed=3, **settings).records
        for states in (records.states, records.starts()):
            content.update("".join(records.bits(states)).encode())
    return content.hexdigest()[:16]


@pytest.mark.parametrize("name", RELEASED)
def test_the_records_of_the_first_release_stay(name):
    kinds = ("snapshots", "pairs", "series")
    cases = [{}] + [{"n_records": 40, "kind": k, "noise": rate, "missing": rate} for k in kinds for rate in (0, 0.1)]
    if name in ("single", "double"):
        cases += [{"n_records": 40, "jitter": 0.5}, {"copies": 2, "noise": 0.1}]
    assert digest(name, cases) == RELEASED[name]


@pytest.mark.parametrize("name", RELEASED_ON_A_CLOCK)
def test_released_records_on_a_clock_stay(name):
    cases = [{"kind": kind, "loss_rate": 0.7, "noise": 0.05} for kind in ("snapshots", "series", "tree")]
    cases.append({"kind": "pairs", "when": "late", "missing": 0.1})
    assert digest(name, [case | {"n_records": 40, "sampling": "clock"} for case in cases]) == RELEASED_ON_A_CLOCK[name]


@pytest.mark.parametrize(("name", "settings"), FAMILIES)
@pytest.mark.parametrize(
    ("when", "shape", "mean", "loss"), [("exponential", 1, 1, 0), ("early", 4, 0.5, 0), ("late", 4, 2, 0.5)]
)
def test_snapshots_on_a_clock(name, settings, when, shape, mean, loss):
    records, truth = hyperbench.simulate(
        name, n_records=20_000, sampling="clock", when=when, loss_rate=loss, **settings
    )
    assert_drawn_from(keys(records.states), at_gamma_time(generator(truth, loss), shape, mean)[0])


@pytest.mark.parametrize(("name", "settings"), FAMILIES)
def test_a_clock_keeps_the_paths_and_the_truth_scores_its_records(name, settings):
    by_step, (records, truth) = (
        hyperbench.simulate(name, n_records=50, sampling=s, **settings) for s in ("step", "clock")
    )
    truth = from_arrays(to_arrays(truth, "truth"), "truth")
    assert truth.dense_flux() == pytest.approx(by_step.truth.dense_flux())
    chances, sizes = at_gamma_time(generator(truth), 1, 1)[0], cube(truth.n_traits).sum(axis=1)
    given_size = chances / np.bincount(sizes, chances)[sizes]
    assert np.exp(truth.scores(records).values) == pytest.approx(given_size[keys(records.states)])


def test_the_truth_knows_its_errors():
    truth = hyperbench.simulate("random-dag", sampling="clock", noise=0.1, false_negative=0.2).truth
    assert truth.error_rates() == Noise(0.1, 0.2)


def test_the_pathways_speeds():
    matrix = generator(hyperbench.simulate("double", n_traits=3, n_records=1, sampling="clock").truth)
    assert [matrix[0, 1], matrix[0, 4], matrix[1, 3], matrix[3, 7], matrix[6, 7]] == pytest.approx(
        [15 / 16, 15 / 16, 1.5, 0.75, 3]
    )


def test_higher_order_rates_are_not_normalised():
    rates = hyperbench.simulate("random-higher-order", n_traits=3, sampling="clock").truth.log_rates(cube(3))
    assert rates[0, 0] == rates[6, 0] and abs(rates[2, 0] - rates[0, 0]) == pytest.approx(3)


def test_a_landscapes_rates_are_those_of_fixation():
    landscape = registry.datasets.create("fitness-landscape", {"n_traits": 4, "roughness": 2})
    fitness, truth = landscape.fitness(np.random.default_rng(1)), landscape.truth(np.random.default_rng(1))
    state, trait = np.nonzero(~cube(4))
    change = fitness[state + 2**trait] - fitness[state]
    assert change.min() < 0 < change.max()
    assert np.exp(truth.log_rates(cube(4))[state, trait]) == pytest.approx(change / (1 - np.exp(-5 * change)))


def test_pairs_on_a_clock():
    records, truth = hyperbench.simulate(
        "random-pairwise", n_traits=3, n_records=20_000, kind="pairs", sampling="clock"
    )
    first, gap = (at_gamma_time(generator(truth), 1, mean) for mean in (0.5, 1))  # the earlier of two, and the rest
    assert_drawn_from(8 * keys(records.ancestors) + keys(records.states), first[0, :, None] * gap)


def test_series_follow_their_times():
    records, truth = hyperbench.simulate(
        "random-pairwise", n_traits=2, n_records=3000, kind="series", sampling="clock", loss_rate=0.7
    )
    states, gaps = keys(records.states).reshape(-1, 3), np.diff(records.times.reshape(-1, 3), prepend=0).ravel()
    before = np.c_[np.zeros(3000, int), states[:, :-1]].ravel()
    rows = expm(gaps[:, None, None] * generator(truth, 0.7))[np.arange(9000), before]
    below = (rows * (np.arange(4) < states.reshape(-1, 1))).sum(axis=1)
    ranks = below + np.random.default_rng(0).random(9000) * rows[np.arange(9000), states.ravel()]
    assert stats.kstest(ranks, "uniform").pvalue > 0.001
    assert hyperbench.simulate("random-dag", n_records=2, kind="series").records.times.tolist() == [1, 2, 3] * 2


def test_sister_tips_share_their_history():
    truth, n = hyperbench.simulate("random-pairwise", n_traits=2, density=1).truth, 20_000
    forks = 1 + 3 * np.arange(n)
    parents, lengths = np.r_[-1, np.c_[0 * forks, forks, forks].ravel()], np.r_[0, np.tile([0.6, 0.2, 0.9], n)]
    states = keys(on_branches(truth, 0.5, Branches(parents, lengths), np.random.default_rng(0)))
    stem, left, right = (expm(generator(truth, 0.5) * length) for length in (0.6, 0.2, 0.9))
    assert_drawn_from(4 * states[forks + 1] + states[forks + 2], np.einsum("s,sa,sb->ab", stem[0], left, right))


def test_yule_trees():
    rng = np.random.default_rng(0)
    trees = [yule_tree(4, rng) for _ in range(2000)]
    balanced = [int(parents.tolist() == [-1, 0, 1, 1, 0, 4, 4]) for parents, _ in trees]
    assert_drawn_from(balanced, np.array([2 / 3, 1 / 3]))
    # With three tips, the second split comes at A / (A + B), for waits A and B at the rates 2 and 3.
    splits = [lengths[parents.max()] for parents, lengths in (yule_tree(3, rng) for _ in range(2000))]
    assert stats.kstest(splits, lambda x: 2 * x / (3 - x)).pvalue > 0.001


def test_a_tree_is_whole_and_errors_fall_on_its_tips():
    clean, spoilt = (
        hyperbench.simulate("random-pairwise", kind="tree", n_records=3000, loss_rate=0.3, **settings).records.tree
        for settings in ({}, {"false_negative": 0.2, "missing": 0.1})
    )
    heights = clean.lengths.copy()
    for node, parent in enumerate(clean.parents[1:], 1):
        heights[node] += heights[parent]
    assert heights[clean.tips] == pytest.approx(np.ones(3000))
    had, known = clean.tip_states == 1, spoilt.tip_states >= 0
    assert not spoilt.tip_states[known & ~had].any()
    assert [known.mean(), spoilt.tip_states[known & had].mean()] == pytest.approx([0.9, 0.8], abs=0.02)


def test_a_trees_tips_are_taken_at_time_one():
    settings = {"n_traits": 2, "kind": "tree", "n_records": 3, "loss_rate": 1}
    dataset = registry.datasets.create("single", settings)
    tips = np.array([dataset.load(seed).records.tree.tip_states[0] for seed in range(400)])
    assert_drawn_from(keys(tips), expm(generator(dataset.load(0).truth, 1))[0])


def test_an_era_holds_the_ends_of_the_branches():
    parents, lengths = np.array([-1, 0, 1, 2, 2, 1, 0]), np.array([0, 0.5, 0.4, 0.1, 0.1, 0.5, 1])
    assert lengths_in_era(parents, lengths, 0.25) == pytest.approx([0, 0, 0.15, 0.1, 0.1, 0.25, 0.25])


def tips_of_cherries(**settings):
    """The truth's generator, and the states of 500 trees of two tips, which are independent and 1 from the root."""
    dataset = registry.datasets.create("single", {"n_traits": 2, "kind": "tree", "n_records": 2, **settings})
    tips = np.vstack([dataset.load(seed).records.tree.tip_states for seed in range(500)])
    return generator(dataset.load(0).truth, dataset.loss_rate), keys(tips)


def test_an_era_with_bursts_runs_for_a_gamma_time():
    matrix, tips = tips_of_cherries(era=0.25, pace=8, burst_shape=0.3)
    assert_drawn_from(tips, fractional_matrix_power(np.eye(4) - matrix * 2 / 0.3, -0.3)[0].real)


def test_a_plasmid_brings_its_traits_at_once():
    truth, n = hyperbench.simulate("random-pairwise", n_traits=3, density=1).truth, 20_000
    matrix = generator(truth, 0.5)
    for state in range(8):
        matrix[state, state | 6] += 0.8
        matrix[state, state] -= 0.8
    branches = Branches(np.r_[np.full(n, -1), np.arange(n)], np.repeat([0.4, 0.9], n))
    states = keys(with_plasmid(truth, 0.5, branches, cube(3)[6], 0.8, np.random.default_rng(0)))
    assert_drawn_from(8 * states[:n] + states[n:], expm(0.4 * matrix)[0, :, None] * expm(0.9 * matrix))
    settings = {"kind": "tree", "n_records": 300, "base_rates": "uniform", "pace": 0.002, "plasmid_rate": 100}
    tips = hyperbench.simulate("random-pairwise", plasmid_size=3, **settings).records.tree.tip_states
    assert (
        tips[:, 2:].all(axis=1).mean() > 0.05 and (tips == [0, 0, 1, 1, 1]).all(axis=1).sum() > 0.9 * tips[:, 4].sum()
    )


def test_tips_are_chosen_for_their_traits():
    settings = {"kind": "tree", "n_records": 200, "era": 0.15, "pace": 3}
    every, chosen = (hyperbench.simulate("random-pairwise", min_traits=k, **settings).records.tree for k in (0, 2))
    has_two = every.tip_states.sum(axis=1) >= 2
    assert 2 < has_two.sum() < 200 and chosen.tip_names.tolist() == every.tip_names[has_two].tolist()
    assert (chosen.tip_states == every.tip_states[has_two]).all()


def test_random_pairwise_settings():
    def theta(**settings):
        return hyperbench.simulate("random-pairwise", n_records=1, **settings).truth.theta

    assert np.sort(theta(base_rates="even", base_spread=2).diagonal()) == pytest.approx([-2, -1.5, -1, -0.5, 0])
    uniform = theta(n_traits=200, base_rates="uniform", base_spread=2).diagonal()
    assert stats.kstest(uniform, stats.uniform(-2, 2).cdf).pvalue > 0.001
    wide = theta(n_traits=200, influences_per_trait=4, base_spread=1.5)
    assert ((wide != 0).sum(axis=0) == 5).all() and wide.diagonal().std() == pytest.approx(1.5, abs=0.25)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss_rate": 1}, "need sampling = clock"),
        ({"when": "late"}, "need sampling = clock"),
        ({"kind": "tree", "sampling": "step"}, "need sampling = clock"),
        ({"kind": "tree", "when": "late"}, "leave out when"),
        ({"kind": "tree", "n_records": 1}, "from 2 to"),
        ({"era": 0.5}, "era needs kind = tree"),
        ({"kind": "tree", "min_traits": 6}, "at most n_traits"),
        ({"kind": "tree", "min_traits": 5, "pace": 1e-6}, "Lower min_traits"),
    ],
)
def test_settings_that_would_do_nothing_are_refused(settings, message):
    with pytest.raises(Refusal, match=message):
        hyperbench.simulate("random-dag", **settings)
