"""What the methods that work on a trellis share: error rates, constraints and a limit on cost."""

from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BeforeValidator, Field

from hyperbench.arrays import Array
from hyperbench.cube.lattice import MOST_EDGES
from hyperbench.cube.likelihood import log_likelihoods
from hyperbench.cube.observation import Noise, noise_of
from hyperbench.cube.rates import Rates
from hyperbench.cube.rules import parse_rules
from hyperbench.cube.trellis import Trellis, compile_records
from hyperbench.data.records import Records
from hyperbench.errors import Refusal
from hyperbench.plugins.contracts import Method

HYPERHMM = "Moen & Johnston 2023, Bioinformatics 39:btac803"
Lines = Annotated[tuple[str, ...], BeforeValidator(lambda v: v.split(";") if isinstance(v, str) else v)]


class HiddenMethod(Method):
    false_positive: float = Field(0, ge=0, lt=0.5, description="chance of recording a change that is not there")
    false_negative: float = Field(0, ge=0, lt=0.5, description="chance of missing a change")
    estimate_errors: bool = Field(False, description="fit both error rates too")
    constraints: Lines = Field((), description="'B needs A', or allowed edges such as 'A, B -> C'")
    max_edges: float = Field(MOST_EDGES, gt=0, description="refuse data that needs more edges than this")

    takes_unknown: ClassVar[bool] = True

    @property
    def noise(self) -> Noise:
        return Noise(self.false_positive, self.false_negative, self.estimate_errors)

    def for_warm_up(self) -> Any:
        # Constraints name traits that tiny data lacks. This one takes the same route through the code.
        constraints = ("start -> 1, 2, 3",) if self.constraints else ()
        update = {"bootstrap": min(self.bootstrap, 2), "constraints": constraints, "max_edges": MOST_EDGES}
        return self.model_copy(update=update)

    def compile(self, records: Records, bare: bool = False, whole_cube: bool = False) -> tuple[Trellis, Rates]:
        """The trellis, and the uniform dynamics on the edges that the constraints leave."""
        base = Rates.uniform(records.n_traits, parse_rules([c for c in self.constraints if c.strip()], records))
        bare = bare and base.rules is None
        trellis = compile_records(records, self.noise, bare=bare, whole_cube=whole_cube, most_edges=self.max_edges)
        if base.rules is not None or (self.noise and records.kind != "snapshots"):
            _refuse_impossible(records, trellis, base)
        return trellis, base

    def error_details(self, bases: Array) -> dict[str, float]:
        fitted = noise_of(bases)
        rates = {"false_positive": fitted.false_positive, "false_negative": fitted.false_negative}
        return rates if self.noise else {}


def _refuse_impossible(records: Records, trellis: Trellis, base: Rates) -> None:
    impossible = np.isinf(trellis.record_log_likelihoods(trellis.parameters_of(base)))
    if records.ancestors is not None and base.rules is not None:
        impossible |= np.isinf(log_likelihoods(base, Records(records.traits, records.ancestors), Noise()).values)
    if impossible.any():
        row = int(np.searchsorted(records.owners, impossible.argmax()))
        cause = "the constraints" if base.rules is not None else "these error rates"
        others = f", as are {impossible.sum() - 1} more" if impossible.sum() > 1 else ""
        raise Refusal(
            f"{records.place(row)}, {records.bits(records.states[row : row + 1])[0]}, is impossible under "
            f"{cause}{others}. Relax them, or allow for errors with false_positive and false_negative"
        )
