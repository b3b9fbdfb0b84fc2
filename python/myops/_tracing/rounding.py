"""Where a formula of 16 bits rounds as eager does.

A formula is computed in float32 and rounded once. That would move the jump of a comparison, a floor
or a remainder, so those read eager's bits. The tracer marks each place where eager rounds, and
`finish` keeps the marks that lead to such an operand.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from myops._tracing.graph import Node

TYPES = (torch.float16, torch.bfloat16)
# The number of a mark that takes its type from the tensor that it meets, which `finish` finds.
AS_NEIGHBOUR = 1

_COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne", "heaviside", "hardshrink"}
_REMAINDERS = {"fmod", "remainder"}
_DISCONTINUOUS = {
    *(*_COMPARISONS, *_REMAINDERS, "threshold", "floor_divide", "floor", "ceil", "round", "trunc"),
    *("frac", "sign", "sgn", "signbit", "isinf", "isposinf", "isneginf", "isnan", "nan_to_num"),
    *("logical_and", "logical_or", "logical_xor", "logical_not", "copysign"),
}
# The others, such as mul, keep a number in float32. These are the CPU's habits.
_ROUND_NUMBERS = {*_COMPARISONS, *_REMAINDERS, "add", "sub", "rsub", "pow"}


def is_discontinuous(name: str, given: dict[str, object]) -> bool:
    return name in _DISCONTINUOUS or given.get("rounding_mode") is not None


def as_read(node: Node, value: object, name: str, read: Sequence[Tensor]) -> Node:
    """The node of a tensor or a number, as that operator reads it beside those tensors."""
    if node.is_condition:
        return node
    is_narrow = isinstance(value, Tensor) and value.dtype in TYPES and node.operation != "argument"
    if isinstance(value, Tensor) and value.dim() > 0:
        return node.graph.step("narrow", (node, node), AS_NEIGHBOUR) if is_narrow else node
    if is_narrow:  # A constant of that type, or a step on parameters alone.
        is_constant = node.constant is not None
        node = node.apply("cast") if is_constant else node.graph.step("narrow", (node, node))
    types = {t.dtype for t in read if t.dim() > 0 and t.is_floating_point()}
    rounds = name in _ROUND_NUMBERS and len(types) == 1 and types <= set(TYPES)
    return node.graph.step("narrow", (node, node), AS_NEIGHBOUR) if rounds else node


def is_representable(node: Node) -> bool:
    """Whether it is known to fit both types."""
    if node.operation == "where":
        return all(n.operation == "constant" and is_representable(n) for n in node.operands[:2])
    if node.operation != "constant":
        return node.operation == "cast"
    number = torch.tensor(node.number, dtype=torch.float64, device="cpu")
    return all(number.to(dtype).item() == node.number for dtype in TYPES)
