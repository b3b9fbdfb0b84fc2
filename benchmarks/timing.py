"""Times contenders in turn, so that a noisy machine treats them alike."""

import contextlib
import gc
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch

import memory

Work = Callable[[], object]
OURS = "myops"
SECONDS_PER_TURN = 0.004


@dataclass
class Case:
    """`faster` maps a peer to how many times faster than it we aim to be.

    `or_within` waives those targets if we take at most that multiple of that peer's time.
    `peak` is the most memory that we aim to hold: in bytes, or as a multiple of a peer's.
    `keeps` is the share of eager's memory that we aim to keep for backward, in `forwards`.
    """

    name: str
    contenders: dict[str, Work]
    faster: dict[str, float] = field(default_factory=dict)
    or_within: tuple[str, float] | None = None
    elements: int = 0
    forwards: dict[str, Work] = field(default_factory=dict)
    keeps: float | None = None
    count_kept: Callable[[Work], int] | None = None  # If not by saved-tensor hooks.
    peak: int | tuple[str, float] | None = None
    setting: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext


@dataclass
class Result:
    case: Case
    seconds: dict[str, float]
    quartiles: tuple[float, float]  # Of our own time.
    peak_bytes: dict[str, int]
    kept_bytes: dict[str, int]

    def speedup(self, peer: str) -> float:
        return self.seconds[peer] / self.seconds[OURS]

    def holds(self) -> bool:
        if self.case.keeps and self.kept_bytes[OURS] > self.case.keeps * self.kept_bytes["eager"]:
            return False
        if peak := self.case.peak:
            most = peak if isinstance(peak, int) else peak[1] * self.peak_bytes[peak[0]]
            if self.peak_bytes[OURS] > most:
                return False
        if (waiver := self.case.or_within) and 1 / self.speedup(waiver[0]) <= waiver[1]:
            return True
        return all(self.speedup(peer) >= target for peer, target in self.case.faster.items())


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def settle_allocator() -> None:
    """Makes glibc keep freed blocks of up to 32 MiB, as it does in any long-running process.

    Otherwise whoever allocates most, which is the eager formula, is also charged for page faults.
    """
    torch.empty(31 << 20, dtype=torch.uint8)


def _turn(work: Work, repeats: int, device: torch.device) -> float:
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    synchronize()
    return (time.perf_counter() - start) / repeats


def peak_bytes(work: Work, device: torch.device) -> int:
    """The most tensor memory that one call holds at once, its results included."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    return max(memory.history(work))


def allocated_bytes(forward: Work, device: torch.device) -> int:
    """What one call leaves allocated, its results included. Hooks would stop any recomputing."""
    if device.type == "cuda":
        before, _results = torch.cuda.memory_allocated(), forward()
        return torch.cuda.memory_allocated() - before
    return memory.history(forward)[-1]


def kept_bytes(forward: Work) -> int:
    """What autograd keeps for backward, apart from parameters."""
    kept: dict[int, torch.UntypedStorage] = {}

    def pack(tensor: torch.Tensor) -> None:
        base = tensor if tensor._base is None else tensor._base
        if not isinstance(base, torch.nn.Parameter):
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda _: torch.empty(0)):
        forward()
    return sum(storage.nbytes() for storage in kept.values())


def measure(case: Case, device: torch.device, seconds: float) -> Result:
    """The median over at least five rounds, each of which gives every contender one turn."""
    with case.setting():
        repeats = {}
        for name, work in case.contenders.items():
            _turn(work, 2, device)
            repeats[name] = max(1, round(SECONDS_PER_TURN / _turn(work, 1, device)))
        samples: dict[str, list[float]] = {name: [] for name in case.contenders}
        gc.collect()
        deadline = time.perf_counter() + seconds
        while time.perf_counter() < deadline or len(samples[OURS]) < 5:
            for name, work in case.contenders.items():
                if repeats[name] > 1:
                    work()  # Refills the cache that the previous contender emptied.
                samples[name].append(_turn(work, repeats[name], device))
        low, _, high = statistics.quantiles(samples[OURS])
        return Result(
            case,
            {name: statistics.median(times) for name, times in samples.items()},
            (low, high),
            {name: peak_bytes(work, device) for name, work in case.contenders.items()},
            {
                name: (case.count_kept or kept_bytes)(forward)
                for name, forward in case.forwards.items()
            },
        )
