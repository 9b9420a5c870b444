"""The paper's synthetic cases."""

from abc import abstractmethod
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from hyperbench.arrays import Array
from hyperbench.io import limits
from hyperbench.kernels.lattice import DENSE
from hyperbench.models.flow import Flow
from hyperbench.models.rates import RateDraws, Rates
from hyperbench.models.table import Paced
from hyperbench.observation.base import Observation
from hyperbench.observation.step import ByStep
from hyperbench_datasets.synthetic import Synthetic, Truth


class Pathways(Synthetic):
    copies: int | None = Field(None, ge=1, description="of each of the paper's records (1 unless n_records is set)")

    citation: ClassVar[str] = "Moen & Johnston 2023, Bioinformatics 39:btac803"

    @model_validator(mode="after")
    def _one_kind_of_size(self) -> Self:
        jitter = self.model_dump().get("jitter")
        if self.copies and self.n_records:
            raise ValueError("give copies or n_records, not both")
        if not self.n_records and (self.kind != "snapshots" or self.sampling != "step" or jitter):
            raise ValueError("the paper's records are plain snapshots, so kind, sampling and jitter need n_records")
        if self.clones and not self.n_records:
            raise ValueError("clones need n_records")
        if jitter and self.sampling == "clock" and len(self.paths()) > 1 and self.n_traits > DENSE:
            raise ValueError(f"two pathways with jitter can have at most {DENSE} traits on a clock")
        limits.check_shape("copies", (self.copies or 1) * 3 * self.n_traits, self.n_traits)
        return self

    @abstractmethod
    def paths(self) -> list[list[int]]:
        """The true paths, which are equally likely."""

    def dynamics(self) -> Truth:
        paths = self.paths()
        return Flow.from_paths(paths, [1 / len(paths)] * len(paths))

    def truth(self, rng: np.random.Generator) -> Truth:
        if self.sampling == "step":
            return self.dynamics()
        # Speeds of about L / 2 spread the records over the whole path. Were they equal, a record's number of
        # traits would not depend on its path, which is sampling by step again.
        return Paced(self.dynamics(), np.geomspace(self.n_traits, self.n_traits / 4, self.n_traits))

    def observation(self) -> Observation:
        return super().observation() if self.n_records else ByStep(self.errors)

    def paper_records(self, states: Array) -> Array:
        return np.asarray(states[states.any(axis=1) & ~states.all(axis=1)])

    def states_by_step(self, truth: Truth, rng: np.random.Generator) -> Array:
        if self.n_records:
            return super().states_by_step(truth, rng)
        assert isinstance(truth, Flow)
        return np.tile(self.paper_records(truth.states()), (self.copies or 1, 1))[:, None]


class Single(Pathways):
    """One pathway: traits 1, 2, …, L."""

    jitter: float = Field(0, ge=0, description="the scale of Gumbel noise on each trait's place in the order")

    def paths(self) -> list[list[int]]:
        return [list(range(self.n_traits))]

    def dynamics(self) -> Truth:
        if not self.jitter:
            return super().dynamics()
        thetas = np.array([np.diag(-np.argsort(path) / self.jitter) for path in self.paths()])
        return Rates(thetas[0]) if len(thetas) == 1 and self.sampling == "clock" else RateDraws(thetas)


class Double(Single):
    """Two competing pathways: 1, 2, …, L or its reverse, each half the time."""

    def paths(self) -> list[list[int]]:
        return [list(range(self.n_traits)), list(range(self.n_traits))[::-1]]


class Logic(Pathways):
    """Six traits whose later order depends on which two of the first three came first."""

    n_traits: Literal[6] = Field(6, description="always 6")

    def paths(self) -> list[list[int]]:
        orders = ("124563", "214563", "134562", "314562", "231654", "321654")
        return [[int(trait) - 1 for trait in order] for order in orders]

    def paper_records(self, states: Array) -> Array:
        return states
