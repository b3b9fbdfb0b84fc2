"""PyTorch's reductions as steps of a graph. Each rule has the name of its ATen operator."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from myops._tracing import rules
from myops._tracing.errors import refusal
from myops._tracing.graph import Node
from myops._tracing.rows import Axes


@dataclass
class Row:
    """The axes of one call. With none, its operand has a single element along them."""

    axes: Axes
    counted: Callable[[], Node]  # Makes a step that has the operand's shape.

    def _step(self, operation: str, *operands: Node) -> Node:
        return operands[0].graph.step(operation, operands, self.axes) if self.axes else operands[0]

    def mean(self, x: Node) -> Node:
        return self._step("mean", x)

    def sum(self, x: Node) -> Node:
        return self._step("sum", x, self.counted())

    def largest(self, x: Node) -> Node:
        return self._step("amax", x)

    def amax(self, x: Node) -> Node:
        """Eager refuses an empty row here, though not inside a softmax."""
        return self.largest(self._step("nonempty", x))

    def length(self) -> Node:
        return self._step("length", self.counted()) if self.axes else self.counted().graph.node(1.0)


def _amin(row: Row, x: Node) -> Node:
    return -row.amax(-x)


def _first_largest(row: Row, x: Node) -> list[Node]:
    """Its value and its index. Only that element gets the gradient."""
    if not row.axes:
        return [x, x.graph.node(0.0)]
    if row.axes.bit_count() > 1:
        raise refusal("max and min take one of the inputs' axes at a time", "Use amax or amin")
    index, fixed = x.graph.step("index", number=row.axes), x.detach()
    wins = fixed.eq(row.amax(fixed)) | ~fixed.eq(fixed)
    first = -row.largest(wins.where(-index, -math.inf))
    return [x.graph.step("sum", (index.eq(first).where(x, 0.0), index), row.axes), first]


def _max(row: Row, x: Node, dim: int | None = None) -> list[Node]:
    return [row.amax(x)] if dim is None else _first_largest(row, x)


def _min(row: Row, x: Node, dim: int | None = None) -> list[Node]:
    value, *index = _max(row, -x, dim)
    return [-value, *index]


def _var_mean(row: Row, x: Node, correction: Node | None) -> list[Node]:
    mean = row.mean(x)
    squares = (x - mean) * (x - mean)
    if correction is not None and correction.constant == 0:
        return [row.mean(squares), mean]
    freedom = row.length() - (1.0 if correction is None else correction)
    return [row.sum(squares) / (freedom > 0).where(freedom, 0.0), mean]


def _power_flat_at_zero(x: Node, power: float) -> Node:
    """Eager takes the slope at 0 to be 0. The inner choice is for the decomposition's gradient."""
    is_zero = x.eq(0.0)
    return is_zero.where(0.0, rules.RULES["pow"](is_zero.where(1.0, x), x.graph.node(power)))


def _std_mean(row: Row, x: Node, correction: Node | None) -> list[Node]:
    variance, mean = _var_mean(row, x, correction)
    return [_power_flat_at_zero(variance, 0.5), mean]


def _vector_norm(row: Row, x: Node, ord: Node) -> Node:
    order = ord.constant
    if order is None:
        raise refusal("a norm's order cannot be a parameter", "Write the number")
    if math.isinf(order):
        return row.amax(abs(x)) if order > 0 else _amin(row, abs(x))
    if order in (0, 1):
        return row.sum(abs(x) if order else (~x.eq(0.0)).as_number())
    base = x if order % 2 == 0 else abs(x)
    total = row.sum(
        _power_flat_at_zero(base, order) if 0 < order < 2 else rules.RULES["pow"](base, ord)
    )
    return (
        _power_flat_at_zero(total, 1 / order)
        if order > 0
        else total.graph.add("pow", total, 1 / order)
    )


def _logsumexp(row: Row, x: Node) -> Node:
    largest = row.largest(x.detach())
    shift = abs(largest).eq(math.inf).where(0.0, largest)
    return row.sum((x - shift).apply("exp")).apply("log") + shift


def _softmax(row: Row, x: Node) -> Node:
    powers = (x - row.largest(x.detach())).apply("exp")
    return powers * (1.0 / row.sum(powers))


def _log_softmax(row: Row, x: Node) -> Node:
    shifted = x - row.largest(x.detach())
    return shifted - row.sum(shifted.apply("exp")).apply("log")


# Each takes a Row, its operand, and those of the operator's arguments that it names.
RULES: dict[str, Callable[..., Node | list[Node]]] = {
    "sum": lambda row, x: row.sum(x),
    "mean": lambda row, x: row.mean(x),
    "amax": lambda row, x: row.amax(x),
    "amin": _amin,
    "aminmax": lambda row, x: [_amin(row, x), row.amax(x)],
    "max": _max,
    "min": _min,
    "var": lambda row, x, correction: _var_mean(row, x, correction)[0],
    "std": lambda row, x, correction: _std_mean(row, x, correction)[0],
    "var_mean": _var_mean,
    "std_mean": _std_mean,
    "linalg_vector_norm": _vector_norm,
    "logsumexp": _logsumexp,
    "_softmax": _softmax,
    "_log_softmax": _log_softmax,
}
KEEP_SHAPE = ("_softmax", "_log_softmax")


def _normalized(op: Any, x: Tensor, shape: Sequence[int] | int, *parameters: Any) -> Tensor:
    count = 1 if isinstance(shape, int) else len(shape)
    if count == 0:
        raise refusal("a norm's shape cannot come from a parameter", "Write x.shape[-1:]")
    *neutral, eps = parameters
    tensor, number = (eps, 0) if isinstance(eps, Tensor) else (None, eps)
    rows: Tensor = op.mixed(x.flatten(-count), *[None] * len(neutral), tensor, *neutral, number)
    return rows.reshape(x.shape)


def rms_norm(input: Tensor, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Tensor:
    if eps is None:
        eps = torch.finfo(torch.promote_types(input.dtype, torch.float32)).eps
    result = _normalized(torch.ops.myops.rms_norm, input, normalized_shape, 1, eps)
    return _in_type_of(input, result if weight is None else result * weight)


def layer_norm(
    input: Tensor,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: Any = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    result = _normalized(torch.ops.myops.layer_norm, input, normalized_shape, 1, 0, eps)
    result = result if weight is None else result * weight
    return _in_type_of(input, result if bias is None else result + bias)


def _in_type_of(input: Tensor, result: Tensor) -> Tensor:
    """A wider weight does not widen a norm."""
    return result if result.dtype == input.dtype else result.to(input.dtype)


# PyTorch's own would refuse a parameter's sample, which has no axes.
NORMS: dict[Any, Callable[..., Tensor]] = {
    **dict.fromkeys([F.rms_norm, torch.rms_norm], rms_norm),
    **dict.fromkeys([F.layer_norm, torch.layer_norm], layer_norm),
}
