"""A module's forward as a fused call, with the guards that say which calls it is right for."""

import itertools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from myops._fusion.effects import forbidding_side_effects
from myops._fusion.example import Example, axis_order, example_of
from myops._fusion.fused_call import FusedCall, Recipe
from myops._fusion.recording import Piece, record
from myops._fusion.trial import formula_type, try_out
from myops._fusion.watching import CONSTANTS, PLAIN_TENSORS, Guard, Watcher
from myops._tracing.errors import FormulaError
from myops._tracing.sizes import SizeWatcher


@dataclass
class Variant:
    """Sizes that the module knows are traced as they are. Any other stands for all others."""

    known_sizes: frozenset[int]
    call: object
    guards: list[Guard] = field(default_factory=list)
    fused_call: FusedCall | None = None  # Without one, the original forward runs.
    container: type | None = None  # Of its results, if it does not return just a tensor.
    obstacle: str = ""


def _autocast_of(values: Sequence[Any]) -> torch.dtype | None:
    if torch.is_autocast_enabled("cpu") and not any(getattr(v, "is_cuda", False) for v in values):
        return torch.get_autocast_dtype("cpu")
    return None


def describe_call(values: Sequence[Any], keywords: Sequence[str], known: frozenset[int]) -> object:
    """All that a trace depends on, apart from the module. None if a formula cannot take them."""
    facts: list[object] = [torch.is_grad_enabled(), _autocast_of(values), *keywords]
    others: dict[int, int] = {}
    for value in values:
        if type(value) in PLAIN_TENSORS:
            # A trace runs on the CPU, and CUDA's autocast has other rules.
            has_kernels = value.is_cpu or (value.is_cuda and not torch.is_autocast_enabled("cuda"))
            if not has_kernels or value.layout != torch.strided or value.is_nested:
                return None
            sizes = [n if n in known else others.setdefault(n, ~len(others)) for n in value.shape]
            strides = () if value.is_contiguous() else value.stride()
            layout = strides and (axis_order(strides), [step == 0 for step in strides])
            facts.append((sizes, layout, value.dtype, value.requires_grad))
        elif isinstance(value, CONSTANTS):
            facts.append((type(value), value))
        else:
            return None
    return facts


def _attributes_of(module: Module) -> list[Any]:
    return [value for each in module.modules() for value in vars(each).values()]


def tensors_of(module: Module) -> list[Tensor]:
    plain = [value for value in _attributes_of(module) if isinstance(value, Tensor)]
    return [*module.parameters(), *module.buffers(), *plain]


def sizes_known_to(module: Module) -> frozenset[int]:
    sizes = [size for tensor in tensors_of(module) for size in (*tensor.shape, tensor.numel())]
    return frozenset(
        [0, 1, *sizes, *(value for value in _attributes_of(module) if type(value) is int)]
    )


def make_variant(
    module: Module,
    forward: Callable[..., Any],
    values: Sequence[Any],
    keywords: Sequence[str],
    compile: bool,
) -> Variant:
    """`values` are a call's arguments, the last of which go by `keywords`."""
    known = sizes_known_to(module)
    variant = Variant(known, describe_call(values, keywords, known))
    has_gradients = torch.is_grad_enabled()
    tensors = [value for value in values if isinstance(value, Tensor)]
    autocast = _autocast_of(tensors)

    def piece_with(sizes: dict[int, int]) -> Piece:
        shapes = [[sizes.get(size, size) for size in tensor.shape] for tensor in tensors]
        full = max(shapes, key=lambda shape: (torch.Size(shape).numel(), len(shape)))
        examples = [
            example_of(shape, x.stride(), full, dtype=x.dtype, requires_grad=x.requires_grad)
            for shape, x in zip(shapes, tensors, strict=True)
        ]

        def piece(admit: Callable[[Example], Any]) -> list[Tensor]:
            samples = map(admit, examples)
            given = [next(samples) if isinstance(value, Tensor) else value for value in values]
            count, watcher = len(values) - len(keywords), Watcher(admit)
            variant.guards = watcher.guards
            with (
                torch.set_grad_enabled(has_gradients),
                torch.autocast("cpu", autocast, enabled=bool(autocast), cache_enabled=False),
                SizeWatcher(known),
            ):
                named = dict(zip(keywords, given[count:], strict=True))
                returned = forward(watcher.watch(module), *given[:count], **named)
            watcher.check_containers()
            variant.container = type(returned) if type(returned) in (tuple, list) else None
            return list(returned) if variant.container else [returned]

        return piece

    def trace() -> Recipe:
        dtypes = [tensor.dtype for tensor in tensors]
        if torch.float64 not in dtypes and any(
            p.dtype == torch.float64 for p in module.parameters()
        ):
            dtypes.append(torch.float64)
        dtype = formula_type(dtypes)
        unknown = dict.fromkeys(n for tensor in tensors for n in tensor.shape if n not in known)
        small = list(itertools.islice((n for n in itertools.count() if n not in known), 64))
        pieces = [piece_with(dict(zip(unknown, small[i:], strict=False))) for i in (0, 1)]
        with forbidding_side_effects():
            recipe = record(pieces[0], dtype, has_gradients)
        if repr(recipe) != repr(record(pieces[1], dtype, has_gradients)):
            raise FormulaError("it is random, or depends on its input's size")
        recipe, kept = try_out(pieces[0], recipe, has_gradients)
        if kept.extra_bytes > 0 and recipe.written is None:
            raise FormulaError("its formula would keep more for backward")
        return recipe

    try:
        recipe = _in_a_fresh_thread(trace)
    except FormulaError as error:
        variant.obstacle = error.reason or str(error)
    except Exception as error:  # The original forward will raise it, if it is real.
        variant.obstacle = f"it fails on sample tensors: {error}".splitlines()[0]
    else:
        variant.fused_call = FusedCall(recipe, compile)
    return variant


def _in_a_fresh_thread(work: Callable[[], Recipe]) -> Recipe:
    """It has none of the caller's modes, hooks or profilers. An executor would refuse the work
    once the main thread has returned."""
    outcome: Future[Recipe] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run).start()
    return outcome.result()
