"""One pass of a function over jets: each operator that it calls is given to a rule."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import torch
from torch import Tensor

from myops import _C
from myops._laplacian import composite, linear, points, pointwise
from myops._laplacian.carried import Carried, NeedsReverseMode, Waiting
from myops._laplacian.forward_mode import rows_by_forward_mode
from myops._laplacian.jet import Jet, refuse_escape
from myops._torch import aten, modes

_NUMBERS = itertools.count()


class Sweep:
    def __init__(self, x: Tensor, weights: Tensor | None, records: bool) -> None:
        """With `records`, autograd sees what is done to the rows."""
        self.x, self.weights, self.records = x, weights, records
        self.number = next(_NUMBERS)
        self.is_over = self.needs_reverse_mode = False

    def run(self, f: Callable[[Tensor], Tensor]) -> Tensor | None:
        """The rows of f(x), or None if only reverse mode can give them."""
        count, directions = self.x.shape
        with self._recording():
            slopes = torch.eye(directions + 1, directions, dtype=self.x.dtype, device=self.x.device)
            seed = Jet(
                self, Carried(torch.cat([self.x[None], slopes[:, None].expand(-1, count, -1)]))
            )
        seed.axis = 0 if count > 1 else None
        try:
            result = f(seed.requires_grad_())
            if self._is_own(result) and result.requires_grad and result.mixed_by:
                raise points.refuse(result.mixed_by)
            return None if self.needs_reverse_mode else self.rows_of(result)
        except Exception as error:  # TorchScript would have changed its type.
            if isinstance(error, NeedsReverseMode) or NeedsReverseMode.__name__ in str(error):
                return None
            raise
        finally:
            self.is_over = True

    def value_of(self, tensor: Any) -> Any:
        if isinstance(tensor, (list, tuple)):
            return list(map(self.value_of, tensor))
        if not self._is_own(tensor):
            return tensor
        with self._recording():
            content = tensor.content
            value = content.computed(self.weights)[0] if isinstance(content, Carried) else content
        return value if tensor.requires_grad else value.detach()

    def rows_of(self, tensor: Tensor) -> Tensor:
        with self._recording():
            if self._carries(tensor):
                assert isinstance(tensor.content, Carried)
                return tensor.content.computed(self.weights)
            value = self.value_of(tensor)
            return torch.cat([value[None], value.new_zeros(self.x.size(1) + 1, *value.shape)])

    def dispatch(self, op: Any, args: Any, kwargs: Any, jets: Sequence[Jet]) -> Any:
        name, given = op.overloadpacket.__name__, aten.bind(op, args, kwargs)
        if self.is_over:
            return op(**{key: self.value_of(value) for key, value in given.items()})
        if name == "_local_scalar_dense":
            refuse_escape("item()")
        # The rest of the function still runs, since it may hold something to refuse.
        self.needs_reverse_mode |= modes.is_in_autograd_function()
        if name.endswith("_like") or name.startswith("new_"):
            first, *others = given
            template = torch.empty(
                given[first].shape, dtype=given[first].dtype, device=given[first].device
            )
            return op(template, **{key: given[key] for key in others})
        if (written := aten.written_by(op, given)) is not None:
            return self._write(op, name, given, written, jets)
        return self._compute(op, name, given, jets)

    def _compute(self, op: Any, name: str, given: dict[str, Any], jets: Sequence[Jet]) -> Any:
        carriers = list(filter(self._carries, jets)) if torch.is_grad_enabled() else []
        if not carriers:
            result = self._on_constants(op, given)
        elif formula := pointwise.formula_of(op, name, given, carriers[0].dtype):
            result = self._wait(*formula)
            self._inherit(result, carriers, lambda jet: jet.axis + result.dim() - jet.dim())
            result = [result] if name == "_evaluate" else result
        else:
            points.check_batch_norm(name, given, carriers[0].axis)
            result = self._by_rule(op, name, given, carriers)
            for each in filter(self._is_own, aten.tensors_in(result)):
                self._inherit(
                    each,
                    carriers,
                    lambda jet, y=each: points.axis_in_result(op, name, given, jet, jet.axis, y),
                )
                if any(
                    j.axis is not None and points.mixes(op, name, given, j, j.axis)
                    for j in carriers
                ):
                    each.mixed_by = f"{name.strip('_')} along their axis"
        for each in filter(self._is_own, aten.tensors_in(result)) if op.is_view else ():
            each.share_memory_with(jets[0])
        return result

    @staticmethod
    def _inherit(result: Jet, sources: Sequence[Jet], axis_from: Callable[..., int | None]) -> None:
        result.axis = next((axis_from(jet) for jet in sources if jet.axis is not None), None)
        result.mixed_by = next((jet.mixed_by for jet in sources if jet.mixed_by), result.mixed_by)

    def _by_rule(self, op: Any, name: str, given: dict[str, Any], carriers: Sequence[Jet]) -> Any:
        if rule := composite.rule_of(op, name, given):
            return aten.map_tensors(self._unattached, rule(*given.values()))
        if op.namespace != "aten":
            return self._by_forward_mode(op, given)
        if name in ("clone", "alias"):
            return Jet(self, carriers[0].content)
        if name in ("as_strided", "_reshape_alias"):  # A jet's strides are not its value's.
            raise NeedsReverseMode
        with self._recording():
            rows = self._linear(op, name, given, carriers)
        if rows is None:
            return self._by_forward_mode(op, given)
        if name == "addmm":  # The bias joins the formula that follows.
            return self._wait(pointwise.SUM, [Carried(rows), given["self"]])
        return aten.map_tensors(lambda each: Jet(self, Carried(each)), rows)

    def _linear(self, op: Any, name: str, given: dict[str, Any], carriers: Sequence[Jet]) -> Any:
        if name in ("cat", "stack"):
            return linear.rows_of_joined(op, given, self.rows_of)
        if name in ("mm", "mv", "bmm") or (
            name == "addmm" and given["alpha"] == given["beta"] == 1
        ):
            left, right = aten.tensors_in(given)[-2:]
            if self._carries(left) == self._carries(right):
                return None
            sides = [
                self.rows_of(x) if self._carries(x) else self.value_of(x) for x in (left, right)
            ]
            return linear.rows_of_product(sides[0], sides[1], self._carries(left))
        if len(carriers) > 1 or carriers[0] is not next(iter(given.values())):
            return None
        return linear.rows_of_rearranged(op, name, given, lambda: self.rows_of(carriers[0]))

    def _wait(self, formula: _C.Formula, arguments: Sequence[Any]) -> Jet:
        operands = [x.content if self._carries(x) else self.value_of(x) for x in arguments]
        with self._recording():
            return Jet(self, Waiting(formula, operands, self.weights))

    def _on_constants(self, op: Any, given: dict[str, Any]) -> Any:
        values = {key: self.value_of(value) for key, value in given.items()}
        with torch.set_grad_enabled(self.records and torch.is_grad_enabled()):
            result = op(**values)
        return aten.map_tensors(lambda x: Jet(self, x) if x.is_floating_point() else x, result)

    def _by_forward_mode(self, op: Any, given: dict[str, Any]) -> Any:
        carriers = list(filter(self._carries, aten.tensors_in(given)))

        def call(*values: Tensor) -> Any:
            remaining = iter(values)
            return op(
                **aten.map_tensors(
                    lambda x: next(remaining) if self._carries(x) else self.value_of(x), given
                )
            )

        # This run shows which results have derivatives.
        plain = call(*(self.value_of(jet).detach().requires_grad_() for jet in carriers))
        results = aten.tensors_in(plain)
        if not any(result.requires_grad for result in results):
            return aten.map_tensors(lambda x: Jet(self, x) if x.is_floating_point() else x, plain)
        # Forward mode's formulas treat a result that has no derivative as a constant.
        if any(x.is_complex() or (x.is_floating_point() and not x.requires_grad) for x in results):
            raise NeedsReverseMode
        try:
            with self._recording():
                rows = rows_by_forward_mode(
                    lambda *values: tuple(
                        x for x in aten.tensors_in(call(*values)) if x.is_floating_point()
                    ),
                    list(map(self.rows_of, carriers)),
                    self.weights,
                )
        except RuntimeError as error:  # PyTorch lacks forward mode for some, or it is random.
            raise NeedsReverseMode from error
        return aten.map_tensors(
            lambda x: Jet(self, Carried(rows.pop(0))) if x.is_floating_point() else x, plain
        )

    def _write(
        self, op: Any, name: str, given: dict[str, Any], target: Tensor, jets: Sequence[Jet]
    ) -> Any:
        """A jet takes the content of the functional form's result. Nothing else can see that."""
        if not self._is_own(target) and not any(map(self._carries, jets)):
            op(**{key: self.value_of(value) for key, value in given.items()})
            return target
        functional = aten.functional_form(op)
        is_hidden = self._carries(target) and not torch.is_grad_enabled()
        if not self._is_own(target) or target.has_aliases() or is_hidden or functional is None:
            raise NeedsReverseMode
        result = self._compute(functional, name.removesuffix("_"), given, jets)
        if (result.shape, result.dtype) != (target.shape, target.dtype):
            raise NeedsReverseMode
        target.content, target.axis, target.mixed_by = result.content, result.axis, result.mixed_by
        return target

    def _unattached(self, tensor: Tensor) -> Tensor:
        """Autograd is about to give it a history, so it must have none."""
        if not self._is_own(tensor):
            return tensor.detach()
        jet = Jet(self, tensor.content if self._carries(tensor) else self.value_of(tensor))
        jet.mixed_by = tensor.mixed_by
        return jet

    def _is_own(self, value: object) -> TypeGuard[Jet]:
        return isinstance(value, Jet) and value.sweep is self

    def _carries(self, value: object) -> TypeGuard[Jet]:
        return self._is_own(value) and isinstance(value.content, Carried) and value.requires_grad

    def _recording(self) -> torch.set_grad_enabled:
        return torch.set_grad_enabled(self.records)
