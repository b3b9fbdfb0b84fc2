"""Each operator as people write it in eager PyTorch, with a built-in wherever there is one.

An operator that is not here is timed against its row in the tests' table.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

Parameter = Tensor | float


def gaussian(x: Tensor, mean: Parameter = 0.0, sigma: Parameter = 1.0) -> Tensor:
    return torch.exp(-((x - mean) ** 2) / (2 * sigma**2))


def elu(x: Tensor, alpha: Parameter = 1.0) -> Tensor:
    if isinstance(alpha, Tensor):
        return torch.where(x > 0, x, alpha * torch.expm1(x))
    return F.elu(x, alpha)


def celu(x: Tensor, alpha: Parameter = 1.0) -> Tensor:
    if isinstance(alpha, Tensor):
        return torch.where(x > 0, x, alpha * torch.expm1(x / alpha))
    return F.celu(x, alpha)


def tanh(x: Tensor) -> Tensor:
    return torch.tanh(x)


def add(a: Tensor, b: Tensor, alpha: Parameter = 1) -> Tensor:
    return torch.addcmul(a, alpha, b) if isinstance(alpha, Tensor) else torch.add(a, b, alpha=alpha)


def sine(x: Tensor, omega: Parameter = 30.0) -> Tensor:
    return torch.sin(omega * x)


def gabor(u: Tensor, v: Tensor, omega: Parameter = 10.0, scale: Parameter = 10.0) -> Tensor:
    return torch.cos(omega * u) * torch.exp(-((scale * v) ** 2))


def snake(x: Tensor, alpha: Parameter) -> Tensor:
    return x + 1 / (alpha + 1e-9) * torch.sin(alpha * x) ** 2


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return F.silu(gate) * up


def geglu(gate: Tensor, up: Tensor) -> Tensor:
    return F.gelu(gate) * up


def geglu_tanh(gate: Tensor, up: Tensor) -> Tensor:
    return F.gelu(gate, approximate="tanh") * up


def squared_relu(x: Tensor) -> Tensor:
    return torch.relu(x).square()


def quick_gelu(x: Tensor) -> Tensor:
    return x * torch.sigmoid(1.702 * x)


def xielu(x: Tensor, alpha_p: Parameter, alpha_n: Parameter) -> Tensor:
    negative = alpha_n * (torch.expm1(x.clamp(max=-1e-6)) - x)
    return torch.where(x > 0, alpha_p * x * x, negative) + 0.5 * x


def dyt(x: Tensor, alpha: Parameter, weight: Parameter = 1.0, bias: Parameter = 0.0) -> Tensor:
    return weight * torch.tanh(alpha * x) + bias
