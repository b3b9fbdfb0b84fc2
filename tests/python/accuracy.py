"""Measures errors against the formulas in higher precision. The tests and the docs share it."""

import functools
from types import SimpleNamespace

import torch

from table import BY_NAME, TORCH

BINADES = [*range(-12, 7), -60, -30, -20]


def ulp(values, dtype):
    """The spacing of `dtype` at these float64 values."""
    info = torch.finfo(dtype)
    exponents = torch.frexp(values.abs().clamp(info.tiny, info.max)).exponent
    return torch.ldexp(torch.full_like(values, info.eps), exponents - 1)


def _mpmath_functions(mp):
    return SimpleNamespace(
        **{
            name: getattr(mp, name)
            for name in ["exp", "expm1", "log1p", "sin", "cos", "tanh", "erfc", "sigmoid"]
        },
        where=lambda condition, a, b: a if condition else b,
        minimum=min,
        constant=mp.mpf,
    )


def exact(op, arguments, derivatives=True):
    """The value, then each partial derivative, each as a float64 head and tail."""
    if arguments[0].dtype != torch.float64:
        leaves = [a.double().requires_grad_() for a in arguments]
        value = op.reference(*leaves)
        slopes = torch.autograd.grad(value.sum(), leaves) if derivatives else ()
        return [(part.detach(), torch.zeros_like(part)) for part in (value, *slopes)]

    import mpmath as mp

    formula = functools.partial(op.formula, _mpmath_functions(mp))
    rows = []
    with mp.workprec(256):
        step = mp.mpf(2) ** -150
        for point in zip(*(a.flatten().tolist() for a in arguments), strict=True):
            point = [mp.mpf(coordinate) for coordinate in point]
            parts = [formula(*point)]
            for i in range(len(point) if derivatives else 0):
                moved = [c + step * (j == i) for j, c in enumerate(point)]
                parts.append((formula(*moved) - parts[0]) / step)
            rows.append([(float(part), float(part - float(part))) for part in parts])
    table = torch.tensor(rows, dtype=torch.float64).view(*arguments[0].shape, -1, 2)
    return [(part[..., 0], part[..., 1]) for part in table.unbind(-2)]


def error(actual, reference):
    head, tail = reference
    return ((actual.detach().cpu().double() - head) - tail).abs()


def value_and_slopes(function, arguments):
    leaves = [a.detach().requires_grad_() for a in arguments]
    value = function(*leaves)
    return [value, *torch.autograd.grad(value.sum(), leaves)]


@functools.cache
def _binades(name, dtype, count):
    op = BY_NAME[name]
    generator = torch.Generator().manual_seed(0)
    starts = torch.tensor([sign * 2.0**power for power in BINADES for sign in (1, -1)])

    def uniform():
        return torch.rand(len(starts), count, dtype=torch.float64, generator=generator)

    first = (starts[:, None] * (1 + uniform())).to(dtype)
    others = [(uniform() * (0.4 if name == "gabor" else 2)).to(dtype) for _ in range(op.inputs - 1)]
    arguments = [first, *others, *(torch.full_like(first, number) for number in op.numbers)]
    eager = value_and_slopes(op.eager or functools.partial(op.formula, TORCH), arguments)
    return arguments, eager, exact(op, arguments)


def errors_by_binade(op, dtype, device, count):
    """For the value and each derivative: our worst error in each binade of the first input, and the
    eager formula's, in ULP of the largest result there."""
    arguments, eager, references = _binades(op.name, dtype, count)
    ours = value_and_slopes(op.function, [a.to(device) for a in arguments])
    # exp flushes its subnormal results, and two of the kit's rows then scale them up, by
    # as much as twice the square of an input near 90.
    tiny = torch.finfo(dtype).tiny * (1 if op.library == "myops" else 2**14)
    for actual, theirs, reference in zip(ours, eager, references, strict=True):
        unit = ulp(reference[0].abs().amax(1), dtype)
        normal = reference[0].abs() >= tiny
        yield tuple((error(y, reference) * normal).amax(1) / unit for y in (actual, theirs))
