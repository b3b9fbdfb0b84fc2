"""The inside of torch.utils.checkpoint, with use_reentrant=False."""

import inspect
from typing import Any, NamedTuple

import torch


class Checkpoint(NamedTuple):
    frame: Any  # It has `recompute_fn`. None if this torch hides it elsewhere.
    is_replay: bool


def innermost() -> Checkpoint | None:
    """The one that takes the tensors which are saved now."""
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
    if hooks is None or getattr(hooks[0], "__module__", "") != "torch.utils.checkpoint":
        return None
    pack = inspect.unwrap(hooks[0])
    cells = dict(zip(pack.__code__.co_freevars, pack.__closure__ or (), strict=True))
    if "target_frame_ref" in cells:
        return Checkpoint(cells["target_frame_ref"].cell_contents(), True)
    return Checkpoint(cells["frame"].cell_contents if "frame" in cells else None, False)
