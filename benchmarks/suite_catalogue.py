"""Every operator against the faster of eager and torch.compile, and a converted real model."""

import copy
import inspect
from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F

import formulas
import myops
from pointwise import Function, contest
from table import CATALOGUE, TORCH
from timing import OURS, Case

# The numbers that an operator is given, where it has no default.
NUMBERS = {"snake": [1.3], "xielu": [0.8, 0.8], "dyt": [0.5, 1.5, 0.25]}


def operators(
    shape: list[int], dtype: torch.dtype, device: torch.device, learned: bool = False
) -> Iterator[tuple[str, Function, list[torch.Tensor], list[float]]]:
    """Each operator of the tests' table: its name, its eager form, inputs and numbers.

    With `learned`, there is a number for each parameter that the eager form takes.
    """
    for row in CATALOGUE:
        eager = getattr(formulas, row.name, None) or row.eager or partial(row.formula, TORCH)
        numbers = NUMBERS.get(row.name, [])
        if learned or not hasattr(formulas, row.name):
            taken = len(inspect.signature(eager).parameters) - row.inputs if row.numbers else 0
            numbers = row.numbers[:taken]
        # Or the envelope of gabor would be zero nearly everywhere.
        spread = 0.1 if row.name == "gabor" else 1
        inputs = [
            spread * torch.randn(shape, dtype=dtype, device=device) for _ in range(row.inputs)
        ]
        yield row.name, eager, inputs, numbers


def every_operator(device: torch.device) -> Iterator[Case]:
    for dtype in (torch.float32, torch.bfloat16):
        for name, eager, tensors, numbers in operators([2**20], dtype, device):
            functions = getattr(myops, name), lambda *arguments, f=eager: f(*arguments)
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
        yield Case(f"{name} forward", contenders, {"eager": target}, ("relu", 1.15))
    arguments = torch.randn(4, 96, 8192, device=device), 0.5 + torch.rand(1, 96, 1, device=device)
    contenders = contest(myops.snake, formulas.snake, arguments, backward=True)
    name = "snake forward and backward, [4, 96, 8192], learned alpha"
    yield Case(name, contenders, {"eager": 6, "compile": 2}, ("relu", 1.15))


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
