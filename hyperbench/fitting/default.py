"""What `fit` does when no method is named."""

from collections.abc import Callable, Mapping
from typing import Any

from hyperbench import machine
from hyperbench.data.records import Records
from hyperbench.errors import refusals_opening
from hyperbench.fitting.fit import Fit
from hyperbench.fitting.run import fit_method
from hyperbench.plugins import registry
from hyperbench.plugins.contracts import Method

DEFAULT_METHOD = "auto"


def fit_chosen(
    chosen: str | Method | None,
    settings: Mapping[str, Any],
    read: Callable[[bool], Records],
    seed: int,
    threads: int | None,
) -> Fit:
    """Fit a method, given by name or as an instance. With none, the default method is fitted.

    `read` gives the records, and is told whether the method allows for errors. A refusal names the method and the data.
    threads: None for one on each core.
    """
    wanted = chosen or DEFAULT_METHOD
    name, method = registry.methods.name_of(wanted), registry.methods.create(wanted, settings)
    records = read(bool(method.noise))
    with refusals_opening(f"{name} cannot fit {records.source}"):
        return fit_method(name, method, records, seed, threads or machine.usable_cores())
