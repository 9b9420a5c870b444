"""How a report's figures and tables are written: the same options on the command line and in Python."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from hyperbench.plugins.settings import Settings, validate
from hyperbench.report.figures.style import SCREEN_DPI


class Output(Settings):
    """dpi: of the PNG files. vector: the format of each figure's vector file. latex: also write tables/*.tex."""

    dpi: int = Field(default=SCREEN_DPI, ge=50, le=1200)
    vector: Literal["svg", "pdf"] = "svg"
    latex: bool = False

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "Output":
        return validate(cls, keywords, "the report")

    @classmethod
    def taken_from(cls, keywords: dict[str, Any]) -> "Output":
        """Remove these options from keywords that hold others too."""
        return cls.of({name: keywords.pop(name) for name in cls.model_fields if name in keywords})


FOR_SCREEN = Output()
