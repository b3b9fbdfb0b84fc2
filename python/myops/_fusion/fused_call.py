"""A traced piece of a model, ready to run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from myops import _C
from myops._kit import build

_LIBRARY = "myops_converted"


@dataclass
class Recipe:
    formula: _C.Formula
    dtype: torch.dtype
    is_wide: list[bool]  # For each result: whether it is float32 where `dtype` has 16 bits.
    arguments: list[int]  # Of the values that it is given, those that the formula reads.
    detached: list[int]  # Tensors that no gradient reaches. Theirs is None, as in eager, not zeros.
    # For a result whose gradient does not reach every argument: the arguments that it does reach.
    reaches: dict[int, list[int]]
    operations: int  # How many passes over memory eager PyTorch makes.
    # Small tensors that eager would not keep for backward, so their owner may overwrite them.
    copied: Sequence[int] = ()


class FusedCall:
    def __init__(self, recipe: Recipe, compile: bool = False) -> None:
        self.recipe, self._text = recipe, recipe.formula.text
        formula = _compiled(recipe.formula) if compile else recipe.formula
        self._evaluate = _C.make_evaluator(formula, recipe.dtype, recipe.is_wide)

    def packable_inputs(self) -> tuple[int, int] | None:
        """The places of its two inputs among what it is given, if myops::packed could run it."""
        first, *others = self.recipe.arguments[: self.recipe.formula.inputs]
        is_plain = self.recipe.is_wide == [False] and not self.recipe.detached
        return (first, others[0]) if is_plain and len(others) == 1 else None

    def __call__(
        self, given: Sequence[Any], packed: tuple[Tensor, Sequence[Any]] | None = None
    ) -> Sequence[Tensor] | None:
        """None unless it is given plain tensors and numbers.

        `packed` is a tensor that holds both inputs, and the options of myops::packed.
        """
        recipe = self.recipe
        values = list(given)
        for index in recipe.detached:
            values[index] = given[index].detach()
        for index in recipe.copied if torch.is_grad_enabled() else ():
            values[index] = values[index].clone()
        arguments = [values[index] for index in recipe.arguments]
        numbers = [0.0 if isinstance(x, Tensor) else x for x in arguments[1:]] if packed else []
        if packed and packed[0].dtype == recipe.dtype and all(abs(n) < 1e38 for n in numbers):
            tensors = [packed[0], *(x if isinstance(x, Tensor) else None for x in arguments[2:])]
            return [torch.ops.myops.packed.default(self._text, tensors, numbers, *packed[1])]
        computed = self._evaluate(*arguments)
        if computed is None or not recipe.reaches:
            return computed
        results = list(computed)
        for result, reached in recipe.reaches.items():
            if not any(getattr(arguments[i], "requires_grad", False) for i in reached):
                results[result] = results[result].detach()
        return results


def _compiled(formula: _C.Formula) -> _C.Formula:
    """The same formula, under a name that compiled loops have been loaded for."""
    library = build.Library(_LIBRARY, formula.renamed(f"fused_{formula.version}"), cuda=False)
    if library.lineages and _C.Formula.named(library.qualified) is None:
        build.load(library.build())
    return _C.Formula.named(library.qualified) or formula
