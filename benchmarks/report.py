"""Turns results into a Markdown table and a plot."""

import platform
import re
import statistics
from pathlib import Path

import torch

from myops import _C
from timing import OURS, Result


def describe_machine(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{names[0] if names else platform.machine()}, {_C.cpu_capability()}, "
        f"{torch.get_num_threads()} threads, torch {torch.__version__}"
    )


def _time(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.3g} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.3g} µs"


def _ratio(result: Result, peer: str) -> str:
    if peer not in result.seconds:
        return ""
    target = result.case.faster.get(peer)
    return f"{result.speedup(peer):.2f}x" + (f" (≥ {target:.3g})" if target else "")


def table(results: list[Result]) -> str:
    peers = list(dict.fromkeys(p for r in results for p in r.seconds if p != OURS))
    memory = f"Peak MiB: {', '.join(['ours', *peers])}"
    rows = [["Case", "Our time", *(f"Speed against {p}" for p in peers), memory, "Target"]]
    if shows_kept := any(result.kept_bytes for result in results):
        rows[0].insert(-1, "MiB kept for backward")
    rows.append(["---"] * len(rows[0]))
    for result in results:
        low, high = result.quartiles
        peaks = [result.peak_bytes.get(name) for name in (OURS, *peers)]
        rows.append(
            [
                result.case.name,
                f"{_time(result.seconds[OURS])} ±{50 * (high - low) / result.seconds[OURS]:.0f}%",
                *(_ratio(result, peer) for peer in peers),
                ", ".join("-" if peak is None else f"{peak / 2**20:.3g}" for peak in peaks),
                ("holds" if result.holds() else "MISSED") if result.case.faster else "",
            ]
        )
        if shows_kept:
            kept = (result.kept_bytes.get(name) for name in (OURS, *peers))
            rows[-1].insert(-1, ", ".join("-" if n is None else f"{n / 2**20:.3g}" for n in kept))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def mean_against_the_faster_peer(results: list[Result]) -> str:
    speedups = {r.case.name: min(map(r.speedup, r.case.faster)) for r in results}
    lowest = min(speedups, key=speedups.__getitem__)
    return (
        f"Against the faster peer of each case: geometric mean "
        f"{statistics.geometric_mean(speedups.values()):.2f}x, "
        f"lowest {speedups[lowest]:.2f}x ({lowest})."
    )


def means_against_each_peer(results: list[Result], targets: dict[str, float]) -> str:
    """For each type, which ends a case's name."""
    lines = []
    for kind in dict.fromkeys(result.case.name.rpartition(" ")[2] for result in results):
        own = [result for result in results if result.case.name.endswith(f" {kind}")]
        for peer, target in targets.items():
            mean = statistics.geometric_mean(result.speedup(peer) for result in own)
            verdict = "holds" if mean >= target else "MISSED"
            lines.append(
                f"- {kind}, geometric mean against {peer}: {mean:.2f}x (≥ {target}) {verdict}"
            )
    return "\n".join(lines)


def plot_sizes(results: list[Result], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    figure.suptitle(f"gaussian, float32: {title}")
    passes = list(dict.fromkeys(result.case.name.split(",")[0] for result in results))
    for axes, name in zip(figure.subplots(1, len(passes), sharey=True), passes, strict=True):
        series = [result for result in results if result.case.name.split(",")[0] == name]
        elements = [result.case.elements for result in series]
        for contender in series[0].seconds:
            nanoseconds = [r.seconds[contender] / r.case.elements * 1e9 for r in series]
            axes.loglog(elements, nanoseconds, "o-", label=contender)
        axes.set_xscale("log", base=2)
        axes.set(title=name, xlabel="elements", ylabel="ns per element")
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(path, dpi=90)
