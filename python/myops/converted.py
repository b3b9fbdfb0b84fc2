"""What `myops.convert` turns other libraries' activations into, where they store parameters.

These classes are not constructed: a converted module keeps its own state and changes its class.
"""

from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor

from myops import functional
from myops._torch import modes


def along_axis_1(parameter: Tensor, x: Tensor) -> Tensor:
    """Views a [1, C, 1] parameter to suit an input of any rank."""
    return parameter if x.dim() == 3 else parameter.view([1, -1] + [1] * (x.dim() - 2))


torch.fx.wrap("along_axis_1")


class DacSnake(torch.nn.Module):
    alpha: Tensor

    def forward(self, hidden_states: Tensor) -> Tensor:
        return functional.snake(hidden_states, along_axis_1(self.alpha, hidden_states))


class OobleckSnake(torch.nn.Module):
    alpha: Tensor
    beta: Tensor
    logscale: bool

    def forward(self, hidden_states: Tensor) -> Tensor:
        alpha = along_axis_1(self.alpha.exp() if self.logscale else self.alpha, hidden_states)
        beta = along_axis_1(self.beta.exp() if self.logscale else self.beta, hidden_states)
        return functional.snake(hidden_states, alpha, beta)


class QwenSnakeBeta(torch.nn.Module):
    alpha: Tensor
    beta: Tensor

    def forward(self, hidden_states: Tensor) -> Tensor:
        alpha, beta = self.alpha.exp().view(1, -1, 1), self.beta.exp().view(1, -1, 1)
        return functional.snake(hidden_states, alpha, beta)


class AntiAliasedSnake(torch.nn.Module):
    """BigVGAN's Activation1d. Its three children stay, and hold its parameters and filters."""

    logscale: bool
    if TYPE_CHECKING:  # TorchScript must infer these.
        act: Any
        upsample: Any
        downsample: Any

    def forward(self, hidden_states: Tensor) -> Tensor:
        if not torch.jit.is_scripting() and self._has_hooked_children():
            result: Tensor = self.downsample(self.act(self.upsample(hidden_states)))
            return result
        alpha = self.act.alpha.view(-1, 1)
        beta = self.act.beta.view(-1, 1) if hasattr(self.act, "beta") else alpha
        if self.logscale:
            alpha, beta = alpha.exp(), beta.exp()
        if hasattr(self.downsample, "lowpass"):
            down_filter = self.downsample.lowpass.filter
        else:
            down_filter = self.downsample.filter
        arguments: list[Tensor | None] = [hidden_states, alpha, beta]
        result = torch.ops.myops.anti_aliased(
            "myops::snake", arguments, [0.0, 0.0, 0.0], self.upsample.filter, down_filter
        )
        return result

    @torch.jit.unused
    def _has_hooked_children(self) -> bool:
        children = [module for module in self.modules() if module is not self]
        return any(map(modes.must_be_called, children))


class ApertusXIELU(torch.nn.Module):
    alpha_p: Tensor
    alpha_n: Tensor
    beta: Tensor
    eps: Tensor

    def forward(self, input: Tensor) -> Tensor:
        alpha_n = self.beta + F.softplus(self.alpha_n)
        return functional.xielu(input, F.softplus(self.alpha_p), alpha_n, self.beta, self.eps)
