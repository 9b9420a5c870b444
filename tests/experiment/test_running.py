import json
import random
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import LocalCluster

import hyperbench
from support import FAULTY, ROOT

NUMBERS = ["method", "dataset", "n_traits", "seed", "status", "log_likelihood", "iterations"]
pytestmark = pytest.mark.usefixtures("blank_figures", "no_figures")


def logged(tmp_path, n_seeds=14):
    spec = {
        "name": "e",
        "seeds": list(range(n_seeds)),
        "plugins": [str(FAULTY)],
        "metrics": ["ordering_distance"],
        "show": [],
        "datasets": [{"name": "random-pairwise", "n_records": 30}],
        "methods": [{"name": "logged", "log": str(tmp_path / "log")}],
    }
    (tmp_path / "e.yaml").write_text(json.dumps(spec))
    return spec


def started(tmp_path):
    return (tmp_path / "log").read_text().split() if (tmp_path / "log").exists() else []


def stored(folder):
    return {path.name: path.read_bytes() for path in (folder / "store").glob("*.npz")}


def launch(tmp_path, *more, **options):
    """The program, without its figures."""
    code = "from hyperbench.report.page import Page; Page.figure = lambda *_: None; import hyperbench.__main__"
    command = [sys.executable, "-c", code, "run", "e.yaml", "--out", "out", "--allow-code", *more]
    return subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def wait_for(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def none_left(processes):
    def alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    wait_for(lambda: not any(map(alive, processes)))
    return len(processes) > 0


def same_numbers(a, b):
    pd.testing.assert_frame_equal(a.runs[NUMBERS], b.runs[NUMBERS], check_exact=True)
    pd.testing.assert_frame_equal(a.agreement, b.agreement, check_exact=True)


@pytest.mark.slow
def test_each_fault_costs_only_its_own_run(tmp_path, cli):
    spec = {
        "timeout_seconds": 1,
        "memory_mb": 800,
        "plugins": [str(FAULTY)],
        "show": [],
        "datasets": [{"name": "single", "n_traits": [6, 4, 5]}],
        "methods": [
            "hangs",
            *({"name": name, "only": "fixed"} for name in ("raises", "exits", "crashes", "swells")),
            "uniform",
        ],
    }
    spec["datasets"].append("fixed")
    (tmp_path / "e.yaml").write_text(json.dumps(spec))
    assert cli("run", tmp_path / "e.yaml", "--out", tmp_path / "out", "--allow-code").status == 1
    runs = pd.read_csv(tmp_path / "out/runs.csv").set_index(["method", "n_traits"])
    assert (runs.loc["uniform"].status == "ok").all()
    assert runs.loc["hangs"].status.to_dict() == {2: "ok", 4: "ok", 5: "timeout", 6: "skipped"}
    assert "smaller size (n_traits = 5) timed out" in runs.reason["hangs", 6] and runs.fit_seconds["hangs", 5] == 1
    for method, words in {
        "raises": "on purpose",
        "exits": "SystemExit",
        "crashes": "SIGSEGV",
        "swells": "memory limit",
    }.items():
        assert runs.status[method, 2] == "failed" and words in runs.reason[method, 2]
    page = (tmp_path / "out/report.html").read_text()
    assert "raise ZeroDivisionError" in page and "string_at" in page
    assert "firststep" in (tmp_path / "out/agreement.csv").read_text()


def test_a_rerun_does_only_what_is_missing_changed_or_damaged(tmp_path, caplog):
    first = hyperbench.run(logged(tmp_path, 3), tmp_path / "out", allow_code=True)
    victim = min((tmp_path / "out/store").glob("*.npz"))
    content = bytearray(victim.read_bytes())
    content[len(content) // 8] ^= 1
    victim.write_bytes(content)
    assert "damaged" in " ".join(hyperbench.rebuild(tmp_path / "out").runs.reason)
    again = hyperbench.run(logged(tmp_path, 4), tmp_path / "out", allow_code=True)
    assert victim.name in caplog.text and len(started(tmp_path)) == 3 + 1 + 1
    assert again.runs.log_likelihood[:3].tolist() == first.runs.log_likelihood.tolist()
    same_numbers(hyperbench.rebuild(tmp_path / "out"), again)
    assert len(started(tmp_path)) == 5


@pytest.mark.slow
def test_sigkill_at_random_moments_loses_and_repeats_nothing(tmp_path):
    spec, rng, kept = logged(tmp_path), random.Random(0), {}
    for _ in range(3):
        process, before = launch(tmp_path, "--jobs", "2"), len(started(tmp_path))
        wait_for(lambda before=before: len(started(tmp_path)) > before)
        time.sleep(rng.uniform(0.05, 0.2))
        workers = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        process.communicate()
        assert none_left(workers)
        assert kept.items() <= stored(tmp_path / "out").items()
        kept = stored(tmp_path / "out")
    before = len(started(tmp_path))
    resumed = hyperbench.run(spec, tmp_path / "out", allow_code=True)
    assert kept.items() <= stored(tmp_path / "out").items()
    assert len(started(tmp_path)) - before == 14 - len(kept)
    same_numbers(resumed, hyperbench.run(spec, tmp_path / "calm", allow_code=True))


@pytest.mark.slow
def test_a_full_disk_loses_and_repeats_nothing(tmp_path):
    spec = logged(tmp_path, 10)
    calm = hyperbench.run(spec, tmp_path / "calm", allow_code=True)
    process = launch(tmp_path)
    wait_for(lambda: len(stored(tmp_path / "out")) >= 2)
    # From now on the kernel cuts every write of a result short, as it does on a full disk.
    psutil.Process(process.pid).rlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    error = process.communicate()[1]
    assert process.returncode == 1 and "Finished results are kept" in error and "Traceback" not in error
    kept, before = stored(tmp_path / "out"), len(started(tmp_path))
    assert 2 <= len(kept) < 10 and not list((tmp_path / "out/store").glob(".*"))
    same_numbers(hyperbench.run(spec, tmp_path / "out", allow_code=True), calm)
    assert kept.items() <= stored(tmp_path / "out").items() and len(started(tmp_path)) - before == 10 - len(kept)


@pytest.mark.slow
def test_two_processes_on_one_folder(tmp_path):
    logged(tmp_path, 6)
    processes = [launch(tmp_path), launch(tmp_path)]
    assert [(each.communicate(), each.returncode)[1] for each in processes] == [0, 0]
    assert len(started(tmp_path)) == 6 and (pd.read_csv(tmp_path / "out/runs.csv").status == "ok").all()


def test_ctrl_c_stops_a_hung_kernel_and_stores_no_failure(tmp_path):
    spec = {
        "plugins": [str(FAULTY)],
        "datasets": ["single"],
        "methods": [{"name": "hangs", "marker": str(tmp_path / "pid")}],
    }
    (tmp_path / "e.yaml").write_text(json.dumps(spec))
    process = launch(tmp_path, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_for((tmp_path / "pid").exists)
    workers = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 130 and none_left(workers) and not stored(tmp_path / "out")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options, local_directory=str(tmp_path_factory.mktemp("scratch"))) as running:
        yield running


@pytest.mark.slow
def test_serial_jobs_and_dask_give_the_same_numbers(tmp_path, cluster):
    spec = {
        "seeds": [0, 1],
        "folds": 2,
        "timeout_seconds": 60,
        "show": [],
        "datasets": [{"name": "double", "n_traits": 4, "n_records": 40}],
        "methods": [{"name": "hyperhmm", "bootstrap": 5}, {"name": "hypertraps", "max_iterations": 15}],
    }
    ways = {"serial": {}, "jobs": {"jobs": 2}, "dask": {"scheduler": cluster.scheduler_address}}
    serial, *others = (hyperbench.run(spec, tmp_path / name, **how) for name, how in ways.items())
    assert (serial.runs.status == "ok").all() and not serial.runs.timing.str.contains("beside").any()
    for other in others:
        same_numbers(serial, other)
        pd.testing.assert_frame_equal(serial.scores, other.scores, check_exact=True)
        assert other.runs.timing.str.contains("beside up to 1 other run").all()


@pytest.mark.slow
def test_dask_survives_a_killed_worker_and_keeps_time_outs(tmp_path, cluster):
    spec = {**logged(tmp_path), "timeout_seconds": 2}
    spec["methods"].append({"name": "hangs", "only": "single"})
    spec["methods"][0]["only"] = "random-pairwise"
    calm = hyperbench.run(
        {**spec, "datasets": [*spec["datasets"]], "methods": spec["methods"][:1]}, tmp_path / "calm", allow_code=True
    )
    (tmp_path / "e.yaml").write_text(json.dumps({**spec, "methods": spec["methods"][:1]}))
    process = launch(tmp_path, "--scheduler", cluster.scheduler_address)
    wait_for(lambda: len(stored(tmp_path / "out")) >= 4)
    kept, victim = stored(tmp_path / "out"), psutil.Process(cluster.workers[0].pid)
    orphans = victim.children(recursive=True)
    victim.kill()
    process.communicate()
    assert process.returncode == 0 and none_left([victim, *orphans])
    assert kept.items() <= stored(tmp_path / "out").items()
    same_numbers(hyperbench.rebuild(tmp_path / "out"), calm)
    hung = {**spec, "seeds": [0], "datasets": ["single"], "methods": spec["methods"][1:]}
    assert (
        hyperbench.run(hung, tmp_path / "hung", allow_code=True, scheduler=cluster.scheduler_address).runs.status[0]
        == "timeout"
    )


def test_a_dataset_that_cannot_be_had_is_skipped_until_it_can(tmp_path, monkeypatch):
    from hyperbench_datasets import downloads

    monkeypatch.setattr(downloads, "find", lambda _: None)
    runs = hyperbench.run({"datasets": ["ovarian", "single"], "methods": ["uniform"], "show": []}, tmp_path).runs
    assert (
        runs.status.tolist() == ["skipped", "ok"]
        and "https://" in runs.reason[0]
        and "HYPERBENCH_DATA" in runs.reason[0]
    )


def test_a_store_of_format_1_opens(tmp_path):
    import shutil

    shutil.copytree(ROOT / "tests/experiment/format-1", tmp_path / "old")
    report = hyperbench.rebuild(tmp_path / "old")
    assert report.runs.status.tolist() == ["ok", "ok"] and report.runs.iterations[0] == 73
    assert (
        len(report.scores) == 2
        and json.loads((tmp_path / "old/store/manifest.json").read_text())["format_version"] == 1
    )


def test_an_idle_worker_takes_a_slow_methods_folds(tmp_path):
    """The fit goes on only once a fold has run, so another process must have run it."""
    (tmp_path / "waits.py").write_text(
        f"""
import pathlib, time
import numpy as np
from hyperbench import Estimate, Method, Rates

class Waits(Method):
    '''Waits for a fold.'''
    breaks: bool = False

    def for_warm_up(self):
        return None

    def fit(self, records, context):
        sign = pathlib.Path({str(tmp_path)!r}) / str(self.breaks)
        while context.intervals and not sign.exists():
            time.sleep(0.01)
        sign.touch()
        assert context.intervals or not self.breaks, "in a fold"
        return Estimate(Rates(np.zeros((3, 3))))
"""
    )
    spec = {"folds": 3, "timeout_seconds": 60, "plugins": [str(tmp_path / "waits.py")], "show": []}
    spec["datasets"] = [{"name": "single", "n_traits": 3, "n_records": 12}]
    well, broken = (
        hyperbench.run(
            {**spec, "methods": [{"name": "waits", "breaks": each}]}, tmp_path / f"out{each}", jobs=2, allow_code=True
        )
        for each in (False, True)
    )
    sizes = hyperbench.simulate("single", n_traits=3, n_records=12).records.states.sum(axis=1)
    assert well.scores.held_out_log_likelihood[0] == pytest.approx(-np.log(3) * np.isin(sizes, (1, 2)).mean())
    assert broken.runs.status[0] == "failed" and "in a fold" in broken.runs.reason[0]
