"""The in-place and out forms."""

import pytest
import torch

import myops
from checks import assert_near, assert_same_bits, tensors_of
from table import FLOATS

both_kinds = pytest.mark.parametrize("parameter_shape", [None, [67]], ids=["numbers", "tensors"])


@both_kinds
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_written_values(op, backend, dtype, parameter_shape):
    arguments = op.sample([40, 67], dtype, backend, parameter_shape)
    arguments[0][0, :2] = torch.tensor([torch.inf, -torch.inf])
    expected = op.function(*arguments)
    assert_near(expected[1:], op.reference(*arguments)[1:])
    for view in (lambda m: m[:40, :67], lambda m: m[:67, :40].T, lambda m: m[1:81:2, 0:134:2]):
        memory = torch.full([140, 140], 7, dtype=dtype, device=backend)
        out = view(memory)
        assert op.function(*arguments, out=out) is out
        assert_same_bits(out, expected)
        out.copy_(arguments[0])
        version = memory._version
        assert op.packet("_")(out, *arguments[1:]) is out
        assert_same_bits(out, expected)
        assert memory._version == version + 1
        out.fill_(7)
        assert (memory == 7).all()


def test_out_is_resized_or_converted(op, device):
    arguments = op.sample([3, 4], device=device)
    out = torch.empty(0, dtype=torch.float64, device=device)
    assert_near(op.function(*arguments, out=out), op.reference(*arguments), torch.float32)
    assert out._version > 0
    transposed = [a.T if torch.is_tensor(a) else a for a in arguments]
    assert op.function(*transposed, out=torch.empty(0, device=device)).stride() == (1, 4)
    with pytest.warns(UserWarning, match=r"out was resized from \[5\] to \[3, 4\]"):
        assert op.function(*arguments, out=torch.empty(5, device=device)).shape == (3, 4)


@both_kinds
def test_in_place_derivatives_through_a_view(op, device, parameter_shape):
    arguments = op.sample([2, 3], torch.float64, device, parameter_shape and [3], grad=True)

    def run(x, *rest):
        base = torch.stack([x, x]) * 1
        op.function(view := base[1], *rest, *arguments[1 + len(rest) :], out=view)
        return base

    assert torch.autograd.gradcheck(run, tensors_of(arguments), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(run, tensors_of(arguments), check_fwd_over_rev=True)


def test_an_input_that_is_also_the_destination():
    def run(x):
        y = x * 1
        return myops.swiglu(y, y, out=y)

    assert torch.autograd.gradcheck(run, torch.randn(4, dtype=torch.float64, requires_grad=True))


def test_writing_invalidates_a_saved_tensor(op):
    x, *rest = op.sample([3])
    for write in (lambda: op.function(x, *rest, out=x), lambda: op.function(x * 1, *rest, out=x)):
        product = (torch.ones(3, requires_grad=True) * x).sum()
        write()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            product.backward()


def inference_tensor():
    with torch.inference_mode():
        return torch.ones(4)


@pytest.mark.parametrize(
    ("make", "pattern"),
    [
        (lambda m: (leaf := m[:4].requires_grad_(), leaf), "leaf Variable"),
        (lambda m: (view := m.requires_grad_()[:4], view), "view of a leaf"),
        (lambda m: (torch.ones(4, requires_grad=True), m[:4]), "don't support automatic diff"),
        (lambda m: (m[:4], m[1:5]), "out partly overlaps"),
        (lambda m: (m[0:8:2], m[2:10:2]), "out partly overlaps"),
        (lambda m: (m.view(4, 4), m.view(4, 4).T), "out partly overlaps"),
        (lambda m: (m.view(4, 4)[:, 1:], m.view(4, 4)[:, :3]), "out partly overlaps"),
        (lambda m: (m[:4], m[5:6].expand(4)), "share one memory location"),
        (lambda m: (m[:4], m[4:8].view(torch.int32)), "out is int32, which cannot hold .*float32"),
        (lambda m: (m[:4], m[:4].to("meta")), "out is on meta, but the result is on cpu"),
        (lambda m: (frozen := inference_tensor(), frozen), "inference tensor"),
    ],
)
def test_a_refused_call_writes_nothing(op, make, pattern):
    memory = torch.ones(16)
    x, out = make(memory)
    with pytest.raises(RuntimeError, match=pattern):
        op.function(*[x] * op.inputs, *op.numbers, out=out)
    assert (memory == 1).all()
    assert (x == 1).all()
    assert memory._version == 0


@pytest.mark.parametrize("grad", [False, True])
def test_in_place_cannot_grow_or_change_type(grad):
    x = torch.ones(3)
    mean = torch.zeros(2, 3, requires_grad=grad)
    with pytest.raises(RuntimeError, match=r"x has the shape \[3\].* of shape \[2, 3\]"):
        myops.gaussian(x, mean, out=x)
    with pytest.raises(RuntimeError, match="x is int64, which cannot hold"):
        myops.gaussian(whole := x.long(), mean[0], out=whole)
    with pytest.raises(RuntimeError, match="x partly overlaps sigma"):
        myops.gaussian(x, mean[0], x[0], out=x)
    assert x.tolist() == [1, 1, 1]
    assert x.grad_fn is None


def test_interleaved_views_do_not_overlap(op, device):
    memory = torch.randn(6, 10, device=device)
    for x, out in ((memory[:, :5], memory[:, 5:]), (memory[:, ::2], memory[:, 1::2])):
        expected = op.reference(*[x.clone()] * op.inputs, *op.numbers)
        assert_near(op.function(*[x] * op.inputs, *op.numbers, out=out), expected)


def test_inference_mode_and_no_grad(op):
    x, *rest = op.sample([5])
    expected = op.reference(x, *rest)
    with torch.inference_mode():
        assert_near(op.function(copy := x.clone(), *rest, out=copy), expected)
    with torch.no_grad():
        assert_near(op.function(x.requires_grad_(), *rest, out=x), expected)


class Subclass(torch.Tensor):
    """One that owns its memory, unlike a wrapper."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        with torch._C._DisableTorchDispatch():
            return func(*args, **(kwargs or {}))


def test_a_subclass_is_checked_for_overlap():
    memory = torch.ones(5)
    with pytest.raises(RuntimeError, match="out partly overlaps"):
        myops.tanh(memory[:-1], out=torch.Tensor._make_subclass(Subclass, memory[1:]))
    assert (memory == 1).all()


def test_a_copy_on_write_tensor_does_not_overlap_its_source():
    x = torch.randn(4)
    before = x.clone()
    assert_near(myops.tanh(x[:3], out=x._lazy_clone()[1:]), before[:3].tanh())
    assert torch.equal(x, before)


def test_an_exported_in_place_form_can_be_trained():
    ours = torch.nn.Sequential(torch.nn.Linear(3, 3), myops.nn.ELU(inplace=True))
    x = torch.randn(2, 3, requires_grad=True)
    exported = torch.export.export(ours, (x,)).run_decompositions({}).module()
    expected = torch.autograd.grad(torch.nn.functional.elu(ours[0](x)).sum(), x)
    assert_near(torch.autograd.grad(exported(x).sum(), x)[0], expected[0])
