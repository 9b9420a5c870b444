"""The reading options are the same on the command line, in an experiment and in Python."""

import pandas as pd
import pytest
import typer

import hyperbench
from hyperbench.cli.app import app
from hyperbench.io.options import ReadOptions
from hyperbench_methods.uniform import Uniform
from support import INPUTS

pytestmark = pytest.mark.usefixtures("blank_figures")
FIELD = INPUTS / "field"


@pytest.mark.parametrize("command", ["fit", "compare"])
def test_a_command_has_every_option(command):
    flags = {flag for each in typer.main.get_command(app).commands[command].params for flag in each.opts}
    assert flags >= {f"--{name.replace('_', '-')}" for name in ReadOptions.model_fields}


def test_on_the_command_line(cli, tmp_path):
    fit = ("fit", FIELD / "name-or-dash.tsv", "--method", "uniform", "--out", tmp_path / "out")
    assert cli(*fit).status == cli(*fit, "--top", "0").status == cli(*fit, "--long", "strain").status == 2
    assert not (tmp_path / "out").exists()
    outcome = cli(*fit, "--trait", "Zor*", "--trait", "Qux*", "--absent", "-", "--top", "2")
    assert outcome.status == 0 and "3 snapshots of 2 traits (Zor_acquired, Qux_acquired)" in outcome.err


def test_in_an_experiment(tmp_path):
    (tmp_path / "e.yaml").write_text(
        f"""
        name: field
        folds: 2
        methods: [uniform]
        datasets:
          - {{path: '{FIELD}/long-binary.csv', long: [sample, drug, resistant], top: [1, 2]}}
          - {{path: '{FIELD}/mutations-in-rows.txt', transpose: true, missing: 3}}
        """
    )
    hyperbench.run(tmp_path / "e.yaml", tmp_path / "out")
    runs = pd.read_csv(tmp_path / "out/runs.csv")
    assert sorted(zip(runs.n_records, runs.n_traits, strict=True)) == [(3, 1), (3, 2), (5, 3)]


def test_a_methods_setting_wins_over_a_reading_option():
    class Rooted(Uniform):
        top: int = 0

    assert hyperbench.fit(FIELD / "plain.csv", Uniform(), top=2).records.traits == ("zor", "qux")
    assert hyperbench.fit(FIELD / "plain.csv", Rooted(), top=2, ignore="qux").records.traits == ("zor", "vex")
    assert hyperbench.fit(FIELD / "plain.csv", Rooted(), top=1).records.n_traits == 3
