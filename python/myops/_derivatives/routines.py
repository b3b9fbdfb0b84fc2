"""A chain of pointwise steps as one formula, with compiled loops for its rows once they repay."""

import functools
import hashlib
import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias

from myops import _C
from myops._derivatives.request import Rows
from myops._kit import build
from myops._tracing.finish import finish
from myops._tracing.graph import Graph, Node, unnamed_signature

_MOST_LOOP_OPERANDS = 34  # As kMaxLoopOperands in csrc/pointwise/request.h.
_MOST_COMPILED_STEPS = 150
# The evaluator takes about as much longer over this many elements of rows as a build takes.
_WORK_OF_A_BUILD = 2e9
_LIBRARY = "myops_rows"

# A formula, and each argument's place: "input", "parameter" or "step", and a number.
Link: TypeAlias = tuple[_C.Formula, tuple[tuple[str, int], ...]]


class Routine:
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

    def op_for(self, others: Sequence[Any], elements: int, compile: bool | None) -> str:
        """The formula's text, or the name that it has compiled loops under.

        `others` are the parameters and the weights, and `elements` counts those of a row.
        """
        if compile is False:
            return self._text
        learns = tuple([getattr(x, "requires_grad", False) for x in others])
        self._work += elements * len(self._rows)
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


routine_of = functools.lru_cache(256)(Routine)
