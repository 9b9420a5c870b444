import gc
import os
import sys

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

import hyperbench
from hyperbench.cli.app import main
from hyperbench.errors import Unavailable
from hyperbench.experiment import backends
from hyperbench.report import page
from hyperbench.report.figures import files, style
from support import Outcome, lacking

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
os.environ |= {"HYPERBENCH_OFFLINE": "1", "MPLBACKEND": "agg"}
if folder := os.environ.get("HYPERBENCH_DATA"):
    os.environ["HYPERBENCH_DATA"] = os.path.abspath(folder)
if "PYTEST_XDIST_WORKER" in os.environ:  # every core is busy, and a BLAS thread that waits for one spins
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    threadpool_limits(1)
gc.set_threshold(300_000)  # as in the program


def pytest_collection_modifyitems(items):
    """The readers need few kernels, so one core starts on them while the other compiles what both will need."""
    items.sort(key=lambda item: item.path.parent.name != "data")


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def workers_are_kept():
    """An experiment takes over the idle workers of the one before, since each needs seconds to start."""
    kept, usual_path = [], sys.path[:]

    class Pool(backends.Pool):
        def __init__(self):
            super().__init__()
            self.is_usual = sys.path == usual_path
            while kept and self.is_usual:
                self._idle.append(kept.pop())

        def run(self, task):
            self.is_usual &= not task.memory_mb  # the limit stays in the worker's environment
            return super().run(task)

        def close(self):
            with self._lock:
                while self._idle and self.is_usual:
                    kept.append(self._idle.pop(0))
            super().close()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backends, "Pool", Pool)
        yield
    for worker in kept:
        worker.close()


@pytest.fixture
def blank_figures(monkeypatch):
    """Each figure is put together, but its files are empty, since rendering takes five times as long."""

    def draw(drawable, dpi, vector, prefer_svg):
        with style.style():
            inches = tuple((drawable() if callable(drawable) else drawable).get_size_inches())
        return files.Drawn({"png": b"", vector: b""}, ("image/png", b""), inches, dpi, set())

    monkeypatch.setattr(page, "draw", draw)


@pytest.fixture(scope="session")
def public():
    """A public dataset's records, by name."""

    def load(name):
        try:
            return hyperbench.read(name)
        except Unavailable as error:
            return lacking(str(error))

    return load


@pytest.fixture
def cli(capsys):
    """Runs a command in this process."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(each) for each in arguments])
        return Outcome(stop.value.code, *capsys.readouterr())

    return run
