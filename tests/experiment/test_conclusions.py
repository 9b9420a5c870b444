import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import hyperbench
from hyperbench.experiment.backends import Local
from hyperbench.experiment.results import Results
from hyperbench.experiment.store import Store
from hyperbench.report.speed import growth
from hyperbench.report.sweeps import Sweep
from support import ROOT

pytestmark = pytest.mark.usefixtures("blank_figures", "in_process")


def test_claims_get_computed_verdicts(tmp_path, monkeypatch, no_drawing):
    monkeypatch.delenv("HYPERBENCH_HYPERHMM_CPP", raising=False)

    def claim(value, **more):
        return {"text": "x", "value": {"method": "hyperhmm", **value}, **more}

    first = {"next": "1", "given": "start"}
    unfinished = {"method": "hypertraps", "column": "iterations", "lower_bound_unless": "converged"}
    spec = {
        "datasets": ["double"],
        "methods": ["hyperhmm", {"name": "hypertraps", "max_iterations": 5}, "hyperhmm-cpp"],
        "show": [],
        "claims": [
            claim(first, at_least=0.49, at_most=0.51),
            claim(first, at_least=0.9),
            claim({"metric": "edge_distance"}, at_most=0.05),
            claim({"metric": "edge_distance", "versus": "hypertraps"}, at_most=0.001),
            claim(unfinished, divided_by={"method": "hyperhmm", "column": "n_traits"}, at_least=1),
            claim(unfinished, at_least=100),
            claim(unfinished, at_most=2),
            claim({"method": "hyperhmm-cpp", "column": "fit_seconds"}, at_least=0),
        ],
    }
    claims = hyperbench.run(spec, tmp_path).claims
    assert claims.verdict.tolist() == [
        "holds",
        "fails",
        "holds",
        "fails",
        "holds",
        "undecided",
        "fails",
        "not tested",
    ]
    assert claims.ours[4] == "at least 1"


def test_compare_ranks_advises_and_counts_zeros(tmp_path, cli, no_drawing):
    assert (
        cli(
            "simulate", "random-pairwise", "--set", "n_traits=6", "--set", "n_records=150", "--out", tmp_path / "d.csv"
        ).status
        == 0
    )
    names = ("uniform", "pairwise", "hyperhmm-chain")
    outcome = cli(
        "compare", tmp_path / "d.csv", "--out", tmp_path / "out", *(x for name in names for x in ("--method", name))
    )
    scores = pd.read_csv(tmp_path / "out/scores.csv")
    assert outcome.status == 0 and scores.method.tolist() == ["pairwise", "uniform", "hyperhmm-chain"]
    assert scores.held_out_log_likelihood[2] == -np.inf and scores.zero_probability_share[2] > 0
    assert all(words in outcome.out for words in ("Use pairwise", "exactly zero", "all methods agree on"))
    assert " before " not in outcome.out.partition("all methods agree on")[2].splitlines()[0]
    assert outcome.out.count("A nat is") == 1
    results = Results(Store(tmp_path / "out"))
    uniform, pairwise, _ = (results.array(key, "held_out") for key in results.runs.key)
    assert scores.paired_standard_error[1] == pytest.approx((pairwise - uniform).std(ddof=1) / 150**0.5)


def test_compare_admits_when_the_data_cannot_tell(tmp_path, no_drawing):
    states = np.random.default_rng(0).random((30, 4)) < 0.5
    report = hyperbench.compare(states, tmp_path, ["uniform", "independent"])
    assert "cannot tell" in report.findings[0] and report.consensus.empty


def test_a_comparison_of_many_draws_three_figures_and_says_what_it_leaves_out(tmp_path, monkeypatch):
    drawn = {}
    monkeypatch.setattr("hyperbench.report.page.Page.figure", lambda _, name, __, text: drawn.update({name: text}))
    monkeypatch.setattr("hyperbench.report.experiment_report.GALLERY_METHODS", 3)
    monkeypatch.setattr("hyperbench.report.accuracy._MOST_METHODS", 4)
    methods = ["uniform", "independent", "hyperhmm-chain", "oncotree", "capri"]
    hyperbench.compare(["100", "110", "010", "111"] * 5, tmp_path, methods, folds=2)
    page = (tmp_path / "report.md").read_text()
    assert list(drawn) == ["accuracy-against-time", "agreement", "dataset-1-ordering"]
    assert "first 4 of 5 methods" in drawn["agreement"] and "first 3 of 5 methods" in page
    assert "only the orderings are drawn" in page


def test_growth_rates_are_recovered_and_ignore_lower_bounds():
    x = np.arange(4.0, 12)
    runs = pd.DataFrame({"x": x, "line": "m", "bound": x == 11, "fit_seconds": np.minimum(2**x, 1100)})
    assert growth(Sweep("", "traits (L)", runs), "fit_seconds") == {"m": "×2.00 a trait (8 to 10)"}
    assert growth(Sweep("", "records", runs.assign(fit_seconds=x**1.5)), "fit_seconds") == {"m": "N^1.50 (8 to 10)"}


def test_times_from_different_conditions_are_never_pooled(tmp_path, monkeypatch):
    monkeypatch.setattr("hyperbench.api.experiments.Local", Local)
    spec = {"datasets": ["single"], "methods": ["uniform"], "show": []}
    hyperbench.run(spec, tmp_path)
    report = hyperbench.run({**spec, "seeds": [0, 1]}, tmp_path, jobs=2)
    assert report.runs.timing.nunique() == (tmp_path / "report.md").read_text().count("Timed on:") == 2


def test_every_method_that_scores_below_a_guess_is_named(tmp_path, no_drawing):
    """A negative sharpness puts the rarest trait first, which is the reverse of the truth."""
    (tmp_path / "cheap.py").write_text((ROOT / "tests/experiment/cheap_plugins.py").read_text())
    wrong = [{"name": "commonest", "label": f"wrong{k}", "sharpness": -k} for k in range(1, 9)]
    right = [{"name": "commonest", "label": f"right{k}", "sharpness": 2 + k / 1e4} for k in range(8)]
    spec = {
        "plugins": [str(tmp_path / "cheap.py")],
        "folds": 2,
        "metrics": [],
        "show": [],
        "datasets": [{"name": "cohort", "number": [3, 4]}],
        "methods": [*wrong, *right, "uniform"],
    }
    hyperbench.run(spec, tmp_path / "out", allow_code=True)
    findings = (tmp_path / "out/report.md").read_text().splitlines()
    names = ", ".join(method["label"] for method in wrong)
    (below,) = (line for line in findings if "lower than a guess" in line)
    assert below.endswith(f": {names} on 2 of 2 test sets.")
    (best,) = (line for line in findings if "as well as the best" in line)
    assert best.count("right") == 6 and best.endswith(" and 2 more.")


def test_a_few_impossible_records_are_not_rounded_to_none(tmp_path, no_drawing):
    report = hyperbench.compare(["100"] * 200 + ["110"] * 200 + ["001"], tmp_path, ["hyperhmm-chain", "uniform"])
    (finding,) = (line for line in report.findings if "1e-12" in line)
    assert finding.endswith(": hyperhmm-chain (under 1% of them, and under 1% at exactly zero).")


def test_findings_need_no_plotting_library():
    code = "import sys, hyperbench.report.experiment_findings; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], timeout=120).returncode == 0


def test_a_comparison_reports_its_scores_against_observed_orders(tmp_path, cli, no_figures):
    """B is the commoner, yet comes second in all 30 who have both. Only a method that sees the orders can know."""
    onsets = [(1, 2, None)] * 30 + [(None, 1, None)] * 40 + [(None, None, 1)] * 10
    pd.DataFrame(onsets, columns=list("ABC")).rename_axis("id").to_csv(tmp_path / "d.csv")
    options = ("--format", "onsets", "--folds", "2", "--jobs", "1", "--method", "hyperhmm", "--method", "uniform")
    outcome = cli("compare", tmp_path / "d.csv", *options, "--out", tmp_path / "out")
    assert outcome.status == 0 and outcome.out.count("commonest-first (control)") == 4  # 2 settings, 2 questions
    report = hyperbench.rebuild(tmp_path / "out")
    (finding,) = (line for line in report.findings if "orders too, hyperhmm scores best" in line)
    assert "It gets 100% right, against 0% for the rule" in finding
    assert report.findings[0].startswith("Given only final states") and len(report.findings) <= 5
    written = pd.read_csv(tmp_path / "out/observed_scores.csv")
    pd.testing.assert_frame_equal(written, report.observed_scores, check_dtype=False)
    # Shown the orders, a guess of one half counts as 8 records beside the 15 training carriers, which all agree.
    assert written.log_loss[written.method == "uniform"].tolist() == pytest.approx(-np.log([1 / 2, 19 / 23]), abs=1e-3)
    page = (tmp_path / "out/report.md").read_text()
    assert "30 pairs in 30 individuals" in page and page.count("| observed-counts (control) |") == 1 + 4
    assert "| method | observed orders | observed orders, given others | held-out prediction |" in page
    assert "| uniform | 0.693 (50% right) |" in page
    assert (tmp_path / "out/figures/observed-with-orders.png").exists()
