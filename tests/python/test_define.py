"""myops.define on code as people write it. The operator table also holds four of its formulas."""

import functools
import math
import random
import threading
import warnings
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.autograd.function import once_differentiable

import myops
from checks import assert_near, reloaded_script
from derivatives import assert_same_derivatives, decomposition_of, defined
from published import TruncatedExp
from table import FLOATS

CAPTURED = torch.ones(3)
LEARNED = torch.nn.Parameter(torch.ones(()))
COUNTER = torch.zeros(())
X = torch.cat([torch.tensor([-1.0, 0.0, 0.5, 1.0, 20.0]), torch.randn(55)]).double().view(3, 4, 5)
P = torch.tensor(0.75, dtype=torch.float64)


def masked(x, p=1.0):
    result = torch.zeros(x.shape, dtype=x.dtype)
    above = x > 0
    result[above] = torch.log1p(x[above]) * p
    result[x < -0.5] = -1
    result[~above] += x[~above].square()
    return result


def in_place(x, p=1.0):
    y = (x * p).sin_()
    y.view(-1).mul_(2).add_(x.flatten())
    y.masked_fill_(y > 1.5, 1.5)
    torch.add(x.detach(), 1, out=(z := torch.empty_like(x)))
    y /= z.abs() + 1
    return F.leaky_relu_(y.addcmul_(x, x, value=0.5))


def unseen_write(x, p=1.0):
    y = x * p
    y.data.clamp_(-0.5, 0.5)
    with torch.no_grad():
        y.add_(x.floor())
    z = y + 1
    z.data = z.data.round()
    return y.sin() * z


@pytest.mark.parametrize(
    "function",
    [
        masked,
        in_place,
        unseen_write,
        lambda x, p=1.0: x * ((x > 0) + (x > 0.7)) + (x < p) * (x > -1) + (x < 0).int() * 2,
        lambda x, p=1.0: (
            (x.transpose(0, 1) * p).contiguous().sin().transpose(0, 1)[None].squeeze(0)
        ),
        lambda x, p=1.0: np.float32(0.5) * x + x / np.sqrt(2) + x.new_tensor(0.1) * torch.tensor(3),
        lambda x, p=1.0: x * myops.gaussian(x, p, 0.5) + myops.snake(x, p) + myops.tanh(x),
        lambda x, p=1.0: x.long() * x + torch.ones_like(x) * p,
        lambda x, p=1.0: torch.sqrt(F.relu(x)) + torch.where(x > 0, x, 0.0) ** 0.25,
        lambda x, p=1.0: torch.exp(-(x**2) / (2 * p**2)) + torch.exp(-x * x) + x**0 + p**-2,
    ],
)
def test_ordinary_habits(function):
    op = defined(function)
    for path in ([0, 0], [1, 0]):
        assert_same_derivatives(op, function, [X, P], path)


def test_callables_and_frozen_defaults():
    def smooth(x, scale=torch.tensor(2.0), approximate="tanh", inplace=True, centred=True, _=None):  # noqa: B008
        return F.gelu(x * scale, approximate=approximate) - (0.5 if centred else 0)

    op = myops.define("plain", compile=False)(functools.partial(smooth, scale=3))
    assert "smooth(Tensor self, Scalar scale=3.)" in str(torch.ops.plain.smooth.default._schema)
    assert_near(op(X), F.gelu(3 * X, approximate="tanh") - 0.5)
    for function in (F.elu, F.gelu, torch.erf, torch.nn.Mish(), TruncatedExp.apply):
        assert_near(myops.define("plain", compile=False)(function)(X), function(X))
    with pytest.raises(ValueError, match="a lambda has no name"):
        myops.define("plain")(lambda x: x)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_constants_are_right_for_each_type(dtype):
    op = defined(lambda x: x * 0 + torch.finfo(x.dtype).eps)
    for ours in (op, decomposition_of(op)):
        assert ours(torch.ones(1, dtype=dtype)).item() == torch.finfo(dtype).eps
    assert defined(lambda x: x.float() * 2)(torch.ones(1, dtype=dtype)).dtype == dtype


class Reverse(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x)
    backward = staticmethod(lambda _, grad: -grad)


class ClipGradient(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone())
    backward = staticmethod(lambda _, grad: grad.clamp(-0.75, 0.75))


class FromResult(torch.autograd.Function):
    @staticmethod
    def forward(x, gain):
        return torch.tanh(x)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(output, inputs[1])

    @staticmethod
    def backward(ctx, grad):
        y, gain = ctx.saved_tensors
        return grad * gain * (1 - y * y), (grad * y).sum() / 2


class Binarise(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        ctx.outside = x.abs() > 1
        return x.sign_()

    @staticmethod
    def backward(ctx, grad):
        passed = grad.clone()
        passed[ctx.outside] = 0
        return passed


CUSTOM = [
    lambda x, p=1.0: TruncatedExp.apply(x * p) * x,
    lambda x, p=1.0: (
        Reverse.apply(Reverse.apply(x).sin() * p) + Reverse.apply(Reverse.apply(x)) ** 2
    ),
    lambda x, p=1.0: 2 * ClipGradient.apply(x * p).sin() + x,
    lambda x, p=1.0: FromResult.apply(x, p) * x,
    lambda x, p=1.0: Binarise.apply(x * p) * x.sin(),
]


@pytest.mark.parametrize(
    ("function", "compile"),
    [(function, False) for function in CUSTOM]
    + [pytest.param(function, True, marks=pytest.mark.build) for function in CUSTOM[2:4]],
)
def test_a_function_keeps_its_own_backward(function, compile):
    op = defined(function, compile)
    for path in ([0, 0, 0], [0, 1], [1, 0]):
        for ours in (op, decomposition_of(op)):
            assert_same_derivatives(ours, function, [X, P], path)


def test_higher_orders_differentiate_a_backward_that_eager_cannot():
    class Once(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.round()

        @staticmethod
        @once_differentiable
        def backward(ctx, grad):
            return grad * ctx.saved_tensors[0].cos()

    def alike(x):
        return x.sin() + (x.round() - x.sin()).detach()

    op = defined(Once.apply)
    assert_same_derivatives(op, alike, [X], [0, 0, 0])
    assert_near(torch.func.jvp(op, (X,), (X,))[1], X * X.cos())


def test_a_decomposed_program_keeps_a_custom_gradient():
    module = defined(TruncatedExp.apply).Module()
    program = torch.export.export(module, (X,)).run_decompositions(myops.decompositions())
    assert "anonymous" not in program.graph_module.code
    assert_same_derivatives(program.module(), TruncatedExp.apply, [X], [0])


def test_keywords_untaken_branches_and_ieee_rules():
    @myops.define("plain", compile=False)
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


def too_long(x):
    while True:
        x = x.sin()


@pytest.mark.parametrize(
    ("formula", "pattern"),
    [
        (lambda x: x / x.sum(), "sum is a reduction over every axis"),
        (lambda x: F.softmax(x, 0), "counts an axis from the front"),
        (lambda x: x - x.max(), "max is a reduction"),
        (lambda x: x[0], "indexing.*torch.where"),
        (lambda x: torch.cat([x, x]), "cat changes the shape"),
        (lambda x: x.flatten(), "another shape or order"),
        (lambda x: x + x.mT.reshape(x.shape), "pairs different elements"),
        (lambda x: x[x > 0] + x[x < 0], "pairs different elements"),
        (lambda x, a=1.0: x * a.view(1, -1, 1), "changes a parameter's shape"),
        (lambda x: x * min(1.0, 64 / x.size(-1)), "depends on a tensor's size"),
        (lambda x: x * min(1.0, 640.0 / x.size(-1)), "depends on a tensor's size"),
        (lambda x: x * (2 if x.size(-1) == 768 else 3), "depends on a tensor's size"),
        (lambda x: x * (2 if x.dim() == 5 else 3), "depends on a tensor's size"),
        (lambda x: x * (2 if x.is_cuda else 3), "values depend on is_cuda"),
        (lambda x: x * (2 if x.device.type == "cuda" else 3), "values depend on device"),
        (lambda x: x * (2 if x.requires_grad else 3), "values depend on requires_grad"),
        (lambda x: x if x > 0 else -x, "Python if.*torch.where"),
        (lambda x: x * CAPTURED, "captured tensor.*pass it as an argument"),
        (lambda x: x * LEARNED.exp(), "captured tensor that learns"),
        (lambda x: x * COUNTER.add_(1), "writes to a captured tensor"),
        (lambda x: x + torch.randn_like(x), "randn_like is random"),
        (lambda x: x * torch.rand(()), "rand is random"),
        (lambda x: F.dropout(x), "dropout is random"),
        (lambda x: x * random.random(), "random"),
        (lambda x, a=1.0: x * math.exp(a), "math module.*torch.exp"),
        (lambda x: np.tanh(x), "NumPy"),
        (lambda x: torch.lgamma(x), "lgamma is not supported"),
        (lambda x: x.half().float(), "half gives torch.float16"),
        (lambda x: x * 1j, "real numbers"),
        (lambda x: x.nothing(), "fails on sample tensors.*nothing"),
        (lambda x: x.sin() if x.dtype == torch.half else x.cos(), "depend on the tensors' type"),
    ],
)
def test_refusals_name_the_line(formula, pattern):
    with pytest.raises(ValueError, match=f"myops.define: refused: .*{pattern}") as caught:
        myops.define("nowhere", name="refused")(formula)
    _, place = str(caught.value).splitlines()
    assert place.startswith(f"  {__file__}:{formula.__code__.co_firstlineno}: (lambda")


@pytest.mark.parametrize(
    ("formula", "pattern"),
    [
        (lambda x: {"x": x}, "must return a tensor"),
        (lambda x, out=1.0: x, "cannot be 'out'"),
        (lambda x, σ=1.0: x, "identifier"),
        (lambda x, a=math.inf: x, "default of a must be a finite number"),
        (lambda x, a=10**400: x, "default of a must be a finite number"),
        (lambda x, a=CAPTURED: x, "default of a must be a finite number"),
        (lambda x, double=1.0, double_=2.0: x, "two parameters would be stored as double_"),
        (lambda a=1.0: a, "must begin with its inputs"),
        (lambda *xs: xs[0], "Name each argument"),
        (eval(f"lambda {', '.join(f'a{i}' for i in range(65))}: a0"), "at most 64 arguments"),
        (too_long, "at most 2000 operations"),
    ],
)
def test_refusals_of_a_declaration(formula, pattern):
    with pytest.raises(ValueError, match=f"myops.define: refused: .*{pattern}"):
        myops.define("nowhere", name="refused")(formula)


@pytest.mark.parametrize(
    "name", ["my lib", 'a"; abort(); "', "lib\n", "myops", "aten", "", too_long]
)
def test_names_are_checked(name):
    with pytest.raises(ValueError, match="the library's name"):
        myops.define(name)


def test_a_forgotten_library_is_shown_its_place():
    with pytest.raises(ValueError, match=r'@myops\.define\("mylib"\)'):
        myops.define(too_long)


def test_another_thread_may_draw_random_numbers():
    def cube(x):
        loader = threading.Thread(target=lambda: (torch.rand(3), random.random()))
        loader.start()
        loader.join()
        return x * x * x

    assert_near(defined(cube)(X), X**3)


def test_the_callers_modes_do_not_matter():
    with torch.inference_mode(), torch.device("meta"), torch.autocast("cpu"):
        op = defined(lambda x: TruncatedExp.apply(x) * torch.tensor(2.0))
    assert_same_derivatives(op, lambda x: 2 * TruncatedExp.apply(x), [X])


def define_scaling(factor):
    @myops.define("edited", compile=False)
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
    with pytest.warns(UserWarning, match="the same code has given edited::scaling another formula"):
        define_scaling(3)
    assert compiled_slope() == [3, 3]
    recorded = first(torch.ones(1, requires_grad=True))
    assert recorded.item() == 3
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        define_scaling(3)
        recorded.backward(retain_graph=True)
        assert myops.define("edited", name="scaling", compile=False)(lambda x: -x) is first
    with pytest.raises(RuntimeError, match="redefined"):
        recorded.backward()
    with pytest.raises(ValueError, match=r"already defined as scaling\(x\)"):
        myops.define("edited", name="scaling")(lambda x, factor=2.0: factor * x)


def test_sizes_may_be_read_for_a_reshape():
    op = defined(lambda x: x.reshape(x.shape[0], x.numel() // x.size(0)).sin().view(x.shape))
    assert_near(op(X), X.sin())


def _asserts_its_width(x):
    assert x.shape[-1] >= 2
    return x * torch.sigmoid(x + torch.zeros(1, device=x.device))


@pytest.mark.parametrize(
    "function",
    [
        _asserts_its_width,
        lambda x: F.silu(x) if x.is_cuda else x * x.sigmoid(),
        lambda x: x * x.sigmoid() if x.requires_grad else x.sigmoid().mul_(x),
    ],
)
def test_a_question_that_changes_no_value_may_be_asked(function):
    x = torch.randn(5)
    torch.testing.assert_close(defined(function)(x), F.silu(x))


def test_powers_are_exact_and_their_slopes_do_not_overflow():
    whole = torch.tensor([4.0, 16, 100], dtype=torch.float64)
    assert defined(lambda x: x**1.5)(whole).tolist() == [8, 64, 1000]
    far = torch.tensor([1.0, 1e4, 1e20], requires_grad=True)
    (slope,) = torch.autograd.grad(defined(lambda r: r**-12 - r**-6)(far).sum(), far)
    torch.testing.assert_close(slope, (6 * far.double() ** -7 - 12 * far.double() ** -13).float())


def test_an_interrupt_gets_through_and_the_definition_can_be_repeated():
    decorate = myops.define("plain", name="interrupted", compile=False)
    interrupt = mock.patch("torch.library.register_vmap", side_effect=KeyboardInterrupt)
    with interrupt, pytest.raises(KeyboardInterrupt):
        decorate(torch.sin)
    assert_near(torch.vmap(decorate(torch.sin))(X), X.sin())


def test_the_probe_catches_what_tracing_cannot_see_and_registers_nothing():
    def by_size(x):
        return x * (2 if x.numel() > 999 else 5)

    with pytest.raises(ValueError, match="but the operator built from it gives"):
        myops.define("plain")(by_size)
    assert not hasattr(torch.ops.plain, "by_size")
