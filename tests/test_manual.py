"""The commands and examples of the README and docs, run on the files in examples/."""

import re
import shlex
import shutil
import subprocess
from functools import partial

import pytest
import typer

from hyperbench.cli.app import app
from hyperbench.errors import Unavailable
from hyperbench.experiment.document import bundled
from support import ROOT, lacking, slow

pytestmark = pytest.mark.usefixtures("blank_figures")
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "reports/README.md"]
LONGEST = ("experiments.md", "methods.md", "walk-through.md")
each_page = partial(pytest.mark.parametrize, "page", ids=lambda page: str(page.relative_to(ROOT)))


def check_without_running(words):
    if words[0] == "make":
        subprocess.run(["make", "--dry-run", *words[1:]], cwd=ROOT, check=True, capture_output=True)
    elif words[0] == "dask":
        from distributed.cli import dask_scheduler, dask_worker

        {"scheduler": dask_scheduler, "worker": dask_worker}[words[1]].main.make_context(words[1], words[2:])
    elif words[0] == "hyperbench":
        typer.main.get_command(app).commands[words[1]].make_context(words[1], words[2:])


@each_page([slow(page) if page.name in LONGEST else page for page in PAGES])
def test_its_examples_run(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples", tmp_path / "examples"))
    for kind, text in re.findall(r"^```([^\n]*)\n(.*?)^```", page.read_text(), re.M | re.S):
        if name := re.match(r"# (\S+\.(?:py|yaml))\n", text):
            (tmp_path / "examples" / name[1]).write_text(text)
        elif kind.startswith("python"):
            code = compile(text, str(page), "exec")
            if kind == "python":
                try:
                    exec(code, {})
                except Unavailable as error:
                    lacking(str(error))
        for line in text.splitlines() if kind in ("sh", "console") else ():
            words = shlex.split(line, comments=True)
            if kind == "console":
                check_without_running(words)
                continue
            if "node" in line and not shutil.which("node"):
                lacking("node is not installed")
            assert words[0].endswith("hyperbench")
            outcome = cli(*words[1:])
            assert outcome.status == 0, (line, outcome.err)


@each_page(PAGES)
def test_its_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / path).exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / path).read_text(), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_every_bundled_experiment_has_a_report_and_together_they_are_small():
    index = (ROOT / "reports/README.md").read_text()
    assert all(f"({name}/report.md)" in index for name in bundled())
    published = [path for path in ROOT.glob("reports/**/*") if path.is_file() and "store" not in path.parts]
    assert sum(path.stat().st_size for path in published) < 20e6


def test_the_leaderboard_is_short_enough_to_read():
    assert len((ROOT / "reports/leaderboard/report.md").read_text().split()) < 5000
