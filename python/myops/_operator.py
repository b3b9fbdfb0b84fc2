"""Makes the Python function of a pointwise operator from its signature."""

import inspect
import linecache
import numbers
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._ops import OpOverload

from myops import _C, _integration, _vmap

Function = TypeVar("Function", bound=Callable[..., Tensor])

FRESH, IN_PLACE, OUT = range(3)  # As Writes in csrc/runtime/writes.h.
_OVERLOADS = {
    "numbers": ("default", "default", "out"),
    "tensors": ("Tensor", "Tensor", "Tensor_out"),
    "mixed": ("mixed", "mixed", "mixed_out"),
}
_NUMBERS = (numbers.Number, torch.SymInt, torch.SymFloat)

# TorchScript compiles only source text, so each function is written out. Names that begin with
# _myops are refused as argument names, so none can hide these globals.
_SOURCE = """\
def {name}({declared}, out: _myops_Optional = None) -> _myops_Tensor:
    if not _myops_is_scripting():
        if out is None and not _myops_is_dynamo_compiling():
            _myops_result = _myops_quick({names})
            if _myops_result is not None:
                return _myops_result
        return _myops_call(({names},), out)
    if out is None:
        return _myops_op({mixed})
    if out is {first}:
        return _myops_op_({mixed})
    return _myops_op({mixed}, out=out)
"""


def _tensor(parameter: Tensor | int | float | None) -> Tensor | None:
    if parameter is None:  # TorchScript must rule this out first.
        return None
    return parameter if isinstance(parameter, Tensor) else None


def _number(parameter: Tensor | int | float) -> int | float:
    return 0 if isinstance(parameter, Tensor) else parameter


def _optional_number(parameter: Tensor | int | float | None) -> float | None:
    if parameter is None:
        return None
    return float(_number(parameter))  # A saved optional union of numbers does not load again.


def _plain(argument: Any) -> Any:
    """torch.ops takes Python's own numbers, but not NumPy's."""
    if isinstance(argument, (int, float)) or not isinstance(argument, numbers.Real):
        return argument
    return int(argument) if isinstance(argument, numbers.Integral) else float(argument)


def execute_in(module: types.ModuleType, source: str, helpers: dict[str, Any]) -> None:
    """Runs source text so that TorchScript can read it back. It sees a helper x as _myops_x."""
    vars(module).update({f"_myops_{name}": helper for name, helper in helpers.items()})
    path = f"<{module.__name__} {source.split('(')[0]}>"
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    exec(compile(source, path, "exec"), vars(module))


class Operator:
    """The overloads of one operator, and the choice among them."""

    def __init__(self, library: str, name: str, parameters: list[inspect.Parameter]) -> None:
        self.qualified = f"{library}::{name}"
        self.parameters = parameters
        self.packets = [getattr(getattr(torch.ops, library), name + end) for end in ("", "_", "")]
        schema = self.packets[FRESH].default._schema
        self.inputs = sum(str(argument.type) == "Tensor" for argument in schema.arguments)
        self.overloads: dict[str, list[OpOverload]] = {
            kind: [getattr(*pair) for pair in zip(self.packets, names, strict=True)]
            for kind, names in _OVERLOADS.items()
            if kind == "numbers" or len(parameters) > self.inputs
        }
        self.quick = [_C.make_caller(self.qualified, self.inputs, form) for form in range(3)]
        self.function = self._write_function(name)
        for forms in self.overloads.values():
            _vmap.register(forms[FRESH], self.inputs)
        _integration.add_overloads([op for ops in self.overloads.values() for op in ops])

    def call(self, arguments: tuple[Any, ...], out: Tensor | None) -> Tensor:
        form = FRESH if out is None else IN_PLACE if out is arguments[0] else OUT
        if not torch.compiler.is_dynamo_compiling():
            result = self.quick[form](*arguments, *([out] if form == OUT else []))
            if result is not None:
                return result
            for argument in (*arguments, out):
                # A proxy does not say whether it will be a number or a tensor.
                if isinstance(argument, torch.fx.Proxy):
                    proxy: Any = argument.__torch_function__(self.function, (), (*arguments, out))
                    return proxy
        kind, listed = self._choose(tuple(map(_plain, arguments)))
        return self.overloads[kind][form](*listed, **({"out": out} if form == OUT else {}))

    def _choose(self, arguments: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
        for position, argument in enumerate(arguments):
            if isinstance(argument, Tensor):
                continue
            parameter = self.parameters[position]
            is_input = position < self.inputs
            is_absent = argument is None and parameter.default is None
            if is_input or not (is_absent or isinstance(argument, _NUMBERS)):
                raise TypeError(
                    f"{self.qualified}: {parameter.name} must be a "
                    f"{'tensor' if is_input else 'number or a tensor'}, "
                    f"but got {type(argument).__name__}"
                )
        inputs, given = arguments[: self.inputs], arguments[self.inputs :]
        if not any(isinstance(p, Tensor) for p in given):
            return "numbers", arguments
        if all(p is None or isinstance(p, Tensor) for p in given):
            return "tensors", arguments
        tensors = [p if isinstance(p, Tensor) else None for p in given]
        values = [0 if isinstance(p, Tensor) else p for p in given]
        return "mixed", (*inputs, *tensors, *values)

    def _write_function(self, name: str) -> Any:
        names = [parameter.name for parameter in self.parameters]
        declared = [f"{input_name}: _myops_Tensor" for input_name in names[: self.inputs]]
        tensors, values = [], []
        for parameter in self.parameters[self.inputs :]:
            kind = "optional_" if parameter.default is None else ""
            default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
            declared.append(f"{parameter.name}: _myops_{kind}Parameter{default}")
            tensors.append(f"_myops_tensor({parameter.name})")
            values.append(f"_myops_{kind}number({parameter.name})")
        source = _SOURCE.format(
            name=name,
            declared=", ".join(declared),
            names=", ".join(names),
            first=names[0],
            mixed=", ".join(names[: self.inputs] + tensors + values),
        )
        helpers = {
            "Tensor": Tensor,
            "Optional": Tensor | None,
            "Parameter": Tensor | int | float,
            "optional_Parameter": Tensor | int | float | None,
            "is_scripting": torch.jit.is_scripting,
            "is_dynamo_compiling": torch.compiler.is_dynamo_compiling,
            "quick": self.quick[FRESH],
            "call": self.call,
            "op": self.packets[FRESH],
            "op_": self.packets[IN_PLACE],
            "tensor": _tensor,
            "number": _number,
            "optional_number": _optional_number,
        }
        # A module of its own lets pickle and Dynamo find the function by name.
        module = types.ModuleType(f"{__name__}_{self.qualified.replace('::', '__')}")
        sys.modules[module.__name__] = module
        execute_in(module, source, helpers)
        return getattr(module, name)


def operator(declaration: Function) -> Function:
    """Turns a signature and a docstring into a call of the myops operator of that name."""
    parameters = list(inspect.signature(declaration).parameters.values())[:-1]
    function: Function = Operator("myops", declaration.__name__, parameters).function
    function.__doc__ = declaration.__doc__
    function.__module__ = declaration.__module__
    return function
