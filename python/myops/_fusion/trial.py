"""Runs a piece of a model beside its fused call, to see that it is the same and no worse."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from myops._compare import Outcome, find_difference
from myops._fusion.example import Example
from myops._fusion.fused_call import FusedCall, Recipe
from myops._fusion.recording import Piece
from myops._torch import aten
from myops._tracing.errors import FormulaError


class Kept(NamedTuple):
    """What is kept for backward, counting only tensors of the results' size."""

    extra_bytes: int  # The fused call's, less eager's.
    result_bytes: int  # How much of eager's is its results, which the next layer often keeps too.
    only_by_fused: list[int]  # Which of the values that it is given.


def formula_type(dtypes: Iterable[torch.dtype]) -> torch.dtype:
    """For tensors of these types. A formula of 16 bits also reads and writes float32."""
    floats = {dtype for dtype in dtypes if dtype.is_floating_point}
    for dtype in (torch.float64, torch.float16, torch.bfloat16, torch.float32):
        if dtype in floats:
            return dtype
    raise FormulaError("it has no floating-point input")


def _keeping(run: Callable[[], Any]) -> tuple[Any, list[Tensor]]:
    kept: list[Tensor] = []

    def pack(tensor: Tensor) -> Tensor:
        kept.append(tensor.detach())
        return kept[-1]

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        return run(), kept


def _bytes_by_address(tensors: Sequence[Tensor], size: int) -> dict[int, int]:
    storages = [t.untyped_storage() for t in tensors if t.numel() >= size]
    return {storage.data_ptr(): storage.nbytes() for storage in storages}


def _facts_of(tensor: Tensor) -> object:
    strides = [step for size, step in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]
    return tensor.shape, strides, tensor.dtype, tensor.requires_grad


def try_out(piece: Piece, recipe: Recipe) -> tuple[Recipe, Kept]:
    """Raises FormulaError if the fused call would differ from the piece, or save no work.

    The recipe that it returns copies the small tensors that only the fused call keeps.
    """
    if recipe.operations <= len(recipe.is_wide):
        raise FormulaError("it is already one pass over memory")
    examples: list[Example] = []
    theirs: list[Any] = []

    def draw(place: int, example: Example) -> Any:
        seed = torch.Generator("cpu").manual_seed(place)
        return 0.75 if example.role == "number" else example.draw(seed)

    def draw_for_eager(example: Example) -> Any:
        theirs.append(draw(len(examples), example))
        examples.append(example)
        return theirs[-1]

    with aten.plain_cpu_autograd():
        expected, kept_by_eager = _keeping(lambda: piece(draw_for_eager))
        given = [draw(*pair) for pair in enumerate(examples)]
        results, kept_by_fused = _keeping(lambda: FusedCall(recipe)(given))
        leaves = [
            [x for x in each if getattr(x, "requires_grad", False)] for each in (given, theirs)
        ]
        slack = max(1e-3, 8 * torch.finfo(recipe.dtype).eps ** 0.5)  # Eager rounds each step.
        if (
            results is None
            or list(map(_facts_of, results)) != list(map(_facts_of, expected))
            or find_difference(Outcome(results, leaves[0]), Outcome(expected, leaves[1]), slack)
        ):
            raise FormulaError(
                "its formula gives other values, gradients, types or strides on a probe"
            )

    size = expected[0].numel()
    eager, ours = _bytes_by_address(kept_by_eager, size), _bytes_by_address(kept_by_fused, size)

    ours_small, eager_small = (_bytes_by_address(k, 0) for k in (kept_by_fused, kept_by_eager))
    only_by_fused = [
        i
        for i, value in enumerate(given)
        if isinstance(value, Tensor)
        and value.untyped_storage().data_ptr() in ours_small
        and theirs[i].untyped_storage().data_ptr() not in eager_small
    ]
    copied = [i for i in only_by_fused if given[i].numel() < size]
    return dataclasses.replace(recipe, copied=copied), Kept(
        extra_bytes=sum(ours.values()) - sum(eager.values()),
        result_bytes=sum(n for at, n in _bytes_by_address(expected, size).items() if at in eager),
        only_by_fused=[i for i in only_by_fused if i not in copied],
    )
