"""One graph: the evaluator, compiled loops and decompositions agree with eager at every order."""

import math
import random

import mpmath
import pytest
import torch
import torch.nn.functional as F

import myops
from checks import assert_near, assert_same_bits, reloaded_script
from derivatives import assert_same_derivatives, decomposition_of, defined
from myops import _C

ENGINES = [False, pytest.param(True, marks=pytest.mark.build)]
engines = pytest.mark.parametrize("compile", ENGINES, ids=["evaluator", "compiled"])
KINKS = torch.tensor([-1.0, 0.0, 0.5, 1.0], dtype=torch.float64)

UNARY = [
    *(torch.sin, torch.tanh, torch.atan, torch.erf, F.silu, F.softplus, F.gelu, F.elu),
    *(torch.abs, torch.relu, torch.floor, torch.sign, torch.detach, F.hardtanh),
    lambda u: u.clamp(-1, 1) ** 3,
    lambda u: (1 + u * u) ** 0.3,
    lambda u: (u.round() - u).detach() + u,
]
BINARY = [
    *(torch.mul, torch.sub, torch.add, torch.maximum),
    lambda u, v: u / (1 + v**2),
    lambda u, v: torch.where(u > 0.25, u, v),
    lambda u, v: torch.where((u > 0) & (v != 1), u * v, 2.0),
    lambda u, v: u * torch.exp(-(v**2)),
    lambda u, v: (1 + u.abs()) ** torch.tanh(v),
    lambda u, v: u.detach() * v + u,
]


def random_formula(rng):
    """Later steps may use any earlier value, so values are shared as well as nested."""
    steps = [
        (rng.choice(UNARY), rng.choice(BINARY), rng.randrange(max(0, n - 2), n), rng.randrange(n))
        for n in range(3, 3 + rng.randint(2, 7))
    ]

    def formula(x, y, p=1.0):
        values = [p, y, x]
        for unary, binary, first, second in steps:
            values.append(binary(unary(values[first]), values[second]))
        return values[-1] + 0 * (x + y + p)

    return formula


# The compiled ones are short, since a long one takes minutes on a slow processor.
seeds = pytest.mark.parametrize(
    ("seed", "compile"),
    [(seed, False) for seed in range(60)]
    + [pytest.param(seed, True, marks=pytest.mark.build) for seed in (111, 114, 115)],
)


@seeds
def test_random_formulas(seed, compile):
    rng = random.Random(seed)
    formula = random_formula(rng)
    op = defined(formula, compile)
    x = torch.cat([KINKS, torch.randn(146, dtype=torch.float64)]).view(5, 30)
    arguments = [x, torch.randn_like(x), torch.rand(30, dtype=torch.float64) + 0.5]
    for path in ([0, 0, 0], *(rng.choices(range(3), k=3) for _ in range(3))):
        for ours in (op, decomposition_of(op)):
            assert_same_derivatives(ours, formula, arguments, path, 1e-8)

    # All the gradients at once, then theirs, and forward mode in all arguments.
    def summary(function):
        leaves = [a.detach().requires_grad_() for a in arguments]
        first = torch.autograd.grad(function(*leaves).sum(), leaves, create_graph=True)
        total = sum((part * leaf).sum() for part, leaf in zip(first, leaves, strict=True))
        second = torch.autograd.grad(total, leaves, materialize_grads=True)
        return *first, *second, torch.func.jvp(function, tuple(arguments), tuple(arguments))[1]

    torch.testing.assert_close(summary(op), summary(formula), rtol=1e-8, atol=1e-8)


def spike(x, k=4.0):
    smooth = torch.sigmoid(k * x)
    return smooth + ((x > 0).type_as(x) - smooth).detach()


@engines
@pytest.mark.parametrize("path", [[0, 1], [1, 0, 1], [0, 0, 0, 0, 0]], ids=str)
def test_detach_at_every_order(compile, path):
    op = defined(spike, compile)
    for ours in (op, decomposition_of(op)):
        assert_same_derivatives(ours, spike, [KINKS, torch.full_like(KINKS, 4)], path)


@engines
def test_steps_powers_and_underflow(compile):
    def formula(x, which):
        steps = torch.sqrt(torch.floor(x)) + torch.log(torch.round(x) + 1e-30)
        powers = torch.where(which == 1, x**x, torch.where(which == 2, 2**x, 3**x))
        small = torch.where(which == 4, F.softplus(x).sqrt(), torch.sigmoid(x).log())
        return torch.where(which == 0, steps, torch.where(which < 4, powers, small))

    op = defined(formula, compile)

    def at(which, *points, dtype=torch.float32):
        return op(torch.tensor(points, dtype=dtype), torch.tensor(which))

    def slope(which, *points):
        x = torch.tensor(points, requires_grad=True)
        return torch.autograd.grad(op(x, torch.tensor(which)).sum(), x)[0]

    assert slope(0, 0.25).item() == 0
    assert slope(1, 2.0).item() == pytest.approx(4 * (1 + math.log(2)))
    for dtype in (torch.float32, torch.float64):
        assert at(2, 3, 15, -4, dtype=dtype).tolist() == [8, 32768, 1 / 16]
        assert at(3, 2, 5, 15, dtype=dtype).tolist() == [9, 243, 14348907]
    wide = torch.tensor([-88.0, -95.0], dtype=torch.float64)
    torch.testing.assert_close(
        slope(4, -88.0, -95.0).double(), (wide / 2).exp() / 2, rtol=1e-3, atol=0
    )
    torch.testing.assert_close(at(5, -88.0, -95.0).double(), wide, rtol=1e-5, atol=0)


def test_a_repair_leaves_its_neighbours_bits_and_works_in_place(backend):
    op = defined(lambda x: torch.sigmoid(x).log() * 3)
    x = torch.randn(1000, device=backend)
    clean = op(x)
    x[::37] = -95
    assert op(x, out=x) is x
    kept = torch.arange(1000) % 37 != 0
    assert_same_bits(x[kept], clean[kept])
    assert_near(x[~kept], torch.full_like(x[~kept], -285))


def test_each_derivative_is_one_pass():
    class Recorder(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append(op.name())
            return op(*args, **(kwargs or {}))

    leaves = [torch.randn(4, 3, requires_grad=True), *torch.rand(3, 3).unbind()]
    leaves = [leaf.requires_grad_() for leaf in leaves]
    results = [myops.dyt(*leaves)]
    for _ in range(4):
        weights, seen = [torch.ones_like(result) for result in results], []
        with Recorder():
            results = torch.autograd.grad(results, leaves, weights, create_graph=True)
        assert [name for name in seen if "detach" not in name] == ["myops::_evaluate"]


def test_high_orders_stay_small_and_end_at_a_stated_limit():
    x = torch.tensor([0.3], dtype=torch.float64, requires_grad=True)
    result = myops.sine(x, 1.0)
    for order in range(1, 33):
        (result,) = torch.autograd.grad(result.sum(), x, create_graph=True)
        assert result.item() == pytest.approx(math.sin(0.3 + order * math.pi / 2))
    with pytest.raises(RuntimeError, match="derivatives go up to order 32"):
        result.backward()


@pytest.mark.parametrize(
    ("ours", "exact"),
    [
        (myops.tanh, mpmath.tanh),
        (lambda x: myops.tanh(x, out=x), mpmath.tanh),
        (lambda x: myops.elu(x, 0.5, out=x), lambda x: mpmath.expm1(x) / 2),
    ],
)
def test_high_orders_of_a_slope_take_one_node_each(ours, exact):
    x = torch.tensor([-0.3], dtype=torch.float64, requires_grad=True)
    result = ours(x * 1)
    with mpmath.workdps(60):
        for order in range(1, 9):
            (result,) = torch.autograd.grad(result.sum(), x, create_graph=True)
            assert result.item() == pytest.approx(float(mpmath.diff(exact, -0.3, order)), 1e-10)
    x = x.detach().requires_grad_()
    result = myops.tanh(x)
    for _ in range(20):
        (result,) = torch.autograd.grad(result.sum(), x, create_graph=True)
        assert {type(node).__name__ for node, _ in result.grad_fn.next_functions if node} == {
            "AccumulateGrad"
        }


@pytest.mark.parametrize("watch", [torch.Tensor.retain_grad, lambda y: y.register_hook(torch.neg)])
def test_a_watched_result_gets_second_order_gradients_as_in_eager(watch):
    def gradients(tanh):
        x = KINKS.clone().requires_grad_()
        y = tanh(x)
        watch(y)
        torch.autograd.grad(y.sum(), x, create_graph=True)[0].sum().backward()
        return x.grad, y.grad if y.retains_grad else None

    torch.testing.assert_close(gradients(myops.tanh), gradients(torch.tanh))


def test_a_second_derivative_notices_that_the_result_was_overwritten():
    x = KINKS.clone().requires_grad_()
    y = myops.tanh(x)
    (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    y.detach().zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        slope.sum().backward()


def test_two_thousand_operations_on_sixty_four_arguments():
    names = ", ".join(f"p{i}=1.0" for i in range(63))
    scope = {"torch": torch}
    exec(
        f"def long(x, {names}):\n"
        f"    parameters = [{names.replace('=1.0', '')}]\n"
        "    for i in range(500):\n"
        "        x = x + 0.01 * torch.sin(x * parameters[i % 63])\n"
        "    return x",
        scope,
    )
    op = myops.define("large")(scope["long"])  # Too large to compile.
    assert not isinstance(op.library_path, str)
    leaves = [torch.randn(3, 5, dtype=torch.float64), *torch.rand(63, 5, dtype=torch.float64)]
    leaves = [leaf.requires_grad_() for leaf in leaves]

    def twice(function):
        first = torch.autograd.grad(function(*leaves).sum(), leaves, create_graph=True)
        return first, torch.autograd.grad(sum(part.square().sum() for part in first), leaves)

    torch.testing.assert_close(twice(op), twice(scope["long"]))
    x, mixed = leaves[0].detach(), [leaves[1].detach(), *[0.5] * 62]
    for function in (op, torch.compile(op, backend="eager", fullgraph=True), *reloaded_script(op)):
        assert_near(function(x, *mixed, out=torch.empty_like(x)), scope["long"](x, *mixed))


HEAD = "myops formula 1\nf(x)\nargument 0\n"


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("", "ends before"),
        ("myops formula 2\nf(x)\n", "newer myops"),
        ("myops formula 1\nf(x, x)\n", "identifier of its own"),
        ('myops formula 1\nf(x; a=1")\n', "a default must be a number"),
        (HEAD, "line 4 .* ends before its results"),
        (HEAD + "zeta 0\nresults 1\n", "line 4 .* no such operation"),
        (HEAD + "constant 1e999\nresults 1\n", "expected a number"),
        (HEAD + "sin 1\nresults 1\n", "only earlier steps"),
        (HEAD + "argument 1\nresults 1\n", "no such argument"),
        (HEAD + "less 0 0\nresults 1\n", "mixes up numbers, conditions"),
        (HEAD + "incoming\nresults 1\n", "only a route's rule"),
        pytest.param(HEAD + "sin 0\n" * 50_000, "at most 50,000 steps", id="long"),
    ],
)
def test_malformed_text(text, pattern):
    with pytest.raises(ValueError, match=pattern):
        torch.ops.myops._apply(text, [torch.ones(1)], [0.0])


def test_text_is_canonical():
    one = _C.Formula(HEAD + "sin 0\ncos 0\nadd 1 2\nresults 3\n").text
    assert _C.Formula(HEAD + "exp 0\ncos 0\nsin 0\nadd 2 3\nresults 4").text == one
    x = torch.randn(5)
    assert_near(torch.ops.myops._apply(one, [x], [0.0]), x.sin() + x.cos())


@pytest.mark.parametrize(
    "change",
    [
        {"formula": "nowhere::f@0"},
        {"formula": "myops::sine.slope@0"},
        {"formula": "myops::sine"},
        *(
            {"lineage": text}
            for text in ["b", "b9:0", "b0:7", "b1,0:0", "x", "p2/s", "s/s", "b0x:0"]
        ),
        {"lineage": "p0/" * 100_000 + "s"},
        *({"like": like} for like in ([], [1], [3], [-3], [0, 0])),
        *({"positions": positions} for positions in ([0], [0, 0], [0, 3], [-1, 2])),
        {"numbers": [1.0]},
        {"dtype": torch.int64},
        {"tensors": [torch.ones(2), torch.ones(3)]},
        {"tensors": [torch.ones(2).to_sparse(), torch.ones(2)]},
    ],
    ids=lambda change: str(change)[:40],
)
def test_malformed_internal_calls(change):
    arguments = {
        "tensors": [torch.zeros(2), torch.ones(2)],
        "positions": [0, 2],
        "numbers": [0.0, 3.0, 0.0],
        "formula": "myops::sine@0",
        "lineage": "b0:0",
        "like": [0],
        "dtype": torch.float32,
    }
    assert torch.ops.myops._evaluate(**arguments)[0].tolist() == [3, 3]
    with pytest.raises((RuntimeError, ValueError), match="myops"):
        torch.ops.myops._evaluate(**arguments | change)


@pytest.mark.parametrize("sizes", [(1, 2**40, 0), (1, 0, 2**40), (2**40, 0, 1)], ids=str)
def test_roi_align_on_an_empty_map_with_huge_sizes(sizes):
    gradient, boxes = torch.ones(1, 8, 1, 1).bfloat16(), torch.zeros(1, 5)
    empty = torch.ops.myops._roi_align_backward(gradient, boxes, 1.0, *sizes, 1, False, False)
    assert empty.shape == (sizes[0], 8, *sizes[1:])
    assert myops.roi_align(empty, boxes, 2).tolist() == torch.zeros(1, 8, 2, 2).tolist()
