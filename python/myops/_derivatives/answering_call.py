"""A call of a module after myops.with_derivatives."""

import contextlib
import math
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from myops._derivatives import answers, subclasses
from myops._derivatives.derivatives import check_points
from myops._derivatives.errors import Refusal, warn_at
from myops._derivatives.run import Options, WatchedCall
from myops._torch import aten, modes, saved
from myops._tracing.errors import here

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

    if x is None and any(each.requires_grad for each in aten.tensors_in(given)):
        _warn(module, f"myops.{_CALLER}: no argument of this call is itself a tensor")
    if x is None or not _is_for_training(x) or module in _UNWATCHABLE:
        return forward_of(x)
    try:
        _check_size(x, wanted.order)
    except (Refusal, TypeError, ValueError) as refusal:
        _warn(module, refusal)
        return forward_of(x)

    options = Options(_CALLER, wanted.compile, strict=True, independent=False, only_watches=True)
    options = options._replace(has_subclasses=subclasses.is_labelled(x))
    request = answers.request_for_all(x.size(-1), wanted.order)
    gate = x.as_subclass(Tensor)
    try:
        watched = WatchedCall(
            lambda own: forward_of(subclasses.labelled_as(x, own)), gate, request, options
        )
    except RuntimeError as error:
        if "already associated to a python object" not in str(error):
            raise
        _stop_watching(module, "PyTorch refuses Tensor.__new__ in a call that is watched")
        return forward_of(x)
    with contextlib.closing(watched.tape):
        if watched.has_written_x:  # It has had a copy.
            _stop_watching(module, "forward writes to x")
            return forward_of(x)
        value, rows = watched.value, _rows_of(watched, module)
    if rows is None:
        return value
    return subclasses.labelled_as(
        value, answers.answering(subclasses.plain(value), gate, rows, request)
    )


def _rows_of(watched: WatchedCall, module: Module) -> Tensor | None:
    try:
        watched.check()
    except (Refusal, TypeError, ValueError) as refusal:
        _warn(module, refusal)
        return None
    if not (watched.depends_on_x() and watched.value.numel()):
        return None
    try:
        rows = watched.rows(watched.x)
    except Refusal as refusal:
        _warn(module, refusal)
        return None
    # A row that no one asks for gets a gradient of 0, which an infinity would turn into NaN.
    is_captured = rows.is_cuda and torch.cuda.is_current_stream_capturing()
    if is_captured or math.isfinite(rows.detach().sum()):
        return rows
    _warn(module, f"myops.{_CALLER}: a derivative up to that order is not finite in this call")
    return None


def _stop_watching(module: Module, reason: str) -> None:
    _UNWATCHABLE.add(module)
    _warn(module, f"myops.{_CALLER}: {reason}")


def _is_for_training(x: Tensor) -> bool:
    """A checkpoint's replay must save what its first run saved."""
    return (
        x.requires_grad
        and torch.is_grad_enabled()
        and modes.is_ordinary_call()
        and not (modes.is_autocast_on() or saved.has_hooks() or modes.is_in_autograd_function())
        and modes.is_plain(subclasses.plain(x))
        and x.numel() > 0
    )


def _check_size(x: Tensor, order: int) -> None:
    check_points(x, _CALLER)
    columns = x.size(-1)
    if math.comb(columns + order, order) > _MOST_ROWS or columns**order > _MOST_DERIVATIVES:
        raise Refusal(
            f"myops.{_CALLER}: {columns} columns have too many derivatives up to order {order}"
        )


def _warn(module: Module, reason: object) -> None:
    if module not in _WARNED:
        what, _, place = str(reason).partition("\n")
        message = f"{what.partition('. ')[0]}. So {type(module).__name__} runs as before"
        warn_at(f"{message}\n{place}" if place else message, here())
        _WARNED.add(module)
