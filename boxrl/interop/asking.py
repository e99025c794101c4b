"""Putting one piece of a property to a verifier, in files that it can read."""

import os
from functools import cache, cached_property, lru_cache
from typing import TYPE_CHECKING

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

if TYPE_CHECKING:
    from boxrl.interop.neuron_files import NeuronFiles

# Marabou wrongly answers unsat on some broadcasts, stacked products, pools and LeakyRelus.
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
        network = self._onnx(wrapping)
        if not self._verifier.is_marabou:
            return self._ask("model.onnx", network, stated)
        saved = Saved("the simplified model", network.data)
        if operator_counts(saved.parse()).keys() <= _SURELY_READ:
            answer = self._ask("model.onnx", network, stated)
            # It reads no float64 from ONNX.
            return (answer.word == "error" and self._ask_as_nnet(wrapping, stated)) or answer
        if plainer := self._ask_as_nnet(wrapping, stated):
            return plainer
        answer = self._ask("model.onnx", network, stated)
        if answer.word == "unsat" and wrapping not in self._read_rightly:
            word = self._ask("model.onnx", network, _known_point(Model(saved), stated)).word
            if word == "unsat":
                return Answer("error", "it misreads the model, and denies its outputs at a known point")
            if word == "timeout":
                return Answer(word)
            self._read_rightly.add(wrapping)
        return answer

    @cached_property
    def _neuron_files(self) -> NeuronFiles:
        from boxrl.interop.neuron_files import NeuronFiles

        return NeuronFiles(self._model)

    def _ask_as_nnet(self, wrapping: Wrapping, piece: Piece) -> Answer | None:
        try:
            network = self._neuron_files.nnet(wrapping, piece)
        except Unsupported:
            return None
        return self._ask("model.nnet", network, piece)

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
