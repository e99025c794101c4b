"""What a page shows around an answer: the box, the outputs' ranges, and the property's thresholds."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array
from boxrl.bounding import Box, box_property, ranges_in_time
from boxrl.deadline import Deadline
from boxrl.errors import BoxRLError, OutOfTime, Unsupported
from boxrl.options import Options
from boxrl.problem import Problem
from boxrl.report.charts import Threshold
from boxrl.result import OutputRange
from boxrl.spec.cases import Cases
from boxrl.spec.formula import all_of

MOST_RANGED_OUTPUTS = 1000
_MOST_THRESHOLDS = 4  # for one output


class Survey(NamedTuple):
    box: Array | None = None  # (2, inputs as stated): the one nearest to the point
    has_more_boxes: bool = False
    thresholds: dict[int, list[Threshold]] | None = None  # by output
    compared: frozenset[int] = frozenset()  # outputs in conditions with other variables
    ranges: tuple[OutputRange, ...] = ()
    remark: str = ""  # why the ranges are no tighter


def survey(problem: Problem, point: Array | None, options: Options, deadline: Deadline) -> Survey:
    """As much as can be found by the deadline. `point` holds the inputs as stated."""
    found, box, least = Survey(remark="time ran out"), None, np.inf
    with suppress(OutOfTime, Unsupported):
        for cases in problem.cases(deadline):
            boxes = np.stack([cases.lower, cases.upper], axis=1)
            stated, gaps = boxes[:, :, problem.stated.picks], np.zeros(len(boxes))
            if point is not None:
                below, above = stated[:, 0] - point, point - stated[:, 1]
                outside = np.maximum(below, above)
                gaps = outside.clip(0).sum(axis=1)
            has_more = found.has_more_boxes or bool((boxes != (boxes[0] if box is None else box)).any())
            if gaps[best := int(gaps.argmin())] < least or box is None:
                box, least = boxes[best], gaps[best]
                found = Survey(stated[best], has_more, *_conditions(cases, best), remark=found.remark)
            found = found._replace(has_more_boxes=has_more)
    if box is not None and found.has_more_boxes:  # the thresholds are this box's, so the ranges must be too
        formula = all_of([box_property(problem.model, Box(*box)).formula, problem.prop.formula])
        problem = Problem(problem.model, problem.prop._replace(formula=formula), problem.stated)
    if problem.model.output_count > MOST_RANGED_OUTPUTS:
        return found._replace(remark=f"a report has them for at most {MOST_RANGED_OUTPUTS:,} outputs")
    if deadline.expired:
        return found
    starts = None
    if point is not None:
        starts = np.zeros((1, problem.model.input_count))
        starts[0, problem.stated.picks] = point
    try:
        ranges, remark = ranges_in_time(problem, options._replace(proof=True, search=True), deadline, starts)
    except (BoxRLError, Unsupported, MemoryError) as error:
        return found._replace(remark=str(error) or "memory ran out")
    return found._replace(ranges=ranges, remark=remark)


def _conditions(cases: Cases, box: int) -> tuple[dict[int, list[Threshold]], frozenset[int]]:
    thresholds: dict[int, list[Threshold]] = {}
    compared: set[int] = set()
    for row, limit in zip(cases.rows, cases.limits[box].tolist(), strict=True):
        terms = np.flatnonzero(row).tolist()
        variables = [variable for term in terms for variable in cases.terms[term]]
        if len(variables) != 1:
            compared.update(variable.position for variable in variables if variable.is_output)
        elif variables[0].is_output and np.isfinite(limit):
            known, factor = thresholds.setdefault(variables[0].position, []), float(row[terms[0]])
            threshold = Threshold(limit / factor + 0.0, factor > 0)
            if threshold not in known and len(known) < _MOST_THRESHOLDS:
                known.append(threshold)
    return thresholds, frozenset(compared)
