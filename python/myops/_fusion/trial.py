"""Runs a piece of a model beside its fused call, to see that it is the same and no worse."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from myops._compare import Outcome, find_difference
from myops._fusion.example import Example
from myops._fusion.fused_call import FusedCall, Recipe
from myops._fusion.recording import Piece
from myops._torch import aten, saved
from myops._tracing.errors import FormulaError


class Trial(NamedTuple):
    """One call on examples."""

    examples: list[Example]
    given: list[Any]
    results: Sequence[Tensor]
    kept: list[Tensor]  # For backward.

    def _is_large(self, value: Any) -> bool:
        return isinstance(value, Tensor) and value.numel() >= self.results[0].numel()

    def large(self) -> list[int]:
        return [i for i, value in enumerate(self.given) if self._is_large(value)]

    def keeps(self, value: Any) -> bool:
        return isinstance(value, Tensor) and _address(value) in map(_address, self.kept)

    def keeps_arguments(self, used: Iterable[int]) -> bool:
        """Whether its results could be computed again from what it keeps anyway."""
        large = [self.given[i] for i in set(self.large()).intersection(used)]
        return all(map(self.keeps, large)) and not any(map(self.keeps, self.results))

    def large_bytes(self) -> int:
        """Leaving out its results, which the next layer often keeps too."""
        sizes = {_address(t): t.untyped_storage().nbytes() for t in self.kept if self._is_large(t)}
        return sum(sizes.values())

    def bytes_beside_results(self) -> int:
        return self.large_bytes() - sum(t.nbytes for t in self.results if self.keeps(t))

    def outcome(self) -> Outcome:
        return Outcome(self.results, [x for x in self.given if getattr(x, "requires_grad", False)])


def formula_type(dtypes: Iterable[torch.dtype]) -> torch.dtype:
    """For tensors of these types. A formula of 16 bits also reads and writes float32."""
    floats = {dtype for dtype in dtypes if dtype.is_floating_point}
    for dtype in (torch.float64, torch.float16, torch.bfloat16, torch.float32):
        if dtype in floats:
            return dtype
    raise FormulaError("it has no floating-point input")


def _address(tensor: Tensor) -> int:
    return saved.address_of(tensor.untyped_storage())


def run_eagerly(piece: Piece) -> Trial:
    trial = Trial([], [], [], [])

    def draw(example: Example) -> Any:
        seed = torch.Generator("cpu").manual_seed(len(trial.given))
        trial.examples.append(example)
        trial.given.append(0.75 if example.role == "number" else example.draw(seed))
        return trial.given[-1]

    def pack(tensor: Tensor) -> Tensor:
        trial.kept.append(tensor.detach())
        return trial.kept[-1]

    with aten.plain_cpu_autograd(), torch.autograd.graph.saved_tensors_hooks(pack, lambda x: x):
        return trial._replace(results=piece(draw))


def _facts_of(tensor: Tensor) -> object:
    strides = [step for size, step in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]
    return tensor.shape, strides, tensor.dtype, tensor.requires_grad


def _nodes_that_save(result: Tensor) -> set[Any]:
    nodes = saved.nodes_behind([result], set())
    return {n for n in nodes if any(slot.data is not None for slot in saved.saved_by(n))}


def try_out(piece: Piece, recipe: Recipe, may_keep_more: bool) -> tuple[Recipe, bool]:
    """Raises FormulaError if the fused call would differ from the piece, or keep more.

    It returns the recipe with what the trial has shown, and whether the call saves any tensor.
    """
    eager = run_eagerly(piece)
    fused = run_eagerly(lambda draw: list(FusedCall(recipe)([*map(draw, eager.examples)]) or ()))
    # A formula has one node, which the first backward pass frees.
    heads = [_nodes_that_save(result) for result in eager.results if result.requires_grad]
    if fused.kept and any(a.isdisjoint(b) for a, b in itertools.combinations(heads, 2)):
        raise FormulaError("each of its results may have a backward pass of its own")
    slack = max(1e-3, 8 * torch.finfo(recipe.dtype).eps ** 0.5)  # Eager rounds each step.
    with aten.plain_cpu_autograd():
        if list(map(_facts_of, fused.results)) != list(
            map(_facts_of, eager.results)
        ) or find_difference(fused.outcome(), eager.outcome(), slack):
            raise FormulaError(
                "its formula gives other values, gradients, types or strides on a probe"
            )
    if fused.large_bytes() > eager.bytes_beside_results() and not may_keep_more:
        raise FormulaError("it would keep more for backward")
    pairs = enumerate(zip(fused.given, eager.given, strict=True))
    return dataclasses.replace(
        recipe,
        copied=[i for i, (ours, theirs) in pairs if fused.keeps(ours) and not eager.keeps(theirs)],
        large=fused.large(),
        keeps_arguments=fused.keeps_arguments(recipe.arguments),
    ), bool(fused.kept)
