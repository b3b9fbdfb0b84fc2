"""Finds which of a trace's constants are the lengths of axes, or are computed from them.

Sizes are numbers that note the arithmetic done to them. The math module gives plain numbers, so a
constant may also be a multiple of a noted number's power or logarithm. Either must hold in several
traces with other sizes.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any, TypeAlias

from myops._tracing import rules
from myops._tracing.along import Spans, step_with_shape
from myops._tracing.graph import Graph, Node

# A number, ("length", spans), or an operation with its operands.
Expression: TypeAlias = float | tuple[Any, ...]

_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "floordiv", "pow")
}
_ON_NODES: dict[str, Callable[..., Node]] = _ON_NUMBERS | {
    "floordiv": rules.RULES["floor_divide"],
    "pow": rules.RULES["pow"],
    "log": lambda x: x.apply("log"),
}


class _Noted:
    expression: Expression
    graph: Graph

    def plain(self: Any) -> float:
        return int(self) if isinstance(self, int) else float(self)

    def __neg__(self: Any) -> Any:
        return self * -1


class _Whole(_Noted, int): ...


class _Real(_Noted, float): ...


def noted(graph: Graph, expression: Expression, value: Any) -> Any:
    if not isinstance(value, (int, float)):
        return value
    number: Any = _Whole(value) if isinstance(value, int) else _Real(value)
    number.expression, number.graph = expression, graph
    graph.sizes.pop(expression, None)  # The latest is the likeliest to be used.
    graph.sizes[expression] = value
    return number


def spans_of(number: Any) -> Spans:
    """None unless it is a length just as it was read."""
    expression = getattr(number, "expression", None)
    return expression[1] if isinstance(expression, tuple) and expression[0] == "length" else ()


def _arithmetic(name: str, is_reflected: bool) -> Callable[[_Noted, Any], Any]:
    def apply(self: _Noted, other: Any) -> Any:
        if not isinstance(other, (int, float)):
            return NotImplemented
        pair = (other, self) if is_reflected else (self, other)
        value = _ON_NUMBERS[name](*(x.plain() if isinstance(x, _Noted) else x for x in pair))
        return noted(self.graph, (name, *(getattr(x, "expression", x) for x in pair)), value)

    return apply


for _name in _ON_NUMBERS:
    setattr(_Noted, f"__{_name}__", _arithmetic(_name, is_reflected=False))
    setattr(_Noted, f"__r{_name}__", _arithmetic(_name, is_reflected=True))


def _node_of(graph: Graph, expression: Expression) -> Node:
    if not isinstance(expression, tuple):
        return graph.node(expression)
    name, *operands = expression
    if name != "length":
        return _ON_NODES[name](*(_node_of(graph, operand) for operand in operands))
    axes = sum(1 << axis for axis, _ in operands[0])
    return graph.step("length", (step_with_shape(graph, operands[0]),), axes)


Candidate: TypeAlias = tuple[Expression, list[float]]  # With its value in each trace.


def _multiples(candidate: Candidate, constants: Sequence[float]) -> Iterator[Candidate]:
    """Those of its powers and of its logarithm that are right for the first trace."""
    expression, values = candidate
    other = next((i for i, value in enumerate(values) if value != values[0]), 0)
    if not other or min(values) <= 0 or 1 in values or constants[0] * constants[other] <= 0:
        return
    logarithms = list(map(math.log, values))
    for base, own in ((expression, values), (("log", expression), logarithms)):
        if min(own) <= 0:
            continue
        slope = math.log(constants[other] / constants[0]) / math.log(own[other] / own[0])
        power = float(Fraction(max(min(slope, 16), -16)).limit_denominator(12))
        for digits in (15, 6):  # The fewer are for a constant that went through float32.
            factor = float(f"{constants[0] / own[0] ** power:.{digits}g}")
            yield ("mul", factor, ("pow", base, power)), [factor * x**power for x in own]


def explain(graph: Graph, constants: Sequence[Node]) -> Node | None:
    """The step that has these values in their traces, which are in float64."""
    traces, numbers = [node.graph.sizes for node in constants], [n.number for n in constants]
    if not all(map(math.isfinite, numbers)):
        return None
    candidates: list[Candidate] = [
        (expression, [sizes[expression] for sizes in traces])
        for expression in reversed(traces[0])
        if all(expression in sizes for sizes in traces)
    ]
    candidates += [each for own in candidates for each in _multiples(own, numbers)]
    for tolerance in (0, 1e-13, 1e-6):
        for expression, values in candidates:
            if all(
                math.isclose(a, b, rel_tol=tolerance) for a, b in zip(values, numbers, strict=True)
            ):
                return _node_of(graph, expression)
    return None
