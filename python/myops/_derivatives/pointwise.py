"""The formula of a pointwise operator: one of myops's own, or PyTorch's as the tracer reads it."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from myops import _C
from myops._torch import aten
from myops._tracing import rules
from myops._tracing.errors import FormulaError
from myops._tracing.finish import finish
from myops._tracing.graph import Graph, formula_called_by, unnamed_signature
from myops._tracing.trace import trace

_GRAPH = Graph()
SUM = finish("sum(a, b)", [_GRAPH.argument(0) + _GRAPH.argument(1)])
PRODUCT = finish("product(a, b)", [_GRAPH.argument(0) * _GRAPH.argument(1)])

# Their numbers are passed at each call, so one that changes makes no new formula.
_ARITHMETIC = {"add", "sub", "rsub", "mul", "div"}
_UNTAGGED = {"log_sigmoid_forward", "log_sigmoid_backward", "complex", "polar", "rrelu_with_noise"}


def is_pointwise(op: Any, name: str) -> bool:
    functional = aten.functional_form(op) or op
    return torch.Tag.pointwise in functional.tags or name in rules.RULES or name in _UNTAGGED


def formula_of(
    op: Any, name: str, given: dict[str, Any], dtype: torch.dtype, type_of: Callable[[Any], Any]
) -> tuple[_C.Formula, list[Any]] | None:
    """Its formula and its arguments, if it has one whose result has this type.

    `type_of` gives None for an argument that does not stand for a tensor.
    """
    if op.namespace != "aten":
        found = formula_called_by(op, name, given)
        if found is None or not found[0].is_pointwise or len(found[0].results) > 1:
            return None
        return found[0], [x if type_of(x) else float(x) for x in found[1]]
    if not is_pointwise(op, name) or torch.Tag.nondeterministic_seeded in op.tags:
        return None

    kinds: list[tuple[str, torch.dtype | None, Any]] = []
    operands: list[Any] = []
    for key, value in given.items():
        is_number = name in _ARITHMETIC and key == "other" and type(value) in (int, float)
        if own := type_of(value):
            kinds.append((key, dtype if own.is_floating_point else own, None))
            operands.append(value)
        elif is_number and abs(value) < torch.finfo(dtype).max:
            kinds.append((key, dtype, None))
            operands.append(float(value))
        else:
            kinds.append((key, None, tuple(value) if isinstance(value, list) else value))
    formula = _traced(op, tuple(kinds), dtype)
    return None if formula is None else (formula, operands)


@functools.lru_cache(maxsize=256)
def _traced(
    op: Any, kinds: tuple[tuple[str, Any, Any], ...], dtype: torch.dtype
) -> _C.Formula | None:
    """Each kind is an argument's name, and its type if it is a tensor or else its value."""
    types = {key: own for key, own, _ in kinds if own is not None}
    constants = {key: value for key, own, value in kinds if own is None}
    if op.overloadpacket.__name__ in _ARITHMETIC and op.__name__.endswith(".Scalar"):
        op = op.overloadpacket.Tensor

    def call(samples: list[Tensor]) -> Tensor:
        result: Tensor = op(**dict(zip(types, samples, strict=True)), **constants)
        if not isinstance(result, Tensor) or result.dtype != dtype:
            raise TypeError
        return result

    try:
        with aten.without_outer_modes():
            results = trace(call, list(types.values()), [], (2, 3), dtype)
    except (FormulaError, RuntimeError, TypeError):
        return None
    return finish(unnamed_signature("step", len(types), len(types)), results)


def fused(op: Any, args: Any, kwargs: Any) -> Tensor:
    """One of PyTorch's operators of one tensor, computed as a formula."""
    x, given = args[0], aten.bind(op, args, kwargs)
    found = formula_of(op, op.overloadpacket.__name__, given, x.dtype, lambda v: v is x and x.dtype)
    results = found and _C.make_evaluator(found[0], x.dtype, [False])(x)
    result: Tensor = results[0] if results else op(*args, **kwargs)
    return result
