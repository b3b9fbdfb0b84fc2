"""Pointwise steps wait, so that a chain of them is one formula and one pass over the rows."""

import functools
import hashlib
import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from myops import _C
from myops._derivatives.plan import Plan, Rows
from myops._kit import build
from myops._torch import modes
from myops._tracing.finish import finish
from myops._tracing.graph import Graph, Node, unnamed_signature

_MOST_OPERATORS = 32
_MOST_PARAMETERS = 24
_MOST_LOOP_OPERANDS = 34  # As kMaxLoopOperands in csrc/pointwise/plan.h.
_MOST_COMPILED_STEPS = 150
# The evaluator takes about as much longer over this many elements of rows as a build takes.
_WORK_OF_A_BUILD = 2e9
_LIBRARY = "myops_rows"

Operand: TypeAlias = "Carried | Tensor | float"
# A formula, and each argument's place: "input", "parameter" or "step", and a number.
Link: TypeAlias = tuple[_C.Formula, tuple[tuple[str, int], ...]]


class Carried:
    """A value with its derivatives. `rows` is None while a formula of other operands waits."""

    def __init__(
        self, rows: Tensor | None, formula: Any = None, operands: Sequence[Operand] = ()
    ) -> None:
        self.rows, self.formula, self.operands = rows, formula, operands


class _Chain:
    """All the waiting steps that lead to one."""

    def __init__(self, last: Carried) -> None:
        self.inputs: list[Tensor] = []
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
        if carried.rows is not None:
            self.inputs.append(carried.rows)
            return "input", len(self.inputs) - 1
        self.steps.append((carried.formula, tuple(map(self._place_of, carried.operands))))
        return "step", len(self.steps) - 1


class Chains:
    def __init__(self, plan: Plan, compile: bool | None) -> None:
        self.plan, self.compile = plan, compile
        # A formula has a derivative for each multiset of its inputs.
        self._most_inputs = 3 if plan.rows.order <= 2 else 2 if plan.rows.order <= 4 else 1
        self._most_steps = _MOST_OPERATORS if plan.rows.order <= 2 else 16 // (plan.rows.order - 2)

    def wait(self, formula: _C.Formula, operands: Sequence[Operand]) -> Carried:
        made = Carried(None, formula, operands)
        waiting = [x for x in operands if isinstance(x, Carried) and x.rows is None]
        chain = _Chain(made) if waiting else None
        if chain and (
            len(chain.steps) > self._most_steps
            or len(chain.inputs) > self._most_inputs
            or len(chain.parameters) > _MOST_PARAMETERS
        ):
            for operand in waiting:
                self.rows_of(operand)
        return made

    def rows_of(self, carried: Carried) -> Tensor:
        if carried.rows is None:
            chain = _Chain(carried)
            arguments = [*chain.inputs, *chain.parameters, *self.plan.weights]
            routine = _routine_of(
                tuple(chain.steps), len(chain.inputs), len(chain.parameters), self.plan.rows
            )
            carried.rows = torch.ops.myops._taylor_rows.default(
                routine.op_for(arguments, self.compile),
                [x if isinstance(x, Tensor) else None for x in arguments],
                [0.0 if isinstance(x, Tensor) else x for x in arguments],
                self.plan.rows.numbers,
            )
            carried.operands = ()
        assert carried.rows is not None
        return carried.rows


class _Routine:
    """Holding the formula keeps its derivatives for the calls that pass its text."""

    def __init__(self, steps: tuple[Link, ...], inputs: int, parameters: int, rows: Rows) -> None:
        graph = Graph()
        arguments = [graph.argument(position) for position in range(inputs + parameters)]
        nodes: dict[str, list[Node]] = {
            "input": arguments[:inputs],
            "parameter": arguments[inputs:],
            "step": [],
        }
        for formula, places in steps:
            nodes["step"] += graph.inline(formula, [nodes[kind][number] for kind, number in places])
        self._formula = finish(
            unnamed_signature("chain", inputs, len(arguments)), nodes["step"][-1:]
        )
        self._text, self._rows = self._formula.text, rows
        self._size, self._work = len(arguments), 0
        self._compiled: dict[tuple[bool, ...], str] = {}  # By which arguments learn.

    def op_for(self, arguments: Sequence[Any], compile: bool | None) -> str:
        """The formula's text, or the name that it has compiled loops under."""
        if compile is False or not arguments[0].is_cpu or not modes.is_ordinary_call():
            return self._text
        learns = tuple(
            getattr(x, "requires_grad", False) for x in arguments[self._formula.inputs :]
        )
        self._work += arguments[0].numel()
        if learns not in self._compiled and (compile or self._work > _WORK_OF_A_BUILD):
            try:
                self._compiled[learns] = self._build(learns)
            except (OSError, build.BuildError) as error:
                if compile:
                    raise
                self._compiled[learns] = self._text
                if not isinstance(error, FileNotFoundError):  # Having no compiler is usual.
                    warnings.warn(
                        f"myops.derivatives does without compiled loops: {error}", stacklevel=1
                    )
        return self._compiled.get(learns, self._text)

    def _build(self, learns: tuple[bool, ...]) -> str:
        inputs, count = self._formula.inputs, len(self._rows)
        others = [
            *learns[: self._size - inputs],
            *[True] * (inputs * (count - 1)),
            *learns[self._size - inputs :],
        ]
        wanted = [i for i, is_wanted in enumerate([True] * inputs + others) if is_wanted]
        operands = inputs + len(others) + count + len(wanted)
        if (
            operands > _MOST_LOOP_OPERANDS
            or len(self._formula.steps) > _MOST_COMPILED_STEPS
            or count == 1
        ):
            return self._text
        forward = f"t{_listed(range(inputs))}:{_listed(self._rows.numbers)}"
        lineages = [forward, f"{forward}/b{_listed(wanted)}:{_listed(range(count))}"]
        digest = hashlib.sha256(repr((self._text, lineages)).encode()).hexdigest()[:16]
        library = build.Library(_LIBRARY, self._formula.renamed(f"chain_{digest}"), False, lineages)
        if _C.Formula.named(library.qualified) is None:
            build.load(library.build())
        return library.qualified


def _listed(numbers: Any) -> str:
    return ",".join(map(str, numbers))


_routine_of = functools.lru_cache(256)(_Routine)
