"""The formula of a pointwise operator: one of myops's own, or PyTorch's as the tracer reads it."""

import functools
from typing import Any

import torch
from torch import Tensor

from myops import _C
from myops._tracing import rules
from myops._tracing.graph import to_text, values_in_signature
from myops._tracing.trace import trace

SUM = "myops formula 1\nsum(a, b)\nargument 0\nargument 1\nadd 0 1\nresults 2\n"

# Their numbers are passed at each call, so one that changes makes no new formula.
_ARITHMETIC = {"add", "sub", "rsub", "mul", "div"}


def formula_of(
    op: Any, name: str, given: dict[str, Any], dtype: torch.dtype
) -> tuple[str, list[Any]] | None:
    """Its text and its arguments, if it is pointwise and its result has this type."""
    tensors = [value for value in given.values() if isinstance(value, Tensor)]
    if op.namespace != "aten":
        tensors += given.get("tensors") or ()
    if any(
        t.is_complex() or (t.is_floating_point() and t.dim() > 0 and t.dtype != dtype)
        for t in tensors
    ):
        return None
    if op.namespace != "aten":
        return _own_formula(op, name, given)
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
    text = _traced(op, tuple(kinds), dtype)
    return None if text is None else (text, operands)


@functools.lru_cache(maxsize=1024)
def _traced(op: Any, kinds: tuple[tuple[str, Any, Any], ...], dtype: torch.dtype) -> str | None:
    """Each kind is an argument's name, and its type if it is a tensor or else its value."""
    types = {key: own for key, own, _ in kinds if own is not None}
    constants = {key: value for key, own, value in kinds if own is None}
    if op.overloadpacket.__name__ in _ARITHMETIC and op.__name__.endswith(".Scalar"):
        op = op.overloadpacket.Tensor

    def call(samples: list[Tensor]) -> Tensor:
        result: Tensor = op(**dict(zip(types, samples, strict=True)), **constants)
        if result.dtype != dtype:
            raise TypeError
        return result

    try:
        results = trace(call, list(types.values()), [], (2, 3), dtype)
    except Exception:  # Whatever the reason, forward mode takes it.
        return None
    signature = f"step({', '.join(f'a{position}' for position in range(len(types)))})"
    return _C.canonical_text(to_text(signature, False, results))


def _own_formula(op: Any, name: str, given: dict[str, Any]) -> tuple[str, list[Any]] | None:
    if op is torch.ops.myops._evaluate.default:
        key, operands = given["formula"], list(given["numbers"])
        if given["lineage"] or len(given["like"]) > 1:
            return None
        for position, tensor in zip(given["positions"], given["tensors"], strict=True):
            operands[position] = tensor
        return (key if "\n" in key else _C.text_of(key.partition("@")[0])), operands
    try:
        text = _C.text_of(f"{op.namespace}::{name}")
    except RuntimeError:
        return None
    values = values_in_signature(text, given)
    return text, [value if isinstance(value, Tensor) else float(value) for value in values]
