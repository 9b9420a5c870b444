import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hyperbench
from hyperbench import Records
from hyperbench.data.records import numbered_traits
from hyperbench.fitting.run import fit_method
from hyperbench.inference.cross_validation import cross_validate
from hyperbench.plugins import conformance, registry
from support import INPUTS

pytestmark = pytest.mark.usefixtures("blank_figures")
OWN = Path(__file__).with_name("own_plugins.py")


@pytest.fixture
def own():
    registry.read_local([OWN])
    yield registry.methods.create
    registry.read_local([])


@pytest.mark.parametrize("name", ["mhn", "oncotree", "capri", "hyperhmm-smooth"])
def test_a_plugin_that_returns_a_built_in_model_gets_its_scores(name, own, tmp_path):
    records, fold = hyperbench.simulate("random-dag", n_records=100, noise=0.05).records, np.arange(100) % 2
    theirs, ours = (cross_validate(method, records, fold, 0)[0] for method in (own(name), own("copy", {"of": name})))
    assert np.isfinite(theirs).all() and (ours == theirs).all()
    fit = fit_method(name, own(name), records, 0)
    fit.save(tmp_path / "fit.npz")
    assert (
        hyperbench.load(tmp_path / "fit.npz").dynamics.scores(records).values == fit.dynamics.scores(records).values
    ).all()


@pytest.mark.parametrize("name", ["rates-on-a-clock", "rates-with-rules"])
def test_a_fit_of_format_1_gets_its_methods_observation(name):
    old = hyperbench.load(Path(__file__).parents[1] / f"stored/format-1/{name}.npz")
    new = hyperbench.fit(old.records, old.summary["method"], **old.summary["settings"])
    assert old.dynamics.scores(old.records).values == pytest.approx(new.dynamics.scores(old.records).values, abs=1e-4)


@pytest.mark.parametrize("n", [4, 17])
def test_a_plugins_own_kind_is_stored_at_any_width(n, own, tmp_path):
    fit = fit_method("ownkind", own("ownkind"), Records(numbered_traits(n), np.eye(n, dtype=int)[[0, 0, 1]]), 0)
    fit.save(tmp_path / "fit.npz")
    assert hyperbench.predict(hyperbench.load(tmp_path), "start")["next"]["1"] == pytest.approx(3 / (n + 3))
    command = [sys.executable, "-m", "hyperbench", "predict", tmp_path, "start"]
    alone = subprocess.run(command, capture_output=True, text=True)
    assert alone.returncode == (0 if n == 4 else 2) and ("--plugin" in alone.stderr) == (n == 17)
    if n == 17:
        assert "0.150" in subprocess.check_output([*command, "--plugin", OWN], text=True)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("fussy", "FAIL  takes some data: it refuses snapshots, pairs and series alike: not today"),
        ("unstorable", "keep its argument 'counts'"),
        ("cheat", "FAIL  scores that are probabilities"),
        ("drifts", "FAIL  a valid truth"),
        ("drifts", "FAIL  repeatable"),
        ("bare", "does not return a Score"),
        ("silent", "no note"),
    ],
)
def test_check_fails_what_breaks_the_contract(name, words, cli):
    outcome = cli("check", name, "--plugin", OWN)
    assert outcome.status == 1 and words in outcome.out


@pytest.mark.parametrize("name", ["ownkind", "double", "edge_distance"])
def test_check_passes_each_kind_of_plugin(name, cli):
    outcome = cli("check", name, "--plugin", OWN)
    assert outcome.status == 0 and outcome.out.count("ok  ") >= 3


def test_built_in_metrics_and_synthetic_datasets_conform():
    metrics = [conformance.check_metric(registry.metrics.create(name)) for name in registry.metrics.installed()]
    names = ["single", "logic", "random-pairwise", "random-dag", "random-higher-order", "tcga-lung"]
    datasets = [conformance.check_dataset(registry.datasets.create(name)) for name in names]
    assert [problem for outcomes in metrics + datasets for _, problem in outcomes if problem] == []


def test_details_conclude_nothing_and_declarations_do(own, tmp_path):
    pairs = hyperbench.read(INPUTS / "pairs.txt")
    chatty, declares = (fit_method(name, own(name), pairs, 0) for name in ("chatty", "declares"))
    said = " ".join(hyperbench.write_fit(chatty, tmp_path / "chatty"))
    assert chatty.summary["optimality_gap"] == "some" and "some" not in said and "Equally good fits differ" in said
    said = " ".join(hyperbench.write_fit(declares, tmp_path / "declares"))
    assert "chains agree, is 1.50" in said and "within 0.25 of the best possible" in said


def test_an_experiment_goes_by_declarations_and_not_by_labels(tmp_path):
    spec = {
        "folds": 2,
        "plugins": [str(OWN)],
        "show": [],
        "datasets": [{"name": "double", "n_records": 20}],
        "methods": [{"name": "chatty", "label": "uniform"}, {"name": "uniform", "label": "baseline"}, "declares"],
    }
    report = hyperbench.run(spec, tmp_path, allow_code=True)
    assert (report.runs.status == "ok").all() and "trust no ordering" in report.findings[0]
    assert "| declares | 1 of 1 | 0.125 | 1.5 | 77 |" in (tmp_path / "report.md").read_text()
    spec["methods"] = [{"name": "chatty", "label": "uniform"}, {"name": "chatty", "label": "other"}]
    assert "Use any of them" in hyperbench.run(spec, tmp_path, allow_code=True).findings[0]


def test_compare_gives_a_time_budget_to_those_that_declare_one():
    from hyperbench.api.experiments import comparison_plan

    plan = comparison_plan(hyperbench.read(INPUTS / "clean.csv"), ["declares", "uniform"], 2, 0, [OWN])
    assert [run.work.settings for run in plan.runs] == [{"patience": 10}, {}]


def test_an_outside_method_with_no_program_says_so():
    class Unnamed(hyperbench.OutsideMethod):
        def program(self):
            return []

        def prepare(self, records, context, folder): ...

        def collect(self, records, folder): ...

    assert Unnamed().unavailable() == "its settings name no program to run"
