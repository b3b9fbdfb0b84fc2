"""A physics-informed network and its training step."""

import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pointwise import Function
from timing import Work


class Network(torch.nn.Module):
    """`activation` takes `inputs` tensors, and then one learned tensor for each of `initial`."""

    def __init__(
        self,
        activation: Function,
        initial: Sequence[Tensor] = (),
        inputs: int = 1,
        sizes: Sequence[int] = (2, 64, 64, 64, 64),
    ) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.activation, self.inputs = activation, inputs
        self.layers = torch.nn.ModuleList(
            torch.nn.ModuleList(torch.nn.Linear(*pair) for _ in range(inputs))
            for pair in itertools.pairwise(sizes)
        )
        self.learned = torch.nn.ModuleList(
            torch.nn.ParameterList(value.clone() for value in initial) for _ in self.layers
        )
        self.last = torch.nn.Linear(sizes[-1], 1)

    def forward(self, x: Tensor) -> Tensor:
        for branches, learned in zip(self.layers, self.learned, strict=True):
            x = self.activation(*(linear(x) for linear in branches), *learned)
        return self.last(x)


def nested_laplacian(network: Function, x: Tensor) -> Tensor:
    x = x.detach().requires_grad_()
    (gradient,) = torch.autograd.grad(network(x).sum(), x, create_graph=True)
    return sum(
        torch.autograd.grad(gradient[:, d].sum(), x, create_graph=True)[0][:, d]
        for d in range(x.size(1))
    )


def training_step(
    network: torch.nn.Module,
    points: Tensor,
    laplacian: Callable[[Function, Tensor], Tensor] = nested_laplacian,
) -> Work:
    optimiser = torch.optim.Adam(network.to(points.device).parameters(), 1e-4)

    def step() -> None:
        optimiser.zero_grad()
        (laplacian(network, points) - 1).square().mean().backward()
        optimiser.step()

    return step
