"""The group column, in every shape of table."""

import numpy as np
import pandas as pd
import pytest

from hyperbench import Refusal
from hyperbench.contrasts.groups import split
from hyperbench.io.grouping import groups_of
from hyperbench.io.options import ReadOptions
from hyperbench.io.read import read_records
from support import INPUTS, ROOT

STATES = [[1, 0], [0, 1], [1, 1]]


@pytest.fixture
def read(tmp_path):
    def read(text, column="site", metadata=None, **options):
        (tmp_path / "data.csv").write_text(text)
        if isinstance(metadata, str):
            (tmp_path / "about.csv").write_text(metadata)
            metadata = tmp_path / "about.csv"
        return read_records(tmp_path / "data.csv", ReadOptions(metadata=metadata, **options), by=column)

    return read


@pytest.mark.parametrize(
    ("cells", "groups"),
    [
        (("UK", " Peru ", "UK"), ["UK", "Peru", "UK"]),
        (("0", "1", "1"), ["0", "1", "1"]),
        (("1", "2", "10"), ["1", "2", "10"]),
        (("R", "", "NA"), ["R", "", ""]),
    ],
)
@pytest.mark.parametrize("options", [{}, {"ignore": "site"}, {"trait": "*"}, {"top": 2}])
def test_a_column_of_any_values_is_the_group_and_no_trait(read, cells, groups, options):
    records = read("id,A,Site,B\ns1,1,{},0\ns2,0,{},1\ns3,1,{},1\n".format(*cells), **options)
    assert (records.traits, records.states.tolist(), groups_of(records).tolist()) == (("A", "B"), STATES, groups)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("gene,s1,s2,s3\nsite,x,y,x\nA,1,0,1\nB,0,1,1\n", {"transpose": True}),
        ("gene,s1,s2,s3\nA,1,0,1\nB,0,1,1\nsite,x,y,x\n", {"transpose": True, "ignore": "site"}),
        ("id,gene,site\ns1,A,x\ns2,B,y\ns3,A,\ns3,B,x\n", {"long": "id,gene"}),
        ("Hugo_Symbol,Other,site,Tumor_Sample_Barcode\nA,.,x,s1\nB,.,y,s2\nA,.,x,s3\nB,.,x,s3\n", {}),
        ("strain,m__site,m__AGly_acquired,m__Bla_acquired\ns1,x,aac,-\ns2,y,-,tem\ns3,x,aac,tem\n", {}),
        ("id,A,B\ns1,1,0\ns0,?,?\ns2,0,1\ns3,1,1\n", {"metadata": "age,site,name\n3,x,s3\n1,z,s0\n2,y,s2\n1,x,s1\n"}),
        ("Gene,s1,s2,s3\nA,1,0,1\nB,0,1,1\n", {"metadata": '"site"\n"s2","y"\n"s1","x"\n"s3","x"\n'}),
        ("id,A,B\n1,1,0\n2,0,1\n3,1,1\n", {"metadata": pd.DataFrame({"site": list("xxy")}, index=[3, 1, 2])}),
    ],
)
def test_other_shapes_give_the_same(read, text, options):
    records = read(text, **options)
    assert (records.states.tolist(), groups_of(records).tolist()) == (STATES, ["x", "y", "x"])


def test_a_column_that_the_format_leaves_out_can_be_the_group(read):
    text = "Study ID,Sample ID,Patient ID,Altered,A,B\nx,s1,p1,1,V600E,no alteration\ny,s2,p2,1,no alteration,AMP\n"
    records = read(text, "Study ID")
    assert (records.traits, groups_of(records).tolist()) == (("A", "B"), ["x", "y"])


def test_any_visit_gives_a_series_its_group(read):
    text = "who,day,site,A,B\np,2,,1,1\nq,1,y,0,1\np,1,x,1,0\nr,1,,1,0\n"
    assert groups_of(read(text, id="who", time="day")).tolist() == ["x", "y", ""]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("id,city,A,B\ns1,x,1,0\n", {}, "needs one column named 'site'.*'city'.*--metadata"),
        ("gene,s1,s2\nA,1,0\nB,0,1\n", {"transpose": True}, "needs one row named 'site'"),
        ("who,day,site,A,B\np,1,x,1,0\np,2,y,1,1\n", {"id": "who", "time": "day"}, "p is in two groups, 'x' and 'y'"),
        ("id,gene,site\ns1,A,x\ns1,B,y\n", {"long": "id,gene"}, "s1 is in two groups"),
        ("site,day,A,B\np,1,1,0\np,2,1,1\n", {"id": "site", "time": "day"}, "cannot be the group and also"),
        ("id,A,B\ns1,1,0\ns2,0,1\n", {"metadata": "id,site\nt1,x\n"}, r"no column holds the names .*\(s1, s2\)"),
        ("id,A,B\ns1,1,0\ns2,0,1\n", {"metadata": "id,site\ns1,x\ns1,y\n"}, "about.csv: s1 is in two groups"),
        ("id,A,B\ns1,1,0\ns2,0,1\n", {"metadata": "id,city\ns1,x\n"}, "about.csv: --group needs one column"),
        ("id,A,B\ns1,1,0\ns2,0,1\n", {"metadata": "id,site\n"}, "no column holds the names"),
        ("10\n01\n11\n", {}, "has no columns"),
        ("site,A,B\nx,1,0\nx,0,1\n,1,0\n", {}, r"site has 1 group \(x\)"),
        ("site,A,B\n" + "x,1,0\ny,1,0\ny,1,1\n" * 5, {}, "fewer than two traits vary"),
        ("site,A\nx,1\ny,0\n", {}, "one trait"),
        ("site,A,B\n" + "x,1,0\n" * 9 + "y,1,0\n" * 3 + "y,1,1\n" * 9, {}, r"Too small: y \(3 of 12\)"),
        ("site,A,B\n" + "".join(f"{age}.5,1,0\n" for age in range(30)), {}, "30 values.*bin this one"),
        ("site,A,B\n" + "".join(f"g{k},1,0\n" * 5 for k in range(201)), {}, "201 groups, and the limit is 200"),
    ],
)
def test_refusals_name_the_cause(read, text, options, message):
    with pytest.raises(Refusal, match=message):
        split(read(text, **options), "site")


def test_too_many_traits_are_refused_with_advice():
    frame = pd.DataFrame(np.eye(10, 201, dtype=int)).add_prefix("t").assign(site=list("xy") * 5)
    with pytest.raises(Refusal, match=r"201 traits, and the limit for 2 groups is 200\. Keep some with --top"):
        split(read_records(frame, ReadOptions(), by="site"), "site")


def test_small_groups_and_blanks_are_set_aside(read):
    groups = split(read("site,A,B\n" + "g10,1,0\n" * 6 + "g2,1,0\n,0,1\n" * 2 + "g9,0,1\n" * 5), "site")
    assert [size[:3] for size in groups.sizes] == [("g9", 5, 5), ("g10", 6, 6)]
    assert ([size.name for size in groups.left_out], groups.n_ungrouped) == (["g2"], 2)
    assert groups.number.tolist() == [1] * 6 + [0] * 5 == groups.pooled.states[:, 0].tolist()


def test_tips_get_their_groups_by_name():
    frame = pd.read_csv(ROOT / "examples/tbprofiler.txt", sep="\t").sample(frac=1, random_state=0)
    regions = pd.read_csv(ROOT / "examples/regions.csv")
    options = ReadOptions(tree=ROOT / "examples/tbprofiler.nwk", root="midpoint", metadata=regions)
    groups = split(read_records(frame, options, by="region"), "region")
    for size, own in zip(groups.sizes, groups.records, strict=True):
        assert set(own.tree.tip_names) == set(regions["sample"][regions.region == size.name])
    assert len(groups.pooled.tree.tips) == len(frame)


def test_a_matrix_with_no_columns_for_groups_takes_them_from_metadata():
    names = read_records(path := INPUTS / "field/matrix.fasta", ReadOptions()).labels
    about = pd.DataFrame({"name": names[::-1], "site": names[::-1] + "!"})
    assert groups_of(read_records(path, ReadOptions(metadata=about), by="site")).tolist() == list(names + "!")


def test_row_numbers_do_not_win_a_join():
    data, about = INPUTS / "joins/indexed.csv", INPUTS / "joins/indexed-metadata.csv"
    expected = pd.read_csv(data).merge(pd.read_csv(about), on="patient", how="left").g.tolist()
    assert groups_of(read_records(data, ReadOptions(metadata=about), by="g")).tolist() == expected


@pytest.mark.parametrize(
    ("text", "metadata", "options"),
    [
        (",who,A,B\n0,p,1,0\n1,q,0,1\n2,r,1,1\n", ",who,site\n0,q,y\n1,s,z\n2,t,z\n", {}),
        ("no,who,A,B\n1,p,1,0\n2,q,0,1\n3,r,1,1\n", "no,who,site\n1,q,y\n2,p,\n3,r,\n", {}),
        ("mother,who,A,B\nq,p,1,0\nr,q,0,1\np,r,1,1\n", "name,site\nq,y\np,\nr,\n", {"id": "who"}),
    ],
)
def test_the_join_is_on_real_names(read, text, metadata, options):
    assert groups_of(read(text, metadata=metadata, **options)).tolist() == ["", "y", ""]


def test_a_join_that_is_not_certain_is_refused(read):
    with pytest.raises(Refusal, match=r"mother and who .* equally well.*--id"):
        read("mother,who,A,B\nq,p,1,0\np,q,0,1\n", metadata="name,site\np,x\nq,y\n")
    with pytest.raises(Refusal, match="no column holds the names"):
        read(",who,A,B\n0,p1,1,0\n1,p2,0,1\n", metadata=",who,site\n0,P-2,x\n1,P-1,y\n")


def test_spellings_of_one_name_are_one_group(read):
    cells = ["SOUTH", "south", "south", "Bogot\u00e1", "Bogota\u0301", "New  York", "new york", "-Inf"]
    groups = groups_of(read("site,A\n" + "".join(f"{cell},1\n" for cell in cells))).tolist()
    assert groups == ["south"] * 3 + ["Bogot\u00e1"] * 2 + ["New  York"] * 2 + [""]


def test_ages_are_cut_and_not_taken_as_groups(read):
    ages = ["-Inf", *range(50, 62)] * 5
    text = "age,A,B\n" + "".join(f"{age},{i % 2},{1 - i % 2}\n" for i, age in enumerate(ages))
    with pytest.raises(Refusal, match=r"12 values, which are numbers.*--threshold 'age>VALUE'"):
        split(read(text, "age"), "age")
    groups = split(read(text, "age", threshold="age>54"), "age")
    assert ([size[:2] for size in groups.sizes], groups.n_ungrouped) == ([("age<=54", 25), ("age>54", 35)], 5)


def test_sequence_types_are_groups(read):
    types = [11, 14, 15, 17, 37, 45, 101, 147, 231, 258, 307, 512]
    assert len(split(read("site,A,B\n" + "".join(f"{st},1,0\n{st},0,1\n" * 3 for st in types)), "site").sizes) == 12


def test_groups_may_be_counted_off_but_children_are_of_an_age(read):
    rows = "".join(f"{k},1,0\n{k},0,1\n" * 3 for k in range(1, 17))
    assert len(split(read("village,A,B\n" + rows, "village"), "village").sizes) == 16
    with pytest.raises(Refusal, match="numbers such as ages"):
        split(read("child_age,A,B\n" + rows, "child_age"), "child_age")


def test_a_clone_counts_once_in_each_group_that_it_is_in(read):
    rows = "x,big,1,0\n" * 40 + "y,big,1,0\n" * 10 + "".join(f"{'xy'[k % 2]},c{k},0,1\n" for k in range(12))
    groups = split(read("site,st,A,B\n" + rows, cluster="st"), "site")
    assert [(size.n_informative, size.n_clusters) for size in groups.sizes] == [(46, 7), (16, 7)]
    assert [size.n_effective for size in groups.sizes] == pytest.approx([7, 7])
