"""A call of a module after myops.with_derivatives."""

import contextlib
import math
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from myops._derivatives import answers
from myops._derivatives.derivatives import check_points
from myops._derivatives.errors import Refusal, warn_or_raise
from myops._derivatives.run import Call, Options
from myops._torch import modes, saved

_CALLER = "with_derivatives"
# Beyond these, nested autograd is quicker for the few derivatives that an equation asks for.
_MOST_ROWS = 70
_MOST_DERIVATIVES = 1024  # Of the highest order, counting each order of the columns.

_WARNED: weakref.WeakSet[Module] = weakref.WeakSet()
_UNWATCHABLE: weakref.WeakSet[Module] = weakref.WeakSet()


class Answers(NamedTuple):
    order: int
    compile: bool | None


def run(
    wanted: Answers, forward: Callable[..., Any], module: Module, args: Any, kwargs: Any
) -> Any:
    given = {**dict(enumerate(args)), **kwargs}
    key, x = next(((k, v) for k, v in given.items() if isinstance(v, Tensor)), (None, None))

    def forward_of(points: Any) -> Any:
        own = [points if i == key else value for i, value in enumerate(args)]
        return forward(module, *own, **kwargs | ({key: points} if key in kwargs else {}))

    if x is None or not _is_for_training(x) or module in _UNWATCHABLE:
        return forward_of(x)
    try:
        _check_size(x, wanted.order)
    except (Refusal, TypeError, ValueError) as refusal:
        _warn(module, refusal)
        return forward_of(x)

    options = Options(_CALLER, wanted.compile, strict=True, independent=False, only_watches=True)
    plan = answers.plan_of_all(x.size(-1), wanted.order)
    gate = x.view_as(x) if type(x) is Tensor else x.as_subclass(Tensor)
    try:
        call = Call(lambda own: forward_of(_like(x, own)), gate, plan, options)
    except RuntimeError as error:
        if "already associated to a python object" not in str(error):
            raise
        _UNWATCHABLE.add(module)
        _warn(module, f"myops.{_CALLER}: PyTorch refuses Tensor.__new__ in a call that is watched")
        return forward_of(x)
    with contextlib.closing(call.tape):
        value = call.value
        try:
            call.check()
            if not (value.requires_grad and value.numel()):
                return value
            rows = call.rows(gate)
        except (Refusal, TypeError, ValueError) as refusal:
            _warn(module, refusal)
            return value
    plain = value if type(value) is Tensor else value.as_subclass(Tensor)
    return _like(value, answers.answering(plain, gate, rows, plan))


def _is_for_training(x: Tensor) -> bool:
    """A checkpoint's replay must save what its first run saved."""
    return (
        x.requires_grad
        and torch.is_grad_enabled()
        and modes.is_ordinary_call()
        and not (modes.is_autocast_on() or saved.has_hooks() or modes.is_in_autograd_function())
        and modes.is_plain(x if type(x) is Tensor else x.as_subclass(Tensor))
        and x.numel() > 0
    )


def _check_size(x: Tensor, order: int) -> None:
    check_points(x, _CALLER)
    columns = x.size(-1)
    if math.comb(columns + order, order) > _MOST_ROWS or columns**order > _MOST_DERIVATIVES:
        raise Refusal(
            f"myops.{_CALLER}: {columns} columns have too many derivatives up to order {order}"
        )


def _like(model: Tensor, tensor: Tensor) -> Tensor:
    """Of the same subclass, with the same attributes, such as a library's labels."""
    if type(model) in (Tensor, torch.nn.Parameter):
        return tensor
    made = tensor.as_subclass(type(model))
    vars(made).update(vars(model))
    return made


def _warn(module: Module, reason: object) -> None:
    if module not in _WARNED:
        what, _, place = str(reason).partition("\n")
        message = f"{what.partition('. ')[0]}. So {type(module).__name__} runs as before"
        warn_or_raise(f"{message}\n{place}" if place else message, None, raises=False)
        _WARNED.add(module)
