import re

import numpy as np
import pandas as pd
import pytest

import hyperbench
from hyperbench import Refusal
from support import INPUTS

TRAINING = pd.DataFrame({"A": [1] * 3 + [0], "B": [0] * 3 + [1]})
NEW = pd.DataFrame({"id": ["=x", "y", "z"], "B": [1, 0, 1], "other": [0, 1, 1], "A": [0, 1, 1]})
EXPECTED = np.log([0.25, 0.75, 1])


def test_traits_are_matched_by_name_and_records_keep_their_order():
    fit = hyperbench.fit(TRAINING, "hyperhmm-chain")
    found = hyperbench.score(fit, NEW)
    assert found.record.tolist() == ["=x", "y", "z"] and found.log_likelihood.tolist() == pytest.approx(
        EXPECTED, abs=1e-3
    )
    assert hyperbench.score(fit, ["01", "10", "11"]).record.tolist() == [1, 2, 3]
    with pytest.raises(Refusal, match="no trait 'A'"):
        hyperbench.score(fit, NEW.rename(columns={"A": "a1"}))


def test_new_records_are_read_with_the_fits_losses():
    found = hyperbench.score(hyperbench.fit(1 - TRAINING, "hyperhmm-chain", losses=True), 1 - NEW[["A", "B"]])
    assert found.log_likelihood.tolist() == pytest.approx(EXPECTED, abs=1e-3)


def test_the_defaults_scores_sum_to_one_for_each_number_of_traits():
    states = np.arange(16)[:, None] >> np.arange(4) & 1
    fit = hyperbench.fit(hyperbench.simulate("random-pairwise", n_traits=4, n_records=50).records, draws=0)
    assert np.bincount(states.sum(axis=1), np.exp(hyperbench.score(fit, states).log_likelihood)) == pytest.approx(
        np.ones(5)
    )


def test_the_command_writes_scores_and_replaces_nothing_else(cli, tmp_path):
    hyperbench.fit(TRAINING, "hyperhmm-chain").save(tmp_path / "fit.npz")
    NEW.to_csv(new := tmp_path / "new.csv", index=False)
    for _ in range(2):
        outcome = cli("score", tmp_path, new, "--out", tmp_path / "scores.csv")
        assert outcome.status == 0 and "below a uniform guess" in outcome.out and "other" in outcome.err
    assert (tmp_path / "scores.csv").read_text().startswith("record,log_likelihood\n'=x,-1.38")
    assert cli("score", tmp_path, new, "--out", new).status == 2 and new.read_text().startswith("id,B")
    for _ in range(2):
        assert cli("score", tmp_path, new, "--out", tmp_path / "scores.tsv").status == 0
    assert (tmp_path / "scores.tsv").read_text().startswith("record\tlog_likelihood\n")


@pytest.mark.parametrize("name", ["out.xlsx", "out.csv.gz", "out.csv.xz", "out.zip"])
def test_no_command_writes_plain_text_under_another_formats_name(name, cli, tmp_path):
    hyperbench.fit(TRAINING, "hyperhmm-chain").save(tmp_path / "fit.npz")
    NEW.to_csv(new := tmp_path / "new.csv", index=False)
    for command in (("score", tmp_path, new), ("predict", tmp_path, "--table", new), ("simulate", "double")):
        outcome = cli(*command, "--out", tmp_path / name)
        assert outcome.status == 2 and "name of a .csv" in outcome.err and not (tmp_path / name).exists()


def test_records_are_numbered_by_the_files_rows(cli, tmp_path):
    fit = hyperbench.fit(path := INPUTS / "fits/unknown-row.csv", "uniform")
    scores = hyperbench.score(fit, path)
    assert scores.record.tolist() == hyperbench.predict(fit, path).record.tolist() == [1, 2, 3, 4]
    assert scores.log_likelihood.tolist() == pytest.approx(np.log([1 / 4, np.nan, 1 / 4, 1 / 6]), nan_ok=True)
    fit.save(tmp_path / "fit.npz")
    assert "of 3 records: -1.521 nats" in cli("score", tmp_path, path).out


@pytest.mark.parametrize("text", ["Title\n\nA,B\n1,0\n,\n\n0,1\n", "10\n\n\n01\n"])
def test_blank_rows_keep_their_numbers(text, tmp_path):
    fit = hyperbench.fit(TRAINING, "uniform")
    (path := tmp_path / "new.csv").write_text(text)
    assert hyperbench.score(fit, path).record.tolist() == hyperbench.predict(fit, path).record.tolist() == [1, 4]


def test_a_score_is_compared_with_independent_traits(cli, tmp_path):
    """Three quarters of the fit's records start with A, so that is its chance when each trait has one rate."""
    (fit := hyperbench.fit(TRAINING, "uniform")).save(tmp_path / "fit.npz")
    (path := tmp_path / "new.csv").write_text("A,B\n1,0\n1,0\n")
    attrs = hyperbench.score(fit, path).attrs
    assert [attrs["uniform_guess"], attrs["independent_traits"]] == pytest.approx(np.log([0.5, 0.75]), abs=0.01)
    assert re.search(r"0\.(39|40)\d ± 0.000 below `independent`", cli("score", tmp_path, path).out)


def test_a_fits_warning_is_repeated_once_wherever_it_is_used(cli, tmp_path, caplog):
    fit = hyperbench.fit(TRAINING, "pairwise", max_iterations=1, draws=0)
    fit.save(tmp_path / "fit.npz")
    NEW.to_csv(new := tmp_path / "new.csv", index=False)
    for use in (hyperbench.score, hyperbench.predict, lambda fit, _: hyperbench.predict(fit, "10")):
        caplog.clear()
        use(fit, NEW)
        assert caplog.text.count("did not converge") == 1
    for command in (("score", tmp_path, new), ("predict", tmp_path, "--table", new), ("predict", tmp_path, "10")):
        assert cli(*command).err.count("did not converge") == 1
    caplog.clear()
    hyperbench.score(hyperbench.fit(TRAINING, "pairwise", draws=0), NEW)
    assert "converge" not in caplog.text
