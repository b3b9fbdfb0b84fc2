"""myops.derivatives against nested autograd and against closed forms, in float64."""

import copy
import math
import random
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import myops
from checks import HAS_TORCHSCRIPT
from equations import EQUATIONS, SignedDistance, nested, tanh_network
from test_laplacian import QUICK, Cube, model_of


@pytest.fixture(autouse=True)
def _in_float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def check(f, wanted, leaves=(), reference=None, shape=(5, 2), device="cpu", strict=True, **options):
    """The results, and their gradients in x and in the leaves."""
    x = torch.randn(shape, device=device, requires_grad=True)
    actual = myops.derivatives(f, x, *wanted, strict=strict, **options)
    found = []
    for results in (actual, nested(reference or f, x, *wanted)):
        loss = sum((y * (i + 1 + y.detach()).cos()).sum() for i, y in enumerate(results))
        gradients = torch.autograd.grad(loss + 0 * x.sum(), [x, *leaves], materialize_grads=True)
        found.append([*results, *gradients])
    for ours, exact in zip(*found, strict=True):
        torch.testing.assert_close(
            ours, exact, rtol=1e-7, atol=1e-8 * (1 + exact.abs().max().item())
        )


@pytest.mark.parametrize("name", EQUATIONS)
def test_equations(name, device):
    outputs, wanted, _ = EQUATIONS[name]
    model = tanh_network(2, 6, 6, outputs).to(device)
    check(model, wanted, list(model.parameters()), device=device)


@pytest.mark.parametrize("seed", range(20))
def test_random_derivatives_of_random_models(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)

    def columns():
        return tuple(sorted(draw.choices(range(3), k=draw.randint(0, 3))))

    scale = torch.tensor(0.7, requires_grad=True)
    weights = [1, -2.5, scale, torch.rand(5)]
    wanted = [columns(), *({columns(): draw.choice(weights) for _ in range(3)} for _ in range(2))]
    f, leaves, reference = model_of(draw.choices(list(QUICK), k=2))
    check(f, wanted, [*leaves, scale], reference, (5, 3))


def test_the_sixth_and_the_eighth_order():
    x = torch.randn(7, 2)

    def f(x):
        return (x[:, 0] + 2 * x[:, 1]).sin() * x[:, 0].exp()

    for columns in ("xxyyyy", "xxxxxxxx"):
        rate = (1 + 1j) ** columns.count("x") * 2j ** columns.count("y")
        expected = (rate * torch.exp((1 + 1j) * x[:, 0] + 2j * x[:, 1])).imag
        torch.testing.assert_close(myops.derivatives(f, x, columns, axes="xy")[0], expected)


def matrices(x):
    return (x[:, :, None] * torch.arange(9.0).cos()).sum(1).sin().view(-1, 3, 3) + 2 * torch.eye(3)


def accumulated(x):
    total = torch.zeros(len(x), 3)
    column = total[:, 1]
    total += x[:, :1].sin()
    total[:, :2] *= x
    total[:, [0, 2]] = x.cos() * total[:, :2].clone()
    return total * column[:, None]


def as_siren_does(x):
    x = x.clone().detach().requires_grad_(True)
    x.requires_grad = True
    return x.prod(1).sin()


def overwritten_constant(x):
    phase, total = torch.zeros(2), 0
    for k in range(3):
        phase.numpy()[:] = k
        total = total + (x + phase).sin()
    return total


def masked_and_reshaped(x):
    h = torch.ones(3) @ (x[:, :1] * torch.arange(3.0)).sin().T
    h[h < 0] = 0
    return h.unsqueeze_(1) * x


def with_a_view_made_under_no_grad(x):
    with torch.no_grad():
        first = x[:, :1]
    return (first * x).sin()


FUNCTIONS = {
    "matmul": lambda x: matrices(x) @ matrices(x.flip(1)),
    "inv": lambda x: torch.linalg.inv(matrices(x)),
    "slogdet": lambda x: math.prod(torch.linalg.slogdet(-matrices(x))),
    "solve": lambda x: torch.linalg.solve(matrices(x), matrices(x)[..., :2].cos()),
    "solve for a vector": lambda x: torch.linalg.solve(matrices(x), torch.ones(3)),
    "solve with a constant": lambda x: torch.linalg.solve(torch.eye(3) + 0.2, matrices(x)),
    "erfinv and lgamma": lambda x: torch.special.i0(x.sin()) * torch.lgamma(2 + x * x),
    "an inner gradient": torch.vmap(torch.func.grad(lambda z: z.prod().sin())),
    "a convolution over points": lambda x: F.conv1d(x.T[None], torch.ones(3, 2, 1))[0].T.sin(),
    "points last": lambda x: (torch.ones(3, 2) @ x.T).sin().cumsum(0).T,
    "points merged": lambda x: x.flatten().sin().repeat(2).view(2, -1, 2).prod(0),
    **{
        f.__name__: f
        for f in (
            accumulated,
            overwritten_constant,
            masked_and_reshaped,
            with_a_view_made_under_no_grad,
        )
    },
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_quick_rules_to_the_third_order(name):
    scale = torch.tensor(0.8, requires_grad=True)
    wanted = [(), (0,), (0, 1, 1), {(0, 0): scale, (1, 1, 1): 2, (0, 0, 1): -1}]
    check(lambda x: FUNCTIONS[name](x * scale), wanted, [scale])


@pytest.mark.parametrize("shape", [(2,), (1, 2), (3, 4, 2), (2, 1, 3, 2)], ids=str)
def test_points_may_have_any_number_of_axes(shape):
    model = tanh_network(2, 4, 3)
    wanted = [(), {(0, 0): torch.rand(shape[:-1]), (1, 1): 1}]
    check(model, wanted, list(model.parameters()), shape=shape)


def test_the_gradient_of_one_output_takes_reverse_mode():
    model = SignedDistance(24, 4, 2)
    check(model, [(), (0,), (1,), (2,)], list(model.parameters()), shape=(5, 3))
    with torch.autograd.profiler.profile() as profile:
        myops.derivatives(model, torch.rand(5, 3), (0,), (1,), (2,))
    names = {event.name for event in profile.function_events}
    assert names.isdisjoint({"myops::_taylor_rows", "aten::softplus"})


def test_modules_that_write_to_what_learns():
    cell = nn.GRUCell(2, 3)
    check(lambda x: cell(x, torch.ones(5, 3)), [(), (0, 1)], list(cell.parameters()))


def test_attention_inside_a_module_trains_in_reverse_mode():
    layer = nn.MultiheadAttention(2, 1, batch_first=True)

    def attend(need_weights):
        return lambda x: layer(*[x.view(-1, 3, 2)] * 3, need_weights=need_weights)[0].sum((1, 2))

    wanted = [(column,) for column in range(6)]
    check(attend(False), wanted, list(layer.parameters()), attend(True), (5, 6))


def test_a_result_may_be_written():
    u, u_x = myops.derivatives(lambda x: x.sin(), x := torch.rand(3, 1).requires_grad_(), (), (0,))
    u_x += u
    torch.testing.assert_close(u_x, x.sin() + x.cos())


def test_work_in_another_thread_is_not_lost():
    with ThreadPoolExecutor(1) as pool:

        def f(x):
            return pool.submit(lambda: x.sin()).result()

        with pytest.raises(RuntimeError, match="another thread"):
            check(f, [(0, 0)], strict=False)
        with pytest.warns(UserWarning, match="another thread"):
            check(f, [(0, 0)], strict=False, independent=True)


def written_before_it_is_attached(x):
    copy = x.detach().clone()
    copy[:, 0] += 1
    return copy.requires_grad_().sin()


def with_a_function(f):
    return lambda x: f(x) + 0 * Cube.apply(x).sum(1)


@pytest.mark.filterwarnings("ignore:myops")
@pytest.mark.parametrize("route", [lambda f: f, with_a_function], ids=["rows", "reverse"])
def test_each_route_means_the_same(route):
    wanted = [(), (0,), (0, 1)]
    check(route(as_siren_does), wanted, reference=lambda x: x.prod(1).sin(), strict=False)
    for leaf_of in (torch.autograd.Variable, torch.tensor):
        f = route(lambda x, leaf_of=leaf_of: leaf_of(x, requires_grad=True).prod(1).sin())
        check(f, wanted, reference=lambda x: x.prod(1).sin(), strict=False)
    check(route(lambda x: (x.detach() * x.sin()).prod(1)), wanted, strict=False)
    with pytest.raises(RuntimeError, match="mean along their axis mixes"):
        myops.derivatives(route(lambda x: (x - x.mean(0)).prod(1)), torch.rand(4, 2), (0,))


def test_a_slow_route_warns_once_and_names_the_line():
    def f(x):
        return torch.linalg.matrix_exp(matrices(x))

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            check(f, [(0, 1)], strict=False)
    assert [(w.filename, w.lineno) for w in caught] == [(__file__, f.__code__.co_firstlineno + 1)]
    with pytest.raises(RuntimeError, match="matrix_exp has no quick rule"):
        check(f, [(0, 1)])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: torch.cat([part.sin() for part in x.split(2)]),
        lambda x: x[[4, 3, 2, 1, 0]].sin().flip(0),
    ],
)
def test_what_may_mix_points_needs_the_users_word(f):
    with pytest.raises(RuntimeError, match=r"along their axis may mix.*independent=True"):
        check(f, [(0, 0)], strict=False)
    with pytest.warns(UserWarning, match="may mix"):
        myops.laplacian(f, torch.rand(5, 2))
    check(f, [(0, 0)], independent=True)


class SavesItsSlope(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x.cos())
        return x.sin()

    @staticmethod
    def backward(ctx, incoming):
        return incoming * ctx.saved_tensors[0]


@pytest.mark.filterwarnings("ignore:myops")
@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: (x[:, None] - x).square().sum((1, 2)), "sub of different points mixes"),
        (lambda x: x @ x.T, "mm of different points mixes"),
        (lambda x: x.sin().T, "first axes are not theirs"),
        (lambda x: x.view(-1).roll(1).view(2, 2), "may mix"),
        (lambda x: x - x[0], "may mix"),
        (written_before_it_is_attached, "made to require gradients"),
        (lambda x: SavesItsSlope.apply(x), "saves a tensor that it computes from x"),
        (torch.no_grad()(lambda x: x.sin()), "under no_grad"),
        (lambda x: (2 * x.detach()).requires_grad_().sin(), "made to require gradients"),
    ],
)
def test_refusals(f, message):
    with pytest.raises(RuntimeError, match=message):
        myops.derivatives(f, torch.rand(2, 2), (0, 0))


@pytest.mark.parametrize(
    ("wanted", "axes", "message"),
    [
        ([], None, "at least one"),
        (["x"], None, "needs names"),
        (["z"], "xy", "'z' of 'z' is not one of"),
        (["x"], "xx", "a letter of its own"),
        ([(2,)], None, "names a column"),
        ([0], None, "a tuple of column numbers"),
        ([(0,) * 9], None, "orders go up to 8"),
        ([{(0,): torch.ones(2)}], None, r"shape \[\] or \[3\]"),
    ],
)
def test_bad_arguments(wanted, axes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        myops.derivatives(torch.sin, torch.ones(3, 2), *wanted, axes=axes)


def test_a_column_that_is_not_asked_for_spoils_nothing():
    x = torch.tensor([[0.0, 0.6]])
    (u_xx,) = myops.derivatives(lambda x: x[:, 0].sqrt() + x[:, 1].sin(), x, "xx", axes="tx")
    torch.testing.assert_close(u_xx, -x[:, 1].sin())


@pytest.mark.parametrize("radius", [lambda x: x.norm(dim=1), lambda x: (x * x).sum(1).sqrt()])
def test_a_radial_function_at_its_centre_is_not_taken_for_flat(radius):
    (u_xx,) = myops.derivatives(lambda x: radius(x).cos(), torch.zeros(1, 2), (0, 0))
    assert u_xx.isnan() or u_xx == -1


def test_a_root_of_a_flat_zero_trains():
    def reference(x):
        return (layer(x).abs() ** 1.5 * (layer(x) > 0)).sum(1).sin()

    layer = nn.Linear(2, 2)
    check(
        lambda x: (layer(x).relu() ** 1.5).sum(1).sin(),
        [(0,), (0, 1)],
        list(layer.parameters()),
        reference,
    )


def test_a_lazy_module():
    check(nn.Sequential(nn.LazyLinear(2), nn.Tanh()), [(0, 1)])


WRAPPERS = {
    "checkpointed": lambda model: lambda x: checkpoint(model, x, use_reentrant=False),
    "compiled": lambda model: torch.compile(model, backend="myops"),
    "converted": myops.convert,
    **({"scripted": torch.jit.script} if HAS_TORCHSCRIPT else {}),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_f_may_be_wrapped(name):
    model = nn.Sequential(
        nn.Linear(2, 5), nn.Softsign(), nn.Linear(5, 5), nn.GELU(), nn.Linear(5, 2)
    )
    reference = nn.Sequential(model[0], nn.Softsign(), model[2], nn.GELU(), model[4])
    f = WRAPPERS[name](model)
    for _ in range(3):  # TorchScript changes its plan after the first calls.
        check(f, [(), (0, 1, 1)], list(model.parameters()), reference, strict=name != "scripted")


@pytest.mark.skipif(not HAS_TORCHSCRIPT, reason="this torch has no TorchScript")
def test_optimised_torchscript_cannot_hide_mixing():
    @torch.jit.script
    def centred(x):
        return (x.tanh() * x - (x * x).mean(0)).sin() * x

    for _ in range(4):
        with pytest.raises(RuntimeError, match="mixes"):
            myops.derivatives(centred, torch.rand(4, 2), (0, 0))


def test_f_runs_once_and_leaves_only_plain_tensors():
    kept = []
    with pytest.warns(UserWarning, match="Function"):
        myops.derivatives(
            lambda x: kept.append(x.sin()) or Cube.apply(kept[0]), torch.rand(3, 1), (0, 0)
        )
    assert list(map(type, kept)) == [torch.Tensor]


@pytest.mark.parametrize("transform", [torch.func.jacrev, torch.func.jacfwd])
def test_torch_func_over_the_call(transform):
    x, w = torch.rand(5, 2), torch.rand(2)

    def u_xxy(w, x):
        return myops.derivatives(lambda x: (x @ w).sin(), x, (0, 0, 1))[0]

    expected = transform(lambda w: -(x @ w).cos() * w[0] ** 2 * w[1])(w)
    torch.testing.assert_close(transform(u_xxy)(w, x), expected)
    torch.testing.assert_close(torch.vmap(transform(u_xxy), (None, 0))(w, x), expected)
    with pytest.raises(RuntimeError, match="mixes"):
        transform(lambda w: myops.derivatives(lambda x: (x @ w).softmax(0), x, (0,))[0])(w)


def test_export():
    class Curvature(nn.Sequential):
        def forward(self, x):
            return myops.derivatives(super().forward, x, (0,), (1, 1), strict=True)

    model, x = Curvature(*tanh_network(2, 4, 1)), torch.rand(5, 2)
    exported = torch.export.export(
        model, (x,), dynamic_shapes=[{0: torch.export.Dim.AUTO}]
    ).module()
    other = torch.rand(7, 2)
    torch.testing.assert_close(
        list(exported(other)), nested(nn.Sequential(*model), other, (0,), (1, 1))
    )


def test_a_warm_call_never_waits(device):
    if device == "cpu":
        pytest.skip("only a GPU can be waited for")
    model, x = tanh_network(2, 4, 2).to(device), torch.rand(5, 2, device=device)
    wanted = [(0,), {(0, 0): 2, (1, 1): -1}]
    expected = myops.derivatives(model, x, *wanted)
    with torch.no_grad(), torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = myops.derivatives(model, x, *wanted)
    graph.replay()
    torch.testing.assert_close(captured, expected)


@pytest.mark.build
def test_compiled_loops_give_the_same_bits():
    model, x, found = tanh_network(2, 64, 64, 2).float(), torch.rand(300, 2).float(), []
    for compile in (True, False):
        results = myops.derivatives(twin := copy.deepcopy(model), x, (), (0, 1), compile=compile)
        found.append([*results, *torch.autograd.grad(sum(results).square().sum(), twin[2].weight)])
    torch.testing.assert_close(*found, rtol=0, atol=0)
    assert any(key.startswith("myops_rows::") for key in myops._C.formula_keys())
