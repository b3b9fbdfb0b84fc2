"""Whole models, through myops.convert and through torch.compile(backend="myops")."""

import copy
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torch import Tensor, nn

import myops
import zoo
from physics import Network, training_step
from timing import OURS, Case, Work, allocated_bytes

Run = Callable[[nn.Module], Tensor]
WAYS: dict[str, Callable[[nn.Module], nn.Module]] = {
    "convert": myops.convert,
    "backend": lambda model: torch.compile(model, backend="myops"),
}


def step_of(model: nn.Module, run: Run) -> Work:
    def step() -> None:
        run(model).square().mean().backward()
        model.zero_grad()

    return step


def _case(
    name: str, built: tuple[nn.Module, Run], way: str, faster: float, keeps: float, inductor: bool
) -> Case:
    torch.compiler.reset()
    eager, run = built[0].eval(), built[1]
    models = {OURS: WAYS[way](copy.deepcopy(eager)), "eager": eager}
    if inductor:
        models["Inductor"] = torch.compile(copy.deepcopy(eager))
    return Case(
        f"{name}, {way}",
        {who: step_of(model, run) for who, model in models.items()},
        {"eager": faster},
        forwards={who: lambda m=model: run(m) for who, model in models.items()},
        keeps=keeps,
        count_kept=lambda forward: allocated_bytes(forward, next(eager.parameters()).device),
    )


def _star_relu_mlp() -> tuple[nn.Module, Run]:
    blocks = [(nn.Linear(256, 1024), zoo.StarReLU(), nn.Linear(1024, 256)) for _ in range(3)]
    x = torch.randn(2048, 256)
    return nn.Sequential(*(layer for block in blocks for layer in block)), lambda m: m(x)


def _inline_gaussian(x: Tensor) -> Tensor:
    return torch.exp(-(x**2) / (2 * 0.7**2))


def ways_in(device: torch.device) -> Iterator[Case]:
    """A step is the forward and backward passes, without dropout."""
    with device:
        mlp = _star_relu_mlp()
    yield _case("StarReLU MLP, 2,048 rows", mlp, "convert", 1.3, 1, inductor=True)
    points, eager = torch.rand(4096, 2, device=device), Network(_inline_gaussian)
    models = {OURS: WAYS["backend"](copy.deepcopy(eager)), "eager": eager}
    steps = {who: training_step(model, points) for who, model in models.items()}
    yield Case("Laplacian loss, inline Gaussian, backend", steps, {"eager": 1.5})


def well_known(device: torch.device) -> Iterator[Case]:
    logging.getLogger("myops").setLevel(logging.ERROR)  # Several have nothing to convert.
    for build in zoo.ZOO:
        with device:
            built = build(256)
        for way in WAYS:
            yield _case(build.__name__, built, way, 0.95, 1, inductor=False)


_FIRST_CALL = """
import sys, time, torch, zoo
model, run = zoo.llama(512, 3, 256)
start = time.perf_counter()
run(torch.compile(model, backend=sys.argv[1])).sum().backward()
print(time.perf_counter() - start)
"""


def first_call(_device: torch.device) -> Iterator[Case]:
    """Once each, on the CPU, in a fresh process with empty caches. It has no table."""
    seconds = {}
    for backend in ("myops", "inductor"):
        with tempfile.TemporaryDirectory() as cache:
            path = os.pathsep.join([str(Path(zoo.__file__).parent), *sys.path])
            settings = {"TORCHINDUCTOR_CACHE_DIR": cache, "TMPDIR": cache, "PYTHONPATH": path}
            command = [sys.executable, "-c", _FIRST_CALL, backend]
            seconds[backend] = float(subprocess.check_output(command, env=os.environ | settings))
    share = seconds["myops"] / seconds["inductor"]
    print(
        f"\n## first-call\n\nLlama's first step: {seconds['myops']:.1f} s with the backend, "
        f"{seconds['inductor']:.1f} s with Inductor: {share:.2f} (≤ 0.33), "
        f"{'holds' if share <= 1 / 3 else 'MISSED'}"
    )
    yield from ()
