"""Whether a call is an ordinary one, which nothing is watching or transforming."""

import torch
from torch.autograd import forward_ad
from torch.nn.modules import module as modules

HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def is_ordinary_call() -> bool:
    """A checkpoint's is not: its replay may come under a mode, and must save the same tensors."""
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
    return not (
        (hooks is not None and getattr(hooks[0], "__module__", "") == "torch.utils.checkpoint")
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._is_tracing()
        or torch.fx._symbolic_trace.is_fx_symbolic_tracing()
        or forward_ad._current_level >= 0
    )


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


def must_be_called(module: torch.nn.Module) -> bool:
    """Whether computing its class's formula in its place could give something else."""
    return (
        type(module).__call__ is not torch.nn.Module.__call__
        or any(len(getattr(module, hooks)) > 0 for hooks in HOOKS)
        or bool(modules._has_any_global_hook())
        or "forward" in vars(module)
    )
