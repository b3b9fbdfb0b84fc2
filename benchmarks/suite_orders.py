"""Higher derivatives: of each operator alone, and in a physics-informed network's training step."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

import formulas
import myops
from physics import Network, training_step
from pointwise import Function
from suite_catalogue import operators
from timing import OURS, Case, Work


def derivative(function: Function, arguments: Sequence[Any], order: int) -> Work:
    """Differentiates in the first input, and at the last order in every tensor."""
    leaves = [argument for argument in arguments if isinstance(argument, Tensor)]
    weights = torch.randn_like(leaves[0])

    def work() -> object:
        result = function(*arguments)
        for _ in range(order - 1):
            (result,) = torch.autograd.grad(result, leaves[0], weights, create_graph=True)
        return torch.autograd.grad(result, leaves, weights, allow_unused=True)

    return work


def every_operator(device: torch.device) -> Iterator[Case]:
    for name, eager, inputs, numbers in operators([1024, 64], torch.float32, device, learned=True):
        for learned in (False, True) if numbers else (False,):
            parameters = [torch.full([64], n, device=device) if learned else n for n in numbers]
            arguments = [
                a.requires_grad_() if torch.is_tensor(a) else a for a in inputs + parameters
            ]
            # Eager's add has no second derivative.
            for order in (1,) if name == "add" else (1, 2, 3):
                contenders = {
                    OURS: derivative(getattr(myops, name), arguments, order),
                    "eager": derivative(eager, arguments, order),
                }
                yield Case(
                    f"{name}{', learned' * learned}, order {order}", contenders, {"eager": 0.9}
                )


def adaptive_tanh(x: Tensor, a: Tensor | float = 1.0) -> Tensor:
    return torch.tanh(a * x)


def physics_informed(device: torch.device) -> Iterator[Case]:
    points, one = torch.rand(4096, 2, device=device), torch.ones(1)
    for name, ours, eager, initial, inputs in [
        (
            "Gaussian, learned sigma",
            lambda x, sigma: myops.gaussian(x, 0.0, sigma),
            lambda x, sigma: torch.exp(-(x**2) / (2 * sigma**2)),
            [one],
            1,
        ),
        ("dyt, learned", myops.dyt, formulas.dyt, [one, torch.ones(64), torch.zeros(64)], 1),
        ("tanh(a * x), learned", myops.define("bench")(adaptive_tanh), adaptive_tanh, [one], 1),
        (
            "gabor",
            lambda u, v: myops.gabor(u, v, 2.0, 1.0),
            lambda u, v: formulas.gabor(u, v, 2.0, 1.0),
            [],
            2,
        ),
    ]:
        pairs = ((OURS, ours), ("eager", eager))
        contenders = {who: training_step(Network(f, initial, inputs), points) for who, f in pairs}
        yield Case(name, contenders, {"eager": 1.4})
