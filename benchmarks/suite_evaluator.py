"""Formulas with no compiler: against their compiled loops, and against eager."""

import inspect
import sys
import time
from collections.abc import Iterator

import torch
from torch import Tensor

import myops
from pointwise import contest
from published import PUBLISHED
from suite_kit import mish
from timing import Case


def ricker(x: Tensor, width: Tensor | float = 1.0) -> Tensor:
    z = x / width
    return (1 - z**2) * torch.exp(-0.5 * z * z)


def against_compiled(device: torch.device) -> Iterator[Case]:
    x = torch.randn(2**20, device=device)
    for formula in (ricker, mish):
        start = time.perf_counter()
        evaluated = myops.define("evaluated", compile=False)(formula)
        print(
            f"{formula.__name__}: defined in {time.perf_counter() - start:.2f} s", file=sys.stderr
        )
        compiled = myops.define("compiled", compile=True)(formula)
        for backward in (False, True):
            contenders = contest(evaluated, formula, [x], backward, ["eager"])
            contenders["compiled"] = contest(compiled, formula, [x], backward, [])["myops"]
            name = f"{formula.__name__}, {'forward and backward' if backward else 'forward'}"
            yield Case(name, contenders, {"compiled": 0.5})


def published(device: torch.device) -> Iterator[Case]:
    """With backward. Eager gets numbers for its parameters wherever it takes them."""
    for name, formula in PUBLISHED.items():
        defined = myops.define("published", name=name, compile=False)(formula)
        defaults = [argument.default for argument in inspect.signature(formula).parameters.values()]
        count = defaults.count(inspect.Parameter.empty)
        inputs = [torch.randn(1024, 1024, device=device) for _ in range(count)]
        parameters = defaults[count:]
        try:
            formula(*inputs)
        except (TypeError, AttributeError):
            parameters = [torch.tensor(number) for number in parameters]
        contenders = contest(
            lambda *xs, f=defined, p=parameters: f(*xs, *p),
            lambda *xs, f=formula, p=parameters: f(*xs, *p),
            inputs,
            backward=True,
            peers=["eager"],
        )
        # These are fewer than three operators in eager.
        is_short = name in (
            "clipped_gelu",
            "sqrt_softplus",
            "float32_silu",
            "sinc",
            "shifted_softplus",
        )
        yield Case(name, contenders, {"eager": 1 if is_short else 2})
