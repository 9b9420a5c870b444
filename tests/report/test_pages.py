"""Reports as a reader meets them: in a browser, and label by label."""

import itertools

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import hyperbench
from browser import browser
from hyperbench.experiment.document import bundled
from hyperbench.report import page
from hyperbench.report.figures import curves, style
from hyperbench.report.figures import files as figure_files
from support import ROOT, slow

# Opens every fold, and lists what overlaps or sticks out.
PROBE = """(() => {
  const problems = [], page = document.documentElement;
  for (const fold of document.querySelectorAll("details")) fold.open = true;
  for (const e of document.querySelectorAll("[src], [href]"))
    if (!/^(data:|#|figures[/])/.test(e.getAttribute("src") ?? e.getAttribute("href"))) problems.push("outside");
  if (page.scrollWidth > page.clientWidth) problems.push("the page scrolls sideways");
  for (const image of document.images)
    if (!image.naturalWidth || image.width < 0.6 * image.naturalWidth) problems.push("image " + image.alt);
  for (const e of document.querySelectorAll("h1, h2, h3, p, li, td, th, figcaption, summary"))
    if (e.scrollWidth > e.clientWidth + 1) problems.push("text overflows: " + e.textContent);
  const boxes = [...document.querySelectorAll("body > :not(script)")].map(e => e.getBoundingClientRect());
  if (boxes.some((box, i) => i && box.top < boxes[i - 1].bottom - 1)) problems.push("blocks overlap");
  return problems;
})()"""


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


def a_fit_with_long_names(folder):
    states = np.random.default_rng(0).random((30, 20)) < np.linspace(0.5, 0.02, 20)
    frame = pd.DataFrame(states, columns=[f"Resistance to antimicrobial compound {j}" for j in range(20)])
    hyperbench.write_fit(hyperbench.fit(frame, "pairwise", penalty=3, bootstrap=2), folder)


def an_experiment_with_every_section(folder):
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
    hyperbench.run(spec, folder)


@pytest.mark.parametrize(
    ("write", "figures", "n_scripts"),
    [
        (a_fit_with_long_names, {"ordering", "flux", "follows", "data", "precedence", "trace"}, 0),
        slow(an_experiment_with_every_section, {"critical-difference", "truth-by-setting"}, 1),
    ],
)
def test_nothing_overlaps_or_is_cut_off(write, figures, n_scripts, tab, tmp_path, monkeypatch):
    problems, lay_out = [], figure_files.lay_out

    def checked(figure):
        lay_out(figure)
        problems.append(label_problems(figure))

    monkeypatch.setattr(figure_files, "lay_out", checked)
    write(tmp_path)
    for ending in ("png", "svg"):
        drawn = {path.stem for path in tmp_path.glob(f"figures/*.{ending}")}
        assert drawn >= figures and len(problems) == len(drawn) and not any(problems), problems
    check_in_browser(tab, tmp_path / "report.html", n_scripts)


@pytest.mark.parametrize("n_methods", [2, 16, 30])
def test_a_critical_difference_figure_has_room_for_every_name(n_methods):
    mean_ranks = {f"hypertraps (likelihood=sampled, sigma={i})": 1 + i / 2 for i in range(n_methods)}
    with style.style():
        figure = curves.critical_difference(mean_ranks, style.palette(list(mean_ranks)), n_methods, 2.5, True)
        figure_files.lay_out(figure)
        assert label_problems(figure) == []


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with browser(tmp_path_factory.mktemp("profile")) as opened:
        yield opened


def check_in_browser(tab, path, most_scripts):
    """A new report loads nothing, and a published one only its figures."""
    tab.open(path)
    allowed = ("data:", path.as_uri(), *[(path.parent / "figures").as_uri()] * path.is_relative_to(ROOT))
    requests = [sent["request"]["url"] for sent in tab.said("Network.requestWillBeSent")]
    assert path.as_uri() in requests and all(url.startswith(allowed) for url in requests), path
    assert tab.value("document.scripts.length") <= most_scripts
    for width in (1280, 380):
        tab.resize(width)
        assert tab.value(PROBE) == [], (path, width)
    assert tab.said("Log.entryAdded") == tab.said("Runtime.exceptionThrown") == [], path


@pytest.mark.slow
@pytest.mark.parametrize("name", bundled())
def test_the_published_pages_in_a_browser(name, tab):
    check_in_browser(tab, ROOT / "reports" / name / "report.html", 1)


def opened(tab, report, folder):
    for name, content in report.render().items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    tab.open(folder / "report.html")


def test_tables_sort_by_value_from_the_keyboard(tab, tmp_path):
    ascending = {
        "score": ["-inf", "-10.5 (worse)", "-2.25 (best)", "1e-05", "under 0.001", "0.001 ± 0.2", "9", "1,200", "inf"],
        "time": ["0.5 ms", "90 ms", "≥ 100 ms", "0.9 s", "2 s ‡", "≥ 10 s", "11 s", "1,000 s", "2,000 s"],
        "share": ["0 of 3", "5% ± 1%", "10 of 140", "9% †", "1 of 10", "87%", "9 of 10", "99%", "1,000 of 1,000"],
        "name": ["3p", "17q", "a", "B", "m2", "m10", "m11", "x", "z"],
    }
    shuffled = pd.DataFrame({name: np.random.default_rng(len(name)).permutation(v) for name, v in ascending.items()})
    shuffled = pd.concat([shuffled[:4], pd.DataFrame("–", [0], shuffled.columns), shuffled[4:]])
    report = page.Page("t", sortable=True)
    report.table(shuffled)
    opened(tab, report, tmp_path)
    for k, (name, expected) in enumerate(ascending.items()):
        cells = f"[...document.querySelector('tbody').rows].map(row => row.cells[{k}].textContent)"
        tab.press("Tab")
        for key, order, direction in (
            ("Enter", [*expected, "–"], "ascending"),
            (" ", [*expected[::-1], "–"], "descending"),
            ("Enter", shuffled[name].tolist(), None),
        ):
            tab.press(key)
            assert tab.value(cells) == order
            assert tab.value("document.activeElement.parentNode.getAttribute('aria-sort')") == direction


def test_details_open_from_the_keyboard_and_stay_out_of_the_markdown(tab, tmp_path):
    report, hostile = page.Page("t", sortable=True, linked=True), "<script>document.title = 'run'</script>"
    with report.details(hostile):
        report.text("inner")
        with report.details("deeper"):
            report.table(pd.DataFrame({hostile: [hostile, "b"]}))
    with report.details("empty"):
        report.text("")
    report.verbatim("second", hostile)
    with report.details("unfolded", fold=False), style.style():
        report.figure("dots", style.panels(1, 2, 2)[0], "outer")
    opened(tab, report, tmp_path)
    markdown = (tmp_path / "report.md").read_text()
    assert "&lt;/script&gt;; second." in markdown and "outer" in markdown
    assert not any(word in markdown for word in ("inner", "deeper", "empty", "unfolded", "|"))
    assert "inner" not in tab.value("document.body.innerText")
    tab.press("Tab")
    tab.press("Enter")
    assert "inner" in tab.value("document.body.innerText") and tab.value("document.title") == "t"
    assert tab.value("document.images[0].naturalWidth") == 220
    assert [path.name for path in (tmp_path / "figures").iterdir()] == ["dots.png"]


def test_markdown_shows_text_as_typed():
    from markdown_it import MarkdownIt
    from markupsafe import escape

    for text in ["<b>$x_$</b>", "*a* _b_ `c` [d](e) ![f](g) ~~h~~ a|b &amp; \\", "# one", "- two", "3. three"]:
        report = page.Page("t")
        report.text(text)
        report.table(pd.DataFrame({"name": [text]}))
        html = MarkdownIt("js-default").render(bytes(report.render()["report.md"]).decode())
        assert f"<p>{escape(text)}</p>" in html and f"<td>{escape(text)}</td>" in html
