"""Traces a piece of a model into a Recipe."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from myops._fusion.example import Example
from myops._fusion.fused_call import Recipe
from myops._torch import aten
from myops._tracing import rules
from myops._tracing.along import AxisTracer, NeedsShape
from myops._tracing.errors import FormulaError
from myops._tracing.finish import finish
from myops._tracing.graph import Graph, Node, leading_to, unnamed_signature
from myops._tracing.rows import Axes, Extent, Grid, Placed
from myops._tracing.samples import Samples
from myops._tracing.trace import AxisCallTracer, node_of_result

# A piece of a model. It asks for a stand-in for each thing that it reads, and returns its results.
Piece = Callable[[Callable[[Example], Any]], list[Tensor]]

# The tracer's, and what torch raises when an operator does not take the samples.
REFUSALS = (ValueError, RuntimeError, TypeError, IndexError, NeedsShape)

_MAX_ARGUMENTS = 64
_KEEP_BROADCASTS = {"alias", "detach", "expand"}


class _Recorder(AxisTracer):
    """In the graph, an argument's number is its place among the given values until `finish`."""

    def __init__(self, dtype: torch.dtype, reduces: bool) -> None:
        super().__init__(Samples(Graph()), dtype, True, Grid(()), set(), _MAX_ARGUMENTS, True)
        self.reduces = reduces
        self.generator = torch.Generator("cpu").manual_seed(0)
        self.given: list[tuple[Example, Tensor]] = []

    def admit(self, example: Example) -> Tensor:
        with aten.untraced(), torch.enable_grad():
            tensor: Tensor = example.draw(self.generator)
            if tensor.is_complex() or tensor.numel() == 0:
                raise FormulaError("it uses a complex or empty tensor")
            if is_input := example.role == "input":
                self.grid = Grid(example.shape)
                self.shaped.add(len(self.given))
            node, extent = self.graph.argument(len(self.given)), Extent.of_argument(len(self.given))
            self.samples.add(tensor, node, self.grid.positions if is_input else None, extent)
            self.given.append((example, tensor))
            return tensor

    def _dispatch(self, op: Any, args: Any, kwargs: Any) -> Any:
        """A formula broadcasts an operand as it was given, so each step must meet it that way."""
        traced = [
            t
            for t in aten.tensors_in((args, kwargs))
            if self.samples.is_traced(t) and t.numel() > 1
        ]
        if any(id(tensor) not in self.samples.tensors for tensor in traced):
            raise FormulaError(f"{self.call} reads a tensor by a way that cannot be followed")
        memories = [self.samples.variable_of(tensor).memory for tensor in traced]
        has_operand = any(m.positions is None and m.node.constant is None for m in memories)
        result = super()._dispatch(op, args, kwargs)
        name = op.overloadpacket.__name__
        if has_operand and name not in _KEEP_BROADCASTS:
            positions = self.samples.positions_of(first := aten.tensors_in(result)[0])
            placed = self.grid.in_order(first.shape)
            is_moved = (
                op.is_view or "view" in name or torch.Tag.inplace_view in op.tags or "index" in name
            )
            if is_moved or not (
                positions is None or (placed and torch.equal(positions, placed.positions))
            ):
                raise FormulaError(
                    f"{self.call} uses a parameter that does not line up with the input"
                )
        return result

    def _axes(self, tensor: Tensor, dims: Sequence[int]) -> tuple[Placed, Axes]:
        if not self.reduces:  # Its samples may have a size of 1, and its code may name real sizes.
            raise self._unsupported()
        return super()._axes(tensor, dims)

    def _as_type(self, node: Node, result: Tensor, read: list[Tensor]) -> Node:
        """A model's casts are meant, so what it rounds to 16 bits, or widens, has eager's bits."""
        wide = torch.promote_types(self.dtype, torch.float32)
        is_whole = any(
            not t.is_floating_point() and t.dtype != torch.bool and t.dim() for t in read
        )
        if result.is_floating_point() and result.dim() and result.dtype not in (self.dtype, wide):
            raise FormulaError(f"{self.call} gives {result.dtype} where the rest is {self.dtype}")
        if not result.is_floating_point() and (is_whole or result.dtype != torch.bool):
            raise FormulaError(f"{self.call} works on integers")
        node = super()._as_type(node, result, read)
        widens = result.dtype != self.dtype and any(t.dtype == self.dtype for t in read)
        if self._depth == 0 and result.is_floating_point() and (widens or node.operation == "cast"):
            self.graph.exact.add(node)
        return node

    def finish(self, returned: Sequence[Tensor]) -> Recipe:
        roles = [example.role for example, _ in self.given]
        if "input" not in roles or not returned:
            raise FormulaError("it has no input of its result's shape")
        results = [node_of_result(self.samples, result, self.grid) for result in returned]
        self._check_results(returned)
        used = {int(n.number) for n in leading_to(results) if n.operation == "argument"}
        # An input gives the results their shape, even if no value comes from it.
        inputs = [i for i in sorted({roles.index("input"), *used}) if roles[i] == "input"]
        arguments = inputs + sorted(used - set(inputs))
        if len(arguments) > _MAX_ARGUMENTS:
            raise FormulaError(f"it reads more than {_MAX_ARGUMENTS} tensors and numbers")
        reaches = [_reached_by_gradient(result) for result in results]
        signature = unnamed_signature("fused", len(inputs), len(arguments))
        reached = set().union(*reaches)
        return Recipe(
            formula=finish(signature, results, positions={s: i for i, s in enumerate(arguments)}),
            dtype=self.dtype,
            is_wide=[result.dtype != self.dtype for result in returned],
            arguments=arguments,
            detached=[i for i in arguments if i not in reached and roles[i] != "number"],
            reaches={
                result: [i for i, given in enumerate(arguments) if given in own]
                for result, own in enumerate(reaches)
                if own != reached
            },
            operations=self.operations,
        )

    def _check_results(self, returned: Sequence[Tensor]) -> None:
        results = [self.samples.variable_of(tensor).memory for tensor in returned]
        given = [self.samples.variable_of(tensor).memory for _, tensor in self.given]
        if any(memory.version for memory in given):
            raise FormulaError("it writes to a tensor that comes from outside")
        is_shared = len({*results, *given}) < len(results) + len(given)
        if is_shared or any(tensor.shape != self.grid.shape for tensor in returned):
            raise FormulaError("it returns a tensor that it was given, or one of another shape")
        if not all(tensor.is_floating_point() for tensor in returned):
            raise FormulaError("its result is not a floating-point tensor")


def _reached_by_gradient(result: Node) -> set[int]:
    def reached_from(node: Node) -> Sequence[Node]:
        if node.is_condition or node.operation in ("stop_gradient", "length"):
            return ()
        if node.operation == "sum":  # Only the shape of its second operand is read.
            return node.operands[:1]
        return node.operands[1:] if node.operation == "custom_gradient" else node.operands

    return {int(n.number) for n in leading_to([result], reached_from) if n.operation == "argument"}


def record(piece: Piece, dtype: torch.dtype, reduces: bool = False) -> Recipe:
    """`dtype` is that of the formula."""
    with aten.plain_cpu_autograd():
        rules.slopes_at_kinks()
        recorder = _Recorder(dtype, reduces)
        with recorder:
            returned = AxisCallTracer(recorder, notes_sizes=False).run(
                lambda: piece(recorder.admit)
            )
        return recorder.finish(returned)
