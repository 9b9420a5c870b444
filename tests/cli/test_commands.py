import json
import os
import shlex
import subprocess
import sys

import pandas as pd
import pytest

import hyperbench
from support import INPUTS, slow

FIT = ("fit", INPUTS / "clean.csv", "--method", "hyperhmm", "--out")


def test_help_imports_no_heavy_library():
    log = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "hyperbench", "--help"], capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in log.stderr.splitlines()}
    assert "typer" in imported and not imported & {"numba", "pandas", "seaborn", "numpy"}


@pytest.mark.usefixtures("blank_figures")
def test_a_second_fit_compiles_nothing(tmp_path, cli):
    arguments = [*map(str, FIT), str(tmp_path), "--set", "bootstrap=3"]
    assert cli(*arguments).status == 0
    environment = os.environ | {"NUMBA_DEBUG_CACHE": "1"}
    log = subprocess.check_output([sys.executable, "-m", "hyperbench", *arguments], env=environment, text=True)
    assert "data loaded" in log and "data saved" not in log


@pytest.mark.parametrize(("options", "spared"), [slow([], "seaborn"), (["--no-report"], "matplotlib")])
def test_a_fit_imports_only_what_it_needs(options, spared, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "hyperbench", *FIT, tmp_path, *options]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "numba" in imported and not imported & {spared, "scipy.stats", "hyperbench.experiment.plan"}


@pytest.mark.usefixtures("blank_figures")
def test_a_report_can_be_left_for_later(tmp_path, cli):
    assert cli(*FIT, tmp_path).status == 0
    table = (tmp_path / "ordering.csv").read_bytes()
    outcome = cli(*FIT, tmp_path, "--no-report")
    assert outcome.status == 0 and "report.html" not in outcome.out
    assert {path.suffix for path in tmp_path.glob("[a-z]*") if path.is_file()} == {".csv", ".json", ".npz"}
    assert not list(tmp_path.glob("figures/*")) and (tmp_path / "ordering.csv").read_bytes() == table
    assert cli("report", tmp_path).status == 0 and (tmp_path / "report.html").exists()


def test_fit_predict_and_report(tmp_path, cli):
    (tmp_path / "d.csv").write_text((INPUTS / "clean.csv").read_text().replace("A", "-8p"))
    out = tmp_path / "out"
    outcome = cli("fit", tmp_path / "d.csv", "--out", out)
    assert (
        outcome.status == 0 and outcome.err.startswith("Read 8 snapshots of 3 traits") and "report.html" in outcome.out
    )
    summary = json.loads((out / "summary.json").read_text())
    assert {
        "format_version",
        "traits",
        "n_records",
        "log_likelihood",
        "iterations",
        "converged",
        "stop_reason",
        "fit_seconds",
    } <= summary.keys()
    assert (summary["method"], summary["uncertainty"]) == ("auto", "approximate posterior")
    assert (out / "ordering.csv").read_text().startswith("trait_index,trait,step,probability,sd")
    assert (out / "transitions.csv").read_text().startswith("from,to,trait,probability,flux\n000,100,'-8p,")
    assert len(pd.read_csv(out / "transitions.csv")) == 12 and str(tmp_path) not in (out / "report.html").read_text()
    by_name, by_bits = (json.loads(cli("predict", out, state, "--json").out) for state in ("-8p", "100"))
    assert (
        by_name == by_bits
        and sum(by_name["next"].values()) == pytest.approx(1)
        and sorted(by_name["path"]) == ["B", "C"]
    )
    assert "Likeliest paths" in cli("predict", out, "-8p,B").out
    assert [cli("predict", out, state).status for state in ("10", "Z")] == [2, 2]
    before = {path: path.read_bytes() for path in out.glob("*.*") if path.suffix in (".csv", ".html", ".json")}
    (out / "report.html").unlink()
    assert cli("report", out).status == 0 and before == {path: path.read_bytes() for path in before}


@pytest.mark.usefixtures("blank_figures")
def test_other_files_are_never_overwritten(tmp_path, cli):
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/report.html").write_text("mine")
    for out in ("theirs", "theirs/report.html"):
        assert [cli(*command, tmp_path / out).status for command in (FIT, ("run", "quick", "--out"))] == [2, 2]
    assert cli("simulate", "single", "--out", tmp_path / "theirs/report.html").status == 2
    assert [path.read_text() for path in (tmp_path / "theirs").iterdir()] == ["mine"]

    out = tmp_path / "ours"
    assert cli("fit", INPUTS / "clean.csv", "--method", "oncotree", "--out", out).status == 0
    (out / "unknown_values.csv").write_text("mine")
    assert cli("run", "quick", "--out", out).status == 2
    assert cli("fit", INPUTS / "missing.csv", "--method", "uniform", "--out", out).status == 2
    ledger = json.loads((out / ".hyperbench/files.json").read_text())
    (out / ".hyperbench/files.json").write_text(
        json.dumps({**ledger, "files": [*ledger["files"], "../theirs/report.html"]})
    )
    assert cli(*FIT, out).status == 0
    assert (out / "unknown_values.csv").read_text() == (tmp_path / "theirs/report.html").read_text() == "mine"
    assert not (out / "figures/graph.svg").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["ovarain"], "'ovarian'"),
        (["logic", "--method", "hyperhm"], "'hyperhmm'"),
        (["logic", "--set", "bootstrp=3"], "'bootstrap'"),
        (["logic", "--set", "bootstrap=-1"], "greater than or equal to 0"),
        (["logic", "--set", "bootstrap"], "KEY=VALUE"),
        (["logic", "--losses"], "reading a file"),
        ([INPUTS / "pairs.txt", "--method", "mhn"], "takes snapshots"),
    ],
)
def test_refused_arguments(arguments, words, cli, tmp_path):
    outcome = cli("fit", *arguments, "--out", tmp_path / "out")
    assert outcome.status == 2 and words in outcome.err and not (tmp_path / "out").exists()


@pytest.mark.parametrize("suffix", [".txt", ".csv"])
@pytest.mark.parametrize("kind", ["snapshots", "pairs", "series"])
def test_simulated_clones_read_back_with_the_options_that_are_named(kind, suffix, cli, tmp_path):
    settings, path = {"n_records": 40, "kind": kind, "clones": 7}, tmp_path / f"d{suffix}"
    said = cli("simulate", "logic", *(f"--set={name}={value}" for name, value in settings.items()), "--out", path).out
    words = shlex.split(said.partition("Read it with ")[2].strip().removesuffix("."))
    records = hyperbench.read(path, **{name[2:]: value for name, value in zip(words[::2], words[1::2], strict=True)})
    assert records.digest == hyperbench.simulate("logic", **settings).records.digest and records.clusters.max() == 6


@pytest.mark.parametrize("suffix", [".txt", ".csv", ".tsv"])
@pytest.mark.parametrize("kind", ["snapshots", "pairs", "series"])
def test_simulated_files_read_back(kind, suffix, cli, tmp_path):
    path = tmp_path / f"d{suffix}"
    assert (
        cli("simulate", "logic", "--set", "n_records=40", "--set", f"kind={kind}", "--seed", 3, "--out", path).status
        == 0
    )
    records = hyperbench.read(path, **({"id": "id", "time": "time"} if kind == "series" else {}))
    expected = hyperbench.simulate("logic", n_records=40, kind=kind, seed=3).records
    assert records.digest == expected.digest


def test_a_dry_run_writes_nothing(cli, tmp_path):
    outcome = cli("run", "quick", "--dry-run", "--out", tmp_path / "out")
    assert outcome.status == 0 and "99 runs, 99 to do" in outcome.out and not (tmp_path / "out").exists()


def test_a_dry_run_passes_over_a_folder_of_other_files(cli, tmp_path):
    (tmp_path / "theirs.txt").write_text("mine")
    outcome = cli("run", INPUTS / "fits/unquoted-bits.yaml", "--dry-run", "--out", tmp_path)
    assert outcome.status == 0 and "1 to do" in outcome.out and "would be refused" in outcome.err
    assert [path.name for path in tmp_path.iterdir()] == ["theirs.txt"]


def test_an_ascii_locale_changes_no_file_and_stops_no_command(tmp_path):
    (tmp_path / "data.csv").write_text("β,B\n1,0\n1,1\n1,0\n0,0\n", encoding="utf-8")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "hyperbench", "fit", "data.csv", "--method", "hyperhmm", "--out", "out"]
    printed = subprocess.check_output(command, cwd=tmp_path, env=ascii_only)
    assert rb"\u03b2" in printed
    assert "β → B" in (tmp_path / "out/paths.csv").read_text(encoding="utf-8")
