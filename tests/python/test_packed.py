"""What is particular to packed: its layouts, and the backend's use of it."""

import itertools

import pytest
import torch
import torch.nn.functional as F

import myops
from checks import assert_near, assert_same_bits
from layers import compare, halves
from table import BY_NAME, FLOATS

GATE = BY_NAME["swish_gate"]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", ["swiglu", "swish_gate"])
def test_the_same_bits_as_separate_inputs(name, dtype, backend):
    op = BY_NAME[name]
    for width, dim, *order in itertools.product((2, 34, 640, 2100), (0, -1), *[(False, True)] * 2):
        x = torch.randn(6, width + 2, device=backend).to(dtype)[:, 2:].requires_grad_()
        ours = myops.packed(op.function, dim, *order)(x)
        separate = op.function(*(part.contiguous() for part in halves(x, dim, *order)))
        gradient = torch.randn_like(ours)
        assert_same_bits(ours, separate)
        assert torch.equal(*(torch.autograd.grad(y, x, gradient)[0] for y in (ours, separate)))


def test_a_parameter_that_is_larger_than_the_halves(device):
    arguments = [
        torch.randn(s, device=device).double().requires_grad_() for s in ([3, 8], [2, 1, 1])
    ]
    compare(myops.packed(GATE.function), lambda x, b: GATE.reference(*halves(x), b), arguments)


def gpt_oss(x, alpha):
    gate, up = x[..., ::2].clamp(max=7), x[..., 1::2].clamp(-7, 7)
    return (up + 1) * (gate * torch.sigmoid(gate * alpha))


def llama(x, _):
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


def diffusers(x, _):
    hidden, gate = x.split(len(x) // 2)
    return hidden * F.gelu(gate)


def with_a_half_returned(x, _):
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up + gate.sum()


@pytest.mark.parametrize(
    ("function", "is_packed"),
    [
        (gpt_oss, True),
        (llama, True),
        (diffusers, True),
        (with_a_half_returned, False),
        (lambda x, _: F.silu(x[:, :3]) * x[:, 3:6], False),
    ],
)
def test_the_backend_packs_halves(function, is_packed):
    torch.compiler.reset()
    compiled = torch.compile(function, backend="myops", fullgraph=True)
    for shape in ((4, 8), (6, 10), (8, 12)):
        leaves = [torch.randn(shape, requires_grad=True), torch.rand(1, requires_grad=True)]
        result, expected = compiled(*leaves), function(*leaves)
        assert (result.grad_fn.name() == "PackedBackward") == is_packed
        assert_near(result, expected)
        gradients = [
            torch.autograd.grad(y.square().sum(), leaves, materialize_grads=True)
            for y in (result, expected)
        ]
        for pair in zip(*gradients, strict=True):
            assert_near(*pair)
