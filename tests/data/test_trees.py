import numpy as np
import pandas as pd
import pytest

import hyperbench
from hyperbench import Refusal
from hyperbench.data.resampling import folds
from support import ordering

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
