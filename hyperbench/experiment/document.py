"""An experiment's file, read as YAML 1.2, with the line of everything in it for the messages that refuse it."""

import io
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from hyperbench.errors import Refusal, nearest
from hyperbench.experiment.spec import Claim, Quantity, Spec, SuiteEntry
from hyperbench.io import limits
from hyperbench.io.archive import plain
from hyperbench.plugins import registry
from hyperbench.plugins.contracts import Method
from hyperbench.plugins.settings import Unquoted

_MOST_BYTES = 1_000_000
Place = tuple[str | int, ...]
_MOST_NODES = 300_000  # with aliases written out
_MOST_LEVELS = 20
_TAG = "tag:yaml.org,2002:"
# People write these for true and false. They stay text wherever a name is wanted.
_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}


class _Constructor(SafeConstructor):
    """Keeps each word as it was typed, since only its setting's type says whether 0001 is a state or a number."""

    def text(self, node: ScalarNode) -> str | Unquoted:
        switch = None if node.style else _SWITCHES.get(node.value.lower())
        return node.value if switch is None else Unquoted(node.value, switch)

    def word(self, node: ScalarNode) -> str | Unquoted:
        try:
            return Unquoted(node.value, SafeConstructor.yaml_constructors[node.tag](self, node))
        except (ValueError, KeyError, IndexError):  # it only looks like a number, as -_ does
            return str(node.value)

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[str, Any]:
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}


for _name in ("str", "timestamp", "value"):
    _Constructor.add_constructor(_TAG + _name, _Constructor.text)
for _name in ("null", "bool", "int", "float"):
    _Constructor.add_constructor(_TAG + _name, _Constructor.word)


def _index(root: Node, source: str) -> dict[Place, int]:
    lines: dict[Place, int] = {}
    todo: list[tuple[Place, Node]] = [((), root)]
    while todo:
        place, node = todo.pop()
        children: list[tuple[str | int, Node, Node]] = []
        if isinstance(node, MappingNode):
            children = [(key.value if isinstance(key.value, str) else "?", key, value) for key, value in node.value]
        elif isinstance(node, SequenceNode):
            children = [(i, item, item) for i, item in enumerate(node.value)]
        for name, start, child in children:
            line = start.start_mark.line + 1
            if (*place, name) in lines:
                raise Refusal(f"{source}, line {line}: '{name}' is given twice. Keep one.")
            lines[*place, name] = line
            todo.append(((*place, name), child))
        if len(lines) > _MOST_NODES or len(place) > _MOST_LEVELS:
            raise Refusal(
                f"{source}: with its aliases written out, it is past the limit of {_MOST_NODES:,} values "
                f"or {_MOST_LEVELS} levels."
            )
    return lines


def write(content: Any) -> str:
    """Lists, dicts, text and numbers as YAML, with the keys in their order."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(content, text)
    return text.getvalue()


def parse(text: str, source: str) -> tuple[Any, dict[Place, int]]:
    """The content, in which a word that may be a number, a boolean or null is `Unquoted`, and each place's line."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        root = yaml.compose(text)
        if root is None:
            return None, {}
        lines = _index(root, source)
        return yaml.constructor.construct_document(root), lines
    except Refusal:
        raise
    except (YAMLError, RecursionError, ValueError, TypeError, AssertionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        raise Refusal(f"{source}{where}: not valid YAML: {getattr(error, 'problem', None) or error}.") from None


@dataclass(frozen=True)
class Document:
    """`text` is the YAML as it was written, if it was."""

    spec: Spec
    source: str
    folder: Path
    lines: dict[Place, int]
    text: str = ""

    def refusal(self, place: Place, message: object) -> Refusal:
        return _refusal(self.source, self.lines, place, message)


def _refusal(source: str, lines: dict[Place, int], place: Place, message: object) -> Refusal:
    line = next((lines[place[:n]] for n in range(len(place), 0, -1) if place[:n] in lines), None)
    where = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in place if part != "").lstrip(
        "."
    )
    return Refusal(source + (f", line {line}" if line else "") + (f" ({where})" if where else "") + f": {message}")


def _bundled_folder(in_checkout: str) -> Path:
    """That folder of the checkout. An installed package has the experiments and their suites' scores in one folder."""
    checkout, installed = Path(__file__).parents[2], find_spec("hyperbench_experiments")
    if (checkout / "pyproject.toml").exists() or installed is None:
        return checkout / in_checkout
    return Path(next(iter(installed.submodule_search_locations or ())))


def bundled() -> dict[str, Path]:
    """The experiments' files, by name."""
    return {path.stem: path for path in sorted(_bundled_folder("experiments").glob("*.yaml"))}


def bundled_report(experiment: str) -> Path:
    """The folder in which a bundled experiment's results are published."""
    return _bundled_folder("reports") / experiment


def from_mapping(content: Any, source: str, folder: Path, lines: dict[Place, int] | None = None) -> Document:
    lines = lines or {}
    if not isinstance(content, dict):
        raise Refusal(f"{source}: an experiment is a mapping with the keys datasets and methods.")
    try:
        return Document(Spec.model_validate(content), source, folder, lines)
    except ValidationError as error:
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        place = problem["loc"]
        models: dict[int, type[BaseModel]] = {1: Spec, 2: SuiteEntry, 3: Claim, 4: Quantity}
        if problem["type"] == "extra_forbidden":
            message = f"There is no key '{place[-1]}'. {nearest(place[-1], models[len(place)].model_fields)}"
        else:
            message = problem["msg"].removeprefix("Value error, ") + "."
        raise _refusal(source, lines, place, message) from None


def read_document(experiment: str | Path) -> Document:
    """From a path, or the name of a bundled experiment."""
    path = Path(experiment)
    if not path.is_file():
        if str(experiment) not in bundled():
            raise Refusal(f"'{experiment}' is neither a file nor a bundled experiment. {nearest(path.stem, bundled())}")
        path = bundled()[str(experiment)]
    text = limits.read_text(path, _MOST_BYTES)
    content, lines = parse(text, str(experiment))
    if isinstance(content, dict):
        content.setdefault("name", path.stem)
    return replace(from_mapping(content, str(experiment), path.parent, lines), text=text)


def _as_written(value: Any) -> Any:
    if isinstance(value, Method):
        return {"name": registry.methods.name_of(value), **_as_written(registry.given_settings(value))}
    if isinstance(value, dict):
        written = {str(key): _as_written(item) for key, item in value.items()}
        return written.pop("name") | written if isinstance(value.get("name"), Method) else written
    if isinstance(value, list | tuple | range):
        return [_as_written(item) for item in value]
    return plain(value)


def from_python(content: dict[str, Any]) -> Document:
    """With YAML that says the same. An instance appears as its name and its settings."""
    content = {"name": "experiment", **content}
    return replace(from_mapping(content, "the experiment", Path()), text=write(_as_written(content)))
