"""Reading ATen operators and autograd's nodes, for the tracer."""

import contextlib
import functools
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils import _python_dispatch


class DispatchMode(_python_dispatch.TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first operator would import Dynamo, which takes seconds.


def without_function_modes() -> contextlib.AbstractContextManager[None]:
    return torch._C.DisableTorchFunction()


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    with without_function_modes(), _python_dispatch._disable_current_modes():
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


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """Visits them in the order of `tensors_in`."""
    return torch.fx.node.map_aggregate(value, lambda x: function(x) if isinstance(x, Tensor) else x)


def make_wrapper(cls: type, shape: torch.Size, dtype: torch.dtype, device: torch.device) -> Any:
    """A tensor of a subclass that has no memory, and leaves every operator to its dispatch."""
    return Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)


def broadcast_shapes(shapes: Iterable[torch.Size]) -> torch.Size:
    """torch.broadcast_shapes would import sympy."""
    return functools.reduce(torch._C._infer_size, shapes)


def version_of(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


@functools.cache
def functional_form(op: Any) -> Any:
    """Of an in-place operator that keeps its tensor's shape. None if there is none."""
    name = op.overloadpacket.__name__
    if not name.endswith("_") or torch.Tag.inplace_view in op.tags:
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


def bind(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Every argument by name, in the schema's order, with the defaults filled in."""
    return {
        argument.name: args[i]
        if i < len(args)
        else kwargs.get(argument.name, argument.default_value)
        for i, argument in enumerate(op._schema.arguments)
    }


def written_by(op: Any, given: dict[str, Any]) -> Tensor | None:
    for argument in op._schema.arguments:
        if argument.alias_info is not None and argument.alias_info.is_write:
            return next(iter(tensors_in(given[argument.name])), None)
    return None


def pointwise_decomposition(
    op: Any, name: str, given: dict[str, Any]
) -> Callable[[dict[str, Any]], Any] | None:
    """PyTorch's own, of the operator's functional form. It takes the arguments by name."""
    for overload in _overloads_like(op, getattr(torch.ops.aten, name, None), given):
        decomposition = torch._decomp.decomposition_table.get(overload)
        if decomposition is None or overload._schema.is_mutable:
            continue
        if torch.Tag.pointwise in overload.tags or name.endswith("_backward"):
            keywords = {a.name for a in overload._schema.arguments if a.kwarg_only}
            return lambda values: decomposition(
                *(value for key, value in values.items() if key not in keywords),
                **{key: values[key] for key in keywords},
            )
    return None


def function_of(context: Any) -> Any:
    """The torch.autograd.Function whose node this is."""
    return context._forward_cls


def shape_in_training_batch_norm(node: Any) -> torch.Size | None:
    """Its input's, if it is the node of a batch norm in training."""
    is_training = "BatchNorm" in node.name() and getattr(node, "_saved_training", False)
    return node._saved_input.shape if is_training else None


def result_count(context: Any) -> int:
    return len(context._input_metadata)
