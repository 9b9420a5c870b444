"""What the methods that sum over hidden paths share: error rates, constraints and a limit on cost."""

from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BeforeValidator, Field

from hyperbench.data.noise import Noise
from hyperbench.data.records import Kind, Pairs, Records, Snapshots
from hyperbench.data.resampling import Weighting
from hyperbench.kernels.lattice import MOST_EDGES
from hyperbench.likelihood.base import RateFamily
from hyperbench.likelihood.exact import ExactLikelihood
from hyperbench.likelihood.free import FreeLikelihood
from hyperbench.models.rates import Rates
from hyperbench.models.rules import Rules, parse_rules
from hyperbench.observation.step import ByStep
from hyperbench.plugins.contracts import Method
from hyperbench.trellis.build import compile_records

HYPERHMM = "Moen & Johnston 2023, Bioinformatics 39:btac803"
Lines = Annotated[tuple[str, ...], BeforeValidator(lambda v: v.split(";") if isinstance(v, str) else v)]


class HiddenMethod(Method):
    """A method that sums over the hidden paths to each record, and so can allow for errors and unknown values."""

    false_positive: float = Field(0, ge=0, lt=0.5, description="chance of recording a change that is not there")
    false_negative: float = Field(0, ge=0, lt=0.5, description="chance of missing a change")
    estimate_errors: bool = Field(False, description="fit both error rates too")
    constraints: Lines = Field((), description="'B needs A', or allowed edges such as 'A, B -> C'")
    max_edges: float = Field(MOST_EDGES, gt=0, description="refuse data that needs more edges than this")

    kinds: ClassVar[tuple[Kind, ...]] = ("snapshots", "pairs", "series", "partial orders")
    takes_unknown: ClassVar[bool] = True
    takes_weights: ClassVar[bool] = True

    @property
    def noise(self) -> Noise:
        return Noise(self.false_positive, self.false_negative, self.estimate_errors)

    def for_warm_up(self) -> Any:
        # Constraints name traits that tiny data lacks. This one takes the same route through the code.
        constraints = ("start -> 1, 2, 3",) if self.constraints else ()
        update = {"bootstrap": min(self.bootstrap, 2), "constraints": constraints, "max_edges": MOST_EDGES}
        return self.model_copy(update=update)

    def rules(self, records: Records) -> Rules | None:
        return parse_rules(self.constraints, records)

    def family(self, records: Records) -> RateFamily:
        """The L² models by step, with these errors and constraints."""
        return RateFamily("step", self.noise, self.rules(records))

    def free_likelihood(self, records: Records, lattice_only: bool = False, whole_cube: bool = False) -> FreeLikelihood:
        """Its base is uniform on the edges that the constraints leave. The options are `compile_records`'."""
        base = Rates.uniform(records.n_traits, self.rules(records))
        lattice_only = lattice_only and base.rules is None
        trellis = compile_records(
            records, self.noise, lattice_only=lattice_only, whole_cube=whole_cube, most_edges=self.max_edges
        )
        likelihood = FreeLikelihood(trellis, base, Weighting.of(records))
        if base.rules is not None or (self.noise and not isinstance(records, Snapshots)):
            _refuse_impossible(records, likelihood)
        return likelihood

    def check_cost(self, records: Records, n_states: int) -> None:
        """Refuse the L² rates on a lattice of that size, if they would cost too much."""

    def rate_likelihood(self, records: Records) -> ExactLikelihood:
        """That of the L² model, by step."""
        free = self.free_likelihood(records)
        self.check_cost(records, free.lattice.n_states)
        return ExactLikelihood(records, RateFamily("step", self.noise, free.base.rules), trellis=free.trellis)


def _refuse_impossible(records: Records, likelihood: FreeLikelihood) -> None:
    base, trellis = likelihood.base, likelihood.trellis
    noise = Noise(0.1, 0.1) if trellis.noise.estimate else trellis.noise
    impossible = np.isinf(trellis.record_log_likelihoods(ByStep(noise).parameters(base, trellis)))
    if isinstance(records, Pairs) and base.rules is not None:
        impossible |= np.isinf(base.log_likelihoods(Snapshots(records.traits, records.ancestors)).values)
    if impossible.any():
        raise RateFamily(rules=base.rules).refusal(records, impossible)
