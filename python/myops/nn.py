"""A module for each activation. `Activation` describes the arguments that they share."""

import torch
from torch import Tensor

from myops import functional
from myops._module import Activation, Device, Learnable

__all__ = ["Activation", "Gaussian"]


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
        super().__init__(values, learnable, channels, dim, inplace, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        out = self._out(x)
        return functional.gaussian(x, self._fit(self.mean, x), self._fit(self.sigma, x), out)
