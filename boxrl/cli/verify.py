"""Answer a VNN-LIB 2.0 query in the arithmetic that it declares, as the standard's command line does.
Prints sat and an assignment, unsat, unknown or timed-out, and exits 0. Exits 2 on bad input."""

import os
from argparse import ArgumentParser, Namespace

from boxrl.cli.networks import add_named_networks, named_paths
from boxrl.cli.reply import Reply
from boxrl.cli.supervisor import supervise
from boxrl.errors import BoxRLError
from boxrl.request import Request, checked_options
from boxrl.result import Result, Verdict

EXIT_SECONDS = 0.15  # kept back from the limit, at which callers stop the process
TIMED_OUT = "timed-out\n"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("query", metavar="QUERY", help="a VNN-LIB 2.0 query, perhaps gzipped")
    add_named_networks(parser)
    parser.add_argument("--timeout", type=float, metavar="S", help="seconds, start-up included (default 60)")
    parser.add_argument(
        "--serialise-assignments",
        "--assignments",
        dest="folder",
        metavar="DIR",
        help="write each tensor to DIR/NAME.pb, and print only the answer",
    )
    parser.add_argument("--seed", type=int, metavar="N", help="for the random search (default 0)")
    parser.add_argument("--jobs", type=int, metavar="N", help="cores to use (default: all)")


def run(arguments: Namespace, started: float) -> Reply:
    if not arguments.named_networks:
        raise BoxRLError("give --network NAME=MODEL for each network of the query that has no equal-to")
    networks = named_paths(arguments.named_networks)
    options = checked_options(timeout=arguments.timeout, seed=arguments.seed, jobs=arguments.jobs)
    limit = options.timeout - min(EXIT_SECONDS, options.timeout / 4)
    if arguments.folder is not None:
        try:
            os.makedirs(arguments.folder, exist_ok=True)
        except OSError as error:
            raise BoxRLError(f"{arguments.folder}: cannot make the folder: {error.strerror}") from None

    def work(_progress: object) -> Reply:
        from boxrl.verifying import verify

        request = Request(options._replace(timeout=limit), started=started)
        return _reply(verify(networks, arguments.query, request), arguments.folder)

    return supervise(work, started + limit) or Reply(0, TIMED_OUT)


def _reply(result: Result, folder: str | None) -> Reply:
    if result.verdict == Verdict.HOLDS:
        return Reply(0, "unsat\n")
    if result.counterexample is None:
        return Reply(0, TIMED_OUT if result.timed_out else "unknown\n", f"boxrl: {result.reason}\n")
    from boxrl.interop.assignment import assignment_tensors, assignment_text

    if folder is None:
        return Reply(0, "sat\n" + assignment_text(result.declared, result.counterexample))
    tensors = assignment_tensors(result.declared, result.counterexample)
    return Reply(0, "sat\n", files={os.path.join(folder, f"{name}.pb"): t for name, t in tensors.items()})
