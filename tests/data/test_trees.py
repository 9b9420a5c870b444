import numpy as np
import pandas as pd
import pytest

import hyperbench
from hyperbench import Refusal
from hyperbench.data.resampling import folds
from support import ordering

pytestmark = pytest.mark.usefixtures("blank_figures")
TIPS = pd.DataFrame({"batch": list("ppqq"), "taxon": ["a 1", "b", "c", "d"], "A": [1, 1, 1, 0], "B": [1, 0, 0, 1]})
EXPECTED = [("00", "01"), ("00", "10"), ("00", "10"), ("10", "11")]


@pytest.fixture
def read(tmp_path):
    def on_tree(text, table=TIPS):
        (tmp_path / "tree").write_text(text)
        return hyperbench.read(table, tree=tmp_path / "tree")

    return on_tree


def pairs(records):
    return sorted(zip(records.bits(records.ancestors), records.bits(records.states), strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "((a_1,b),(c,d));",
        "\ufeff[&U] (('a 1':1e-3,b[&rate=2]:0.1)100/98:1,\r\n((c),d,e)c)\r\n",
        "#NEXUS\nbegin trees;\ntranslate 1 a_1, 2 b, 3 c, 4 d;\ntree t = [&U] ((1,2),(3,4));\nend;\n",
        "#NEXUS\nbegin taxa; taxlabels 'a 1' b c d; end;\nbegin trees; tree * t = ((1,2),(3,d)); end;",
        "#NEXUS\nbegin trees;\ntree t [&lnP=-1.5] = [&R] ((A_1[&x={1,2}],B),(C,D));\nend;",
        "((A_1,B),(c,D));",
    ],
)
def test_the_same_tree_however_written(text, read):
    assert pairs(read(text)) == EXPECTED


def test_an_unknown_tip_value_is_ignored_for_its_ancestors(read):
    table = pd.DataFrame({"taxon": list("abcd"), "A": [1, None, 0, 0], "B": [0, 1, None, None], "C": [0, 0, 1, 0]})
    assert pairs(read("((a,b),(c,d));", table)) == [("000", "0?1"), ("000", "100"), ("100", "?10")]


@pytest.mark.parametrize(
    ("text", "words"),
    [("((a,b),(c", "not a Newick"), ("(x,y);", "no column holds"), ("(b,b,c);", "b is there 2 times"), ("", "tree")],
)
def test_bad_trees(text, words, read):
    with pytest.raises(Refusal, match=words):
        read(text)


def test_several_trees_are_fitted_one_by_one(read, tmp_path):
    texts = ["((a_1,b),(c,d));", "((a_1,d),(b,c));"]
    alone = [ordering(hyperbench.fit(read(text), "hyperhmm")) for text in texts]
    fit = hyperbench.fit(read("\n".join(texts)), "hyperhmm")
    assert ordering(fit) == pytest.approx(np.mean(alone, axis=0))
    assert fit.matrices["tree_spread"] == pytest.approx(np.std(alone, axis=0, ddof=1))
    assert fit.summary["max_tree_spread"] > 0.05
    assert "mean over 2 trees" in " ".join(hyperbench.write_fit(fit, tmp_path / "out"))
    assert len(hyperbench.load(tmp_path / "out").records.other_trees) == 1


@pytest.mark.slow
def test_a_ladder_of_100_000_tips(read):
    n = 100_000
    table = pd.DataFrame({"taxon": [f"t{i}" for i in range(n)], "A": np.arange(n) < 1000, "B": np.arange(n) < 10})
    assert pairs(read("(" * (n - 1) + "t0" + "".join(f",t{i})" for i in range(1, n)) + ";", table)) == [
        ("00", "10"),
        ("10", "11"),
    ]


def test_folds_keep_clades_whole(read):
    table = pd.DataFrame(
        {"taxon": [f"t{i}" for i in range(256)], "A": np.arange(256) % 2, "B": np.arange(256) % 4 == 0}
    )
    nodes = list(table.taxon)
    while len(nodes) > 1:
        nodes = [f"({a},{b})" for a, b in zip(nodes[::2], nodes[1::2], strict=True)]
    records = read(nodes[0] + ";", table)
    by_clade = pd.Series(folds(records, 5, 0)).groupby([int(label[1:]) // 8 for label in records.labels])
    assert (by_clade.nunique() == 1).all() and by_clade.first().nunique() == 5


def test_tips_that_differ_only_in_case(read):
    table = TIPS.assign(taxon=["a", "A", "b", "B"])
    assert pairs(read("#NEXUS\nbegin trees; tree t = ((a,A),(b,B)); end;", table)) == EXPECTED


@pytest.mark.parametrize(
    ("text", "doubtful"),
    [("((a_1,b),(c,d));", False), ("[&U] ((a_1,b),(c,d));", True), ("(a_1,b,(c,d));", True), ("[&R] (b,c,d);", False)],
)
def test_an_unrooted_tree_says_so(text, doubtful, read):
    assert ("root may be arbitrary" in read(text).describe()) == doubtful


def distances(tree):
    """Between the tips, by name, and from each to the root."""
    paths = {}
    for name, node in zip(tree.tip_names, tree.tips, strict=True):
        paths[name] = set()
        while node > 0:
            paths[name].add(node)
            node = tree.parents[node]
    names = sorted(paths)
    between = [[tree.lengths[list(paths[a] ^ paths[b])].sum() for b in names] for a in names]
    return np.array(between), np.array([tree.lengths[list(paths[name])].sum() for name in names])


@pytest.mark.parametrize("seed", range(12))
def test_rooting_keeps_every_distance(seed, tmp_path):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"taxon": [f"t{i}" for i in range(9)], "A": np.arange(9) % 2})
    nodes = list(table.taxon)
    while len(nodes) > 1:
        rng.shuffle(nodes)
        n = rng.integers(1, 4)
        nodes = ["(" + ",".join(f"{node}:{rng.integers(4)}" for node in nodes[:n]) + ")", *nodes[n:]]
    (tmp_path / "tree").write_text(f"({nodes[0]}:2);")
    written, middle, outgroup = (
        hyperbench.read(table, tree=tmp_path / "tree", root=root).tree for root in (None, "midpoint", "t3")
    )
    between = distances(written)[0]
    assert distances(middle)[0] == pytest.approx(between) and distances(outgroup)[0] == pytest.approx(between)
    assert distances(middle)[1].max() == pytest.approx(between.max() / 2)
    assert outgroup.parents[outgroup.tips[outgroup.tip_names == "t3"]] == 0 and (outgroup.parents == 0).sum() == 2


def test_rooting_on_an_outgroup_with_no_row(tmp_path):
    (tmp_path / "tree").write_text("(a_1,b,(out,(c,d)));")
    assert pairs(hyperbench.read(TIPS, tree=tmp_path / "tree", root="out")) == EXPECTED
    for root, words in (("midpoint", "needs a length"), ("outt", "nearest valid one is 'out'")):
        with pytest.raises(Refusal, match=words):
            hyperbench.read(TIPS, tree=tmp_path / "tree", root=root)


def test_an_outgroup_with_no_row_takes_its_stem_with_it(read):
    ingroup = "((a_1:1,b:2):3,(c:4,d:5):6)"
    alone, pruned = (read(text) for text in (f"{ingroup};", f"(far:70,(({ingroup}:20,near:1):9,other:2):1);"))
    assert pruned.digest == alone.digest and pruned.tree.lengths.tolist() == [0, 3, 1, 2, 6, 4, 5]
    assert read("((a_1:1,b:2):3,out:4);", TIPS[:1]).tree.lengths.tolist() == [0, 1]


def test_no_tree_keeps_the_folder_of_its_table(read, tmp_path):
    TIPS.to_csv(tmp_path / "tips.csv", index=False)
    header, _ = read("((a_1,b),(c,d));\n((a_1,d),(b,c));", tmp_path / "tips.csv").dump()
    assert [header["source"], header["other_trees"][0]["source"]] == ["tips.csv", "tips.csv"]
