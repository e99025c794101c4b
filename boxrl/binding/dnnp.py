"""A DNNP property, from a file or from Python, with its models and parameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from boxrl.binding.models import ModelSources, by_name, open_model
from boxrl.binding.sharing import share
from boxrl.deadline import Deadline
from boxrl.network.model import Model
from boxrl.problem import Problem
from boxrl.spec.dnnp.evaluation import Evaluation, call_freely
from boxrl.spec.dnnp.expression import Expression
from boxrl.spec.dnnp.formulas import FormulaBuilder
from boxrl.spec.dnnp.symbolic import FIRST_OUTPUT
from boxrl.spec.formula import Property


def bind_dnnp(
    sources: ModelSources,
    content: bytes | Expression,
    source: str,
    parameters: Mapping[str, Any],
    allow_python: bool,
    deadline: Deadline,
) -> Problem:
    names: list[str] = []

    def model_named(name: str) -> Model:
        names.append(name)
        # As in DNNV, a model that the property turns out not to use does no harm.
        unused = list(sources) if isinstance(sources, Mapping) else []
        return open_model(by_name(sources, names, source, unused)[name])

    with np.errstate(all="ignore"):
        if isinstance(content, Expression):
            return _problem(Evaluation(source, model_named, parameters, deadline), content, 0)
        from boxrl.spec.dnnp.guard import Guard
        from boxrl.spec.dnnp.interpreter import Interpreter
        from boxrl.spec.dnnp.syntax import parse, require_allowed

        statements, guard = parse(content, source), None if allow_python else Guard()
        if guard:
            require_allowed(statements, source)
        evaluation = Evaluation(
            source, model_named, parameters, deadline, guard.call if guard else call_freely
        )
        return _problem(
            evaluation, Interpreter(evaluation, source, guard).run(statements), statements[-1].lineno
        )


def _problem(evaluation: Evaluation, prop: Any, line: int) -> Problem:
    builder = FormulaBuilder(evaluation.deadline)
    with evaluation.blaming(line):
        formula = builder.formula(evaluation.violation(prop, line), True)
    inputs, outputs = evaluation.inputs, evaluation.outputs
    input_count, output_count = (sum(port.size for port in ports) for ports in (inputs, outputs))
    runs = [
        run._replace(
            picks=np.where(run.picks < FIRST_OUTPUT, run.picks, run.picks - FIRST_OUTPUT + input_count)
        )
        for run in evaluation.applications
    ]
    model = runs[0].model
    is_plain = len(runs) == 1 and np.array_equal(runs[0].picks, np.arange(input_count))
    if is_plain and [port.size for port in inputs] == [port.size for port in model.inputs]:
        inputs, outputs = list(model.inputs), list(model.outputs)
    stated = Property(formula, input_count, output_count, evaluation.source)
    problem = share(stated, inputs, runs, outputs, evaluation.deadline)
    problem.fingerprint = lambda: builder.fingerprint(formula)
    return problem
