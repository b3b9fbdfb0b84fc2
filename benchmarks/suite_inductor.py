"""Inductor calling our kernel, against fusing the decomposition with its neighbours."""

from collections.abc import Iterator

import torch
from torch import Tensor

import myops
from pointwise import Function, compiled, forward, forward_and_backward
from timing import OURS, Case


def cases(device: torch.device) -> Iterator[Case]:
    from torch._inductor.compile_fx import compile_fx
    from torch._inductor.decomposition import select_decomp_table

    def fusing(graph: torch.fx.GraphModule, inputs: list[Tensor]) -> object:
        return compile_fx(
            graph, inputs, decompositions=select_decomp_table() | myops.decompositions()
        )

    def between_neighbours(activation: Function) -> Function:
        return lambda x, bias, skip: activation(x + bias) + skip

    arguments = [torch.randn(shape, device=device) for shape in ([4096, 256], [256], [4096, 256])]
    for name in ("gaussian", "celu", "sine", "quick_gelu", "tanh", "squared_relu"):
        block = between_neighbours(getattr(myops, name))
        for run, passes in ((forward, "forward"), (forward_and_backward, "forward and backward")):
            contenders = {
                OURS: run(compiled(block), arguments),
                "fused": run(compiled(block, fusing), arguments),
            }
            yield Case(f"{name}(x + bias) + skip, {passes}", contenders)
