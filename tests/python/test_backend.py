"""torch.compile(model, backend="myops")."""

import copy
import inspect

import pytest
import torch
import torch.nn.functional as F

import myops
import zoo
from fusing import assert_same_model, assert_same_outcome, fused_nodes, module_of
from published import PUBLISHED, MemoryEfficientSwish, TruncatedExp


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, backend="myops", **options)


def doubles(*shapes):
    return [torch.randn(shape, dtype=torch.float64) for shape in shapes]


def count_fused(function, inputs):
    results = function(*(x.clone().requires_grad_(x.is_floating_point()) * 1 for x in inputs))
    return fused_nodes(sum(r.sum() for r in results) if isinstance(results, tuple) else results)


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_activations(name):
    formula = PUBLISHED[name]
    defaults = [p.default for p in inspect.signature(formula).parameters.values()]
    count = defaults.count(inspect.Parameter.empty)
    inputs = doubles(*[(3, 4, 5)] * count) + [torch.tensor(n).double() for n in defaults[count:]]
    assert_same_outcome(compiled(formula), formula, inputs, 2, 1e-7)


def write_between(x, y):
    a = x * 2
    b = a + y
    a.add_(1)
    return b.sin() * a


def write_a_source_between(x, y):
    a = x * 2
    x.add_(1)
    return (a + y).sin(), x


def write_a_source_afterwards(x, _):
    a = (x * 2).sin()
    x.mul_(3)
    return a


def write_data_afterwards(x, _):
    a = (x * 2).sigmoid() * 3
    x.data.clamp_(-0.1, 0.1)
    return a


def write_through_a_view(x, y):
    a = (x * y).sin() + 1
    a[0].zero_()
    return (a * 2).sin()


def write_a_temporary(x, y):
    a = x * y
    b = a.sin().add_(1)
    b *= x
    return b, F.relu(b, inplace=True)


def with_no_grad(x, y):
    with torch.no_grad():
        a = (x * y).sin() + 1
    return (a * x).sin(), a


def rms_norm(x, weight):
    return weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))


def rotary(x, angle):
    return x * angle.cos() + torch.cat((-x[..., 2:], x[..., :2]), -1) * angle.sin()


def two_results(x, y):
    z = x * y
    return (z.sin() * y).sum(0), (z.detach() + 1).exp().sum(1)


SQUARE, ROW = (4, 4), (4,)
# The function, its inputs' shapes, and how many fused nodes its backward has.
CASES = {
    "gaussian": (lambda x, s: torch.exp(-(x**2) / (2 * s**2)), [SQUARE, ()], 1),
    "swiglu": (lambda x, w: F.silu(F.linear(x, w)) * F.linear(x, w.T), [SQUARE] * 2, 1),
    "rms_norm": (rms_norm, [SQUARE, ROW], 1),
    "layer_norm": (
        lambda x, w: F.layer_norm(x, [4], w, eps=1.0).detach() * x.sin(),
        [SQUARE, ROW],
        None,
    ),
    "unsqueezed": (lambda x, w: x / x.norm(dim=0).unsqueeze(0) * w, [SQUARE, ROW], 1),
    "no_keepdim": (lambda x, y: (x - x.mean(-1)).sin() * y, [SQUARE] * 2, 1),
    "mean_is_used": (lambda x, y: ((x - (m := (x * y).mean(-1, True))).sin(), m), [SQUARE] * 2, 1),
    "batch_of_one": (lambda x, w: (x - x.sum((0, 1), True)).sin() * w, [(1, 4, 4), ROW], 1),
    "mean_of_one": (lambda a, b: ((a * b).sin()).mean(0, True), [(1, 4)] * 2, 1),
    "repeated_slice": (
        lambda x, w: F.linear(x[:, :4].expand(3, 8, 4).reshape(3, 32), w).sin() * 2,
        [(8, 8), (2, 32)],
        1,
    ),
    "rotary": (rotary, [SQUARE, ROW], 1),
    "two_results": (two_results, [SQUARE] * 2, 1),
    "transposed": (lambda x, y: (x.t() * y).sin().t().mul(x).cos(), [SQUARE] * 2, None),
    "contiguous": (lambda x, y: (x.t() * y.t()).sin().contiguous().view(-1), [SQUARE] * 2, 1),
    "channels": (lambda x, w: F.prelu(x * 2, w).sin() * x, [(4, 4, 4), ROW], 1),
    "outer": (lambda x, y: (x.sin()[:, None] * y).cos() * 2, [ROW, ROW], 1),
    "mask": (lambda x, y: torch.where(y > 0, x.sin(), y * x), [SQUARE] * 2, 1),
    "mask_result": (lambda x, y: ((x * y).sin() * 2, x * y > 0), [SQUARE] * 2, None),
    "integers": (lambda x, y: ((y * 2**40).long() + 1) % 2 * x.sin(), [SQUARE] * 2, None),
    "narrowed": (lambda x, y: (x * y).float().sin().double() * x, [SQUARE] * 2, None),
    "random": (lambda x, y: F.dropout((x * y).sin()) * torch.rand_like(x), [SQUARE] * 2, None),
    "identity": (lambda x, y: (x.to(y.dtype).contiguous(), (x * y).sin()), [SQUARE] * 2, 1),
    "more_memory": (lambda x, y: (x + y).relu(), [SQUARE] * 2, 0),
    "repeated_work": (lambda x, y: x * y.exp(), [SQUARE, ROW], 0),
    "own_operator": (lambda x, y: myops.gaussian(x * y, 0.0, 2.0) * x, [SQUARE] * 2, None),
    "function": (lambda x, y: MemoryEfficientSwish.apply(x * y) * x, [SQUARE] * 2, None),
    **{
        function.__name__: (function, [SQUARE] * 2, count)
        for function, count in (
            (write_between, None),
            (write_a_source_between, None),
            (write_a_source_afterwards, 1),
            (write_data_afterwards, 1),
            (write_through_a_view, None),
            (write_a_temporary, None),
            (with_no_grad, None),
        )
    },
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_results_strides_writes_and_three_derivatives_are_eagers(name, dynamic):
    function, shapes, fused = CASES[name]
    ours, inputs = compiled(function, dynamic=dynamic, fullgraph=True), doubles(*shapes)
    assert_same_outcome(ours, function, inputs, order=3)
    assert fused in (None, count_fused(ours, inputs))
    with torch.inference_mode():
        torch.manual_seed(1)
        actual = ours(*map(torch.clone, inputs))
        torch.manual_seed(1)
        torch.testing.assert_close(actual, function(*map(torch.clone, inputs)))


def test_sizes_and_numbers_may_change():
    def function(x, scale):
        return torch.sin(x * scale / x.size(0)) * x

    ours = compiled(function, fullgraph=True)
    for rows in range(2, 14):  # More than Dynamo would recompile.
        inputs = doubles((rows, 3))
        assert_same_outcome(
            lambda x, n=rows: ours(x, n / 7), lambda x, n=rows: function(x, n / 7), inputs
        )
    assert count_fused(lambda x: ours(x, 0.3), inputs) == 1


def test_a_result_that_the_caller_sees_stays_on_the_gradients_path():
    def function(x):
        scaled = (x * 2).sin()
        return scaled.double(), (scaled * 3).sin() * x

    (x,) = doubles(SQUARE)
    found = []
    for each in (compiled(function), function):
        scaled, result = each(x.requires_grad_())
        found.append(torch.autograd.grad(result.sum(), scaled))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_and_sixteen_bits_give_eagers_types(dtype):
    def function(x, w):
        h = x @ w
        return F.silu(h) * h, F.prelu(x, w[0]) * 2, (h.float().sin() * x).to(h.dtype), h.sin() * x

    inputs = [torch.randn(SQUARE, requires_grad=True) for _ in range(2)]
    with torch.autocast("cpu", dtype):
        actual, expected = compiled(function)(*inputs), function(*inputs)
    torch.testing.assert_close(actual, expected, rtol=0.03, atol=0.03)
    assert fused_nodes(actual[0]) == 1


def test_rounding_on_purpose_is_kept():
    def function(x):
        return (x - x.half().float()) * 1000

    x = torch.randn(100)
    torch.testing.assert_close(compiled(function)(x), function(x))


def test_other_devices_and_transforms_run_the_original():
    def function(x):
        return torch.exp(-x * x)

    assert count_fused(compiled(function), [torch.empty(3, device="meta")]) == 0
    (x,) = doubles(ROW)
    for transformed in (torch.vmap(torch.func.grad(function)), torch.func.jacfwd(function)):
        torch.testing.assert_close(compiled(transformed)(x), transformed(x))


def test_a_write_to_what_a_function_saved_is_caught():
    class Gram(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x @ x.T

        @staticmethod
        def backward(ctx, grad):
            return (grad + grad.T) @ ctx.saved_tensors[0]

    if torch.__version__ < "2.11":
        pytest.xfail("this Dynamo does not say what a Function has saved")
    x = torch.randn(SQUARE, requires_grad=True) * 1
    result = compiled(lambda x: Gram.apply(x), fullgraph=True)(x)
    x.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_options_are_checked():
    x = torch.randn(ROW, requires_grad=True)
    assert fused_nodes(compiled(lambda x: x * x.sin(), options={"max_autotune": True})(x)) == 1
    with pytest.raises(Exception, match="no option 'recompue'"):
        compiled(lambda x: x * x.sin(), options={"recompue": False})(x)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_is_fused_and_replays_its_random_numbers(reentrant):
    def block(x):
        return F.dropout(x.sin() * x) * x

    def function(x):
        return torch.utils.checkpoint.checkpoint(block, x, use_reentrant=reentrant)

    ours, inputs = compiled(function, fullgraph=True), doubles(SQUARE)
    assert_same_outcome(ours, block, inputs)
    assert count_fused(ours, inputs) == 1


def test_batch_norm_in_a_checkpoint():
    def forward(self, x):
        return torch.utils.checkpoint.checkpoint(self.block, x, use_reentrant=False)

    block = torch.nn.Sequential(torch.nn.BatchNorm1d(4), torch.nn.Softsign()).double()
    original, inputs = module_of(forward, block=block), doubles(SQUARE)
    assert_same_outcome(ours := compiled(copy.deepcopy(original)), original, inputs, order=1)
    assert count_fused(ours, inputs) == 1


def test_a_result_may_be_resized():
    result = compiled(lambda x: x * x.sigmoid())(torch.randn(4, requires_grad=True))
    assert fused_nodes(result) == 1
    assert not result.detach().resize_(100).zero_().any()


def test_sums_are_parted_from_a_gate():
    def function(gate, gate_change, up, up_change):
        return F.silu(gate + gate_change * 2) * (up + F.dropout(up_change, 0.1) * 2)

    ours, inputs, kept = compiled(function), doubles(*[SQUARE] * 4), []
    assert_same_outcome(ours, function, inputs)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        assert count_fused(ours, inputs) == 3
    assert len(kept) == 3  # The two sums, and dropout's mask.


def test_a_backward_that_turns_gradients_off_refuses_double_backward():
    class Exp(TruncatedExp):
        @staticmethod
        def backward(ctx, grad):
            with torch.no_grad():
                slope = ctx.saved_tensors[0].exp()
            return grad * slope

    x = torch.randn(4, requires_grad=True)
    ours = compiled(lambda x: Exp.apply(x), fullgraph=True)
    torch.testing.assert_close(torch.autograd.grad(ours(x).sum(), x)[0], x.exp())
    with pytest.raises(RuntimeError, match="turns gradients off"):
        torch.autograd.grad(ours(x).sum(), x, create_graph=True)


# Dynamo takes seconds over each, so most wait for the full run.
@pytest.mark.parametrize(
    "build",
    [
        zoo.llama,
        zoo.dit,
        *(pytest.param(b, marks=pytest.mark.full) for b in zoo.ZOO if b is not zoo.dit),
    ],
    ids=lambda build: build.__name__,
)
def test_well_known_models(build):
    for name in ("transformers", "diffusers", "torchvision"):
        pytest.importorskip(name, reason=f"needs {name}")
    original, run = build(64)
    assert_same_model(compiled(copy.deepcopy(original)), original, run)
