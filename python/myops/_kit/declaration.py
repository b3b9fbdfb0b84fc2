"""Checks the names and defaults of a user's function, and writes its formula header."""

import inspect
import keyword
import math
import numbers
import re
from collections.abc import Callable
from typing import Any

import torch

from myops._kit.graph import FormulaError
from myops._kit.trace import trace

MAX_ARGUMENTS = 16
_TAKEN_LIBRARIES = {"aten", "myops", "prim", "prims", *dir(type(torch.ops)), "loaded_libraries"}
_TAKEN_ARGUMENTS = {"out", "self", "learnable", "channels", "dim", "inplace", "device", "dtype"}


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
    check_name("the library's name", library, _TAKEN_LIBRARIES)


class Declaration:
    """Arguments without a default are inputs, and the others are parameters."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.name: str = getattr(function, "__name__", repr(function))
        check_name("the function's name", self.name, {"name"})
        if self.name.endswith("_"):
            raise FormulaError("a name that ends in _ is that of an in-place form. Choose another")
        self.given = list(inspect.signature(function).parameters.values())
        if len(self.given) > MAX_ARGUMENTS:
            raise FormulaError(f"a formula may have at most {MAX_ARGUMENTS} arguments")
        self.inputs = [p.name for p in self.given if p.default is p.empty]
        if not self.inputs or self.inputs != [p.name for p in self.given[: len(self.inputs)]]:
            raise FormulaError("its arguments must begin with its inputs, which have no default")
        self.defaults = {p.name: self._default_of(p) for p in self.given[len(self.inputs) :]}
        for parameter in self.given:
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise FormulaError(f"{parameter} is not supported. Name each argument")
            taken = _TAKEN_ARGUMENTS | {f"{name}_value" for name in self.defaults}
            check_name("an argument's name", parameter.name, taken)

    @staticmethod
    def _default_of(parameter: inspect.Parameter) -> float:
        default = parameter.default
        if not isinstance(default, numbers.Real) or not math.isfinite(default):
            raise FormulaError(
                f"the default of {parameter.name} must be a finite number, but got {default!r}"
            )
        return float(default)

    @property
    def signature(self) -> str:
        parameters = ", ".join(f"{name}={value!r}" for name, value in self.defaults.items())
        return f"{self.name}({'; '.join(filter(None, [', '.join(self.inputs), parameters]))})"

    def call(self, arguments: list[Any]) -> Any:
        pairs = list(zip(self.given, arguments, strict=True))
        keywords = {p.name: value for p, value in pairs if p.kind is p.KEYWORD_ONLY}
        return self.function(*(value for p, value in pairs if p.name not in keywords), **keywords)

    def header(self, zero_absorbs: bool) -> str:
        steps, result = trace(self.call, len(self.given))
        # Each order roughly triples the code of a kernel; the graph serves the orders left out.
        calls = sum(step.expression[0].isalpha() and step.expression[0] != "v" for step in steps)
        weight = len(steps) + 2 * calls
        fused_orders = 4 if weight <= 14 else 3 if weight <= 24 else 2 if weight <= 60 else 1
        # nvcc 13.0 crashes on ten `auto` arguments, so the types are named.
        types = ", ".join(f"class A{i}" for i in range(len(self.given)))
        arguments = ", ".join(f"[[maybe_unused]] A{i} a{i}" for i in range(len(self.given)))
        body = "".join(f"    const auto {step} = {step.expression};\n" for step in steps)
        return (
            "#pragma once\n\n#include <myops/formula/formula.h>\n\nstruct Formula {\n"
            f'  static constexpr auto signature = "{self.signature}";\n'
            f"  static constexpr bool zero_absorbs = {'true' if zero_absorbs else 'false'};\n"
            f"  static constexpr int fused_orders = {fused_orders};\n\n"
            f"  template <{types}>\n"
            f"  MYOPS_INLINE static auto apply({arguments}) {{\n"
            f"{body}    return {result};\n  }}\n}};\n"
        )
