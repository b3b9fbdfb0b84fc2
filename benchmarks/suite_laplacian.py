"""myops.laplacian in a training step, against nested autograd and the same method by hand."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

import myops
from physics import Network, training_step
from pointwise import Function, compiled
from timing import OURS, Case

Slopes = Callable[..., tuple[Tensor, Tensor, Tensor]]  # The value, and its first two derivatives.


def tanh_slopes(z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    y = torch.tanh(z)
    return y, 1 - y * y, -2 * y * (1 - y * y)


def gaussian_slopes(z: Tensor, sigma: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    rate = -z / sigma**2
    y = torch.exp(rate * z / 2)
    return y, rate * y, (rate * rate - 1 / sigma**2) * y


def by_hand(slopes: Slopes) -> Callable[[Function, Tensor], Tensor]:
    """What an expert would write for Inductor."""

    def laplacian(network: Network, x: Tensor) -> Tensor:
        count, inputs = x.shape
        seeds = torch.eye(inputs + 1, inputs, device=x.device)[:, None].expand(-1, count, -1)
        rows = torch.cat([x[None], seeds])
        for (linear,), learned in zip(network.layers, network.learned, strict=True):
            rows = rows @ linear.weight.T
            value, first, second = slopes(rows[0] + linear.bias, *learned)
            last = first * rows[-1] + second * rows[1:-1].square().sum(0)
            rows = torch.cat([value[None], first * rows[1:-1], last[None]])
        return rows[-1] @ network.last.weight.T

    return compiled(laplacian)


def cases(device: torch.device) -> Iterator[Case]:
    tanh = ("Tanh", torch.tanh, torch.tanh, tanh_slopes, [])
    gaussian = (
        "learned Gaussian",
        lambda x, sigma: myops.gaussian(x, 0.0, sigma),
        lambda x, sigma: torch.exp(-(x**2) / (2 * sigma**2)),
        gaussian_slopes,
        [torch.ones(1)],
    )
    for (name, ours, eager, slopes, initial), inputs, width, count, target in [
        (tanh, 2, 64, 2560, 2.2),
        (tanh, 3, 128, 4096, 3),
        (tanh, 10, 64, 1024, 3),
        (gaussian, 2, 64, 2560, 3),
    ]:
        points = torch.rand(count, inputs, device=device)
        first, second, third = (
            Network(f, initial, sizes=[inputs] + [width] * 4) for f in (ours, eager, eager)
        )
        contenders = {
            OURS: training_step(
                first, points, lambda f, x: myops.laplacian(f, x, compile=True).laplacian
            ),
            "nested autograd": training_step(second, points),
            "by hand, compiled": training_step(third, points, by_hand(slopes)),
        }
        yield Case(
            f"{name}, {inputs} inputs, width {width}, {count:,} points",
            contenders,
            {"nested autograd": target, "by hand, compiled": 0.85},
            peak=("nested autograd", 1 / 3 if width == 128 else 1),
        )
