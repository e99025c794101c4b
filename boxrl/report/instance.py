"""One answer's page: the point in its box, and the outputs' ranges against the thresholds."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.options import Options
from boxrl.problem import Problem
from boxrl.real_answers import as_floats
from boxrl.report.charts import Strip, extent, strip_chart
from boxrl.report.images import as_image, pictures
from boxrl.report.markup import Content, note, page, table, tag
from boxrl.report.survey import Survey, survey
from boxrl.report.verdict import shown_point, verdict_section
from boxrl.result import OutputRange, Point, Result
from boxrl.spec.formula import Variable
from boxrl.wording import interval

MOST_ROWS = 60


def instance_page(result: Result, problem: Problem, options: Options, deadline: Deadline) -> bytes:
    point, title = shown_point(result)
    prop = problem.stated.prop
    found = survey(problem, _flat(point.inputs) if point else None, options, deadline)
    shapes = {port.name: port.shape for port in problem.stated.inputs}
    return page(
        f"{result.verdict}: {prop.source}",
        note(f"model {problem.model.source}, property {prop.source}, seed {result.seed}"),
        verdict_section(result, "h1"),
        _inputs(found, point, title, shapes, lambda position: prop.name_of(Variable(False, position))),
        _outputs(found, point, title, lambda position: prop.name_of(Variable(True, position))),
    )


def _inputs(
    found: Survey,
    point: Point | None,
    title: str,
    shapes: Mapping[str, tuple[int, ...]],
    name_of: Callable[[int], str],
) -> Content:
    x = _flat(point.inputs) if point else None
    if found.box is None and x is None:
        return None
    lower, upper = np.full((2, len(x)), [[-np.inf], [np.inf]]) if found.box is None else found.box  # type: ignore[arg-type]
    content: list[Content] = [tag("h2", f"The {title} in its box" if point else "The input box")]
    if found.has_more_boxes:
        content.append(note("The region has several boxes. This is one of them."))
    is_listed, start = np.ones(len(lower), bool), 0
    for shape in shapes.values():
        part = slice(start, start := start + int(np.prod(shape)))
        is_bounded = np.isfinite(lower[part]).all() and np.isfinite(upper[part]).all()
        centre = as_image((lower[part] / 2 + upper[part] / 2).reshape(shape)) if is_bounded else None
        image = centre if x is None else as_image(x[part].reshape(shape))
        if image is not None:
            content.append(pictures(title, image, centre) if point else pictures("its centre", image, None))
            is_free = upper[part] > lower[part] + 1e-6 * np.abs(lower[part]) if is_bounded else True
            is_listed[part] = is_free if np.count_nonzero(is_free) <= MOST_ROWS else False
    listed = np.flatnonzero(is_listed)
    if len(listed) > MOST_ROWS:  # the free ones first
        listed = listed[np.argsort(upper[listed] <= lower[listed], kind="stable")]
    rows = []
    for position in listed[:MOST_ROWS].tolist():
        ends, value = (
            (float(lower[position]), float(upper[position])),
            None if x is None else float(x[position]),
        )
        rows.append(
            [
                name_of(position),
                strip_chart(Strip(ends, None, value)),
                *_value(value),
                f"[{ends[0]:.7g}, {ends[1]:.7g}]",
            ]
        )
    if rows:
        content += [
            table(["input", "", *[title] * bool(point), "box"], rows),
            left_out(len(listed), "inputs"),
        ]
    return content


def _outputs(found: Survey, point: Point | None, title: str, name_of: Callable[[int], str]) -> Content:
    y, thresholds = _flat(point.outputs) if point else None, found.thresholds or {}
    count = len(found.ranges) if y is None else len(y)
    named = thresholds.keys() | found.compared
    positions = sorted(sorted(range(count), key=lambda position: position not in named)[:MOST_ROWS])
    ranges = {p: found.ranges[p] if found.ranges else OutputRange("", None, None, None) for p in positions}
    strips = {
        p: Strip(
            ranges[p].certified, ranges[p].attained, None if y is None else float(y[p]), thresholds.get(p, ())
        )
        for p in positions
    }
    shared = extent([strip for p, strip in strips.items() if p in found.compared])
    rows = (
        [
            name_of(p),
            strip_chart(strip, shared if p in found.compared else None),
            *_value(strip.point),
            *range_cells(ranges[p]),
            *[(tag("div", f"{'≤' if t.is_upper else '≥'} {t.value:.7g}") for t in strip.thresholds)]
            * bool(thresholds),
        ]
        for p, strip in strips.items()
    )
    headings = [
        "output",
        "",
        *[title] * bool(point),
        "attained",
        "certified",
        *["threshold"] * bool(thresholds),
    ]
    legend = (
        "Blue is attained by real inputs. Grey is certified to hold every value, and may run off the edges."
    )
    legend += " Red marks where one condition of a violation is met." * bool(thresholds)
    legend += " Outputs that the property compares share one axis." * bool(found.compared)
    return [
        tag("h2", f"Output ranges over {'that box' if found.has_more_boxes else 'the region'}"),
        [table(headings, rows), left_out(count, "outputs"), note(legend)] if count else None,
        note(f"The work on these ranges ended: {found.remark}."),
    ]


def range_cells(output: OutputRange) -> Sequence[str]:
    return interval(output.attained), interval(output.certified, outward=True)


def _value(value: float | None) -> list[str]:
    return [] if value is None else [f"{value:.7g}"]


def left_out(count: int, things: str) -> Content:
    return note(f"{MOST_ROWS} of {count:,} {things} are shown.") if count > MOST_ROWS else None


def _flat(tensors: Mapping[str, Array]) -> Array:
    return np.concatenate([as_floats(tensor).ravel() for tensor in tensors.values()])
