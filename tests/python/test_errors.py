"""Bad arguments get an error that names the operator, the argument and what was given."""

import math

import pytest
import torch

import myops
from table import WITH_PARAMETERS

with_parameters = pytest.mark.parametrize("op", WITH_PARAMETERS, ids=str)


def refuses(op, arguments, pattern, error=RuntimeError):
    out = torch.full([3], 7.0)
    for form in (None, out):
        with pytest.raises(error, match=f"{op.library}::{op.name}: .*{pattern}"):
            op.function(*arguments, out=form)
    assert out.tolist() == [7, 7, 7]
    assert out._version == 0


@with_parameters
def test_shapes_that_do_not_broadcast(op):
    name = next(iter(op.parameters))
    refuses(op, op.sample([3], parameter_shape=[4]), rf"{name} has the shape \[4\].*\[3\]")


@with_parameters
def test_mixed_devices(op):
    arguments = op.sample([3], parameter_shape=[3])
    arguments[-1] = arguments[-1].to("meta")
    refuses(op, arguments, f"is on cpu and {list(op.parameters)[-1]} is on meta")


@pytest.mark.filterwarnings("ignore:.*quantize")
@pytest.mark.parametrize(
    ("convert", "pattern"),
    [
        (lambda x: x.to(torch.complex64), "complex64"),
        (lambda x: x.to(torch.float8_e5m2), "float8_e5m2"),
        (lambda x: x.to_sparse(), "sparse.*Sparse"),
        (lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8), "quantized.*qint8"),
    ],
    ids=["complex", "float8", "sparse", "quantised"],
)
def test_kinds_of_tensor(op, convert, pattern):
    for position in range(op.inputs + len(op.parameters)):
        if op.name == "add" and pattern == "complex64" and position < op.inputs:
            continue
        arguments = op.sample([3], parameter_shape=[3])
        arguments[position] = convert(arguments[position])
        refuses(op, arguments, pattern)


@with_parameters
@pytest.mark.parametrize(
    ("number", "pattern"),
    [
        (math.inf, "finite, but got inf"),
        (math.nan, "finite, but got -?nan"),
        (1e300, r"finite, but got 1e\+300, which is inf in float32"),
        (1j, "real"),
    ],
)
def test_numbers_that_are_not_finite(op, number, pattern):
    for others in (None, [3]):
        arguments = [*op.sample([3], parameter_shape=others)[:-1], number]
        refuses(op, arguments, f"{list(op.parameters)[-1]} must be {pattern}", ValueError)


@pytest.mark.parametrize(
    ("call", "pattern"),
    [
        (lambda x: myops.gaussian(x, sigma=0), "gaussian: sigma must be > 0, but got 0"),
        (lambda x: myops.gaussian(x, x, -1.5), "gaussian: sigma must be > 0, but got -1.5"),
        (lambda x: myops.gaussian(x, sigma=1e-60), "got 1e-60, which is 0 in float32"),
        (lambda x: myops.celu(x, 0), "celu: alpha must be != 0, but got 0"),
    ],
)
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_numbers_outside_the_domain(call, pattern, device):
    with pytest.raises(ValueError, match=pattern):
        call(torch.ones(3, device=device))


@with_parameters
@pytest.mark.parametrize("wrong", ["1", [1.0], None])
def test_python_objects_of_other_types(op, wrong):
    arguments = op.sample([3])
    arguments[op.inputs] = wrong
    name = next(iter(op.parameters))
    refuses(op, arguments, f"{name} must be a number or a tensor", (TypeError, RuntimeError))
    refuses(op, [wrong, *op.sample([3])[1:]], "must be a tensor, but got", TypeError)


def test_a_nested_tensor_that_needs_a_gradient():
    x = torch.nested.nested_tensor([torch.ones(2), torch.ones(3)], layout=torch.jagged)
    with pytest.raises(RuntimeError, match="x must not be a nested tensor"):
        myops.tanh(x.requires_grad_())


def test_a_tensor_whose_storage_was_freed():
    sigma = torch.ones(6)[3:]
    sigma.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="has no memory"):
        myops.gaussian(torch.ones(3), 0, sigma)


def test_a_failed_allocation_is_an_exception():
    with pytest.raises(RuntimeError, match="alloc"):
        myops.gaussian(torch.ones(1).expand(2**25, 1), torch.ones(1).expand(2**25))
    assert myops.gaussian(torch.zeros(1)).item() == 1
