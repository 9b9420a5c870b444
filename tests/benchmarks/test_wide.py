"""The figures of docs/wide.md. The sampled route was designed on the seeds from 1000 up, malaria and mtdna."""

import json
import os
import subprocess
import sys
import time

import numpy as np
import pytest

import hyperbench
from hyperbench import Rates
from hyperbench.experiment.task import coverage
from hyperbench.inference.cross_validation import cross_validate, experiment_folds, standard_error
from hyperbench.plugins.registry import methods
from hyperbench.wording import seconds
from support import INPUTS
from timing import peer

WIDE = {"influences_per_trait": 4, "base_spread": 1.5}
FASTMHN = """
import json, time, numpy as np, fastmhn
data, begun = np.load("data.npy"), time.perf_counter()
settings = {"gradient_and_score_params": {"max_cluster_size": 10}, "adam_params": {"N_max": 100}}
theta = fastmhn.learn.learn_mhn(data, reg=0.002, **settings)
print(json.dumps([time.perf_counter() - begun, theta.tolist()]))"""


def precedence_distance(a, b):
    return np.abs(a.precedence().values - b.precedence().values).sum() / a.n_traits / (a.n_traits - 1)


@pytest.mark.parametrize(("method", "sampling"), [("pairwise", "step"), ("auto", "step"), ("auto", "clock")])
def test_agreement_with_the_exact_fit(method, sampling, record):
    """With one penalty and no departures on both sides, so that they fit the same model."""
    errors, distances = {"false_positive": 0.02, "false_negative": 0.05}, []
    settings = {"penalty": 3, "draws": 0, **errors} | ({"sampling": sampling} if method == "auto" else {})
    routes = [{"likelihood": "exact"} | ({"strength": 1e6} if method == "auto" else {}), {"likelihood": "sampled"}]
    for seed in range(3):
        given = {"n_traits": 12, "n_records": 1000, "missing": 0.03, "sampling": sampling, **errors}
        records = hyperbench.simulate("random-pairwise", seed=seed, **given).records
        fits = [hyperbench.fit(records, method, **route, **settings) for route in routes]
        assert all(fit.summary["converged"] for fit in fits)
        distances.append(np.abs(np.subtract(*(fit.matrices["ordering"] for fit in fits))).sum(axis=0).mean() / 2)
    work = f"`{method}`, sampled against exact, 12 traits with gaps and errors, {sampling}"
    record(work, "at most 0.02", ", ".join(f"{each:.3f}" for each in distances))
    assert max(distances) <= 0.02


LEANS_TO_THE_CLOCK = pytest.mark.xfail(
    reason="held-out records cannot tell step (0.016) from clock (0.022) here, and the prior favours the clock"
)


@pytest.mark.parametrize(
    ("n_traits", "missing", "seed"),
    [(40, 0.14, 0), (40, 0.14, 1), pytest.param(40, 0.14, 2, marks=LEANS_TO_THE_CLOCK), (100, 0, 0)],
)
def test_wide_truths(n_traits, missing, seed, record):
    given = {"n_traits": n_traits, "n_records": 3000, "missing": missing, **WIDE}
    records, truth = hyperbench.simulate("random-pairwise", seed=seed, **given)
    fit = hyperbench.fit(records)
    assert fit.summary["likelihood"] == "sampled"
    covered, width = coverage(np.triu(truth.precedence().values), fit.matrices, "precedence_").values()
    record(
        f"{n_traits} traits, {missing:.0%} unknown, truth {seed}",
        "distance 0.02, coverage 85%",
        f"{precedence_distance(fit.dynamics, truth):.3f}, {covered:.0%}",
        f"width {width:.3f}; {fit.summary['stop_reason']}; {seconds(fit.summary['fit_seconds'])}",
    )
    assert fit.summary["converged"] and precedence_distance(fit.dynamics, truth) <= 0.02 and covered >= 0.85


@pytest.mark.parametrize("name", ["one-heavy-record", "malaria", "mtdna", "Lu", "Ov"])
def test_the_whole_command(name, record, tmp_path):
    data = INPUTS / "fits" / f"{name}.csv" if name == "one-heavy-record" else name
    if name in ("Lu", "Ov"):
        records, data = hyperbench.simulate("cancer-cohort", cohort=name).records, tmp_path / "data.csv"
        np.savetxt(data, records.states, "%d", ",", header=",".join(records.traits), comments="")
    begun = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "hyperbench", "fit", data, "--out", tmp_path / "out"])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    measured = f"{'converged' if summary['converged'] else 'not converged'}, {usage.ru_maxrss * 1024 / 1e9:.2f} GB"
    detail = f"{seconds(time.perf_counter() - begun)}, of which the fit {seconds(summary['fit_seconds'])}"
    record(f"`fit` {name}, {summary['n_traits']} traits", "2 GB", measured, detail)
    assert usage.ru_maxrss * 1024 <= 2e9


@pytest.mark.parametrize("method", ["auto", "pairwise", "mhn", "omhn"])
def test_identical_columns_under_default_settings(method, record):
    within, precedences = np.kron(np.eye(2), np.ones((10, 10))) > np.eye(20), []
    for seed in range(3):
        fit = hyperbench.fit(INPUTS / "fits" / "identical-blocks.csv", method, seed=seed)
        matrices = fit.matrices | {"precedence": fit.precedence.values}
        assert matrices["precedence_lower"][within].max() < 0.5
        for name, prefix in (("precedence", "precedence_"), ("ordering", ""), ("influence", "influence_")):
            assert (
                (matrices[f"{prefix}lower"] <= matrices[name]) & (matrices[name] <= matrices[f"{prefix}upper"])
            ).all()
        precedences.append(matrices["precedence"])
    gap = np.ptp(precedences, axis=0).max()
    record(f"`{method}` on two blocks of identical columns, 3 seeds", "precedences within 0.1", f"{gap:.3f}")
    assert gap <= 0.1


def test_against_fastmhn(record, tmp_path):
    """Both have the same lasso and one core. It gets 100 iterations. Its θ has a row for each affected trait."""
    records, truth = hyperbench.simulate("random-pairwise", n_traits=40, n_records=1000, sampling="clock", **WIDE)
    np.save(tmp_path / "data.npy", records.states.astype(np.int32))
    environment = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "LOKY_MAX_CPU_COUNT"), "1")
    command = [peer("HYPERBENCH_FASTMHN_PYTHON"), "-c", FASTMHN]
    *iterations, last = subprocess.check_output(command, cwd=tmp_path, env=environment).splitlines()
    (theirs, theta), fit = json.loads(last), hyperbench.fit(records, "mhn", penalty=0.002, draws=0, jobs=1)
    assert fit.summary["converged"]
    ours, distances = (
        fit.summary["fit_seconds"],
        [precedence_distance(each, truth) for each in (fit.dynamics, Rates(np.array(theta).T))],
    )
    record(
        "`mhn` against `fastmhn`, 1,000 clock snapshots of 40 traits",
        "20×, and as close to the truth",
        f"{theirs / ours:.0f}×; distance {distances[0]:.3f} against {distances[1]:.3f}",
        f"{seconds(ours)} against {seconds(theirs)}, for about {len(iterations)} of its iterations",
    )


def test_growth_with_the_records(record):
    times = []
    for n_records in (1000, 10_000, 100_000):
        records = hyperbench.simulate(
            "random-pairwise", n_traits=40, n_records=n_records, sampling="clock", **WIDE
        ).records
        fit = hyperbench.fit(records, "mhn", penalty=2 / n_records, draws=0)
        assert fit.summary["converged"]
        times.append(fit.summary["fit_seconds"])
    ratios = f"{times[1] / times[0]:.1f}×, {times[2] / times[1]:.1f}×"
    record("`mhn` at 40 traits: 1,000, 10,000 and 100,000 records", "10× each", ratios, ", ".join(map(seconds, times)))


@pytest.mark.parametrize("name", ["malaria", "mtdna"])
def test_unseen_records(name, public, record):
    records = public(name)
    fold = experiment_folds(records, 3, 0)
    auto, independent = (cross_validate(methods.create(each), records, fold, 0) for each in ("auto", "independent"))
    lead = auto.scores - independent.scores
    assert np.isfinite(lead).all()
    record(
        f"`auto` ahead of `independent` on {name}, 3 folds",
        "above 0",
        f"{lead.mean():.3f} ± {standard_error(lead, records.blocks()):.3f} nats a record",
        f"Monte Carlo error {np.hypot(auto.error, independent.error):.3f}; {auto.n_unconverged} folds not converged",
    )
