"""Traces a function for every type and for several sizes, and makes one graph of the traces."""

import contextlib
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from myops._tracing import lengths
from myops._tracing.errors import FormulaError, Place, origin_of, refusal
from myops._tracing.graph import ALONG_AXES, CASTS, Graph, Node, leading_to, looks_along_axes
from myops._tracing.rows import refusal_of_rank
from myops._tracing.sizes import refusal_of_size
from myops._tracing.trace import trace

Shape = tuple[int, ...]
Results = Sequence[Node]

# A function may expect a certain rank. No size occurs in both rows.
_SHAPES: list[Shape] = [(2, 4, 8), (4, 8), (2, 4, 6, 8), (8,), (2, 2, 4, 6, 8), (2, 2, 2, 2, 4, 8)]
_OTHER_SHAPES: list[Shape] = [(3, 5), (3, 5, 7, 9), (5,), (3, 5, 7), (3, 3, 3, 5, 7), (3,) * 6]

# A function that looks along axes is traced on the last sizes of each of these.
_ROWS: list[Shape] = [
    (2, 2, 2, 3, 3, 6, 10, 11),
    (3, 2, 2, 2, 5, 7, 6, 13),
    (2, 3, 3, 2, 6, 3, 11, 14),
]
_RANKS = (3, 2, 4, 1, 5, 6)
_LONG = 2**17

# In the order of ElementType in csrc/formula/element.h.
_TYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


class Differ(Exception):
    def __init__(self, place: Place | None, in_axes: bool = False) -> None:
        self.place, self.in_axes = place, in_axes


def _merge(traces: Sequence[Results], constant: Callable[[Graph, Results], Node]) -> list[Node]:
    """Walks traces in step. `constant` merges the constants that stand in the same place.

    Casts differ with the type, and the last trace's are kept.
    """
    if len(set(map(len, traces))) > 1:
        raise Differ(traces[0][0].place)
    graph = Graph()
    for results in traces:
        for position, count in results[0].graph.last_axes.items():
            graph.last_axes[position] = min(count, graph.last_axes.get(position, count))
    merged: dict[tuple[Node, ...], Node] = {}
    ends = list(zip(*traces, strict=True))
    path = [(end, end[0].place) for end in reversed(ends)]
    while path:
        given, reader = path[-1]
        nodes, last = tuple(node.uncast for node in given), given[-1]
        first = nodes[0]
        if len({(node.operation, len(node.operands), node.zero_absorbs) for node in nodes}) > 1:
            raise Differ(first.place if first.operands else reader)
        if first.operation in ALONG_AXES and len({node.number for node in nodes}) > 1:
            raise Differ(first.place, in_axes=True)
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
    return [merged[end] for end in ends]


def merge_equal(traces: Sequence[Results]) -> None:
    """Raises Differ unless the traces are the same."""
    _merge(traces, _the_same)


def _are_equal(constants: Results) -> bool:
    return len({repr(node.number) for node in constants}) <= 1


def _the_same(graph: Graph, nodes: Results) -> Node:
    if not _are_equal(nodes):
        raise Differ(graph.place)
    return graph.node(nodes[0].number)


def _for_each_size(graph: Graph, nodes: Results) -> Node:
    found = None if _are_equal(nodes) else lengths.explain(graph, nodes)
    return found or _the_same(graph, nodes)


def _for_each_type(graph: Graph, nodes: Results) -> Node:
    """A constant that was only rounded to each type keeps its float64 value."""
    if not _are_equal(of_sizes := nodes[: -len(_TYPES)]):
        return _for_each_size(graph, of_sizes)
    values = [node.number for node in nodes[-len(_TYPES) :]]
    exact = values[_TYPES.index(torch.float64)]

    def is_rounded(value: float, dtype: torch.dtype) -> bool:
        rounded = torch.tensor(exact, dtype=torch.float64, device="cpu").to(dtype).item()
        return repr(value) in (repr(exact), repr(rounded))

    if all(map(is_rounded, values, _TYPES)):
        return graph.node(exact)
    index = graph.step("type_index")
    return (index < 2).where((index < 1).where(*values[:2]), (index < 3).where(*values[2:]))


class _Function:
    def __init__(
        self,
        call: Callable[[list[Tensor]], object],
        inputs: int,
        parameters: Sequence[float],
        ndim: int | None,
    ) -> None:
        self.call, self.inputs, self.parameters, self.ndim = call, inputs, parameters, ndim

    def run(
        self, shapes: Sequence[Shape], dtype: torch.dtype = torch.float64, notes_sizes: bool = False
    ) -> tuple[Results, Shape]:
        """On the first of the shapes that the function accepts."""
        errors = []
        for shape in shapes:
            try:
                types = [dtype] * self.inputs
                options = {"knows_rank": bool(self.ndim), "notes_sizes": notes_sizes}
                return trace(self.call, types, self.parameters, shape, dtype, **options), shape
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

    def check_pairing(self, rank: int) -> None:
        """Where it fails to broadcast on the samples, it may pair the wrong rows on a square."""
        with contextlib.suppress(_Raised):
            self.run([(3,) * rank])

    def is_pointwise(self, results: Results) -> bool:
        if self.ndim or looks_along_axes(results):
            return False
        try:
            merge_equal([results, self.run(_OTHER_SHAPES)[0]])
        except Differ:
            return False
        return True

    def on_other_rows(self) -> tuple[list[Results], Shape]:
        """For each rank that it accepts. The shape is the first trace's."""
        ranks = [self.ndim] if self.ndim else _RANKS
        first, shape = self.run([_ROWS[0][-rank:] for rank in ranks], notes_sizes=True)
        traces = [
            first,
            *(self.run([row[-len(shape) :]], notes_sizes=True)[0] for row in _ROWS[1:]),
        ]
        # A step such as `n // 32` is the same number for all of those.
        long = max(_LONG >> len(shape), 2048) + 3
        for axis in range(len(shape)):
            with contextlib.suppress(_Raised):
                far = tuple(long if i == axis else 2 for i in range(len(shape)))
                traces.append(self.run([far], notes_sizes=True)[0])
        try:
            _merge(traces, _for_each_size)
        except Differ as differ:
            raise refusal_of_size(differ.place) from None
        depth = max(
            (int(n.number) for n in leading_to(first) if n.operation in ALONG_AXES), default=0
        )
        # With fewer axes than it reduces, `x.shape[-2:]` and the like name others.
        for rank in set(ranks) - {len(shape), *range(depth.bit_length())}:
            try:
                traces.append(self.run([_ROWS[0][-rank:]], notes_sizes=True)[0])
            except _Raised:
                self.check_pairing(rank)
        try:
            _merge(traces, _for_each_size)
        except Differ as differ:
            what = "it counts an axis from the front" if differ.in_axes else "it depends on a size"
            raise refusal_of_rank(what, differ.place) from None
        return traces, shape


def trace_formula(
    call: Callable[[list[Tensor]], object],
    inputs: int,
    parameters: Sequence[float],
    ndim: int | None = None,
) -> tuple[list[Node], Shape]:
    """The formula's results, and a shape that its function accepts."""
    function = _Function(call, inputs, parameters, ndim)
    try:
        results, shape = function.run([_ROWS[0][-ndim:]] if ndim else _SHAPES)
    except _Raised:
        function.check_pairing(ndim or _RANKS[0])
        raise
    try:
        merge_equal([results, function.run([shape])[0]])
    except Differ as differ:
        raise refusal(
            "it gives other results on each call, so it is random or has state",
            "Compute such numbers outside, and pass them as an argument",
            differ.place,
        ) from None
    of_sizes: list[Results] = []
    if not function.is_pointwise(results):
        of_sizes, shape = function.on_other_rows()
        results = of_sizes[0]

    traces: list[Results] = []
    for dtype in _TYPES:
        try:
            is_known = dtype == torch.float64
            traces.append(results if is_known else function.run([shape], dtype, bool(of_sizes))[0])
        except _Raised:  # PyTorch lacks some operators in 16 bits.
            traces.append(traces[0] if traces else results)
    try:
        return _merge(of_sizes + traces, _for_each_type), shape
    except Differ as differ:
        raise refusal(
            "its steps depend on the tensors' type",
            "Write one formula for all types, or define one for each",
            differ.place,
        ) from None


class _Raised(FormulaError):
    """The function itself raised an error."""
