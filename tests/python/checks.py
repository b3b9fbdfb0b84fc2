"""Comparisons that many tests share."""

import io

import pytest
import torch

TOLERANCE = {
    torch.float64: 1e-11,
    torch.float32: 1e-5,
    torch.float16: 1e-3,
    torch.bfloat16: 8e-3,
}


HAS_TORCHSCRIPT = hasattr(torch.jit, "script")
needs_torchscript = pytest.mark.skipif(
    not HAS_TORCHSCRIPT, reason="this torch has no torch.jit.script"
)


def reloaded_script(code):
    """The code scripted, saved and loaded, in a list. It is empty where torch cannot script."""
    if not HAS_TORCHSCRIPT:
        return []
    file = io.BytesIO()
    torch.jit.save(torch.jit.script(code), file)
    return [torch.jit.load(io.BytesIO(file.getvalue()))]


def tensors_of(arguments):
    return [argument for argument in arguments if torch.is_tensor(argument)]


def assert_near(actual, expected, dtype=None):
    """Within the type's tolerance, relative to each element and to the typical one."""
    tolerance = TOLERANCE[dtype or actual.dtype]
    expected = expected.detach().double()
    typical = expected.nan_to_num(0, 0, 0).abs().mean().item() if expected.numel() else 0
    torch.testing.assert_close(
        actual.detach().double(), expected, rtol=tolerance, atol=tolerance * max(typical, 1)
    )


def assert_same_bits(actual, expected):
    assert actual.dtype == expected.dtype
    integer = {2: torch.int16, 4: torch.int32, 8: torch.int64}[actual.element_size()]
    assert torch.equal(actual.detach().view(integer), expected.detach().view(integer))


def check_against_reference(op, arguments, gradient=None):
    """Checks the value and each first derivative. Returns them."""
    leaves = [a.detach().requires_grad_() if torch.is_tensor(a) else a for a in arguments]
    exact = [a.detach().double().requires_grad_() if torch.is_tensor(a) else a for a in arguments]
    result, expected = op.function(*leaves), op.reference(*exact)
    assert_near(result, expected)
    gradient = torch.randn_like(result) if gradient is None else gradient
    gradients = torch.autograd.grad(result, tensors_of(leaves), gradient)
    wanted = torch.autograd.grad(expected, tensors_of(exact), gradient.double())
    for leaf, actual, reference in zip(tensors_of(leaves), gradients, wanted, strict=True):
        assert (actual.dtype, actual.shape) == (leaf.dtype, leaf.shape)
        # A sum's rounding grows with the root of its length, even where its terms cancel.
        spread = max(result.numel() / max(leaf.numel(), 1), 1) ** 0.5
        if op.name == "tanh" and result.element_size() == 2:
            spread *= 4  # As in torch.tanh, the slope comes from the rounded result.
        coarser = max(leaf.dtype, result.dtype, key=TOLERANCE.get)
        assert_near(actual.double() / spread, reference / spread, coarser)
    return result, gradients


def check_model(run, model, x):
    """Checks `run`, a transformed `Everything`, and its gradients against the formulas."""
    x = x.detach().requires_grad_()
    leaves = [x, *model.parameters()]
    result, expected = run(x), model.reference(x)
    assert_near(result, expected)
    gradient = torch.randn_like(result)
    wanted = torch.autograd.grad(expected, leaves, gradient.double())
    model.zero_grad()
    result.backward(gradient)
    for leaf, reference in zip(leaves, wanted, strict=True):
        assert_near(leaf.grad, reference)
