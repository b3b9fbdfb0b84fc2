"""NaN, infinities and huge inputs, in the kernels and in the decompositions."""

import math

import pytest
import torch

import myops
from checks import tensors_of
from table import FLOATS


def decomposed(op):
    """The operator as compilers and other devices run it: its value, and its slope."""

    def value_and_slope(*arguments):
        x = arguments[0].detach().requires_grad_()
        result = op.function(x, *arguments[1:])
        return result, torch.autograd.grad(result, x, torch.ones_like(result))[0]

    def run(*arguments):
        from torch.fx.experimental.proxy_tensor import make_fx

        graph = make_fx(value_and_slope, myops.decompositions())(*arguments)
        assert "ops.myops" not in graph.code
        assert f"ops.{op.library}" not in graph.code
        return graph(*arguments)

    return run


def check_limits(op, x, result, slope):
    for actual, limits in ((result, op.limits), (slope, op.slope_limits)):
        for element, value in zip(x.tolist(), actual.tolist(), strict=True):
            if math.isnan(element):
                assert math.isnan(value) or actual is slope
            elif (limit := limits[element > 0]) is not None and (
                math.isfinite(limit) or math.isinf(element)
            ):
                assert value == pytest.approx(limit, rel=4 * torch.finfo(x.dtype).eps), element


def extreme_arguments(op, dtype, device):
    huge = torch.finfo(dtype).max
    values = [math.inf, -math.inf, huge, -huge, min(huge, 1e30), -min(huge, 1e20), math.nan]
    x = torch.tensor(values, dtype=dtype, device=device)
    return [x, *[torch.ones_like(x)] * (op.inputs - 1), *op.numbers]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_limits(op, backend, dtype):
    x, *rest = extreme_arguments(op, dtype, backend)
    result = op.function(x.requires_grad_(), *rest)
    for create_graph in (False, True):
        (slope,) = torch.autograd.grad(
            result, x, torch.ones_like(x), retain_graph=True, create_graph=create_graph
        )
        check_limits(op, x, result, slope)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_decompositions_keep_limits_and_types(op, dtype):
    arguments = extreme_arguments(op, dtype, "cpu")
    result, slope = decomposed(op)(*arguments)
    assert result.dtype == slope.dtype == dtype
    check_limits(op, arguments[0], result, slope)


def test_special_values_leave_their_neighbours_alone(op, backend):
    arguments = op.sample([1000], device=backend, parameter_shape=[1000], grad=True)
    result = op.function(*arguments)
    clean = [result, *torch.autograd.grad(result.sum(), arguments)]
    for position in range(op.inputs):
        spoilt = [a.detach().clone() for a in arguments]
        spoilt[position][::7] = torch.tensor([math.inf, -math.inf, math.nan, 1e30] * 36)[:143]
        result = op.function(*(a.requires_grad_() for a in spoilt))
        assert result[14::28].isnan().all()
        untouched = torch.arange(1000) % 7 != 0
        parts = [result, *torch.autograd.grad(result.sum(), spoilt)]
        for actual, expected in zip(parts, clean, strict=True):
            assert torch.equal(actual[untouched], expected[untouched])


@pytest.mark.parametrize("overflow", [math.inf, math.nan])
def test_an_overflowing_gradient_propagates(op, backend, overflow):
    arguments = op.sample([4], device=backend, parameter_shape=[1])
    arguments[0] = torch.tensor([-1e4, -1.0, 1.0, 1e4], device=backend)
    leaves = [a.requires_grad_() for a in tensors_of(arguments)]
    result = op.function(*leaves)
    for gradient in torch.autograd.grad(result, leaves, torch.full_like(result, overflow)):
        assert not gradient.isfinite().any()
