"""`contrast`, as a user meets it."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import hyperbench
from two_groups import independent, many, swapped

pytestmark = pytest.mark.usefixtures("blank_figures")
TRAITS = ["A", "=B", "$C$", "D"]


def frame_of(records, names=("north", "south")):
    return pd.DataFrame(records.states, columns=TRAITS).assign(site=np.where(records.groups == "a", *names))


@pytest.fixture(scope="module")
def frame():
    """North and west have A at 4 times the rate of B, and south the reverse. Isle is too small, and west is small."""
    two, west = frame_of(independent(swapped(4), "step", False, 0)), frame_of(independent(swapped(4), "step", False, 1))
    return pd.concat([two, west[:25].assign(site="<west>"), west[:3].assign(site="isle")], ignore_index=True)


def test_the_command_names_the_pair_and_writes_it_all(frame, cli, tmp_path):
    frame.to_csv(tmp_path / "data.csv", index=False)
    outcome = cli("contrast", tmp_path / "data.csv", "--group", "site", "--out", out := tmp_path / "out", "--latex")
    assert outcome.status == 0, outcome.err
    assert re.search(r"site differ in .* \(p = 0.001", outcome.out) and "taken as independent" in outcome.out
    assert re.search("=B is gained more readily in south|A is gained less readily in south", outcome.out)
    assert re.search("left out, because they have fewer than 5 snapshots that show an order.*: isle", outcome.out)
    assert re.search("fewer than 30 snapshots that show an order.*: <west>", outcome.out)
    assert json.loads((out / "summary.json").read_text())["p_value"] == 0.001
    assert "<west>" not in (out / "report.html").read_text() and (out / "tables/differences.tex").exists()

    table = pd.read_csv(out / "contrast.csv")
    assert list(table)[:7] == ["group_a", "group_b", "before", "after", "difference", "lower", "upper"]
    rows = table.set_index(["group_a", "group_b", "before", "after"])
    assert len(rows) == 3 * 12 and rows.index.is_unique
    there, back = rows.loc["north", "south", "A", "'=B"], rows.loc["north", "south", "'=B", "A"]
    assert 0 < there.lower < 4 / 5 - 1 / 5 < there.upper and there.differs
    assert (back.lower, back.upper) == (-there.upper, -there.lower)
    assert not table.query("group_a == '<west>' and group_b == 'north'").differs.any()
    assert table.reason[(table.p_adjusted < 0.05) & ~table.differs].str.startswith("the test shows it, but").all()
    assert table.difference.to_numpy() == pytest.approx(table.precedence_a - table.precedence_b)

    north = hyperbench.load(out / "group-2")
    assert np.array_equal(north.records.states, frame[frame.site == "north"][TRAITS])
    assert north.precedence.values[0, 1] == pytest.approx(there.precedence_a)
    before = (out / "contrast.csv").read_bytes()
    assert cli("report", out, "--vector", "pdf").out == outcome.out
    assert (out / "figures/contrast.pdf").exists() and (out / "contrast.csv").read_bytes() == before
    assert "holds a contrast" in cli("fit", tmp_path / "data.csv", "--out", out).err


def test_progress_alone_is_said_to_be_no_difference():
    result = hyperbench.contrast(frame_of(independent([swapped(4)[0]] * 2, "step", True, 0), (0, 1)), group="site")
    said = " ".join(result.findings)
    assert result.p_value > 0.05 and not result.table.differs.any() and list(result.fits) == ["0", "1"]
    assert "no evidence" in said and "site 1 has progressed further than site 0" in said
    (lines,) = hyperbench.plot.contrast(result, Figure().add_subplot(), most=2).collections[:1]
    drawn = {(segment[0, 0], segment[1, 0]) for segment in lines.get_segments()}
    assert len(drawn) == 2 and drawn < set(zip(result.table.lower, result.table.upper, strict=True))


def test_groups_at_different_stages_cannot_be_told_apart():
    rows = [[1, 0, 0, 0, "early"], [0, 1, 0, 0, "early"], [1, 1, 1, 0, "late"], [1, 0, 1, 1, "late"]] * 20
    result = hyperbench.contrast(pd.DataFrame(rows, columns=[*TRAITS, "site"]), group="site")
    said = " ".join(result.findings)
    assert result.p_value == 1 and "cannot say" in said and "early and late" in said
    assert "Never seen in early: $C$, D." in said and "Always seen in late: A, $C$." in said


def test_a_trait_that_one_group_was_not_tested_for_is_no_difference():
    frame = frame_of(independent([swapped(4)[0]] * 2, "clock", False, 0))
    result = hyperbench.contrast(frame.assign(A=frame.A.where(frame.site == "north")), group="site", draws=20)
    said = " ".join(result.findings)
    assert result.p_value > 0.05 and "Never known in south" in said and "progressed" not in said


def _visits(counts):
    """From each group's numbers of patients with each course, such as "100 110"."""
    courses = [(site, course) for site in counts for course, n in counts[site].items() for _ in range(n)]
    rows = [
        (f"p{k}", day, site, *map(int, state))
        for k, (site, course) in enumerate(courses)
        for day, state in enumerate(course.split())
    ]
    return hyperbench.contrast(
        pd.DataFrame(rows, columns=["who", "day", "site", *"ABC"]), group="site", id="who", time="day", draws=20
    )


def test_a_commoner_trait_is_not_an_earlier_one():
    """B is far commoner in the south, and there wins its race with A. Yet whoever has both had A first."""
    north, south = {"100 110": 30, "100 101": 30, "000 010": 5}, {"100 110": 30, "100 101": 5, "000 010": 90}
    result = _visits({"north": north, "south": south})
    row, said = result.table.iloc[0], " ".join(result.findings)
    assert row.precedence_a > 0.5 > row.precedence_b and row.differs and min(row.order_a, row.order_b) > 0.95
    assert not result.table.order_differs.any() and "differ in order" not in said and "came before" not in said
    assert "B is gained more readily in south than in north" in said


def test_the_same_traits_in_another_order():
    result = _visits({"north": {"100 110": 36, "010 110": 4}, "south": {"100 110": 4, "010 110": 36}})
    assert result.findings[0].startswith("The groups of site differ in order (p = 0.001")
    assert "A came before B in 90% of those with both in north, and in 10% in south" in result.findings[1]
    assert "36 of 40 and in 4 of 40" in result.findings[1] and result.table.order_differs[0]


def test_orders_that_only_several_samples_show():
    """Both groups end with A and B, so their final states hold no race between the two."""
    firsts = {"north": [(1, 0)] * 27 + [(0, 1)] * 3, "south": [(1, 0)] * 3 + [(0, 1)] * 27}
    rows = [
        (f"{site}{k}", site, *state, 0)
        for site in firsts
        for k, first in enumerate(firsts[site])
        for state in (first, (1, 1))
    ]
    result = hyperbench.contrast(pd.DataFrame(rows, columns=["who", "site", *"ABC"]), group="site", id="who", draws=20)
    assert result.p_value == 0.001 and result.table.order_differs[0] and not result.readier
    assert "27 of 30 and in 3 of 30" in result.findings[1]


@pytest.mark.slow
def test_many_groups_borrow_and_the_odd_one_stands_out(tmp_path):
    (usual, other), out = swapped(4), tmp_path / "out"
    records = many([other] + [usual] * 23, [60] + [12] * 3 + [70] * 20, 0)
    frame = pd.DataFrame(records.states, columns=TRAITS).assign(site=records.groups)
    result = hyperbench.contrast(frame, out, group="site", draws=20)
    assert result.p_value == 0.001 and "Of the 24 groups, 1 stands out: g0." in result.findings
    groups, traits = pd.read_csv(out / "groups.csv"), pd.read_csv(out / "traits.csv").set_index(["group", "trait"])
    assert groups.group[groups.stands_out].tolist() == ["g0"] and groups.borrows[1:4].all() and not groups.borrows[0]
    assert traits.upper["g0", "A"] < 1 < traits.lower["g0", "'=B"]
    assert np.abs(np.log(traits.odds_ratio[4:])).mean() < 0.1  # unshrunk, it would be about 0.3
    assert traits.frequency["g1"].tolist() == pytest.approx(frame[frame.site == "g1"][TRAITS].mean().tolist())
    assert set(result.table.group_b) == {"all groups"} and len(result.table) == 24 * 12

    small, pooled = hyperbench.load(out / "group-2"), hyperbench.load(out / "all-groups")
    assert (
        small.precedence.values == pytest.approx(pooled.precedence.values, abs=0.08) and small.records.n_records == 12
    )
    assert "all the groups" in " ".join(small.findings)
    page = (out / "report.md").read_text()
    assert re.findall(r"!\[(\w+)\]", page)[:2] == ["traits", "map"] and "orderings" not in page
    assert hyperbench.rebuild(out) == result.findings


def test_two_lineages_alone_show_no_difference():
    frame = frame_of(independent(swapped(4), "step", False, 0))
    result = hyperbench.contrast(frame.assign(st=frame.site), group="site", cluster="st", draws=20)
    said = " ".join(result.findings)
    assert result.p_value > 0.2 and "so few clusters" in said and "taken as independent" not in said


@pytest.mark.parametrize("value", [0, 1])
def test_one_known_value_makes_no_difference_in_order_or_in_progress(value):
    frame = frame_of(independent(swapped(4), "step", False, 0))
    south = frame.index[frame.site == "south"]
    frame["D"] = frame.D.mask(frame.site == "south")
    frame.loc[south[0], "D"] = value
    result = hyperbench.contrast(frame, group="site", draws=20, jobs=1)
    said, with_d = " ".join(result.findings), result.table.query("before == 'D'")
    assert result.p_value < 0.05 and (with_d.lower < 0).all() and (with_d.upper > 0).all()
    assert f"Too rarely known in south: D (1 of {len(south):,} values known)." in said
    assert "seen in south" not in said and "progressed" not in said


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"draws": 0}, "at least 20 draws"),
        ({"group": [1, 2]}, "name of a column"),
        ({"toop": 3}, "toop"),
        ({"covariate": "D"}, "cannot allow for a --covariate"),
    ],
)
def test_bad_keywords_are_refused_and_nothing_is_written(frame, keywords, message, tmp_path):
    with pytest.raises(hyperbench.Refusal, match=message):
        hyperbench.contrast(frame, tmp_path / "out", **{"group": "site", **keywords})
    assert not (tmp_path / "out").exists()
