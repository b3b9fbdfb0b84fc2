"""What all the layers share: the operator table, transforms, compilers and modules."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch

import myops
from checks import assert_near, reloaded_script, tensors_of
from layers import FORMS, compare, eager_anti_aliased, halves
from myops import nn
from table import BY_NAME, FLOATS, TABLE

EACH_PAIR = pytest.mark.parametrize(
    ("form", "op"),
    [(form, op) for form in FORMS for op in TABLE if form.inputs in (None, op.inputs)],
    ids=str,
)
EACH_FORM = pytest.mark.parametrize("form", FORMS, ids=str)
GABOR = BY_NAME["gabor"]


@EACH_PAIR
def test_value_and_gradients(form, op, device):
    for dtype in FLOATS:
        for learned in (False, True):
            arguments = form.sample(op, dtype, device, learned)
            compare(form.ours(op), form.eager(op), arguments, slack=4)


@EACH_PAIR
def test_three_orders(form, op, device):
    compare(form.ours(op), form.eager(op), form.sample(op, device=device), orders=3, slack=100)


@EACH_FORM
@pytest.mark.parametrize("name", ["gabor", "swish_gate"])
def test_each_instruction_set_and_each_set_of_gradients(form, name, backend):
    op = BY_NAME[name]
    arguments = form.sample(op, torch.float32, backend, shape=(2, 3, 70))
    for wanted in range(len(arguments)):
        given = [a.detach().requires_grad_(i == wanted) for i, a in enumerate(arguments)]
        compare(form.ours(op), form.eager(op), given, slack=4)


@EACH_FORM
@pytest.mark.parametrize("shape", [(0, 3, 6), (2, 0, 6), (1, 1, 1)], ids=str)
def test_empty_and_single(form, shape, device):
    compare(form.ours(GABOR), form.eager(GABOR), form.sample(GABOR, device=device, shape=shape))


@EACH_FORM
def test_strided_inputs_and_float32_parameters_beside_16_bits(form, device):
    arguments = form.sample(GABOR, torch.bfloat16, device, shape=(2, 3, 40))
    arguments = [a.mT.contiguous().mT if a.dim() == 3 else a for a in arguments[:-1]] + [
        arguments[-1].float()
    ]
    assert form.ours(GABOR)(*arguments).dtype == torch.bfloat16
    compare(form.ours(GABOR), form.eager(GABOR), arguments, slack=4)


@EACH_FORM
def test_only_the_arguments_are_kept(form):
    arguments, kept = form.sample(GABOR), []
    with torch.autograd.graph.saved_tensors_hooks(kept.append, lambda _: None):
        form.ours(GABOR)(*arguments)
    assert {tensor.data_ptr() for tensor in kept} == {a.data_ptr() for a in arguments}


@EACH_FORM
def test_one_tensor_given_twice_and_one_computed_from_another(form):
    def tied(function):
        return lambda *given: function(
            *given[:-1], given[-1], given[-1] * given[-1].detach().sign()
        )

    arguments = form.sample(GABOR)[:-1]
    compare(tied(form.ours(GABOR)), tied(form.eager(GABOR)), arguments, orders=2, slack=100)


@EACH_FORM
def test_torch_func_and_batched_gradients(form, device):
    arguments = [a.detach() for a in form.sample(GABOR, device=device, shape=(1, 2, 3))]
    everything = tuple(range(len(arguments)))
    batch = [torch.stack([a, a / 2]) for a in arguments]

    def transforms(f):
        def loss(*given):
            return f(*given).square().sum()

        return [
            torch.func.vmap(f)(*batch),
            torch.func.vmap(f, (*[None] * (len(batch) - 1), 0))(*arguments[:-1], batch[-1]),
            torch.func.vmap(torch.func.grad(loss, everything))(*batch),
            torch.func.jacfwd(f, everything)(*arguments),
            torch.func.hessian(loss, everything[-3])(*arguments),
            torch.func.functionalize(f)(*arguments),
            torch.autograd.functional.jacobian(f, tuple(arguments), vectorize=True),
        ]

    torch.testing.assert_close(transforms(form.ours(GABOR)), transforms(form.eager(GABOR)))


@EACH_FORM
def test_forward_mode_and_batched_gradients_under_gradcheck(form):
    assert torch.autograd.gradcheck(
        form.ours(GABOR),
        form.sample(GABOR, shape=(1, 2, 2)),
        check_forward_ad=True,
        check_batched_grad=True,
    )


@EACH_FORM
def test_autocast(form, device):
    arguments = form.sample(GABOR, torch.float32, device)
    ours = torch.autocast(device, torch.bfloat16)(form.ours(GABOR))
    is_product = form.name == "activated_linear"
    assert ours(*arguments).dtype == (torch.bfloat16 if is_product else torch.float32)
    for orders in (1, 2):
        compare(ours, form.eager(GABOR), arguments, orders, slack=8)


@EACH_FORM
def test_compile(form, device):
    torch.compiler.reset()
    function = form.ours(GABOR)
    compiled = torch.compile(lambda *a: function(*a) * 2, fullgraph=True, backend="aot_eager")
    for length in (6, 10, 14):
        arguments = form.sample(GABOR, device=device, shape=(2, 3, length))
        compare(compiled, lambda *a: form.eager(GABOR)(*a) * 2, arguments)


def test_keywords_defaults_and_a_parameter_that_follows():
    x, weight = torch.randn(2, 3, 4), torch.randn(5, 4)
    linear = myops.activated_linear(myops.gaussian, weight)
    assert_near(linear(x, sigma=2), (-x.square() / 8).exp() @ weight.T)
    assert_near(myops.packed(myops.add)(x, alpha=torch.tensor(3.0)), x[..., :2] + 3 * x[..., 2:])
    snake = eager_anti_aliased(lambda x: x + (2 * x).sin() ** 2 / 2, 1)
    assert_near(myops.anti_aliased(myops.snake)(x=x, alpha=2), snake(x))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: myops.packed(torch.add), TypeError, "takes one of myops's operators"),
        (lambda x: myops.packed(myops.tanh), ValueError, "two inputs, but myops::tanh has 1"),
        (lambda x: myops.packed(myops.swiglu, 1)(x), RuntimeError, r"dim=1 must be even"),
        (lambda x: myops.packed(myops.swiglu, 3)(x), IndexError, r"dim=3 is not an axis"),
        (lambda x: nn.Packed(nn.SwiGLU(), -4)(x), IndexError, r"dim=-4 is not an axis"),
        (lambda x: myops.packed(myops.add)(x.long()), RuntimeError, "floating-point"),
        (lambda x: myops.anti_aliased(myops.snake)(x), TypeError, "alpha is missing"),
        (lambda x: myops.anti_aliased(myops.tanh)(x, out=x), TypeError, r"keywords \['out'\]"),
        (lambda x: myops.anti_aliased(myops.gaussian)(x, 0, -1), ValueError, "sigma must be > 0"),
        (lambda x: myops.anti_aliased(myops.gaussian)(x, "0"), TypeError, "mean must be a number"),
        (lambda x: nn.AntiAliased(torch.nn.ReLU()), TypeError, "takes an activation module"),
        (lambda x: nn.AntiAliased(nn.SwiGLU())(x), RuntimeError, "takes 2 arguments here"),
        (lambda x: nn.AntiAliased(nn.Snake(channels=5))(x), ValueError, "channels=5 along dim=1"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.randn(2, 3, 4))


def test_a_subclass_with_a_forward_of_its_own_is_refused():
    class Doubled(nn.Tanh):
        def forward(self, x):
            return 2 * super().forward(x)

    with pytest.raises(TypeError, match="takes an activation module"):
        nn.ActivatedLinear(Doubled(), 2, 2)


class Stack(torch.nn.Module):
    def __init__(self):
        super().__init__()
        gate = BY_NAME["swish_gate"].module_class(learnable=True, channels=4)
        self.first = nn.AntiAliased(nn.Snake(1.5, learnable=True, channels=3))
        self.second = nn.Packed(gate, interleaved=True)
        self.third = nn.ActivatedLinear(nn.Gabor(2, 0.5), 4, 5)
        self.fourth = nn.RBFLinear(5, 6, 3, -1, 2, learnable=True)
        self.fifth = nn.RBFLinear(6, 2, 4, width=0.7, bias=False)

    def forward(self, x):
        x = self.second(self.first(x))
        return self.fifth(self.fourth(self.third(x, x / 2)))

    def reference(self, x):
        def rbf(layer, x, centers, width):
            basis = BY_NAME["gaussian"].reference(x[..., None], centers, width)
            return basis.flatten(-2) @ layer.weight.double().T

        alpha = self.first.activation.alpha[:, None]
        x = eager_anti_aliased(BY_NAME["snake"].reference, 1)(x.double(), alpha, alpha)
        gate, up = halves(x, interleaved=True)
        x = BY_NAME["swish_gate"].reference(gate, up, self.second.activation.beta)
        x = GABOR.reference(x, x / 2, 2, 0.5) @ self.third.weight.double().T + self.third.bias
        x = rbf(self.fourth, x, self.fourth.centers, self.fourth.width) + self.fourth.bias
        return rbf(self.fifth, x, torch.linspace(-2, 2, 4), 0.7)


def check_stack(run, model, x):
    result, expected = run(x), model.reference(x)
    assert_near(result, expected)
    leaves = list(model.parameters())
    model.zero_grad()
    result.sum().backward()
    for leaf, wanted in zip(leaves, torch.autograd.grad(expected.sum(), leaves), strict=True):
        assert_near(leaf.grad, wanted)


def test_modules_keep_their_state_by_name(device):
    model = Stack().to(device)
    assert list(model.state_dict()) == [
        *("first.activation.alpha", "second.activation.beta", "third.weight", "third.bias"),
        *("fourth.weight", "fourth.bias", "fourth.centers", "fourth.width", "fifth.weight"),
    ]
    assert (model.fourth.centers.tolist(), model.fourth.width.tolist()) == ([-1, 0.5, 2], [1.5])
    check_stack(model, model, torch.randn(2, 3, 8, device=device))


def test_modules_script_pickle_copy_and_trace():
    model, x = Stack(), torch.randn(2, 3, 8)
    loaded = pickle.loads(pickle.dumps(model))
    twins = [loaded, copy.deepcopy(model), torch.fx.symbolic_trace(model)]
    for twin in [*twins, *reloaded_script(model), *reloaded_script(loaded)]:
        assert_near(twin(x), model.reference(x))


def test_modules_built_on_the_meta_device():
    with torch.device("meta"):
        model = Stack()
        assert model(torch.empty(2, 3, 8)).shape == (2, 3, 2)
    model.to_empty(device="cpu")
    for module in model.modules():
        getattr(module, "reset_parameters", lambda: None)()
    assert 0.2 < model.third.weight.abs().max() <= 4**-0.5
    check_stack(model, model, torch.randn(2, 3, 8))


def test_modules_under_inductor_and_compiled_autograd(device):
    torch.compiler.reset()
    model, x = Stack().to(device), torch.randn(2, 3, 8, device=device)
    check_stack(torch.compile(model, fullgraph=True), model, x)
    result = model(x).sum()
    model.zero_grad()
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(lambda loss: loss.backward(), backend="aot_eager")(result)
    leaves = tensors_of(model.parameters())
    for leaf, wanted in zip(
        leaves, torch.autograd.grad(model.reference(x).sum(), leaves), strict=True
    ):
        assert_near(leaf.grad, wanted)


def test_export_with_a_dynamic_batch_and_its_decomposition():
    model, file = Stack(), io.BytesIO()
    shapes = ({0: torch.export.Dim("batch")},)
    program = torch.export.export(model, (torch.randn(2, 3, 8),), dynamic_shapes=shapes)
    torch.export.save(program, file)
    plain = program.run_decompositions(myops.decompositions())
    assert "myops.anti_aliased" in str(program.graph)
    assert "torch.ops.myops" not in str(plain.graph)
    x = torch.randn(5, 3, 8)
    for each in (torch.export.load(io.BytesIO(file.getvalue())), plain):
        assert_near(each.module()(x), model.reference(x))


def test_onnx():
    runtime = pytest.importorskip("onnxruntime", reason="it runs the exported model")
    model, x = Stack().eval(), torch.randn(2, 3, 8)
    exported = torch.onnx.export(model, (x,), dynamo=True, verbose=False)
    session = runtime.InferenceSession(exported.model_proto.SerializeToString())
    assert_near(torch.from_numpy(session.run(None, {"x": x.numpy()})[0]), model.reference(x))


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_an_input_with_its_negative_bit_set(form):
    op = BY_NAME["swiglu"]
    arguments = [a.detach() for a in form.sample(op)]
    negated = [torch.complex(a, -a).conj().imag for a in arguments]
    assert all(a.is_neg() for a in negated)
    compare(form.ours(op), form.eager(op), [a.requires_grad_() for a in negated])


LAYERS = {
    "linear": lambda activation: myops.nn.ActivatedLinear(activation, 6, 2),
    "anti_aliased": myops.nn.AntiAliased,
    "packed": lambda activation: myops.nn.Packed(activation, 1),
    "interleaved": lambda activation: myops.nn.Packed(activation, -1, True, False),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_runs_its_activations_hooks_and_takes_numpy_numbers(name):
    layer = LAYERS[name](myops.nn.Gabor(omega=0.5, scale=0.25))
    inputs = torch.randn(2 if name in ("linear", "anti_aliased") else 1, 2, 4, 6).unbind()
    fused = layer(*inputs)
    layer.activation.omega = np.float32(0.5)
    assert_near(layer(*inputs), fused)
    layer.activation.register_forward_hook(lambda _module, _inputs, result: result * 3)
    bias = getattr(layer, "bias", 0)
    assert_near(layer(*inputs), (fused - bias) * 3 + bias)
