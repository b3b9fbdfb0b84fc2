"""The class that a converted module gets: a subclass of its own, whose forward is fused."""

import abc
import contextlib
import copyreg
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import Module

from myops._derivatives import answering_call
from myops._fusion import capture, recompute
from myops._fusion.capture import Conversion
from myops._torch import modules

_CONVERSION = "_myops_conversion"
_PICKLED = ("compile", "recompute", "fuses", "ends_model", "answers")
_KEPT_CLASSES = 256  # Beyond these, a class lives only as long as its modules.


class _Unannounced(Module):
    """As the first base, it keeps a class from the original's registry of subclasses."""

    def __init_subclass__(cls) -> None:
        pass


def _runner_of(conversion: Conversion) -> Callable[[Module, Any, Any], Any]:
    if conversion.answers is None:
        return functools.partial(capture.run, conversion)

    def forward(module: Module, /, *args: Any, **kwargs: Any) -> Any:
        if conversion.fuses:
            return capture.run(conversion, module, args, kwargs)
        return conversion.original.forward(module, *args, **kwargs)

    return functools.partial(
        answering_call.run, answering_call.Answers(*conversion.answers), forward
    )


def _forward_of(conversion: Conversion) -> Any:
    # TorchScript compiles the original's source, but looks its names up from here.
    _myops_class, _myops_is_compiling = conversion.original, torch.compiler.is_dynamo_compiling
    _myops_run = _runner_of(conversion)

    def forward(self: Module, /, *args: Any, **kwargs: Any) -> Any:
        if _myops_is_compiling():
            return _myops_class.forward(self, *args, **kwargs)
        return _myops_run(self, args, kwargs)

    original: Any = conversion.original.forward
    names = dict(original.__globals__)
    for name, cell in zip(original.__code__.co_freevars, original.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It is empty.
            names[name] = cell.cell_contents
    # Dynamo counts recompilations for each code object.
    code = forward.__code__.replace(co_name="forward")
    wrapper = types.FunctionType(code, names, closure=forward.__closure__)
    return functools.update_wrapper(wrapper, original)


@functools.lru_cache(_KEPT_CLASSES)
def converted_class(conversion: Conversion) -> type[Module]:
    original: Any = conversion.original

    def __reduce_ex__(self: Module, protocol: int) -> Any:
        make, arguments, *state = original.__reduce_ex__(self, max(protocol, 2))
        if make is copyreg.__newobj__:  # type: ignore[attr-defined]
            options = {name: getattr(conversion, name) for name in _PICKLED}
            return new_with_options, (original, options, *arguments[1:]), *state
        return make, tuple(original if a is type(self) else a for a in arguments), *state

    members = {name: getattr(original, name) for name in ("__module__", "__qualname__", "__doc__")}
    members |= {"__reduce_ex__": __reduce_ex__, _CONVERSION: conversion}
    members |= (
        {"forward": _forward_of(conversion)} if conversion.fuses or conversion.answers else {}
    )
    members |= modules.after_each_call(original, recompute.finish) if conversion.ends_model else {}
    # TorchScript reads the first that it finds among the bases.
    members["__annotations__"] = next(filter(None, map(inspect.get_annotations, original.__mro__)))
    return _new_class(original, (_Unannounced, original), members)


def _new_class(like: type, bases: tuple[type, ...], members: dict[str, Any]) -> Any:
    """A metaclass of the user's may keep a registry too."""
    plain: Any = abc.ABCMeta if isinstance(like, abc.ABCMeta) else type
    return plain.__new__(type(like), like.__name__, bases, members)


def conversion_of(cls: type) -> Conversion | None:
    return vars(cls).get(_CONVERSION)


def original_class(module: Module) -> type[Module] | None:
    conversion = conversion_of(type(module))
    return conversion.original if conversion else None


def set_class(module: Module, cls: type) -> None:
    object.__setattr__(module, "__class__", cls)  # A wrapper may pass attributes on.


def swap_base(module: Module, old: type, new: type) -> None:
    """A parametrization, or FSDP, may since have derived the module's class from `old`."""

    def swapped(cls: type) -> type:
        if cls is old or old not in cls.__mro__:
            return new if cls is old else cls
        made: type = _new_class(cls, tuple(map(swapped, cls.__bases__)), dict(vars(cls)))
        return made

    set_class(module, swapped(type(module)))


def new_converted(original: Any, compile: bool, *arguments: Any) -> Module:
    """Pickles name this function and the next, so they keep their names and their place."""
    return new_with_options(original, {"compile": compile}, *arguments)


def new_with_options(original: Any, options: dict[str, Any], *arguments: Any) -> Module:
    converted: Any = converted_class(Conversion(original, **options))
    return converted.__new__(converted, *arguments)
