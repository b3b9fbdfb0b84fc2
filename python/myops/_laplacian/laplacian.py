"""myops.laplacian, on top of myops.derivatives. Pickles name this module."""

import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from myops._derivatives.derivatives import check_points, compute
from myops._derivatives.run import Options

MAX_DIRECTIONS = 256


class Derivatives(NamedTuple):
    value: Tensor
    gradient: Tensor
    laplacian: Tensor


def laplacian(
    f: Callable[[Tensor], Tensor],
    x: Tensor,
    weights: Sequence[Tensor | float] | Tensor | None = None,
    *,
    compile: bool | None = None,
    strict: bool = False,
    independent: bool = False,
) -> Derivatives:
    """The value, gradient and Laplacian of `f` at each of the points `x`.

    `x` is [N, D]. `f` maps it to [N, ...], and must treat the points independently. The gradient is
    [N, ..., D]. The Laplacian has the value's shape, and is the sum over d of `weights[d]` times
    the second derivative in `x[:, d]`. The keywords are those of `derivatives`.
    """
    if torch.compiler.is_dynamo_compiling():
        uncompiled: Callable[..., Derivatives] = torch.compiler.disable(laplacian)
        return uncompiled(f, x, weights, compile=compile, strict=strict, independent=independent)
    check_points(x, "laplacian")
    if x.dim() != 2 or not 1 <= x.size(1) <= MAX_DIRECTIONS:
        raise ValueError(
            f"myops.laplacian: x must have the shape [N, D], with D from 1 to {MAX_DIRECTIONS}, "
            f"but it has {list(x.shape)}"
        )
    total = {(d, d): weight for d, weight in enumerate(_listed(weights, x.size(1)))}
    wanted = [(), *((d,) for d in range(x.size(1))), total]
    value, *slopes, summed = compute(
        f, x, wanted, None, Options("laplacian", compile, strict, independent)
    )
    return Derivatives(value, torch.stack(slopes, -1), summed)


def _listed(weights: Any, count: int) -> list[Any]:
    given = (
        [1.0] * count
        if weights is None
        else weights
        if isinstance(weights, Iterable)
        else [weights]
    )
    listed = [w if isinstance(w, numbers.Real) else torch.as_tensor(w) for w in given]
    if len(listed) != count or any(isinstance(w, Tensor) and w.numel() != 1 for w in listed):
        raise ValueError(
            f"myops.laplacian: weights must be a number for each of x's {count} columns, "
            f"but got {weights!r}"
        )
    return [w.reshape(()) if isinstance(w, Tensor) else w for w in listed]
