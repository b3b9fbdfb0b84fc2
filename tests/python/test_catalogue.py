"""What is particular to single operators, above all the values that are easy to get wrong."""

import math

import pytest
import torch

import myops
from checks import assert_near, assert_same_bits
from table import BY_NAME

INF = math.inf


def value_and_gradients(function, device, *arguments):
    leaves = [torch.tensor([float(a)], device=device, requires_grad=True) for a in arguments]
    result = function(*leaves)
    return [part.item() for part in (result, *torch.autograd.grad(result, leaves))]


@pytest.mark.parametrize(
    ("function", "arguments", "expected"),
    [
        (myops.gaussian, (INF, 0, 1), [0, 0, 0, 0]),
        (myops.gaussian, (-INF, 0, 1), [0, 0, 0, 0]),
        (myops.gaussian, (1e30, 0, 1), [0, 0, 0, 0]),
        (myops.gaussian, (1, 0, -1), [0.6065307, -0.6065307, 0.6065307, -0.6065307]),
        (myops.gaussian, (1, 0, 0), [0, 0, 0, 0]),
        (myops.gaussian, (2, 2, 0), [1, 0, 0, 0]),
        (myops.gaussian, (1e-30, 0, 1e-30), [0.6065307, -6.065307e29, 6.065307e29, 6.065307e29]),
        (lambda x: myops.elu(x, -2), (-1,), [1.264241, -0.735759]),
        (lambda x: myops.elu(y := x * 1, -2, out=y), (-1,), [1.264241, -0.735759]),
        (myops.elu, (100,), [100, 1]),
        (myops.elu, (-1e-8,), [-1e-8, 1]),
        (myops.elu, (-INF, 2), [-2, 0, -1]),
        (lambda x: myops.celu(x, -0.5), (-1,), [-3.194528, 7.389056]),
        (myops.celu, (-INF, 2), [-2, 0, -1]),
        (myops.tanh, (50,), [1, 0]),
        (myops.swiglu, (-INF, 1), [0, 0, 0]),
        (myops.geglu, (-6, 1), [-5.919526e-9, -3.546871e-8, -5.919526e-9]),
        (myops.gabor, (1, INF, 10, 10), [0, 0, 0, 0, 0]),
        (myops.dyt, (INF, 0.5, 2, 1), [3, 0, 0, 1, 1]),
        (lambda x: myops.xielu(x, 1, 0.5), (-INF,), [-0.5, 0]),
        (lambda x: myops.snake(x, 0), (3,), [3, 1]),
        (lambda x: myops.snake(x, -2), (1,), [1 - math.sin(2) ** 2 / 2, 1 - math.sin(4)]),
        (myops.snake, (1, 2), [1.413411, 1 + math.sin(4), math.sin(4) / 2 - math.sin(2) ** 2 / 4]),
    ],
)
def test_values_that_are_easy_to_get_wrong(backend, function, arguments, expected):
    actual = value_and_gradients(function, backend, *arguments)
    assert actual == pytest.approx(expected, rel=5e-6, abs=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_sines_of_huge_arguments(backend, dtype):
    x = torch.cat([torch.logspace(3, 30, 3000), torch.tensor([1e6])]).to(backend, dtype)
    eps = torch.finfo(dtype).eps
    torch.testing.assert_close(myops.sine(x, 1), x.double().sin().to(dtype), rtol=2 * eps, atol=0)
    alpha = x * 4
    expected = 0.25 + x.double().sin() ** 2 / (1 + 1e-9)
    actual = myops.snake(torch.full_like(x, 0.25), alpha, 1).double()
    torch.testing.assert_close(actual, expected, rtol=0, atol=4 * eps)


def test_swiglu_reads_two_halves_without_copying(device):
    gate, up = torch.randn(5, 2 * 3420).to(device, torch.float16).chunk(2, dim=1)
    with torch.autograd.profiler.profile() as profile:
        result = myops.swiglu(gate, up)
    called = {event.name for event in profile.function_events}
    assert "myops::swiglu" in called
    assert not called & {"aten::copy_", "aten::clone", "aten::contiguous"}
    assert_same_bits(result, myops.swiglu(gate.contiguous(), up.contiguous()))


@pytest.mark.parametrize(
    ("dtype", "alpha"),
    [(torch.int64, 2**40 + 1), (torch.uint8, 3), (torch.bool, True), (torch.complex64, 1 - 2j)],
)
def test_add_gives_what_torch_add_gives(device, dtype, alpha):
    a, b = (torch.randint(0, 2**20, [9], device=device).to(dtype) for _ in range(2))
    expected = torch.add(a, b, alpha=alpha)
    torch.testing.assert_close(myops.add(a, b, alpha), expected)
    torch.testing.assert_close(myops.add(a, b, torch.tensor(alpha)), expected)
    torch.testing.assert_close(myops.add(a, b, alpha, out=torch.empty_like(a)), expected)
    torch.testing.assert_close(myops.add(a, b, alpha, out=a), expected)
    with pytest.raises(RuntimeError, match="alpha"):
        myops.add(a.real.long(), b.real.long(), 0.5)


def test_add_differentiates_complex_tensors():
    arguments = [torch.randn(3, dtype=torch.complex128, requires_grad=True) for _ in range(3)]
    assert torch.autograd.gradcheck(myops.add, arguments, check_forward_ad=True)
    assert torch.autograd.gradcheck(lambda a, b: myops.add(a, b, 2j), arguments[:2])


def test_subnormal_results_are_flushed():
    x = torch.linspace(12, 15, 1000, requires_grad=True)
    result = myops.gaussian(x)
    (slope,) = torch.autograd.grad(result, x, torch.full_like(x, 1e-6))
    assert ((result == 0) | (result >= torch.finfo().tiny)).all()
    if torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        assert ((slope == 0) | (slope.abs() >= torch.finfo().tiny)).all()
    assert torch.tensor(1e-30) * 1e-10 > 0, "the thread must be left as it was"


def test_training_follows_the_eager_formula(op, device):
    def train(activate):
        torch.manual_seed(1)
        x = torch.rand(256, 2, device=device) * 2 - 1
        target = torch.sin(3 * x[:, :1]) * x[:, 1:]
        first = torch.nn.Linear(2, 32 * op.inputs, device=device)
        last = torch.nn.Linear(32, 1, device=device)
        learned = [torch.full([32], n, device=device, requires_grad=True) for n in op.numbers[:2]]
        optimiser = torch.optim.Adam([*first.parameters(), *last.parameters(), *learned], 5e-3)
        losses = []
        for _ in range(80):
            hidden = activate(*first(x).chunk(op.inputs, 1), *learned, *op.numbers[2:])
            loss = (last(hidden.float()) - target).square().mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        return torch.tensor(losses)

    ours, eager = train(op.function), train(op.reference)
    assert ours[-1] < ours[0]
    torch.testing.assert_close(ours, eager, rtol=5e-3, atol=0)


def test_the_table_has_every_operator():
    registered = {name for name in torch._C._dispatch_get_all_op_names() if name[:7] == "myops::"}
    pointwise = {name[7:-4] for name in registered if name.endswith(".out")} - {"rpn_inv_normalize"}
    norms = {"rms_norm", "layer_norm"}  # They are in row_table.py.
    assert pointwise == {name for name, row in BY_NAME.items() if row.library == "myops"} | norms


def test_defaults():
    x = torch.linspace(-0.3, 0.3, 9)
    for name, given, defaults in [
        ("gaussian", (), (0, 1)),
        ("elu", (), (1,)),
        ("celu", (), (1,)),
        ("add", (x,), (1,)),
        ("sine", (), (30,)),
        ("gabor", (x,), (10, 10)),
        ("snake", (2,), (2,)),
        ("xielu", (1, 2), (0.5, -1e-6)),
        ("dyt", (2,), (1, 0)),
    ]:
        op = BY_NAME[name]
        assert_near(op.function(x, *given), op.reference(x, *given, *defaults))
        assert_near(op.packet()(x, *given), op.reference(x, *given, *defaults))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.int16, torch.bool], ids=str)
@pytest.mark.parametrize("number", [2, 0.1, True])
@pytest.mark.parametrize("shape", [[], [3]], ids=str)
def test_add_takes_a_number_for_either_operand(dtype, number, shape):
    x = (3 * torch.rand(shape)).to(dtype)
    for operands in ((x, number), (number, x)):
        expected = torch.add(*operands)
        torch.testing.assert_close(myops.add(*operands), expected)
        if expected.is_floating_point():
            tensor_alpha = myops.add(*operands, torch.tensor(3.0))
            torch.testing.assert_close(tensor_alpha, torch.add(*operands, alpha=3))
