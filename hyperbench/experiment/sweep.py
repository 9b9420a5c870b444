"""The entries of an experiment, expanded into single datasets and methods, and checked."""

import itertools
import math
import typing
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from hyperbench.errors import BrokenPlugin, Refusal, nearest
from hyperbench.experiment.document import Document, Place
from hyperbench.io.archive import to_json
from hyperbench.io.options import ReadOptions
from hyperbench.plugins import registry
from hyperbench.plugins.contracts import Dataset, Method
from hyperbench.plugins.settings import (
    SettingError,
    Settings,
    alternatives,
    as_declared,
    declared_type,
    read_settings,
    validate,
)

MOST_RUNS = 100_000


@dataclass(frozen=True)
class Variant:
    """One dataset or method with one value for each setting. `broken` is why its plugin does not load.

    `seeds` are those of the experiment's that a dataset is limited to, and `study` is the one that its entry names.
    """

    name: str
    label: str
    settings: dict[str, Any]
    place: Place
    checked: BaseModel | None = None
    broken: BrokenPlugin | None = None
    path: Path | None = None
    only: tuple[str, ...] = ()
    stem: str = ""
    is_instance: bool = False
    seeds: tuple[int, ...] | None = None
    study: str = ""

    def sizes(self) -> dict[str, Any]:
        names = self.checked.size_settings if isinstance(self.checked, Dataset) else ()
        return {name: value for name, value in self.settings.items() if name in names}

    def is_among(self, names: Sequence[str]) -> bool:
        """By its name or label. An empty list stands for all."""
        return not names or not {self.label, self.stem, self.name}.isdisjoint(names)

    def takes(self, dataset: "Variant") -> bool:
        return dataset.is_among(self.only)


def _depth(value: Any) -> int:
    """How many lists deep a value is."""
    if isinstance(value, np.ndarray):
        return value.ndim
    if isinstance(value, list | tuple):
        return 1 + max(map(_depth, value), default=0)
    return int(isinstance(value, range))


def _declared_depths(annotation: Any) -> list[int]:
    """The same, for each type that a setting allows."""
    depths = []
    for allowed in alternatives(annotation):
        if (typing.get_origin(allowed) or allowed) in (list, tuple, set, frozenset, Sequence):
            depths.append(1 + max((d for item in typing.get_args(allowed) for d in _declared_depths(item)), default=0))
        elif allowed is not type(None):
            depths.append(0)
    return depths or [0]


def _values(annotation: Any, value: Any) -> Any:
    """A list is swept, unless the setting itself is a list: then a list of lists is.

    So is a tuple, a range or an array, unless the setting could take it whole.
    """
    if isinstance(value, list):
        return value if _depth(value) > min(_declared_depths(annotation)) else [value]
    takes_any = any(
        (typing.get_origin(allowed) or allowed) in (Any, np.ndarray) for allowed in alternatives(annotation)
    )
    return value if not takes_any and _depth(value) > max(_declared_depths(annotation)) else [value]


def _beside(folder: Path, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_beside(folder, item) for item in value]
    return str((folder / value).absolute()) if isinstance(value, str) and (folder / value).is_file() else value


class _Seeds(Settings):
    seeds: list[int] = Field(min_length=1)


class _Entry:
    """One item of `datasets` or `methods`, before it is expanded."""

    def __init__(self, document: Document, section: str, index: int) -> None:
        self.document, self.place = document, (section, index)
        settings = dict(getattr(document.spec, section)[index])
        is_file = section == "datasets" and "path" in settings
        label = as_declared(str | None, settings.pop("label", None))
        only = as_declared(list[str], settings.pop("only", []) if section == "methods" else [])
        self.only = tuple(map(str, only if isinstance(only, list | tuple) else [only]))
        name = as_declared(str, settings.pop("path" if is_file else "name", None))
        self.instance = name if section == "methods" and isinstance(name, Method) else None
        if section == "methods" and isinstance(name, Method | type):
            name = registry.methods.name_of(typing.cast(Method, name))
        elif is_file and isinstance(name, Path):
            name = str(name)
        if not isinstance(name, str):
            wanted = "a name or a path" if section == "datasets" else "a name"
            stray = f" Is '{next(iter(settings))}' misspelt?" if name is None and settings else ""
            raise document.refusal(self.place, f"Each entry needs {wanted}, and only one.{stray}")
        self.path = document.folder / Path(name).expanduser() if is_file else None
        self.name = Path(name).stem if is_file else name
        self.label = str(settings.pop("name", self.name) if label in (None, "") else label)
        self.model: type[BaseModel] | None = ReadOptions
        self.broken = None
        try:
            if self.instance is not None:
                self.model = type(self.instance)
            elif not is_file:
                self.model = getattr(registry, section).load(name)
        except BrokenPlugin as error:
            self.model, self.broken = None, error
        except SettingError as error:
            raise document.refusal((*self.place, "name"), error) from None
        self.seeds = None
        if section == "datasets" and "seeds" in settings and declared_type(self.model, "seeds") is Any:
            self.seeds = self._limited_seeds(settings.pop("seeds"))
        self.study = ""
        if section == "datasets" and "study" in settings and declared_type(self.model, "study") is Any:
            if isinstance(study := as_declared(str | None, settings.pop("study")), list | tuple | dict):
                raise document.refusal((*self.place, "study"), "Give the name of one study.")
            self.study = "" if study is None else str(study)
        self.choices = {key: _values(declared_type(self.model, key), value) for key, value in settings.items()}
        for key, values in self.choices.items():
            if not len(values):
                raise document.refusal((*self.place, key), "An empty list leaves nothing to run.")

    def _limited_seeds(self, given: Any) -> tuple[int, ...]:
        place, known = (*self.place, "seeds"), self.document.spec.seeds
        try:
            seeds = validate(_Seeds, {"seeds": given}, self.name).seeds
        except SettingError:
            raise self.document.refusal(place, f"Give a list of some of the seeds, such as [{known[0]}].") from None
        for seed in set(seeds) - set(known):
            raise self.document.refusal(place, f"The experiment has no seed {seed}. Add it to its seeds.")
        return tuple(seeds)

    def count(self) -> int:
        return math.prod(map(len, self.choices.values()))

    def variants(self) -> Iterator[Variant]:
        for values in itertools.product(*self.choices.values()):
            try:
                yield self._variant(read_settings(self.model, dict(zip(self.choices, values, strict=True)), self.name))
            except SettingError as error:
                raise self.document.refusal((*self.place, error.key), error) from None

    def _variant(self, settings: dict[str, Any]) -> Variant:
        checked, folder = self._check(settings), self.document.folder
        located = {
            key: folder / value.expanduser() if self.path else _beside(folder, value)
            for key in (checked.files if isinstance(checked, ReadOptions) else getattr(self.model, "path_settings", ()))
            if (value := getattr(checked, key))
        }
        if located:
            checked = self._check(settings | located)
        if self.instance is not None:
            settings = registry.given_settings(self.instance) | settings
        about = (self.broken, self.path, self.only, self.label, self.instance is not None, self.seeds, self.study)
        return Variant(self.name, self.label, settings, self.place, checked, *about)

    def _check(self, settings: Mapping[str, Any]) -> BaseModel | None:
        if self.instance is not None:
            return registry.methods.create(self.instance, settings)
        return validate(self.model, settings, self.name, ("label",)) if self.model else None


def _text(value: Any) -> str:
    if _depth(value):
        return "; ".join(map(str, value))
    return str(getattr(value, "__name__", value))  # a function's own text holds its address


def _refuse_namesakes(document: Document, methods: list[Variant]) -> None:
    """Two classes under one name would pass for one method with different settings."""
    first: dict[tuple[str, str], Variant] = {}
    for method in methods:
        other = first.setdefault((method.name, method.stem), method)
        if type(other.checked) is not type(method.checked):
            a, b = (f"{type(v.checked).__module__}.{type(v.checked).__qualname__}" for v in (other, method))
            raise document.refusal(
                method.place, f"Two methods are named '{method.name}': {a} and {b}. Give one another label."
            )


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
    n_draws = sum(entry.count() * len(entry.seeds or spec.seeds) for entry in entries[0])
    n_runs = n_draws * sum(entry.count() for entry in entries[1])
    if n_runs > MOST_RUNS:
        raise Refusal(f"{document.source}: its sweeps make {n_runs:,} runs, past the limit of {MOST_RUNS:,}. Split it.")
    if len(set(spec.seeds)) < len(spec.seeds):
        raise document.refusal(("seeds",), "A seed is given twice.")
    datasets, methods = ([variant for entry in section for variant in entry.variants()] for section in entries)
    _refuse_namesakes(document, methods)
    datasets, methods = _told_apart(document, datasets), _told_apart(document, methods)
    known = {name for dataset in datasets for name in (dataset.label, dataset.stem, dataset.name)}
    for method in methods:
        trusted = allow_code or method.is_instance
        if isinstance(method.checked, Method) and method.checked.runs_program and not trusted:
            raise document.refusal(method.place, "This runs a program. If you trust the file, give --allow-code.")
        for name in set(method.only) - known:
            raise document.refusal(
                (*method.place, "only"), f"There is no dataset '{name}' here. {nearest(name, known)}"
            )
    return datasets, methods
