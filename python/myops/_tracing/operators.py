"""Turns each ATen operator that a traced function calls into steps of its graph."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from myops import _C
from myops._torch import aten
from myops._tracing import rounding, rules
from myops._tracing.errors import FormulaError, refusal
from myops._tracing.graph import Node, formula_called_by
from myops._tracing.rows import Extent, Placed
from myops._tracing.samples import Samples

MAX_OPERATIONS = 2000

_COPIES = {"clone", "_to_copy", "lift_fresh_copy"}
_DETACHES = {"detach", "detach_"}
_FILLS = {"zeros": 0.0, "zero": 0.0, "empty": 0.0, "ones": 1.0}
_REDUCTIONS = {
    *("sum", "nansum", "mean", "prod", "var", "std", "var_mean", "std_mean", "linalg_vector_norm"),
    *("max", "min", "amax", "amin", "aminmax", "argmax", "argmin", "median", "any", "all", "equal"),
    *("_softmax", "_log_softmax", "logsumexp", "cumsum", "cumprod", "sort", "topk", "dot", "mv"),
    *("native_layer_norm", "native_group_norm", "native_batch_norm", "mm", "bmm", "addmm"),
}
_RESHAPES = {"cat", "stack", "glu", "repeat", "flip", "roll", "constant_pad_nd", "index_select"}
_SCALINGS = {"mul", "div", "neg", *_COPIES}


class NeedsNumber(Exception):
    """torch has asked for the value of a traced tensor."""


class OperatorTracer(aten.DispatchMode):
    def __init__(self, samples: Samples, dtype: torch.dtype, watch_parameters: bool) -> None:
        """Without `watch_parameters`, autograd does not see what is done to them."""
        super().__init__()
        self.watch_parameters = watch_parameters
        self.samples, self.graph, self.dtype = samples, samples.graph, dtype
        self.call = ""  # The user's name for the function that is running.
        self.operations = 0
        self.in_backward = False
        self.unseen_by_autograd: list[Tensor] = []  # An autograd.Function's results are among them.
        self.edges: dict[tuple[object, int], Node] = {}  # Of its inputs, before it may write them.
        # Distinct numbers that stand for nodes, where torch takes no tensor.
        self.stand_ins: dict[float, Node] = {}
        self.used_stand_ins: set[float] = set()
        self._depth = 0

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with aten.without_function_modes():
            return self._dispatch(op, args, kwargs or {})

    def _dispatch(self, op: Any, args: Any, kwargs: Any) -> Any:
        if self._depth > 0:  # A decomposition runs below autograd, which splits composites.
            with self:
                if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        given = aten.bind(op, args, kwargs)
        name = op.overloadpacket.__name__
        tensors = aten.tensors_in((args, kwargs))
        for tensor in tensors:
            if tensor.requires_grad and not self.samples.is_traced(tensor):
                raise refusal(
                    f"{self.call} uses a captured tensor that learns",
                    "Give the function a parameter, and pass it as an argument",
                )
        if torch.Tag.nondeterministic_seeded in op.tags and given.get("training", True):
            raise refusal(
                f"{self.call} is random", "Draw the numbers outside, and pass them as an input"
            )
        written = aten.written_by(op, given)
        if name.startswith("rrelu"):  # It leaves its noise alone outside training.
            written = given["self"] if name.endswith("_") else None
        if written is not None and not (
            self.samples.is_traced(written) or self.samples.is_made_here(written)
        ):
            raise refusal(f"{self.call} writes to a captured tensor", "A formula has no state")

        numbers = (value for value in given.values() if isinstance(value, float))
        if not any(map(self.samples.is_traced, tensors)) and self.stand_ins.keys().isdisjoint(
            numbers
        ):
            return self._on_constants(op, name, args, kwargs, tensors)
        if name in ("_local_scalar_dense", "is_nonzero"):
            if self.samples.variable_of(args[0]).memory.node.constant is None:
                raise NeedsNumber
            return op(*args, **kwargs)
        if not torch.is_grad_enabled():
            self._remember_edges(tensors)
        if op.is_view or name in ("_unsafe_view", "detach_") or torch.Tag.inplace_view in op.tags:
            return self._view(op, name, args, kwargs)
        self.operations += self._depth == 0
        if self.operations > MAX_OPERATIONS:
            raise refusal(
                f"a formula may have at most {MAX_OPERATIONS} operations", "Split it into several"
            )
        return self._compute(op, name.removesuffix("_"), args, kwargs, written)

    def _on_constants(self, op: Any, name: str, args: Any, kwargs: Any, read: list[Tensor]) -> Any:
        result = op(*args, **kwargs)
        is_own = all(t.numel() == 1 or self.samples.is_made_here(t) for t in read)
        for tensor in aten.tensors_in(result):
            if "empty" in name:
                tensor.zero_()
            if name == "lift_fresh" or (not op.is_view and (is_own or name.endswith("_like"))):
                self.samples.note_constant(tensor)
        return result

    def _remember_edges(self, tensors: list[Tensor]) -> None:
        for tensor in filter(self.samples.is_traced, tensors):
            variable = self.samples.variable_of(tensor)
            if tensor.grad_fn is not None:
                self.edges.setdefault((tensor.grad_fn, tensor.output_nr), variable.current())
            elif not self.watch_parameters and variable.node.detach() is not variable.node:
                raise self.cannot_watch_parameters()

    def cannot_watch_parameters(self) -> FormulaError:
        return refusal(
            "a parameter stands for a number in one call, and a Function or no_grad uses one here",
            "Spell that call out, as in softplus(beta * x) / beta",
        )

    def _view(self, op: Any, name: str, args: Any, kwargs: Any) -> Any:
        source = args[0]
        variable, rank, size = self.samples.variable_of(source), source.dim(), source.numel()
        result = op(*args, **kwargs)
        memory = variable.memory
        is_spread = name == "expand" and memory.extent.reduced != 0
        if not isinstance(result, Tensor) or (
            memory.positions is not None and result.numel() != size and not is_spread
        ):
            raise self._changes_shape()
        if result.dtype != source.dtype:
            raise self._unsupported()
        is_parameter = (
            memory.positions is None and memory.node.constant is None and not memory.is_sum
        )
        if is_parameter and result.numel() == 1 and result.dim() > rank and not self.in_backward:
            raise refusal(
                f"{self.call} changes a parameter's shape",
                "Parameters broadcast as they are passed, so do that outside",
            )
        # torch detaches what a factory returns, even if a parameter has filled it.
        if (name in _DETACHES and "full" not in self.call) or not torch.is_grad_enabled():
            variable = self.samples.detached(memory)
            self.unseen_by_autograd.append(result)
        variable.place = self.graph.place
        self.samples.bind(result, variable)
        return result

    def _compute(self, op: Any, name: str, args: Any, kwargs: Any, written: Tensor | None) -> Any:
        given = aten.bind(op, args, kwargs)
        inputs = {key: value for key, value in given.items() if key != "out"}
        if name in ("index", "index_put", "_index_put_impl"):
            return self._masked(op, name, given, written)
        if name == "sum" and self.in_backward:
            return self._sum(op, args, kwargs)
        if op.namespace != "aten":
            read = aten.tensors_in(inputs)
            nodes = self._inline(op, name, inputs, read)
        else:
            node, read = self._node_of(name, inputs)
            if node is None:
                return self._decompose(op, name, inputs, written)
            nodes = [node]
        result = op(*args, **kwargs)
        for tensor, node in zip(aten.tensors_in(result), nodes, strict=False):
            self._assign(tensor, self._as_type(node, tensor, read), read, written is not None)
            memory = self.samples.variable_of(tensor).memory
            memory.is_sum = self._is_still_a_sum(name, read)
            if name.endswith("_like") and self.samples.is_traced(args[0]):
                extents = [memory.extent, self.samples.extent_of(args[0])]
                memory.extent = Extent.joined(extents, memory.extent.reduced)
        return result

    def _node_of(self, name: str, given: dict[str, Any]) -> tuple[Node | None, list[Tensor]]:
        """The operator's value, and the tensors whose elements it reads."""
        kind = name.removesuffix("_like").removeprefix("new_")
        if kind in _FILLS:
            return self.graph.node(_FILLS[kind]), []
        if kind in ("full", "fill", "scalar_tensor", "copy") or name in _COPIES:
            (value,) = [
                given[k] for k in ("fill_value", "value", "s", "src", "self") if k in given
            ][:1]
            read = aten.tensors_in(value)
            return self._read(value, name, given, read), read
        read = aten.tensors_in(given)
        if name == "nan_to_num":
            largest = torch.finfo(read[0].dtype).max if read[0].is_floating_point() else 0.0
            pairs = zip(("nan", "posinf", "neginf"), (0.0, largest, -largest), strict=True)
            numbers = [self.operand(n if given[key] is None else given[key]) for key, n in pairs]
            return rules.nan_to_num(self._read(read[0], name, given, read), *numbers), read
        rule = rules.RULES.get(name)
        if name in rules.BITWISE and all(tensor.dtype == torch.bool for tensor in read):
            rule = rules.BITWISE[name]
        if rule is None:
            return None, read
        operands = [
            v if k in ("decimals", "training") else self._read(v, name, given, read)
            for k, v in given.items()
        ]
        return rule(*operands), read[:1] if name.startswith("rrelu") else read

    def operand(self, value: Any) -> Any:
        """A tensor or a number becomes a node."""
        if isinstance(value, Tensor):
            variable = self.samples.variable_of(value)
            return variable.current() if torch.is_grad_enabled() else variable.memory.node
        if isinstance(value, complex):
            raise refusal(f"{self.call} is given a complex number", "A formula takes real numbers")
        if isinstance(value, float) and value in self.stand_ins:
            self.used_stand_ins.add(value)
            return self.stand_ins[value]
        return self.graph.node(value) if isinstance(value, (int, float)) else value

    def _read(self, value: Any, name: str, given: dict[str, Any], read: list[Tensor]) -> Any:
        """An operator's operand, with a mark if eager has rounded it to 16 bits."""
        node = self.operand(value)
        if isinstance(node, Node):
            node = rounding.as_read(node, value, name, read)
            # The steps inside a decomposition are not the user's.
            if rounding.is_discontinuous(self.call if self._depth else name, given):
                self.graph.exact.add(node)
        return node

    def cast_parameter(self, parameter: Tensor) -> Tensor:
        """Its sample has the type already, but a real parameter may be wider."""
        with aten.without_function_modes():
            copy = parameter.clone()
        if copy.dtype in rounding.TYPES:
            variable = self.samples.variable_of(copy)
            variable.node = variable.memory.node = variable.node.apply("cast")
        return copy

    def _inline(self, op: Any, name: str, given: dict[str, Any], read: list[Tensor]) -> list[Node]:
        """One of myops's own operators. Its comparisons take their operands to be eager's."""
        if (found := formula_called_by(op, name, given)) is None:
            raise self._unsupported()
        arguments = [self._read(value, name, given, read) for value in found[1]]
        if op.namespace != "myops" or name == "_evaluate":
            self.graph.exact.update(arguments)
        if found[0].is_pointwise:
            return self.graph.inline(found[0], arguments)
        return self._inline_along_axes(*found, arguments)

    def _inline_along_axes(
        self, formula: _C.Formula, values: Sequence[Any], arguments: Sequence[Node]
    ) -> list[Node]:
        raise self._unsupported()

    def _decompose(self, op: Any, name: str, given: dict[str, Any], written: Tensor | None) -> Any:
        if name in _REDUCTIONS:
            raise refusal(
                f"{self.call} is a reduction that a formula cannot have",
                "Compute it outside, and pass the result as an argument",
            )
        if name in _RESHAPES:
            raise self._changes_shape()
        decomposition = aten.pointwise_decomposition(op, name, given)
        if decomposition is None:
            raise self._unsupported()

        def as_tensor(value: Any) -> Any:  # A decomposition would do arithmetic on a stand-in.
            if not isinstance(value, float) or value not in self.stand_ins:
                return value
            tensor = torch.tensor(value, dtype=self.dtype)
            self.samples.add(tensor, self.operand(value))
            return tensor

        arguments = {key: as_tensor(value) for key, value in given.items()}
        self._depth += 1
        try:
            with self:
                result = decomposition(arguments)
                if written is not None:
                    return written.copy_(result)
                if not isinstance(result, Tensor):
                    raise self._unsupported()
                return result.clone()  # Autograd needs a tensor of its own.
        except (TypeError, AssertionError, NeedsNumber, FormulaError):
            raise self._unsupported() from None
        finally:
            self._depth -= 1

    def _masked(self, op: Any, name: str, given: dict[str, Any], written: Tensor | None) -> Tensor:
        """x[mask] and x[mask] = y. The samples act as if the mask were true everywhere."""
        source, (mask, *more) = given["self"], given["indices"]
        if more or mask is None or mask.dtype != torch.bool or mask.shape != source.shape:
            raise self._changes_shape()
        condition, node = self.operand(mask).as_condition(), self.operand(source)
        positions, extent, outer_mask = self._common_positions([source, mask], source)
        if positions is None or outer_mask is not None:
            raise self._changes_shape()
        if name == "index":
            selected = source.flatten().clone()
            self.samples.add(
                selected, self._seen(node), positions.flatten(), extent
            ).memory.mask = condition
            return selected
        values = given["values"]
        own = self.samples.positions_of(values)
        if own is not None and (
            self.samples.variable_of(values).memory.mask is not condition
            or not torch.equal(own, positions.flatten())
        ):
            raise self._pairs_other_elements()
        chosen = node + self.operand(values) if given["accumulate"] else self.operand(values)
        result = source.clone() if written is None else written
        node = self._as_type(condition.where(chosen, node), result, [source])
        self._assign(result, node, [source, mask], written is not None)
        return result

    def _sum(self, op: Any, args: Any, kwargs: Any) -> Tensor:
        """A backward may sum a parameter's gradient, which the operator does anyway."""
        result = op(*args, **kwargs)
        memory = self.samples.variable_of(args[0]).memory
        if result.numel() != 1 or (memory.positions is None and not memory.is_sum):
            raise self._changes_shape()
        node = self.operand(args[0])
        node = node if memory.mask is None else memory.mask.where(node, 0.0)
        self.samples.add(result, self._seen(node.as_number())).memory.is_sum = True
        return result

    def _is_still_a_sum(self, name: str, read: list[Tensor]) -> bool:
        memories = [self.samples.variable_of(tensor).memory for tensor in read]
        sums = [memory.is_sum for memory in memories]
        if not any(sums):
            return False
        is_scaled = name in _SCALINGS and sum(sums) == 1 and (name != "div" or sums[0])
        is_added = name in ("add", "sub") and sums == [True, True]
        if not (is_scaled or is_added) or any(m.positions is not None for m in memories):
            raise refusal(
                f"{self.call} uses a sum over all elements",
                "A backward may only scale such a sum, and return it for a parameter",
            )
        return True

    def _as_type(self, node: Node, result: Tensor, read: list[Tensor]) -> Node:
        """Everything is computed in one floating type, so a cast leaves at most a mark."""
        dtype = result.dtype
        from_floats = any(tensor.is_floating_point() for tensor in read)
        if from_floats and not dtype.is_floating_point and not node.is_condition:
            self.graph.exact.add(node)
        if dtype == torch.bool:
            return node.as_condition()
        is_widened = dtype == torch.float64 != self.dtype and node.constant is None
        if is_widened and (result.dim() > 0 or self.call in ("double", "to", "type")):
            return node.apply("widen")
        if node.is_condition or dtype in (torch.float32, torch.float64):
            return node.as_number()
        if dtype == self.dtype:
            is_cast = any(
                t.is_floating_point() and t.dtype != dtype and t.dim() >= min(result.dim(), 1)
                for t in read
            )
            return node.apply("cast") if is_cast else node
        if dtype in (torch.int32, torch.int64):
            return (rules.RULES["trunc"](node) if from_floats else node).detach()
        if dtype.is_complex:
            raise refusal(f"{self.call} makes complex numbers", "A formula takes real numbers")
        raise refusal(
            f"{self.call} gives {dtype}, and a formula is computed in one type",
            "Convert the operator's input or its result",
        )

    def _seen(self, node: Node) -> Node:
        return node if torch.is_grad_enabled() else node.detach()

    def _assign(self, result: Tensor, node: Node, read: list[Tensor], in_place: bool) -> None:
        positions, extent, mask = self._common_positions(read, result)
        if not torch.is_grad_enabled():
            self.unseen_by_autograd.append(result)
        if not in_place:
            self.samples.add(result, self._seen(node), positions, extent).memory.mask = mask
            return
        if result.numel() * result.itemsize != result.untyped_storage().nbytes():
            raise self._changes_shape()
        if not self.samples.is_traced(result):
            self.samples.add(result, self.graph.node(math.nan))
        variable = self.samples.variable_of(result)
        memory = variable.memory
        memory.node, memory.mask, memory.version = node, mask, memory.version + 1
        memory.extent = Extent.joined([memory.extent, extent], extent.reduced)
        self.samples.set_positions(result, None if positions is None else positions.clone())
        if torch.is_grad_enabled():
            variable.node, variable.version = node, memory.version

    def _common_positions(
        self, read: list[Tensor], result: Tensor
    ) -> tuple[Any, Extent, Node | None]:
        """The result's positions, its extent and its mask."""
        memories = [self.samples.variable_of(tensor).memory for tensor in read]
        found = [
            (Placed(positions, memory.extent.reduced), memory.mask)
            for tensor, memory in zip(read, memories, strict=True)
            if (positions := self.samples.positions_of(tensor)) is not None
        ]
        extents = [memory.extent for memory in memories]
        if not found:
            return None, Extent.joined(extents, 0), None
        positions, reduced = self._joined([placed for placed, _ in found], result)
        if any(mask is not found[0][1] for _, mask in found):
            raise self._pairs_other_elements()
        return positions, Extent.joined(extents, reduced), found[0][1]

    def _joined(self, parts: Sequence[Placed], result: Tensor) -> Placed:
        for positions, _ in parts:
            if positions.numel() != result.numel():
                raise self._changes_shape()
            if not torch.equal(positions.flatten(), parts[0].positions.flatten()):
                raise self._pairs_other_elements()
        return Placed(parts[0].positions.expand(result.shape), 0)

    def _changes_shape(self) -> FormulaError:
        call = "indexing" if self.call.endswith("etitem") else self.call
        return refusal(
            f"{call} changes the shape or takes some elements, and a formula sees one at a time",
            "Use a mask or torch.where, or pass each part of a tensor as its own input",
        )

    def _pairs_other_elements(self) -> FormulaError:
        return refusal(
            f"{self.call} pairs different elements, and a formula sees one at a time",
            "Rearrange the tensor outside, and pass it as another input",
        )

    def _unsupported(self) -> FormulaError:
        return refusal(
            f"{self.call} is not supported in a formula",
            "Compute it outside, and pass the result as an argument",
        )
