"""Finds the nodes of one of Dynamo's graphs that may be steps of a formula."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from myops._fusion.example import Example
from myops._fusion.recording import REFUSALS, record
from myops._fusion.runs import AUTOCAST, Run, looks_along_axes
from myops._fusion.trial import formula_type, run_eagerly
from myops._torch import dynamo_graph as dynamo

Shape = tuple[int, ...]

_NUMBERS = (torch.SymInt, torch.SymFloat, int, float)
_CASTS = ("to", "type", "type_as", "float")


class Steps(NamedTuple):
    shapes: dict[fx.Node, Shape]  # Of the formula that each would be a step of.
    free: set[fx.Node]  # Those that keep nothing large for backward.

    def is_reduced(self, node: fx.Node) -> bool:
        return node in self.shapes and self.shapes[node] != dynamo.shape_of(node)


class _Facts(NamedTuple):
    autocast: torch.dtype | None
    is_free: bool


def _is_plain_call(node: fx.Node) -> bool:
    value, sources = dynamo.value_of(node), list(map(dynamo.value_of, node.all_input_nodes))
    home = (getattr(node.target, "__module__", None) or "").partition(".")[0]
    is_torch = node.op == "call_method" or home in ("torch", "_operator", "myops")
    return (
        is_torch
        and node.op in ("call_method", "call_function")
        and "out" not in node.kwargs
        and dynamo.name_of(node) != "checkpointed"
        and dynamo.is_plain_tensor(value)
        and value.dim() > 0
        and all(isinstance(v, _NUMBERS) or dynamo.is_plain_tensor(v) for v in sources)
        and all(v.device == value.device for v in sources if isinstance(v, Tensor))
    )


def _may_be_pointwise(node: fx.Node) -> bool:
    own, alias = dynamo.shape_of(node), dynamo.aliased_by(node)
    shapes = [dynamo.shape_of(n) for n in node.all_input_nodes if dynamo.is_tensor(n)]
    return (
        node.target is not operator.getitem
        and own in shapes
        and all(len(shape) <= len(own) for shape in shapes)
        and all(a in (1, b) for s in shapes for a, b in zip(s[::-1], own[::-1], strict=False))
        and (alias is None or dynamo.value_of(alias) is dynamo.value_of(node))
    )


def _adds_axes(node: fx.Node) -> bool:
    if node.target is not operator.getitem:
        return dynamo.name_of(node) == "unsqueeze" and len(node.all_input_nodes) == 1
    index = node.args[1] if isinstance(node.args[1], tuple) else (node.args[1],)
    return len(node.all_input_nodes) == 1 and all(i in (None, ..., slice(None)) for i in index)


def _facts_of(run: Run) -> _Facts | None:
    """Of one node. None if the tracer refuses it. A reduction is traced only with its run."""
    (node,), examples = run.nodes, run.examples()
    own, dtype = dynamo.value_of(node).dtype, formula_type([*run.dtypes, torch.float32])

    def piece(admit: Callable[[Example], Any]) -> list[Tensor]:
        # Copies, so that it may write to them or return them.
        given = [admit(e).clone() if e.role == "input" else admit(e) for e in examples]
        return [run.compute(given)[node]]

    def is_autocast() -> bool:
        try:
            return run_eagerly(piece).results[0].dtype != own
        except REFUSALS:
            return True

    if own.is_floating_point and any(t.is_floating_point and t != own for t in run.dtypes):
        node.meta[AUTOCAST] = own if is_autocast() else None
    try:
        if run.reduces:
            return _Facts(node.meta.get(AUTOCAST), False)
        record(lambda admit: [piece(admit)[0].to(dtype)], dtype)
        is_free = not run.has_gradients or not run_eagerly(piece).large_bytes()
    except REFUSALS:  # PyTorch runs it.
        return None
    return _Facts(node.meta.get(AUTOCAST), is_free)


def drop_idle_casts(graph: fx.Graph) -> None:
    """Otherwise one tensor would be two of a formula's inputs."""
    for node in list(graph.nodes):
        source = node.args[0] if node.op == "call_method" and node.target in _CASTS else None
        value = dynamo.value_of(node)
        if (
            isinstance(source, fx.Node)
            and dynamo.is_plain_tensor(value)
            and dynamo.value_of(source) is value
        ):
            node.replace_all_uses_with(source)
            graph.erase_node(node)


def find_steps(graph: fx.Graph) -> Steps:
    known: dict[str, _Facts | None] = {}
    accepted, free = [], set()
    for node in filter(_is_plain_call, graph.nodes):
        if _adds_axes(node):
            accepted.append(node)
        elif looks_along_axes(node) or _may_be_pointwise(node):
            key = (run := Run([node])).key()
            if key not in known:
                known[key] = _facts_of(run)
            if facts := known[key]:
                node.meta[AUTOCAST] = facts.autocast
                accepted.append(node)
                free.update([node] * facts.is_free)

    # A formula has no result that is reduced or a condition, so those must lead to other steps.
    alone: set[fx.Node] = set()
    while True:
        steps = Steps(_shapes_of(accepted, alone), free)
        stranded = set()
        for node in reversed(steps.shapes):
            if steps.is_reduced(node) or not dynamo.value_of(node).is_floating_point():
                own = steps.shapes[node]
                if (
                    any(u in stranded or steps.shapes.get(u) != own for u in node.users)
                    or not node.users
                ):
                    stranded.add(node)
        if not stranded:
            return steps
        accepted = [node for node in accepted if node not in stranded or steps.is_reduced(node)]
        accepted = [node for node in accepted if node not in stranded or not looks_along_axes(node)]
        alone |= stranded


def _shapes_of(nodes: list[fx.Node], alone: set[fx.Node]) -> dict[fx.Node, Shape]:
    """A node that is `alone` does not continue a reduction."""
    shapes: dict[fx.Node, Shape] = {}
    for node in nodes:
        own = dynamo.shape_of(node)
        reduced = [
            n for n in node.all_input_nodes if n in shapes and shapes[n] != dynamo.shape_of(n)
        ]
        reduced = [] if node in alone else reduced
        if looks_along_axes(node):
            operand: Any = node.args[0]
            shapes[node] = shapes[operand] if operand in reduced else dynamo.shape_of(operand)
        elif _adds_axes(node):
            shapes.update((node, shapes[source]) for source in reduced)
        else:
            shapes[node] = next((shapes[n] for n in reduced if dynamo.shape_of(n) == own), own)
    return shapes
