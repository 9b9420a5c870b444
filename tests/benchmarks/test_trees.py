"""The accuracy of the default and of mk against known truths, for docs/trees.md. It takes about 20 minutes.

Seeds from 1,000 up were in view while the method was designed, and these were not.
"""

import numpy as np
import pandas as pd
import pytest
import scipy

import hyperbench
from hyperbench import tables
from hyperbench.inference.cross_validation import cross_validate, experiment_folds
from hyperbench.plugins.registry import methods


def on_tree(seed, n_traits, n_tips, kind="tree", **settings):
    """A Yule tree of height 1, base log rates from 0 to -1.5, and influences N(0, 1) where they are not zero."""
    truth = {"strength": 1, "base_rates": "even", "base_spread": 1.5}
    return hyperbench.simulate(
        "random-pairwise", seed=seed, kind=kind, n_traits=n_traits, n_records=n_tips, **truth, **settings
    )


def distance(one, other):
    return np.abs(one - other).sum() / 2 / len(one)


def covered(found, true):
    return ((found["lower"] <= true) & (true <= found["upper"]))[np.abs(true - 0.5) < 0.49].mean()


def listed(values):
    return ", ".join(f"{value:.3f}" for value in values)


def by_default(n_tips, settings):
    """For each of 20 truths of 6 traits, how the default does."""
    rows = []
    for seed in range(20):
        records, truth = on_tree(seed, 6, n_tips, **settings)
        fit, true = hyperbench.fit(records, seed=seed, jobs=1), truth.ordering().values
        rates, models = tables.rates(fit), fit.diagnostics.tree_models
        rows.append(
            {
                "distance": distance(fit.matrices["ordering"], true),
                "coverage": covered(fit.matrices, true),
                "losses a gain": rates.expected_losses.sum() / rates.expected_gains.sum(),
                "loss rate": rates.loss_rate.mean(),
                "false negatives": rates.false_negative_rate.mean(),
                "weight of losses": sum(model.weight for model in models if model.reversible),
                "weight of a relaxed clock": sum(model.weight for model in models if model.relaxed),
                "converged": fit.summary["converged"],
            }
        )
    return pd.DataFrame(rows)


def described(means):
    return f"{means.distance:.3f}, {means.coverage:.1%}", ", ".join(f"{k} {v:.3f}" for k, v in means.iloc[2:].items())


@pytest.mark.parametrize(
    ("n_tips", "settings", "most"),
    [
        (800, {"era": 0.15, "pace": 6}, 0.088),
        (1200, {"era": 0.15, "pace": 6, "min_traits": 2}, 0.096),
        (800, {"burst_shape": 0.3}, 0.145),
    ],
    ids=["era", "chosen tips", "bursts"],
)
def test_the_default_on_uneven_trees(n_tips, settings, most, record, request):
    means = by_default(n_tips, settings).mean()
    record(f"default, {request.node.callspec.id}", f"{most}, 88%", *described(means))
    assert means.distance <= most and means.coverage >= 0.88 and means["losses a gain"] < 0.1 and means.converged == 1


@pytest.mark.parametrize(
    ("settings", "most"),
    [({}, 0.077), ({"false_negative": 0.05}, 0.079), ({"loss_rate": 0.3}, 0.07), ({"loss_rate": 1}, 0.072)],
    ids=["clean", "5% false negatives", "losses at 0.3", "losses at 1"],
)
def test_the_default_on_even_trees(settings, most, record, request):
    means = (rows := by_default(2000, settings)).mean()
    record(f"default, {request.node.callspec.id}", f"{most}, 90%", *described(means))
    assert means.distance <= most and means.coverage >= 0.9 and means.converged == 1
    if "loss_rate" in settings:
        assert rows["weight of losses"].min() > 0.95
        assert means["loss rate"] == pytest.approx(settings["loss_rate"], rel=0.15)
    else:
        assert means["losses a gain"] < 0.02


def test_tuberculosis(record):
    """One strict model with losses, which is `mk` with no settings, explains it by thousands of losses."""
    fit = hyperbench.fit("tuberculosis")
    for table in (tables.orders(fit), tables.precedence_pairs(fit)):
        pairs = table.set_index(["before", "after"])
        assert pairs.probability["INH", "RIF"] > 0.5
        assert all(pairs.supported[first, later] for first in ("INH", "RIF") for later in ("AMI", "CAP"))
    fold = experiment_folds(fit.records, 5, 0)
    default, strict = (cross_validate(methods.create(name), fit.records, fold, 0)[0] for name in ("auto", "mk"))
    detail = f"{len(default)} tips; the difference has a standard error of {scipy.stats.sem(default - strict):.3f}"
    record("tuberculosis, held-out tips", f"above {strict.mean():.3f}", f"{default.mean():.3f}", detail)
    assert default.mean() > strict.mean()


@pytest.mark.parametrize(
    ("settings", "most"),
    [({}, 0.128), ({"false_negative": 0.05}, 0.12), ({"loss_rate": 0.3}, 0.094), ({"loss_rate": 1}, 0.08)],
    ids=["clean", "5% false negatives", "losses at 0.3", "losses at 1"],
)
def test_twenty_truths(settings, most, record, request):
    rows = []
    for seed in range(20):
        records, truth = on_tree(seed, 6, 2000, **settings)
        fit, true = hyperbench.fit(records, "mk", seed=seed), truth.ordering().values
        found, losses = fit.matrices, fit.dynamics.observation.loss_rates
        errors = np.abs(losses / settings.get("loss_rate", np.nan) - 1)
        rows.append([distance(found["ordering"], true), covered(found, true), losses.mean(), errors.mean()])
        rows[-1] += [fit.summary["false_negative"], fit.summary["converged"]]
    ordering, coverage, loss, error, false_negative, converged = np.mean(rows, axis=0)
    detail = f"mean loss rate {loss:.3f}, false negatives {false_negative:.3f}, {converged:.0%} converged"
    if "loss_rate" in settings:
        detail += f"; a trait's loss rate is off by {error:.0%} on average"
    record(request.node.callspec.id, f"{most}, 90%", f"{ordering:.3f}, {coverage:.1%}", detail)
    assert ordering <= most and coverage >= 0.9
    assert "loss_rate" not in settings or error <= 0.25


@pytest.mark.parametrize(
    ("n_traits", "n_records", "settings"),
    [(12, 500, {}), (6, 500, {"kind": "series", "sampling": "clock"})],
    ids=["sampled route, 12 traits, 500 tips", "500 series, 6 traits"],
)
def test_the_defaults_intervals_in_other_cases(n_traits, n_records, settings, record, request):
    rows = []
    for seed in range(10):
        records, truth = on_tree(seed, n_traits, n_records, loss_rate=0.3, **settings)
        fit, true = hyperbench.fit(records, seed=seed), truth.ordering().values
        loss = tables.rates(fit).loss_rate.mean()
        rows.append([distance(fit.matrices["ordering"], true), covered(fit.matrices, true), loss])
        rows[-1].append(fit.summary["converged"])
    ordering, coverage, loss, converged = np.mean(rows, axis=0)
    detail = f"mean loss rate {loss:.3f}, {converged:.0%} converged"
    record(request.node.callspec.id, "90%", f"{ordering:.3f}, {coverage:.1%}", detail)
    assert coverage >= 0.9


def test_the_routes_agree_at_eight_traits(record):
    gaps, cells = [], []
    for seed in range(5):
        records = on_tree(seed, 8, 1000, loss_rate=0.3).records
        exact, sampled = (
            hyperbench.fit(records, "mk", route=route, draws=0).matrices["ordering"] for route in ("exact", "sampled")
        )
        gaps.append(distance(exact, sampled))
        cells.append(np.abs(exact - sampled).max())
    record("sampled against exact, 8 traits", "0.03", listed(gaps), f"largest cell differences: {listed(cells)}")
    assert max(gaps) <= 0.03


def test_thirty_traits_with_losses(record):
    methods = {"mk": {"draws": 0}, "hyperhmm-smooth": {}, "hypertraps": {"max_seconds": 40}}
    found, notes = {name: [] for name in methods}, []
    for seed in range(3):
        records, truth = on_tree(seed, 30, 1000, influences_per_trait=4, loss_rate=0.3)
        for name, settings in methods.items():
            try:
                fit = hyperbench.fit(records, name, seed=seed, **settings)
            except hyperbench.Refusal as refusal:
                notes.append(f"seed {seed}: {str(refusal)[:120]}")
                found[name].append(np.nan)
                continue
            found[name].append(distance(fit.matrices["ordering"], truth.ordering().values))
            if not fit.summary["converged"]:
                notes.append(f"seed {seed}: {name} did not converge")
    measured = "; ".join(f"{name} {listed(values)}" for name, values in found.items())
    record("ordering distance, 30 traits", "mk the least", measured, "; ".join(notes))
    assert (found["mk"] < np.nanmin([found["hyperhmm-smooth"], found["hypertraps"]], axis=0)).all()
