"""make coverage: the figures of docs/relatives.md. The weights were designed on the seeds from 1000 up."""

from functools import partial

import numpy as np
import pytest

import hyperbench
from hyperbench.data.clusters import effective_records
from hyperbench.results.orders import orders_of
from relatives import as_independent, clones, coverage, lineages, radiations, with_copies

DESIGNS = {
    "100 clones": partial(clones, n_clusters=100, n_records=2000),
    "100 clones on a clock": partial(clones, n_clusters=100, n_records=2000, sampling="clock"),
    "100 radiations": partial(radiations, n_clusters=100, n_records=2000),
    "12 radiations": partial(radiations, n_clusters=12, n_records=1000),
    "30 lineages": partial(lineages, n_clusters=30, n_records=2000),
    "300 lineages": partial(lineages, n_clusters=300, n_records=20_000, spread=1),
    "4 lineages": partial(lineages, n_clusters=4, n_records=1000, spread=1),
    "2 lineages": partial(lineages, n_clusters=2, n_records=1000, spread=1),
}
FEW_TRAITS = partial(clones, n_clusters=60, n_records=1000, n_traits=4, relatedness=0.7)
# Each other way to an interval: its records, the method and its settings.
ROUTES = {
    "pairs": (partial(FEW_TRAITS, kind="pairs"), "auto", {}),
    "series": (partial(FEW_TRAITS, kind="series"), "auto", {}),
    "series with losses": (
        partial(FEW_TRAITS, n_records=300, kind="series", sampling="clock", loss_rate=0.3),
        "auto",
        {},
    ),
    "sampled, clones": (FEW_TRAITS, "auto", {"likelihood": "sampled"}),
    "sampled, 4 lineages": (DESIGNS["4 lineages"], "auto", {"likelihood": "sampled", "sampling": "step"}),
    "MCMC": (DESIGNS["30 lineages"], "hypertraps", {"max_iterations": 250, "ensembles": 2}),
    "bootstrap": (DESIGNS["30 lineages"], "pairwise", {"bootstrap": 100}),
}


@pytest.mark.parametrize("design", DESIGNS)
def test_coverage(design, record):
    rows = []
    for seed in range(30):
        records, true = DESIGNS[design](seed)
        known, ignored = (coverage(hyperbench.fit(data, jobs=1), true) for data in (records, as_independent(records)))
        rows.append([effective_records(records), *known, *ignored])
    effective, held, width, distance, held_if_ignored, _, distance_if_ignored = np.mean(rows, axis=0)
    record(
        f"{design}, worth {effective:.0f} records",
        "90%",
        f"{held:.1%}, distance {distance:.3f}, width {width:.3f}",
        f"without clusters {held_if_ignored:.1%}, distance {distance_if_ignored:.3f}",
    )
    assert held >= 0.9


def test_the_bootstrap_of_clusters_does_as_well_as_that_of_unrelated_records(record):
    """At a fixed penalty a bootstrap leaves out the shrinkage, so it falls short of 90% without relatives too."""
    design, method, settings = ROUTES["bootstrap"]
    rows = []
    for seed in range(30):
        (records, true), (unrelated, its_truth) = design(seed), lineages(seed, 1, 500, spread=0)
        cases = (records, true), (as_independent(records), true), (as_independent(unrelated), its_truth)
        rows.append([coverage(hyperbench.fit(data, method, jobs=1, **settings), truth)[0] for data, truth in cases])
    held, if_ignored, of_unrelated = np.mean(rows, axis=0)
    record(
        "bootstrap", f"{of_unrelated:.1%}, as on unrelated records", f"{held:.1%}", f"{if_ignored:.1%} without clusters"
    )
    assert held > if_ignored and held >= of_unrelated - 0.05


@pytest.mark.parametrize("route", [name for name in ROUTES if name != "bootstrap"])
def test_coverage_of_other_routes(route, record):
    design, method, settings = ROUTES[route]
    fits = ((hyperbench.fit(records, method, jobs=1, **settings), true) for records, true in map(design, range(12)))
    held, width, distance = np.mean([coverage(fit, true) for fit, true in fits], axis=0)
    record(route, "90%", f"{held:.1%}, distance {distance:.3f}, width {width:.3f}")
    assert held >= 0.9


def orders_and_widths(records, method="auto", **settings):
    orders = orders_of(hyperbench.fit(records, method, jobs=1, **settings))
    return orders.probability, orders.upper - orders.lower


def change(before, after):
    """The most that an order moved, and the largest share by which an interval narrowed."""
    return np.nanmax(np.abs(after[0] - before[0])), np.nanmax(1 - after[1] / before[1])


def check_copying(name, changes, record):
    moved, narrowed = np.max(changes, axis=0)
    record(name, "moves 0.05, narrows 10%", f"{moved:.3f}, {narrowed:.1%}", f"the worst of {len(changes)}")
    assert moved <= 0.05 and narrowed <= 0.1


@pytest.mark.parametrize("name", [*DESIGNS, *ROUTES])
def test_copying_the_largest_cluster(name, record):
    design, method, settings = ROUTES.get(name) or (DESIGNS[name], "auto", {})
    records = design(0)[0]
    copied = with_copies(records, records.blocks() == np.bincount(records.blocks()).argmax())
    before, after = (orders_and_widths(data, method, **settings) for data in (records, copied))
    check_copying(f"copying a cluster: {name}", [change(before, after)], record)


@pytest.mark.parametrize("design", ["100 clones", "100 radiations", "30 lineages", "4 lineages"])
def test_copying_one_member(design, record):
    changes = []
    for seed in range(10):
        records = DESIGNS[design](seed)[0]
        member = np.arange(records.n_records) == np.random.default_rng(seed).integers(records.n_records)
        changes.append(change(orders_and_widths(records), orders_and_widths(with_copies(records, member))))
    check_copying(f"copying one member: {design}", changes, record)
