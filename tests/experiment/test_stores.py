"""What is concluded from a store, and what else can be done with it: scoring again, merging and loading."""

import shutil

import numpy as np
import pandas as pd
import pytest

import hyperbench
from hyperbench import Refusal, tables
from hyperbench.experiment import task
from hyperbench.experiment.document import read_document
from hyperbench.experiment.plan import make_plan
from hyperbench.experiment.results import Results
from hyperbench.experiment.store import Store
from hyperbench.report.page import Page
from hyperbench.report.sweeps import find_method_sweeps
from support import ROOT

PLUGINS = (ROOT / "tests/experiment/cheap_plugins.py").read_text()
EXPERIMENT = """# As it was typed.
plugins: [cheap.py]
seeds: [0, 1, 2, 3]
folds: 2
metrics: [ordering_distance]
show: []
datasets:
  - {name: random-pairwise, n_traits: 4, n_records: 400, strength: [0, 1]}
  - {name: cohort, number: [2, 3, 4], seeds: [1]}
methods:
  - {name: commonest, sharpness: [0.5, 1.5], log: LOG}
  - {name: commonest, label: restless, sharpness: 2, converges: false}
  - uniform
"""


@pytest.fixture(scope="module", autouse=True)
def quickly(in_process):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Page, "figure", lambda *_: None)
        for name in ("speed.runtime", "sweeps.swept_settings", "accuracy._against_time", "accuracy.between_methods"):
            patch.setattr(f"hyperbench.report.{name}", lambda *_: None)
        yield


def run(folder, text, out="out", plugins=PLUGINS):
    (folder / "cheap.py").write_text(plugins)
    (folder / "e.yaml").write_text(text.replace("LOG", str(folder / "log")))
    return hyperbench.run(folder / "e.yaml", folder / out, allow_code=True)


@pytest.fixture(scope="module")
def done(tmp_path_factory, quickly):
    folder = tmp_path_factory.mktemp("done")
    return folder / "out", run(folder, EXPERIMENT)


def test_errors_include_the_variation_between_truths(done):
    out, report = done
    runs, scores = report.runs[report.runs.strength == 0], report.scores[report.scores.strength == 0]
    by_seed = runs.pivot(index="seed", columns="method", values="held_out_log_likelihood")
    behind = by_seed[scores.method.iloc[0]] - by_seed["uniform"]
    (row,) = scores[scores.method == "uniform"].itertuples()
    assert (row.behind_best, row.paired_standard_error) == pytest.approx((behind.mean(), behind.sem()))
    assert row.upper == pytest.approx(behind.mean() + 3.1824 * behind.sem(), rel=1e-4)
    distances = report.agreement.query("strength == 0 and method_a == 'uniform' and method_b == 'truth'").value
    assert f"{distances.mean():.3g} ± {distances.sem():.1g}" in (out / "report.html").read_text()


def test_the_headline_is_from_the_test_sets_and_an_unconverged_method_is_not_it(done):
    out, report = done
    tests = report.scores[report.scores.role == "test"]
    assert set(tests.number) == {3, 4} and set(report.runs[report.runs.role.notna()].seed) == {1}
    assert set(tests.loc[tests.groupby("number").held_out_log_likelihood.idxmax()].method) == {"restless"}
    assert set(tests[tests.method == "restless"].verdict) == {"not converged"}
    assert "on 2 test sets, commonest (sharpness=1.5) ranks first" in report.findings[0]
    ranking = pd.read_csv(out / "ranking.csv").set_index("method")
    assert ranking.mean_rank.tolist() == [1, 2, 3, 4] and ranking.index[1] == "restless"
    assert ranking.mean_regret["uniform"] == pytest.approx(tests[tests.method == "uniform"].behind_best.mean())
    page = (out / "report.html").read_text()
    assert "cohort (number=2) [design]" in page and "cohort (number=3) [test]" in page


def test_a_swept_setting_is_a_column_and_an_axis(done):
    out, _ = done
    for name, label in (("runs", "method"), ("scores", "method"), ("agreement", "method_a")):
        table = pd.read_csv(out / f"{name}.csv")
        assert set(table.sharpness[table[label] == "commonest (sharpness=1.5)"]) == {1.5}
        assert set(table.strength[table.dataset == "random-pairwise (strength=1)"]) == {1}
    results = Results(Store(out))
    sweeps = find_method_sweeps(results, results.ok)
    assert [(each.axis, {*each.runs.x}, {*each.runs.line}) for each in sweeps] == [
        ("sharpness", {0.5, 1.5}, {"commonest"})
    ] * 5


def test_a_setting_takes_no_other_columns_place(tmp_path):
    methods = [{"name": "hyperhmm", "false_positive": [0.1, 0.2]}]
    spec = {"datasets": [{"name": "single", "false_positive": [0, 0.3]}], "methods": methods, "show": []}
    runs = hyperbench.run(spec, tmp_path).runs
    assert runs.dataset_false_positive.tolist() == [0, 0, 0.3, 0.3]
    assert runs.false_positive.tolist() == runs.method_false_positive.tolist() == [0.1, 0.2] * 2


def test_a_folder_holds_its_yaml_and_its_plugins_versions(done, tmp_path):
    out, _ = done
    assert (out / "experiment.yaml").read_text() == (out.parent / "e.yaml").read_text()
    plugins = pd.read_csv(out / "plugins.csv", dtype=str).set_index("name")
    assert plugins.version["commonest"] == "cheap.py" and plugins.version["uniform"].startswith("hyperbench-evam ")
    assert plugins.hash["commonest"] in (out / "report.html").read_text()
    spec = {"seeds": range(2), "datasets": [{"name": "single", "n_traits": np.arange(3, 5)}], "methods": ["uniform"]}
    hyperbench.run({**spec, "show": []}, tmp_path)
    again = make_plan(read_document(tmp_path / "experiment.yaml"))
    assert [each.key for each in again.runs] == Results(Store(tmp_path)).runs.key.tolist()


SMALL = "plugins: [cheap.py]\nshow: []\ndatasets: [{name: random-pairwise, n_traits: 3}]\n"


def test_changing_a_metric_refits_nothing(tmp_path):
    text = SMALL + "methods: [{name: commonest, log: LOG}, uniform]\n"
    first = run(tmp_path, text + "metrics: [seven]")
    edited = PLUGINS.replace("Score(7)", "Score(8)")
    second = run(tmp_path, text + "metrics: [seven, edge_distance]", plugins=edited)
    assert (tmp_path / "log").read_text() == "fit\n"
    assert first.agreement.value.tolist() == [7] * 3 and second.agreement.value[::2].tolist() == [8] * 3
    truth = hyperbench.simulate("random-pairwise", n_traits=3).truth
    assert second.agreement.value[3] == pytest.approx(
        abs(truth.dense_flux() - hyperbench.Rates.uniform(3).dense_flux()).sum() / 6
    )
    run(tmp_path, text, plugins=edited.replace("+ 2)", "+ 3)"))
    assert (tmp_path / "log").read_text() == "fit\n" * 2


def test_a_fit_too_large_to_store_is_scored_in_its_run(tmp_path, monkeypatch):
    text = SMALL + "methods: [commonest]\nmetrics: [edge_distance"
    expected = run(tmp_path, text + ", ordering_distance]", "whole").agreement.value.tolist()
    monkeypatch.setattr(task, "_STORED_DYNAMICS_BYTES", -1)
    run(tmp_path, text + "]")
    found = run(tmp_path, text + ", ordering_distance, spurious_flux]").agreement
    assert found.value[:2].tolist() == pytest.approx(expected) and "too large" in found.note[2]
    with pytest.raises(Refusal, match="too large"):
        hyperbench.load(tmp_path / "out")


@pytest.mark.parametrize(("seeds", "words"), [("[5]", "no seed 5"), ("3", "such as"), ("[]", "such as")])
def test_a_datasets_seeds_are_among_the_experiments(seeds, words, tmp_path):
    with pytest.raises(Refusal, match=words):
        run(tmp_path, f"datasets: [{{name: single, seeds: {seeds}}}]\nmethods: [uniform]")


def test_load_gives_the_fit_that_was_made(tmp_path):
    spec = {"seeds": [0, 1], "datasets": [{"name": "double", "n_records": 50, "n_traits": [3, 4]}], "show": []}
    hyperbench.run({**spec, "methods": ["uniform", {"name": "hyperhmm", "bootstrap": [0, 5]}]}, tmp_path / "run")
    found = hyperbench.load(tmp_path / "run", method="hyperhmm", bootstrap=5, n_traits=4, seed=1)
    records = hyperbench.simulate("double", n_records=50, n_traits=4, seed=1).records
    direct = hyperbench.fit(records, "hyperhmm", bootstrap=5, seed=1)
    assert hyperbench.predict(found, ["1"]) == hyperbench.predict(direct, ["1"]) and len(found.replicates) == 5
    pd.testing.assert_frame_equal(tables.histories(found), tables.histories(direct))
    with pytest.raises(Refusal, match=r"4 runs .* n_traits= one of 3, 4; seed= one of 0, 1"):
        hyperbench.load(tmp_path / "run", method="uniform")
    with pytest.raises(Refusal, match="Choose from 'uniform'"):
        hyperbench.load(tmp_path / "run", method="mhn")


def test_merged_parts_give_the_report_of_the_whole(done, tmp_path, cli):
    head, methods = EXPERIMENT.split("methods:\n")
    lines = methods.splitlines(keepends=True)
    run(tmp_path, head + "methods:\n" + "".join(lines[:2]), "a")
    run(tmp_path, head + "methods:\n" + "".join(lines[1:]), "b")
    assert cli("merge", tmp_path / "a", tmp_path / "b", "--out", tmp_path / "both").status == 0
    for part in "ab":
        shutil.rmtree(tmp_path / part)
    merged = hyperbench.rebuild(tmp_path / "both")
    pd.testing.assert_frame_equal(merged.scores, done[1].scores)
    pd.testing.assert_frame_equal(merged.ranking, done[1].ranking)
    assert len(merged.runs) == len(done[1].runs) and len(merged.agreement) == len(done[1].agreement)
    assert hyperbench.load(tmp_path / "both", method="uniform", number=3).records.n_records == 100
    assert "uniform" in (tmp_path / "both/experiment-2.yaml").read_text()


def test_merge_keeps_apart_what_differs(tmp_path):
    def part(out, rows, sharpness, folds=2):
        (tmp_path / "d.txt").write_text(rows * 4)
        text = f"plugins: [cheap.py]\nshow: []\nfolds: {folds}\ndatasets: [path: d.txt]\n"
        run(tmp_path, text + f"methods: [uniform, {{name: commonest, sharpness: {sharpness}}}]", out)
        return tmp_path / out

    parts = [part("a", "100\n110\n", 1), part("b", "100\n110\n", 2), part("c", "001\n011\n", 1)]
    runs = hyperbench.merge(parts, tmp_path / "all").runs
    assert runs.groupby("dataset").method.agg(list).to_dict() == {
        "d": ["uniform", "commonest", "commonest [b]"],
        "d [c]": ["uniform", "commonest"],
    }
    with pytest.raises(Refusal, match="same number of folds"):
        hyperbench.merge([parts[0], part("e", "100\n110\n", 1, folds=3)], tmp_path / "no")
    with pytest.raises(Refusal, match="one of the folders"):
        hyperbench.merge(parts, parts[0])
    assert not (tmp_path / "no").exists()


def test_added_claims_are_not_counted_with_the_studys(tmp_path):
    claim = "  - {text: x, value: {method: uniform, column: n_traits}, at_least: %s}\n"
    claims = claim % 1 + claim % 2 + claim % "9, added: true"
    report = run(tmp_path, SMALL + "methods: [uniform]\nclaims:\n" + claims)
    assert report.findings[:2] == ["Of 2 claims: 2 hold.", "Of 1 added check: 1 fails."]


def test_a_ratio_of_times_that_changes_side_is_given_as_a_range(tmp_path):
    spec = {"datasets": [{"name": "single", "n_traits": [3, 4, 5]}], "show": []}
    hyperbench.run({**spec, "methods": ["uniform", "independent"]}, tmp_path)
    store = Store(tmp_path)
    for row, seconds in zip(store.manifest()["runs"], [1, 0.5, 1, 0.6, 1, 40], strict=True):
        result = store.get(row["key"])
        result.values["fit"]["fit_seconds"], result.values["overloaded"] = seconds, False
        store.put(row["key"], result)
    expected = "independent took from 0.5 (on single, L = 3) to 40 (on single, L = 5) times as long as uniform."
    assert expected in hyperbench.rebuild(tmp_path).findings
