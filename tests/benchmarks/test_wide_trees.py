"""The default on trees past ten traits, for docs/wide.md. It takes about ten minutes.

Seeds from 1,000 up were in view while the sampler was designed, and these were not.
"""

import time

import numpy as np
import pandas as pd
import pytest

import hyperbench
from benchmarks.test_trees import covered, distance, listed, on_tree
from hyperbench import tables

WIDTHS = (12, 13, 14, 12)  # of the truths, by seed


@pytest.mark.parametrize(
    ("n_tips", "settings", "most"),
    [
        (800, {"era": 0.15, "pace": 6}, 0.13),
        (1200, {"era": 0.15, "pace": 6, "min_traits": 2}, 0.13),
        (1200, {"era": 0.15, "pace": 2, "min_traits": 2}, 0.18),
        (800, {"burst_shape": 0.3}, 0.18),
        (1000, {"loss_rate": 0.3}, 0.13),
    ],
    ids=["era", "chosen tips", "half of the tips left out", "bursts", "losses at 0.3"],
)
def test_the_default_on_wide_trees(n_tips, settings, most, record, request):
    rows = []
    for seed, n_traits in enumerate(WIDTHS):
        records, truth = on_tree(seed, n_traits, n_tips, **settings)
        fit, true = hyperbench.fit(records, seed=seed, jobs=1), truth.ordering().values
        rates = tables.rates(fit)
        rows.append(
            {
                "distance": distance(fit.matrices["ordering"], true),
                "coverage": covered(fit.matrices, true),
                "losses": rates.expected_losses.sum() / rates.expected_gains.sum(),
                "loss_rate": rates.loss_rate.mean(),
                "converged": fit.summary["converged"],
            }
        )
    means = (table := pd.DataFrame(rows)).mean()
    detail = (
        f"losses a gain: {listed(table.losses)}; loss rate {means.loss_rate:.3f}; {table.converged.sum()} converged"
    )
    record(request.node.callspec.id, f"{most}, 88%", f"{means.distance:.3f}, {means.coverage:.1%}", detail)
    assert means.distance <= most and means.coverage >= 0.88 and means.converged == 1
    if "loss_rate" in settings:
        assert means.loss_rate == pytest.approx(settings["loss_rate"], rel=0.2)
    else:
        assert means.losses < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_klebsiella_converges_and_predicts_other_isolates_better_than_independent(seed, record):
    begun = time.process_time()
    fit = hyperbench.fit("klebsiella", seed=seed)
    seconds, tips = time.process_time() - begun, hyperbench.Records(fit.traits, fit.records.tree.tip_states)
    default, *independent = (
        hyperbench.score(model, "klebsiella-others").log_likelihood.mean()
        for model in (fit, hyperbench.fit("klebsiella", "independent"), hyperbench.fit(tips, "independent"))
    )
    detail = f"R-hat {fit.summary['r_hat']:.2f} after {seconds:.0f} s of CPU"
    record(f"klebsiella, seed {seed}", f"above {listed(independent)}", f"{default:.3f}", detail)
    assert fit.summary["converged"] and default > max(independent)


def test_tuberculosis_genes_converges_with_few_losses(record):
    begun = time.process_time()
    fit = hyperbench.fit("tuberculosis-genes")
    seconds, rates = time.process_time() - begun, tables.rates(fit)
    losses = rates.expected_losses.sum() / rates.expected_gains.sum()
    record("tuberculosis-genes, losses a gain", "0.1", f"{losses:.3f}", f"{seconds:.0f} s of CPU")
    assert fit.summary["converged"] and losses < 0.1


def test_cost_grows_linearly_to_50_000_tips(record):
    """For a fixed number of sweeps of all four models. Mixing does not slow down on a larger tree."""
    seconds = []
    for n_tips in (5000, 50_000):
        records = on_tree(0, 12, n_tips, burst_shape=0.3).records
        begun = time.process_time()
        hyperbench.fit(records, max_iterations=12, draws=0, jobs=1)
        seconds.append(time.process_time() - begun)
    record("ten times the tips", "15 times the CPU", f"{np.divide(*seconds[::-1]):.1f}", f"{listed(seconds)} s")
    assert seconds[1] < 15 * seconds[0]
