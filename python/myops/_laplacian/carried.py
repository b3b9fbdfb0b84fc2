"""A value with its derivatives. Pointwise steps wait, so that a chain of them is one formula."""

import functools
from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from myops import _C
from myops._torch import aten
from myops._tracing.finish import finish
from myops._tracing.graph import Graph, Node, unnamed_signature

_MOST_OPERATORS = 32
_MOST_INPUTS = 3
_MOST_PARAMETERS = 24

Operand: TypeAlias = "Carried | Tensor | float"
# A formula, and each argument's place: "input", "parameter" or "step", and a number.
Link: TypeAlias = tuple[_C.Formula, tuple[tuple[str, int], ...]]


class NeedsReverseMode(Exception):
    """The model does something that derivatives cannot be carried through."""


class Carried:
    """`rows` has the value, its derivative in each direction, and its Laplacian. They are None
    while a formula of other operands waits to be computed."""

    def __init__(self, rows: Tensor) -> None:
        self.rows: Tensor | None = rows
        self.shape, self.dtype, self.device = rows.shape[1:], rows.dtype, rows.device

    def computed(self, weights: Tensor | None) -> Tensor:
        assert self.rows is not None
        return self.rows


class Waiting(Carried):
    def __init__(
        self, formula: _C.Formula, operands: Sequence[Operand], weights: Tensor | None
    ) -> None:
        carried = [operand for operand in operands if isinstance(operand, Carried)]
        shapes = {x.shape for x in operands if isinstance(x, (Carried, Tensor))}
        self.rows, self.dtype, self.device = None, carried[0].dtype, carried[0].device
        self.shape = carried[0].shape if len(shapes) == 1 else aten.broadcast_shapes(shapes)
        self.formula, self.operands = formula, operands
        self.versions = [aten.version_of(x) for x in operands if isinstance(x, Tensor)]
        is_alone = len(carried) == 1 and carried[0].rows is not None
        if not is_alone and _Chain(self).is_too_long():
            for operand in carried:
                operand.computed(weights)

    def computed(self, weights: Tensor | None) -> Tensor:
        if self.rows is None:
            chain = _Chain(self)
            _, text = _joined(tuple(chain.steps), len(chain.inputs), len(chain.parameters))
            arguments = [*chain.inputs, *chain.parameters]
            self.rows = torch.ops.myops._laplacian_rows.default(
                text,
                [x if isinstance(x, Tensor) else None for x in arguments],
                [0.0 if isinstance(x, Tensor) else x for x in arguments],
                weights,
            )
            self.operands = ()
        assert self.rows is not None
        return self.rows


class _Chain:
    """All the waiting steps that lead to one."""

    def __init__(self, last: Waiting) -> None:
        self.inputs: list[Tensor] = []
        self.parameters: list[Tensor | float] = []
        self.steps: list[Link] = []
        self._places: dict[Carried, tuple[str, int]] = {}
        self._place_of(last)

    def is_too_long(self) -> bool:
        return (
            len(self.steps) > _MOST_OPERATORS
            or len(self.inputs) > _MOST_INPUTS
            or len(self.parameters) > _MOST_PARAMETERS
        )

    def _place_of(self, operand: Operand) -> tuple[str, int]:
        if not isinstance(operand, Carried):
            self.parameters.append(operand)
            return "parameter", len(self.parameters) - 1
        if operand not in self._places:
            self._places[operand] = self._add(operand)
        return self._places[operand]

    def _add(self, carried: Carried) -> tuple[str, int]:
        if carried.rows is not None:
            self.inputs.append(carried.rows)
            return "input", len(self.inputs) - 1
        assert isinstance(carried, Waiting)
        tensors = [x for x in carried.operands if isinstance(x, Tensor)]
        if carried.versions != list(map(aten.version_of, tensors)):
            raise NeedsReverseMode  # One has been overwritten while the step waited.
        self.steps.append((carried.formula, tuple(map(self._place_of, carried.operands))))
        return "step", len(self.steps) - 1


@functools.lru_cache(maxsize=1024)
def _joined(steps: tuple[Link, ...], inputs: int, parameters: int) -> tuple[_C.Formula, str]:
    """Holding the formula keeps its derivatives for the calls that pass its text."""
    graph = Graph()
    arguments = [graph.argument(position) for position in range(inputs + parameters)]
    nodes: dict[str, list[Node]] = {
        "input": arguments[:inputs],
        "parameter": arguments[inputs:],
        "step": [],
    }
    for formula, places in steps:
        nodes["step"] += graph.inline(formula, [nodes[kind][number] for kind, number in places])
    joined = finish(unnamed_signature("chain", inputs, len(arguments)), nodes["step"][-1:])
    return joined, joined.text
