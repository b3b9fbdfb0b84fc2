"""Which modules `convert` sends through the backend. No result depends on these rules."""

import dis
import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.nn import Module

from myops._torch import modules

_SIMPLE_HOMES = ("activation", "dropout", "container")  # Of torch.nn's classes.
_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)
_FIXED = (torch.jit.ScriptModule, torch.fx.GraphModule)
_NORMS = (nn.LayerNorm, nn.RMSNorm)
_TORCHS_FORMULAS = (nn.Softsign, nn.Tanhshrink, *_NORMS)
# One pass already, but their results need not be kept.
_TORCHS_SINGLE_PASSES = (nn.GELU, nn.SiLU, nn.Mish)
_MAX_PARAMETER_SIZE = 1 << 18
_MOST_LAYERS = 3
_NAMES_OF_STEPS = ("mul", "gelu", "silu", "mish", "glu", "_norm")


def _is_layer(module: Module) -> bool:
    """It has a matrix or a kernel, as transformers' Conv1D has."""
    if isinstance(module, (nn.Linear, nn.Embedding, nn.Conv1d, nn.Conv2d, nn.Conv3d)):
        return True
    weight = dict(module.named_parameters(recurse=False)).get("weight")
    if weight is None or nn.parameter.is_lazy(weight) or isinstance(module, _NORMS):
        return False
    return weight.dim() == 2 and min(weight.shape) > 1


def _is_simple(module: Module) -> bool:
    homes = [cls.__module__ for cls in type(module).__mro__ if cls not in Module.__mro__]
    return isinstance(module, (nn.Identity, *_NORMS)) or all(
        h.endswith(_SIMPLE_HOMES) for h in homes if h.startswith("torch.nn.modules.")
    )


def _words_in(function: Any, depth: int = 2) -> Iterator[str]:
    """Its names and operators, and those of the functions that it names."""
    function = inspect.unwrap(function)
    for instruction in dis.get_instructions(function) if inspect.isfunction(function) else ():
        if "BINARY" in instruction.opname or "INPLACE" in instruction.opname:
            yield "mul" if instruction.argrepr in ("*", "*=") else instruction.opname.lower()
        elif instruction.opname.startswith("LOAD") and isinstance(instruction.argval, str):
            yield instruction.argval
            if depth and inspect.isfunction(named := function.__globals__.get(instruction.argval)):
                yield from _words_in(named, depth - 1)


def _has_steps_between_layers(module: Module) -> bool:
    """As a gated MLP and adaLN have. Attention and adapters have nothing to gain."""
    layers = [child for child in module.children() if any(map(_is_layer, child.modules()))]
    is_attention = any("head" in name for part in module.modules() for name in vars(part))
    names = (*modules.children_of(module), *modules.parameters_of(module))
    is_adapter = any("lora" in name.lower() for name in names)
    if _is_layer(module) or len(layers) > _MOST_LAYERS or is_attention or is_adapter:
        return False
    words = set(_words_in(type(module).forward)).difference(modules.children_of(module))
    words.update(
        getattr(value, "__name__", "")
        for value in vars(module).values()
        if inspect.isroutine(value)
    )
    return any(name in word for word in words for name in _NAMES_OF_STEPS)


def _names_its_own_class(cls: type) -> bool:
    """`super(type(self), self)` would never end in a subclass."""
    methods = (
        m
        for c in cls.__mro__
        if c is not Module
        for name, m in vars(c).items()
        if name != "__init__"
    )
    codes = [
        m.__code__ for m in methods if inspect.isfunction(m) and "super" in m.__code__.co_names
    ]
    loads = (
        [i.argval for i in dis.get_instructions(c) if i.opname.startswith("LOAD")] for c in codes
    )
    triples = (triple for own in loads for triple in zip(own, own[1:], own[2:], strict=False))
    return any(t in (("super", "type", "self"), ("super", "self", "__class__")) for t in triples)


def is_candidate(module: Module) -> bool:
    parts = list(module.modules())
    return (
        not any(isinstance(part, _FIXED) or "Experts" in type(part).__name__ for part in parts)
        and all(_is_layer(part) or _is_simple(part) for part in parts)
        and type(module).forward is not Module.forward
        and not isinstance(module, (*_CONTAINERS, nn.Identity))
        and not type(module).__module__.startswith("myops.")
        and (not any(map(_is_layer, parts)) or _has_steps_between_layers(module))
    )


def obstacle_to_subclass(module: Module, original: type[Module]) -> str:
    """Why a subclass cannot take over its forward method, or else nothing."""
    forward = inspect.getattr_static(original, "forward")
    if "forward" in vars(module) or not inspect.isfunction(forward) or isinstance(module, _FIXED):
        return "its forward method has been replaced"
    return "it passes its own class to super()" if _names_its_own_class(original) else ""


def obstacle_of(module: Module, original: type[Module], recompute: bool) -> str:
    """Why its structure rules a candidate out, or else nothing."""
    if obstacle := obstacle_to_subclass(module, original):
        return obstacle
    if any(map(nn.utils.parametrize.is_parametrized, module.modules())):
        return "it is parametrized"
    gains = _TORCHS_FORMULAS + _TORCHS_SINGLE_PASSES * recompute
    if str(original.forward.__module__).startswith("torch.nn.") and (
        not isinstance(module, gains) or getattr(module, "inplace", False)
    ):
        return "it is already one pass over memory"
    if any(map(nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
        return "it holds a tensor that is lazy"
    own = (*module.parameters(recurse=False), *module.buffers(recurse=False))
    if any(t.numel() > _MAX_PARAMETER_SIZE for t in own) and not isinstance(module, _NORMS):
        return "it holds a tensor that is too large to be a formula's parameter"
    return ""


def outermost(module: Module) -> Iterator[Module]:
    """Those whose calls are calls of the model. A wrapper, such as DDP, is looked through."""
    home = type(module).__module__
    is_wrapper = home.startswith(("torch.", "myops.")) and not home.startswith("torch.nn.modules.")
    is_special = nn.utils.parametrize.is_parametrized(module) or hasattr(module, "cls_to_become")
    if isinstance(module, _FIXED):
        return
    if (
        is_wrapper
        or is_special
        or type(module).forward is Module.forward
        or _names_its_own_class(type(module))
    ):
        for child in module.children():
            yield from outermost(child)
    else:
        yield module
