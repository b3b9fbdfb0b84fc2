"""Traced code gives eager's answer wherever a type decides it: at a jump, and around a cast."""

import random

import pytest
import torch
import torch.nn.functional as F

import myops
from derivatives import decomposition_of, defined
from fusing import fused_nodes, module_of

SIXTEEN = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
WAYS = {
    "define": defined,
    "decomposition": lambda f: decomposition_of(defined(f)),
    "convert": lambda f: myops.convert(module_of(lambda _, x: f(x))),
    "backend": lambda f: torch.compile(f, backend="myops"),
}

SMOOTH = [
    *(lambda u: u * 0.3, lambda u: u / 11.3, lambda u: u + 0.7, lambda u: 0.1 - u),
    *(lambda u: u * u, lambda u: u * 3 - u, lambda u: u.clamp(-0.3, 2.1), F.relu),
    lambda u: (u.float() * 1.7 + 0.35).to(u.dtype),
    lambda u: F.leaky_relu(u, 0.3),
]
JUMPS = [
    *(lambda u: (u * 7).floor(), lambda u: (u * 7).round(), lambda u: u % 0.3),
    *(lambda u: (u > 0.3).to(u.dtype), lambda u: (u <= 0.7).to(u.dtype)),
    *(lambda u: (u - 0.3).sign(), lambda u: F.hardshrink(u, 0.3).sign()),
    lambda u: torch.where(u == -9999.0, 1.0, u * 0),
    lambda u: (u * 500).isinf().to(u.dtype),
]


@pytest.fixture(autouse=True)
def _fresh():
    torch.compiler.reset()


def every_number(dtype):
    x = torch.arange(-(2**15), 2**15).short().view(dtype)
    return x[x.isfinite() & ((x.abs() > 1e-3) | (x == 0)) & (x.abs() < 1e4)].view(1, -1)


@SIXTEEN
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("seed", range(18))
def test_a_jump_falls_where_it_does_in_eager(seed, way, dtype):
    first, second = random.Random(seed).choices(SMOOTH, k=2)
    jump = JUMPS[seed % len(JUMPS)]

    def function(x):
        return jump(second(first(x))) * 2

    x = every_number(dtype)
    torch.testing.assert_close(WAYS[way](function)(x), function(x), rtol=0, atol=0, equal_nan=True)


@SIXTEEN
@pytest.mark.parametrize("compile", [False, pytest.param(True, marks=pytest.mark.build)])
def test_a_parameter_is_rounded_unless_eager_promotes(dtype, compile):
    def spike(x, limit=0.3, gain=1.0, cast_limit=0.7):
        cast = torch.as_tensor(cast_limit).to(x.dtype)
        return (x >= limit).to(x.dtype) + 2 * (x * gain > 0.9) + 4 * (x >= cast)

    def traced(x, limit=0.3, gain=1.0, cast_limit=0.7):
        return (x >= limit).to(x.dtype) + 2 * (x * gain > 0.9) + 4 * (x >= cast_limit.to(x.dtype))

    op, x = defined(traced, compile), every_number(dtype)
    numbers = (0.3011, 1.3, 0.7003)
    for make in (
        float,
        torch.tensor,
        lambda n: torch.tensor([n]),
        lambda n: torch.tensor([n]).to(dtype),
    ):
        parameters = list(map(make, numbers))
        assert torch.equal(op(x, *parameters), spike(x, *parameters))
    assert torch.equal(op(x.float(), *numbers), spike(x.float(), *numbers))


@SIXTEEN
@pytest.mark.parametrize(
    "quantise",
    [
        lambda x, s=0.07: (x * (1.0 / s)).round(),
        lambda x, s=0.07: (x / (s / 7)).floor(),
        lambda x, s=0.07: (x / x.new_tensor(0.07)).round() + 0 * s,
        lambda x, s=0.07: (x * torch.full_like(x, 0.07)).round() + 0 * s,
        lambda x, s=0.07: torch.ones_like(x).copysign(x * 1.001 - x) + 0 * s,
    ],
)
def test_steps_on_a_parameter_or_a_constant_have_its_type(dtype, quantise):
    op, x = defined(quantise), every_number(dtype)
    for scale in (torch.tensor([0.07], dtype=dtype), torch.tensor(0.07, dtype=dtype)):
        assert torch.equal(op(x, scale), quantise(x, scale))
    assert torch.equal(op(x, torch.tensor(0.07)), quantise(x, torch.tensor(0.07)))


@pytest.mark.parametrize("shape", [(3,), (1,)])
def test_a_float64_parameter_of_a_widened_formula(shape):
    op = defined(lambda x, gain=1.0: (x.double() * gain).to(x.dtype))
    x, gain = torch.rand(3), torch.ones(shape, dtype=torch.float64, requires_grad=True)
    (gradient,) = torch.autograd.grad(op(x, gain).sum(), gain)
    torch.testing.assert_close(gradient, x.double().sum_to_size(shape))


@SIXTEEN
def test_smooth_code_is_still_rounded_once(dtype):
    def smooth(x):
        return torch.where(x > 0, (x * 0.3 + 0.7) * 1.1, F.elu(x * 0.3).abs())

    op, x = defined(smooth), every_number(dtype)
    assert torch.equal(op(x), op(x.float()).to(dtype))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x.half().clamp(-6e4, 6e4).float() - x) * 1000,
        lambda x: x.bfloat16().relu().float() - x,
        lambda x: (x.half() * 3).float() - x * 3,
        lambda x: torch.where(x.half().isinf(), 0.0, x) * 2,
        lambda x: x.bfloat16().mul_(x).float() + 1,
    ],
)
def test_a_models_casts_are_kept(function):
    x = torch.tensor([1.003, 257.0, 70000.0, -0.3])
    torch.testing.assert_close(WAYS["backend"](function)(x), function(x), equal_nan=True)


def test_a_run_with_a_cast_is_still_fused():
    x = torch.randn(5, requires_grad=True)
    assert fused_nodes(WAYS["backend"](lambda x: (x.half().float() - x).sin() * x.cos())(x)) == 1


@pytest.mark.parametrize("compile", [False, pytest.param(True, marks=pytest.mark.build)])
def test_a_formula_that_asks_for_float64_gets_it(compile):
    def cancels(x, shift=0.1):
        wide = x.double()
        small = ((1 - torch.cos(wide)) / (wide * wide) + torch.float_power(x, 2)).to(x.dtype)
        return small + (x == 0.1) + ((wide - shift) * 1e6).to(x.dtype)

    op = defined(cancels, compile)
    for dtype in (torch.float32, torch.float64, torch.bfloat16):
        x = torch.tensor([1e-3, 0.1, 1.0], dtype=dtype, requires_grad=True)
        results = [f(x, 0.1) for f in (op, cancels)]
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in results))
    op, x = (
        defined(lambda x: ((1 - x.double().cos()) / x.double() ** 2).to(x.dtype)),
        torch.tensor([1e-4]),
    )
    assert op(x).item() == decomposition_of(op)(x).item() == pytest.approx(0.5)
    assert myops.anti_aliased(op)(x.expand(1, 1, 30))[0, 0, 15].item() == pytest.approx(0.5, 1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_a_constant_that_is_near_one_for_each_type(dtype):
    def safe_log(p):
        return torch.log1p(-p.clamp(max=1 - torch.finfo(p.dtype).eps))

    p = torch.tensor([0.5, 1.0], dtype=dtype)
    torch.testing.assert_close(defined(safe_log)(p), safe_log(p))
