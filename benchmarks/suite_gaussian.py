"""The Gaussian: the headline cases, a sweep over sizes, and higher derivatives."""

from collections.abc import Iterator

import torch

import myops
from formulas import gaussian as eager
from pointwise import Function, contest
from timing import OURS, Case, Work

MEAN, SIGMA = 0.25, 0.7


def headline(device: torch.device) -> Iterator[Case]:
    elements = 2**26 if device.type == "cuda" else 2**20
    x = torch.randn(elements, device=device)
    learned = [torch.full([256], value, device=device) for value in (MEAN, SIGMA)]
    for name, arguments, backward, than_eager, than_compile in [
        ("forward", (x, MEAN, SIGMA), False, 7, 2.5),
        ("forward, sigma 0.05", (x, MEAN, 0.05), False, 30, 4),
        ("forward, bfloat16", (x.bfloat16(), MEAN, SIGMA), False, 3, 1.5),
        ("forward and backward", (x, MEAN, SIGMA), True, 8, 1.7),
        ("the same, learned mean and sigma of [256]", (x.view(-1, 256), *learned), True, 8, 1.5),
    ]:
        contenders = contest(myops.gaussian, eager, arguments, backward)
        if device.type == "cpu":
            yield Case(
                name, contenders, {"eager": than_eager, "compile": than_compile}, ("relu", 1.15)
            )
        elif backward:
            yield Case(name, contenders, {"compile": 1})
        else:
            yield Case(name, contenders | {"copy": arguments[0].clone}, {"compile": 1, "copy": 0.9})


def sizes(device: torch.device) -> Iterator[Case]:
    for backward in (False, True):
        for power in range(10, 25, 2):
            arguments = (torch.randn(2**power, device=device), MEAN, SIGMA)
            name = f"{'forward and backward' if backward else 'forward'}, 2^{power}"
            yield Case(name, contest(myops.gaussian, eager, arguments, backward), elements=2**power)


def higher_derivatives(device: torch.device) -> Iterator[Case]:
    x = torch.randn(2540, 64, device=device, requires_grad=True)

    def third_derivative(function: Function) -> Work:
        def work() -> object:
            (slope,) = torch.autograd.grad(function(x, MEAN, SIGMA).sum(), x, create_graph=True)
            (curvature,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
            return torch.autograd.grad(curvature.square().mean(), x)

        return work

    contenders = {OURS: third_derivative(myops.gaussian), "eager": third_derivative(eager)}
    yield Case("gradient of a loss on the second derivative, [2540, 64]", contenders, {"eager": 3})
