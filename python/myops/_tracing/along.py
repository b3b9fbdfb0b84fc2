"""The tracer of `define`, which also takes the operators that look along axes."""

import functools
import inspect
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from myops import _C
from myops._torch import aten
from myops._tracing import reductions
from myops._tracing.errors import refusal
from myops._tracing.graph import Graph, Node
from myops._tracing.operators import OperatorTracer
from myops._tracing.rows import MAX_AXES, Axes, Extent, Grid, Placed, bits_of, refusal_of_rank
from myops._tracing.samples import Samples

# Some axes, each with the arguments that give a tensor its size there.
Spans = tuple[tuple[int, frozenset[int]], ...]


class NeedsShape(Exception):
    """These parameters are reduced, so their samples need axes."""

    def __init__(self, parameters: Iterable[int]) -> None:
        self.parameters = set(parameters)


def step_with_shape(graph: Graph, spans: Spans) -> Node:
    """Only its shape along those axes is ever read."""
    every = sum(1 << axis for axis, _ in spans)
    terms = []
    for arguments in sorted({own for _, own in spans if own}, key=sorted):
        term = functools.reduce(operator.add, map(graph.argument, sorted(arguments)))
        others = every - sum(1 << axis for axis, own in spans if own == arguments)
        terms.append(graph.step("mean", (term,), others) if others else term)
    return functools.reduce(operator.add, terms) if terms else graph.node(1.0)


class AxisTracer(OperatorTracer):
    def __init__(
        self,
        samples: Samples,
        dtype: torch.dtype,
        watch_parameters: bool,
        grid: Grid,
        shaped: set[int],
        inputs: int,
        knows_rank: bool,
    ) -> None:
        """The arguments in `shaped` have samples of the grid's shape."""
        super().__init__(samples, dtype, watch_parameters)
        self.grid, self.shaped, self.inputs, self.knows_rank = grid, shaped, inputs, knows_rank

    def spans_of(self, tensor: Tensor, dims: Sequence[int]) -> Spans | None:
        """Along some of its dims, counted from the end. None if that is not known."""
        placed = self._placed(tensor)
        axes = placed and self.grid.axes_along(placed, dims)
        return None if placed is None or axes is None else self._spans(tensor, placed, axes)

    def _spans(self, tensor: Tensor, placed: Placed, axes: Axes) -> Spans | None:
        spans = []
        for axis in bits_of(axes):
            arguments = self.samples.extent_of(tensor).spans[axis]
            # It was made, or expanded, with a size that the function had read.
            if not placed.reduced >> axis & 1 and self.shaped.isdisjoint(arguments):
                if len(self.shaped) > 1:
                    return None
                arguments |= self.shaped
            spans.append((axis, arguments))
        return tuple(spans)

    def _step_with_shape(self, tensor: Tensor, placed: Placed, axes: Axes) -> Node:
        if (spans := self._spans(tensor, placed, axes)) is None:
            raise refusal(
                f"{self.call} counts the elements of a tensor whose size may be any input's",
                "Make that tensor from an input, as ones_like does",
            )
        return step_with_shape(self.graph, spans)

    def _placed(self, tensor: Tensor) -> Placed | None:
        """With no element repeated, though the tensor may be expanded or hold a single value."""
        memory, positions = (
            self.samples.variable_of(tensor).memory,
            self.samples.positions_of(tensor),
        )
        if memory.mask is not None:
            return None
        if positions is None:
            return self.grid.in_order(tensor.shape)
        return self.grid.joined([Placed(positions, memory.extent.reduced)], tensor.shape)

    def _axes(self, tensor: Tensor, dims: Sequence[int]) -> tuple[Placed, Axes]:
        extent = self.samples.extent_of(tensor)
        is_single = tensor.numel() == 1 and self.samples.positions_of(tensor) is None
        if is_single and extent.arguments and self.shaped.isdisjoint(extent.arguments):
            raise NeedsShape(extent.arguments)
        placed = self._placed(tensor)
        axes = placed and self.grid.axes_along(placed, dims if tensor.dim() else ())
        if placed is None or axes is None:
            raise refusal(
                f"{self.call} reduces a part of an axis, and a formula takes whole ones",
                "Reshape the input outside, so that those elements have an axis of their own",
            )
        return placed, axes

    def _compute(self, op: Any, name: str, args: Any, kwargs: Any, written: Tensor | None) -> Any:
        rule = reductions.RULES.get(name)
        if rule is None or op.namespace != "aten" or written is not None:
            return super()._compute(op, name, args, kwargs, written)
        result = op(*args, **kwargs)
        if self.in_backward:
            if name == "sum" and result.numel() == 1:
                return super()._compute(op, name, args, kwargs, written)
            raise refusal(
                f"{self.call} is a reduction in a Function's backward",
                "Write only the forward pass, as a plain function",
            )
        given = aten.bind(op, args, kwargs)
        x, named = given["self"], given.get("dim")
        named = [named] if isinstance(named, int) else list(named or ())
        dims = [dim - x.dim() if dim >= 0 else dim for dim in named or range(x.dim())]
        placed, axes = self._axes(x, dims)
        extent = self.samples.extent_of(x)
        if not named and not self.knows_rank:
            raise refusal_of_rank(f"{self.call} is a reduction over every axis")
        if max(named, default=-1) >= 0 and min(extent.arguments, default=0) >= self.inputs:
            raise refusal(
                f"{self.call} counts a parameter's axes from the front",
                "Count them from the end, as in dim=-1",
            )

        row = reductions.Row(axes, lambda: self._step_with_shape(x, placed, axes))
        options = {
            key: given.get(key) if key == "dim" else self.operand(given[key])
            for key in list(inspect.signature(rule).parameters)[2:]
        }
        nodes = rule(row, self._read(x, name, given, [x]).as_number(), **options)
        positions, extent = placed.positions, extent._replace(reduced=placed.reduced)
        if name not in reductions.KEEP_SHAPE:
            positions, extent = positions.amin(dims if x.dim() else ()), extent.without(axes)
        for tensor, node in zip(
            aten.tensors_in(result), nodes if isinstance(nodes, list) else [nodes], strict=True
        ):
            node = self._seen(self._as_type(node, tensor, [x]))
            self.samples.add(tensor, node, positions.reshape(tensor.shape), extent)
            if not torch.is_grad_enabled():
                self.unseen_by_autograd.append(tensor)
        return result

    def _inline_along_axes(
        self, formula: _C.Formula, values: Sequence[Any], arguments: Sequence[Node]
    ) -> list[Node]:
        tensors = aten.tensors_in(values)
        largest = max(tensors, key=Tensor.numel)
        if largest.shape != aten.broadcast_shapes(tensor.shape for tensor in tensors):
            raise self._unsupported()

        @functools.cache
        def axes_of(own: Axes) -> Axes:
            return self._axes(largest, [-1 - axis for axis in bits_of(own)])[1]

        placed, axes = self._axes(largest, [-1 - axis for axis in bits_of(formula.axes)])
        is_in_order = self.grid.axes_in_order(placed) == MAX_AXES
        operations = {operation for operation, *_ in formula.steps}
        needs_order = not operations.isdisjoint({"with_ndim", "only_last", "index"})
        if (needs_order and not is_in_order) or not all(
            axes_of(1 << axis) for axis in bits_of(formula.axes)
        ):
            raise self._unsupported()

        def shape_of(value: Any) -> Node:
            if not isinstance(value, Tensor):
                return self.graph.node(1.0)
            own = Placed(placed.positions, self.samples.extent_of(value).reduced)
            return self._step_with_shape(
                value, own if value.numel() > 1 else own._replace(reduced=axes), axes
            )

        shapes = None if operations.isdisjoint({"sum", "length"}) else list(map(shape_of, values))
        return self.graph.inline(formula, arguments, axes_of=axes_of, shapes=shapes)

    def _joined(self, parts: Sequence[Placed], result: Tensor) -> Placed:
        if not any(part.reduced for part in parts):
            return super()._joined(parts, result)
        if (placed := self.grid.joined(parts, result.shape)) is None:
            raise refusal(
                f"{self.call} pairs a reduced value with another row than its own",
                "Reduce with keepdim=True",
            )
        return placed

    def _assign(self, result: Tensor, node: Node, read: list[Tensor], in_place: bool) -> None:
        """A parameter broadcasts against the inputs as they were given, so it must not vary along
        an axis that has moved."""
        plain = [tensor for tensor in read if self.samples.positions_of(tensor) is None]
        parameters = Extent.joined([*map(self.samples.extent_of, plain)], 0).arguments - self.shaped
        super()._assign(result, node, read, in_place)
        if parameters and (positions := self.samples.positions_of(result)) is not None:
            count = self.grid.axes_in_order(
                Placed(positions, self.samples.extent_of(result).reduced)
            )
            for position in parameters if count < MAX_AXES else ():
                self.graph.last_axes[position] = min(
                    count, self.graph.last_axes.get(position, count)
                )
