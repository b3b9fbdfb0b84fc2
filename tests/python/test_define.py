"""myops.define. The operator table also holds four formulas that are made with it."""

import math
import os
import random
import signal
import subprocess
import sys
import textwrap
import time

import pytest
import torch
import torch.nn.functional as F

import myops
from checks import HAS_TORCHSCRIPT, assert_near, reloaded_script
from myops import _C
from table import BY_NAME

pytestmark = pytest.mark.build
CAPTURED = torch.ones(3)

# Each takes x, and a parameter p that is positive. KINKS are among the values of x.
KINKS = [-1.0, 0.0, 0.5, 1.0]
SMOOTH = [
    lambda x, p: torch.add(x, p, alpha=2) - 1 / p + (2 - x) * -x / 3 + x.sub(p).div(4).neg(),
    lambda x, p: x**3 + p**-2 + p**0.5 + p**-0.5 + p**1.5 + 2**x + torch.pow(p, x) + x**0,
    lambda x, p: x.square() + torch.sqrt(p) + p.rsqrt() + torch.reciprocal(p),
    lambda x, p: x.exp() + torch.expm1(x) + p.log() + torch.log1p(p),
    lambda x, p: torch.exp(-(x**2) / (2 * p**2)) + torch.exp(-x * x) + torch.exp(x * x / 9),
    lambda x, p: torch.sin(x) * p.cos() + x.atan() + torch.sinh(x) * p.cosh(),
    lambda x, p: F.tanh(x) + F.sigmoid(p) + torch.erf(x) + torch.special.expit(x),
    lambda x, p: F.silu(x) + F.gelu(x) + F.gelu(p, approximate="tanh") + F.softplus(x, 2, 3),
]
KINKED = [
    lambda x, p: abs(x) + x.sign() * p + torch.floor(x) * x + F.relu(x) + (x - 1).relu(),
    lambda x, p: torch.clamp(x, -1, 1) + 2 * x.clamp(min=0) + 4 * x.clamp(max=p),
    lambda x, p: torch.maximum(x, p) + 2 * x.minimum(p) + 4 * torch.max(x, torch.zeros_like(x)),
    lambda x, p: torch.where((x > 0) & ~(x >= p) | (x == -1), x, 2.0) + x.where(x != 0, p),
    lambda x, p: x * (x <= 0) + (x < p).float() * p + x.detach() * x,
    lambda x, p: torch.sqrt(F.relu(x)) + torch.where(x > 0, x, 0.0) ** 0.25,
]


def selecting(formulas):
    """One operator for many formulas, to spare builds: the input `which` chooses among them."""

    def select(x, which, p=1.0):
        result = x
        for index, formula in enumerate(formulas):
            result = torch.where(which == index, formula(x, p), result)
        return result

    return select


def derivatives(function, leaves, orders):
    results = [function(*leaves)]
    for _ in range(orders):
        total = results[-1].sum() + 0 * leaves[0].sum()
        results += reversed(
            torch.autograd.grad(total, leaves, create_graph=True, materialize_grads=True)
        )
    return results


def check_formulas(library, formulas, orders):
    select = myops.define(library)(selecting(formulas))
    x = torch.cat([torch.tensor(KINKS), torch.randn(60)]).double().requires_grad_()
    p = torch.cat([torch.full([4], 0.5), torch.rand(60) + 0.5]).double().requires_grad_()
    for index, formula in enumerate(formulas):
        which = torch.tensor(float(index))
        actual = derivatives(lambda x, p, which=which: select(x, which, p), (x, p), orders)
        for ours, expected in zip(actual, derivatives(formula, (x, p), orders), strict=True):
            torch.testing.assert_close(ours, expected, rtol=1e-9, atol=1e-9, msg=f"formula {index}")
        decompose = myops.decompositions()[getattr(torch.ops, library).select.Tensor]
        assert_near(decompose(x.detach(), which, p.detach()), actual[0])


def test_smooth_operations():
    check_formulas("smooth", SMOOTH, orders=2)


def test_kinks_have_the_gradients_of_pytorch():
    check_formulas("kinked", KINKED, orders=1)


def random_formula(rng, depth):
    if depth == 0:
        return rng.choice([lambda x, p: x, lambda x, p: x * 0.7, lambda x, p: p])
    a, b = random_formula(rng, depth - 1), random_formula(rng, rng.randrange(depth))
    unary = rng.choice([torch.sin, torch.tanh, torch.atan, torch.erf, F.silu, F.softplus, F.gelu])
    binary = rng.choice(
        [
            torch.mul,
            torch.sub,
            lambda u, v: u / (1 + v**2),
            lambda u, v: torch.where(u > 0.2, u, v),
            lambda u, v: u * torch.exp(-(v**2)),
        ]
    )
    return lambda x, p: binary(unary(a(x, p)), b(x, p))


def test_random_formulas():
    rng = random.Random(0)
    check_formulas("drawn", [random_formula(rng, 3) for _ in range(4)], orders=2)


def test_keywords_untaken_branches_and_ieee_rules():
    @myops.define("plain")
    def template(x, double=2.0, *, int=1e-6):
        return torch.where(x > 0, torch.log(x) * torch.exp(-x), double * x + int)

    x = torch.tensor([-1.0, 0.0, math.inf], requires_grad=True)
    result = template(x, int=1)
    assert result.tolist() == pytest.approx([-1, 1, math.nan], nan_ok=True)
    assert torch.autograd.grad(result.sum(), x)[0][:2].tolist() == [2, 2]
    assert torch.ops.plain.template(x, double=3)[0].item() == pytest.approx(-3)
    module = template.Module(double=4.0, learnable="double").double()
    assert list(module.state_dict()) == ["double_"]
    for twin in (module, *reloaded_script(module)):
        assert twin(x)[0].item() == pytest.approx(-4)


def test_a_parameter_where_torch_wants_a_number():
    @myops.define("plain")
    def capped(x, cap=6.0):
        return torch.sin(30 * x.float().clamp(0, cap)).type_as(x)

    x = torch.tensor([-1.0, 0.25, 9.0])
    assert_near(capped(x, torch.tensor(0.5)), torch.sin(30 * x.clamp(0, 0.5)))


def too_long(x):
    while True:
        x = x.sin()


@pytest.mark.parametrize(
    ("formula", "pattern"),
    [
        (lambda x: x / x.sum(), "sum is a reduction.*Compute it outside"),
        (lambda x: F.softmax(x, 0), "softmax is a reduction"),
        (lambda x: x - x.max(), "max over a tensor is a reduction"),
        (lambda x: x[0], "indexing.*torch.where"),
        (lambda x: x if x > 0 else -x, "Python if.*torch.where"),
        (lambda x: x * CAPTURED, "captured tensor.*pass it as an argument"),
        (lambda x: CAPTURED * x, "captured tensor"),
        (lambda x: x + torch.randn_like(x), "randn_like is random"),
        (lambda x: F.dropout(x), "dropout is random"),
        (lambda x: x * random.random(), "random"),
        (lambda x: math.exp(x), "math module.*torch.exp"),
        (lambda x: x.exp_(), "exp_ writes in place. Use exp"),
        (lambda x: torch.lgamma(x), "lgamma is not supported.*in terms of: abs"),
        (lambda x: torch.div(x, 2, rounding_mode="floor"), "rounding_mode"),
        (lambda x: x.to(x.dtype), "to is not supported.*type_as"),
        (lambda x: x * 1j, "real numbers"),
        (lambda x: (x, x), "must return one value"),
        (lambda x, out=1.0: x, "cannot be 'out'"),
        (lambda x, σ=1.0: x, "identifier"),
        (lambda x, a="1); abort(": x, "default of a must be a finite number"),
        (lambda a=1.0: a, "must begin with its inputs"),
        (lambda *xs: xs[0], "Name each argument"),
        (lambda a, b, c, d, e, f, g, h, i, j, k, m, n, o, p, q, r: a, "at most 16 arguments"),
        (too_long, "at most 200 operations"),
    ],
)
def test_refusals(formula, pattern):
    formula.__name__ = "refused"
    with pytest.raises(ValueError, match=f"myops.define: refused: .*{pattern}"):
        myops.define("nowhere")(formula)


@pytest.mark.parametrize(
    "name", ["my lib", 'a"; abort(); "', "lib\n", "myops", "aten", "", too_long]
)
def test_names_are_checked(name):
    with pytest.raises(ValueError, match="the library's name"):
        myops.define(name)


def define_scaling(factor):
    @myops.define("edited")
    def scaling(x):
        return x if factor == 1 else factor * x

    return scaling


def test_editing_a_formula():
    def compiled_slope():
        x = torch.ones(2, requires_grad=True)
        run = torch.compile(lambda x: torch.ops.edited.scaling(x), fullgraph=True)
        return torch.autograd.grad(run(x).sum(), x)[0].tolist()

    first = define_scaling(1)
    assert compiled_slope() == [1, 1]
    define_scaling(3)
    assert compiled_slope() == [3, 3]
    recorded = first(torch.ones(1, requires_grad=True))
    assert recorded.item() == 3
    define_scaling(3)
    recorded.backward(retain_graph=True)
    assert define_scaling(1)(torch.ones(1)).item() == 1
    with pytest.raises(RuntimeError, match="redefined"):
        recorded.backward()

    def scaling(x, factor=2.0):
        return factor * x

    with pytest.raises(ValueError, match=r"already defined as scaling\(x\)"):
        myops.define("edited")(scaling)


def test_the_probe_catches_a_function_that_is_not_a_formula():
    factors = iter([2, 5])

    def unsteady(x):
        return next(factors) * x

    with pytest.raises(ValueError, match="but the operator built from it gives"):
        myops.define("plain")(unsteady)


class Rounding(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x + (x.floor() - x))
    backward = staticmethod(lambda _, gradient: gradient)


def rounding_without_grad(x):
    with torch.no_grad():
        change = x.floor() - x
    return x + change


@pytest.mark.parametrize("formula", [Rounding.apply, rounding_without_grad])
def test_the_probe_catches_a_gradient_that_tracing_cannot_see(formula):
    def straight_through(x):
        return formula(x)

    with pytest.raises(ValueError, match=r"gives the gradient 1, but .* gives 0\. .*Use detach"):
        myops.define("plain")(straight_through)


SCRIPT = """
import torch, myops

@myops.define("ranks")
def cube(x):
    return x**3

print(cube(torch.tensor(2.0)).item(), cube.library_path)
"""


def test_the_cache_survives_a_killed_build_and_eight_ranks(tmp_path):
    cache = tmp_path / "a 'b' \"c\", $(d)"
    options = {"env": os.environ | {"MYOPS_CACHE_DIR": str(cache)}, "text": True}
    killed = subprocess.Popen([sys.executable, "-c", SCRIPT], start_new_session=True, **options)
    while not list(cache.glob("*/*.partial*/formula.h")):
        assert killed.poll() is None
        time.sleep(0.05)
    os.killpg(killed.pid, signal.SIGKILL)
    killed.wait()

    options |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    ranks = [subprocess.Popen([sys.executable, "-c", SCRIPT], **options) for _ in range(8)]
    printed, logged = zip(*(rank.communicate() for rank in ranks), strict=True)
    (library,) = cache.glob("*/*/*.so")
    assert set(printed) == {f"8.0 {library}\n"}
    assert "".join(logged).count("myops: building ranks::cube") == 1
    assert library.parents[1].stat().st_mode & 0o077 == 0


def test_a_cache_that_others_can_write_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("MYOPS_CACHE_DIR", str(tmp_path))
    (folder := tmp_path / f"user-{os.getuid()}").mkdir()
    folder.chmod(0o777)
    with pytest.raises(PermissionError, match="others can write"):
        define_scaling(1)


def test_without_a_compiler(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CXX", raising=False)
    with pytest.raises(FileNotFoundError, match=r"needs a C\+\+20 compiler.*apt install g\+\+"):
        define_scaling(1)


def test_the_library_loads_without_myops(tmp_path):
    op = BY_NAME["laplace"]
    call = "torch.ops.table.laplace(x, 2.0)"
    if HAS_TORCHSCRIPT:
        torch.jit.script(op.module_class(2.0, learnable=True)).save(tmp_path / "model.pt")
        call = "torch.jit.load(sys.argv[2])(x)"
    script = f"""
        import sys, torch
        torch.ops.load_library(sys.argv[1])
        x = torch.tensor([2.0], requires_grad=True)
        {call}.backward()
        assert "myops" not in sys.modules
        print(x.grad.item())
    """
    arguments = [textwrap.dedent(script), op.function.library_path, tmp_path / "model.pt"]
    printed = subprocess.check_output([sys.executable, "-c", *arguments])
    assert float(printed) == pytest.approx(-math.exp(-1) / 2)


def test_cuda_kernels_on_request():
    def halve(x):
        return x / 2

    if not _C.built_with_cuda():
        with pytest.raises(FileNotFoundError, match="myops was built without CUDA"):
            myops.define("requested", cuda=True)(halve)
        return
    defined = myops.define("requested", cuda=True)(halve)
    assert defined(torch.ones(1)).item() == 0.5
    with open(defined.library_path, "rb") as library:
        assert b".nv_fatbin" in library.read()
