"""The maximum-likelihood hypercube for snapshots, fitted on the observed states alone."""

from typing import ClassVar

from pydantic import Field

from hyperbench.data.clusters import record_weights
from hyperbench.data.records import Kind, Records
from hyperbench.inference.hidden import HYPERHMM
from hyperbench.inference.optimum import maximise_flow
from hyperbench.plugins.contracts import Certificate, Context, Estimate, Method


class HyperHMMChain(Method):
    """HyperHMM's optimum for complete snapshots at any L, with a certificate."""

    gap: float = Field(0.001, gt=0, description="stop when provably within so many nats of the optimum")
    max_iterations: int = Field(200_000, ge=1, description="stop here, as not converged")

    citation: ClassVar[str] = HYPERHMM
    kinds: ClassVar[tuple[Kind, ...]] = ("snapshots",)
    takes_weights: ClassVar[bool] = True

    def takes_any_width(self, records: Records) -> bool:
        return True

    def fit(self, records: Records, context: Context) -> Estimate:
        optimum = maximise_flow(records.states == 1, self.gap, self.max_iterations, record_weights(records))
        certified = optimum.gap <= self.gap
        return Estimate(
            optimum.flow,
            certified,
            "certificate" if certified else "max_iterations",
            int(optimum.trace.iteration[-1]),
            float(optimum.trace.log_likelihood[-1]),
            optimum.trace._asdict(),
            {"n_states": len(optimum.flow.keys)},
            certificate=Certificate(optimum.gap),
        )
