"""myops.derivatives in a training step, against nested autograd, eager and under Inductor."""

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx

import myops
from equations import EQUATIONS, SignedDistance, nested, tanh_network
from timing import OURS, Case, Work

NESTED = "nested autograd"
TARGETS = {
    "Burgers": 1.3,
    "KdV": 2.2,
    "elasticity": 2.2,
    "Kuramoto-Sivashinsky": 4,
    "biharmonic plate": 4,
    "Monge-Ampère": 1.3,
}

Loss = Callable[[Callable[..., Any], Callable[[Tensor], Tensor], Tensor], Tensor]


def _loss_of(wanted: Sequence[Any], residual: Callable[..., Tensor]) -> Loss:
    return lambda differentiate, f, x: residual(*differentiate(f, x, *wanted)).square().mean()


def _step(network: nn.Module, gradients_of: Callable[[nn.Module], Sequence[Tensor]]) -> Work:
    network = copy.deepcopy(network)
    optimiser = torch.optim.Adam(network.parameters(), 1e-4)

    def step() -> None:
        for parameter, gradient in zip(network.parameters(), gradients_of(network), strict=True):
            parameter.grad = gradient
        optimiser.step()

    return step


def _case(name: str, network: nn.Module, x: Tensor, loss: Loss, target: float) -> Case:
    def gradients(differentiate: Callable[..., Any]) -> Callable[[nn.Module], Sequence[Tensor]]:
        return lambda own: torch.autograd.grad(
            loss(differentiate, own, x), list(own.parameters()), materialize_grads=True
        )

    def of_parameters(parameters: dict[str, Tensor], points: Tensor) -> Sequence[Tensor]:
        f = functools.partial(torch.func.functional_call, network, parameters)
        learned = list(parameters.values())
        return torch.autograd.grad(loss(nested, f, points), learned, materialize_grads=True)

    torch.compiler.reset()
    graph = make_fx(of_parameters)(dict(network.named_parameters()), x)
    traced = torch.no_grad()(torch.compile(graph, dynamic=False, fullgraph=True))
    ways = {
        OURS: gradients(functools.partial(myops.derivatives, compile=True, strict=True)),
        NESTED: gradients(nested),
        "the same under Inductor": lambda own: traced(dict(own.named_parameters()), x),
        "our evaluator": gradients(functools.partial(myops.derivatives, compile=False)),
    }
    return Case(name, {who: _step(network, way) for who, way in ways.items()}, {NESTED: target})


def cases(device: torch.device) -> Iterator[Case]:
    for name, (outputs, wanted, residual) in EQUATIONS.items():
        network = tanh_network(2, 64, 64, 64, 64, outputs).to(device)
        x = torch.rand(2560, 2, device=device)
        yield _case(name, network, x, _loss_of(wanted, residual), TARGETS[name])
    eikonal = _loss_of([(0,), (1,), (2,)], lambda *slopes: torch.cat(slopes, 1).norm(dim=1) - 1)
    yield _case(
        "eikonal", SignedDistance().to(device), torch.rand(2560, 3, device=device), eikonal, 1
    )
