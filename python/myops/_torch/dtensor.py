"""Runs a formula's operator on the local shards of DTensors.

PyTorch decides how the result is sharded: we ask what it would do for a built-in of its own.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor._op_schema import OpSchema
from torch.distributed.tensor._redistribute import redistribute_local_tensor

from myops import _C
from myops._torch import aten

_DISPATCHER = DTensor._op_dispatcher
_PROPAGATOR = _DISPATCHER.sharding_propagator
_ATEN = torch.ops.aten


def register(overloads: list[Any]) -> None:
    # register_sharding cannot describe an operator that returns a list of tensors.
    handlers: Any = _DISPATCHER._custom_op_handlers
    handlers.update(dict.fromkeys(overloads, _run))


def _meta_of(tensor: Tensor) -> TensorMeta:
    return TensorMeta(tensor.shape, tensor.stride(), tensor.dtype)


def _spec_of(tensor: Tensor, mesh: Any, op: Any) -> DTensorSpec:
    if isinstance(tensor, DTensor):
        if tensor.device_mesh != mesh:
            raise RuntimeError(f"{op._schema.name}: all DTensors must be on the same device mesh")
        return tensor._spec
    if tensor.numel() > 1 and not _DISPATCHER._allow_implicit_replication:
        raise RuntimeError(
            f"{op._schema.name}: got mixed torch.Tensor and DTensor. Make the tensor of shape "
            f"{list(tensor.shape)} a DTensor"
        )
    return DTensorSpec(mesh, (Replicate(),) * mesh.ndim, _meta_of(tensor))


def _propagate(built_in: Any, *specs: DTensorSpec) -> Any:
    is_static = all(type(size) is int for spec in specs for size in spec.shape)
    propagate: Any = (
        _PROPAGATOR.propagate_op_sharding
        if is_static
        else _PROPAGATOR.propagate_op_sharding_non_cached
    )
    return propagate(OpSchema(built_in, specs, {})).output_spec


def _spec_of_value(op: Any, specs: list[DTensorSpec]) -> DTensorSpec:
    # These two are neither linear nor monotonic, so no Partial passes through them.
    if len(specs) > 1:
        return functools.reduce(functools.partial(_propagate, _ATEN.atan2.default), specs)
    return _propagate(
        _ATEN.tanh.default if op.name() == "myops::tanh" else _ATEN.cos.default, *specs
    )


def _with_whole_rows(op: Any, args: Sequence[Any], value: DTensorSpec) -> DTensorSpec:
    """The axes that the formula looks along are gathered."""
    name = op._schema.name.removesuffix("_")
    axes = (_C.Formula.find(args[3]) if name == "myops::_evaluate" else _C.formula_of(name)).axes
    placements = tuple(
        Replicate() if hasattr(p, "dim") and axes >> (value.ndim - 1 - p.dim) & 1 else p
        for p in value.placements
    )
    if placements == value.placements:
        return value
    return DTensorSpec(value.mesh, placements, value.tensor_meta)


def _moved(placement: Any, source: Sequence[int], target: Sequence[int], other: Placement) -> Any:
    """A placement on one shape as it falls on another that broadcasts to it."""
    if placement.is_replicate() or placement.is_partial():
        return placement
    dim = placement.dim + len(target) - len(source)
    if dim < 0 or target[dim] != source[placement.dim]:
        return other
    if type(placement) is Shard:
        return Shard(dim)
    return type(placement)(dim, split_factor=placement.split_factor)


def _spec_beside(value: DTensorSpec, meta: Any, where_broadcast: Placement) -> DTensorSpec:
    """The spec of a tensor whose shards line up with the value's."""
    if tuple(meta.shape) == tuple(value.shape):
        return dataclasses.replace(value, tensor_meta=meta)
    placements = tuple(
        _moved(p, value.shape, meta.shape, where_broadcast) for p in value.placements
    )
    if not any(hasattr(placement, "split_factor") for placement in placements):
        return DTensorSpec(value.mesh, placements, meta)
    unordered: Any = {"shard_order": None}  # It names the value's axes.
    return dataclasses.replace(value, placements=placements, tensor_meta=meta, **unordered)


def _add_as_built_in(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A sum of Partials needs no collective, and torch.add knows that."""
    given = aten.bind(op, tuple(args), kwargs)
    alpha = given["alpha"] if "alpha_value" not in given else given["alpha_value"]
    if op._schema.name.endswith("_"):
        return _ATEN.add_.Tensor(args[0], args[1], alpha=alpha)
    return torch.add(args[0], args[1], alpha=alpha, out=given.get("out"))


@torch.no_grad()
def _run(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    read = aten.tensors_in(args)
    if op._schema.name in ("myops::add", "myops::add_") and len(read) == 2:
        return _add_as_built_in(op, args, kwargs)
    mesh = next(t.device_mesh for t in aten.tensors_in((args, kwargs)) if isinstance(t, DTensor))
    written = aten.written_by(op, aten.bind(op, args, kwargs))

    if written is None:
        value = _spec_of_value(op, [_spec_of(tensor, mesh, op) for tensor in read])
    else:
        shape = torch.broadcast_shapes(written.shape, *(tensor.shape for tensor in read))
        is_partial = isinstance(written, DTensor) and any(
            p.is_partial() for p in written.placements
        )
        if not isinstance(written, DTensor) or written.shape != shape or is_partial:
            raise RuntimeError(
                f"{op._schema.name}: the tensor to write must be a sharded or replicated DTensor "
                f"of the result's shape {list(shape)}"
            )
        value = _spec_of(written, mesh, op)
    value = _with_whole_rows(op, args, value)

    def to_local(tensor: Tensor) -> Tensor:
        spec = _spec_of(tensor, mesh, op)
        wanted = _spec_beside(value, spec.tensor_meta, Replicate())
        local = tensor._local_tensor if isinstance(tensor, DTensor) else tensor
        return local if spec == wanted else redistribute_local_tensor(local, spec, wanted)

    def to_global(local: Tensor, whole: Tensor) -> DTensor:
        # Where a gradient is summed over a sharded axis, each rank holds a part of the sum.
        spec = _spec_beside(value, _meta_of(whole), Partial())
        return DTensor(local, spec, requires_grad=False)

    def to_meta(tensor: Tensor) -> Tensor:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")

    if written is not None:
        own = op(*aten.map_tensors(to_local, args), **{k: to_local(x) for k, x in kwargs.items()})
        if value != written._spec:  # It has written a gathered copy.
            written._local_tensor.copy_(redistribute_local_tensor(own, value, written._spec))
        return written
    with aten.untraced():  # The whole result's strides, which all ranks must agree on.
        whole = op(*aten.map_tensors(to_meta, args))
    local = op(*aten.map_tensors(to_local, args))
    return (
        to_global(local, whole)
        if isinstance(local, Tensor)
        else type(local)(map(to_global, local, whole))
    )
