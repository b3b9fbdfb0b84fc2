"""Each of PyTorch's operators inside f, on its own OpInfo samples: right, or refused.

The reference is central differences, so it trusts none of PyTorch's derivatives.
"""

import itertools
import warnings

import pytest
import torch

import myops
from myops._torch import aten

STEP = 1e-3
SHARDS = 12
# Differences cannot judge these: they are random, or return memory that was never written.
UNJUDGED = (
    "empty",
    "rand",
    "normal",
    "dropout",
    "rrelu",
    "fractional",
    "lowrank",
    "as_strided",
    "bernoulli",
)


def operators():
    from torch.testing._internal.common_methods_invocations import op_db

    return [
        op
        for op in op_db
        if op.supports_autograd
        and op.supports_dtype(torch.float64, "cpu")
        and not any(word in op.name for word in UNJUDGED)
    ]


def function_of(op, sample):
    """Moves the sample's tensors with one point. None if it has none to move."""
    given = (sample.input, list(sample.args), sample.kwargs)
    moved = [t for t in aten.tensors_in(given) if t.requires_grad and t.dtype == torch.float64]
    if not moved or sum(t.numel() for t in moved) > 700:
        return None
    directions = {id(t): (torch.randn(2, *t.shape).double() / 20).unbind() for t in moved}

    def f(x):
        def move(t):
            if id(t) not in directions:
                return t
            first, second = directions[id(t)]
            return t.detach() + first * x[0] + second * x[0] * x[1] + first * x[1].square()

        first, args, kwargs = aten.map_tensors(move, given)
        results = sample.output_process_fn_grad(op.gradcheck_wrapper(op, first, *args, **kwargs))
        parts = [
            y.flatten()
            for y in aten.tensors_in(results)
            if y.dtype == torch.float64 and y.requires_grad
        ]
        return torch.cat(parts)[:6].sin()

    return f


def by_differences(f, step):
    def at(a, b):
        return f(torch.tensor([a * step, b * step], dtype=torch.float64).requires_grad_()).detach()

    mixed = (at(1, 1) - at(1, -1) - at(-1, 1) + at(-1, -1)) / (4 * step**2)
    return torch.stack(
        [
            at(0, 0),
            (at(1, 0) - at(-1, 0)) / (2 * step),
            mixed,
            (at(1, 0) - 2 * at(0, 0) + at(-1, 0)) / step**2,
        ]
    )


def is_wrong(f):
    """None if there is no verdict. Where two steps disagree, there is a kink."""
    try:
        expected, coarser = by_differences(f, STEP), by_differences(f, 2 * STEP)
    except Exception:
        return None
    if not torch.allclose(expected, coarser, 1e-4, 1e-6):
        return None
    try:
        actual = myops.derivatives(f, torch.zeros(2, dtype=torch.float64), (), (0,), (0, 1), (0, 0))
    except (RuntimeError, ValueError):
        return None
    return not torch.allclose(torch.stack(actual), expected, 1e-3, 1e-5)


def mixes_unnoticed(op, sample):
    """With the points along the first axis of its input, an answer must be the point's own."""
    x = sample.input
    if not (
        torch.is_tensor(x) and x.dtype == torch.float64 and x.dim() and 1 < len(x) < 8 and x.numel()
    ):
        return False
    direction = torch.randn(x.shape).double() / 20

    def f(points):
        moved = x.detach() + direction * points.view(-1, *[1] * (x.dim() - 1))
        result = aten.tensors_in(op(moved, *sample.args, **sample.kwargs))[0]
        return result.flatten(1)[:, :4] if result.dim() > 1 else result

    points = torch.zeros(len(x), 1, dtype=torch.float64)
    try:
        value, _ = myops.derivatives(f, points, (), (0,))
        others = f(points.index_fill(0, torch.tensor([0]), 1e-4))
    except Exception:
        return False
    return not torch.allclose(others[1:], value[1:], 1e-11, 1e-11, equal_nan=True)


@pytest.mark.parametrize(
    "shard", [0, *(pytest.param(i, marks=pytest.mark.full) for i in range(1, SHARDS))]
)
def test_each_operator_is_right_or_refused(shard):
    wrong, judged = [], 0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for op in operators()[shard::SHARDS]:
            samples = op.sample_inputs("cpu", torch.float64, requires_grad=True)
            for number, sample in enumerate(itertools.islice(samples, 8)):
                verdict = (f := function_of(op, sample)) and is_wrong(f)
                judged += verdict is not None
                wrong += [f"{op.full_name} {number}"] * bool(verdict)
                wrong += [f"{op.full_name} {number} mixes"] * mixes_unnoticed(op, sample)
    assert not wrong, ", ".join(wrong)
    assert judged > 80
