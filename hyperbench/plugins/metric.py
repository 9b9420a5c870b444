"""What a metric is, and what it is given."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from hyperbench.arrays import Array
from hyperbench.data.records import Records
from hyperbench.models.dynamics import Dynamics, Matrix
from hyperbench.models.rates import Rates
from hyperbench.plugins.contracts import Plugin

Graph = Sequence[tuple[int, int, float]]


class Score(NamedTuple):
    """A value and its Monte Carlo standard error; or NaN, and a note on why it is undefined."""

    value: float
    error: float = 0.0
    note: str = ""


@dataclass(eq=False)
class Subject:
    """A fit or a truth.

    dynamics: None for a stored fit that was too large to keep.
    influence: [i, j] is how trait i changes the log rate of trait j, with base rates on the diagonal.
    graph: edges as (parent or -1 for the root, child, weight).
    reported_order: the order in carriers that a fit reports, if it was kept. records: those that a truth gave.

    Where a method declares no influence or no graph, a model that is one `Rates` gives its own: its θ, or, if it has
    rules, an edge for each need. Otherwise they are None.
    """

    ordering: Matrix
    precedence: Matrix
    dynamics: Dynamics | None
    influence: Array | None = None
    graph: Graph | None = None
    reported_order: Array | None = None
    records: Records | None = None

    def __post_init__(self) -> None:
        parts = self.dynamics.components(1) if self.dynamics else None
        if parts is None or not parts.whole or not isinstance(model := parts.chains[0], Rates):
            return
        if model.rules is None and self.influence is None:
            self.influence = model.theta
        if model.rules is not None and self.graph is None:
            self.graph = [(int(parent), int(child), 1.0) for child, parent in np.argwhere(model.rules.needs)]

    @classmethod
    def of(cls, dynamics: Dynamics, records: Records | None = None) -> "Subject":
        return cls(dynamics.ordering(), dynamics.precedence(), dynamics, records=records)

    @cached_property
    def order_in_carriers(self) -> Matrix | None:
        """[i, j]: the share of the records with both traits in which i came first, or NaN. None without records."""
        if self.reported_order is not None:
            return Matrix(self.reported_order)
        if self.dynamics is None or self.records is None:
            return None
        return self.dynamics.order_in_carriers(self.records)

    @cached_property
    def _memory(self) -> dict[object, Array]:
        return {}

    def remember(self, compute: Callable[[Dynamics], Array]) -> Array:
        """compute(dynamics), worked out once however many metrics and partners ask."""
        assert self.dynamics is not None
        if compute not in self._memory:
            self._memory[compute] = compute(self.dynamics)
        return self._memory[compute]


class Metric(Plugin):
    """Compares a fit with a reference: the truth, or another method's fit."""

    truth_only: ClassVar[bool] = False
    needs_dynamics: ClassVar[bool] = False

    @abstractmethod
    def score(self, fit: Subject, reference: Subject) -> Score: ...
