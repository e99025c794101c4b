"""Reduce a problem to parts that other verifiers read, listed in DIR/instances.csv.
The property is violated if some part is sat, and holds if all are unsat."""

from argparse import ArgumentParser, Namespace
from typing import get_args

from boxrl.cli.networks import add_named_networks, choose_networks
from boxrl.cli.parameters import add_property_options, chosen_property
from boxrl.cli.reply import Reply
from boxrl.cli.shared import json_text
from boxrl.interop.formats import Form, Format


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("network", nargs="?", metavar="NET", help="an ONNX or .nnet model, perhaps gzipped")
    parser.add_argument("prop", metavar="PROP", help="a VNN-LIB or DNNP property, perhaps gzipped")
    add_named_networks(parser)
    add_property_options(parser)
    parser.add_argument("--to", required=True, choices=get_args(Format), help="the parts' format")
    parser.add_argument(
        "--out", required=True, metavar="DIR", help="the folder for the parts; made if need be"
    )
    parser.add_argument(
        "--form",
        choices=get_args(Form),
        default="plain",
        help="robustness makes each part a classifier of two classes on the unit cube",
    )
    parser.add_argument("--extended", action="store_true", help="keep linear sums, rather than add a suffix")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: Namespace, started: float) -> Reply:
    sources = [*choose_networks(arguments), arguments.prop]
    from boxrl.converting import convert

    prop = chosen_property(arguments)
    result = convert(
        arguments.network, prop, arguments.to, arguments.out, arguments.form, arguments.extended, sources
    )
    count = len(result.parts)
    lines = [f"wrote {count:,} part{'s' * (count != 1)}, listed in {result.instances}", *result.notes]
    return Reply(0, (json_text(result.to_dict()) if arguments.json else "\n".join(lines)) + "\n")
