"""What only a GPU can show: streams, graphs, synchronisation, assertions and NVRTC."""

import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import myops
from callers import run
from checks import assert_near
from derivatives import defined
from fusing import Siren, assert_same_outcome, fused_nodes, module_of, swish
from myops import _C
from table import CATALOGUE, Everything
from test_roi_align import random_boxes
from test_rpn_inv_normalize import MEAN, STD

pytestmark = [
    pytest.mark.parametrize("device", ["cuda"], indirect=True),
    pytest.mark.filterwarnings("error:.*own operators compute"),
]


@pytest.fixture
def step(device):
    """Every operator's value and gradients, and a derivative that is compiled at run time."""
    model, boxes = Everything(6, CATALOGUE).to(device), random_boxes(5, side=6, device=device)
    sigma = torch.tensor(0.5)  # On the CPU.

    def one_step(x):
        x = x.detach().requires_grad_()
        pooled = myops.roi_align(myops.rpn_inv_normalize(x, MEAN, STD), boxes, 6)
        result = model(myops.anti_aliased(myops.silu)(pooled.flatten(2)).view_as(pooled))
        mean = x.detach().cos().requires_grad_()
        (slope,) = torch.autograd.grad(
            myops.gaussian(x, mean, sigma).sum(), mean, create_graph=True
        )
        leaves = [x, mean, *model.parameters()]
        return [result.detach(), *torch.autograd.grad(result.mean() + slope.sum(), leaves)]

    return one_step


def features(device):
    return torch.randn(2, 4, 6, 6, device=device)


def check(actual, expected):
    for pair in zip(actual, expected, strict=True):
        assert_near(*pair)


def test_a_side_stream(step, device):
    x = features(device)
    expected, late, side = step(x), torch.zeros_like(x), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(10**9)  # A kernel on any other stream would read `late` too soon.
        actual = step(late.copy_(x))
    side.synchronize()
    check(actual, expected)


def test_a_graph_replays(step, device):
    static, x = features(device), features(device)
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        expected = step(x)
    with torch.cuda.graph(graph, stream=side):
        actual = step(static)
    static.copy_(x)
    graph.replay()
    check(actual, expected)


def test_nothing_waits_for_the_gpu(step, device):
    x = features(device)
    expected = step(x)
    torch.cuda.set_sync_debug_mode("error")
    try:
        actual = step(x)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    check(actual, expected)


@pytest.mark.parametrize("way", ["convert", "backend"])
def test_a_model_is_fused_by_kernels_compiled_at_run_time(device, way):
    torch.compiler.reset()
    ours, eager = {
        "convert": lambda: (myops.convert(Siren()), Siren()),
        "backend": lambda: (torch.compile(swish, backend="myops"), swish),
    }[way]()
    x = torch.randn(70, 33, dtype=torch.float64, device=device)
    assert fused_nodes(ours(x.clone().requires_grad_())) == 1
    assert_same_outcome(ours, eager, [x])


def with_gradients(function, *arguments):
    leaves = [x.detach().requires_grad_() for x in arguments]
    result = function(*leaves)
    return [result, *torch.autograd.grad(result, leaves, result.detach().cos())]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("shape", [(64,), (6, 1)])
@pytest.mark.parametrize("name", ["gaussian", "snake"])
def test_nvrtc_gives_the_prebuilt_kernels_bits(device, name, shape, dtype):
    text = _C.formula_of(f"myops::{name}").renamed("at_run_time").text
    x, a, b = (torch.rand(s).to(device, dtype) + 0.5 for s in ((6, 64), shape, shape))
    ours = with_gradients(lambda *given: torch.ops.myops._apply(text, given, [0.0] * 3), x, a, b)
    assert all(map(torch.equal, ours, with_gradients(getattr(myops, name), x, a, b)))


def test_the_catalogue_needs_no_nvrtc_if_it_is_prebuilt(device, tmp_path):
    if not myops._library.BUILD["cuda"]:
        pytest.skip("this build has no prebuilt kernels")
    script = f"""
import torch, myops
torch.autograd.set_multithreading_enabled(False)  # Its thread may need the GIL while Python exits.
for name, inputs, numbers in {[(op.name, op.inputs, op.numbers) for op in CATALOGUE]}:
    x = torch.ones(64).bfloat16().cuda().requires_grad_()
    getattr(myops, name)(*[x] * inputs, *numbers).backward(x.detach())
"""
    run(sys.executable, "-c", script, env=os.environ | {"MYOPS_CACHE_DIR": str(tmp_path)})
    assert not list(tmp_path.glob("*/*"))


def test_arithmetic_is_ieee(device):
    a = torch.rand(1000, device=device)
    assert defined(lambda a, b: torch.sqrt(a * a - b * b))(a, a).eq(0).all()
    special = torch.tensor([0, -0.0, 1e-44, 1e-38, 3e38, math.inf, math.nan, -3, 1 - 2**-24])
    x = torch.cat([torch.randn(2000) * torch.randn(2000).mul(8).exp(), special.repeat(8)])
    divisors = torch.cat([torch.randn(20), special]).view(-1, 1)
    quotients = defined(lambda x, by=1.0: x / by)(x.to(device), divisors.to(device)).cpu()
    torch.testing.assert_close(quotients, x / divisors, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(quotients.nan_to_num().signbit(), (x / divisors).nan_to_num().signbit())
    logarithm = defined(lambda x: x.sigmoid().log())(torch.tensor([-95.0], device=device))
    assert logarithm.item() == pytest.approx(-95, abs=1e-3)


def test_a_captured_constant_may_be_on_the_gpu(device):
    c, x = torch.tensor(2.0, device=device), torch.randn(3, device=device)
    assert_near(defined(lambda x: (c * x).sin() + c.to(x).exp())(x), (2 * x).sin() + math.exp(2))


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: myops.activated_linear(myops.gaussian, x[0]),
        lambda _: myops.anti_aliased(myops.gaussian),
        lambda _: myops.packed(defined(lambda a, b, mean=0.0, sigma=1.0: a * (b - mean) / sigma)),
    ],
)
def test_a_layers_parameter_may_be_a_learned_number_on_the_cpu(device, layer):
    def found(x):
        return with_gradients(lambda x, s: layer(x.detach())(x, 0.0, s), x, torch.tensor(0.7))

    x = torch.randn(2, 3, 8)
    torch.testing.assert_close(
        found(x.to(device)), found(x), check_device=False, rtol=1e-4, atol=1e-4
    )


def test_threads_and_devices_share_a_first_use(device):
    op, count = defined(lambda x, a=1.0: (a * x).sin() * x + 17), torch.cuda.device_count()
    x, a = torch.randn(4, 32), torch.rand(32)

    def on(index):
        return with_gradients(op, x.to(index % count), a.to(index % count))

    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(on, range(4)):
            expected = with_gradients(lambda x, a: (a * x).sin() * x + 17, x, a)
            torch.testing.assert_close(found, expected, check_device=False)


def test_a_first_use_may_be_captured_and_never_waits(device):
    op, x = defined(lambda x: x.cos() * x + 19), torch.zeros(8, device=device)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = op(x)
    x.fill_(2)
    graph.replay()
    assert_near(result, x.cos() * x + 19)


def test_a_converted_modules_first_call_may_be_captured(device):
    module = myops.convert(module_of(lambda _, x: swish(x)))
    x = torch.zeros(8, device=device, requires_grad=True)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = module(x)
    x.detach().fill_(2)
    graph.replay()
    assert_near(result, swish(x))
    assert fused_nodes(module(x)) == 1


@pytest.mark.filterwarnings("error")
def test_activated_linear_may_have_one_output(device):
    x, weight = torch.randn(100, 8, device=device), torch.randn(1, 8, device=device)
    check(
        with_gradients(lambda x, w: myops.activated_linear(myops.tanh, w)(x), x, weight),
        with_gradients(lambda x, w: x.tanh() @ w.T, x, weight),
    )


def test_activated_linear_takes_several_blocks(device):
    def eager(x, mean, sigma, weight):
        return ((x - mean) / sigma).square().div(-2).exp().flatten(1) @ weight.T

    def ours(x, mean, sigma, weight):
        return myops.activated_linear(myops.gaussian, weight, feature_dims=2)(x, mean, sigma)

    # A block has 2^23 elements.
    given = [torch.rand(shape) + 0.5 for shape in ((2053, 64, 1), (64,), (64, 64), (2, 4096))]
    given[3] = (given[3] - 1) / 64
    actual = with_gradients(ours, *(tensor.to(device) for tensor in given))
    for found, exact in zip(
        actual, with_gradients(eager, *(tensor.double() for tensor in given)), strict=True
    ):
        assert (found.cpu() - exact).abs().max() < 1e-5 * exact.abs().max()


@pytest.mark.parametrize(("dimensions", "warnings"), [(40, 0), (160, 1)])
@pytest.mark.filterwarnings("always:.*own operators compute")
def test_many_rows_are_one_kernel_or_say_once_that_they_are_not(
    device, dimensions, warnings, recwarn
):
    x = torch.randn(3, dimensions, dtype=torch.float64, device=device)
    for _ in range(2):
        laplacian = myops.laplacian(lambda x: myops.sine(x, 1.0).sum(-1), x)[2]
        assert_near(laplacian, -x.sin().sum(-1))
    assert sum("own operators compute" in str(each.message) for each in recwarn) == warnings


def test_cuda_starts_at_first_use_and_its_kernels_are_kept(device, tmp_path):
    script = """
import torch, myops
op = myops.define("kept", name="wave", compile=False)(lambda x: x * x.cos())
assert not torch.cuda.is_initialized()
print(op(torch.zeros(4).cuda()).tolist())
"""
    states = []
    for _ in range(2):
        printed = run(
            sys.executable, "-c", script, env=os.environ | {"MYOPS_CACHE_DIR": str(tmp_path)}
        )
        (kernel,) = tmp_path.glob("*/*")
        states.append((printed, kernel.stat().st_mtime_ns))
    assert states[0] == states[1]
    assert states[0][0] == "[0.0, 0.0, 0.0, 0.0]\n"


def test_a_wrong_batch_index_is_a_device_assertion(device):
    script = """
import torch, myops
boxes = torch.tensor([[1.0, 0, 0, 2, 2]]).cuda()
myops.roi_align(torch.ones(1, 1, 4, 4).cuda(), boxes, 1).item()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode != 0
    assert "batch index is not that of an image" in done.stdout + done.stderr
