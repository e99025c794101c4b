"""A network's operations and sizes, a property's free inputs and cases, and which methods apply."""

from argparse import ArgumentParser, Namespace
from typing import Any

from boxrl.cli.networks import add_named_networks, choose_networks, named_paths
from boxrl.cli.parameters import add_property_options, chosen_property
from boxrl.cli.reply import Reply
from boxrl.cli.shared import json_text
from boxrl.cli.text import table
from boxrl.errors import BoxRLError

BRIEF_OPERATIONS = 40


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("network", nargs="?", metavar="NET", help="an ONNX or .nnet model, perhaps gzipped")
    parser.add_argument("prop", nargs="?", metavar="PROP", help="a VNN-LIB or DNNP property, perhaps gzipped")
    add_named_networks(parser)
    add_property_options(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("-v", "--verbose", action="store_true", help="list every operation")


def run(arguments: Namespace, started: float) -> Reply:
    if arguments.named_networks and arguments.prop is None:  # then a lone word is the property
        arguments.network, arguments.prop = None, arguments.network
    if arguments.prop is not None:
        choose_networks(arguments)
    elif arguments.network is None:
        if not arguments.named_networks:
            raise BoxRLError("describe needs a model (see 'boxrl describe --help')")
        arguments.network = named_paths(arguments.named_networks)
    from boxrl.describing import describe

    result = describe(arguments.network, None if arguments.prop is None else chosen_property(arguments))
    if arguments.json:
        return Reply(0, json_text(result.to_dict()) + "\n")
    sections = [_network(network, arguments.verbose) for network in result.networks]
    sections += [_property(result.property)] if result.property else []
    rows = [(m["name"], "yes" if m["applies"] else f"no: {m['reason']}") for m in result.methods]
    sections.append(["methods", *table(rows)])
    return Reply(0, "\n".join("\n  ".join(lines) + "\n" for lines in sections))


def _network(network: dict[str, Any], verbose: bool) -> list[str]:
    rows = [
        (role, f"{port['name']!r} {port['type']} {port['shape']}")
        for role in ("input", "output")
        for port in network[f"{role}s"]
    ]
    rows.append(("opsets", ", ".join(f"{domain} {version}" for domain, version in network["opsets"].items())))
    sizes = (key for key in ("parameters", "nonlinear_units", "multiplications") if network[key] is not None)
    rows += [(key.replace("_", " "), f"{network[key]:,}") for key in sizes]
    rows.append(("operators", ", ".join(f"{count} {kind}" for kind, count in network["operators"].items())))
    shown = network["operations"][: None if verbose else BRIEF_OPERATIONS]
    steps = [(o["operator"], "varies" if o["shape"] is None else str(o["shape"]), o["name"]) for o in shown]
    lines = [
        f"network {network['source']}",
        *table(rows),
        "operations",
        *(f"  {line}" for line in table(steps)),
    ]
    if hidden := len(network["operations"]) - len(shown):
        lines.append(f"  ... {hidden:,} more (-v shows all)")
    return lines


def _property(prop: dict[str, Any]) -> list[str]:
    least = "" if prop["counted_all"] else "at least "
    kind = "linear" if prop["linear"] else "polynomial"
    subject = "inputs and outputs" if prop["conditions_on_inputs"] else "outputs"
    rows = [
        ("free inputs", f"{least}{prop['free_inputs']:,} of {prop['inputs']:,}"),
        ("input boxes", f"{least}{prop['boxes']:,}"),
        ("cases", f"{least}{prop['cases']:,}"),
        ("conditions", f"up to {prop['conditions']:,} in a case, {kind} in the {subject}"),
    ]
    if not prop["cases"]:
        rows = [("cases", "none: no input meets its constraints" if prop["counted_all"] else "not counted")]
    return [f"property {prop['source']}", *table(rows)]
