"""The class that a converted module gets: a subclass of its own, whose forward is fused."""

import abc
import copyreg
import functools
import types
from typing import Any

import torch
from torch.nn import Module

from myops._fusion import capture
from myops._fusion.capture import Conversion

_CONVERSION = "_myops_conversion"
_KEPT_CLASSES = 256  # Beyond these, a class lives only as long as its modules.


class _Unannounced(Module):
    """As the first base, it keeps a class from the original's registry of subclasses."""

    def __init_subclass__(cls) -> None:
        pass


def _forward_of(conversion: Conversion) -> Any:
    # TorchScript compiles the original's source, but looks its names up from here.
    _myops_class, _myops_is_compiling = conversion.original, torch.compiler.is_compiling
    _myops_run = functools.partial(capture.run, conversion)

    def forward(self: Module, /, *args: Any, **kwargs: Any) -> Any:
        if _myops_is_compiling():
            return _myops_class.forward(self, *args, **kwargs)
        return _myops_run(self, args, kwargs)

    original: Any = conversion.original.forward
    names = dict(original.__globals__)
    for name, cell in zip(original.__code__.co_freevars, original.__closure__ or (), strict=True):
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
            return new_converted, (original, conversion.compile, *arguments[1:]), *state
        return make, tuple(original if a is type(self) else a for a in arguments), *state

    members = {name: getattr(original, name) for name in ("__module__", "__qualname__", "__doc__")}
    members |= {"forward": _forward_of(conversion), "__reduce_ex__": __reduce_ex__}
    members[_CONVERSION] = conversion
    # A metaclass of the user's may keep a registry too.
    plain: Any = abc.ABCMeta if isinstance(original, abc.ABCMeta) else type
    return plain.__new__(type(original), original.__name__, (_Unannounced, original), members)


def original_class(module: Module) -> type[Module] | None:
    conversion: Conversion | None = vars(type(module)).get(_CONVERSION)
    return conversion.original if conversion else None


def new_converted(original: Any, compile: bool, *arguments: Any) -> Module:
    """Pickles name this function, so it keeps its name and its place."""
    converted: Any = converted_class(Conversion(original, compile))
    return converted.__new__(converted, *arguments)
