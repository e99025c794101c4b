"""Putting one piece of a property to a verifier, in files that it can read."""

import os
from contextlib import suppress
from functools import cache, lru_cache

from boxrl.deadline import Deadline
from boxrl.errors import Unsupported
from boxrl.interop.networks import OnnxNetworks
from boxrl.interop.polytopes import Piece
from boxrl.interop.verifiers import Answer, Verifier
from boxrl.interop.vnnlib import Query
from boxrl.interop.wrapping import Written, plain_form
from boxrl.problem import Problem
from boxrl.saving import write_file


class Asker:
    def __init__(self, problem: Problem, verifier: Verifier, folder: str, deadline: Deadline) -> None:
        self._model, self._verifier, self._folder, self._deadline = problem.model, verifier, folder, deadline
        self._onnx = lru_cache(1)(OnnxNetworks(problem, deadline).write)
        self._query = cache(lambda *shapes: Query(shapes[0], shapes[1], verifier.vnnlib_version))

    def ask(self, piece: Piece) -> Answer:
        """A witness names the model's own inputs, as no prefix is added."""
        wrapping, stated = plain_form(piece)
        answer = self._ask("model.onnx", self._onnx(wrapping), stated)
        if answer.word == "error" and self._verifier.is_marabou:
            # Marabou reads few ONNX operators, and no float64. Many more networks fit in a .nnet file.
            from boxrl.interop.neuron_files import NeuronFiles

            with suppress(Unsupported):
                return self._ask("model.nnet", NeuronFiles(self._model).nnet(wrapping, stated), stated)
        return answer

    def _ask(self, name: str, network: Written, piece: Piece) -> Answer:
        model, query = os.path.join(self._folder, name), os.path.join(self._folder, "query.vnnlib")
        write_file(model, network.data)
        write_file(query, self._query(*network[1:]).of_piece(piece))
        self._deadline.check()
        return self._verifier.ask(self._folder, model, query, self._deadline)
