"""How a fit went, as far as reports may rely on it. It is stored in the summary, under "diagnostics"."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

from pydantic import BaseModel

from hyperbench.plugins.contracts import Mixing, TreeModel

LARGE_SPREAD = 0.1  # of a probability between equally good fits, past which the data do not settle it


class Diagnostics(BaseModel, frozen=True):
    """None means that the fit has no such thing. Most fields are those of `Estimate`, `Certificate` or `Method`.

    impossible_records: how many records have a probability of 0 under the fit.
    best_possible, distance_to_optimum: an upper bound on the log-likelihood, and how far below it the fit is.
    max_start_spread, max_tree_spread: the largest entries of the fit's matrices of those names.
    """

    baseline: bool = False
    sampling_weights: dict[str, float] = {"step": 1.0}  # of each way in which the records may have been taken
    tree_models: tuple[TreeModel, ...] = ()  # heaviest first, if several were weighed
    false_positive: float | None = None
    false_negative: float | None = None
    impossible_records: int | None = None
    seconds_per_iteration: float | None = None
    trace_note: str = ""
    mixing: Mixing | None = None
    optimality_gap: float | None = None
    best_possible: float | None = None
    distance_to_optimum: float | None = None
    equally_good_starts: int | None = None
    max_start_spread: float | None = None
    max_tree_spread: float | None = None
    unconverged_resamples: int | None = None
    remedy: dict[str, Any] = {}

    @classmethod
    def of(cls, summary: Mapping[str, Any]) -> "Diagnostics":
        return cls.model_validate(summary["diagnostics"])

    @property
    def sampling(self) -> str:
        return " and ".join(self.sampling_weights)

    @property
    def has_errors(self) -> bool:
        return bool(self.false_positive or self.false_negative)

    @classmethod
    def column_names(cls) -> list[str]:
        """The numbers that also stand at the top of summary.json, and in runs.csv."""
        not_numbers = ("baseline", "sampling_weights", "tree_models", "trace_note", "mixing", "other_rules", "remedy")
        names = [*cls.model_fields, *(field.name for field in fields(Mixing))]
        return [name for name in names if name not in not_numbers]

    def columns(self) -> dict[str, Any]:
        """Those that the fit has."""
        values = self.model_dump(exclude_none=True) | (asdict(self.mixing) if self.mixing else {})
        return {name: values[name] for name in self.column_names() if name in values}
