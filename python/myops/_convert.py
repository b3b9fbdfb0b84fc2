"""Makes the pointwise modules of an existing model run on myops."""

import inspect
import logging
from collections import Counter
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch.nn import Module

from myops._fusion import known_classes, subclass, variants

Model = TypeVar("Model", bound=Module)

_LOG = logging.getLogger("myops")
# A module that holds any other class of torch.nn's is not pointwise, and its forward is never run.
_POINTWISE_HOMES = ("activation", "dropout", "container")
_CONTAINERS = (torch.nn.Sequential, torch.nn.ModuleList, torch.nn.ModuleDict)
_MAX_PARAMETER_SIZE = 1 << 18


def convert(model: Model, *, compile: bool = False, verbose: bool = False) -> Model:
    """Makes each module whose forward is a pointwise formula run on myops, and returns the model.

    Each module stays the same object, with its parameters, buffers, hooks and training flag.
    `compile` builds loops for the formulas, which needs a C++ compiler. `verbose` prints what was
    converted, and why each candidate was left.
    """
    _check_is_module(model, "convert")
    templates = known_classes.templates(model)
    # All that can raise comes before any change.
    obstacles = {
        module: _obstacle(module, compile)
        for module in model.modules()
        if module not in templates and _is_candidate(module)
    }
    replaced: Counter[str] = Counter()
    for path, module in model.named_modules():
        name, obstacle = type(module).__name__, obstacles.get(module, "")
        what = f"{path or 'the model'} ({name})"
        if module in templates:
            try:
                known_classes.replace(module, templates[module])
            except Exception as error:  # Another version of the library may fail in any way.
                obstacle = str(error)
                _LOG.warning("myops.convert left %s as it is: %s", what, error)
        elif module not in obstacles:
            continue
        elif not obstacle:
            subclass.convert_class_of(module, compile)
        line = f"left {what}: {obstacle}" if obstacle else f"replaced {what}"
        _LOG.debug("myops.convert %s", line)
        if verbose:
            print(f"myops.convert {line}")
        replaced[name] += not obstacle
    if summary := ", ".join(f"{count} {name}" for name, count in replaced.items() if count):
        _LOG.info("myops.convert replaced %s", summary)
    else:
        _LOG.warning(
            "myops.convert replaced nothing. verbose=True says why, and "
            'torch.compile(model, backend="myops") finds formulas that are written inline'
        )
    return model


def revert(model: Model) -> Model:
    """Gives each module that `convert` changed its own class back, and returns the model."""
    _check_is_module(model, "revert")
    for module in model.modules():
        known_classes.restore(module)
        if original := subclass.original_class(module):
            module.__class__ = original
    return model


def _check_is_module(model: object, function: str) -> None:
    if not isinstance(model, Module):
        raise TypeError(f"myops.{function} takes a torch.nn.Module, but got {type(model).__name__}")


def _may_be_pointwise(module: Module) -> bool:
    homes = [cls.__module__ for cls in type(module).__mro__ if cls not in Module.__mro__]
    return not isinstance(module, (torch.jit.ScriptModule, torch.fx.GraphModule)) and (
        isinstance(module, torch.nn.Identity)
        or all(h.endswith(_POINTWISE_HOMES) for h in homes if h.startswith("torch.nn.modules."))
    )


def _is_candidate(module: Module) -> bool:
    return (
        type(module).forward is not Module.forward
        and not isinstance(module, _CONTAINERS)
        and not type(module).__module__.startswith("myops.")
        and subclass.original_class(module) is None
        and all(map(_may_be_pointwise, module.modules()))
    )


def _obstacle(module: Module, compile: bool) -> str:
    """Why it is no formula on any of the inputs that it may be meant for, or else nothing."""
    kind: Any = type(module)
    forward = inspect.getattr_static(kind, "forward")
    if "forward" in vars(module) or not inspect.isfunction(forward):
        return "its forward method has been replaced"
    if torch.nn.utils.parametrize.is_parametrized(module):
        return "it is parametrized"
    tensors = variants.tensors_of(module)
    if any(torch.nn.parameter.is_lazy(t) or t.numel() > _MAX_PARAMETER_SIZE for t in tensors):
        return "it holds a tensor that is lazy, or too large to be a formula's parameter"
    required = [
        parameter
        for parameter in list(inspect.signature(forward).parameters.values())[1:]
        if parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD
    ]
    keywords = tuple(p.name for p in required if p.kind == p.KEYWORD_ONLY)
    dtype = next((t.dtype for t in tensors if t.is_floating_point()), torch.float32)
    runner, obstacles = subclass.runner_of(kind, compile), []
    for shape in dict.fromkeys(_likely_shapes(tensors)):
        with torch.inference_mode(False), torch.enable_grad():
            x = torch.empty(shape, dtype=dtype, device="cpu", requires_grad=True)
            variant = runner.variant_for(module, (x,) * len(required), keywords)
        if variant.fused_call is not None:
            return ""
        obstacles.append(variant.obstacle)
    return min(obstacles, key=lambda obstacle: obstacle.startswith("it fails"))


def _likely_shapes(tensors: list[torch.Tensor]) -> Iterator[tuple[int, ...]]:
    largest = max(tensors, key=torch.numel).shape if tensors else torch.Size()
    if len(largest) > 1:
        yield tuple(size if size > 1 else 5 + 2 * axis for axis, size in enumerate(largest))
    channels = max(largest, default=1) if largest.numel() > 1 else 9
    yield from ((5, 7, channels), (5, channels, 7), (5, channels, 7, 11), (5, channels))
    yield (5, channels, 7, 11, 13)
