"""Derivatives of every order, in both modes, and what autograd keeps."""

import random
import warnings

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import myops
from checks import assert_near, check_model, tensors_of
from table import BY_NAME, FLOATS, Everything


def test_gradcheck(op, device):
    arguments = op.sample([2, 3], torch.float64, device, [3], grad=True)
    assert torch.autograd.gradcheck(
        op.function,
        arguments,
        check_forward_ad=True,
        check_batched_grad=True,
        check_batched_forward_grad=True,
    )
    assert torch.autograd.gradgradcheck(
        op.function, arguments, check_fwd_over_rev=True, check_batched_grad=True
    )


def differentiate(value, leaf, weights):
    if not value.requires_grad:
        return torch.zeros_like(leaf)
    return torch.autograd.grad(value, leaf, weights, create_graph=True, materialize_grads=True)[0]


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_five_orders_in_the_input(op, backend, dtype):
    x, *rest = op.sample([150], dtype, backend)
    wide = x.double().detach().requires_grad_()
    ours, expected = op.function(x.requires_grad_(), *rest), op.reference(wide, *rest)
    for order in range(1, 6):
        weights = torch.rand_like(x)
        ours = differentiate(ours, x, weights)
        expected = differentiate(expected, wide, weights.double())
        assert_near(ours / order, expected / order)


def test_five_orders_in_any_arguments(op, device):
    arguments = op.sample([4, 3], torch.float64, device, [3], grad=True)
    rng = random.Random(op.name)
    for _ in range(4):
        ours, expected = op.function(*arguments), op.reference(*arguments)
        for leaf in rng.choices(arguments, k=5):
            weights = torch.randn_like(ours)
            ours, expected = (differentiate(value, leaf, weights) for value in (ours, expected))
            assert_near(ours, expected)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_forward_mode(op, device, dtype):
    arguments = op.sample([4, 3], dtype, device, [3])
    for position, argument in enumerate(arguments):
        with forward_ad.dual_level():
            duals = list(arguments)
            duals[position] = forward_ad.make_dual(argument, torch.randn_like(argument))
            tangent = forward_ad.unpack_dual(op.function(*duals)).tangent
            assert tangent.dtype == dtype
            assert_near(tangent, forward_ad.unpack_dual(op.reference(*duals)).tangent)


def test_sums_and_products_of_gradients_stay_out_of_16_bits(device):
    up = torch.ones((), device=device, requires_grad=True)
    result = myops.swiglu(torch.ones(100_000, device=device).half(), up)
    (total,) = torch.autograd.grad(result, up, torch.ones_like(result), create_graph=True)
    assert total.item() == pytest.approx(73105.86, rel=1e-5)

    x = torch.full([1], 100.0, device=device).half().requires_grad_()
    result = myops.sine(x, 0.01)
    for _ in range(2):
        result = differentiate(result, x, torch.full_like(x, 300))
    assert result.item() == pytest.approx(-9 * 0.841471, rel=1e-3)


def saved_by(function):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        result = function()
    return result, {tensor.data_ptr() for tensor in saved}


@pytest.mark.parametrize("parameter_shape", [None, [3]], ids=str)
def test_autograd_keeps_the_inputs_and_nothing_more(op, parameter_shape):
    arguments = op.sample([4, 3], parameter_shape=parameter_shape, grad=True)
    result, saved = saved_by(lambda: op.function(*arguments))
    kept = {"tanh": [result], "add": tensors_of(arguments[1:]) if parameter_shape else []}
    assert saved == {tensor.data_ptr() for tensor in kept.get(op.name, tensors_of(arguments))}


@pytest.mark.parametrize("name", ["elu", "celu", "tanh"])
def test_in_place_keeps_only_the_result(name):
    op = BY_NAME[name]
    x = torch.randn(5, requires_grad=True) * 1
    result, saved = saved_by(lambda: op.function(x, *op.numbers, out=x))
    assert saved == {result.data_ptr()}


def test_misuse_of_the_graph_is_refused():
    x = torch.randn(3, requires_grad=True) * 1
    result = myops.gaussian(x)
    assert result.grad_fn.name() == "GaussianBackward"
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()
    total = myops.gaussian(x).sum()
    total.backward()
    with pytest.raises(RuntimeError, match="backward through the graph a second time"):
        total.backward()


def test_a_long_chain_is_freed():
    x = torch.zeros(1, requires_grad=True)
    for _ in range(200_000):
        x = myops.sine(x, 1)
    assert x.item() == 0
    del x


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(device, reentrant):
    model = Everything().to(device)
    x = torch.randn(5, 6, device=device)
    check_model(lambda x: checkpoint(model, x, use_reentrant=reentrant), model, x)


def test_saved_tensor_hooks_are_used(op, device):
    """What the hook gives back is what the gradient is computed from."""
    arguments = op.sample([5], torch.float64, device, [5], grad=True)
    halved = [(a.detach() / 2).requires_grad_() for a in arguments]
    with torch.autograd.graph.saved_tensors_hooks(lambda t: [t / 2], lambda kept: kept[0]):
        result = op.function(*arguments)
    actual = torch.autograd.grad(result.sum(), arguments)
    expected = torch.autograd.grad(op.reference(*halved).sum(), halved)
    if op.name == "tanh":  # It keeps its result.
        expected = [1 - (result / 2) ** 2]
    for ours, reference in zip(actual, expected, strict=True):
        assert_near(ours, reference)


def test_anomaly_mode_names_the_operator():
    x = torch.tensor([torch.nan], requires_grad=True)
    with warnings.catch_warnings(), torch.autograd.set_detect_anomaly(True):
        warnings.simplefilter("ignore")
        with pytest.raises(RuntimeError, match=r"SquaredReluBackward.* returned nan"):
            myops.squared_relu(x).backward()


def test_the_profiler_sees_both_passes(op):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        result = op.function(*op.sample([4], grad=True))
        result.sum().backward()
    assert {f"{op.library}::{op.name}", result.grad_fn.name()} <= {e.name for e in profile.events()}


def test_loss_scaling_skips_a_step_that_overflows(op, device):
    layer = torch.nn.Linear(4, 4, device=device)
    before = layer.weight.detach().clone()
    optimiser = torch.optim.SGD(layer.parameters(), 0.1)
    for scale, steps in ((2.0**40, False), (4.0, True)):
        scaler = torch.amp.GradScaler(device, init_scale=scale)
        optimiser.zero_grad()
        with torch.autocast(device, torch.float16):
            result = op.function(
                *[layer(torch.randn(8, 4, device=device))] * op.inputs, *op.numbers
            )
        assert result.dtype == torch.float16
        scaler.scale(result.float().mean()).backward()
        scaler.step(optimiser)
        assert torch.equal(layer.weight, before) != steps
