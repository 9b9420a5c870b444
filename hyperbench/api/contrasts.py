"""The contrast of groups."""

from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any

from hyperbench.api.fits import Fit, PathLike, findings_html, numbers_of
from hyperbench.contrasts import contrast as plain
from hyperbench.contrasts.run import contrast_data
from hyperbench.experiment.interrupts import interruptible
from hyperbench.fitting.sources import read_options
from hyperbench.io.folder import OutputFolder
from hyperbench.io.options import ReadOptions
from hyperbench.report.contrast_findings import contrast_findings
from hyperbench.report.output import Output

A_CONTRAST = "a contrast"


class Contrast(plain.Contrast):
    """The result of a contrast, as users get it: with its findings, which a notebook shows."""

    @cached_property
    def findings(self) -> list[str]:
        """The sentences that open its report."""
        return contrast_findings(self)

    def _repr_html_(self) -> str:
        return findings_html(self.summary["data"], self.findings)


def write_contrast(result: plain.Contrast, out: PathLike, output: Output) -> list[str]:
    from hyperbench.report.contrast_report import contrast_files

    folder = OutputFolder(Path(out), A_CONTRAST)
    files, findings = contrast_files(result, output)
    with folder.locked():
        folder.publish(files)
    return findings


@interruptible()
def contrast(
    data: Any,
    out: PathLike | None = None,
    *,
    group: str,
    metadata: Any = None,
    seed: int = 0,
    jobs: int | None = None,
    **settings: Any,
) -> Contrast:
    """Test whether the groups of a file or a DataFrame gain their traits differently. With `out`, write the report.

    group: the column that names each record's group.
    metadata: a path or a DataFrame that has that column and the records' names, if `data` lacks it.
    Other keywords are `read`'s options, `write_fit`'s, and the default method's settings.
    """
    numbers, output = numbers_of("contrast", seed=seed, jobs=jobs), Output.taken_from(settings)
    settings |= {} if metadata is None else {"metadata": metadata}
    options = read_options({key: settings.pop(key) for key in list(settings) if key in ReadOptions.model_fields})
    if out is not None:
        OutputFolder(Path(out), A_CONTRAST, reads=[data, *options.files.values()])
    result = contrast_data(data, options, group, settings, numbers.seed, numbers.jobs)
    if out is not None:
        write_contrast(result, out, output)
    parts = {part.name: getattr(result, part.name) for part in fields(result)}
    parts["group_fits"] = tuple(map(Fit.of, result.group_fits))
    return Contrast(**parts)
