"""The public function, and its checks."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
import torch.nn.attention
from torch import Tensor

from myops._laplacian.reverse_mode import rows_by_reverse_mode
from myops._laplacian.sweep import Sweep

MAX_DIRECTIONS = 256


class Derivatives(NamedTuple):
    value: Tensor
    gradient: Tensor
    laplacian: Tensor


def laplacian(
    f: Callable[[Tensor], Tensor],
    x: Tensor,
    weights: Sequence[Tensor | float] | Tensor | None = None,
) -> Derivatives:
    """The value, gradient and Laplacian of `f` at each of the points `x`, in one forward pass.

    `x` is [N, D]. `f` maps it to [N, ...], and must treat the points independently. The gradient is
    [N, ..., D]. The Laplacian has the value's shape, and is the sum over d of `weights[d]` times
    the second derivative in `x[:, d]`. All three can be differentiated.
    """
    if torch.compiler.is_dynamo_compiling():
        uncompiled: Callable[..., Derivatives] = torch.compiler.disable(laplacian)
        return uncompiled(f, x, weights)
    _check_points(x)
    scales = _as_tensor(weights, x)

    def checked(points: Tensor) -> Tensor:
        value = f(points)
        if not (isinstance(value, Tensor) and value.is_floating_point()):
            given = value.dtype if isinstance(value, Tensor) else type(value).__name__
            raise TypeError(
                f"myops.laplacian: f must return a real floating-point tensor, but gave {given}"
            )
        if value.shape[:1] != x.shape[:1]:
            raise ValueError(
                f"myops.laplacian: f must return a row for each of the {len(x)} points, "
                f"but gave the shape {list(value.shape)}"
            )
        return value

    records = torch.is_grad_enabled()
    with (
        torch.inference_mode(False),
        torch.enable_grad(),  # It tells which tensors depend on x.
        torch.autocast(x.device.type, enabled=False),
        # The other kernels of attention have no second derivatives.
        torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
    ):
        rows = Sweep(x, scales, records).run(checked) if x.numel() else None
        if rows is None:
            rows = rows_by_reverse_mode(checked, x, scales)
    rows = rows if records else rows.detach()
    return Derivatives(rows[0], rows[1:-1].movedim(0, -1), rows[-1])


def _check_points(x: object) -> None:
    if not isinstance(x, Tensor) or x.dtype not in (torch.float32, torch.float64):
        given = x.dtype if isinstance(x, Tensor) else type(x).__name__
        raise TypeError(f"myops.laplacian: x must be a float32 or float64 tensor, but got {given}")
    if x.dim() != 2 or not 1 <= x.size(1) <= MAX_DIRECTIONS:
        raise ValueError(
            f"myops.laplacian: x must have the shape [N, D], with D from 1 to {MAX_DIRECTIONS}, "
            f"but it has {list(x.shape)}"
        )


def _as_tensor(weights: Sequence[Tensor | float] | Tensor | None, x: Tensor) -> Tensor | None:
    if weights is None:
        return None
    listed = weights if isinstance(weights, Iterable) else [weights]
    parts = [torch.as_tensor(weight, dtype=x.dtype, device=x.device) for weight in listed]
    if len(parts) != x.size(1) or any(part.numel() != 1 for part in parts):
        raise ValueError(
            f"myops.laplacian: weights must be a number for each of x's {x.size(1)} columns, "
            f"but got {weights!r}"
        )
    return torch.stack([part.reshape(()) for part in parts])
