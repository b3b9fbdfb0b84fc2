"""What `myops.convert` turns other libraries' activations into, where they store parameters.

These classes are not constructed: a converted module keeps its own state and changes its class.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor

from myops import functional
from myops._fusion import recompute
from myops._torch import modes


def along_axis_1(parameter: Tensor, x: Tensor) -> Tensor:
    """Views a [1, C, 1] parameter to suit an input of any rank."""
    return parameter if x.dim() == 3 else parameter.view([1, -1] + [1] * (x.dim() - 2))


def widened(x: Tensor) -> Tensor:
    """As CUDA's autocast widens the operand of a power or an exponential."""
    return x.float() if x.is_cuda and x.element_size() == 2 and torch.is_autocast_enabled() else x


def promoted(x: Tensor, parameter: Tensor) -> Tensor:
    """A parameter widens eager's result, and not an operator's."""
    return widened(x.to(torch.promote_types(x.dtype, parameter.dtype)))


def as_convolved(x: Tensor) -> Tensor:
    """In the type that a convolution would give."""
    device = x.device.type
    is_cast = x.dtype != torch.float64 and device in ("cpu", "cuda")
    return (
        x.to(torch.get_autocast_dtype(device))
        if is_cast and torch.is_autocast_enabled(device)
        else x
    )


for _name in ("along_axis_1", "widened", "promoted", "as_convolved"):
    torch.fx.wrap(_name)


@dataclass(frozen=True)
class StandIn:
    """How a module calls its operator, where it has taken the place of another library's."""

    widens: bool
    recompute: bool = True

    def __call__(self, function: Callable[..., Tensor], x: Tensor, *parameters: Any) -> Tensor:
        x = widened(x) if self.widens else x
        if self.recompute:
            return recompute.call(function, x, *parameters)
        return function(x, *parameters)


class _Snake(torch.nn.Module):
    _stands_in = StandIn(widens=True)

    def _snake(self, x: Tensor, alpha: Tensor, beta: Tensor | None) -> Tensor:
        x = promoted(x, alpha)
        if not torch.jit.is_scripting():
            return self._stands_in(functional.snake, x, alpha, beta)
        return functional.snake(x, alpha, beta)


class DacSnake(_Snake):
    alpha: Tensor

    def forward(self, hidden_states: Tensor) -> Tensor:
        return self._snake(hidden_states, along_axis_1(self.alpha, hidden_states), None)


class OobleckSnake(_Snake):
    alpha: Tensor
    beta: Tensor
    logscale: bool

    def forward(self, hidden_states: Tensor) -> Tensor:
        alpha = along_axis_1(self.alpha.exp() if self.logscale else self.alpha, hidden_states)
        beta = along_axis_1(self.beta.exp() if self.logscale else self.beta, hidden_states)
        return self._snake(hidden_states, alpha, beta)


class QwenSnakeBeta(_Snake):
    alpha: Tensor
    beta: Tensor

    def forward(self, hidden_states: Tensor) -> Tensor:
        alpha, beta = self.alpha.exp().view(1, -1, 1), self.beta.exp().view(1, -1, 1)
        return self._snake(hidden_states, alpha, beta)


class AntiAliasedSnake(torch.nn.Module):
    """BigVGAN's Activation1d. Its three children stay, and hold its parameters and filters."""

    logscale: bool
    _probed_parts = ""  # An older pickle has none.
    if TYPE_CHECKING:  # TorchScript must infer these.
        act: Any
        upsample: Any
        downsample: Any

    def forward(self, hidden_states: Tensor) -> Tensor:
        if not torch.jit.is_scripting() and self._must_call_parts():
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
        return result if torch.jit.is_scripting() else as_convolved(result)

    def _describe_parts(self) -> str:
        names = [f"{type(part).__module__}.{type(part).__name__}" for part in self.modules()]
        return f"{' '.join(names[1:])} {getattr(self.act, 'alpha_logscale', True)}"

    @torch.jit.unused
    def _must_call_parts(self) -> bool:
        children = [module for module in self.modules() if module is not self]
        has_others = self._probed_parts not in ("", self._describe_parts())
        return has_others or any(map(modes.must_be_called, children))

    def __prepare_scriptable__(self) -> "AntiAliasedSnake":
        if self._probed_parts not in ("", self._describe_parts()):
            raise RuntimeError("myops: this layer's parts have changed. Call myops.revert on it")
        return self


class ApertusXIELU(torch.nn.Module):
    alpha_p: Tensor
    alpha_n: Tensor
    beta: Tensor
    eps: Tensor
    _stands_in = StandIn(widens=True)

    def forward(self, input: Tensor) -> Tensor:
        alpha_p, alpha_n = F.softplus(self.alpha_p), self.beta + F.softplus(self.alpha_n)
        x = promoted(input, alpha_p)
        if not torch.jit.is_scripting():
            return self._stands_in(functional.xielu, x, alpha_p, alpha_n, self.beta, self.eps)
        return functional.xielu(x, alpha_p, alpha_n, self.beta, self.eps)
