"""The last check of a trace: compares the graph with the function, on random points."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from myops import _C
from myops._compare import Outcome, find_difference
from myops._kit.declaration import Declaration
from myops._torch import aten
from myops._tracing.errors import FormulaError

_POINTS = 1000
_SLACK = 1e-3  # Loose enough for a formula that cancels, or that computes in float32.


@aten.plain_cpu_autograd()
def probe(declaration: Declaration, formula: _C.Formula, accepted: Sequence[int]) -> None:
    """`accepted` is a shape that the function takes."""
    shape = (_POINTS // math.prod(accepted[1:]) + 1, *accepted[1:])
    generator = torch.Generator("cpu").manual_seed(0)

    def random() -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float64)

    inputs = [(random() * random().exp()).requires_grad_() for _ in declaration.inputs]
    spread = [v + (abs(v) or 1) * random() / 10 for v in declaration.defaults.values()]
    single = [values.flatten()[0].clone() for values in spread]
    # torch wants a 0-dim tensor in places, and a number in others, as for softplus's beta.
    choices: list[list[Any]] = [
        [values.requires_grad_() for values in spread],
        [value.detach() for value in single],
        [value.item() for value in single],
    ]
    for parameters in choices:
        try:
            given = [x.clone() if isinstance(x, Tensor) else x for x in inputs + parameters]
            expected = declaration.call(given).expand(shape)
            break
        except Exception:
            continue
    else:
        return  # It mixes the two kinds of place, so there is nothing to compare with.
    arguments = inputs + (spread if parameters is choices[0] else single)
    evaluate = _C.make_evaluator(formula, torch.float64, [False])
    leaves = [argument for argument in arguments if argument.requires_grad]
    ours, eager = Outcome(evaluate(*arguments) or (), leaves), Outcome([expected], leaves)
    if found := find_difference(ours, eager, _SLACK):
        point = ", ".join(f"{x.expand(shape)[found.place].item():.6g}" for x in arguments)
        what = "the gradient " if found.is_gradient else ""
        raise FormulaError(
            f"at ({point}) the function gives {what}{found.eager:.9g}, "
            f"but the operator built from it gives {found.ours:.9g}.\n"
            "The function must depend on nothing but one element of each argument"
        )
