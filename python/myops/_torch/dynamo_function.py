"""Runs an autograd.Function that Dynamo has captured as two graphs."""

from collections.abc import Callable, Sequence
from operator import getitem
from typing import Any, cast

import torch
from torch import Tensor, fx

_OPTIONS = {"dirty_idx", "non_differentiable_idx", "saved_for_backward_idx"}


def as_function(node: fx.Node, forward: fx.GraphModule, backward: fx.GraphModule) -> Any:
    """Dynamo's operator keeps tensors where no hook, checkpoint or check for writes sees them."""
    options: dict[str, Any] = dict(node.kwargs)
    operator: Any = node.target
    if "saved_for_backward_idx" not in options or not _OPTIONS.issuperset(options):
        return lambda *arguments: operator(forward, backward, *arguments, **options)

    spare = _count_spare_results(node, backward)

    def apply(*arguments: Any) -> Any:
        return _Captured.apply(*arguments, _Call(forward, backward, options, spare))

    return apply


def _count_spare_results(node: fx.Node, backward: fx.GraphModule) -> int:
    """Of the last ones, which nothing reads. torch 2.11 adds the forward's temporaries there."""
    results = node.meta.get("example_value")
    if not isinstance(results, tuple) or any(n.target is not getitem for n in node.users):
        return 0
    gradients = list(backward.graph.find_nodes(op="placeholder"))[: len(results)]
    used: list[Any] = [user.args[1] for user in node.users]
    used += [i for i, gradient in enumerate(gradients) if gradient.users]
    for option in ("dirty_idx", "non_differentiable_idx"):
        used += cast(list[int], node.kwargs.get(option, []))
    return len(results) - 1 - int(max(used, default=0))


class _Call:
    def __init__(
        self,
        forward: Callable[..., Any],
        backward: Callable[..., Any],
        options: dict[str, Any],
        spare: int,
    ) -> None:
        self.forward, self.backward, self.options, self.spare = forward, backward, options, spare
        self.values: Sequence[Any] = ()  # What the backward takes after the gradients.


class _Captured(torch.autograd.Function):
    @staticmethod
    def forward(*arguments: Any) -> Any:
        call = arguments[-1]
        results, call.values = call.forward(*arguments[:-1])
        return results[: -call.spare] if call.spare else results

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
        ctx.run, ctx.spare = call.backward, call.spare

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        saved = dict(zip(ctx.places, ctx.saved_tensors, strict=True))
        values = (saved.get(i, x) for i, x in enumerate(ctx.others))
        found = ctx.run(*gradients, *[None] * ctx.spare, *values)
        return *(found if isinstance(found, (tuple, list)) else [found]), None
