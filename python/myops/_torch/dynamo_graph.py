"""Reading and mending the graphs that Dynamo gives a backend."""

import operator
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils.checkpoint import checkpoint

from myops._torch.dynamo_function import as_function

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


def shape_of(node: fx.Node) -> tuple[int, ...]:
    """Symbols can differ where sizes cannot, as those of a tensor's two halves do."""
    return tuple(map(first_seen, value_of(node).shape))


def is_tensor(node: fx.Node) -> bool:
    return isinstance(value_of(node), Tensor)


def aliased_by(node: fx.Node) -> fx.Node | None:
    """The operand whose memory its result has."""
    sources = filter(is_tensor, node.all_input_nodes)
    return next((n for n in sources if shares_memory(value_of(n), value_of(node))), None)


def shares_memory(a: Tensor, b: Tensor) -> bool:
    return a.untyped_storage()._cdata == b.untyped_storage()._cdata


def prepare(module: fx.GraphModule, compile_body: Callable[[fx.GraphModule], Any]) -> None:
    """Gives checkpoints and autograd.Functions their eager meaning, in its subgraphs too."""
    bodies: dict[str, Any] = {}
    for node in list(module.graph.nodes):
        if name_of(node) == "tag_activation_checkpoint":
            body = getattr(module, name := node.args[0].target)
            bodies[name] = bodies.get(name) or compile_body(body)
            _make_checkpoint(node, bodies[name], body.meta.get("_checkpoint_context_fn"))
        elif name_of(node) == "autograd_function_apply":
            parts = [getattr(module, part.target) for part in node.args[:2]]
            _restore(parts[1])
            _make_one_node(node, as_function(node, *parts))
    for name, child in module.named_children():
        if isinstance(child, fx.GraphModule) and name not in bodies:
            prepare(child, _unfused)
            child.recompile()


def _unfused(module: fx.GraphModule) -> fx.GraphModule:
    prepare(module, _unfused)
    module.recompile()
    return module


def _make_checkpoint(node: fx.Node, body: Callable[..., Any], context_fn: Any) -> None:
    """Dynamo's operator leaves the random state to AOTAutograd.

    It has made arguments of the body's parameters, which the reentrant kind would treat otherwise.
    """
    options: dict[str, Any] = {**node.kwargs, "use_reentrant": False}
    options |= {"context_fn": context_fn} if context_fn else {}

    # Eager does not save a module's own tensors here, and batch norm writes to some.
    own = [
        i
        for i, x in enumerate(node.args[1:])
        if isinstance(x, fx.Node)
        and x.op == "placeholder"
        and is_tensor(x)
        and re.search("_(buffers|parameters)_", x.name)
    ]

    def checkpointed(*arguments: Any) -> Any:
        held = {i: arguments[i] for i in own}
        # An empty tensor tells whose random state to keep.
        given = [
            torch.empty(0, device=x.device) if i in held else x for i, x in enumerate(arguments)
        ]
        return checkpoint(
            lambda *xs: body(*(held.get(i, x) for i, x in enumerate(xs))), *given, **options
        )

    node.target, node.args, node.kwargs = checkpointed, node.args[1:], {}


def _make_one_node(call: fx.Node, apply: Callable[..., Any]) -> None:
    """A node that takes the Function's arguments. If there is one result, it gives that tensor."""
    result = next(iter(call.users), call)
    is_bare = isinstance(value_of(call), Tensor)  # torch 2.10 puts a single result in no tuple.
    is_picked = list(call.users) == [result] and result.target is operator.getitem and not is_bare
    index = result.args[1] if is_picked else None

    # The backend knows these two by their names. Only the first can be a step of a formula.
    def apply_function(*arguments: Any) -> Any:
        return apply(*arguments)[index] if is_picked else apply(*arguments)

    def apply_function_of_several(*arguments: Any) -> Any:
        return apply(*arguments)

    if not is_picked:
        call.target = apply_function if is_bare else apply_function_of_several
        call.args, call.kwargs = call.args[2:], {}
        return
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


def ends_in_a_break(module: Any) -> bool:
    return bool(getattr(getattr(module, "compile_subgraph_reason", None), "graph_break", False))


def inductors_options() -> set[str]:
    from torch._inductor import list_options

    return set(list_options())
