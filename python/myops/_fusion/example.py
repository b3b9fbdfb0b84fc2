"""Small stand-ins for the tensors and numbers that a piece of a model is given."""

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
        # From the outermost axis in memory to the innermost.
        order = sorted(range(len(self.strides)), key=lambda axis: -self.strides[axis])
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
