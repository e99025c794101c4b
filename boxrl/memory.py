"""What the cache remembers about a problem: a proof, witnesses, and the extrema over its box."""

from typing import Any

import numpy as np

from boxrl import prove
from boxrl.arrays import Array
from boxrl.cache import Store, digest
from boxrl.deadline import Deadline
from boxrl.errors import OutOfTime, Unsupported
from boxrl.problem import Problem
from boxrl.request import Request
from boxrl.result import Verdict
from boxrl.schedule import Outcome
from boxrl.version import __version__
from boxrl.witness import judge

MAX_WITNESS_NUMBERS = 2**18
MAX_EXTREMA_NUMBERS = 2**14  # writing more as JSON would cost more than a warm start saves


class Memory:
    def __init__(self, problem: Problem, request: Request) -> None:
        self._problem = problem
        self._request = request
        self._store = Store(request.deadline)

    def answer(self, property_text: bytes) -> Outcome | None:
        """An earlier verdict. Stored witnesses only propose points to the gate."""
        if not self._store.exists():
            return None
        options = self._request.options
        found, proof = self._store.fetch(self._answer_keys(property_text))
        points = self._points(found if options.arithmetic == "float" else None)
        witnesses = tuple(witness for x in points if (witness := judge(self._problem, x)))
        if len({witness.x.tobytes() for witness in witnesses}) == len(witnesses) == options.count:
            return _outcome(Verdict.VIOLATED, found)._replace(witnesses=witnesses)
        if options.proof and isinstance(proof, dict) and proof.get("verdict") == Verdict.HOLDS:
            return _outcome(Verdict.HOLDS, proof)._replace(proved_share=1.0)
        return None

    def extrema(self) -> Array | None:
        """Points where earlier runs found this network's extrema over the same box."""
        if not self._store.exists() or not (key := self._box_key()):
            return None
        points = self._points(*self._store.fetch([key]))
        return points if len(points) else None

    def keep(self, property_text: bytes, outcome: Outcome) -> None:
        witness_key, proof_key = self._answer_keys(property_text)
        entry = {"verdict": outcome.verdict, "method": outcome.method, "reason": outcome.reason}
        entries = self._extrema_entries(outcome.extrema)
        if outcome.verdict == Verdict.HOLDS:
            entries[proof_key] = entry
        elif len(outcome.witnesses) == self._request.options.count:
            points = np.array([witness.x for witness in outcome.witnesses])
            if points.size <= MAX_WITNESS_NUMBERS:
                entries[witness_key] = entry | {"points": points.tolist()}
        self._store.save(entries)

    def keep_extrema(self, points: Array) -> None:
        self._store.save(self._extrema_entries(points))

    def _extrema_entries(self, points: Array | None) -> dict[str, Any]:
        most = MAX_EXTREMA_NUMBERS // self._problem.model.input_count
        if points is None or not len(points[:most]) or not (key := self._box_key()):
            return {}
        return {key: {"points": points[:most].tolist()}}

    def _answer_keys(self, property_text: bytes) -> tuple[str, str]:
        from onnxruntime import __version__ as runtime  # a proof covers the rounding of its kernels

        question = digest(__version__, self._problem.model.digest, property_text, self._problem.fingerprint())
        choices = self._request.options._replace(timeout=0.0, jobs=1)
        proof = digest("proof", question, prove.VERSION, runtime, choices.arithmetic)
        return digest("witnesses", question, *choices), proof

    def _box_key(self) -> str | None:
        try:
            # An undecided run ends at its deadline, and its extrema are the ones most worth keeping.
            cases = next(self._problem.cases(Deadline(self._request.deadline.remaining + 0.05)), None)
        except OutOfTime, Unsupported:
            return None
        if cases is None:
            return None
        box = cases.lower.tobytes(), cases.upper.tobytes()
        return digest("extrema", __version__, self._problem.model.digest, *box)

    def _points(self, entry: Any) -> Array:
        width = self._problem.model.input_count
        try:
            points = np.array(entry["points"], np.float64).reshape(-1, width)
        except TypeError, KeyError, ValueError, OverflowError:
            return np.empty((0, width))
        return points[np.isfinite(points).all(axis=1)]


def _outcome(verdict: Verdict, entry: dict[str, Any]) -> Outcome:
    return Outcome(verdict, str(entry.get("method", "")), str(entry.get("reason", "")))
