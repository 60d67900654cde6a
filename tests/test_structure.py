"""The layering rules of the contributors' page, and the completeness of the reference."""

import ast
import inspect
import re
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import pytest

import jofc

ROOT_DIRECTORY = Path(__file__).parents[1]
PACKAGE_DIRECTORY = ROOT_DIRECTORY / "jofc"
# A layer may import only from itself and from those before it.
LAYERS = [
    "_numerics",
    "inputs",
    "_estimator",
    "scaling",
    "joint",
    "probability",
    "matching",
    "partners",
    "io",
    "experiments",
    "plots",
    "results",
    "report",
    "cli",
]
SYNTAX_TREES = {path: ast.parse(path.read_text()) for path in PACKAGE_DIRECTORY.rglob("*.py")}
REFERENCE_TEXT = "".join(
    page.read_text() for page in (ROOT_DIRECTORY / "book/reference").glob("*.md")
)


class AttributeNames(NamedTuple):
    """The functions and private attributes that a module defines, and those that it reads."""

    defined: set[str]
    used: set[str]


def get_layer(path):
    """Return the top-level module or package of jofc that contains ``path``."""
    return path.relative_to(PACKAGE_DIRECTORY).with_suffix("").parts[0]


def iter_public_names():
    """Yield the public classes and functions, as dotted names relative to jofc."""
    yield from (name for name in jofc.__all__ if not inspect.ismodule(getattr(jofc, name)))
    for module_name in ("experiments", "plots", "results"):
        for name, value in vars(getattr(jofc, module_name)).items():
            is_defined_here = getattr(value, "__module__", "").startswith(f"jofc.{module_name}")
            if is_defined_here and not name.startswith("_"):
                yield f"{module_name}.{name}"


def iter_imports(tree):
    """Yield the dotted name of each import in ``tree``, split into its parts."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


def find_private_attributes(tree):
    """Return the private attributes that ``tree`` defines, and those that it reads."""
    names = AttributeNames(defined=set(), used=set())
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            names.defined.add(node.name)
        elif isinstance(node, ast.Attribute) and re.match(r"_(?!_)", node.attr):
            if isinstance(node.ctx, ast.Store):
                names.defined.add(node.attr)
            else:
                names.used.add(node.attr)
    return names


parametrize_modules = pytest.mark.parametrize(
    "path", SYNTAX_TREES, ids=lambda path: str(path.relative_to(ROOT_DIRECTORY))
)


@parametrize_modules
def test_imports_respect_layers(path):
    layer = get_layer(path)
    for package, *parts in iter_imports(SYNTAX_TREES[path]):
        if package == "numba":
            assert layer == "_numerics"
        if package in ("matplotlib", "seaborn"):
            assert layer == "plots"
        if package == "jofc" and parts:
            imported_layer, *names = parts
            assert imported_layer in LAYERS[: LAYERS.index(layer) + 1]
            if imported_layer != layer:
                assert not any(name.startswith("_") for name in names)


@parametrize_modules
def test_private_attributes_are_used_only_within_their_layer(path):
    layer = get_layer(path)
    defined_in_layer = set()
    for other_path, tree in SYNTAX_TREES.items():
        if get_layer(other_path) == layer:
            defined_in_layer |= find_private_attributes(tree).defined
    assert find_private_attributes(SYNTAX_TREES[path]).used <= defined_in_layer


@pytest.mark.parametrize("name", list(iter_public_names()))
def test_public_name_has_reference_entry_and_doctest(name):
    assert re.search(rf":: jofc\.{name}$", REFERENCE_TEXT, re.MULTILINE)
    assert ">>>" in inspect.getdoc(attrgetter(name)(jofc))


def test_mypy_resolves_public_types(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("import jofc\nreveal_type((jofc.MDS().fit([]), jofc.experiments.gaussian()))")
    report, _, _ = pytest.importorskip("mypy.api").run([str(script)])
    assert "jofc.scaling.mds.MDS" in report
    assert "simulate.Sample" in report
