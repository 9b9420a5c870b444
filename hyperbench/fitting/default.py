"""What `fit` does when no method is named."""

from collections.abc import Mapping
from typing import Any

from hyperbench.cube.dynamics import DENSE
from hyperbench.cube.lattice import estimate_size
from hyperbench.data.records import Records
from hyperbench.errors import Refusal
from hyperbench.fitting.fit import Fit
from hyperbench.fitting.run import fit_method
from hyperbench.plugins import registry

DEFAULT_METHOD = "hyperhmm-smooth"


def _affordable_resamples(records: Records, noisy: bool) -> int:
    """As many as take well under a minute. The rule looks at the size alone, so that a seed reproduces a fit."""
    edges = records.n_traits * 2.0 ** min(records.n_traits + 1, 900) if noisy else estimate_size(records.states != 0)[1]
    work = max(edges, len(records.states)) * (1 + len(records.other_trees))
    work += 1000 * records.n_traits * (records.n_traits > DENSE)  # each resample's orderings are simulated
    return 100 if work <= 15_000 else 30 if work <= 100_000 else 0


def fit_named(name: str | None, settings: Mapping[str, Any], records: Records, seed: int, threads: int) -> Fit:
    """A refusal names the method and the data. With no name, the default method is fitted, with a bootstrap."""
    method = registry.methods.create(name or DEFAULT_METHOD, settings)
    if name is None and "bootstrap" not in settings:
        method = method.model_copy(update={"bootstrap": _affordable_resamples(records, bool(method.noise))})
    try:
        return fit_method(name or DEFAULT_METHOD, method, records, seed, threads)
    except Refusal as error:
        raise type(error)(f"{name or DEFAULT_METHOD} cannot fit {records.source}: {str(error).rstrip('.')}.") from None
