import math

import pytest
import torch

import myops
from checks import assert_near, assert_same_bits, needs_torchscript, reloaded_script
from table import FLOATS
from test_rpn_inv_normalize import MEAN, STD, tiled

FORMATS = [torch.contiguous_format, torch.channels_last]


def random_boxes(count, images=2, side=40.0, device="cpu"):
    """Inside, across and outside the map; large, tiny and inverted."""
    start = torch.rand(count, 2) * 1.6 * side - 0.4 * side
    size = (
        torch.rand(count, 2)
        * side
        * torch.tensor([0.01, 0.3, 1, 6, -0.3])[torch.randint(5, [count, 1])]
    )
    return torch.cat([torch.randint(images, [count, 1]), start, start + size], 1).to(device)


def value_and_gradient(function, x, *arguments):
    x = x.detach().requires_grad_()
    result = function(x, *arguments)
    weights = torch.arange(result.numel()).cos().bfloat16().view(result.shape).to(result)
    return result, torch.autograd.grad(result, x, weights)[0]


@pytest.fixture
def torchvision():
    return pytest.importorskip("torchvision", reason="the reference is torchvision")


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("memory_format", FORMATS, ids=str)
@pytest.mark.parametrize(("channels", "count"), [(1, 0), (3, 40), (45, 2), (45, 60), (300, 12)])
def test_against_torchvision(torchvision, backend, dtype, memory_format, channels, count):
    x = torch.randn(2, channels, 17, 21).to(dtype)
    wide = torch.promote_types(dtype, torch.float32)
    boxes = random_boxes(count).to(wide)
    moved = x.to(backend, memory_format=memory_format)
    for settings in ((0.5, -1, False), (0.5, 2, True), (0.3, 0, True), (1.0, 3, False)):
        actual = value_and_gradient(myops.roi_align, moved, boxes.to(backend), (3, 5), *settings)
        # torchvision itself fails on an inverted box with aligned, adaptive sampling.
        safe = boxes.clone()
        if settings[1] <= 0:
            safe[:, 3:] = torch.maximum(safe[:, 3:], safe[:, 1:3])
        expected = value_and_gradient(
            torchvision.ops.roi_align, x.to(wide), safe, (3, 5), *settings
        )
        for ours, theirs in zip(actual, expected, strict=True):
            assert ours.dtype == dtype
            assert ours.is_contiguous(memory_format=memory_format)
            assert_near(ours.cpu(), theirs)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_ramp_gives_each_bins_centre(backend, dtype):
    ramp = (torch.arange(16.0) + 2 * torch.arange(12.0)[:, None]).to(backend, dtype)
    x = ramp.expand(300, 9, 12, 16)
    own = torch.tensor([[2, 4, 10, 8]], device=backend)
    expected = torch.tensor([3.5, 7.5]) + 2 * torch.tensor([[4.5], [6.5]])
    for boxes_type in FLOATS:
        result = myops.roi_align(x, [own.to(boxes_type)] * 300, 2, aligned=True)
        assert result.dtype == dtype
        assert_near(result.cpu(), expected.expand(300, 9, 2, 2))
    assert myops.roi_align(x, [], 2).shape == (0, 9, 2, 2)


@pytest.mark.parametrize("memory_format", FORMATS, ids=str)
def test_hostile_boxes(backend, memory_format):
    x = torch.randn(2, 9, 17, 21).to(backend, memory_format=memory_format)
    boxes = random_boxes(8, device=backend)
    clean, clean_gradient = value_and_gradient(myops.roi_align, x, boxes, 3, 0.5, -1, True)
    for corners, check in [
        ([0, math.nan, 5, 5], torch.isnan),
        ([0, 0, math.inf, 5], torch.isnan),
        ([9, 2, 3, 8], lambda y: y == 0),
        ([2, 9, 8, 3], lambda y: y == 0),
        ([-1e30, -1e30, 1e30, 1e30], lambda y: y == 0),
        ([-3e38, 0, 3e38, 3e38], lambda y: y == 0),
        ([-1e9, -1e9, 1e9, 1e9], lambda y: y.abs() < 1e-12),
    ]:
        more = torch.cat([boxes, boxes.new_tensor([[1, *corners]])])
        result, gradient = value_and_gradient(myops.roi_align, x, more, 3, 0.5, -1, True)
        assert check(result[-1]).all()
        assert_near(result[:-1], clean)
        assert_near(gradient, clean_gradient)


def test_a_box_far_larger_than_the_map_averages_over_its_area(device):
    boxes = torch.tensor([[0, -1e5, -1e5, 1e5, 1e5]], device=device)
    result = myops.roi_align(torch.ones(1, 1, 9, 19, device=device), boxes, 1)
    assert result.item() == pytest.approx(10 * 20 / 2e5**2)  # Samples count from -1 to the size.


@pytest.mark.parametrize(
    ("change", "pattern"),
    [
        *(
            ({"boxes": torch.tensor([[0.0] * 5, [index, 0, 0, 1, 1]])}, f"box 1 .* index {index:g}")
            for index in (2, -1, 0.5, math.nan)
        ),
        ({"sampling_ratio": 4097}, "sampling_ratio must be at most 4096, but got 4097"),
        ({"output_size": (2, 0)}, "output size must be at least 1, but got 2 by 0"),
        ({"output_size": (2, 2, 2)}, "output_size must be one number or two"),
        ({"spatial_scale": math.inf}, "spatial_scale must be finite"),
        ({"input": torch.ones(3, 4, 4)}, r"input must have the shape \[N, C, H, W\]"),
        ({"input": torch.ones(2, 1, 4, 4).int()}, "input must be float32.*int32"),
        ({"boxes": torch.ones(3, 4)}, r"boxes must have the shape \[K, 5\], but got \[3, 4\]"),
        ({"boxes": [torch.ones(3, 5)]}, r"boxes\[0\] must have the shape \[L, 4\]"),
        ({"boxes": torch.ones(3, 5, device="meta")}, "input is on cpu, but boxes are on meta"),
    ],
)
def test_errors(change, pattern):
    arguments = {"input": torch.ones(2, 1, 4, 4), "boxes": torch.ones(1, 5), "output_size": 2}
    with pytest.raises((ValueError, RuntimeError), match=f"myops::roi_align: .*{pattern}"):
        myops.roi_align(**arguments | change)


@pytest.mark.filterwarnings("ignore:.*quantize")
def test_quantised_features_are_refused():
    features = torch.quantize_per_tensor(torch.ones(1, 1, 4, 4), 0.1, 0, torch.quint8)
    with pytest.raises(RuntimeError, match="input must not be quantized"):
        myops.roi_align(features, torch.zeros(1, 5), 2)


def test_an_empty_map_gives_zeros(device):
    x = torch.ones(2, 9, 0, 5, device=device)
    result, gradient = value_and_gradient(myops.roi_align, x, random_boxes(3, device=device), 2)
    assert result.shape == (3, 9, 2, 2)
    assert not result.any()
    assert gradient.shape == x.shape


def test_derivatives_and_transforms(device):
    x = torch.randn(2, 2, 4, 5, dtype=torch.float64, device=device, requires_grad=True)
    boxes = random_boxes(3, side=5, device=device)

    def pool(x, boxes=boxes):
        return myops.roi_align(x, boxes, 2)

    options = {"nondet_tol": 1e-12, "check_batched_grad": True}
    assert torch.autograd.gradcheck(pool, x, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(pool, x, check_fwd_over_rev=True, **options)
    jacobian = torch.autograd.functional.jacobian(pool, x).view(-1, x.numel())
    hessian = torch.func.hessian(lambda x: pool(x).square().sum())(x)
    assert_near(hessian.view(x.numel(), -1), 2 * jacobian.T @ jacobian)
    several = torch.stack([boxes, boxes.flip(0)])
    assert_near(torch.func.vmap(pool, (None, 0))(x, several)[1], pool(x).flip(0))
    assert_near(torch.func.vmap(pool)(torch.stack([x, -x]), several)[1], -pool(x).flip(0))
    assert torch.func.vmap(pool, (None, 0))(x, several[:0]).shape == (0, 3, 2, 2, 2)
    assert torch.autograd.grad(pool(x, boxes.requires_grad_()).sum(), boxes, allow_unused=True) == (
        None,
    )


def test_backward_repeats(device):
    x, boxes = torch.randn(2, 70, 17, 21, device=device), random_boxes(200, device=device)
    expected = value_and_gradient(myops.roi_align, x.cpu().double(), boxes.cpu(), 7, 0.5, 2)[1]
    runs = []
    torch.use_deterministic_algorithms(device == "cuda")
    try:
        for threads in (1, 2, 3):
            torch.set_num_threads(threads)
            runs.append(value_and_gradient(myops.roi_align, x, boxes, 7, 0.5, 2)[1])
            assert_same_bits(runs[-1], runs[0])
    finally:
        torch.use_deterministic_algorithms(False)
    assert_near(runs[0].cpu() / 10, expected / 10)


def test_opcheck(device):
    for memory_format in FORMATS:
        x = torch.randn(2, 3, 8, 8).to(device, memory_format=memory_format).requires_grad_()
        arguments = (x, random_boxes(4, side=8, device=device), 1.0, 2, 3, -1, True)
        torch.library.opcheck(torch.ops.myops.roi_align.default, arguments)


class Head(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.pool = myops.nn.RoIAlign((2, 3), 0.5, 2, aligned=True)
        self.restore = myops.nn.RpnInvNormalize(MEAN, STD, inplace=True)

    def forward(self, x, boxes):
        return self.restore(self.pool(x, boxes))


def scripted(model, *_):
    return reloaded_script(model)[0]


def compiled(model, x, boxes):
    torch._dynamo.mark_dynamic(boxes, 0)
    run = torch.compile(model, fullgraph=True)
    run(x.requires_grad_(), boxes)
    return torch.compiler.set_stance("fail_on_recompile")(lambda *arguments: run(*arguments))


VARYING_BOXES = ({}, {0: torch.export.Dim("boxes")})


def exported(model, *arguments):
    return torch.export.export(model, arguments, dynamic_shapes=VARYING_BOXES).module()


def check_head(run, torchvision, gradients=True):
    def reference(x, boxes):
        return tiled(torchvision.ops.roi_align(x, boxes, (2, 3), 0.5, 2, True))

    for count in (5, 11):
        x, boxes = torch.randn(2, 8, 17, 21), random_boxes(count)
        expected = value_and_gradient(reference, x, boxes)
        actual = value_and_gradient(run, x, boxes) if gradients else [run(x, boxes)]
        for pair in zip(actual, expected, strict=False):
            assert_near(*pair)


@pytest.mark.parametrize(
    "capture", [pytest.param(scripted, marks=needs_torchscript), compiled, exported]
)
def test_captured_with_a_varying_number_of_boxes(torchvision, capture, monkeypatch):
    monkeypatch.setenv("CI", "true")
    check_head(capture(Head(), torch.randn(2, 8, 17, 21), random_boxes(4)), torchvision)


def test_a_module_traced_by_fx_takes_a_list_of_boxes(torchvision):
    x, boxes = torch.randn(1, 3, 6, 6), [torch.tensor([[1.0, 1, 4, 5]])]
    traced = torch.fx.symbolic_trace(myops.nn.RoIAlign(2))
    assert_near(traced(x, boxes), torchvision.ops.roi_align(x, boxes, 2))


def test_export_with_a_map_whose_size_depends_on_data():
    class Cropping(torch.nn.Module):
        def forward(self, x, rows, boxes):
            return myops.roi_align(x[:, :, rows], boxes, 2)

    arguments = (torch.randn(2, 3, 6, 6), torch.arange(6) > 1, random_boxes(3, side=5))
    assert_near(
        torch.export.export(Cropping(), arguments).module()(*arguments), Cropping()(*arguments)
    )


def test_autocast_and_compiled_autograd(torchvision):
    with torch.autocast("cpu"):
        check_head(Head(), torchvision)
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager")):
        check_head(Head(), torchvision)


def test_onnx(torchvision):
    runtime = pytest.importorskip("onnxruntime", reason="needs ONNX Runtime")
    arguments = (torch.randn(2, 8, 17, 21), random_boxes(4))
    model = torch.onnx.export(Head().eval(), arguments, dynamic_shapes=VARYING_BOXES, verbose=False)
    assert {node.domain for node in model.model_proto.graph.node} == {""}
    session = runtime.InferenceSession(model.model_proto.SerializeToString())

    def run(x, boxes):
        return torch.from_numpy(session.run(None, {"x": x.numpy(), "boxes": boxes.numpy()})[0])

    check_head(run, torchvision, gradients=False)


def test_in_faster_rcnn(torchvision, monkeypatch):
    model = torchvision.models.detection.fasterrcnn_mobilenet_v3_large_320_fpn(
        weights_backbone=None,
        num_classes=3,
        min_size=96,
        rpn_score_thresh=0.0,
        box_batch_size_per_image=32,
        rpn_post_nms_top_n_test=20,
    ).double()
    images = list(torch.rand(2, 3, 96, 96, dtype=torch.float64))
    boxes = torch.tensor([[10, 20, 60, 80]], dtype=torch.float64)
    targets = [{"boxes": boxes, "labels": torch.tensor([1])}] * 2
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0  # So that evaluation sees features of an ordinary size.

    def outcome():
        torch.manual_seed(0)
        losses = model.train()(images, targets)
        (gradient,) = torch.autograd.grad(sum(losses.values()), next(model.parameters()))
        return losses, gradient, model.eval()(images)

    expected = outcome()
    monkeypatch.setattr(torchvision.ops.poolers, "roi_align", myops.roi_align)
    with torch.autograd.profiler.profile() as profile:
        actual = outcome()
    assert "myops::_roi_align_backward" in {event.name for event in profile.function_events}
    assert len(expected[2][0]["boxes"]) > 0
    torch.testing.assert_close(actual, expected)


@pytest.mark.full
def test_more_than_two_to_the_31_outputs(device):
    x = torch.arange(64.0, device=device).bfloat16().view(1, 64, 1, 1).repeat(1, 1, 2, 2)
    x = x.to(memory_format=torch.channels_last).requires_grad_()
    boxes = torch.tensor([0.0, 0, 0, 1, 1], device=device).repeat(2**13 + 1, 1)
    result = myops.roi_align(x, boxes, 64, sampling_ratio=1)
    assert result.numel() > 2**31
    assert_near(result[-1], x[0, :, :1, :1].expand(64, 64, 64))
    (gradient,) = torch.autograd.grad(result[-1].sum(), x)
    assert_near(gradient, torch.full_like(x, 64 * 64 / 4))
