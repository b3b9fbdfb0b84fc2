"""Pointwise steps wait, so that a chain of them is one formula and one pass over the rows."""

import math
from collections.abc import Collection, Sequence

from torch import Tensor

from myops import _C
from myops._derivatives import stacks
from myops._derivatives.carried import Carried, Kind, Operand
from myops._derivatives.request import Request
from myops._derivatives.routines import Link, routine_of
from myops._torch import modes

_MOST_OPERATORS = 32
_MOST_PARAMETERS = 24


class _Chain:
    """All the waiting formulas that lead to one."""

    def __init__(self, last: Carried) -> None:
        self.inputs: list[Carried] = []
        self.parameters: list[Tensor | float] = []
        self.steps: list[Link] = []
        self._places: dict[Carried, tuple[str, int]] = {}
        self._place_of(last)

    def _place_of(self, operand: Operand) -> tuple[str, int]:
        if not isinstance(operand, Carried):
            self.parameters.append(operand)
            return "parameter", len(self.parameters) - 1
        if operand not in self._places:
            self._places[operand] = self._add(operand)
        return self._places[operand]

    def _add(self, carried: Carried) -> tuple[str, int]:
        if carried.formula is None:
            self.inputs.append(carried)
            return "input", len(self.inputs) - 1
        self.steps.append((carried.formula, tuple(map(self._place_of, carried.operands))))
        return "step", len(self.steps) - 1


class Chains:
    def __init__(self, request: Request, compile: bool | None) -> None:
        self.request, self.compile = request, compile if modes.is_ordinary_call() else False
        self.alive: list[Collection[Carried]] = []  # What later steps may read.
        # A formula has a derivative for each multiset of its inputs.
        self._most_inputs = 3 if request.rows.order <= 2 else 2 if request.rows.order <= 4 else 1
        self._most_steps = (
            _MOST_OPERATORS if request.rows.order <= 2 else 16 // (request.rows.order - 2)
        )

    def wait(self, formula: _C.Formula, operands: Sequence[Operand]) -> Carried:
        made = Carried(None, formula, operands)
        waiting = [x for x in operands if isinstance(x, Carried) and x.formula is not None]
        chain = _Chain(made) if waiting else None
        if chain and (
            len(chain.steps) > self._most_steps
            or len(chain.inputs) > self._most_inputs
            or len(chain.parameters) > _MOST_PARAMETERS
        ):
            for operand in waiting:
                self._end_chain(operand)
        return made

    def linear(self, source: Carried, weight: Tensor) -> Carried:
        """The weight is laid out as nn.Linear's."""
        self._end_chain(source)
        shape, dtype, device = source.known_kind()
        kind = Kind((*shape[:-1], weight.size(0)), dtype, device)
        return Carried(None).become_layer("", [source, weight], kind)

    def rows_of(self, carried: Carried) -> Tensor:
        self._end_chain(carried)
        if carried.rows is not None:
            return carried.rows
        return stacks.compute(carried, self.request.rows, (x for own in self.alive for x in own))

    def _end_chain(self, last: Carried) -> None:
        """It becomes a layer if it can, and is computed if not."""
        if last.formula is None:
            return
        chain, rows = _Chain(last), self.request.rows
        others = [*chain.parameters, *self.request.weights]
        kind = chain.inputs[0].known_kind()
        op = routine_of(tuple(chain.steps), len(chain.inputs), len(chain.parameters), rows).op_for(
            others, math.prod(kind.shape), self.compile if kind.device.type == "cpu" else False
        )
        if (
            kind.shape
            and all(x.known_kind() == kind for x in chain.inputs[1:])
            and all(stacks.is_layer_parameter(x, kind) for x in others)
        ):
            last.become_layer(op, [*chain.inputs, *others], kind)
            return
        for each in chain.inputs:
            self.rows_of(each)
        last.become_rows(stacks.of_formula(op, [*chain.inputs, *others], rows))
