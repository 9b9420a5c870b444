"""Figures that are drawn in other processes."""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import psutil
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import PowerNorm

import hyperbench
from hyperbench.report.figures import artists, curves, painters, style
from hyperbench.report.page import Page


def test_painters_give_the_same_files_import_little_and_end_with_the_command(tmp_path):
    def ready_made():
        page = Page("t")
        with style.style():
            page.figure(
                "ranks", curves.critical_difference({"a": 1, "耐": 2}, style.palette(["a", "耐"]), 2, 1, True), ""
            )
        return page.render()

    fit, others = hyperbench.fit(["100", "110", "000", "111"] * 9, "pairwise", penalty=1), psutil.Process().children()
    hyperbench.write_fit(fit, tmp_path / "here")
    with painters.allowed():
        painters.start(2)
        hyperbench.write_fit(fit, tmp_path / "there")
        there = ready_made()
        asked = [painters.begin(lambda: (os.getpid(), {"numba", "pandas"} & sys.modules.keys())) for _ in range(9)]
        assert all(pid != os.getpid() and not heavy for pid, heavy in (wait() for wait in asked))
    assert set(psutil.Process().children()) <= set(others) and there == ready_made()
    names = [path.relative_to(tmp_path / "here") for path in (tmp_path / "here").rglob("*.*") if path.is_file()]
    assert len(names) > 20
    assert all((tmp_path / "here" / name).read_bytes() == (tmp_path / "there" / name).read_bytes() for name in names)


def test_the_work_of_a_painter_that_dies_is_done_here_and_a_fault_shows(monkeypatch):
    monkeypatch.setattr(painters, "_MOST", 1)
    here = os.getpid()
    with painters.allowed():
        painters.start(2)
        assert painters.begin(lambda: os.getpid() == here or os._exit(1))()
        assert painters.begin(os.getpid)() == here
        with pytest.raises(ValueError, match="seven"):
            painters.begin(partial(int, "seven"))()


@pytest.mark.parametrize("limits", [{}, {"xlim": (1.2, 3.9), "ylim": (2.2, -3)}, {"xlim": (9, 0), "ylim": (0, 5)}])
def test_cells_look_as_matplotlib_draws_them(limits):
    values, images = np.random.default_rng(0).random((7, 5)), []
    values[1, 2] = np.nan
    for ours in (True, False):
        figure, (ax,) = style.panels(1, 3, 2)
        if ours:
            artists.show_cells(ax, values, "Blues", (0, 1), 0.5)
        else:
            ax.imshow(values, "Blues", PowerNorm(0.5, 0, 1), interpolation="nearest", aspect="auto")
        ax.set(**limits)
        images.append(np.frombuffer(FigureCanvasAgg(figure).print_to_buffer()[0], np.uint32))
    assert (images[0] != images[1]).mean() < 0.01  # a row of pixels on the edge of two cells may go to either


def test_compiling_ahead_reaches_all_of_the_defaults_kernels_but_the_lattices_and_the_likelihoods():
    code = """
from hyperbench.cli.first_use import compile_later_kernels
from hyperbench.kernels import compile
import hyperbench, hyperbench.tables
compile_later_kernels()
load, missed = compile._Cache.load_overload, set()
def noting(cache, *arguments):
    missed.update([cache.function.__module__] if cache.folder.name != "inner" else [])
    return load(cache, *arguments)
compile._Cache.load_overload = noting
fit = hyperbench.fit("tcga-lung", top=5)
hyperbench.tables.written(fit), fit.findings
print(*missed)
"""
    missed = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    assert (
        {"hyperbench.kernels.pairwise"} <= set(missed) <= {"hyperbench.kernels.pairwise", "hyperbench.kernels.lattice"}
    )
