"""Runs a function once on sample tensors, and returns the nodes that it computed."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from myops._torch import aten
from myops._tracing import lengths, reductions, rules
from myops._tracing.along import AxisTracer, NeedsShape
from myops._tracing.backward import BackwardTracer
from myops._tracing.errors import FormulaError, here, refusal
from myops._tracing.graph import Graph, Node
from myops._tracing.operators import NeedsNumber, OperatorTracer
from myops._tracing.rows import MAX_AXES, Extent, Grid, Placed
from myops._tracing.samples import Samples, Variable

_AUTOGRAD = {"backward", "grad", "register_hook", "requires_grad_", "retain_grad"}
_MOST_RESULTS = 64
_CASTS = {"to", "type", "type_as"}
_ESCAPES = {
    *("item", "tolist", "numpy", "data_ptr", "__array__", "__dlpack__"),
    *("__bool__", "__float__", "__int__", "__index__", "__complex__"),
}


class CallTracer(TorchFunctionMode):
    """Sees the user's calls, above the ATen operators that they come down to."""

    def __init__(self, operators: OperatorTracer) -> None:
        super().__init__()
        self.operators, self.samples = operators, operators.samples
        self.backwards = BackwardTracer(operators, self.run)

    def run(self, function: Callable[[], Any]) -> Any:
        with self:
            result = function()
        self.backwards.catch_up()
        return result

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if any(tensor.is_cuda for tensor in aten.tensors_in((args, kwargs))):
            with aten.untraced():  # A captured constant joins the samples.
                args, kwargs = aten.map_tensors(Tensor.cpu, (args, kwargs))
        name = getattr(function, "__name__", "a call")
        self.samples.graph.place = here()
        self.backwards.catch_up()
        self.operators.call = name.strip("_") if name.startswith("__") else name.partition(".")[0]
        is_on_sample = any(map(self.samples.is_traced, aten.tensors_in(args[:1])))
        if is_on_sample and name in _AUTOGRAD:
            raise refusal(
                f"{name} is not supported in a formula",
                "Write a torch.autograd.Function, or use detach()",
            )
        if is_on_sample and function == Tensor.data.__set__:  # type: ignore[attr-defined]
            return self._set_data(*args)
        is_escape = is_on_sample and name in _ESCAPES
        if is_escape and self.samples.variable_of(args[0]).memory.node.constant is None:
            raise self._escaped()
        try:
            result = function(*args, **kwargs)
        except NeedsNumber:
            return self._with_stand_ins(function, args, kwargs)
        if is_on_sample and name in _CASTS and result is args[0] and result.dim() == 0:
            return self.operators.cast_parameter(result)
        return result

    def _set_data(self, tensor: Tensor, value: Tensor) -> None:
        """The value changes, and the gradient goes where it went."""
        with aten.untraced():
            gradient, memory = (
                self.samples.variable_of(tensor).current(),
                self.samples.variable_of(value).memory,
            )
            self.samples.note_constant(tensor.detach())  # Keeps its address from being used again.
            tensor.data = value
            self.samples.bind(tensor, Variable(memory, gradient, version=-1))

    def _with_stand_ins(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Calls it again, with a number of its own for each parameter."""
        stand_ins, made = self.operators.stand_ins, set()

        def as_number(value: Any) -> Any:
            if not (
                isinstance(value, Tensor) and value.dim() == 0 and self.samples.is_traced(value)
            ):
                return value
            with aten.untraced():
                number = float(value.detach().nan_to_num(1.0, 1.0, 1.0))
                number += (len(stand_ins) + 1) * (abs(number) or 1) * math.pi * 1e-12
                stand_ins[number] = self.operators.operand(value)
            made.add(number)
            return number

        numbers = (*args[:1], *map(as_number, args[1:]))
        keywords = {key: as_number(value) for key, value in kwargs.items()}
        if not made:
            raise self._escaped() from None
        try:
            result = function(*numbers, **keywords)
        except NeedsNumber:
            raise self._escaped() from None
        if not made <= self.operators.used_stand_ins:
            raise refusal(
                f"{self.operators.call} cannot take a parameter in place of that number",
                "Write the number, or spell the step out",
            )
        return result

    def _escaped(self) -> FormulaError:
        if self.operators.call == "bool":
            return refusal(
                "a Python if, and, or, min or max cannot depend on a value",
                "Write torch.where(condition, a, b), &, |, torch.minimum or torch.maximum",
            )
        return refusal(
            f"{self.operators.call} takes a value out of PyTorch, as the math module and NumPy do",
            "Write torch.exp(a) for math.exp(a), and so on",
        )


class AxisCallTracer(CallTracer):
    def __init__(self, operators: AxisTracer, notes_sizes: bool) -> None:
        super().__init__(operators)
        self.spans_of, self.notes_sizes = operators.spans_of, notes_sizes

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "")
        if name in ("layer_norm", "rms_norm"):
            function = reductions.NORMS.get(function, function)
        if "norm" in name and (kwargs or {}).get("dtype") and args:  # It refuses a narrower type.
            args = (args[0].to(kwargs["dtype"]), *args[1:])
        if name in ("broadcast_tensors", "cosine_similarity"):
            args = tuple(self._broadcast(value, args) for value in args)
        result = super().__torch_function__(function, _types, args, kwargs)
        if name in ("expand", "expand_as", "broadcast_to"):
            return self._broadcast(result, (args[1:], kwargs))
        is_size = isinstance(result, torch.Size) or name in ("size", "numel", "nelement")
        if not (is_size and self.notes_sizes and args and self.samples.is_traced(args[0])):
            return result
        with aten.untraced():
            dims = range(-args[0].dim(), 0)
            if isinstance(result, torch.Size):
                return torch.Size([self._noted(args[0], [dim], result[dim]) for dim in dims])
            named = [*args[1:], *(kwargs or {}).values()]
            return self._noted(args[0], [dims[dim] for dim in named] or dims, result)

    def _broadcast(self, value: Any, others: Any) -> Any:
        """A copy that has their sizes too. The samples are of one shape, and would not show it."""
        if not isinstance(value, Tensor) or not self.samples.is_traced(value):
            return value
        extents: list[Extent] = []

        def note(other: Any) -> None:
            if isinstance(other, Tensor) and self.samples.is_traced(other):
                extents.append(self.samples.extent_of(other))
            elif spans := lengths.spans_of(other):
                extents.append(
                    Extent(0, tuple(dict(spans).get(k, frozenset()) for k in range(MAX_AXES)))
                )

        torch.fx.node.map_aggregate(others, note)
        own = self.samples.extent_of(value)
        joined = Extent.joined([own, *extents], own.reduced)
        if joined == own or self.operators.in_backward:
            return value
        copy = value.clone()
        memory = self.samples.variable_of(copy).memory
        memory.extent = joined._replace(reduced=memory.extent.reduced)
        return copy

    def _noted(self, tensor: Tensor, dims: Sequence[int], size: int) -> int:
        spans = self.spans_of(tensor, dims)
        number: int = lengths.noted(self.samples.graph, ("length", spans), size) if spans else size
        return number


def trace(
    call: Callable[[list[Tensor]], object],
    inputs: Sequence[torch.dtype],
    parameters: Sequence[float],
    shape: Sequence[int],
    dtype: torch.dtype,
    knows_rank: bool = False,
    notes_sizes: bool = False,
) -> list[Node]:
    """`call` takes the inputs, which have these types and one shape, and then the parameters, which
    are 0-dim unless it reduces them. `dtype` is the type of the formula.
    """
    shaped = set(range(len(inputs)))

    def attempt(watch_parameters: bool) -> list[Node]:
        grid, samples = Grid(shape), Samples(Graph())
        operators = AxisTracer(
            samples, dtype, watch_parameters, grid, shaped, len(inputs), knows_rank
        )
        arguments = []
        values = [*((0.75, own) for own in inputs), *((value, dtype) for value in parameters)]
        for position, (value, own) in enumerate(values):
            is_shaped = position in shaped
            argument = torch.full(grid.shape * is_shaped, value, dtype=torch.float64).to(own)
            is_watched = argument.is_floating_point() and (watch_parameters or is_shaped)
            # A clone is no leaf, so the function may write to it.
            arguments.append(sample := argument.requires_grad_(is_watched).clone())
            node = samples.graph.argument(position)
            node = node.as_condition() if sample.dtype == torch.bool else node
            positions = grid.positions if is_shaped else None
            samples.add(sample, node, positions, Extent.of_argument(position))
        try:
            with operators:
                returned = AxisCallTracer(operators, notes_sizes).run(lambda: call(arguments))
        except NeedsShape as needs:
            shaped.update(needs.parameters)
            return attempt(watch_parameters)
        is_several = isinstance(returned, (tuple, list)) and 1 < len(returned) <= _MOST_RESULTS
        results: Any = returned if is_several else [returned]
        return [node_of_result(samples, result, grid) for result in results]

    with aten.plain_cpu_autograd():
        rules.slopes_at_kinks()
        try:
            return attempt(watch_parameters=True)
        except TypeError:
            if not parameters:
                raise
        # Where torch wants a number, it takes only a tensor that does not require a gradient.
        return attempt(watch_parameters=False)


def node_of_result(samples: Samples, result: object, grid: Grid) -> Node:
    if not isinstance(result, Tensor):
        raise FormulaError(
            f"it must return a tensor, or a tuple of 2 to {_MOST_RESULTS}, but gave {result!r:.60}"
        )
    variable, own = samples.variable_of(result), samples.positions_of(result)
    reduced = variable.memory.extent.reduced
    is_in_place = result.shape == grid.shape or (own is None and result.numel() == 1)
    if reduced and not is_in_place:
        raise refusal(
            "its result is left reduced, and must have the shape of its inputs",
            "Expand it, or reduce outside",
            variable.place,
        )
    if own is not None and is_in_place:
        is_in_place = variable.memory.mask is None and (
            grid.agrees(Placed(own, reduced), grid.positions)
            if reduced
            else torch.equal(own, grid.positions)
        )
    if not is_in_place:
        raise refusal(
            "its result has another shape or order than its inputs",
            "Reshape it back, or do that outside",
            variable.place,
        )
    return variable.current().as_number()
