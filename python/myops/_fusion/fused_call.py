"""A traced piece of a model, ready to run."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from myops import _C
from myops._fusion import recompute
from myops._kit import build
from myops._torch import modes, saved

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
    numbers: Sequence[float] = ()  # They count as given, after the others.
    # Tensors that eager would not keep for backward, so their owner may overwrite them.
    copied: Sequence[int] = ()
    large: Sequence[int] = ()  # Those that have as many elements as a result.
    keeps_arguments: bool = False  # All the large ones, and no result.


class FusedCall:
    def __init__(self, recipe: Recipe, compile: bool = False, recomputes: bool = False) -> None:
        self.recipe, self._text = recipe, recipe.formula.text
        formula = _compiled(recipe.formula) if compile and not recipe.numbers else recipe.formula
        self._evaluate = _C.make_evaluator(formula, recipe.dtype, recipe.is_wide)
        self._offers = recomputes and recipe.keeps_arguments
        self._large = [i for i, given in enumerate(recipe.arguments) if given in recipe.large]

    def packable_inputs(self) -> tuple[int, int] | None:
        """The places of its two inputs among what it is given, if myops::packed could run it."""
        first, *others = self.recipe.arguments[: self.recipe.formula.inputs]
        is_plain = self.recipe.is_wide == [False] and not self.recipe.detached
        is_plain = is_plain and self.recipe.formula.is_pointwise
        return (first, others[0]) if is_plain and len(others) == 1 else None

    def __call__(
        self, given: Sequence[Any], packed: tuple[Tensor, Sequence[Any]] | None = None
    ) -> Sequence[Tensor] | None:
        """None unless it is given plain tensors and numbers.

        `packed` is a tensor that holds both inputs, and the options of myops::packed.
        """
        recipe = self.recipe
        values: list[Any] = [*given, *recipe.numbers]
        has_gradients = torch.is_grad_enabled()
        for index in recipe.detached:
            values[index] = given[index].detach()
        for index in recipe.copied if has_gradients else ():
            values[index] = _copy(values[index], index in recipe.large)
        arguments = [values[index] for index in recipe.arguments]
        function: recompute.Function = self._evaluate
        large = self._large
        numbers = [0.0 if isinstance(x, Tensor) else x for x in arguments[1:]] if packed else []
        if packed and packed[0].dtype == recipe.dtype and all(abs(n) < 1e38 for n in numbers):
            is_copied = not set(recipe.copied).isdisjoint(recipe.arguments[:2])
            arguments[:2] = [_copy(packed[0], True) if is_copied else packed[0]]
            function = functools.partial(self._packed, numbers, packed[1])
            large = [0, *(i - 1 for i in large if i > 1)]
        computed: Sequence[Tensor] | None = function(*arguments)
        if computed is not None and has_gradients and self._offers:
            recompute.offer(computed, function, arguments, large)
        if computed is None or not recipe.reaches:
            return computed
        results = list(computed)
        for result, reached in recipe.reaches.items():
            if not any(getattr(arguments[i], "requires_grad", False) for i in reached):
                results[result] = results[result].detach()
        return results

    def _packed(self, numbers: list[float], options: Sequence[Any], *values: Any) -> list[Tensor]:
        tensors = [x if isinstance(x, Tensor) else None for x in values]
        return [torch.ops.myops.packed.default(self._text, tensors, numbers, *options)]


def _copy(tensor: Tensor, is_large: bool) -> Tensor:
    if not (is_large and modes.is_plain(tensor)):
        return tensor.clone()
    recompute.withdraw(tensor)
    return saved.snapshot(tensor)


def _compiled(formula: _C.Formula) -> _C.Formula:
    """The same formula, under a name that compiled loops have been loaded for."""
    library = build.Library(_LIBRARY, formula.renamed(f"fused_{formula.version}"), cuda=False)
    if library.lineages and _C.Formula.named(library.qualified) is None:
        build.load(library.build())
    return _C.Formula.named(library.qualified) or formula
