"""The batching rules: the batch axis moves to the front, and broadcasting does the rest.

They are in Python because torch's wheels lack a header that functorch's C++ interface needs.
"""

import functools
from typing import Any

import torch
from torch import Tensor

_EVALUATE = torch.ops.myops._evaluate.default


@functools.cache  # A definition that was interrupted may come again.
def register(op: Any, inputs: int) -> None:
    torch.library.register_vmap(op, functools.partial(_batch_operator, op, inputs))


def _rank(tensor: Tensor, axis: int | None) -> int:
    return tensor.dim() - (axis is not None)


def _to_front(tensor: Tensor, axis: int | None, rank: int) -> Tensor:
    """With `rank` axes after the batch's."""
    if axis is None:
        return tensor
    return tensor.movedim(axis, 0)[(slice(None), *[None] * (rank - _rank(tensor, axis)))]


def _batch_operator(op: Any, inputs: int, _info: Any, axes: Any, *args: Any) -> tuple[Tensor, int]:
    values = list(args)
    ranks = {i: _rank(value, axes[i]) for i, value in enumerate(args) if isinstance(value, Tensor)}
    # A 0-dim input ranks lower in type promotion, but not once it has a batch axis.
    if len({value.dtype for value in args[:inputs]}) > 1:
        samples = list(args)
        for i, rank in ranks.items():
            samples[i] = torch.empty([1] * rank, dtype=args[i].dtype, device="meta")
        dtype = op(*samples).dtype
        values[:inputs] = [x if ranks[i] else x.to(dtype) for i, x in enumerate(args[:inputs])]
    for i in ranks:
        values[i] = _to_front(values[i], axes[i], max(ranks.values()))
    return op(*values), 0


def _batch_evaluate(
    info: Any, in_dims: Any, tensors: list[Tensor], positions: list[int], *rest: Any
) -> tuple[list[Tensor], list[int]]:
    specs: list[int] = rest[-2]
    rank = max(map(_rank, tensors, in_dims[0]))
    shapes, moved = {}, []
    for tensor, axis, position in zip(tensors, in_dims[0], positions, strict=True):
        if position in specs and axis is None:  # Its gradient must not be summed over the batch.
            tensor, axis = tensor.expand(info.batch_size, *tensor.shape), 0
        if axis is not None:
            shapes[position] = tensor.movedim(axis, 0).shape
        moved.append(_to_front(tensor, axis, rank))
    results = _EVALUATE(moved, positions, *rest)
    pairs = zip(results, specs, strict=True)
    return [result if i < 0 else result.view(shapes[i]) for result, i in pairs], [0] * len(specs)


torch.library.register_vmap(_EVALUATE, _batch_evaluate)
