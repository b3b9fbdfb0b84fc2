"""Norms and softmaxes with learned parameters, against eager code and Inductor."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

import myops
import published_rows
from pointwise import Function, compiled
from timing import OURS, Case, Work

SHAPE = [8, 256, 1024]
MEAN_TARGETS: dict[str, dict[str, float]] = {
    "rows": {"eager": 4, "Inductor": 1.5},
    "rows-evaluator": {"eager": 2.5, "Inductor": 1},
}
TYPES = (torch.float32, torch.bfloat16)


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return F.rms_norm(x, x.shape[-1:], weight, 1e-6)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], weight, bias)


def leaves(dtype: torch.dtype, device: torch.device, *shapes: Sequence[int]) -> list[Tensor]:
    return [torch.randn(s, dtype=dtype, device=device, requires_grad=True) for s in shapes]


def with_backward(function: Function, arguments: Sequence[Tensor]) -> Work:
    incoming = torch.randn_like(arguments[0])
    return lambda: torch.autograd.grad(function(*arguments), arguments, incoming)


def twice(function: Function) -> Callable[..., Any]:
    """A penalty on the input's gradient, differentiated in every argument."""

    def gradients(first: Tensor, second: Tensor, *arguments: Tensor) -> Any:
        (slope,) = torch.autograd.grad(function(*arguments), arguments[0], first, create_graph=True)
        found = torch.autograd.grad(slope, arguments, second, allow_unused=True)
        return [gradient for gradient in found if gradient is not None]

    return gradients


def first_order(
    name: str, ours: Function, eager: Function, arguments: list[Tensor], *targets: float
) -> Case:
    functions = {OURS: ours, "eager": eager, "Inductor": compiled(eager)}
    return Case(
        f"{name}, {str(arguments[0].dtype).removeprefix('torch.')}",
        {who: with_backward(function, arguments) for who, function in functions.items()},
        dict(zip(("eager", "Inductor"), targets, strict=False)),
    )


def second_order(
    name: str, ours: Function, eager: Function, arguments: list[Tensor], *targets: float
) -> Case:
    given = [torch.randn_like(arguments[0]), torch.randn_like(arguments[0]), *arguments]
    traced = torch.compile(make_fx(twice(eager))(*given), dynamic=False, fullgraph=True)
    plain = [x.detach() for x in given]
    return Case(
        f"{name}, double backward, {str(arguments[0].dtype).removeprefix('torch.')}",
        {
            OURS: lambda: twice(ours)(*given),
            "eager": lambda: twice(eager)(*given),
            "Inductor": lambda: traced(*plain),
        },
        dict(zip(("eager", "Inductor"), targets, strict=True)),
    )


def norms(device: torch.device) -> Iterator[Case]:
    for dtype in TYPES:
        x, weight, bias = leaves(dtype, device, SHAPE, SHAPE[-1:], SHAPE[-1:])
        yield first_order("rms_norm", myops.rms_norm, rms_norm, [x, weight], 5, 2)
        yield second_order("rms_norm", myops.rms_norm, rms_norm, [x, weight], 6, 1.5)
        yield first_order("layer_norm", myops.layer_norm, layer_norm, [x, weight, bias], 1, 1.5)
        yield second_order("layer_norm", myops.layer_norm, layer_norm, [x, weight, bias], 4, 1.5)
        for length in (16, 65536):
            arguments = leaves(dtype, device, [x.numel() // length, length], [length])
            yield first_order(f"rms_norm, rows of {length}", myops.rms_norm, rms_norm, arguments, 1)
        grn = myops.define("bench", ndim=4)(published_rows.grn)
        arguments = leaves(dtype, device, [8, 28, 28, 512], [1, 1, 1, 512], [1, 1, 1, 512])
        yield first_order("GRN", grn, published_rows.grn, arguments, 3, 1)


def defined(compile: bool, device: torch.device) -> Iterator[Case]:
    for dtype in TYPES:
        for eager, shapes in (
            (published_rows.ada_layer_norm, [[8, 1, 1024]] * 2),
            (published_rows.poly_norm, [[1]] * 4),
            (published_rows.soft_capped_softmax, [[1]]),
        ):
            ours = myops.define(f"bench_{compile}", compile=compile)(eager)
            arguments = leaves(dtype, device, SHAPE, *shapes)
            if eager is published_rows.soft_capped_softmax:
                arguments[1].detach().fill_(30)
            yield first_order(eager.__name__, ours, eager, arguments)
