"""The public function, and its checks."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from myops._derivatives.request import Columns, Request, Sum, Weight
from myops._derivatives.run import Function, Options, differentiate

MAX_ORDER = 8  # As in csrc/formula/taylor.h.

Named = str | tuple[int, ...]


def derivatives(
    f: Function,
    x: Tensor,
    *wanted: Named | Mapping[Any, Weight],
    axes: str | None = None,
    compile: bool | None = None,
    strict: bool = False,
    independent: bool = False,
) -> tuple[Tensor, ...]:
    """Partial derivatives of `f` at each of the points `x`, each in the shape of `f(x)`.

    `x` is [..., D], and `f` maps it to [..., *features], treating the points independently. Each of
    `wanted` is a string of `axes`' letters, such as "txx"; a tuple of column numbers; or a dict
    from those to coefficients, for their weighted sum. "" and () give the value.

    `compile` builds loops: always, never, or with None once that repays. `strict` raises where a
    slow route would warn. `independent` vouches for an `f` that cannot be shown not to mix points.
    """
    if torch.compiler.is_dynamo_compiling():
        uncompiled: Any = torch.compiler.disable(derivatives)
        found: tuple[Tensor, ...] = uncompiled(
            f, x, *wanted, axes=axes, compile=compile, strict=strict, independent=independent
        )
        return found
    return compute(f, x, wanted, axes, Options("derivatives", compile, strict, independent))


def compute(
    f: Function, x: Tensor, wanted: Sequence[Any], axes: Any, options: Options
) -> tuple[Tensor, ...]:
    check_points(x, options.caller)
    if axes is not None and (
        not isinstance(axes, str) or not len(set(axes)) == len(axes) == x.size(-1)
    ):
        raise ValueError(
            f"myops.derivatives: axes must have a letter of its own for each of x's {x.size(-1)} "
            f"columns, but got {axes!r}"
        )
    if not wanted:
        raise TypeError('myops.derivatives: name at least one derivative, such as "xx" or (0, 0)')
    request = Request([_sum_of(each, x, axes) for each in wanted])
    return tuple(differentiate(f, x, request, options))


def check_points(x: object, caller: str) -> None:
    if not isinstance(x, Tensor) or x.dtype not in (torch.float32, torch.float64):
        given = x.dtype if isinstance(x, Tensor) else type(x).__name__
        raise TypeError(f"myops.{caller}: x must be a float32 or float64 tensor, but got {given}")
    if x.dim() == 0:
        raise ValueError(f"myops.{caller}: x must have the shape [..., D], but it has no axis")


def _sum_of(wanted: Any, x: Tensor, axes: str | None) -> Sum:
    terms: list[tuple[Weight, Columns]] = []
    for named, weight in wanted.items() if isinstance(wanted, Mapping) else [(wanted, 1.0)]:
        columns = _columns_of(named, x.size(-1), axes)
        if isinstance(weight, numbers.Real):
            terms += [(float(weight), columns)] * bool(weight)  # It must not spoil the sum.
        elif (
            isinstance(weight, Tensor)
            and weight.shape in ((), x.shape[:-1])
            and not weight.is_complex()
        ):
            terms.append((weight.to(x.dtype), columns))
        else:
            given = (
                f"the shape {list(weight.shape)}" if isinstance(weight, Tensor) else repr(weight)
            )
            raise ValueError(
                f"myops.derivatives: the coefficient of {named!r} must be a real number, or a "
                f"tensor of shape [] or {list(x.shape[:-1])}, but got {given}"
            )
    return terms


def _columns_of(named: Any, count: int, axes: str | None) -> Columns:
    if isinstance(named, str):
        if unknown := set(named) - set(axes or ""):
            advice = (
                f"is not one of axes={axes!r}"
                if axes
                else 'needs names for the columns, as in axes="tx"'
            )
            raise ValueError(
                f"myops.derivatives: the letter {min(unknown)!r} of {named!r} {advice}"
            )
        columns = [str(axes).index(letter) for letter in named]
    elif isinstance(named, (tuple, list)) and all(isinstance(c, numbers.Integral) for c in named):
        if not all(-count <= column < count for column in named):
            raise ValueError(
                f"myops.derivatives: {named!r} names a column that x, with {count}, lacks"
            )
        columns = [int(column) % count for column in named]
    else:
        raise TypeError(
            "myops.derivatives: a derivative is a string of letters, a tuple of column numbers, or "
            f"a dict from those to coefficients, but got {named!r}"
        )
    if len(columns) > MAX_ORDER:
        raise ValueError(f"myops.derivatives: orders go up to {MAX_ORDER}, but {named!r} is higher")
    return tuple(sorted(columns))
