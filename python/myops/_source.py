"""Writes an operator's Python function and module as source text.

The build runs this file to write the catalogue's, and `myops.define` uses it for users' operators.
So it imports neither torch nor myops.
"""

import json
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Parameter:
    name: str
    default: str = ""  # Python source, or empty if it has none.
    initial: str = ""  # The module's default, if it is another.
    follows: str = ""  # The parameter whose value it takes when it is None.
    attribute: str = ""  # The module's name for it, if that is another.

    @property
    def stored_as(self) -> str:
        return self.attribute or self.name

    def declared(self, prefix: str, default: str) -> str:
        kind = f"{prefix}Tensor | {prefix}float{' | None' if self.follows else ''}"
        return f"{self.name}: {kind}" + (f" = {default}" if default else "")


@dataclass(frozen=True)
class Interface:
    """The source reaches each global x as `prefix` + x, so that no argument can hide it."""

    name: str
    class_name: str
    inputs: list[str]
    parameters: list[Parameter] = field(default_factory=list)
    description: str = ""
    channel_dim: int = -1
    positional_inplace: bool = False
    takes_numbers: bool = False  # For inputs too.
    prefix: str = ""
    results: int = 1
    has_own_module: bool = False  # It is written by hand.

    def _declared_inputs(self, may_be_numbers: bool = False) -> list[str]:
        kind = f"{self.prefix}Tensor" + (f" | {self.prefix}float" if may_be_numbers else "")
        return [f"{name}: {kind}" for name in self.inputs]

    @property
    def returned(self) -> str:
        tensors = ", ".join([f"{self.prefix}Tensor"] * self.results)
        return tensors if self.results == 1 else f"{self.prefix}Tuple[{tensors}]"

    def function_declaration(self) -> str:
        p = self.prefix
        arguments = [
            *self._declared_inputs(self.takes_numbers),
            *(parameter.declared(p, parameter.default) for parameter in self.parameters),
            f"out: {p}Tensor | None = None",
        ]
        return f"def {self.name}({', '.join(arguments)}) -> {p}Tensor:\n    {self.description!r}\n"

    def module(
        self, function: str, op: str, base: str = "Activation", shared: str = "Activation"
    ) -> str:
        """The class derives from `base`, and calls the constructor of `shared`.

        `op` is what a layer is to call the operator: its qualified name, or its text.
        """
        p, first = self.prefix, self.inputs[0]
        inplace = [f"inplace: {p}bool = False"]
        options = [
            *(each.declared(p, each.initial or each.default) for each in self.parameters),
            *(inplace if self.positional_inplace else []),
            "*",
            f"learnable: {p}Learnable = False",
            f"channels: {p}int | None = None",
            f"dim: {p}int = {self.channel_dim}",
            *([] if self.positional_inplace else inplace),
            f"device: {p}Device = None",
            f"dtype: {p}torch.dtype | None = None",
        ]
        values = ", ".join(f"{each.stored_as!r}: {each.name}" for each in self.parameters)
        follows = {each.name: each.follows for each in self.parameters if each.follows}
        fitted = [
            (f"None if self.{each.stored_as} is None else " if each.follows else "")
            + f"self._fit(self.{each.stored_as}, {first})"
            for each in self.parameters
        ]
        stored = {each.name: f"self.{each.stored_as}" for each in self.parameters}
        values_or_leaders = [
            f"{stored[each.follows]} if {stored[each.name]} is None else {stored[each.name]}"
            if each.follows
            else stored[each.name]
            for each in self.parameters
        ]
        tensors = ", ".join(f"self._tensor_of({value}, x)" for value in ["0", *values_or_leaders])
        numbers = ", ".join(["0.0", *(f"self._number_of({value})" for value in values_or_leaders)])
        listed = "".join(f"        {option},\n" for option in options)
        arguments = ", ".join(self.inputs + fitted)
        stand_in = (
            "if not torch.jit.is_scripting():\n"
            "            if self._stands_in is not None and out is None:\n"
            f"                return self._stands_in({function}, {arguments})\n        "
        )
        return f"""\
class {self.class_name}({p}{base}):
    {self.description!r}

    def __init__(
        self,
{listed}    ) -> None:
        {p}{shared}.__init__(
            self, {function}, {{{values}}},
            learnable, channels, dim, inplace, device, dtype, {follows!r},
        )

    def forward(self, {", ".join(self._declared_inputs())}) -> {self.returned}:
        out = self._out({first})
        {"" if p else stand_in}return {function}({arguments}{", out" * (self.results == 1)})

    def _layer_call(self, x: {p}Tensor) -> {p}LayerCall:
        self._out(x)
        return {op!r}, [{tensors}], [{numbers}]
"""


def _from_facts(facts: dict[str, Any]) -> Interface:
    """Reads what the generator states of a formula."""

    def number(text: str) -> str:  # A builtin takes integers, which a float would promote.
        return text if not text or facts["builtin"] else repr(float(text))

    inputs, parameters = (
        facts["arguments"][: facts["inputs"]],
        facts["arguments"][facts["inputs"] :],
    )
    return Interface(
        facts["name"],
        facts["struct"].rpartition("::")[2],
        [argument["name"] for argument in inputs],
        [
            Parameter(each["name"], "None", follows=each["default"])
            if each["follows"]
            else Parameter(each["name"], number(each["default"]), number(each["initial"]))
            for each in parameters
        ],
        facts["description"],
        facts["channel_dim"],
        facts["positional_inplace"],
        takes_numbers=bool(facts["builtin"]),
        has_own_module=facts["own_module"],
    )


_FUNCTIONS = '''\
# Written by the build from csrc/activations.
"""The catalogue's operators. All of them work in TorchScript.

Each parameter is a number or a tensor. A tensor broadcasts and gets a gradient, and never widens
the result's type. Passing the first input as `out` is the in-place form, which is differentiable.
"""

# mypy: disable-error-code="empty-body"

from torch import Tensor

from myops._operator import operator

__all__ = {names!r}
'''

_MODULES = '''\
# Written by the build from csrc/activations.
"""The catalogue's modules, which myops.nn exports."""

import torch
from torch import Tensor

from myops import functional
from myops._module import Activation, Device, LayerCall, Learnable

__all__ = {names!r}
'''


def write_catalogue(facts: Path, folder: Path) -> None:
    catalogue = [_from_facts(formula) for formula in json.loads(facts.read_text("utf-8"))]
    written = [each for each in catalogue if not each.has_own_module]
    functions = [_FUNCTIONS.format(names=[each.name for each in catalogue])]
    modules = [_MODULES.format(names=[each.class_name for each in written])]
    functions += ["@operator\n" + each.function_declaration() for each in catalogue]
    modules += [each.module(f"functional.{each.name}", f"myops::{each.name}") for each in written]
    (folder / "functional.py").write_text("\n\n".join(functions), "utf-8")
    (folder / "_catalogue.py").write_text("\n\n".join(modules), "utf-8")


if __name__ == "__main__":
    write_catalogue(*map(Path, sys.argv[1:]))
