"""The nn.Module of a user's operator, and how it carries its formula through a pickle."""

import builtins
import copy
import hashlib
import importlib.abc
import linecache
import math
import sys
import weakref
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from myops import _C, _source
from myops._module import Activation, Device, LayerCall, Learnable, names_to_learn
from myops._operator import SCRIPT_HELPERS, execute_in, new_module
from myops._torch import modules
from myops._tracing.errors import FormulaError

# The function of a formula that has no name in this process. Its operator takes the text.
_CARRIED = """\
def carried({declared}, out: _myops_Optional = None) -> _myops_Tensor:
    _myops_result = _myops_apply(
        {text!r},
        [_myops_tensor({first} if out is None else {first}.clone()){tensors}],
        [0.0{numbers}],
    )
    return _myops_result if out is None else out.copy_(_myops_result)
"""

_CARRIED_TUPLE = """\
def carried({declared}) -> {returned}:
    _myops_results = _myops_apply({text!r}, [_myops_tensor({first}){tensors}], [0.0{numbers}])
    return {results}
"""

_NAMED: dict[tuple[str, str], type["DefinedActivation"]] = {}  # By name and signature.
_CARRYING: weakref.WeakValueDictionary[str, type["DefinedActivation"]] = (
    weakref.WeakValueDictionary()
)


def attribute_of(parameter: str) -> str:
    """A parameter such as `double` cannot take the name of one of Module's methods."""
    return parameter + "_" * (hasattr(Activation, parameter) or parameter == "training")


class DefinedActivation(Activation):
    _qualified: ClassVar[str]  # Only the generated classes have these two of their own.
    _carried_text: ClassVar[str | None]
    _results: ClassVar[int] = 1

    def __init__(
        self,
        function: Callable[..., Tensor],
        values: Mapping[str, Tensor | float],
        learnable: Learnable,
        *options: Any,
    ) -> None:
        if not isinstance(learnable, bool):
            learnable = [attribute_of(name) for name in names_to_learn(learnable, ())]
        # Its formula has no domain, so no call is needed to check the numbers.
        for name, value in values.items():
            if isinstance(value, float) and not math.isfinite(value) and learnable:
                raise ValueError(f"{self._qualified}: {name} must be finite, but got {value}")
        Activation.__init__(self, None, values, learnable, *options)
        if self.inplace and self._results > 1:
            raise ValueError(f"{self._name} has several results, and so no in-place form")

    def __reduce_ex__(self, protocol: Any) -> Any:
        if "_qualified" not in vars(type(self)):  # A user's subclass is pickled by name.
            return super().__reduce_ex__(protocol)
        text = self._carried_text or _C.formula_of(self._qualified).text
        return load_module, (self._qualified, text), self.__getstate__()

    # A copy keeps its class, and so goes on following the operator's name.
    def __copy__(self) -> "DefinedActivation":
        twin = type(self).__new__(type(self))
        twin.__setstate__(vars(self).copy())
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> "DefinedActivation":
        twin = memo[id(self)] = type(self).__new__(type(self))
        twin.__setstate__(copy.deepcopy(modules.state_to_copy(self), memo))
        return twin


def camel_case(name: str) -> str:
    return "".join(word[:1].upper() + word[1:] for word in name.split("_"))


def interface_of(signature: str, results: int = 1) -> _source.Interface:
    name, inputs, arguments = _C.read_signature(signature)
    parameters = [
        _source.Parameter(parameter, repr(float(default)), attribute=attribute_of(parameter))
        for parameter, default in arguments[inputs:]
    ]
    stored = [parameter.stored_as for parameter in parameters]
    if shared := [attribute for attribute in stored if stored.count(attribute) > 1]:
        raise FormulaError(f"two parameters would be stored as {shared[0]}. Rename one")
    names = [argument for argument, _ in arguments[:inputs]]
    return _source.Interface(
        name, camel_case(name) + "Module", names, parameters, prefix="_myops_", results=results
    )


def _write_class(
    qualified: str, formula: _C.Formula, function: Callable[..., Any], base: type, text: str | None
) -> type[DefinedActivation]:
    interface = interface_of(formula.signature, len(formula.results))
    helpers = {name: getattr(builtins, name) for name in ("bool", "int", "float")}
    helpers |= {
        "torch": torch,
        "Learnable": Learnable,
        "Device": Device,
        "Tuple": tuple,
        "function": function,
    }
    home = sys.modules[function.__module__]
    source = interface.module("_myops_function", text or qualified, "Base", "Shared")
    execute_in(
        home, source, helpers | {"LayerCall": LayerCall, "Base": base, "Shared": DefinedActivation}
    )
    made: type[DefinedActivation] = getattr(home, interface.class_name)
    made._qualified, made._carried_text = qualified, text
    made._results = interface.results
    return made


def make_module(qualified: str, function: Callable[..., Any]) -> Any:
    formula = _C.formula_of(qualified)
    made = _write_class(qualified, formula, function, DefinedActivation, None)
    _NAMED[qualified, formula.signature] = made
    return made


def _forget(home: str) -> None:
    sys.modules.pop(home, None)
    for path in [path for path in linecache.cache if path.startswith(f"<{home} ")]:
        del linecache.cache[path]


def _carrying_class(qualified: str, formula: _C.Formula, base: type) -> type[DefinedActivation]:
    """It lives, and keeps its formula, for as long as it has an instance."""
    text = formula.text
    digest = hashlib.sha256(repr((qualified, text, base)).encode()).hexdigest()[:16]
    if known := _CARRYING.get(digest):
        return known
    interface = interface_of(formula.signature, len(formula.results))
    inputs, parameters = interface.inputs, [parameter.name for parameter in interface.parameters]
    is_tuple = interface.results > 1
    source = (_CARRIED_TUPLE if is_tuple else _CARRIED).format(
        returned=interface.returned,
        results=", ".join(f"_myops_results[{r}]" for r in range(interface.results)),
        declared=", ".join(
            [f"{x}: _myops_Tensor" for x in inputs] + [f"{p}: _myops_Parameter" for p in parameters]
        ),
        text=text,
        first=inputs[0],
        tensors="".join(f", _myops_tensor({name})" for name in inputs[1:] + parameters),
        numbers=", 0.0" * len(inputs[1:]) + "".join(f", _myops_as_float({p})" for p in parameters),
    )
    home = new_module(f"myops._carried_{digest}")
    apply = torch.ops.myops._apply_several if is_tuple else torch.ops.myops._apply
    helpers = {"apply": apply, "as_float": _as_float}
    execute_in(home, source, SCRIPT_HELPERS | helpers)
    made = _CARRYING[digest] = _write_class(qualified, formula, home.carried, base, text)
    vars(home)["formula"] = formula
    delattr(home, made.__name__)
    weakref.finalize(made, _forget, home.__name__)
    return made


def _as_float(parameter: Tensor | int | float) -> float:
    return float(parameter) if isinstance(parameter, (int, float)) else 0.0


def load_module(qualified: str, text: str) -> DefinedActivation:
    """Pickles name this function, so it must keep its name and its place."""
    formula = _C.Formula(text)
    # It stays an instance of the operator's own Module, if this process has one.
    base: Any = _NAMED.get((qualified, formula.signature), DefinedActivation)
    carrying = _carrying_class(qualified, formula, base)
    return carrying.__new__(carrying)


class _MissingDefinition(importlib.abc.MetaPathFinder):
    """The first release's pickles name a module that exists only once its formula is defined."""

    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        if name.startswith("myops._operator_"):
            qualified = name.removeprefix("myops._operator_").replace("__", "::", 1)
            raise ModuleNotFoundError(
                f"this pickle names {qualified}, and does not carry its formula. Define it with "
                "myops.define, and then load the pickle",
                name=name,
            )


sys.meta_path.append(_MissingDefinition())
