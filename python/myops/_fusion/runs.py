"""Finds the runs of pointwise nodes in one of Dynamo's graphs."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from myops._fusion.example import Example
from myops._fusion.recording import REFUSALS, Piece, record
from myops._fusion.trial import formula_type
from myops._torch import dynamo_graph as dynamo

_MAX_RUN = 500
_RESHAPES = {
    *("view", "reshape", "flatten", "squeeze", "unsqueeze", "expand", "transpose", "permute"),
    *("getitem", "chunk", "split", "unbind", "contiguous", "t", "numpy_T"),
}
# These change no tensor and no mode, so a run's earlier nodes may wait until after them.
_HARMLESS = _RESHAPES | {
    *("linear", "matmul", "mm", "bmm", "addmm", "einsum", "conv1d", "conv2d", "conv3d"),
    *("cat", "stack", "to", "size", "item", "getattr"),
    *("mean", "sum", "var", "norm", "softmax", "layer_norm", "group_norm"),
    *("add", "sub", "mul", "truediv", "floordiv", "neg", "pow"),
}
_NUMBERS = (torch.SymInt, torch.SymFloat, int, float)


def _shape_of(node: fx.Node) -> tuple[int, ...]:
    """Symbols can differ where sizes cannot, as those of a tensor's two halves do."""
    return tuple(map(dynamo.first_seen, dynamo.value_of(node).shape))


def _is_tensor(node: fx.Node) -> bool:
    return isinstance(dynamo.value_of(node), Tensor)


def _call(node: fx.Node, value_of: Callable[[fx.Node], Any]) -> Any:
    args, kwargs = fx.map_arg(node.args, value_of), fx.map_arg(node.kwargs, value_of)
    if isinstance(node.target, str):
        return getattr(args[0], node.target)(*args[1:], **kwargs)
    return node.target(*args, **kwargs)


class Run:
    """Nodes of one shape, in the graph's order."""

    def __init__(self, nodes: Sequence[fx.Node]) -> None:
        self.nodes = list(nodes)
        inside = set(nodes)
        read = (source for node in nodes for source in node.all_input_nodes)
        self.sources = [source for source in dict.fromkeys(read) if source not in inside]
        # After x.mul_(2), two nodes are one tensor, and they must stay one.
        self.same_as: dict[fx.Node, fx.Node] = {}
        for node in nodes:
            source = aliased_by(node)
            self.same_as[node] = self.same_as.get(source, source) if source else node
        self.used = [node for node in nodes if not inside.issuperset(node.users)]
        self.results = list(dict.fromkeys(self.same_as[node] for node in self.used))
        self.has_gradients = any(dynamo.value_of(node).requires_grad for node in nodes)
        tensors = map(dynamo.value_of, filter(_is_tensor, [*self.sources, *nodes]))
        self.dtypes = [tensor.dtype for tensor in tensors if tensor.dim()]

    def compute(self, given: Sequence[Any]) -> list[Tensor]:
        """With PyTorch's own operators."""
        values = dict(zip(self.sources, given, strict=True))
        for node in self.nodes:
            values[node] = _call(node, values.__getitem__)
        return [values[node] for node in self.results]

    def examples(self) -> tuple[Example, ...]:
        return tuple(map(self._example_of, self.sources))

    def _example_of(self, source: fx.Node) -> Example:
        if not isinstance(value := dynamo.value_of(source), Tensor):
            return Example("number")
        shape, full = (tuple(min(n, 2) for n in _shape_of(at)) for at in (source, self.nodes[0]))
        strides = tuple(map(dynamo.first_seen, value.stride()))
        is_expanded = any(size > 1 and not step for size, step in zip(shape, strides, strict=True))
        role: Any = "input" if shape == full and not is_expanded else "operand"
        needs_gradient = value.requires_grad and self.has_gradients
        return Example(role, value.dtype, shape, strides, needs_gradient)

    def piece(self) -> Piece:
        examples = self.examples()
        return lambda admit: self.compute(list(map(admit, examples)))

    def key(self) -> str:
        """Runs with equal keys compute the same."""
        number = {node: f"%{i}" for i, node in enumerate([*self.sources, *self.nodes])}
        calls = [
            (node.target, fx.map_arg((node.args, node.kwargs), number.__getitem__))
            for node in self.nodes
        ]
        return repr((calls, [number[node] for node in self.results], self.examples(), self.dtypes))


def aliased_by(node: fx.Node) -> fx.Node | None:
    value = dynamo.value_of(node)
    sources = filter(_is_tensor, node.all_input_nodes)
    return next((n for n in sources if dynamo.shares_memory(dynamo.value_of(n), value)), None)


def _may_be_pointwise(node: fx.Node) -> bool:
    value, sources = dynamo.value_of(node), list(map(dynamo.value_of, node.all_input_nodes))
    home = (getattr(node.target, "__module__", None) or "").partition(".")[0]
    is_torch = node.op == "call_method" or home in ("torch", "_operator", "myops")
    if not is_torch or node.op not in ("call_method", "call_function") or "out" in node.kwargs:
        return False
    if not dynamo.is_plain_tensor(value) or value.dim() == 0 or node.target is operator.getitem:
        return False
    if not all(isinstance(v, _NUMBERS) or dynamo.is_plain_tensor(v) for v in sources):
        return False
    if any(isinstance(v, Tensor) and v.device != value.device for v in sources):
        return False
    own, shapes = _shape_of(node), [_shape_of(n) for n in node.all_input_nodes if _is_tensor(n)]
    alias = aliased_by(node)
    return (
        own in shapes
        and all(len(shape) <= len(own) for shape in shapes)
        and all(a in (1, b) for s in shapes for a, b in zip(s[::-1], own[::-1], strict=False))
        and (alias is None or dynamo.value_of(alias) is value)
    )


def _is_harmless(node: fx.Node) -> bool:
    if node.op in ("placeholder", "get_attr"):
        return True
    return dynamo.name_of(node) in _HARMLESS and "out" not in node.kwargs


def first_other_node(graph: fx.Graph, pointwise: set[fx.Node]) -> fx.Node | None:
    """One that is neither pointwise nor a reshape, and is more than work on parameters."""
    sizes = {
        n: math.prod(_shape_of(n))
        for n in graph.nodes
        if dynamo.is_plain_tensor(dynamo.value_of(n))
    }
    largest = max(sizes.values(), default=0)
    for node in graph.nodes:
        is_large = any(n.op == "get_attr" or sizes.get(n) == largest for n in node.all_input_nodes)
        is_view = dynamo.name_of(node) in (*_RESHAPES, "size") or (
            node in sizes and aliased_by(node)
        )
        if is_large and node not in pointwise and not is_view and node.op != "output":
            return node
    return None


def pointwise_nodes(graph: fx.Graph) -> set[fx.Node]:
    """Those that the tracer accepts, each on its own."""
    verdicts: dict[str, bool] = {}

    def is_accepted(run: Run) -> bool:
        examples, dtype = run.examples(), formula_type([*run.dtypes, torch.float32])

        def piece(admit: Callable[[Example], Any]) -> list[Tensor]:
            # Copies, so that it may write to them or return them.
            given = [admit(e).clone() if e.role == "input" else admit(e) for e in examples]
            values = dict(zip(run.sources, given, strict=True))
            return [_call(run.nodes[0], values.__getitem__).to(dtype)]

        try:
            record(piece, dtype)
        except REFUSALS:  # PyTorch runs it.
            return False
        return True

    nodes = set()
    for node in filter(_may_be_pointwise, graph.nodes):
        key = (run := Run([node])).key()
        if key not in verdicts:
            verdicts[key] = is_accepted(run)
        if verdicts[key]:
            nodes.add(node)
    # A formula has no result that is a condition.
    for node in reversed(graph.nodes):
        if node in nodes and not dynamo.value_of(node).is_floating_point():
            own = _shape_of(node)
            if not all(user in nodes and _shape_of(user) == own for user in node.users):
                nodes.remove(node)
    return nodes


def find_runs(graph: fx.Graph, pointwise: set[fx.Node]) -> list[list[fx.Node]]:
    """Each may be computed where its last node stands, and so may any stretch of it."""
    order = {node: i for i, node in enumerate(graph.nodes)}
    runs: list[list[fx.Node]] = []
    open_runs: dict[fx.Node, list[fx.Node]] = {}

    # A caller may ask for the gradient in a tensor that it sees, or put a hook on it.
    seen = {
        id(dynamo.value_of(node))
        for node in graph.nodes
        if not all(user in pointwise or _is_harmless(user) for user in node.users)
    }

    def close(nodes: Sequence[fx.Node]) -> None:
        for node in nodes:
            if node in open_runs:
                runs.append(run := open_runs[node])
                for member in run:
                    del open_runs[member]

    def must_come_first(source: fx.Node, node: fx.Node) -> bool:
        is_seen = id(dynamo.value_of(source)) in seen and dynamo.value_of(source).requires_grad
        return is_seen or _shape_of(source) != _shape_of(node) or len(open_runs[source]) > _MAX_RUN

    for node in graph.nodes:
        sources = node.all_input_nodes
        if node in pointwise:
            close([n for n in sources if n in open_runs and must_come_first(n, node)])
        if node not in pointwise or aliased_by(node) not in (None, *open_runs):
            close(sources if _is_harmless(node) else list(open_runs))
            continue
        joined = {member for source in sources for member in open_runs.get(source, ())}
        run = [*sorted(joined, key=order.__getitem__), node]
        open_runs.update(dict.fromkeys(run, run))
    return runs
