"""Reading ATen operators and autograd's nodes, for the tracer."""

import contextlib
from collections.abc import Callable, Iterator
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
            stack.enter_context(torch.autograd.graph.saved_tensors_hooks(_same, _same))
        yield


def _same(tensor: Tensor) -> Tensor:
    return tensor


def tensors_in(value: object) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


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
    packet = getattr(torch.ops.aten, name, None)

    def kinds(overload: Any) -> list[tuple[str, str]]:
        return [(a.name, str(a.type)) for a in overload._schema.arguments if a.name in given]

    for overload_name in packet.overloads() if packet else ():
        overload = getattr(packet, overload_name)
        decomposition = torch._decomp.decomposition_table.get(overload)
        if decomposition is None or overload._schema.is_mutable or kinds(overload) != kinds(op):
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


def result_count(context: Any) -> int:
    return len(context._input_metadata)
