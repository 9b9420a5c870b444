"""The committed reports are what their published results give."""

import shutil

import pytest

import hyperbench
from hyperbench.experiment.document import bundled
from hyperbench.experiment.published import Published
from hyperbench.experiment.publishing import check_scoring
from support import ROOT


@pytest.mark.parametrize("name", bundled())
def test_a_copy_gives_the_committed_report(name, tmp_path):
    copy = shutil.copytree(ROOT / "reports" / name, tmp_path / name, ignore=shutil.ignore_patterns("store"))
    check_scoring(Published.read(copy).manifest(), f"Run make report-{name}.")
    hyperbench.rebuild(copy)
    assert (copy / "report.md").read_bytes() == (ROOT / "reports" / name / "report.md").read_bytes()
