"""A result whose derivatives in x are already known, so that autograd.grad only looks them up."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from myops import _C
from myops._derivatives.request import Request


@functools.lru_cache(64)
def request_for_all(columns: int, order: int) -> Request:
    top = itertools.combinations_with_replacement(range(columns), order)
    return Request([[(1.0, own)] for own in top])


@dataclass
class _Shared:
    """What the nodes of one call share."""

    x: Tensor
    has_answered: bool = False


class _Order(NamedTuple):
    is_value: bool
    higher: Tensor | None  # The next order's derivatives, with an axis for the last column.


class _Known(torch.autograd.Function):
    """All the derivatives of one order, as [columns ** order * outputs, points]; or the value.

    A pass that wants only x's gradient gets it from the next order. Any other goes through a true
    history: that of the rows, or for the value the module's own.
    """

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, x: Tensor, value: Tensor, shared: _Shared, order: _Order
    ) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(value, order.higher)
        ctx.shared, ctx.is_value = shared, order.is_value
        return value.clone() if order.is_value else rows.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        shared: _Shared = ctx.shared
        if gradient is None:
            return (None,) * 5
        (value, higher), is_value = ctx.saved_tensors, ctx.is_value
        wants_only_x, watches_inside = _C.wanted_behind(value, shared.x)
        if watches_inside and not is_value:
            raise RuntimeError(
                "myops.with_derivatives: a derivative that came from its rows has no gradient in a "
                "tensor inside the module. Retain that tensor's gradient before the first call of "
                "autograd.grad, or call myops.revert on the module"
            )
        if wants_only_x and higher is not None:
            shared.has_answered |= torch.is_grad_enabled()
            if is_value:
                gradient = gradient.reshape(higher.size(2), -1).t()
            return None, _contracted(gradient, higher, shared.x.shape), None, None, None
        # Once the rows are in a loss, the value's gradient goes along at no cost.
        if is_value and (watches_inside or not shared.has_answered):
            return None, None, gradient, None, None
        return gradient, None, None, None, None


def _contracted(gradient: Tensor, higher: Tensor, shape: torch.Size) -> Tensor:
    """The points stand last in both, since ATen is slow along a short last axis."""
    found = (higher * gradient).sum(1).t().contiguous()
    return found if len(shape) == 2 else found.view(shape)


def answering(value: Tensor, x: Tensor, rows: Tensor, request: Request) -> Tensor:
    """Nothing that `value` has read of x may have bypassed this tensor."""
    shared, columns, points = _Shared(x), x.size(-1), x.numel() // x.size(-1)
    each = rows.reshape(len(rows), points, -1).mT.unbind()
    higher = None
    for order in range(request.rows.order, 0, -1):
        named = itertools.product(range(columns), repeat=order)
        own = torch.cat([each[request.rows.place[tuple(sorted(one))]] for one in named])
        known = _Known.apply(own, x, value, shared, _Order(False, higher))
        higher = known.view(columns, -1, points)
    first = each[0].t().reshape(value.shape)
    result: Tensor = _Known.apply(first, x, value, shared, _Order(True, higher))
    return result
