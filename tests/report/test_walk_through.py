"""The manual's reading of a real result is still that of the fit."""

import re

import pytest

import hyperbench
from support import ROOT


def test_the_walk_through_quotes_the_fit(public):
    public("aml-trees")
    records = hyperbench.read("aml-trees", top=8)
    seen, blind = (
        hyperbench.tables.orders(hyperbench.fit(data)).set_index(["before", "after"])
        for data in (records, records.without_order())
    )
    rows = re.findall(r"^\| (\w+) before (\w+) \|(.*)", (ROOT / "docs/walk-through.md").read_text(), re.M)
    assert len(rows) == 3
    for before, after, cells in rows:
        fitted = seen.loc[(before, after), ["n_both", "n_before", "n_after", "probability", "lower", "upper"]]
        assert list(map(float, re.findall(r"[\d.]+", cells))) == pytest.approx(fitted.tolist(), abs=0.03)
    after_dnmt3a = {("DNMT3A", gene) for gene in ("NPM1", "NRAS", "FLT3")}
    assert {*seen.index[seen.supported]} == {*after_dnmt3a, ("TET2", "NPM1"), ("IDH2", "SRSF2")}
    assert not blind.supported.any() and 0.3 < blind.probability["DNMT3A", "NPM1"] < 0.5
