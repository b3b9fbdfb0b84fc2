"""roi_align against torchvision's, and rpn_inv_normalize against the tiled formula."""

import importlib.util
from collections.abc import Iterator

import torch
from torch import Tensor

import myops
from pointwise import forward, forward_and_backward
from timing import OURS, Case

MEAN, STD = (0.0, 0.0, 0.0, 0.0), (0.1, 0.1, 0.4, 0.4)


def proposals(count: int) -> Tensor:
    """Boxes of 32 to 432 pixels a side, on two images of 800 by 1216."""
    size = 32 + 400 * torch.rand(count, 2)
    start = torch.rand(count, 2) * (torch.tensor([1216, 800]) - size)
    return torch.cat([torch.randint(2, [count, 1]), start, start + size], 1)


def tiled(deltas: Tensor) -> Tensor:
    images, channels, height, width = deltas.shape
    mean, std = (
        deltas.new_tensor(numbers).view(1, 4, 1, 1).repeat(images, channels // 4, height, width)
        for numbers in (MEAN, STD)
    )
    return deltas * std + mean


def cases(device: torch.device) -> Iterator[Case]:
    poolers = {OURS: myops.roi_align}
    if importlib.util.find_spec("torchvision"):
        poolers["torchvision"] = importlib.import_module("torchvision.ops").roi_align
    features = torch.randn(2, 256, 100, 152, device=device)
    for name, x, count, ratio, run, target in [
        ("512 boxes", features, 512, 2, forward, 10),
        ("channels_last", features.to(memory_format=torch.channels_last), 512, 2, forward, 25),
        ("forward and backward", features, 512, 2, forward_and_backward, 10),
        ("1 box", features, 1, 2, forward, 1),
        ("10 boxes", features, 10, 2, forward, 1),
        ("3 channels", features[:, :3].contiguous(), 512, 2, forward, 1),
        ("adaptive sampling", features, 512, -1, forward, 1),
    ]:
        settings = (proposals(count).to(device), 7, 0.125, ratio)
        contenders = {
            who: run(lambda x, pool=pool, settings=settings: pool(x, *settings), [x])
            for who, pool in poolers.items()
        }
        targets = {peer: target if device.type == "cpu" else 1 for peer in poolers if peer != OURS}
        yield Case(
            f"roi_align, {name}", contenders | ({} if targets else {"copy": x.clone}), targets
        )
    for shape in ([1, 36, 38, 63], [16, 36, 200, 304]):
        deltas = torch.randn(shape, device=device)
        ours = forward(myops.rpn_inv_normalize, (deltas, MEAN, STD))
        yield Case(
            f"rpn_inv_normalize, {shape}",
            {OURS: ours, "eager": forward(tiled, [deltas])},
            {"eager": 3},
        )
