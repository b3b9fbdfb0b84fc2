"""Makes a formula of the nodes that a trace has left."""

import math
from collections.abc import Mapping, Sequence

from myops import _C
from myops._tracing import rounding, rules
from myops._tracing.graph import Graph, Node, leading_to, looks_along_axes


def _values_read_by(node: Node) -> Sequence[Node]:
    return node.operands[:1] if node.operation == "custom_gradient" else node.operands


def _has_exact_reciprocal(number: float | None) -> bool:
    mantissa, exponent = math.frexp(number or 0)
    return abs(mantissa) == 0.5 and abs(exponent) < 100


def finish(
    signature: str,
    results: Sequence[Node],
    zero_absorbs: bool = False,
    positions: Mapping[int, int] | None = None,
    ndim: int | None = None,
) -> _C.Formula:
    """With `zero_absorbs`, every step has it. `positions` gives the arguments other places."""
    inputs, graph = _C.read_signature(signature)[1], Graph()
    nodes = list(leading_to(results))
    exact = set(leading_to(results[0].graph.exact.intersection(nodes), _values_read_by))
    # A pointwise formula's parameters broadcast against its inputs, wherever it uses them.
    last_axes = results[0].graph.last_axes if looks_along_axes(results) else {}
    made: dict[Node, Node] = {}
    varying: set[Node] = set()  # Those that come from an input.

    def beside(operand: Node, others: Sequence[Node]) -> Node:
        """Eager rounds a number to the type of the tensor that it meets."""
        if operand.operation != "narrow" or not operand.number or operand in varying:
            return operand
        tensor = next((other for other in others if other in varying), graph.argument(0))
        return graph.step("narrow", (operand.operands[0], tensor))

    for node in nodes:
        operands = [made[operand] for operand in node.operands]
        if node.operation == "argument":
            position = positions[int(node.number)] if positions else int(node.number)
            new = graph.argument(position)
            varying.update([new] * (position < inputs))
            if position in last_axes:
                new = graph.step("only_last", (new,), last_axes[position])
        elif node.operation in ("narrow", "cast") and (
            node not in exact or rounding.is_representable(operands[0])
        ):
            new = operands[0]
        elif node.operation == "exp" and not node.zero_absorbs:
            new = rules.exp_or_bell(operands[0])
        elif node.operation == "divide" and _has_exact_reciprocal(node.operands[1].constant):
            scale = graph.node(1 / (node.operands[1].constant or 1))
            new = graph.step(
                "multiply", (beside(operands[0], operands), scale), 0, node.zero_absorbs
            )
        else:
            read = [beside(operand, operands) for operand in operands]
            new = graph.step(node.operation, read, node.number, node.zero_absorbs)
        varying.update([new] * (not varying.isdisjoint(operands) and new not in operands))
        made[node] = new
    ends = [made[result] for result in results]
    if ndim:
        ends[0] = graph.step("with_ndim", ends[:1], ndim)
    return graph.recording.finish(signature, [end.index for end in ends], zero_absorbs)
