"""What `define` and its operators refuse of formulas that look along axes."""

import math

import pytest
import torch
import torch.nn.functional as F

import myops
from checks import assert_near
from derivatives import defined
from row_table import ROWS_BY_NAME


class Centre(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x - x.mean(-1, keepdim=True)

    @staticmethod
    def backward(ctx, gradient):
        return gradient - gradient.mean(-1, keepdim=True)


class ClipGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient.clamp(-0.1, 0.1)


REFUSED = [
    (lambda x: x.sum(-1, keepdim=True), "left reduced"),
    (lambda x: (x, x.mean(-1)), "left reduced"),
    (lambda x: x - x.mean(), "ndim=4"),
    (lambda x: x.softmax(1), "ndim=4"),
    (lambda x: x - x.mean((2, 3), keepdim=True), "ndim=4"),
    (lambda x: F.normalize(x), "ndim=4"),
    (lambda x: x / x.shape[0], "ndim=4"),
    (lambda x: x / x.numel(), "size"),
    (lambda x: x.unflatten(-1, (2, -1)).softmax(-1).flatten(-2), "a part of an axis"),
    (lambda x: x - x.mean(-2, keepdim=True).mT.mT.flip(-1), "changes the shape"),
    (lambda x: x - x.flatten(-2).max(-1).values[..., None, None], "Use amax or amin"),
    (lambda x: x.softmax(-1) * (1 if x.shape[-1] % 8 else 2), "size"),
    (lambda x: x - x.mean(-1), "keepdim=True"),
    (lambda x: x - x.mean(-2), "keepdim=True"),
    (lambda x, w=1.0: x * w.sum(-1), "keepdim=True"),
    (lambda x: x * x.prod(-1, keepdim=True), "a reduction that a formula cannot have"),
    (lambda x: x.cumsum(-1), "a reduction that a formula cannot have"),
    (lambda x: x * math.sin(x.shape[-1]), "size"),
    (lambda x: x * min(x.shape[-1], 4096), "size"),
    (lambda x: x.softmax(-1) / math.ceil(x.shape[-2] / 128), "size"),
    (lambda x: x * min(x.shape[-1] + 1, 4096), "size"),
    (lambda x: x.softmax(-1) if x.shape[-1] < 500 else x, "size"),
    (lambda x, w=1.0: F.layer_norm(x, w.shape, w), r"x\.shape\[-1:\]"),
    (lambda x: Centre.apply(x), "Write only the forward pass"),
    (lambda x: x * ClipGradient.apply(x.mean(-1, keepdim=True)), "multiple of the incoming"),
    (lambda x: (x,), "a tuple of 2"),
]


@pytest.mark.parametrize(("function", "message"), REFUSED)
def test_define_names_the_cause(function, message):
    with pytest.raises(ValueError, match=message):
        defined(function)


def test_a_missing_keepdim_is_refused():
    with pytest.raises(ValueError, match="keepdim=True"):
        defined(lambda x: x - x.mean(-1), ndim=2)


def test_a_parameters_axes_count_from_the_end():
    with pytest.raises(ValueError, match="a parameter's axes from the front"):
        defined(lambda x, w=1.0: x * w.softmax(0), ndim=2)


@pytest.mark.parametrize("ndim", [0, 9, 2.0, True, "4"])
def test_ndim_is_checked(ndim):
    with pytest.raises(ValueError, match="ndim must be from 1 to 8"):
        myops.define("refused", ndim=ndim)


def test_calls_of_another_rank_are_refused():
    grn, instance_norm = (ROWS_BY_NAME[name].function for name in ("grn", "instance_norm"))
    for call in (lambda: grn(torch.ones(2, 3, 4)), lambda: torch.vmap(grn)(torch.ones(2, 3, 4, 5))):
        with pytest.raises(ValueError, match=r"ndim=4, but x has the shape"):
            call()
    for call in (instance_norm, lambda x: torch.vmap(instance_norm)(x.expand(2, 3))):
        with pytest.raises(IndexError, match="looks along dim=-2"):
            call(torch.ones(3))


def test_a_parameter_cannot_vary_along_an_axis_that_has_moved():
    def channels_first(x, weight=1.0):
        return F.layer_norm(x.permute(0, 2, 3, 1), x.shape[1:2], weight).permute(0, 3, 1, 2)

    op, x = defined(channels_first, ndim=4), torch.randn(2, 3, 3, 3)
    assert_near(op(x, torch.tensor([2.0])), channels_first(x, torch.full([3], 2.0)))
    with pytest.raises(
        ValueError, match=r"weight has the shape \[3\], and cannot vary along dim=-1"
    ):
        op(x, torch.rand(3))

    def by_rows(x, weight=1.0):
        return (x.reshape(-1, x.shape[-1]).softmax(-1) * weight).view_as(x)

    assert_near(defined(by_rows)(x, x[0, 0, 0]), by_rows(x, x[0, 0, 0]))


def test_an_operator_keeps_its_kind():
    myops.define("kinds", name="changing", compile=False)(lambda x: x * 2)
    for function, message in (
        (lambda x: x.softmax(-1), "already defined as pointwise"),
        (lambda x: (x, -x), "number of results cannot change"),
    ):
        with pytest.raises(ValueError, match=message):
            myops.define("kinds", name="changing", compile=False)(function)
    assert torch.ops.kinds.changing(torch.ones(2)).tolist() == [2, 2]
