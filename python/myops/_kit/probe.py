"""The last check of a trace: compares the graph with the function, on random points."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from myops._kit.declaration import Declaration
from myops._torch import aten
from myops._tracing.errors import FormulaError

_POINTS = 1000
_SLACK = 1e-3  # Loose enough for a formula that cancels, or that computes in float32.


def _slopes(result: Tensor, leaves: list[Tensor]) -> Sequence[Tensor]:
    if not result.requires_grad:
        return [torch.zeros_like(leaf) for leaf in leaves]
    return torch.autograd.grad(result.sum(), leaves, materialize_grads=True)


def probe(declaration: Declaration, text: str, shape: Sequence[int]) -> None:
    """`shape` is one that the function accepts."""
    with aten.plain_cpu_autograd():
        _probe(declaration, text, (_POINTS // math.prod(shape[1:]) + 1, *shape[1:]))


def _probe(declaration: Declaration, text: str, shape: tuple[int, ...]) -> None:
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
    actual = torch.ops.myops._apply(text, arguments, [0.0] * len(arguments))

    def compare(what: str, ours: Tensor, theirs: Tensor, strays: int) -> None:
        ours, theirs = ours.detach(), theirs.detach().double()
        typical = theirs.nan_to_num().abs().clamp(max=1).mean().item()
        floor = max(_SLACK * typical, 1e-6) if expected.dtype == torch.float64 else _SLACK
        # Where the function gives NaN, the operator may have found a limit.
        wrong = (~torch.isclose(ours, theirs, _SLACK, floor) & theirs.isfinite()).nonzero()
        if len(wrong) > strays:
            where = tuple(wrong[0])
            point = ", ".join(f"{x.expand(shape)[where].item():.6g}" for x in arguments)
            raise FormulaError(
                f"at ({point}) the function gives {what}{theirs[where]:.9g}, but the operator "
                f"built from it gives {ours[where]:.9g}.\n"
                "The function must depend on nothing but one element of each argument"
            )

    # In float32, a step can fall on the other side of a point.
    compare("", actual, expected, 0 if expected.dtype == torch.float64 else 2)
    leaves = [argument for argument in arguments if argument.requires_grad]
    try:
        wanted = _slopes(expected, leaves)
    except Exception:  # Eager may have no rule, or a backward may want a 0-dim parameter.
        return
    for ours, theirs in zip(_slopes(actual, leaves), wanted, strict=True):
        # A backward that sums over elements gives each of a parameter's the whole sum.
        if not (theirs.std() == 0 and torch.isclose(ours.sum(), theirs.flatten()[0], _SLACK)):
            compare("the gradient ", ours, theirs, _POINTS // 50)  # Eager's cancel in places.
