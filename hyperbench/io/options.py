"""How to read a file: the same options on the command line, in an experiment and in Python."""

import csv
import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field


def _split_names(value: object) -> object:
    return next(csv.reader([value], skipinitialspace=True)) if isinstance(value, str) else value


def _two_or_three(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(names) not in (0, 2, 3) or len(set(names)) < len(names):
        raise ValueError("name two or three different columns, as RECORD,TRAIT or RECORD,TRAIT,VALUE")
    return names


def _two_patterns(patterns: tuple[str, ...]) -> tuple[str, ...]:
    if patterns and (len(set(patterns)) != 2 or [pattern.count("*") for pattern in patterns] != [1, 1]):
        raise ValueError("give two patterns with one * each, for the ancestor and the descendant, such as 'a.*,d.*'")
    return patterns


def _thresholds(texts: tuple[str, ...]) -> tuple[str, ...]:
    for text in texts:
        if not THRESHOLD.fullmatch(text):
            raise ValueError(f"write '{text}' as NAME>VALUE, or with >=, < or <=, and in quotes on a command line")
    return texts


class Frame:
    """A DataFrame as the value of an option. pydantic would compare a bare one with the default, cell by cell."""

    def __init__(self, table: Any) -> None:
        self.table = table


def _path_or_frame(value: Any) -> Path | Frame | None:
    if isinstance(value, str | os.PathLike):
        return Path(value)
    if value is None or isinstance(value, Frame):
        return value
    import pandas as pd

    if not isinstance(value, pd.DataFrame):
        raise ValueError("it must be a path or a DataFrame")
    return Frame(value)


THRESHOLD = re.compile(r"\s*(.*[^<>\s])\s*([<>]=?)\s*([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*")
Texts = Annotated[tuple[str, ...], BeforeValidator(lambda v: [v] if isinstance(v, str | int | float) else v)]


class ReadOptions(BaseModel):
    """docs/data-formats.md says what each means."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    format: str | None = None
    sheet: str | None = None
    transpose: bool = False
    long: Annotated[tuple[str, ...], BeforeValidator(_split_names), AfterValidator(_two_or_three)] = ()
    split: str | None = None
    trait: Texts = ()
    ignore: Texts = ()
    top: int | None = Field(default=None, ge=1)
    present: Texts = ()
    absent: Texts = ()
    missing: Texts = ()
    threshold: Annotated[Texts, AfterValidator(_thresholds)] = ()
    variant_class: Texts = ()
    losses: bool = False
    pairs: Annotated[tuple[str, ...], BeforeValidator(_split_names), AfterValidator(_two_patterns)] = ()
    tree: Path | None = None
    root: str | None = None
    id: str | None = None
    time: str | None = None
    date_format: str | None = None
    visits: Annotated[tuple[str, ...], BeforeValidator(_split_names)] = ()
    fraction: str | None = None
    depth: str | None = None
    copy_number: str | None = None
    metadata: Annotated[Any, AfterValidator(_path_or_frame)] = None
    cluster: str | None = None
    covariate: Texts = ()

    @property
    def files(self) -> dict[str, Path]:
        """The options that name a file to read, with their paths."""
        return {name: path for name in ("tree", "metadata") if isinstance(path := getattr(self, name), Path)}

    @property
    def has_clusters(self) -> bool:
        """Whether the user has named a column of them. --cluster none only turns off a format's own."""
        return self.cluster is not None and self.cluster.casefold() != "none"

    @property
    def onsets(self) -> bool:
        return (self.format or "").casefold() == "onsets"

    @property
    def cells_are_numbers(self) -> bool:
        """Whether the traits' cells are measurements or times, among which 0 and 1 are nothing special."""
        return bool(self.threshold) or self.onsets

    @property
    def known_traits(self) -> tuple[str, ...]:
        """Those of the fit that the data are read for, if there is one."""
        return ()

    @property
    def categorical(self) -> tuple[str, ...]:
        """The covariates that are categories in the fit that the data are read for, even if these hold numbers."""
        return ()

    @property
    def keeps_rows(self) -> bool:
        """Whether the data are new rows for a fit, of which each gets a result, even one with no known value."""
        return False

    @property
    def text_means_present(self) -> bool:
        """Once the traits and the code for absent are both named, a cell may hold anything, such as a gene."""
        return bool(self.trait and self.absent)


class NewRows(ReadOptions):
    """For rows to score, or to predict from. The `wanted` names are traits whatever their cells hold."""

    wanted: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()

    @property
    def categorical(self) -> tuple[str, ...]:
        return self.categories

    @property
    def keeps_rows(self) -> bool:
        return True

    @property
    def known_traits(self) -> tuple[str, ...]:
        return self.wanted
