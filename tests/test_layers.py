"""Packages import only those before them, no modules import each other, and only `stream` changes engine state."""

import ast
import graphlib
from collections import Counter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE_ORDER = {
    "state": "common compute storage containers time text graph records metapaths snapshot",
    "mining": "linalg metrics batch supervised ranking similarity classification clustering embedding features "
    "prediction recommendation algorithms",
    "stream": "events mapping formats log model sources files inputs kafka queries window_trigger engine "
    "explanations evaluation",
    "consumers": "tables exports reports batch feeds topics pipeline integrity jobs queries monitoring web",
    "app": "console inference worker demo commands cli",
}
# A layer's own `__init__` exports its documented names, so it comes after the packages that define them.
RANKS = [(layer, package) for layer, packages in PACKAGE_ORDER.items() for package in (*packages.split(), "")]
MAX_MODULES = 20
PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for layer in PACKAGE_ORDER
    for path in sorted((ROOT / layer).rglob("*.py"))
}
TREES = {module: ast.parse(path.read_text(encoding="utf-8")) for module, path in PATHS.items()}


def list_imports(module):
    """Return the project's modules that `module` imports anywhere, in functions and for type checking too."""
    package, imported = ".".join(("hinstream", *PATHS[module].relative_to(ROOT).parent.parts)), set()
    for statement in ast.walk(TREES[module]):
        if isinstance(statement, ast.ImportFrom) and statement.level:
            target = resolve_name("." * statement.level + (statement.module or ""), package).removeprefix("hinstream.")
            imported |= {name if (name := f"{target}.{alias.name}") in PATHS else target for alias in statement.names}
    return imported - {module}


def get_rank(module):
    return RANKS.index(tuple([*module.split("."), ""][:2]))


@pytest.mark.parametrize("layer", PACKAGE_ORDER)
def test_packages_import_only_those_before_them(layer):
    modules = [module for module in PATHS if module.split(".")[0] == layer]
    violations = [
        f"{module} imports {imported}"
        for module in modules
        for imported in list_imports(module)
        if get_rank(imported) > get_rank(module)
    ]
    assert modules
    assert violations == []


def test_imports_within_the_project_are_relative():
    for module, tree in TREES.items():
        for statement in ast.walk(tree):
            if isinstance(statement, ast.Import | ast.ImportFrom):
                names = [getattr(statement, "module", None) or "", *(alias.name for alias in statement.names)]
                assert not any(name.split(".")[0] == "hinstream" for name in names), module


def test_modules_have_no_import_cycle():
    order = graphlib.TopologicalSorter({module: list_imports(module) for module in PATHS}).static_order()
    assert set(order) == set(PATHS)


def test_no_package_has_too_many_modules():
    counts = Counter(path.parent for path in PATHS.values() if path.name != "__init__.py")
    assert {package: count for package, count in counts.items() if count > MAX_MODULES} == {}


def test_only_the_stream_layer_reaches_the_mutable_engine_state():
    """Outer layers read `View.state`, which is immutable, and change the engine through its methods."""
    violations = [
        f"{module}:{node.lineno}: {ast.unparse(node)}"
        for module, tree in TREES.items()
        if module.split(".")[0] in ("consumers", "app")
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute)
        and (
            (node.attr == "state" and ast.unparse(node.value).endswith("engine"))
            or (not isinstance(node.ctx, ast.Load) and {"engine", "_engine"} & set(ast.unparse(node.value).split(".")))
            or (not isinstance(node.ctx, ast.Load) and ".state." in ast.unparse(node))
        )
    ]
    assert violations == []
