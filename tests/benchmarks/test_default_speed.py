"""make targets: whole commands that use the default, beside version 0.2.0. No assertion is about time.

HYPERBENCH_OTHER_VERSION names a Python that has 0.2.0, with its kernels compiled. It must be the same build of Python
as this one, since builds differ by a fifth. Nothing was tuned to these seeds.
"""

import json
import sys

import numpy as np
import pandas as pd
import pytest

import hyperbench
from hyperbench.io.write import to_files
from hyperbench.wording import seconds
from timing import peer, whole_process
from two_groups import SAMPLINGS

SEED = 7


def truth(n_traits):
    settings = {"influences_per_trait": 4, "strength": 1, "sampling": "clock", "n_records": 1}
    return hyperbench.simulate("random-pairwise", seed=SEED, n_traits=n_traits, **settings).truth


def table(path, n_traits, n_records=1000):
    """Snapshots by step, with about a third of the traits present."""
    states = SAMPLINGS["step"](truth(n_traits), (n_records, 1), False, np.random.default_rng(SEED))[:, 0]
    pd.DataFrame(states * 1).add_prefix("t").rename("s{}".format).to_csv(path, index_label="id")
    return [path]


def tree(path, n_traits, n_tips):
    settings = {"influences_per_trait": 2, "strength": 1, "kind": "tree", "pace": 0.4, "loss_rate": 0.3}
    records = hyperbench.simulate("random-pairwise", seed=SEED, n_traits=n_traits, n_records=n_tips, **settings).records
    files, options = to_files(records, path)
    for name, content in files.items():
        name.write_bytes(content)
    return [path, *options]


def side_by_side(work, target, command, record, folder, suffix=""):
    """command: gives the words for a Python. Ours runs twice, since the first run may compile."""
    runs = {"theirs": peer("HYPERBENCH_OTHER_VERSION"), "first": sys.executable, "ours": sys.executable}
    old, _, new = (
        whole_process("-m", "hyperbench", *command(python), "--out", folder / f"{name}{suffix}", python=python)
        for name, python in runs.items()
    )
    detail = f"{seconds(new.seconds)} against {seconds(old.seconds)}; {new.peak / 1e6:.0f} MB ({old.peak / 1e6:.0f})"
    cpu = f"{old.processor_seconds / new.processor_seconds:.1f}× in processor time"
    record(work, f"{target}× as fast", f"{old.seconds / new.seconds:.1f}×", f"{detail}; {cpu}")


FITS = {
    "14 traits": (lambda path: table(path, 14), 3),
    "20 traits": (lambda path: table(path, 20), 4),
    "40 traits": (lambda path: table(path, 40), 4),
    "malaria": (lambda path: ["malaria"], 4),
    "a tree of 14 traits and 1,000 tips": (lambda path: tree(path, 14, 1000), 2),
    "a tree of 8 traits and 10,000 tips": (lambda path: tree(path, 8, 10_000), 2),
    "tuberculosis": (lambda path: ["tuberculosis"], 2),
}


UNMIXED = pytest.mark.xfail(reason="its chains disagree, so it does not converge")


@pytest.mark.parametrize("name", [pytest.param(name, marks=[UNMIXED] * (name == "malaria")) for name in FITS])
def test_fit(name, record, tmp_path):
    data = FITS[name][0](tmp_path / "data.csv")
    side_by_side(f"`fit`, {name}", FITS[name][1], lambda _: ["fit", *data], record, tmp_path)
    assert json.loads((tmp_path / "ours/summary.json").read_text())["converged"]


@pytest.mark.parametrize("on_tree", [True, False])
def test_predict(on_tree, record, tmp_path):
    """Each version predicts from its own fit."""
    data = tree(tmp_path / "data.csv", 14, 1000) if on_tree else table(tmp_path / "data.csv", 60, 300)
    (rows,) = data[:1] if on_tree else table(tmp_path / "rows.csv", 60, 10_000)

    def command(python):
        fitted = tmp_path / ("our-fit" if python == sys.executable else "their-fit")
        if not fitted.exists():
            whole_process("-m", "hyperbench", "fit", *data, "--no-report", "--out", fitted, python=python)
        return ["predict", fitted, "--table", rows, *(["--time", "0.5"] if on_tree else [])]

    work = "`predict --table --time`, 14 traits on a tree" if on_tree else "`predict --table`, 10,000 rows of 60 traits"
    side_by_side(work, 15 if on_tree else 10, command, record, tmp_path, ".csv")
    assert len(pd.read_csv(tmp_path / "ours.csv")) == len(pd.read_csv(tmp_path / "theirs.csv"))


def test_compare(record, tmp_path):
    data = table(tmp_path / "data.csv", 12)
    side_by_side("`compare`, 12 traits", 2, lambda _: ["compare", *data], record, tmp_path)
    (run,) = pd.read_csv(tmp_path / "ours/runs.csv").query("method == 'hypertraps'").itertuples()
    record("`hypertraps` in that comparison", "converged", "converged" if run.converged else "not converged")
    assert run.status == "ok"
