"""What is particular to activated_linear: its blocks, and its weights."""

import pytest
import torch
import torch.nn.functional as F

import myops
from layers import compare
from table import BY_NAME

GAUSSIAN = BY_NAME["gaussian"]


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("shapes", "feature_dims"),
    [  # Each has several blocks on the CPU. test_cuda.py has a case for CUDA's larger ones.
        (([4099, 300], [300], [1]), 1),
        (([3, 2500, 300], [3, 1, 1], [2500, 1]), 1),
        (([7, 11, 5, 3000], [11, 1, 1], [7, 1, 1, 3000]), 1),
        (([1100, 130, 1], [8], [130, 8]), 2),
        (([1, 2, 600_000], [2, 1, 1], []), 1),
    ],
    ids=str,
)
def test_blocks(shapes, feature_dims, dtype, device):
    features = torch.broadcast_shapes(*shapes)[-feature_dims:].numel()
    x, mean, sigma = (torch.rand(shape, device=device) + 0.5 for shape in shapes)
    weight = torch.randn(3, features, device=device) / features**0.5

    def eager(weight, bias, *rest):
        exact = GAUSSIAN.reference(*rest).flatten(-feature_dims)
        return F.linear(exact + (exact.to(dtype) - exact).detach(), weight, bias)

    compare(
        lambda w, b, *rest: myops.activated_linear(myops.gaussian, w, b, feature_dims)(*rest),
        eager,
        [t.to(dtype).requires_grad_() for t in (weight, weight[:, 0].clone(), x, mean, sigma)],
        slack=4,
    )


@pytest.mark.parametrize(
    ("shape", "weight", "bias"),
    [([4], [3, 4], [3]), ([2, 4], [4], []), ([2, 4], [3, 4], [1]), ([2, 0], [3, 0], [3])],
    ids=str,
)
@pytest.mark.parametrize("orders", [1, 2])
def test_the_shapes_that_linear_takes(shape, weight, bias, orders, device):
    compare(
        lambda x, w, b: myops.activated_linear(myops.tanh, w, b)(x),
        lambda x, w, b: F.linear(x.tanh(), w) + b,
        [torch.randn(s, device=device).double().requires_grad_() for s in (shape, weight, bias)],
        orders,
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": torch.ones(3, 5)}, r"\[2, 4\] has 4 features .* weight has the shape \[3, 5\]"),
        ({"weight": torch.ones(1, 3, 4)}, r"weight must have the shape"),
        ({"weight": torch.ones(3, 4).double()}, "activation is float32, but weight is float64"),
        ({"weight": torch.ones(3, 4, device="meta")}, "expected weight and bias on cpu"),
        ({"bias": torch.ones(4)}, r"bias of shape \[4\] does not fit"),
        ({"bias": torch.ones(3).half()}, "bias is float16"),
        ({"feature_dims": 0}, "feature_dims=0 does not fit"),
        ({"feature_dims": 3}, "feature_dims=3 does not fit"),
    ],
)
def test_errors(options, message):
    layer = myops.activated_linear(myops.tanh, **{"weight": torch.ones(3, 4)} | options)
    with pytest.raises((RuntimeError, ValueError), match=message):
        layer(torch.ones(2, 4))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: myops.nn.RBFLinear(2, 3, 1), "num_centers must be at least 2"),
        (lambda: myops.nn.RBFLinear(2, 3, low=1, high=1), "the width positive"),
        (lambda: myops.nn.RBFLinear(2, 3, width=float("nan")), "the width positive"),
        (lambda: myops.nn.RBFLinear(2, 3)(torch.ones(4, 3)), "expected in_features=2"),
    ],
)
def test_errors_of_rbf_linear(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_fixed_centres_are_not_rounded_with_the_weights():
    layer = myops.nn.RBFLinear(2, 3, dtype=torch.bfloat16)
    torch.testing.assert_close(layer.centers, torch.linspace(-2, 2, 8), rtol=0, atol=0)
    assert layer.width == 4 / 7
    assert layer(torch.ones(5, 2, dtype=torch.bfloat16)).dtype == torch.bfloat16


def test_blocks_of_a_float16_weight_gradient_that_overflow_and_cancel(device):
    rows = 2**15 if device == "cuda" else 4096  # Several blocks.
    x = torch.full((rows, 512), 2.0, device=device).half()
    weight = x.new_zeros(1, 512).requires_grad_()
    incoming = x.new_tensor([40.0, -39.75]).repeat_interleave(rows // 2)[:, None]
    result = myops.activated_linear(myops.squared_relu, weight)(x)
    assert torch.autograd.grad(result, weight, incoming)[0].eq(rows // 2).all()
