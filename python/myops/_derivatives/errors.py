"""Refusals and warnings, which name the user's line."""

import warnings
from typing import TYPE_CHECKING

from myops._tracing.errors import Place, here

if TYPE_CHECKING:
    from myops._derivatives.points import Doubt

_WARNED: set[tuple[str, Place | None]] = set()


class Refusal(RuntimeError):
    """Of a function whose derivatives could be wrong, or would be slow."""


class NeedsReverseMode(Exception):
    """The model does something that derivatives cannot be carried through."""

    def __init__(self, what: str, place: Place | None = None) -> None:
        self.what, self.place = what, place


def at(place: Place | None) -> str:
    return f"\n  {place[0]}:{place[1]}" if place else ""


def mixing(caller: str, doubt: "Doubt") -> Refusal:
    return Refusal(
        f"myops.{caller}: {doubt.what} mixes the points, so no point has derivatives of its own. "
        f"f must treat each point of x independently{at(doubt.place)}"
    )


def escape(caller: str, route: str) -> Refusal:
    return Refusal(
        f"myops.{caller}: {route} takes a value that depends on x out of PyTorch, where its "
        "derivatives cannot follow. Use PyTorch's operators, and torch.where in place of if"
    )


def warn_at(message: str, place: Place | None) -> None:
    warnings.warn_explicit(message, UserWarning, *(place or ("<unknown>", 0)))


def warn_or_raise(message: str, place: Place | None, raises: bool) -> None:
    """It warns once for each line."""
    caller = here()
    message += at(place := place or caller)
    if raises:
        raise Refusal(message)
    if (message, caller) not in _WARNED:
        warn_at(message, place)
        _WARNED.add((message, caller))
