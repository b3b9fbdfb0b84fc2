"""Runs an element-by-element operator on the local shards of DTensors."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.utils import _pytree as pytree

Shape = Sequence[int]


def register(overloads: list[OpOverload]) -> None:
    # register_sharding cannot describe an operator that returns a list of tensors.
    handlers: Any = DTensor._op_dispatcher._custom_op_handlers
    handlers.update(dict.fromkeys(overloads, _run))


def _moved(placement: Any, source: Shape, target: Shape, broadcast: Placement) -> Placement:
    """A placement on one shape as it falls on another that broadcasts with it."""
    if placement.is_replicate() or placement.is_partial():
        return Replicate()
    dim = placement.dim + len(target) - len(source)
    if dim < 0 or target[dim] != source[placement.dim]:
        return broadcast
    if type(placement) is Shard:
        return Shard(dim)
    return type(placement)(dim, split_factor=placement.split_factor)


def _placements_of_result(leaders: list[DTensor], shape: Shape) -> list[Placement]:
    """Along each axis of the mesh, the result follows the first tensor that is sharded."""
    options = [[_moved(p, t.shape, shape, Replicate()) for p in t.placements] for t in leaders]
    return [
        next((p for p in along_axis if not p.is_replicate()), Replicate())
        for along_axis in zip(*options, strict=True)
    ]


@torch.no_grad()
def _run(op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = op._schema.name
    tensors = [leaf for leaf in pytree.tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
    distributed = [tensor for tensor in tensors if isinstance(tensor, DTensor)]
    mesh = distributed[0].device_mesh
    if any(tensor.device_mesh != mesh for tensor in distributed):
        raise RuntimeError(f"{name}: all DTensors must be on the same device mesh")
    shape = torch.broadcast_shapes(*(tensor.shape for tensor in tensors))

    written = kwargs.get("out", args[0]) if op._schema.is_mutable else None
    if written is not None and (
        not isinstance(written, DTensor)
        or written.shape != shape
        or any(placement.is_partial() for placement in written.placements)
    ):
        raise RuntimeError(
            f"{name}: the tensor to write must be a sharded or replicated DTensor of the "
            f"result's shape {list(shape)}"
        )
    placements = _placements_of_result(distributed if written is None else [written], shape)

    def to_local(tensor: Tensor) -> Tensor:
        if not isinstance(tensor, DTensor):
            if tensor.numel() > 1 and not DTensor._op_dispatcher._allow_implicit_replication:
                raise RuntimeError(
                    f"{name}: got mixed torch.Tensor and DTensor. Make the tensor of shape "
                    f"{list(tensor.shape)} a DTensor"
                )
            tensor = DTensor.from_local(tensor.detach(), mesh, [Replicate()] * mesh.ndim)
        wanted = tuple(_moved(p, shape, tensor.shape, Replicate()) for p in placements)
        if wanted != tensor.placements:
            # Under no_grad, torch 2.10 cannot redistribute a tensor that requires grad.
            tensor = cast(DTensor, tensor.detach()).redistribute(mesh, wanted)
        return tensor.to_local()

    def to_global(local: Tensor, size: Shape) -> DTensor:
        # Where a gradient is summed over a sharded axis, each rank holds a part of the sum.
        return DTensor.from_local(
            local,
            mesh,
            [_moved(p, shape, size, Partial()) for p in placements],
            shape=torch.Size(size),
            stride=torch.empty_permuted(size, local.dim_order(), device="meta").stride(),
        )

    local_args, local_kwargs = pytree.tree_map_only(Tensor, to_local, (args, kwargs))
    result = op(*local_args, **local_kwargs)
    if written is not None:
        return written
    if isinstance(result, Tensor):
        return to_global(result, shape)
    arguments = dict(zip(args[2], args[1], strict=True))  # Those of myops::_gradients.
    return [to_global(part, arguments[i].shape) for part, i in zip(result, args[-1], strict=True)]
