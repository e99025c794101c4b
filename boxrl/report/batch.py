"""A batch: its counts, the instances solved over time, and a table that sorts."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING
from urllib.parse import quote

from boxrl.report.charts import solved_chart
from boxrl.report.markup import Content, Markup, fragment, note, page, table, tag

if TYPE_CHECKING:
    from boxrl.batching.summary import Batch, BatchRow

MOST_PAGE_ROWS = 10_000  # a browser takes seconds to lay out more
MOST_NOTEBOOK_ROWS = 20
_HEADINGS = ("line", "model", "property", "verdict", "seconds", "method or reason")
_URGENCY = ("error", "violated", "unknown", "holds")
_SORTING = """
const body = document.querySelector("tbody"), headings = [...document.querySelectorAll("th")];
const natural = new Intl.Collator("en", {numeric: true});
headings.forEach((heading, column) => heading.addEventListener("click", () => {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  headings.forEach(other => other.removeAttribute("aria-sort"));
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const compare = heading.textContent === "seconds" ? (a, b) => a - b : natural.compare;
  const rows = [...body.rows].map(row => [row.cells[column].textContent, row]);
  body.replaceChildren();
  rows.sort((a, b) => sign * compare(a[0], b[0])).forEach(pair => body.append(pair[1]));
}));
"""


def batch_page(batch: Batch) -> bytes:
    listed = _listing(batch.rows, MOST_PAGE_ROWS, is_page=True)
    content = _overview(batch, "h1"), tag("h2", "Instances"), note("A heading sorts its column."), listed
    return page(f"boxrl: {batch.table}", content, script=_SORTING)


def batch_summary(batch: Batch) -> str:
    return fragment(_overview(batch, "h2"), _listing(batch.rows, MOST_NOTEBOOK_ROWS, is_page=False))


def _overview(batch: Batch, heading: str) -> Content:
    counts = [tag("span", f"{n:,} {verdict}", class_=verdict) for verdict, n in batch.counts.items() if n]
    times = {
        verdict: sorted(row.seconds for row in batch.rows if row.verdict == verdict)
        for verdict in ("holds", "violated")
        if batch.counts[verdict]
    }
    if len(times) > 1:
        times["solved"] = sorted(times["holds"] + times["violated"])
    resumed, total = sum(row.resumed for row in batch.rows), sum(row.seconds for row in batch.rows)
    return (
        tag(heading, Markup(", ".join(counts))),
        note(
            f"{batch.table}: {len(batch.rows):,} instances, which took {total:,.2f} s in all. ",
            f"This run took {batch.seconds:,.2f} s",
            f", and kept {resumed:,} answers of earlier runs." if resumed else ".",
        ),
        (tag("h2", "Instances solved over time"), solved_chart(times, len(batch.rows))) if times else None,
    )


def _listing(rows: Sequence[BatchRow], most: int, is_page: bool) -> Content:
    shown = sorted(sorted(rows, key=lambda row: _URGENCY.index(row.verdict))[:most])
    headings = [tag("button", heading) for heading in _HEADINGS] if is_page else _HEADINGS
    rest = (
        f"{most:,} of {len(rows):,} rows are shown, errors and violations before others. results.csv has all."
    )
    return table(headings, (_cells(row, is_page) for row in shown)), note(rest) if len(rows) > most else None


def _cells(row: BatchRow, has_link: bool) -> Sequence[Content]:
    remark = "; ".join(filter(None, [row.method, "cached" * row.cached, row.reason]))
    link = None
    if row.witness and has_link:
        link = " ", tag("a", "witness", href=f"./{quote(os.fsencode(row.witness), safe='')}")
    return (
        str(row.line),
        tag("td", row.model, class_="words"),
        tag("td", row.prop, class_="words"),
        tag("td", row.verdict, link, class_=row.verdict),
        f"{row.seconds:.3f}",
        tag("td", remark, class_="words"),
    )
