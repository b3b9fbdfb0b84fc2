"""What is particular to anti_aliased: lengths, filters, and the libraries' layers."""

import copy
import importlib
import pickle

import pytest
import torch
from torch import nn

import myops
from checks import assert_near, assert_same_bits, reloaded_script
from layers import compare, downsampled, eager_anti_aliased, kaiser_sinc, upsampled
from table import BY_NAME

SNAKE = BY_NAME["snake"]


# The CPU's tiles have 1,008 outputs, and CUDA's 1,019 or 507.
@pytest.mark.parametrize("name", ["snake", "mish"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_every_length(name, dtype, backend):
    op = BY_NAME[name]
    up, down = torch.randn(2, 12, dtype=dtype, device=backend) / 4
    for length in [*range(1, 15), 59, 60, 507, 508, *range(1006, 1027), 2016, 2030, 3100]:
        arguments = op.sample([2, 2, length], dtype, backend, [2, 1, 1], grad=True)
        ours = myops.anti_aliased(op.function, up, down)
        compare(ours, eager_anti_aliased(op.reference, 1, up, down), arguments, slack=4)


@pytest.mark.parametrize(("up", "down"), [(2, 1), (5, 12), (12, 7), (24, 24), (12, 12)])
def test_other_filters_and_their_gradients(up, down, device):
    filters = [torch.randn(1, 1, n, device=device).double().requires_grad_() for n in (up, down)]
    compare(
        lambda up, down, *rest: myops.anti_aliased(myops.snake, up, down)(*rest),
        lambda up, down, *rest: eager_anti_aliased(SNAKE.reference, 1, up, down)(*rest),
        [*filters, *SNAKE.sample([2, 3, 9], torch.float64, device, [3, 1], grad=True)],
    )


def test_a_nan_spreads_no_further_than_the_filters(device):
    x = torch.randn(1, 2, 40, device=device)
    x[0, 0, 20] = torch.nan
    result = myops.anti_aliased(myops.snake)(x.requires_grad_(), 1.0)
    for values in (result, *torch.autograd.grad(result.sum(), x)):
        assert values.isnan().flatten().nonzero().flatten().tolist() == list(range(15, 26))


def test_gradients_do_not_depend_on_threads():
    arguments, outcomes = SNAKE.sample([3, 5, 4000], parameter_shape=[5, 1], grad=True), []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        outcomes.append(
            torch.autograd.grad(myops.anti_aliased(myops.snake)(*arguments).sum(), arguments)
        )
    for pair in zip(*outcomes, strict=True):
        assert_same_bits(*pair)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: myops.anti_aliased(myops.tanh)(x[0]), r"\[batch, channels, time\]"),
        (lambda x: myops.anti_aliased(myops.snake)(x, x[0, 0]), "alpha may vary by batch and by"),
        (lambda x: myops.anti_aliased(myops.snake)(x, 1, x[:, :1, 0]), "beta may vary by batch"),
        (lambda x: myops.anti_aliased(myops.swiglu)(x, x[:1]), "inputs must have one shape"),
        (lambda x: myops.anti_aliased(myops.tanh, x)(x), "up_filter must be one row"),
        (lambda x: myops.anti_aliased(myops.tanh, x[0, 0, :1])(x), "at least 2 taps"),
        (
            lambda x: myops.anti_aliased(myops.tanh, None, torch.arange(12))(x),
            "down_filter must be a floating",
        ),
    ],
)
def test_errors(call, message):
    with pytest.raises(RuntimeError, match=message):
        call(torch.ones(2, 3, 4))


class Resampler(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("filter", kaiser_sinc().view(1, 1, 12))

    def forward(self, x):
        return self.function(x, self.filter)


class Downsampler(nn.Module):
    def __init__(self):
        super().__init__()
        self.lowpass = Resampler(downsampled)

    def forward(self, x):
        return self.lowpass(x)


class Snake(nn.Module):
    def __init__(self, has_beta, alpha_logscale):
        super().__init__()
        self.alpha, self.alpha_logscale = nn.Parameter(torch.ones(4)), alpha_logscale
        if has_beta:
            self.beta = nn.Parameter(torch.ones(4))

    def forward(self, x):
        alpha, beta = (p[:, None] for p in (self.alpha, getattr(self, "beta", self.alpha)))
        alpha, beta = (alpha.exp(), beta.exp()) if self.alpha_logscale else (alpha, beta)
        return x + (alpha * x).sin() ** 2 / (beta + 1e-9)


class Activation1d(nn.Module):
    """It has the parts and the state keys of BigVGAN's own."""

    def __init__(self, act):
        super().__init__()
        self.act, self.upsample, self.downsample = act, Resampler(upsampled), Downsampler()

    def forward(self, x):
        return self.downsample(self.act(self.upsample(x)))


def from_transformers(model, prefix, **options):
    pytest.importorskip("transformers", reason="it has the layers to convert")
    home = importlib.import_module(f"transformers.models.{model}.modeling_{model}")
    act = getattr(home, f"{prefix}SnakeBeta")(4)
    return getattr(home, f"{prefix}AntiAliasedActivation1d")(act, **options)


LAYERS = {
    "qwen": lambda: from_transformers("qwen2_5_omni", "Qwen2_5Omni"),
    "xcodec2": lambda: from_transformers("xcodec2", "Xcodec2"),
    "neucodec": lambda: from_transformers("neucodec", "NeuCodec"),
    "longer_filter": lambda: from_transformers("xcodec2", "Xcodec2", up_kernel_size=15),
    "bigvgan": lambda: Activation1d(Snake(has_beta=True, alpha_logscale=True)),
    "bigvgan_plain": lambda: Activation1d(Snake(has_beta=False, alpha_logscale=False)),
}


def test_the_default_filters_are_qwens():
    layer, x = LAYERS["qwen"]().double(), torch.randn(2, 4, 30).double()
    torch.testing.assert_close(myops.anti_aliased(myops.snake)(x, 1.0), layer(x), rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", LAYERS)
def test_convert(name, device):
    original = LAYERS[name]().to(device)
    for tensor in (*original.parameters(), *original.buffers()):
        tensor.detach().mul_(0.9).add_(torch.rand_like(tensor) / 20)
    layer = myops.convert(copy.deepcopy(original))
    assert type(layer) is myops.converted.AntiAliasedSnake
    assert list(layer.state_dict()) == list(original.state_dict())
    x = torch.randn(2, 4, 50, device=device, requires_grad=True)
    outcomes = [
        [y := each(x), *torch.autograd.grad(y.square().mean(), [x, *each.parameters()])]
        for each in (layer, original)
    ]
    for pair in zip(*outcomes, strict=True):
        assert_near(*pair)
    assert_near(pickle.loads(pickle.dumps(layer))(x), original(x))
    assert type(myops.revert(layer)) is type(original)


def test_a_converted_layer_scripts_compiles_and_runs_its_childrens_hooks():
    original, x = LAYERS["qwen"](), torch.randn(2, 4, 20)
    layer = myops.convert(copy.deepcopy(original))
    torch.compiler.reset()
    for twin in (torch.compile(layer, fullgraph=True, backend="eager"), *reloaded_script(layer)):
        assert_near(twin(x), original(x))
    for each in (layer, original):
        each.act.register_forward_hook(lambda _module, _args, result: 2 * result)
    assert_near(layer(x), original(x))


@pytest.mark.parametrize(
    "make",
    [
        lambda: from_transformers("xcodec2", "Xcodec2", up_ratio=3, down_ratio=3),
        lambda: Activation1d(nn.ReLU()),
    ],
)
def test_a_layer_that_fails_the_probe_is_left(make, caplog):
    layer = make()
    kind = type(layer)
    assert type(myops.convert(layer)) is kind
    assert "left the model" in caplog.text
