"""Reports as a reader meets them: in a browser, and label by label."""

import itertools
import json
import os
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import hyperbench
from hyperbench.report import page
from hyperbench.report.figures import curves, style
from hyperbench.report.figures import files as figure_files
from support import ROOT, lacking

# Loads each report in a frame of each width, and lists what is fetched, overlaps or sticks out.
PROBE = """<body><script>
const problems = [];
async function check([name, html], width) {
  const frame = Object.assign(document.createElement("iframe"), {srcdoc: html, width, height: 900});
  await new Promise(done => { frame.onload = done; document.body.append(frame); });
  const doc = frame.contentDocument, note = text => problems.push(`${name} at ${width}: ${text}`);
  for (const entry of frame.contentWindow.performance.getEntriesByType("resource")) note("fetched " + entry.name);
  for (const e of doc.querySelectorAll("[src], [href]"))
    if (!/^(data:|#)/.test(e.getAttribute("src") ?? e.getAttribute("href"))) note("outside reference");
  if (doc.scripts.length) note("script");
  if (doc.documentElement.scrollWidth > width) note("the page scrolls sideways");
  for (const image of doc.images)
    if (!image.naturalWidth || image.width < 0.6 * image.naturalWidth) note("image " + image.alt);
  for (const e of doc.querySelectorAll("h1, h2, h3, p, li, td, th, figcaption"))
    if (e.scrollWidth > e.clientWidth + 1) note("text overflows: " + e.textContent);
  const boxes = [...doc.body.children].map(e => e.getBoundingClientRect());
  if (boxes.some((box, i) => i && box.top < boxes[i - 1].bottom - 1)) note("blocks overlap");
  frame.remove();
}
(async () => {
  for (const report of REPORTS) for (const width of [1280, 380]) await check(report, width);
  document.body.textContent = "RESULT" + JSON.stringify(problems) + "END";
})();
</script>"""


def label_problems(figure):
    """Texts that are cut off or that overlap, as the figure was last drawn."""
    drawn, draw = [], Text.draw

    def spy(text, renderer):
        if text.get_visible() and text.get_text().strip():
            drawn.append((text.get_text(), text.get_window_extent(renderer).padded(-1)))
        draw(text, renderer)

    figure.set_layout_engine("none")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", spy)
        figure.draw_without_rendering()
    cut = [
        text
        for text, box in drawn
        if not (figure.bbox.contains(box.x0, box.y0) and figure.bbox.contains(box.x1, box.y1))
    ]
    return cut + [(a, b) for (a, one), (b, other) in itertools.combinations(drawn, 2) if one.overlaps(other)]


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """A fit with 20 long names and an experiment with every section; and the faults in their labels."""
    folder, problems, lay_out = tmp_path_factory.mktemp("reports"), [], figure_files.lay_out

    def checked(figure):
        lay_out(figure)
        problems.extend(label_problems(figure))

    states = np.random.default_rng(0).random((30, 20)) < np.linspace(0.5, 0.02, 20)
    frame = pd.DataFrame(states, columns=[f"Resistance to antimicrobial compound {j}" for j in range(20)])
    spec = {
        "folds": 2,
        "datasets": [{"name": "double", "n_traits": [3, 4, 5, 6], "n_records": 40}, "tcga-lung"],
        "methods": [
            {"name": "hyperhmm", "bootstrap": [0, 5]},
            {"name": "hypertraps", "max_iterations": 12},
            "oncotree",
            "program",
        ],
        "show": ["tcga-lung"],
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(figure_files, "lay_out", checked)
        hyperbench.write_fit(hyperbench.fit(frame, "pairwise", penalty=3, bootstrap=2), folder / "fit")
        hyperbench.run(spec, folder / "run")
    return folder, problems


@pytest.mark.xdist_group("pages")
def test_no_label_overlaps_or_is_cut_off(reports):
    folder, problems = reports
    assert {path.stem for path in (folder / "fit/figures").glob("*.svg")} >= {
        "ordering",
        "flux",
        "follows",
        "data",
        "precedence",
        "trace",
    }
    assert {path.stem for path in (folder / "run/figures").glob("*.png")} >= {"critical-difference", "truth-by-setting"}
    assert problems == []


@pytest.mark.parametrize("n_methods", [2, 16, 30])
def test_a_critical_difference_figure_has_room_for_every_name(n_methods):
    mean_ranks = {f"hypertraps (likelihood=sampled, sigma={i})": 1 + i / 2 for i in range(n_methods)}
    with style.style():
        figure = curves.critical_difference(mean_ranks, style.palette(list(mean_ranks)), n_methods, 2.5, True)
        figure_files.lay_out(figure)
        assert label_problems(figure) == []


@pytest.mark.xdist_group("pages")
def test_pages_in_a_browser(reports, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or lacking("Chromium is not installed")
    paths = [*reports[0].glob("*/report.html"), *ROOT.glob("reports/*/report.html")]
    pages = json.dumps([[path.parent.name, path.read_text()] for path in paths]).replace("</", "<\\/")
    (tmp_path / "probe.html").write_text('<meta charset="utf-8">' + PROBE.replace("REPORTS", pages))
    quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    command = [
        browser,
        "--headless",
        *quiet,
        "--host-resolver-rules=MAP * ~NOTFOUND",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    command += [
        f"--user-data-dir={tmp_path / 'profile'}",
        "--virtual-time-budget=60000",
        "--dump-dom",
        (tmp_path / "probe.html").as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=180, check=True).stdout
    assert json.loads(dom.rpartition("RESULT")[2].partition("END")[0]) == []


def test_markdown_shows_text_as_typed():
    from markdown_it import MarkdownIt
    from markupsafe import escape

    for text in ["<b>$x_$</b>", "*a* _b_ `c` [d](e) ![f](g) ~~h~~ a|b &amp; \\", "# one", "- two", "3. three"]:
        report = page.Page("t")
        report.text(text)
        report.table(pd.DataFrame({"name": [text]}))
        html = MarkdownIt("js-default").render(bytes(report.render()["report.md"]).decode())
        assert f"<p>{escape(text)}</p>" in html and f"<td>{escape(text)}</td>" in html
