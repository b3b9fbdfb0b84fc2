"""torch.nn's two norms, computed by myops's operators."""

import torch
from torch import Tensor

from myops import functional


def as_rows(x: Tensor, shape: list[int]) -> Tensor:
    """The normalised axes become one."""
    if len(shape) == 0 or list(x.shape[-len(shape) :]) != shape:
        raise RuntimeError(
            f"myops.nn: expected an input whose last axes are normalized_shape={shape}, "
            f"but it has the shape {list(x.shape)}"
        )
    return x if len(shape) == 1 else x.flatten(-len(shape))


def from_rows(rows: Tensor, shape: list[int]) -> Tensor:
    rows = rows.contiguous()  # As torch.nn's are, so code may view them.
    return rows if len(shape) == 1 else rows.unflatten(-1, shape)


def least_eps(x: Tensor) -> float:
    """The machine epsilon of the type that is computed in."""
    return 2.0**-52 if x.dtype == torch.float64 else 2.0**-23


# These look at shapes and types, which torch.fx does not know while it traces.
torch.fx.wrap("as_rows")
torch.fx.wrap("least_eps")


class RMSNorm(torch.nn.RMSNorm):
    """torch.nn.RMSNorm in one pass over memory, with exact derivatives of every order."""

    def forward(self, x: Tensor) -> Tensor:
        shape, weight, eps = list(self.normalized_shape), self.weight, self.eps
        rows = as_rows(x, shape)
        number = least_eps(x) if eps is None else float(eps)
        return from_rows(functional.rms_norm(rows, _flat(weight, 1.0), number), shape)


class LayerNorm(torch.nn.LayerNorm):
    """torch.nn.LayerNorm in one pass over memory, with exact derivatives of every order."""

    def forward(self, input: Tensor) -> Tensor:
        shape, weight, bias = list(self.normalized_shape), self.weight, self.bias
        rows = functional.layer_norm(
            as_rows(input, shape), _flat(weight, 1.0), _flat(bias, 0.0), float(self.eps)
        )
        return from_rows(rows, shape)


def _flat(parameter: Tensor | None, if_absent: float) -> Tensor | int | float:
    if parameter is None:
        return if_absent
    return parameter.flatten()
