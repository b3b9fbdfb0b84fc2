"""Checks that a function's steps do not depend on what it asks of a tensor, other than its type."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from myops._tracing.errors import FormulaError, refusal
from myops._tracing.formula import Differ, Shape, merge_equal
from myops._tracing.sizes import ComputesWithSize, SizeWatcher, refusal_of_size
from myops._tracing.trace import trace

_OF_SHAPE = {"shape", "size", "numel", "nelement", "__len__", "dim", "ndim", "ndimension"}
_LONG = 2**16 + 3
_MOST_AXES = 6


class _Questions(TorchFunctionMode):
    """Notes what is asked, and gives the other answer to `reversed_question`."""

    def __init__(self, reversed_question: str = "") -> None:
        super().__init__()
        self.reversed_question, self.reads_shape, self.asked = reversed_question, False, set[str]()

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        answer = function(*args, **(kwargs or {}))
        is_property = getattr(function, "__name__", "") == "__get__"
        name = getattr(function.__self__ if is_property else function, "__name__", "")
        self.reads_shape |= name in _OF_SHAPE
        if name in ("is_cuda", "is_cpu", "is_contiguous", "requires_grad"):
            self.asked.add(name)
        return not answer if name == self.reversed_question else answer


def _far_shapes(shape: Shape) -> Iterator[Shape]:
    yield (1,) * len(shape)
    for axis in range(len(shape)):
        yield (*[1] * axis, _LONG, *[1] * (len(shape) - axis - 1))
    for rank in range(1, _MOST_AXES + 1):
        yield (2,) * rank


def check_independence(
    call: Callable[[list[Tensor]], object], inputs: int, parameters: Sequence[float], shape: Shape
) -> None:
    """`shape` is one that the function accepts. One on which it fails proves nothing."""

    def run(on: Shape, mode: TorchFunctionMode) -> Any:
        def watched(arguments: list[Tensor]) -> object:
            with mode:
                return call(arguments)

        return trace(watched, [torch.float64] * inputs, parameters, on, torch.float64)[0]

    def compare(on: Shape, mode: TorchFunctionMode, refuse: Callable[..., FormulaError]) -> None:
        try:
            other = run(on, mode)
        except Exception:  # It is the user's code that fails.
            return
        try:
            merge_equal([usual, other])
        except Differ as differ:
            raise refuse(differ.place) from None

    usual = run(shape, questions := _Questions())
    if questions.reads_shape:
        with contextlib.suppress(ComputesWithSize):
            run(shape, SizeWatcher(real=(0, 1)))
        for far in _far_shapes(shape):
            compare(far, _Questions(), refusal_of_size)
    for name in sorted(questions.asked):
        reason = f"its steps depend on {name}"
        compare(
            shape,
            _Questions(name),
            lambda at, why=reason: refusal(why, "Write one formula for both cases", at),
        )
