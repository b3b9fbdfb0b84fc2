"""Compiled loops, the evaluator and decompositions follow one rule. Any routine can be compiled."""

import itertools
import math
import random

import pytest
import torch
import torch.nn.functional as F

import myops
from checks import assert_near
from derivatives import decomposition_of, defined
from myops import _C
from myops._kit import build
from table import CATALOGUE
from test_graph import engines, random_formula, seeds

SPECIAL = [0.0, 1.0, -0.7, 800.0, -30.0, 1e-300, -720.0, math.inf, -math.inf, math.nan]
POINTS = torch.tensor(
    list(itertools.product(SPECIAL, SPECIAL, SPECIAL, [0, 2, math.inf])), dtype=torch.float64
)
UNDERFLOWS = (POINTS == -720).any(1)


def on_special_values(function, lineage, dtype):
    """A routine's results at each combination of special values, with factors of 0, 2 and inf."""
    x, y, p, factor = POINTS.to(dtype).unbind(1)
    tensors = [x, y, p, *[factor] * (lineage.count("b"))]
    results = len(lineage.rpartition("b")[2].partition(":")[0].split(","))
    return lambda key: function(
        tensors,
        list(range(len(tensors))),
        [0.0] * len(tensors),
        key,
        lineage,
        [-1] * results,
        dtype,
    )


@pytest.mark.parametrize("zero_absorbs", [False, True])
@seeds
def test_the_engines_agree_where_eager_is_not_finite(seed, compile, zero_absorbs):
    op = defined(random_formula(random.Random(seed)), compile, zero_absorbs=zero_absorbs)
    name = f"anonymous::{op.__name__}"
    formula, evaluate = _C.formula_of(name), torch.ops.myops._evaluate.default
    uncompiled = formula.renamed("uncompiled")
    for lineage in ("", "b0,1:0", "b2:0", "b0,1,2:0", "b0:0/b0,2:0"):
        assert formula.is_compiled(lineage) == (compile and "/" not in lineage)
        assert not uncompiled.is_compiled(lineage)
        run = on_special_values(evaluate, lineage, torch.float64)
        decomposed = on_special_values(myops.decompositions()[evaluate], lineage, torch.float64)
        ours = run(f"{name}@{formula.version}")
        torch.testing.assert_close(ours, run(uncompiled.text), rtol=0, atol=0, equal_nan=True)
        # Only NaN, the infinities and whether a result is finite: large arguments cancel. At -720
        # an exponential is subnormal, which ATen and myops each flush in places of their own.
        for pair in zip(ours, decomposed(uncompiled.text), strict=True):
            kinds = [torch.where(result.isfinite() | UNDERFLOWS, 0, result) for result in pair]
            torch.testing.assert_close(
                *kinds, equal_nan=True, msg=lambda text, at=lineage: at + text
            )


@engines
@pytest.mark.parametrize(("zero_absorbs", "at_zero"), [(False, math.nan), (True, 0)])
def test_a_zero_factor_absorbs_in_every_mode_or_in_none(compile, zero_absorbs, at_zero):
    op = defined(lambda x, y: x.sqrt() * y, compile, zero_absorbs=zero_absorbs)
    x, y = torch.zeros(3, requires_grad=True), torch.ones(3)
    factor = torch.tensor([0, 1, math.inf])
    found = [
        torch.autograd.grad(op(x, y), x, factor)[0],
        torch.func.jvp(lambda x: op(x, y), (x,), (factor,))[1],
        torch.func.jvp(op, (x, y), (factor, 0 * y))[1],
    ]
    expected = torch.tensor([at_zero, math.inf, math.inf])
    torch.testing.assert_close(found, [expected] * 3, equal_nan=True)


@engines
def test_zero_absorbs_stays_with_the_steps_that_asked_for_it(compile):
    def joined(x, y):
        return myops.swiglu(x, y.sqrt()) + torch.where(
            y > 2, y * (1 / (1 + y)), F.silu(x * (y == 2))
        )

    op = defined(joined, compile)
    x, y = torch.tensor([[-math.inf, 0, 1, -math.inf, 1], [1, -1, math.inf, 2, 1]])
    for ours in (op, decomposition_of(op)):
        torch.testing.assert_close(ours(x, y), joined(x, y), equal_nan=True)
    limit = defined(lambda x: myops.silu(x) + 1, compile)
    assert limit(torch.tensor([-math.inf])).item() == 1
    assert "\nabsorbing multiply" in _C.formula_of(f"anonymous::{limit.__name__}").text


def test_zero_absorbs_does_not_spread_along_a_laplacians_chain():
    def f(x):
        return myops.silu(x) + x * (1 / (1 + x))

    assert myops.laplacian(f, torch.tensor([[math.inf]]))[0].isnan().all()


@pytest.mark.build
def test_any_routine_can_be_compiled():
    """Several results, a third derivative, and a Laplacian's rows."""
    head = "myops formula 1\n{}(x; a=1)\nargument 0\nargument 1\nmultiply 0 1\nsin 2\ncos 2\n"
    x, a, *factors = torch.randn(6, 3, 50).unbind()
    sin, cos = torch.sin(a * x).double(), torch.cos(a * x).double()
    g, h, k, _ = factors
    for name, results, expected in (
        ("both", "3 4", {"": [sin, cos], "b0:0,1": [a * (g * cos - h * sin)]}),
        (
            "one",
            "3",
            {
                "b0:0/b0:0/b0:0": [-(a**3) * cos * g * h * k],
                "l0:1,0": [sin, a * cos * g, a * cos * h - a * a * sin * g * g],
            },
        ),
    ):
        formula = _C.Formula(head.format(name) + f"results {results}\n")
        build.load(build.Library("routines", formula, False, list(expected)).build())
        for lineage, wanted in expected.items():
            assert _C.Formula.named(f"routines::{name}").is_compiled(lineage)
            tensors = [x, a, *factors[: {"": 0, "b0:0/b0:0/b0:0": 3}.get(lineage, 2)]]
            count, key = len(tensors), f"routines::{name}@{formula.version}"
            actual = torch.ops.myops._evaluate(
                tensors, range(count), [0.0] * count, key, lineage, [-1] * len(wanted), x.dtype
            )
            for pair in zip(actual, wanted, strict=True):
                assert_near(*pair)


@pytest.mark.parametrize("name", [row.name for row in CATALOGUE])
def test_every_first_derivative_of_the_catalogue_has_a_loop(name):
    formula = _C.formula_of(f"myops::{name}")
    count = len(_C.read_signature(formula.signature)[2])
    for size in range(1, count + 1):
        for wanted in itertools.combinations(range(count), size):
            assert formula.is_compiled(f"b{','.join(map(str, wanted))}:0"), wanted


@pytest.mark.parametrize("in_place", [False, True])
def test_a_slope_is_differentiated_through_the_result(in_place):
    def run(tanh):
        x = torch.tensor([0.3, -0.8], dtype=torch.float64, requires_grad=True)
        y = tanh((x * 1)[:])
        y.register_hook(lambda gradient: 2 * gradient)
        (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        return torch.autograd.grad(slope.sum(), [x, y])

    ours = run(lambda x: myops.tanh(x, out=x if in_place else None))
    torch.testing.assert_close(ours, run(torch.tanh_ if in_place else torch.tanh))
