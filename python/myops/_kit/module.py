"""Makes the nn.Module of a user's operator."""

import sys
from collections.abc import Callable
from typing import Any

from torch import Tensor

from myops._kit.declaration import Declaration
from myops._module import Activation, Learnable, names_to_learn
from myops._operator import execute_in

_SOURCE = """\
class {name}(_myops_Base):
    def __init__(
        self, {defaults}*, learnable=False, channels=None, dim=-1, inplace=False,
        device=None, dtype=None,
    ):
        _myops_Base.__init__(
            self, _myops_function, {{{values}}}, _myops_stored(learnable), channels, dim, inplace,
            device, dtype,
        )

    def forward(self, {declared}) -> _myops_Tensor:
        out = self._out({first})
        return _myops_function({arguments}, out)
"""


def attribute_of(parameter: str) -> str:
    """A parameter such as `double` cannot take the name of one of Module's methods."""
    return parameter + "_" * (hasattr(Activation, parameter) or parameter == "training")


def _stored(learnable: Learnable) -> Learnable:
    if isinstance(learnable, bool):
        return learnable
    return [attribute_of(name) for name in names_to_learn(learnable, ())]


def make_module(declaration: Declaration, function: Callable[..., Tensor]) -> Any:
    name = "".join(word[:1].upper() + word[1:] for word in declaration.name.split("_")) + "Module"
    first, defaults = declaration.inputs[0], declaration.defaults
    fitted = [f"self._fit(self.{attribute_of(p)}, {first})" for p in defaults]
    source = _SOURCE.format(
        name=name,
        defaults="".join(f"{p}={value!r}, " for p, value in defaults.items()),
        values=", ".join(f"{attribute_of(p)!r}: {p}" for p in defaults),
        declared=", ".join(f"{x}: _myops_Tensor" for x in declaration.inputs),
        first=first,
        arguments=", ".join(declaration.inputs + fitted),
    )
    home = sys.modules[function.__module__]
    execute_in(home, source, {"Base": Activation, "function": function, "stored": _stored})
    return getattr(home, name)
