"""Traces a function for every type and for two sizes, and makes one graph of the traces."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from myops._tracing.errors import FormulaError, Place, origin_of, refusal
from myops._tracing.graph import CASTS, Graph, Node
from myops._tracing.sizes import refusal_of_size
from myops._tracing.trace import trace

Shape = tuple[int, ...]

# A function may expect a certain rank. No size occurs in both rows.
_SHAPES: list[Shape] = [(2, 4, 8), (4, 8), (2, 4, 6, 8), (8,)]
_OTHER_SHAPES: list[Shape] = [(3, 5), (3, 5, 7, 9), (5,), (3, 5, 7)]
# In the order of ElementType in csrc/formula/element.h.
_TYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


class Differ(Exception):
    def __init__(self, place: Place | None) -> None:
        self.place = place


def _merge(results: Sequence[Node], constant: Callable[[Graph, Sequence[Node]], Node]) -> Node:
    """Walks traces in step. `constant` merges the constants that stand in the same place.

    Casts differ with the type, and the last trace's are kept.
    """
    graph = Graph()
    merged: dict[tuple[Node, ...], Node] = {}
    path = [(tuple(results), results[0].place)]
    while path:
        given, reader = path[-1]
        nodes, last = tuple(node.uncast for node in given), given[-1]
        first = nodes[0]
        if len({(node.operation, len(node.operands), node.zero_absorbs) for node in nodes}) > 1:
            raise Differ(first.place if first.operands else reader)
        operands = list(zip(*(node.operands for node in nodes), strict=True))
        if last.operation in CASTS:
            operands = [(*given[:-1], last.operands[0])] * len(last.operands)
        if unmerged := [group for group in operands if group not in merged]:
            path.append((unmerged[0], first.place))
            continue
        if last.operation == "constant":
            graph.place = reader
            merged[given] = constant(graph, nodes)
        elif last.operation not in CASTS and any(node.number != first.number for node in nodes):
            raise Differ(reader)
        else:
            read = [merged[group] for group in operands]
            merged[given] = graph.step(last.operation, read, last.number, last.zero_absorbs)
        if last in last.graph.exact:
            graph.exact.add(merged[given])
        path.pop()
    return merged[tuple(results)]


def merge_equal(results: Sequence[Node]) -> None:
    """Raises Differ unless the traces are the same."""
    _merge(results, _the_same)


def _the_same(graph: Graph, nodes: Sequence[Node]) -> Node:
    if len({repr(node.number) for node in nodes}) > 1:
        raise Differ(graph.place)
    return graph.node(nodes[0].number)


def _for_each_type(graph: Graph, nodes: Sequence[Node]) -> Node:
    """A constant that was only rounded to each type keeps its float64 value."""
    values = [node.number for node in nodes]
    exact = values[_TYPES.index(torch.float64)]

    def is_rounded(value: float, dtype: torch.dtype) -> bool:
        rounded = torch.tensor(exact, dtype=torch.float64, device="cpu").to(dtype).item()
        return repr(value) in (repr(exact), repr(rounded))

    if all(map(is_rounded, values, _TYPES)):
        return graph.node(exact)
    index = graph.step("type_index")
    return (index < 2).where((index < 1).where(*values[:2]), (index < 3).where(*values[2:]))


def trace_formula(
    call: Callable[[list[Tensor]], object], inputs: int, parameters: Sequence[float]
) -> tuple[Node, Shape]:
    """The formula's result, and a shape that its function accepts."""

    def run(shapes: Sequence[Shape], dtype: torch.dtype = torch.float64) -> tuple[Node, Shape]:
        errors = []
        for shape in shapes:
            try:
                return trace(call, [dtype] * inputs, parameters, shape, dtype), shape
            except FormulaError:
                raise
            except Exception as error:
                errors.append(error)
        message = str(errors[0]).partition("\n")[0][:200].rstrip(".")
        raise _Raised(
            *refusal(
                f"it fails on sample tensors: {message}",
                "It must work on tensors of any size, with 0-dim tensors for its parameters",
                origin_of(errors[0]),
            ).args
        )

    result, shape = run(_SHAPES)
    try:
        merge_equal([result, run([shape])[0]])
    except Differ as differ:
        raise refusal(
            "it gives other results on each call, so it is random or has state",
            "Compute such numbers outside, and pass them as an argument",
            differ.place,
        ) from None
    try:
        merge_equal([result, run(_OTHER_SHAPES)[0]])
    except Differ as differ:
        raise refusal_of_size(differ.place) from None

    traces: list[Node] = []
    for dtype in _TYPES:
        try:
            traces.append(result if dtype == torch.float64 else run([shape], dtype)[0])
        except _Raised:  # PyTorch lacks some operators in 16 bits.
            traces.append(traces[0] if traces else result)
    try:
        return _merge(traces, _for_each_type), shape
    except Differ as differ:
        raise refusal(
            "its steps depend on the tensors' type",
            "Write one formula for all types, or define one for each",
            differ.place,
        ) from None


class _Raised(FormulaError):
    """The function itself raised an error."""
