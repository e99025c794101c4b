"""Each output's range over the property's input region: attained inside, certified outside."""

from argparse import ArgumentParser, Namespace

from boxrl.cli import shared
from boxrl.cli.parameters import chosen_property
from boxrl.cli.reply import Reply
from boxrl.cli.text import table
from boxrl.request import Request
from boxrl.result import OutputBounds
from boxrl.wording import interval, tensor_lines

STUCK = "time ran out inside one step that could not be interrupted, so no range could be fetched"


def add_arguments(parser: ArgumentParser) -> None:
    shared.add_question(parser)
    parser.add_argument(
        "--tolerance",
        type=float,
        default=0.01,
        metavar="T",
        help="stop when each gap is at most T times the attained width (default 0.01)",
    )


def run(arguments: Namespace, started: float) -> Reply:
    def work(request: Request) -> Reply:
        from boxrl.bounding import bounds

        return reply(bounds(arguments.network, chosen_property(arguments), request, arguments.tolerance))

    def overdue(request: Request) -> Reply:
        return reply(OutputBounds((), STUCK, request.seconds, request.options.seed))

    def reply(answer: OutputBounds) -> Reply:
        lines = [shared.json_text(answer.to_dict())] if arguments.json else _text(answer, arguments)
        return Reply(0, "\n".join(lines) + "\n")

    return shared.ask(arguments, started, work, overdue)


def _text(answer: OutputBounds, arguments: Namespace) -> list[str]:
    rows = [(o.name, interval(o.attained), interval(o.certified, outward=True)) for o in answer.outputs]
    lines = table([("output", "attained", "certified"), *rows]) if rows else []
    if arguments.verbose:
        for output in answer.outputs:
            for end, inputs in zip(("least", "greatest"), output.attained_at or (), strict=False):
                lines += [f"{output.name} is {end} at {line}" for line in tensor_lines("X", inputs, True)]
    if not arguments.quiet or not rows:
        lines.append(f"{answer.reason} ({answer.seconds:.2f} s)".lstrip())
    return lines
