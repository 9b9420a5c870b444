"""Opening a stored fit."""

from pathlib import Path
from typing import Any

from hyperbench.api.fits import Fit, PathLike
from hyperbench.data.records import Records
from hyperbench.errors import Refusal
from hyperbench.experiment.published import FILE_NAME
from hyperbench.experiment.store import Store
from hyperbench.results.fit import load as load_fit


def load(path: PathLike, *, records: Records | None = None, **run: Any) -> Fit:
    """A saved fit, the one in the folder of `hyperbench fit`, or one of those in an experiment's folder.

    run: which of an experiment's runs, by columns of its runs.csv, such as method, dataset and seed.
    records: that run's records, for a store of format 1, which has none.
    """
    if Store(Path(path)).manifest_path.exists():
        from hyperbench.experiment.stored_fits import load_run

        return Fit.of(load_run(Path(path), run, records))
    if (Path(path) / FILE_NAME).exists():
        raise Refusal(f"{path} holds published scores, and no fits. Run its experiment to get them.")
    if run or records is not None:
        raise Refusal(f"{path} holds no experiment, so there is no run to choose.")
    return Fit.of(load_fit(path))
