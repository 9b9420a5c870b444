"""A finished fit, and its file."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from hyperbench import archive
from hyperbench.archive import prefixed, section
from hyperbench.arrays import Array
from hyperbench.cube.dynamics import Dynamics, Matrix
from hyperbench.cube.observation import Noise, noise_of
from hyperbench.cube.storage import from_arrays, to_arrays
from hyperbench.data.records import Records
from hyperbench.data.storage import dump_records, load_records
from hyperbench.errors import Refusal

FILE_NAME = "fit.npz"


@dataclass(frozen=True, eq=False)
class Fit:
    """`summary` is summary.json. `replicates` are bootstrap fits or posterior draws, as many as memory allows.

    `matrices` has "ordering" and, where the fit has them: "sd", "lower" and "upper" (a 95% interval),
    "start_spread", "tree_spread", "influence" and "bases".
    """

    summary: dict[str, Any]
    records: Records = field(repr=False)
    dynamics: Dynamics = field(repr=False)
    replicates: tuple[Dynamics, ...] = field(repr=False)
    matrices: dict[str, Array] = field(repr=False)
    trace: dict[str, Array] = field(repr=False)

    @property
    def traits(self) -> tuple[str, ...]:
        return self.records.traits

    @property
    def noise(self) -> Noise:
        return noise_of(self.matrices["bases"]) if "bases" in self.matrices else Noise()

    @cached_property
    def precedence(self) -> Matrix:
        return self.dynamics.precedence()

    def encode(self) -> memoryview:
        records_header, records_arrays = dump_records(self.records)
        arrays = (
            prefixed("records", records_arrays) | prefixed("matrices", self.matrices) | prefixed("trace", self.trace)
        )
        lattices: dict[int, str] = {}
        for i, dynamics in enumerate((self.dynamics, *self.replicates)):
            arrays |= to_arrays(dynamics, f"dynamics{i}", lattices)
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
    dynamics, *replicates = (from_arrays(arrays, f"dynamics{i}") for i in range(header["n_replicates"] + 1))
    records = load_records(header["records"], section(arrays, "records"))
    return Fit(
        header["summary"], records, dynamics, tuple(replicates), section(arrays, "matrices"), section(arrays, "trace")
    )
