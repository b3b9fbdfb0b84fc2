"""A formula of two inputs that lie in one tensor."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from myops._layers.shared import activate, checked_activation, operator_of, with_inputs
from myops._module import Activation
from myops._torch.modes import must_be_called


def packed(
    op: Callable[..., Tensor], dim: int = -1, interleaved: bool = False, gate_first: bool = True
) -> Callable[..., Tensor]:
    """Returns a function of one tensor that holds both of `op`'s inputs, and of its parameters.

    The inputs are the two halves along `dim`, or its even and odd elements if `interleaved`.
    Without `gate_first`, `op`'s first input is the second of those.
    """
    operator = operator_of(op, "packed")
    if operator.inputs != 2:
        raise ValueError(
            f"myops.packed takes an operator of two inputs, "
            f"but {operator.qualified} has {operator.inputs}"
        )

    def call(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        tensors, numbers = operator.listed((input, input, *args), kwargs)
        result: Tensor = torch.ops.myops.packed.default(
            operator.qualified, tensors[1:], numbers[1:], dim, interleaved, gate_first
        )
        return result

    return call


def one_half(input: Tensor, dim: int) -> Tensor:
    """Something with the shape of each input. The operator itself refuses a wrong `dim`."""
    return (
        input.detach().narrow(dim, 0, input.size(dim) // 2)
        if input.dim() > max(dim, -1 - dim)
        else input
    )


torch.fx.wrap("one_half")


class Packed(torch.nn.Module):
    """An activation of two inputs, on one tensor that holds both. See `myops.packed`."""

    def __init__(
        self,
        activation: Activation,
        dim: int = -1,
        interleaved: bool = False,
        gate_first: bool = True,
    ) -> None:
        super().__init__()
        self.activation = checked_activation(activation, "Packed")
        self.dim, self.interleaved, self.gate_first = dim, interleaved, gate_first

    def forward(self, input: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only this form)
            if must_be_called(self.activation):
                return activate(self.activation, *self._inputs_in(input))
        call = self.activation._layer_call(one_half(input, self.dim))
        op, tensors, numbers = with_inputs(call, input, None)
        result: Tensor = torch.ops.myops.packed(
            op, tensors, numbers, self.dim, self.interleaved, self.gate_first
        )
        return result

    def _inputs_in(self, both: Tensor) -> tuple[Tensor, ...]:
        dim = self.dim % both.dim()
        parts = both.unflatten(dim, (-1, 2) if self.interleaved else (2, -1)).unbind(
            dim + self.interleaved
        )
        return parts if self.gate_first else parts[::-1]

    def extra_repr(self) -> str:
        return f"dim={self.dim}, interleaved={self.interleaved}, gate_first={self.gate_first}"
