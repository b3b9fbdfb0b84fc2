"""A module for each activation. `Activation` describes the arguments that they share."""

import torch
from torch import Tensor

from myops import functional
from myops._module import Activation, Device, Learnable, Parameterless
from myops.detection import RoIAlign, RpnInvNormalize

__all__ = [
    "CELU",
    "ELU",
    "XIELU",
    "Activation",
    "Add",
    "DyT",
    "Gabor",
    "Gaussian",
    "GeGLU",
    "GeGLUTanh",
    "QuickGELU",
    "RoIAlign",
    "RpnInvNormalize",
    "Sine",
    "Snake",
    "SquaredReLU",
    "SwiGLU",
    "Tanh",
]


class Gaussian(Activation):
    """exp(-(x - mean)² / (2 sigma²))"""

    def __init__(
        self,
        mean: float = 0.0,
        sigma: float = 1.0,
        *,
        learnable: Learnable = False,
        channels: int | None = None,
        dim: int = -1,
        inplace: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        values = {"mean": mean, "sigma": sigma}
        super().__init__(
            functional.gaussian, values, learnable, channels, dim, inplace, device, dtype
        )

    def forward(self, x: Tensor) -> Tensor:
        out = self._out(x)
        return functional.gaussian(x, self._fit(self.mean, x), self._fit(self.sigma, x), out)


class ELU(Activation):
    """x if x > 0, else alpha·expm1(x)."""

    def __init__(
        self,
        alpha: float = 1.0,
        inplace: bool = False,
        *,
        learnable: Learnable = False,
        channels: int | None = None,
        dim: int = -1,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        values = {"alpha": alpha}
        super().__init__(functional.elu, values, learnable, channels, dim, inplace, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        out = self._out(x)
        return functional.elu(x, self._fit(self.alpha, x), out)


class CELU(Activation):
    """x if x > 0, else alpha·expm1(x / alpha). A number `alpha` must not be 0."""

    def __init__(
        self,
        alpha: float = 1.0,
        inplace: bool = False,
        *,
        learnable: Learnable = False,
        channels: int | None = None,
        dim: int = -1,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        values = {"alpha": alpha}
        super().__init__(functional.celu, values, learnable, channels, dim, inplace, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        out = self._out(x)
        return functional.celu(x, self._fit(self.alpha, x), out)


class Tanh(Parameterless):
    """The hyperbolic tangent."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.tanh(x, self._out(x))


class Add(Activation):
    """a + alpha·b. Integer and complex tensors give what `torch.add` gives."""

    def __init__(
        self,
        alpha: float = 1,
        *,
        learnable: Learnable = False,
        channels: int | None = None,
        dim: int = -1,
        inplace: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        values = {"alpha": alpha}
        super().__init__(functional.add, values, learnable, channels, dim, inplace, device, dtype)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        out = self._out(a)
        return functional.add(a, b, self._fit(self.alpha, a), out)


class Sine(Activation):
    """sin(omega·x), SIREN's activation."""

    def __init__(
        self,
        omega: float = 30.0,
        *,
        learnable: Learnable = False,
        channels: int | None = None,
        dim: int = -1,
        inplace: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        values = {"omega": omega}
        super().__init__(functional.sine, values, learnable, channels, dim, inplace, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        out = self._out(x)
        return functional.sine(x, self._fit(self.omega, x), out)


class Gabor(Activation):
    """cos(omega·u)·exp(-(scale·v)²), WIRE's real-valued activation."""

    def __init__(
        self,
        omega: float = 10.0,
        scale: float = 10.0,
        *,
        learnable: Learnable = False,
        channels: int | None = None,
        dim: int = -1,
        inplace: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        values = {"omega": omega, "scale": scale}
        super().__init__(functional.gabor, values, learnable, channels, dim, inplace, device, dtype)

    def forward(self, u: Tensor, v: Tensor) -> Tensor:
        out = self._out(u)
        return functional.gabor(u, v, self._fit(self.omega, u), self._fit(self.scale, u), out)


class Snake(Activation):
    """x + sin²(alpha·x) / (beta + 1e-9). Without `beta`, `alpha` serves as both."""

    def __init__(
        self,
        alpha: float = 1.0,
        beta: float | None = None,
        *,
        learnable: Learnable = False,
        channels: int | None = None,
        dim: int = 1,
        inplace: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        values = {"alpha": alpha, "beta": beta}
        super().__init__(
            functional.snake,
            values,
            learnable,
            channels,
            dim,
            inplace,
            device,
            dtype,
            follows={"beta": "alpha"},
        )

    def forward(self, x: Tensor) -> Tensor:
        out = self._out(x)
        beta = None if self.beta is None else self._fit(self.beta, x)
        return functional.snake(x, self._fit(self.alpha, x), beta, out)


class SwiGLU(Parameterless):
    """silu(gate)·up."""

    def forward(self, gate: Tensor, up: Tensor) -> Tensor:
        return functional.swiglu(gate, up, self._out(gate))


class GeGLU(Parameterless):
    """gelu(gate)·up."""

    def forward(self, gate: Tensor, up: Tensor) -> Tensor:
        return functional.geglu(gate, up, self._out(gate))


class GeGLUTanh(Parameterless):
    """gelu(gate)·up, with the tanh approximation of gelu."""

    def forward(self, gate: Tensor, up: Tensor) -> Tensor:
        return functional.geglu_tanh(gate, up, self._out(gate))


class SquaredReLU(Parameterless):
    """max(x, 0)²."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.squared_relu(x, self._out(x))


class QuickGELU(Parameterless):
    """x·sigmoid(1.702 x)."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.quick_gelu(x, self._out(x))


class XIELU(Activation):
    """alpha_p·x² + beta·x if x > 0, else alpha_n·(expm1(min(x, eps)) - x) + beta·x."""

    def __init__(
        self,
        alpha_p: float = 0.8,
        alpha_n: float = 0.8,
        beta: float = 0.5,
        eps: float = -1e-6,
        *,
        learnable: Learnable = False,
        channels: int | None = None,
        dim: int = -1,
        inplace: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        values = {"alpha_p": alpha_p, "alpha_n": alpha_n, "beta": beta, "eps": eps}
        super().__init__(functional.xielu, values, learnable, channels, dim, inplace, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        out = self._out(x)
        return functional.xielu(
            x,
            self._fit(self.alpha_p, x),
            self._fit(self.alpha_n, x),
            self._fit(self.beta, x),
            self._fit(self.eps, x),
            out,
        )


class DyT(Activation):
    """weight·tanh(alpha·x) + bias."""

    def __init__(
        self,
        alpha: float = 0.5,
        weight: float = 1.0,
        bias: float = 0.0,
        *,
        learnable: Learnable = False,
        channels: int | None = None,
        dim: int = -1,
        inplace: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        values = {"alpha": alpha, "weight": weight, "bias": bias}
        super().__init__(functional.dyt, values, learnable, channels, dim, inplace, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        out = self._out(x)
        return functional.dyt(
            x, self._fit(self.alpha, x), self._fit(self.weight, x), self._fit(self.bias, x), out
        )
