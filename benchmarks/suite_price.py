"""The price of ReLU, from a tiny call to a whole training step."""

import contextlib
import os
from collections.abc import Iterator

import torch
from torch import nn

import formulas
import myops
from myops import _C
from pointwise import contest, forward
from suite_gaussian import MEAN, SIGMA
from timing import OURS, Case, Work


def against_relu(name: str, power: int, at_most: float, device: torch.device) -> Case:
    x = torch.randn(2**power, device=device)
    numbers = (MEAN, SIGMA) if name == "gaussian" else ()
    contenders = {
        OURS: forward(getattr(myops, name), (x, *numbers)),
        "relu": forward(torch.relu, [x]),
    }
    return Case(f"{name}, 2^{power}", contenders, {"relu": 1 / at_most})


def training_step(activation: nn.Module, device: torch.device) -> Work:
    layers = [m for inputs in (2, 256, 256) for m in (nn.Linear(inputs, 256), activation)]
    network = nn.Sequential(*layers, nn.Linear(256, 3)).to(device)
    optimiser = torch.optim.Adam(network.parameters(), 1e-4)
    points, colours = (torch.rand(65536, width, device=device) for width in (2, 3))

    def step() -> None:
        optimiser.zero_grad()
        nn.functional.mse_loss(network(2 * points - 1), colours).backward()
        optimiser.step()

    return step


@contextlib.contextmanager
def only_avx2() -> Iterator[None]:
    before = _C.cpu_capability()
    _C.cap_cpu_capability("avx2")
    with torch._inductor.config.patch({"cpp.simdlen": 256}):
        yield
    _C.cap_cpu_capability(before)


def cases(device: torch.device) -> Iterator[Case]:
    yield against_relu("gaussian", 10, 1.5, device)
    for power in (20, 22):
        for name in ("gaussian", "tanh", "celu"):
            yield against_relu(name, power, 1.25, device)
    both_have_huge_pages = os.environ.get("THP_MEM_ALLOC_ENABLE") == "1"
    yield against_relu("gaussian", 24, 1.25 if both_have_huge_pages else 0.5, device)
    for means in (50, 8):
        x = torch.randn(2**20 // means, 1, device=device)
        dense = torch.randn(len(x) * means, device=device)
        contenders = {
            OURS: forward(myops.gaussian, (x, torch.randn(means, device=device), SIGMA)),
            "dense": forward(myops.gaussian, (dense, MEAN, SIGMA)),
        }
        yield Case(f"[E, 1] against {means} means", contenders, {"dense": 1 / 2})
    activations = {OURS: myops.nn.Gaussian(sigma=0.1), "relu": nn.ReLU()}
    contenders = {name: training_step(module, device) for name, module in activations.items()}
    yield Case("training step, 2-256-256-256-3, 65,536 points", contenders, {"relu": 1 / 1.15})
    arguments = (torch.randn(2**20, device=device), MEAN, SIGMA)
    contenders = contest(myops.gaussian, formulas.gaussian, arguments, peers=["compile"])
    yield Case("gaussian, 2^20, AVX2 only", contenders, {"compile": 2}, setting=only_avx2)
