"""Makes the activations, gates and norms of an existing model run on myops."""

import logging
from collections import Counter
from typing import TypeVar

from torch.nn import Module

from myops._fusion import candidates, capture, known_classes, reports, subclass
from myops._fusion.capture import Conversion
from myops._kit import build

Model = TypeVar("Model", bound=Module)

_LOG = logging.getLogger("myops")


def convert(
    model: Model, *, compile: bool = False, verbose: bool = False, recompute: bool = True
) -> Model:
    """Makes the model's activations, gated MLPs and norms run on myops, and returns it.

    Each module stays the same object, with its parameters, buffers, hooks and training flag.
    `compile` builds loops for the formulas, which needs a C++ compiler. `verbose` lists the
    candidates, and says at each one's first call whether it was fused, or why not. With
    `recompute`, a formula's result is computed again for backward, and not kept.
    """
    _check_is_module(model, "convert")
    # All that can raise comes before any change.
    if compile:
        build.find_compiler()
    templates, obstacles = known_classes.probed_templates(model)
    for module, obstacle in obstacles.items():
        _LOG.warning("myops.convert left %s as it is: %s", _name_of(module, model), obstacle)
    for module in model.modules():
        if module not in templates and module not in obstacles and candidates.is_candidate(module):
            obstacles[module] = candidates.obstacle_of(module, _own_class(module), recompute)
    fused = {module for module, obstacle in obstacles.items() if not obstacle}
    if fused:
        capture.import_dynamo()
    offers = fused | {
        m for m in model.modules() if known_classes.can_recompute(templates.get(m, m))
    }
    ends = {
        module
        for module in (candidates.outermost(model) if recompute else ())
        if module not in templates
        and not obstacles.get(module)
        and not offers.isdisjoint(module.modules())
    }
    answers = {
        m: conversion.answers
        for m in model.modules()
        if (conversion := subclass.conversion_of(type(m))) and conversion.answers
    }
    classes = {
        m: subclass.converted_class(
            Conversion(
                _own_class(m), compile, verbose, recompute, m in fused, m in ends, answers.get(m)
            )
        )
        for m in fused | ends | answers.keys()
    }

    replaced: Counter[str] = Counter()
    for path, module in model.named_modules():
        if module in templates or module in obstacles:
            name, obstacle = type(module).__name__, obstacles.get(module, "")
            what = f"{path or 'the model'} ({name})"
            reports.say(f"left {what}: {obstacle}" if obstacle else f"replaced {what}", verbose)
            replaced[name] += not obstacle
            if verbose and module in fused:
                reports.watch(module, what)
        if module in classes or subclass.original_class(module):
            subclass.set_class(module, classes.get(module) or _own_class(module))
    known_classes.replace(model, templates, recompute)
    if summary := ", ".join(f"{count} {name}" for name, count in replaced.items() if count):
        _LOG.info("myops.convert replaced %s", summary)
    elif not any(map(known_classes.is_replaced, model.modules())):
        _LOG.warning(
            "myops.convert replaced nothing. verbose=True says why, and "
            'torch.compile(model, backend="myops") finds formulas that are written inline'
        )
    return model


def revert(model: Model) -> Model:
    """Undoes `convert` and `with_derivatives`, and returns the model."""
    _check_is_module(model, "revert")
    for module in model.modules():
        known_classes.restore(module)
        for cls in type(module).__mro__:
            if conversion := subclass.conversion_of(cls):
                subclass.swap_base(module, cls, conversion.original)
    return model


def _own_class(module: Module) -> type[Module]:
    return subclass.original_class(module) or type(module)


def _name_of(module: Module, model: Module) -> str:
    path = next(path for path, each in model.named_modules() if each is module)
    return f"{path or 'the model'} ({type(module).__name__})"


def _check_is_module(model: object, function: str) -> None:
    if not isinstance(model, Module):
        raise TypeError(f"myops.{function} takes a torch.nn.Module, but got {type(model).__name__}")
