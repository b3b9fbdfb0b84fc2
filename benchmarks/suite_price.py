"""The price of ReLU, from a tiny call to one that outgrows the caches."""

import contextlib
import os
from collections.abc import Iterator

import torch

import formulas
import myops
from myops import _C
from pointwise import contest, forward
from suite_gaussian import MEAN, SIGMA
from timing import OURS, Case


def against_relu(name: str, power: int, at_most: float, device: torch.device) -> Case:
    x = torch.randn(2**power, device=device)
    numbers = (MEAN, SIGMA) if name == "gaussian" else ()
    contenders = {
        OURS: forward(getattr(myops, name), (x, *numbers)),
        "relu": forward(torch.relu, [x]),
    }
    return Case(f"{name}, 2^{power}", contenders, {"relu": 1 / at_most})


@contextlib.contextmanager
def only_avx2() -> Iterator[None]:
    before = _C.cpu_capability()
    _C.cap_cpu_capability("avx2")
    with torch._inductor.config.patch({"cpp.simdlen": 256}):
        yield
    _C.cap_cpu_capability(before)


def cases(device: torch.device) -> Iterator[Case]:
    yield against_relu("gaussian", 10, 1.5, device)
    for name in ("gaussian", "tanh", "celu"):
        yield against_relu(name, 22, 1.25, device)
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
    arguments = (torch.randn(2**20, device=device), MEAN, SIGMA)
    contenders = contest(myops.gaussian, formulas.gaussian, arguments, peers=["compile"])
    yield Case("gaussian, 2^20, AVX2 only", contenders, {"compile": 2}, setting=only_avx2)
