"""Operators that are linear in the tensors that carry derivatives, so each row is treated alike."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# Gives a tensor's rows. A constant has zeros for its derivatives.
RowsOf = Callable[[Tensor], Tensor]

_AXES = ("dim", "dims", "dim0", "dim1")
_ALONG_AXES = {
    *("select", "slice", "split", "split_with_sizes", "unbind", "unsqueeze", "transpose"),
    *("index_select", "flip", "sum", "mean", "cumsum"),
}


def _shifted(axes: Any) -> Any:
    """The same axes, once the rows' axis stands before them."""
    return axes + (axes >= 0) if isinstance(axes, int) else list(map(_shifted, axes))


def rows_of_rearranged(
    op: Any, name: str, given: dict[str, Any], rows: Callable[[], Tensor]
) -> Any:
    """For an operator whose only tensor with derivatives is its first. None if there is no rule."""
    (_, first), *others = given.items()
    options = dict(others)
    if first.dim() == 0:
        return None
    if name in _ALONG_AXES and any(options.get(key) not in (None, []) for key in _AXES):
        return op(rows(), **{k: _shifted(v) if k in _AXES else v for k, v in options.items()})
    if name in ("view", "_unsafe_view") and "size" in options:
        return rows().reshape(len(rows()), *options["size"])
    if name == "squeeze":
        shape = op(torch.empty(()).expand(first.shape), **options).shape
        return rows().reshape(len(rows()), *shape)
    if name == "expand":
        added = [None] * (len(options["size"]) - first.dim())
        return rows()[(slice(None), *added)].expand(-1, *options["size"])
    if name == "permute":
        return rows().permute(0, *_shifted(options["dims"]))
    if name == "t":
        return rows().transpose(1, -1)
    if name == "_to_copy" and (options["dtype"] or first.dtype).is_floating_point:
        return rows().to(options["device"] or first.device, options["dtype"] or first.dtype)
    if name == "index":
        indexed = "".join("-" if index is None else "i" for index in options["indices"])
        # Indices that stand apart would put their axes before the rows'.
        return None if "-" in indexed.strip("-") else op(rows(), [None, *options["indices"]])
    return None


def rows_of_joined(op: Any, given: dict[str, Any], rows_of: RowsOf) -> Tensor:
    """cat and stack. cat skips a tensor of shape [0], whatever the others' rank."""
    parts = [rows_of(tensor) for tensor in given["tensors"] if tensor.shape != (0,)]
    joined: Tensor = op(parts, _shifted(given["dim"]))
    return joined


def rows_of_product(left: Tensor, right: Tensor, carries_left: bool) -> Tensor:
    """mm, mv and bmm, where one side is rows and the other a constant."""
    if not carries_left:
        return left @ right if right.dim() > 2 else right @ left.mT
    if right.dim() > 2:
        return left @ right
    if right.dim() == 2 and 2 * right.size(0) < right.size(1):
        right = right.contiguous()  # A first layer's gradient is then computed twice as fast.
    # matmul would choose between one product and many by which side requires a gradient.
    return (left.flatten(0, 1) @ right).unflatten(0, left.shape[:2])
