"""Files written by release 0.2.0. numbers.json and tables/ hold what that release read from them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hyperbench
from hyperbench import tables

pytestmark = pytest.mark.usefixtures("blank_figures")
FOLDER = Path(__file__).parent / "format-2"
NUMBERS = json.loads((FOLDER / "numbers.json").read_text())


def assert_same(found, expected):
    np.testing.assert_allclose(np.asarray(found, float), expected, rtol=1e-9, atol=1e-12)


def assert_same_table(name, folder):
    expected, found = (pd.read_csv(each / f"{name}.csv") for each in (FOLDER / "tables", folder))
    pd.testing.assert_frame_equal(found[expected.columns], expected, atol=1e-9)


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("name", NUMBERS)
def test_a_fit_of_each_kind_has_the_same_numbers(name, saved_again, tmp_path):
    fit, expected = hyperbench.load(FOLDER / f"{name}.npz"), NUMBERS[name]
    if saved_again:
        fit.save(tmp_path / "again.npz")
        fit = hyperbench.load(tmp_path / "again.npz")
    assert fit.records.digest == expected["digest"]
    assert_same(fit.dynamics.ordering().values, expected["ordering"])
    assert_same(fit.precedence.values, expected["precedence"])
    assert_same(fit.dynamics.dense_flux(), expected["flux"])
    assert_same(fit.dynamics.log_likelihoods(fit.records).values.sum(), expected["log_likelihood"])
    assert len(fit.replicates) == expected["n_replicates"]
    assert_same([each.ordering().values[:, 0] for each in fit.replicates[:8]], expected["first_steps"])
    for matrix, values in expected["matrices"].items():
        assert_same(fit.matrices[matrix], values)
    assert_same(tables.unknown_values(fit).probability, expected["unknown"])


@pytest.mark.parametrize("name", NUMBERS)
def test_a_fit_of_each_kind_gives_its_tables_and_findings(name, tmp_path):
    assert hyperbench.write_fit(hyperbench.load(FOLDER / f"{name}.npz"), tmp_path, report=False)
    assert_same(pd.read_csv(tmp_path / "ordering.csv").probability, np.ravel(NUMBERS[name]["ordering"]))
    orders = pd.read_csv(tmp_path / "orders.csv")
    assert orders.n_both.any() and orders.probability.notna().equals(orders.n_both > 0)


def test_posterior_draws_that_were_stored_as_a_bootstrap_get_their_right_name(tmp_path):
    fit = hyperbench.load(FOLDER / "auto.npz")
    fit.summary["uncertainty"] = "bootstrap"  # as that release wrote it for bootstrap=N
    fit.save(tmp_path / "fit.npz")
    assert hyperbench.load(tmp_path / "fit.npz").summary["uncertainty"] == "approximate posterior"


def test_a_contrast_has_the_same_table(tmp_path):
    hyperbench.rebuild(shutil.copytree(FOLDER / "contrast", tmp_path / "old"))
    assert_same_table("contrast", tmp_path / "old")


def test_an_experiment_has_the_same_tables(tmp_path):
    hyperbench.rebuild(shutil.copytree(FOLDER / "experiment", tmp_path / "old"))
    for name in ("runs", "agreement", "scores"):
        assert_same_table(name, tmp_path / "old")


def test_an_experiments_fit_opens_with_its_records():
    fit = hyperbench.load(FOLDER / "experiment", method="auto", dataset="tree")
    assert len(fit.records.tree.tips) == 20
    assert_same(fit.dynamics.ordering().values, fit.matrices["ordering"])
    tips = (fit.records.tree.tip_states == 1).astype(int)
    assert tables.orders(fit).n_both[1] == tips[:, 0] @ tips[:, 1] > 0
