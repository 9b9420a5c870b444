import json
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import hyperbench
from hyperbench import Estimate, Method, Rates, Refusal, tables
from hyperbench.data.covariates import Covariates
from hyperbench.data.resampling import resamples
from hyperbench.inference.cross_validation import cross_validate, experiment_folds, standard_error
from hyperbench.io import archive
from hyperbench.plugins.registry import methods
from support import INPUTS, ROOT, ordering, snapshots

DETERMINISTIC = [
    "hyperhmm",
    "hyperhmm-smooth",
    "hyperhmm-viterbi",
    "hyperhmm-chain",
    "pairwise",
    "independent",
    "mhn",
    "oncotree",
    "capri",
]


@pytest.mark.parametrize("method", DETERMINISTIC)
def test_layout_and_names_change_nothing(method):
    records, order = hyperbench.simulate("random-pairwise", n_records=60).records, [3, 0, 4, 2, 1]
    rows = replace(records.take(np.random.default_rng(0).permutation(60)), traits=tuple("edcba"))
    plain, shuffled, moved = (
        hyperbench.fit(each, method, bootstrap=4).matrices
        for each in (records, rows, replace(rows, states=rows.states[:, order]))
    )
    for name in ("ordering", "sd"):
        assert shuffled[name] == pytest.approx(plain[name], abs=1e-12)
        assert moved[name] == pytest.approx(plain[name][order], abs=1e-4)


def test_series_are_resampled_and_folded_by_individual():
    records = hyperbench.simulate("double", n_records=20, kind="series").records
    chosen = next(resamples(records, 1, 0))
    assert (records.take(chosen).states == records.states.reshape(20, 3, 5)[chosen].reshape(60, 5)).all()
    assert np.bincount(experiment_folds(records, 5, 0)).tolist() == [4] * 5


@pytest.mark.parametrize("name", ["hyperhmm-smooth", "pairwise", "mhn", "hyperhmm"])
def test_a_held_out_record_cannot_influence_its_fit_or_penalty(name):
    class Spy(Method):
        def fit(self, records, context):
            estimate = methods.create(name).fit(records, context)
            fits.append((estimate.chosen, estimate.dynamics.dense_flux().tolist()))
            return estimate

    records, fold, fits = (
        hyperbench.simulate("random-pairwise", n_traits=4, n_records=60).records,
        np.arange(60) % 2,
        [],
    )
    for each in (records, replace(records, states=np.where(fold[:, None] == 0, 1 - records.states, records.states))):
        cross_validate(Spy(), each, fold, 0)
    assert fits[0] == fits[2]  # fold 0 is held out, and only it differs
    assert fits[1] != fits[3]


def test_a_probability_of_zero_is_kept():
    scores = cross_validate(
        methods.create("hyperhmm-chain"), snapshots("10", "10", "10", "01"), np.array([0, 0, 1, 1]), 0
    )[0]
    assert scores.tolist() == pytest.approx([np.log(0.5), np.log(0.5), 0, -np.inf])


def test_standard_errors_allow_for_blocks():
    values = np.random.default_rng(0).normal(size=50)
    expected = values.std(ddof=1) / 50**0.5
    assert standard_error(values, np.arange(50)) == pytest.approx(expected)
    assert standard_error(values.repeat(4), np.arange(50).repeat(4)) == pytest.approx(expected)


def test_dynamics_that_are_no_distribution_are_caught():
    from hyperbench.fitting.run import fit_method

    class Wrong(Method):
        def fit(self, records, context):
            return Estimate(Rates(np.full((2, 2), np.nan)))

    with pytest.raises(ValueError, match="not a distribution"):
        fit_method("wrong", Wrong(), snapshots("10"), 0)


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("hyperhmm", {"bootstrap": 3}),
        ("hypertraps", {"max_iterations": 20}),
        ("hyperhmm-chain", {}),
        ("oncotree", {}),
        (None, {"bootstrap": 2}),
    ],
)
def test_a_saved_fit_comes_back_whole(method, settings, tmp_path):
    fit = hyperbench.fit(INPUTS / "awkward-names.csv", method, **settings)
    fit.save(tmp_path / "fit")
    again = hyperbench.load(tmp_path / "fit")
    assert again.summary == fit.summary and again.records.digest == fit.records.digest
    assert hyperbench.predict(again, "100") == hyperbench.predict(fit, "100")
    for table in (tables.ordering, tables.transitions, tables.histories, tables.trace):
        pd.testing.assert_frame_equal(table(again), table(fit))
    assert all(each.dtype != object for each in np.load(tmp_path / "fit", allow_pickle=False).values())


ONSETS = hyperbench.Series(
    tuple("ABC"), [[0, 1, 0], [1, 1, 0], [1, 0, 0], [0, 0, 1], [1, 0, 1], [1, 1, 1]], [0, 0, 1, 2, 2, 2]
).take(np.arange(12) % 3)
FINAL_STATES = np.tile([[1, 1, 0], [1, 0, 0], [1, 1, 1]], (4, 1))
ORDERED = hyperbench.PartialOrders(tuple("ABC"), FINAL_STATES, ONSETS.observed_orders())


@pytest.mark.parametrize("records", [ONSETS, ORDERED], ids=["series", "partial orders"])
@pytest.mark.parametrize("method", ["mhn", "oncotree"])
def test_a_method_for_snapshots_fits_the_final_states_and_says_so(method, records, tmp_path):
    fit, plain = (
        hyperbench.fit(data, method, bootstrap=3, jobs=1)
        for data in (records, hyperbench.Snapshots(tuple("ABC"), FINAL_STATES))
    )
    assert fit.matrices["ordering"] == pytest.approx(plain.matrices["ordering"])
    assert fit.summary["log_likelihood"] == pytest.approx(plain.summary["log_likelihood"])
    assert fit.summary["final_states_only"] and "final_states_only" not in plain.summary
    assert "only each individual's final state" in " ".join(hyperbench.write_fit(fit, tmp_path, report=False))
    assert hyperbench.load(tmp_path).records.digest == records.digest
    assert sum(hyperbench.predict(fit, ["A"])["next"].values()) == pytest.approx(1)


class EqualRates(Method):
    kinds = ("partial orders",)

    def fit(self, records, context):
        return Estimate(Rates(np.zeros((3, 3))))


def test_histories_and_counts_keep_to_the_observed_orders(monkeypatch):
    """Four records each of B before A, of A alone, and of C before A before B. All paths are equally likely."""
    fit = hyperbench.fit(ORDERED, EqualRates())
    histories = tables.histories(fit).head(3)
    assert histories.history.tolist() == ["B → A", "A", "C → A → B"]
    assert histories.probability.tolist() == pytest.approx([1, 1, 1])
    for trait, n_records in {"A": 0, "B": 4, "C": 4}.items():
        prediction = hyperbench.predict(fit, [trait])
        assert (prediction["expected_records"], prediction["compatible_records"]) == pytest.approx((n_records,) * 2)
    monkeypatch.setattr("hyperbench.results.decoding.sums_exactly", lambda *_: False)
    too_wide = tables.histories(hyperbench.fit(ORDERED, EqualRates())).head(3)
    pd.testing.assert_frame_equal(too_wide, histories)


def test_a_file_of_format_1_opens():
    fit = hyperbench.load(ROOT / "tests/fitting/format-1.npz")
    assert fit.summary["format_version"] == 1 and fit.traits == tuple("ABC") and len(fit.replicates) == 3
    assert fit.dynamics.ordering().values == pytest.approx(
        ordering(hyperbench.fit(INPUTS / "tips.csv", "hyperhmm", tree=INPUTS / "tips.nwk"))
    )
    assert fit.records.tree.tip_names.tolist() == ["Homo sapiens", "Mus musculus", "007"]


def test_a_damaged_or_newer_file_is_refused(tmp_path, monkeypatch):
    fit, path = hyperbench.fit("single", "uniform"), tmp_path / "fit"
    fit.save(path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(Refusal, match="damaged"):
        hyperbench.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT_VERSION", 99)
        fit.save(path)
    with pytest.raises(Refusal, match="Upgrade"):
        hyperbench.load(path)


def test_predictions_say_how_much_data_is_behind_them():
    fit = hyperbench.fit(snapshots(*["1100"] * 30, *["1010"] * 10, *["1000"] * 40, "1111"), "hyperhmm", bootstrap=50)
    backed, guess = hyperbench.predict(fit, ["1"]), hyperbench.predict(fit, "0001")
    assert backed["next"] == pytest.approx({"2": 0.75, "3": 0.25, "4": 0}, abs=0.01)
    assert backed["expected_records"] == pytest.approx(40, abs=0.1) and backed["sd"]["2"] == pytest.approx(
        0.07, abs=0.02
    )
    assert (backed["path"][0], backed["path_probability"]) == ("2", pytest.approx(0.375, abs=0.01))
    assert guess["compatible_records"] == 0 and "not a finding" in guess["support"]
    assert [hyperbench.predict(fit, "1111")[key] for key in ("next", "path", "path_probability")] == [{}, [], 1]


def test_histories_and_unknown_values():
    fit = hyperbench.fit(snapshots(*["100", "110"] * 20, "111", "?10"), "hyperhmm")
    assert tables.histories(fit).history.tolist()[-4:] == ["1", "1 → 2", "1 → 2 → 3", "1 → 2"]
    assert tables.unknown_values(fit).probability.tolist() == pytest.approx([1], abs=0.01)
    series = hyperbench.fit(INPUTS / "series.csv", "hyperhmm", id="patient", time="visit")
    assert tables.histories(series).history.tolist() == ["A → B", "B → C → A"]


def test_plots_draw_on_the_given_axes():
    records = hyperbench.read(INPUTS / "awkward-names.csv").take(np.arange(160) % 8)
    fit = hyperbench.fit(records, "mhn", penalty=0.001)
    ages = Covariates(("$x_$",), ((),), np.arange(160.0)[:, None])
    nested = replace(records, states=np.arange(records.n_traits) < np.arange(160)[:, None] % 4)
    special = {
        "orders": hyperbench.fit(nested, "hyperhmm", bootstrap=4, jobs=1),
        "covariates": hyperbench.fit(replace(records, covariates=ages), draws=8, jobs=1),
        "disagreement": hyperbench.fit(records, "hypertraps", max_iterations=200, jobs=1),
        "start_spread": hyperbench.fit(records, "hyperhmm", starts=3, jobs=1),
    }
    for name in sorted(set(hyperbench.plot.__all__) - {"contrast"}):
        figure, ax = plt.subplots()
        assert getattr(hyperbench.plot, name)(special.get(name, fit), ax) is ax and ax.has_data()
        figure.canvas.draw()  # it would fail if $x_$ were taken for maths
        plt.close(figure)


@pytest.mark.parametrize("name", ["glioblastoma", "tuberculosis-genes", "aml", "c4"])
@pytest.mark.usefixtures("blank_figures")
def test_wide_and_gappy_data_get_a_report(name, public, tmp_path):
    hyperbench.write_fit(hyperbench.fit(public(name), "hyperhmm", max_iterations=30), tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert 0 < summary["transitions_flux_share"] <= 1
    assert pd.read_csv(tmp_path / "ordering.csv").groupby("step").probability.sum().to_numpy() == pytest.approx(1)


def test_a_method_that_refuses_names_one_that_can(public):
    with pytest.raises(Refusal, match=r"hyperhmm-smooth cannot fit mtdna.*states.*hypertraps"):
        hyperbench.fit(public("mtdna"), "hyperhmm-smooth")


def test_top_keeps_the_commonest_traits_of_a_real_dataset():
    whole, few = hyperbench.read("tcga-lung"), hyperbench.read("tcga-lung", top=3)
    assert set(few.traits) == {whole.traits[j] for j in np.argsort(-whole.states.sum(axis=0))[:3]}
    with pytest.raises(Refusal, match="--top is an option for reading a file"):
        hyperbench.read("logic", top=3)
