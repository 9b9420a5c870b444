import os
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import hyperbench
from hyperbench import Refusal
from hyperbench.plugins import registry
from support import lacking

SHAPES = {
    "ovarian": (87, 7, "snapshots"),
    "tuberculosis": (427, 10, "pairs"),
    "tuberculosis-genes": (264, 19, "pairs"),
    "klebsiella": (120, 22, "pairs"),
    "klebsiella-others": (119, 22, "snapshots"),
    "breast": (817, 10, "snapshots"),
    "colorectal": (570, 11, "snapshots"),
    "renal": (251, 12, "snapshots"),
    "glioblastoma": (261, 20, "snapshots"),
    "c4": (37, 16, "snapshots"),
    "aml": (465, 31, "pairs"),
    "mtdna": (924, 66, "pairs"),
    "mro": (55, 9, "pairs"),
    "tcga-lung": (172, 9, "snapshots"),
    "malaria": (2915, 39, "snapshots"),
    "cancer-cohort": (268, 12, "snapshots"),
}


@pytest.mark.parametrize("name", SHAPES)
def test_the_catalogue(name, public):
    records = public(name)
    assert (records.n_records, records.n_traits, records.kind) == SHAPES[name]
    assert records.citation and records.first_reversal() is None
    assert records.losses == (name in ("mtdna", "mro"))


@pytest.mark.parametrize(
    ("cohort", "shape", "role"),
    [
        ("Ov", (326, 192), "test"),
        ("GBM_coo", (594, 3), "test"),
        ("GBM_CNA", (563, 48), "test"),
        ("ACML", (64, 16), "design"),
    ],
)
def test_cancer_cohorts(cohort, shape, role, public):
    public("cancer-cohort")
    whole, few = (hyperbench.simulate("cancer-cohort", cohort=cohort, n_traits=n).records for n in (None, 12))
    assert whole.states.shape == shape
    assert few.states.sum(axis=0).tolist() == sorted(whole.states.sum(axis=0), reverse=True)[:12]
    assert registry.datasets.create("cancer-cohort", {"cohort": cohort}).role == role


def test_real_data_has_a_role_and_synthetic_data_none():
    roles = {name: registry.datasets.create(name, {}).role for name in (*SHAPES, "double")}
    assert roles == {**dict.fromkeys(SHAPES, "design"), "double": None}


def test_the_tuberculosis_tree_gives_the_authors_pairs(public):
    path = Path(os.environ.get("HYPERBENCH_DATA", "")) / "tb_drug.txt"
    if not path.exists():
        lacking("tb_drug.txt is not in HYPERBENCH_DATA")
    ours, theirs = (
        Counter(zip(r.bits(r.ancestors), r.bits(r.states), strict=True))
        for r in (public("tuberculosis"), hyperbench.read(path))
    )
    assert ours == theirs


def test_tcga_lung_keeps_the_commonest_genes():
    records = hyperbench.simulate("tcga-lung", n_traits=4).records
    assert dict(zip(records.traits, records.states.sum(axis=0), strict=True)) == {
        "KRAS": 55,
        "RAB25": 26,
        "BRAF": 18,
        "DAB2": 17,
    }


def test_the_papers_records():
    def words(name, **settings):
        records = hyperbench.simulate(name, **settings).records
        return sorted(records.bits(records.states))

    assert words("single") == ["10000", "11000", "11100", "11110"]
    assert words("double", n_traits=3, copies=2) == sorted(["100", "110", "001", "011"] * 2)
    logic = (
        "000000 100000 010000 001000 110000 101000 011000 110100 110110 110111 "
        "101100 101110 101111 111000 111001 111011 111111"
    )
    assert words("logic") == sorted(logic.split())


@pytest.mark.parametrize("kind", ["snapshots", "pairs", "series"])
@pytest.mark.parametrize("name", ["single", "double", "logic", "random-pairwise", "random-dag", "random-higher-order"])
def test_samples_come_from_the_truth(name, kind):
    (records, truth), again, other = (hyperbench.simulate(name, n_records=300, kind=kind, seed=s) for s in (1, 1, 2))
    assert (records.kind, records.n_records) == (kind, 300)
    assert records.digest == again.records.digest != other.records.digest
    assert np.isfinite(truth.log_likelihoods(records).values).all()


def test_snapshot_frequencies_are_the_truths_reach():
    records, truth = hyperbench.simulate("random-pairwise", n_traits=4, n_records=60_000)
    found = np.bincount(records.states @ (1 << np.arange(4)), minlength=16) / 20_000
    assert found[1:-1] == pytest.approx(truth.dense_flux().sum(axis=1)[1:-1], abs=0.02)


def test_noise_and_gaps_come_at_their_rates():
    clean, spoilt = (
        hyperbench.simulate("double", n_records=20_000, **s).records.states
        for s in ({}, {"noise": 0.1, "false_negative": 0.2, "missing": 0.3})
    )
    known = spoilt >= 0
    assert [
        1 - known.mean(),
        spoilt[known & (clean == 0)].mean(),
        1 - spoilt[known & (clean == 1)].mean(),
    ] == pytest.approx([0.3, 0.1, 0.2], abs=0.01)


def test_copies_and_n_records_exclude_each_other():
    with pytest.raises(Refusal, match="not both"):
        hyperbench.simulate("double", copies=2, n_records=5)
