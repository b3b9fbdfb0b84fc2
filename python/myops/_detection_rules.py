"""How the detection operators are batched and exported."""

import functools
from typing import Any

import torch
from torch import Tensor

from myops._torch import integration

_OPS = torch.ops.myops


@torch.library.register_vmap("myops::rpn_inv_normalize")  # type: ignore[untyped-decorator]
def _batch_rpn(_info: Any, axes: Any, deltas: Tensor, *numbers: Any) -> tuple[Tensor, int]:
    deltas = deltas.movedim(axes[0], 0)
    return _OPS.rpn_inv_normalize(deltas.flatten(0, 1), *numbers).unflatten(0, deltas.shape[:2]), 0


def _batch_pooling(
    op: Any, info: Any, axes: Any, x: Tensor, boxes: Tensor, *settings: Any
) -> tuple[Tensor, int]:
    """Samples that share their boxes become more channels. Others are run one by one."""
    if axes[1] is None:
        x = x.movedim(axes[0], 1)
        return op(x.flatten(1, 2), boxes, *settings).unflatten(1, x.shape[1:3]), 1
    if info.batch_size == 0:  # One sample of zeros gives the result's shape.
        x, boxes = (
            t if axis is None else t.sum(axis) for t, axis in zip((x, boxes), axes[:2], strict=True)
        )
        return op(x, boxes, *settings)[None][:0], 0
    samples = [x] * info.batch_size if axes[0] is None else x.unbind(axes[0])
    pairs = zip(samples, boxes.unbind(axes[1]), strict=True)
    return torch.stack([op(*pair, *settings) for pair in pairs]), 0


def _roi_align_in_onnx(
    input: Tensor, rois: Tensor, scale: float, height: int, width: int, ratio: int, aligned: bool
) -> Any:
    # The table that holds this rule serves other tracers too, and to them the result is zeros.
    if not torch.onnx.is_in_onnx_export():
        return NotImplemented
    features = input.to(torch.promote_types(input.dtype, torch.float32))
    pooled = torch.onnx.ops.symbolic(
        "RoiAlign",
        (features, rois[:, 1:].to(features.dtype), rois[:, 0].long()),
        {
            "coordinate_transformation_mode": "half_pixel" if aligned else "output_half_pixel",
            "output_height": height,
            "output_width": width,
            "sampling_ratio": max(ratio, 0),
            "spatial_scale": float(scale),
        },
        dtype=features.dtype,
        shape=(rois.shape[0], input.shape[1], height, width),
    )
    return pooled.to(input.dtype)


for _op in (_OPS.roi_align.default, _OPS._roi_align_backward.default):
    torch.library.register_vmap(_op, functools.partial(_batch_pooling, _op))
integration.add_export_rules(integration.add_decompositions([_OPS.rpn_inv_normalize.default]))
integration.add_export_rules({_OPS.roi_align.default: _roi_align_in_onnx})
