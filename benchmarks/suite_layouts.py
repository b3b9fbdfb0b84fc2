"""The Gaussian in other types and layouts, and on one thread."""

import contextlib
from collections.abc import Iterator

import torch

import formulas
import myops
from pointwise import contest
from suite_gaussian import MEAN, SIGMA
from timing import Case, one_thread


def cases(device: torch.device) -> Iterator[Case]:
    x = torch.randn(1024, 2048, device=device)
    dense = x[:512]
    images = dense.view(16, 32, 32, 64).permute(0, 3, 1, 2)
    per_channel = [torch.full([64, 1, 1], value, device=device) for value in (MEAN, SIGMA)]
    for name, arguments in {
        "float64": (dense.double(), MEAN, SIGMA),
        "float16": (dense.half(), MEAN, SIGMA),
        "channels_last, a parameter for each channel": (images, *per_channel),
        "the same, ten times the size": (
            images.repeat(10, 1, 1, 1).to(memory_format=torch.channels_last),
            *per_channel,
        ),
        "half of each row": (x[:, :1024], MEAN, SIGMA),
        "every other element": (x[:, ::2], MEAN, SIGMA),
        "transposed": (dense.T, MEAN, SIGMA),
        "one thread": (dense, MEAN, SIGMA),
    }.items():
        for backward in (False, True):
            contenders = contest(myops.gaussian, formulas.gaussian, arguments, backward, ["eager"])
            setting = one_thread if name == "one thread" else contextlib.nullcontext
            label = name + (", with backward" if backward else "")
            yield Case(label, contenders, {"eager": 1}, setting=setting)
