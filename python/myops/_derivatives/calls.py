"""Watches f's own calls, above the operators that the tape sees."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from myops import functional
from myops._derivatives import composite, pointwise, shortcut
from myops._derivatives.errors import Refusal, escape
from myops._derivatives.points import Points
from myops._derivatives.tape import Tape
from myops._torch import aten, checkpoints, modes, saved
from myops._tracing import reductions

_ESCAPES = {"numpy": "NumPy", "__array__": "NumPy", "tolist": "tolist()", "__dlpack__": "DLPack"}
_ATEN = torch.ops.aten

# PyTorch's higher derivatives of these are wrong or missing.
_EXACT: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys([F.layer_norm, torch.layer_norm], composite.layer_norm),
    **dict.fromkeys([F.rms_norm, torch.rms_norm], reductions.rms_norm),
    **dict.fromkeys([F.group_norm, torch.group_norm], composite.group_norm),
    F.instance_norm: composite.instance_norm,
    F.scaled_dot_product_attention: composite.attention,
    F.multi_head_attention_forward: composite.multi_head_attention,
}
# Our formulas are quicker at every order, and keep the same tensors for backward.
_QUICKER: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys([torch.tanh, Tensor.tanh], lambda input: functional.tanh(input)),
    F.softplus: lambda *args, **kwargs: pointwise.fused(_ATEN.softplus.default, args, kwargs),
    F.gelu: lambda *args, **kwargs: pointwise.fused(_ATEN.gelu.default, args, kwargs),
}


class Calls(TorchFunctionMode):
    def __init__(self, tape: Tape, points: Points, enters_tape: bool) -> None:
        super().__init__()
        self.tape, self.points, self.enters_tape = tape, points, enters_tape

    @aten.never_compiled
    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        was_in_script, self.points.is_in_script = self.points.is_in_script, False
        try:
            if self.enters_tape:
                with self.tape:
                    return self._call(function, args, kwargs or {})
            return self._call(function, args, kwargs or {})
        finally:
            self.points.is_in_script = was_in_script

    def _call(self, function: Any, args: Any, kwargs: Any) -> Any:
        name = getattr(function, "__name__", "")
        if self.tape.copies and name != "__get__":
            for tensor in filter(self._is_new_leaf, aten.tensors_in((args, kwargs))):
                self._attach(tensor if self.tape.only_watches else tensor.requires_grad_(False))
        if name in _ESCAPES or name in ("requires_grad_", "__set__", "register_hook"):
            is_handled, result = self._on_tensor(function, name, args, kwargs)
            if is_handled:
                return result
        elif name != "__get__":
            if (found := shortcut.run(self.tape, self.points, function, args, kwargs)) is not None:
                return found
            function = self._replacement(function, args, kwargs) or function
        return function(*args, **kwargs)

    def _depends(self, tensor: Tensor) -> bool:
        return self.points.dependence_of(modes.unwrapped(tensor)[0]) is not None

    def _is_new_leaf(self, tensor: Tensor) -> bool:
        """As `Variable(x, requires_grad=True)` makes it."""
        is_leaf = tensor.requires_grad and tensor.grad_fn is None and saved.base_of(tensor) is None
        return is_leaf and modes.unwrapped(tensor)[0] is tensor and self._depends(tensor)

    def _replacement(self, function: Any, args: Any, kwargs: Any) -> Callable[..., Any] | None:
        found = _EXACT.get(function) or _QUICKER.get(function)
        # A checkpoint's replay would not make the same replacement.
        if found is None or checkpoints.innermost() is not None or "out" in kwargs:
            return None
        first, *others = aten.tensors_in((args, kwargs))
        is_fit = first.dtype in (torch.float32, torch.float64) and (
            function in _EXACT or (args and modes.is_plain(first))
        )
        return found if is_fit and any(map(self._depends, (first, *others))) else None

    def _on_tensor(self, function: Any, name: str, args: Any, kwargs: Any) -> tuple[bool, Any]:
        tensor = args[0]
        depends = self._depends(tensor)
        if depends and name == "register_hook":
            self.tape.give_up("a hook on a tensor")
        attribute = getattr(getattr(function, "__self__", None), "__name__", "")
        if name in _ESCAPES and depends:
            self.tape.refuse(escape(self.tape.caller, _ESCAPES[name]))
        if (name in _ESCAPES and name != "tolist") or attribute == "data":
            self.tape.before_write(tensor)
        is_required = name == "requires_grad_" or attribute == "requires_grad"
        is_required = is_required and modes.unwrapped(tensor)[0] is tensor  # Not torch.func's own.
        if depends and is_required and next(iter((*args[1:], *kwargs.values())), True):
            if not (is_handled := tensor.requires_grad):
                self._attach(tensor)
            return (
                is_handled or not self.tape.only_watches,
                tensor if name == "requires_grad_" else None,
            )
        return False, None

    def _attach(self, tensor: Tensor) -> None:
        """As in `x.clone().detach().requires_grad_()`, which is meant to keep its derivatives."""
        if self.tape.only_watches:
            self.tape.refuse(Refusal(f"myops.{self.tape.caller}: f makes a new leaf out of x"))
            return
        origin = self.tape.origin_of(tensor)
        if origin is None or origin.shape != tensor.shape:
            raise Refusal(
                f"myops.{self.tape.caller}: a constant that was computed from x is made to require "
                "gradients. Only a detached copy can have its derivatives back, so do not detach it"
            )
        with torch.enable_grad(), aten.keeping_version(tensor):
            tensor.copy_(origin)
        tensor.retain_grad()
