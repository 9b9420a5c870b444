"""The entries of an experiment, expanded into single datasets and methods, and checked."""

import itertools
import math
import typing
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from hyperbench.archive import to_json
from hyperbench.data.options import ReadOptions
from hyperbench.errors import BrokenPlugin, Refusal, nearest
from hyperbench.experiment.document import Document, Place
from hyperbench.plugins import registry
from hyperbench.plugins.contracts import Dataset, Method
from hyperbench.plugins.registry import SettingError, explain

MOST_RUNS = 100_000


@dataclass(frozen=True)
class Variant:
    """One dataset or method with one value for each setting. `broken` is why its plugin does not load."""

    name: str
    label: str
    settings: dict[str, Any]
    place: Place
    checked: BaseModel | None = None
    broken: BrokenPlugin | None = None
    path: Path | None = None
    only: tuple[str, ...] = ()
    stem: str = ""

    def sizes(self) -> dict[str, Any]:
        names = self.checked.size_settings if isinstance(self.checked, Dataset) else ()
        return {name: value for name, value in self.settings.items() if name in names}

    def takes(self, dataset: "Variant") -> bool:
        return not self.only or bool({dataset.label, dataset.stem, dataset.name} & {*self.only})


def _values(model: type[BaseModel] | None, key: str, value: Any) -> list[Any]:
    """A list is swept, unless the setting itself is a list: then a list of lists is."""
    field = model.model_fields.get(key) if model else None
    holds_list = field is not None and typing.get_origin(field.annotation) in (list, tuple)
    swept = isinstance(value, list) and (not holds_list or any(isinstance(each, list) for each in value))
    return list(value) if swept else [value]


def _beside(folder: Path, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_beside(folder, each) for each in value]
    return str((folder / value).absolute()) if isinstance(value, str) and (folder / value).is_file() else value


class _Entry:
    """One item of `datasets` or `methods`, before it is expanded."""

    def __init__(self, document: Document, section: str, index: int) -> None:
        self.document, self.place = document, (section, index)
        settings = dict(getattr(document.spec, section)[index])
        is_file = section == "datasets" and "path" in settings
        label, only = settings.pop("label", None), settings.pop("only", []) if section == "methods" else []
        self.only = tuple(map(str, only if isinstance(only, list) else [only]))
        name = settings.pop("path" if is_file else "name", None)
        if not isinstance(name, str):
            wanted = "a name or a path" if section == "datasets" else "a name"
            stray = f" Is '{next(iter(settings))}' misspelt?" if name is None and settings else ""
            raise document.refusal(self.place, f"Each entry needs {wanted}, and only one.{stray}")
        self.path = document.folder / Path(name).expanduser() if is_file else None
        self.name = Path(name).stem if is_file else name
        self.label = str(label or (settings.pop("name", self.name) if is_file else name))
        self.model: type[BaseModel] | None = ReadOptions
        self.broken = None
        try:
            self.model = ReadOptions if is_file else getattr(registry, section).load(name)
        except BrokenPlugin as error:
            self.model, self.broken = None, error
        except SettingError as error:
            raise document.refusal((*self.place, "name"), error) from None
        self.choices = {key: _values(self.model, key, value) for key, value in settings.items()}
        for key, values in self.choices.items():
            if not values:
                raise document.refusal((*self.place, key), "An empty list leaves nothing to run.")

    def count(self) -> int:
        return math.prod(map(len, self.choices.values()))

    def variants(self) -> Iterator[Variant]:
        for values in itertools.product(*self.choices.values()):
            settings = dict(zip(self.choices, values, strict=True))
            checked = self._check(settings)
            for key in ("tree",) if self.path else getattr(self.model, "path_settings", ()):
                if (value := getattr(checked, key)) and checked:
                    located = (
                        self.document.folder / value.expanduser() if self.path else _beside(self.document.folder, value)
                    )
                    checked = self._check({**checked.model_dump(exclude_unset=True), key: located})
            yield Variant(
                self.name, self.label, settings, self.place, checked, self.broken, self.path, self.only, self.label
            )

    def _check(self, settings: Mapping[str, Any]) -> BaseModel | None:
        try:
            return self.model.model_validate(settings) if self.model else None
        except ValidationError as error:
            problem = explain(error, self.name, [*(self.model.model_fields if self.model else ()), "label"])
            raise self.document.refusal((*self.place, problem.key), problem) from None


def _text(value: Any) -> str:
    return "; ".join(map(str, value)) if isinstance(value, list) else str(value)


def _told_apart(document: Document, variants: list[Variant]) -> list[Variant]:
    """Add to each label the settings in which namesakes differ. Sizes have columns of their own."""
    seen: dict[str, dict[str, set[str]]] = {}
    for variant in variants:
        seen.setdefault(variant.label, {}).update({key: set() for key in variant.settings})
    for variant in variants:
        for key, values in seen[variant.label].items():
            values.add(repr(variant.settings.get(key)))
    result: dict[tuple[str, str], Variant] = {}
    for variant in variants:
        differing, sizes = seen[variant.label], variant.sizes()
        shown = [
            f"{key}={_text(value)}"
            for key, value in variant.settings.items()
            if len(differing[key]) > 1 and not (key == "n_traits" and key in sizes)
            if not (key in sizes and key in ("n_records", "copies") and "None" not in differing[key])
        ]
        label = f"{variant.label} ({', '.join(shown)})" if shown else variant.label
        if (identity := (label, to_json(sorted(sizes.items())))) in result or label == "truth":
            raise document.refusal(
                variant.place, f"There is already a '{label}'. Remove one, or give it another label."
            )
        result[identity] = replace(variant, label=label)
    return list(result.values())


def expand(document: Document, allow_code: bool) -> tuple[list[Variant], list[Variant]]:
    """The datasets and the methods."""
    spec = document.spec
    entries = [[_Entry(document, name, i) for i in range(len(getattr(spec, name)))] for name in ("datasets", "methods")]
    n_runs = len(spec.seeds) * math.prod(sum(entry.count() for entry in section) for section in entries)
    if n_runs > MOST_RUNS:
        raise Refusal(f"{document.source}: its sweeps make {n_runs:,} runs, past the limit of {MOST_RUNS:,}. Split it.")
    if len(set(spec.seeds)) < len(spec.seeds):
        raise document.refusal(("seeds",), "A seed is given twice.")
    datasets, methods = (
        _told_apart(document, [v for entry in section for v in entry.variants()]) for section in entries
    )
    known = {name for each in datasets for name in (each.label, each.stem, each.name)}
    for method in methods:
        if isinstance(method.checked, Method) and method.checked.runs_program and not allow_code:
            raise document.refusal(method.place, "This runs a program. If you trust the file, give --allow-code.")
        for name in set(method.only) - known:
            raise document.refusal(
                (*method.place, "only"), f"There is no dataset '{name}' here. {nearest(name, known)}"
            )
    return datasets, methods
