"""Seeded random shapes, strides, offsets, types and special values, against the eager formula."""

import math
import random

import pytest
import torch

import myops
from checks import TOLERANCE, assert_near, check_against_reference
from table import FLOATS, TORCH
from test_roi_align import random_boxes, value_and_gradient
from test_rpn_inv_normalize import MEAN, STD, tiled


@pytest.fixture
def draws(request):
    """One generator for each case. Every backend meets the same cases."""
    count = 60 if request.config.getoption("--full") else 25
    name = request.node.callspec.params.get("op", "detection")
    return [random.Random(f"{name} {index}") for index in range(count)]


def scrambled(tensor, rng):
    """The same values, in memory that is permuted, strided and offset at random."""
    order = rng.sample(range(tensor.dim()), tensor.dim())
    strides, stride = [0] * tensor.dim(), rng.choice([1, 1, 2])
    for axis in order:
        strides[axis] = stride
        stride *= max(tensor.shape[axis], 1) + rng.choice([0, 0, 1])
    offset = rng.randrange(4)
    memory = torch.full([stride + offset], torch.nan, dtype=tensor.dtype, device=tensor.device)
    return memory.as_strided(tensor.shape, strides, offset).copy_(tensor)


def random_size(rng):
    return rng.choice([1, 2, 3, 5, 17, 0 if rng.random() < 0.1 else 40])


def random_arguments(op, rng, device):
    shape = [random_size(rng) for _ in range(rng.randrange(5))]
    dtype = rng.choice(FLOATS)
    arguments = []
    for position in range(op.inputs + len(op.parameters)):
        own = [size if rng.random() < 0.7 else 1 for size in shape][rng.randrange(2) :]
        own_type = dtype if position < op.inputs else rng.choice([dtype, torch.float32])
        given = op.sample(own, own_type, device, own if rng.random() < 0.7 else None)[position]
        arguments.append(scrambled(given, rng) if torch.is_tensor(given) else given)
    return arguments


def sprinkle(tensor, rng):
    """Overwrites about a third of the elements with special values."""
    info = torch.finfo(tensor.dtype)
    sizes = [
        0,
        info.tiny / 4,
        info.tiny,
        info.eps,
        1,
        20,
        100,
        1e4,
        info.max / 4,
        math.inf,
        math.nan,
    ]
    values = torch.tensor(rng.sample(sizes, 4), dtype=torch.float64)
    drawn = values[torch.randint(4, tensor.shape)] * torch.randn(tensor.shape).sign()
    tensor.copy_(torch.where(torch.rand(tensor.shape) < 0.3, drawn, tensor.cpu().double()))
    return tensor


def test_random_shapes_strides_and_types(op, backend, draws):
    def alike(a):
        return torch.empty_strided(a.shape, a.stride(), dtype=a.dtype, device="meta")

    for rng in draws:
        arguments = random_arguments(op, rng, backend)
        meta = op.function(*(alike(a) if torch.is_tensor(a) else a for a in arguments))
        gradient = scrambled(torch.randn(meta.shape).to(backend, meta.dtype), rng)
        result, _ = check_against_reference(op, arguments, gradient)
        assert result.dtype == meta.dtype == arguments[0].dtype
        assert (meta.shape, meta.stride()) == (result.shape, result.stride())


def test_random_special_values(op, backend, draws):
    for rng in draws:
        arguments = random_arguments(op, rng, backend)
        inputs = [sprinkle(x, rng) for x in arguments[: op.inputs]]
        result = op.function(*arguments)
        # In the type computed in, so that the phase of a large sine is rounded as ours is.
        computed = torch.promote_types(result.dtype, torch.float32)
        wide = [torch.as_tensor(a, dtype=computed, device=backend) for a in arguments]
        expected = op.formula(TORCH, *wide).to(result.dtype)
        given_nan = sum(x.isnan() for x in inputs).expand_as(result) > 0
        assert result[given_nan].isnan().all()
        # Where the eager formula meets 0 * inf we may have a limit; test_extremes.py has those.
        known = ~expected.isnan() & ~given_nan
        tolerance = 4 * TOLERANCE[result.dtype]
        torch.testing.assert_close(result[known], expected[known], rtol=tolerance, atol=tolerance)


def test_random_deltas(backend, draws):
    for rng in draws:
        shape = [random_size(rng) * multiple for multiple in (1, 4, 1)] + [rng.randrange(1, 9)]
        deltas = sprinkle(scrambled(torch.randn(shape).to(backend, rng.choice(FLOATS)), rng), rng)
        expected = tiled(deltas).to(deltas.dtype)
        tolerance = TOLERANCE[deltas.dtype]
        for out in (None, scrambled(torch.zeros_like(deltas), rng)):
            result = myops.rpn_inv_normalize(
                deltas, MEAN, STD, out, "write" if out is None else "add"
            )
            torch.testing.assert_close(
                result, expected, rtol=tolerance, atol=tolerance, equal_nan=True
            )


def test_random_maps_and_boxes(backend, draws):
    torchvision = pytest.importorskip("torchvision", reason="the reference is torchvision")
    for rng in draws:
        shape = [2, rng.choice([1, 3, 8, 33, 70, 260]), rng.randrange(1, 20), rng.randrange(1, 20)]
        x = torch.randn(shape).to(rng.choice(FLOATS))
        wide = torch.promote_types(x.dtype, torch.float32)
        boxes = random_boxes(random_size(rng), side=20).to(wide)
        size = (rng.randrange(1, 8), rng.randrange(1, 8))
        settings = (size, rng.choice([0.5, 1.0]), rng.randrange(1, 4), rng.random() < 0.5)
        ours = [scrambled(tensor.to(backend), rng) for tensor in (x, boxes)]
        actual = value_and_gradient(myops.roi_align, *ours, *settings)
        expected = value_and_gradient(torchvision.ops.roi_align, x.to(wide), boxes, *settings)
        for part, reference in zip(actual, expected, strict=True):
            assert_near(part.cpu() / 4, reference / 4)
