"""A result whose derivatives in x are already known, so that autograd.grad only looks them up."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from myops import _C
from myops._derivatives.plan import Plan


@functools.lru_cache(64)
def plan_of_all(columns: int, order: int) -> Plan:
    top = itertools.combinations_with_replacement(range(columns), order)
    return Plan([[(1.0, own)] for own in top])


@dataclass
class _Graph:
    """The one that the module's own forward has left, from `x` to `value`."""

    x: Tensor
    value: Tensor
    has_answered: bool = False


class _Known(torch.autograd.Function):
    """All the derivatives of one order, as [columns ** order, *value.shape]; or the value.

    A pass that wants only x's gradient gets it from the next order. Any other goes through a true
    history: that of the rows, or for the value the module's own.
    """

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, x: Tensor, value: Tensor, graph: _Graph, higher: list[Tensor]
    ) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.graph, ctx.higher, ctx.is_value = graph, higher, rows.dim() == value.dim()
        return (value if ctx.is_value else rows).clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        graph: _Graph = ctx.graph
        if gradient is None:
            return (None,) * 5
        wants_only_x, watches_inside = _C.wanted_behind(graph.value, graph.x)
        if watches_inside and not ctx.is_value:
            raise RuntimeError(
                "myops.with_derivatives: a derivative that came from its rows has no gradient in a "
                "tensor inside the module. Retain that tensor's gradient before the first call of "
                "autograd.grad, or call myops.revert on the module"
            )
        if wants_only_x and ctx.higher:
            graph.has_answered = True
            return None, _contracted(gradient, ctx.higher[0], graph.x), None, None, None
        # Once the rows are in a loss, the value's gradient goes along at no cost.
        if ctx.is_value and (watches_inside or not graph.has_answered):
            return None, None, gradient, None, None
        return gradient, None, None, None, None


def _contracted(gradient: Tensor, higher: Tensor, x: Tensor) -> Tensor:
    columns = x.size(-1)
    shape = (len(higher) // columns, x.numel() // columns, -1)
    products = gradient.reshape(shape) * higher.view(columns, *shape)
    return products.permute(2, 0, 1, 3).sum((2, 3)).contiguous().view(x.shape)


def answering(value: Tensor, x: Tensor, rows: Tensor, plan: Plan) -> Tensor:
    """Nothing that `value` has read of x may have bypassed this tensor."""
    graph, each = _Graph(x, value), rows.unbind()
    higher: list[Tensor] = []
    for order in range(plan.rows.order, 0, -1):
        named = itertools.product(range(x.size(-1)), repeat=order)
        own = torch.stack([each[plan.rows.place[tuple(sorted(columns))]] for columns in named])
        higher = [_Known.apply(own, x, value, graph, higher)]
    result: Tensor = _Known.apply(each[0], x, value, graph, higher)
    return result
