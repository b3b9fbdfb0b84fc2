"""Finds a forward's side effects while it is traced, and keeps them from happening."""

import contextlib
import dis
import itertools
import sys
from collections.abc import Callable, Iterator
from types import BuiltinMethodType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from torch import Tensor
from torch.nn import Module

from myops._tracing.errors import FormulaError

_OURS = {"torch", "myops", "sympy", "mpmath", "typing_extensions", "numpy"}
_PURE = {
    *("math", "operator", "_operator", "functools", "_functools", "itertools", "builtins"),
    *("collections", "contextlib", "typing", "enum", "types", "abc", "numbers"),
}
_ASKS_FOR_CLASS = (("LOAD_GLOBAL", "type"), ("LOAD_ATTR", "__class__"))
_IMPURE_BUILTINS = {"print", "open", "input", "exec", "eval", "setattr", "delattr"}


def _package_of(name: object) -> str:
    return str(name or "").partition(".")[0]


def _is_the_users(frame: FrameType | None) -> bool:
    package = _package_of(frame.f_globals.get("__name__")) if frame else "myops"
    return package not in _OURS and (
        package == "__main__" or package not in sys.stdlib_module_names
    )


def _is_numpys_random(value: Any) -> bool:
    if type(value) is ModuleType:
        return value.__name__.startswith("numpy.random")
    is_method = type(value) in (MethodType, BuiltinMethodType)
    return type(value.__self__ if is_method else value).__module__.startswith("numpy.random")


def _snapshot(value: Any) -> Callable[[], bool] | None:
    """A function that puts its contents back, and says whether they had changed."""
    if isinstance(value, (ModuleType, FunctionType, Tensor)):
        return None
    live: Any = value if isinstance(value, (list, set, dict)) else getattr(value, "__dict__", None)
    if live is None:
        return None
    before = live.copy()

    def identities(contents: Any) -> list[int]:
        return list(map(id, contents.values() if hasattr(contents, "values") else contents))

    def restore() -> bool:
        if identities(live) == identities(before):
            return False
        if isinstance(value, type):
            for name in list(live):
                if name not in before:
                    delattr(value, name)
                elif live[name] is not before[name]:
                    setattr(value, name, before[name])
        else:
            live.clear()
            (live.extend if isinstance(live, list) else live.update)(before)
        return True

    return restore


class _Profiler:
    def __init__(self) -> None:
        self.restorers: dict[int, Callable[[], bool] | None] = {}
        self.found: str | None = None
        self.importing: FrameType | None = None

    def __call__(self, frame: FrameType, event: str, callee: Any) -> None:
        if self.importing is not None:  # torch imports some of itself at first use.
            if event == "return" and frame is self.importing:
                self.importing = None
        elif event == "call" and frame.f_code.co_filename.startswith("<frozen importlib"):
            self.importing = frame
        elif event == "call" and _is_the_users(frame):
            self._enter(frame)
        elif event == "call" and _is_the_users(frame.f_back):
            self._check_call(frame.f_globals.get("__name__"), frame.f_code.co_name)
        elif event == "c_call" and _is_the_users(frame):
            home = getattr(callee, "__module__", None) or type(callee.__self__).__module__
            self._check_call(home, callee.__name__)

    def _stop(self, reason: str) -> None:
        self.found = reason  # The forward may catch the error.
        raise FormulaError(reason)

    def _check_call(self, home: object, name: str) -> None:
        package = _package_of(home)
        is_known = package in _OURS or package in _PURE
        if (
            not is_known
            or "random" in str(home)
            or (package == "builtins" and name in _IMPURE_BUILTINS)
        ):
            self._stop(f"it calls {home}.{name}, which may be random or have a side effect")

    def _enter(self, frame: FrameType) -> None:
        code = frame.f_code
        instructions = list(dis.get_instructions(code))
        for instruction, following in itertools.pairwise(instructions):
            # A proxy cannot answer these, and a converted module answers with a subclass.
            step = (instruction.opname, instruction.argval)
            if step in _ASKS_FOR_CLASS and following.argval != "__name__":
                self._stop("it looks at an object's class")
            is_outer = (
                instruction.opname == "STORE_DEREF" and instruction.argval in code.co_freevars
            )
            if is_outer or instruction.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
                self._stop(f"it changes {instruction.argval}")
        outer = [frame.f_locals.get(name) for name in code.co_freevars]
        outer += [frame.f_globals.get(name) for name in code.co_names]
        for value in outer:
            if issubclass(type(value), Module):
                self._stop("it uses a module that it does not reach through self")
            # NumPy's compiled functions do not show up in a profile.
            is_drawn = value is sys.modules.get("numpy", self) and "random" in code.co_names
            if is_drawn or _is_numpys_random(value):
                self._stop("it uses numpy.random, so it may be random")
            self.remember(value)

    def remember(self, value: Any, depth: int = 2) -> None:
        if id(value) in self.restorers or _package_of(type(value).__module__) == "myops":
            return
        self.restorers[id(value)] = restore = _snapshot(value)
        if restore is not None and depth > 1:
            held = value if isinstance(value, (list, set, dict)) else vars(value)
            for item in list(held.values() if hasattr(held, "values") else held):
                self.remember(item, depth - 1)


@contextlib.contextmanager
def forbidding_side_effects() -> Iterator[None]:
    """It replaces the thread's profiler, so the caller needs a thread of its own."""
    profiler = _Profiler()
    sys.setprofile(profiler)
    try:
        yield
    finally:
        sys.setprofile(None)
        if any([restore() for restore in profiler.restorers.values() if restore]):  # noqa: C419
            raise FormulaError("it changes a global")
    if profiler.found:
        raise FormulaError(profiler.found)
