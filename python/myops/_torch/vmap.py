"""The batching rules: the batch axis moves to the front, and broadcasting does the rest.

They are in Python because torch's wheels lack a header that functorch's C++ interface needs.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from myops import _C
from myops._torch import aten
from myops._tracing.graph import formula_called_by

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


def _batch_along_axes(op: Any, info: Any, axes: Any, args: Any) -> tuple[Any, Any]:
    """The operator checks one sample's shapes, and myops::_evaluate computes them all."""
    samples, batch_axes = list(args), {}
    for i, (value, axis) in enumerate(zip(args, axes, strict=False)):
        if isinstance(value, Tensor):
            shape = [size for dim, size in enumerate(value.shape) if dim != axis]
            samples[i] = torch.empty(shape, dtype=value.dtype, device="meta")
            batch_axes[id(samples[i])] = value, axis
    dtype = aten.tensors_in(op(*samples))[0].dtype
    found = formula_called_by(op, op.overloadpacket.__name__, aten.bind(op, tuple(samples), {}))
    assert found is not None
    formula, values = found
    positions = [i for i, value in enumerate(values) if isinstance(value, Tensor)]
    tensors, in_dims = zip(*(batch_axes[id(values[i])] for i in positions), strict=True)
    numbers = [0.0 if isinstance(value, Tensor) else float(value) for value in values]
    rest = numbers, formula.key, "", [-1] * len(formula.results), dtype
    results, _ = _batch_evaluate(info, [in_dims], list(tensors), positions, *rest)
    return (results[0], 0) if len(results) == 1 else (tuple(results), (0,) * len(results))


def _batch_operator(op: Any, inputs: int, info: Any, axes: Any, *args: Any) -> tuple[Any, Any]:
    if torch.Tag.pointwise not in op.tags:
        return _batch_along_axes(op, info, axes, args)
    values = list(args)
    ranks = {i: _rank(value, axes[i]) for i, value in enumerate(args) if isinstance(value, Tensor)}
    # A 0-dim input ranks lower in type promotion, but not once it has a batch axis.
    if len({value.dtype for value in args[:inputs]}) > 1:
        samples = list(args)
        for i, rank in ranks.items():
            samples[i] = torch.empty([1] * rank, dtype=args[i].dtype, device="meta")
        dtype = aten.tensors_in(op(*samples))[0].dtype
        values[:inputs] = [x if ranks[i] else x.to(dtype) for i, x in enumerate(args[:inputs])]
    for i in ranks:
        values[i] = _to_front(values[i], axes[i], max(ranks.values()))
    result = op(*values)
    return result, 0 if isinstance(result, Tensor) else (0,) * len(result)


def _batch_evaluate(
    info: Any, in_dims: Any, tensors: list[Tensor], positions: list[int], *rest: Any
) -> tuple[list[Tensor], list[int]]:
    specs: list[int] = rest[-2]
    own_rank = max(map(_rank, tensors, in_dims[0]))
    # A 0-dim tensor is a row of one element, and the batch must not take its place.
    rank = own_rank or min(_C.Formula.find(rest[1]).axes, 1)
    shapes, moved = {}, []
    for tensor, axis, position in zip(tensors, in_dims[0], positions, strict=True):
        if position in specs and axis is None:  # Its gradient must not be summed over the batch.
            tensor, axis = tensor.expand(info.batch_size, *tensor.shape), 0
        if axis is not None:
            shapes[position] = tensor.movedim(axis, 0).shape
        moved.append(_to_front(tensor, axis, rank))
    results = _EVALUATE(moved, positions, *rest)
    if rank > own_rank:
        results = [result.squeeze(1) for result in results]
    pairs = zip(results, specs, strict=True)
    return [result if i < 0 else result.view(shapes[i]) for result, i in pairs], [0] * len(specs)


torch.library.register_vmap(_EVALUATE, _batch_evaluate)
