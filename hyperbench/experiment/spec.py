"""What an experiment file may say."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from hyperbench.plugins.contracts import Method
from hyperbench.plugins.settings import Settings, Unquoted

Entry = Annotated[
    dict[str, Any], BeforeValidator(lambda v: {"name": v} if isinstance(v, str | Unquoted | Method | type) else v)
]


class Quantity(Settings):
    """A number for each run of a method: a column of runs.csv, a metric against `versus`, or P(`next` | `given`)."""

    method: str
    dataset: str | None = None
    n_traits: int | None = None
    n_records: int | None = None
    column: str | None = None
    metric: str | None = None
    versus: str = "truth"
    next: str | None = None
    given: str = ""
    # A true-or-false column. Where it is false, the number is only a lower bound.
    lower_bound_unless: str | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(source is not None for source in (self.column, self.metric, self.next)) != 1:
            raise ValueError("give exactly one of column, metric and next")
        return self


class Claim(Settings):
    text: str
    printed: str = ""
    # Whether the experiment's author added it to those of the study that is tested. It is then listed apart.
    added: bool = False
    value: Quantity
    divided_by: Quantity | None = None
    at_least: float | None = None
    at_most: float | None = None

    @model_validator(mode="after")
    def _testable(self) -> Self:
        if self.at_least is None and self.at_most is None:
            raise ValueError("give at_least, at_most or both")
        return self


class SuiteEntry(Settings):
    """It makes the experiment's published results a suite, which `evaluate` can add a method to."""

    name: str
    version: int = Field(ge=1)
    # The label of a quick, deterministic method. It is rerun beside the new one, to check the scores and scale times.
    reference: str
    # By name or label. By default, all.
    datasets: list[str] = Field([])


class Spec(Settings):
    name: str = ""
    description: str = ""
    seeds: list[Annotated[int, Field(ge=0)]] = Field([0], min_length=1)
    timeout_seconds: float = Field(3600, gt=0)
    memory_mb: float | None = Field(None, gt=0)
    folds: int | None = Field(None, ge=2, le=1000)
    metrics: list[str] | None = None
    plugins: list[str] = Field([])
    datasets: list[Entry] = Field(min_length=1)
    methods: list[Entry] = Field(min_length=1)
    claims: list[Claim] = Field([])
    show: list[str] | None = None
    suite: SuiteEntry | None = None

    @classmethod
    def _read_setting(cls, key: str, value: Any) -> Any:
        """An entry is read later, by the types of its plugin's settings."""
        return value if key in ("datasets", "methods") else super()._read_setting(key, value)
