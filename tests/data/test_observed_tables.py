"""Tables that show an order: onset times, several samples of one individual, and allele fractions."""

import io
import itertools
import math

import numpy as np
import pandas as pd
import pytest

import hyperbench
from hyperbench import Refusal
from hyperbench.io.grouping import groups_of
from hyperbench.io.options import ReadOptions
from hyperbench.io.read import read_records
from hyperbench.io.write import to_files
from hyperbench.prediction.score import read_like
from support import ROOT

WIDE = "id,site,age,male,A,B,C\np,x,61,1,0,4,4\nq,y,50,0,9,1,\nr,x,72,0,,NA,\ns,y,44,1,?,3,2\n"
LONG = "id,event,day\np,A,0\np,B,4\np,C,4\np,B,7\nq,A,9\nq,B,1\nq,B,\nr,,\ns,A,?\ns,B,3\ns,C,2\n"
SAMPLES = "who,site,A,B,C,D\np,x,1,1,0,1\nq,y,1,0,0,0\np,,1,0,0,?\nr,x,?,1,1,?\nr,x,1,0,1,?\n"
FRACTIONS = "sample,gene,vaf,depth\ns,A,0.48,500\ns,B,0.2,500\ns,C,0.45,500\nt,A,0.2,500\nt,B,,\n"
BY_FRACTION = {"long": "sample,gene", "fraction": "vaf", "depth": "depth"}


@pytest.fixture
def path(tmp_path):
    def with_text(text):
        (tmp_path / "t.csv").write_text(text)
        return tmp_path / "t.csv"

    return with_text


def orders(records):
    labels = records.labels[records.last_rows]
    return sorted(f"{labels[i]}:{records.traits[a]}{records.traits[b]}" for i, a, b in records.observed_orders())


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (WIDE, {}),
        (WIDE, {"id": "id", "trait": ["A", "B", "C"]}),
        (LONG, {"long": "id,event,day"}),
        ("event,p,q,r,s\nA,0,9,,?\nB,4,1,,3\nC,4,,never,2\n", {"transpose": True}),
    ],
)
def test_onsets_are_series(text, options, path):
    records = hyperbench.read(path(text), format="onsets", **options)
    assert (records.traits, records.n_records) == (tuple("ABC"), 4)
    assert records.bits(records.states) == ["100", "111", "010", "110", "000", "?01", "?11"]
    assert records.times.tolist() == [0, 4, 1, 9, 0, 2, 3]
    assert orders(records) == ["p:AB", "p:AC", "q:BA", "s:CB"]


def test_onsets_in_a_frame_with_choices():
    frame = pd.read_csv(io.StringIO(WIDE.replace("?", "")))
    assert orders(hyperbench.read(frame, format="onsets", ignore="B")) == ["p:AC"]
    assert orders(hyperbench.read(frame, format="onsets", top=2)) == ["p:AB", "q:BA"]
    assert orders(hyperbench.read(frame, format="onsets", absent="0")) == ["q:BA", "s:CB"]
    lost = hyperbench.read(frame, format="onsets", losses=True)
    assert lost.bits(lost.states)[:2] == ["011", "000"]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("id,A,B,seen\np,25/06/2011,03/02/2011,04/01/2012\nq,,,04/01/2012\n", {}),
        ("id,e,on,seen\np,A,25Jun2011,4Jan2012\np,B,3Feb2011,4Jan2012\nq,,,4Jan2012\n", {"long": "id,e,on"}),
    ],
)
def test_dated_onsets_with_an_end_of_follow_up(text, options, path):
    records = hyperbench.read(path(text), format="onsets", time="seen", **options)
    assert records.bits(records.states) == ["01", "11", "11", "00"]
    assert (records.times - records.times[0]).tolist() == [0, 142, 335, 335]


def test_samples_of_one_individual(path):
    records = hyperbench.read(path(SAMPLES), id="who")
    assert (records.bits(records.states), orders(records)) == (["1101", "1000", "111?"], ["p:AB", "r:CB"])
    long = hyperbench.read(path("who,sample,gene\np,1,A\np,2,A\np,2,B\nq,1,B\n"), long="sample,gene", id="who")
    assert (long.bits(long.states), orders(long)) == (["11", "01"], ["p:AB"])


def test_fractions_follow_the_rule():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"sample": rng.integers(40, size=300), "gene": rng.choice(list("ABCDEF"), 300)})
    table = table.assign(vaf=rng.uniform(0, 0.6, 300), depth=rng.integers(50, 900, 300))
    expected = []
    for sample, rows in table.sort_values("vaf").groupby(["sample", "gene"]).tail(1).groupby("sample"):
        for a, b in itertools.permutations(rows.itertuples(), 2):
            z = (a.vaf - b.vaf) / math.sqrt(a.vaf * (1 - a.vaf) / a.depth + b.vaf * (1 - b.vaf) / b.depth)
            if z > 3 and 2 * (a.vaf + b.vaf) > 1 and 2 * a.vaf <= 1.1:
                expected.append(f"{sample}:{a.gene}{b.gene}")
    assert len(expected) > 30
    for vaf in (table.vaf, 100 * table.vaf, (100 * table.vaf).astype(str) + "%"):
        assert orders(hyperbench.read(table.assign(vaf=vaf), **BY_FRACTION)) == sorted(expected)


def test_fractions_with_choices_and_copy_numbers(path):
    assert orders(records := hyperbench.read(path(FRACTIONS), **BY_FRACTION)) == ["s:AB", "s:CB"]
    assert records.bits(records.states) == ["111", "110"] and "1 mutation with no fraction" in records.describe()
    assert orders(hyperbench.read(path(FRACTIONS), **BY_FRACTION, top=2)) == ["s:AB"]
    assert orders(hyperbench.read(path(FRACTIONS), **BY_FRACTION, ignore="A")) == ["s:CB"]
    text = "sample,gene,vaf,depth,copies\ns,A,0.95,500,1\ns,B,0.2,500,\n"
    assert orders(hyperbench.read(path(text), **BY_FRACTION)) == []
    assert orders(hyperbench.read(path(text), **BY_FRACTION, copy_number="copies")) == ["s:AB"]


def test_the_reads_of_a_maf(path):
    rows = [
        "Hugo_Symbol,Chromosome,Variant_Classification,Tumor_Sample_Barcode,t_ref_count,t_alt_count",
        "A,1,Missense_Mutation,s,260,240",
        "B,2,Missense_Mutation,s,400,100",
        "B,2,Silent,s,250,250",
        "C,X,Missense_Mutation,s,400,100",
    ]
    records = hyperbench.read(path("\n".join(rows)), fraction="reads")
    assert (records.traits, orders(records)) == (tuple("ABC"), ["s:AB"])


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        (WIDE.replace("9", "soon"), {"format": "onsets"}, "line 3, column A: 'soon'"),
        (WIDE.replace("q", "p"), {"format": "onsets", "id": "id"}, "p is there more than once"),
        ("id,A,end\np,5,3\n", {"format": "onsets", "time": "end"}, "A comes after end"),
        (LONG, {"format": "onsets", "long": "id,event"}, "RECORD,TRAIT,TIME"),
        (FRACTIONS, {"long": "sample,gene", "fraction": "vaf"}, "needs --depth"),
        (FRACTIONS, {"long": "sample,gene", "fraction": "reads"}, "t_alt_count"),
        (FRACTIONS, {"fraction": "vaf", "depth": "depth"}, "a row for each mutation"),
        (FRACTIONS.replace("0.45", "45"), BY_FRACTION, "line 4, column vaf: '45' is too large"),
        (FRACTIONS.replace("0.45,500", '0.45,"1,500"'), BY_FRACTION, "line 4, column depth: '1,500'"),
        (FRACTIONS.replace("0.45", "high"), BY_FRACTION, "line 4, column vaf: 'high'"),
    ],
)
def test_refusals(text, options, words, path):
    with pytest.raises(Refusal, match=words):
        hyperbench.read(path(text), **options)


def test_a_contrast_keeps_the_orders(path):
    records = read_records(path(SAMPLES), ReadOptions(id="who"), by="site")
    assert (records.kind, groups_of(records).tolist()) == ("partial orders", ["x", "y", "x"])
    onsets = read_records(path(WIDE), ReadOptions(format="onsets"), by="site")
    assert groups_of(onsets).tolist() == list("xyxy")


def test_new_rows_are_scored_with_their_orders(path):
    """Under a uniform guess, each set of two traits of three has 1/3, and each order of them half of that."""
    fit = hyperbench.fit(pd.DataFrame(np.eye(3), columns=list("ABC")), "uniform")
    assert orders(read_like(fit, path("who,C,B,A\np,0,0,1\np,0,1,1\nq,0,1,1\n"), ReadOptions(id="who"))) == ["p:AB"]
    onsets = path("id,A,B,C\np,1,2,\nq,5,5,\n")
    assert np.exp(hyperbench.score(fit, onsets, format="onsets").log_likelihood).tolist() == pytest.approx(
        [1 / 6, 1 / 3]
    )
    assert hyperbench.predict(fit, onsets, format="onsets").C.tolist() == [1, 1]


def test_partial_orders_are_not_written_without_their_orders(path, tmp_path):
    with pytest.raises(Refusal, match="partial orders"):
        to_files(hyperbench.read(path(SAMPLES), id="who"), tmp_path / "out.txt")


def test_the_examples():
    assert hyperbench.read(ROOT / "examples/onsets.csv", format="onsets").n_records == 12
    assert hyperbench.read(ROOT / "examples/samples.csv", id="patient").n_records == 6
