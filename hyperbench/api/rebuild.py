"""The report of a folder of any kind, from what is stored there."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from hyperbench.api.contrasts import write_contrast
from hyperbench.api.experiments import experiment_folder, write_report
from hyperbench.api.fits import PathLike, write_fit
from hyperbench.contrasts import contrast as stored
from hyperbench.errors import Refusal
from hyperbench.experiment.interrupts import interruptible
from hyperbench.experiment.published import reported_from
from hyperbench.io.folder import recover
from hyperbench.report.output import Output
from hyperbench.results.fit import FILE_NAME
from hyperbench.results.fit import load as load_fit

if TYPE_CHECKING:  # the report's libraries take a second to import
    from hyperbench.report.experiment_report import Report


@interruptible()
def rebuild(out: PathLike, *, publish: bool = False, **output: Any) -> "Report | list[str]":
    """Write a folder's report again from what is stored there. A fit's or a contrast's gives only its findings.

    publish: for an experiment, as `run` takes it.
    """
    recover(Path(out))
    if publish and any((Path(out) / name).exists() for name in (FILE_NAME, stored.FILE_NAME)):
        raise Refusal(f"Only an experiment's results can be published, and {out} holds none.")
    if (Path(out) / FILE_NAME).exists():
        return write_fit(load_fit(out), out, **output)
    if (Path(out) / stored.FILE_NAME).exists():
        return write_contrast(stored.load(Path(out)), out, Output.of(output))
    folder = experiment_folder(out, reported_from(Path(out)).manifest()["name"])
    with folder.locked():
        return write_report(folder, reported_from(Path(out)), Output.of(output), publish=publish)
