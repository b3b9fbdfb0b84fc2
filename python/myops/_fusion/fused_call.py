"""A traced piece of a model, ready to run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from myops import _C
from myops._kit import build

_LIBRARY = "myops_converted"


class Slot(NamedTuple):
    """One of a fused call's values: something that it is given, or the result of a ParameterOp."""

    number: int


class ParameterOp(NamedTuple):
    """An ATen operator on parameters alone, which PyTorch runs ahead of the formula."""

    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    item: int | None = None  # Which of its results.

    def run(self, values: list[Any], device: torch.device) -> Any:
        def resolve(value: Any) -> Any:
            if type(value) is Slot:
                return values[value.number]
            return list(map(resolve, value)) if type(value) is list else value

        kwargs = {key: resolve(value) for key, value in self.kwargs.items()}
        if kwargs.get("device") is not None:  # It was traced on the CPU.
            kwargs["device"] = device
        result = self.op(*map(resolve, self.args), **kwargs)
        return result if self.item is None else result[self.item]


@dataclass
class Recipe:
    formula: _C.Formula
    dtype: torch.dtype
    is_wide: list[bool]  # For each result: whether it is float32 where `dtype` has 16 bits.
    slot_count: int
    given: list[int]  # The slot of each value that the fused call is called with.
    parameter_ops: dict[int, ParameterOp]
    arguments: list[int]  # The slots that the formula reads.
    # For a result whose gradient does not reach every argument: the arguments that it does reach.
    reaches: dict[int, list[int]]
    written: int | None  # The result that replaces the first argument's values.
    operations: int  # How many passes over memory eager PyTorch makes.
    # Small given tensors that eager would not keep for backward, so their owner may overwrite them.
    copied: Sequence[int] = ()

    @property
    def depends_on_sizes(self) -> bool:
        return any(call.op is not torch.detach for call in self.parameter_ops.values())


class FusedCall:
    def __init__(self, recipe: Recipe, compile: bool = False) -> None:
        self.recipe, self._text = recipe, recipe.formula.text
        formula = _compiled(recipe.formula) if compile else recipe.formula
        self._evaluate = _C.make_evaluator(formula, recipe.dtype, recipe.is_wide)

    def packable_inputs(self) -> tuple[int, int] | None:
        """The places of its two inputs among what it is given, if myops::packed could run it."""
        recipe = self.recipe
        inputs = recipe.arguments[: recipe.formula.inputs]
        is_plain = recipe.is_wide == [False] and recipe.written is None
        if not is_plain or len(inputs) != 2 or not set(inputs) <= set(recipe.given):
            return None
        return recipe.given.index(inputs[0]), recipe.given.index(inputs[1])

    def __call__(
        self, given: Sequence[Any], packed: tuple[Tensor, Sequence[Any]] | None = None
    ) -> Sequence[Tensor] | None:
        """None, with nothing changed, unless it is given plain tensors and numbers.

        `packed` is a tensor that holds both inputs, and the options of myops::packed.
        """
        recipe = self.recipe
        device, *others = {value.device for value in given if isinstance(value, Tensor)}
        if others:  # The trace would not have seen a copy from one to another.
            return None
        values: list[Any] = [None] * recipe.slot_count
        for slot, value in zip(recipe.given, given, strict=True):
            values[slot] = value
        if recipe.copied and torch.is_grad_enabled():
            for index in recipe.copied:
                values[recipe.given[index]] = given[index].clone()
        for slot, call in recipe.parameter_ops.items():
            values[slot] = call.run(values, device)
        arguments = [values[slot] for slot in recipe.arguments]
        numbers = [0.0 if isinstance(x, Tensor) else x for x in arguments[1:]] if packed else []
        if packed and packed[0].dtype == recipe.dtype and all(abs(n) < 1e38 for n in numbers):
            tensors = [packed[0], *(x if isinstance(x, Tensor) else None for x in arguments[2:])]
            return [torch.ops.myops.packed.default(self._text, tensors, numbers, *packed[1])]
        first = arguments[0]
        if recipe.written is not None and torch.is_grad_enabled():
            arguments[0] = first.clone()  # The backward needs the values that it has now.
        computed = self._evaluate(*arguments)
        if computed is None or (not recipe.reaches and recipe.written is None):
            return computed
        results = list(computed)
        for result, reached in recipe.reaches.items():
            if not any(getattr(arguments[i], "requires_grad", False) for i in reached):
                results[result] = results[result].detach()
        if recipe.written is not None:
            results[recipe.written] = first.copy_(results[recipe.written])
        return results


def _compiled(formula: _C.Formula) -> _C.Formula:
    """The same formula, under a name that compiled loops have been loaded for."""
    library = build.Library(_LIBRARY, formula.renamed(f"fused_{formula.version}"), cuda=False)
    if library.lineages and _C.Formula.named(library.qualified) is None:
        build.load(library.build())
    return _C.Formula.named(library.qualified) or formula
