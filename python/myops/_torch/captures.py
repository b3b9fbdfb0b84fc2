"""What Dynamo has captured of a function. Call `import_dynamo` first."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

import torch


def import_dynamo() -> None:
    importlib.import_module("torch._dynamo")


def forget_all() -> None:
    """Without importing Dynamo."""
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()


def count(function: Callable[..., Any]) -> int:
    return len(torch._dynamo.eval_frame._debug_get_cache_entry_list(function.__code__))


def limit() -> int:
    return torch._dynamo.config.recompile_limit


def only_known(function: Callable[..., Any]) -> Any:
    """It runs the graphs that it has, and captures no more."""
    return torch._dynamo.run(function)


def errors() -> tuple[type[Exception], ...]:
    """These come before anything runs."""
    return torch._dynamo.exc.TorchDynamoException, torch._dynamo.exc.FailOnRecompileLimitHit
