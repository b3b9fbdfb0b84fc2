"""Operators that are written in terms of those with quick rules.

Forward mode is no choice for the normalisations: it treats their statistics as constants, so
nesting it gives wrong second derivatives.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from myops._laplacian.carried import NeedsReverseMode
from myops._torch import integration

Normalised = tuple[Tensor, Tensor, Tensor]  # The result, the mean, and 1 / the deviation.


def _normalised(x: Tensor, axes: Sequence[int], eps: float) -> Normalised:
    mean = x.mean(list(axes), keepdim=True)
    centred = x - mean
    scale = torch.rsqrt(centred.square().mean(list(axes), keepdim=True) + eps)
    return centred * scale, mean, scale


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, trailing: int = 0) -> Tensor:
    """Each is followed by that many axes of `x`."""
    index = (..., *[None] * trailing)
    x = x if weight is None else x * weight[index]
    return x if bias is None else x + bias[index]


def _layer_norm(x: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> Normalised:
    y, mean, scale = _normalised(x, range(-len(shape), 0), eps)
    return _affine(y, weight, bias), mean, scale


def _group_norm(
    x: Tensor, weight: Any, bias: Any, n: int, _c: int, _size: int, groups: int, eps: float
) -> Normalised:
    y, mean, scale = _normalised(x.reshape(n, groups, -1), [2], eps)
    return _affine(y.view(x.shape), weight, bias, x.dim() - 2), mean[..., 0], scale[..., 0]


def _batch_norm(
    x: Tensor,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    training: bool,
    _: float,
    eps: float,
) -> Normalised:
    trailing = x.dim() - 2
    if training:
        y, mean, scale = _normalised(x, [0, *range(2, x.dim())], eps)
        return _affine(y, weight, bias, trailing), mean.flatten(), scale.flatten()
    scale = torch.rsqrt(variance + eps)
    y = _affine(_affine(x, None, -mean, trailing), scale, None, trailing)
    return _affine(y, weight, bias, trailing), mean.new_empty(0), mean.new_empty(0)


def _dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    scale, mask = torch.native_dropout(torch.ones_like(x), p, train)
    return x * scale, mask


def _softmax(x: Tensor, dim: int, _half_to_float: bool) -> Tensor:
    powers = (x - x.detach().amax(dim, keepdim=True)).exp()
    return powers / powers.sum(dim, keepdim=True)


_RULES: dict[str, Callable[..., Any]] = {
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "native_batch_norm": _batch_norm,
    "native_dropout": _dropout,
    "_softmax": _softmax,
    "log_sigmoid_forward": lambda x: (-F.softplus(-x, threshold=40), (-x.abs()).exp()),
}


def rule_of(op: Any, name: str, given: dict[str, Any]) -> Callable[..., Any] | None:
    """It takes every argument by position."""
    if given.get("training") and given.get("running_mean") is not None:
        raise NeedsReverseMode  # Only the operator itself updates its running statistics.
    if op.namespace == "myops" and name in integration.LAYERS:
        return integration.decompositions()[op]
    return _RULES.get(name) if op.namespace == "aten" else None
