"""Checks that a function's steps do not depend on what it asks of a tensor, other than its type."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from myops import _C
from myops._compare import Outcome, find_difference
from myops._torch import aten
from myops._tracing.errors import Place, refusal
from myops._tracing.finish import finish
from myops._tracing.formula import Differ, Shape, merge_equal
from myops._tracing.graph import Node, unnamed_signature
from myops._tracing.sizes import SizeWatcher, refusal_of_size
from myops._tracing.trace import trace

_OF_SHAPE = {"shape", "size", "numel", "nelement", "__len__", "dim", "ndim", "ndimension"}
LONG = 2**16 + 3
_MOST_AXES = 6
_POINTS = 1000
_OTHER_DEVICE = torch.device("cuda")


class _Questions(TorchFunctionMode):
    """Notes what is asked, and gives the other answer to `reversed_question`."""

    def __init__(self, reversed_question: str = "") -> None:
        super().__init__()
        self.reversed_question, self.reads_shape, self.asked = reversed_question, False, set[str]()

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        def real(value: Any) -> Any:
            return "cpu" if value is _OTHER_DEVICE else value

        answer = function(*map(real, args), **{k: real(v) for k, v in (kwargs or {}).items()})
        is_property = getattr(function, "__name__", "") == "__get__"
        name = getattr(function.__self__ if is_property else function, "__name__", "")
        self.reads_shape |= name in _OF_SHAPE
        if name in ("is_cuda", "is_cpu", "is_contiguous", "device", "requires_grad"):
            self.asked.add(name)
        if name != self.reversed_question:
            return answer
        return _OTHER_DEVICE if name == "device" else not answer


def _far_shapes(shape: Shape) -> Iterator[Shape]:
    yield (1,) * len(shape)
    for axis in range(len(shape)):
        yield (*[1] * axis, LONG, *[1] * (len(shape) - axis - 1))
    for rank in range(1, _MOST_AXES + 1):
        yield (2,) * rank


def check_independence(
    call: Callable[[list[Tensor]], object],
    inputs: int,
    parameters: Sequence[float],
    shape: Shape,
    is_pointwise: bool,
) -> None:
    """`shape` is one that the function accepts. One on which it fails proves nothing."""

    def run(on: Shape, mode: TorchFunctionMode) -> list[Node]:
        def watched(arguments: list[Tensor]) -> object:
            with mode:
                return call(arguments)

        types = [torch.float64] * inputs
        return trace(watched, types, parameters, on, torch.float64, knows_rank=True)

    def difference(on: Shape, mode: TorchFunctionMode) -> tuple[list[Node], Place | None] | None:
        try:
            other = run(on, mode)
        except Exception:  # It is the user's code that fails.
            return None
        try:
            merge_equal([usual, other])
        except Differ as differ:
            return other, differ.place
        return None

    def values_of(results: list[Node]) -> Outcome:
        count, random = inputs + len(parameters), torch.Generator("cpu").manual_seed(0)
        formula = finish(unnamed_signature("probe", inputs, count), results)
        sizes = (_POINTS,) if is_pointwise else shape
        with aten.plain_cpu_autograd():
            points = 3 * torch.randn(inputs, *sizes, generator=random, dtype=torch.float64)
            evaluate = _C.make_evaluator(formula, torch.float64, [False] * len(results))
            return Outcome(evaluate(*points, *parameters) or (), [])

    usual = run(shape, questions := _Questions())
    if questions.reads_shape:
        run(shape, comparisons := SizeWatcher())
        trials: list[tuple[Shape, TorchFunctionMode]]
        trials = [(shape, SizeWatcher(i + 1)) for i in range(comparisons.count)]
        if is_pointwise:  # Otherwise its constants may change, and the probe tries such shapes.
            trials += [(far, _Questions()) for far in _far_shapes(shape)]
        for trial in trials:
            if found := difference(*trial):
                raise refusal_of_size(found[1])
    for name in sorted(questions.asked):
        # Code often spells one formula in two ways, as for training and for inference.
        found = difference(shape, _Questions(name))
        if found and (
            len(found[0]) != len(usual)
            or find_difference(values_of(found[0]), values_of(usual), 1e-9)
        ):
            raise refusal(f"its values depend on {name}", "Write one formula for both", found[1])
