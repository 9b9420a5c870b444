"""--metadata, --cluster and --covariate."""

import numpy as np
import pandas as pd
import pytest

import hyperbench
from hyperbench.data.records import load_records
from hyperbench.errors import Refusal
from hyperbench.io.options import NewRows, ReadOptions
from hyperbench.io.read import read_records

NAN = np.nan
TABLE = "name,ST,age,sex,A,B\na,ST1,40,F,1,0\nb,st1,.5,M,1,1\nc,ST2,NA,f,0,1\nd,,61,,0,0\ne,-,7,F,1,0\n"
KLEBORATE = (
    "strain\tST\tAGly_acquired\tSul_acquired\n"
    "a\tST258\tstrA\t-\nb\tST258-1LV\t-\tsul2\nc\t0\tstrA\tsul2\nd\t0\t-\t-\ne\tST11\tstrA\t-\n"
)
MAF = "Hugo_Symbol\tTumor_Sample_Barcode\nTP53\ts1\nKRAS\ts2\nTP53\ts2\nKRAS\ts3\n"
CLINICAL = (
    "#Patient Identifier\tSample Identifier\tAge\tDay\n#STRING\tSTRING\tNUMBER\tNUMBER\n"
    "PATIENT_ID\tSAMPLE_ID\tAGE\tDAY\n"
    "p2\ts3\t[Not Available]\t0\np1\ts2\t50\t30\np1\ts1\t50\t0\np3\ts4\t70\t0\n"
)


@pytest.fixture
def read(tmp_path):
    def read(text, metadata=None, **options):
        (tmp_path / "data.txt").write_text(text)
        if isinstance(metadata, str):
            (tmp_path / "about.txt").write_text(metadata)
            metadata = tmp_path / "about.txt"
        return hyperbench.read(tmp_path / "data.txt", metadata=metadata, **options)

    return read


def relatives(records):
    """The rows of each cluster."""
    return sorted(np.flatnonzero(records.clusters == number).tolist() for number in set(records.clusters))


def test_clusters_and_covariates_are_no_traits(read):
    records = read(TABLE, cluster="ST", covariate=["age", "sex"])
    assert records.traits == ("A", "B") and relatives(records) == [[0, 1], [2], [3], [4]]
    assert (records.covariates.names, records.covariates.levels) == (("age", "sex"), ((), ("F", "M")))
    np.testing.assert_array_equal(records.covariates.values, [[40, 0], [0.5, 1], [NAN, 0], [61, NAN], [7, 0]])
    assert "in 4 clusters, of which 2 are records with no ST" in records.describe()
    assert "age (a number; missing in 1), sex (categories: F, M; missing in 1)" in records.describe()


def test_they_are_stored_and_hashed(read):
    records = read(TABLE, cluster="ST", covariate=["age", "sex"])
    again = load_records(*records.dump())
    assert again.digest == records.digest and again.covariates.levels == ((), ("F", "M"))
    others = [read(TABLE, trait=["A", "B"], **given).digest for given in ({}, {"cluster": "ST"}, {"covariate": "age"})]
    assert len({records.digest, *others}) == 4


@pytest.mark.parametrize("layout", ["metadata", "frame", "long", "transposed"])
def test_every_layout_gives_the_same(read, tmp_path, layout):
    expected, options = read(TABLE, cluster="ST", covariate=["age", "sex"]), {}
    table = pd.read_csv(tmp_path / "data.txt", dtype=str, keep_default_na=False)
    if layout == "long":
        text = table.melt(["name", "ST", "age", "sex"]).to_csv(index=False)
        options = {"long": "name,variable,value"}
    elif layout == "transposed":
        text, options = table.set_index("name").T.to_csv(), {"transpose": True}
    else:
        about = table.drop(columns=["A", "B"])[::-1].reset_index(drop=True)
        text, options = table[["name", "A", "B"]].to_csv(), {"metadata": about if layout == "frame" else about.to_csv()}
    records = read(text, cluster="ST", covariate=["age", "sex"], **options)
    assert records.states.tolist() == expected.states.tolist() and relatives(records) == relatives(expected)
    np.testing.assert_array_equal(records.covariates.values, expected.covariates.values)


def test_a_format_uses_its_own_clusters_unasked(read, tmp_path):
    records = read(KLEBORATE)
    assert relatives(records) == [[0, 1], [2], [3], [4]] and "--cluster none" in records.describe()
    assert read(KLEBORATE, cluster="none").clusters is None
    (tree := tmp_path / "tree.nwk").write_text("((a:1,b:1):1,(c:1,(d:1,e:1):1):1);")
    assert read(KLEBORATE, tree=tree).clusters is None
    assert read_records(tmp_path / "data.txt", ReadOptions(), by="ST").clusters is None


def test_a_maf_takes_its_patients_and_covariates_from_the_clinical_table(read):
    records = read(MAF, CLINICAL, covariate="age")
    assert records.labels.tolist() == ["s1", "s2", "s3"] and relatives(records) == [[0, 1], [2]]
    np.testing.assert_array_equal(records.covariates.values[:, 0], [50, 50, NAN])


def test_the_metadata_may_say_whose_visit_a_sample_is(read):
    series = read(MAF, CLINICAL, id="PATIENT_ID", time="DAY", covariate="AGE")
    assert (series.individuals.tolist(), series.times.tolist(), series.clusters) == ([0, 0, 1], [0, 30, 0], None)
    samples = read(MAF, CLINICAL, id="PATIENT_ID")
    assert [[samples.traits[j] for j in row[1:]] for row in samples.observed_orders()] == [["TP53", "KRAS"]]


def test_an_individual_has_the_value_that_any_of_its_visits_gives(read):
    text = "id,t,family,age,A,B\np,1,,,0,0\np,2,f,30,1,0\nq,1,f,,0,1\nr,1,,50,0,0\nr,2,,50,1,1\n"
    series = read(text, id="id", time="t", cluster="family", covariate="age")
    assert relatives(series) == [[0, 1, 2], [3, 4]] and series.blocks().tolist() == [0, 0, 1]
    np.testing.assert_array_equal(series.without_order().covariates.values[:, 0], [30, NAN, 50])


def test_codes_and_thresholds(read):
    text = "stage,age,A,B\n2,-999,1,2\n1,70,0,1\n3,20,1,0\n"
    values = read(text, covariate=["stage", "age"], missing=["2", "-999"]).covariates.values
    np.testing.assert_array_equal(values, [[2, NAN], [1, 70], [3, 20]])
    cut = read(text, covariate="age", threshold="age>60", missing=["2", "-999"], ignore="stage").covariates
    assert cut.levels == (("age<=60", "age>60"),)
    np.testing.assert_array_equal(cut.values[:, 0], [NAN, 1, 0])


def test_numbers_and_categories_as_people_write_them(read):
    covariates = read("stage;kg;A\n1;70,5;1\n2;1,250;0\n3a;#DIV/0!;1\n", covariate=["stage", "kg"]).covariates
    assert covariates.levels == (("1", "2", "3a"), ())
    np.testing.assert_array_equal(covariates.values[:, 1], [70.5, 1.25, NAN])


def test_new_rows_keep_a_fits_categories():
    rows = pd.DataFrame({"stage": [2, 1, 2], "A": [1, 0, 1]})
    assert read_records(rows, NewRows(covariate="stage", categories=["stage"])).covariates.levels == (("2", "1"),)


AGES = "age,A,B\n" + "".join(f"{age},1,0\n" for age in [*range(20, 40), ">89"])
NAMES = "site,A,B\n" + "".join(f"s{i},1,0\n" for i in range(51))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (TABLE, {"cluster": "SQ"}, "--cluster needs one column named 'SQ'.*--metadata"),
        (MAF, {"metadata": CLINICAL, "covariate": "ages"}, "about.txt: --covariate needs one column named 'ages'.*AGE"),
        (MAF, {"metadata": "who,age\nx,1\n", "covariate": "age"}, "no column holds the names of the records"),
        (MAF, {"metadata": 3}, "a path or a DataFrame"),
        (AGES, {"covariate": "age"}, "'>89' is no number.*--missing '>89'"),
        ("kg,A\n70.5,1\n80,0\nabout 60,1\n", {"covariate": "kg"}, "'about 60' is no number"),
        ("cd4\tA\n980\t1\n1,250\t0\n", {"covariate": "cd4"}, "'1,250' may have a separator of thousands"),
        ("cd4;A\n980,5;1\n1.250,5;0\n", {"covariate": "cd4"}, "'1.250,5' may have a separator of thousands"),
        (NAMES, {"covariate": "site"}, "51 categories.*the limit is 50"),
        ("id,t,age,A\np,1,30,0\np,2,31,1\n", {"id": "id", "time": "t", "covariate": "age"}, "p has two values of age"),
        (TABLE, {"cluster": "ST", "tree": "tree.nwk"}, "--cluster is for relatives with no tree"),
        (TABLE, {"covariate": "age", "tree": "tree.nwk"}, "a tip's value does not say what its ancestors' were"),
        ("0110\n0100\n", {"cluster": "ST"}, "--cluster needs a table"),
    ],
)
def test_refusals(read, text, options, message):
    with pytest.raises(Refusal, match=message):
        read(text, **options)
