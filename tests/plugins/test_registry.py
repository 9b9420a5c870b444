import json
import subprocess
import sys

import pytest

from hyperbench.errors import BrokenPlugin
from hyperbench.plugins import registry
from hyperbench.plugins.conformance import check_method
from support import FAULTY, ROOT, slow

BUILT_IN = sorted(set(registry.methods.installed()) - {"program", "hyperhmm-cpp"})


@pytest.mark.parametrize("name", [slow(name) if name == "hypertraps" else name for name in BUILT_IN])
def test_built_in_methods_conform(name):
    method = registry.methods.create(name, {"max_iterations": 250} if name == "hypertraps" else {})
    outcomes = dict(check_method(method))
    assert len(outcomes) >= 5
    assert not any(outcomes.values()), outcomes


def test_check_passes_the_example_and_fails_a_cheat(cli):
    assert cli("check", "frequency", "--plugin", ROOT / "examples/frequency-plugin/hyperbench_frequency.py").status == 0
    outcome = cli("check", "unseeded", "--plugin", FAULTY)
    assert outcome.status == 1 and "FAIL  repeatable" in outcome.out


def test_plugins_load_lazily():
    code = (
        "import sys; from hyperbench.plugins.registry import methods; methods.names(); methods.load('uniform');"
        "print([m for m in ('emcee', 'hyperbench_methods.mhn', 'pandas') if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.fixture
def broken_install(tmp_path, monkeypatch):
    (tmp_path / "broken-1.dist-info").mkdir()
    (tmp_path / "broken-1.dist-info/METADATA").write_text("Name: broken\nVersion: 1\n")
    (tmp_path / "broken-1.dist-info/entry_points.txt").write_text(
        "[hyperbench.methods]\nbroken = broken_plugin:Broken\n"
    )
    (tmp_path / "broken_plugin.py").write_text("import a_library_that_is_missing\n")
    monkeypatch.syspath_prepend(tmp_path)
    registry._entry_points.cache_clear()
    yield
    registry._entry_points.cache_clear()


def test_a_broken_plugin_shows_its_error_and_breaks_nothing_else(broken_install, cli, tmp_path):
    listed = {each["name"]: each for each in json.loads(cli("list", "--json").out)["methods"]}
    assert "a_library_that_is_missing" in listed["broken"]["reason"] and listed["hyperhmm"]["available"]
    assert listed["hyperhmm"]["settings"]["tolerance"]["default"] == 0.001
    with pytest.raises(BrokenPlugin):
        registry.methods.load("broken")
    (tmp_path / "e.yaml").write_text("datasets: [single]\nmethods: [broken, uniform]\nshow: []")
    assert cli("run", tmp_path / "e.yaml", "--out", tmp_path / "out").status == 1
    rows = (tmp_path / "out/runs.csv").read_text().splitlines()
    assert "a_library_that_is_missing" in rows[1] and ",ok," in rows[2]


def test_two_plugins_with_one_name_are_refused(cli, tmp_path):
    first, second = tmp_path / "v1.py", tmp_path / "v2.py"
    first.write_text(FAULTY.read_text())
    second.write_text(FAULTY.read_text() + "\nX = 2\n")
    outcome = cli("list", "--plugin", first, "--plugin", second)
    assert outcome.status == 2 and str(first) in outcome.err and str(second) in outcome.err
    assert cli("list", "--plugin", first, "--plugin", first).status == 0
    for name, other in (("RAISES", "Raises in"), ("Uniform", "hyperbench_methods.uniform")):
        second.write_text(FAULTY.read_text() + f"\nclass {name}(Raises): ...\n")
        outcome = cli("list", "--plugin", second)
        assert outcome.status == 2 and other in outcome.err and f"{name} in {second}" in outcome.err
