"""Write an equivalent ONNX model in fewer and commoner operators, for other verifiers to read."""

from argparse import ArgumentParser, Namespace

from boxrl.cli.reply import Reply
from boxrl.cli.shared import json_text
from boxrl.cli.text import table
from boxrl.saving import require_writable, write_file


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("network", metavar="NET", help="an ONNX or .nnet model, perhaps gzipped")
    parser.add_argument("out", metavar="OUT.onnx", help="written only if it gives the same outputs")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: Namespace, started: float) -> Reply:
    require_writable(arguments.out, [arguments.network])
    from boxrl.binding.models import open_model
    from boxrl.simplifying import simplify

    result = simplify(open_model(arguments.network))
    write_file(arguments.out, result.model)
    if arguments.json:
        return Reply(0, json_text(result.to_dict()) + "\n")
    before, after = result.before, result.after
    counts = [(kind, before.get(kind, 0), after.get(kind, 0)) for kind in sorted(before | after)]
    changes = [(kind, str(old), "->", str(new)) for kind, old, new in counts if old != new]
    lines = [f"wrote {arguments.out}: {sum(before.values())} operations became {sum(after.values())}"]
    lines += [f"  {line}" for line in table(changes)]
    lines += [f"{title}: {count}" for title, count in result.rewrites.items()]
    lines += result.notes
    lines.append(
        f"at {result.compared_points} points, the outputs differ by at most {result.largest_difference:.2g}"
    )
    return Reply(0, "\n".join(lines) + "\n")
