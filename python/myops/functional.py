"""The pointwise operators. All of them work in TorchScript.

Each parameter is a number or a tensor. A tensor broadcasts and gets a gradient, and never widens
the result's type. Passing the first input as `out` is the in-place form, which is differentiable.
"""

# mypy: disable-error-code="empty-body"

from torch import Tensor

from myops._operator import operator


@operator
def gaussian(
    x: Tensor, mean: Tensor | float = 0.0, sigma: Tensor | float = 1.0, out: Tensor | None = None
) -> Tensor:
    """exp(-(x - mean)² / (2 sigma²)). A number `sigma` must be positive."""
