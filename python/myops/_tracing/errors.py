"""Refusals that point at the user's own line."""

import functools
import linecache
import sys
import traceback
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


@functools.lru_cache(1024)
def _is_library(path: str) -> bool:
    return path.startswith(_LIBRARIES)


def here() -> Place | None:
    frame: FrameType | None = sys._getframe(1)
    while frame and _is_library(frame.f_code.co_filename):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else None


def origin_of(error: BaseException) -> Place | None:
    places = [(f.f_code.co_filename, line) for f, line in traceback.walk_tb(error.__traceback__)]
    return next((place for place in reversed(places) if not _is_library(place[0])), None)


class FormulaError(ValueError):
    """A function that cannot be turned into an operator."""


def refusal(reason: str, advice: str, place: Place | None = None) -> FormulaError:
    path, line = place or here() or ("<unknown>", 0)
    source = linecache.getline(path, line).strip()
    return FormulaError(f"{reason}. {advice}\n  {path}:{line}" + (f": {source}" if source else ""))
