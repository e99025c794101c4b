"""The arguments that several commands share, and how those commands are run."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any, get_args

from boxrl.cli.networks import add_named_networks, choose_networks
from boxrl.cli.parameters import add_property_options
from boxrl.cli.reply import EXIT_CODES, Reply, failure
from boxrl.cli.supervisor import supervise
from boxrl.errors import BoxRLError
from boxrl.interop.answer_files import answer_files
from boxrl.options import Arithmetic, Options, Sampler
from boxrl.processes import GRACE_SECONDS
from boxrl.request import Request, checked_options
from boxrl.result import Estimate, Result
from boxrl.saving import require_all_writable, require_writable


def add_question(parser: ArgumentParser) -> None:
    parser.add_argument("network", nargs="?", metavar="NET", help="an ONNX model, perhaps gzipped")
    parser.add_argument("prop", metavar="PROP", help="a VNN-LIB or DNNP property, perhaps gzipped")
    add_named_networks(parser)
    add_property_options(parser)
    add_common(parser, timeout="seconds, start-up included (default 60)", jobs="cores to use (default: all)")


def add_common(parser: ArgumentParser, timeout: str, jobs: str) -> None:
    parser.add_argument("--timeout", type=float, metavar="S", help=timeout)
    parser.add_argument("--seed", type=int, metavar="N", help="for the random search (default 0)")
    parser.add_argument("--jobs", type=int, metavar="N", help=jobs)
    parser.add_argument(
        "--sampler", choices=get_args(Sampler), help="the first samples' design (default mdu)"
    )
    parser.add_argument("--no-cache", action="store_true", help="neither read nor write stored answers")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    volume = parser.add_mutually_exclusive_group()
    volume.add_argument("-v", "--verbose", action="store_true", help="print every value, and log each stage")
    volume.add_argument("-q", "--quiet", action="store_true", help="print the bare answer, and no progress")


def add_methods(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--arithmetic",
        choices=get_args(Arithmetic),
        help="ask about the model as it runs (float, the default), or the mathematical network alone (real)",
    )
    parser.add_argument("--no-search", dest="search", action="store_false", help="run the provers only")
    parser.add_argument(
        "--no-proof", dest="proof", action="store_false", help="only look for counterexamples"
    )


def add_answer_files(parser: ArgumentParser) -> None:
    parser.add_argument("--result", metavar="FILE", help="write the answer in VNN-COMP's format")
    parser.add_argument("--save-violation", metavar="FILE.npy", help="save the counterexample's input")


def ask(
    arguments: Namespace,
    started: float,
    work: Callable[[Request], Reply],
    overdue: Callable[[Request], Reply],
) -> Reply:
    """Run `work` under the time limit. `overdue` replies in its place if it has to be stopped."""
    given = vars(arguments)
    result_path = given.get("result")
    sources = [*choose_networks(arguments), arguments.prop]
    require_writable(result_path, sources)
    try:
        require_all_writable([result_path, given.get("save_violation"), given.get("report")], sources)
        options = checked_options(**{name: given.get(name) for name in Options._fields})
    except BoxRLError as error:
        return failure(error, result_path)

    def request(progress: Callable[[str], None] | None = None) -> Request:
        return Request(
            options, cache=not arguments.no_cache, started=started, progress=progress, then=given.get("then")
        )

    display = None
    if arguments.verbose or is_watched(arguments):
        from boxrl.cli.progress import Display

        display = Display(started, options.timeout, log=arguments.verbose)
    limit = started + options.timeout + GRACE_SECONDS
    return supervise(lambda tell: work(request(tell)), limit, result_path, display) or overdue(request())


def is_watched(arguments: Namespace) -> bool:
    return not arguments.quiet and sys.stderr is not None and sys.stderr.isatty()


def verdict_reply(arguments: Namespace, answer: Result | Estimate, text: Callable[[], list[str]]) -> Reply:
    lines = (
        [json_text(answer.to_dict())] if arguments.json else [answer.verdict] if arguments.quiet else text()
    )
    files = answer_files(answer, arguments.result, arguments.save_violation)
    return Reply(EXIT_CODES[answer.verdict], "\n".join(lines) + "\n", files=files)


def json_text(value: Any) -> str:
    import json

    return json.dumps(value, allow_nan=False)
