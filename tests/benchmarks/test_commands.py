"""make targets: what a user waits for, against the imports that any such program needs. No assertion is about time."""

import json

import numpy as np
import pandas as pd
import pytest

from hyperbench.experiment.observed import CONTROLS
from hyperbench.plugins import registry
from hyperbench.wording import seconds
from timing import whole_process

BOOTSTRAP = "fit ovarian --method hyperhmm --set bootstrap=100"
IMPORTS = "numba, pandas, seaborn"


@pytest.mark.parametrize(
    ("command", "imports", "cache", "repeats", "target"),
    [
        (BOOTSTRAP, IMPORTS, "", 5, "1.6×"),
        (f"{BOOTSTRAP} --no-report", "numba, pandas", "", 5, "2×"),
        (BOOTSTRAP, IMPORTS, "empty", 3, "5×"),
        ("fit ovarian", IMPORTS, "", 5, "2.5×"),
        ("fit ovarian", IMPORTS, "empty", 3, "5×"),
        ("compare ovarian", IMPORTS, "", 3, "10×"),
        ("compare ovarian, without hypertraps", IMPORTS, "", 1, "10×"),
    ],
)
def test_against_the_imports(command, imports, cache, repeats, target, record, tmp_path):
    arguments, left_out = command.partition(",")[0].split(), command.partition("without ")[2]
    if left_out:
        names = {*registry.methods.names()} - {left_out, "program", "hyperhmm-cpp", *CONTROLS}
        arguments += [f"--method={name}" for name in sorted(names)]

    def ours(k):
        variables = {"NUMBA_CACHE_DIR": str(tmp_path / f"cache{k}")} if cache else {}
        return whole_process("-m", "hyperbench", *arguments, "--out", tmp_path / f"out{k}", **variables)

    if not cache:
        ours("first")
    rounds = [[whole_process("-c", f"import {imports}").seconds, *ours(k)[:2]] for k in range(repeats)]
    theirs, own, peak = np.median(rounds, axis=0)
    out = tmp_path / "out0"
    assert (out / "report.html").exists() == ("--no-report" not in command)
    if command.startswith("compare"):
        assert len(pd.read_csv(out / "scores.csv")) == 14 - bool(left_out)
    else:
        assert json.loads((out / "summary.json").read_text())["converged"]
    work = f"`{command}`{', with an empty numba cache' if cache else ''}, against importing {imports}"
    detail = f"{seconds(own)} against {seconds(theirs)}; {peak / 1e6:.0f} MB"
    record(work, f"at most {target}", f"{own / theirs:.1f}×", detail)


def test_memory_at_24_traits(record, tmp_path):
    data, out, program = tmp_path / "double.txt", tmp_path / "out", ("-m", "hyperbench")
    whole_process(*program, "simulate", "double", "--set", "n_traits=24", "--set", "copies=2", "--out", data)
    elapsed, peak, _ = whole_process(*program, "fit", data, "--method", "hyperhmm", "--out", out)
    summary = json.loads((out / "summary.json").read_text())
    assert summary["converged"]
    (out / "fit.npz").unlink()
    detail = f"{seconds(elapsed)}, of which the fit {seconds(summary['fit_seconds'])}"
    record("peak memory of `fit --method hyperhmm` on double, L = 24", "at most 2.4 GB", f"{peak / 1e9:.2f} GB", detail)
