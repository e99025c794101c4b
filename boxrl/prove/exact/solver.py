"""z3 on a thread of its own, so that the deadline holds even where z3 overlooks an interrupt."""

import threading
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

import z3

from boxrl.deadline import Deadline

POLL_SECONDS = 0.02
# Digits to which an irrational value is approximated.
IRRATIONAL_DIGITS = 30
# For estimates of work, in microseconds.
CALL_COST = 1_000
RESOURCE_COST = 1.0


class Query(NamedTuple):
    text: str  # SMT-LIB declarations and assertions
    inputs: list[str]
    is_linear: bool


class Answer(NamedTuple):
    is_refuted: bool
    x: list[Fraction] | None  # None if refuted, or if the budget ran out


class Solver:
    def __init__(self, deadline: Deadline) -> None:
        self._deadline = deadline
        self._context = z3.Context()
        self._spent = 0
        self.work = 0.0

    def solve(self, query: Query, budget: int) -> Answer:
        """`budget` is in z3's own count of work, which repeats from run to run."""
        self._deadline.check()
        results: list[Answer | Exception] = []

        def run() -> None:
            try:
                results.append(self._answer(query, budget))
            except Exception as error:  # raised again by the caller
                results.append(error.with_traceback(None))

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        try:
            while thread.join(POLL_SECONDS) or thread.is_alive():  # type: ignore[func-returns-value]
                self._deadline.check()
        finally:
            if thread.is_alive():
                self._context.interrupt()
                thread.join(POLL_SECONDS)
        if isinstance(results[0], Exception):
            raise results[0]
        return results[0]

    def _answer(self, query: Query, budget: int) -> Answer:
        """Every z3 object but the context lives and dies here, as a context serves one thread at a time."""
        solver = (z3.SimpleSolver if query.is_linear else z3.Solver)(ctx=self._context)
        solver.set("rlimit", budget, "ctrl_c", False)
        solver.from_string(query.text)
        self._deadline.check()
        verdict = solver.check()
        spent = solver.statistics().get_key_value("rlimit count")
        self.work += CALL_COST + len(query.text) / 20 + RESOURCE_COST * min(abs(spent - self._spent), budget)
        self._spent = spent
        if verdict != z3.sat:
            return Answer(verdict == z3.unsat, None)
        model = solver.model()
        return Answer(
            False, [_fraction(model.eval(z3.Real(name, self._context), True)) for name in query.inputs]
        )


def _fraction(value: z3.ArithRef) -> Fraction:
    if z3.is_algebraic_value(value):
        value = value.approx(IRRATIONAL_DIGITS)
    return Fraction(*(int(Decimal(part)) for part in value.as_string().split("/")))
