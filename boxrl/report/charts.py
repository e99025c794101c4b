"""Inline SVG: ranges on a line, a share, and counts over time."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from boxrl.report.markup import Markup, tag

type Ends = tuple[float, float]
_WIDTH, _HEIGHT, _MARGIN = 320, 22, 14
_CHART_WIDTH, _CHART_HEIGHT, _LEFT, _BOTTOM, _TOP, _RIGHT = 760, 280, 56, 42, 10, 110
_MOST_ROOM = 2  # for an outer range on each side, in widths of the rest
_EARLIEST_SECONDS = 1e-3


class Threshold(NamedTuple):
    value: float
    is_upper: bool  # whether the condition is met below it


class Strip(NamedTuple):
    """What to draw on one line. An infinite end runs off the edge."""

    outer: Ends | None = None
    inner: Ends | None = None
    point: float | None = None
    thresholds: Sequence[Threshold] = ()


def extent(strips: Sequence[Strip]) -> Ends:
    """An axis for the strips. Outer ranges that would dwarf all else are left to run off its edges."""
    marks = [(*(s.inner or ()), s.point, *(threshold.value for threshold in s.thresholds)) for s in strips]
    inner = _span(value for values in marks for value in values)
    whole = _span([*(inner or ()), *(end for strip in strips for end in strip.outer or ())]) or (0.0, 0.0)
    if not inner or inner[0] == inner[1]:
        return whole
    room = (inner[1] - inner[0]) * _MOST_ROOM
    low = whole[0] if inner[0] - whole[0] <= room else inner[0]
    return low, whole[1] if whole[1] - inner[1] <= room else inner[1]


def _span(values: Iterable[float | None]) -> Ends | None:
    finite = [value for value in values if value is not None and math.isfinite(value)]
    return (min(finite), max(finite)) if finite else None


def strip_chart(strip: Strip, axis: Ends | None = None) -> Markup:
    low, high = axis or extent([strip])

    def at(value: float) -> float:
        if not low <= value <= high:
            return -2.0 if value < low else _WIDTH + 2.0
        width = high / 2 - low / 2  # halves cannot overflow
        return _MARGIN + (_WIDTH - 2 * _MARGIN) * ((value / 2 - low / 2) / width if width else 0.5)

    def bar(ends: Ends, height: int, kind: str) -> Markup:
        left, right = at(ends[0]), at(ends[1])
        width = max(right - left, 2.0)
        return tag(
            "rect",
            x=(left + right - width) / 2,
            y=(_HEIGHT - height) / 2,
            width=width,
            height=height,
            class_=kind,
        )

    shapes = [
        bar((-math.inf, value) if is_upper else (value, math.inf), _HEIGHT, "bad")
        for value, is_upper in strip.thresholds
    ]
    shapes += [bar(strip.outer, 14, "outer")] if strip.outer else []
    shapes += [bar(strip.inner, 8, "inner")] if strip.inner else []
    shapes += [
        tag("line", x1=at(value), x2=at(value), y1=0, y2=_HEIGHT, class_="limit")
        for value, _ in strip.thresholds
    ]
    if strip.point is not None and not math.isnan(strip.point):
        shapes.append(tag("circle", cx=at(strip.point), cy=_HEIGHT / 2, r=5, class_="point"))
    return tag("svg", shapes, width=_WIDTH, height=_HEIGHT, aria_hidden="true")


def share_chart(share: float) -> Markup:
    whole = tag("rect", x=1, y=4, width=_WIDTH - 2, height=14, class_="outer")
    part = tag("rect", x=1, y=4, width=(_WIDTH - 2) * share, height=14, class_="proved")
    return tag("svg", whole, part, width=_WIDTH, height=_HEIGHT, aria_hidden="true")


def solved_chart(times: Mapping[str, Sequence[float]], total: int) -> Markup:
    """For each named list of sorted times, how many are within each time, on a logarithmic axis."""
    known = [
        max(ends, _EARLIEST_SECONDS) for series in times.values() for ends in (*series[:1], *series[-1:])
    ]
    first = math.floor(math.log10(min(known, default=1.0)))
    last = max(math.ceil(math.log10(max(known, default=1.0))), first + 1)
    right, floor = _CHART_WIDTH - _RIGHT, _CHART_HEIGHT - _BOTTOM

    def height(count: int) -> float:
        return floor - (floor - _TOP) * count / total

    shapes = [
        tag("text", "seconds for one instance", x=(_LEFT + right) / 2, y=floor + 36, text_anchor="middle")
    ]
    for power in range(first, last + 1):
        x = _LEFT + (right - _LEFT) * (power - first) / (last - first)
        shapes.append(tag("line", x1=x, x2=x, y1=_TOP, y2=floor, class_="grid"))
        shapes.append(tag("text", f"{10**power:,g}", x=x, y=floor + 17, text_anchor="middle"))
    for count in _ticks(total):
        shapes.append(tag("line", x1=_LEFT, x2=right, y1=height(count), y2=height(count), class_="grid"))
        shapes.append(tag("text", f"{count:,}", x=_LEFT - 8, y=height(count) + 4, text_anchor="end"))
    label_at = -math.inf
    for name, series in sorted(times.items(), key=lambda pair: -len(pair[1])):
        path, count = f"M{_LEFT} {floor}", 0
        for x in range(_LEFT, right + 1):  # a step for each pixel, however many instances there are
            seconds = 10 ** (first + (last - first) * (x - _LEFT) / (right - _LEFT))
            if (within := bisect_right(series, seconds)) > count:
                path, count = f"{path}H{x}V{height(within):.1f}", within
        label_at = max(height(len(series)) + 4, label_at + 14)
        label = tag("text", f"{len(series):,} {name}", x=right + 8, y=label_at)
        shapes.append(tag("g", tag("path", d=f"{path}H{right}", class_="curve"), label, class_=name))
    frame = f"0 0 {_CHART_WIDTH} {_CHART_HEIGHT}"
    return tag(
        "svg", shapes, viewBox=frame, class_="chart", role="img", aria_label="instances solved over time"
    )


def _ticks(total: int) -> list[int]:
    steps = (digit * 10**power for power in range(len(str(total)) + 1) for digit in (1, 2, 5))
    step = next(step for step in steps if total <= 5 * step)
    return [*(count for count in range(0, total, step) if total - count > step / 3), total]
