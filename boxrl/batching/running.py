"""A whole batch: from the table, through the workers, to the folder and its report."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack

from boxrl.batching.folder import JOURNAL, MARKER, REPORT, RESULTS, Folder, Record
from boxrl.batching.local import run_locally
from boxrl.batching.plan import Choices, Plan
from boxrl.batching.summary import VERDICTS, Batch, BatchRow, tally
from boxrl.batching.table import Instance, Table
from boxrl.errors import BoxRLError
from boxrl.report.batch import batch_page
from boxrl.request import checked_options
from boxrl.saving import write_file


def run_batch(
    path: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    scheduler: str | None,
    cache: bool,
    allow_python: bool,
    progress: Callable[[str], None] | None = None,
    ended: Callable[[Record], None] | None = None,
    timeout: float | None = None,
    jobs: int | None = None,
    **choices: object,
) -> Batch:
    """`progress` gets a line of status several times a second, and `ended` each new record."""
    started = time.monotonic()
    options = checked_options(timeout=timeout, jobs=jobs, **choices)
    if not all(isinstance(given, str | os.PathLike) for given in (path, out)):
        raise BoxRLError("a batch takes the path of its table, and the path of a folder for the results")
    table, counts = Table(path), dict.fromkeys(VERDICTS.values(), 0)
    for name in (MARKER, JOURNAL, RESULTS, REPORT):
        if os.path.realpath(os.path.join(out, name)) == os.path.realpath(path):
            raise BoxRLError(f"{table.path}: the batch would write over its own table")

    def count(record: Record) -> None:
        counts[VERDICTS[record.result]] += 1
        if ended:
            ended(record)

    def tick(remark: str = "") -> None:
        if progress:
            done = f"{sum(counts.values()):,} of {len(table.instances):,} done"
            progress("; ".join(filter(None, [done, tally(counts), remark])))

    with ExitStack() as held:
        if scheduler is not None:
            from boxrl.batching.cluster import connect, run_on_cluster

            client = held.enter_context(connect(scheduler))
        folder = held.enter_context(Folder(os.fspath(out), table.category))
        each = options if scheduler is None else options._replace(jobs=1)
        limit = None if timeout is None else options.timeout
        plan = Plan(table, folder, Choices(each, limit, cache, allow_python), count)
        for record in plan.kept:
            counts[VERDICTS[record.result]] += 1
        if scheduler is None:
            run_locally(plan, options.jobs, tick)
        else:
            run_on_cluster(client, plan, jobs, tick)
        records = [folder.records[instance.key] for instance in table.instances]
        folder.write_results(records)
        kept = {record.key for record in plan.kept}
        rows = tuple(
            _row(i, record, i.key in kept) for i, record in zip(table.instances, records, strict=True)
        )
        batch = Batch(table.path, folder.path, rows, time.monotonic() - started)
        write_file(folder.place(REPORT), batch_page(batch))
    return batch


def _row(instance: Instance, record: Record, resumed: bool) -> BatchRow:
    return BatchRow(
        instance.line,
        instance.model,
        instance.prop,
        VERDICTS[record.result],
        record.method,
        record.reason,
        max(record.seconds, 0.0),
        record.result == "timeout",
        record.witness or None,
        record.cached,
        resumed,
    )
