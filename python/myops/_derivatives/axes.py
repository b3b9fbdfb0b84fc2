"""For each known operator, the axis of its result that an axis of an operand becomes."""

import enum
from typing import Any

import torch
from torch import Tensor

from myops import _C
from myops._derivatives.pointwise import is_pointwise


class Lost(enum.Enum):
    MIXED = enum.auto()  # Elements of the result depend on several places along it.
    UNKNOWN = enum.auto()


_MIX_ALONG_DIM = {
    *("sum", "nansum", "mean", "prod", "var", "std", "var_mean", "std_mean", "logsumexp"),
    *("max", "min", "amax", "amin", "aminmax", "median", "nanmedian", "kthvalue", "mode"),
    *("linalg_vector_norm", "norm", "linalg_cross", "sort", "topk", "glu"),
    *("_softmax", "_safe_softmax", "_log_softmax", "cumsum", "cumprod", "logcumsumexp"),
    *("cummax", "cummin", "_fft_r2c", "_fft_c2c", "_fft_c2r"),
    *("_softmax_backward_data", "_log_softmax_backward_data"),
}
_MOVE_ALONG_DIM = {
    *("flip", "roll", "gather", "index_select", "index_add", "index_copy", "index_fill"),
    *("scatter", "scatter_add", "scatter_reduce", "slice_backward", "slice_scatter"),
}
_WRITE_INTO_SELF = {
    *("index_put", "_index_put_impl", "index_add", "index_copy", "index_fill", "slice_scatter"),
    *("scatter", "scatter_add", "scatter_reduce", "masked_scatter"),
}
_LOSSES = ("mse_loss", "smooth_l1_loss", "huber_loss")
_COPY = {"clone", "_to_copy", "copy", "fill", "repeat", "native_dropout", "native_dropout_backward"}
# How many of the last axes each works on.
_ON_LAST_AXES = {
    **dict.fromkeys(["tril", "triu", "diag_embed", "linalg_inv_ex", "linalg_cholesky_ex"], 2),
    **dict.fromkeys(["_linalg_slogdet", "_linalg_det", "_linalg_eigh", "_linalg_svd"], 2),
    **dict.fromkeys(["linalg_qr", "linalg_matrix_exp", "linalg_lu_factor_ex", "linalg_lu"], 2),
    **dict.fromkeys(["linalg_solve_triangular", "triangular_solve", "cholesky_solve"], 2),
    **dict.fromkeys(["cholesky_inverse", "linalg_householder_product", "_linalg_solve_ex"], 2),
    **{f"{kind}_pad{n}d": n for kind in ("reflection", "replication") for n in (1, 2, 3)},
    **{f"{kind}{n}d": n for kind in ("avg_pool", "_adaptive_avg_pool") for n in (2, 3)},
    **{f"max_pool{n}d_with_indices": n for n in (2, 3)},
    **{
        f"upsample_{kind}{n}d": n
        for n, own in enumerate(["linear", "bilinear", "trilinear"], 1)
        for kind in (own, "nearest")
    },
}
# As in einsum, for each operand and then for the result. Any other operand is added to the result.
_PRODUCTS = {
    "mm": {"self": "ik", "mat2": "kj", "": "ij"},
    "addmm": {"mat1": "ik", "mat2": "kj", "": "ij"},
    "bmm": {"self": "bik", "mat2": "bkj", "": "bij"},
    "baddbmm": {"batch1": "bik", "batch2": "bkj", "": "bij"},
    "mv": {"self": "ik", "vec": "k", "": "i"},
    "addmv": {"mat": "ik", "vec": "k", "": "i"},
    "dot": {"self": "k", "tensor": "k", "": ""},
    "convolution": {"input": "bcxyz", "weight": "", "bias": "", "": "b"},
    "native_group_norm": {"input": "bcxyz", "weight": "", "bias": "", "": "b"},
    "grid_sampler_2d": {"input": "bcuv", "grid": "bxyk", "": "bcxy"},
    "grid_sampler_3d": {"input": "bcuvw", "grid": "bxyzk", "": "bcxyz"},
    "_scaled_dot_product_flash_attention_for_cpu": {
        **{"query": "bhik", "key": "b.jk", "value": "b.jk", "attn_mask": "", "": "bhi"}
    },
}


def is_training_batch_norm(name: str, given: dict[str, Any]) -> bool:
    is_forward = "batch_norm" in name and "backward" not in name
    return is_forward and bool(given.get("training", "_no_" not in name))


def _dims_of(given: dict[str, Any], rank: int) -> list[int]:
    dims = given.get("dim", given.get("dims"))
    return [dim % rank for dim in ([dims] if isinstance(dims, int) else dims or range(rank))]


def _formula_of(op: Any, name: str, given: dict[str, Any]) -> _C.Formula | None:
    if op.namespace != "myops" or not given.keys() & {"formula", "op"}:
        is_formula = torch.Tag.flexible_layout in op.tags
        return _C.Formula.named(f"{op.namespace}::{name}") if is_formula else None
    key = given.get("formula") or given["op"]
    return _C.Formula.find(key) if name == "_evaluate" or "\n" in key else _C.Formula.named(key)


def _of_our_operator(
    op: Any, name: str, given: dict[str, Any], key: str, rank: int, axis: int, shift: int
) -> int | Lost:
    if (formula := _formula_of(op, name, given)) is None or name.endswith("_backward"):
        return Lost.UNKNOWN
    back = rank - 1 - axis
    if formula.axes >> back & 1:
        return Lost.MIXED
    if name == "activated_linear":
        is_kept = key == "arguments" and back >= given["feature_dims"]
        return axis + shift + given["feature_dims"] - 1 if is_kept else Lost.UNKNOWN
    if name == "packed" and given["dim"] % (rank + shift) == axis + shift:
        return Lost.UNKNOWN
    return Lost.MIXED if name == "anti_aliased" and back == 0 else axis + shift


def _of_indexing(
    name: str, given: dict[str, Any], key: str, rank: int, axis: int, shift: int
) -> int | Lost:
    """Only for the axes before the first index and after the last."""
    indices = given["indices"]
    first = next(i for i, index in enumerate(indices) if index is not None)
    used = sum(
        i.dim() if i is not None and i.dtype in (torch.bool, torch.uint8) else 1 for i in indices
    )
    whole = given["self"].dim()
    if rank - 1 - axis < whole - used:
        return axis + shift
    is_adjacent = all(index is not None for index in indices[first:])
    is_aligned = key == "self" or (
        len(indices) == first + 1 and indices[first].dim() == 1 and rank == whole
    )
    return (
        axis if axis < first and is_aligned and (is_adjacent or name != "index") else Lost.UNKNOWN
    )


def axis_in_result(
    op: Any, name: str, given: dict[str, Any], key: str, operand: Tensor, axis: int, result: Tensor
) -> int | Lost:
    """`key` names the operand. The caller checks that the result has room for the points."""
    rank, shift = operand.dim(), result.dim() - operand.dim()
    if op.namespace != "aten":
        return _of_our_operator(op, name, given, key, rank, axis, shift)
    if (key == "self" and name in _WRITE_INTO_SELF) or (
        name in _LOSSES and given["reduction"] == 0
    ):
        return axis + shift
    if name == "convolution" and key == "input" and axis >= 2:
        is_plain = set(given["stride"]) == {1} and not any(given["padding"])
        return axis if is_plain and given["weight"].size(axis) == 1 else Lost.UNKNOWN
    if name in ("_cdist_forward", "_euclidean_dist"):
        return Lost.MIXED if axis == rank - 1 else axis + shift + (key == "x2" and axis == rank - 2)
    if letters := _PRODUCTS.get(name):
        own = letters.get(key)
        if own is None:
            return axis + shift
        if own[axis : axis + 1] in ("", "."):
            return Lost.UNKNOWN
        return letters[""].index(own[axis]) if own[axis] in letters[""] else Lost.MIXED
    if name in _COPY or is_pointwise(op, name):
        return axis + shift
    if name == "cat":
        is_whole = all(x.shape in (operand.shape, (0,)) for x in given["tensors"])
        return axis if is_whole or given["dim"] % rank != axis else Lost.UNKNOWN
    if name in ("stack", "select_backward"):
        return axis + (given["dim"] % result.dim() <= axis)
    if name in _MIX_ALONG_DIM or name in _MOVE_ALONG_DIM:
        dims = _dims_of(given, rank)
        if axis in dims:
            return Lost.MIXED if name in _MIX_ALONG_DIM else Lost.UNKNOWN
        return axis - sum(dim < axis for dim in dims) if shift else axis
    if name in ("index", "index_put", "_index_put_impl"):
        return _of_indexing(name, given, key, rank, axis, shift)
    if name == "constant_pad_nd":
        return Lost.UNKNOWN if any(given["pad"][2 * (rank - 1 - axis) :][:2]) else axis
    if name == "native_layer_norm":
        return (
            axis if key == "input" and axis < rank - len(given["normalized_shape"]) else Lost.MIXED
        )
    if "batch_norm" in name and "backward" not in name and key == "input":
        return Lost.MIXED if is_training_batch_norm(name, given) and axis != 1 else axis
    if count := _ON_LAST_AXES.get(name):
        is_solve = name == "_linalg_solve_ex" and given["B"].shape == given["A"].shape[:-1]
        has_vector = name in ("diag_embed", "linalg_householder_product") or is_solve
        ranks = [x.dim() for x in given.values() if isinstance(x, Tensor)]
        if name == "diag_embed":
            is_last = {given["dim1"] % (rank + 1), given["dim2"] % (rank + 1)} == {rank - 1, rank}
            return axis if is_last and axis < rank - 1 else Lost.UNKNOWN
        if has_vector:
            return axis if axis < max(ranks) - count else Lost.UNKNOWN
        return axis + max(ranks) - rank if axis < rank - count else Lost.UNKNOWN
    return Lost.UNKNOWN
