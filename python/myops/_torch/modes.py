"""Whether a call is an ordinary one, which nothing is watching or transforming."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn.modules import module as modules
from torch.utils import _device, _python_dispatch, _pytree

from myops._torch import aten

HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
PLAIN_TYPES = (Tensor, torch.nn.Parameter)
has_function_modes = torch._C._is_torch_function_mode_enabled
is_transformed = torch._C._are_functorch_transforms_active
is_autocast_on = torch._C._is_any_autocast_enabled
without_autocast = torch._C._DisableAutocast
innermost_dispatch_mode = _python_dispatch._get_current_dispatch_mode
without_innermost_dispatch_mode = _python_dispatch._pop_mode_temporarily
leaves_of = _pytree.tree_leaves
_function_modes = torch.overrides._get_current_function_mode_stack


def is_ordinary_call() -> bool:
    return not (
        torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or (has_function_modes() and not all(map(_is_default_device, _function_modes())))
        or torch._C._is_tracing()
        or torch.fx._symbolic_trace.is_fx_symbolic_tracing()
        or forward_ad._current_level >= 0
    )


def _is_default_device(mode: object) -> bool:
    return type(mode) is _device.DeviceContext


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """Sets aside the modes and transforms that make a call other than ordinary."""
    with contextlib.ExitStack() as stack:
        while not all(map(_is_default_device, _function_modes())):
            stack.enter_context(torch.overrides._pop_mode_temporarily())
        stack.enter_context(_python_dispatch._disable_current_modes())
        stack.enter_context(torch._functorch.pyfunctorch.temporarily_clear_interpreter_stack())
        yield


def unwrapped(tensor: Tensor, axes: Iterable[int] = ()) -> tuple[Tensor, list[int]]:
    """The tensor that a mode sees for one of torch.func's, and where those axes lie in it."""
    functorch, places = torch._C._functorch, list(axes)
    while functorch.is_functorch_wrapped_tensor(tensor):
        if functorch.is_batchedtensor(tensor):
            places = [place + (place >= functorch.maybe_get_bdim(tensor)) for place in places]
        tensor = functorch.get_unwrapped(tensor)
    return tensor, places


def is_plain(tensor: Any) -> bool:
    return (
        type(tensor) in PLAIN_TYPES
        and (tensor.is_cpu or tensor.is_cuda)
        and tensor.layout == torch.strided
        and not tensor.is_nested
    )


def is_exporting() -> bool:
    """In this thread. Export traces above autograd, and does not know the tensors below it."""
    return bool(
        torch._ops._len_torch_dispatch_stack_pre_dispatch()
    ) and torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PreDispatch)


def traced_below_autograd(function: Callable[[Tensor], Any], x: Tensor) -> torch.fx.GraphModule:
    """A graph that export can follow in its place."""
    from torch.fx.experimental import proxy_tensor

    with proxy_tensor.disable_proxy_modes_tracing(), aten.without_outer_modes():
        graph: torch.fx.GraphModule = proxy_tensor.make_fx(function)(x)
    graph.graph.eliminate_dead_code()
    graph.recompile()
    return graph


def may_capture() -> bool:
    """Whether Dynamo would take a new graph now, and not raise."""
    return not (
        torch._dynamo.config.disable
        or torch._dynamo.eval_frame._stance.stance == "fail_on_recompile"
        or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
    )


def is_in_autograd_function() -> bool:
    """Its forward method runs with forward mode off, which no_grad leaves on."""
    return not torch._C._is_fwd_grad_enabled()


def has_global_hooks() -> bool:
    return bool(modules._has_any_global_hook())


def must_be_called(module: torch.nn.Module) -> bool:
    """Whether computing its class's formula in its place could give something else."""
    is_container = isinstance(module, (torch.nn.ParameterList, torch.nn.ParameterDict))
    return (
        (type(module).__call__ is not torch.nn.Module.__call__ and not is_container)
        or any(len(getattr(module, hooks)) > 0 for hooks in HOOKS)
        or has_global_hooks()
        or "forward" in vars(module)
    )
