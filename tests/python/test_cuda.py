"""What only a GPU can show: streams, graphs, synchronisation, assertions and NVRTC."""

import subprocess
import sys

import pytest
import torch

import myops
from checks import assert_near
from fusing import Siren, assert_same_outcome, fused_nodes, swish
from table import CATALOGUE, Everything
from test_roi_align import random_boxes
from test_rpn_inv_normalize import MEAN, STD

pytestmark = pytest.mark.parametrize("device", ["cuda"], indirect=True)


@pytest.fixture
def step(device):
    """Every operator's value and gradients, and a derivative that is compiled at run time."""
    model, boxes = Everything(6, CATALOGUE).to(device), random_boxes(5, side=6, device=device)
    sigma = torch.tensor(0.5)  # On the CPU.

    def run(x):
        x = x.detach().requires_grad_()
        pooled = myops.roi_align(myops.rpn_inv_normalize(x, MEAN, STD), boxes, 6)
        result = model(pooled)
        mean = x.detach().cos().requires_grad_()
        (slope,) = torch.autograd.grad(
            myops.gaussian(x, mean, sigma).sum(), mean, create_graph=True
        )
        leaves = [x, mean, *model.parameters()]
        return [result.detach(), *torch.autograd.grad(result.mean() + slope.sum(), leaves)]

    return run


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


@pytest.mark.filterwarnings("error:.*compiled at run time")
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


def test_a_wrong_batch_index_is_a_device_assertion(device):
    script = """
import torch, myops
boxes = torch.tensor([[1.0, 0, 0, 2, 2]]).cuda()
myops.roi_align(torch.ones(1, 1, 4, 4).cuda(), boxes, 1).item()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode != 0
    assert "batch index is not that of an image" in done.stdout + done.stderr
