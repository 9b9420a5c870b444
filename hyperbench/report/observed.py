"""The section of an experiment's report that judges methods by the orders that were really observed."""

import numpy as np
import pandas as pd

from hyperbench.experiment.observed import CEILING, CONTROLS, FLOOR, LEAST_PROBABILITY, Observed
from hyperbench.experiment.order_scores import WITH_ORDERS
from hyperbench.experiment.results import Results
from hyperbench.report import experiment_findings as findings
from hyperbench.report.accuracy import DAGGER, marked, ranking_figure, ranking_table
from hyperbench.report.figures import curves, style
from hyperbench.report.page import Page, first_of

_MOST_DATASETS = 20
_MOST_DOTS = 1000  # of one dataset in one panel
_VERDICTS = ("supported", "confirmed", "refuted")
_ROLES = {"test": "test sets", "design": "design sets", None: "datasets"}


def score_table(scores: pd.DataFrame) -> pd.DataFrame:
    """Rows of `Observed.scores` or `next_events` as a reader sees them. Brackets hold 95% intervals."""

    def with_intervals(column: str, form: str) -> list[str]:
        texts = scores[[column, f"{column}_lower", f"{column}_upper"]].map(lambda value: format(value, form))
        return [
            value if lower == upper else f"{value} ({lower} to {upper})" for value, lower, upper in texts.to_numpy()
        ]

    names = scores.method + np.where(scores.control, " (control)", "")
    columns = {
        "method": [*map(marked, names, ~scores.converged)],
        "log loss": with_intervals("log_loss", ".3f"),
        "right": with_intervals("share_right", ".0%"),
        f"gain over {FLOOR}": np.where(scores.method == FLOOR, "", with_intervals("gain", "z.3f")),
        "saw orders": scores.saw_orders,
    }
    if not np.allclose(scores.model_log_loss, scores.log_loss):
        columns["log loss of the model alone"] = scores.model_log_loss.map("{:.3f}".format)
    return pd.DataFrame(columns, scores.index)


def mean_table(results: Results, observed: Observed, setting: str, cases: list[int]) -> pd.DataFrame:
    """Each method that was scored on all these datasets: its mean scores, and its supported orders in total."""
    scores, supported = (
        table[table.case.isin(cases) & (table.setting == setting)] for table in (observed.scores, observed.supported)
    )
    scores = scores[scores.groupby("method").case.transform("size") == len(cases)]
    numbers = ["log_loss", "share_right", "gain", "model_log_loss", "converged", "control"]
    by_study = scores.groupby(["method", scores.case.map(results.study)])[numbers].mean()
    means = by_study.groupby("method").mean().sort_values("log_loss", kind="stable")
    names = means.index + np.where(means.control, " (control)", "")
    columns = {
        "method": [*map(marked, names, means.converged < 1)],
        "log loss": means.log_loss.map("{:.3f}".format),
        "right": means.share_right.map("{:.0%}".format),
        f"gain over {FLOOR}": np.where(means.index == FLOOR, "", means.gain.map("{:z.3f}".format)),
    }
    if not np.allclose(means.model_log_loss, means.log_loss):
        columns["log loss of the model alone"] = means.model_log_loss.map("{:.3f}".format)
    for name in _VERDICTS if len(supported) else ():
        columns[name] = supported.groupby("method")[f"n_{name}"].sum().reindex(means.index).astype("Int64")
    return pd.DataFrame(columns, means.index)


def _means(page: Page, results: Results, observed: Observed, setting: str, cases: list[int]) -> None:
    """Test sets stand apart, since nothing was tuned on them. Where there are any, the others are folded away."""
    roles = list(dict.fromkeys(map(results.role, cases)))
    for role in roles:
        if len(of_role := [case for case in cases if results.role(case) == role]) > 1:
            title, fold = f"Means over {len(of_role)} {_ROLES[role]}, {setting}", role != roles[0]
            if not fold:
                page.heading(title, 4)
            with page.details(title, fold):
                table = mean_table(results, observed, setting, of_role)
                page.table(table, most=len(table))


def _predicted_against_observed(page: Page, results: Results, pairs: pd.DataFrame, name: str) -> None:
    """A reliability diagram. Pairs are turned by the prediction, since turning them by the outcome would bias it."""
    rivals = [method for method in results.methods if method in {*pairs.method} - {*CONTROLS}]
    methods = [*rivals[: style.MOST_PANELS - len(CONTROLS)], *CONTROLS]
    pairs = pairs.assign(n=pairs.n_before + pairs.n_after, title=pairs.case.map(results.title))
    drawn = pairs.sort_values("n", ascending=False, kind="stable").groupby(["method", "case"]).head(_MOST_DOTS)
    colours = style.palette(pairs.title.unique().tolist())
    figure, axes = style.panels(len(methods), 2.7, 2.7)
    for ax, method in zip(axes, methods, strict=True):
        dots = drawn[drawn.method == method]
        # Where a method has no preference, the pairs are turned in alternation.
        is_turned = np.where(np.isclose(dots.predicted, 0.5), np.arange(len(dots)) % 2, dots.predicted < 0.5)
        x, y = (np.where(is_turned, 1 - values, values) for values in (dots.predicted, dots.observed))
        sizes, shades = 2 + 60 * dots.n / dots.groupby("case").n.transform("max"), dots.title.map(colours).tolist()
        ax.plot([0.5, 1], [0.5, 1], color=style.INK, lw=0.8)
        ax.axhline(0.5, color=style.GREY, lw=0.8, ls=":")
        ax.scatter(x, y, sizes, shades, alpha=0.55, linewidths=0, rasterized=len(dots) > 200)
        ax.set(title=style.panel_title(method), xlabel="predicted", ylabel="observed")
        ax.set(xlim=(0.47, 1.03), ylim=(-0.05, 1.05), xticks=[0.5, 0.75, 1], yticks=[0, 0.5, 1])
    curves.key(figure, colours, colours)
    caption = (
        "Each dot is a pair of traits, in the order that the method expects. Across is its mean probability for "
        "that order, and up is the share of individuals who showed it. Dots near the solid line were predicted well, "
        "and those below the dotted line mostly came the other way round. Within a dataset, a larger dot stands for "
        "more individuals. This is the first seed."
    )
    if len(drawn) < len(pairs):
        caption += f" Only the {_MOST_DOTS:,} pairs of a dataset that were seen most often are drawn."
    page.figure(name, figure, caption + first_of(len(methods) - len(CONTROLS), len(rivals), "methods"))


def _dataset(page: Page, observed: Observed, case: int, setting: str) -> None:
    scores, next_events, supported = (
        table[(table.case == case) & (table.setting == setting)]
        for table in (observed.scores, observed.next_events, observed.supported)
    )
    table = score_table(scores)
    if len(supported):
        for name in _VERDICTS:
            table[name] = scores.method.map(supported.set_index("method")[f"n_{name}"]).astype("Int64")
    page.text(f"Which trait came first: {findings.sample_size(scores, 'pair')}.")
    page.table(table, most=len(table))  # never cut short, since a control may be last
    if len(next_events):
        size = findings.sample_size(next_events, "visit")
        page.text(f"Which trait came next: {size}. {CEILING} counts only pairs, so here a method may well beat it.")
        page.table(score_table(next_events), most=len(next_events))


def section(page: Page, results: Results, observed: Observed) -> None:
    page.heading("Observed orders")
    page.text(
        "In these data the order of some traits was seen. Each method is fitted without some individuals. It is then "
        "shown which traits one of them ended with, and is asked which of each pair came first. It is right if it "
        f"favours the order that was seen. {findings.LOG_LOSS} A probability below {LEAST_PROBABILITY} is raised to "
        "that. Brackets hold 95% intervals from resampling the individuals."
        + (DAGGER if not observed.scores.converged.all() else "")
    )
    page.text(
        f"Two controls use no model. {FLOOR} says that the commoner trait came first, and a useful method should beat "
        f"it. {CEILING} counts the orders seen in the other individuals, and shows about how well one can do. A "
        f"method's gain is how much lower its log loss is than that of {FLOOR}."
    )
    if len(observed.supported):
        page.text(
            "A method with intervals also says which orders all the data support. The observations confirm or refute "
            "such an order if its two counts differ by a binomial test at 5%. Given the orders, a method is here "
            "checked against its own input."
        )
    headlines = dict(findings.headline_orders(results, observed))
    for setting, scores in observed.scores.groupby("setting", sort=False):
        page.heading(findings.GIVEN[setting], 3)
        name = f"observed-{setting.replace(' ', '-')}"
        cases = sorted(scores.case.unique(), key=lambda case: results.role(case) != "test")
        if setting == WITH_ORDERS:
            page.text(
                "As in a fit's own table of orders, the orders that the other individuals show lead, and the model "
                "fills in what they leave open. So the methods differ little here. The model alone tells them apart."
            )
            saw_orders = scores[~scores.control].groupby("method", sort=False).saw_orders.any()
            if blind := ", ".join(saw_orders.index[~saw_orders]):
                page.text(f"These models cannot use the orders, and saw only final states: {blind}.")
        if setting in headlines:
            page.text(findings.against_the_floor(headlines[setting][~headlines[setting].control]))
        _means(page, results, observed, setting, cases)
        for number, ranked in enumerate(findings.order_rankings(observed, setting), 1):
            if ranked.n_datasets > 1:
                with page.details(f"Ranking by log loss, {setting}: {findings.ranked_on(ranked)}"):
                    page.text(f"The datasets of one study count once, by their mean. {findings.rank_tests(ranked)}")
                    if number == 1:
                        ranking_figure(page, results, ranked, f"{name}-ranks-{number}")
                    page.table(ranking_table(ranked.ranked), most=len(ranked.ranked))
        with page.details(f"Each dataset's scores, {setting}", fold=len(cases) > 1):
            for case in cases[:_MOST_DATASETS]:
                with page.details(f"{results.title(case)}, {setting}", fold=len(cases) > 1):
                    _dataset(page, observed, case, setting)
            page.text(first_of(_MOST_DATASETS, len(cases), "datasets", "observed_scores.csv"))
        if setting in headlines and len(pairs := observed.pairs[observed.pairs.setting == setting]):
            _predicted_against_observed(page, results, pairs, name)
