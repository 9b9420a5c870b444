"""Results against a swept setting: finding the runs that differ in one number, and drawing their curves."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_hex
from matplotlib.ticker import FuncFormatter

from hyperbench.experiment.ranking import HELD_OUT, TO_THE_TRUTH
from hyperbench.experiment.results import Results, is_number
from hyperbench.report.figures import curves, style
from hyperbench.report.page import Page, first_of

TRAITS_AXIS = "traits (L)"
_AXES = {"n_traits": TRAITS_AXIS, "n_records": "records", "copies": "records"}
_MOST_HUES = 4  # a method with more values of a swept number than this is drawn in shades of one colour
_LINEAR_NATS = 0.1  # the axis of scores is linear up to this, and logarithmic above


class Sweep(NamedTuple):
    """One panel. `runs` has the columns x, line and value."""

    title: str
    axis: str
    runs: pd.DataFrame


def find_sweeps(results: Results, runs: pd.DataFrame, sizes_only: bool) -> list[Sweep]:
    """One for each set of datasets that differ in just one number, or in just one size."""
    members: dict[tuple[str, str, str], dict[int, float]] = {}
    common = set.intersection(*({(key, str(v)) for key, v in about["settings"].items()} for about in results.cases))
    for case, about in enumerate(results.cases):
        settings = about["settings"]
        for name in about["sizes"] if sizes_only else settings:
            if is_number(settings[name]):
                varied = ((key, value) for key, value in settings.items() if (key, str(value)) not in common)
                rest = ", ".join(f"{key}={value}" for key, value in varied if key != name)
                members.setdefault((about["family"], name, rest), {})[case] = settings[name]
    rows_of = runs.groupby("case").indices
    sweeps = []
    for (family, name, rest), cases in members.items():
        if len(present := [case for case in cases if case in rows_of]) > 1:
            part = runs.iloc[np.concatenate([rows_of[case] for case in present])]
            x = part.n_records if name == "copies" else part.case.map(cases)
            # Entries with one label, each for its own dataset, make one line.
            line = part.method if part.duplicated(["family", "case", "seed"]).any() else part.family
            sweeps.append(
                Sweep(f"{family}\n{rest}".strip(), _AXES.get(name, name), part.assign(x=x.astype(float), line=line))
            )
    return sweeps


def _method_lines(results: Results) -> dict[str, dict[str, tuple[str, float]]]:
    """For each swept number, and each method that has it: the line that the method is on, and its place there."""
    swept = results.swept.of_methods
    lines: dict[str, dict[str, tuple[str, float]]] = {}
    for name, values in swept.items():
        lines[name] = {}
        for label, value in values.items():
            if is_number(value):
                rest = ", ".join(f"{key}={swept[key][label]}" for key in swept if key != name and label in swept[key])
                family = results.method_entries[label]["family"]
                lines[name][label] = (f"{family} ({rest})" if rest else family, float(value))
    return lines


def find_method_sweeps(results: Results, runs: pd.DataFrame) -> list[Sweep]:
    """One for each dataset and each number that a method's entry sweeps."""
    sweeps = []
    for name, places in _method_lines(results).items():
        placed = runs.join(pd.DataFrame(places.values(), list(places), ["line", "x"]), on="method", how="inner")
        placed = placed[placed.groupby(["case", "line"]).x.transform("nunique") > 1]
        sweeps += [Sweep(results.title(case), name, part) for case, part in placed.groupby("case")]
    return sweeps


def colours_of(results: Results) -> dict[str, str]:
    """For each method and each family of methods. A long sweep goes from light to dark."""
    swept = {label for places in _method_lines(results).values() for label in places}
    families = results.runs[results.runs.method.isin(swept)].groupby("family").method.unique()
    shaded = {family: labels for family, labels in families.items() if len(labels) > _MOST_HUES}
    family_of = {label: family for family, labels in shaded.items() for label in labels}
    names = [*(family_of.get(label, label) for label in results.methods), *results.runs.family]
    colours = style.palette(list(dict.fromkeys(names)))
    for family, labels in shaded.items():
        blend = LinearSegmentedColormap.from_list(family, ["white", colours[family], "black"])
        shades = [to_hex(shade) for shade in blend(np.linspace(0, 1, 2 * len(labels)))]
        colours |= dict(zip(labels, shades[len(labels) // 3 :], strict=False))
    return colours


def first_timing(runs: pd.DataFrame) -> pd.DataFrame:
    """Each dataset's runs that were timed under the same conditions as its first, since others cannot be compared."""
    return runs[runs.timing == runs.groupby("case").timing.transform("first")]


def logarithmic(ax: Axes) -> None:
    style.log_axis(ax.yaxis)


def _from_zero(ax: Axes) -> None:
    """With a margin, or the axis would hide a curve at zero."""
    ax.set_ylim(-0.05 * ax.get_ylim()[1], None)


def _behind_axis(ax: Axes) -> None:
    """One method far behind would hide the differences between the rest."""
    if ax.dataLim.y1 > 10 * _LINEAR_NATS:
        ax.set_yscale("symlog", linthresh=_LINEAR_NATS)
        ax.set_yticks([-0.1, 0, 0.05, 0.1, 0.3, 1, 3, 10, 30, 100, 1000])
        ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        ax.set_ylim(1.5 * min(ax.dataLim.y0, -0.01), 1.5 * ax.dataLim.y1)


class Quantity(NamedTuple):
    """What a figure of sweeps has on its y axis. `scale` sets that axis."""

    label: str
    scale: Callable[[Axes], None]
    caption: str


def draw_sweeps(page: Page, name: str, sweeps: list[Sweep], quantity: Quantity, colours: dict[str, str] | None) -> None:
    """A panel for each sweep. Without `colours`, the lines get their own."""
    shown = sweeps[: style.MOST_PANELS]
    drawn = pd.concat([sweep.runs for sweep in shown])
    colours = colours or style.palette(drawn.line.unique().tolist())
    figure, axes = curves.titled_panels([sweep.title for sweep in shown])
    for ax, sweep in zip(axes, shown, strict=True):
        curves.against(ax, sweep.runs, "value", colours, quantity.scale)
        ax.set(xlabel=sweep.axis, ylabel=quantity.label)
    curves.key(figure, colours, drawn.line, drawn)
    caption = (
        f"{quantity.caption} A line is the median over seeds. With up to {curves.MOST_BANDS} lines, a band shows the "
        "range. Where lines coincide their colours alternate, and their dots stand side by side."
    )
    page.figure(name, figure, caption + first_of(len(shown), len(sweeps), "sweeps"))


def swept_settings(page: Page, results: Results) -> None:
    """The section that draws prediction, distance to the truth and time against each swept number."""
    runs = results.ok.assign(bound=False)
    score = pd.Series(runs.get(HELD_OUT, np.nan), runs.index)
    best = score.mask(runs.unsettled).groupby([runs.case, runs.seed]).transform("max")
    zero = " A run that calls some record impossible is not drawn." if np.isinf(score).any() else ""
    caption = f"How far each method is behind the best at predicting unseen records. Lower is better.{zero}"
    quantities = {
        "held-out": Quantity("nats a record behind the best", _behind_axis, caption),
        "truth": Quantity("ordering distance to the truth", _from_zero, "The distance to the truth. Lower is better."),
        "time": Quantity("seconds", logarithmic, "The time that a fit takes."),
    }
    values = {
        "held-out": runs.assign(value=(best - score).replace([np.inf, -np.inf], np.nan), unconverged=runs.unsettled),
        "truth": runs.assign(value=results.to_the_truth(TO_THE_TRUTH, runs)),
        "time": first_timing(runs.assign(value=runs.fit_seconds, bound=runs.unconverged)),
    }
    values = {name: rows.dropna(subset="value") for name, rows in values.items()}
    of_datasets = {name: find_sweeps(results, values[name], sizes_only=False) for name in ("held-out", "truth")}
    of_methods = {name: find_method_sweeps(results, rows) for name, rows in values.items()}
    if any([*of_datasets.values(), *of_methods.values()]):
        page.heading("Swept settings")
    for by_quantity, suffix, colours in ((of_datasets, "", colours_of(results)), (of_methods, "-by-setting", None)):
        for name, sweeps in by_quantity.items():
            if sweeps:
                draw_sweeps(page, name + suffix, sweeps, quantities[name], colours)
