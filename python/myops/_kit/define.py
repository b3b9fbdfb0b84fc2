"""The decorator: trace, build, load and check."""

import ctypes
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

from myops._kit import build
from myops._kit.declaration import Declaration, check_library
from myops._kit.graph import FormulaError
from myops._kit.module import make_module
from myops._kit.probe import probe
from myops._module import Activation
from myops._operator import Operator


class Defined(Protocol):
    """A function that is called like `myops.gaussian`."""

    library_path: str
    Module: type[Activation]

    def __call__(self, *arguments: Any, **keywords: Any) -> Tensor: ...


@dataclass
class _Known:
    signature: str
    function: Any
    path: Path | None = None  # None until a build has passed its probe.


_KNOWN: dict[str, _Known] = {}


def define(
    library: str, *, zero_absorbs: bool = False, cuda: bool | None = None
) -> Callable[[Callable[..., Tensor]], Defined]:
    """Compiles a formula into the operator `torch.ops.<library>.<its name>`.

    Arguments without a default are inputs, and those with one are parameters. The result has
    `.Module`, its `nn.Module` class, and `.library_path`, which other programs can load.

    With `zero_absorbs`, 0 * inf and 0 / 0 are 0 in the formula and its derivatives. That gives
    most activations their limits at infinity. CUDA kernels are built if `cuda` is true, or if it
    is None and a GPU is visible.
    """
    check_library(library)

    def decorate(function: Callable[..., Tensor]) -> Defined:
        try:
            return _define(library, Declaration(function), zero_absorbs, cuda)
        except FormulaError as error:
            error.args = (f"myops.define: {getattr(function, '__name__', function)}: {error}",)
            raise

    return decorate


def _define(
    library: str, declaration: Declaration, zero_absorbs: bool, cuda: bool | None
) -> Defined:
    qualified = f"{library}::{declaration.name}"
    known = _KNOWN.get(qualified)
    if known and known.signature != declaration.signature:
        raise FormulaError(
            f"{qualified} is already defined as {known.signature}, and its signature cannot become "
            f"{declaration.signature} in this process. Restart it, or choose another name"
        )
    path = build.build(library, declaration.name, declaration.header(zero_absorbs), cuda)
    _activate(path)
    if known is None:
        known = _KNOWN[qualified] = _Known(
            declaration.signature, _make_function(library, declaration)
        )
    try:
        probe(declaration, known.function)
    except BaseException:
        if known.path:
            _activate(known.path)
        raise
    if known.path not in (None, path) and "torch._dynamo" in sys.modules:
        torch.compiler.reset()  # Compiled backward graphs name the earlier formula.
    known.path = path
    known.function.library_path = str(path)
    known.function.__doc__ = declaration.function.__doc__
    return known.function


def _activate(path: Path) -> None:
    register = getattr(ctypes.CDLL(str(path)), build.REGISTER)
    register.restype = ctypes.c_char_p
    if refusal := register():
        raise FormulaError(refusal.decode())


def _make_function(library: str, declaration: Declaration) -> Any:
    empty, kind = inspect.Parameter.empty, inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [
        inspect.Parameter(p.name, kind, default=declaration.defaults.get(p.name, empty))
        for p in declaration.given
    ]
    function = Operator(library, declaration.name, parameters).function
    function.Module = make_module(declaration, function)
    return function
