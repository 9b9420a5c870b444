"""A finished fit, and its file."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from hyperbench.arrays import Array, prefixed, section
from hyperbench.data.records import Records, load_records
from hyperbench.errors import BrokenPlugin, Refusal
from hyperbench.io import archive
from hyperbench.io.archive import Content
from hyperbench.models.dynamics import Dynamics, Matrix
from hyperbench.models.storage import from_arrays, to_arrays
from hyperbench.observation.tree import OnTree
from hyperbench.plugins import registry
from hyperbench.results import format_1, intervals
from hyperbench.results.diagnostics import Diagnostics
from hyperbench.stored import UnknownKind

FILE_NAME = "fit.npz"


@dataclass(frozen=True, eq=False)
class Fit:
    """The result of fitting a method. `hyperbench.Fit` adds its findings in words.

    summary: summary.json.
    replicates: the posterior draws or bootstrap refits that give its intervals, as many as memory allows.
    matrices: "ordering" and, where the fit has them:
        "sd", "lower" and "upper", the ordering's standard deviation and 95% interval;
        "start_spread" and "tree_spread", how far it differs between equally good fits and between trees;
        "influence", "influence_lower", "influence_upper", "precedence_lower" and "precedence_upper".
    trace: columns that follow the fit's progress.
    part_of: the whole fit, if this one shows only some of its traits.
    """

    summary: dict[str, Any]
    records: Records = field(repr=False)
    dynamics: Dynamics = field(repr=False)
    replicates: tuple[Dynamics, ...] = field(repr=False)
    matrices: dict[str, Array] = field(repr=False)
    trace: dict[str, Array] = field(repr=False)
    part_of: "Fit | None" = field(default=None, repr=False)

    @property
    def traits(self) -> tuple[str, ...]:
        return self.records.traits

    @cached_property
    def used_records(self) -> Records:
        """What the method was fitted to: the records, or their final states if it could not use their order."""
        return self.records.without_order() if self.summary.get("final_states_only") else self.records

    @cached_property
    def diagnostics(self) -> Diagnostics:
        return Diagnostics.of(self.summary)

    @property
    def in_continuous_time(self) -> bool:
        """Whether it has rates of gain and loss along a tree or in series."""
        return self.diagnostics.sampling == OnTree.sampling

    @cached_property
    def precedence(self) -> Matrix:
        return self.dynamics.precedence()

    def encode(self) -> Content:
        records_header, records_arrays = self.records.dump()
        arrays = (
            prefixed("records", records_arrays) | prefixed("matrices", self.matrices) | prefixed("trace", self.trace)
        )
        arrays |= to_arrays([self.dynamics, *self.replicates], "dynamics")
        header = {"summary": self.summary, "records": records_header, "n_replicates": len(self.replicates)}
        return archive.encode(header, arrays)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file with the fit and its records. It holds no pickle."""
        archive.write_atomically(Path(path), self.encode())


def load(path: str | os.PathLike[str]) -> Fit:
    """A saved fit, or the one in the output folder of `hyperbench fit`."""
    file = Path(path) / FILE_NAME if Path(path).is_dir() else Path(path)
    if not file.exists():
        raise Refusal(f"{path} holds no fit. Give the --out folder of `hyperbench fit`.")
    header, arrays = archive.read(file)
    if "n_replicates" not in header:
        raise Refusal(f"{file} is not a saved fit.")
    summary, records = header["summary"], load_records(header["records"], section(arrays, "records"))
    if header["format_version"] == 1:
        prefixes = [f"dynamics{i}" for i in range(header["n_replicates"] + 1)]
        summary, arrays = format_1.upgrade(summary, arrays, prefixes, records)
    try:
        dynamics, *replicates = stored_dynamics(arrays, summary["method"])
    except UnknownKind as error:
        raise UnknownKind(f"{file} cannot be opened. {error}") from None
    matrices = section(arrays, "matrices")
    if header["format_version"] == 1:
        matrices |= intervals.precedence_matrices(dynamics, replicates)
    if (summary["format_version"], summary["method"], summary["uncertainty"]) == (2, "auto", "bootstrap"):
        # That release gave this label to posterior draws too. Only a real bootstrap counts its unconverged refits.
        summary["uncertainty"] = "bootstrap" if "unconverged_resamples" in summary else "approximate posterior"
    return Fit(summary, records, dynamics, tuple(replicates), matrices, section(arrays, "trace"))


def stored_dynamics(arrays: Mapping[str, Array], method: str) -> tuple[Dynamics, ...]:
    """A fit's dynamics and then its replicates. A kind of the method's own is looked for in its plugin."""
    try:
        return tuple(from_arrays(arrays, "dynamics"))
    except UnknownKind:
        with contextlib.suppress(Refusal, BrokenPlugin):
            registry.methods.load(method)
        return tuple(from_arrays(arrays, "dynamics"))
