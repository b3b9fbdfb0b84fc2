"""Carries the rows through a tape's steps."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from myops._derivatives import rules
from myops._derivatives.carried import Carried, Operand
from myops._derivatives.chains import Chains
from myops._derivatives.errors import NeedsReverseMode
from myops._derivatives.request import Request
from myops._derivatives.tape import Constant, Found, Step, Tape, Value
from myops._kit.build import BuildError
from myops._torch import aten

_DEEPEST_DECOMPOSITION = 6


class Replay:
    def __init__(self, request: Request, chains: Chains, caller: str, depth: int = 0) -> None:
        self.request, self.chains, self.caller, self.depth = request, chains, caller, depth
        self.carried: dict[Value, Carried] = {}

    def run(
        self, tape: Tape, found: Found, seeds: Sequence[Carried], results: Sequence[Tensor]
    ) -> list[Carried]:
        steps, ends = found
        self.carried.update(zip(tape.seeds, seeds, strict=True))
        reads = [[x for x in aten.leaves_in(step.given) if isinstance(x, Value)] for step in steps]
        last_reader = {value: step for step, own in zip(steps, reads, strict=True) for value in own}
        self.chains.alive.append(self.carried.values())
        try:
            for step, own in zip(steps, reads, strict=True):
                self._apply(step, own)
                for value in own:
                    if last_reader[value] is step and value not in ends:
                        self.carried.pop(value, None)
        finally:
            self.chains.alive.pop()
        if any(end and end not in self.carried for end in ends):
            raise NeedsReverseMode("a result that has no derivatives")
        pairs = zip(results, ends, strict=True)
        return [
            self.carried[end] if end else Carried(self.rows_of(Constant(x))) for x, end in pairs
        ]

    def _apply(self, step: Step, read: Sequence[Value]) -> None:
        name = step.name.strip("_")
        if any(x.dtype.is_complex for x in step.values) or not all(x in self.carried for x in read):
            raise NeedsReverseMode(name, step.place)
        try:
            tried = (rule(self, step) for rule in rules.rules_for(step))
            found = next((each for each in tried if each is not None), None)
        except (BuildError, torch.OutOfMemoryError):
            raise
        except (NeedsReverseMode, RuntimeError, IndexError):  # As for a sparse or 0-dim operand.
            found = None
        if found is None:
            raise NeedsReverseMode(name, step.place)
        results = found if isinstance(found, (list, tuple)) else [found]
        for value, result in zip(step.values, results, strict=False):
            self.carried[value] = result if isinstance(result, Carried) else Carried(result)

    def rows_of(self, operand: Value | Constant) -> Tensor:
        """A constant has zeros for its derivatives."""
        if isinstance(operand, Value):
            return self.chains.rows_of(self.carried[operand])
        value = operand.tensor
        return torch.cat([value[None], value.new_zeros(len(self.request.rows) - 1, *value.shape)])

    def operand(self, value: Any, dtype: torch.dtype | None = None) -> Operand:
        """For a formula whose result has that type."""
        if isinstance(value, Value):
            is_cast = dtype not in (None, value.dtype)
            return Carried(self.rows_of(value).to(dtype)) if is_cast else self.carried[value]
        operand: Operand = value.tensor if isinstance(value, Constant) else value
        return operand

    def constants_in(self, value: Any) -> Any:
        return aten.map_leaves(lambda x: x.tensor if isinstance(x, Constant) else x, value)

    def through(self, function: Callable[..., Any], step: Step) -> list[Carried]:
        """The rows of a function that computes the step, and takes its arguments by position."""
        if self.depth >= _DEEPEST_DECOMPOSITION:
            raise NeedsReverseMode(step.name)
        values = list(dict.fromkeys(x for x in aten.leaves_in(step.given) if isinstance(x, Value)))
        # A function mode would call our operator again in place of its decomposition.
        with torch.enable_grad(), aten.without_outer_modes():
            seeds = {x: self.rows_of(x)[0].detach().requires_grad_().clone() for x in values}
            given = aten.map_leaves(
                lambda x: seeds[x] if isinstance(x, Value) else x, self.constants_in(step.given)
            )
            with Tape(list(seeds.values()), None, self.caller) as tape:
                results = aten.tensors_in(function(*given.values()))
        results = [result for result in results if result.is_floating_point()]
        inner = Replay(self.request, self.chains, self.caller, self.depth + 1)
        with contextlib.closing(tape):
            return inner.run(
                tape, tape.steps_to(results), [self.carried[x] for x in values], results
            )
