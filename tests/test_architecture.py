"""Imports run one way, so that no mistake can pass in both the judge and the judged."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from graphcert.oracle.cache import deciding_sources

ROOT = Path(__file__).parents[1]


def module_level(node):
    """Every statement that runs on import."""
    for child in ast.iter_child_nodes(node):
        only_for_types = isinstance(child, ast.If) and "TYPE_CHECKING" in ast.unparse(child.test)
        if not only_for_types and not isinstance(child, ast.FunctionDef | ast.expr):
            yield child
            yield from module_level(child)


def imported(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.fixture(scope="module")
def modules():
    return {
        ".".join(path.relative_to(folder).with_suffix("").parts).removesuffix(".__init__"): (
            ast.parse(path.read_bytes())
        )
        for folder in (ROOT / "conformance", ROOT / "reference_impl", ROOT / "tools")
        for path in folder.rglob("*.py")
    }


@pytest.mark.parametrize(
    ("package", "allowed"),
    [
        ("graphcert_ref", ("graphcert_ref.", "graphcert.interface.")),
        ("graphcert", ("graphcert.",)),
        ("graphcert.interface", ("graphcert.interface.",)),
    ],
)
def test_each_package_imports_only_what_it_may(modules, package, allowed):
    inside = {name: tree for name, tree in modules.items() if f"{name}.".startswith(f"{package}.")}
    assert inside
    assert not [
        (name, target)
        for name, tree in inside.items()
        for target in imported(ast.walk(tree))
        if target.startswith("graphcert") and not f"{target}.".startswith(allowed)
    ]


def test_there_are_no_import_cycles(modules):
    def module_of(target):
        return target if target in modules else target.rpartition(".")[0]

    needs = {
        name: set(map(module_of, imported(module_level(tree)))) - {name}
        for name, tree in modules.items()
    }
    assert set(TopologicalSorter(needs).static_order()) >= modules.keys()


def test_the_cache_of_expected_values_is_keyed_by_all_that_the_oracle_imports(modules):
    keyed = {
        ".".join(path.relative_to(ROOT / "conformance").with_suffix("").parts)
        for path in deciding_sources()
    }
    keyed = {name.removesuffix(".__init__") for name in keyed}
    used = {
        target if target in modules else target.rpartition(".")[0]
        for name in keyed
        for target in imported(module_level(modules[name]))
        if target.startswith("graphcert.")
    }
    only_plumbing = {
        "graphcert.interface",
        *(f"graphcert.interface.{m}" for m in ("errors", "files")),
    }
    assert used - keyed == only_plumbing


def test_the_references_folders_form_no_cycle(modules):
    needs = {}
    for name, tree in modules.items():
        if name.startswith("graphcert_ref."):
            targets = (target.split(".") for target in imported(module_level(tree)))
            folder = name.split(".")[1]
            found = {parts[1] for parts in targets if parts[0] == "graphcert_ref"}
            needs.setdefault(folder, set()).update(found - {folder})
    order = list(TopologicalSorter(needs).static_order())
    assert order.index("ir") < order.index("ops") < order.index("passes") < order.index("program")
