"""Figures and tables to print."""

import base64
import io
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from PIL import Image

import hyperbench
from hyperbench.cli.app import main
from hyperbench.io.table_text import csv, escape, latex
from hyperbench.report.figures import matrices, style
from hyperbench.report.output import Output
from hyperbench.report.page import Page
from support import lacking

SVG = "{http://www.w3.org/2000/svg}"
AWKWARD = ['1.23456 style="x"', "<g>$a_b$</g>", "β-lactam"]


def files_of(names, **output):
    page = Page("t", vector=True, output=Output(**output))
    with style.style():
        figure, (ax,) = style.panels(1, 4, 3)
        matrices.bubbles(np.eye(len(names)), np.full((len(names),) * 2, 0.1), names, len(names)).draw_alone(ax)
        page.figure("f", figure, "A caption.")
    return page.render()


def test_an_svg_keeps_its_text():
    root = ElementTree.fromstring(files_of(AWKWARD)["figures/f.svg"])
    assert set(AWKWARD) <= {text.text for text in root.iter(f"{SVG}text")}


def test_a_heat_map_in_an_svg_has_many_pixels_for_each_cell():
    """Some programs would blur an image that had just one."""
    page = Page("t")
    page.figure("f", matrices.heat_map(np.eye(2), "ab", "value", "gray", 1).figure(), "")
    image = next(ElementTree.fromstring(page.render()["figures/f.svg"]).iter(f"{SVG}image"))
    content = base64.b64decode(image.get("{http://www.w3.org/1999/xlink}href").partition(",")[2])
    assert min(Image.open(io.BytesIO(content)).size) > 300


def test_a_page_shows_a_figure_of_many_discs_as_pixels():
    few, many = (files_of([*map(str, range(n))])["report.html"] for n in (3, 30))
    assert b"image/svg+xml" in few and b"image/webp" in many and len(many) < 100_000


@pytest.mark.parametrize("vector", ["svg", "pdf"])
def test_files_have_the_same_bytes_each_time_and_the_resolution_asked_for(vector, monkeypatch):
    first = files_of(AWKWARD, vector=vector, dpi=300)
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "0")
    assert files_of(AWKWARD, vector=vector, dpi=300) == first
    assert b"/Type3" not in first[f"figures/f.{vector}"]
    image = Image.open(io.BytesIO(first["figures/f.png"]))
    assert image.size == (1200, 900) and image.info["dpi"] == pytest.approx((300, 300), abs=0.01)


def test_an_experiment_takes_the_options_and_bad_ones_are_refused_first(tmp_path):
    spec = {"datasets": ["logic", "single"], "methods": ["uniform"], "show": []}
    with pytest.raises(hyperbench.Refusal, match="dpi"):
        hyperbench.run(spec, tmp_path / "out", dpi=5)
    assert not (tmp_path / "out").exists()
    hyperbench.run(spec, tmp_path)
    assert (tmp_path / "figures/runtime-by-dataset.svg").exists() and not (tmp_path / "tables").exists()
    with pytest.raises(SystemExit, match="0"):
        main(["report", str(tmp_path), "--vector", "pdf", "--latex", "--dpi", "60"])
    assert {path.suffix for path in tmp_path.glob("figures/*")} == {".png", ".pdf"}
    assert "uniform" in (tmp_path / "tables/runtime.tex").read_text()


def test_latex_escapes_names_and_keeps_their_hyphens():
    assert escape(r"\input{a_b} 5% & $x^2 #~") == (
        r"{\textbackslash}input\{a\_b\} 5\% \& \$x{\textasciicircum}2 \#{\textasciitilde}"
    )
    table = pd.DataFrame({"trait": ["-8p", "[β]--"], "log_rate": [-0.12345, np.nan]})
    assert latex(table).splitlines()[1:7] == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"trait & log\_rate \\",
        r"\midrule",
        r"-8p & \ensuremath{-}0.123 \\",
        r"{[}\ensuremath{\beta}{]}-{}- & {\textendash} \\",
    ]


def test_latex_leaves_other_scripts_for_xelatex():
    assert escape("Жук 耐 ą") == "Жук 耐 ą"


def test_latex_keeps_every_row_and_column():
    with pd.option_context("styler.render.max_elements", 10):
        assert latex(pd.DataFrame([["x", "x"]] * 30, columns=["a", "a"])).count("x & x") == 30
    assert "a & b" in latex(pd.DataFrame(columns=["a", "b"]))


def test_latex_compiles(tmp_path):
    engine = shutil.which("pdflatex") or lacking("pdflatex is not installed")
    names = [
        *map(chr, range(33, 127)),
        *"αβεφΔΩµ→←↔±≥≤≈∅∞†…–×é²°",
        "aac(6\N{PRIME})-Ib",
        r"\undefined",
        "a\n\nb",
        "word " * 40,
    ]
    (tmp_path / "long.tex").write_text(latex(pd.DataFrame({"[name]": names, "n": -1.5})))
    (tmp_path / "short.tex").write_text(latex(pd.DataFrame({"(a)": AWKWARD})))
    body = r"\begin{document}\input{long}\input{short}\end{document}"
    (tmp_path / "paper.tex").write_text(r"\documentclass{article}\usepackage{longtable}" + body)
    done = subprocess.run([engine, "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stdout


@pytest.fixture
def font_of_squares(tmp_path, monkeypatch):
    """The only installed font. It draws 耐 as a filled square."""
    pen, builder = TTGlyphPen(None), FontBuilder(1000)
    pen.moveTo((0, 0))
    for corner in ((0, 900), (900, 900), (900, 0)):
        pen.lineTo(corner)
    pen.closePath()
    builder.setupGlyphOrder([".notdef", "square"])
    builder.setupCharacterMap({ord("耐"): "square"})
    builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "square": pen.glyph()})
    builder.setupHorizontalMetrics({".notdef": (1000, 0), "square": (1000, 0)})
    builder.setupHorizontalHeader(ascent=900, descent=-100)
    builder.setupNameTable({"familyName": "Squares", "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(tmp_path / "squares.ttf")
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [str(tmp_path / "squares.ttf")])
    monkeypatch.setattr(font_manager.fontManager, "ttflist", list(font_manager.fontManager.ttflist))
    for cached in (style._installed_fonts, style._family_with):
        cached.cache_clear()
    yield
    for cached in (style._installed_fonts, style._family_with):
        cached.cache_clear()


def test_a_name_gets_a_font_that_has_it_or_else_a_notice(font_of_squares, caplog):
    found = files_of(["耐", "a", "b"], dpi=200)
    assert not caplog.text and re.search("font-family: [^;]*'Squares'", found["figures/f.svg"].decode())
    dark = np.array(Image.open(io.BytesIO(found["figures/f.png"])).convert("L")) < 60
    assert np.lib.stride_tricks.sliding_window_view(dark, (15, 15)).all(axis=(2, 3)).any()
    found = files_of(["耐薬", "a", "b"])
    for text in (caplog.text, found["report.md"].decode()):
        assert "No installed font has these characters, so they are drawn as boxes: 薬." in text


def test_a_fit_imports_only_the_plotting_libraries_that_it_needs(tmp_path):
    """Each takes about a second to import."""
    code = f"""
import sys, hyperbench
fit = hyperbench.fit(["10", "11", "00"], "uniform")
hyperbench.write_fit(fit, {str(tmp_path)!r}, report=False)
assert not {{"matplotlib", "pylatexenc"}} & sys.modules.keys()
hyperbench.write_fit(fit, {str(tmp_path)!r})
assert not {{"seaborn", "pylatexenc"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=300)


@pytest.mark.parametrize("separator", [",", "\t"])
def test_csv_is_what_pandas_writes(separator):
    table = pd.DataFrame(
        {
            'a "name", and\ta tab': ["x,y", 'say "no"', None, "two\nlines", "x\ty", "β"],
            "float": [0.1, 1e-300, np.nan, np.inf, 1e16, -1 / 3],
            "single": np.float32([0.1, 2, np.nan, 1e-8, 0.1, 3]),
            "count": range(6),
            "gaps": pd.array([1, None, 3, 4, 1, 2**60], "Int64"),
            "flag": [True, False] * 3,
            "unsure": pd.array([True, None, False] * 2, "boolean"),
            "mixed": ["a", 2, 2.5, None, "a", (1, 2)],
            "group": pd.Categorical(["u", "v", None] * 2),
        }
    )
    for part in (table, table.head(0), table[["gaps"]], table[["count", "count"]]):
        assert csv(part, separator).decode() == part.to_csv(sep=separator, index=False, lineterminator="\n")


def test_a_carriage_return_starts_no_row():
    assert csv(pd.DataFrame({"name": ["a\r=b"], "n": [1]})) == b'name,n\n"a\r=b",1\n'


def test_floats_of_every_size_are_written_as_pandas_writes_them(monkeypatch):
    monkeypatch.setattr("hyperbench.io.table_text._CELLS_AT_ONCE", 1)
    rng, edges = np.random.default_rng(0), [0, -0.0, 1, 1e-4, 1e-5, 1e15, 1e16, 5e-324, np.inf, -np.inf, np.nan]
    values = np.r_[edges, rng.normal(size=2500) * 10.0 ** rng.integers(-8, 19, 2500)]
    table = pd.DataFrame({"value": values, "rounded": values.round(2), "number": np.arange(len(values))})
    assert csv(table).decode() == table.to_csv(index=False, lineterminator="\n")
