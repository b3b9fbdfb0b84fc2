"""Formulas made with myops.define, against the catalogue's Gaussian and against torch.compile."""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor

import formulas
import myops
from pointwise import Function, contest
from timing import Case


def mish(x: Tensor) -> Tensor:
    return x * torch.tanh(F.softplus(x))


def laplace(x: Tensor, b: Tensor | float = 1.0) -> Tensor:
    return torch.exp(-x.abs() / b)


def growing_cosine(x: Tensor) -> Tensor:
    return x * torch.cos(x)


def define_timed(formula: Function) -> Function:
    seconds = []
    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, MYOPS_CACHE_DIR=empty):
        for _ in range(2):
            start = time.perf_counter()
            defined = myops.define("bench")(formula)
            seconds.append(time.perf_counter() - start)
    first, cached = seconds
    print(f"{formula.__name__}: built in {first:.1f} s, cached in {cached:.2f} s", file=sys.stderr)
    return defined


def cases(device: torch.device) -> Iterator[Case]:
    x = torch.randn(2**20, device=device)
    for formula, numbers in (
        (formulas.gaussian, (0.25, 0.7)),
        (mish, ()),
        (laplace, (0.7,)),
        (growing_cosine, ()),
    ):
        defined = define_timed(formula)
        for backward in (False, True):
            name = f"{formula.__name__}, {'forward and backward' if backward else 'forward'}"
            if formula is formulas.gaussian:
                contenders = contest(defined, myops.gaussian, (x, *numbers), backward, ["eager"])
                contenders["catalogue"] = contenders.pop("eager")
                yield Case(name, contenders, {"catalogue": 1 / 1.1})
            else:
                contenders = contest(defined, formula, (x, *numbers), backward, ["compile"])
                yield Case(name, contenders, {"compile": 1})
