"""myops.laplacian against nested autograd, in float64."""

import itertools
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import myops
from checks import HAS_TORCHSCRIPT, assert_near
from myops._derivatives import reverse_mode
from table import BY_NAME

POINTS, WIDTH = 5, 6


def nested(f, x, weights=None):
    def gradient_of(y):
        if not y.requires_grad:
            return torch.zeros_like(x)
        return torch.autograd.grad(y.sum(), x, create_graph=True, materialize_grads=True)[0]

    value = f(x)
    gradient = torch.stack([gradient_of(y) for y in value.reshape(len(x), -1).unbind(1)], 1)
    laplacian = sum(
        (1 if weights is None else weights[d])
        * torch.stack([gradient_of(y)[:, d] for y in gradient[..., d].unbind(1)], 1)
        for d in range(x.size(1))
    )
    return value, gradient.view(*value.shape, -1), laplacian.view(value.shape)


def check(f, leaves=(), reference=None, inputs=3, weights=None, device="cpu"):
    """All three results, and the gradient of each in x and in the leaves."""
    x = torch.randn(POINTS, inputs, dtype=torch.float64, device=device, requires_grad=True)
    leaves = [x, *leaves]
    outcomes = myops.laplacian(f, x, weights), nested(reference or f, x, weights)
    for pair in zip(*outcomes, strict=True):
        assert pair[0].shape == pair[1].shape
        seed = torch.randn_like(pair[0])
        gradients = [
            torch.autograd.grad(
                (y * seed).sum() + 0 * x.sum(), leaves, retain_graph=True, materialize_grads=True
            )
            for y in pair
        ]
        torch.testing.assert_close(
            [pair[0], *gradients[0]], [pair[1], *gradients[1]], rtol=1e-8, atol=1e-8
        )


@pytest.fixture(autouse=True)
def _in_float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture
def routes(monkeypatch):
    """The slow routes that calls take."""
    taken, original = set(), reverse_mode.by_reverse_mode
    monkeypatch.setattr(
        reverse_mode, "by_reverse_mode", lambda *a: taken.add("reverse") or original(*a)
    )
    return taken


def by_hand_normalised(h, axes):
    centred = h - h.mean(axes, keepdim=True)
    return centred / (centred.square().mean(axes, keepdim=True) + 1e-5).sqrt()


def overwritten(h, w):
    y = F.linear(h, w).relu_()
    y = y * h
    y += h.sin()
    return y.mul_(0.5).tanh_()


def without_gradients(h, _):
    with torch.no_grad():
        scale = h.cos()
    return h.sin() * scale + h.detach() ** 2 + h.data


def written_by_columns(h, _):
    out = torch.zeros(h.shape, device=h.device)
    out[:, 0], out[:, 2] = h[:, 1].sin(), h[:, 0] * h[:, 3]
    return out


def written_through_a_view(h, _):
    y = h.clone()
    y[:, :2] *= h[:, 2:4]
    return y


def constant_overwritten(h, _):
    scale = torch.full([WIDTH], 2.0, device=h.device)
    y = h + scale
    scale += 1
    return y.sin()


def with_an_inner_gradient(h, w):
    (normal,) = torch.autograd.grad((h @ w).tanh().sum(), h, create_graph=True)
    return normal * h


class Cube(torch.autograd.Function):
    """Its backward is not its derivative."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0].cos()


# Each takes [N, WIDTH] and a square weight. A pair has a reference of its own: autograd's third
# derivatives of the normalisations are wrong.
QUICK = {
    "tanh": lambda h, w: torch.tanh(F.linear(h, w, w[0])),
    "siren": lambda h, w: torch.sin(3 * (h @ w)),
    "softplus": lambda h, w: F.softplus(h, beta=2),
    "inline_gaussian": lambda h, w: torch.exp(-((h - w[0]) ** 2) / (2 * (1 + w[1] ** 2))),
    "built_ins": lambda h, w: F.gelu(h) + F.silu(h) * F.elu(h) - F.mish(h) + F.logsigmoid(h),
    "kinks": lambda h, w: (
        torch.where(h > 0, h.abs() * h, F.leaky_relu(h).clamp(-0.5)) + F.prelu(h, w[0])
    ),
    "branches": lambda h, w: (1 - (h @ w).tanh()) * h + (h @ w.T).sigmoid() / (2 + h.cos()),
    "many_branches": lambda h, w: sum((h @ w.roll(i, 0)).sin() for i in range(5)) / 5,
    "long_chain": lambda h, w: [h := h + h.sin() / 20 for _ in range(15)][-1],
    "cat": lambda h, w: torch.cat([h[:, :2].sin(), w[:1, :1].expand(len(h), 1), h[:, 3:]], -1),
    "stack": lambda h, w: torch.stack([a * a for a in h.unbind(1)], 1),
    "chunk": lambda h, w: torch.cat([*h.chunk(2, 1)[::-1]], 1) * h.flip(1),
    "index": lambda h, w: h[:, [0, 0, 5, 2, 1, 3]] * h[..., 1, None],
    "reshape": lambda h, w: (
        h.view(-1, 2, 3).transpose(1, 2).reshape(len(h), -1).t().sin().permute(1, 0)
    ),
    "fourier": lambda h, w: (h[..., None] * w[0]).cos().mean(1),
    "reductions": lambda h, w: (
        h * h.sum(-1, keepdim=True) / 6 + h.square().mean(1)[:, None].expand(-1, 6)
    ),
    "products": lambda h, w: (
        (w @ h.T).T * (h @ w[0])[:, None] / 4 + F.linear(h[:, None], w).squeeze(1)
    ),
    "softmax": lambda h, w: h.softmax(-1),
    "weight_norm": lambda h, w: F.linear(h, torch._weight_norm(w, w[:, :1], 0).detach() * w),
    "layer_norm": (
        lambda h, w: F.layer_norm(h, [WIDTH], w[0], w[1]),
        lambda h, w: by_hand_normalised(h, 1) * w[0] + w[1],
    ),
    "group_norm": (
        lambda h, w: F.group_norm(h, 2, w[0], w[1]),
        lambda h, w: by_hand_normalised(h.view(-1, 2, 3), 2).flatten(1) * w[0] + w[1],
    ),
    "instance_norm": (
        lambda h, w: F.instance_norm(h.view(-1, 2, 3)).flatten(1),
        lambda h, w: by_hand_normalised(h.view(-1, 2, 3), 2).flatten(1),
    ),
    "batch_norm_in_eval": lambda h, w: F.batch_norm(
        h, h.new_ones(6), h.new_full([6], 2), w[0], w[1]
    ),
    "in_place": overwritten,
    "constants": without_gradients,
    "activated_linear": lambda h, w: myops.activated_linear(myops.gaussian, w, w[0])(h, w[1]),
    "packed": lambda h, w: myops.packed(myops.swiglu)(torch.cat([h, h @ w], 1)),
    "norm": lambda h, w: h * h.norm(dim=1, keepdim=True),
    "prod": lambda h, w: h * h[:, :2].prod(1, keepdim=True),
    "lgamma": lambda h, w: torch.lgamma(2 + h.square()),
    "sort": lambda h, w: h.sort(1).values * h.max(1, keepdim=True).values,
    "bmm": lambda h, w: (h[:, None] @ (h @ w)[..., None])[:, 0] + h,
    "convolution": lambda h, w: F.conv1d(h.sin()[:, None], w[None, :1, :3], padding=1)[:, 0],
    "logsumexp": lambda h, w: h.log_softmax(1) * h.logsumexp(1, keepdim=True),
    "attention": (
        lambda h, w: F.scaled_dot_product_attention(*[h.view(-1, 1, 2, 3)] * 3).flatten(1),
        lambda h, w: (((v := h.view(-1, 2, 3)) @ v.mT / 3**0.5).softmax(-1) @ v).flatten(1),
    ),
    "gather": lambda h, w: h.gather(1, h.argsort(1)) * h.roll(1, 1),
    "anti_aliased": lambda h, w: myops.anti_aliased(myops.tanh)(h[:, None])[:, 0],
}
QUICK |= {
    f.__name__: f
    for f in (
        written_by_columns,
        written_through_a_view,
        constant_overwritten,
        with_an_inner_gradient,
    )
}
BLOCKS = QUICK | {"function": lambda h, w: Cube.apply(h @ w) * h}


def model_of(names, inputs=3, device="cpu"):
    """The function, its reference and its parameters."""
    first = nn.Linear(inputs, WIDTH, device=device)
    weights = [(torch.randn(WIDTH, WIDTH, device=device) / 2).requires_grad_() for _ in names]

    def run(x, side):
        h = first(x).sin()
        for block, weight in zip(map(BLOCKS.get, names), weights, strict=True):
            h = (block[side] if isinstance(block, tuple) else block)(h, weight).tanh()
        return h[:, :2]

    return lambda x: run(x, 0), [*first.parameters(), *weights], lambda x: run(x, 1)


@pytest.mark.parametrize("name", BLOCKS)
def test_each_block(name, routes):
    check(*model_of([name]))
    assert bool(routes) == (name not in QUICK)


@pytest.mark.parametrize("seed", range(25))
def test_random_models(seed, device):
    chance = random.Random(seed)
    torch.manual_seed(seed)
    names, inputs = chance.choices(list(QUICK), k=4), chance.randint(1, 4)
    weights = chance.choice([None, [chance.uniform(-2, 2) for _ in range(inputs)]])
    check(*model_of(names, inputs, device), inputs=inputs, weights=weights, device=device)


@pytest.mark.parametrize("learned", [False, True])
def test_each_operator(op, learned, device, routes):
    layers = [nn.Linear(3, WIDTH, device=device) for _ in range(op.inputs)]
    parameters = op.sample([], torch.float64, device, [WIDTH] if learned else None, True)[
        op.inputs :
    ]

    def around(function):
        return lambda x: function(*(layer(x).sin() / 2 for layer in layers), *parameters)[:, :3]

    leaves = [*itertools.chain(*(layer.parameters() for layer in layers)), *parameters * learned]
    check(around(op.function), leaves, around(op.reference), device=device)
    assert not routes


def test_parameters_that_depend_on_the_points():
    def around(gaussian):
        return lambda x: gaussian(x[:, :1], x[:, 1:].sin(), 2 + x[:, 2:].cos())

    check(around(myops.gaussian), reference=around(BY_NAME["gaussian"].reference))


def test_linear_layers_and_the_chains_between_them_are_one_operator():
    first, second = nn.Linear(2, 4), nn.Linear(4, 1)
    result = myops.laplacian(lambda x: second(torch.exp(-(first(x) ** 2) / 2)), torch.randn(7, 2))
    names, node = [], result.laplacian.grad_fn
    while node is not None:
        names.append(node.name())
        node = node.next_functions[0][0] if node.next_functions else None
    assert [name for name in names if not name.startswith(("View", "Unbind", "Clone"))] == [
        "StackBackward"
    ]


@pytest.mark.parametrize(
    ("f", "gradient", "laplacian"),
    [
        (lambda x: x, [[1, 0], [0, 1]], [0, 0]),
        (lambda x: torch.ones(len(x)), [0, 0], 0),
        (lambda x: x.detach().sum(1), [0, 0], 0),
        (lambda x: (x[:, 0] ** 2 * x[:, 1] ** 3)[:, None, None], [[[16, 12]]], [[16 - 4 * 12]]),
    ],
)
def test_known_values_of_the_wave_operator(f, gradient, laplacian):
    for mode in (torch.enable_grad, torch.no_grad, torch.inference_mode):
        with mode():
            result = myops.laplacian(f, torch.tensor([[1.0, 2.0]]), weights=(1, -4))
        assert (result.gradient.tolist(), result.laplacian.tolist()) == ([gradient], [laplacian])


def test_a_learned_weight_float32_and_no_points(device):
    speed = torch.tensor(0.7, device=device, requires_grad=True)
    f, leaves, _ = model_of(["tanh", "norm"], 2, device)
    check(f, [*leaves, speed], inputs=2, weights=(1, -(speed**2)), device=device)
    model = nn.Sequential(nn.Linear(2, 9), nn.Tanh(), nn.Linear(9, 1)).to(device)
    x = torch.randn(50, 2, device=device, requires_grad=True)
    expected = nested(model, x)
    with torch.no_grad():
        actual = myops.laplacian(model.float(), x.float())
    for pair in zip(actual, expected, strict=True):
        assert (pair[0].dtype, pair[0].requires_grad) == (torch.float32, False)
        assert_near(*pair)
    assert [part.shape for part in myops.laplacian(model, x[:0].float())] == [
        (0, 1),
        (0, 1, 2),
        (0, 1),
    ]


@pytest.mark.parametrize(
    "names", [["tanh"], ["layer_norm", "branches"], ["norm"], ["function"]], ids=str
)
def test_the_biharmonic_operator(names):
    f, leaves, reference = model_of(names, inputs=2)
    check(lambda x: myops.laplacian(f, x).laplacian, leaves, lambda x: nested(reference, x)[2], 2)


def test_converted_scripted_and_weight_normed_modules(routes):
    layer = nn.utils.parametrizations.weight_norm(nn.Linear(3, 4))
    model = nn.Sequential(layer, nn.GELU(), nn.Dropout(0), nn.Linear(4, 4), nn.ELU(inplace=True))
    reference = nn.Sequential(layer, nn.GELU(), model[3], nn.ELU())
    check(myops.convert(model), model.parameters(), reference)
    if HAS_TORCHSCRIPT:
        check(torch.jit.script(reference[1:3]), reference[2].parameters(), inputs=4)
    assert not routes


def test_dropout_uses_one_mask():
    value, gradient, laplacian = myops.laplacian(lambda x: F.dropout(x.exp()), torch.randn(40, 1))
    assert 0 < value.count_nonzero() < 40
    torch.testing.assert_close([gradient[..., 0], laplacian], [value, value])


def test_lbfgs_fits_a_laplacian():
    model, x = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1)), torch.rand(20, 2)
    optimiser = torch.optim.LBFGS(model.parameters(), max_iter=30, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        (error := (myops.laplacian(model, x).laplacian - 1).square().mean()).backward()
        return error

    optimiser.step(loss)
    assert (nested(model, x.requires_grad_())[2] - 1).abs().max() < 0.05


class Once(Cube):
    backward = staticmethod(torch.autograd.function.once_differentiable(Cube.backward))


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (nn.BatchNorm1d(3).double(), "batch norm in training mixes the points"),
        (lambda x: nn.BatchNorm1d(6)(written_by_columns(x.repeat(1, 2), None)), "batch norm in"),
        (lambda x: x - x.mean(0), "mean along their axis mixes"),
        (lambda x: x.sin() / x.max(), "max along their axis mixes"),
        (lambda x: x.T.softmax(1).T, "softmax along their axis mixes"),
        (lambda x: x.view(-1, 1, 3).cumsum(0)[:, 0], "cumsum along their axis mixes"),
        (lambda x: torch.ones(3, 3) @ x, "mm along their axis mixes"),
        (lambda x: x * x[0, 0].item(), r"item\(\) takes a value"),
        (lambda x: x * float(x[0, 0].detach()), r"item\(\) takes a value"),
        (lambda x: torch.from_numpy(x.detach().numpy()), "NumPy takes a value"),
        (lambda x: torch.tensor(x.tolist()), r"tolist\(\) takes a value"),
        (lambda x: Once.apply(x) + x**2, "OnceBackward cannot be differentiated"),
        (lambda x: x[:2], "a row for each of the 3 points"),
        (lambda x: (x, x), "must return a real floating-point tensor, but gave tuple"),
    ],
)
def test_refusals(f, message):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
        myops.laplacian(f, torch.randn(3, 3))
    assert getattr(f, "running_mean", torch.zeros(1)).count_nonzero() == 0


@pytest.mark.parametrize(
    ("x", "weights", "message"),
    [
        (torch.ones(3), None, r"shape \[N, D\]"),
        (torch.ones(1, 257), None, "D from 1 to 256"),
        (torch.ones(3, 2).half(), None, "float32 or float64"),
        (torch.ones(3, 2), (1, 2, 3), "a number for each of x's 2 columns"),
        (torch.ones(3, 2), 1.0, "a number for each of x's 2 columns"),
    ],
)
def test_bad_arguments(x, weights, message):
    with pytest.raises((TypeError, ValueError), match=message):
        myops.laplacian(torch.sin, x, weights)


def test_a_statistic_that_is_only_looked_at_and_a_tensor_that_is_kept():
    kept = []

    def f(x):
        assert x.max() < 100
        kept.append(x.sin())
        return kept[0]

    x = torch.randn(4, 2)
    assert_near(myops.laplacian(f, x).laplacian, -x.sin())
    assert_near(kept[0] + 1, x.sin() + 1)
