"""Layers wait, so that all those that lead to one value are a single call of myops::_stack."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from myops import _C
from myops._derivatives.carried import Carried, Kind, Operand, listed
from myops._derivatives.request import Rows


def is_layer_parameter(operand: Operand, kind: Kind) -> bool:
    """One that is the same for all the points."""
    if not isinstance(operand, Tensor):
        return True
    shape = operand.shape
    return (
        len(shape) <= len(kind.shape)
        and (not shape or (shape[-1] in (1, kind.shape[-1]) and shape.numel() == shape[-1]))
        and operand.dtype == kind.dtype
        and operand.device == kind.device
    )


def _waiting_operands(carried: Carried) -> list[Carried]:
    return [x for x in carried.operands if type(x) is Carried and x.rows is None]


def _layers_to(last: Carried) -> dict[Carried, None]:
    """Each comes after its operands."""
    ordered: dict[Carried, None] = {}
    unvisited = [last]
    while unvisited:
        if earlier := [x for x in _waiting_operands(unvisited[-1]) if x not in ordered]:
            unvisited += earlier
        else:
            ordered[unvisited.pop()] = None
    return ordered


def _shared(layers: dict[Carried, None], last: Carried, alive: Iterable[Carried]) -> list[Carried]:
    """The layers that something else may still need, in their order."""
    unvisited = [each for each in alive if each.rows is None]
    seen = {last}
    while unvisited:
        if (each := unvisited.pop()) not in seen:
            seen.add(each)
            unvisited += [] if each in layers else _waiting_operands(each)
    return [each for each in layers if each in seen and each is not last]


def compute(last: Carried, rows: Rows, alive: Iterable[Carried]) -> Tensor:
    """A stack has one result, so it is cut at each layer that others need too."""
    layers = _layers_to(last)
    if shared := _shared(layers, last, alive):
        for each in shared:
            compute(each, rows, [*shared, last])
        layers = _layers_to(last)
    if len(layers) == 1 and last.op:
        return last.become_rows(of_formula(last.op, last.operands, rows))

    arguments: list[Any] = []
    places: dict[int, int] = {}  # By id.
    for layer in layers:
        for x in layer.operands:
            if id(x) not in places and not (type(x) is Carried and x.rows is None):
                places[id(x)] = len(arguments)
                arguments.append(x.rows if type(x) is Carried else x)
    program = []
    for place, layer in enumerate(layers, len(arguments)):
        program += [len(layer.operands), *[places[id(x)] for x in layer.operands]]
        places[id(layer)] = place
    ops = [layer.op for layer in layers]
    call = ops, program, rows.numbers, *listed(arguments)
    return last.become_rows(_C.call_with_warnings(torch.ops.myops._stack.default, call))


def of_formula(op: str, operands: Iterable[Any], rows: Rows) -> Tensor:
    """Its inputs have their rows."""
    arguments: list[Any] = [x.rows if type(x) is Carried else x for x in operands]
    call = op, *listed(arguments), rows.numbers
    return _C.call_with_warnings(torch.ops.myops._taylor_rows.default, call)
