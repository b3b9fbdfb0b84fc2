"""A formula's graph as Python builds it. csrc/formula/text.h describes the text that it becomes."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from myops import _C
from myops._tracing.errors import Place

Operand: TypeAlias = "Node | float"

_CONDITIONS = {"less", "less_equal", "equal", "and", "or", "not"}
_PLACEHOLDERS = {"incoming", "own_result"}


def _binary(operation: str, reflected: bool = False) -> Callable[["Node", Operand], "Node"]:
    def apply(self: "Node", other: Operand) -> "Node":
        return self.graph.add(operation, *((other, self) if reflected else (self, other)))

    return apply


class Node:
    """One step. Arithmetic and comparisons on nodes add more."""

    def __init__(
        self, graph: "Graph", operation: str, operands: tuple["Node", ...], number: float | None
    ) -> None:
        self.graph, self.operation, self.operands = graph, operation, operands
        self.number = number  # A constant, or an argument's position.
        self.index: int = len(graph.nodes)
        self.place: Place | None = graph.place
        # A route closes its own rule.
        read = operands[::2] if operation == "route" else operands
        self.is_in_rule: bool = operation in _PLACEHOLDERS or any(n.is_in_rule for n in read)

    @property
    def is_condition(self) -> bool:
        return self.operation in _CONDITIONS

    @property
    def constant(self) -> float | None:
        return self.number if self.operation == "constant" else None

    def as_number(self) -> "Node":
        return self.where(1.0, 0.0) if self.is_condition else self

    def as_condition(self) -> "Node":
        if self.operation == "where" and [n.constant for n in self.operands[:2]] == [1, 0]:
            return self.operands[2]
        return self if self.is_condition else ~self.eq(0.0)

    def apply(self, primitive: str) -> "Node":
        return self.graph.add(primitive, self)

    def where(self, chosen: Operand, otherwise: Operand) -> "Node":
        return self.graph.add("where", chosen, otherwise, self)

    def detach(self) -> "Node":
        is_fixed = self.is_condition or self.operation in ("constant", "stop_gradient")
        return self if is_fixed else self.graph.add("stop_gradient", self)

    def with_gradients(self, routes: Iterable[tuple["Node", "Node"]]) -> "Node":
        """The same value, whose gradient goes to each target as its rule says."""
        earlier: list[Node] = []
        for target, rule in routes:
            earlier = [self.graph.add("route", target, rule, *earlier)]
        return self.graph.add("custom_gradient", self, *earlier) if earlier else self.detach()

    __add__, __radd__ = _binary("add"), _binary("add", reflected=True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", reflected=True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", reflected=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", reflected=True)
    __lt__, __gt__ = _binary("less"), _binary("less", reflected=True)
    __le__, __ge__ = _binary("less_equal"), _binary("less_equal", reflected=True)
    __and__, __or__ = _binary("and"), _binary("or")
    eq = _binary("equal")

    def __neg__(self) -> "Node":
        return self * -1.0

    def __invert__(self) -> "Node":
        return self.graph.add("not", self)

    def __abs__(self) -> "Node":
        return self.apply("abs")


class Graph:
    def __init__(self) -> None:
        self.nodes: dict[tuple[object, ...], Node] = {}
        self.place: Place | None = None  # The user's line, for the nodes that are added now.

    def leaf(self, operation: str, number: float | None = None) -> Node:
        return self._node(operation, (), number)

    def node(self, operand: Operand) -> Node:
        return operand if isinstance(operand, Node) else self.leaf("constant", float(operand))

    def add(self, operation: str, *operands: Operand) -> Node:
        """Turns conditions into numbers, and numbers into conditions, as the operation needs."""
        nodes = [self.node(operand) for operand in operands]
        for i, node in enumerate(nodes):
            wants_condition = operation in ("and", "or", "not") or (operation, i) == ("where", 2)
            nodes[i] = node.as_condition() if wants_condition else node.as_number()
        if operation == "divide" and (divisor := nodes[1].constant):
            mantissa, exponent = math.frexp(divisor)
            if abs(mantissa) == 0.5 and abs(exponent) < 100:  # Its reciprocal is exact.
                return nodes[0] * (1 / divisor)
        return self._node(operation, tuple(nodes), None)

    def _node(self, operation: str, operands: tuple[Node, ...], number: float | None) -> Node:
        key = (operation, repr(number), *operands)  # The text tells 0.0 from -0.0.
        if key not in self.nodes:
            self.nodes[key] = Node(self, operation, operands, number)
        return self.nodes[key]

    def inline(self, text: str, arguments: Sequence[Operand]) -> list[Node]:
        """Adds the steps of a formula's canonical text, and returns its results."""
        *lines, results = (line.split() for line in text.splitlines()[2:])
        nodes: list[Node] = []
        for operation, *words in lines:
            if operation == "argument":
                nodes.append(self.node(arguments[int(words[0])]).as_number())
            elif operation == "constant":
                nodes.append(self.node(float(words[0])))
            elif operation != "zero_absorbs":
                nodes.append(self._node(operation, tuple(nodes[int(w)] for w in words), None))
        return [nodes[int(word)] for word in results[1:]]


def leading_to(results: Sequence[Node]) -> Iterator[Node]:
    """In the order they were made."""
    needed, unvisited = set(results), list(results)
    while unvisited:
        unvisited += (fresh := set(unvisited.pop().operands) - needed)
        needed |= fresh
    return iter(sorted(needed, key=lambda node: node.index))


def to_text(signature: str, zero_absorbs: bool, results: Sequence[Node]) -> str:
    lines = ["myops formula 1", signature, *["zero_absorbs"] * zero_absorbs]
    numbers: dict[Node, str] = {}
    for node in leading_to(results):
        words = [numbers[operand] for operand in node.operands]
        if node.number is not None:
            words.append(repr(node.number))
        numbers[node] = str(len(numbers))
        lines.append(" ".join([node.operation, *words]))
    return "\n".join([*lines, " ".join(["results", *map(numbers.__getitem__, results)]), ""])


def values_in_signature(text: str, given: dict[str, Any]) -> list[Any]:
    """A value for each of a formula's arguments, from those of any overload of its operator."""
    values: dict[str, Any] = {}
    arguments = _C.read_signature(text.splitlines()[1])[2]
    for (argument, default), value in zip(arguments, given.values(), strict=False):
        value = given.get(f"{argument}_value") if value is None else value
        values[argument] = values[default] if value is None else value
    return list(values.values())
