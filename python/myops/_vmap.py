"""The batching rule: the batch axis moves to the front, and broadcasting does the rest.

It is in Python because torch's wheels lack a header that functorch's C++ interface needs.
"""

import functools
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils import _pytree as pytree


def register(op: OpOverload, inputs: int) -> None:
    torch.library.register_vmap(op, functools.partial(_rule, op, inputs))


def _rule(op: OpOverload, inputs: int, _info: Any, in_dims: Any, *args: Any) -> tuple[Tensor, int]:
    leaves, structure = pytree.tree_flatten(args)
    axes = pytree.tree_leaves(in_dims)
    ranks = {
        i: leaf.dim() - (axes[i] is not None)
        for i, leaf in enumerate(leaves)
        if isinstance(leaf, Tensor)
    }
    # A 0-dim input ranks lower in type promotion, but not once it has a batch axis.
    if len({leaf.dtype for leaf in leaves[:inputs]}) > 1:
        samples = list(leaves)
        for i, rank in ranks.items():
            samples[i] = torch.empty([1] * rank, dtype=leaves[i].dtype, device="meta")
        dtype = op(*samples).dtype
        leaves[:inputs] = [x if ranks[i] else x.to(dtype) for i, x in enumerate(leaves[:inputs])]
    for i, rank in ranks.items():
        if axes[i] is not None:
            padding = (None,) * (max(ranks.values()) - rank)
            leaves[i] = leaves[i].movedim(axes[i], 0)[(slice(None), *padding)]
    return op(*pytree.tree_unflatten(leaves, structure)), 0


register(torch.ops.myops._derivative.default, inputs=0)
