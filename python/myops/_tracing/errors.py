"""Refusals that point at the user's own line."""

import linecache
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import FrameType

import torch

Place = tuple[str, int]

_LIBRARIES = (
    f"{Path(torch.__file__).parent}/",
    f"{Path(__file__).parents[1]}/",
    "<myops",
    "<eval_with_key>",
    sys.modules["contextlib"].__file__ or "",
)


def _innermost(frames: Iterable[tuple[FrameType, int]]) -> Place | None:
    for frame, line in frames:
        if not frame.f_code.co_filename.startswith(_LIBRARIES):
            return frame.f_code.co_filename, line
    return None


def here() -> Place | None:
    return _innermost(traceback.walk_stack(sys._getframe(1)))


def origin_of(error: BaseException) -> Place | None:
    return _innermost(reversed(list(traceback.walk_tb(error.__traceback__))))


class FormulaError(ValueError):
    """A function that cannot be turned into an operator."""


def refusal(reason: str, advice: str, place: Place | None = None) -> FormulaError:
    path, line = place or here() or ("<unknown>", 0)
    source = linecache.getline(path, line).strip()
    return FormulaError(f"{reason}. {advice}\n  {path}:{line}" + (f": {source}" if source else ""))
