"""Every operator against the faster of eager and torch.compile, and a converted real model."""

import copy
from collections.abc import Iterator

import torch
import torch.nn.functional as F

import formulas
import myops
from pointwise import contest
from timing import OURS, Case

# Each operator's number of inputs, and the numbers that it is given.
OPERATORS = {
    "gaussian": (1, ()),
    "elu": (1, ()),
    "celu": (1, ()),
    "tanh": (1, ()),
    "add": (2, ()),
    "sine": (1, ()),
    "gabor": (2, ()),
    "snake": (1, (1.3,)),
    "swiglu": (2, ()),
    "geglu": (2, ()),
    "geglu_tanh": (2, ()),
    "squared_relu": (1, ()),
    "quick_gelu": (1, ()),
    "xielu": (1, (0.8, 0.8)),
    "dyt": (1, (0.5, 1.5, 0.25)),
}


def every_operator(device: torch.device) -> Iterator[Case]:
    for name, (inputs, numbers) in OPERATORS.items():
        for dtype in (torch.float32, torch.bfloat16):
            # Otherwise its envelope would be zero nearly everywhere.
            spread = 0.1 if name == "gabor" else 1
            tensors = [
                spread * torch.randn(2**20, dtype=dtype, device=device) for _ in range(inputs)
            ]
            functions = getattr(myops, name), getattr(formulas, name)
            for backward in (False, True):
                contenders = contest(
                    *functions, (*tensors, *numbers), backward, ("eager", "compile")
                )
                passes = "forward and backward" if backward else "forward"
                label = f"{name}, {str(dtype).removeprefix('torch.')}, {passes}"
                yield Case(label, contenders, {"eager": 0.9, "compile": 0.9})


def against_built_ins(device: torch.device) -> Iterator[Case]:
    x = torch.randn(2**20, device=device)
    for name, built_in, target in (("tanh", torch.tanh, 1.6), ("celu", F.celu, 4)):
        contenders = contest(getattr(myops, name), built_in, [x], peers=("eager", "relu"))
        yield Case(f"{name} forward", contenders, {"eager": target}, 1.15)
    arguments = torch.randn(4, 96, 8192, device=device), 0.5 + torch.rand(1, 96, 1, device=device)
    contenders = contest(myops.snake, formulas.snake, arguments, backward=True)
    name = "snake forward and backward, [4, 96, 8192], learned alpha"
    yield Case(name, contenders, {"eager": 6, "compile": 2}, 1.15)


def converted_model(device: torch.device) -> Iterator[Case]:
    from transformers import DacConfig, DacModel

    eager = DacModel(DacConfig()).to(device)
    bare = copy.deepcopy(eager)
    for module in bare.modules():
        if type(module).__name__ == "Snake1d":
            module.forward = lambda x: x
    models = {OURS: myops.convert(copy.deepcopy(eager)), "eager": eager, "no activation": bare}
    audio = torch.randn(1, 1, 8192, device=device)
    contenders = {name: lambda m=m: m.decoder(m.encoder(audio)) for name, m in models.items()}
    yield Case("DAC, 8,192 samples, inference", contenders, setting=torch.no_grad)
    contenders = {name: lambda run=run: run().sum() for name, run in contenders.items()}
    yield Case("DAC, 8,192 samples, forward pass of training", contenders)
