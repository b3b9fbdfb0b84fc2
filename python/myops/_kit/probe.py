"""Compares a built operator with the function that it was traced from."""

from collections.abc import Callable

import torch
from torch import Tensor

from myops._kit.declaration import Declaration
from myops._kit.graph import FormulaError

_POINTS = 1000
_SLACK = 1e-3  # Loose enough for a formula that cancels, or that computes in float32.


@torch.inference_mode(False)
@torch.enable_grad()
def probe(declaration: Declaration, function: Callable[..., Tensor]) -> None:
    generator = torch.Generator("cpu").manual_seed(0)

    def random() -> Tensor:
        return torch.randn(_POINTS, generator=generator, dtype=torch.float64, device="cpu")

    inputs = [(random() * random().exp()).requires_grad_() for _ in declaration.inputs]
    parameters = [v + (abs(v) or 1) * random() / 10 for v in declaration.defaults.values()]
    leaves = inputs + [parameter.requires_grad_() for parameter in parameters]
    try:
        expected = declaration.call([leaf.clone() for leaf in leaves])
    except TypeError:  # torch wants a number in places, as for softplus's beta.
        leaves, parameters = inputs, [p.detach()[:1].expand_as(p) for p in parameters]
        expected = declaration.call([x.clone() for x in inputs] + [p[0].item() for p in parameters])
    actual = function(*inputs, *parameters)

    def compare(what: str, ours: Tensor, theirs: Tensor, strays: int, advice: str) -> None:
        ours, theirs = ours.detach(), theirs.detach().double().expand_as(ours)
        typical = theirs.nan_to_num().abs().clamp(max=1).mean().item()
        floor = max(_SLACK * typical, 1e-6) if expected.dtype == torch.float64 else _SLACK
        # Where the function gives NaN, the operator may have found a limit.
        wrong = (~torch.isclose(ours, theirs, _SLACK, floor) & ~theirs.isnan()).nonzero()
        if len(wrong) > strays:
            where = int(wrong[0])
            point = ", ".join(f"{argument[where].item():.6g}" for argument in inputs + parameters)
            raise FormulaError(
                f"at ({point}) the function gives {what}{theirs[where]:.9g}, but the operator "
                f"built from it gives {ours[where]:.9g}. {advice}"
            )

    compare(
        "",
        actual,
        expected,
        0,
        "The function must depend on nothing but its arguments, and must not change them in place",
    )
    try:
        wanted = _slopes(expected, leaves)
    except RuntimeError:  # An inplace=True can leave the function itself with no gradient.
        return
    for ours, theirs in zip(_slopes(actual, leaves), wanted, strict=True):
        compare(
            "the gradient ",
            ours,
            theirs,
            _POINTS // 100,  # Eager gradients cancel or overflow in places.
            "A formula cannot see torch.no_grad() or a custom backward. Use detach(), as in "
            "smooth + (step - smooth).detach()",
        )


def _slopes(result: Tensor, leaves: list[Tensor]) -> tuple[Tensor, ...]:
    if not result.requires_grad:
        return tuple(map(torch.zeros_like, leaves))
    return torch.autograd.grad(result.sum(), leaves, materialize_grads=True)
