"""Watches f's own calls, above the operators that the tape sees."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from myops import functional
from myops._derivatives import composite, pointwise
from myops._derivatives.errors import refuse_escape
from myops._derivatives.points import Points
from myops._derivatives.tape import Tape
from myops._torch import aten, checkpoints, modes
from myops._tracing import reductions

_ESCAPES = {"numpy": "NumPy", "__array__": "NumPy", "tolist": "tolist()", "__dlpack__": "DLPack"}
_ATEN = torch.ops.aten

# PyTorch's higher derivatives of these are wrong or missing.
_EXACT: dict[Any, Callable[..., Tensor]] = {
    **dict.fromkeys([F.layer_norm, torch.layer_norm], composite.layer_norm),
    **dict.fromkeys([F.rms_norm, torch.rms_norm], reductions.rms_norm),
    **dict.fromkeys([F.group_norm, torch.group_norm], composite.group_norm),
    F.instance_norm: composite.instance_norm,
    F.scaled_dot_product_attention: composite.attention,
}
# Our formulas are quicker at every order, and keep the same tensors for backward.
_QUICKER: dict[Any, Callable[..., Tensor]] = {
    **dict.fromkeys([torch.tanh, Tensor.tanh], lambda input: functional.tanh(input)),
    F.softplus: lambda *args, **kwargs: pointwise.fused(_ATEN.softplus.default, args, kwargs),
    F.gelu: lambda *args, **kwargs: pointwise.fused(_ATEN.gelu.default, args, kwargs),
}


class Calls(TorchFunctionMode):
    def __init__(self, tape: Tape, points: Points) -> None:
        super().__init__()
        self.tape, self.points = tape, points

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        was_in_script, self.points.is_in_script = self.points.is_in_script, False
        try:
            return self._call(function, args, kwargs or {})
        finally:
            self.points.is_in_script = was_in_script

    def _call(self, function: Any, args: Any, kwargs: Any) -> Any:
        name = getattr(function, "__name__", "")
        if name in _ESCAPES or name in ("requires_grad_", "__set__"):
            is_handled, result = self._on_tensor(function, name, args, kwargs)
            if is_handled:
                return result
        elif name != "__get__" and (other := self._replacement(function, args, kwargs)):
            return other(*args, **kwargs)
        return function(*args, **kwargs)

    def _replacement(self, function: Any, args: Any, kwargs: Any) -> Callable[..., Tensor] | None:
        found = _EXACT.get(function) or _QUICKER.get(function)
        # A checkpoint's replay would not make the same replacement.
        if found is None or checkpoints.innermost() is not None or "out" in kwargs:
            return None
        first = next(iter(aten.tensors_in((args, kwargs))))
        is_fit = first.dtype in (torch.float32, torch.float64) and (
            function in _EXACT or (args and modes.is_plain(first))
        )
        return found if is_fit and self.points.dependence_of(modes.unwrapped(first)[0]) else None

    def _on_tensor(self, function: Any, name: str, args: Any, kwargs: Any) -> tuple[bool, Any]:
        tensor = args[0]
        depends = self.points.dependence_of(modes.unwrapped(tensor)[0]) is not None
        attribute = getattr(getattr(function, "__self__", None), "__name__", "")
        if name in _ESCAPES and depends:
            refuse_escape(self.tape.caller, _ESCAPES[name])
        if (name in _ESCAPES and name != "tolist") or attribute == "data":
            self.tape.before_write(tensor)
        is_required = name == "requires_grad_" or attribute == "requires_grad"
        if depends and is_required and next(iter((*args[1:], *kwargs.values())), True):
            self._attach(tensor)
            return True, tensor if name == "requires_grad_" else None
        return False, None

    def _attach(self, tensor: Tensor) -> None:
        """As in `x.clone().detach().requires_grad_()`, which is meant to keep its derivatives."""
        if tensor.requires_grad:
            return
        origin = self.tape.origin_of(tensor)
        if origin is None or origin.shape != tensor.shape:
            raise RuntimeError(
                f"myops.{self.tape.caller}: a constant that was computed from x is made to require "
                "gradients. Only a detached copy can have its derivatives back, so do not detach it"
            )
        with torch.enable_grad(), torch.autograd._unsafe_preserve_version_counter(tensor):
            tensor.copy_(origin)
        tensor.retain_grad()
