"""make coverage: the figures of docs/default.md. `auto` was designed on the seeds from 1000 up."""

import numpy as np
import pandas as pd
import pytest

import hyperbench
from hyperbench import tables
from hyperbench.experiment.task import coverage, order_coverage
from hyperbench.results.orders import orders_of
from hyperbench.wording import seconds

TRUTHS = 30
FAMILIES = {
    "random-pairwise": {"base_rates": "even", "base_spread": 2},
    "random-higher-order": {},
    "random-dag": {},
    "fitness-landscape": {},
}
SIZES = (100, 1000, 20_000)
# The ordering distance and the mean width that docs/default.md gives, for each size.
PUBLISHED = {
    ("random-pairwise", "step"): ((0.112, 0.225), (0.067, 0.141), (0.013, 0.041)),
    ("random-pairwise", "clock"): ((0.136, 0.262), (0.099, 0.185), (0.076, 0.111)),
    ("random-higher-order", "step"): ((0.154, 0.245), (0.106, 0.190), (0.085, 0.192)),
    ("random-higher-order", "clock"): ((0.200, 0.305), (0.165, 0.272), (0.150, 0.218)),
    ("random-dag", "step"): ((0.134, 0.374), (0.090, 0.323), (0.119, 0.222)),
    ("random-dag", "clock"): ((0.144, 0.394), (0.081, 0.329), (0.064, 0.201)),
    ("fitness-landscape", "step"): ((0.138, 0.241), (0.077, 0.206), (0.077, 0.196)),
    ("fitness-landscape", "clock"): ((0.158, 0.296), (0.115, 0.283), (0.106, 0.211)),
}


def standard_error(values):
    return np.std(values, ddof=1) / len(values) ** 0.5


def measured(family, seeds, **settings):
    """A row for each truth. A coverage is NaN where no true probability is between 0.01 and 0.99."""
    rows = []
    for seed in seeds:
        records, truth = hyperbench.simulate(family, seed=seed, n_traits=6, **settings)
        fit, true = hyperbench.fit(records, jobs=1), truth.ordering().values
        errors = np.abs(orders_of(fit).probability - truth.order_in_carriers(records).values)
        rows.append(
            coverage(true, fit.matrices, "")
            | coverage(np.triu(truth.precedence().values), fit.matrices, "precedence_")
            | order_coverage(truth, fit)
            | {
                "distance": np.abs(fit.matrices["ordering"] - true).sum(axis=0).mean() / 2,
                "carrier_order_distance": np.nanmean(errors),
                "converged": fit.summary["converged"],
            }
        )
    table = pd.DataFrame(rows)
    assert table.coverage.count() > len(table) / 2 and table.carrier_order_coverage.count() > len(table) / 2
    return table


def of_orders(table):
    means = table.mean()
    return (
        f"order in carriers {means.carrier_order_coverage:.1%}, distance {means.carrier_order_distance:.3f}, width "
        f"{means.carrier_order_interval_width:.3f}; precedence {means.precedence_coverage:.1%}; "
        f"{table.converged.sum()} of {len(table)} converged"
    )


@pytest.mark.parametrize("n_records", SIZES)
@pytest.mark.parametrize("sampling", ["step", "clock"])
@pytest.mark.parametrize("family", FAMILIES)
def test_coverage(family, sampling, n_records, record):
    table = measured(family, range(TRUTHS), n_records=n_records, sampling=sampling, **FAMILIES[family])
    distances, covered, widths = table.distance, table.coverage.dropna(), table.interval_width.dropna()
    # Two standard errors over the truths, and the rounding of the published figure.
    distance, width = PUBLISHED[family, sampling][SIZES.index(n_records)]
    error = standard_error(distances)
    most_distance, most_width = distance + 2 * error + 5e-4, width + 2 * standard_error(widths) + 5e-4
    record(
        f"{family}, {sampling}, {n_records:,} records",
        f"90%, distance {most_distance:.3f}, width {most_width:.3f}",
        f"{np.mean(covered):.1%}, distance {np.mean(distances):.3f} ± {error:.3f}, width {np.mean(widths):.3f}",
        of_orders(table),
    )
    assert np.mean(covered) >= 0.9 and table.carrier_order_coverage.mean() >= 0.9
    assert np.mean(distances) <= most_distance and np.mean(widths) <= most_width


@pytest.mark.parametrize("settings", [FAMILIES["random-pairwise"], {}], ids=["even", "normal"])
def test_coverage_on_further_truths_where_it_is_hardest(settings, record):
    table = measured("random-pairwise", range(100, 100 + TRUTHS), n_records=20_000, sampling="clock", **settings)
    record(
        f"further random-pairwise truths with {settings.get('base_rates', 'normal')} base rates, clock, 20,000 records",
        "90%",
        f"{table.coverage.mean():.1%} ± {standard_error(table.coverage):.1%}, at least {table.coverage.min():.0%}",
        of_orders(table),
    )
    assert table.coverage.mean() >= 0.9 and table.carrier_order_coverage.mean() >= 0.9


@pytest.mark.parametrize("n_records", [100, 2000])
@pytest.mark.parametrize("sampling", ["step", "clock"])
def test_no_order(sampling, n_records, record):
    shares = []
    for seed in range(TRUTHS):
        settings = {"n_traits": 6, "n_records": n_records, "sampling": sampling, "density": 0, "base_spread": 0}
        records, truth = hyperbench.simulate("random-pairwise", seed=seed, **settings)
        assert truth.ordering().values == pytest.approx(np.full((6, 6), 1 / 6))
        shares.append(tables.orders(hyperbench.fit(records)).supported.sum() / 15)
    record(
        f"pairs called supported with no order, {sampling}, {n_records:,} records",
        "at most 5%",
        f"{np.mean(shares):.1%}",
    )
    assert np.mean(shares) <= 0.05


def test_logic(record):
    gaps = []
    for seed in range(5):
        training, unseen = (hyperbench.simulate("logic", n_records=2000, seed=s).records for s in (seed, seed + 100))
        free, auto = (
            hyperbench.score(hyperbench.fit(training, name), unseen).log_likelihood for name in ("hyperhmm", "auto")
        )
        gaps.append(free.mean() - auto.mean())
    record(
        "behind `hyperhmm` on 2,000 snapshots of logic",
        "at most 0.02 nats",
        f"{np.mean(gaps):.4f}",
        f"at most {max(gaps):.4f}",
    )
    assert np.isfinite(gaps).all() and np.mean(gaps) <= 0.02


@pytest.mark.parametrize(("name", "resamples"), [("ovarian", 100), ("breast", 100), ("glioblastoma", 30)])
def test_time_against_a_bootstrap(name, resamples, public, record):
    records = public(name)
    ours, theirs = hyperbench.fit(records), hyperbench.fit(records, "hyperhmm-smooth", bootstrap=resamples)
    assert ours.summary["converged"] and len(ours.replicates) >= resamples
    times = [fit.summary["fit_seconds"] for fit in (ours, theirs)]
    work = f"`auto` against `hyperhmm-smooth` with {resamples} resamples, {name}"
    record(work, "at most 1×", f"{times[0] / times[1]:.2f}×", f"{seconds(times[0])} against {seconds(times[1])}")
