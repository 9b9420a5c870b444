import os

import pytest
from hypothesis import settings

import hyperbench
from hyperbench.cli.app import main
from hyperbench.errors import Unavailable
from support import Outcome, lacking

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
os.environ |= {"HYPERBENCH_OFFLINE": "1", "MPLBACKEND": "agg"}
if folder := os.environ.get("HYPERBENCH_DATA"):
    os.environ["HYPERBENCH_DATA"] = os.path.abspath(folder)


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
