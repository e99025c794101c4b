"""Putting one piece of a property to a verifier, in files that it can read."""

import os
from contextlib import suppress
from functools import cache, lru_cache

import numpy as np

from boxrl.deadline import Deadline
from boxrl.errors import Unsupported
from boxrl.interop.networks import OnnxNetworks
from boxrl.interop.polytopes import Piece, Row
from boxrl.interop.verifiers import Answer, Verifier
from boxrl.interop.vnnlib import Query
from boxrl.interop.wrapping import Wrapping, Written, plain_form
from boxrl.network.model import Model
from boxrl.network.saved import Saved
from boxrl.network.simplest import operator_counts
from boxrl.problem import Problem
from boxrl.saving import write_file
from boxrl.spec.formula import Variable

# Marabou misreads some broadcasts, stacks of matrices and pools without a word, but not these.
_SURELY_READ = frozenset({"Gemm", "Relu", "Flatten", "Reshape"})
_KNOWN_POINT_TOLERANCE = 1e-3  # of the largest output


class Asker:
    def __init__(self, problem: Problem, verifier: Verifier, folder: str, deadline: Deadline) -> None:
        self._model, self._verifier, self._folder, self._deadline = problem.model, verifier, folder, deadline
        self._onnx = lru_cache(1)(OnnxNetworks(problem, deadline).write)
        self._read_rightly: set[Wrapping] = set()
        self._query = cache(lambda *shapes: Query(shapes[0], shapes[1], verifier.vnnlib_version))

    def ask(self, piece: Piece) -> Answer:
        """A witness names the model's own inputs, as no prefix is added."""
        wrapping, stated = plain_form(piece)
        answer = self._ask("model.onnx", self._onnx(wrapping), stated)
        if answer.word == "unsat" and self._verifier.is_marabou:
            answer = self._confirmed(wrapping, stated)
        if answer.word == "error" and self._verifier.is_marabou:
            # Marabou reads few ONNX operators, and no float64. Many more networks fit in a .nnet file.
            from boxrl.interop.neuron_files import NeuronFiles

            with suppress(Unsupported):
                return self._ask("model.nnet", NeuronFiles(self._model).nnet(wrapping, stated), stated)
        return answer

    def _confirmed(self, wrapping: Wrapping, piece: Piece) -> Answer:
        """`unsat`, unless the verifier also denies what the model really gives at a point of the box."""
        if wrapping not in self._read_rightly:
            network = self._onnx(wrapping)
            saved = Saved("the simplified model", network.data)
            if not operator_counts(saved.parse()).keys() <= _SURELY_READ:
                word = self._ask("model.onnx", network, _known_point(Model(saved), piece)).word
                if word == "unsat":
                    return Answer("error", "it misreads the model, and denies its outputs at a known point")
                if word == "timeout":
                    return Answer(word)
            self._read_rightly.add(wrapping)
        return Answer("unsat")

    def _ask(self, name: str, network: Written, piece: Piece) -> Answer:
        model, query = os.path.join(self._folder, name), os.path.join(self._folder, "query.vnnlib")
        write_file(model, network.data)
        write_file(query, self._query(*network[1:]).of_piece(piece))
        self._deadline.check()
        return self._verifier.ask(self._folder, model, query, self._deadline)


def _known_point(model: Model, piece: Piece) -> Piece:
    """A question whose answer is `sat`: one input, and a narrow range around each of its outputs."""
    shares = np.random.default_rng(0).random(len(piece.lower))
    x = (1 - shares) * piece.lower + shares * piece.upper
    y = model.replay(x)
    known = np.flatnonzero(np.isfinite(y)).tolist()
    room = _KNOWN_POINT_TOLERANCE * max(float(np.abs(y[known]).max(initial=0)), 0.01)
    rows = (
        Row(((Variable(True, j), sign),), sign * float(y[j]) + room) for j in known for sign in (1.0, -1.0)
    )
    return Piece(x, x, (tuple(rows),), (x, x))
