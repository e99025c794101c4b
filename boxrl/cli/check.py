"""Find a counterexample to a property, or prove that there is none.
Exits 0 if it holds, 1 if it is violated, 3 if undecided, 2 on bad input."""

from argparse import ArgumentParser, Namespace

from boxrl.cli import shared
from boxrl.cli.parameters import chosen_property
from boxrl.cli.reply import Reply
from boxrl.cli.text import headline, point_lines
from boxrl.processes import OVERDUE
from boxrl.request import Request
from boxrl.result import Result, Verdict

BRIEF_COUNTEREXAMPLES = 5


def add_arguments(parser: ArgumentParser) -> None:
    shared.add_question(parser)
    shared.add_answer_files(parser)
    parser.add_argument("--count", type=int, metavar="K", help="look for K distinct counterexamples")
    parser.add_argument("--report", metavar="FILE.html", help="write a page that shows the answer")
    shared.add_methods(parser)
    parser.add_argument(
        "--then",
        metavar="VERIFIER",
        help="after a tenth of the time, hand over to marabou, a run_instance.sh, or a VNN-LIB solver",
    )


def run(arguments: Namespace, started: float) -> Reply:
    def work(request: Request) -> Reply:
        if arguments.report:
            from boxrl.report.checked import check_and_report

            return reply(*check_and_report(arguments.network, chosen_property(arguments), request))
        from boxrl.checking import check

        return reply(check(arguments.network, chosen_property(arguments), request))

    def overdue(request: Request) -> Reply:
        result = Result(Verdict.UNKNOWN, reason=OVERDUE, timed_out=True)
        return reply(result._replace(seconds=request.seconds, seed=request.options.seed))

    def reply(result: Result, page: bytes = b"") -> Reply:
        reply = shared.verdict_reply(arguments, result, lambda: _text(result, arguments))
        if arguments.report:
            from boxrl.report.verdict import bare_page

            reply.files[arguments.report] = page or bare_page(result)
        return reply

    return shared.ask(arguments, started, work, overdue)


def _text(result: Result, arguments: Namespace) -> list[str]:
    lines = [headline(result), *filter(None, [result.reason])]
    total = len(result.counterexamples)
    shown = result.counterexamples[: None if arguments.verbose else BRIEF_COUNTEREXAMPLES]
    for number, point in enumerate(shown, 1):
        title = "counterexample" + f" {number} of {total}" * (total > 1) + f", replayed in {result.replayer}"
        lines += point_lines(title, point, result.explanation if number == 1 else (), arguments.verbose)
    if total > len(shown):
        lines.append(f"... {total - len(shown):,} more (-v or --json shows all)")
    if result.closest:
        lines += point_lines("closest point", result.closest, result.explanation, arguments.verbose)
    if result.verdict == Verdict.UNKNOWN:
        lines += _advice(result, arguments)
    return lines


def _advice(result: Result, arguments: Namespace) -> list[str]:
    steps = [
        (not arguments.proof, "dropping --no-proof"),
        (not arguments.search, "dropping --no-search"),
        (result.timed_out, "a longer --timeout"),
        (arguments.search, "another --seed"),
        (True, "a smaller input region"),
    ]
    return [f"try: {', or '.join(step for applies, step in steps if applies)}"]
