"""A linear layer that computes its input's activation again, in place of keeping it."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from myops._layers.shared import (
    LinearState,
    activate,
    checked_activation,
    layer_function,
    with_inputs,
)
from myops._module import Activation, Device, fill
from myops._torch.modes import must_be_called


def activated_linear(
    op: Callable[..., Tensor], weight: Tensor, bias: Tensor | None = None, feature_dims: int = 1
) -> Callable[..., Tensor]:
    """Returns a function of `op`'s arguments that never keeps the activation. It gives

    F.linear(op(...).flatten(-feature_dims), weight, bias)
    """
    return layer_function("activated_linear", op, weight, bias, feature_dims)


class ActivatedLinear(LinearState):
    """`activation`, and then a linear layer. It keeps only its input for the backward pass."""

    def __init__(
        self,
        activation: Activation,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__((out_features, in_features), bias, device, dtype)
        self.activation = checked_activation(activation, "ActivatedLinear")
        if device is not None or dtype is not None:
            self.activation.to(device, dtype)
        self.in_features, self.out_features = in_features, out_features
        self.reset_parameters()

    def forward(self, input: Tensor, other: Tensor | None = None) -> Tensor:
        """`other` is the activation's second input, if it has one."""
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only this form)
            if must_be_called(self.activation):
                return F.linear(activate(self.activation, input, other), self.weight, self.bias)
        op, tensors, numbers = with_inputs(self.activation._layer_call(input), input, other)
        result: Tensor = torch.ops.myops.activated_linear(
            op, tensors, numbers, self.weight, self.bias
        )
        return result

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}"


def with_basis_axis(input: Tensor, in_features: int) -> Tensor:
    if input.dim() == 0 or input.size(-1) != in_features:
        raise ValueError(
            f"RBFLinear: expected in_features={in_features}, "
            f"but the input has the shape {list(input.shape)}"
        )
    return input.unsqueeze(-1)


torch.fx.wrap("with_basis_axis")


class RBFLinear(LinearState):
    """A linear layer on `num_centers` Gaussians of each input feature, which are never stored.

    The centres are spread evenly from `low` to `high`. `width` is each Gaussian's sigma, and
    defaults to their spacing. `weight` has the shape [out_features, in_features * num_centers].
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        num_centers: int = 8,
        low: float = -2.0,
        high: float = 2.0,
        *,
        width: float | None = None,
        learnable: bool = False,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        if num_centers < (2 if width is None else 1):
            raise ValueError(
                f"RBFLinear: num_centers must be at least 2, or 1 with a width, "
                f"but got {num_centers}"
            )
        width = (high - low) / (num_centers - 1) if width is None else width
        if not (math.isfinite(high - low) and 0 < width < math.inf):
            raise ValueError(
                "RBFLinear: low and high must be finite, and the width positive, "
                f"but got low={low}, high={high} and width={width}"
            )
        super().__init__((out_features, in_features * num_centers), bias, device, dtype)
        self.in_features, self.out_features = in_features, out_features
        self.num_centers, self.low, self.high = num_centers, float(low), float(high)
        self.learnable, self._initial_width = learnable, float(width)
        if learnable:
            self.centers: Any = torch.nn.Parameter(self.weight.new_empty(num_centers))
            self.width: Any = torch.nn.Parameter(self.weight.new_empty(1))
        else:
            self.width = self._initial_width
        self.reset_parameters()

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "width" and isinstance(value, Real):  # forward tells a number by this type.
            value = float(value)
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        if name == "centers" and not self.learnable:
            return self._grid()
        return super().__getattr__(name)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.learnable:
            fill(self.centers, self._grid())
            torch.nn.init.constant_(self.width, self._initial_width)

    def forward(self, input: Tensor) -> Tensor:
        tensors: list[Tensor | None] = [with_basis_axis(input, self.in_features)]
        if isinstance(self.width, float):
            tensors.append(self._grid())
            tensors.append(None)
            numbers = [0.0, 0.0, self.width]
        else:
            tensors.append(self.centers)
            tensors.append(self.width)
            numbers = [0.0, 0.0, 0.0]
        result: Tensor = torch.ops.myops.activated_linear(
            "myops::gaussian", tensors, numbers, self.weight, self.bias, 2
        )
        return result

    def _grid(self) -> Tensor:
        """Fixed centres are no buffer, so they need no loading and are never rounded to 16 bits."""
        dtype = torch.promote_types(self.weight.dtype, torch.float32)
        return torch.linspace(
            self.low, self.high, self.num_centers, dtype=dtype, device=self.weight.device
        )

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"num_centers={self.num_centers}, low={self.low}, high={self.high}, "
            f"width={self._initial_width}, learnable={self.learnable}, bias={self.bias is not None}"
        )
