"""Arguments that several functions take."""

import os
from typing import Any

from pydantic import Field

from hyperbench.plugins.settings import Settings, validate

PathLike = str | os.PathLike[str]


class Numbers(Settings):
    seed: int = 0
    jobs: int | None = Field(None, ge=1)
    folds: int = Field(5, ge=2, le=1000)
    max_seconds: float | None = Field(None, gt=0)


def numbers_of(function: str, **given: Any) -> Numbers:
    return validate(Numbers, given, function)
