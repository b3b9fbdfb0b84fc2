"""Groups a graph's steps into the longest runs, and cuts a run where that keeps the least."""

import itertools
from collections.abc import Sequence

from torch import fx

from myops._fusion.runs import looks_along_axes
from myops._fusion.steps import Steps
from myops._torch import dynamo_graph as dynamo

Nodes = list[fx.Node]

_MAX_RUN = 500
_SHORT_RUN = 12
# These change no tensor and no mode, so a run's earlier nodes may wait until after them.
_HARMLESS = {
    *("view", "reshape", "flatten", "squeeze", "unsqueeze", "expand", "transpose", "permute"),
    *("getitem", "chunk", "split", "unbind", "contiguous", "t", "numpy_T"),
    *("linear", "matmul", "mm", "bmm", "addmm", "einsum", "conv1d", "conv2d", "conv3d"),
    *("cat", "stack", "to", "size", "item", "getattr"),
    *("mean", "sum", "var", "norm", "softmax", "layer_norm", "group_norm"),
    *("add", "sub", "mul", "truediv", "floordiv", "neg", "pow"),
}


def _is_harmless(node: fx.Node) -> bool:
    name = dynamo.name_of(node)
    if name == "dropout":  # Its last argument is `inplace`.
        return not (node.kwargs.get("inplace") or any(node.args[3:]))
    return node.op in ("placeholder", "get_attr") or (
        name in _HARMLESS and "out" not in node.kwargs
    )


def find_runs(graph: fx.Graph, steps: Steps) -> list[Nodes]:
    """Each may be computed where its last node stands."""
    order, shapes = {node: i for i, node in enumerate(graph.nodes)}, steps.shapes
    runs: list[Nodes] = []
    open_runs: dict[fx.Node, Nodes] = {}

    # A caller may ask for the gradient in a tensor that it sees, or put a hook on it.
    seen = {
        id(dynamo.value_of(node))
        for node in graph.nodes
        if not all(user in shapes or _is_harmless(user) for user in node.users)
    }

    def close(nodes: Sequence[fx.Node]) -> None:
        for node in nodes:
            if node in open_runs:
                runs.append(run := open_runs[node])
                for member in run:
                    del open_runs[member]

    def must_come_first(source: fx.Node, node: fx.Node) -> bool:
        is_seen = id(dynamo.value_of(source)) in seen and dynamo.value_of(source).requires_grad
        return is_seen or shapes[source] != shapes[node] or len(open_runs[source]) > _MAX_RUN

    for node in graph.nodes:
        sources = node.all_input_nodes
        if node in shapes:
            close([n for n in sources if n in open_runs and must_come_first(n, node)])
        if node not in shapes or dynamo.aliased_by(node) not in (None, *open_runs):
            close(sources if _is_harmless(node) else list(open_runs))
            continue
        joined = {member for source in sources for member in open_runs.get(source, ())}
        run = [*sorted(joined, key=order.__getitem__), node]
        open_runs.update(dict.fromkeys(run, run))
    return runs


def _may_reorder(nodes: Nodes, steps: Steps) -> bool:
    return not any(dynamo.aliased_by(node) and not steps.is_reduced(node) for node in nodes)


def _kept_bytes(nodes: Nodes, steps: Steps) -> int:
    """About what their formula keeps for each element: its sources, but those only added on."""
    needed: set[fx.Node] = set()
    for node in reversed(nodes):
        if node in needed or node not in steps.free:
            needed.update(node.all_input_nodes)
    sources = filter(dynamo.is_tensor, needed.difference(nodes))
    shape = steps.shapes[nodes[0]] if nodes else ()
    return sum(dynamo.value_of(n).itemsize for n in sources if dynamo.shape_of(n) == shape)


def _connected(nodes: Nodes, steps: Steps) -> list[Nodes]:
    if not _may_reorder(nodes, steps):
        return [nodes]
    parts: list[set[fx.Node]] = []
    for node in nodes:
        joined = [part for part in parts if not part.isdisjoint(node.all_input_nodes)]
        parts = [*(part for part in parts if part not in joined), {node}.union(*joined)]
    return [[node for node in nodes if node in part] for part in parts]


def without_sums(nodes: Nodes, steps: Steps) -> list[Nodes]:
    """Sums that a run starts with go first, so that it keeps each and not their terms.

    A residual and a norm are parted here, and so are LoRA's additions and SwiGLU.
    """
    if not _may_reorder(nodes, steps) or not any(dynamo.value_of(n).requires_grad for n in nodes):
        return [nodes]
    behind: dict[fx.Node, set[fx.Node]] = {}  # For each node that only free nodes lead to.
    rest, inside = nodes, set(nodes)
    for node in nodes:
        sources = inside.intersection(node.all_input_nodes)
        if node not in steps.free or steps.is_reduced(node) or not sources <= behind.keys():
            continue
        behind[node] = {node}.union(*(behind[source] for source in sources))
        fewer = [other for other in rest if other not in behind[node]]
        is_float = dynamo.value_of(node).is_floating_point()
        if is_float and fewer and _kept_bytes(fewer, steps) < _kept_bytes(rest, steps):
            rest = fewer
    first = [node for node in nodes if node not in rest]
    return [*_connected(first, steps), *_connected(rest, steps)]


def around_reductions(nodes: Nodes, steps: Steps) -> list[Nodes]:
    groups = itertools.groupby(nodes, lambda n: looks_along_axes(n) or steps.is_reduced(n))
    parts = [list(group) for is_reduced, group in groups if not is_reduced]
    return [part for part in parts if len(part) < len(nodes)]


def cut(nodes: Nodes, steps: Steps) -> list[Nodes]:
    """The parts of a run that was rejected, in an order in which they can be computed."""
    place = {node: i for i, node in enumerate(nodes)}
    places = set(range(1, len(nodes)))
    for node in nodes:
        if steps.is_reduced(node) or not dynamo.value_of(node).is_floating_point():
            last = max(place.get(user, len(nodes)) for user in node.users)
            places -= set(range(place[node] + 1, last + 1))
    if not places:
        return around_reductions(nodes, steps)

    def cost(at: int) -> tuple[int, int]:
        kept = _kept_bytes(nodes[:at], steps) + _kept_bytes(nodes[at:], steps)
        return kept, -at if len(nodes) <= _SHORT_RUN else abs(2 * at - len(nodes))

    best = min(places, key=cost)
    return [*_connected(nodes[:best], steps), *_connected(nodes[best:], steps)]
