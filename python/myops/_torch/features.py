"""Sets a feature up once torch has imported its part. A name that has moved costs only that one."""

import importlib.abc
import importlib.machinery
import importlib.util
import sys
import warnings
from collections.abc import Callable, Sequence
from types import ModuleType

import torch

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


class _Watcher(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self.waiting: dict[str, list[Callable[[], None]]] = {}
        self._searching: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in self.waiting or name in self._searching:
            return None
        self._searching.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching.remove(name)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_notify(module: ModuleType) -> None:
            execute(module)
            for callback in self.waiting.pop(module.__name__, []):
                callback()

        spec.loader.exec_module = execute_and_notify  # type: ignore[method-assign]
        return spec


_WATCHER = _Watcher()
sys.meta_path.insert(0, _WATCHER)


def once_imported(module: str, feature: str, set_up: Callable[[], object]) -> None:
    if module in sys.modules:
        attempt(feature, set_up)
    else:
        _WATCHER.waiting.setdefault(module, []).append(lambda: attempt(feature, set_up))
