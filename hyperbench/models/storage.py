"""Dynamics as named arrays, for files that hold no pickle."""

from collections.abc import Mapping
from typing import Any

from hyperbench import stored
from hyperbench.arrays import Array
from hyperbench.kernels.lattice import DENSE, whole_cube
from hyperbench.models import covariates  # noqa: F401 (a file can name only classes that are loaded)
from hyperbench.models.dynamics import Chain, Dynamics
from hyperbench.models.mixture import Mixture
from hyperbench.models.table import Table
from hyperbench.observation import clock, networks, tree  # noqa: F401 (a file can name only classes that are loaded)


def portable(dynamics: Dynamics) -> Dynamics:
    """The same dynamics. A plugin's own kind becomes a `Table` if one can hold it, and so opens without the plugin."""
    if type(dynamics) is Mixture:
        return Mixture([portable(member) for member in dynamics.members], dynamics.weights)
    if stored.is_built_in(type(dynamics)) or not isinstance(dynamics, Chain) or dynamics.n_traits > DENSE:
        return dynamics
    if dynamics.observation.along_paths().stops_by_state:  # a table has no rates
        return dynamics
    rows = dynamics.next_probabilities(whole_cube(dynamics.n_traits).states())
    return Table.from_rows(rows).observed(dynamics.observation)


def to_arrays(dynamics: Dynamics | list[Dynamics], prefix: str) -> dict[str, Array]:
    """Of one, or of several that may share parts."""
    return stored.dump(list(map(portable, dynamics)) if isinstance(dynamics, list) else portable(dynamics), prefix)


def from_arrays(arrays: Mapping[str, Array], prefix: str) -> Any:
    """What `to_arrays` was given."""
    return stored.restore(arrays, prefix)
