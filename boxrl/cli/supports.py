"""Print one of the capabilities that the VNN-LIB standard asks about, an item to a line."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable

from boxrl.cli.reply import Reply


def _opset_versions() -> Iterable[object]:
    from boxrl.network.lowering.registry import NEWEST_OPSET, OLDEST_OPSET

    return OLDEST_OPSET, NEWEST_OPSET


def _element_types() -> Iterable[object]:
    from boxrl.spec.element_types import NUMPY_TYPES

    return "real", *NUMPY_TYPES


def _operators() -> Iterable[object]:
    from boxrl.network.lowering.registry import DOMAINS

    return sorted({name for rules in DOMAINS.values() for name in rules})


# A theory comes with those that it contains, since callers match them literally.
CAPABILITIES: dict[str, Callable[[], Iterable[object]]] = {
    "--vnnlib-versions": lambda: ("2.0", "2.0"),
    "--onnx-opset-versions": _opset_versions,
    "--onnx-element-types": _element_types,
    "--onnx-operators": _operators,
    "--hidden-node-theories": lambda: ("NH", "H"),
    "--multiple-input-output-theories": lambda: ("SIO", "MIO"),
    "--multiple-network-theories": lambda: ("SNET", "MENET", "MINET", "MNET"),
    "--multiple-node-comparison-theories": lambda: ("SNC", "MNC"),
    "--arithmetic-complexity-theories": lambda: ("BND", "OUTC", "LIN", "POLY"),
    # Disjuncts on one box share its samples, its neurons' bounds and its splits.
    "--optimised-disjunctive-reasoning": lambda: ("true",),
    "--serialise-assignments": lambda: ("true",),
}


def add_arguments(parser: ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group(required=True)
    for flag in CAPABILITIES:
        group.add_argument(flag, dest="capability", action="store_const", const=flag)


def run(arguments: Namespace, started: float) -> Reply:
    return Reply(0, "".join(f"{item}\n" for item in CAPABILITIES[arguments.capability]()))
