"""Makes the Python function of a formula's operator from its signature."""

import inspect
import linecache
import numbers
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from myops import _C
from myops._module import plain_number
from myops._torch import dynamo, integration

Function = TypeVar("Function", bound=Callable[..., Tensor])

FUNCTIONAL, IN_PLACE, OUT = range(3)  # As Writes in csrc/runtime/writes.h.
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
    return {write}
"""


# A formula of several results has no form that writes.
_TUPLE_SOURCE = """\
def {name}({declared}) -> _myops_Tuple[{returned}]:
    if not _myops_is_scripting():
        return _myops_call(({names},), None)
    return _myops_op({mixed})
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


def _as_tensor(parameter: Tensor | int | float) -> Tensor:
    if isinstance(parameter, Tensor):
        return parameter
    return torch.tensor(float(parameter), dtype=torch.float64, device="cpu")


SCRIPT_HELPERS = {
    "Tensor": Tensor,
    "Tuple": tuple,
    "Optional": Tensor | None,
    "Parameter": Tensor | int | float,
    "optional_Parameter": Tensor | int | float | None,
    "is_scripting": torch.jit.is_scripting,
    "is_dynamo_compiling": torch.compiler.is_dynamo_compiling,
    "tensor": _tensor,
    "as_tensor": _as_tensor,
    "number": _number,
    "optional_number": _optional_number,
}


def new_module(name: str) -> types.ModuleType:
    """A module of its own lets pickle and Dynamo find generated code by name."""
    module = sys.modules[name] = types.ModuleType(name)
    return module


def execute_in(module: types.ModuleType, source: str, helpers: dict[str, Any]) -> None:
    """Runs source text so that TorchScript can read it back. It sees a helper x as _myops_x."""
    vars(module).update({f"_myops_{name}": helper for name, helper in helpers.items()})
    path = f"<{module.__name__} {source.split('(')[0]}>"
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    exec(compile(source, path, "exec"), vars(module))


class Operator:
    """The overloads of one operator, and the Python function that calls them."""

    def __init__(self, library: str, name: str, parameters: list[inspect.Parameter]) -> None:
        self.qualified = f"{library}::{name}"
        self.parameters = parameters
        formula = _C.formula_of(self.qualified)
        _, self.inputs, declared = _C.read_signature(formula.signature)
        self.results = len(formula.results)
        self.names = [parameter.name for parameter in parameters]
        self.defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self.follows = {name: leader for name, leader in declared if leader in self.names}
        self.overloads = integration.overloads_of(self.qualified)
        self.domains: list[list[dynamo.Clause]] = [[] for _ in parameters]
        for position, limit, below, at, above in formula.domain:
            self.domains[position].append((limit, below, at, above))
        self.quick = [_C.make_caller(self.qualified, self.inputs, form) for form in range(3)]
        self.function = self._write_function(library, name)
        self.function._myops_operator = self

    def call(self, arguments: tuple[Any, ...], out: Tensor | None) -> Tensor:
        form = FUNCTIONAL if out is None else IN_PLACE if out is arguments[0] else OUT
        if torch.compiler.is_dynamo_compiling():
            arguments = self._for_dynamo(arguments)
        else:
            result = self.quick[form](*arguments, *([out] if form == OUT else []))
            if result is not None:
                return result
            for argument in (*arguments, out):
                # A proxy does not say whether it will be a number or a tensor.
                if isinstance(argument, torch.fx.Proxy):
                    proxy: Any = argument.__torch_function__(
                        self.function, (), (*arguments, *[out] * (self.results == 1))
                    )
                    return proxy
        arguments = tuple(map(plain_number, arguments))
        inputs, given = arguments[: self.inputs], arguments[self.inputs :]
        if self.qualified == "myops::add" and any(isinstance(x, _NUMBERS) for x in inputs):
            return _add_number(inputs[0], inputs[1], given[0], out)
        self._check_kinds(arguments)
        has_tensors = any(isinstance(p, Tensor) for p in given)
        has_numbers = any(isinstance(p, _NUMBERS) for p in given)
        op = self.overloads[has_tensors, has_numbers][form]
        if op is None and form == OUT and out is not None:  # A wide formula lacks some overloads.
            return out.copy_(self.call(arguments, None))
        if op is None:
            return self.call(tuple(map(_as_tensor, arguments)), out)
        if has_tensors and has_numbers:
            values = [0 if isinstance(p, Tensor) else p for p in given]
            given = (*(p if isinstance(p, Tensor) else None for p in given), *values)
        return op(*inputs, *given, **({"out": out} if form == OUT else {}))

    def listed(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[list[Tensor | None], list[float]]:
        """A call's arguments as the layers' operators take them: the tensors, and the numbers."""
        if len(args) > len(self.names) or any(key not in self.names[len(args) :] for key in kwargs):
            raise TypeError(
                f"{self.qualified} takes {', '.join(self.names)} here, but got {len(args)} "
                f"arguments and the keywords {list(kwargs)}"
            )
        values = {**self.defaults, **dict(zip(self.names, args, strict=False)), **kwargs}
        for name in self.names:
            if name not in values:
                raise TypeError(f"{self.qualified}: {name} is missing")
            if values[name] is None and name in self.follows:
                values[name] = values[self.follows[name]]
        arguments = tuple(values[name] for name in self.names)
        if torch.compiler.is_dynamo_compiling():
            arguments = self._for_dynamo(arguments)
        if not any(isinstance(argument, torch.fx.Proxy) for argument in arguments):
            self._check_kinds(arguments)
        return (
            [None if isinstance(x, _NUMBERS) else x for x in arguments],
            [float(x) if isinstance(x, _NUMBERS) else 0.0 for x in arguments],  # type: ignore[arg-type]
        )

    def _for_dynamo(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        inputs = arguments[: self.inputs]
        if not all(isinstance(x, Tensor) and x.is_floating_point() for x in inputs):
            return arguments
        return inputs + tuple(
            dynamo.as_graph_input(
                arguments[i], self.domains[i], f"{self.qualified}: {self.names[i]}"
            )
            for i in range(self.inputs, len(arguments))
        )

    def _check_kinds(self, arguments: tuple[Any, ...]) -> None:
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

    def _write_function(self, library: str, name: str) -> Any:
        names = self.names
        declared = [f"{input_name}: _myops_Tensor" for input_name in names[: self.inputs]]
        tensors, values = [], []
        for parameter in self.parameters[self.inputs :]:
            kind = "optional_" if parameter.default is None else ""
            default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
            declared.append(f"{parameter.name}: _myops_{kind}Parameter{default}")
            tensors.append(f"_myops_tensor({parameter.name})")
            values.append(f"_myops_{kind}number({parameter.name})")
        if self.overloads[True, True][OUT if self.results == 1 else FUNCTIONAL] is None:
            tensors, values = [f"_myops_as_tensor({name})" for name in names[self.inputs :]], []
        mixed = ", ".join(names[: self.inputs] + tensors + values)
        has_out = self.overloads[True, False][OUT] is not None
        source = (_SOURCE if self.results == 1 else _TUPLE_SOURCE).format(
            returned=", ".join(["_myops_Tensor"] * self.results),
            name=name,
            declared=", ".join(declared),
            names=", ".join(names),
            first=names[0],
            mixed=mixed,
            write=f"_myops_op({mixed}, out=out)" if has_out else f"out.copy_(_myops_op({mixed}))",
        )
        namespace = getattr(torch.ops, library)
        helpers = {
            "quick": self.quick[FUNCTIONAL],
            "call": self.call,
            "op": getattr(namespace, name),
            "op_": getattr(namespace, f"{name}_", None),
        }
        module = new_module(f"{__name__}_{library}__{name}")
        execute_in(module, source, SCRIPT_HELPERS | helpers)
        return getattr(module, name)


def _add_number(a: Any, b: Any, alpha: Any, out: Any) -> Tensor:
    """`add` with a number for an operand, which promotes as only torch.add's own numbers do."""
    if not isinstance(alpha, Tensor):
        return a.add_(b, alpha=alpha) if out is a else torch.add(a, b, alpha=alpha, out=out)
    from myops.functional import add

    dtype = torch.result_type(a, b)
    # A 0-dim tensor does not widen one with axes, so there the number can keep its precision.
    if dtype.is_floating_point and any(
        isinstance(x, Tensor) and x.dim() > 0 and x.dtype == dtype for x in (a, b)
    ):
        dtype = torch.float64
    a, b = (
        x if isinstance(x, Tensor) else torch.tensor(x, dtype=dtype, device="cpu") for x in (a, b)
    )
    return add(a, b, alpha, out)


def operator(declaration: Function) -> Function:
    """Turns a signature and a docstring into a call of the myops operator of that name."""
    parameters = list(inspect.signature(declaration).parameters.values())[:-1]
    function: Function = Operator("myops", declaration.__name__, parameters).function
    function.__doc__ = declaration.__doc__
    function.__module__ = declaration.__module__
    return function
