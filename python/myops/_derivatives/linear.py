"""Operators that are linear in the tensors that carry derivatives, so each row is treated alike."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

_AXES = ("dim", "dims", "dim0", "dim1")
ALONG_AXES = {
    *("select", "slice", "split", "split_with_sizes", "unbind", "unsqueeze", "transpose"),
    *("unsafe_split", "index_select", "flip", "sum", "mean", "cumsum"),
}
RESHAPES = ("view", "_unsafe_view", "squeeze")
# For each, the arguments that it is linear in, taken together.
LINEAR_IN: dict[str, Sequence[str]] = {
    **dict.fromkeys(ALONG_AXES, ("self",)),
    **dict.fromkeys(
        ("roll", "repeat", "gather", "index", "diagonal", "unfold", "tril", "triu"), ("self",)
    ),
    **dict.fromkeys(("diag_embed", "constant_pad_nd", "avg_pool2d", "avg_pool3d"), ("self",)),
    **{f"{kind}_pad{n}d": ("self",) for kind in ("reflection", "replication") for n in (1, 2, 3)},
    **dict.fromkeys(("select_backward", "slice_backward"), ("grad_output",)),
    **dict.fromkeys(("index_add", "index_copy"), ("self", "source")),
    **dict.fromkeys(("scatter_add", "slice_scatter", "select_scatter"), ("self", "src")),
    "index_put": ("self", "values"),
}


def shifted(axes: Any) -> Any:
    """The same axes, once the rows' axis stands before them."""
    return axes + (axes >= 0) if isinstance(axes, int) else list(map(shifted, axes))


def rearranged(op: Any, name: str, rows: Tensor, options: dict[str, Any]) -> Any:
    """The common operators of one tensor, quicker than by `row_by_row`. None for the others."""
    if rows.dim() == 1:
        return None
    if name in ALONG_AXES and any(options.get(key) not in (None, []) for key in _AXES):
        return op(rows, **{k: shifted(v) if k in _AXES else v for k, v in options.items()})
    if name == "index":
        indexed = "".join("-" if index is None else "i" for index in options["indices"])
        # Indices that stand apart would put their axes before the rows'.
        return None if "-" in indexed.strip("-") else op(rows, [None, *options["indices"]])
    return None


def row_by_row(op: Any, given: dict[str, Any], rows: dict[str, Tensor]) -> Any:
    """`rows` has those of each argument that the operator is linear in."""
    if given.get("value"):  # It pads the derivatives with zeros.
        first = op(**given | {"self": rows["self"][0]})
        return torch.cat([first[None], row_by_row(op, given | {"value": 0}, rows)[1:]])
    each_row: Callable[..., Any] = torch.vmap(lambda own: op(**given | own))
    return each_row(rows)


def product(left: Tensor, right: Tensor, carries_left: bool) -> Tensor:
    """mm, mv and bmm, where one side is rows and the other a constant."""
    if not carries_left:
        return left @ right if right.dim() > 2 else right @ left.mT
    if right.dim() > 2:
        return left @ right
    # matmul would choose between one product and many by which side requires a gradient.
    return (left.flatten(0, 1) @ right).unflatten(0, left.shape[:2])


def _laid_out(rows: Tensor, whole: Any) -> tuple[Tensor, int]:
    """A copy whose rows each lie as the real tensor did, and the distance between them."""
    shape, strides, _ = whole
    extent = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return rows.new_empty_strided([len(rows), *shape], [extent, *strides]).copy_(rows), extent


def _part_of(copy: Tensor, extent: int, whole: Any, part: Any) -> Tensor:
    return copy.as_strided([len(copy), *part[0]], [extent, *part[1]], part[2] - whole[2])


def window(base: Tensor, whole: Any, part: Any) -> Tensor:
    """The rows of a view, from those of its base."""
    return _part_of(*_laid_out(base, whole), whole, part)


def put(base: Tensor, value: Tensor, whole: Any, part: Any) -> Tensor:
    """The rows of a base, after a write through a view."""
    copy, extent = _laid_out(base, whole)
    _part_of(copy, extent, whole, part).copy_(value)
    return copy
