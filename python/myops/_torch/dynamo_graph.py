"""Reading and mending the graphs that Dynamo gives a backend."""

import functools
import operator
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx

_GRAD_MODES = {"no_grad", "enable_grad", "set_grad_enabled", "inference_mode"}


def value_of(node: fx.Node) -> Any:
    """A fake tensor, a number or a container of them, as it is at the end of the graph."""
    return node.meta.get("example_value")


def name_of(node: fx.Node) -> str:
    """Of the method or function that it calls. Another library's operator may have any name."""
    if node.op == "call_method":
        return str(node.target)
    home = getattr(node.target, "__module__", None) or ""
    is_foreign = home.startswith("torch._ops.") and home != "torch._ops.aten"
    return "" if is_foreign else getattr(node.target, "__name__", "")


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


def prepare_functions(module: fx.GraphModule) -> None:
    """Makes the call of each autograd.Function one that can be fused and differentiated twice."""
    for owner in list(module.modules()):
        for node in list(owner.graph.nodes) if isinstance(owner, fx.GraphModule) else ():
            if name_of(node) == "autograd_function_apply":
                parts = [getattr(owner, part.target) for part in node.args[:2]]
                _restore(parts[1])
                if owner is module:
                    _make_one_node(node, functools.partial(node.target, *parts, **node.kwargs))


def _make_one_node(call: fx.Node, apply: Callable[..., Any]) -> None:
    """If it has one result: a node that takes the Function's arguments, and gives that tensor."""
    result = next(iter(call.users), call)
    if (
        list(call.users) != [result]
        or result.target is not operator.getitem
        or isinstance(value_of(call), Tensor)
    ):
        return
    index = result.args[1]

    def apply_function(*arguments: Any) -> Any:
        return apply(*arguments)[index]

    if call.next is not result:
        call.append(result)
    result.target, result.args = apply_function, call.args[2:]
    call.graph.erase_node(call)


def _restore(backward: fx.GraphModule) -> None:
    """Dynamo traces a backward with gradients off, and leaves them off."""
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
