"""Inductor calling our kernel, against fusing the decomposition with its neighbours."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

import myops
from pointwise import Function, compiled, forward, forward_and_backward
from timing import OURS, Case


def cases(device: torch.device) -> Iterator[Case]:
    from torch._inductor.compile_fx import compile_fx
    from torch._inductor.decomposition import select_decomp_table

    # That cache's key leaves out the decompositions, so it would hand back the other contender.
    @torch._functorch.config.patch(enable_autograd_cache=False)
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


def models(device: torch.device) -> Iterator[Case]:
    """Compiled with our ELU, against compiled with torch's."""

    def convolutions() -> list[nn.Module]:
        return [nn.Conv2d(64, 64, 3, padding=1) for _ in range(3)]

    def linears() -> list[nn.Module]:
        return [nn.Linear(256, 256) for _ in range(3)]

    for name, make, shape in (
        ("three convolutions", convolutions, [8, 64, 32, 32]),
        ("MLP", linears, [2048, 256]),
    ):
        x = torch.randn(shape, device=device)
        for backward in (False, True):
            contenders = {}
            for who, elu in ((OURS, myops.nn.ELU), ("torch.nn.ELU", nn.ELU)):
                torch.manual_seed(0)
                model = nn.Sequential(*(m for layer in make() for m in (layer, elu()))).to(device)
                run = compiled(lambda x, model=model: model(x))
                contenders[who] = (forward_and_backward if backward else forward)(run, [x])
            yield Case(
                f"{name}, {'forward and backward' if backward else 'inference'}",
                contenders,
                {"torch.nn.ELU": 1},
                setting=torch.enable_grad if backward else torch.no_grad,
            )
