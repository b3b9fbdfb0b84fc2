"""Reads a user's function as an operator's signature, and checks its names and defaults."""

import functools
import inspect
import keyword
import math
import numbers
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from myops._tracing.errors import FormulaError

MAX_ARGUMENTS = 64
_TAKEN_LIBRARIES = {
    *("aten", "myops", "prim", "prims", "higher_order", "loaded_libraries"),
    *dir(type(torch.ops)),
}
_TAKEN_ARGUMENTS = {"out", "self", "learnable", "channels", "dim", "inplace", "device", "dtype"}
_OPTIONS = {"dim", "dims", "axis", "axes", "p", "ord", "correction"}
_ONE_INPUT = [inspect.Parameter("x", inspect.Parameter.POSITIONAL_ONLY)]


def check_name(what: str, name: object, taken: set[str]) -> None:
    """Only a name that passes here reaches generated code."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
        raise FormulaError(
            f"{what} must be an identifier of at most 64 ASCII letters, digits and underscores "
            f"that begins with a letter, but got {name!r}"
        )
    if name in taken or keyword.iskeyword(name) or name in ("NoneType", "Ellipsis"):
        raise FormulaError(f"{what} cannot be {name!r}, which has another meaning. Choose another")


def check_library(library: object) -> None:
    if callable(library):
        raise FormulaError("""write the library's name first, as in @myops.define("mylib")""")
    check_name("the library's name", library, _TAKEN_LIBRARIES)


def _autograd_function(function: object) -> Any:
    """The class whose `apply` this is, if it is one."""
    owner = getattr(function, "__self__", None)
    return owner if isinstance(owner, type) and issubclass(owner, torch.autograd.Function) else None


def name_of(function: object) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    if owner := _autograd_function(function):
        return owner.__name__.lstrip("_").lower()
    return getattr(function, "__name__", type(function).__name__.lower())


def code_of(function: Any) -> object:
    """The code object that runs, or None for one of torch's built-ins."""
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(getattr(function, "forward", function), "__code__", None)


def _arguments_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    if owner := _autograd_function(function):
        takes_context = owner.setup_context is torch.autograd.Function.setup_context
        listed = list(inspect.signature(owner.forward).parameters.values())[takes_context:]
        return [argument.replace(kind=argument.POSITIONAL_ONLY) for argument in listed]
    try:
        target = function.forward if isinstance(function, torch.nn.Module) else function
        return list(inspect.signature(target).parameters.values())
    except ValueError:  # A built-in, such as torch.tanh.
        return _ONE_INPUT


def _is_finite(number: Any) -> bool:
    return abs(number) < math.inf and abs(number) <= 1e308  # A huge int would not convert.


def _as_number(argument: inspect.Parameter) -> float:
    default = argument.default
    if isinstance(default, Tensor) and default.numel() == 1 and not default.is_meta:
        default = default.item()
    if not isinstance(default, numbers.Real) or not _is_finite(default):
        raise FormulaError(
            f"the default of {argument.name} must be a finite number, but got "
            f"{' '.join(repr(default).split()):.60}. Give each number an argument of its own"
        )
    return float(default)


def _is_option(argument: inspect.Parameter) -> bool:
    """Whether a function may need its default itself, to branch on it or to name axes."""
    is_given = argument.default is not argument.empty
    return isinstance(argument.default, bool) or (is_given and argument.name in _OPTIONS)


class Declaration:
    """Arguments without a default are inputs, and those with a number are parameters.

    The others are *frozen*: the function always gets their defaults.
    """

    def __init__(self, function: Callable[..., Any], name: str, freeze_options: bool) -> None:
        if not callable(function):
            raise FormulaError("it must be a function")
        if name == "<lambda>":
            raise FormulaError(
                'a lambda has no name. Give it one, as in define("lib", name="bump")'
            )
        check_name("the function's name", name, {"name", "op_name"})
        if name.endswith("_"):
            raise FormulaError("a name that ends in _ is that of an in-place form. Choose another")
        self.function, self.name = function, name
        self._all = _arguments_of(function)
        for argument in self._all:
            if argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD):
                raise FormulaError(f"{argument} is not supported. Name each argument")

        def is_frozen(argument: inspect.Parameter) -> bool:
            if argument.name in _OPTIONS and not isinstance(
                argument.default, (numbers.Real, Tensor)
            ):
                return argument.default is not argument.empty
            if _is_option(argument):
                return freeze_options or argument.name in ("inplace", "dim")
            return isinstance(argument.default, (str, type(None), torch.dtype))

        self.given = [argument for argument in self._all if not is_frozen(argument)]
        self.has_options = any(map(_is_option, self.given))
        if len(self.given) > MAX_ARGUMENTS:
            raise FormulaError(f"a formula may have at most {MAX_ARGUMENTS} arguments")
        self.inputs = [p.name for p in self.given if p.default is p.empty]
        if not self.inputs or self.inputs != [p.name for p in self.given[: len(self.inputs)]]:
            raise FormulaError("its arguments must begin with its inputs, which have no default")
        self.defaults = {p.name: _as_number(p) for p in self.given[len(self.inputs) :]}
        taken = _TAKEN_ARGUMENTS | {f"{name}_value" for name in self.defaults}
        for argument in self.given:
            check_name("an argument's name", argument.name, taken)

    @property
    def signature(self) -> str:
        parameters = ", ".join(f"{name}={value!r}" for name, value in self.defaults.items())
        return f"{self.name}({'; '.join(filter(None, [', '.join(self.inputs), parameters]))})"

    def call(self, arguments: list[Any]) -> Any:
        values = {p.name: p.default for p in self._all}
        values |= {p.name: value for p, value in zip(self.given, arguments, strict=True)}
        keywords = {p.name: values.pop(p.name) for p in self._all if p.kind is p.KEYWORD_ONLY}
        return self.function(*values.values(), **keywords)
