import ast
from functools import cache
from graphlib import TopologicalSorter

from support import ROOT

# A part may import only those before it.
LAYERS = """errors arrays wording parallel progress machine memory stored data io kernels trellis histories
observation models simulation likelihood plugins inference metrics results fitting prediction
contrasts tables experiment report plot api cli"""


@cache
def nodes(path):
    return [
        node
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Import | ast.ImportFrom | ast.Constant)
    ]


def imports(path):
    for node in nodes(path):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_run_one_way():
    order = LAYERS.split()
    for path in (ROOT / "hyperbench").rglob("*.py"):
        part = path.relative_to(ROOT / "hyperbench").parts[0].removesuffix(".py")
        for name in imports(path) if not part.startswith("__") else ():
            package, _, rest = name.partition(".")
            assert package not in ("hyperbench_methods", "hyperbench_datasets"), path
            if package == "hyperbench" and rest:
                assert order.index(rest.partition(".")[0]) <= order.index(part), (path, name)


def test_the_framework_names_no_method():
    """Except for the default, the yardsticks for orders and scores, and those that stored the first format."""
    from hyperbench.plugins.registry import methods

    names = set(methods.installed()) - {"program", "auto"}  # these two are also plain words
    for path in (ROOT / "hyperbench").rglob("*.py"):
        texts = {node.value for node in nodes(path) if isinstance(node, ast.Constant)}
        if path.name not in ("run.py", "observed.py", "score.py", "format_1.py") and "formats" not in path.parts:
            assert not names & texts, path


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions, and those for type checking, count too."""
    modules = {
        ".".join(path.relative_to(folder).with_suffix("").parts): path
        for folder in (ROOT, ROOT / "methods", ROOT / "datasets")
        for path in folder.glob("hyperbench*/**/*.py")
    }
    needs = {
        module: {name if name in modules else name.rpartition(".")[0] for name in imports(path)} & modules.keys()
        for module, path in modules.items()
    }
    assert len(list(TopologicalSorter(needs).static_order())) == len(modules) > 100
