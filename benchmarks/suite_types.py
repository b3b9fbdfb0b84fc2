"""16-bit data against our own float32, and memory bandwidth against a copy."""

from collections.abc import Iterator

import torch

import formulas
import myops
from pointwise import contest, forward
from suite_catalogue import operators
from table import BY_NAME
from timing import OURS, Case, one_thread


def against_float32(dtype: torch.dtype, device: torch.device) -> Iterator[Case]:
    for name, _, inputs, numbers in operators([2**16], torch.float32, device):
        narrow = [x.to(dtype) for x in inputs]
        contenders = {
            OURS: forward(getattr(myops, name), (*narrow, *numbers)),
            "float32": forward(getattr(myops, name), (*inputs, *numbers)),
        }
        yield Case(name, contenders, {"float32": 1 / 1.15}, setting=one_thread)


def bandwidth(device: torch.device) -> Iterator[Case]:
    """The copy moves as many bytes as the operator must. A GPU gets larger tensors."""
    rows = 8192 if device.type == "cuda" else 512
    for dtype in (torch.bfloat16, torch.float32):
        both = torch.randn(rows, 8192, dtype=dtype, device=device)
        x, y = (half.contiguous() for half in both.chunk(2, -1))
        columns = [torch.rand(4096, device=device) + 0.5 for _ in range(2)]
        channels = torch.rand(1, 64, 1, device=device) + 0.5
        swiglu, geglu = (BY_NAME[name].eager for name in ("swiglu", "geglu"))
        for name, ours, eager, arguments in [
            ("gaussian", myops.gaussian, formulas.gaussian, (x, 0.25, 0.7)),
            ("gaussian, learned [4096]", myops.gaussian, formulas.gaussian, (x, *columns)),
            (
                "snake, learned [1, 64, 1]",
                myops.snake,
                formulas.snake,
                (x.view(-1, 64, 8192), channels),
            ),
            ("geglu", myops.geglu, geglu, (x, y)),
            (
                "packed swiglu",
                myops.packed(myops.swiglu),
                lambda x, f=swiglu: f(*x.chunk(2, -1)),
                (both,),
            ),
        ]:
            read = sum(a.nbytes for a in arguments if torch.is_tensor(a))
            for backward in (False, True):
                moved = (3 * read + 2 * x.nbytes) if backward else read + x.nbytes
                source, target = torch.zeros(2, moved // 8, device=device)
                contenders = contest(
                    ours, lambda *a, f=eager, t=dtype: f(*a).to(t), arguments, backward, ["compile"]
                )
                contenders["copy"] = forward(target.copy_, [source])
                label = f"{name}, {str(dtype).removeprefix('torch.')}{', with backward' * backward}"
                yield Case(label, contenders, {"copy": 0.9} if device.type == "cuda" else {})
