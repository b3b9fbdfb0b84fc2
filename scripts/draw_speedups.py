"""Draws docs/speedups.png from the tables of docs/benchmarks.md."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parents[1] / "docs"
SECTIONS = ("Activations", "Norms and softmaxes", "Derivatives of a network")
PEERS = ("eager", "torch.compile")


def first_table(page: str, section: str) -> list[list[str]]:
    """Its rows have a case, our time, and our speed against each of the peers."""
    table = re.findall(r"(?:^\|.*\n)+", page.partition(f"## {section}\n")[2], re.MULTILINE)[0]
    return [line.replace("`", "").strip("| ").split(" | ") for line in table.splitlines()[2:]]


def main() -> None:
    page = (DOCS / "benchmarks.md").read_text()
    tables = [first_table(page, section) for section in SECTIONS]
    figure = Figure(figsize=(8, 10), layout="constrained")
    panels = figure.subplots(len(tables), sharex=True, height_ratios=list(map(len, tables)))
    for axes, section, rows in zip(panels, SECTIONS, tables, strict=True):
        for column, peer in enumerate(PEERS):
            speedups = [float(row[2 + column].removesuffix("x")) for row in rows]
            places = [row + 0.4 * column - 0.2 for row in range(len(rows))]
            bars = axes.barh(places, speedups, 0.4, label=f"against {peer}")
            axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=8)
        axes.set_yticks(range(len(rows)), [row[0] for row in rows])
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_title(section, loc="left")
        axes.invert_yaxis()
    panels[0].legend()
    panels[-1].set_xlabel("How many times faster myops is. Left of the line, it is slower.")
    figure.savefig(DOCS / "speedups.png", dpi=90)


if __name__ == "__main__":
    main()
