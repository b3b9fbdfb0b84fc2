"""Compares what myops makes of some code with what that code gives: values, and then gradients."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

_STRAY_VALUES = 0.002  # Below float64, a step can fall on the other side of a point.
_STRAY_GRADIENTS = 0.02  # Eager's cancel in places.


class Outcome(NamedTuple):
    results: Sequence[Tensor]
    leaves: Sequence[Tensor]


class Difference(NamedTuple):
    is_gradient: bool
    place: tuple[int, ...]
    ours: float
    eager: float


def _gradients(outcome: Outcome) -> Sequence[Tensor | None]:
    results = [result for result in outcome.results if result.requires_grad]
    if not results or not outcome.leaves:
        return [None] * len(outcome.leaves)
    weights = [(torch.arange(r.numel()).cos() / 2 + 1).view(r.shape).to(r) for r in results]
    return torch.autograd.grad(results, outcome.leaves, weights, allow_unused=True)


def find_difference(ours: Outcome, eager: Outcome, tolerance: float) -> Difference | None:
    """Where eager is not finite, myops may have found a limit, and nothing is compared."""
    is_double = all(result.dtype == torch.float64 for result in eager.results)

    def compare(actual: Tensor, expected: Tensor, is_gradient: bool) -> Difference | None:
        actual, expected = actual.detach().double(), expected.detach().double()
        typical = expected.nan_to_num().abs().clamp(1e-3, 1).mean().item() if is_double else 1
        is_close = torch.isclose(actual, expected, tolerance, tolerance * typical)
        wrong = (~is_close & expected.isfinite()).nonzero()
        strays = _STRAY_GRADIENTS if is_gradient else 0 if is_double else _STRAY_VALUES
        if len(wrong) <= strays * actual.numel():
            return None
        index = tuple(wrong[0].tolist())
        return Difference(is_gradient, index, actual[index].item(), expected[index].item())

    for actual, expected in zip(ours.results, eager.results, strict=True):
        if found := compare(actual, expected, is_gradient=False):
            return found
    wanted = None
    with contextlib.suppress(Exception):  # Eager may have no rule, or the user's backward may fail.
        wanted = _gradients(eager)
    for got, want in zip(_gradients(ours), wanted, strict=True) if wanted else ():
        if got is None and want is None:
            continue
        first: Any = got if got is not None else want
        slopes = [torch.zeros_like(first) if each is None else each for each in (got, want)]
        # A backward that sums over elements gives each of a parameter's the whole sum.
        whole = slopes[1].flatten()[0]
        if (slopes[1] == whole).all() and torch.isclose(slopes[0].sum(), whole, tolerance):
            continue
        if found := compare(slopes[0], slopes[1], is_gradient=True):
            return found
    return None
