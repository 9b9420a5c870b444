"""Published results, and the suites that a new method can join. The tests publish a tiny suite of their own."""

import pkgutil
import shutil
import subprocess
from typing import get_args

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hyperbench
from hyperbench import Refusal, metrics
from hyperbench.data.records import Kind
from hyperbench.experiment import document, observed, probe, publishing
from hyperbench.experiment.published import FILE_NAME, Published
from hyperbench.experiment.ranking import Outcomes, rival_tests
from hyperbench.experiment.results import Results
from hyperbench.experiment.store import Store
from hyperbench.experiment.suites import bundled_suites
from hyperbench.models.paths import heaviest_edges
from hyperbench.observation import tree_orders
from hyperbench.report.evaluation import _headings
from hyperbench.report.page import Page
from support import ROOT, lacking

PLUGINS = (ROOT / "tests/experiment/cheap_plugins.py").read_text()
COPY = "from hyperbench_methods.pairwise import Independent as _Base\n\n\nclass Copy(_Base):\n    pass\n"
AWKWARD = r"=50% a_b \input{x}"
EXPERIMENT = f"""
plugins: [cheap.py]
suite: {{name: tiny, version: 1, reference: independent, datasets: [cohort, random-pairwise]}}
folds: 2
metrics: [ordering_distance, edge_distance]
show: [single]
datasets:
  - {{name: cohort, number: [3, 4, 5]}}
  - {{name: random-pairwise, n_traits: 4, n_records: 60}}
  - {{name: single, n_traits: 4, n_records: 60}}
methods:
  - independent
  - {{name: commonest, label: '{AWKWARD}', log: LOG}}
  - uniform
claims:
  - {{text: first, value: {{method: uniform, dataset: single, next: "1"}}, at_least: 0.249, at_most: 0.251}}
  - {{text: near, value: {{method: uniform, metric: edge_distance, versus: independent}}, at_most: 1}}
"""


@pytest.fixture(scope="module", autouse=True)
def quickly(in_process):
    """A figure is not drawn, but its caption is in the report."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Page, "figure", lambda page, name, _, caption: page.text(f"{name}: {caption}"))
        for name in (
            *("speed.runtime", "speed.convergence", "sweeps.swept_settings"),
            *("accuracy.held_out", "accuracy.ranking", "accuracy.between_methods", "accuracy.with_truth"),
        ):
            patch.setattr(f"hyperbench.report.{name}", lambda *_: None)
        yield


def run(folder, text=EXPERIMENT, out="suite", publish=True):
    (folder / "cheap.py").write_text(PLUGINS)
    (folder / "e.yaml").write_text(text.replace("LOG", str(folder / "log")))
    return hyperbench.run(folder / "e.yaml", folder / out, allow_code=True, publish=publish)


def without_store(folder, target):
    return shutil.copytree(folder, target, ignore=shutil.ignore_patterns("store"))


@pytest.fixture(scope="module")
def suite(tmp_path_factory, quickly):
    """The folder as it is committed, the report from the whole store, and the published report."""
    folder = tmp_path_factory.mktemp("published")
    exact, published = run(folder, publish=False), run(folder)
    (folder / "copy.py").write_text(COPY)
    return without_store(folder / "suite", folder / "committed"), exact, published


def evaluate(suite, out, method="copy", plugins=None):
    files = [plugins or suite[0].parent / "cheap.py", suite[0].parent / "copy.py"]
    return hyperbench.evaluate(method, suite[0], out, plugin=files)


@pytest.fixture(scope="module")
def evaluated(suite):
    fits = (suite[0].parent / "log").read_text()
    report = evaluate(suite, out := suite[0].parent / "evaluated")
    assert (suite[0].parent / "log").read_text() == fits  # no published rival ran
    return out, report


def test_a_copy_of_a_published_folder_gives_its_report_again(suite, evaluated, tmp_path, cli):
    for folder in (suite[0], evaluated[0]):
        copy = without_store(folder, tmp_path / folder.name)
        before = {path.name: path.read_bytes() for path in copy.iterdir() if path.suffix in (".md", ".csv", ".npz")}
        (copy / "report.md").unlink()
        assert cli("report", copy).status == 0
        assert before == {name: (copy / name).read_bytes() for name in before}
    assert "dataset-5-flux" in (suite[0] / "report.html").read_text()
    with pytest.raises(Refusal, match="no fits"):
        hyperbench.load(suite[0])


def test_published_scores_are_the_stores(suite):
    _, exact, published = suite
    same = ["method", "dataset", "held_out_log_likelihood", "behind_best", "zero_probability_share"]
    pd.testing.assert_frame_equal(published.scores[same], exact.scores[same], atol=1e-12)
    pd.testing.assert_frame_equal(published.ranking, exact.ranking)
    pd.testing.assert_frame_equal(published.claims, exact.claims)
    assert published.claims.verdict.tolist() == ["holds", "holds"]
    pd.testing.assert_frame_equal(published.agreement, exact.agreement)
    ratios = (published.scores.paired_standard_error / exact.scores.paired_standard_error).dropna()
    assert ratios.median() == pytest.approx(1, abs=0.2)
    stored, kept = Results(Store(suite[0].parent / "suite")), Results(Published.read(suite[0]))
    key = stored.ok.query("dataset == 'single'").key.iloc[0]
    edges, follows = kept.routes(key)
    np.testing.assert_array_equal(np.sort(edges.flux), np.sort(heaviest_edges(stored.dynamics(key)).flux))
    np.testing.assert_array_equal(follows.values, stored.dynamics(key).follows().values)


def test_scores_between_runs_are_all_published_unless_they_are_many(tmp_path, monkeypatch):
    text = "metrics: [ordering_distance, edge_distance]\nshow: []\nmethods: [uniform, independent]\ndatasets: "
    for most, expected in ((2, {"ordering_distance", "edge_distance"}), (1, {"ordering_distance"})):
        monkeypatch.setattr(publishing, "_MOST_BETWEEN_RUNS", most)
        rows = run(tmp_path, text + "[{name: single, n_traits: 3}]").agreement
        assert {*rows.metric[rows.method_b != "truth"]} == expected and (rows.method_b == "truth").sum() == 4


def test_nothing_published_is_about_one_individual(suite):
    results = Results(Published.read(suite[0]))
    for run in results.ok.itertuples():
        arrays = results.result(run.key).arrays
        assert arrays["weights"].min() >= 3 and arrays["weights"].sum() == run.n_records
        assert not any(name.startswith(("dynamics", "replicates", "records")) for name in arrays)
        assert all(run.n_records not in values.shape for name, values in arrays.items() if "trace" not in name)


def test_batches_give_the_error_of_the_records_even_if_those_are_sorted():
    rng, ratios = np.random.default_rng(0), []
    for _ in range(100):
        scores = np.sort(rng.exponential(size=90))
        means = publishing._held_out({"held_out": scores, "blocks": np.arange(90)}, np.arange(90), 100)["held_out"]
        ratios.append(stats.sem(means) / stats.sem(scores))
    assert len(means) == 30 and np.mean(ratios) == pytest.approx(1, abs=0.15)


def test_observed_orders_are_published_and_joined(tmp_path):
    text = """
        suite: {name: orders, version: 1, reference: uniform}
        folds: 2
        metrics: []
        show: []
        datasets: [{name: random-pairwise, kind: series, n_traits: 3, n_records: 30}]
        methods: [uniform]"""
    exact, published = run(tmp_path, text, publish=False), run(tmp_path, text)
    for name in ("observed_scores", "observed_next_events", "observed_pairs"):
        points = [column for column in getattr(exact, name) if not column.endswith(("_lower", "_upper"))]
        pd.testing.assert_frame_equal(getattr(published, name)[points], getattr(exact, name)[points])
    hyperbench.evaluate("uniform", tmp_path / "suite", tmp_path / "new")
    table = pd.read_csv(tmp_path / "new/table.csv", index_col="method").iloc[:, 0]
    expected = exact.observed_scores.query("setting == 'final states'").set_index("method").log_loss
    assert table.to_dict() == pytest.approx({**expected, "uniform [new]": expected["uniform"]})
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Refusal, match=r"has changed .*observed orders"):
        patch.setattr(observed, "LEAST_PROBABILITY", 0.01)
        hyperbench.evaluate("uniform", tmp_path / "suite", tmp_path / "new")


def test_a_copy_of_a_published_method_gets_its_scores(suite, evaluated):
    out, report = evaluated
    scores = report.scores.pivot(index="dataset", columns="method")
    published = suite[2].scores.query("method == 'independent' and dataset != 'single'").set_index("dataset")
    for column in ("held_out_log_likelihood", "standard_error", "behind_best"):
        assert scores[column]["copy"].to_dict() == pytest.approx(published[column].to_dict(), abs=1e-12)
    distances = report.agreement.query("method_b == 'truth'").groupby("method_a").value.agg(list)
    assert distances["copy"] == distances["independent"] and len(distances["copy"]) == 2
    assert list(report.ranking) == list(suite[2].ranking) and list(report.scores) == list(suite[2].scores)
    assert report.findings[0].startswith("By the log-likelihood of unseen records on 3 test sets, copy is in place")
    assert "of 4, level with independent. In paired tests that allow for 3 rivals" in report.findings[0]
    assert hyperbench.load(out, method="copy", dataset="random-pairwise").records.n_records == 60


def test_each_rival_has_a_paired_test_corrected_for_their_number(evaluated):
    scores = pd.read_csv(evaluated[0] / "table.csv", index_col="method").filter(like="[test]")
    rivals = pd.read_csv(evaluated[0] / "rivals.csv").query("measure == 'held_out_log_likelihood'").set_index("rival")
    expected = stats.ttest_rel(scores.loc["copy"], scores.loc["uniform"])
    assert rivals.uncorrected_p_value["uniform"] == pytest.approx(expected.pvalue)
    assert rivals.loc["uniform", ["lower", "upper"]].tolist() == pytest.approx(expected.confidence_interval())
    assert rivals.p_value.min() == pytest.approx(3 * rivals.uncorrected_p_value.min())
    assert rivals.loc["independent", ["gain", "p_value", "verdict"]].tolist() == [0, 1, "cannot tell"]


def test_one_failure_of_a_rival_proves_nothing():
    losses = pd.DataFrame({"new": [1.0] * 8, "once": [np.inf] + [0.5] * 7, "always": np.inf, "absent": np.nan})
    table = rival_tests(Outcomes(losses, losses < 0, np.isinf(losses)), "new", list(losses))
    assert table.uncorrected_p_value.tolist() == pytest.approx([2 * 9 / 256, 2 / 256])
    assert table.verdict.tolist() == ["cannot tell", "better"]


def test_the_new_methods_times_are_scaled_by_the_reference(suite, evaluated):
    runs, here = evaluated[1].runs.set_index(["method", "dataset"]), Results(Store(evaluated[0])).runs
    here = here.set_index(["method", "dataset"]).fit_seconds
    factor = (runs.fit_seconds["independent"] / here["independent"]).median()
    assert runs.fit_seconds["copy"].tolist() == pytest.approx((factor * here["copy"]).tolist())
    assert runs.measured_seconds["copy"].tolist() == here["copy"].tolist()
    assert runs.timing["copy"].tolist() == runs.timing["independent"].tolist()
    assert set(runs.fit_seconds["uniform"]) < set(suite[2].runs.fit_seconds)


def test_the_table_for_a_paper_keeps_a_name_as_text(evaluated, tmp_path):
    assert f"\n'{AWKWARD}," in (evaluated[0] / "table.csv").read_text()
    if not shutil.which("pdflatex"):
        lacking("pdflatex is not installed")
    table = (evaluated[0] / "table.tex").read_text()
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\textwidth16cm\begin{document}" + table + r"\end{document}"
    )
    log = subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, check=True, capture_output=True).stdout
    assert _headings(["a (n=x y) [test]", "a (n=z) [test]"]) == ["x y", "z"]
    assert _headings(["a (n=x)", "b (n=z)"]) == ["a (n=x)", "b (n=z)"]
    assert b"Overfull" not in log and r"50\% a\_b" in table


def test_changed_data_or_scoring_is_refused(suite, tmp_path, monkeypatch):
    (tmp_path / "other.py").write_text(PLUGINS.replace("seed=self.number", "seed=self.number + 1"))
    with pytest.raises(Refusal, match=r"records of cohort \(number=3\) have changed"):
        evaluate(suite, tmp_path / "out", plugins=tmp_path / "other.py")
    with monkeypatch.context() as patch:
        patch.setattr(metrics.OrderingDistance, "score", metrics.OrderingMaxDifference.score)
        for action in (lambda out: evaluate(suite, out), lambda out: hyperbench.merge([suite[0]], out)):
            with pytest.raises(Refusal, match=r"scoring has changed .*ordering_distance"):
                action(tmp_path / "out")
    assert not (tmp_path / "out").exists()
    monkeypatch.setattr(
        "hyperbench.experiment.task.experiment_folds", lambda records, *_: np.arange(records.n_records) % 2
    )
    with pytest.raises(Refusal, match="no longer gets its published score"):
        evaluate(suite, tmp_path / "out", "uniform")
    assert not (tmp_path / "out/report.md").exists()


@pytest.mark.parametrize(
    ("kind", "target", "words"),
    [
        ("tree", "observation.pruning.scores_from_joint", "held-out score of trees"),
        ("tree", "data.records.tip_blocks", "blocks and weights of trees"),
        ("series", "observation.pruning.count_emissions", "held-out score of series"),
        ("series", "experiment.order_scores._next_events", "observed orders in series"),
    ],
)
def test_changed_scoring_of_trees_or_series_is_refused(suite, tmp_path, monkeypatch, kind, target, words):
    dataset = f"{{name: random-pairwise, kind: {kind}, n_traits: 3, n_records: 30}}"
    run(tmp_path, f"folds: 2\nmetrics: []\nshow: []\nmethods: [uniform]\ndatasets: [{dataset}]")
    hyperbench.merge([suite[0], tmp_path / "suite"], tmp_path / "both")
    original = pkgutil.resolve_name(f"hyperbench.{target}")

    def halved(*arguments):
        values = original(*arguments)
        return {name: part / 2 for name, part in values.items()} if isinstance(values, dict) else values[::-1] / 2

    monkeypatch.setattr(f"hyperbench.{target}", halved)
    for folder in ("suite", "both"):
        with pytest.raises(Refusal, match=f"scoring has changed .*{words}"):
            hyperbench.merge([tmp_path / folder], tmp_path / "out")
    publishing.check_scoring(Published.read(suite[0]).manifest(), "Snapshots are scored as they were.")


def test_every_form_of_data_has_fixed_scores_that_a_file_can_hold(monkeypatch):
    forms = [*get_args(Kind), "trees", "records with gaps", "relatives", "records with errors"]
    scores = dict(probe.fixed_scores(["carrier_order_distance"], True, True, forms))
    assert len(scores) == 4 * len(forms) + 2 and all(np.isfinite(values).all() for values in scores.values())
    monkeypatch.setattr(tree_orders.InheritedOrders, "probability", property(lambda orders: orders.origins))
    changed = dict(probe.fixed_scores(["carrier_order_distance"], False, False, forms))
    assert [name.rpartition(" on ")[2] for name in changed if changed[name] != scores[name]] == ["series", "trees"]


def test_a_published_version_of_a_suite_is_frozen(tmp_path):
    text = "suite: {name: s, version: 1, reference: uniform}\nshow: []\nmetrics: []\nmethods: [uniform]\ndatasets: "
    run(tmp_path, text + "[{name: single, n_traits: 3}]")
    with pytest.raises(Refusal, match="Raise the suite's version"):
        run(tmp_path, text + "[{name: single, n_traits: 4}]")
    run(tmp_path, text.replace("version: 1", "version: 2") + "[{name: single, n_traits: 4}]")
    with pytest.raises(Refusal, match="make this a plugin"):
        run(tmp_path, text + "[path: e.yaml]")


def test_merge_takes_a_published_report(suite, tmp_path):
    text = "plugins: [cheap.py]\nfolds: 2\ndatasets: [{name: cohort, number: 4}]\nmethods: [commonest]"
    run(tmp_path, text, "mine", publish=False)
    merged = hyperbench.merge([suite[0], tmp_path / "mine"], tmp_path / "both")
    scores = merged.scores[merged.scores.number == 4].set_index("method")
    columns = ["held_out_log_likelihood", "standard_error", "paired_standard_error"]
    assert scores.loc["commonest", columns].tolist() == scores.loc[AWKWARD, columns].tolist()
    assert len(Published.read(tmp_path / "both").manifest()["runs"]) == len(suite[2].runs) + 1


def test_a_suite_that_cannot_be_had_is_explained(suite, tmp_path, cli, monkeypatch):
    assert sorted(bundled_suites()) == ["cohorts", "observed", "simulated", "trees"]
    monkeypatch.setattr(document, "bundled_report", lambda name: tmp_path / name)
    damaged = without_store(suite[0], tmp_path / "damaged")
    (damaged / FILE_NAME).write_bytes((suite[0] / FILE_NAME).read_bytes()[:-900])
    for name, words in (("simulated", "have not been published"), ("cohort", "'cohorts'"), (damaged, "is damaged")):
        outcome = cli("evaluate", "uniform", "--suite", name, "--out", tmp_path / "out")
        assert outcome.status == 2 and words in outcome.err
