"""Reading ATen operators and autograd's nodes, for the tracer."""

import contextlib
import functools
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils import _python_dispatch

Function = TypeVar("Function", bound=Callable[..., Any])
keeping_version = torch.autograd._unsafe_preserve_version_counter
plain_attention = torch.ops.aten._scaled_dot_product_attention_math


class DispatchMode(_python_dispatch.TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first operator would import Dynamo, which takes seconds.


def never_compiled(function: Function) -> Function:
    """Nor is what it calls. torch.compiler.disable would import Dynamo, and slow each call."""
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def without_function_modes() -> contextlib.AbstractContextManager[None]:
    return torch._C.DisableTorchFunction()


def above_autograd() -> contextlib.AbstractContextManager[None]:
    """For a dispatch mode's own calls. Outside of one it changes nothing."""
    is_below = torch._C._dispatch_tls_is_dispatch_key_excluded(
        torch._C.DispatchKey.AutogradFunctionality
    )
    if is_below and not torch.is_inference_mode_enabled():
        return torch.overrides.enable_reentrant_dispatch()
    return contextlib.nullcontext()


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    with without_function_modes(), _python_dispatch._disable_current_modes():
        yield


@contextlib.contextmanager
def without_outer_modes() -> Iterator[None]:
    """The tracer's own modes still work inside it."""
    with contextlib.ExitStack() as stack:
        for _ in range(torch._C._len_torch_function_stack()):
            stack.enter_context(torch.overrides._pop_mode_temporarily())
        yield


@contextlib.contextmanager
def plain_cpu_autograd() -> Iterator[None]:
    """Sets aside whatever modes and transforms the caller is in."""
    with (
        _python_dispatch._disable_current_modes(),
        torch._functorch.pyfunctorch.temporarily_clear_interpreter_stack(),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.device("cpu"),
        # Only the innermost hooks run, and checkpointing's would count these tensors.
        contextlib.ExitStack() as stack,
    ):
        if torch._C._autograd._top_saved_tensors_default_hooks(True) is not None:
            stack.enter_context(torch.autograd.graph.saved_tensors_hooks(lambda x: x, lambda x: x))
        yield


def tensors_in(value: object) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


def leaves_in(value: object) -> list[Any]:
    items = value.values() if isinstance(value, dict) else value
    if not isinstance(value, (dict, list, tuple)):
        return [value]
    return [leaf for item in items for leaf in leaves_in(item)]  # type: ignore[attr-defined]


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Visits them in the order of `leaves_in`."""
    if isinstance(value, dict):
        return {key: map_leaves(function, item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        items = [map_leaves(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return function(value)


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """Visits them in the order of `tensors_in`."""
    return map_leaves(lambda x: function(x) if isinstance(x, Tensor) else x, value)


def broadcast_shapes(shapes: Iterable[torch.Size]) -> torch.Size:
    """torch.broadcast_shapes would import sympy."""
    return functools.reduce(torch._C._infer_size, shapes)


@functools.cache
def functional_form(op: Any) -> Any:
    """Of an in-place operator. None if there is none."""
    name = op.overloadpacket.__name__
    if not name.endswith("_") or name in ("resize_", "resize_as_", "set_", "as_strided_"):
        return None
    packet = getattr(getattr(torch.ops, op.namespace), name[:-1], None)
    return next(_overloads_like(op, packet), None)


def _overloads_like(op: Any, packet: Any, names: Container[str] | None = None) -> Iterator[Any]:
    """Those whose arguments, or the ones of these names, are as the operator's."""

    def kinds(overload: Any) -> list[tuple[str, str]]:
        arguments = overload._schema.arguments
        return [(a.name, str(a.type)) for a in arguments if names is None or a.name in names]

    overloads = (getattr(packet, each) for each in packet.overloads()) if packet else ()
    return (each for each in overloads if kinds(each) == kinds(op))


@functools.lru_cache(4096)
def _defaults_of(op: Any) -> dict[str, Any]:
    return {argument.name: argument.default_value for argument in op._schema.arguments}


def keywords_of(op: Any) -> list[str]:
    """The arguments that cannot be given by position."""
    return [argument.name for argument in op._schema.arguments if argument.kwarg_only]


def bind(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Every argument by name, in the schema's order, with the defaults filled in."""
    defaults = _defaults_of(op)
    return {**defaults, **dict(zip(defaults, args, strict=False)), **kwargs}


@functools.lru_cache(4096)
def _written_arguments(op: Any) -> list[str]:
    return [a.name for a in op._schema.arguments if a.alias_info and a.alias_info.is_write]


def all_written_by(op: Any, given: dict[str, Any]) -> list[Tensor]:
    names = _written_arguments(op)
    return tensors_in([given[name] for name in names]) if names else []


def written_by(op: Any, given: dict[str, Any]) -> Tensor | None:
    return next(iter(all_written_by(op, given)), None)


def decomposition_of(op: Any) -> Callable[..., Any] | None:
    """PyTorch's own, unless it is written in its primitives."""
    found = torch._decomp.decomposition_table.get(op)
    return found if getattr(found, "__module__", "") == "torch._decomp.decompositions" else None


def has_storage(tensor: Tensor) -> bool:
    if torch.nn.parameter.is_lazy(tensor):
        return False
    return torch._C._has_storage(tensor) and not tensor.is_nested and not tensor._is_zerotensor()


def pointwise_decomposition(
    op: Any, name: str, given: dict[str, Any]
) -> Callable[[dict[str, Any]], Any] | None:
    """PyTorch's own, of the operator's functional form. It takes the arguments by name."""
    for overload in _overloads_like(op, getattr(torch.ops.aten, name, None), given):
        decomposition = torch._decomp.decomposition_table.get(overload)
        if decomposition is None or overload._schema.is_mutable:
            continue
        if torch.Tag.pointwise in overload.tags or name.endswith("_backward"):
            keywords = keywords_of(overload)
            return lambda values: decomposition(
                *(value for key, value in values.items() if key not in keywords),
                **{key: values[key] for key in keywords},
            )
    return None


def function_of(context: Any) -> Any:
    """The torch.autograd.Function whose node this is."""
    return context._forward_cls


def result_count(context: Any) -> int:
    return len(context._input_metadata)
