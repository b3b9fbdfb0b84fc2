"""What the layers need of an operator's function and of its module."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from myops._module import Activation, Device, LayerCall
from myops._operator import Operator


def operator_of(function: Any, layer: str) -> Operator:
    operator: Operator | None = getattr(function, "_myops_operator", None)
    if operator is None:
        raise TypeError(
            f"myops.{layer} takes one of myops's operators, such as myops.gaussian, or a result of "
            f"myops.define, but got {function!r}"
        )
    return operator


def layer_function(layer: str, op: Any, *options: Any) -> Callable[..., Tensor]:
    """A function of `op`'s arguments, which calls the layer's operator."""
    operator, overload = operator_of(op, layer), getattr(torch.ops.myops, layer).default
    return lambda *args, **kwargs: overload(
        operator.qualified, *operator.listed(args, kwargs), *options
    )


def checked_activation(module: Any, layer: str) -> Activation:
    """A layer runs the formula itself, so a subclass's own forward would be ignored."""
    owner = next((cls for cls in type(module).__mro__ if "forward" in vars(cls)), None)
    if not isinstance(module, Activation) or "_layer_call" not in vars(owner):
        raise TypeError(
            f"myops.nn.{layer} takes an activation module of myops.nn, such as "
            f"myops.nn.Gaussian(), or of myops.define, but got {module!r}"
        )
    return module


def with_inputs(call: LayerCall, first: Tensor, second: Tensor | None) -> LayerCall:
    """Completes what a module's `_layer_call` gives."""
    op, tensors, numbers = call
    tensors[0] = first
    if second is not None:
        tensors.insert(1, second)
        numbers.insert(1, 0.0)
    return op, tensors, numbers


def activate(activation: Activation, *inputs: Tensor | None) -> Tensor:
    """For a layer whose activation has a hook. A layer never overwrites its input."""
    first, *others = (x for x in inputs if x is not None)
    result: Tensor = activation(first.clone() if activation.inplace else first, *others)
    return result


class LinearState(torch.nn.Module):
    """A weight and a bias as torch.nn.Linear keeps them."""

    def __init__(
        self, shape: tuple[int, int], bias: bool, device: Device, dtype: torch.dtype | None
    ) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        self.bias = torch.nn.Parameter(self.weight.new_empty(shape[0])) if bias else None

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.weight.size(1) or math.inf)
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                torch.nn.init.uniform_(parameter, -bound, bound)
