"""Formulas that look along axes: their values and derivatives on every route."""

import math
import random

import pytest
import torch
import torch.nn.functional as F

import myops
from checks import assert_near, assert_same_bits
from derivatives import defined
from myops import _C
from row_table import (
    FEW_ROWS,
    ROW_TABLE,
    ROWS_BY_NAME,
    check_orders,
    listed,
    orders_of,
    spelled_layer_norm,
)
from table import FLOATS
from test_properties import scrambled

every_formula = pytest.mark.parametrize("formula", ROW_TABLE, ids=str)
a_few_formulas = pytest.mark.parametrize("formula", FEW_ROWS, ids=str)


@every_formula
def test_to_the_third_order(formula, device):
    arguments = formula.sample([2, 3, 4, 5], torch.float64, device)
    check_orders(formula.function, formula.reference, arguments, 3 if device == "cpu" else 1)


@every_formula
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_type(formula, dtype):
    for shape in ([2, 9, 5, 70], [1, 8, 2, 512]):
        check_orders(formula.function, formula.reference, formula.sample(shape, dtype), 1)


@a_few_formulas
def test_every_set_of_kernels(formula, backend):
    for shape, dtype in (([3, 2, 7, 600], torch.float32), ([2, 3, 50, 64], torch.bfloat16)):
        check_orders(formula.function, formula.reference, formula.sample(shape, dtype, backend), 1)


@pytest.mark.parametrize("name", ["rms_norm", "soft_capped_softmax"])
@pytest.mark.parametrize("length", [1, 3, 16, 129, 1000, 4096, 8000, 100_000, 140_000])
def test_rows_of_any_length(name, length, device):
    formula = ROWS_BY_NAME[name]
    arguments = formula.sample([max(3, 5000 // length), length], device=device)
    check_orders(formula.function, formula.reference, arguments, 1)


@every_formula
def test_random_shapes_and_strides(formula, request):
    for index in range(40 if request.config.getoption("--full") else 8):
        rng = random.Random(f"{formula} {index}")
        shape = [rng.choice([1, 2, 3, 6]) for _ in range(3)] + [rng.choice([3, 5, 17, 64])]
        arguments = formula.sample(shape, torch.float64)
        for i, default in list(enumerate(formula.defaults.values()))[1:]:
            if rng.random() < 0.5:  # It broadcasts in any way.
                own = [size if rng.random() < 0.5 else 1 for size in shape]
                own = own if default is None else own[rng.randrange(5) :]
                arguments[i] = torch.rand(own, dtype=torch.float64) / 2 + (default or 0)
        arguments = [scrambled(a, rng) if torch.is_tensor(a) else a for a in arguments]
        check_orders(formula.function, formula.reference, arguments, 2)


def random_function(rng):
    """Smooth steps and reductions, on an input and a parameter."""
    unary = [torch.tanh, torch.sin, torch.sigmoid, lambda a: (1 + a * a).rsqrt()]
    binary = [torch.add, torch.sub, torch.mul, lambda a, b: a / (2 + b.sin())]
    reductions = [
        lambda a, dims: a.sum(dims, keepdim=True) / 4,
        lambda a, dims: a.mean(dims, keepdim=True),
        lambda a, dims: a.amax(dims, keepdim=True),
        lambda a, dims: a.min(dims[0], keepdim=True).values,
        lambda a, dims: a.logsumexp(dims, keepdim=True),
        lambda a, dims: a.var(dims, correction=0, keepdim=True),
        lambda a, dims: a.softmax(dims[0]),
        lambda a, dims: a / a.shape[dims[0]],
    ]
    sets = rng.choice([[(-1,)], [(-2, -1)], [(-1,), (-2,), (-3, -2), (-3, -1)]])
    steps, has_axes = [], [True, False]
    for count in range(2, rng.randrange(6, 12)):
        kind = rng.choice([unary, binary, binary, reductions, reductions])
        first, second = rng.choice([count - 1, rng.randrange(count)]), rng.randrange(count)
        steps.append((kind, rng.choice(kind), first, second, rng.choice(sets)))
        has_axes.append(
            has_axes[first] or kind is reductions or (kind is binary and has_axes[second])
        )

    def function(x, w=1.0):
        values = [x, w]
        for kind, step, first, second, dims in steps:
            others = [] if kind is unary else [values[second]] if kind is binary else [dims]
            operand = values[first]
            if kind is reductions and not has_axes[first]:
                operand = operand * x
            values.append(step(operand, *others))
        return values[-1] * values[-2] + values[-3] * x.cos()

    return function


@pytest.mark.parametrize("seed", range(30))
def test_random_formulas_to_the_third_order(seed):
    rng = random.Random(seed)
    function = random_function(rng)
    op = defined(function)
    for _ in range(3):
        shape = [rng.choice([1, 2, 5]) for _ in range(4)]
        x = scrambled(torch.randn(shape, dtype=torch.float64), rng)
        check_orders(op, function, [x, torch.randn([], dtype=torch.float64)], 3)


def with_ties():
    return torch.tensor([[1, 3, 3, -2], [0, 0, 0, 0], [-2, -2, 1, 2.0]], dtype=torch.float64)


VOCABULARY = {
    "sum": lambda x: x.sum(-1, keepdim=True),
    "sum of a sum": lambda x: x.sum(-1, keepdim=True).sum((-2, -1), keepdim=True),
    "sum of a mask": lambda x: (x > 0).sum(-1, keepdim=True),
    "sum of ones": lambda x: torch.ones_like(x).sum(-2, keepdim=True),
    "sum of an expanded mean": lambda x: x.mean(-1, keepdim=True).expand_as(x).sum(-1, True),
    "mean, unsqueezed": lambda x: x.mean(-2).unsqueeze(-2),
    "mean, indexed": lambda x: x.mean(-1)[..., None],
    "mean of a transpose": lambda x: x.mT.mean(-1, keepdim=True).mT,
    "mean of a flattened tensor": lambda x: x.flatten(-2).mean(-1)[..., None, None],
    "amax": lambda x: x.amax(-1, keepdim=True),
    "amin": lambda x: x.amin((-2, -1), keepdim=True),
    "max": lambda x: x.max(-1, keepdim=True).values,
    "min": lambda x: torch.min(x, dim=-2, keepdim=True)[0],
    "index of max": lambda x: x.max(-1, keepdim=True).indices,
    "var": lambda x: x.var(-1, keepdim=True),
    "biased var": lambda x: x.var(-1, unbiased=False, keepdim=True),
    "std": lambda x: x.std(-1, keepdim=True),
    **{
        f"norm of order {order}": lambda x, order=order: x.norm(order, -1, keepdim=True)
        for order in (0, 1, 1.5, 2, 3, math.inf, -math.inf)
    },
    "logsumexp": lambda x: x.logsumexp(-1, keepdim=True),
    "softmax": lambda x: x.softmax(-2),
    "log_softmax": lambda x: F.log_softmax(x, dim=-1),
    "normalize": lambda x: F.normalize(x, p=1, dim=-1, eps=1e-3),
    "rms_norm": lambda x: F.rms_norm(x + 0.5, x.shape[-2:]),
    "layer_norm": lambda x: F.layer_norm(x, (x.shape[-1],)),
    "an operator of ours": lambda x: myops.rms_norm(x.mT, 2.0).mT,
    "a length": lambda x: x / x.shape[-1],
    "arithmetic on lengths": lambda x: x * (x.size(-1) - 1) / (x.shape[-2] * x.shape[-1] + 0.5),
    "a root of a length": lambda x: x / (3 * math.sqrt(x.shape[-1] + 1)),
    "a length in a tensor": lambda x: x * torch.tensor(x.shape[-1], dtype=x.dtype).rsqrt(),
}


@pytest.mark.parametrize("name", VOCABULARY)
def test_vocabulary_follows_eager_at_ties_and_zeros(name):
    def function(x):
        return VOCABULARY[name](x) * (x + 2)

    op = defined(function)
    decomposition = myops.decompositions()[getattr(torch.ops.anonymous, op.__name__).default]
    for ours in (op, decomposition):
        check_orders(ours, function, [with_ties()], 1)
        check_orders(ours, function, [torch.randn(2, 3, 7, dtype=torch.float64)], 2)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x * F.cosine_similarity(x, y, dim=-1).unsqueeze(-1),
        lambda x, y: x * y.expand_as(x + y).sum(-1, keepdim=True),
        lambda x, y: x * y.expand((x + y).shape).norm(dim=-1, keepdim=True),
        lambda x, y: x * torch.broadcast_tensors(x, y)[1].sum(-1, keepdim=True),
    ],
)
def test_a_reduction_counts_what_was_broadcast(function):
    op, x = defined(function), torch.randn(3, 5, dtype=torch.float64)
    for pair in ([x, x[:, 1:2]], [x[:, 1:2], x]):
        check_orders(op, lambda *pair: function(*pair).expand(3, 5), pair, 2)


def test_a_norm_may_ask_for_float32():
    def function(x):
        return x / x.norm(dim=-1, keepdim=True, dtype=torch.float32)

    assert_near(defined(function)(x := torch.randn(3, 5)), function(x))


def test_the_modules_results_are_contiguous():
    for norm in (myops.nn.LayerNorm(8), myops.nn.RMSNorm(8)):
        assert norm(torch.randn(2, 8, 3).mT).is_contiguous()


@pytest.mark.parametrize("dim", [-1, -2])
def test_a_step_in_a_length_is_followed(dim):
    def function(x):
        return torch.softmax(x * (1 + x.shape[dim] // 32), -1)

    check_orders(defined(function), function, [torch.randn(70, 130, dtype=torch.float64)], 1)


@pytest.mark.parametrize("shape", [[], [5], [1], [3, 1], [3, 5]], ids=str)
def test_a_reduction_counts_its_own_operand(shape, device):
    def function(x, y, w=1.0):
        counts = w.sum(-1, keepdim=True) + y.sum(-1, keepdim=True) * y.shape[-1]
        return x * counts + w.softmax(-1) + (y + w).var(-1, correction=0, keepdim=True)

    x, w = (torch.randn(s, dtype=torch.float64, device=device) for s in ([3, 5], shape))
    op = defined(function)
    for y in (x.flip(0), x[:, :1], x[0]):
        check_orders(op, function, [x, y, w], 2 if device == "cpu" else 1)
    assert_near(op(x, x, 2.0), function(x, x, x.new_tensor(2.0)))


def test_infinities_and_nan_follow_eager(device):
    x = torch.tensor([[-math.inf, 1, 2], [-math.inf] * 3, [1, math.nan, 3], [1, math.inf, 0]])
    for name in ("softmax", "log_softmax", "logsumexp", "amax", "max", "mean, indexed"):

        def function(x, name=name):
            return VOCABULARY[name](x).expand_as(x)

        actual = defined(function)(x.to(device)).cpu()
        torch.testing.assert_close(actual, function(x), equal_nan=True)


def test_empty_rows_follow_eager(device):
    weight = torch.ones(0, device=device, requires_grad=True)
    empty = torch.empty(2, 0, device=device)
    assert myops.layer_norm(empty, weight).shape == (2, 0)
    assert ROWS_BY_NAME["soft_capped_softmax"].function(empty).shape == (2, 0)
    weight = torch.ones(2, device=device, requires_grad=True)
    assert torch.autograd.grad(myops.rms_norm(empty.T, weight).sum(), weight)[0].eq(0).all()
    for name in ("softpick", "softmax_plus_one"):
        assert ROWS_BY_NAME[name].function(empty.T).shape == (0, 2)
        with pytest.raises(IndexError, match="an empty row has no maximum"):
            ROWS_BY_NAME[name].function(empty)


@pytest.mark.parametrize("length", [7, 1000, 200_000])
def test_a_large_mean_loses_no_digits(length, device):
    x = (torch.randn(3, length) + 1e6).to(device)
    assert_near(myops.layer_norm(x), spelled_layer_norm(x.double()))
    assert myops.layer_norm(torch.full_like(x, 12345.678)).abs().max() < 1e-6


def over_its_sum(terms, axis=-1):
    return terms / terms.sum(axis, keepdim=True)


# Each has the offsets of x that take its terms towards the ends of float32's range.
OF_ANY_SIZE = {
    "softmax": (lambda x: over_its_sum(x.exp()), [-82, -50, 45, 82]),
    "down columns": (lambda x: over_its_sum(x.exp(), -2), [-82, -50, 45, 82]),
    "plus one": (lambda x: x.exp() / (1 + x.exp().sum(-1, keepdim=True)), [45, 82]),
    "gates": (lambda x: over_its_sum(x.sigmoid()), [-82, -50]),
    "powers of two": (lambda x: over_its_sum(x.exp2()), [-120, 120]),
    "tails": (lambda x: over_its_sum(torch.erfc(x / 8)), [56, 70]),
    "over a mean": (lambda x: x.exp() / x.exp().mean(-1, keepdim=True), [-82, 82]),
    "over a maximum": (lambda x: x.exp() / x.exp().amax(-1, keepdim=True), [-82, 82]),
}


@pytest.mark.parametrize("name", OF_ANY_SIZE)
def test_a_divisor_may_have_any_size(name, device):
    function, offsets = OF_ANY_SIZE[name]
    op = defined(function)
    for offset in offsets:
        x = (offset + torch.linspace(-8, 3, 35).view(5, 7)).to(device)
        x[:, -1] = x[-1] = offset + torch.rand(()).item()  # No sum is subnormal.
        check_orders(op, function, [x], 1)
        x.requires_grad_()
        small = torch.randn_like(x) * 1e-3
        ours, exact = (torch.autograd.grad(y, x, small)[0] for y in (op(x), function(x.double())))
        torch.testing.assert_close(ours, exact, rtol=0, atol=1e-4 * exact.abs().max())


@pytest.mark.parametrize(
    ("dtype", "scale"), [(torch.float32, 1e30), (torch.float32, 1e-30), (torch.float64, 1e200)]
)
def test_a_quotient_of_sums_does_not_depend_on_their_scale(dtype, scale, device):
    op, x = defined(lambda x: over_its_sum(x)), torch.rand(3, 9, dtype=dtype, device=device) + 1
    check_orders(lambda x: op(x * scale), over_its_sum, [x], 1)


@pytest.mark.parametrize("name", ["rms_norm", "layer_norm", "normalize"])
@pytest.mark.parametrize(("scale", "orders"), [(1e-16, 1), (1e-8, 2), (1e8, 2), (1e16, 1)])
def test_a_norm_does_not_depend_on_its_rows_scale(name, scale, orders, device):
    def normalize(x, eps=0.0):
        return x / (x.norm(dim=-1, keepdim=True) + eps)

    built_in = ROWS_BY_NAME.get(name)
    op, eager = (built_in.function, built_in.eager) if built_in else (defined(normalize), normalize)
    x = torch.randn(3, 20, device=device)
    check_orders(lambda x: op(x * scale, eps=0), lambda x: eager(x, eps=0), [x], orders)


def test_sums_are_wide(device):
    x = torch.full([2, 100_000], 0.1, dtype=torch.bfloat16, device=device)
    op = defined(lambda x: x.sum(-1, keepdim=True).expand_as(x))
    for tensor in (x, x.float()):
        assert_near(op(tensor)[:, 0], x.double().sum(-1))


@a_few_formulas
def test_bits_do_not_depend_on_threads(formula):
    arguments, outcomes = formula.sample([4, 10, 10, 333]), []
    for threads in (1, 2, 5):
        torch.set_num_threads(threads)
        outcomes.append([x for order in orders_of(formula.function, arguments, 2) for x in order])
    for first, *others in zip(*outcomes, strict=True):
        for other in others:
            assert_same_bits(other, first)


@pytest.mark.parametrize("length", [40, 1024])
def test_a_row_has_the_same_bits_in_any_batch(length):
    x = torch.randn(50, length)
    assert_same_bits(myops.layer_norm(x)[37:38], myops.layer_norm(x[37:38]))


def test_compiled_stages_serve_training_and_have_the_evaluators_bits():
    formula = ROWS_BY_NAME["soft_capped_softmax"]
    plain, x = defined(formula.eager), torch.randn(9, 700) * 20
    orders = (orders_of(op, [x], 1) for op in (formula.function, plain))
    for compiled, evaluated in zip(*orders, strict=True):
        assert_same_bits(compiled[0], evaluated[0])
    for lineage in ("", "b0:0", "b0,1:0"):
        assert _C.formula_of("rows::soft_capped_softmax").is_compiled(lineage)
        assert not _C.formula_of(f"anonymous::{plain.__name__}").is_compiled(lineage)
        assert _C.formula_of("myops::layer_norm").is_compiled(lineage)


@every_formula
def test_only_the_arguments_are_kept(formula):
    arguments, kept = formula.sample([2, 3, 4, 5]), []
    tensors = [a.requires_grad_() for a in arguments if torch.is_tensor(a)]
    function = formula.function
    with torch.autograd.graph.saved_tensors_hooks(kept.append, lambda _: None):
        listed(function(*arguments))
    assert kept
    assert {x.data_ptr() for x in kept} <= {x.data_ptr() for x in tensors}


def test_a_straight_through_gradient_beside_a_maximum():
    class Round(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.round()

        @staticmethod
        def backward(ctx, gradient):
            return gradient

    def quantize(x):
        scale = 7 / x.abs().amax(-1, keepdim=True).clamp(min=1e-5)
        return Round.apply(x * scale) / scale

    op, x = defined(quantize), torch.randn(3, 6, dtype=torch.float64)
    check_orders(op, quantize, [x], 2)
    decomposition = myops.decompositions()[getattr(torch.ops.anonymous, op.__name__).default]
    check_orders(lambda x: torch.func.functionalize(decomposition)(x), quantize, [x], 1)
