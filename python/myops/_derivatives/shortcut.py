"""Records the commonest layers from above autograd, which is quicker than through the tape."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from myops import functional
from myops._derivatives.points import Points
from myops._derivatives.tape import Tape
from myops._torch import modes, saved

_ATEN = torch.ops.aten
# What to run for each, and the operator to record. Each gives a new tensor with the same rows.
_LAYERS: dict[Any, tuple[Callable[..., Tensor], Any]] = {
    F.linear: (F.linear, _ATEN.linear.default),
    **dict.fromkeys([torch.tanh, Tensor.tanh], (functional.tanh, torch.ops.myops.tanh.default)),
    **dict.fromkeys([torch.sin, Tensor.sin], (torch.sin, _ATEN.sin.default)),
    **dict.fromkeys([torch.sigmoid, Tensor.sigmoid], (torch.sigmoid, _ATEN.sigmoid.default)),
    F.silu: (F.silu, _ATEN.silu.default),
}


def run(tape: Tape, points: Points, function: Any, args: Any, kwargs: Any) -> Tensor | None:
    """None, with nothing done, unless this is a plain call on a matrix of points."""
    if function not in _LAYERS or not args or (kwargs and kwargs != {"inplace": False}):
        return None
    x, *others = args
    if not (
        modes.is_plain(x)
        and x.dim() == 2
        and x.dtype in (torch.float32, torch.float64)
        and (function is not F.linear or _are_weight_and_bias(points, *others))
        and torch.is_grad_enabled()
        and not (modes.is_autocast_on() or modes.is_in_autograd_function() or saved.has_hooks())
        and modes.innermost_dispatch_mode() is tape
        and (rows := points.along_first_axis(x))
    ):
        return None
    compute, op = _LAYERS[function]
    with modes.without_innermost_dispatch_mode():
        if not modes.is_ordinary_call():
            return None
        result = tape.record_call(op, compute, x, others)
    if result is not None:
        points.note_new(result, *rows)
    return result


def _are_weight_and_bias(points: Points, weight: Any = None, bias: Any = None) -> bool:
    return all(
        modes.is_plain(tensor) and tensor.dim() == rank and points.dependence_of(tensor) is None
        for tensor, rank in ((weight, 2), (bias, 1))[: 1 + (bias is not None)]
    )
