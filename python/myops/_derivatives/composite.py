"""Operators that are written in terms of those with quick rules."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from myops._derivatives.errors import NeedsReverseMode
from myops._torch import aten
from myops._tracing import reductions

Dims = list[int] | tuple[int, ...] | None


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """Along axis 1."""
    index = (..., *[None] * (x.dim() - 2))
    x = x if weight is None else x * weight[index]
    return x if bias is None else x + bias[index]


def layer_norm(input: Tensor, normalized_shape: Sequence[int], *args: Any, **kwargs: Any) -> Tensor:
    if tuple(input.shape[-len(normalized_shape) :]) != tuple(normalized_shape):
        return F.layer_norm(input, normalized_shape, *args, **kwargs)  # It raises.
    return reductions.layer_norm(input, normalized_shape, *args, **kwargs).contiguous()


def group_norm(
    input: Tensor, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Tensor:
    groups = input.unflatten(1, (num_groups, -1)).flatten(2)
    normalised = reductions.layer_norm(groups, groups.shape[2:], eps=eps)
    return _affine(normalised.reshape(input.shape), weight, bias)


def instance_norm(input: Tensor, **options: Any) -> Tensor:
    if options["running_mean"] is not None or not options["use_input_stats"]:
        return F.instance_norm(input, **options)
    return group_norm(input, input.size(1), options["weight"], options["bias"], options["eps"])


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Tensor:
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.zeros_like(attn_mask, dtype=query.dtype).masked_fill(
            ~attn_mask, -math.inf
        )
    result: Tensor = aten.plain_attention(
        query, key, value, attn_mask, dropout_p, is_causal, **options
    )[0]
    return result


def multi_head_attention(*args: Any, need_weights: bool, **options: Any) -> tuple[Tensor, Any]:
    """With its weights, it is spelled out in products."""
    options["need_weights"] = True
    result, weights = F.multi_head_attention_forward(*args, **options)
    return result, weights if need_weights else None


def _batch_norm(
    x: Tensor,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    training: bool,
    _: float,
    eps: float,
) -> Tensor:
    if training:
        variance, mean = torch.var_mean(x, [0, *range(2, x.dim())], correction=0)
    return _affine(
        _affine(_affine(x, None, -mean), torch.rsqrt(variance + eps), None), weight, bias
    )


def _shifted(x: Tensor, dim: Any) -> tuple[Tensor, Tensor]:
    largest = x.detach().amax(dim, keepdim=True).nan_to_num(math.nan, 0, 0)
    return x - largest, largest


def _softmax(x: Tensor, dim: int, _: Any) -> Tensor:
    powers = _shifted(x, dim)[0].exp()
    return powers / powers.sum(dim, keepdim=True)


def _safe_softmax(x: Tensor, dim: int, dtype: Any) -> Tensor:
    """It is 0 for a row that is all masked."""
    powers = _shifted(x.to(dtype or x.dtype), dim)[0].exp()
    total = powers.sum(dim, keepdim=True)
    return powers / (total + (total == 0))


def _log_softmax(x: Tensor, dim: int, _: bool) -> Tensor:
    shifted = _shifted(x, dim)[0]
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


def _logsumexp(x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    shifted, largest = _shifted(x, dim)
    return shifted.exp().sum(dim, keepdim).log() + largest.sum(dim, keepdim)


def _extreme(find: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Tied elements share its derivatives."""

    def extreme(x: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
        wins = x.detach() == find(x.detach(), dim, True)
        return x.where(wins, 0).sum(dim, keepdim) / wins.sum(dim, keepdim)

    return extreme


def _vector_norm(x: Tensor, order: float, dim: Dims, keepdim: bool, dtype: Any) -> Tensor:
    if order <= 0:
        raise NeedsReverseMode("a norm of an order that is not positive")
    x = x.to(dtype or x.dtype)
    if math.isinf(order):
        return x.abs().amax(dim or (), keepdim)
    powers = (x if order % 2 == 0 else x.abs()).pow(order)
    return powers.sum(dim, keepdim).pow(1 / order)


def _var_mean(x: Tensor, dim: Dims, correction: Any, keepdim: bool) -> tuple[Tensor, Tensor]:
    squares = (x - x.mean(dim, keepdim=True)).square().sum(dim, keepdim)
    freedom = x.numel() // squares.numel() - (1 if correction is None else correction)
    return squares / max(freedom, 0), x.mean(dim, keepdim)


def _prod(x: Tensor, *options: Any) -> Tensor:
    dim, keepdim, dtype = options if len(options) == 3 else (None, False, *options)
    if dim is None or x.size(dim) == 0:
        raise NeedsReverseMode("prod")
    x = x.to(dtype or x.dtype)
    while (size := x.size(dim)) > 1:
        first, second, rest = x.split([size // 2, size // 2, size % 2], dim)
        x = torch.cat([first * second, rest], dim)
    return x if keepdim else x.squeeze(dim)


def _cumprod(x: Tensor, dim: int, dtype: Any) -> Tensor:
    x, reach = x.to(dtype or x.dtype), 1
    while reach < (size := x.size(dim)):
        later = x.narrow(dim, reach, size - reach) * x.narrow(dim, 0, size - reach)
        x, reach = torch.cat([x.narrow(dim, 0, reach), later], dim), 2 * reach
    return x


def _cross(a: Tensor, b: Tensor, dim: int) -> Tensor:
    return a.roll(-1, dim) * b.roll(1, dim) - a.roll(1, dim) * b.roll(-1, dim)


def _added(product: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def added(x: Tensor, left: Tensor, right: Tensor, beta: float, alpha: float) -> Tensor:
        result = product(left, right) * alpha
        return result + x * beta if beta else result

    return added


def _flash_attention(
    query: Tensor, key: Tensor, value: Tensor, p: float, is_causal: bool, mask: Any, scale: Any
) -> Tensor:
    is_grouped = query.size(1) != key.size(1)
    return attention(query, key, value, mask, p, is_causal, scale=scale, enable_gqa=is_grouped)


# Each takes every argument by position. It gives the operator's first results, which are those
# that have derivatives.
RULES: dict[str, Callable[..., Any]] = {
    "native_layer_norm": layer_norm,
    "native_group_norm": lambda x, w, b, _n, _c, _size, groups, eps: group_norm(
        x, groups, w, b, eps
    ),
    "native_batch_norm": _batch_norm,
    "_softmax": _softmax,
    "_safe_softmax": _safe_softmax,
    "_log_softmax": _log_softmax,
    "logsumexp": _logsumexp,
    "amax": _extreme(torch.amax),
    "amin": _extreme(torch.amin),
    "linalg_vector_norm": _vector_norm,
    "var": lambda *given: _var_mean(*given)[0],
    "var_mean": _var_mean,
    "std": lambda *given: _var_mean(*given)[0].sqrt(),
    "prod": _prod,
    "cumprod": _cumprod,
    "linalg_cross": _cross,
    "glu": lambda x, dim: x.chunk(2, dim)[0] * x.chunk(2, dim)[1].sigmoid(),
    "dot": lambda a, b: (a * b).sum(),
    "addmm": _added(torch.mm),
    "addmv": _added(torch.mv),
    "baddbmm": _added(torch.bmm),
    "log_sigmoid_forward": lambda x: -F.softplus(-x, threshold=40),
    "_scaled_dot_product_flash_attention_for_cpu": _flash_attention,
    "_softmax_backward_data": lambda g, y, dim, _: y * (g - (g * y).sum(dim, keepdim=True)),
}
