"""Keeps a private name that has moved from breaking more than the feature that needs it."""

import warnings
from collections.abc import Callable

import torch

from myops._torch.post_import import after_import

LOST: set[str] = set()


def attempt(feature: str, set_up: Callable[[], object]) -> None:
    if feature in LOST:
        return
    try:
        set_up()
    except Exception as error:  # This runs inside torch's own imports, which must go on.
        LOST.add(feature)
        warnings.warn(
            f"myops does without {feature} in torch {torch.__version__}: {error!r}", stacklevel=1
        )


def once_imported(module: str, feature: str, set_up: Callable[[], object]) -> None:
    after_import(module, lambda: attempt(feature, set_up))
