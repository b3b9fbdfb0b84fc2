"""The accuracy bounds of docs/accuracy.md."""

import math

import pytest
import torch

from accuracy import error, errors_by_binade, exact, ulp
from table import BY_NAME, TABLE

WIDE = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


@pytest.fixture
def count(dtype):
    """How many points to take in one binade. mpmath, for float64, is slow."""
    if dtype == torch.float64:
        pytest.importorskip("mpmath", reason="float64 is checked against mpmath")
        return 150
    return 20_000


def measure(op, x, numbers, device):
    """Our error, and the reference, where that is normal."""
    arguments = [x, *(torch.full_like(x, number) for number in numbers)]
    (reference,) = exact(op, arguments, derivatives=False)
    errors = error(op.function(x.to(device), *numbers), reference)
    return errors * (reference[0].abs() >= torch.finfo(x.dtype).tiny), reference[0]


@WIDE
def test_each_binade_is_as_good_as_eager(op, backend, dtype, count):
    for part, (ours, eager) in enumerate(errors_by_binade(op, dtype, backend, count)):
        if (op.name, part) == ("gaussian", 0):
            continue  # Its value has a bound of its own, below.
        assert (ours <= (2 * eager).clamp(min=4)).all(), f"part {part}: {ours} against {eager}"


@WIDE
@pytest.mark.parametrize(("mean", "sigma"), [(0, 1), (0.25, 0.7), (-3, 0.05), (1e-20, 3e-22)])
def test_gaussian(backend, dtype, count, mean, sigma):
    reach = 14 if dtype == torch.float32 else 38
    x = (mean + sigma * torch.linspace(-reach, reach, 20 * count, dtype=torch.float64)).to(dtype)
    errors, reference = measure(BY_NAME["gaussian"], x, (mean, sigma), backend)
    z = (x.double() - mean) / sigma
    assert (errors <= (4 + 3 * z * z) * torch.finfo(dtype).eps * reference).all()


@WIDE
def test_gaussian_with_a_sigma_whose_reciprocal_is_not_normal(backend, dtype):
    info = torch.finfo(dtype)
    z = torch.linspace(-1, 1, 65, dtype=torch.float64)
    for sigma in (info.tiny / 64, 0.875 * 2.0 ** math.floor(math.log2(info.max) - 1e-9)):
        result = BY_NAME["gaussian"].function((z * sigma).to(backend, dtype), 0, sigma)
        torch.testing.assert_close(
            result.cpu().double(), (-z * z / 2).exp(), rtol=4 * info.eps, atol=0
        )


@WIDE
@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("tanh", ()),
        *(("elu", (alpha,)) for alpha in (1, 1.6732632, 0.1, -1.99)),
        *(("celu", (alpha,)) for alpha in (0.01, 0.51, 1, 1.99, 3.1, 100)),
    ],
)
def test_bounds_in_ulp(backend, dtype, count, name, numbers):
    info = torch.finfo(dtype)
    lowest = 1e-30 if name == "celu" else info.tiny
    spans = [(lowest, info.max / 2), (1e-3, 100)]
    logs = [torch.tensor(span, dtype=torch.float64).log().tolist() for span in spans]
    x = torch.cat([torch.empty(5 * count, dtype=torch.float64).uniform_(*s).exp() for s in logs])
    x = torch.cat([x, -x]).to(dtype)
    errors, reference = measure(BY_NAME[name], x, numbers, backend)
    assert (errors / ulp(reference, dtype)).max() <= BY_NAME[name].ulps


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_all_65536_inputs(op, backend, dtype):
    x = torch.arange(-(2**15), 2**15).short().view(dtype).to(backend)
    arguments = [x, *[torch.full_like(x, 0.125)] * (op.inputs - 1)]
    result = op.function(*arguments, *op.numbers)
    once = op.function(*(a.float() for a in arguments), *op.numbers).to(dtype)
    torch.testing.assert_close(result, once, rtol=0, atol=0, equal_nan=True)
    assert result[x.isnan()].isnan().all()
    if op.name == "gaussian" or op.ulps:
        finite = x.isfinite()
        reference = op.reference(x[finite], *op.numbers)
        errors = (result[finite].double() - reference).abs()
        flushed = reference.abs() < torch.finfo(torch.float32).tiny
        assert ((errors <= ulp(reference, dtype)) | flushed).all()


@pytest.mark.parametrize("neighbour", [1.0, 1e-40, math.nan], ids=str)
def test_rounding_to_bfloat16_whatever_shares_a_register(backend, neighbour):
    """A subnormal or a NaN sends its whole block another way. Half a last place makes a tie."""
    a = torch.arange(-(2**15), 2**15).short().view(torch.bfloat16).to(backend)
    for places in (0.25, 0.5, 0.75):
        b = (ulp(a.double().nan_to_num(0, 0, 0), torch.bfloat16) * places).bfloat16()
        for start in (0, 1):
            x, y = a.clone(), b.clone()
            x[start::16], y[start::16] = neighbour, 0
            expected = (x.float() + y.float()).bfloat16()
            result = BY_NAME["add"].function(x, y)
            torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.full
@pytest.mark.parametrize("op", [row for row in TABLE if row.ulps], ids=str)
def test_every_sixteenth_float32(op, device):
    for start in range(-(2**31), 2**31, 2**26):
        x = torch.arange(start, start + 2**26, 16).int().view(torch.float32)
        x = x[x.isfinite() & (x.abs() > (1e-30 if op.name == "celu" else 0))]
        errors, reference = measure(op, x, op.numbers, device)
        assert (errors <= op.ulps * ulp(reference, torch.float32)).all()
