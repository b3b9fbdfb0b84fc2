"""Number parameters while Dynamo traces. A `Scalar` argument is baked into the graph."""

import sys
from typing import Any

import torch
from torch import Tensor

# A limit, and whether values below it, at it and above it are admitted.
Clause = tuple[float, bool, bool, bool]

_LARGEST = torch.finfo(torch.float32).max
_SMALLEST = torch.finfo(torch.float32).tiny


def as_graph_input(number: Any, domain: list[Clause], what: str) -> Any:
    """Turns a number that changes from call to call into a 0-dim tensor, if it passes its checks.

    One that might not stays a number, so the operator itself gives the error.
    """
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(number, (numpy.ndarray, numpy.generic)):
        return _from_numpy(torch.as_tensor(number), domain, what)
    if isinstance(number, bool) or not isinstance(number, (int, float)):
        return number
    # To torch 2.10's Dynamo, is_exporting() is always true.
    is_exporting = getattr(torch.compiler, "_is_exporting_flag", torch.compiler.is_exporting())
    if is_exporting or torch.fx.experimental.symbolic_shapes.has_static_value(number):
        return number
    if not -_LARGEST < number < _LARGEST:
        return number
    for limit, below, _, above in domain:
        # Rounding to float32 must not take it across the limit.
        margin = abs(limit) * 1e-6 + _SMALLEST
        if not ((above and number > limit + margin) or (below and number < limit - margin)):
            return number
    return torch.ones((), dtype=torch.float64, device="cpu") * number


def _from_numpy(tensor: Tensor, domain: list[Clause], what: str) -> Tensor:
    """Dynamo treats a NumPy scalar as a tensor, so the graph must check it."""
    if tensor.dim() > 0 or tensor.is_complex():
        raise TypeError(f"{what} must be a number or a tensor, but got an array")
    is_valid = tensor.isfinite()
    for limit, below, at, above in domain:
        is_valid = is_valid & (
            ((tensor < limit) & below) | ((tensor == limit) & at) | ((tensor > limit) & above)
        )
    torch._assert_async(is_valid, f"{what} is not finite, or is outside its domain")
    return tensor
