"""The last check of a trace: compares the graph with the function, on random points."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from myops import _C
from myops._compare import Outcome, find_difference
from myops._kit.declaration import Declaration
from myops._torch import aten
from myops._tracing.errors import FormulaError
from myops._tracing.independence import LONG
from myops._tracing.reductions import NORMS
from myops._tracing.rows import bits_of

_POINTS = 1000
_SLACK = 1e-3  # Loose enough for a formula that cancels, or that computes in float32.


class _NormsOfAnyWeight(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return NORMS.get(function, function)(*args, **(kwargs or {}))


@aten.plain_cpu_autograd()
def probe(declaration: Declaration, formula: _C.Formula, accepted: Sequence[int]) -> None:
    """`accepted` is a shape that the function takes."""
    count, rank = len(declaration.inputs), len(accepted)
    shape = (_POINTS // math.prod(accepted[1:]) + 2, *accepted[1:])
    _compare(declaration, formula, [shape] * count, with_gradients=True)
    # The traces had rows of middling length, and inputs of one shape.
    for dim in (rank - 1 - axis for axis in bits_of(formula.axes)):
        for length, others in ((1, 3), (3, 3), (LONG, 1)):
            far = tuple(length if i == dim else others for i in range(rank))
            _compare(declaration, formula, [far] * count)
        narrow = (*accepted[:dim], 1, *accepted[dim + 1 :])
        for position in range(count) if count > 1 else ():
            _compare(
                declaration, formula, [narrow if i == position else accepted for i in range(count)]
            )


def _compare(
    declaration: Declaration,
    formula: _C.Formula,
    shapes: Sequence[Sequence[int]],
    with_gradients: bool = False,
) -> None:
    """On inputs of these shapes. If the function fails on them, there is nothing to compare."""
    generator = torch.Generator("cpu").manual_seed(0)
    shape = aten.broadcast_shapes(map(torch.Size, shapes))

    def random(sizes: Sequence[int]) -> Tensor:
        return torch.randn(sizes, generator=generator, dtype=torch.float64)

    inputs = [(random(own) * random(own).exp()).requires_grad_(with_gradients) for own in shapes]
    spread = []
    for position, value in enumerate(declaration.defaults.values(), len(inputs)):
        own = shape[max(len(shape) - formula.last_axes.get(position, len(shape)), 0) :]
        spread.append(value + (abs(value) or 1) * random(own) / 10)
    single = [values.flatten()[0].clone() for values in spread]
    # torch wants a 0-dim tensor in places, and a number in others, as for softplus's beta.
    choices: list[list[Any]] = [
        [values.requires_grad_(with_gradients) for values in spread],
        [value.detach() for value in single],
        [value.item() for value in single],
    ]
    for parameters in choices:
        try:
            given = [x.clone() if isinstance(x, Tensor) else x for x in inputs + parameters]
            with _NormsOfAnyWeight(), warnings.catch_warnings():
                warnings.simplefilter("ignore")  # As for the variance of one element.
                expected = [x.expand(shape) for x in aten.tensors_in(declaration.call(given))]
            break
        except Exception:
            continue
    else:
        return

    arguments = inputs + (spread if parameters is choices[0] else single)
    evaluate = _C.make_evaluator(formula, torch.float64, [False] * len(formula.results))
    leaves = [argument for argument in arguments if argument.requires_grad]
    ours, eager = Outcome(evaluate(*arguments) or (), leaves), Outcome(expected, leaves)
    if not (found := find_difference(ours, eager, _SLACK)):
        return
    what = "the gradient " if found.is_gradient else ""
    if formula.is_pointwise:
        point = ", ".join(f"{x.expand(shape)[found.place].item():.6g}" for x in arguments)
        where, advice = f"at ({point})", "one element of each argument"
    else:
        where = f"on inputs of shape {' and '.join(str(list(own)) for own in shapes)}"
        advice = "its arguments, and on their sizes only through arithmetic"
    raise FormulaError(
        f"{where} the function gives {what}{found.eager:.9g}, "
        f"but the operator built from it gives {found.ours:.9g}.\n"
        f"The function must depend on nothing but {advice}"
    )
