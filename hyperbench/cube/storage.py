"""Dynamics as named arrays, for files that hold no pickle."""

from collections.abc import Mapping

import numpy as np

from hyperbench.arrays import Array
from hyperbench.cube.dynamics import DENSE, Dynamics, Mixture, whole_cube
from hyperbench.cube.flow import Flow
from hyperbench.cube.lattice import Lattice
from hyperbench.cube.rates import Rates
from hyperbench.cube.rules import Rules
from hyperbench.cube.table import Table


def storable(dynamics: Dynamics) -> Dynamics:
    """The same dynamics as one of the kinds that can be stored. A plugin's own kind is tabulated."""
    if isinstance(dynamics, Mixture):
        return Mixture([storable(member) for member in dynamics.members])
    if isinstance(dynamics, Rates | Table | Flow):
        return dynamics
    if dynamics.n_traits > DENSE:
        raise TypeError(f"above {DENSE} traits, dynamics must be Rates, Table, Flow or a Mixture of them")
    return Table.from_rows(dynamics.next_probabilities(whole_cube(dynamics.n_traits).states()))


def to_arrays(dynamics: Dynamics, prefix: str, lattices: dict[int, str] | None = None) -> dict[str, Array]:
    """Tables that share a lattice store it once; `lattices` notes where."""
    lattices = {} if lattices is None else lattices
    own: dict[str, Array] = {}
    nested: dict[str, Array] = {}
    if isinstance(dynamics, Rates):
        own = {"thetas": dynamics.thetas, **(vars(dynamics.rules) if dynamics.rules else {})}
    elif isinstance(dynamics, Flow):
        own = {name: np.asarray(getattr(dynamics, name)) for name in ("n_traits", "keys", "src", "dst", "flux")}
    elif isinstance(dynamics, Table):
        lattice = dynamics.lattice
        own = {"p": dynamics.p, "exits": dynamics.exits, "lattice": np.array(lattices.setdefault(id(lattice), prefix))}
        if own["lattice"] == prefix:
            own |= {"keys": lattice.keys, "ptr": lattice.ptr, "dst": lattice.dst}
        nested = to_arrays(dynamics.base, f"{prefix}.base")
    elif isinstance(dynamics, Mixture):
        own = {"members": np.array(len(dynamics.members))}
        for i, member in enumerate(dynamics.members):
            nested |= to_arrays(member, f"{prefix}.{i}", lattices)
    else:
        return to_arrays(storable(dynamics), prefix, lattices)
    return {f"{prefix}.{name}": values for name, values in own.items()} | nested


def from_arrays(arrays: Mapping[str, Array], prefix: str) -> Dynamics:
    def get(*names: str, at: str = prefix) -> list[Array]:
        return [arrays[f"{at}.{name}"] for name in names]

    def rates(at: str) -> Rates:
        rules = Rules(*get("needs", "listed", "allowed", at=at)) if f"{at}.needs" in arrays else None
        return Rates(arrays[f"{at}.thetas"], rules)

    if f"{prefix}.thetas" in arrays:
        return rates(prefix)
    if f"{prefix}.flux" in arrays:
        return Flow(int(get("n_traits")[0]), *get("keys", "src", "dst", "flux"))
    if f"{prefix}.members" in arrays:
        return Mixture([from_arrays(arrays, f"{prefix}.{i}") for i in range(int(get("members")[0]))])
    base = rates(f"{prefix}.base")
    keys, ptr, dst = get("keys", "ptr", "dst", at=str(get("lattice")[0]))
    return Table(Lattice(base.n_traits, keys, ptr, dst), arrays[f"{prefix}.p"], arrays[f"{prefix}.exits"], base)
