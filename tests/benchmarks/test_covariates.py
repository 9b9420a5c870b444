"""The figures of docs/covariates.md, each held to its target. The method was designed on the seeds from 1000 up."""

import time
from dataclasses import replace

import numpy as np
import pytest

import hyperbench
from hyperbench import tables
from with_covariates import study, supports_any

N_RECORDS, N_TRAITS, SIMULATIONS = 1000, 5, 100
COVERAGE, MOST_ALARMS = 0.9, 0.08


def fitted(n, effects, **design):
    """For each of n studies, of which every second is by step: its table, and the truth."""
    for seed in range(n):
        records, truth = study(seed, N_RECORDS, N_TRAITS, effects, **{"by_step": seed % 2} | design)
        yield tables.covariates(hyperbench.fit(records, draws=0, jobs=1)), truth


def test_intervals_cover(record):
    studies = list(fitted(SIMULATIONS, "mixed"))
    covered = np.array([(table.lower <= truth) & (truth <= table.upper) for table, truth in studies])
    large = np.array([np.abs(truth) * np.repeat([12, 1], N_TRAITS) > 0.5 for _, truth in studies])
    parts = {"on a clock": covered[::2], "by step": covered[1::2], "of large effects": covered[large]}
    parts |= {"of a number": covered[:, :N_TRAITS], "of a category": covered[:, N_TRAITS:]}
    found = np.array([table.supported for table, _ in studies])[large].mean()
    details = [f"{part.mean():.1%} {name}" for name, part in parts.items()] + [f"{found:.0%} of large ones supported"]
    record("Coverage of covariates' intervals", f"{COVERAGE:.0%}", f"{covered.mean():.1%}", "; ".join(details))
    assert min(part.mean() for part in parts.values()) >= COVERAGE


@pytest.mark.parametrize(("n", "n_clusters"), [(SIMULATIONS, 0), (40, 50)])
def test_no_effect_is_seldom_reported(n, n_clusters, record):
    alarms = np.mean([supports_any(table) for table, _ in fitted(n, "none", n_clusters=n_clusters)])
    record(f"Effects where there are none, {n_clusters} clusters", f"{MOST_ALARMS:.0%}", f"{alarms:.0%}", f"{n} fits")
    assert alarms <= MOST_ALARMS


def test_a_common_factor_is_seldom_taken_for_a_change_of_order(record):
    alarms = np.mean([table.relative_supported.any() for table, _ in fitted(40, "pace", by_step=False)])
    record("Changes of order from a common factor", f"{MOST_ALARMS:.0%}", f"{alarms:.0%}", "40 fits")
    assert alarms <= MOST_ALARMS


def seconds(records):
    """Of the processor, for the whole call."""
    begun = time.process_time()
    assert hyperbench.fit(records, jobs=1).summary["converged"]
    return time.process_time() - begun


def with_a_number(seed, n_records):
    records = study(seed, n_records, 12, "mixed", by_step=seed % 2)[0]
    only_age = replace(records.covariates, names=["age"], levels=[()], values=records.covariates.values[:, :1])
    return replace(records, covariates=only_age)


def test_a_number_costs_at_most_three_plain_fits(record):
    seconds(with_a_number(0, 50))  # it loads the kernels
    studies = [with_a_number(seed, 1000) for seed in range(4)]
    costs = np.array([(seconds(records), seconds(replace(records, covariates=None))) for records in studies])
    ratios = costs[:, 0] / costs[:, 1]
    detail = f"{costs[:, 0].mean():.1f} s against {costs[:, 1].mean():.1f} s; each: {ratios.round(1)}"
    record("A covariate on 1,000 records of 12 traits", "3 plain fits", f"{ratios.max():.1f}", detail)
    assert ratios.max() <= 3


def test_the_cost_grows_linearly(record):
    seconds(with_a_number(0, 50))
    costs = np.array([seconds(with_a_number(0, n)) for n in (1000, 10_000, 100_000)])
    record("A covariate on 100,000 records", "100 times 1,000", f"{costs[2] / costs[0]:.0f}", f"{costs.round(1)} s")
    assert costs[2] <= 100 * costs[0] and costs[2] <= 15 * costs[1]
