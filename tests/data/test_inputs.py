"""Each small file in tests/inputs stands for a kind of file."""

import csv

import numpy as np
import pytest

import hyperbench
from hyperbench import tables
from support import INPUTS, ordering

CLEAN = ["100", "110", "110", "010", "111", "000", "101", "100"]


def read(name, **options):
    return hyperbench.read(INPUTS / name, **options)


def pairs(records):
    return sorted(zip(records.bits(records.ancestors), records.bits(records.states), strict=True))


@pytest.mark.parametrize(
    ("name", "traits"),
    [
        ("clean.csv", "ABC"),
        ("bits-crlf.txt", "123"),
        ("no-header.csv", "123"),
        ("numeric-ids.csv", "ABC"),
        ("r-row-names.txt", "ABC"),
        ("r-logical.csv", "ABC"),
        ("excel-european.csv", "ABC"),
        ("awkward-names.csv", ["=1+1", "<b>$x_$</b>", "−8p é"]),
    ],
)
def test_as_clean(name, traits):
    records = read(name)
    assert (records.bits(records.states), records.traits) == (CLEAN, tuple(traits))


def test_awkward_names_stay_text(cli, tmp_path):
    assert cli("fit", INPUTS / "awkward-names.csv", "--out", tmp_path, "--set", "bootstrap=3").status == 0
    for path in tmp_path.glob("*.csv"):
        cells = [cell for row in csv.reader(path.read_text().splitlines()) for cell in row]
        assert not [cell for cell in cells if cell.startswith(("=", "+", "@"))]
    assert "'=1+1" in (tmp_path / "ordering.csv").read_text()
    assert '"=1+1"' in (tmp_path / "summary.json").read_text()
    assert "&lt;b&gt;$x_$&lt;/b&gt;" in (tmp_path / "figures/ordering.svg").read_text()
    for page in ("report.html", "report.md"):
        assert "<b>" not in (tmp_path / page).read_text() and "−8p é" in (tmp_path / page).read_text()


def test_losses():
    fit, clean = (
        hyperbench.fit(INPUTS / "losses.csv", "hyperhmm", losses=True),
        hyperbench.fit(INPUTS / "clean.csv", "hyperhmm"),
    )
    assert (ordering(fit) == ordering(clean)).all()
    assert tuple(tables.transitions(fit).iloc[0][["from", "to", "trait"]]) == ("111", "011", "A")
    assert (
        hyperbench.predict(fit, "011")["next"]
        == hyperbench.predict(fit, "A")["next"]
        == hyperbench.predict(clean, "100")["next"]
    )


@pytest.mark.parametrize("method", ["hyperhmm", "hyperhmm-smooth", "hyperhmm-viterbi", "hyperhmm-chain"])
def test_identical_columns(method):
    assert tables.precedence(hyperbench.fit(INPUTS / "identical-columns.csv", method)).loc["A", "B"] == pytest.approx(
        0.5, abs=1e-6
    )


def test_constant_columns():
    assert ordering(hyperbench.fit(INPUTS / "constant-columns.csv", "hyperhmm")) == pytest.approx(np.eye(3), abs=0.01)


@pytest.mark.parametrize(
    "method", ["hyperhmm", "hyperhmm-chain", "hyperhmm-viterbi", "hypertraps", "pairwise", "mhn", "oncotree", "capri"]
)
def test_one_trait(method):
    assert ordering(hyperbench.fit(INPUTS / "one-trait.csv", method)) == pytest.approx(np.ones((1, 1)))


def test_one_trait_gets_a_report(cli, tmp_path):
    assert cli("fit", INPUTS / "one-trait.csv", "--out", tmp_path).status == 0


def test_pairs():
    expected = [("000", "100"), ("010", "111"), ("100", "110"), ("100", "110")]
    assert [pairs(read(name)) for name in ("pairs.txt", "pairs-counts.txt", "pairs-unchanged.txt")] == [expected] * 3
    assert "1 unchanged pair, which carries no information" in read("pairs-unchanged.txt").describe()


def test_series():
    records = read("series.csv", id="patient", time="visit")
    assert records.bits(records.states) == ["100", "110", "010", "011", "111"]
    assert (records.n_records, records.individuals.tolist()) == (2, [0, 0, 1, 1, 1])


def test_tips():
    records = read("tips.csv", tree=INPUTS / "tips.nwk")
    assert pairs(records) == [("000", "100"), ("100", "101"), ("100", "110"), ("110", "111")]
    assert "no tip: stray" in records.describe() and "no row: no_row" in records.describe()


def test_missing(cli, tmp_path):
    outcome = cli("fit", INPUTS / "missing.csv", "--out", tmp_path, "--method", "hyperhmm")
    assert "4 snapshots" in outcome.err and "3 unknown values" in outcome.err
    assert len((tmp_path / "unknown_values.csv").read_text().splitlines()) == 4


@pytest.mark.parametrize("command", ["fit", "compare"])
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("bad-empty.csv", ["no records"]),
        ("bad-header-only.csv", ["no records"]),
        ("bad-stray-value.csv", ["line 5", "column B", "'l'"]),
        ("bad-twos.csv", ["--missing 2"]),
        ("bad-duplicate-names.csv", ["named A"]),
        ("bad-ragged.txt", ["line 3"]),
        ("bad-reversal.txt", ["line 2", "trait 2 is lost"]),
        ("absent.csv", ["cannot be read"]),
    ],
)
def test_refusals(command, name, words, cli, tmp_path):
    outcome = cli(command, INPUTS / name, "--out", tmp_path / "out")
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert all(word in outcome.err for word in [name, *words])
    assert not (tmp_path / "out").exists()
