import pytest

from hyperbench import machine
from hyperbench.experiment import task


class InProcess:
    """A backend with no worker to start."""

    slots = 1

    def __init__(self, jobs):
        pass

    def run(self, work):
        result = task.perform(work, lambda _: None)
        result.values["machine"] = machine.describe()
        return result

    def close(self):
        pass


@pytest.fixture(scope="module")
def in_process():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hyperbench.api.experiments.Local", InProcess)
        yield


@pytest.fixture
def no_drawing(no_figures, monkeypatch):
    monkeypatch.setattr("hyperbench.report.page.Page.figure", lambda *_, **__: None)


@pytest.fixture
def no_figures(monkeypatch):
    """Spares the drawing in tests that are about the store."""
    for section in ("sweeps.swept_settings", "accuracy.ranking", "speed.runtime", "speed.convergence"):
        monkeypatch.setattr(f"hyperbench.report.{section}", lambda *_: None)
