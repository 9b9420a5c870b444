"""The figures of docs/contrast.md, each held to its target. The contrast was designed on the seeds from 1000 up."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hyperbench
from hyperbench import Refusal
from hyperbench.contrasts.groups import split
from hyperbench.contrasts.run import contrast_groups, evidence_of, trial_of
from hyperbench.plugins import registry
from hyperbench.plugins.contracts import Context
from two_groups import clades, clones, independent, many, random_truth, seen_later, swapped

PAIRS, WHOLE = 200, 40  # of groups: tested, and of those also given intervals
MOST_ALARMS, LEAST_POWER, LEAST_TREE_POWER, COVERAGE = 0.08, 0.8, 0.4, 0.9
FURTHER = partial(independent, further=True)


class Case(NamedTuple):
    """simulate: two groups, from their truths and a seed. family: of the truths. settings: of the default method."""

    simulate: Callable
    n_pairs: int = PAIRS // 2
    family: str = "random-pairwise"
    settings: dict | None = None


SAME_ORDER = {
    "alike": Case(partial(independent, sampling="clock", further=False), PAIRS),
    "further by step": Case(partial(FURTHER, sampling="step"), PAIRS),
    "further on a clock": Case(partial(FURTHER, sampling="clock"), PAIRS),
    "clones in one group": Case(clones, PAIRS),
    "clones in both groups": Case(partial(clones, spanning=True), PAIRS),
    "12 diverse lineages in one group": Case(partial(clones, n=12, change=0.5, fewest=30)),
    "40 groups": Case(lambda truths, seed: many(truths[:1] * 40, np.geomspace(10, 200, 40).astype(int), seed)),
    "clades": Case(clades, PAIRS),
    "clades with losses and errors, one faster": Case(partial(clades, loss_rate=0.5, noise=0.02, pace=3), PAIRS),
    "clades that gain and lose faster": Case(partial(clades, loss_rate=1, pace=3, loss_pace=3)),
    "seen later, with times": Case(partial(seen_later, onset="exponential"), PAIRS),
    "seen later, without times": Case(partial(seen_later, timed=False), PAIRS),
    "further at fixed times": Case(partial(FURTHER, sampling="fixed times")),
    "further, no L² truth": Case(partial(FURTHER, sampling="narrow times"), family="random-higher-order"),
    "further, series": Case(partial(FURTHER, sampling="narrow times", kind="series")),
    "further, errors and gaps": Case(partial(FURTHER, sampling="step", noise=0.05, missing=0.1)),
    "further, series with known errors": Case(
        partial(FURTHER, sampling="narrow times", kind="series", missed=0.2), settings={"false_negative": 0.2}
    ),
}
# Each with the number of its pairs of groups, and the share of them that must be found and named.
SWAPPED = {
    "by step": (lambda seed: independent(swapped(), "step", False, seed), 50, LEAST_POWER),
    "on a clock": (lambda seed: independent(swapped(), "clock", False, seed), 50, LEAST_POWER),
    "200 clones": (lambda seed: clones(swapped(), seed), 50, LEAST_POWER),
    "seen later": (lambda seed: seen_later(swapped(), seed, onset="exponential"), 25, LEAST_POWER),
    "clades of 200 tips": (lambda seed: clades(swapped(pace=0.25), seed), 25, LEAST_TREE_POWER),
    "clades of 1,000 tips": (lambda seed: clades(swapped(pace=0.25), seed, n=1000), 25, LEAST_TREE_POWER),
}


def assert_coverage(covered):
    """There are few intervals, so this fails only if they show at the 5% level that the target is missed."""
    assert stats.binom.cdf(sum(covered), len(covered), COVERAGE) > 0.05


def contrastable(simulate, n):
    """The first n seeds, with their records, in which neither group is refused as too small."""
    for seed in range(1000):
        try:
            groups = split(records := simulate(seed), "group")
        except Refusal:
            continue
        yield seed, records, groups
        if not (n := n - 1):
            return


@pytest.mark.parametrize("case", SAME_ORDER)
def test_false_alarms(case, record):
    simulate, n, family, settings = SAME_ORDER[case]
    method, p_values, covered = registry.methods.create("auto", settings), [], []
    for seed, records, groups in contrastable(lambda seed: simulate([random_truth(seed, 5, family)] * 2, seed=seed), n):
        if len(covered) < WHOLE * n // PAIRS:
            found = contrast_groups(records, "group", method, seed, 1)
            covered.append(((found.table.lower <= 0) & (found.table.upper >= 0)).all())
            p_values.append(found.p_value)
        else:
            p_values.append(evidence_of(trial_of(groups, method.for_records(groups.pooled), seed)[0])[0].p_value)
    assert len(p_values) == n
    record(
        f"the same order, {case}",
        f"at most {MOST_ALARMS:.0%} have p < 0.05",
        f"{np.mean(np.less(p_values, 0.05)):.1%} of {n}",
        f"all intervals hold 0 in {sum(covered)} of {len(covered)}; {seed + 1 - n} refused as too small",
    )
    assert np.mean(np.less(p_values, 0.05)) <= MOST_ALARMS
    assert_coverage(covered)


@pytest.mark.parametrize("case", SWAPPED)
def test_power(case, record):
    (simulate, n, least_power), method = SWAPPED[case], registry.methods.create("auto")
    true = np.subtract(*(truth.precedence().values for truth in swapped()))[~np.eye(5, dtype=bool)]
    found, named, covered = [], [], []
    for seed, records, _ in contrastable(simulate, n):
        table = (result := contrast_groups(records, "group", method, seed, 1)).table
        found.append(result.p_value < 0.05)
        named.append(table.set_index(["before", "after"]).differs["1", "2"])
        covered.append(((table.lower <= true) & (true <= table.upper)).all())
    assert len(found) == n
    record(
        f"rates of 4 and 1 swap, {case}",
        f"{least_power:.0%} found, and the pair named",
        f"{np.mean(found):.0%} of {n} found, {np.mean(named):.0%} named",
        f"all intervals hold the truth in {sum(covered)} of {n}",
    )
    assert min(np.mean(found), np.mean(named)) >= least_power
    assert_coverage(covered)


def test_small_groups_borrow_strength(record):
    """100 groups of 40 records, of which three swap the two rates. Alone, a group would have its own fit."""
    (usual, other), method, errors, found, false = swapped(), registry.methods.create("auto"), [], [], []
    truths, alone = [other] * 3 + [usual] * 97, registry.methods.create("auto", {"draws": 0})
    for seed in range(10):
        result = contrast_groups(many(truths, [40] * 100, seed), "group", method, seed, 1)
        for fit, truth in zip(result.group_fits[:10], truths, strict=False):
            estimates = fit.dynamics, alone.fit(fit.records, Context()).dynamics, result.pooled_fit.dynamics
            errors.append([np.abs(each.precedence().values - truth.precedence().values).mean() for each in estimates])
        found.append(sum(group < 3 for group in result.standing_out))
        false.append(len(result.standing_out) - found[-1])
    by_group = np.reshape(errors, (10, 10, 3))
    (swapping, _, pooled), (borrowing, own, _) = by_group[:, :3].mean(axis=(0, 1)), by_group[:, 3:].mean(axis=(0, 1))
    record(
        "100 groups of 40 records, 3 of which swap rates of 4 and 1",
        "smaller errors in precedence than own fits, or than the pooled fit for the 3",
        f"{borrowing:.3f} against {own:.3f}; {swapping:.3f} against {pooled:.3f}",
        f"{sum(found)} of 30 stand out, and {sum(false)} of the other 970",
    )
    assert borrowing < own and swapping < pooled and sum(false) <= 3


@pytest.mark.parametrize(("n_records", "n_traits"), [(2000, 6), (10_000, 12)])
def test_100_groups_cost_at_most_ten_times_two(n_records, n_traits, record, tmp_path):
    records, seconds = many([random_truth(0, n_traits)], [n_records], 0), {}
    for n_groups in (30, 2, 100):  # the first compiles what both need
        frame = pd.DataFrame(records.states, columns=records.traits).add_prefix("t")
        frame["site"] = [f"g{row % n_groups}" for row in range(n_records)]
        begun = time.perf_counter()
        assert len(hyperbench.contrast(frame, tmp_path / str(n_groups), group="site", jobs=1).fits) >= 0.9 * n_groups
        seconds[n_groups] = time.perf_counter() - begun
    record(
        f"contrast of {n_records:,} records of {n_traits} traits, with its report",
        "100 groups take at most 10 times as long as 2",
        f"{seconds[100] / seconds[2]:.1f} times",
        f"{seconds[100]:.1f} s against {seconds[2]:.1f} s",
    )
    assert seconds[100] <= 10 * seconds[2]
