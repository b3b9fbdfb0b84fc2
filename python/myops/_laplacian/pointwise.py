"""The formula of a pointwise operator: one of myops's own, or PyTorch's as the tracer reads it."""

import functools
from typing import Any

import torch
from torch import Tensor

from myops import _C
from myops._tracing import rules
from myops._tracing.errors import FormulaError
from myops._tracing.finish import finish
from myops._tracing.graph import Graph, formula_called_by, unnamed_signature
from myops._tracing.trace import trace

_GRAPH = Graph()
SUM = finish("sum(a, b)", [_GRAPH.argument(0) + _GRAPH.argument(1)])

# Their numbers are passed at each call, so one that changes makes no new formula.
_ARITHMETIC = {"add", "sub", "rsub", "mul", "div"}


def formula_of(
    op: Any, name: str, given: dict[str, Any], dtype: torch.dtype
) -> tuple[_C.Formula, list[Any]] | None:
    """Its formula and its arguments, if it is pointwise and its result has this type."""
    tensors = [value for value in given.values() if isinstance(value, Tensor)]
    if op.namespace != "aten":
        tensors += given.get("tensors") or ()
    if any(
        t.is_complex() or (t.is_floating_point() and t.dim() > 0 and t.dtype != dtype)
        for t in tensors
    ):
        return None
    if op.namespace != "aten":
        found = formula_called_by(op, name, given)
        if found is None or not found[0].is_pointwise or len(found[0].results) > 1:
            return None
        return (found[0], [x if isinstance(x, Tensor) else float(x) for x in found[1]])
    if torch.Tag.pointwise not in op.tags and name not in rules.RULES:
        return None

    kinds: list[tuple[str, torch.dtype | None, Any]] = []
    operands: list[Tensor | float] = []
    for key, value in given.items():
        is_number = name in _ARITHMETIC and key == "other" and type(value) in (int, float)
        if isinstance(value, Tensor):
            kinds.append((key, dtype if value.is_floating_point() else value.dtype, None))
            operands.append(value)
        elif is_number and abs(value) < torch.finfo(dtype).max:
            kinds.append((key, dtype, None))
            operands.append(float(value))
        else:
            kinds.append((key, None, tuple(value) if isinstance(value, list) else value))
    formula = _traced(op, tuple(kinds), dtype)
    return None if formula is None else (formula, operands)


@functools.lru_cache(maxsize=1024)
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
        results = trace(call, list(types.values()), [], (2, 3), dtype)
    except (FormulaError, RuntimeError, TypeError):  # Forward mode takes it.
        return None
    return finish(unnamed_signature("step", len(types), len(types)), results)
