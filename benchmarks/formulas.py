"""Each operator as people write it in eager PyTorch, with a built-in wherever there is one."""

import torch
from torch import Tensor

Parameter = Tensor | float


def gaussian(x: Tensor, mean: Parameter = 0.0, sigma: Parameter = 1.0) -> Tensor:
    return torch.exp(-((x - mean) ** 2) / (2 * sigma**2))
