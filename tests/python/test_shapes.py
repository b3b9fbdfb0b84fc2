"""Types, shapes, layouts and repeatability."""

import pytest
import torch

import myops
from checks import assert_near, assert_same_bits, check_against_reference, tensors_of
from table import FLOATS, WITH_PARAMETERS

each_float = pytest.mark.parametrize("dtype", FLOATS, ids=str)
with_parameters = pytest.mark.parametrize("op", WITH_PARAMETERS, ids=str)


def value_and_slope(op, arguments):
    x = arguments[0].detach().requires_grad_()
    result = op.function(x, *arguments[1:])
    return result, torch.autograd.grad(result, x, torch.ones_like(result))[0]


@each_float
def test_position_does_not_change_a_bit(op, backend, dtype):
    arguments = op.sample([40_000], dtype, backend)
    check_against_reference(op, arguments)
    whole = value_and_slope(op, arguments)
    for length in (1, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 129, 2049):
        for part in (slice(length, 2 * length), slice(-2 * length, None, 2)):
            cut = [a[part] if torch.is_tensor(a) else a for a in arguments]
            for actual, expected in zip(value_and_slope(op, cut), whole, strict=True):
                assert_same_bits(actual, expected[part])


@pytest.mark.parametrize(
    ("shape", "parameter_shape"),
    [
        ([], []),
        ([70], [1]),
        ([300, 1], [50]),
        ([700, 1], [8]),
        ([130, 256], [256]),
        ([37, 3], [37, 1]),
        ([2, 5, 2500], [1, 5, 1]),
        ([3, 9000], [9000]),
        ([2, 3, 4, 5], [3, 1, 5]),
        ([70_000, 2], [2]),
    ],
    ids=str,
)
def test_broadcasting(op, backend, shape, parameter_shape):
    for dtype in FLOATS if len(shape) == 2 and shape[0] < 1000 else FLOATS[:1]:
        arguments = op.sample(shape, dtype, backend, parameter_shape)
        if op.inputs > 1 and not op.parameters:
            arguments[1] = op.sample(parameter_shape, dtype, backend)[1]
        check_against_reference(op, arguments)


@pytest.mark.parametrize(
    ("shape", "kept"),
    [
        ([3001, 8], [3]),
        ([3001, 8], [7]),
        ([301, 40], [33]),
        ([1501, 4, 4], [2, 2]),
        ([77, 3, 4, 5], [2, 3, 2]),
    ],
    ids=str,
)
def test_short_inner_axes(op, device, shape, kept):
    corner = (slice(None), *(slice(-size, None) for size in kept))
    for dtype in FLOATS:
        arguments = op.sample(shape, dtype, device, kept)
        arguments[: op.inputs] = [x[corner] for x in arguments[: op.inputs]]
        check_against_reference(op, arguments, torch.randn(shape).to(device, dtype)[corner])


def test_expanded_inputs_and_gradients(op, backend):
    arguments = op.sample([1, 70], device=backend, parameter_shape=[70])
    arguments[0] = arguments[0].expand(9, 70)
    for shape in ([], [9, 1], [70]):
        check_against_reference(op, arguments, torch.randn(shape, device=backend).expand(9, 70))


@pytest.mark.filterwarnings("ignore:.*more than 10 axes")
def test_more_axes_than_a_kernel_takes(op, device):
    arguments = op.sample([2] * 12, device=device, parameter_shape=[2, 1] * 6)
    reversed_gradient = torch.randn([2] * 12, device=device).permute(*range(11, -1, -1))
    check_against_reference(op, arguments, reversed_gradient)


@pytest.mark.parametrize("shape", [[2, 5, 4, 3], [2, 5, 1, 1]], ids=str)
def test_dense_inputs_keep_their_layout(op, device, shape):
    for arrange in (lambda x: x.to(memory_format=torch.channels_last), lambda x: x.mT.clone().mT):
        arguments = op.sample(shape, device=device, parameter_shape=[5, 1, 1])
        arguments[: op.inputs] = map(arrange, arguments[: op.inputs])
        result, _ = check_against_reference(op, arguments)
        assert result.stride() == arguments[0].stride()


def test_empty_input_stays_in_the_graph(op, device):
    arguments = op.sample([0, 256], device=device, parameter_shape=[256])
    result, gradients = check_against_reference(op, arguments)
    assert result.shape == (0, 256)
    assert not any(gradient.any() for gradient in gradients)


@with_parameters
@pytest.mark.parametrize("dtype", FLOATS[2:], ids=str)
def test_a_parameter_never_widens_the_result(op, backend, dtype):
    arguments = op.sample([500, 9], device=backend, parameter_shape=[9])
    arguments[: op.inputs] = [x.to(dtype) for x in arguments[: op.inputs]]
    gradient = torch.randn(500, 9).to(backend, dtype)
    with torch.autocast(backend, torch.bfloat16):
        result, gradients = check_against_reference(op, arguments, gradient)
    wide, wanted = check_against_reference(op, [a.float() for a in arguments], gradient.float())
    assert_same_bits(result, wide.to(dtype))
    for actual, expected in zip(gradients[op.inputs :], wanted[op.inputs :], strict=True):
        assert_near(actual, expected, torch.float32)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int32, torch.int64], ids=str)
def test_integers_promote_as_for_tanh(op, device, dtype):
    if op.name == "add":
        pytest.skip("add gives what torch.add gives; see test_catalogue.py")
    inputs = [torch.tensor([0, 1, 1, 0], dtype=dtype, device=device)] * op.inputs
    result = op.function(*inputs, *op.numbers)
    assert result.dtype == torch.tanh(inputs[0]).dtype
    assert_near(result, op.reference(*inputs, *op.numbers))


@pytest.mark.parametrize("first", [*FLOATS, torch.int64], ids=str)
@each_float
def test_inputs_promote_as_for_mul(device, first, dtype):
    for shape in ([], [4]):
        gate, up = torch.full([4], 2, dtype=first), torch.full(shape, 0.5, dtype=dtype)
        result = myops.swiglu(gate.to(device), up.to(device))
        assert result.dtype == torch.mul(gate, up).dtype
        assert_near(result.cpu(), torch.nn.functional.silu(gate.double()) * up.double())


@with_parameters
def test_every_overload_and_mix(op, device):
    arguments = op.sample([4, 5], device=device, parameter_shape=[5])
    inputs, tensors = arguments[: op.inputs], arguments[op.inputs :]
    assert_near(op.packet()(*inputs, *op.numbers), op.reference(*inputs, *op.numbers))
    assert_near(op.packet()(*arguments), op.reference(*arguments))
    for chosen in range(len(tensors)):
        given = [t if i == chosen else None for i, t in enumerate(tensors)]
        mixed = [n if t is None else t for t, n in zip(given, op.numbers, strict=True)]
        assert_near(op.packet()(*inputs, *given, *op.numbers), op.reference(*inputs, *mixed))
        check_against_reference(op, [*inputs, *mixed])


def test_numpy_scalars_are_numbers():
    numpy = pytest.importorskip("numpy", reason="needs NumPy")
    x = torch.randn(5)
    assert_near(myops.gaussian(x, numpy.int64(1), numpy.float32(0.5)), torch.exp(-2 * (x - 1) ** 2))


@with_parameters
def test_a_zero_dimensional_cpu_parameter_goes_anywhere(op, device):
    inputs = op.sample([7], device=device)[: op.inputs]
    check_against_reference(op, [*inputs, *map(torch.tensor, op.numbers)])


@with_parameters
@pytest.mark.parametrize("parameter_shape", [[1], [300], [700, 1]], ids=str)
def test_parameter_gradients_repeat_on_any_number_of_threads(op, device, parameter_shape):
    arguments = op.sample([700, 300], torch.float32, device, parameter_shape, grad=True)
    gradient = torch.randn(700, 300, device=device)
    runs = []
    for threads in (1, 2, 3):
        torch.set_num_threads(threads)
        runs.append(torch.autograd.grad(op.function(*arguments), arguments, gradient))
    for run in runs[1:]:
        for actual, expected in zip(run, runs[0], strict=True):
            assert_same_bits(actual, expected)


def test_arguments_are_never_written(op, device):
    arguments = op.sample([33, 7], device=device, parameter_shape=[7])
    gradient = torch.randn(33, 7, device=device)
    given = [*tensors_of(arguments), gradient]
    before = [(tensor.clone(), tensor._version) for tensor in given]
    check_against_reference(op, arguments, gradient)
    for tensor, (values, version) in zip(given, before, strict=True):
        assert torch.equal(tensor, values)
        assert tensor._version == version


@pytest.mark.full
def test_more_than_two_to_the_31_elements(device):
    pattern = torch.linspace(-2, 2, 1024).to(device, torch.bfloat16)
    rows = 2**21 + 3
    x = pattern.repeat(rows).requires_grad_()
    mean = torch.full([1], 0.25, device=device, requires_grad=True)
    result = myops.gaussian(x, mean)
    slope, total = torch.autograd.grad(result, (x, mean), result.new_ones(()).expand_as(result))
    z = pattern.double() - 0.25
    for row in (0, 2**20, rows - 3, rows - 1):
        assert_near(result.view(rows, -1)[row], torch.exp(-z * z / 2))
        assert_near(slope.view(rows, -1)[row], -z * torch.exp(-z * z / 2))
    assert_near(total / rows, (z * torch.exp(-z * z / 2)).sum(0, keepdim=True))
