"""Decides whether a call is fused, so that a checkpoint's replay saves what its first run saved."""

import contextlib
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from torch.utils.checkpoint import CheckpointError

from myops._torch import checkpoints, modes


class Route(NamedTuple):
    """What a fused graph saves for backward."""

    runs: Hashable
    saves: bool
    is_whole_model: bool = False  # Dynamo has traced its modules' calls, with their hooks.


class _Replay:
    """Takes the place of a checkpoint's function, once its first run has fused something."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.routes, self.taken = function, list[Route](), 0

    def __call__(self, *args: Any) -> Any:
        self.taken = 0
        # Dynamo would run the original code under a mode that is only around the backward. With
        # the hooks that FlopCounterMode adds, it must, and the replay is refused below.
        is_hooked = modes.has_global_hooks() and any(route.is_whole_model for route in self.routes)
        try:
            with (
                contextlib.nullcontext()
                if is_hooked or modes.is_ordinary_call()
                else modes.suspended()
            ):
                self.function(*args)
        except Exception as error:
            if type(error).__name__ != "_StopRecomputationError":
                raise
        # It may stop as soon as everything is saved.
        if any(route.saves for route in self.routes[self.taken :]):
            raise _differs()

    def take(self, route: Route) -> None:
        if self.routes[self.taken : self.taken + 1] != [route]:
            raise _differs()
        self.taken += 1


def _differs() -> CheckpointError:
    return CheckpointError(
        "myops: a checkpoint's replay did not fuse what its first run fused. Between the forward "
        "and the backward pass, do not change the model, its hooks or Dynamo's settings"
    )


def has_hooked_parts(module: object, has_now: bool) -> bool:
    """A hook that has caught an activation is often removed before the backward pass."""
    checkpoint = checkpoints.innermost()
    if checkpoint is None or checkpoint.frame is None:
        return has_now
    hooked: set[int] = vars(checkpoint.frame).setdefault("myops_hooked", set())
    if has_now and not checkpoint.is_replay:
        hooked.add(id(module))
    return has_now or id(module) in hooked


def may_fuse(route: Route) -> bool:
    if not modes.is_ordinary_call():
        return False
    if (checkpoint := checkpoints.innermost()) is None:
        return True
    frame = checkpoint.frame
    if frame is None:
        return False
    is_recorded = isinstance(frame.recompute_fn, _Replay)
    if checkpoint.is_replay:
        if is_recorded:
            frame.recompute_fn.take(route)
        return is_recorded
    if not is_recorded:
        frame.recompute_fn = _Replay(frame.recompute_fn)
    frame.recompute_fn.routes.append(route)
    return True
