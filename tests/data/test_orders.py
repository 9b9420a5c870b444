"""Records that show an order."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hyperbench import Refusal
from hyperbench.data.orders import CloneTrees, count_orders
from hyperbench.data.records import PartialOrders, Series, Snapshots, load_records
from hyperbench.data.resampling import folds
from support import bits, of_clone_trees


def trees(*individuals):
    """Each individual is a list of trees, and each tree a list of (parent within the tree, traits gained)."""
    rows = []
    for owner, alternatives in enumerate(individuals):
        for number, tree in enumerate(alternatives):
            first = len(rows)
            rows += [
                (-1 if up < 0 else first + up, [t in gained for t in "ABCD"], owner, number) for up, gained in tree
            ]
    return of_clone_trees("ABCD", CloneTrees(*zip(*rows, strict=True)), len(individuals))


def shown(records, record=0):
    return {records.traits[a] + records.traits[b] for owner, a, b in records.observed_orders() if owner == record}


CHAIN, FORK = [(-1, "A"), (0, "B"), (1, "C")], [(-1, "A"), (0, "B"), (0, "C")]


@pytest.mark.parametrize(
    ("alternatives", "expected"),
    [
        ([CHAIN], {"AB", "AC", "BC"}),
        ([FORK], {"AB", "AC"}),
        ([[(-1, "A"), (-1, "B")]], set()),
        ([[(-1, "AB"), (0, ""), (1, "CD")]], {"AC", "AD", "BC", "BD"}),
        ([CHAIN, FORK], {"AB", "AC"}),
        ([[(-1, "D"), (0, "A"), (1, "B"), (0, "B"), (3, "A")]], {"DA", "DB"}),
        ([[(-1, "A"), (0, "B"), (-1, "B"), (2, "C"), (-1, "C"), (4, "A")]], set()),
    ],
    ids=["chain", "sisters", "two founders", "ties", "two trees", "both orders", "a circle"],
)
def test_only_an_ancestor_comes_before_its_descendant(alternatives, expected):
    assert shown(trees(alternatives)) == expected


def test_individuals_are_taken_and_stored_whole():
    records = trees([CHAIN], [], [FORK, CHAIN], [[(-1, "D"), (0, "A")]])
    assert records.bits(records.states) == ["1110", "0000", "1110", "1001"]
    taken = records.take(np.array([3, 2, 1, 3]))
    assert taken.digest == trees([[(-1, "D"), (0, "A")]], [FORK, CHAIN], [], [[(-1, "D"), (0, "A")]]).digest
    assert load_records(*records.dump()).digest == records.digest != records.without_order().digest
    assert taken.distinct()[1].tolist() == [0, 1, 2, 0] and records.distinct()[0].n_records == 4
    assert shown(records.with_traits([2, 0])) == {"AC"} and type(records.without_order()) is Snapshots
    assert count_orders(records.orders, 4)[0].tolist() == [0, 2, 2, 0]
    assert records.take(np.zeros(0, int)).n_records == 0


def test_folds_ignore_the_order_of_individuals_with_one_state():
    records = trees([CHAIN], [FORK], [[(-1, "ABC")]], [[(-1, "A")]], [[(-1, "AB")]], [[(-1, "B"), (0, "AC")]])
    assert folds(records.take(np.arange(6)[::-1]), 3, 0).tolist() == folds(records, 3, 0)[::-1].tolist()


@pytest.mark.parametrize(
    ("orders", "words"),
    [
        ([[0, 0, 2]], "does not have both"),
        ([[0, 0, 1], [0, 1, 0]], "reverse"),
        ([[1, 0, 1]], "no record"),
        ([0], "shape"),
    ],
)
def test_impossible_orders_are_refused(orders, words):
    with pytest.raises(Refusal, match=words):
        PartialOrders("ABC", bits(["110"]), orders)


@pytest.mark.parametrize("parents", [[-1, 1], [1, -1], [-1, -2], [-1, 0]])
def test_a_parent_is_an_earlier_clone_of_the_same_tree(parents):
    with pytest.raises(Refusal, match="not an earlier clone"):
        CloneTrees(parents, np.eye(2), [0, 1], [0, 0])


@given(st.lists(st.lists(st.text("01?", min_size=3, max_size=3), min_size=1, max_size=4), min_size=1, max_size=3))
def test_a_series_shows_what_was_there_while_another_trait_had_not_come(people):
    records = Series("ABC", bits(sum(people, [])), np.repeat(range(len(people)), list(map(len, people))))  # noqa: RUF017
    for number, visits in enumerate(people):
        history = dict(zip("ABC", map("".join, zip(*visits, strict=True)), strict=True))
        expected = {
            a + b
            for a, b in itertools.permutations("ABC", 2)
            if "1" in history[a]
            and "1" in history[b]
            and "0" in history[b][history[a].find("1") : history[b].find("1")]
        }
        assert shown(records, number) == expected
        final = "".join("1" if "1" in values else values[-1] for values in history.values())
        assert records.bits(records.without_order().states)[number] == final
