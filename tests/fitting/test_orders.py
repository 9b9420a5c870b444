"""The order in carriers as a fit reports it: observations lead, and the intervals allow for what the model assumes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hyperbench
from hyperbench import ByStep, OnClock, Rates, Records, Series, tables
from hyperbench.data.phylogeny import Tree
from hyperbench.data.records import PartialOrders, numbered_traits, tree_records
from hyperbench.results.fit import Fit
from hyperbench.results.orders import CONSTANTS, evidence_of, in_place_of_replicates, judge, orders_of
from hyperbench.results.supported import among_varying
from support import INPUTS, bits, snapshots

FITS = INPUTS / "fits"


def fit_of(records, chain, replicates=None, **summary):
    """A fit that is sure of this chain, unless it has other replicates."""
    return Fit(summary, records, chain, (chain, chain) if replicates is None else tuple(replicates), {}, {})


def first_with(chance):
    """Two traits. In a record with both, the first came first with this chance."""
    return Rates(np.diag(np.log([chance, 1 - chance])))


def carriers_showing(n_before, n_after, n_open=0, **fields):
    """Records with both of two traits, and two more, so that the columns vary and differ."""
    n_both = n_before + n_after + n_open
    orders = [(record, *((0, 1) if record < n_before else (1, 0))) for record in range(n_before + n_after)]
    return PartialOrders("AB", bits(["11"] * n_both + ["10", "00"]), orders, **fields)


def by_pair(fit):
    return tables.orders(fit).set_index(["before", "after"])


def test_a_common_trait_can_come_late(cli, tmp_path):
    arguments = "--id", "patient", "--time", "visit", "--no-report", "--out", tmp_path / "out"
    assert cli("fit", FITS / "common-but-late.csv", *arguments).status == 0
    table = pd.read_csv(tmp_path / "out" / "orders.csv").set_index(["before", "after"])
    assert table.index[table.supported].tolist() == [("driver_a", "late"), ("driver_b", "late")]
    assert table.loc[("driver_a", "late"), ["probability", "n_both", "n_before", "n_after"]].tolist() == [1, 30, 30, 0]
    drivers = table.loc["driver_a", "driver_b"]
    assert drivers[["probability", "lower", "upper"]].isna().all() and drivers.exclusive and drivers.n_both == 0
    race = pd.read_csv(tmp_path / "out" / "precedence.csv").set_index(["before", "after"])
    assert race.columns.tolist() == ["probability", "lower", "upper", "supported"]
    assert race.probability["late", "driver_a"] > 0.5


def test_leukaemias_gain_dnmt3a_before_npm1_and_flt3(public):
    table = by_pair(hyperbench.fit(public("aml-trees"), "pairwise", penalty=3, draws=16))
    assert table.supported["DNMT3A"][["NPM1", "FLT3"]].all()
    assert table.loc[("DNMT3A", "NPM1"), ["n_before", "n_after"]].tolist() == [20, 0]


def test_traits_that_were_never_seen_get_no_order():
    fit = hyperbench.fit(FITS / "never-seen.csv", draws=8)
    assert by_pair(fit).probability.dropna().index.tolist() == [("ESBL", "Sul"), ("Sul", "ESBL")]
    assert not orders_of(fit).exclusive.any()
    np.testing.assert_array_equal(orders_of(among_varying(fit)).lower, orders_of(fit).lower[:2, :2])


def test_identical_columns_get_no_order_whichever_mode_the_fit_is_in():
    orders = orders_of(fit_of(hyperbench.read(FITS / "identical-blocks.csv"), Rates(np.diag(np.arange(20.0)))))
    within = np.kron(np.eye(2), np.ones((10, 10))) > np.eye(20)
    assert (orders.probability[within] == 0.5).all() and (orders.lower[within] == 0).all()
    assert orders.decidable[:10, 10:].all() and not orders.decidable[within].any()


def test_where_every_carrier_shows_its_order_the_interval_is_the_binomials():
    for n_before, n_after in [(5, 0), (6, 0), (8, 2), (9, 1), (60, 20), (30, 30)]:
        orders = orders_of(fit_of(carriers_showing(n_before, n_after), first_with(0.01)))
        test = stats.binomtest(n_before, n_before + n_after)
        assert orders.probability[0, 1] == pytest.approx(test.statistic)
        assert (orders.lower[0, 1], orders.upper[0, 1]) == pytest.approx(tuple(test.proportion_ci(method="wilsoncc")))
        assert orders.supported[0, 1] == (test.pvalue < 0.05)


@pytest.mark.parametrize("final_states_only", [False, True])
def test_the_table_is_the_mean_of_what_is_seen_and_what_is_predicted(final_states_only):
    records, chain = carriers_showing(3, 5, 12), first_with(0.9)
    predicted = (3 + 0.9 * CONSTANTS.prior_records) / (8 + CONSTANTS.prior_records)
    orders = orders_of(fit_of(records, chain, final_states_only=final_states_only))
    assert orders.probability[0, 1] == pytest.approx((3 + 12 * predicted) / 20)


@pytest.mark.parametrize("final_states_only", [False, True])
def test_an_order_that_is_mostly_seen_reversed_is_never_supported(final_states_only):
    sure, trusting = first_with(0.9999), replace(CONSTANTS, prior_records=1000)
    for n_after, supported in [(0, True), (1, False), (40, False)]:
        fit = fit_of(carriers_showing(0, n_after, 500), sure, final_states_only=final_states_only)
        assert judge(evidence_of(fit), trusting).supported[0, 1] == supported
    assert orders_of(fit).supported[1, 0]


def test_without_draws_only_observations_give_an_interval():
    records = Series("ABC", bits(["100", "110", "000", "101"] * 10), np.arange(40) // 2)
    orders = orders_of(fit_of(records, Rates.uniform(3), ()))
    assert orders.supported[0, 1] and orders.observed[1, 0] and not orders.observed[0, 2]
    assert orders.probability[0, 2] == pytest.approx(0.5) and np.isnan(orders.lower[0, 2])


def test_a_pair_shows_an_order_unless_its_ancestor_has_both():
    records = Records("AB", bits(["11"] * 9), bits(["10"] * 6 + ["11"] * 2 + ["00"]))
    orders = orders_of(fit_of(records, first_with(0.5)))
    assert (orders.n_both[0, 1], orders.n_before[0, 1], orders.n_after[0, 1]) == (9, 6, 0)
    assert 6 / 7 < orders.probability[0, 1] < 1


def test_more_snapshots_leave_the_discrepancy():
    few, many = (orders_of(fit_of(snapshots(*["11", "10", "00"] * n), first_with(0.8))) for n in (4, 30_000))
    assert few.probability[0, 1] == many.probability[0, 1] == pytest.approx(0.8)
    odds = 4 * np.exp(np.array([-1.96, 1.96]) * CONSTANTS.discrepancy)
    assert (many.lower[0, 1], many.upper[0, 1]) == pytest.approx(odds / (1 + odds), abs=0.002)
    assert few.lower[0, 1] < min(0.5, many.lower[0, 1] - 0.1)


def test_without_discrepancy_the_interval_is_that_of_the_draws():
    chances = stats.beta(12, 4).ppf((np.arange(100) + 0.5) / 100)
    fit = fit_of(snapshots(*["11", "10", "00"] * 5000), first_with(0.76), map(first_with, chances))
    orders = judge(evidence_of(fit), replace(CONSTANTS, discrepancy=0))
    assert (orders.lower[0, 1], orders.upper[0, 1]) == pytest.approx(stats.beta(12, 4).interval(0.95), abs=0.02)


def test_a_fit_that_is_stored_without_its_replicates_keeps_its_intervals():
    fit = fit_of(snapshots(*["11", "10", "00"] * 50), first_with(0.8), map(first_with, (0.7, 0.8, 0.9)))
    stored = replace(fit, replicates=(), matrices=in_place_of_replicates(fit))
    assert tables.orders(stored).equals(tables.orders(fit)) and orders_of(stored).lower[0, 1] > 0


def test_an_order_that_one_way_of_sampling_doubts_is_named():
    by_step, on_clock = first_with(0.99).observed(ByStep()), Rates(np.array([[0, 0], [0, 1.0]])).observed(OnClock())
    fit = fit_of(snapshots(*["11", "10", "00"] * 100), first_with(0.68), [by_step] * 10 + [on_clock] * 10)
    orders = orders_of(fit)
    assert not orders.supported.any() and not orders.supported_only_by["clock"][0, 1]
    assert orders.supported_only_by["step"].tolist() == [[False, True], [False, False]]


def test_snapshots_support_a_likely_order_until_a_record_shows_the_reverse():
    """With the discrepancy alone, logit p is normal, and the belief in the order is its chance of being positive."""
    least = 1 / (1 + np.exp(-stats.norm.ppf(CONSTANTS.least_belief) * CONSTANTS.discrepancy))
    for n_before, n_after, chance, likely in [
        (0, 0, -0.02, False),
        (0, 0, 0.02, True),
        (1, 0, 0.02, True),
        (0, 1, 0.1, False),
    ]:
        orders = orders_of(fit_of(carriers_showing(n_before, n_after, 3000), first_with(least + chance)))
        assert orders.lower[0, 1] < 0.5 and orders.supported[0, 1] == orders.likely[0, 1] == likely


def test_one_expanded_clone_decides_no_order():
    clusters = np.r_[np.arange(12), np.full(100, 12), 13, 14]
    orders = orders_of(fit_of(carriers_showing(12, 100, clusters=clusters), first_with(0.5)))
    assert orders.probability[0, 1] == pytest.approx(12 / 13) and orders.supported[0, 1]
    assert (orders.n_after[0, 1], orders.shown[1, 0]) == (100, pytest.approx(1))


@pytest.mark.parametrize("n_clades", [1, 20])
def test_tips_that_inherit_one_gain_count_once(n_clades):
    """Each clade has a tip with A alone, and the rest of it gained B once."""
    size = 40 // n_clades
    clades = [[0, first, first, *[first + 2] * size] for first in 1 + np.arange(n_clades) * (size + 3)]
    tips = bits((["10"] + ["11"] * size) * n_clades + ["00"])
    tree = Tree(np.r_[-1, np.ravel(clades), 0], np.arange(len(tips)).astype(str), tips)
    orders = orders_of(fit_of(tree_records(tree, "AB"), first_with(0.5)))
    assert (orders.probability[0, 1], orders.n_both[0, 1], orders.n_before[0, 1]) == (1, 40, 0)
    assert orders.supported[0, 1] == (n_clades > 1)


def test_hundreds_of_pairs_give_few_false_orders_and_exclusions():
    """Every order is a coin's, but the first trait always comes first, and the next two never occur together."""
    rng, n = np.random.default_rng(0), 40
    onsets = np.where(rng.random((600, n)) < 0.2, rng.random((600, n)), np.inf) - 5 * (np.arange(n) == 0)
    onsets[np.isfinite(onsets[:, 1]), 2] = np.inf
    shown = np.argwhere((onsets[:, :, None] < onsets[:, None]) & np.isfinite(onsets[:, None]))
    records = PartialOrders(numbered_traits(n), np.isfinite(onsets), shown)
    evidence = evidence_of(fit_of(records, Rates.uniform(n), (), final_states_only=True))
    orders, unadjusted = judge(evidence), judge(evidence, replace(CONSTANTS, free_pairs=n * n))
    assert orders.supported[0, 1:].all() and orders.level > unadjusted.level == 0.95
    assert orders.supported[1:].sum() <= 3 and unadjusted.supported[1:].sum() > 10
    assert np.argwhere(np.triu(orders.exclusive)).tolist() == [[1, 2]]
    assert orders.n_expected[1, 2] == pytest.approx(np.isfinite(onsets[:, 1:3]).sum(axis=0).prod() / 600)
