"""A formula's result is computed again for backward, after myops.convert and under the backend."""

import copy
import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import memory
import myops
import zoo
from fusing import WAYS, assert_same_model, assert_same_outcome, fused_nodes, module_of, swish

ROWS, WIDTH = 64, 32
UNIT = ROWS * WIDTH * 4

ways = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


def rms_norm(self, x):
    wide = x.float()
    return self.weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def response_norm(self, x):
    norms = torch.linalg.vector_norm(x, dim=0, keepdim=True)
    return self.weight * (x * (norms / (norms.mean(-1, keepdim=True) + 1e-6))) + x


def linear():
    return nn.Linear(WIDTH, WIDTH)


def with_weight(forward):
    return module_of(forward, weight=nn.Parameter(torch.rand(WIDTH) + 0.5))


def known(name):
    return getattr(
        pytest.importorskip("transformers.activations", reason="needs transformers"), name
    )()


def gated(self, x):
    return self.down(F.silu(self.gate(x)) * self.up(x))


def packed(self, x):
    gate, up = self.both(x).chunk(2, -1)
    return self.down(F.silu(gate) * up)


def modulated(self, x):
    scale, shift = self.linear(x[:1]).chunk(2, -1)
    return self.norm(x) * (1 + scale) + shift


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return x @ weight

    @staticmethod
    def backward(ctx, incoming):
        x, weight = ctx.saved_tensors
        return incoming @ weight.T, x.T @ incoming


def mixing(forward):
    return module_of(forward, weight=nn.Parameter(torch.randn(WIDTH, WIDTH) / 6))


# The layers after a first linear one, and how many tensors of its result's size they leave.
MODELS = {
    "swish": (lambda: [module_of(lambda _, x: swish(x)), linear()], 2),
    "gelu": (lambda: [nn.GELU(), linear()], 2),
    "silu": (lambda: [nn.SiLU(), linear()], 2),
    "layer_norm": (lambda: [nn.LayerNorm(WIDTH), linear()], 2),
    "torchs_rms_norm": (lambda: [nn.RMSNorm(WIDTH), linear()], 2),
    "rms_norm": (lambda: [with_weight(rms_norm), linear()], 2),
    "quick_gelu": (lambda: [known("QuickGELUActivation"), linear()], 2),
    "squared_relu": (lambda: [known("ReLUSquaredActivation"), linear()], 2),
    "chain": (lambda: [nn.GELU(), with_weight(response_norm), linear()], 2),
    "gated": (
        lambda: [nn.LayerNorm(WIDTH), module_of(gated, gate=linear(), up=linear(), down=linear())],
        4,
    ),
    "packed": (lambda: [module_of(packed, both=nn.Linear(WIDTH, 2 * WIDTH), down=linear())], 4),
    "ada_ln": (
        lambda: [
            module_of(
                modulated,
                linear=nn.Linear(WIDTH, 2 * WIDTH),
                norm=nn.LayerNorm(WIDTH, elementwise_affine=False),
            ),
            linear(),
        ],
        2,
    ),
    "convolution": (lambda: [nn.GELU(), nn.Conv1d(ROWS, ROWS, 3, padding=1)], 2),
    "view": (lambda: [nn.GELU(), mixing(lambda s, x: (s.weight @ x.T).T)], 2),
    "function": (lambda: [nn.GELU(), mixing(lambda s, x: Product.apply(x, s.weight))], 2),
    "own_operator": (
        lambda: [nn.LayerNorm(WIDTH), myops.nn.ActivatedLinear(myops.nn.Gaussian(), WIDTH, WIDTH)],
        2,
    ),
}


def model_of(name):
    return nn.Sequential(linear(), *MODELS[name][0]())


def units_left(model, x):
    model(x)
    return memory.history(lambda: model(x))[-1] / UNIT


def gradients(model, x):
    learned = list(model.parameters())
    first = torch.autograd.grad(model(x).square().sum(), learned, create_graph=True)
    return first, torch.autograd.grad(sum(g.square().sum() for g in first), learned)


@ways
@pytest.mark.parametrize("name", MODELS)
def test_less_is_kept_and_gradients_keep_their_bits(name, way):
    if name == "function" and way is not myops.convert and torch.__version__ < "2.14":
        pytest.xfail("this Dynamo does not say that a Function has saved what it transposes")
    original, x = model_of(name), torch.randn(ROWS, WIDTH)
    ours, keeping = way(copy.deepcopy(original)), way(copy.deepcopy(original), recompute=False)
    assert units_left(ours, x) == pytest.approx(MODELS[name][1], abs=0.2)
    assert units_left(keeping, x) > MODELS[name][1] + 0.8
    torch.testing.assert_close(gradients(ours, x), gradients(keeping, x), rtol=0, atol=0)
    assert_same_outcome(ours, original, [x], order=1, tolerance=2e-4)


@ways
def test_under_autocast_the_casts_are_not_kept(way):
    original, x = model_of("gated"), torch.randn(ROWS, WIDTH)
    original[0] = nn.Identity()
    ours, keeping = way(copy.deepcopy(original)), way(copy.deepcopy(original), recompute=False)
    with torch.autocast("cpu", torch.bfloat16):
        # Two casts of the norm's result, and the gate's result, in 16 bits.
        assert units_left(keeping, x) - units_left(ours, x) == pytest.approx(1.5, abs=0.1)
        torch.testing.assert_close(gradients(ours, x), gradients(keeping, x), rtol=0, atol=0)


def test_one_backward_pass_computes_a_result_once_and_frees_it():
    model = nn.Sequential(
        linear(), nn.GELU(), module_of(gated, gate=linear(), up=linear(), down=linear())
    )
    loss = myops.convert(model)(torch.randn(ROWS, WIDTH)).sum()
    for wanted in (list(model.parameters()), [model[2].up.bias]):
        with torch.autograd.profiler.profile() as profile:
            torch.autograd.grad(loss, wanted, retain_graph=True)
        assert [event.name for event in profile.function_events].count("aten::gelu") == 1
        left = memory.history(lambda w=wanted: len(torch.autograd.grad(loss, w, retain_graph=True)))
        assert left[-1] == 0


def exposed(*layers):
    """A converted model, and the list that gets each of its layers' results."""
    model, seen = myops.convert(nn.Sequential(linear(), *layers, linear())), []
    for layer in model:
        layer.register_forward_hook(lambda _module, _args, result: seen.append(result))
    return model, seen


@pytest.mark.parametrize("written", [0, 1], ids=["argument", "result"])
def test_a_write_in_place_is_caught(written):
    model, seen = exposed(nn.GELU())
    loss = model(torch.randn(ROWS, WIDTH)).sum()
    seen[written].detach()[0].zero_()
    with pytest.raises(RuntimeError, match="inplace operation: the result of a formula"):
        torch.autograd.grad(loss, model[2].weight)


WRITES = {
    "tracked": lambda x: x.clamp_(max=0.5),
    "data": lambda x: x.data.clamp_(max=0.5),
    "new_data": lambda x: setattr(x, "data", x.data.sign()),
    "numpy": lambda x: x.detach().numpy().__imul__(2),
}


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_result_that_is_written_before_it_is_saved_is_kept(write, autocast):
    original, x = nn.Sequential(nn.LayerNorm(WIDTH), linear()), torch.randn(ROWS, WIDTH)
    original[1].register_forward_pre_hook(lambda _, args: (write(args[0]), None)[1])
    ours, found = myops.convert(copy.deepcopy(original)), []
    for model in (ours, original):
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            result = model(x)
        assert fused_nodes(result) == (model is ours)
        found.append(torch.autograd.grad(result.sum(), model[1].weight))
    torch.testing.assert_close(*found, rtol=0.02, atol=0.1)


def test_a_parameter_may_change_before_the_result_is_wanted():
    model, seen = exposed(nn.LayerNorm(WIDTH))
    loss = model(torch.randn(ROWS, WIDTH)).sum()
    model[1].weight.data.add_(1)
    model[1].bias.untyped_storage().resize_(0)  # As FSDP frees it.
    (actual,) = torch.autograd.grad(loss, model[2].weight)
    torch.testing.assert_close(actual[0], seen[1].sum(0))


@ways
def test_the_users_hooks_see_every_saved_tensor(way):
    model, x, packed = way(model_of("rms_norm")), torch.randn(ROWS, WIDTH), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: packed.append(t) or t * 2, lambda t: t / 2
    ):
        found = torch.autograd.grad(result := model(x).sum(), list(model.parameters()))
    assert fused_nodes(result) == 1
    assert sum(t.shape == x.shape for t in packed) == 3
    torch.testing.assert_close(found, torch.autograd.grad(model(x).sum(), list(model.parameters())))


@ways
@pytest.mark.parametrize("autocast", [False, True])
def test_nothing_outlives_the_graph(way, autocast):
    model, x = way(model_of("gated")), torch.randn(ROWS, WIDTH)

    def forward():
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            return fused_nodes(model(x))

    assert forward() == 2
    gc.disable()
    try:
        assert memory.history(forward)[-1] == 0
    finally:
        gc.enable()


def test_a_part_of_a_converted_model_keeps_less_too():
    body = nn.Sequential(linear(), nn.GELU(), linear(), nn.GELU(), linear())
    myops.convert(nn.Sequential(body))
    assert units_left(body, torch.randn(ROWS, WIDTH)) == pytest.approx(4, abs=0.1)


def test_a_result_is_followed_across_a_graph_break():
    model = nn.Sequential(
        linear(), nn.GELU(), module_of(lambda _, x: torch._dynamo.graph_break() or x), linear()
    )
    ours = WAYS["backend"](module_of(lambda s, x: s.m[3](s.m[2](s.m[1](s.m[0](x)))), m=model))
    assert units_left(ours, torch.randn(ROWS, WIDTH)) == pytest.approx(2, abs=0.1)


def test_a_long_recurrence_is_not_computed_from_its_start():
    def forward(self, x):
        for _ in range(2000):
            x = self.act(x)
        return x

    original = module_of(forward, act=nn.SiLU(), norm=nn.BatchNorm1d(1))
    assert_same_outcome(
        myops.convert(copy.deepcopy(original)), original, [torch.randn(3, 4) + 9], 1, 0
    )


@ways
def test_a_residual_may_be_added_in_place(way, device):
    block = nn.Sequential(with_weight(rms_norm), linear()).to(device, torch.bfloat16)
    x, found = torch.randn(ROWS, WIDTH, device=device).bfloat16().requires_grad_(), []
    for model in (way(copy.deepcopy(block)), block):
        h = x * 1
        h += model(h)
        assert fused_nodes(h) == (model is not block)
        found.append(torch.autograd.grad(h.float().square().mean(), [x, *model.parameters()]))
    torch.testing.assert_close(*found, rtol=0.05, atol=2e-3)


def test_memory_that_numpy_shares_stays_shared():
    x = torch.randn(ROWS, WIDTH)
    array, module = x.numpy(), myops.convert(with_weight(lambda s, x: (s.weight + x / 2).sin()))
    result, expected = module(x), (module.weight + x / 2).cos().sum(0)
    x.zero_()
    assert fused_nodes(result) == 1
    assert not array.any()
    torch.testing.assert_close(torch.autograd.grad(result.sum(), module.weight)[0], expected)


def test_compiled_autograd():
    original, x = model_of("gated"), torch.randn(ROWS, WIDTH)
    loss = (ours := myops.convert(copy.deepcopy(original)))(x).sum()
    assert fused_nodes(loss) == 2
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        loss.backward()
    expected = torch.autograd.grad(original(x).sum(), list(original.parameters()))
    torch.testing.assert_close(
        [p.grad for p in ours.parameters()], list(expected), rtol=1e-4, atol=1e-4
    )


def test_a_hook_may_be_removed_before_a_checkpoint_is_replayed():
    original, x = model_of("gated"), torch.randn(ROWS, WIDTH)
    ours = myops.convert(copy.deepcopy(original))
    with ours[2].up.register_forward_hook(lambda *_: None):
        loss = torch.utils.checkpoint.checkpoint(ours, x, use_reentrant=False).sum()
    assert fused_nodes(loss) == 1
    found = [
        torch.autograd.grad(y, m[0].weight)
        for y, m in ((loss, ours), (original(x).sum(), original))
    ]
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)


def test_a_model_that_passes_its_own_class_to_super():
    class Model(nn.Sequential):
        def forward(self, x):
            return super(self.__class__, self).forward(x)

    assert fused_nodes(myops.convert(Model(nn.LayerNorm(4)))(torch.randn(3, 4))) == 1


def test_a_model_is_freed():
    model = myops.convert(model_of("gated"), verbose=True)
    assert fused_nodes(model(torch.randn(ROWS, WIDTH))) == 2
    references = [weakref.ref(part) for part in model.modules()]
    del model
    gc.collect()
    assert not any(reference() for reference in references)


# Smaller models than the benchmarks', with the share of eager's memory that each may keep.
TRANSFORMERS = {
    "llama": (lambda: zoo.llama(64), 0.65),
    "lora": (lambda: zoo.with_lora(*zoo.llama(64)), 0.75),
    "grouped_heads": (
        lambda: zoo._on_tokens(zoo._transformer("llama", 256, 3, num_key_value_heads=1), 128),
        0.56,
    ),
    "gpt2": (lambda: zoo.gpt2(64), 0.5),
    "bert": (lambda: zoo.bert(64), 0.7),
    "convnext_v2": (lambda: zoo.convnext_v2(8, 64), 0.55),
}


@ways
@pytest.mark.parametrize("name", TRANSFORMERS)
def test_transformers(name, way):
    for library in ("transformers", "peft"):
        pytest.importorskip(library, reason=f"needs {library}")
    build, share = TRANSFORMERS[name]
    original, run = build()
    ours = way(copy.deepcopy(original.eval()))
    assert_same_model(ours, original, run)
    kept, by_eager = (memory.history(lambda m=m: run(m))[-1] for m in (ours, original))
    assert kept < share * by_eager
