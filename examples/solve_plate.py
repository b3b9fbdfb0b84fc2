"""Bends a square plate that is clamped at its edges and carries an even load.

Its deflection w solves w_xxxx + 2 w_xxyy + w_yyyy = 1 on the unit square, where w and its slope are
0 on the boundary. myops.derivatives gives that sum in one pass.
"""

import argparse
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn
from tqdm import trange

import myops

WIDTH = 32
POINTS = 256
POISSONS_RATIO = 0.3
SERIES_AT_THE_CENTRE = 0.00126532  # The deflection, from the classical series solution.


def clamp(points: Tensor) -> Tensor:
    """It is 0 on the edges, and so is its slope."""
    along_x, along_y = (points * (1 - points)).square().unbind(1)
    return along_x * along_y


class Plate(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(2, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 1)
        )

    def forward(self, points: Tensor) -> Tensor:
        return clamp(points) * self.layers((2 * points - 1).square())[:, 0]  # It is symmetric.


def train(plate: Plate, steps: int) -> None:
    optimiser = torch.optim.Adam(plate.parameters(), 1e-2, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in trange(steps):
        points = torch.rand(POINTS, 2)
        (load,) = myops.derivatives(plate, points, {"xxxx": 1, "xxyy": 2, "yyyy": 1}, axes="xy")
        optimiser.zero_grad()
        # The solution is not smooth at the corners, so their errors count for little.
        (256 * clamp(points) * (load - 1).square()).mean().backward()
        optimiser.step()
        schedule.step()


@torch.no_grad()
def plot(plate: Plate, path: Path) -> None:
    side = torch.linspace(0, 1, 101)
    grid = torch.cartesian_prod(side, side)
    fields = myops.derivatives(plate, grid, "", {"xx": -1, "yy": -POISSONS_RATIO}, axes="xy")
    figure = Figure(figsize=(10, 4), layout="constrained")
    titles = "Deflection", "Bending moment along x"
    for axes, field, title in zip(figure.subplots(1, 2), fields, titles, strict=True):
        figure.colorbar(axes.contourf(side, side, field.view(101, 101).T, levels=16))
        axes.set(title=title, xlabel="x", ylabel="y", aspect=1)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--out", type=Path, default=Path("out/plate.png"))
    options = parser.parse_args()

    torch.manual_seed(0)
    plate = Plate()
    train(plate, options.steps)
    plot(plate, options.out)
    centre = plate(torch.tensor([[0.5, 0.5]])).item()
    print(f"Deflection at the centre: {centre:.6f}. The series gives {SERIES_AT_THE_CENTRE:.6f}")
    print(f"Wrote {options.out}")


if __name__ == "__main__":
    main()
