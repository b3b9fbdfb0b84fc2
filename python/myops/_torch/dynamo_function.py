"""Runs an autograd.Function that Dynamo has captured as two graphs."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

_OPTIONS = {"dirty_idx", "non_differentiable_idx", "saved_for_backward_idx"}


def as_function(node: fx.Node, forward: fx.GraphModule, backward: fx.GraphModule) -> Any:
    """Dynamo's operator keeps tensors where no hook, checkpoint or check for writes sees them."""
    options: dict[str, Any] = dict(node.kwargs)
    operator: Any = node.target
    if "saved_for_backward_idx" not in options or not _OPTIONS.issuperset(options):
        return lambda *arguments: operator(forward, backward, *arguments, **options)

    def apply(*arguments: Any) -> Any:
        return _Captured.apply(*arguments, _Call(forward, backward, options))

    return apply


class _Call:
    def __init__(
        self, forward: Callable[..., Any], backward: Callable[..., Any], options: dict[str, Any]
    ) -> None:
        self.forward, self.backward, self.options = forward, backward, options
        self.values: Sequence[Any] = ()  # What the backward takes after the gradients.


class _Captured(torch.autograd.Function):
    @staticmethod
    def forward(*arguments: Any) -> Any:
        call = arguments[-1]
        results, call.values = call.forward(*arguments[:-1])
        return results

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        call = inputs[-1]
        results = output if isinstance(output, (tuple, list)) else [output]
        ctx.mark_dirty(*(results[i] for i in call.options.get("dirty_idx", ())))
        ctx.mark_non_differentiable(*(results[i] for i in call.options["non_differentiable_idx"]))
        named = call.options["saved_for_backward_idx"]
        ctx.places = [i for i, x in enumerate(call.values) if i in named and isinstance(x, Tensor)]
        ctx.save_for_backward(*(call.values[i] for i in ctx.places))
        ctx.others = [None if i in ctx.places else x for i, x in enumerate(call.values)]
        ctx.run = call.backward

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        saved = dict(zip(ctx.places, ctx.saved_tensors, strict=True))
        found = ctx.run(*gradients, *(saved.get(i, x) for i, x in enumerate(ctx.others)))
        return *(found if isinstance(found, (tuple, list)) else [found]), None
