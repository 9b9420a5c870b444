from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import enumeration as brute
import hyperbench
from hyperbench import Estimate, Flow, Method, Mixture, Noise, Rates, Refusal, tables
from hyperbench.fitting.run import fit_method
from hyperbench.observation.relaxed_clock import RelaxedClock
from hyperbench.observation.tree import OnTree
from hyperbench.prediction import forecast
from hyperbench.results.decoding import records_through
from support import INPUTS, snapshots

FRAME = pd.DataFrame({"isolate": list("abcd"), "INH": [1, 1, 0, 1], "RIF": [0, 1, 1, 0], "EMB": [0, 0, 0, 1]})
STATE = {"INH": 1, "RIF": 0, "EMB": 0}


@pytest.fixture(scope="module")
def fit():
    return hyperbench.fit(FRAME, "hyperhmm")


@pytest.mark.parametrize(
    "state",
    [
        STATE,
        {"EMB": False, "RIF": "no", "INH": np.float64(1)},
        pd.Series(STATE),
        FRAME.iloc[0],
        [1, 0, 0],
        np.array([True, False, False]),
        {"INH"},
        pd.Series(["INH"]),
        pd.Index(["INH"]),
    ],
    ids=lambda state: type(state).__name__,
)
def test_a_state_is_read_by_its_values(state, fit):
    assert hyperbench.predict(fit, state)["state"] == "100"


def test_values_are_as_the_data_has_them_when_traits_are_lost():
    found = hyperbench.predict(hyperbench.fit(FRAME, "uniform", losses=True), STATE)
    assert (found["state"], list(found["next"])) == ("100", ["INH"])


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"INH": 1}, "no value for RIF"),
        ({**STATE, "RIFF": 1}, "'RIF'"),
        ({**STATE, "RIF": 2}, "2 for RIF"),
        ({**STATE, "RIF": 0.6}, "0.6 for RIF"),
        ([0, 2], "neither"),
        (5, "not a state"),
    ],
)
def test_what_is_no_state_is_refused(state, words, fit):
    with pytest.raises(Refusal, match=words):
        hyperbench.predict(fit, state)


def test_records_that_end_in_the_full_state_went_on():
    fit = hyperbench.fit(INPUTS / "fits/last-step.txt", "hyperhmm")
    found = hyperbench.predict(fit, "110")
    assert (found["expected_records"], found["compatible_records"]) == (3, 3)
    assert found["support"].startswith("3 records went on from this state")
    jump = hyperbench.predict(hyperbench.fit(["000 100", "100 111", "100 111"], "hyperhmm"), "100")
    assert jump["expected_records"] == 2 and "shows no order" in jump["support"] and "not a finding" in jump["support"]


def fit_of(dynamics, records):
    class Given(Method):
        takes_unknown = True

        def fit(self, records, context):
            return Estimate(dynamics)

    return fit_method("given", Given(), records, 0)


def test_on_two_trees_transitions_agree_with_their_flux(tmp_path):
    (tmp_path / "t.nwk").write_text("((a,b),(c,d));\n((a,c),(b,d));")
    fit = hyperbench.fit(FRAME, "hyperhmm", tree=tmp_path / "t.nwk")
    edges = tables.transitions(fit)
    reach = edges.groupby("from").flux.transform("sum")
    assert edges.probability[reach > 0].to_numpy() == pytest.approx((edges.flux / reach)[reach > 0].to_numpy())
    exact = brute.path_probabilities(fit.dynamics)
    assert tables.paths(fit, 3).probability.tolist() == pytest.approx(sorted(exact.values(), reverse=True)[:3])


def test_a_member_that_never_gets_to_a_state_has_no_say_there():
    members = (Flow.from_paths([[0, 1, 2, 3]], [1]), Flow.from_paths([[3, 2, 1, 0]], [1]))
    found = hyperbench.predict(replace(fit_of(Mixture(members), snapshots("1100")), replicates=members), "1000")
    assert found["next"] == {"2": 1, "3": 0, "4": 0} and found["interval"]["2"] == [1, 1] and found["sd"]["2"] == 0
    assert found["paths"] == [{"path": ["2", "3", "4"], "probability": 1}]


def test_what_a_mixture_says_of_its_records_equals_enumeration():
    rng, records = np.random.default_rng(0), snapshots("1110", "01?1", "1110", "?1?0")
    mixture = Mixture([brute.random_table(4, rng) for _ in range(3)], [0.5, 0.3, 0.2])
    fit, chances, unknown, through = fit_of(mixture, records), [], [], 0
    for record, row in enumerate(records.states):
        ways = Counter()
        for chain, weight in brute.chains_of(mixture):
            for order, _, steps, joint in brute.explanations(brute.row_of(chain), records, record, Noise()):
                ways[order[: steps[0]]] += weight * joint
        chances.append(max(ways.values()) / ways.total())
        unknown += [sum(p for way, p in ways.items() if j in way) / ways.total() for j in np.flatnonzero(row < 0)]
        through += sum(p for way, p in ways.items() if way[0] == 1 and len(way) > 1) / ways.total()
    assert tables.histories(fit).probability.tolist() == pytest.approx(chances)
    assert tables.unknown_values(fit).probability.tolist() == pytest.approx(unknown)
    assert records_through(fit, np.array([[False, True, False, False]])) == pytest.approx([through])


def test_independent_takes_one_trait():
    assert hyperbench.fit(INPUTS / "one-trait.csv", "independent").matrices["ordering"] == pytest.approx(
        np.ones((1, 1))
    )


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("time", [0.7, 90.0])
def test_a_forecast_weighs_its_chains_and_averages_over_a_relaxed_clock(fit, exact, time, monkeypatch):
    """With independent traits, each is there after a time t with the chance g / (g + l) · (1 - exp(-(g + l) t))."""
    monkeypatch.setattr(forecast, "EXACT_TRAITS", 10 * exact)
    gains, losses = np.array([0.5, 0.1, 0.02]), np.array([0.2, 0.0, 0.01])
    clock = RelaxedClock(np.array([0.1, 1, 0.3, 5, 5]), np.array([-1, 0, 1.5, 5, 5]), 2.0)
    chains = [
        Rates(np.diag(np.log(gains))).observed(OnTree(losses, np.zeros((2, 3)), clock=its_clock))
        for its_clock in (None, clock)
    ]
    mixed = replace(fit, dynamics=Mixture(chains, [0.2, 0.8]))
    found, mean, moving = hyperbench.predict(mixed, "000", time=time), time * np.exp(0.4), 1 / (1 + np.exp(-0.5))
    for name, total in ("present", gains + losses), ("within", gains):
        expected = gains / total * (0.2 * -np.expm1(-total * time) + 0.8 * moving * total * mean / (1 + total * mean))
        assert [found[name][trait] for trait in fit.traits] == pytest.approx(expected, abs=1e-6 if exact else 0.01)
