"""A formula's graph as Python builds it: a Recording, with the user's line for each step."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import torch

from myops import _C
from myops._tracing.errors import Place

Operand: TypeAlias = "Node | float"

CASTS = ("narrow", "cast", "widen")
ALONG_AXES = ("mean", "sum", "amax", "length", "index", "nonempty")  # Their numbers are axes.
_PLACEHOLDERS = {"incoming", "own_result"}
_OF_PRIMITIVE = ("n", "n")


def _binary(operation: str, reflected: bool = False) -> Callable[["Node", Operand], "Node"]:
    def apply(self: "Node", other: Operand) -> "Node":
        return self.graph.add(operation, *((other, self) if reflected else (self, other)))

    return apply


class Node:
    """One step. Arithmetic and comparisons on nodes add more."""

    def __init__(
        self,
        graph: "Graph",
        operation: str,
        operands: tuple["Node", ...],
        number: float,
        absorbs: bool,
    ) -> None:
        self.graph, self.operation, self.operands = graph, operation, operands
        self.number = number  # A constant, or an argument's position.
        self.zero_absorbs = absorbs
        self.index: int = len(graph.nodes)
        self.place: Place | None = graph.place
        # A route closes its own rule.
        read = operands[::2] if operation == "route" else operands
        self.is_in_rule: bool = operation in _PLACEHOLDERS or any(n.is_in_rule for n in read)

    @property
    def is_condition(self) -> bool:
        return _C.OPERATIONS.get(self.operation, _OF_PRIMITIVE)[1] == "c"

    @property
    def uncast(self) -> "Node":
        """Rules decide by this, so that a trace has the same steps for every type."""
        return self.operands[0].uncast if self.operation in CASTS else self

    @property
    def constant(self) -> float | None:
        return self.uncast.number if self.uncast.operation == "constant" else None

    def as_number(self) -> "Node":
        return self.where(1.0, 0.0) if self.is_condition else self

    def as_condition(self) -> "Node":
        plain = self.uncast
        if plain.operation == "where" and [n.constant for n in plain.operands[:2]] == [1, 0]:
            return plain.operands[2]
        return self if self.is_condition else ~self.eq(0.0)

    def apply(self, primitive: str) -> "Node":
        return self.graph.add(primitive, self)

    def where(self, chosen: Operand, otherwise: Operand) -> "Node":
        return self.graph.add("where", chosen, otherwise, self)

    def detach(self) -> "Node":
        is_fixed = self.is_condition or self.uncast.operation in ("constant", "stop_gradient")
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
        self.recording = _C.Recording()
        self.nodes: list[Node] = []
        self.place: Place | None = None  # The user's line, for the nodes that are added now.
        # These must have eager's bits, so the roundings that lead to them stay. See rounding.py.
        self.exact: set[Node] = set()
        # A parameter here may vary along only that many of the last axes. See along.py.
        self.last_axes: dict[int, int] = {}
        self.sizes: dict[Any, float] = {}  # What the function has read. See lengths.py.

    def step(
        self,
        operation: str,
        operands: Sequence[Node] = (),
        number: float = 0,
        absorbs: bool = False,
    ) -> Node:
        """Just as it is given."""
        index = self.recording.add(operation, [node.index for node in operands], number, absorbs)
        if index == len(self.nodes):
            self.nodes.append(Node(self, operation, tuple(operands), number, absorbs))
        return self.nodes[index]

    def argument(self, position: int) -> Node:
        return self.step("argument", number=position)

    def node(self, operand: Operand) -> Node:
        return (
            operand if isinstance(operand, Node) else self.step("constant", number=float(operand))
        )

    def add(self, operation: str, *operands: Operand) -> Node:
        """Turns conditions into numbers, and numbers into conditions, as the operation needs."""
        kinds = _C.OPERATIONS.get(operation, _OF_PRIMITIVE)[0]
        nodes = [
            node.as_condition() if kind == "c" else node.as_number()
            for node, kind in zip(map(self.node, operands), kinds, strict=False)
        ]
        return self.step(operation, nodes)

    def inline(
        self,
        formula: _C.Formula,
        arguments: Sequence[Operand],
        keeps_limits: bool = True,
        axes_of: Callable[[int], int] = lambda axes: axes,
        shapes: Sequence[Node] | None = None,
    ) -> list[Node]:
        """Adds a formula's steps, and returns its results. They keep their own zero_absorbs.

        `axes_of` moves its axes. `shapes` take the arguments' place where only a shape is read.
        """

        def added(given: Sequence[Operand], of_shapes: Sequence[Node]) -> list[Node]:
            nodes: list[Node] = []
            for operation, operands, number, absorbs in formula.steps:
                if operation == "argument":
                    nodes.append(self.node(given[int(number)]).as_number())
                    continue
                read = [nodes[operand] for operand in operands]
                if of_shapes and operation in ("sum", "length"):
                    read[-1] = of_shapes[operands[-1]]
                number = axes_of(int(number)) if operation in ALONG_AXES else number
                nodes.append(self.step(operation, read, number, absorbs and keeps_limits))
                if operation in ("narrow", "cast"):
                    self.exact.add(nodes[-1])
            return nodes

        nodes = added(arguments, added(shapes, ()) if shapes else ())
        return [nodes[result] for result in formula.results]


def looks_along_axes(results: Iterable[Node]) -> bool:
    return any(node.operation in (*ALONG_AXES, "with_ndim") for node in leading_to(results))


def leading_to(
    results: Iterable[Node], operands_of: Callable[[Node], Sequence[Node]] = lambda n: n.operands
) -> Iterator[Node]:
    """In the order they were made."""
    needed = set(results)
    unvisited = list(needed)
    while unvisited:
        unvisited += (fresh := set(operands_of(unvisited.pop())) - needed)
        needed |= fresh
    return iter(sorted(needed, key=lambda node: node.index))


def unnamed_signature(name: str, inputs: int, count: int) -> str:
    names = [f"a{position}" for position in range(count)]
    groups = (", ".join(group) for group in (names[:inputs], names[inputs:]) if group)
    return f"{name}({'; '.join(groups)})"


def formula_called_by(
    op: Any, name: str, given: dict[str, Any]
) -> tuple[_C.Formula, list[Any]] | None:
    """If an operator gives a formula's value: that formula, and its arguments' values."""
    if op is torch.ops.myops._evaluate.default:
        if given["lineage"]:
            return None
        listed = list(given["numbers"])
        for position, tensor in zip(given["positions"], given["tensors"], strict=True):
            listed[position] = tensor
        return _C.Formula.find(given["formula"]), listed
    formula = _C.Formula.named(f"{op.namespace}::{name}")
    if formula is None or torch.Tag.flexible_layout not in op.tags:  # As rpn_inv_normalize is not.
        return None
    values: dict[str, Any] = {}
    arguments = _C.read_signature(formula.signature)[2]
    for (argument, default), value in zip(arguments, given.values(), strict=False):
        value = given.get(f"{argument}_value") if value is None else value
        values[argument] = values[default] if value is None else value
    return formula, list(values.values())
