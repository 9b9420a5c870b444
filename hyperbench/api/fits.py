"""Reading, simulating and fitting one dataset, and the arguments that other functions share with these."""

import html
import os
from dataclasses import fields
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from hyperbench import machine, parallel, progress
from hyperbench.data.records import Records
from hyperbench.experiment.interrupts import interruptible
from hyperbench.fitting.run import fit_chosen
from hyperbench.fitting.sources import load_dataset, read_options, records_of
from hyperbench.io.archive import to_json
from hyperbench.io.folder import OutputFolder
from hyperbench.io.options import ReadOptions
from hyperbench.plugins import registry
from hyperbench.plugins.contracts import Data, Method
from hyperbench.plugins.settings import Settings, validate
from hyperbench.report.output import Output
from hyperbench.results import fit as plain

PathLike = str | os.PathLike[str]


class Numbers(Settings):
    seed: int = 0
    jobs: int | None = Field(None, ge=1)
    folds: int = Field(5, ge=2, le=1000)
    max_seconds: float | None = Field(None, gt=0)


def numbers_of(function: str, **given: Any) -> Numbers:
    return validate(Numbers, given, function)


A_FIT = "a fit"


def findings_html(title: str, findings: list[str]) -> str:
    """For a notebook. The classes keep its MathJax from reading a name as maths."""
    items = "".join(f"<li>{html.escape(finding)}</li>" for finding in findings)
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{html.escape(title)}</p><ul>{items}</ul></div>'


class Fit(plain.Fit):
    """The result of fitting a method, as users get it: with its findings, which a notebook shows.

    Its base class has the summary, the records, the fitted model and its intervals, and knows nothing of reports.
    """

    @classmethod
    def of(cls, result: plain.Fit) -> Self:
        return cls(*(getattr(result, field.name) for field in fields(result)))

    @cached_property
    def findings(self) -> list[str]:
        """The sentences that open its report."""
        from hyperbench.report.fit_findings import fit_findings

        return fit_findings(self)

    def _title(self) -> str:
        return f"A fit by {self.summary['method']}. {self.records.describe()}"

    def _repr_html_(self) -> str:
        return findings_html(self._title(), self.findings)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """For IPython's terminal."""
        printer.text("\n".join([self._title(), *(f"- {finding}" for finding in self.findings)]))


def read(data: Any, *, noisy: bool = False, **options: Any) -> Records:
    """Records from a path, a dataset's name, a DataFrame or an array.

    The options are those of the command line, with _ for a hyphen; `metadata` may also be a DataFrame. `noisy` lets a
    pair lose a trait, for methods with error rates.
    """
    return records_of(data, read_options(options), noisy)


def simulate(name: str, *, seed: int = 0, **settings: Any) -> Data:
    """A dataset's records, and its true dynamics if it has them."""
    return load_dataset(name, settings, numbers_of("simulate", seed=seed).seed)


@interruptible()
def fit(
    data: Any, method: str | Method | None = None, *, seed: int = 0, jobs: int | None = None, **settings: Any
) -> Fit:
    """Fit a method, by name or as an instance, to what `read` takes or returns.

    jobs: threads, by default one for each core. They change no result.
    Other keywords are `read`'s options and the method's settings. A name that is both goes to the method.
    """
    numbers = numbers_of("fit", seed=seed, jobs=jobs)
    method_settings = getattr(
        registry.methods.load(method) if isinstance(method, str) else type(method), "model_fields", ()
    )
    options = read_options(
        {key: settings.pop(key) for key in list(settings) if key in ReadOptions.model_fields.keys() - method_settings}
    )
    read = partial(records_of, data, options, seed=numbers.seed)
    return Fit.of(fit_chosen(method, settings, read, numbers.seed, numbers.jobs))


@interruptible()
def write_fit(result: plain.Fit, out: PathLike, *, report: bool = True, **output: Any) -> list[str]:
    """Write a fit's tables, figures and report, and return its findings.

    report: if false, only the tables, summary.json and fit.npz are written.
    output: dpi, of the PNG files; vector, "svg" or "pdf"; latex, for tables/*.tex. Whatever writes a report takes them.
    """
    return write_folder(result, Path(out), Output.of(output), report, machine.usable_cores())


def write_folder(result: plain.Fit, out: Path, output: Output, report: bool, threads: int) -> list[str]:
    """`write_fit`, with its options checked. pandas is imported only now, so it adds nothing to a fit's peak memory."""
    from hyperbench import tables
    from hyperbench.io.table_text import csv
    from hyperbench.report.fit_findings import fit_findings

    folder = OutputFolder(out, A_FIT)
    with progress.phase("Writing the results"), parallel.sharing(threads):
        if report:
            from hyperbench.report.fit_report import begin_report, fit_report

            begun = begin_report(result, output)
        by_name, findings = tables.written(result), fit_findings(result)
        summary = to_json({**result.summary, **by_name["transitions"].attrs}).encode()
        files = {plain.FILE_NAME: result.encode(), "summary.json": summary}
        files |= {f"{name}.csv": csv(table) for name, table in by_name.items()}
        if report:
            files |= fit_report(result, begun, by_name, findings)
    with folder.locked():
        folder.publish(files)
    return findings
