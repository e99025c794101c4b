"""A VNN-LIB 2.0 query as the standard means it: in the arithmetic that it declares."""

from boxrl.binding.models import ModelSources
from boxrl.checking import result_of
from boxrl.errors import BoxRLError, OutOfTime, Unsupported
from boxrl.problem import Problem
from boxrl.request import Request
from boxrl.result import Result, Verdict
from boxrl.schedule import decide
from boxrl.sources import open_property, pose
from boxrl.spec.formula import Property


def verify(networks: ModelSources, query: str, request: Request) -> Result:
    try:
        return _answer(networks, query, request)
    except OutOfTime:
        return Result(Verdict.UNKNOWN, reason="time ran out while reading the files", timed_out=True)
    except Unsupported as error:
        return Result(Verdict.UNKNOWN, reason=str(error))


def _answer(networks: ModelSources, query: str, request: Request) -> Result:
    problem = pose(networks, open_property(query), request.deadline)
    _require_standard(problem.stated.prop, networks)
    options = request.options
    if _is_real(problem.stated.prop):
        options = options._replace(arithmetic="real")
    else:
        stated = problem.stated._replace(prop=problem.stated.prop._replace(semantics="typed"))
        problem = Problem(problem.model, problem.prop._replace(semantics="typed"), stated)
    return result_of(problem, decide(problem, options, request.deadline), explain=False)


def _require_standard(prop: Property, networks: ModelSources) -> None:
    if not prop.networks:
        raise BoxRLError(f"{prop.source}: verify takes VNN-LIB 2.0; for this file, use 'boxrl check'")
    for network in prop.networks:
        if network.equal_to and isinstance(networks, dict) and network.name in networks:
            raise BoxRLError(
                f"{prop.source}: '{network.name}' is equal-to '{network.equal_to}', so it takes no --network"
            )


def _is_real(prop: Property) -> bool:
    tensors = [*prop.tensors(is_output=False), *prop.tensors(is_output=True)]
    kinds = {tensor.element_type.lower() == "real": tensor for tensor in tensors}
    if len(kinds) > 1:
        raise BoxRLError(
            f"{prop.source}: '{kinds[True].name}' is real and '{kinds[False].name}' is "
            f"{kinds[False].element_type}, but a query that uses real must use it throughout"
        )
    return True in kinds
