"""Any operator's rows, by forward mode nested in itself."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.func import jvp, vmap

Tensors = tuple[Tensor, ...]


def rows_by_forward_mode(
    function: Callable[..., Tensors], rows: Sequence[Tensor], weights: Tensor | None
) -> list[Tensor]:
    """`function` takes a value for each entry of `rows`."""
    # Forward mode refuses a value whose elements overlap.
    values = tuple(each[0].clone(memory_format=torch.contiguous_format) for each in rows)

    def along(*direction: Tensor) -> tuple[Tensors, Tensors]:
        def slopes_at(*point: Tensor) -> Tensors:
            slopes: Tensors = jvp(function, point, direction)[1]
            return slopes

        return jvp(slopes_at, values, direction)[:2]

    # Some of forward mode's formulas overwrite tensors that the backward pass will need.
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().clone(), lambda x: x):
        slopes, curvatures = vmap(along)(*(each[1:-1] for each in rows))
        results, carried_on = jvp(function, values, tuple(each[-1] for each in rows))[:2]
    stacked = []
    for value, slope, curvature, earlier in zip(
        results, slopes, curvatures, carried_on, strict=True
    ):
        if weights is not None:
            curvature = curvature * weights.to(curvature).view(-1, *[1] * value.dim())
        stacked.append(torch.cat([value[None], slope, (earlier + curvature.sum(0))[None]]))
    return stacked
