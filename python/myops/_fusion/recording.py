"""Traces a piece of a model into a Recipe. Work on parameters alone is set aside for PyTorch."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from myops._fusion.example import Example
from myops._fusion.fused_call import ParameterOp, Recipe, Slot
from myops._torch import aten
from myops._tracing import rules
from myops._tracing.errors import FormulaError
from myops._tracing.finish import finish
from myops._tracing.graph import Graph, Node, leading_to, unnamed_signature
from myops._tracing.operators import OperatorTracer
from myops._tracing.samples import Samples
from myops._tracing.trace import CallTracer, node_of_result

# A piece of a model. It asks for a stand-in for each thing that it reads, and returns its results.
Piece = Callable[[Callable[[Example], Any]], list[Tensor]]

# The tracer's, and what torch raises when an operator does not take the samples.
REFUSALS = (ValueError, RuntimeError, TypeError, IndexError)

_MAX_ARGUMENTS = 64
_VALUE_DEPENDENT = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
_VIEWS = (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default)


class _Recorder(OperatorTracer):
    """In the graph, an argument's number is its slot until `finish` renumbers those in use."""

    def __init__(self, dtype: torch.dtype, has_gradients: bool) -> None:
        super().__init__(Samples(Graph()), dtype, watch_parameters=True)
        self.has_gradients = has_gradients
        self.generator = torch.Generator("cpu").manual_seed(0)
        self.slots: list[Tensor] = []
        self.given: list[int] = []
        self.inputs: list[int] = []
        self.parameter_ops: dict[int, ParameterOp] = {}
        self.operands: dict[int, int] = {}  # The slot of each tensor that comes from parameters.
        self.shapes: dict[int, tuple[int, ...]] = {}  # In which an operand meets the inputs.
        self.positions = torch.empty(0)

    def admit(self, example: Example) -> Tensor:
        with aten.untraced(), torch.enable_grad():
            tensor = example.draw(self.generator)
            self.given.append(len(self.slots))
            if example.role != "input":
                self._add_slot(tensor, is_operand=example.role == "operand")
                return tensor
            self.positions = torch.arange(math.prod(example.shape)).view(example.shape)
            self.inputs.append(len(self.slots))
            self._add_slot(tensor, is_operand=False, positions=self.positions)
            return tensor

    def _add_slot(self, tensor: Tensor, is_operand: bool, positions: Tensor | None = None) -> None:
        if tensor.is_complex() or tensor.numel() == 0:
            raise FormulaError("it uses a complex or empty tensor")
        node = self.graph.argument(len(self.slots))
        self.samples.add(tensor, node, positions)
        if is_operand:
            self.operands[id(tensor)] = len(self.slots)
        self.slots.append(tensor)

    def _seen(self, node: Node) -> Node:
        return super()._seen(node) if self.has_gradients else node

    def _dispatch(self, op: Any, args: Any, kwargs: Any) -> Any:
        tensors = aten.tensors_in((args, kwargs))
        traced = list(filter(self.samples.is_traced, tensors))
        operands = [tensor for tensor in traced if id(tensor) in self.operands]
        if any(id(t) not in self.samples.tensors for t in traced if t.numel() > 1):
            raise FormulaError(f"{self.call} reads a tensor by a way that cannot be followed")
        if id(aten.written_by(op, aten.bind(op, args, kwargs))) in self.operands:
            raise FormulaError(f"{self.call} writes to a parameter, a buffer or a broadcast input")
        is_set_aside = (
            0 < len(operands) == len(traced)
            and op.namespace in ("aten", "myops")
            and _VALUE_DEPENDENT.isdisjoint(op.tags)
            and torch.Tag.nondeterministic_seeded not in op.tags
            and not op._schema.is_mutable
            and not any(t.requires_grad for t in tensors if id(t) not in self.operands)
            and not self.stand_ins
        )
        if is_set_aside:
            return self._set_aside(op, args, kwargs)
        result = super()._dispatch(op, args, kwargs)
        for operand in operands:
            if operand.numel() > 1:
                self._line_up(operand, op, aten.tensors_in(result)[0])
        return result

    def _set_aside(self, op: Any, args: Any, kwargs: Any) -> Any:
        def refer(value: Any) -> Any:
            if isinstance(value, (list, tuple)):
                return list(map(refer, value))
            return Slot(self.operands[id(value)]) if id(value) in self.operands else value

        result = op(*args, **kwargs)
        # The real tensor's strides may not allow a view.
        replayed = torch.reshape if op in _VIEWS else op
        call = ParameterOp(replayed, tuple(refer(args)), {k: refer(v) for k, v in kwargs.items()})
        for item, tensor in enumerate(aten.tensors_in(result)):
            self.parameter_ops[len(self.slots)] = (
                call if tensor is result else call._replace(item=item)
            )
            if self.has_gradients and not torch.is_grad_enabled():
                self.slots.append(tensor)
                self.parameter_ops[len(self.slots)] = ParameterOp(
                    torch.detach, (Slot(len(self.slots) - 1),), {}
                )
            self._add_slot(tensor, is_operand=True)
        return result

    def _line_up(self, operand: Tensor, op: Any, result: Tensor) -> None:
        """Finds the shape in which `operand` broadcasts against the inputs as they were given."""
        positions = self.samples.positions_of(result)
        is_masked = self.samples.variable_of(result).memory.mask is not None
        if positions is None or is_masked or "index" in op.__name__:
            raise FormulaError(f"{self.call} uses a parameter that does not line up with the input")
        own = torch.arange(operand.numel())
        met = torch.empty(self.positions.numel(), dtype=own.dtype)
        met[positions.flatten().long()] = own.view(operand.shape).expand(result.shape).flatten()
        met = met.view(self.positions.shape)
        for axis in range(met.dim()):
            if bool((met == (first := met.narrow(axis, 0, 1))).all()):
                met = first
        known = self.shapes.setdefault(self.operands[id(operand)], tuple(met.shape))
        if known != met.shape or not torch.equal(met.flatten(), own):
            raise FormulaError(f"{self.call} uses a parameter that does not line up with the input")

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
        if any(isinstance(tensor.grad_fn, BackwardCFunction) for tensor in self.slots[1:]):
            raise FormulaError("it applies a torch.autograd.Function to a parameter alone")
        results = [node_of_result(self.samples, result, self.positions) for result in returned]
        written = self._written_result(returned)
        used = {int(n.number) for n in leading_to(results) if n.operation == "argument"}
        # An input gives the results their shape, even if no value comes from it.
        inputs = [slot for slot in self.inputs if slot in used or slot == self.inputs[0]]
        arguments = inputs + sorted(used - set(inputs))
        if len(arguments) > _MAX_ARGUMENTS:
            raise FormulaError(f"it reads more than {_MAX_ARGUMENTS} tensors and numbers")
        reaches = [_reached_by_gradient(result) for result in results]
        signature = unnamed_signature("fused", len(inputs), len(arguments))
        reached = set().union(*reaches)
        passed = [self._prepared(slot, has_gradient=slot in reached) for slot in arguments]
        return Recipe(
            formula=finish(signature, results, positions={s: i for i, s in enumerate(arguments)}),
            dtype=self.dtype,
            is_wide=[result.dtype != self.dtype for result in returned],
            slot_count=len(self.slots),
            given=self.given,
            parameter_ops=self._parameter_ops_for(passed),
            arguments=passed,
            reaches={
                result: [i for i, slot in enumerate(arguments) if slot in own]
                for result, own in enumerate(reaches)
                if own != reached
            },
            written=written,
            operations=self.operations,
        )

    def _written_result(self, returned: Sequence[Tensor]) -> int | None:
        """Each result must be a tensor of its own, or else the only input, overwritten."""
        memories = [self.samples.variable_of(tensor).memory for tensor in returned]
        inputs = [self.samples.variable_of(self.slots[slot]).memory for slot in self.inputs]
        first = self.slots[self.inputs[0]]
        written = next((i for i, tensor in enumerate(returned) if tensor is first), None)
        if any(memory.version for memory in inputs):
            if written is None or len(inputs) > 1 or not self._is_seen_by_autograd(first):
                raise FormulaError("it writes to an input that it does not return")
            inputs = []
        if (
            len({*memories, *inputs}) < len(memories) + len(inputs)
            or any(tensor.shape != self.positions.shape for tensor in returned)
            or any(id(tensor) in self.operands for tensor in returned)
        ):
            raise FormulaError("it returns a tensor that it was given, or one of another shape")
        if not all(tensor.is_floating_point() for tensor in returned):
            raise FormulaError("its result is not a floating-point tensor")
        return written

    def _is_seen_by_autograd(self, tensor: Tensor) -> bool:
        variable = self.samples.variable_of(tensor)
        return not self.has_gradients or variable.version == variable.memory.version

    def _prepared(self, slot: int, has_gradient: bool) -> int:
        """The slot that holds this one's value as the formula takes it."""
        tensor = self.slots[slot]

        def then(op: Any, *more: Any) -> int:
            self.parameter_ops[len(self.slots)] = ParameterOp(op, (Slot(slot), *more), {})
            self.slots.append(tensor)
            return len(self.slots) - 1

        is_tensor = slot in self.inputs or id(tensor) in self.operands
        if is_tensor and not has_gradient and self.has_gradients:
            slot = then(torch.detach)  # Its gradient is None, as in eager, and not zeros.
        if id(tensor) in self.operands:
            rank = self.positions.dim()
            shape = self.shapes.get(self.operands[id(tensor)], (1,) * rank)
            if shape != (1,) * (rank - tensor.dim()) + tensor.shape:
                if math.prod(shape) != tensor.numel():
                    raise FormulaError("a parameter does not line up with the input")
                slot = then(torch.reshape, shape)
        return slot

    def _parameter_ops_for(self, slots: Sequence[int]) -> dict[int, ParameterOp]:
        def read_by(value: Any) -> list[int]:
            if type(value) is Slot:
                return [value.number]
            return [n for item in value for n in read_by(item)] if type(value) is list else []

        needed = set(slots)
        for slot, call in reversed(self.parameter_ops.items()):
            if slot in needed:
                needed.update(read_by([*call.args, *call.kwargs.values()]))
        return {slot: call for slot, call in self.parameter_ops.items() if slot in needed}


class _Calls(CallTracer):
    def _set_data(self, tensor: Tensor, value: Tensor) -> None:
        raise FormulaError("it assigns to a tensor's data")


def _reached_by_gradient(result: Node) -> set[int]:
    def reached_from(node: Node) -> Sequence[Node]:
        if node.is_condition or node.operation == "stop_gradient":
            return ()
        return node.operands[1:] if node.operation == "custom_gradient" else node.operands

    return {int(n.number) for n in leading_to([result], reached_from) if n.operation == "argument"}


def record(piece: Piece, dtype: torch.dtype, has_gradients: bool) -> Recipe:
    """`dtype` is that of the formula. Without `has_gradients`, the piece may run under no_grad."""
    with aten.plain_cpu_autograd():
        rules.slopes_at_kinks()
        recorder = _Recorder(dtype, has_gradients)
        with recorder:
            returned = _Calls(recorder).run(lambda: piece(recorder.admit))
        if not recorder.inputs or not returned:
            raise FormulaError("it has no input of its result's shape")
        return recorder.finish(returned)
