"""Relatives count as such: their weights, and what methods, intervals, folds and scores make of them."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import pytest

import hyperbench
from enumeration import clock_distribution
from hyperbench import Context, Estimate, Method, Rates, Records, Refusal
from hyperbench.data.clusters import describe_relatives, effective_records, merged, record_weights, relatedness
from hyperbench.data.records import PartialOrders, numbered_traits
from hyperbench.data.resampling import Weighting, folds, resamples, thinned
from hyperbench.data.scope import scope_of
from hyperbench.fitting.run import fit_method
from hyperbench.inference.cross_validation import standard_error
from hyperbench.likelihood.base import RateFamily
from hyperbench.likelihood.exact import ExactLikelihood
from hyperbench.plugins import registry
from hyperbench.plugins.contracts import tiny_records
from hyperbench.results.orders import orders_of
from relatives import as_independent, clones, coverage, lineages, with_copies
from support import snapshots

pytestmark = pytest.mark.usefixtures("blank_figures")


def clustered(*clusters):
    """Each argument has the bit strings of one cluster."""
    words = [cluster.split() for cluster in clusters]
    numbers = np.arange(len(words)).repeat(list(map(len, words)))
    return replace(snapshots(*(word for members in words for word in members)), clusters=numbers)


def small(kind="snapshots", **settings):
    if kind == "partial orders":
        series = small("series")
        return PartialOrders(**series.without_order().shared_fields(), orders=series.observed_orders())
    return clones(0, 12, 60, n_traits=3, relatedness=0.5, kind=kind, **settings)[0]


def test_a_clone_counts_once():
    records = clustered("100 100 100 100", "110", "100 100")
    assert record_weights(records).tolist() == [0.25] * 4 + [1] + [0.5] * 2
    plain = merged(records)
    assert plain.bits(plain.states) == ["100", "110", "100"] and plain.clusters is None and plain.weights is None


@pytest.mark.parametrize("correlation", [0.05, 0.3])
def test_the_correlation_is_that_of_beta_binomial_traits(correlation):
    rng, cluster = np.random.default_rng(0), np.arange(300).repeat(8)
    chances = rng.beta(*[(1 / correlation - 1) / 2] * 2, (300, 40))
    records = Records(numbered_traits(40), rng.random((2400, 40)) < chances[cluster], clusters=cluster)
    assert correlation < relatedness(records).correlation < correlation + 0.04  # an upper confidence bound
    assert effective_records(records) == pytest.approx(2400 / (1 + 7 * correlation), rel=0.12)


def test_lineages_count_for_more_the_less_they_differ():
    alike, unlike = (effective_records(lineages(0, 5, 1000, spread)[0]) for spread in (0, 3))
    assert alike > 100 and 5 <= unlike < 25


def test_an_outbreak_does_not_take_over_its_lineage():
    records = lineages(0, 5, 1000)[0]
    number = records.distinct()[1]
    rarest = number == np.bincount(number).argmin()
    weights = record_weights(with_copies(records, rarest, 1000))
    assert weights[1000:].sum() < 0.02 * weights.sum()


def test_traits_that_all_end_with_are_told_apart_by_their_order():
    """Each family gains its first two traits in its own order, so its members are not independent."""
    rng, cluster = np.random.default_rng(0), np.arange(30).repeat(6)
    paths = np.array([[*rng.permutation(6)[:3]] for _ in range(30)])[cluster]
    paths = np.array([[*start, *rng.permutation(np.setdiff1d(range(6), start))] for start in paths])
    orders = [
        (k, path[i], path[j]) for k, path in enumerate(paths) for i, j in zip(*np.triu_indices(6, 1), strict=True)
    ]
    records = PartialOrders(numbered_traits(6), np.ones((180, 6), int), np.array(orders), clusters=cluster)
    assert effective_records(records) < 40


def test_the_likelihood_counts_each_record_by_its_weight():
    records, theta = clustered("100 100 100 110", "011"), np.random.default_rng(0).normal(size=(3, 3))
    chances = np.log(clock_distribution(theta))
    for given in (records, merged(records)):
        likelihood = ExactLikelihood(given, RateFamily("clock"))
        # Two clusters count as one record each. No other cluster has 100, so it gets no more than an equal share.
        expected = chances[0b001] / 2 + chances[0b011] / 2 + chances[0b110]
        assert likelihood.value(theta.ravel(), likelihood.weights()) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "kind", "settings"),
    [
        *((name, "snapshots", {}) for name in ("hyperhmm", "hyperhmm-chain", "hyperhmm-viterbi", "oncotree", "cbn")),
        ("commonest-first", "snapshots", {}),
        ("observed-counts", "series", {}),
        ("hyperhmm", "pairs", {"prune": "bic"}),
        ("hyperhmm-smooth", "series", {"penalty": 1, "strength": 3}),
        ("mhn", "snapshots", {"penalty": 0.02}),
        ("treemhn", "partial orders", {"penalty": 0.02}),
    ],
)
def test_a_whole_weight_is_as_good_as_so_many_records(name, kind, settings):
    records, method = tiny_records(kind), registry.methods.create(name, settings)
    times = np.r_[1, 7, 3, np.ones(records.n_records - 3, int)]
    plain, repeated, weighted = (
        method.fit(data, Context(intervals=False)).dynamics.ordering().values
        for data in (
            records,
            records.take(np.arange(records.n_records).repeat(times)),
            replace(records, weights=1.0 * times[records.owners]),
        )
    )
    assert method.takes_weights and np.abs(plain - repeated).max() > 0.01
    np.testing.assert_allclose(weighted, repeated, atol=1e-3)


@pytest.mark.parametrize(
    ("kind", "name", "settings"),
    [
        *((kind, "auto", {"draws": 20}) for kind in ("snapshots", "pairs", "series", "partial orders")),
        ("snapshots", "mhn", {"draws": 20}),
        ("snapshots", "capri", {"bootstrap": 5, "resamples": 10}),
        ("pairs", "hyperhmm", {"bootstrap": 10}),
    ],
)
def test_copying_a_cluster_changes_nothing(kind, name, settings):
    records = small(kind)
    before, after = (
        hyperbench.fit(data, name, jobs=1, **settings)
        for data in (records, with_copies(records, records.blocks() == 0))
    )
    assert after.summary["effective_records"] == before.summary["effective_records"] < 60
    for matrix in ("ordering", "lower", "upper"):
        np.testing.assert_allclose(after.matrices[matrix], before.matrices[matrix], atol=1e-6)
    for part in ("probability", "lower", "upper"):
        np.testing.assert_allclose(getattr(orders_of(after), part), getattr(orders_of(before), part), atol=1e-6)


def test_copies_of_one_record_give_the_fit_to_independent_records():
    plain = as_independent(small())
    copied = with_copies(replace(plain, clusters=np.arange(60)), np.arange(60) == 5)
    before, after = (hyperbench.fit(data, "pairwise", jobs=1, draws=20).matrices for data in (plain, copied))
    assert all(np.array_equal(before[name], after[name]) for name in before)


def test_intervals_hold_the_truth_only_if_the_clones_are_known():
    cases = [clones(seed, 40, 3000, n_traits=4, relatedness=1, sampling="clock") for seed in range(12)]
    known = np.mean([coverage(hyperbench.fit(records, jobs=1), true)[0] for records, true in cases])
    ignored = np.mean(
        [coverage(hyperbench.fit(as_independent(records), jobs=1), true)[0] for records, true in cases[:4]]
    )
    assert known >= 0.9 and ignored < 0.8


def test_draws_have_the_sandwich_variance():
    records = merged(lineages(0, 150, 1500, 1)[0])
    weighting, rng = Weighting(records), np.random.default_rng(0)
    weights, values = weighting.weights, records.states[:, 0]
    means = [np.average(values, weights=weighting.draw(rng)) for _ in range(2000)]
    residuals = np.bincount(records.clusters, weights * (values - np.average(values, weights=weights)))
    sandwich = np.linalg.norm(residuals) / weights.sum()
    assert np.std(means) == pytest.approx(sandwich, rel=0.06)
    assert standard_error(values, records.blocks(), weights) == pytest.approx(sandwich, rel=0.01)


@pytest.mark.parametrize("kind", ["snapshots", "series"])
def test_folds_and_resamples_keep_clusters_whole(kind):
    records = small(kind)
    cluster, fold = records.blocks(), folds(records, 4, 0)
    assert len(set(zip(cluster, fold, strict=True))) == 12 and len(set(fold)) == 4
    assert np.array_equal(folds(with_copies(records, cluster == 0), 4, 0)[:60], fold)
    for chosen in resamples(records, 5, 0):
        times = np.bincount(chosen, minlength=60)
        assert len(drawn := set(zip(cluster, times, strict=True))) == 12 == sum(n for _, n in drawn)


def test_neither_layout_nor_names_change_the_draws():
    records, rng = small(), np.random.default_rng(0)
    moved = replace(records, clusters=100 - records.clusters).take(rng.permutation(60))
    before, after = (hyperbench.fit(data, "pairwise", jobs=1, draws=20).matrices for data in (records, moved))
    np.testing.assert_allclose(after["lower"], before["lower"], atol=1e-4)


class Counting(Method):
    """A plugin that knows nothing of clusters."""

    kinds: ClassVar = ("snapshots",)

    def fit(self, records, context):
        return Estimate(Rates(np.diag(np.log(records.states.sum(axis=0) + 0.5))), details={"given": records.n_records})


def test_a_plugin_that_cannot_weigh_gets_a_sample_and_says_so():
    records = with_copies(small(), small().blocks() == 0)
    summary = fit_method("counting", Counting(), records, 0).summary
    assert summary["given"] == round(effective_records(records)) < 60
    assert f"a random sample of {summary['given']} records" in summary["caveat"]
    assert fit_method("counting", Counting(), clustered("100 100", "110"), 0).summary["caveat"] is None


def test_a_sample_is_in_proportion_to_the_weights():
    records = small()
    samples = [thinned(records, seed) for seed in range(200)]
    assert all(set(sample.clusters) == set(records.clusters) for sample in samples)
    expected = np.average(records.states, axis=0, weights=record_weights(records))
    np.testing.assert_allclose(np.mean([sample.states.mean(axis=0) for sample in samples], axis=0), expected, atol=0.01)


@pytest.mark.parametrize("n_clusters", [1, 2])
def test_one_or_two_clusters_support_no_order(n_clusters):
    records = lineages(0, n_clusters, 500)[0]
    fit = hyperbench.fit(records, jobs=1, draws=40)
    assert fit.summary["effective_records"] == n_clusters and not orders_of(fit).supported.any()
    assert "Give finer clusters" in describe_relatives(records)
    with pytest.raises(Refusal, match=f"a bootstrap of {n_clusters} cluster"):
        hyperbench.fit(records, "hyperhmm", bootstrap=10)


def test_the_finding_names_a_clone_that_was_weighed_down():
    records = clustered("100 " * 81, *["110", "010"] * 9, "001")
    assert describe_relatives(records) == (
        "The 100 snapshots are in 20 clusters of relatives, and count as 20 independent records: the effective number "
        "of records. The largest cluster has 81% of them, and 5.0% of the weight."
    )
    assert describe_relatives(as_independent(records)) is None


def test_a_trait_that_is_known_in_one_clone_is_hardly_known():
    states = np.r_[[[1, 1]] * 30, [[0, 0]], [[0, -1], [1, -1]] * 5]
    records = Records(("a", "b"), states, clusters=np.r_[[0] * 30, 1:12])
    assert scope_of(records).hardly_known.tolist() == [False, True]
    assert not scope_of(as_independent(records)).hardly_known.any()


def test_a_comparison_weighs_the_held_out_scores(tmp_path):
    """A uniform guess scores log 1/4 for one trait of four, and log 1/6 for two."""
    scores = np.log([1 / 4, 1 / 6, 1 / 6])
    report = hyperbench.compare(clustered("1000 " * 50, "1100", "0110 0110"), tmp_path, "uniform", folds=2, jobs=1)
    assert report.scores.held_out_log_likelihood[0] == pytest.approx(scores.mean())
    assert report.scores.standard_error[0] == pytest.approx(scores.std(ddof=1) / 3**0.5)
