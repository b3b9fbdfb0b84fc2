"""Reading and mending the graphs that Dynamo gives a backend."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx

_GRAD_MODES = {"no_grad", "enable_grad", "set_grad_enabled", "inference_mode"}


def value_of(node: fx.Node) -> Any:
    """A fake tensor, a number or a container of them, as it is at the end of the graph."""
    return node.meta.get("example_value")


def is_plain_tensor(value: object) -> bool:
    return (
        type(value) is torch._subclasses.FakeTensor
        and value.device.type in ("cpu", "cuda")
        and value.layout == torch.strided
        and not value.is_nested
        and not torch._C._functorch.is_functorch_wrapped_tensor(value)
        and None not in map(first_seen, (*value.shape, *value.stride()))
    )


def first_seen(size: Any) -> Any:
    """The value that a symbolic size had when it was traced, if it had one. It adds no guard."""
    return size.node.hint if isinstance(size, torch.SymInt) else size


def shares_memory(a: Tensor, b: Tensor) -> bool:
    return a.untyped_storage()._cdata == b.untyped_storage()._cdata


def written_memory(graph: fx.Graph) -> Callable[[Tensor], bool]:
    """Tells whether the graph writes to a tensor's memory. `.data` has a version of its own."""
    tensors = filter(is_plain_tensor, map(value_of, graph.nodes))
    written = [tensor for tensor in tensors if not tensor.is_inference() and tensor._version > 0]
    return lambda tensor: any(shares_memory(tensor, other) for other in written)


def restore_double_backward(module: fx.GraphModule) -> None:
    """Dynamo traces an autograd.Function's backward with gradients off, and leaves them off."""
    for owner in list(module.modules()):
        for node in owner.graph.nodes if isinstance(owner, fx.GraphModule) else ():
            if getattr(node.target, "__name__", "") == "autograd_function_apply":
                _restore(getattr(owner, node.args[1].target))


def _restore(backward: fx.GraphModule) -> None:
    graph = backward.graph
    switches = [node for node in graph.nodes if node.target is torch._C._set_grad_enabled]
    if len(switches) > 2 or _sets_grad_mode(graph):
        with graph.inserting_before(next(n for n in graph.nodes if n.op != "placeholder")):
            graph.call_function(refuse_double_backward)
    else:
        for node in switches:
            graph.erase_node(node)
    backward.recompile()


def _sets_grad_mode(graph: fx.Graph) -> bool:
    """The graph has lost any no_grad of the backward's own, so this reads its code."""
    called = {"backward", "vjp"}
    for node in graph.nodes:
        below = (node.meta.get("stack_trace") or "").partition(", in backward\n")[2]
        called.update(re.findall(r", in (\w+)\n", below))
    traced = torch._guards.TracingContext.get_traced_code() or ()
    return any(code.co_name in called and _GRAD_MODES & set(code.co_names) for code in traced)


def refuse_double_backward() -> None:
    if torch.is_grad_enabled():
        raise RuntimeError(
            "myops: torch.compile cannot differentiate a torch.autograd.Function's backward that "
            "turns gradients off or on. Use detach() there, or torch.compiler.disable its caller"
        )
