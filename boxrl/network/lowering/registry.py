"""Which rule reads each ONNX operator."""

from boxrl.errors import Unsupported
from boxrl.network.lowering import (
    activations,
    arithmetic,
    classical,
    constants,
    layout,
    matrices,
    normalisation,
    quantisation,
    reductions,
    resizing,
    spatial,
)
from boxrl.network.lowering.call import Call, Rule, Rules

OLDEST_OPSET = 7
NEWEST_OPSET = 29  # a later one may change what an operator means

OPERATORS: Rules = {
    **activations.RULES,
    **arithmetic.RULES,
    **constants.RULES,
    **layout.RULES,
    **matrices.RULES,
    **normalisation.RULES,
    **quantisation.RULES,
    **reductions.RULES,
    **resizing.RULES,
    **spatial.RULES,
}
DOMAINS: dict[str, Rules] = {"": OPERATORS, "ai.onnx": OPERATORS, "ai.onnx.ml": classical.RULES}


def rule_for(call: Call) -> Rule:
    name, domain = call.proto.op_type, call.proto.domain
    rules = DOMAINS.get(domain, {})
    if rules is OPERATORS and not OLDEST_OPSET <= call.opset <= NEWEST_OPSET:
        raise Unsupported(f"opset {call.opset} is outside the supported {OLDEST_OPSET} to {NEWEST_OPSET}")
    if name in rules:
        return rules[name]
    if rules is OPERATORS and name in constants.FOLDED and all(operand.fixed for operand in call.operands):
        return constants.fold_exactly
    raise Unsupported(f"this operator{domain and f' of {domain}'} is not supported")
