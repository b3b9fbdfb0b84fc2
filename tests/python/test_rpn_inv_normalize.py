import math

import pytest
import torch

import myops
from checks import assert_near, needs_torchscript
from table import FLOATS

MEAN, STD = (0.5, -0.25, 0.0, 2.0), (0.1, 0.2, 0.4, 0.8)


def tiled(deltas):
    mean, std = (
        deltas.new_tensor(numbers, dtype=torch.float64).repeat(deltas.shape[-3] // 4)[:, None, None]
        for numbers in (MEAN, STD)
    )
    return deltas.double() * std + mean


def ours(deltas, out=None, req="write"):
    return myops.rpn_inv_normalize(deltas, MEAN, STD, out, req)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("shape", [[1, 36, 38, 63], [3, 4, 1, 1], [0, 8, 2, 2]], ids=str)
def test_the_four_requests(backend, dtype, shape):
    dense = torch.randn(shape).to(backend, dtype)
    for deltas in (dense, dense.to(memory_format=torch.channels_last), dense[..., ::2]):
        expected = tiled(deltas)
        assert_near(ours(deltas), expected)
        assert ours(deltas).stride() == torch.empty_like(deltas).stride() or not deltas.numel()
        out = torch.ones_like(dense)[..., : deltas.shape[-1]]
        for req, total, version in (
            ("null", 1, 0),
            ("add", expected + 1, 1),
            ("write", expected, 2),
        ):
            assert ours(deltas, out, req) is out
            assert_near(out, total + 0 * expected)
            assert out._version == version
        copy = deltas.clone()
        assert ours(copy, req="inplace") is copy
        assert_near(copy, expected)


@pytest.mark.parametrize(
    "function",
    [ours, lambda x: ours(x * 1, req="inplace"), lambda x: ours(x, x * x, "add") - x * x],
    ids=["write", "inplace", "add"],
)
def test_derivatives_and_transforms(device, function):
    x = torch.randn(1, 8, 2, 1, dtype=torch.float64, device=device, requires_grad=True)
    assert torch.autograd.gradcheck(function, x, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(function, x, check_fwd_over_rev=True)
    for transform in (torch.func.jacrev, torch.func.jacfwd):
        assert_near(transform(function)(x), transform(tiled)(x))
        assert_near(transform(torch.func.functionalize(function))(x), transform(tiled)(x))
    batch = torch.stack([x, -x])
    assert_near(torch.func.vmap(function)(batch), tiled(batch))


@pytest.mark.parametrize(
    ("change", "pattern"),
    [
        ({"deltas": torch.ones(4, 2, 2)}, r"rank 4.*\[4, 2, 2\]"),
        ({"deltas": torch.ones(1, 6, 2, 2)}, "multiple of 4, but there are 6"),
        ({"deltas": torch.ones(1, 4, 2, 2).long()}, "deltas must be float32.*int64"),
        ({"mean": [0.0] * 3}, r"mean must be four finite numbers, but got \[0, 0, 0\]"),
        ({"std": [1, 1, math.nan, 1], "req": "null"}, "std must be four finite numbers"),
        ({"req": "append"}, "req must be .* but got 'append'"),
        ({"req": "add", "out": None}, "req='add' needs out"),
        ({"req": "null", "out": None}, "req='null' needs out"),
        ({"req": "inplace"}, "takes no other out"),
        ({"req": "add", "deltas": torch.ones(2, 4, 2, 2)}, r"out has the shape \[1, 4, 2, 2\]"),
        ({"deltas": torch.ones(1, 4, 2, 2, requires_grad=True)}, "automatic differentiation"),
    ],
)
def test_errors_write_nothing(change, pattern):
    out = torch.zeros(1, 4, 2, 2)
    arguments = {"deltas": out + 1, "mean": MEAN, "std": STD, "out": out} | change
    with pytest.raises((ValueError, RuntimeError), match=f"myops::rpn_inv_normalize: .*{pattern}"):
        myops.rpn_inv_normalize(**arguments)
    assert not out.any()


def test_adding_rounds_once_with_or_without_a_gradient(device):
    deltas, total = torch.randn(2, 1, 8, 30, 30).to(device, torch.float16)
    expected = (total.float() + ours(deltas.float())).half()
    for grad in (False, True):
        assert torch.equal(ours(deltas.requires_grad_(grad), total.clone(), "add"), expected)


@needs_torchscript
def test_the_gradient_uses_std_as_it_was_at_the_call():
    @torch.jit.script
    def change_std_afterwards(x):
        std = [1.0, 1.0, 1.0, float(x.size(0))]
        result = torch.ops.myops.rpn_inv_normalize(x, [0.0] * 4, std)
        std[0] = 100.0
        return result, std

    x = torch.ones(1, 4, 1, 1, requires_grad=True)
    change_std_afterwards(x)[0].sum().backward()
    assert x.grad.flatten().tolist() == [1, 1, 1, 1]


def test_opcheck(device):
    x = torch.randn(2, 8, 3, 3, device=device).to(memory_format=torch.channels_last)
    op, numbers = torch.ops.myops.rpn_inv_normalize, (list(MEAN), list(STD))
    torch.library.opcheck(op.default, (x.clone().requires_grad_(), *numbers))
    torch.library.opcheck(op.out, (x, *numbers), {"out": torch.empty_like(x)})
    torch.library.opcheck(op.accumulate, (x, *numbers, x.clone()))
    torch.library.opcheck(torch.ops.myops.rpn_inv_normalize_.default, (x, *numbers))
