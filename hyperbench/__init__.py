"""Fit and benchmark accumulation models. docs/python.md describes this interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hyperbench import plot
    from hyperbench.api import compare, fit, read, rebuild, run, simulate, write_fit
    from hyperbench.cube.flow import Flow
    from hyperbench.cube.rates import Rates
    from hyperbench.cube.table import Table
    from hyperbench.data.records import Records
    from hyperbench.errors import Refusal
    from hyperbench.fitting import tables
    from hyperbench.fitting.fit import Fit, load
    from hyperbench.fitting.predict import predict
    from hyperbench.plugins.contracts import Context, Data, Dataset, Estimate, Method
    from hyperbench.plugins.listing import list_plugins
    from hyperbench.plugins.metric import Metric, Score, Subject

__all__ = [
    "Context",
    "Data",
    "Dataset",
    "Estimate",
    "Fit",
    "Flow",
    "Method",
    "Metric",
    "Rates",
    "Records",
    "Refusal",
    "Score",
    "Subject",
    "Table",
    "compare",
    "fit",
    "list_plugins",
    "load",
    "plot",
    "predict",
    "read",
    "rebuild",
    "run",
    "simulate",
    "tables",
    "write_fit",
]

# Names are imported on first use, so that `hyperbench --help` loads no numerical library.
_MODULES = {"plot": "plot", "tables": "fitting.tables"}
_HOMES = {
    "api": "compare fit read rebuild run simulate write_fit",
    "cube.flow": "Flow",
    "cube.rates": "Rates",
    "cube.table": "Table",
    "data.records": "Records",
    "errors": "Refusal",
    "fitting.fit": "Fit load",
    "fitting.predict": "predict",
    "plugins.contracts": "Context Data Dataset Estimate Method",
    "plugins.listing": "list_plugins",
    "plugins.metric": "Metric Score Subject",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"hyperbench.{_MODULES[name]}")
    for module, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(f"hyperbench.{module}"), name)
    raise AttributeError(f"module 'hyperbench' has no attribute '{name}'")


def __dir__() -> list[str]:
    return list(__all__)
