"""What `evaluate` adds to a report: the new method against each rival, and one table of methods by datasets."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hyperbench.experiment.observed import CEILING, ORDER_LOG_LOSS, Observed, order_losses
from hyperbench.experiment.order_scores import FINAL_STATES, WITH_ORDERS
from hyperbench.experiment.ranking import (
    BETTER,
    CANNOT_TELL,
    HELD_OUT,
    TO_THE_TRUTH,
    WORSE,
    Ranking,
    losses_of,
    outcomes_by,
    rival_tests,
)
from hyperbench.experiment.results import Results
from hyperbench.io.table_text import csv, latex
from hyperbench.report.accuracy import DAGGER, marked
from hyperbench.report.experiment_findings import p_cell, ranked_on
from hyperbench.report.page import Page
from hyperbench.wording import counted, first_few

# The first of these that a suite measures is its headline.
_MEASURES = {
    f"{ORDER_LOG_LOSS} ({FINAL_STATES})": "the log loss of observed orders, given only final states",
    f"{ORDER_LOG_LOSS} ({WITH_ORDERS})": "the log loss of observed orders, given the others' orders too",
    HELD_OUT: "the log-likelihood of unseen records",
    TO_THE_TRUTH: "the ordering distance to the truth",
}
_LETTERS_ACROSS, _LEAST_COLUMN = 100, 12  # of a page in small type, and of a column with its gap
_MOST_NAMED = 6


def _by_dataset(results: Results, observed: Observed | None, measure: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each method's mean score on each dataset, and whether a run did not converge there."""
    runs = order_losses(results, observed.scores, FINAL_STATES) if observed else losses_of(results, measure)
    outcomes = outcomes_by(runs, "case", list(runs.method.unique()))
    scores = -outcomes.losses if measure == HELD_OUT else outcomes.losses
    return scores.rename(index=results.title).T, outcomes.unconverged.rename(index=results.title).T


def _headings(titles: list[str]) -> list[str]:
    """Datasets that differ only in one setting are headed by its value, as Lu for "cancer-cohort (cohort=Lu)"."""
    parts = [match.groups() for title in titles if (match := re.fullmatch(r"(.*=)([^=]*)(\).*)", title))]
    is_one_sweep = len(parts) == len(titles) > 1 and len({(before, after) for before, _, after in parts}) == 1
    return [value for _, value, _ in parts] if is_one_sweep else titles


@dataclass(frozen=True, eq=False)
class Evaluation:
    """rankings: the headline one of each measure. rivals: `rival_tests` for each of those.

    scores, unconverged: methods by datasets, for the first measure. The methods are in the order of their ranks.
    """

    method: str
    rankings: list[Ranking]
    rivals: pd.DataFrame
    scores: pd.DataFrame
    unconverged: pd.DataFrame

    @classmethod
    def of(cls, results: Results, rankings: list[Ranking], observed: Observed | None) -> "Evaluation | None":
        """None unless the results are those of `evaluate`, and have a ranking."""
        first = {ranked.measure: ranked for ranked in reversed([*rankings, *(observed.rankings if observed else ())])}
        headlines = [first[measure] for measure in _MEASURES if measure in first]
        if not (method := results.manifest.get("evaluated")) or not headlines:
            return None
        rivals = [
            rival_tests(ranked.outcomes, method, [name for name in ranked.table.method if name != CEILING]).assign(
                measure=ranked.measure, group=ranked.group, unit=ranked.unit
            )
            for ranked in headlines
        ]
        scores, unconverged = _by_dataset(results, observed, headlines[0].measure)
        order = [name for name in dict.fromkeys([*headlines[0].table.method, *scores.index]) if name in scores.index]
        scores = scores.loc[order].dropna(how="all")
        return cls(method, headlines, pd.concat(rivals, ignore_index=True), scores, unconverged.loc[scores.index])

    @property
    def finding(self) -> str:
        ranked, rivals = self.rankings[0], self.rivals[self.rivals.measure == self.rankings[0].measure]
        opening, ranks = f"By {_MEASURES[ranked.measure]} on {ranked_on(ranked)}, {self.method}", self._mean_ranks
        if self.method in ranks:
            ahead = (ranks[self.method] - ranks.drop(self.method)).round(9)
            level = first_few(ahead.index[ahead == 0].tolist(), _MOST_NAMED)
            text = f"{opening} is in place {(ahead > 0).sum() + 1} of {len(ranks)}{level and ', level with '}{level}."
        else:
            text = f"{opening} was scored on too few datasets to be ranked."
        words = {BETTER: "is better than", WORSE: "is worse than", CANNOT_TELL: "cannot be told from"}
        parts = [
            f"{words[verdict]} {first_few(names, _MOST_NAMED)}"
            for verdict in words
            if (names := rivals.rival[rivals.verdict == verdict].tolist())
        ]
        if parts:
            text += f" In paired tests that allow for {counted(len(rivals), 'rival')}, it {'; it '.join(parts)}."
            text += " These tests use the sizes of the differences, so they may tell more than the ranks do."
        return text

    @property
    def _mean_ranks(self) -> pd.Series:
        return self.rankings[0].ranked.set_index("method").mean_rank

    @property
    def table(self) -> pd.DataFrame:
        """Methods by datasets, as numbers."""
        table = self.scores.rename_axis(index="method", columns=None)
        ranks = self._mean_ranks.reindex(table.index)
        return pd.concat([table, ranks], axis="columns").reset_index(allow_duplicates=True)

    def _printed(self) -> pd.DataFrame:
        texts = self.scores.map("{:.3f}".format, na_action="ignore")
        texts = texts.mask(self.unconverged & texts.notna(), texts.map(lambda text: marked(text, True)))
        texts = texts.set_axis(_headings(list(texts)), axis="columns")
        ranks = self._mean_ranks.reindex(texts.index).map("{:.1f}".format, na_action="ignore").rename("mean rank")
        return pd.concat([texts, ranks], axis="columns").rename_axis(index="method", columns=None)

    def _latex(self) -> str:
        """In as many parts, one below the other, as it takes to fit the width of a page."""
        table = self._printed()
        widths = np.array([max(_LEAST_COLUMN, *(len(word) + 2 for word in name.split())) for name in table])
        room, parts = _LETTERS_ACROSS - max(map(len, table.index)), [[0]]
        for column in range(1, len(widths)):
            if widths[[*parts[-1], column]].sum() > room:
                parts.append([])
            parts[-1].append(column)
        return "\n\\medskip\n".join("\\noindent" + latex(table.iloc[:, part]) for part in parts)

    def files(self) -> dict[str, bytes]:
        return {"rivals.csv": csv(self.rivals), "table.csv": csv(self.table), "table.tex": self._latex().encode()}

    def section(self, page: Page) -> None:
        page.heading(f"{self.method} against each rival")
        page.text(
            f"The gain is how much better {self.method} scores on average, with its 95% interval. The test is a paired "
            "t-test, or the sign test where a run did not finish or called a record impossible. Its p-value is "
            "corrected for the number of rivals by Holm's method, and the interval is not. Methods that the test "
            "cannot tell apart may still differ." + ("" if self.rivals.converged.all() else DAGGER)
        )
        for ranked in self.rankings:
            rows = self.rivals[self.rivals.measure == ranked.measure]
            page.heading(f"By {_MEASURES[ranked.measure]}: {ranked_on(ranked)}", 3)
            columns = {
                "rival": [*map(marked, rows.rival, ~rows.converged)],
                "gain": [*map(_gain_text, rows.gain, rows.lower, rows.upper)],
                "ahead on": rows.ahead,
                "behind on": rows.behind,
                "p": [*map(p_cell, rows.p_value)],
                "verdict": rows.verdict,
            }
            page.table(pd.DataFrame(columns), "rivals.csv")
        page.heading("Methods by datasets")
        measure = self.rankings[0].measure
        page.text(
            f"Each cell is {_MEASURES[measure]}, as a mean over seeds. {'Higher' if measure == HELD_OUT else 'Lower'} "
            f"is better. The mean rank is on {ranked_on(self.rankings[0])}. table.csv and table.tex have this table."
        )
        with page.details("The table"):
            page.table(self._printed().reset_index(allow_duplicates=True), "table.csv")


def _gain_text(gain: float, lower: float, upper: float) -> str:
    return "–" if np.isnan(gain) else f"{gain:z.3f}" + (f" ({lower:z.3f} to {upper:z.3f})" if lower < upper else "")
