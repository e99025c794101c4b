"""A module may import from the layers below its own, and from its own layer if that makes no cycle."""

import ast
from graphlib import TopologicalSorter

from tests.front.support import ROOT

LAYERS = [
    "__main__ cli",
    "api",
    "batching",
    "report",
    "checking bounding estimating verifying describing simplifying converting",
    "handover memory sources",
    "schedule contest ranges interop",
    "search prove",
    "witness binding properties",
    "problem",
    "spec",
    "wording result real_answers request",
    "network cache cache_disk patience saving",
    "__init__ arrays blas deadline errors extras files options processes quiet step version",
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer.split()}
# Made only inside a function, when a result is displayed or converted.
UPWARD = {("result", "report"), ("result", "real_answers"), ("real_answers", "spec")}


def imported(node):
    if isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING":
        return
    if isinstance(node, ast.ImportFrom):
        assert node.level == 0
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    for child in ast.iter_child_nodes(node):
        yield from imported(child)


def test_imports_point_one_way():
    needs = {}
    for path in (ROOT / "boxrl").rglob("*.py"):
        part = path.relative_to(ROOT).parts[1].removesuffix(".py")
        assert part in DEPTH, f"give boxrl.{part} its layer"
        names = {
            name.split(".")[1] for name in imported(ast.parse(path.read_bytes())) if name.startswith("boxrl.")
        }
        names = {name for name in names - {part} if (part, name) not in UPWARD}
        assert not [name for name in names if DEPTH.get(name, -1) < DEPTH[part]], path
        needs.setdefault(part, set()).update(names)
    TopologicalSorter(needs).prepare()
    assert "prove" not in needs["search"] and "search" not in needs["prove"]
