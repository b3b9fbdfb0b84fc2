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
TRACED = "the same under Inductor"
TARGETS = {
    "Burgers": {NESTED: 2.2, TRACED: 1.3},
    "Helmholtz": {NESTED: 3, TRACED: 1.3},
    "KdV": {NESTED: 2.2},
    "elasticity": {NESTED: 2.2},
    "Kuramoto-Sivashinsky": {NESTED: 7, TRACED: 1.3},
    "biharmonic plate": {NESTED: 4},
    "Monge-Ampère": {NESTED: 1.3},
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


def _case(name: str, network: nn.Module, x: Tensor, loss: Loss, targets: dict[str, float]) -> Case:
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
        TRACED: lambda own: traced(dict(own.named_parameters()), x),
        "our evaluator": gradients(functools.partial(myops.derivatives, compile=False)),
    }
    return Case(name, {who: _step(network, way) for who, way in ways.items()}, targets)


def cases(device: torch.device) -> Iterator[Case]:
    for name, (outputs, wanted, residual) in EQUATIONS.items():
        network = tanh_network(2, 64, 64, 64, 64, outputs).to(device)
        x = torch.rand(2560, 2, device=device)
        yield _case(name, network, x, _loss_of(wanted, residual), TARGETS[name])
    eikonal = _loss_of([(0,), (1,), (2,)], lambda *slopes: torch.cat(slopes, 1).norm(dim=1) - 1)
    field, x = SignedDistance().to(device), torch.rand(2560, 3, device=device)
    yield _case("eikonal", field, x, eikonal, {NESTED: 1})
    burgers = _loss_of(*EQUATIONS["Burgers"][1:])
    for name, widths, points, target in [
        ("three layers of 20", [20] * 3, 2560, 1.2),
        ("100 points", [64] * 4, 100, 1),
    ]:
        network, x = tanh_network(2, *widths, 1).to(device), torch.rand(points, 2, device=device)
        yield _case(f"Burgers, {name}", network, x, burgers, {NESTED: target})


def in_deepxde(_device: torch.device) -> Iterator[Case]:
    """The library's own training step, before and after with_derivatives."""
    import deepxde_problems

    def step_of(*options: Any) -> Work:
        model = deepxde_problems.model_of(*options)
        return functools.partial(model.train_step, *model.data.train_next_batch())

    for name, target in {"Kovasznay": 3, "Euler beam": 3, "Burgers": 1.2}.items():
        steps = {
            OURS: step_of(name, True, True),
            NESTED: step_of(name, False),
            "our evaluator": step_of(name, True, False),
        }
        yield Case(name, steps, {NESTED: target})
