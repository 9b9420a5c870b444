"""Files written by release 0.1.0. numbers.json and tables/ hold what that release read from them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hyperbench
from hyperbench import tables

pytestmark = pytest.mark.usefixtures("blank_figures")
FOLDER = Path(__file__).parent / "format-1"
NUMBERS = json.loads((FOLDER / "numbers.json").read_text())
# That release decoded these by step and with the members' rows averaged, whatever the model was.
DECODED_OTHERWISE = ("rates-on-a-clock", "posterior", "mixture")


def same(found, expected):
    return pd.DataFrame(found).to_numpy(float) == pytest.approx(pd.DataFrame(expected).to_numpy(float), abs=1e-12)


@pytest.fixture(params=NUMBERS)
def name(request):
    return request.param


@pytest.mark.parametrize("saved_again", [False, True])
def test_a_fit_of_each_kind_has_the_same_numbers(name, saved_again, tmp_path):
    fit, expected = hyperbench.load(FOLDER / f"{name}.npz"), NUMBERS[name]
    if saved_again:
        fit.save(tmp_path / "again.npz")
        fit = hyperbench.load(tmp_path / "again.npz")
    assert same(fit.dynamics.ordering().values, expected["ordering"])
    assert same(fit.precedence.values, expected["precedence"])
    assert same(fit.dynamics.dense_flux(), expected["flux"])
    assert same([each.ordering().values[:, 0] for each in fit.replicates], expected["replicates"])
    assert same(tables.unknown_values(fit).probability.tolist(), expected["unknown"])
    if name not in DECODED_OTHERWISE:
        assert same(tables.histories(fit).probability.tolist(), expected["histories"])


@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        ("table", ["converged after 44 iterations (8.18 ms)", "within 0.00038 of", "2 equally good fits differ"]),
        ("table-with-errors", ["69 iterations", "false positive rate of 5.0%", "false negative rate of 10.0%"]),
        ("posterior", ["did NOT converge", "2 iterations (6.04 ms)", "max_iterations", "differ by up to 0.109"]),
        ("mixture", ["15 iterations (16.9 ms)", "the mean over 2 trees", "standard deviation of up to 0.12"]),
    ],
)
def test_a_report_keeps_its_diagnostics(name, phrases, tmp_path):
    """The figures are those in the findings that numbers.json holds."""
    findings = " ".join(hyperbench.write_fit(hyperbench.load(FOLDER / f"{name}.npz"), tmp_path))
    assert [phrase for phrase in phrases if phrase not in findings] == []


def test_an_experiment_has_the_same_tables(tmp_path):
    report = hyperbench.rebuild(shutil.copytree(FOLDER / "experiment", tmp_path / "old"))
    for name in ("runs", "agreement", "scores", "claims"):
        expected, found = (pd.read_csv(folder / f"{name}.csv") for folder in (FOLDER / "tables", tmp_path / "old"))
        expected = expected.drop(columns="tied_with_best", errors="ignore")  # it no longer includes "cannot tell"
        pd.testing.assert_frame_equal(found[expected.columns], expected, atol=1e-9)
    assert "trust no ordering" in " ".join(report.findings)
    assert report.scores.tied_with_best.tolist() == [True] + [False] * 5


def test_an_experiments_fit_opens_and_says_that_it_has_no_records():
    fit = hyperbench.load(FOLDER / "experiment", method="hyperhmm")
    assert fit.dynamics.ordering().values == pytest.approx(fit.matrices["ordering"])
    assert len(tables.ordering(fit)) == 9
    with pytest.raises(hyperbench.Refusal, match="its store lacks"):
        hyperbench.predict(fit, "start")
    with pytest.raises(hyperbench.Refusal, match="its store lacks"):
        tables.orders(fit)
    records = hyperbench.simulate("random-pairwise", n_traits=3, n_records=40).records
    fit = hyperbench.load(FOLDER / "experiment", method="hyperhmm", records=records)
    assert fit.dynamics.log_likelihoods(fit.records).values.sum() == pytest.approx(-39.01281702215949)
    assert tables.orders(fit).probability.count() == 6
    with pytest.raises(hyperbench.Refusal, match="not the fit's records"):
        hyperbench.load(FOLDER / "experiment", method="hyperhmm", records=records.take(np.arange(5)))


def test_a_merged_experiment_has_the_same_tables(tmp_path, monkeypatch):
    monkeypatch.setattr("hyperbench.report.page.Page.figure", lambda *_: None)
    hyperbench.merge([FOLDER / "experiment"], tmp_path)
    found, expected = (pd.read_csv(folder / "agreement.csv") for folder in (tmp_path, FOLDER / "tables"))
    pd.testing.assert_frame_equal(found[expected.columns], expected, atol=1e-9)
