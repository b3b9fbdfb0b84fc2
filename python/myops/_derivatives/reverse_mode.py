"""The derivatives by nested autograd, on the graph that f has left."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from myops._derivatives.request import Columns, Request, weighted_sum
from myops._torch import aten, modes, saved

# Autograd's third derivatives through these nodes are wrong.
_INEXACT = ("NativeLayerNormBackward", "NativeGroupNormBackward", "FusedRmsNormBackward")


def nodes_between(value: Tensor, x: Any) -> list[Any]:
    return saved.nodes_leading_to([x.grad_fn], [value])


def inexact_node(nodes: Sequence[Any]) -> str | None:
    for node in nodes:
        name: str = node.name()
        if name.startswith(_INEXACT) or saved.is_training_batch_norm(node):
            return name
    return None


def function_with_hidden_state(
    nodes: Sequence[Any], depends_on_x: Callable[[Tensor], Any]
) -> str | None:
    """One whose backward takes for constant something that its forward made from x."""
    for node in nodes:
        if isinstance(node, torch.autograd.function.BackwardCFunction):
            for tensor in aten.tensors_in([getattr(node, "saved_tensors", ()), vars(node)]):
                if tensor.is_floating_point() and not tensor.requires_grad and depends_on_x(tensor):
                    return type(node).__name__
    return None


def by_reverse_mode(
    value: Tensor, x: Tensor, request: Request, nodes: Sequence[Any], caller: str
) -> list[Tensor]:
    functions = [n for n in nodes if isinstance(n, torch.autograd.function.BackwardCFunction)]
    checks = bool(functions) and not modes.is_transformed()
    leading = x.shape[:-1]
    outputs = value.reshape(*leading, math.prod(value.shape[len(leading) :])).unbind(-1)

    @functools.cache
    def gradient_of(output: int, columns: Columns) -> Sequence[Tensor]:
        lower = gradient_of(output, columns[:-1])[columns[-1]] if columns else outputs[output]
        if not lower.requires_grad:
            return torch.zeros_like(x).unbind(-1)
        # A seed that requires a gradient shows whether each backward can be differentiated.
        seed = torch.ones_like(lower, requires_grad=checks)
        return torch.autograd.grad(lower, x, seed, create_graph=True, materialize_grads=True)[
            0
        ].unbind(-1)

    def derivative(columns: Columns) -> Tensor:
        if not columns or not outputs:
            return value
        parts = [gradient_of(i, columns[:-1])[columns[-1]] for i in range(len(outputs))]
        return torch.stack(parts, -1).view(value.shape).to(value)

    try:
        with _checking(functions if checks and request.rows.order > 1 else (), caller):
            return [
                weighted_sum([(w, derivative(own)) for w, own in terms], value)
                for terms in request.wanted
            ]
    finally:
        gradient_of.cache_clear()  # It refers to itself, and would keep the graph alive.


@contextlib.contextmanager
def _checking(functions: Sequence[Any], caller: str) -> Iterator[None]:
    with contextlib.ExitStack() as hooks:
        for node in functions:
            hooks.enter_context(
                node.register_hook(functools.partial(_check_backward, type(node).__name__, caller))
            )
        yield


def _check_backward(
    name: str, caller: str, results: Sequence[Any], incoming: Sequence[Any]
) -> None:
    if not any(gradient is not None and gradient.requires_grad for gradient in incoming):
        return
    for result in results:
        is_cut_off = result is not None and (
            result.grad_fn.name().endswith("::Error")
            if result.grad_fn
            else not result.requires_grad
        )
        if is_cut_off and result.ne(0).any():
            raise RuntimeError(
                f"myops.{caller}: {name} cannot be differentiated, so higher derivatives through "
                "it are unknown. Write that torch.autograd.Function's backward in PyTorch's "
                "operators, without once_differentiable or no_grad"
            )
