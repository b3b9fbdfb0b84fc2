"""The decorator: trace, check, register, and compile if that is wanted and possible."""

import inspect
import logging
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from myops import _C
from myops._kit import build
from myops._kit.declaration import Declaration, check_library, code_of, name_of
from myops._kit.module import camel_case, interface_of, make_module
from myops._kit.probe import probe
from myops._module import Activation
from myops._operator import Operator
from myops._torch import captures, integration
from myops._tracing.errors import FormulaError
from myops._tracing.finish import finish
from myops._tracing.formula import trace_formula
from myops._tracing.independence import check_independence
from myops._tracing.rows import MAX_AXES

_LOG = logging.getLogger("myops")


class Defined(Protocol):
    """A function that is called like `myops.gaussian`."""

    library_path: str | os.PathLike[str]
    header: str
    Module: type[Activation]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any: ...


class _Known(NamedTuple):
    function: Any
    code: object
    formula: _C.Formula


_KNOWN: dict[str, _Known] = {}


def define(
    library: str,
    *,
    zero_absorbs: bool = False,
    cuda: bool | None = None,
    compile: bool | None = None,
    name: str | None = None,
    ndim: int | None = None,
) -> Callable[[Callable[..., Any]], Defined]:
    """Turns a formula into the operator `torch.ops.<library>.<its name, or name>`.

    Arguments without a default are inputs, and those with a number are parameters. The result has
    `.Module`, its `nn.Module` class; `.library_path`, which other programs can load; and `.header`,
    the formula in C++.

    The formula may reduce along axes, and may return a tuple. Axes count from the end, or from the
    front too if `ndim` says how many the inputs have.

    With `zero_absorbs`, 0 * inf and 0 / 0 are 0 in the formula and its derivatives. That gives
    most activations their limits at infinity.

    `compile=False` runs it on the evaluator, and writes no file. `True` compiles loops for it, or
    raises. `None` compiles where it can. CUDA kernels are compiled at first use. With
    `cuda=True`, which implies `compile`, nvcc builds them into the library now.
    """
    check_library(library)
    if cuda and compile is False:
        raise ValueError("myops.define: cuda=True needs a compiler, but compile is False")

    if ndim is not None and (type(ndim) is not int or not 1 <= ndim <= MAX_AXES):
        raise ValueError(f"myops.define: ndim must be from 1 to {MAX_AXES}, but got {ndim!r}")

    def decorate(function: Callable[..., Any]) -> Defined:
        own_name = name_of(function) if name is None else name
        try:
            declaration, formula = _trace(function, own_name, zero_absorbs, ndim)
            return _register(library, declaration, formula, True if cuda else compile, bool(cuda))
        except FormulaError as error:
            raise FormulaError(f"myops.define: {own_name}: {error}") from None

    return decorate


def _trace(
    function: Any, name: str, zero_absorbs: bool, ndim: int | None
) -> tuple[Declaration, _C.Formula]:
    def traced(declaration: Declaration) -> tuple[Declaration, _C.Formula]:
        interface_of(declaration.signature)  # Only for its checks.
        call = declaration.call, len(declaration.inputs), list(declaration.defaults.values())
        results, shape = trace_formula(*call, ndim)
        try:
            formula = finish(declaration.signature, results, zero_absorbs, ndim=ndim)
        except ValueError as error:
            raise FormulaError(str(error).removeprefix("myops: ")) from None
        probe(declaration, formula, shape)
        check_independence(*call, shape, formula.is_pointwise)
        return declaration, formula

    declaration = Declaration(function, name, freeze_options=False)
    try:
        return traced(declaration)
    except FormulaError:
        if not declaration.has_options:
            raise
    return traced(Declaration(function, name, freeze_options=True))


def _build_and_load(loops: build.Library, compile: bool | None) -> Path | None:
    if compile is False:
        return None
    if compile is None and not loops.lineages:
        obstacle = "it is too large to compile"
    else:
        try:
            build.load(path := loops.build())
            return path
        except (OSError, build.BuildError) as error:
            if compile:
                raise
            obstacle = str(error).partition("\n")[0]
    _LOG.warning("myops.define runs %s on the evaluator: %s", loops.qualified, obstacle)
    return None


def _register(
    library: str,
    declaration: Declaration,
    formula: _C.Formula,
    compile: bool | None,
    cuda: bool,
) -> Defined:
    qualified = f"{library}::{declaration.name}"
    known = _KNOWN.get(qualified)
    if known and (signature := known.formula.signature) != declaration.signature:
        raise FormulaError(
            f"{qualified} is already defined as {signature}, and its signature cannot become "
            f"{declaration.signature} in this process. Restart it, or choose another name"
        )
    loops = build.Library(library, formula, cuda)
    with integration.adding(qualified):
        if (path := _build_and_load(loops, compile)) is None:
            try:
                _C.define_operator(library, formula.text)
            except ValueError as error:
                raise FormulaError(str(error)) from None

    code = code_of(declaration.function)
    if known and known.formula != formula:
        if code is not None and code is known.code:
            warnings.warn(
                f"myops.define: the same code has given {qualified} another formula, which "
                "replaces the earlier one everywhere. Pass name=, or make what changes a parameter",
                stacklevel=3,
            )
        captures.forget_all()  # Compiled backward graphs name the earlier formula.
    function = known.function if known else _make_function(library, declaration)
    _KNOWN[qualified] = _Known(function, code, formula)
    function.library_path = loops if path is None else str(path)
    function.header = formula.header(camel_case(declaration.name))
    function.__doc__ = inspect.getdoc(declaration.function)
    return function


def _make_function(library: str, declaration: Declaration) -> Any:
    empty, kind = inspect.Parameter.empty, inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [
        inspect.Parameter(p.name, kind, default=declaration.defaults.get(p.name, empty))
        for p in declaration.given
    ]
    function = Operator(library, declaration.name, parameters).function
    function.Module = make_module(f"{library}::{declaration.name}", function)
    return function
