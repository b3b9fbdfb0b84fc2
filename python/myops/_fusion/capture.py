"""Runs a converted module's forward. Dynamo captures and guards it, and the backend fuses it."""

import functools
import importlib
import itertools
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.nn import Module

from myops._fusion import replay, reports
from myops._torch import captures, modes, modules

_CONSTANTS = (int, float, str, type(None), torch.dtype, torch.Size)
_KEPT_CAPTURES = 1024
_SMALL_CALL = 1 << 14  # In elements. Below this, Dynamo's guards cost more than a fusion saves.
_serial_numbers = itertools.count()


@dataclass(frozen=True)
class Conversion:
    original: type[Module]
    compile: bool
    verbose: bool = False
    recompute: bool = True
    fuses: bool = True
    ends_model: bool = False  # What is saved last in its call is saved last in the model.
    answers: tuple[int, bool | None] | None = None  # The options of `with_derivatives`.


def import_dynamo() -> None:
    """It takes seconds and much memory, which a model's first call should not have to find."""
    captures.import_dynamo()
    importlib.import_module("myops._fusion.backend")


def run(conversion: Conversion, module: Module, args: Any, kwargs: dict[str, Any]) -> Any:
    kind = _kind_of_call(module, (*args, *kwargs.values()))
    if isinstance(kind, str):
        result, outcome = conversion.original.forward(module, *args, **kwargs), ("left", kind)
    else:
        capture = _capture_of(conversion, kind)
        result, outcome = capture(module, args, kwargs), capture.outcome
    if conversion.verbose:
        reports.of_call(module, *outcome)
    return result


def _kind_of_call(module: Module, values: Sequence[Any]) -> tuple[Any, ...] | str:
    """Dynamo compiles one function only a few times, so calls that differ in these get their own.

    They decide nothing about what is right. A text is why the original must run.
    """
    if not modes.is_ordinary_call():
        return "a mode, a transform or a tracer is active"
    flat = [x for value in values for x in (value if type(value) is tuple else (value,))]
    tensors = [value for value in flat if not isinstance(value, _CONSTANTS)]
    if not all(map(modes.is_plain, tensors)):
        return "an argument is neither a plain tensor nor a constant"
    has_gradients = torch.is_grad_enabled()
    if not has_gradients and all(tensor.numel() < _SMALL_CALL for tensor in tensors):
        return "the call is small, and records no gradient"
    facts: list[Any] = [has_gradients, modes.is_autocast_on(), modes.has_function_modes()]
    facts += [(t.dtype, t.device, t.dim(), t.requires_grad, t.numel() > 1) for t in tensors]
    parts = list(module.modules()) if modules.children_of(module) else [module]
    # Dynamo misses a later hook.
    if parts[1:] and replay.has_hooked_parts(module, any(map(modes.must_be_called, parts[1:]))):
        return "one of its parts has a hook"
    for part in parts:
        for tensor in (*modules.parameters_of(part).values(), *modules.buffers_of(part).values()):
            if tensor is not None and not modes.is_plain(tensor):
                return "it holds a tensor that is not a plain one"
            facts.append(None if tensor is None else (tensor.shape, tensor.requires_grad))
    return (*facts, module.training)


class _Capture:
    def __init__(self, conversion: Conversion, _kind: object) -> None:
        original = conversion.original

        def forward(module: Module, args: Any, kwargs: Any) -> Any:
            return original.forward(module, *args, **kwargs)

        # Dynamo keeps its graphs by code object, and what it has seen vary by that object's name.
        code = forward.__code__.replace(co_name=f"forward_{next(_serial_numbers)}")
        self.original = types.FunctionType(code, globals(), closure=forward.__closure__)
        self.call = self._compiled = torch.compile(
            self.original, backend=self._fuse, fullgraph=True
        )
        self.conversion, self.is_full = conversion, False
        self.outcome = "left", "Dynamo has captured nothing"

    def __call__(self, module: Module, args: Any, kwargs: Any) -> Any:
        if self.is_full and not captures.count(self.original):  # After torch.compiler.reset().
            self.call, self.is_full = self._compiled, False
        try:
            return (self.call if modes.may_capture() else self._replayer())(module, args, kwargs)
        except captures.errors() as error:
            reason = str(getattr(error, "inner_exception", error)).strip().partition("\n")[0]
        result = self.original(module, args, kwargs)  # If it raises, only this call was at fault.
        reports.say(f"left {self.conversion.original.__name__}: {reason}", verbose=False)
        self.outcome = "left", reason
        self.call = self._replayer()
        return result

    def _fuse(self, graph: fx.GraphModule, _inputs: Sequence[Any]) -> Callable[..., Any]:
        from myops._fusion import backend  # It imports much of the compiler.

        fused = backend.compile_module(graph, self.conversion.compile, self.conversion.recompute)
        self.outcome = ("fused", "") if fused.fused else ("took", "its result need not be kept")
        if captures.count(self.original) + 1 >= captures.limit() - 1:
            self.call, self.is_full = captures.only_known(self.original), True
            self.outcome = "took", "it has been captured so often that new kinds of call are not"
        return fused.__call__

    def _replayer(self) -> Callable[..., Any]:
        """Captures nothing more. The graphs that it has go on serving."""
        return (
            captures.only_known(self.original) if captures.count(self.original) else self.original
        )


_capture_of = functools.lru_cache(_KEPT_CAPTURES)(_Capture)
