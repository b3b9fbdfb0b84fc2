"""A run: nodes of one of Dynamo's graphs that may become one formula."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, fx

from myops._fusion.example import Example
from myops._fusion.recording import Piece
from myops._torch import aten
from myops._torch import dynamo_graph as dynamo

AUTOCAST = "myops_autocast"  # In a node's meta: the type that autocast gives its operands.
_NORMS = ("layer_norm", "rms_norm")
_ALONG_AXES = {
    *("sum", "mean", "amax", "amin", "var", "std", "norm", "linalg_norm", "linalg_vector_norm"),
    *("logsumexp", "softmax", "log_softmax", "normalize", *_NORMS),
}


def looks_along_axes(node: fx.Node) -> bool:
    return dynamo.name_of(node) in _ALONG_AXES and isinstance(next(iter(node.args), 0), fx.Node)


def call(node: fx.Node, value_of: Callable[[fx.Node], Any]) -> Any:
    """On examples, with no autocast."""
    given: Any = fx.map_arg((node.args, node.kwargs), value_of)
    args, kwargs = given
    if dtype := node.meta.get(AUTOCAST):
        args, kwargs = aten.map_tensors(
            lambda x: x.to(dtype) if x.is_floating_point() and x.dim() else x, (args, kwargs)
        )
    if dynamo.name_of(node) in _NORMS:
        x, *others = args
        kwargs = dict(kwargs)
        shape = others.pop(0) if others else kwargs.pop("normalized_shape")
        args = [x, x.shape[-len(shape) :], *others]
    if isinstance(node.target, str):
        return getattr(args[0], node.target)(*args[1:], **kwargs)
    return node.target(*args, **kwargs)


class Run:
    """Nodes in the graph's order. Each has the run's shape, or that of a reduction of it."""

    def __init__(self, nodes: Sequence[fx.Node]) -> None:
        self.nodes = list(nodes)
        inside = set(nodes)
        read = (source for node in nodes for source in node.all_input_nodes)
        self.sources = [source for source in dict.fromkeys(read) if source not in inside]
        # After x.mul_(2), two nodes are one tensor, and they must stay one.
        self.same_as: dict[fx.Node, fx.Node] = {}
        for node in nodes:
            source = dynamo.aliased_by(node)
            self.same_as[node] = self.same_as.get(source, source) if source else node
        self.used = [node for node in nodes if not inside.issuperset(node.users)]
        self.results = list(dict.fromkeys(self.same_as[node] for node in self.used))
        self.has_gradients = any(dynamo.value_of(node).requires_grad for node in nodes)
        tensors = map(dynamo.value_of, filter(dynamo.is_tensor, [*self.sources, *nodes]))
        self.dtypes = [tensor.dtype for tensor in tensors if tensor.dim()]
        reduced: list[Any] = [node.args[0] for node in nodes if looks_along_axes(node)]
        self.reduces = bool(reduced)
        shapes = map(dynamo.shape_of, [*nodes, *reduced])
        self.shape = max(shapes, key=lambda shape: (math.prod(shape), len(shape)))

    def compute(self, given: Sequence[Any]) -> dict[fx.Node, Any]:
        """Every node's value, from PyTorch's own operators."""
        values = dict(zip(self.sources, given, strict=True))
        for node in self.nodes:
            values[node] = call(node, values.__getitem__)
        return values

    def examples(self) -> tuple[Example, ...]:
        return tuple(map(self._example_of, self.sources))

    def _example_of(self, source: fx.Node) -> Example:
        if not isinstance(value := dynamo.value_of(source), Tensor):
            return Example("number")
        shape, strides = dynamo.shape_of(source), tuple(map(dynamo.first_seen, value.stride()))
        is_expanded = any(size > 1 and not step for size, step in zip(shape, strides, strict=True))
        is_input = shape == self.shape and not is_expanded
        # The tracer follows axes by their elements, and a row of two has no gradient to compare.
        most = 2 if not self.reduces or len(self.shape) > 6 else 4 if len(self.shape) <= 4 else 3
        least = most if self.reduces and is_input else 1
        shape = tuple(most if size > 1 else min(size, 1) * least for size in shape)
        if self.reduces and is_input:
            strides = tuple(max(step, 1) for step in strides)
        needs_gradient = value.requires_grad and self.has_gradients
        role: Any = "input" if is_input else "operand"
        return Example(role, value.dtype, shape, strides, needs_gradient)

    def piece(self) -> Piece:
        examples = self.examples()

        def results(admit: Callable[[Example], Any]) -> list[Tensor]:
            values = self.compute(list(map(admit, examples)))
            return [values[node] for node in self.results]

        return results

    def key(self) -> str:
        """Runs with equal keys compute the same."""
        number = {node: f"%{i}" for i, node in enumerate([*self.sources, *self.nodes])}
        calls = [
            (node.target, fx.map_arg((node.args, node.kwargs), number.__getitem__))
            for node in self.nodes
        ]
        return repr((calls, [number[node] for node in self.results], self.examples(), self.dtypes))

    def as_function(self) -> Callable[..., Any]:
        """The original code. It takes the sources, and gives the results."""
        graph = fx.Graph()
        copies = {source: graph.placeholder(f"x{i}") for i, source in enumerate(self.sources)}
        for node in self.nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output([copies[node] for node in self.results])
        return fx.GraphModule({}, graph).forward
