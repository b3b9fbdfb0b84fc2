"""The class that a converted module gets: a subclass of its own, whose forward is fused."""

import collections
import copyreg
import functools
import types
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from myops._fusion.variants import Variant, describe_call, make_variant, sizes_known_to
from myops._fusion.watching import ORIGINAL, tensors_if_unchanged
from myops._torch import modes

# A module whose calls keep changing has its own forward run from then on, for any new kind of call.
MAX_VARIANTS = 16
_KEPT_CLASSES = 256  # Beyond these, a class and its formulas live only as long as its modules.

_Match = tuple[Variant | None, list[Tensor]]  # With the module's tensors that the variant reads.


class _Runner:
    """Holds the variants of one class. A variant is right for any module that passes its guards."""

    def __init__(self, original: type[Module], compile: bool) -> None:
        self.original, self.forward, self.compile = original, original.forward, compile
        self.recent: collections.deque[Variant] = collections.deque(maxlen=2 * MAX_VARIANTS)
        self.by_module: weakref.WeakKeyDictionary[Module, list[Variant]] = (
            weakref.WeakKeyDictionary()
        )

    def run(self, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        forward = self.original.forward  # It may have been patched since.
        if forward is self.forward and modes.is_ordinary_call():
            values = (*args, *kwargs.values())
            variant, held = self.find(module, values, tuple(kwargs))
            if variant is not None and variant.fused_call is not None:
                results = variant.fused_call([v for v in values if isinstance(v, Tensor)] + held)
                if results is not None:
                    return variant.container(results) if variant.container else results[0]
        return forward(module, *args, **kwargs)

    def find(self, module: Module, values: tuple[Any, ...], keywords: tuple[str, ...]) -> _Match:
        own = self.by_module.setdefault(module, [])
        variant, held = _first_match(own, module, values, keywords)
        if variant or len(own) >= MAX_VARIANTS or describe_call(values, (), frozenset()) is None:
            return variant, held
        own.insert(0, self.variant_for(module, values, keywords))
        return _first_match(own[:1], module, values, keywords)

    def variant_for(
        self, module: Module, values: tuple[Any, ...], keywords: tuple[str, ...]
    ) -> Variant:
        # Another module's variant may have been traced without a size that this one knows.
        known = sizes_known_to(module)
        shared = [variant for variant in list(self.recent) if variant.known_sizes == known]
        variant, _ = _first_match(shared, module, values, keywords)
        if variant is None:
            variant = make_variant(module, self.forward, values, keywords, self.compile)
            self.recent.appendleft(variant)
        return variant


def _first_match(
    variants: list[Variant], module: Module, values: tuple[Any, ...], keywords: tuple[str, ...]
) -> _Match:
    known, call = None, None
    for variant in variants:
        if variant.known_sizes != known:
            known = variant.known_sizes
            call = describe_call(values, keywords, known)
        if (
            variant.call == call
            and (held := tensors_if_unchanged(variant.guards, module)) is not None
        ):
            return variant, held
    return None, []


def _wrapped(original: Any, run: Callable[..., Any]) -> Any:
    # TorchScript compiles the original's source, but looks its names up from here.
    _myops_forward, _myops_run, _myops_is_compiling = original, run, torch.compiler.is_compiling

    def forward(self: Module, /, *args: Any, **kwargs: Any) -> Any:
        if _myops_is_compiling():
            return _myops_forward(self, *args, **kwargs)
        return _myops_run(self, args, kwargs)

    names = dict(original.__globals__)
    for name, cell in zip(original.__code__.co_freevars, original.__closure__ or (), strict=True):
        names[name] = cell.cell_contents
    # Dynamo counts recompilations for each code object.
    code = forward.__code__.replace(co_name="forward")
    wrapper = types.FunctionType(code, names, closure=forward.__closure__)
    setattr(functools.update_wrapper(wrapper, original), ORIGINAL, original)
    return wrapper


@functools.lru_cache(_KEPT_CLASSES)
def runner_of(original: type[Module], compile: bool) -> _Runner:
    return _Runner(original, compile)


@functools.lru_cache(_KEPT_CLASSES)
def converted_class(original: Any, compile: bool) -> type[Module]:
    def __reduce_ex__(self: Module, protocol: int) -> Any:
        make, arguments, *state = original.__reduce_ex__(self, max(protocol, 2))
        if make is copyreg.__newobj__:  # type: ignore[attr-defined]
            return new_converted, (original, compile, *arguments[1:]), *state
        return make, tuple(original if a is type(self) else a for a in arguments), *state

    runner = runner_of(original, compile)
    members = {name: getattr(original, name) for name in ("__module__", "__qualname__", "__doc__")}
    members |= {"forward": _wrapped(runner.forward, runner.run), "__reduce_ex__": __reduce_ex__}
    return type(original)(original.__name__, (original,), {**members, ORIGINAL: (original,)})


def convert_class_of(module: Any, compile: bool) -> None:
    module.__class__ = converted_class(module.__class__, compile)


def original_class(module: Module) -> type[Module] | None:
    return vars(type(module)).get(ORIGINAL, (None,))[0]


def new_converted(original: Any, compile: bool, *arguments: Any) -> Module:
    """Pickles name this function, so it keeps its name and its place."""
    converted: Any = converted_class(original, compile)
    return converted.__new__(converted, *arguments)
