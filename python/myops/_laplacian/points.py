"""Follows the axis that counts the points, to notice operators that mix them."""

import math
from typing import Any

import torch
from torch import Tensor

from myops import _C

_REDUCTIONS = {
    *("sum", "nansum", "mean", "prod", "var", "std", "var_mean", "std_mean", "logsumexp"),
    *("max", "min", "amax", "amin", "median", "linalg_vector_norm"),
}
_ALONG_AXES = {
    *("_softmax", "_log_softmax", "cumsum", "cumprod", "logcumsumexp", "cummax", "cummin"),
    *("sort", "topk"),
    *_REDUCTIONS,
}
# The arguments whose last axis, and whose first matrix axis, are summed over.
_PRODUCTS = {"mm": ("self", "mat2"), "bmm": ("self", "mat2"), "mv": ("self", "vec")}
_PRODUCTS |= {"addmm": ("mat1", "mat2"), "dot": ("self", "tensor")}


def _axes_of(given: dict[str, Any], rank: int) -> list[int]:
    axes = given.get("dim")
    return [axis % rank for axis in ([axes] if isinstance(axes, int) else axes or range(rank))]


def mixes(op: Any, name: str, given: dict[str, Any], tensor: Tensor, axis: int) -> bool:
    if op.namespace != "aten":
        key = f"{op.namespace}::{name}"
        key = given.get("formula", given.get("op", key)) if op.namespace == "myops" else key
        formula = (
            _C.Formula.find(key) if name == "_evaluate" or "\n" in key else _C.Formula.named(key)
        )
        return formula is not None and bool(formula.axes >> (tensor.dim() - 1 - axis) & 1)
    if name in _PRODUCTS:
        left, right = (given[key] for key in _PRODUCTS[name])
        return (tensor is left and axis == left.dim() - 1) or (
            tensor is right and axis == max(right.dim() - 2, 0)
        )
    return name in _ALONG_AXES and axis in _axes_of(given, tensor.dim())


def refuse(what: str) -> RuntimeError:
    return RuntimeError(
        f"myops.laplacian: {what} mixes the points, so no point has a Laplacian of its own. "
        "f must treat each row of x independently"
    )


def check_batch_norm(name: str, given: dict[str, Any], axis: int | None) -> None:
    """Before it can update its running statistics. Instance norm makes the points its channels."""
    is_training = "batch_norm" in name and "backward" not in name and given.get("training")
    if is_training and axis != 1:
        raise refuse("batch norm in training")


def axis_in_result(
    op: Any, name: str, given: dict[str, Any], source: Tensor, axis: int, result: Tensor
) -> int | None:
    """Of an operator that is not pointwise."""
    size = source.size(axis)
    if name in ("view", "_unsafe_view", "squeeze", "unsqueeze"):  # It may merge with what follows.
        before = math.prod(source.shape[:axis])
        for candidate, own in enumerate(result.shape):
            if own > 1 and math.prod(result.shape[:candidate]) == before:
                return candidate
        return None
    if name in ("permute", "transpose", "t"):
        strides = [int(i == axis) for i in range(source.dim())]
        marker = torch.empty(size, device="cpu").as_strided(source.shape, strides)
        return int(op(marker, *list(given.values())[1:]).stride().index(1))
    if name == "expand":
        axis += result.dim() - source.dim()
    elif name == "stack":
        axis += given["dim"] % result.dim() <= axis
    elif result.dim() < source.dim() and (name in _REDUCTIONS or name in ("select", "unbind")):
        removed = _axes_of(given, source.dim())
        if axis in removed:
            return None
        axis -= sum(other < axis for other in removed)
    elif result.dim() != source.dim() and (axis > 0 or name == "index"):
        return None
    return axis if axis < result.dim() and result.size(axis) == size else None
