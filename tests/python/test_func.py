"""torch.func, against the same transforms of the eager formula."""

import pytest
import torch
from torch import func
from torch.utils import _pytree as pytree

import myops
from checks import assert_near


def total(f):
    return lambda *arguments: f(*arguments).sum()


def every(arguments):
    return tuple(range(len(arguments)))


TRANSFORMS = {
    "grad": lambda f, a: func.grad(total(f), every(a))(*a),
    "vjp": lambda f, a: func.vjp(f, *a)[1](a[0].cos()),
    "jvp": lambda f, a: func.jvp(f, a, tuple(x.cos() for x in a)),
    "jacrev": lambda f, a: func.jacrev(f, every(a))(*a),
    "jacfwd": lambda f, a: func.jacfwd(f, every(a))(*a),
    "hessian": lambda f, a: func.hessian(total(f), every(a))(*a),
    "jacfwd_of_jacfwd": lambda f, a: func.jacfwd(func.jacfwd(f, len(a) - 1))(*a),
    "third_order": lambda f, a: func.jacrev(func.jacfwd(func.jacrev(f)), len(a) - 1)(*a),
    "per_sample_gradients": lambda f, a: func.vmap(
        func.grad(total(f), every(a)), (0,) + (None,) * (len(a) - 1)
    )(*a),
    "batched_last_argument": lambda f, a: func.vmap(f, (None,) * (len(a) - 1) + (-1,))(
        *a[:-1], torch.stack([a[-1], 2 * a[-1]], -1)
    ),
    "nested_vmap": lambda f, a: func.vmap(
        lambda last: func.vmap(lambda x: f(x, *a[1:-1], *[last][: len(a) - 1]), 1)(a[0][..., None])
    )(a[-1]),
    "grad_of_vmap": lambda f, a: func.grad(total(func.vmap(f, -1)), every(a))(*a),
    "functionalize": lambda f, a: func.functionalize(f)(*a),
    "grad_of_functionalize": lambda f, a: func.grad(total(func.functionalize(f)), every(a))(*a),
}


@pytest.fixture(autouse=True)
def _no_slow_fallback():
    torch._C._functorch._set_vmap_fallback_enabled(False)
    yield
    torch._C._functorch._set_vmap_fallback_enabled(True)


def in_place(op):
    def run(x, *rest):
        # Under vmap, what is written must be batched wherever another argument is.
        written = x + sum(0 * argument for argument in rest) if rest else x.clone()
        result = op.function(written, *rest, out=written)
        assert result is written
        return result

    return run


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("writes", [False, True], ids=["fresh", "in_place"])
def test_transform(op, device, name, writes):
    arguments = tuple(op.sample([2, 3], torch.float64, device, [3]))
    actual = TRANSFORMS[name](in_place(op) if writes else op.function, arguments)
    expected = TRANSFORMS[name](op.reference, arguments)
    for pair in zip(pytree.tree_leaves(actual), pytree.tree_leaves(expected), strict=True):
        assert_near(*pair)


def test_an_in_place_module_passes_its_gradient_on():
    x = torch.randn(5)
    actual = func.grad(lambda x: myops.nn.ELU(inplace=True)(2 * x).sum())(x)
    assert_near(actual, func.grad(lambda x: torch.nn.functional.elu(2 * x).sum())(x))


@pytest.mark.parametrize("name", ["elu", "celu"])
def test_vectorised_jacobians_leak_nothing_from_the_branch_not_taken(name):
    x = torch.tensor([100.0, -1.0], requires_grad=True)
    jacobian = torch.autograd.functional.jacobian(
        getattr(myops, name), x, create_graph=True, vectorize=True
    )
    assert torch.autograd.grad(jacobian.sum(), x)[0].tolist() == pytest.approx([0, 0.36787944])


def test_vmap_keeps_the_type_of_one_sample():
    gate, up = torch.randn(4, 3).bfloat16(), torch.randn(4)
    assert func.vmap(myops.swiglu)(gate, up).dtype == torch.mul(gate[0], up[0]).dtype


def test_an_ensemble_of_modules(op):
    module = op.module_class(*op.numbers, learnable=True, channels=3, dim=-1)
    stacked = {name: torch.rand(2, 3) + 0.5 for name in op.parameters}
    inputs = op.sample([2, 4, 3])[: op.inputs]
    actual = func.vmap(lambda p, *x: func.functional_call(module, p, x))(stacked, *inputs)
    assert_near(actual, op.reference(*inputs, *(p[:, None] for p in stacked.values())))
