"""Finds plugins by entry point or in a local file, and imports one only when it is asked for."""

import hashlib
import inspect
import sys
import types
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import ValidationError

from hyperbench.data import limits
from hyperbench.errors import BrokenPlugin, Refusal, nearest
from hyperbench.plugins.contracts import Dataset, Method, Plugin
from hyperbench.plugins.metric import Metric

P = TypeVar("P", bound=Plugin)
LocalFiles = tuple[tuple[str, str], ...]  # the text and the name of each


class SettingError(Refusal):
    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


@cache
def _entry_points(group: str) -> dict[str, list[EntryPoint]]:
    found: dict[str, list[EntryPoint]] = {}
    for point in entry_points(group=group):
        found.setdefault(point.name, []).append(point)
    return found


class Registry(Generic[P]):
    def __init__(self, noun: str, contract: Any) -> None:
        self.noun, self.contract = noun, contract
        self.local: dict[str, type[P]] = {}

    def installed(self) -> dict[str, list[EntryPoint]]:
        return _entry_points(f"hyperbench.{self.noun}s")

    def names(self) -> list[str]:
        return sorted({*self.installed(), *self.local})

    def load(self, name: str) -> type[P]:
        if name in self.local:
            return self.local[name]
        if name not in self.installed():
            raise SettingError("name", f"There is no {self.noun} '{name}'. {nearest(name, self.names())}")
        points = self.installed()[name]
        if len(targets := sorted({point.value for point in points})) > 1:
            raise BrokenPlugin(f"The {self.noun} '{name}' is registered twice: {' and '.join(targets)}.")
        try:
            plugin: type[P] = points[0].load()
        except (Exception, SystemExit) as error:
            raise BrokenPlugin(f"The {self.noun} '{name}' does not load: {error!r}") from error
        if not (isinstance(plugin, type) and issubclass(plugin, self.contract)) or inspect.isabstract(plugin):
            raise BrokenPlugin(f"The {self.noun} '{name}' is not a complete {self.contract.__name__} class.")
        return plugin

    def create(self, name: str, settings: Mapping[str, Any] | None = None) -> P:
        """The plugin with these settings, or a refusal that names the one at fault."""
        plugin = self.load(name)
        try:
            return plugin.model_validate(settings or {})
        except ValidationError as error:
            raise explain(error, name, list(plugin.model_fields)) from None


def explain(error: ValidationError, owner: str, valid: list[str]) -> SettingError:
    """The first of pydantic's complaints, as a sentence."""
    problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    key = str(problem["loc"][0]) if problem["loc"] else ""
    text = problem["msg"].removeprefix("Value error, ")
    if problem["type"] in ("extra_forbidden", "invalid_key"):
        return SettingError(key, f"{owner} has no setting '{key}'. {nearest(key, valid)}")
    if problem["type"] == "missing":
        return SettingError(key, f"{owner} needs the setting '{key}'.")
    if not key:
        return SettingError(key, f"{owner}: {text}.")
    return SettingError(key, f"{owner} cannot have {key} = {str(problem['input'])[:80]}: {text}.")


methods: Registry[Method] = Registry("method", Method)
datasets: Registry[Dataset] = Registry("dataset", Dataset)
metrics: Registry[Metric] = Registry("metric", Metric)


def read_local(paths: Iterable[Path]) -> LocalFiles:
    """Make the plugins in these files the local ones, and return the files' text for workers."""
    files = tuple((limits.read_text(path, limits.FILE_BYTES), str(path)) for path in paths)
    use_local(files)
    return files


def use_local(files: LocalFiles) -> None:
    for registry in (methods, datasets, metrics):
        registry.local.clear()
    for source, filename in files:
        _load_file(source, filename)


def _load_file(source: str, filename: str) -> None:
    """Run a plugin file's text, and register each plugin class in it under its name in lower case."""
    name = "hyperbench_local_" + hashlib.sha256(source.encode()).hexdigest()
    if name not in sys.modules:
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__ = filename
        try:
            exec(compile(source, filename, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            del sys.modules[name]
            raise BrokenPlugin(f"The plugin file {filename} does not load: {error!r}") from error
    for value in vars(sys.modules[name]).values():
        if isinstance(value, type) and value.__module__ == name and not inspect.isabstract(value):
            for registry in (methods, datasets, metrics):
                if issubclass(value, registry.contract):
                    if (key := value.__name__.lower()) in registry.installed():
                        raise Refusal(f"{filename}: the {registry.noun} '{key}' exists. Rename the class.")
                    registry.local[key] = value
