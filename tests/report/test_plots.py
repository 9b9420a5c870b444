"""What the figures show, read back from their Axes and pixels."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

import hyperbench
from hyperbench import Draws, Estimate, Flow, Method, Rates, Records, Refusal, plot, tables
from hyperbench.report import views
from hyperbench.report.figures import curves, matrices, style
from hyperbench.report.figures import files as figure_files
from support import bits

NAMES = ("late", "<b>first</b>", "middle")
THETA = np.array([[-2.0, 0, 0], [0.3, 2, 1.5], [0, 0, 0]])


def given(estimate, records):
    class Given(Method):
        takes_unknown = True

        def fit(self, records, context):
            return estimate

        def for_warm_up(self):
            return None

    return hyperbench.fit(records, Given())


@pytest.fixture(scope="module")
def fit():
    """Of its two influences, only that of 1.5 lies beyond the draws' spread of 0.5."""
    thetas = THETA + np.linspace(-0.5, 0.5, 20)[:, None, None] * (THETA != 0)
    draws = Draws([Rates(theta) for theta in thetas], "draws", thetas)
    return given(
        Estimate(Rates(THETA), draws=draws, influence=THETA), Records(NAMES, bits(["010", "011", "10?", "000"]))
    )


@pytest.fixture
def ax():
    return Figure((7, 4)).add_subplot()


def rows(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({}, [1, 2, 0]),
        ({"order": "data"}, [0, 1, 2]),
        ({"order": "name"}, [1, 0, 2]),
        ({"order": ["middle"]}, [2, 1, 0]),
        ({"traits": ["late", "middle"]}, [0, 2]),
        ({"traits": ["late", "middle"], "order": "early"}, [2, 0]),
    ],
)
def test_traits_are_chosen_and_ordered_with_their_values(fit, keywords, expected):
    ordering, precedence = Figure().subplots(1, 2)
    assert plot.ordering(fit, ordering, threshold=0, **keywords) is ordering
    assert rows(ordering) == rows(plot.precedence(fit, precedence, **keywords)) == [NAMES[j] for j in expected]
    areas, values = ordering.collections[0].get_widths() ** 2, fit.matrices["ordering"][expected].ravel()
    assert areas / areas.sum() == pytest.approx(values / values.sum())
    assert precedence.images[0].get_array()[0, 1] == fit.precedence.values[expected[0], expected[1]]


def test_a_disc_in_the_legend_is_as_large_as_one_in_the_plot(fit, ax):
    legend = plot.ordering(fit, ax).get_legend()
    figure_files.pixels(ax.figure, 100)
    value, key, discs = float(legend.get_texts()[0].get_text()), legend.legend_handles[0], ax.collections[0]
    key_size, disc_size = (
        (each.get_transform().get_matrix() @ each.get_transforms()[0])[0, 0] for each in (key, discs)
    )
    assert (key_size / disc_size) ** 2 == pytest.approx(value / fit.matrices["ordering"][1, 0])


def test_a_threshold_leaves_out_what_is_smaller(fit, ax):
    assert len(plot.ordering(fit, ax, threshold=0.5).collections[0].get_offsets()) == 3
    assert plot.influence(fit, ax.figure.add_subplot(), threshold=1).images[0].get_array().compressed() == [1.5]
    assert [text.get_text() for text in plot.flux(fit, ax.figure.add_subplot(), threshold=0.5).texts] == [
        NAMES[j] for j in (1, 2, 0)
    ]


def test_only_an_influence_whose_interval_excludes_zero_is_marked(fit, ax):
    assert plot.influence(fit, ax, order="data").lines[0].get_xydata().tolist() == [[2, 1]]
    assert tables.influence(fit).query("supported").target.tolist() == ["middle"]


@pytest.mark.parametrize(
    ("keywords", "words"),
    [({"traits": ["midle"]}, "'middle'"), ({"order": "late"}, "'early'"), ({"threshold": -1}, "at least 0")],
)
def test_bad_choices_are_refused(fit, ax, keywords, words):
    with pytest.raises(Refusal, match=words):
        plot.follows(fit, ax, **keywords)


def test_the_flux_graph_ends_with_the_records_or_where_it_holds_little(ax):
    names, heaviest = tuple("ABCDEFGHIJKLMNOPQRST"), np.arange(20) < 5
    records = Records(names, np.vstack([np.eye(20), heaviest]))
    two_paths = given(Estimate(Flow.from_paths([range(20), range(19, -1, -1)], [0.7, 0.3])), records)
    assert {text.get_text() for text in plot.flux(two_paths, ax).texts} == set("ABCDEPQRST")
    assert [label.get_text() for label in ax.get_xticklabels()] == [f"{step}\n100%" for step in range(1, 6)]
    spread = plot.flux(replace(two_paths, dynamics=Rates.uniform(20)), ax.figure.add_subplot())
    assert len(spread.get_xticks()) == 2
    assert {text.get_text() for text in plot.flux(two_paths, Figure().add_subplot(), traits=["A", "T"]).texts} == {
        *"AT"
    }


@pytest.mark.parametrize("values", [[0, 0, 0], [0.1, 0.6, 0.7]])
def test_every_one_of_five_equal_curves_can_be_seen(values):
    colours = style.palette(list("abcde"))
    runs = pd.DataFrame([(line, x, y) for line in colours for x, y in zip((5, 7, 9), values, strict=True)])
    runs = runs.set_axis(["line", "x", "value"], axis=1).assign(bound=False, unconverged=False)
    with style.style():
        figure, (ax,) = curves.titled_panels([""])
        curves.against(ax, runs, "value", colours, lambda ax: ax.set_ylim(-0.1, 1))
        image = np.array(figure_files.pixels(figure, 150).convert("RGB")) / 255
    between_dots = image[:, slice(*ax.transData.transform([(5.5, 0), (6.5, 0)])[:, 0].astype(int))]
    assert all((np.abs(between_dots - to_rgb(colour)).max(axis=2) < 0.05).sum() > 20 for colour in colours.values())
    across, up = ax.transData.transform(ax.collections[-1].get_offsets()).astype(int).T
    assert image[-up, across] == pytest.approx(np.array([to_rgb(colours[line]) for line in runs.line]), abs=0.05)


def test_a_figure_that_registers_is_in_the_report_the_gallery_and_plot(fit, ax, monkeypatch, tmp_path):
    monkeypatch.setattr(views, "FIGURES", {})

    @views.register("orderings")
    def first_step(source):
        values = source.matrices["ordering"][source.shown, 0]
        return style.View(lambda ax, _: ax.barh(source.names, values), (3, 2), caption="What comes first.")

    assert rows(plot.first_step(fit, ax, traits=["late"])) == ["late"]
    hyperbench.write_fit(fit, tmp_path / "fit")
    hyperbench.run({"datasets": ["logic"], "methods": ["uniform"]}, tmp_path / "run")
    for folder, name in (("fit", "first_step"), ("run", "dataset-1-first_step")):
        assert f"(figures/{name}.png)\n\nWhat comes first." in (tmp_path / folder / "report.md").read_text()


def test_panels_side_by_side_share_their_scale_and_key():
    panels = {str(value): matrices.bubbles(np.eye(2) * value, None, "ab", 2) for value in (0.2, 0.8)}
    left, right = style.side_by_side(panels).axes
    assert (left.collections[0].get_widths() / right.collections[0].get_widths()) ** 2 == pytest.approx(0.25)
    assert left.get_legend() is None and right.get_legend() is not None


def test_a_notebook_shows_the_findings_as_text(fit):
    shown = fit._repr_html_()
    assert "gained first is &lt;b&gt;first&lt;/b&gt;" in shown and "<b>" not in shown


@pytest.mark.parametrize(("losses", "state"), [(False, "B + C"), (True, "lost B + C")])
def test_a_report_names_its_states(losses, state, monkeypatch, tmp_path):
    monkeypatch.setattr(views, "FIGURES", {})
    records = Records(tuple("ABC"), bits(["011", "1?0"]), losses=losses)
    hyperbench.write_fit(given(Estimate(Rates(THETA)), records), tmp_path)
    text = (tmp_path / "report.md").read_text()
    assert f"| {state} | B → C |" in text and "A (unknown: B) |" in text
