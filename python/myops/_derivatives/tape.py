"""Records the operators that f applies to the points, while f runs on real tensors.

A recorded value stands for an edge of autograd's graph. So what autograd takes for a constant is
one here, and a path from x that the record has missed can be found in that graph.
"""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from myops._derivatives import subclasses
from myops._derivatives.axes import is_training_batch_norm
from myops._derivatives.errors import NeedsReverseMode, Refusal, escape, mixing
from myops._derivatives.points import Doubt, Points
from myops._torch import aten, modes, saved
from myops._tracing.errors import Place, here

_UNMARKED_VIEWS = {"_unsafe_view", "unsafe_split", "squeeze_", "unsqueeze_", "t_", "transpose_"}

Layout = tuple[Sequence[int], Sequence[int], Any]  # As as_strided takes it.


@dataclass(eq=False)
class Value:
    """A tensor that has derivatives in the points."""

    step: "Step | None"
    shape: torch.Size
    dtype: torch.dtype
    device: torch.device
    address: int = 0  # Of its storage.
    writes: int = 0  # How many unrecorded writes that had had.


@dataclass(eq=False)
class Constant:
    tensor: Tensor


@dataclass(eq=False)
class Step:
    """`op` is None for the two steps on views, "view_window" and "view_put"."""

    op: Any
    name: str
    given: dict[str, Any]
    place: Place | None
    results: Any = None  # In the operator's own structure. Its indices and masks are constants.
    values: list[Value] = field(default_factory=list)


Found = tuple[list[Step], list[Value | None]]  # The steps that some results need, and their values.


def _edge_of(tensor: Tensor) -> tuple[Any, int]:
    return tensor.grad_fn, tensor.output_nr


def _follows_its_base(node: Any, base: Tensor) -> bool:
    """As a view's does once the base has been written. A view from a Function has another node."""
    return bool(node.name() == "AsStridedBackward0" and node.next_functions == (_edge_of(base),))


def _layout_of(tensor: Tensor) -> Layout:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def _address_of(tensor: Tensor) -> int:
    return saved.address_of(tensor.untyped_storage()) if aten.has_storage(tensor) else 0


def _is_real_number(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


class Tape(aten.DispatchMode):
    def __init__(
        self,
        seeds: Sequence[Tensor],
        points: Points | None,
        caller: str,
        only_watches: bool = False,
    ) -> None:
        """With no seeds it only follows the points. One that only watches lets f run to its end."""
        super().__init__()
        self.points, self.caller, self.only_watches = points, caller, only_watches
        self.refusal: str | None = None
        self.steps: list[Step] = []
        self.obstacle: NeedsReverseMode | None = None
        self.unrecorded: NeedsReverseMode | None = None  # It may lie on a path from x.
        # See `_note_copy`.
        self.copies: dict[int, tuple[weakref.ref[Tensor], Tensor, list[int]]] = {}
        self.has_missed_a_path = False
        self._values: dict[tuple[Any, int], Value] = {}
        self._unsettled: list[tuple[Tensor, Any, Value]] = []
        self._constants: dict[int, list[Constant]] = {}  # By the address of their storage.
        self._writes: dict[int, int] = {}  # The unrecorded ones.
        self._versions: dict[int, int] = {}
        self._seed_nodes: list[Any] = [seed.grad_fn for seed in seeds]
        self.seeds = [self._new_value(None, seed) for seed in seeds]
        self._values.update(zip(map(_edge_of, seeds), self.seeds, strict=True))

    def give_up(self, reason: str) -> None:
        self.obstacle = self.obstacle or NeedsReverseMode(reason, here())

    def refuse(self, refusal: Refusal) -> None:
        if not self.only_watches:
            raise refusal
        self.refusal = self.refusal or str(refusal)

    def _new_value(self, step: Step | None, tensor: Tensor) -> Value:
        address = _address_of(tensor)
        return Value(
            step, tensor.shape, tensor.dtype, tensor.device, address, self._writes.get(address, 0)
        )

    def _settle(self, is_last_chance: bool) -> None:
        """Autograd gives a result its edge only after the mode has returned it."""
        unsettled, self._unsettled = self._unsettled, []
        for tensor, old_node, value in unsettled:
            if tensor.grad_fn is not old_node:
                self._values.setdefault(_edge_of(tensor), value)
            elif not is_last_chance:
                self._unsettled.append((tensor, old_node, value))

    def value_of(self, tensor: Tensor) -> Value | None:
        if tensor.grad_fn is None:  # A view that was made under no_grad still requires a gradient.
            return None
        edge = _edge_of(tensor)
        while edge not in self._values and edge[0] and edge[0].name() == "AliasBackward0":
            (edge,) = edge[0].next_functions  # A change of subclass is hidden from modes.
        value, base = self._values.get(edge), saved.base_of(tensor)
        if value is None and base is not None and (whole := self.value_of(base)):
            if base.dtype != tensor.dtype or not _follows_its_base(edge[0], base):
                return None
            given = {"base": whole, "whole": _layout_of(base), "part": _layout_of(tensor)}
            value = self._values[_edge_of(tensor)] = self._add(
                None, "view_window", given, tensor
            ).values[0]
        if value is not None and (
            (value.address, value.shape) != (_address_of(tensor), tensor.shape)
            or value.writes != self._writes.get(value.address, 0)
        ):
            self.give_up("a write that autograd does not see")
        return value

    def _constant(self, tensor: Tensor) -> Constant:
        if subclasses.is_labelled(tensor):
            with aten.above_autograd():
                tensor = subclasses.plain(tensor)
        # A buffer may be written unseen, or before a backward pass that only for us reads it.
        if aten.has_storage(tensor) and not tensor.requires_grad:
            return Constant(tensor.clone())
        self._constants.setdefault(_address_of(tensor), []).append(constant := Constant(tensor))
        return constant

    def before_write(self, tensor: Tensor) -> None:
        """The record keeps the constants that it has read."""
        address = _address_of(tensor)
        self._versions[address] = self._versions.get(address, 0) + 1
        for constant in self._constants.pop(address, ()):
            with aten.above_autograd(), torch.enable_grad():
                constant.tensor = constant.tensor.clone()

    def _add(self, op: Any, name: str, given: dict[str, Any], results: Any) -> Step:
        step = Step(op, name, given, here())

        def note(tensor: Tensor) -> Value | Constant:
            if not _is_real_number(tensor):
                return self._constant(tensor)
            step.values.append(self._new_value(step, tensor))
            return step.values[-1]

        step.results = aten.map_tensors(note, results)
        self.steps.append(step)
        return step

    @aten.never_compiled
    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with aten.without_function_modes():
            name = op.overloadpacket.__name__
            if op.namespace == "prim":  # A fake tensor is asked for its device.
                return op(*args, **kwargs)
            self._settle(is_last_chance=name != "detach")
            if name == "detach":
                return self._note_copy(args[0], op(*args))
            if name.endswith("_like") or name.startswith(("new_", "_new_")):
                return op(*args, **kwargs)
            return self._dispatch(op, name, args, kwargs)

    def _note_copy(self, source: Tensor, copy: Tensor) -> Tensor:
        """If it is later made to require gradients, it gets those of its source."""
        if (origin := source if source.requires_grad else self.origin_of(source)) is not None:
            self.copies[id(copy)] = weakref.ref(copy), origin, self._versions_of(origin, copy)
        return copy

    def origin_of(self, copy: Tensor) -> Tensor | None:
        """None if either has been written since."""
        found = self.copies.get(id(copy))
        is_same = found and found[0]() is copy and found[2] == self._versions_of(found[1], copy)
        return found[1] if found and is_same else None

    def has_written(self, tensor: Tensor) -> bool:
        return _address_of(tensor) in self._versions

    def _versions_of(self, *tensors: Tensor) -> list[int]:
        return [self._versions.get(_address_of(tensor), 0) for tensor in tensors]

    def _dispatch(self, op: Any, name: str, args: Any, kwargs: Any) -> Any:
        given = aten.bind(op, args, kwargs)
        written = aten.written_by(op, given)
        is_reshaped = written is not None and name in _UNMARKED_VIEWS
        plain = name.removesuffix("_")
        read = None
        if self.points and name in ("_conj", "_neg_view"):  # It is resolved below autograd.
            self.points.ignores_autograd = True
        if self.points and not (op.is_view or name in _UNMARKED_VIEWS):
            is_replaced = name in ("copy_", "fill_", "zero_")
            read = self.points.read(
                {k: v for k, v in given.items() if not (is_replaced and k == "self")}
            )
        elif self.points and modes.is_in_autograd_function():
            self._check(name, given, (self.points.read(given) or [()])[0])
        if read is not None:
            self._check(name, given, read[0])
        operands = self._operands(given)
        if written is not None:
            old_base = self._base_of(written) if operands and not is_reshaped else None
            old_nodes = [(x, x.grad_fn) for x in (written, saved.base_of(written)) if x is not None]
            for tensor in aten.all_written_by(op, given):
                self.before_write(tensor)
                if operands is None:
                    self._writes[_address_of(tensor)] = self._writes.get(_address_of(tensor), 0) + 1

        result = op(*args, **kwargs)

        results = list(filter(_is_real_number, aten.tensors_in(result)))
        if self.points and read:
            for tensor in results:
                self.points.note(op, plain, given, read[0], read[1], tensor)
        if operands is None:
            return (
                self._note_copy(args[0], result)
                if name in ("clone", "_to_copy") and not args[0].requires_grad
                else result
            )
        if not results:
            return result
        if written is None:
            step = self._add(op, name, operands, result)
            self._unsettled += [(x, None, v) for x, v in zip(results, step.values, strict=True)]
        elif (functional := aten.functional_form(op)) is None or result is not written:
            self.give_up(name)
        else:
            (value,) = self._add(functional, plain, operands, result).values
            if old_base is not None:
                base = old_nodes[1][0]
                layouts = {"whole": _layout_of(base), "part": _layout_of(written)}
                (value,) = self._add(
                    None, "view_put", {"base": old_base, "value": value} | layouts, base
                ).values
            self._unsettled.append((*old_nodes[0 if is_reshaped else -1], value))
        return result

    def record_call(
        self, op: Any, compute: Callable[..., Tensor], x: Tensor, constants: Sequence[Tensor | None]
    ) -> Tensor | None:
        """Made above autograd, with this mode set aside. None if `x` has no derivatives."""
        self._settle(is_last_chance=True)
        if (value := self.value_of(x)) is None:
            return None
        operands = value, *[None if each is None else self._constant(each) for each in constants]
        result = compute(x, *constants)
        step = self._add(op, op.overloadpacket.__name__, aten.bind(op, operands, {}), result)
        self._values[_edge_of(result)] = step.results
        return result

    def _base_of(self, tensor: Tensor) -> Value | Constant | None:
        if (base := saved.base_of(tensor)) is None:
            return None
        if base.dtype != tensor.dtype:
            self.give_up("a write through a view of another type")
        return self.value_of(base) or self._constant(base)

    def _operands(self, given: dict[str, Any]) -> dict[str, Any] | None:
        """None unless the operator's results have derivatives in the points."""
        if modes.is_in_autograd_function() or not (self.seeds and torch.is_grad_enabled()):
            return None
        values = list(map(self.value_of, aten.tensors_in(given)))
        if not any(values):
            return None
        remaining = iter(values)
        return dict(aten.map_tensors(lambda x: next(remaining) or self._constant(x), given))

    def _check(self, name: str, given: dict[str, Any], active: Sequence[Any]) -> None:
        if name == "_local_scalar_dense":
            self.refuse(escape(self.caller, "item()"))
        if active and not self.unrecorded and modes.is_in_autograd_function():
            self.unrecorded = NeedsReverseMode("a torch.autograd.Function", here())
        # Before it can update its running statistics. Instance norm makes the points its channels.
        if is_training_batch_norm(name, given):
            for _, _, own in active:
                if not isinstance(own, Doubt) and any(digit.axis != 1 for digit in own):
                    self.refuse(mixing(self.caller, Doubt("batch norm in training", True, here())))

    def close(self) -> None:
        """A step and its values refer to one another, and would keep its constants alive."""
        for step in self.steps:
            step.given, step.results, step.values = {}, None, []

    def steps_to(self, results: Sequence[Tensor]) -> Found:
        """The steps that the results need. Raises NeedsReverseMode unless they are all of them."""
        self._settle(is_last_chance=True)
        ends = list(map(self.value_of, results))
        needed = {end.step for end in ends if end}
        constants = [result for result, end in zip(results, ends, strict=True) if end is None]
        for step in reversed(self.steps):
            for operand in aten.leaves_in(step.given) if step in needed else ():
                if isinstance(operand, Value):
                    needed.add(operand.step)
                elif isinstance(operand, Constant):
                    constants.append(operand.tensor)
        if saved.nodes_leading_to(self._seed_nodes, constants):
            self.has_missed_a_path = True
            raise (
                self.unrecorded
                or self.obstacle
                or NeedsReverseMode("TorchScript, or another thread,")
            )
        if self.obstacle:
            raise self.obstacle
        return [step for step in self.steps if step in needed], ends
