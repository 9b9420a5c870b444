import threading
import time

import pandas as pd
import pytest

import hyperbench
from hyperbench import progress
from support import FAULTY, snapshots

pytestmark = pytest.mark.usefixtures("blank_figures")


def test_the_status_has_the_phase_the_share_done_and_the_time_left(monkeypatch):
    with progress.phase("Fitting"), progress.phase("Resampling", 8) as step, progress.phase("Iterating", 5):
        monkeypatch.setattr(time, "monotonic", lambda: step.begun + 60)
        assert str(progress.status()) == "Fitting, resampling: 60 s so far"
        step(2)
        assert str(progress.status()) == "Fitting, resampling: 25% done, about 3 min left"
    assert progress.status() is None


def test_a_piped_command_writes_plain_lines(cli, tmp_path, monkeypatch):
    shown, seen = progress.shown, threading.Event()
    monkeypatch.setattr(progress, "shown", lambda show: shown(lambda now: (show(now), seen.set()), 0.01, 0))
    outcome = cli("fit", "double", "--method", "pairwise", "--set", "bootstrap=20", "--out", tmp_path / "out")
    assert outcome.status == 0 and seen.is_set() and "\x1b" not in outcome.err and "\r" not in outcome.err
    assert "Writing the results: 1 s so far" in outcome.err.splitlines()


@pytest.mark.slow
def test_compare_keeps_to_its_time_and_says_what_it_left_out(cli, tmp_path):
    (data := tmp_path / "data.txt").write_text("10000\n11000\n01000\n11010\n10000\n01101\n")
    methods = ("--plugin", FAULTY, "--method", "hangs", "--method", "uniform")
    hyperbench.compare(data, tmp_path / "warm", ["uniform"], jobs=2)  # starting and compiling count toward the limit
    outcome = cli("compare", data, *methods, "--max-seconds", 4, "--jobs", 2, "--out", tmp_path / "out")
    assert outcome.status == 0 and "Left out to keep to the time limit: hangs." in outcome.out
    assert pd.read_csv(tmp_path / "out" / "runs.csv").status.tolist() == ["skipped", "ok"]


def test_with_no_time_at_all_everything_is_left_out(tmp_path):
    made = hyperbench.compare(snapshots("10", "11", "01"), tmp_path, ["uniform", "independent"], max_seconds=1e-9)
    assert not made.has_failures and any("time limit: uniform, independent." in each for each in made.findings)
