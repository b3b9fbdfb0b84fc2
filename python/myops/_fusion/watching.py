"""Notes what a forward reads from its module, so that each call can check that it still holds."""

import collections
import enum
import functools
import numbers
import operator
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from myops._fusion.example import Example
from myops._torch import aten, modes
from myops._tracing.errors import FormulaError

ORIGINAL = "_myops_original"  # On a converted class's forward: the one that it wraps.
CONSTANTS = (numbers.Number, str, type(None), torch.dtype, torch.device, torch.Size, enum.Enum)
PLAIN_TENSORS = (Tensor, Parameter)

_DICTS = (dict, collections.OrderedDict)
_MISSING = object()


class Guard(NamedTuple):
    owner: int  # 0 is the module, and n is the value that the nth guard read.
    read: Callable[[Any], Any]
    describe: Callable[[Any], object]
    expected: object


def tensors_if_unchanged(guards: list[Guard], module: Module) -> list[Tensor] | None:
    """The tensors that the guards read, in order."""
    values, tensors = [module], []
    for owner, read, describe, expected in guards:
        values.append(value := read(values[owner]))
        if describe(value) != expected:
            return None
        if describe is _as_tensor:
            tensors.append(value)
    return tensors


def _as_tensor(value: Any) -> object:
    if type(value) not in PLAIN_TENSORS or value.layout != torch.strided or value.is_nested:
        return type(value)
    return type(value), value.shape, value.stride(), value.dtype, value.requires_grad, value.is_cpu


def _as_constant(value: Any) -> object:
    return (type(value), value) if isinstance(value, CONSTANTS) else None


def _as_container(value: Any) -> object:
    if type(value) in _DICTS:
        return list(value)
    return (type(value), len(value)) if type(value) in (list, tuple) else None


def _as_identity(value: Any) -> object:
    if isinstance(value, types.MethodType):
        return [value.__func__]
    return (value,) if value is _MISSING or callable(value) else None


def _is_code(value: object) -> bool:
    """A class or a Python module of the user's may hold settings, so it is watched."""
    if isinstance(value, type):
        is_torchs = value.__module__.partition(".")[0] in ("torch", "builtins")
        return is_torchs or issubclass(value, (torch.autograd.Function, enum.Enum))
    return isinstance(value, (types.FunctionType, types.BuiltinFunctionType))


class Watcher:
    def __init__(self, admit: Callable[[Example], Any]) -> None:
        self.admit = admit
        self.guards: list[Guard] = []
        self._containers: list[tuple[Any, list[Any]]] = []

    def read(self, owner: int, real: Any, read: Callable[[Any], Any]) -> Any:
        """What the forward gets in place of `read(real)`."""
        with aten.untraced():
            value = read(real)

            def guard(describe: Callable[[Any], object]) -> int:
                self.guards.append(Guard(owner, read, describe, describe(value)))
                return len(self.guards)

            if isinstance(value, Tensor):
                guard(_as_tensor)
                return self._stand_in(value)
        if isinstance(value, CONSTANTS):
            guard(_as_constant)
            return value
        if type(value) in (list, tuple, *_DICTS):
            return self._container(guard(_as_container), value)
        if isinstance(value, types.MethodType):
            instance = self.read(guard(_as_identity), value, operator.attrgetter("__self__"))
            return types.MethodType(getattr(value.__func__, ORIGINAL, value.__func__), instance)
        if isinstance(value, functools.partial):
            index = guard(type)
            parts = map(operator.attrgetter, ("func", "args", "keywords"))
            function, args, keywords = (self.read(index, value, part) for part in parts)
            return functools.partial(function, *args, **keywords)
        if isinstance(value, types.BuiltinMethodType) and not isinstance(
            value.__self__, (types.ModuleType, type, type(None), *CONSTANTS)
        ):
            raise FormulaError(f"it calls {value.__qualname__}, which may have a side effect")
        if value is _MISSING or _is_code(value):
            guard(_as_identity)
            return value
        return _Proxy(self, guard(type), value)

    def watch(self, module: Module) -> Any:
        return _Proxy(self, 0, module)

    def check_containers(self) -> None:
        for copy, items in self._containers:
            if list(map(id, _items_of(copy))) != list(map(id, items)):
                raise FormulaError("it changes a list or a dict of its own")

    def _stand_in(self, value: Tensor) -> Any:
        if type(value) not in PLAIN_TENSORS or value.layout != torch.strided or value.is_nested:
            raise FormulaError(f"it reads a {type(value).__name__} that is not plain and dense")
        is_parameter = type(value) is Parameter
        facts = (value.dtype, tuple(value.shape), value.stride(), value.requires_grad, is_parameter)
        return self.admit(Example("operand", *facts))

    def _container(self, index: int, real: Any) -> Any:
        keys = list(real) if isinstance(real, dict) else range(len(real))
        items = [self.read(index, real, operator.itemgetter(key)) for key in keys]
        copy = dict(zip(keys, items, strict=True)) if isinstance(real, dict) else type(real)(items)
        self._containers.append((copy, items))
        return copy


def _items_of(container: Any) -> Any:
    return container.values() if isinstance(container, dict) else container


def _forwarded(name: str) -> Callable[..., Any]:
    def method(self: "_Proxy", *args: Any) -> Any:
        function = getattr(self.__class__, name, None)
        if not isinstance(function, types.FunctionType):
            raise FormulaError(f"it reads a {self.__class__.__name__}, which cannot be watched")
        return function(self, *args)

    return method


class _Proxy:
    """Stands for a module, or an object that it holds. `isinstance` and `super` see through it."""

    def __init__(self, watcher: Watcher, index: int, real: Any) -> None:
        object.__setattr__(self, "state", (watcher, index, real, {}))

    def __getattribute__(self, name: str) -> Any:
        watcher, index, real, seen = object.__getattribute__(self, "state")
        if name == "__class__":
            return type(real)
        if name not in seen:
            seen[name] = watcher.read(index, real, lambda owner: getattr(owner, name, _MISSING))
        if seen[name] is _MISSING:
            raise AttributeError(f"{type(real).__name__} has no attribute {name}")
        return seen[name]

    def __setattr__(self, name: str, value: object = None) -> None:
        raise FormulaError(f"it changes its attribute {name}")

    __delattr__ = __setattr__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        watcher, index, real, _ = object.__getattribute__(self, "state")
        if not isinstance(real, Module):
            return self.__call__(*args, **kwargs)
        if watcher.read(index, real, modes.does_more_than_forward):
            raise FormulaError(f"its {type(real).__name__} has hooks")
        return self.forward(*args, **kwargs)

    def __bool__(self) -> bool:
        if hasattr(self.__class__, "__bool__"):
            return _forwarded("__bool__")(self)
        return not hasattr(self.__class__, "__len__") or len(self) > 0

    def __eq__(self, other: object) -> bool:
        if self.__class__.__eq__ is object.__eq__ and isinstance(other, CONSTANTS):
            return False
        raise FormulaError(f"it compares a {self.__class__.__name__}, which cannot be watched")

    __hash__ = object.__hash__
    __iter__, __len__ = _forwarded("__iter__"), _forwarded("__len__")
    __getitem__, __contains__ = _forwarded("__getitem__"), _forwarded("__contains__")
