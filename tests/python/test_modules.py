"""myops.nn, and the functions in TorchScript."""

import copy
import pickle

import pytest
import torch

import myops
from checks import assert_near, needs_torchscript, reloaded_script
from table import WITH_PARAMETERS

with_parameters = pytest.mark.parametrize("op", WITH_PARAMETERS, ids=str)


@pytest.mark.parametrize("learnable", [False, True])
@pytest.mark.parametrize("inplace", [False, True])
def test_every_way_to_copy_or_capture_a_module(op, learnable, inplace):
    module = op.module_class(*op.numbers, learnable=learnable, channels=3, dim=1, inplace=inplace)
    state = {name: tuple(tensor.shape) for name, tensor in module.state_dict().items()}
    assert state == {name: (3,) for name in op.parameters if learnable}
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.mul_(torch.tensor([0.5, 1, 1.5]))
    inputs = op.sample([2, 3, 4])[: op.inputs]
    parameters = [p[:, None] for p in module.parameters()] or op.numbers
    expected = op.reference(*inputs, *parameters)
    for twin in (
        module,
        copy.deepcopy(module),
        pickle.loads(pickle.dumps(module)),
        *reloaded_script(module),
        torch.fx.symbolic_trace(module),
    ):
        x = inputs[0].clone()
        assert_near(twin(x, *inputs[1:]), expected)
        assert torch.equal(x, inputs[0]) != inplace


@with_parameters
def test_learning_some_parameters(op, device):
    name = list(op.parameters)[-1]
    for learnable in (name, [name]):
        module = op.module_class(
            *op.numbers, learnable=learnable, device=device, dtype=torch.float64
        )
        assert [(key, p.shape, p.dtype) for key, p in module.named_parameters()] == [
            (name, (1,), torch.float64)
        ]
    inputs = op.sample([], device=device)[: op.inputs]
    result = module(*inputs)
    assert (result.shape, result.dtype) == ((), torch.float32)
    result.backward()
    value = torch.tensor(op.numbers[-1], device=device, requires_grad=True)
    op.reference(*inputs, *op.numbers[:-1], value).backward()
    assert_near(getattr(module, name).grad[0], value.grad, torch.float32)


@with_parameters
def test_building_on_the_meta_device(op):
    with torch.device("meta"):
        module = op.module_class(*op.numbers, learnable=True, channels=2)
    assert all(parameter.is_meta for parameter in module.parameters())
    module.to_empty(device="cpu").reset_parameters()
    assert [p.tolist() for p in module.parameters()] == [[n, n] for n in op.numbers]


def test_a_wrong_size_names_channels_and_dim(op):
    module = op.module_class(*op.numbers, learnable=True, channels=3)
    dim = 1 if op.name == "snake" else -1
    for shape in ([3, 1], []):
        with pytest.raises(ValueError, match=f"{op.module}: expected channels=3 along dim={dim}"):
            module(*[torch.ones(shape)] * op.inputs)


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"learnable": ["width"]}, "learnable names 'width'.*'mean', 'sigma'"),
        ({"sigma": 0.0, "learnable": True}, "sigma must be > 0, but got 0"),
        ({"learnable": 1}, "learnable must be True, False or names, but got 1"),
        ({"channels": 0}, "channels must be at least 1, but got 0"),
        ({"sigma": "wide"}, "sigma must be a real number or tensor, but got str"),
    ],
)
def test_bad_options(options, pattern):
    with pytest.raises((ValueError, TypeError), match=pattern):
        myops.nn.Gaussian(**options)


def test_a_published_dyt_state_dict_loads():
    module = myops.nn.DyT(torch.tensor([0.5]), torch.ones(4), torch.zeros(4), learnable=True)
    state = {"alpha": torch.tensor([0.7]), "weight": torch.randn(4), "bias": torch.randn(4)}
    module.load_state_dict(state)
    x = torch.randn(3, 4)
    assert_near(module(x), state["weight"] * torch.tanh(0.7 * x) + state["bias"])


@with_parameters
@pytest.mark.parametrize("learnable", [False, True])
@pytest.mark.parametrize(("shape", "viewed"), [([3], [3, 1, 1]), ([1, 3, 1, 1], None), ([], None)])
def test_tensors_as_initial_values(op, learnable, shape, viewed):
    arguments = op.sample([2, 3, 4, 5], parameter_shape=shape)
    inputs, values = arguments[: op.inputs], arguments[op.inputs :]
    expected = op.reference(*inputs, *(value.view(viewed or shape) for value in values))
    with torch.device("meta"):
        module = op.module_class(*values, learnable=learnable, dim=1)
    for value in values:
        value.zero_()  # The module has copies.
    module.to_empty(device="cpu").reset_parameters()
    assert {k: list(v.shape) for k, v in module.state_dict().items()} == {
        name: shape for name in op.parameters if learnable
    }
    for twin in (module, pickle.loads(pickle.dumps(module)), *reloaded_script(module)):
        assert_near(twin(*inputs), expected)
    if viewed:
        with pytest.raises(ValueError, match="channels=3 along dim=1"):
            module(*(x[:, :1] for x in inputs))


def test_repr():
    module = myops.nn.Gaussian(0.5, learnable="sigma", channels=4, inplace=True)
    expected = "mean=0.5, sigma=1.0, learnable=('sigma',), channels=4, dim=-1, inplace=True"
    assert repr(module) == f"Gaussian({expected})"


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("ELU", ()),
        ("ELU", (0.5, True)),
        ("CELU", ()),
        ("CELU", (2.0, True)),
        ("Tanh", ()),
        ("SiLU", (True,)),
    ],
)
def test_namesakes_of_torch_nn(name, arguments):
    ours, theirs = getattr(myops.nn, name)(*arguments), getattr(torch.nn, name)(*arguments)
    assert repr(ours) == repr(theirs)
    x = torch.randn(50, requires_grad=True)
    results = []
    for module in (ours, theirs):
        written = x * 1
        result = module(written)
        results.append((result, written, *torch.autograd.grad(result.sum(), x)))
    torch.testing.assert_close(*results)


def test_snake_ties_beta_to_alpha_unless_it_is_given_or_learned():
    x = torch.randn(2, 3, 5)
    for learnable, keys in ((False, []), (True, ["alpha"]), (["alpha", "beta"], ["alpha", "beta"])):
        module = myops.nn.Snake(2.0, learnable=learnable, channels=3)
        assert list(module.state_dict()) == keys
        for twin in (module, *reloaded_script(module)):
            assert_near(twin(x), x + torch.sin(2 * x) ** 2 / 2)


@needs_torchscript
def test_functions_in_scripted_code():
    def run(x: torch.Tensor, n: torch.Tensor, out: torch.Tensor):
        myops.gaussian(x, 1, sigma=x, out=out)
        return myops.gaussian(x), myops.snake(x, x), myops.snake(x, 2, x), myops.add(n, n, 3)

    x, out = torch.rand(4) + 1, torch.empty(4)
    plain, tied, mixed, whole = reloaded_script(run)[0](x, torch.arange(3), out)
    assert_near(out, torch.exp(-(((x - 1) / x) ** 2) / 2))
    assert_near(plain, torch.exp(-x * x / 2))
    assert_near(tied, x + torch.sin(x * x) ** 2 / x)
    assert_near(mixed, x + torch.sin(2 * x) ** 2 / x)
    assert whole.tolist() == [0, 4, 8]


def test_subclasses_and_modes_see_the_call():
    class Marked(torch.Tensor):
        pass

    class Recorder(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **(kwargs or {}))

    x, seen = torch.ones(2), []
    assert type(myops.gaussian(x.as_subclass(Marked))) is Marked
    with Recorder():
        myops.gaussian(x, x)
    assert seen == [torch.ops.myops.gaussian.mixed]
    assert pickle.loads(pickle.dumps(myops.gaussian)) is myops.gaussian
