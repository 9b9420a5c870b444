"""The test and the intervals. tests/benchmarks/test_contrast.py has the long versions of the last tests."""

from dataclasses import replace
from itertools import combinations, islice, product

import numpy as np
import pytest
from scipy import stats

import enumeration as brute
import hyperbench
from hyperbench import Noise, Rates, Records
from hyperbench.arrays import pack
from hyperbench.contrasts.contrast import simultaneous
from hyperbench.contrasts.groups import split
from hyperbench.contrasts.null import PathNull, SeriesNull, _likeliest_states, branch_groups, null_of
from hyperbench.contrasts.readiness import _GRID, rate_factors, readiness_of, shrunken
from hyperbench.contrasts.run import contrast_groups, evidence_of, trial_of
from hyperbench.contrasts.same_order import changes_of, comparisons, mantel_haenszel
from hyperbench.contrasts.trial import Trial
from hyperbench.data.records import numbered_traits
from hyperbench.models.rates import DepartingRates
from hyperbench.models.rules import Rules
from hyperbench.observation.clock import OnClock
from hyperbench.observation.relaxed_clock import RelaxedClock
from hyperbench.observation.step import ByStep
from hyperbench.observation.tree import OnTree
from hyperbench.plugins import registry
from hyperbench.report.contrast_findings import contrast_findings
from support import ROOT, bits, slow
from two_groups import clades, clones, independent, many, random_truth, seen_later, swapped

THETA = np.array([[0.5, -1.0, 0.7], [1.2, -0.3, 0.0], [0.0, 0.9, -1.0]])


@pytest.mark.filterwarnings("ignore::RuntimeWarning:scipy")  # it works out the kurtosis too
@pytest.mark.parametrize("against_all", [False, True])
def test_scores_are_those_of_hypergeometric_tables(against_all):
    """A row of weight 2 is two rows."""
    rng = np.random.default_rng(0)
    states, group = rng.choice([0, 1, -1], (90, 4), p=[0.45, 0.45, 0.1]), rng.integers(3, size=90)
    changes, copies = changes_of(Records(numbered_traits(4), states), group), rng.integers(1, 3, size=90)
    sides = (np.arange(3), np.full(3, 3)) if against_all else comparisons(3)
    found = mantel_haenszel(changes._replace(weight=copies * 1.0), *sides, 3)
    states, group, expected = states.repeat(copies, axis=0), group.repeat(copies), []
    for (a, b), (i, j) in product(zip(*sides, strict=True), combinations(range(4), 2)):
        excess = variance = 0
        for count in range(5):
            race = ((states == 1).sum(axis=1) == count) & (states[:, i] + states[:, j] == 1)
            race &= against_all | np.isin(group, (a, b))
            if race.sum() > 1:
                won, in_a = states[race, i] == 1, group[race] == a
                mean, of_table = stats.hypergeom.stats(race.sum(), won.sum(), in_a.sum())
                excess, variance = excess + (won & in_a).sum() - mean, variance + of_table
        expected.append((excess, variance))
    assert pytest.approx(np.array(expected)) == np.reshape(found, (2, -1)).T


def test_a_trait_that_was_unknown_at_the_visit_before_is_in_no_race():
    series = Records(numbered_traits(3), bits(["1?0", "110", "010"]), individuals=[0, 0, 1])
    changes = changes_of(series, np.array([0, 1]))
    assert np.array_equal(changes.gained, bits(["100", "000", "010"]))
    assert np.array_equal(changes.lacking, bits(["001", "001", "101"]))


def _shares(states):
    return np.bincount(states @ [1, 2, 4], minlength=8) / len(states)


@pytest.mark.parametrize("way", PathNull.samplings)
def test_simulated_snapshots_have_the_exact_distribution_of_each_group(way):
    """On a clock, that is at the group's own pace, which is learned from the numbers of traits."""
    rng, cube = np.random.default_rng(0), (np.arange(8)[:, None] >> np.arange(3)) & 1
    chains = [Rates(THETA + np.log(pace) * np.eye(3)) for pace in (0.5, 3)]
    states = np.concatenate([cube[rng.choice(8, 1000, p=brute.clock_distribution(chain.theta))] for chain in chains])
    null = PathNull(Records(numbered_traits(3), states), np.arange(2).repeat(1000), [Rates(THETA)])
    simulated = np.array([changes.gained for changes in islice(null.simulate(way, rng), 30)])
    for group, chain in enumerate(chains):
        own, counts = simulated[:, null.group == group].reshape(-1, 3), cube.sum(axis=1)
        given_count = np.exp(
            (chain.observed(OnClock()) if way == "clock" else chain).scores(Records("abc", cube)).values
        )
        by_count = np.bincount(own.sum(axis=1)) / len(own)
        assert by_count == pytest.approx(np.bincount(states[null.group == group].sum(axis=1)) / 1000, abs=0.04)
        assert _shares(own) == pytest.approx(given_count * by_count[counts], abs=0.01)


def _null(records, *draws):
    groups = split(records, "g")
    return null_of(groups.pooled, groups.number, draws)


def _simulated(null, sampling, n=20):
    return list(islice(null.simulate(sampling, np.random.default_rng(0)), n))


@pytest.mark.parametrize("kind", ["snapshots", "pairs", "series", "series in time", "tree"])
def test_the_null_keeps_the_fits_constraints(kind):
    """The second trait needs the first, so it never wins a race against it."""
    chain = Rates(THETA, Rules.from_needs(bits(["000", "100", "000"]) == 1))
    if kind in ("series in time", "tree"):
        records = clades([chain] * 2, 0) if kind == "tree" else seen_later([chain] * 2, 0, loss_rate=0)
        chain = chain.observed(OnTree(np.zeros(3), np.zeros((2, 3)), None if kind == "tree" else 1.0))
    else:
        records = independent([chain] * 2, "clock", True, 0, kind=kind)
    null = _null(records, chain)
    for sampling in null.samplings:
        wins = sum(changes.gained.T.astype(int) @ changes.lacking for changes in _simulated(null, sampling))
        assert wins[1, 0] <= (kind == "tree") * wins[0, 1] / 50  # a tree's ancestors are reconstructed trait by trait
        assert wins[0, 1] > 20


def test_each_sampling_simulates_its_own_draws_with_their_departures():
    """In the draw that was fitted by step the third trait comes first, and in the other the second does."""
    by_step, on_clock = (DepartingRates(Rates(THETA), pack(bits(["000"]) == 1), 20 * np.eye(3)[[j]]) for j in (2, 1))
    null = _null(independent([Rates(THETA)] * 2, "clock", False, 0), by_step, on_clock.observed(OnClock()))
    for sampling, first in (("step", 2), ("clock", 1)):
        gained = np.vstack([changes.gained for changes in _simulated(null, sampling)])
        assert np.array_equal(gained[:, first], gained.any(axis=1)) and gained.any()


@pytest.mark.parametrize("kind", ["snapshots", "series"])
@pytest.mark.parametrize("sampling", PathNull.samplings)
def test_errors_are_not_counted_twice(kind, sampling):
    """The records have their false negatives already, and the null has as many gains after it has added its own."""
    records = independent([Rates(THETA)] * 2, "narrow times", True, 0, n=1000, kind=kind, missed=0.25)
    null = _null(records, Rates(THETA).observed(ByStep(Noise(0, 0.25))))
    observed, *simulated = (
        np.bincount(changes.group, changes.gained.sum(axis=1))
        for changes in (changes_of(records, null.group), *_simulated(null, sampling))
    )
    assert np.mean(simulated, axis=0) == pytest.approx(observed, rel=0.06)


@pytest.mark.parametrize(("timed", "gains"), [(True, [1, 1]), (False, [0.3, 1.2])])
def test_the_paces_of_series_are_recovered(timed, gains):
    chain = Rates(THETA - np.eye(3))
    fitted = chain.observed(OnTree(np.array([1.0, 0, 0]), np.zeros((2, 3)), onset=0.6))
    null, rng = _null(seen_later([chain] * 2, 0, 3000, timed, "exponential", 1), fitted), np.random.default_rng(0)
    null.n_draws = 5
    paces = np.median([draw.paces for draw in null.paced(OnTree.sampling, rng)], axis=0)
    assert paces == pytest.approx(np.array([gains, gains, [0.5, 2], [1, 1]]), rel=0.3)


def test_the_null_on_a_tree_has_the_bursts_of_a_relaxed_clock():
    """One branch in ten moves, so at the same number of gains far more branches have several."""
    chain, shares = Rates(np.zeros((5, 5)) - np.eye(5)), []
    for clock in (None, RelaxedClock(np.array([2.3, 1, 0, 0, 0]), np.array([-2.2, 0, 0, 0, 0]), 0.2)):
        null = _null(clades([chain] * 2, 0), chain.observed(OnTree(np.zeros(5), np.zeros((2, 5)), clock=clock)))
        gains = np.concatenate([changes.gained.sum(axis=1) for changes in _simulated(null, OnTree.sampling)])
        shares.append((gains > 1).sum() / (gains > 0).sum())
    assert shares[1] > 1.5 * shares[0]


def test_shrinkage_learns_the_prior():
    """With normal effects and errors of one variance, a posterior mean is half of what was seen."""
    rng = np.random.default_rng(0)
    seen = rng.normal(0, 0.4 * 2**0.5, (400, 2))
    seen[:, 1] = np.r_[4, rng.normal(0, 0.4, 399)]  # the second trait has no effect, but in one group
    means = shrunken(-(((seen[..., None] - _GRID) / 0.4) ** 2) / 2) @ _GRID
    assert np.polyfit(seen[:, 0], means[:, 0], 1)[0] == pytest.approx(0.5, abs=0.07)
    assert means[0, 1] > 3.7 and np.abs(means[1:, 1]).mean() < 0.03


def test_a_groups_factors_are_its_ratios_of_rates():
    usual, other = swapped(4)
    groups = split(many([other] + [usual] * 9, [1500] * 10, 0), "g")
    trial = Trial(groups, [usual.observed(OnClock())], np.random.default_rng(0))
    factors = rate_factors(trial, *readiness_of(trial))
    ratios = factors[0] - factors[1:].mean(axis=0)
    assert ratios - ratios[2:].mean() == pytest.approx(np.log([1 / 4, 4, 1, 1]), abs=0.35)


@pytest.mark.slow
def test_a_group_that_was_seen_later_does_not_differ():
    """The groups share their rates, and A is often lost. By chance these records lie near the 8% point of the null."""
    path = ROOT / "tests/inputs/fits/seen-later.csv"
    assert hyperbench.contrast(path, group="g", id="patient", time="t").p_value > 0.05


def test_ancestors_are_the_likeliest_of_all():
    rng, parents, tips = np.random.default_rng(0), np.array([-1, 0, 1, 1, 1, 0, 5, 5]), np.array([2, 3, 4, 6, 7])
    transitions, emissions = rng.normal(size=(8, 4, 2, 2)), rng.normal(size=(4, 3, 2))
    recorded = rng.integers(-1, 2, (5, 4)).astype(np.int8)
    every, nodes = np.array(list(product((0, 1), repeat=8))), np.arange(1, 8)
    for j, found in enumerate(_likeliest_states(parents, tips, recorded, transitions, emissions).T):
        values = transitions[nodes, j, every[:, parents[1:]], every[:, 1:]].sum(axis=1)
        values += emissions[j, recorded[:, j], every[:, tips]].sum(axis=1)
        assert np.array_equal(found, every[values.argmax()])
    assert branch_groups(parents, tips, np.array([0, 0, -1, 1, 1]))[0].tolist() == [-1, -1, 0, 0, -1, 1, 1, 1]


def test_intervals_of_independent_normals_are_sidaks():
    rng = np.random.default_rng(0)
    draws = [rng.normal(centre, sd, (5000, 10)) for centre, sd in ((0.7, 0.03), (0.4, 0.04))]
    found = simultaneous(np.repeat([[0.7], [0.4]], 10, axis=1), draws, np.zeros((2, 10), bool), comparisons(2), rng)
    reach = 0.05 * stats.norm.isf((1 - 0.95**0.1) / 2)
    assert found.lower == pytest.approx(0.3 - reach, abs=0.01)
    assert found.upper == pytest.approx(0.3 + reach, abs=0.01)


def test_a_trait_that_a_clade_inherited_has_no_place_in_it():
    """Both clades have one order, and each has a trait from its stem. The fits alone put that 0.7 earlier."""
    found = contrast_groups(clades([random_truth(1006)] * 2, 1006), "g", registry.methods.create("auto"), 0, 1)
    assert found.table.difference.max() > 0.6 and (found.table.lower < 0).all()
    assert "In every tip of a, perhaps by one event" in " ".join(contrast_findings(found))


def _p_values(simulate, n):
    """A tree gets one model, since weighing several takes long and only the null is being tested."""
    p_values = []
    for seed in range(n):
        groups = split(simulate(seed), "g")
        one_model = {"clock": "strict", "reversible": True} if groups.pooled.tree else {}
        method = registry.methods.create("auto", {"draws": 20, **one_model}).for_records(groups.pooled)
        p_values.append(evidence_of(trial_of(groups, method, 0)[0], 99)[0].p_value)
    return np.array(p_values)


@pytest.fixture
def few_draws(monkeypatch):
    """99 simulations need no more."""
    monkeypatch.setattr(SeriesNull, "n_draws", 20)


@pytest.mark.parametrize(
    "simulate",
    [
        slow(lambda seed: independent([random_truth(seed, 4)] * 2, "clock", False, seed), id="alike"),
        pytest.param(lambda seed: independent([random_truth(seed, 4)] * 2, "step", True, seed), id="further by step"),
        # Here a test within numbers of traits, with no allowance for the clock, finds a difference every time.
        slow(
            lambda seed: independent(
                [Rates(np.diag(np.log([2, 1, 0.5, 0.2])))] * 2, "narrow times", True, seed, n=3000
            ),
            id="further on a clock",
        ),
        slow(lambda seed: clades([swapped(4, 0.25)[0]] * 2, seed, n=100, loss_rate=0.3, pace=2), id="clades"),
        slow(lambda seed: seen_later([random_truth(seed, 3)] * 2, seed), id="seen later"),
        slow(lambda seed: seen_later([random_truth(seed, 3)] * 2, seed, timed=False), id="seen later, no times"),
        slow(lambda seed: clones([random_truth(seed, 4)] * 2, seed, n=60), id="clones"),
    ],
)
def test_the_same_order_is_seldom_rejected(simulate, few_draws):
    """Of 8 uniform p-values, 3 are below 0.05 once in 170 times."""
    p_values = _p_values(simulate, 8)
    assert (p_values < 0.05).sum() <= 2
    assert np.median(p_values) > 0.15


@pytest.mark.parametrize(
    "simulate",
    [
        lambda seed: independent(swapped(4), "step", True, seed),
        lambda seed: independent(swapped(4), "clock", False, seed, missing=0.1),
        lambda seed: independent(swapped(4), "clock", False, seed, kind="series"),
        lambda seed: independent(swapped(4), "step", False, seed, kind="pairs"),
        lambda seed: clades(swapped(3, 0.15), seed, n=1500),
        lambda seed: seen_later(swapped(3), seed),
        lambda seed: seen_later(swapped(3), seed, timed=False),
        lambda seed: clones(swapped(4), seed),
    ],
    ids=["step", "gaps", "series", "pairs", "clades", "seen later", "seen later, no times", "clones"],
)
def test_swapped_rates_are_found(simulate, few_draws):
    assert (_p_values(simulate, 2) < 0.05).all()


def test_a_trait_that_runs_in_clusters_is_no_difference():
    """The other traits vary freely within each of 8 clusters, so the weights alone would count far too many records."""
    rng, cluster = np.random.default_rng(0), np.arange(8).repeat(100)
    states = np.c_[np.isin(cluster, (0, 1, 2, 4)), rng.random((800, 5)) < 0.4].astype(np.int8)
    groups = split(Records(numbered_traits(6), states, clusters=cluster, groups=np.where(cluster < 4, "a", "b")), "g")
    trial = Trial(replace(groups, weights=np.ones(800)), [Rates(np.zeros((6, 6)))], rng)
    assert evidence_of(trial, 99)[0].p_value > 0.2


@pytest.mark.slow
def test_a_trait_that_is_often_lost_is_not_taken_for_errors():
    """Its gain rate decides its precedences, in the group that is seen four times as late too."""
    result = contrast_groups(
        seen_later(swapped(), 1000, onset="exponential"), "g", registry.methods.create("auto"), 0, 1
    )
    true = np.subtract(*(truth.precedence().values for truth in swapped()))[~np.eye(5, dtype=bool)]
    assert ((result.table.lower <= true) & (true <= result.table.upper)).all() and result.table.differs[0]
