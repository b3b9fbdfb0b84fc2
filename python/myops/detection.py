"""The detection operators. Both work in TorchScript."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import torch
from torch import Tensor

from myops import _detection_rules  # noqa: F401 (registers them)

if TYPE_CHECKING:
    from collections.abc import Sequence

    T = TypeVar("T")
    BroadcastingList2: TypeAlias = T | Sequence[T]
    Numbers = Sequence[float]
else:  # TorchScript takes an int or a tuple for these, and no abstract types.
    from torch.jit.annotations import BroadcastingList2

    Numbers = list[float]


def _with_batch_indices(boxes: list[Tensor], input: Tensor) -> Tensor:
    rows = [input.new_empty([0, 5], dtype=torch.float32)]
    for image, own in enumerate(boxes):
        if own.dim() != 2 or own.size(1) != 4:
            raise ValueError(
                f"myops::roi_align: boxes[{image}] must have the shape [L, 4], "
                f"but got {list(own.shape)}"
            )
        # A 16-bit float cannot count beyond a few hundred images.
        wide = own.to(torch.promote_types(own.dtype, torch.float32))
        rows.append(torch.cat([torch.full_like(wide[:, :1], image), wide], 1))
    return torch.cat(rows)


def _pair(size: Any) -> Any:
    return tuple(size) if isinstance(size, Iterable) else (size, size)


def roi_align(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """`torchvision.ops.roi_align`, faster, and safe for any box values.

    `boxes` is [K, 5], a batch index and then x1, y1, x2, y2; or a list with one [L, 4] tensor for
    each image. Boxes get no gradient.
    """
    if not torch.jit.is_scripting():
        output_size = _pair(output_size)
        if isinstance(boxes, tuple):
            boxes = list(boxes)
    if len(output_size) != 2:  # type: ignore[arg-type]
        raise ValueError("myops::roi_align: output_size must be one number or two")
    height, width = output_size[0], output_size[1]  # type: ignore[index]
    rois = _with_batch_indices(boxes, input) if isinstance(boxes, list) else boxes
    return torch.ops.myops.roi_align(
        input, rois, spatial_scale, height, width, sampling_ratio, aligned
    )


# A proxy does not say whether it will be a tensor or a list.
torch.fx.wrap("roi_align")


def rpn_inv_normalize(
    deltas: Tensor, mean: Numbers, std: Numbers, out: Tensor | None = None, req: str = "write"
) -> Tensor:
    """deltas[n, c, h, w] * std[c % 4] + mean[c % 4], for deltas of shape [N, 4A, H, W].

    `req` says where the result goes: "write" overwrites `out`, or makes a new tensor without one;
    "inplace" overwrites `deltas`; "add" adds to `out`; and "null" leaves `out` as it is.
    """
    name = "myops::rpn_inv_normalize"
    if req not in ["write", "inplace", "add", "null"]:
        raise ValueError(
            f"{name}: req must be 'write', 'inplace', 'add' or 'null', but got '{req}'"
        )
    if req == "inplace":
        if out is not None and out is not deltas:
            raise ValueError(f"{name}: req='inplace' overwrites deltas, so it takes no other out")
        return torch.ops.myops.rpn_inv_normalize_(deltas, mean, std)
    if out is None:
        if req != "write":
            raise ValueError(f"{name}: req='{req}' needs out")
        return torch.ops.myops.rpn_inv_normalize(deltas, mean, std)
    if req == "write":
        return torch.ops.myops.rpn_inv_normalize(deltas, mean, std, out=out)
    if req == "add":
        return torch.ops.myops.rpn_inv_normalize(deltas, mean, std, out)
    torch.ops.myops.rpn_inv_normalize(deltas.to("meta"), mean, std)  # Only for its checks.
    return out


class RoIAlign(torch.nn.Module):
    """`roi_align` as a module. It takes the arguments of `torchvision.ops.RoIAlign`."""

    def __init__(
        self,
        output_size: BroadcastingList2[int],
        spatial_scale: float = 1.0,
        sampling_ratio: int = -1,
        aligned: bool = False,
    ) -> None:
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = float(spatial_scale)
        self.sampling_ratio = sampling_ratio
        self.aligned = aligned

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return roi_align(
            input, rois, self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned
        )

    def extra_repr(self) -> str:
        names = ("output_size", "spatial_scale", "sampling_ratio", "aligned")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


class RpnInvNormalize(torch.nn.Module):
    """`rpn_inv_normalize` as a module, with no state."""

    def __init__(self, mean: Numbers, std: Numbers, inplace: bool = False) -> None:
        super().__init__()
        self.mean = [float(number) for number in mean]
        self.std = [float(number) for number in std]
        self.req = "inplace" if inplace else "write"

    def forward(self, deltas: Tensor) -> Tensor:
        return rpn_inv_normalize(deltas, self.mean, self.std, None, self.req)

    def extra_repr(self) -> str:
        return f"mean={self.mean}, std={self.std}" + ", inplace=True" * (self.req == "inplace")
