"""Check every instance in a table of model,property,timeout rows. Run it again to resume.
Exits 2 if any instance ended in an error, else 1 if any is violated, else 3 if any is undecided, else 0."""

import os
from argparse import ArgumentParser, Namespace

from boxrl.batching.folder import REPORT, RESULTS, Record
from boxrl.batching.running import run_batch
from boxrl.batching.summary import VERDICTS, Batch, tally
from boxrl.cli import shared
from boxrl.cli.progress import Display
from boxrl.cli.reply import BAD_INPUT, EXIT_CODES, Reply, say
from boxrl.cli.text import shortened


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("table", metavar="INSTANCES.csv", help="paths in it are relative to its folder")
    parser.add_argument("--out", required=True, metavar="DIR", help="for results, witnesses and the report")
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="run on this Dask cluster, which must be trusted"
    )
    shared.add_common(
        parser,
        timeout="seconds for each instance (default: the table's, or else 60)",
        jobs="instances at once (default: one for each core, or each thread of the cluster)",
    )
    shared.add_methods(parser)
    parser.add_argument("--allow-python", action="store_true", help="let DNNP files run any Python")


def run(arguments: Namespace, started: float) -> Reply:
    def log(record: Record) -> None:
        say(
            "stderr",
            f"{VERDICTS[record.result]:<9}{max(record.seconds, 0):8.3f} s  {record.model}  {record.prop}\n",
        )

    def draw(status: str) -> None:
        display.update(status)
        display.draw()

    display = Display(started, float("inf"), log=False)
    choices = (
        "scheduler",
        "timeout",
        "jobs",
        "seed",
        "sampler",
        "arithmetic",
        "search",
        "proof",
        "allow_python",
    )
    try:
        batch = run_batch(
            arguments.table,
            arguments.out,
            cache=not arguments.no_cache,
            progress=draw if shared.is_watched(arguments) and not arguments.verbose else None,
            ended=log if arguments.verbose else None,
            **{name: getattr(arguments, name) for name in choices},
        )
    finally:
        display.erase()
    counts = batch.counts
    worst = next((verdict for verdict in ("violated", "unknown") if counts[verdict]), "holds")
    errors = [f"line {row.line}: {row.reason}" for row in batch.rows if row.verdict == "error"]
    return Reply(
        BAD_INPUT if errors else EXIT_CODES[worst],
        "\n".join([shared.json_text(batch.to_dict())] if arguments.json else _text(batch, arguments)) + "\n",
        "".join(f"boxrl: {batch.table}: {line}\n" for line in shortened(errors, arguments.verbose)),
    )


def _text(batch: Batch, arguments: Namespace) -> list[str]:
    if arguments.quiet:
        return [tally(batch.counts)]
    resumed = sum(row.resumed for row in batch.rows)
    notable = [
        f"  {row.verdict:<9} {row.model}  {row.prop}"
        for verdict in ("unknown", "violated")
        for row in batch.rows
        if row.verdict == verdict
    ]
    return [
        f"{tally(batch.counts)} ({f'{resumed:,} from earlier runs, ' * bool(resumed)}{batch.seconds:.2f} s)",
        *shortened(notable, arguments.verbose),
        f"results  {os.path.join(batch.folder, RESULTS)}",
        f"report   {os.path.join(batch.folder, REPORT)}",
    ]
