"""Builds the usual contest for a pointwise operator: us, eager, torch.compile and relu."""

import types
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from timing import OURS, Work

Function = Callable[..., Tensor]


def compiled(function: Function, backend: Any = "inductor") -> Function:
    """Compiles for static shapes. The copy keeps Dynamo from sharing a cache between cases."""
    assert isinstance(function, types.FunctionType)
    copy = types.FunctionType(
        function.__code__.replace(),
        function.__globals__,
        argdefs=function.__defaults__,
        closure=function.__closure__,
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return torch.compile(copy, fullgraph=True, dynamic=False, backend=backend)


def forward(function: Function, arguments: Sequence[Any]) -> Work:
    return lambda: function(*arguments)


def forward_and_backward(function: Function, arguments: Sequence[Any]) -> Work:
    leaves = [a.detach().requires_grad_() if isinstance(a, Tensor) else a for a in arguments]
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    gradient = torch.randn_like(function(*leaves))
    return lambda: torch.autograd.grad(function(*leaves), tensors, gradient)


def contest(
    ours: Function,
    eager: Function,
    arguments: Sequence[Any],
    backward: bool = False,
    peers: Sequence[str] = ("eager", "compile", "relu"),
) -> dict[str, Work]:
    run = forward_and_backward if backward else forward
    entries = {
        "eager": lambda: run(eager, arguments),
        "compile": lambda: run(compiled(eager), arguments),
        "relu": lambda: run(torch.relu, arguments[:1]),
    }
    return {OURS: run(ours, arguments)} | {peer: entries[peer]() for peer in peers}
