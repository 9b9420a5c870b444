"""A value means what its setting's type says: in YAML, in --set and in Python."""

import numpy as np
import pandas as pd
import pytest

import hyperbench
from hyperbench import Refusal
from hyperbench.experiment.document import from_mapping, read_document
from hyperbench.experiment.plan import make_plan
from hyperbench.plugins.settings import Settings
from support import INPUTS

SINGLE = "datasets: [single]\n"


@pytest.fixture
def plan(tmp_path):
    def make(content):
        if isinstance(content, dict):
            return make_plan(from_mapping(content, "e", tmp_path))
        (tmp_path / "e.yaml").write_text(content)
        return make_plan(read_document(tmp_path / "e.yaml"), allow_code=True)

    return make


@pytest.mark.usefixtures("blank_figures")
def test_unquoted_bits_are_a_state(tmp_path):
    claims = hyperbench.run(INPUTS / "fits/unquoted-bits.yaml", tmp_path).claims
    assert claims.verdict.tolist() == ["holds"]


def test_numbers_are_decimal_and_may_have_an_exponent(plan):
    runs = plan("seeds: [010, 1e2]\ndatasets: [{name: double, n_records: 1e3}]\nmethods: [uniform]").runs
    assert [(run.row["seed"], run.row["n_records"]) for run in runs] == [(10, 1000), (100, 1000)]


@pytest.mark.parametrize("word", ["no", "On", "false", "007", "1.10", "1e3", "0x1F", "1_000", "2024-13-01", "12:30"])
def test_names_stay_as_typed(word, plan, tmp_path):
    (tmp_path / word).write_text(f"a,{word},b\n1,1,0\n0,1,1\n")
    made = plan(
        f"name: {word}\ndatasets:\n- path: {word}\n  label: {word}\n  ignore:\n  - {word}\nshow:\n- {word}\n"
        f"methods:\n- name: uniform\n  label: {word}\n  only: {word}\n"
    )
    (run,) = made.runs
    assert (made.document.spec.name, run.row["method"], run.row["dataset"]) == (word,) * 3
    assert run.work.records.traits == ("a", "b")


def test_switches_null_anchors_and_merge_keys(plan):
    runs = plan(
        f"datasets: [{{path: {INPUTS / 'losses.csv'}, losses: yes}}]\nmethods:\n"
        "- &base {name: hyperhmm, starts: 2, estimate_errors: off}\n- {<<: *base, starts: 3}\n"
        "- {name: pairwise, penalty: null}\n- {name: program, command: [sleep, 01], options: {fast: no, k: 2, s: 'no'}}"
    ).runs
    assert runs[0].work.records.losses
    assert [run.work.settings for run in runs] == [
        {"starts": 2, "estimate_errors": False},
        {"starts": 3, "estimate_errors": False},
        {"penalty": None},
        {"command": ("sleep", "01"), "options": {"fast": False, "k": 2, "s": "no"}},
    ]


@pytest.mark.parametrize("word", ["yes", "true", "False"])
@pytest.mark.parametrize(
    "text",
    [
        SINGLE + "methods: [{name: hyperhmm, bootstrap: WORD}]",
        SINGLE + "methods: [{name: hypertraps, bootstrap: WORD}]",
        SINGLE + "methods: [{name: pairwise, penalty: [2, WORD]}]",
        SINGLE + "methods: [uniform]\nseeds: [WORD]",
        SINGLE + "methods: [uniform]\ntimeout_seconds: WORD",
        SINGLE + "methods: [uniform]\nclaims: [{text: x, value: {method: uniform, next: 1}, at_most: WORD}]",
        "datasets: [{name: single, copies: WORD}]\nmethods: [uniform]",
    ],
)
def test_no_boolean_is_a_number_in_yaml(text, word, plan):
    with pytest.raises(Refusal, match=r"line \d.*not true or false"):
        plan(text.replace("WORD", word))


@pytest.mark.parametrize("value", [True, np.True_])
def test_no_boolean_is_a_number_in_python(value, tmp_path):
    class Own(Settings):
        weights: dict[str, list[float]] = {}  # noqa: RUF012

    for call in (
        lambda: hyperbench.fit("logic", "hyperhmm", bootstrap=value),
        lambda: hyperbench.fit("logic", "uniform", seed=value),
        lambda: hyperbench.simulate("single", copies=value),
        lambda: hyperbench.compare("logic", tmp_path, jobs=value),
        lambda: Own(weights={"a": [1, value]}),
    ):
        with pytest.raises(ValueError, match="not true or false"):
            call()


def test_set_reads_numbers_alike(cli, tmp_path):
    def simulate(setting):
        return cli("simulate", "single", "--set", setting, "--force", "--out", tmp_path / "d.csv")

    for text, n_records in (("1e3", 1000), ("010", 10)):
        assert simulate(f"n_records={text}").status == 0 and len(pd.read_csv(tmp_path / "d.csv")) == n_records
    assert [simulate(f"n_records={text}").status for text in ("true", "yes", "1.5e0")] == [2, 2, 2]


def test_numpy_values_ranges_and_tuples_are_swept(plan):
    def runs(seeds, n_traits, noise, starts, n_records):
        dataset = {"name": "double", "n_traits": n_traits, "noise": noise, "n_records": n_records}
        method = {"name": "hyperhmm", "starts": starts, "constraints": ("2 needs 1", "3 needs 1")}
        return [(run.key, run.row) for run in plan({"seeds": seeds, "datasets": [dataset], "methods": [method]}).runs]

    expected = runs([0, 1], [4, 5], [0.0, 0.25], [1, 2], 9)
    assert len(expected) == 16
    assert runs(np.arange(2), np.array([4.0, 5.0]), np.linspace(0, 0.25, 2), [*np.arange(1, 3)], np.int8(9)) == expected
    assert runs(range(2), range(4, 6), (0.0, np.float32(0.25)), (1, 2), np.array(9)) == expected


@pytest.mark.parametrize("function", ["fit", "compare", "run"])
def test_no_jobs_is_refused(function, tmp_path):
    arguments = {"fit": ["logic"], "compare": ["logic", tmp_path / "out"], "run": ["quick", tmp_path / "out"]}
    with pytest.raises(Refusal, match="jobs = 0"):
        getattr(hyperbench, function)(*arguments[function], jobs=0)
    assert not (tmp_path / "out").exists()


OWN_COLUMNS = """
from hyperbench import Estimate, Method, Rates

class Own(Method):
    def fit(self, records, context):
        details = {f"rate_{trait}": 1 for trait in records.traits}
        if records.n_records > 12:
            details["plenty"] = 1
        return Estimate(Rates.uniform(records.n_traits), details=details)

class Cold(Own):
    def for_warm_up(self):
        return None
"""


@pytest.fixture
def claim(plan, tmp_path):
    (tmp_path / "own.py").write_text(OWN_COLUMNS)
    head = "plugins: [own.py]\ndatasets: [logic, {name: single, n_traits: 3}]\n"
    head += "methods: [own, cold, hyperhmm, hypertraps]\n"
    return lambda value: plan(head + f"claims:\n- {{text: x, at_most: 1, value: {{{value}}}}}")


@pytest.mark.parametrize(
    "value",
    [
        "method: hypertraps, column: chain_seconds, lower_bound_unless: paper_rule_met",
        "method: hyperhmm, column: coverage",
        "method: hyperhmm, column: held_out_monte_carlo_error",
        "method: hyperhmm, next: 6, dataset: logic",
        "method: own, column: plenty",
        "method: own, column: rate_INH",
        "method: cold, column: anything",
    ],
)
def test_a_claim_that_a_run_could_answer_passes(value, claim):
    assert len(claim(value).runs) == 8


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("method: own, column: iteration", "'iterations'"),
        ("method: own, column: iterations, lower_bound_unless: converge", "'converged'"),
        ("method: hyperhmm, next: 6", "In single: There is no trait '6'"),
        ("method: hyperhmm, next: 1, given: 0001, dataset: logic", "4 bits"),
    ],
)
def test_a_claims_misspelt_column_or_trait_is_refused(value, words, claim):
    with pytest.raises(Refusal, match=f"line 5.*{words}"):
        claim(value)
