"""Runs a converted module's forward. Dynamo captures and guards it, and the backend fuses it."""

import functools
import itertools
import logging
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import Module, Parameter

from myops._torch import modes

_LOG = logging.getLogger("myops")
_PLAIN_TENSORS = (Tensor, Parameter)
_CONSTANTS = (int, float, str, type(None), torch.dtype, torch.Size)
_KEPT_CAPTURES = 1024
_serial_numbers = itertools.count()


@dataclass(frozen=True)
class Conversion:
    original: type[Module]
    compile: bool
    verbose: bool = False

    def report(self, line: str) -> None:
        _LOG.debug("myops.convert %s", line)
        if self.verbose:
            print(f"myops.convert {line}")


def run(conversion: Conversion, module: Module, args: Any, kwargs: dict[str, Any]) -> Any:
    kind = _kind_of_call(module, (*args, *kwargs.values())) if modes.is_ordinary_call() else None
    if kind is None:
        return conversion.original.forward(module, *args, **kwargs)
    return _capture_of(conversion, kind)(module, args, kwargs)


def _kind_of_call(module: Module, values: Sequence[Any]) -> tuple[Any, ...] | None:
    """Dynamo compiles one function only a few times, so calls that differ in these get their own.

    They decide nothing about what is right. None if the original must run.
    """
    facts: list[Any] = [
        torch.is_grad_enabled(),
        torch._C._is_any_autocast_enabled(),
        module.training,
    ]
    for value in values:
        if type(value) in _PLAIN_TENSORS and not value.is_nested:
            facts.append(
                (value.dtype, value.device, value.dim(), value.requires_grad, value.numel() > 1)
            )
        elif not isinstance(value, _CONSTANTS):
            return None
    for part in module.modules() if module._modules else (module,):
        if part is not module and modes.must_be_called(part):  # Dynamo misses a later hook.
            return None
        tensors: tuple[Any, ...] = (*part._parameters.values(), *part._buffers.values())
        facts += [tensor.shape for tensor in tensors if type(tensor) in _PLAIN_TENSORS]
    return tuple(facts)


class _Capture:
    def __init__(self, conversion: Conversion, _kind: object) -> None:
        original = conversion.original

        def forward(module: Module, args: Any, kwargs: Any) -> Any:
            return original.forward(module, *args, **kwargs)

        # Dynamo keeps its graphs by code object, and what it has seen vary by that object's name.
        code = forward.__code__.replace(co_name=f"forward_{next(_serial_numbers)}")
        self.original = types.FunctionType(code, globals(), closure=forward.__closure__)
        self.call = torch.compile(self.original, backend=self._fuse, fullgraph=True)
        self.conversion, self.graphs = conversion, 0

    def __call__(self, module: Module, args: Any, kwargs: Any) -> Any:
        errors = torch._dynamo.exc  # These come before anything runs.
        try:
            return (self.call if modes.may_capture() else self._replayer())(module, args, kwargs)
        except (errors.TorchDynamoException, errors.FailOnRecompileLimitHit) as error:
            reason = str(getattr(error, "inner_exception", error)).strip().partition("\n")[0]
        result = self.original(module, args, kwargs)  # If it raises, only this call was at fault.
        self.conversion.report(f"left {self.conversion.original.__name__}: {reason}")
        self.call = self._replayer()
        return result

    def _fuse(self, graph: fx.GraphModule, _inputs: Sequence[Any]) -> Callable[..., Any]:
        from myops._fusion import backend  # It imports much of the compiler.

        fused = backend.compile_formula(graph, self.conversion.compile)
        self.graphs += 1
        if self.graphs == 1:
            self.conversion.report(f"fused {self.conversion.original.__name__}")
        if self.graphs >= torch._dynamo.config.recompile_limit - 1:
            self.call = self._replayer()
        return fused

    def _replayer(self) -> Callable[..., Any]:
        """Captures nothing more. The graphs that it has go on serving."""
        return torch._dynamo.run(self.original) if self.graphs else self.original


_capture_of = functools.lru_cache(_KEPT_CAPTURES)(_Capture)
