"""Under Dynamo, transformers' attention keeps more than it does in eager code. This undoes that."""

import math
from typing import Any

import torch
from torch import Tensor, fx

from myops._torch import dynamo_graph as dynamo
from myops._torch import saved


def repeats_elements(node: fx.Node) -> bool:
    """Whether it copies an expanded tensor, as when keys are repeated for a group of heads."""
    source = next(iter(node.args), None)
    if dynamo.name_of(node) not in ("reshape", "contiguous") or not isinstance(source, fx.Node):
        return False
    value = dynamo.value_of(source)
    return (
        dynamo.name_of(source) == "expand"
        and dynamo.is_plain_tensor(value)
        and value.requires_grad
        and 0 in map(dynamo.first_seen, value.stride())
        and not dynamo.aliased_by(node)
    )


def _additive(mask: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.zeros_like(mask, dtype=dtype).masked_fill_(~mask, -math.inf)


def share_masks(graph: fx.Graph) -> None:
    """Each call of attention would keep its own floating-point copy of a boolean mask."""
    given = [dynamo.value_of(node) for node in graph.nodes if node.op == "placeholder"]
    made: dict[Any, fx.Node] = {}
    for node in list(graph.nodes):
        mask = node.kwargs.get("attn_mask")
        if dynamo.name_of(node) != "scaled_dot_product_attention" or not isinstance(mask, fx.Node):
            continue
        value, result = dynamo.value_of(mask), dynamo.value_of(node)
        # CUDA's kernels differ in the number that they use. An argument may be written by an alias.
        if (
            not (dynamo.is_plain_tensor(value) and dynamo.is_plain_tensor(result))
            or (value.dtype, value.device.type) != (torch.bool, "cpu")
            or not result.requires_grad
            or saved.version_of(value) > 0
            or any(dynamo.shares_memory(value, x) for x in filter(dynamo.is_plain_tensor, given))
        ):
            continue
        if (key := (mask, result.dtype)) not in made:
            with graph.inserting_before(node):
                made[key] = graph.call_function(_additive, key)
        node.update_kwarg("attn_mask", made[key])
