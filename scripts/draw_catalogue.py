"""Writes docs/catalogue.md and its plot. Speeds come from `make bench SUITES=catalogue`."""

import re
import sys
from pathlib import Path

import torch
from matplotlib.figure import Figure

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests/python"))

from accuracy import errors_by_binade  # noqa: E402
from table import CATALOGUE, Row  # noqa: E402

PAGE = """\
# The catalogue

<!-- Written by scripts/draw_catalogue.py. -->

![Each activation and its derivative](catalogue.png)

A second input is held at 1, or at 0 for `gabor`.

## Error

The worst error in any binade of the first input with 2⁻¹² ≤ |x| < 4, in ULP of the largest result
in that binade, with the eager formula's in brackets. The parameters are those of the plot. Each
binade has 100,000 points in float32 and 300 in float64. [Accuracy](accuracy.md) gives the bounds.

| Operator | Formula | Value, float32 | Slope, float32 | Value, float64 | Slope, float64 |
|---|---|---|---|---|---|
{errors}

## Speed

How many times faster than the faster of eager and `torch.compile`, at 2²⁰ elements, by
[the usual method](benchmarks.md#method). {machine}.

| Operator | float32 | with backward | bfloat16 | with backward |
|---|---|---|---|---|
{speeds}

{summary}
"""


def error_row(op: Row) -> str:
    cells = [f"`{op.name}`", op.function.__doc__.split(". ")[0].split(", S")[0].rstrip(".")]
    for dtype, count in ((torch.float32, 100_000), (torch.float64, 300)):
        for ours, eager in list(errors_by_binade(op, dtype, "cpu", count))[:2]:
            cells.append(f"{ours[:28].max():.1f} ({eager[:28].max():.1f})")
    return f"| {' | '.join(cells)} |"


def speed_row(op: Row, results: list[str]) -> str:
    rows = [row for row in results if row.startswith(f"| {op.name},")]
    speedups = [min(map(float, re.findall(r"([\d.]+)x", row))) for row in rows]
    return f"| `{op.name}` | {' | '.join(f'{speedup:.2f}' for speedup in speedups)} |"


def plot(path: Path) -> None:
    figure = Figure(figsize=(15, 7), layout="constrained")
    for op, axes in zip(CATALOGUE, figure.subplots(-(-len(CATALOGUE) // 6), 6).flat, strict=False):
        x = torch.linspace(-3, 3, 600, requires_grad=True)
        others = [torch.tensor(0.0 if op.name == "gabor" else 1.0)] * (op.inputs - 1)
        y = op.function(x, *others, *op.numbers)
        axes.plot(x.detach(), y.detach(), label="value")
        axes.plot(x.detach(), torch.autograd.grad(y.sum(), x)[0], "--", linewidth=1, label="slope")
        axes.set_title(f"{op.name}({', '.join(f'{n:.3g}' for n in op.numbers)})", fontsize=10)
        axes.grid(alpha=0.3)
    figure.axes[0].legend()
    figure.savefig(path, dpi=80)


def main() -> None:
    results = (ROOT / "out/bench/catalogue.md").read_text().splitlines()
    plot(ROOT / "docs/catalogue.png")
    text = PAGE.format(
        errors="\n".join(map(error_row, CATALOGUE)),
        speeds="\n".join(speed_row(op, results) for op in CATALOGUE),
        machine=results[0],
        summary=results[-1],
    )
    (ROOT / "docs/catalogue.md").write_text(text)


if __name__ == "__main__":
    main()
