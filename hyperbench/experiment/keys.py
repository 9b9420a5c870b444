"""What identifies a result: hashes of a run's data and settings, and of the code that fitted it.

A method may be installed, in a local file, or an object from a script or a notebook. The last has no file to hash or
for a worker to import, so it is hashed by its bytecode and sent as a pickle.
"""

import ast
import contextlib
import copyreg
import dis
import functools
import hashlib
import io
import json
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
from pydantic import BaseModel

import hyperbench
from hyperbench.arrays import Array
from hyperbench.errors import BrokenPlugin, Refusal
from hyperbench.io.archive import plain
from hyperbench.plugins import registry
from hyperbench.plugins.contracts import Method
from hyperbench.plugins.metric import Metric
from hyperbench.plugins.registry import LOCAL_MODULE, LocalFiles

_HASH_LENGTH = 12
_METRICS = ("metrics.py", "plugins/metric.py")
# The parts of the framework that only score, show or route results. A change there refits nothing.
_NOT_FITTING = (
    *("report/", "cli/", "api/", "plot.py", "io/folder.py", *_METRICS),
    *(
        f"experiment/{name}.py"
        for name in ("observed", "results", "ranking", "merge", "probe", "published", "publishing", "suites")
    ),
)
# From Python 3.14 a class works out its annotations in a function, which holds the class's whole namespace.
_ANNOTATIONS = ("__annotate__", "__annotate_func__")


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(plain(parts), sort_keys=True).encode()).hexdigest()[:24]


def is_findable(module: str) -> bool:
    """Whether a new process could import it, as it cannot a script or a notebook."""
    package = module.partition(".")[0]
    return package != "__main__" and any(finder.find_spec(package, None) for finder in sys.meta_path)


def is_importable(value: Any) -> bool:
    """Whether a new process could import this class or function by its name."""
    target = sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        target = getattr(target, name, None)
    return target is value and is_findable(value.__module__)


@cache
def source_digest(top_module: str, part: tuple[str, ...] = ()) -> str:
    """part: only the files whose paths begin so. By default, all that could change a fit."""
    if top_module.startswith(LOCAL_MODULE):  # the name is a hash of the file's text
        return top_module
    module = sys.modules[top_module]
    content = hashlib.sha256()
    roots = [Path(folder) for folder in getattr(module, "__path__", [])]
    files = [
        (path.relative_to(root), path)
        for root in roots
        for path in sorted(root.rglob("*"))
        if path.suffix in (".py", ".so", ".pyd")
    ]
    for name, path in files if roots else [(Path(top_module), Path(module.__file__ or ""))]:
        fitting = module is not hyperbench or not name.as_posix().startswith(_NOT_FITTING)
        if name.as_posix().startswith(part) if part else fitting:
            content.update(name.as_posix().encode() + path.read_bytes())
    return content.hexdigest()


def _local_digest(module: str, local: LocalFiles) -> str:
    """Of a local plugin file, less the metrics that nothing else in it uses."""
    text = next((text for text, _ in local if module.endswith(hashlib.sha256(text.encode()).hexdigest())), None)
    if text is None:
        return module
    members, statements = vars(sys.modules[module]), ast.parse(text).body
    used: set[str] = set()
    for statement in statements:
        if not (isinstance(statement, ast.ClassDef) and _is_metric(members.get(statement.name))):
            used |= {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
    metrics = {name for name, member in members.items() if _is_metric(member) and member is not Metric}
    dropped = set() if used & metrics else metrics
    return digest([ast.dump(statement) for statement in statements if getattr(statement, "name", None) not in dropped])


def _is_metric(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, Metric)


def _package_digests(plugins: tuple[type, ...], local: LocalFiles) -> dict[str, str]:
    classes = {cls for plugin in plugins for cls in plugin.__mro__}
    modules = {cls.__module__ for cls in classes if cls.__module__.startswith(LOCAL_MODULE) or is_importable(cls)}
    packages = {module.partition(".")[0] for module in modules} - {"pydantic", *sys.stdlib_module_names}
    return {
        name: _local_digest(name, local) if name.startswith(LOCAL_MODULE) else source_digest(name) for name in packages
    }


def code_digest(*plugins: type, local: LocalFiles = ()) -> str:
    """Of the framework, and of the whole package of each plugin and its base classes, helpers included.

    A class that has no file for a worker to import is left to `instance_digest`.
    """
    return digest(sorted(_package_digests(plugins, local).values()))


def plugin_digest(plugin: type, local: LocalFiles = ()) -> str:
    """The same without the framework, whose built-in metrics alone count, and only for a metric."""
    packages = _package_digests((plugin,), () if _is_metric(plugin) else local)
    packages[hyperbench.__name__] = source_digest(hyperbench.__name__, _METRICS) if _is_metric(plugin) else ""
    return digest(sorted(packages.values()))


def array_digest(arrays: Mapping[str, Array]) -> str:
    return hashlib.sha256(b"".join(values.tobytes() for values in arrays.values())).hexdigest()


def _cached(function: FunctionType, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _cached_property(function: FunctionType, name: str) -> Any:
    member = functools.cached_property(function)
    member.attrname = name
    return member


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        # pydantic keeps every local variable of the function that defined a model, in case it is not yet complete.
        if isinstance(value, type) and issubclass(value, BaseModel) and value.__pydantic_complete__:
            value.__pydantic_parent_namespace__ = None
        # cloudpickle sends a cached function by name alone, and fails on the lock in a cached property.
        if isinstance(value, functools._lru_cache_wrapper) and not is_importable(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, functools.cached_property):
            return _cached_property, (value.func, value.attrname)
        return super().reducer_override(value)


def pack(method: Method) -> bytes:
    """A pickle that holds whatever code a worker could not import."""
    names = {cls.__module__ for cls in type(method).__mro__} - cloudpickle.list_registry_pickle_by_value()
    with contextlib.ExitStack() as stack:
        for name in names:
            if name in sys.modules and not is_findable(name):
                cloudpickle.register_pickle_by_value(sys.modules[name])
                stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        buffer = io.BytesIO()
        _Pickler(buffer).dump(method)
    return buffer.getvalue()


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """The code itself, and that of the functions and comprehensions in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def globals_used(function: FunctionType) -> dict[str, Any]:
    steps = (step for code in nested_code(function.__code__) for step in dis.get_instructions(code))
    names = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return {name: function.__globals__[name] for name in sorted(names & function.__globals__.keys())}


def _package(module: str) -> str:
    """The version of a library, or the source of a package that is being worked on."""
    name = module.partition(".")[0]
    if name in sys.stdlib_module_names or name not in sys.modules or not is_findable(name):
        return name
    file = Path(getattr(sys.modules[name], "__file__", None) or "")
    installed = any(file.is_relative_to(sysconfig.get_path(kind)) for kind in ("purelib", "platlib"))
    version = getattr(sys.modules[name], "__version__", None)
    return str(version) if installed and version else source_digest(name)


def _class_parts(cls: type) -> Any:
    """Less the bookkeeping of Python, abc and pydantic."""
    members = {
        name: member
        for name, member in sorted(vars(cls).items())
        if name not in _ANNOTATIONS
        if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_", "model_fields"))
    }
    return cls.__name__, cls.__bases__, members


def _function_parts(function: FunctionType) -> Any:
    cells = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # a variable that was never assigned
            cells.append(cell.cell_contents)
    return function.__code__, function.__defaults__, function.__kwdefaults__, cells, globals_used(function)


def _parts(value: Any) -> Any:
    """What decides how a value behaves. File names, line numbers and addresses do not."""
    if isinstance(value, ModuleType):
        return value.__name__, _package(value.__name__)
    if isinstance(value, type | FunctionType) and (is_importable(value) or value.__module__ == "builtins"):
        return value.__module__, value.__qualname__, _package(value.__module__)
    if isinstance(value, type):
        return _class_parts(value)
    if isinstance(value, FunctionType):
        return _function_parts(value)
    if isinstance(value, CodeType):
        arguments = (value.co_argcount, value.co_kwonlyargcount, value.co_varnames, value.co_freevars)
        return value.co_code, value.co_consts, value.co_names, value.co_exceptiontable, arguments
    if isinstance(value, BaseModel):
        # Its other attributes are cached properties, which fill as it is used.
        settings = {key: getattr(value, key) for key in type(value).model_fields}
        return type(value), settings, value.model_extra, value.__pydantic_private__
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return str(value.dtype), value.shape, value.tobytes()
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, functools.cached_property):
        return value.func
    if callable(value) or isinstance(value, classmethod):
        with contextlib.suppress(AttributeError):  # a static or class method, or a function under numba or a cache
            return value.__wrapped__, getattr(value, "targetoptions", None)
    try:
        reducer = copyreg.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    except TypeError:
        return cloudpickle.dumps(value)
    return reduced if isinstance(reduced, str) else [list(p) if isinstance(p, Iterator) else p for p in reduced]


def instance_digest(method: Method) -> str:
    """A hash of its settings, its code, and the functions and values that the code uses.

    A pickle would not do: it differs from one process to the next, and with the number of a notebook's cell.
    """
    seen: dict[int, tuple[Any, str]] = {}  # holding each value keeps its id its own

    def visit(value: Any) -> str:
        if value is None or value is Ellipsis or type(value) in (bool, int, float, complex, str):
            return repr(value)
        if type(value) is bytes:
            return hashlib.sha256(value).hexdigest()
        if id(value) not in seen:
            seen[id(value)] = value, "itself"
            if type(value) in (list, tuple):
                parts = [visit(item) for item in value]
            elif type(value) in (set, frozenset):
                parts = sorted(map(visit, value))
            elif type(value) is dict:
                parts = [visit(item) for pair in value.items() for item in pair]
            else:
                parts = [visit(_parts(value))]
            seen[id(value)] = value, digest(type(value).__name__, parts)
        return seen[id(value)][1]

    return visit(method)


def of_plugin(kind: registry.Registry[Any], name: str, local: registry.LocalFiles = ()) -> dict[str, str] | None:
    """Its package and version, or its file; and a hash of its source. None if it does not load."""
    try:
        plugin = kind.load(name)
    except (Refusal, BrokenPlugin):
        return None
    if name in kind.local:
        version = Path(sys.modules[plugin.__module__].__file__ or "").name
    else:
        package = kind.installed()[name][0].dist
        version = f"{package.name} {package.version}" if package else ""
    return {"kind": kind.noun, "name": name, "version": version, "hash": plugin_digest(plugin, local)[:_HASH_LENGTH]}


def of_instance(name: str, method: Method) -> dict[str, str]:
    """The same for a method that was given as an object. Its hash covers its settings too."""
    return {"kind": "method", "name": name, "version": "an instance", "hash": instance_digest(method)[:_HASH_LENGTH]}
