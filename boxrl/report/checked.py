"""A check, and its page."""

from boxrl.binding.models import ModelSources
from boxrl.checking import check_in_time
from boxrl.deadline import Deadline
from boxrl.problem import Problem
from boxrl.report.instance import instance_page
from boxrl.report.verdict import bare_page
from boxrl.request import Request
from boxrl.result import Result
from boxrl.sources import PropertySource

RANGES_SECONDS = 1.0
RANGES_SHARE = 0.1  # of the timeout, at most, is kept back for them


def check_and_report(network: ModelSources, prop: PropertySource, request: Request) -> tuple[Result, bytes]:
    posed: list[Problem] = []
    earlier = request.ending_earlier(min(RANGES_SECONDS, RANGES_SHARE * request.options.timeout))
    result = check_in_time(network, prop, earlier, posed.append)
    if not posed:
        return result, bare_page(result)
    deadline = Deadline(min(RANGES_SECONDS, request.deadline.remaining))
    return result, instance_page(result, posed[0], request.options, deadline)
