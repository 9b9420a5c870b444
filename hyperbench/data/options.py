"""How to read a file: the same options on the command line, in an experiment and in Python."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict

Texts = Annotated[tuple[str, ...], BeforeValidator(lambda v: [v] if isinstance(v, str | int | float) else v)]


class ReadOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    tree: Path | None = None
    losses: bool = False
    missing: Texts = ()
    id: str | None = None
    time: str | None = None
    ignore: Texts = ()
    sheet: str | None = None
