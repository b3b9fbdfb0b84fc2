"""Small stand-ins for the tensors and numbers that a piece of a model is given."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch


class Example(NamedTuple):
    """An "input" has the result's shape. An "operand" is broadcast to it."""

    role: Literal["input", "operand", "number"]
    dtype: torch.dtype = torch.float32
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()  # Of the real tensor. Only their order and their zeros matter.
    requires_grad: bool = False

    def draw(self, generator: torch.Generator) -> Any:
        order = _axis_order(self.strides)
        stored = [self.shape[axis] if self.strides[axis] else 1 for axis in order]
        values = torch.randn(stored, generator=generator, dtype=torch.float64)
        if self.dtype == torch.bool:
            values = values > 0
        elif not self.dtype.is_floating_point:
            values = values * 0  # It may be an index.
        elif self.role != "input":
            values = values.sigmoid() + 0.25
        values = values.to(self.dtype).permute([order.index(axis) for axis in range(len(order))])
        values = values.expand(self.shape).detach()
        values.requires_grad_(self.requires_grad)
        return values.clone() if self.role == "input" else values  # A leaf cannot be written.


def _axis_order(strides: Sequence[int]) -> tuple[int, ...]:
    """From the outermost axis in memory to the innermost."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -strides[axis]))


def example_of(
    shape: Sequence[int], strides: Sequence[int], full: Sequence[int], **facts: Any
) -> Example:
    """`full` is the shape of the results."""
    is_expanded = any(size > 1 and not step for size, step in zip(shape, strides, strict=True))
    role: Any = "input" if tuple(shape) == tuple(full) and not is_expanded else "operand"
    return Example(role, shape=tuple(shape), strides=tuple(strides), **facts)
