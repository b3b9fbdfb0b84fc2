"""What `myops.convert` turns other libraries' activations into, where they store parameters.

These classes are not constructed: a converted module keeps its own state and changes its class.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from myops import functional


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


class ApertusXIELU(torch.nn.Module):
    alpha_p: Tensor
    alpha_n: Tensor
    beta: Tensor
    eps: Tensor

    def forward(self, input: Tensor) -> Tensor:
        alpha_n = self.beta + F.softplus(self.alpha_n)
        return functional.xielu(input, F.softplus(self.alpha_p), alpha_n, self.beta, self.eps)
