"""Makes a module answer autograd.grad from derivatives that it computes in one pass."""

import dataclasses
import numbers

from torch.nn import Module

from myops._convert import Model
from myops._derivatives.derivatives import MAX_ORDER
from myops._fusion import candidates, subclass
from myops._fusion.capture import Conversion
from myops._kit import build


def with_derivatives(net: Model, order: int = 2, *, compile: bool | None = None) -> Model:
    """Changes `net` in place, so that its derivatives in its first tensor argument are quick.

    `torch.autograd.grad(..., x, create_graph=True)` of its result is then answered, up to `order`,
    from derivatives that the call has computed in one pass. All else is ordinary autograd's answer.
    `compile` is as in `derivatives`, and `revert` undoes the change. Returns `net`.
    """
    if not isinstance(net, Module):
        raise TypeError(
            f"myops.with_derivatives takes a torch.nn.Module, but got {type(net).__name__}"
        )
    if not isinstance(order, numbers.Integral) or not 1 <= order <= MAX_ORDER:
        raise ValueError(
            f"myops.with_derivatives: order must be a whole number from 1 to {MAX_ORDER}, "
            f"but got {order!r}"
        )
    conversion = subclass.conversion_of(type(net)) or Conversion(type(net), False, fuses=False)
    if obstacle := candidates.obstacle_to_subclass(net, conversion.original):
        raise TypeError(
            f"myops.with_derivatives cannot change this {type(net).__name__}: {obstacle}. "
            "Pass a module that holds it, such as torch.nn.Sequential(net)"
        )
    if compile:
        build.find_compiler()
    answers = int(order), compile
    subclass.set_class(
        net, subclass.converted_class(dataclasses.replace(conversion, answers=answers))
    )
    return net
