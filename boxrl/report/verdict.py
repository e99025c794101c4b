"""The top of a page. It loads without NumPy, so that a supervising process can write it."""

from boxrl.report.charts import share_chart
from boxrl.report.markup import Content, page, tag
from boxrl.result import Estimate, Point, Result, Verdict
from boxrl.wording import particulars

_MEANINGS = {
    Verdict.HOLDS: "No input breaks the property: this is proved.",
    Verdict.VIOLATED: "An input breaks the property.",
    Verdict.UNKNOWN: "Neither a counterexample nor a proof was found.",
    Verdict.LIKELY_HOLDS: "Samples suggest that the property holds. This is no proof.",
}


def bare_page(result: Result) -> bytes:
    """For a run that ended before there was anything to look at."""
    return page(f"boxrl: {result.verdict}", verdict_section(result, "h1"))


def verdict_section(answer: Result | Estimate, heading: str) -> Content:
    content: list[Content] = [
        tag(heading, tag("span", answer.verdict, class_=answer.verdict), f" ({particulars(answer)})"),
        tag(
            "p",
            _MEANINGS[answer.verdict],
            f" {answer.reason[:1].upper()}{answer.reason[1:]}." * bool(answer.reason),
        ),
    ]
    if isinstance(answer, Result) and answer.verdict == Verdict.UNKNOWN:
        share = min(answer.proved_share, 0.999)
        content.append(tag("p", share_chart(share), f" {share:.1%} of the region is proved"))
    if answer.explanation:
        content.append(tag("p", f"At the {shown_point(answer)[1]}:"))
        content.append(tag("ul", (tag("li", line) for line in answer.explanation)))
    return content


def shown_point(answer: Result | Estimate) -> tuple[Point | None, str]:
    if answer.counterexample or isinstance(answer, Estimate):
        return answer.counterexample, "counterexample"
    return answer.closest, "closest point"
