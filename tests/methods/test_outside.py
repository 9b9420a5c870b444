import os
import shutil
import sys

import numpy as np
import psutil
import pytest

import hyperbench
from hyperbench import Refusal
from hyperbench.plugins.registry import methods
from support import ROOT, lacking, ordering, snapshots

DATA = snapshots("100", "110", "110", "010")


def script(tmp_path, text):
    path = tmp_path / "a b; $(echo).py"
    path.write_text(f"#!{sys.executable}\nimport json, os, subprocess, sys, time\n{text}\n")
    path.chmod(0o755)
    return str(path)


def test_a_program_gets_its_arguments_untouched_in_a_scratch_folder(tmp_path):
    path = script(
        tmp_path,
        "given = json.load(open('input.json'))\n"
        "assert sys.argv[1] == '$HOME; *' and given['states'][3] == [0, 1, 0] and 'truth' not in given\n"
        "answer = {'transitions': [['000', given['options']['first'], 1]], 'stop_reason': os.getcwd()}\n"
        "json.dump(answer, open('output.json', 'w'))",
    )
    fit = hyperbench.fit(DATA, "program", command=[path, "$HOME; *"], options={"first": 3})
    assert ordering(fit)[:, 0] == pytest.approx([0, 0, 1])
    assert not os.path.exists(fit.summary["stop_reason"]) and not fit.summary["converged"]


def test_the_example_in_another_language():
    if not shutil.which("node"):
        lacking("node is not installed")
    fit = hyperbench.fit(DATA, "program", command=["node", str(ROOT / "examples" / "frequency.js")])
    assert np.diag(fit.matrices["influence"]) == pytest.approx(np.log([3.5 / 1.5, 3.5 / 1.5, 0.5 / 4.5]))


def test_a_failure_shows_the_programs_words(tmp_path):
    with pytest.raises(RuntimeError, match="status 1: out of cheese"):
        hyperbench.fit(DATA, "program", command=[script(tmp_path, "sys.exit('out of cheese')")])


@pytest.mark.slow
def test_a_time_out_kills_what_the_program_started(tmp_path):
    path = script(
        tmp_path,
        "child = subprocess.Popen(['sleep', '300'])\nopen(sys.argv[1], 'w').write(str(child.pid))\ntime.sleep(300)",
    )
    with pytest.raises(TimeoutError):
        hyperbench.fit(DATA, "program", command=[path, str(tmp_path / "pid")], max_seconds=2)
    pid = int((tmp_path / "pid").read_text())
    alive = psutil.wait_procs([psutil.Process(pid)], 2)[1] if psutil.pid_exists(pid) else []
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in alive)


def test_cpp_skips_without_a_binary_and_warns_about_pairs(monkeypatch):
    monkeypatch.delenv("HYPERBENCH_HYPERHMM_CPP", raising=False)
    with pytest.raises(Refusal, match="executable"):
        hyperbench.fit(DATA, "hyperhmm-cpp")
    assert "different likelihood" in methods.create("hyperhmm-cpp").caveat(hyperbench.read(["00 10"]))


def test_cpp_files_have_trait_one_in_the_highest_bit(tmp_path):
    path = script(
        tmp_path,
        "assert open(sys.argv[2], 'rb').read() == b'100\\n110\\n110\\n010\\n'\n"
        "open('transitions_out.txt', 'w').write('From To Probability\\n0 4 0.9\\n0 1 0.1\\n4 6 1\\n')",
    )
    fit = hyperbench.fit(DATA, "hyperhmm-cpp", executable=path)
    assert hyperbench.predict(fit, "000")["next"] == pytest.approx({"1": 0.9, "2": 0, "3": 0.1})
    assert hyperbench.predict(fit, "100")["next"]["2"] == 1
