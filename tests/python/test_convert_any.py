"""myops.convert, on modules that it has never seen."""

import contextlib
import copy
import inspect
import io
import logging
import pickle

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import myops
import zoo
from checks import reloaded_script
from fusing import (
    Siren,
    assert_same_model,
    assert_same_outcome,
    fused_nodes,
    learned,
    module_of,
    swish,
)
from published import PUBLISHED, ArctanSpike, TruncatedExp


class Snake(nn.Module):
    def __init__(self):
        super().__init__()
        self.alpha = learned(1, 4, 1)

    def forward(self, hidden):
        shape = hidden.shape
        flat = hidden.reshape(shape[0], shape[1], -1)
        flat = flat + (self.alpha + 1e-9).reciprocal() * torch.sin(self.alpha * flat).pow(2)
        return flat.reshape(shape)


class Louder(Siren):
    def forward(self, x):
        return super().forward(x) * 3


class Swish(nn.Module):
    def __init__(self, inplace):
        super().__init__()
        self.inplace = inplace

    def forward(self, x):
        return x.mul_(x.sigmoid()) if self.inplace else x * x.sigmoid()


class ScaledStep(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, step):
        ctx.save_for_backward(x, step)
        return (x / step).round() * step

    @staticmethod
    def backward(ctx, grad):
        x, step = ctx.saved_tensors
        return grad, (grad * ((x / step).round() - x / step)).sum().view(1)


def rational(self, x):
    terms = []
    for power, coefficient in enumerate(self.top):
        terms.append(coefficient * x**power)
    return sum(terms) / (1 + (self.bottom[0] * x).abs() + (self.bottom[1] * x * x).abs())


def frozen_batch_norm():
    norm = pytest.importorskip("torchvision", reason="needs torchvision").ops.FrozenBatchNorm2d(4)
    for buffer in norm.buffers():
        buffer.add_(torch.rand(4))
    return norm


def channels_last(self, x):
    return (self.gain * x.permute(0, 2, 3, 1)).sin().permute(0, 3, 1, 2)


def with_no_grad(self, x):
    with torch.no_grad():
        stretch = x.abs() + self.a.exp()
    return torch.sin(self.a * stretch * x)


class Settings:
    scale = 2.0


FORMULAS = {
    "snake": Snake,
    "siren": Siren,
    "subclass": Louder,
    "star_relu": zoo.StarReLU,
    "softsign": nn.Softsign,
    "rational": lambda: module_of(rational, top=learned(4), bottom=learned(2)),
    "frozen_batch_norm": frozen_batch_norm,
    "permuted": lambda: module_of(channels_last, gain=learned(4)),
    "no_grad": lambda: module_of(with_no_grad, a=learned(1)),
    "data": lambda: module_of(lambda self, x: (x * self.a.data + self.a).sin(), a=learned(4, 1, 1)),
    "spike": lambda: module_of(lambda self, x: ArctanSpike.apply(x - self.a, 2.0), a=learned()),
    "quantiser": lambda: module_of(lambda self, x: ScaledStep.apply(x, self.a), a=learned(1)),
    "two_results": lambda: module_of(lambda _, x: ((2 * x).sin(), (2 * x).cos().detach())),
    "settings": lambda: module_of(lambda self, x: (x * self.c.scale).sin(), c=Settings()),
    "sequence": lambda: module_of(
        lambda self, x: self.acts(x) * x, acts=nn.Sequential(nn.Tanh(), Swish(False))
    ),
    "threshold": lambda: module_of(lambda self, x: (x > self.a) * x.sin(), a=learned(1)),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_pointwise_module_is_converted_and_stays_the_same(name):
    original = FORMULAS[name]().double()
    module = copy.deepcopy(original)
    parameters = list(module.parameters())
    assert myops.convert(module) is module
    assert isinstance(module, type(original))
    assert inspect.signature(module.forward) == inspect.signature(original.forward)
    assert list(module.state_dict()) == list(original.state_dict())
    assert all(a is b for a, b in zip(module.parameters(), parameters, strict=True))
    for shape in ((2, 4, 3, 5), (4, 4, 4, 4), (1, 4, 1, 9)):
        x = torch.randn(shape, dtype=torch.float64)
        result = module(x.clone().requires_grad_() * 1)
        assert fused_nodes(result[0]) == 1
        for given in (x, x.contiguous(memory_format=torch.channels_last)):
            assert_same_outcome(module, original, [given])
            with torch.inference_mode():
                torch.testing.assert_close(module(given.clone()), original(given.clone()))
    assert type(myops.revert(module)) is type(original)


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_activations_as_modules(name):
    formula = PUBLISHED[name]
    defaults = [p.default for p in inspect.signature(formula).parameters.values()]
    count = defaults.count(inspect.Parameter.empty)
    held = nn.ParameterList(torch.tensor(float(n)) for n in defaults[count:])
    forwards = (lambda s, x: formula(x, *s.held), lambda s, x, y: formula(x, y, *s.held))
    original = module_of(forwards[count - 1], held=held).double()
    inputs = [torch.randn(3, 5, 7, dtype=torch.float64) for _ in range(count)]
    order = 1 if name == "hard_swish" else 2
    assert_same_outcome(myops.convert(copy.deepcopy(original)), original, inputs, order, 1e-7)


class Attributes(dict):
    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]


CHANGES = {
    "attribute": (Siren, lambda m: setattr(m, "omega", 5)),
    "training": (Siren, lambda m: m.eval()),
    "tensor_for_number": (Siren, lambda m: setattr(m, "omega", nn.Parameter(torch.ones(5)))),
    "in_place": (lambda: Swish(False), lambda m: setattr(m, "inplace", True)),
    "child": (zoo.StarReLU, lambda m: setattr(m, "relu", nn.Softplus())),
    "childs_attribute": (zoo.StarReLU, lambda m: setattr(m.relu, "inplace", True)),
    "childs_forward": (zoo.StarReLU, lambda m: setattr(m.relu, "forward", torch.sin)),
    "childs_hook": (zoo.StarReLU, lambda m: m.relu.register_forward_hook(lambda *a: a[2] + 1)),
    "own_hook": (zoo.StarReLU, lambda m: m.register_forward_pre_hook(lambda _, a: a[0] + 1)),
    "parameter": (Snake, lambda m: setattr(m, "alpha", nn.Parameter(torch.ones(1, 1, 5)))),
    "frozen": (zoo.StarReLU, lambda m: m.requires_grad_(False)),
    "settings": (FORMULAS["settings"], lambda m: setattr(m.c, "scale", 7.0)),
    "class_of_settings": (
        lambda: module_of(lambda s, x: (x * s.c.scale).sin(), c=type("Own", (Settings,), {})),
        lambda m: setattr(m.c, "scale", 7.0),
    ),
    "dict_of_settings": (
        lambda: module_of(lambda s, x: (x * getattr(s.c, "k", 2)).sin(), c=Attributes(k=3)),
        lambda m: m.c.update(k=7),
    ),
    "patched_class": (
        lambda: module_of(lambda _, x: swish(x)),
        lambda m: setattr(
            next(c for c in type(m).__mro__[::-1] if c.__name__ == "Custom"),
            "forward",
            lambda _, x: x.sin(),
        ),
    ),
    "appended": (FORMULAS["sequence"], lambda m: m.acts.append(nn.Sigmoid())),
    "parametrized": (
        Snake,
        lambda m: nn.utils.parametrize.register_parametrization(m, "alpha", nn.Softplus()),
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_converted_module_does_not_go_stale(name):
    if name == "class_of_settings" and torch.__version__ < "2.12":
        pytest.xfail("this Dynamo has no guard on a number that is read from a class itself")
    build, change = CHANGES[name]
    original, x = build().double(), torch.randn(2, 4, 5, dtype=torch.float64)
    module = myops.convert(copy.deepcopy(original))
    assert_same_outcome(module, original, [x])
    for each in (module, original):
        change(each)
    assert_same_outcome(module, original, [x], order=1)


@pytest.mark.parametrize("way", [myops.convert, lambda m: torch.compile(m, backend="myops")])
def test_a_running_mean_may_be_updated_before_the_backward(way):
    module = module_of(lambda s, x: torch.tanh(x - s.mean) * 2, mean=torch.ones(4))
    x = torch.randn(3, 4, requires_grad=True)
    result = way(module)(x)
    assert fused_nodes(result) == 1
    module.mean.add_(1)
    torch.testing.assert_close(torch.autograd.grad(result.sum(), x)[0], 2 / (x - 1).cosh() ** 2)


def test_globals_and_parent_classes_are_guarded(monkeypatch):
    settings, x = {"gain": 2.0}, torch.randn(3, 4, requires_grad=True)
    module = myops.convert(module_of(lambda _, x: swish(x * settings["gain"])))
    for settings["gain"] in (2.0, 5.0):
        assert fused_nodes(module(x)) == 1
        torch.testing.assert_close(module(x), swish(x * settings["gain"]))
    louder = myops.convert(Louder())
    assert fused_nodes(louder(x)) == 1
    monkeypatch.setattr(Siren, "forward", lambda _, x: x.cos())
    torch.testing.assert_close(louder(x), 3 * x.cos())


def test_a_large_model_stays_within_dynamos_limit(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("torch._dynamo"), "propagate", True)
    limit = torch._dynamo.config.recompile_limit
    kind = type(module_of(lambda self, x: swish(x * self.a)))
    for width in range(2, 2 * limit):
        (module := kind()).a = learned(width)
        assert fused_nodes(myops.convert(module)(torch.randn(3, width))) == 1
    assert torch._dynamo.config.recompile_limit == limit
    assert "recompile_limit" not in caplog.text


def test_a_reset_of_dynamo_starts_the_count_again():
    module = myops.convert(module_of(lambda _, x: swish(x)))
    for _ in range(torch._dynamo.config.recompile_limit + 1):
        torch.compiler.reset()
        assert fused_nodes(module(learned(4))) == 1


def test_a_module_that_only_counts_its_calls_goes_on_past_dynamos_limit():
    class Tap(nn.Module):
        def forward(self, x):
            self.seen.append(x)
            return x

    tap, calls = myops.convert(Tap()), 2 * torch._dynamo.config.recompile_limit
    tap.seen = []
    for number in range(calls):
        tap(torch.tensor(number))
    assert tap.seen == list(range(calls))


@pytest.mark.parametrize(
    "obstacle",
    [
        lambda: torch._dynamo.config.patch(disable=True),
        lambda: torch.compiler.set_stance("fail_on_recompile"),
        lambda: torch.compiler.set_stance("force_eager"),
    ],
)
def test_the_original_runs_only_while_dynamo_may_not_capture(obstacle):
    module, x = myops.convert(module_of(lambda _, x: swish(x))), learned(4)
    with obstacle():
        torch.testing.assert_close(module(x), swish(x))
    assert fused_nodes(module(x)) == 1


@pytest.mark.parametrize("way", [myops.convert, lambda m: torch.compile(m, backend="myops")])
@pytest.mark.parametrize("watched", ["forward", "backward"])
def test_a_checkpoint_may_be_replayed_under_another_mode(way, watched):
    def forward(_, x):
        return x * x.sigmoid()

    # Once the Dynamo of torch 2.10 has met some code under a mode, it skips that for good.
    forward.__code__ = forward.__code__.replace()
    module, x = way(module_of(forward)), learned(4)
    assert fused_nodes(module(x)) == 1
    modes = {"forward": contextlib.nullcontext(), "backward": contextlib.nullcontext()}
    modes[watched] = FlopCounterMode(display=False)
    with modes["forward"]:
        result = torch.utils.checkpoint.checkpoint(module, x, use_reentrant=False)
    if way is not myops.convert and watched == "backward":
        with modes["backward"], pytest.raises(torch.utils.checkpoint.CheckpointError):
            result.sum().backward()
        return
    with modes["backward"]:
        result.sum().backward()
    torch.testing.assert_close(x.grad, torch.autograd.grad(nn.functional.silu(x).sum(), x)[0])


def test_a_call_that_fails_leaves_the_next_one_fused():
    module = myops.convert(module_of(lambda self, x: swish(x * self.a), a=learned(4)))
    with pytest.raises(RuntimeError, match="must match the size"):
        module(learned(3))
    assert fused_nodes(module(learned(4))) == 1


def test_registries_of_classes_never_see_the_subclass():
    seen = []

    class Registering(type):
        def __init__(cls, *arguments, **keywords):
            seen.append(cls)

    class Base(Siren, metaclass=Registering):
        def __init_subclass__(cls, name):
            seen.append(name)

    class Wave(Base, name="wave"):
        pass

    assert fused_nodes(myops.convert(Wave())(torch.ones(2, requires_grad=True))) == 1
    assert seen == [Base, "wave", Wave]


def test_a_replica_uses_its_own_parameters():
    replica = myops.convert(zoo.StarReLU())._replicate_for_data_parallel()
    replica.scale, replica.bias = torch.tensor(3.0, requires_grad=True), torch.tensor(1.0)
    result = replica(torch.tensor([2.0, -1.0]))
    assert (result.tolist(), fused_nodes(result)) == ([13, 1], 1)


def test_each_kind_of_call_is_eagers():
    original, module, x = Siren(), myops.convert(Siren()), torch.randn(3, 4)
    for step in range(20):
        torch.testing.assert_close(module(x, step / 7), original(x, step / 7))
    module = myops.convert(Siren())
    for call in (
        lambda m: m(x=x, shift=0.5),
        lambda m: m(x, shift=x[0]),
        lambda m: m(x[:1, :1], x),
        lambda m: m(x[0, 0]),
        lambda m: m(x[:0]),
        lambda m: m(x.long()),
        lambda m: m(x.double(), x),
        lambda m: m(x.to(torch.complex64)),
        lambda m: m(x.to("meta")),
        lambda m: m(x[0].expand(5, 4)),
        lambda m: torch.func.jacfwd(m)(x),
        lambda m: torch.vmap(torch.func.grad(m))(x[0]),
    ):
        torch.testing.assert_close(call(module), call(original))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sixteen_bits_give_eagers_type(dtype):
    x = torch.randn(4, 5).to(dtype).requires_grad_()
    for original in (zoo.StarReLU(), zoo.StarReLU().to(dtype)):
        result = myops.convert(copy.deepcopy(original))(x)
        assert fused_nodes(result) == 1
        torch.testing.assert_close(result, original(x), rtol=0.03, atol=0.03)


def test_autocast_is_followed():
    class Exp(TruncatedExp):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cpu", cast_inputs=torch.float32)
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.exp()

    module = myops.convert(module_of(lambda _, x: Exp.apply(x - 1)))
    x = torch.randn(3, 4, dtype=torch.bfloat16)
    assert module(x).dtype == torch.bfloat16
    with torch.autocast("cpu"):
        assert module(x).dtype == torch.float32


def test_it_travels_as_it_did():
    original = nn.Sequential(Snake(), zoo.StarReLU(), Siren(), nn.Softsign(), nn.ELU())
    model, x = myops.convert(copy.deepcopy(original)), torch.randn(2, 4, 5, requires_grad=True)
    file = io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    copies.append(torch.load(file, weights_only=False))
    assert [fused_nodes(twin(x)) for twin in copies] == [4, 4, 4]
    for twin in (
        *copies,
        *reloaded_script(model),
        torch.export.export(model, (x,)).module(),
        torch.compile(model, backend="aot_eager", fullgraph=True),
        torch.fx.symbolic_trace(model),
        lambda x: torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False),
    ):
        result = twin(x)
        torch.testing.assert_close(result, original(x))
        gradients = [torch.autograd.grad(y.sum(), x) for y in (result, original(x))]
        torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)
    reverted = myops.revert(copies[1])
    assert list(map(type, reverted.modules())) == list(map(type, original.modules()))
    assert [set(vars(m)) for m in reverted] == [set(vars(m)) for m in original]


@pytest.mark.build
def test_compiled_loops(monkeypatch, tmp_path):
    original, x = zoo.StarReLU().double(), torch.randn(5, 7, 9, dtype=torch.float64)
    with monkeypatch.context() as without:
        without.setenv("CXX", str(tmp_path / "absent"))
        model = nn.Sequential(nn.ELU(), module_of(lambda _, x: x * x.sin()))
        with pytest.raises(FileNotFoundError, match="compiler"):
            myops.convert(model, compile=True)
        assert type(model[0]) is nn.ELU
    assert_same_outcome(myops.convert(copy.deepcopy(original), compile=True), original, [x])
    assert any(key.startswith("myops_converted::") for key in myops._C.formula_keys())


@pytest.mark.parametrize("build", [zoo.gpt2, *zoo.ZOO], ids=lambda build: build.__name__)
def test_well_known_models(build):
    for name in ("transformers", "diffusers", "torchvision"):
        pytest.importorskip(name, reason=f"needs {name}")
    original, run = build(64)
    assert_same_model(myops.convert(copy.deepcopy(original)), original, run)


@pytest.mark.full
def test_a_pretrained_model_generates_the_same_tokens():
    transformers = pytest.importorskip("transformers", reason="needs transformers")
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    prompt = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")(
        "The price of an activation is", return_tensors="pt"
    )
    expected = model.generate(**prompt, max_new_tokens=30, do_sample=False)
    myops.convert(model)
    assert fused_nodes(model(**prompt).logits) == 6 + 13  # The activations, and the norms.
    assert torch.equal(model.generate(**prompt, max_new_tokens=30, do_sample=False), expected)
