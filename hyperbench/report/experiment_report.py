"""Everything that `hyperbench run`, `compare`, `evaluate` and `merge` write beside the store."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from hyperbench.arrays import section
from hyperbench.experiment.claims import verdicts
from hyperbench.experiment.observed import Observed, observed_orders
from hyperbench.experiment.published import FILE_NAME
from hyperbench.experiment.publishing import LEAST_IN_BATCH
from hyperbench.experiment.ranking import held_out_scores, rankings
from hyperbench.experiment.results import GALLERY_METHODS, MOST_GRAPH_TRAITS, Results, consensus, public
from hyperbench.io.archive import Content
from hyperbench.io.table_text import csv
from hyperbench.metrics import has_failed
from hyperbench.report import accuracy, scorecard, speed, sweeps, views
from hyperbench.report.evaluation import Evaluation
from hyperbench.report.experiment_findings import FEW, findings
from hyperbench.report.figures import matrices, style
from hyperbench.report.observed import section as observed_section
from hyperbench.report.output import FOR_SCREEN, Output
from hyperbench.report.page import Page, first_of
from hyperbench.wording import counted, first_few, listing, machine

_ROLES = (
    "[design] marks real data that was in view while the built-in methods were designed, which may flatter them. "
    "[test] marks real data that was kept back. The headlines come from the test sets, if there are any."
)
_PUBLISHED = (
    f"This report is drawn from {FILE_NAME}, which holds no records. Scores are summed over batches of at least "
    f"{LEAST_IN_BATCH} individuals, and the errors and intervals within a dataset come from those batches."
)
_MOST_TRACEBACKS, _MOST_SOURCES = 10, 200


@dataclass(frozen=True)
class Report:
    """An experiment's findings and tables. Those that it has no use for are empty.

    rivals, table, evaluated: from `evaluate`, its paired tests, its methods by datasets, and the new method's label.
    """

    findings: list[str]
    runs: pd.DataFrame
    agreement: pd.DataFrame
    scores: pd.DataFrame
    consensus: pd.DataFrame
    claims: pd.DataFrame
    ranking: pd.DataFrame
    observed_scores: pd.DataFrame = field(default_factory=pd.DataFrame)
    observed_next_events: pd.DataFrame = field(default_factory=pd.DataFrame)
    observed_supported: pd.DataFrame = field(default_factory=pd.DataFrame)
    observed_pairs: pd.DataFrame = field(default_factory=pd.DataFrame)
    observed_ranking: pd.DataFrame = field(default_factory=pd.DataFrame)
    rivals: pd.DataFrame = field(default_factory=pd.DataFrame)
    table: pd.DataFrame = field(default_factory=pd.DataFrame)
    evaluated: str = ""

    @property
    def own_runs(self) -> pd.DataFrame:
        """Without the published runs that `evaluate` added a method to."""
        return self.runs[self.runs.method == self.evaluated] if self.evaluated else self.runs

    @property
    def has_failures(self) -> bool:
        """Whether a run or a metric crashed."""
        return bool((self.own_runs.status == "failed").any()) or any(map(has_failed, self.agreement.note))


def _gallery_sources(results: Results, case: int, runs: pd.DataFrame) -> dict[str, views.Source]:
    """The truth, if it is known, and each run, by the title of its panel. All have the traits in one order."""
    traits, first = tuple(results.cases[case]["traits"]), runs.key.iloc[0]
    truth = results.array(first, "truth")
    orderings = [results.array(key, "matrices.ordering") for key in runs.key]
    order = matrices.early_to_late(np.mean(np.array(orderings), axis=0) if truth is None else truth)
    steps = results.values[first]["fit"].get("supported_steps", len(traits))
    sources = {} if truth is None else {"truth": views.Source(traits, order, {"ordering": truth}, {}, steps)}
    for run in runs.itertuples():
        arrays = section(results.result(run.key).arrays, "matrices")
        dynamics = results.dynamics(run.key) if len(traits) <= MOST_GRAPH_TRAITS else None
        if np.count_nonzero(arrays.get("influence", 0)) <= len(traits):  # base rates alone would make a blank panel
            arrays.pop("influence", None)
        title = run.method if run.converged else f"{run.method}\n(not converged)"
        summary, (edges, follows) = results.values[run.key]["fit"], results.routes(run.key)
        sources[title] = views.Source(traits, order, arrays, summary, steps, dynamics, edges=edges, follows=follows)
    return sources


def _side_by_side(page: Page, results: Results, case: int, runs: pd.DataFrame) -> None:
    """Pathways take most of a report's time to draw, so among many methods they are drawn only if asked for."""
    page.text(first_of(GALLERY_METHODS, len(runs), "methods"))
    sources, names = _gallery_sources(results, case, runs.head(GALLERY_METHODS)), ["ordering"]
    if len(results.cases[case]["traits"]) > MOST_GRAPH_TRAITS:
        page.text(f"With more than {MOST_GRAPH_TRAITS} traits, only the orderings are drawn.")
    elif len(runs) > FEW and results.manifest["show"] is None:
        page.text(f"With more than {FEW} methods only the orderings are drawn. A method's own fit has its pathways.")
    else:
        names = list(views.FIGURES)
    for name in names:
        views.add_side_by_side(page, f"dataset-{case + 1}-{name}", views.FIGURES[name], sources)


def _gallery(page: Page, results: Results) -> None:
    """The fits to each of some datasets, side by side."""
    if chosen := results.gallery:
        page.heading("The fits")
        fitted = counted(results.ok.case.nunique(), "dataset")
        page.text(
            f"These are the first seed's fits to {len(chosen)} of {fitted}. Traits run from "
            "early to late: by the truth where it is known, and otherwise on average over the methods."
        )
    for case, runs in chosen.items():
        stored = runs[[results.array(key, "matrices.ordering") is not None for key in runs.key]]
        with page.details(f"The fits to {results.title(case)}", fold=len(results.cases) > 1):
            if absent := runs.method.drop(stored.index).tolist():
                page.text(f"Only the scores of these are stored, so they are not drawn: {', '.join(absent)}.")
            if len(stored):
                _side_by_side(page, results, case, stored)


def _unfinished(page: Page, results: Results) -> None:
    runs = results.runs[results.runs.status != "ok"]
    if runs.empty:
        return
    page.heading("Runs that did not finish")
    if len(results.cases) > 1:
        tallies = runs.groupby(["status", "method"], sort=False).size()
        page.bullets(
            f"{status.capitalize()}: {', '.join(f'{method} ({n:,})' for (_, method), n in counts.items())}."
            for status, counts in tallies.groupby("status", sort=False)
        )
    groups = runs.groupby(["status", "method", "reason"], sort=False)
    rows = [(*key, first_few([*map(results.title, part.case.unique())], 12, "; "), len(part)) for key, part in groups]
    with page.details("Each reason, with its datasets", fold=len(results.cases) > 1):
        page.table(pd.DataFrame(rows, columns=["status", "method", "reason", "datasets", "runs"]), "runs.csv")
    failures = runs[runs.status == "failed"].drop_duplicates(["method", "reason"])
    traced = [run for run in failures.itertuples() if results.values[run.key].get("traceback")]
    for run in traced[:_MOST_TRACEBACKS]:
        page.verbatim(f"{run.method} on {results.title(run.case)}: traceback", results.values[run.key]["traceback"])
    page.text(first_of(_MOST_TRACEBACKS, len(traced), "tracebacks"))


def _sources(page: Page, results: Results) -> None:
    page.heading("Data, methods and machines")
    page.text(_PUBLISHED if results.is_published else "")
    described = {case["label"]: case for case in results.cases if "read" in case}
    roles = {"design": " A design set.", "test": " A test set."}
    datasets = [
        f"{label}:{roles.get(str(case.get('role')), '')} {case['read']} {case['citation']}".strip()
        for label, case in described.items()
    ]
    with page.details("Each dataset's size and source", fold=len(datasets) > 1):
        page.bullets(datasets[:_MOST_SOURCES])
        page.text(first_of(_MOST_SOURCES, len(datasets), "datasets", "runs.csv"))
    notes: dict[str, dict[str, None]] = {}
    for run in results.ok.itertuples():
        fit = results.values[run.key]["fit"]
        settings = ", ".join(
            f"{k}={v}"
            for k, v in fit["settings"].items()
            if v not in (None, [], {}, "") and k not in ("max_edges", "executable", "command")
        )
        notes.setdefault(run.method, {}).update(
            dict.fromkeys(filter(None, (f"{settings}.", fit["citation"], fit["caveat"])))
        )
    with page.details("Each method's settings, source and caveats"):
        page.bullets([f"{method}: {' '.join(texts)}" for method, texts in notes.items()][:_MOST_SOURCES])
        page.text(first_of(_MOST_SOURCES, len(notes), "methods", "runs.csv"))
    if len(results.plugins):
        with page.details("Each plugin's version"):
            page.table(results.plugins, "plugins.csv")
    machines = dict.fromkeys(machine(values["machine"]) for values in results.values.values() if "machine" in values)
    page.bullets(f"Machine: {text}" for text in machines)
    page.text(
        f"Seeds: {listing(results.runs.seed.unique().tolist())}. Time-out: {results.manifest['timeout_seconds']:g} s."
    )


def _overlaps(results: Results) -> str:
    by_design_set: dict[str, list[str]] = {}
    for case, about in enumerate(results.cases):
        if design_set := results.overlap(case):
            by_design_set.setdefault(design_set, []).append(about["label"])
    return "".join(
        f" These probably share individuals with the design set {design_set}: {'; '.join(labels)}."
        for design_set, labels in by_design_set.items()
    )


def _claims(page: Page, claims: pd.DataFrame) -> None:
    for added, rows in claims.groupby("added"):
        page.heading("Added checks" if added else "Claims")
        page.text(
            "The study that is tested did not make these claims, so they count neither for it nor against it."
            if added
            else "Our value is the median over the matching runs. A claim is undecided if a lower bound leaves it open."
        )
        page.table(rows.drop(columns=["added"] if any(rows.printed) else ["added", "printed"]), "claims.csv")


def _yaml_files(texts: list[str]) -> dict[str, bytes]:
    names = ["experiment.yaml"] if len(texts) == 1 else [f"experiment-{i + 1}.yaml" for i in range(len(texts))]
    return {name: text.encode() for name, text in zip(names, texts, strict=True)}


def _observed_tables(results: Results, observed: Observed) -> dict[str, pd.DataFrame]:
    """Those that have rows, by the stem of their files."""
    tables = {name: getattr(observed, name) for name in ("scores", "next_events", "supported", "pairs")}
    tables = {name: public(results.with_settings(table)) for name, table in tables.items() if len(table)}
    if observed.rankings:
        tables["ranking"] = pd.concat([one.labelled(one.table) for one in observed.rankings], ignore_index=True)
    return {f"observed_{name}": table for name, table in tables.items()}


def experiment_files(
    results: Results, output: Output = FOR_SCREEN, linked: bool = False
) -> tuple[dict[str, Content], Report]:
    """Every file of the report by its name in the folder, and its findings and tables. linked: as for a `Page`."""
    scores, claims, ranked = held_out_scores(results), verdicts(results), rankings(results)
    observed = observed_orders(results)
    observed_tables = _observed_tables(results, observed) if observed else {}
    evaluation = Evaluation.of(results, ranked, observed)
    one_dataset = len(results.cases) == 1 and results.ok.method.nunique() > 1
    report = Report(
        findings(results, scores, ranked, claims, observed, [evaluation.finding] if evaluation else []),
        public(results.with_settings(results.runs)),
        public(results.with_settings(results.agreement)),
        public(results.with_settings(scores)),
        consensus(results, 0) if one_dataset else pd.DataFrame(),
        claims,
        ranked[0].labelled(ranked[0].table) if ranked else pd.DataFrame(),
        **observed_tables,
        rivals=evaluation.rivals if evaluation else pd.DataFrame(),
        table=evaluation.table if evaluation else pd.DataFrame(),
        evaluated=results.manifest.get("evaluated", ""),
    )
    page = Page(results.manifest["name"], output=output, sortable=True, linked=linked)
    scorecard.section(page, results, scores, ranked, observed)
    page.heading("Findings")
    page.bullets(report.findings)
    page.text(results.manifest["description"])
    if any(case.get("role") for case in results.cases):
        page.text(_ROLES + _overlaps(results))
    if evaluation:
        evaluation.section(page)
    _claims(page, claims)
    with style.style():
        if observed:
            observed_section(page, results, observed)
        accuracy.ranking(page, results, ranked)
        accuracy.held_out(page, results, scores)
        if one_dataset:
            accuracy.consensus(page, report.consensus)
        sweeps.swept_settings(page, results)
        speed.runtime(page, results)
        speed.convergence(page, results)
        accuracy.with_truth(page, results)
        accuracy.coverage(page, results)
        accuracy.between_methods(page, results)
        _gallery(page, results)
    _unfinished(page, results)
    _sources(page, results)
    wanted = {
        "runs": True,
        "agreement": True,
        "scores": results.manifest["folds"],
        "consensus": one_dataset,
        "claims": len(claims),
        "ranking": ranked,
    }
    tables = {name: getattr(report, name) for name in wanted if wanted[name]} | observed_tables
    if ranked:
        tables["ranking_by_group"] = pd.concat([one.labelled(one.table) for one in ranked])
        tables["ranking_pairs"] = pd.concat([one.labelled(one.pairs) for one in ranked])
    if len(results.plugins):
        tables["plugins"] = results.plugins
    files = {f"{name}.csv": csv(table) for name, table in tables.items()} | (evaluation.files() if evaluation else {})
    return {**files, **_yaml_files(results.manifest.get("yaml", [])), **page.render()}, report
