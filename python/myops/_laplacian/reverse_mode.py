"""The whole function's rows by nested autograd, for what derivatives cannot be carried through."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from myops._laplacian import points
from myops._torch import aten


def rows_by_reverse_mode(
    f: Callable[[Tensor], Tensor], x: Tensor, weights: Tensor | None
) -> Tensor:
    x = x.view_as(x) if x.requires_grad else x.detach().clone().requires_grad_()

    def gradient_of(column: Tensor) -> Tensor:
        if not column.requires_grad:
            return torch.zeros_like(x)
        # A seed that requires a gradient shows whether each backward can be differentiated.
        seed = torch.ones_like(column, requires_grad=True)
        return torch.autograd.grad(column, x, seed, create_graph=True, materialize_grads=True)[0]

    value = f(x)
    columns = []
    with _checking_graph(value, x):
        for column in value.reshape(len(x), math.prod(value.shape[1:])).unbind(1):
            gradient = gradient_of(column)
            diagonal = torch.stack(
                [gradient_of(s)[:, d] for d, s in enumerate(gradient.unbind(1))], 1
            )
            total = diagonal.sum(1) if weights is None else diagonal @ weights
            columns.append(torch.cat([column[None], gradient.T.to(value), total[None].to(value)]))
    rows = torch.stack(columns, -1) if columns else value.new_empty(0)
    return rows.view(x.size(1) + 2, *value.shape)


@contextlib.contextmanager
def _checking_graph(value: Tensor, x: Tensor) -> Iterator[None]:
    seen, unvisited = {None, x.grad_fn}, [value.grad_fn]
    with contextlib.ExitStack() as hooks:
        while unvisited:
            node: Any = unvisited.pop()
            if node in seen:
                continue
            seen.add(node)
            unvisited += (following for following, _ in node.next_functions)
            if (shape := aten.shape_in_training_batch_norm(node)) and shape[0] > 1:
                raise points.refuse("batch norm in training")
            if isinstance(node, torch.autograd.function.BackwardCFunction):
                check = functools.partial(_check_backward, type(node).__name__)
                hooks.enter_context(node.register_hook(check))
        yield


def _check_backward(name: str, results: Sequence[Any], incoming: Sequence[Any]) -> None:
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
                f"myops.laplacian: {name} cannot be differentiated, so the Laplacian through it is "
                "unknown. Write that torch.autograd.Function's backward in PyTorch's operators, "
                "without once_differentiable or no_grad"
            )
