"""Judge a property from sampled extrema, by Algorithm 1 of BoxRL-NNV. Its 'likely-holds' is no proof.
Exits 1 if the property is violated, 2 on bad input, and 3 otherwise."""

from argparse import ArgumentParser, Namespace

from boxrl.cli import shared
from boxrl.cli.parameters import chosen_property
from boxrl.cli.reply import Reply
from boxrl.cli.text import headline, point_lines, shortened, table
from boxrl.processes import OVERDUE
from boxrl.request import Request
from boxrl.result import Estimate, Verdict
from boxrl.wording import interval


def add_arguments(parser: ArgumentParser) -> None:
    shared.add_question(parser)
    shared.add_answer_files(parser)
    parser.add_argument("--samples", type=int, metavar="N", help="how many (default: 20 for each input)")


def run(arguments: Namespace, started: float) -> Reply:
    def work(request: Request) -> Reply:
        from boxrl.estimating import estimate

        return reply(estimate(arguments.network, chosen_property(arguments), request, arguments.samples))

    def overdue(request: Request) -> Reply:
        answer = Estimate(Verdict.UNKNOWN, reason=OVERDUE, timed_out=True)
        return reply(answer._replace(seconds=request.seconds, seed=request.options.seed))

    def reply(answer: Estimate) -> Reply:
        return shared.verdict_reply(arguments, answer, lambda: _text(answer, arguments.verbose))

    return shared.ask(arguments, started, work, overdue)


def _text(answer: Estimate, verbose: bool) -> list[str]:
    lines = [headline(answer), *filter(None, [answer.reason])]
    if answer.sampled_extrema is not None and answer.refined_extrema is not None:
        pairs = enumerate(zip(answer.sampled_extrema.tolist(), answer.refined_extrema.tolist(), strict=True))
        rows = [(f"Y_{position}", interval(before), interval(after)) for position, (before, after) in pairs]
        lines += shortened(
            table([("output", f"{answer.samples:,} samples", "after L-BFGS-B"), *rows]), verbose
        )
    if answer.boundary_check:
        lines.append(f"z3 on a violation within those ranges: {answer.boundary_check}")
    if answer.counterexample:
        lines += point_lines("counterexample", answer.counterexample, answer.explanation, verbose)
    else:
        lines.append("try: boxrl check, which searches further and can prove")
    return lines
