"""Draws docs/speedups.png and docs/kept.png from the tables of docs/benchmarks.md."""

import re
from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parents[1] / "docs"
PEERS = {
    "Activations": ("eager", "torch.compile"),
    "Norms and softmaxes": ("eager", "torch.compile"),
    "Derivatives of a network": ("nested autograd", "make_fx and torch.compile"),
}


def first_table(page: str, section: str) -> list[list[str]]:
    table = re.findall(r"(?:^\|.*\n)+", page.partition(f"## {section}\n")[2], re.MULTILINE)[0]
    return [line.replace("`", "").strip("| ").split(" | ") for line in table.splitlines()[2:]]


def draw_bars(axes: Axes, rows: list[list[str]], labels: Sequence[str], digits: int) -> None:
    """The labels are those of the columns from the third on."""
    height = 0.8 / len(labels)
    for column, label in enumerate(labels):
        values = [float(row[2 + column].removesuffix("x")) for row in rows]
        places = [row - 0.4 + height * (column + 0.5) for row in range(len(rows))]
        bars = axes.barh(places, values, height, label=label)
        axes.bar_label(bars, fmt=f"%.{digits}f", padding=2, fontsize=8)
    axes.set_yticks(range(len(rows)), [row[0] for row in rows])
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()


def draw_speedups(page: str) -> Figure:
    tables = [first_table(page, section) for section in PEERS]
    figure = Figure(figsize=(8, 10), layout="constrained")
    panels = figure.subplots(len(tables), sharex=True, height_ratios=list(map(len, tables)))
    for axes, (section, peers), rows in zip(panels, PEERS.items(), tables, strict=True):
        draw_bars(axes, rows, [f"against {peer}" for peer in peers], digits=1)
        axes.set_title(section, loc="left")
        axes.legend()
    panels[-1].set_xlabel("How many times faster myops is. Left of the line, it is slower.")
    return figure


def draw_kept(page: str) -> Figure:
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    ways = ("myops.convert", "torch.compile", "torch.compile, budget 0.5")
    draw_bars(axes, first_table(page, "Whole models"), ways, digits=2)
    axes.set_xlabel("Memory kept for backward, as a share of eager's. Less is better.")
    figure.legend(loc="outside upper center", ncols=len(ways))
    return figure


def main() -> None:
    page = (DOCS / "benchmarks.md").read_text()
    draw_speedups(page).savefig(DOCS / "speedups.png", dpi=90)
    draw_kept(page).savefig(DOCS / "kept.png", dpi=90)


if __name__ == "__main__":
    main()
