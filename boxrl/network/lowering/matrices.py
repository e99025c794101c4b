"""Products of matrices."""

import math
from collections.abc import Sequence

import numpy as np

from boxrl.errors import Unsupported
from boxrl.network.lowering.algebra import add, multiply
from boxrl.network.lowering.call import Call, Rules
from boxrl.network.lowering.tensor import Tensor, apply, broadcast, reshape, stored, transpose
from boxrl.network.ops.affine import Dense
from boxrl.network.ops.layout import Sum
from boxrl.network.ops.products import MatMul


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """As in NumPy."""
    if not a.is_float:
        raise Unsupported("products of integer matrices are not supported")
    left = reshape(a, (1, -1)) if a.rank == 1 and not (b.fixed and b.rank == 2) else a
    right = reshape(b, (-1, 1)) if b.rank == 1 else b
    stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    if right.fixed and math.prod(right.shape[:-2]) == 1:
        product = apply(Dense(right.array.reshape(right.shape[-2:]), right.uncertainty), left)
    elif left.fixed and math.prod(left.shape[:-2]) == 1:
        product = _swap(apply(Dense(left.array.reshape(left.shape[-2:]).T, left.uncertainty), _swap(right)))
    else:
        product = apply(MatMul(), *(broadcast(side, stack + side.shape[-2:]) for side in (left, right)))
    return reshape(product, stack + a.shape[-2:-1] + (b.shape[-1:] if b.rank > 1 else ()))


def _swap(matrices: Tensor) -> Tensor:
    return transpose(matrices, [*range(matrices.rank - 2), -1, -2])


def _gemm(call: Call) -> Tensor:
    a, b = (_swap(call[i]) if call.get(flag, 0) else call[i] for i, flag in enumerate(("transA", "transB")))
    alpha, beta, bias = call.get("alpha", 1.0), call.get("beta", 1.0), call.optional(2)
    product = _scaled(matmul(a, b), alpha)
    return product if bias is None or not beta else add(product, _scaled(bias, beta))


def _scaled(tensor: Tensor, factor: float) -> Tensor:
    return tensor if factor == 1 else multiply(tensor, stored(factor, tensor.dtype))


def _einsum(call: Call) -> Tensor:
    if len(call.operands) > 2 or not call[0].is_float:
        raise Unsupported("only one or two operands of floats are supported")
    terms, wanted = _subscripts(call.get("equation"), [operand.rank for operand in call.operands])
    if len(terms) == 1:
        return _arranged(call[0], terms[0], wanted)
    (a, b), (left, right) = call.operands, terms
    stack = [letter for letter in wanted if letter in left and letter in right]
    rows = [letter for letter in wanted if letter not in right]
    columns = [letter for letter in wanted if letter not in left]
    inner = [letter for letter in left if letter in right and letter not in wanted]
    a, b = _arranged(a, left, stack + rows + inner), _arranged(b, right, stack + inner + columns)
    depth = len(stack)
    heights, widths = a.shape[depth : depth + len(rows)], b.shape[depth + len(inner) :]
    if a.shape[depth + len(rows) :] != b.shape[depth : depth + len(inner)]:
        raise Unsupported("a summed axis is broadcast")
    product = matmul(
        reshape(a, (*a.shape[:depth], math.prod(heights), -1)),
        reshape(b, (*b.shape[:depth], -1, math.prod(widths))),
    )
    return _arranged(
        reshape(product, product.shape[:depth] + heights + widths), stack + rows + columns, wanted
    )


def _subscripts(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The names of each operand's axes, and of the result's. An ellipsis becomes numbers, from the right."""
    sources, arrow, target = equation.replace(" ", "").partition("->")
    written = sources.split(",")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(written, ranks, strict=True)]
    if not arrow:
        target = "..." + "".join(sorted(c for c in sources if c.isalpha() and sources.count(c) == 1))

    def names(term: str, count: int) -> list[str]:
        head, ellipsis, tail = term.partition("...")
        return [*head, *map(str, range(count if ellipsis else 0, 0, -1)), *tail]

    terms = list(map(names, written, hidden, strict=False))
    if any(len(set(term)) < len(term) for term in terms):
        raise Unsupported("diagonals are not supported")
    return terms, names(target, max(hidden))


def _arranged(tensor: Tensor, axes: list[str], wanted: list[str]) -> Tensor:
    """The tensor with the `wanted` axes in that order, summed over the others."""
    dropped = [i for i, name in enumerate(axes) if name not in wanted]
    order = [axes.index(name) for name in wanted]
    total = apply(Sum(dropped), tensor) if dropped else tensor
    return reshape(transpose(total, order + dropped), [tensor.shape[i] for i in order])


RULES: Rules = {"Einsum": _einsum, "Gemm": _gemm, "MatMul": lambda call: matmul(call[0], call[1])}
