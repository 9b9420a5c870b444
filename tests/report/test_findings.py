import re

import numpy as np
import pandas as pd
import pytest

import hyperbench
from hyperbench import Draws, Estimate, Flow, Method, Mixing, Mixture, OnClock, Pairs, PartialOrders, Rates, tables
from hyperbench.arrays import covering
from hyperbench.data.scope import scope_of
from hyperbench.plugins import registry
from hyperbench.plugins.contracts import TreeModel
from hyperbench.report.fit_findings import fit_findings as findings
from hyperbench.report.order_findings import whole_paths_note
from hyperbench.results.supported import among_varying
from support import INPUTS, snapshots


def given(dynamics, draws, records, **declared):
    class Given(Method):
        takes_unknown = True

        def fit(self, records, context):
            return Estimate(dynamics, draws=Draws(draws, "draws") if draws else None, **declared)

        def for_warm_up(self):
            return None

    return hyperbench.fit(records, Given())


def race(*log_rates):
    return Rates(np.diag(log_rates))


SEEN = snapshots("000", "100", "110", "011", *["111"] * 200)


def finding(fit, phrase):
    (line,) = (line for line in findings(fit) if phrase in line)
    return line


def test_supported_orders_lead_and_are_said_to_be_inferred():
    said = findings(given(race(6, 3, 0), [race(6 + e, 3, 0) for e in np.linspace(-0.5, 0.5, 50)], SEEN))
    assert "have both (3 of 3 pairs of traits that occur together): 1 before 2, 3; 2 before 3." in said[0]
    assert said[1].startswith("These orders are inferred, and were not seen.") and "% of the default" in said[1]
    assert "first is 1 (probability 0.95" in said[2] and "whole path is 1 → 2 → 3 (probability about 0.9" in said[3]


def test_an_order_whose_interval_reaches_one_half_says_why_it_is_supported():
    fit = given(race(6, 1, 0), [race(6, 1, 0)] * 2, SEEN)
    row = tables.orders(fit).set_index(["before", "after"]).loc["2", "3"]
    assert row.supported and row.lower < 0.5
    assert "odds of 3 to 1" in fit.findings[0] and "1 of these, whose intervals do reach one half" in fit.findings[0]


def test_of_many_orders_those_beside_a_chain_are_left_out():
    model = race(*range(44, 0, -4))
    first = findings(
        given(model, [model] * 2, snapshots(*(("1" * k).ljust(11, "0") for k in [*range(11), *[11] * 200])))
    )[0]
    assert "(55 of 55 pairs" in first and ": 1 before 2; 2 before 3; 3" in first and "orders.csv has them all" in first


def test_with_no_supported_order_it_says_so_and_names_no_path():
    said = findings(given(race(0.5, 0, 0), [race(e, 0, 0) for e in np.linspace(-3, 4, 50)], SEEN))
    assert said[0].startswith("No order is supported") and "also allow 2, 3 to be the commonest first" in said[1]
    assert "→" not in " ".join(said)


def test_orders_that_depend_on_the_way_of_sampling_are_named():
    by_step, on_clock = race(4, 0, -6), race(4, 8, -2).observed(OnClock())
    fit = given(Mixture([by_step, on_clock]), [by_step, on_clock] * 20, SEEN)
    assert "(2 of 3 pairs of traits" in findings(fit)[0]
    assert "only if they were taken after a random number of changes: 1 before 2." in finding(fit, "two assumptions")
    assert "only if they were taken at a random time: 2 before 1." in finding(fit, "two assumptions")


def test_ties_are_called_ties():
    said = " ".join(findings(hyperbench.fit("double", "hyperhmm")))
    assert "tie as the most likely to be gained first (probability 0.50 each): 1, 5" in said
    assert "a tie for the most probable path through the first 4 changes" in said  # no record has both 1 and 5


def test_an_improbable_path_is_no_finding():
    assert "→" not in " ".join(findings(hyperbench.fit(hyperbench.simulate("double", n_traits=12).records, "uniform")))


def test_constant_traits_are_listed_and_never_ordered(cli, tmp_path):
    outcome = cli("fit", INPUTS / "fits/never-seen.csv", "--out", tmp_path)
    assert [line for line in outcome.out.splitlines() if "KPC" in line or "mcr" in line] == [
        "Never seen, and so left out of the findings and figures: KPC, mcr."
    ]
    assert [path.stem for path in tmp_path.glob("figures/*.svg") if ">KPC<" in path.read_text()] == ["data"]
    orders = pd.read_csv(tmp_path / "precedence.csv")
    assert list(orders) == ["before", "after", "probability", "lower", "upper", "supported"]
    assert not orders[orders.after.isin(["KPC", "mcr"])].supported.any()
    assert list(pd.read_csv(tmp_path / "influence.csv")) == [
        "source",
        "target",
        "log_rate",
        "lower",
        "upper",
        "supported",
    ]
    assert "Always seen, and so left out of the findings and figures: always." in findings(
        hyperbench.fit(INPUTS / "constant-columns.csv", "hyperhmm")
    )


@pytest.mark.parametrize("n_constant", [1, 20])
def test_leaving_traits_out_keeps_the_order_of_the_others(n_constant):
    rest = list(range(3, 3 + n_constant))
    flow = Flow.from_paths([[0, *rest, 1, 2], [*rest, 2, 1, 0]], [0.75, 0.25])
    shown = among_varying(given(flow, [], snapshots(*(word + "0" * n_constant for word in ("100", "011")))))
    assert shown.traits == ("1", "2", "3")
    assert shown.matrices["ordering"] == pytest.approx(
        np.array([[0.75, 0, 0.25], [0, 1, 0], [0.25, 0, 0.75]]), abs=0.03
    )


def test_steps_beyond_the_heaviest_record_are_extrapolation():
    fit = hyperbench.fit(snapshots("1100", "0010", "0001", "1100"), "hyperhmm")
    assert tables.ordering(fit).groupby("step").extrapolated.all().tolist() == [False, False, True, True]
    assert (
        "No record is known to have gained more than 2 of the 4 traits, so later steps are extrapolation."
        in findings(fit)
    )


def test_a_cycle_of_supported_orders_is_kept_whole():
    cycle = np.roll(np.eye(3, dtype=bool), 1, axis=1)
    assert (covering(cycle) == cycle).all()


def with_third(known, n_rows=111, **options):
    """A is common and B is rare. X has these values, and is unknown in the other rows."""
    frame = pd.DataFrame({"A": np.arange(n_rows) % 4 > 0, "B": np.arange(n_rows) % 4 == 1}, dtype=float)
    return hyperbench.read(frame.assign(X=pd.Series(known, dtype=float)), trait=["A", "B", "X"], **options)


@pytest.mark.parametrize(
    ("known", "losses", "reason", "names"),
    [
        ([1], False, "Too rarely known", "X (1 of 111 values known)"),
        ([0], False, "Too rarely known", "X (1 of 111 values known)"),
        ([1, 0], False, "Too rarely known", "X (2 of 111 values known)"),
        ([1] * 110, False, "Present wherever known", "X (110 of 111 values known)"),
        ([0] * 30, False, "Absent wherever known", "X (30 of 111 values known)"),
        ([0] * 30, True, "Absent wherever known", "X (30 of 111 values known)"),
        ([1] * 111, False, "Always seen", "X"),
        ([1] * 111, True, "Never lost", "X"),
    ],
)
def test_always_and_never_are_said_only_of_a_trait_with_no_unknown_value(known, losses, reason, names):
    fit = given(race(4, 2, 0), [race(4, 2, 0)] * 2, with_third(known, losses=losses))
    assert [line for line in fit.findings if "X" in line] == [
        f"{reason}, and so left out of the findings and figures: {names}."
    ]
    assert tables.orders(fit).query("supported")[["before", "after"]].to_numpy().tolist() == [["A", "B"]]


def test_a_trait_with_no_known_value_is_not_called_never_seen():
    fit = given(race(4, 2, 0), [], snapshots("10?", "01?"))
    assert "Never known, and so left out of the findings and figures: 3." in fit.findings


def test_a_mostly_unknown_trait_is_ordered_with_a_caution():
    fit = given(race(4, 2, 0), [race(4, 2, 0)] * 2, with_third([0, 1] * 10))
    assert "A before B, X" in fit.findings[0]
    assert any("unknown in most records" in line and "X (20 of 111 values known)" in line for line in fit.findings)


def test_a_trait_that_ancestors_had_is_not_called_never_seen():
    pairs = Pairs(tuple("ABC"), np.array([[1, 0, 0], [0, 1, 0]]), np.array([[0, 0, 1], [0, 0, 0]]))
    assert "Never seen" not in " ".join(hyperbench.fit(pairs, "hyperhmm", false_negative=0.1).findings)


def test_the_first_trait_is_only_first_among_those_that_can_be_ordered():
    fit = given(race(2, 0, 9), [], with_third([1] * 111))
    assert "Among those that can be ordered, the trait most likely to be gained first is A" in fit.findings[1]


@pytest.mark.parametrize(("gap", "r_hat", "disagree"), [(0.43, 1.4, True), (0.01, 1.0, False)])
def test_a_sampler_that_did_not_converge_says_whether_its_chains_disagree(gap, r_hat, disagree):
    first = given(race(4, 2, 0), [], SEEN, converged=False, mixing=Mixing(gap, r_hat, 12)).findings[0]
    assert first.startswith("The fit did NOT converge") and ("(chains) disagree" in first) == disagree
    assert f"up to {gap:.3f}" in first and f"is {r_hat:.2f}" in first


@pytest.mark.parametrize("method", ["auto", "hyperhmm"])
def test_a_fit_that_did_not_converge_names_a_command_that_does(method):
    short = hyperbench.fit(SEEN, method, max_iterations=1)
    name, value = re.search(r"`hyperbench fit` command with `--set (\w+)=(\d+)`\.", short.findings[0]).groups()
    again = hyperbench.fit(SEEN, method, **{name: int(value)})
    assert not short.summary["converged"] and again.summary["converged"] and not again.diagnostics.remedy


@pytest.mark.parametrize(
    ("settings", "reason", "heaviest", "remedy"),
    [
        ({}, "max_iterations", (True, True), {"max_iterations": 50_000}),
        ({"max_iterations": 600}, "chains disagree", (True, True), {"max_iterations": 5000}),
        ({}, "chains disagree", (True, True), {"penalty": 4, "reversible": False}),
        ({}, "chains disagree", (False, True), {"penalty": 4, "clock": "strict"}),
        ({"penalty": 4, "reversible": False}, "chains disagree", (True, False), {"penalty": 16}),
    ],
)
def test_chains_that_stay_apart_on_a_tree_are_offered_a_simpler_model(settings, reason, heaviest, remedy):
    records = hyperbench.simulate("random-pairwise", kind="tree", n_traits=3, n_records=20).records
    estimate = Estimate(race(0, 0, 0), False, reason, tree_models=(TreeModel(*heaviest, 1.0, None),))
    assert registry.methods.create("auto", settings).remedy(records, estimate) == remedy
    assert registry.methods.create("auto", settings | remedy).skip(records) is None


@pytest.mark.parametrize(("method", "draws"), [("auto", "posterior"), ("hyperhmm", "bootstrap")])
def test_the_findings_say_what_the_draws_are(method, draws):
    fit = hyperbench.fit("single", method, bootstrap=5, jobs=1)
    for text in (fit.summary["uncertainty"], " ".join(fit.findings)):
        assert [word for word in ("posterior", "bootstrap") if word in text] == [draws]


def test_intervals_come_from_all_the_draws_when_only_some_are_kept():
    """The first half of the draws have one order and the second half the other, so neither is supported."""
    early, late = race(3, 0, -3), race(0, 3, -3)
    fit = given(Mixture([early, late]), [early] * 1200 + [late] * 1200, SEEN)
    row = tables.precedence_pairs(fit).set_index(["before", "after"]).loc["1", "2"]
    assert (row.lower, row.probability, row.upper) == pytest.approx((1 / (1 + np.e**3), 0.5, 1 / (1 + np.e**-3)))
    assert sum(replicate is early for replicate in fit.replicates) == len(fit.replicates) / 2


def test_an_interval_holds_the_mean_of_its_skewed_draws_but_hides_no_real_mismatch():
    draws = [race(9, 0, -9)] * 99 + [race(0, 9, -9)]
    for table in (tables.ordering, tables.precedence_pairs):
        rows = table(given(Mixture(draws), draws, SEEN))
        assert ((rows.lower <= rows.probability) & (rows.probability <= rows.upper)).all()
        rows = table(given(race(0, 0, 0), draws, SEEN))
        assert (rows.lower - rows.probability).max() > 0.4


def test_a_common_trait_that_comes_late_is_not_said_to_come_first(tmp_path):
    fit = hyperbench.fit(INPUTS / "fits/common-but-late.csv", id="patient", time="visit", jobs=1)
    assert ": driver_a before late; driver_b before late." in fit.findings[0]
    assert "driver_a came before late in 30, and after it in 0" in fit.findings[1]
    assert "driver_a and driver_b (never together" in finding(fit, "exclude each other")
    assert not any(phrase in " ".join(fit.findings) for phrase in ("late before", "late →", "inferred"))


def test_whole_paths_are_explained_where_they_go_against_a_supported_order():
    """A is the commonest, but comes after B in all who have both. The method sees only their final states."""
    states = np.array([[1, 0, 0]] * 90 + [[1, 1, 0]] * 30 + [[0, 0, 1]])
    records = PartialOrders(tuple("ABC"), states, np.array([[record, 1, 0] for record in range(90, 120)]))
    fit = given(race(4, 2, 0), [race(4, 2, 0)] * 2, records)
    assert ": B before A." in fit.findings[0] and "only each individual's final state" in fit.findings[1]
    assert "In the individuals that have both, the order is B before A." in finding(fit, "gained first is A")
    assert ": B and C." in finding(fit, "never occur together") and "→" not in " ".join(fit.findings)
    assert "appear reversed below: B before A." in whole_paths_note(fit)


def test_a_trait_that_all_end_with_is_not_always_seen_if_it_came_late():
    records = PartialOrders(tuple("ABC"), np.array([[1, 1, 0], [1, 1, 1]]), np.array([[0, 1, 0], [1, 1, 0]]))
    assert scope_of(records).always.tolist() == [False, True, False]
    assert scope_of(records.without_order()).always.tolist() == [True, True, False]
