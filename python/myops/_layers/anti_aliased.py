"""BigVGAN's layer: a formula applied at twice the sampling rate."""

from collections.abc import Callable

import torch
from torch import Tensor

from myops._layers.shared import activate, checked_activation, layer_function, with_inputs
from myops._module import Activation
from myops._torch.modes import must_be_called


def anti_aliased(
    op: Callable[..., Tensor], up_filter: Tensor | None = None, down_filter: Tensor | None = None
) -> Callable[..., Tensor]:
    """Returns a function of `op`'s arguments, whose inputs are [batch, channels, time].

    It upsamples them by two, applies `op`, low-passes and downsamples. The edges are replicated,
    and each filter defaults to BigVGAN's 12-tap Kaiser-windowed sinc.
    """
    return layer_function("anti_aliased", op, up_filter, down_filter)


class AntiAliased(torch.nn.Module):
    """`activation` at twice the sampling rate. See `myops.anti_aliased`."""

    def __init__(self, activation: Activation) -> None:
        super().__init__()
        self.activation = checked_activation(activation, "AntiAliased")

    def forward(self, input: Tensor, other: Tensor | None = None) -> Tensor:
        """`other` is the activation's second input, if it has one."""
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only this form)
            if must_be_called(self.activation):
                up = torch.ops.myops._upsample
                activated = activate(
                    self.activation, up(input), None if other is None else up(other)
                )
                return torch.ops.myops._downsample(activated)
        op, tensors, numbers = with_inputs(self.activation._layer_call(input), input, other)
        result: Tensor = torch.ops.myops.anti_aliased(op, tensors, numbers)
        return result
