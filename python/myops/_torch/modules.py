"""What torch.nn.Module keeps to itself."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from myops._torch.modes import HOOKS


def children_of(module: Module) -> Mapping[str, Module | None]:
    return module._modules


def parameters_of(module: Module) -> Mapping[str, Tensor | None]:
    """Its own. `named_parameters` is too slow for each call, and skips those that are None."""
    return module._parameters


def buffers_of(module: Module) -> Mapping[str, Tensor | None]:
    return module._buffers


def twin_of(
    module: Module,
    parameters: dict[str, Tensor],
    buffers: dict[str, Tensor],
    children: dict[str, Module],
) -> Module:
    """It has the same class and attributes, and no hooks."""
    twin = Module.__new__(type(module))
    vars(twin).update(vars(module), **{key: {} for key in HOOKS})
    vars(twin).update(_parameters=parameters, _buffers=buffers, _modules=children)
    return twin


def state_to_copy(module: Module) -> dict[str, Any]:
    """What `Module.compile` has left would call the original."""
    return {key: value for key, value in vars(module).items() if key != "_compiled_call_impl"}


def after_each_call(original: type[Module], finish: Callable[[Any], None]) -> dict[str, Any]:
    """Members for a subclass that shows `finish` each result, after the hooks, unless compiled."""

    def _call_impl(self: Module, /, *args: Any, **kwargs: Any) -> Any:
        result = original._call_impl(self, *args, **kwargs)
        if not torch.compiler.is_dynamo_compiling():
            finish(result)
        return result

    return {"_call_impl": _call_impl}
