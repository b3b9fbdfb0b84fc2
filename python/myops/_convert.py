"""Makes the pointwise modules of an existing model run on myops."""

import inspect
import logging
from collections import Counter
from typing import TypeVar

import torch
from torch.nn import Module

from myops._fusion import known_classes, subclass
from myops._fusion.capture import Conversion
from myops._kit import build

Model = TypeVar("Model", bound=Module)

_LOG = logging.getLogger("myops")
# A module that holds any other class of torch.nn's is not pointwise.
_POINTWISE_HOMES = ("activation", "dropout", "container")
_CONTAINERS = (torch.nn.Sequential, torch.nn.ModuleList, torch.nn.ModuleDict)
# Its other activations are one pass already.
_TORCHS_FORMULAS = (torch.nn.Softsign, torch.nn.Tanhshrink)
_MAX_PARAMETER_SIZE = 1 << 18


def convert(model: Model, *, compile: bool = False, verbose: bool = False) -> Model:
    """Makes each module whose forward is a pointwise formula run on myops, and returns the model.

    Each module stays the same object, with its parameters, buffers, hooks and training flag.
    `compile` builds loops for the formulas, which needs a C++ compiler. `verbose` lists the
    candidates, and says at each one's first call whether it was fused, or why not.
    """
    _check_is_module(model, "convert")
    templates = known_classes.templates(model)
    # All that can raise comes before any change.
    if compile:
        build.find_compiler()
    obstacles = {
        m: _obstacle(m) for m in model.modules() if m not in templates and _is_candidate(m)
    }
    classes = {
        module: subclass.converted_class(Conversion(type(module), compile, verbose))
        for module, obstacle in obstacles.items()
        if not obstacle
    }
    replaced: Counter[str] = Counter()
    for path, module in model.named_modules():
        conversion = Conversion(type(module), compile, verbose)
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
            module.__class__ = classes[module]
        conversion.report(f"left {what}: {obstacle}" if obstacle else f"replaced {what}")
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
        all(map(_may_be_pointwise, module.modules()))
        and type(module).forward is not Module.forward
        and not isinstance(module, _CONTAINERS)
        and not type(module).__module__.startswith("myops.")
        and subclass.original_class(module) is None
    )


def _obstacle(module: Module) -> str:
    """Why its structure rules it out, or else nothing."""
    forward = inspect.getattr_static(type(module), "forward")
    if "forward" in vars(module) or not inspect.isfunction(forward):
        return "its forward method has been replaced"
    if torch.nn.utils.parametrize.is_parametrized(module):
        return "it is parametrized"
    if forward.__module__.startswith("torch.nn.") and not isinstance(module, _TORCHS_FORMULAS):
        return "it is already one pass over memory"
    tensors = [*module.parameters(), *module.buffers()]
    if any(torch.nn.parameter.is_lazy(t) or t.numel() > _MAX_PARAMETER_SIZE for t in tensors):
        return "it holds a tensor that is lazy, or too large to be a formula's parameter"
    return ""
