"""Solves Poisson's equation on the unit square with a physics-informed Gaussian network.

-laplacian(u) = 2 pi² sin(pi x) sin(pi y), with u = 0 on the boundary, has the solution
u = sin(pi x) sin(pi y). myops.derivatives gives the loss its Laplacian in one pass.
"""

import argparse
import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn
from tqdm import trange

import myops

WIDTH = 64
POINTS = 2048


def solution(points: Tensor) -> Tensor:
    return torch.sin(math.pi * points).prod(-1)


def eager_gaussian(x: Tensor) -> Tensor:
    return torch.exp(-(x**2) / 2)


def forward_laplacian(network: nn.Module, points: Tensor) -> Tensor:
    return myops.derivatives(network, points, {"xx": 1, "yy": 1}, axes="xy")[0]


def nested_laplacian(network: nn.Module, points: Tensor) -> Tensor:
    """The usual way, for comparison."""
    points.requires_grad_()
    (slopes,) = torch.autograd.grad(network(points).sum(), points, create_graph=True)
    along_x, along_y = (
        torch.autograd.grad(slopes[:, axis].sum(), points, create_graph=True)[0][:, axis]
        for axis in range(2)
    )
    return along_x + along_y


class Solver(nn.Module):
    def __init__(
        self,
        activation: Callable[[Tensor], Tensor],
        laplacian: Callable[[nn.Module, Tensor], Tensor],
    ) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.activation, self.laplacian = activation, laplacian
        self.hidden = nn.ModuleList([nn.Linear(2, WIDTH), nn.Linear(WIDTH, WIDTH)])
        self.last = nn.Linear(WIDTH, 1)
        self.optimiser = torch.optim.Adam(self.parameters(), 1e-2, fused=True)

    def forward(self, points: Tensor) -> Tensor:
        x = 2 * points - 1
        for layer in self.hidden:
            x = self.activation(layer(x))
        along_x, along_y = (4 * points * (1 - points)).unbind(1)  # Zero on the boundary.
        return along_x * along_y * self.last(x)[:, 0]

    def step(self) -> float:
        """Returns how many milliseconds it took."""
        start = time.perf_counter()
        points = torch.rand(POINTS, 2)
        residual = self.laplacian(self, points) + 2 * math.pi**2 * solution(points.detach())
        self.optimiser.zero_grad()
        residual.square().mean().backward(inputs=list(self.parameters()))
        self.optimiser.step()
        return 1e3 * (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=800)
    parser.add_argument("--out", type=Path, default=Path("out/poisson.png"))
    options = parser.parse_args()

    solver = Solver(myops.gaussian, forward_laplacian)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(solver.optimiser, options.steps)
    for _ in trange(options.steps):
        solver.step()
        schedule.step()

    side = torch.linspace(0, 1, 101)
    grid = torch.cartesian_prod(side, side)
    error = (solver(grid) - solution(grid)).detach().view(101, 101)
    largest = error.abs().max().item()
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    shown = axes.pcolormesh(side, side, error.T, cmap="RdBu", vmin=-largest, vmax=largest)
    axes.set(title="The network minus the true solution", xlabel="x", ylabel="y", aspect=1)
    figure.colorbar(shown)
    options.out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.out)

    pair = [Solver(myops.gaussian, forward_laplacian), Solver(eager_gaussian, nested_laplacian)]
    rounds = [[each.step() for each in pair] for _ in range(20)]
    ours, eager = map(statistics.median, zip(*rounds, strict=True))
    print(f"Largest error: {largest:.1e}")
    print(f"One step: {ours:.1f} ms with myops.derivatives, {eager:.1f} ms with nested autograd")
    print(f"Wrote {options.out}")


if __name__ == "__main__":
    main()
