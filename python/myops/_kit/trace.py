"""Runs a user's function once on stand-ins for tensors, and refuses what is not a formula."""

import inspect
import numbers
import random
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from myops._kit.graph import FormulaError, Graph, Step
from myops._kit.operations import Operations

_REDUCTIONS = {
    *("sum", "mean", "prod", "var", "std", "norm", "amax", "amin", "argmax", "argmin", "median"),
    *("any", "all", "softmax", "log_softmax", "logsumexp", "cumsum", "layer_norm", "matmul"),
}


def _refuse_unknown(name: str) -> NoReturn:
    if name in _REDUCTIONS:
        raise FormulaError(
            f"{name} is a reduction, and a formula sees one element at a time. "
            "Compute it outside, and pass the result as an argument"
        )
    if any(word in name for word in ("rand", "dropout", "bernoulli", "normal_", "uniform_")):
        raise FormulaError(f"{name} is random. Draw the numbers outside, and pass them as an input")
    if name in ("to", "dtype", "type"):
        raise FormulaError(f"{name} is not supported in a formula. Write a.float() or a.type_as(x)")
    if name.endswith("_") and name[:-1] in vars(Operations):
        raise FormulaError(f"{name} writes in place. Use {name[:-1]}")
    known = ", ".join(sorted(n for n in vars(Operations) if not n.startswith(("_", "special"))))
    raise FormulaError(f"{name} is not supported in a formula. Write it in terms of: {known}")


def _refusal(message: str) -> Callable[..., NoReturn]:
    def refuse(*_: object) -> NoReturn:
        raise FormulaError(message)

    return refuse


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    return lambda *operands: _apply(name, operands[::-1] if reflected else operands, {})


class Traced:
    """Stands in for a tensor."""

    def __init__(self, operations: Operations, step: Step) -> None:
        self._operations, self._step = operations, step

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return _apply(function.__name__, args, kwargs or {})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name == "where":
            return lambda condition, other: _apply(name, (condition, self, other), {})
        if name not in vars(Operations):
            _refuse_unknown(name)
        return lambda *args, **kwargs: _apply(name, (self, *args), kwargs)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", reflected=True)
    __neg__, __pos__, __abs__ = _operator("neg"), _operator("clone"), _operator("abs")
    __lt__, __le__, __eq__ = _operator("lt"), _operator("le"), _operator("eq")
    __gt__, __ge__, __ne__ = _operator("gt"), _operator("ge"), _operator("ne")
    __and__ = __rand__ = _operator("logical_and")
    __or__ = __ror__ = _operator("logical_or")
    __invert__ = _operator("logical_not")
    __hash__ = object.__hash__
    __array_ufunc__ = None  # So that a NumPy scalar on the left defers to us.

    __matmul__ = __rmatmul__ = _operator("matmul")
    __mod__ = __rmod__ = _refusal("% is not supported. Write a - b * torch.floor(a / b)")
    __floordiv__ = __rfloordiv__ = _refusal("// is not supported. Write torch.floor(a / b)")
    __xor__ = __rxor__ = _refusal("^ is not supported. For a power, write **")
    __bool__ = _refusal(
        "a Python if, and, or, min or max cannot depend on a value. "
        "Write torch.where(condition, a, b), &, |, torch.minimum or torch.maximum"
    )
    __float__ = __int__ = __index__ = _refusal(
        "an argument cannot become a Python number, as the math module needs. "
        "Write torch.exp(a) for math.exp(a), and so on"
    )
    __getitem__ = __setitem__ = __iter__ = __len__ = _refusal(
        "indexing is not supported, since a formula sees one element at a time. "
        "Use torch.where in place of a mask, and pass each part of a tensor as its own input"
    )


def _unwrap(argument: object) -> object:
    if isinstance(argument, Traced):
        return argument._step
    if isinstance(argument, torch.Tensor):
        raise FormulaError(
            "a formula cannot use a captured tensor. Write a number, or pass it as an argument"
        )
    return float(argument) if isinstance(argument, numbers.Real) else argument


def _apply(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Traced:
    name = name.removeprefix("__").removesuffix("__") if name.startswith("__") else name
    if name.startswith("_") or name not in vars(Operations):
        _refuse_unknown(name)
    operations = next(a._operations for a in (*args, *kwargs.values()) if isinstance(a, Traced))
    method = getattr(operations, name)
    signature = inspect.signature(method)
    try:
        bound = signature.bind(*map(_unwrap, args), **{k: _unwrap(v) for k, v in kwargs.items()})
    except TypeError as error:
        names = ", ".join(signature.parameters)
        raise FormulaError(f"{name} {error}. In a formula, it takes ({names})") from None
    for key, value in bound.arguments.items():
        optional = value is None and signature.parameters[key].default is None
        if not (
            isinstance(value, (Step, float)) or optional or key in ("approximate", "reduction")
        ):
            raise FormulaError(f"{name} takes real numbers, but its {key} is {value!r}")
    return Traced(operations, method(*bound.args, **bound.kwargs))


def _random_state() -> object:
    numpy = sys.modules.get("numpy.random")
    own = numpy and (numpy.get_state()[1].tobytes(), numpy.get_state()[2])
    return random.getstate(), torch.get_rng_state().tolist(), own


def trace(call: Callable[[list[Any]], object], arguments: int) -> tuple[list[Step], Step]:
    """The steps of a formula whose arguments are named a0, a1 and so on, and its result."""
    graph = Graph()
    operations = Operations(graph)
    before = _random_state()
    result = call([Traced(operations, Step(f"a{i}", "")) for i in range(arguments)])
    if _random_state() != before:
        _refuse_unknown("drawing random numbers")
    if not isinstance(result, Traced):
        raise FormulaError(
            f"it must return one value that is computed from its arguments, but gave {result!r}"
        )
    last = operations.type_as(result._step)
    assert isinstance(last, Step)
    return graph.leading_to(last), last
