"""Methods given as objects."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from distributed import LocalCluster

import hyperbench
from hyperbench import Estimate, Method, Rates, Refusal
from hyperbench_methods.hyperhmm import HyperHMM

pytestmark = pytest.mark.usefixtures("blank_figures", "no_figures")

NOTEBOOK = """
import functools
import numba
import numpy as np
from hyperbench import Estimate, Method, Rates

WEIGHTS, NAMES = np.array([1.0, 2.0]), {"a", "b", "c"}

@numba.njit
def double(x):
    return 2 * x

@functools.cache
def helper(x, shift=0):
    return double(x) + shift + WEIGHTS[1] * ("a" in NAMES and "x" in {"x", "y", "z"})

class Base(Method):
    @functools.cached_property
    def sign(self):
        return +1

class Mine(Base):
    strength: float = 1

    def fit(self, records, context):
        value = helper(self.strength) * self.sign
        return Estimate(Rates.uniform(records.n_traits), details={"value": value})
"""
KEY = """
from pathlib import Path
from hyperbench.experiment.document import from_mapping
from hyperbench.experiment.plan import make_plan
key = make_plan(from_mapping({"datasets": ["logic"], "methods": [Mine()]}, "e", Path())).runs[0].key
"""


def cell(text, name="<cell 1>"):
    namespace = {"__name__": "__main__"}
    exec(compile(text, name, "exec"), namespace)
    return namespace


def test_a_key_follows_the_code_and_nothing_else():
    key = cell(NOTEBOOK + KEY)["key"]
    assert cell("\n# a comment\nunused = 1\n" + NOTEBOOK + "double(1.0)\n" + KEY, "<cell 9>")["key"] == key
    assert cell(NOTEBOOK + "used = Mine()\nused.sign" + KEY.replace("Mine()", "used"))["key"] == key
    script = [sys.executable, "-c", NOTEBOOK + KEY + "print(key)"]
    assert subprocess.check_output(script, text=True, env=os.environ | {"PYTHONHASHSEED": "7"}).strip() == key
    edits = [("2 * x", "3 * x"), ("2.0]", "2.5]"), ("shift=0", "shift=1"), ("+1", "-1"), ("= 1\n", "= 2\n")]
    edits += [("* self.sign", "/ self.sign"), ('"c"', '"d"')]
    assert len({key, *(cell(NOTEBOOK.replace(*edit) + KEY)["key"] for edit in edits)}) == 1 + len(edits)


def leaning(first):
    lock = threading.Lock()  # noqa: F841 (a local variable that cannot be pickled, and that the method does not use)

    class Leaning(Method):
        strength: float = 1

        def fit(self, records, context):
            theta = np.zeros((records.n_traits,) * 2)
            theta[first, first] = np.log(self.strength)
            return Estimate(Rates(theta))

    return Leaning


def test_fit_takes_an_instance_and_further_settings():
    fit = hyperbench.fit(["10", "01"], leaning(0)(strength=3))
    assert fit.summary["method"] == "leaning" and fit.matrices["ordering"][0, 0] == pytest.approx(3 / 4)
    summary = hyperbench.fit("logic", HyperHMM(starts=2), max_iterations=3).summary
    assert (summary["method"], summary["settings"]["starts"], summary["iterations"]) == ("hyperhmm", 2, 3)
    with pytest.raises(Refusal, match="instance"):
        hyperbench.fit("logic", HyperHMM)


def test_compare_takes_instances_and_a_single_name(tmp_path):
    kind = leaning(0)
    report = hyperbench.compare(["10"] * 6, tmp_path, [kind(strength=3), kind(strength=9), "uniform"], folds=2)
    scores = report.scores.set_index("method").held_out_log_likelihood.to_dict()
    expected = {"leaning (strength=9.0)": 0.9, "leaning (strength=3.0)": 0.75, "uniform": 0.5}
    assert scores == pytest.approx({name: np.log(p) for name, p in expected.items()})
    assert hyperbench.compare(["10"] * 6, tmp_path, "uniform", folds=2).runs.method.tolist() == ["uniform"]


@pytest.mark.slow
def test_run_sends_a_notebooks_class_to_dask(tmp_path):
    mine = cell(NOTEBOOK)["Mine"]
    methods = [mine(), {"name": mine(), "label": "swept", "strength": np.array([2, 3]), "only": "logic"}]
    options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options, threads_per_worker=1, local_directory=str(tmp_path / "scratch")) as cluster:
        spec = {"datasets": ["logic"], "methods": methods, "metrics": [], "show": []}
        runs = hyperbench.run(spec, tmp_path / "out", scheduler=cluster.scheduler_address).runs
    assert runs.reason.tolist() == [""] * 3
    assert dict(zip(runs.method, runs.value, strict=True)) == {
        "mine": 4,
        "swept (strength=2)": 6,
        "swept (strength=3)": 8,
    }


def test_namesakes_and_what_cannot_be_sent_are_refused(tmp_path):
    lock = threading.Lock()

    class Locked(Method):
        def fit(self, records, context):
            return lock

    for methods, words in (([leaning(0)(), leaning(1)(strength=2)], "Two methods"), ([Locked()], "cannot be sent")):
        with pytest.raises(Refusal, match=words):
            hyperbench.run({"datasets": ["logic"], "methods": methods}, tmp_path)
