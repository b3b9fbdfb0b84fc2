"""Recognises two inputs of a run that are the halves of one tensor, for myops::packed."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from myops._torch import dynamo_graph as dynamo

_CUTS = {"chunk", "split", "tensor_split", "narrow", "getitem"}


class Packing(NamedTuple):
    """The options of myops::packed."""

    dim: int
    interleaved: bool
    gate_first: bool

    def describes(self, whole: Tensor, gate: Tensor, up: Tensor) -> bool:
        """Given that both are views of it. It adds no guard on a size."""
        sizes, strides, offset = _geometry(whole)
        if sizes[self.dim] % 2 != 0:
            return False
        sizes[self.dim] //= 2
        distance = strides[self.dim] * (1 if self.interleaved else sizes[self.dim])
        strides[self.dim] *= 2 if self.interleaved else 1
        first, second = map(_geometry, (gate, up) if self.gate_first else (up, gate))
        return first == (sizes, strides, offset) and second == (sizes, strides, offset + distance)


def _geometry(tensor: Tensor) -> tuple[list[Any], list[Any], Any]:
    sizes, strides = (list(map(dynamo.first_seen, s)) for s in (tensor.shape, tensor.stride()))
    return sizes, strides, dynamo.first_seen(tensor.storage_offset())


def _cut_from(node: fx.Node) -> fx.Node | None:
    source = node.args[0] if dynamo.name_of(node) in _CUTS and node.args else None
    if not isinstance(source, fx.Node):
        return None
    if not isinstance(dynamo.value_of(source), Tensor):
        return _cut_from(source) if node.target is operator.getitem else None
    return source


def find_packing(
    gate: fx.Node, up: fx.Node, readers: Sequence[fx.Node]
) -> tuple[fx.Node, Packing] | None:
    """Only `readers` may see the two, because their gradients will not pass through them."""
    whole = _cut_from(gate)
    if whole is None or whole is not _cut_from(up) or {*gate.users, *up.users} - set(readers):
        return None
    values = [dynamo.value_of(node) for node in (whole, gate, up)]
    if not all(dynamo.shares_memory(values[0], part) for part in values[1:]):
        return None
    for options in itertools.product(range(values[0].dim()), (False, True), (True, False)):
        if Packing(*options).describes(*values):
            return whole, Packing(*options)
    return None


def is_worth_packing(packing: Packing, whole: Tensor, gate: Tensor, up: Tensor) -> bool:
    """On a call's real tensors. Only the backward pass gains."""
    is_differentiated = torch.is_grad_enabled() and None not in (gate.grad_fn, up.grad_fn)
    return is_differentiated and packing.describes(whole, gate, up)
