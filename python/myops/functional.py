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


@operator
def elu(x: Tensor, alpha: Tensor | float = 1.0, out: Tensor | None = None) -> Tensor:
    """x if x > 0, else alpha·expm1(x)."""


@operator
def celu(x: Tensor, alpha: Tensor | float = 1.0, out: Tensor | None = None) -> Tensor:
    """x if x > 0, else alpha·expm1(x / alpha). A number `alpha` must not be 0."""


@operator
def tanh(x: Tensor, out: Tensor | None = None) -> Tensor:
    """The hyperbolic tangent."""


@operator
def add(a: Tensor, b: Tensor, alpha: Tensor | float = 1, out: Tensor | None = None) -> Tensor:
    """a + alpha·b. Integer and complex tensors give what `torch.add` gives."""


@operator
def sine(x: Tensor, omega: Tensor | float = 30.0, out: Tensor | None = None) -> Tensor:
    """sin(omega·x), SIREN's activation."""


@operator
def gabor(
    u: Tensor,
    v: Tensor,
    omega: Tensor | float = 10.0,
    scale: Tensor | float = 10.0,
    out: Tensor | None = None,
) -> Tensor:
    """cos(omega·u)·exp(-(scale·v)²), WIRE's real-valued activation."""


@operator
def snake(
    x: Tensor, alpha: Tensor | float, beta: Tensor | float | None = None, out: Tensor | None = None
) -> Tensor:
    """x + sin²(alpha·x) / (beta + 1e-9). Without `beta`, `alpha` serves as both."""


@operator
def swiglu(gate: Tensor, up: Tensor, out: Tensor | None = None) -> Tensor:
    """silu(gate)·up."""


@operator
def geglu(gate: Tensor, up: Tensor, out: Tensor | None = None) -> Tensor:
    """gelu(gate)·up."""


@operator
def geglu_tanh(gate: Tensor, up: Tensor, out: Tensor | None = None) -> Tensor:
    """gelu(gate)·up, with the tanh approximation of gelu."""


@operator
def squared_relu(x: Tensor, out: Tensor | None = None) -> Tensor:
    """max(x, 0)²."""


@operator
def quick_gelu(x: Tensor, out: Tensor | None = None) -> Tensor:
    """x·sigmoid(1.702 x)."""


@operator
def xielu(
    x: Tensor,
    alpha_p: Tensor | float,
    alpha_n: Tensor | float,
    beta: Tensor | float = 0.5,
    eps: Tensor | float = -1e-6,
    out: Tensor | None = None,
) -> Tensor:
    """alpha_p·x² + beta·x if x > 0, else alpha_n·(expm1(min(x, eps)) - x) + beta·x."""


@operator
def dyt(
    x: Tensor,
    alpha: Tensor | float,
    weight: Tensor | float = 1.0,
    bias: Tensor | float = 0.0,
    out: Tensor | None = None,
) -> Tensor:
    """weight·tanh(alpha·x) + bias."""
