"""Gives the result of a torch.autograd.Function the gradient that its backward computes."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction, once_differentiable

from myops._torch import aten
from myops._tracing.errors import refusal
from myops._tracing.graph import Node
from myops._tracing.operators import OperatorTracer
from myops._tracing.samples import Variable

_ONCE = once_differentiable(print).__code__


def _differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Higher orders differentiate a backward, even one that says it is once_differentiable."""
    wrapper = inspect.unwrap(backward, stop=lambda f: getattr(f, "__code__", None) is _ONCE)
    return inspect.unwrap(wrapper) if getattr(wrapper, "__code__", None) is _ONCE else backward


class BackwardTracer:
    def __init__(self, operators: OperatorTracer, run: Callable[[Callable[[], Any]], Any]) -> None:
        """`run` calls a function under the tracer."""
        self.operators, self.samples, self.run = operators, operators.samples, run
        self._done: dict[object, int] = {}

    def catch_up(self) -> None:
        """Finds the Functions that have returned since the last call."""
        waiting, self.operators.unseen_by_autograd = self.operators.unseen_by_autograd, []
        for tensor in waiting:
            context = tensor.grad_fn
            if not isinstance(context, BackwardCFunction):
                if not torch.is_grad_enabled():  # Its Function may still be running.
                    self.operators.unseen_by_autograd.append(tensor)
            elif context not in self._done:
                self._done[context] = tensor.output_nr
                self._follow(context, tensor)
            elif self._done[context] != tensor.output_nr:
                raise refusal(
                    f"{aten.function_of(context).__name__} has several results with gradients",
                    "Write a Function for each",
                )

    def _node_at(self, edge: tuple[Any, int]) -> Node:
        if edge in self.operators.edges:
            return self.operators.edges[edge]
        for tensor in reversed(self.samples.tensors.values()):
            if (tensor.grad_fn, tensor.output_nr) == edge or getattr(
                edge[0], "variable", 0
            ) is tensor:
                return self.samples.variable_of(tensor).current()
        raise refusal(
            "a torch.autograd.Function is given a captured tensor that learns",
            "Give the function a parameter, and pass it as an argument",
        )

    def _follow(self, context: Any, result: Tensor) -> None:
        samples, graph, function = self.samples, self.samples.graph, aten.function_of(context)
        if not self.operators.watch_parameters and (None, 0) in context.next_functions:
            raise self.operators.cannot_watch_parameters()
        edges = iter([edge for edge in context.next_functions if edge[0] is not None])
        targets = [self._node_at(next(edges)) if n else None for n in context.needs_input_grad]
        memory, positions = samples.variable_of(result).memory, samples.positions_of(result)
        value = memory.node
        if any(node is not None and node.is_in_rule for node in (value, *targets)):
            raise refusal(
                f"a backward applies {function.__name__} to its gradient or its result",
                "Write that step with PyTorch's own operators",
            )

        with aten.untraced():
            incoming = torch.ones(result.shape, dtype=result.dtype, requires_grad=True).clone()
            samples.add(
                incoming, graph.step("incoming"), positions, memory.extent
            ).memory.mask = memory.mask
            saved = context.saved_tensors
        for tensor in (*saved, result):  # It may have kept its result in some other way.
            if tensor is not None and tensor.grad_fn is context:
                samples.bind(tensor, Variable(memory, graph.step("own_result"), memory.version))
        given: list[Tensor | None] = [None] * aten.result_count(context)
        given[result.output_nr] = incoming
        has_backward = function.backward is not torch.autograd.Function.backward
        backward = function.backward if has_backward else function.vjp
        outer, self.operators.in_backward = self.operators.in_backward, True
        with torch.enable_grad():
            gradients = self.run(
                lambda: _differentiable(backward)(_Context(context, saved), *given)
            )
            gradients = gradients if isinstance(gradients, tuple) else (gradients,)
            routes = []
            for target, gradient in zip(targets, gradients, strict=False):
                if target is not None and gradient is not None:
                    with aten.untraced():
                        self._check(function.__name__, gradient, positions)
                        routes.append((target, self.operators.operand(gradient)))
        self.operators.in_backward = outer
        node = value.with_gradients(routes)
        samples.bind(result, Variable(memory, node, memory.version, graph.place))
        self.operators.edges[context, result.output_nr] = node

    def _check(self, name: str, gradient: object, positions: Tensor | None) -> None:
        if not isinstance(gradient, Tensor):
            raise refusal(f"the backward of {name} returns {gradient!r}", "Return a tensor or None")
        own = self.samples.positions_of(gradient)
        if own is not None and (
            positions is None or not torch.equal(own.flatten(), positions.flatten())
        ):
            raise refusal(
                f"the backward of {name} moves elements, and a formula sees one at a time",
                "Rearrange the tensor outside",
            )


class _Context:
    """The Function's context, with the saved tensors that the tracer knows."""

    def __init__(self, context: Any, saved: tuple[Tensor, ...]) -> None:
        self.__context = context
        self.saved_tensors = self.saved_variables = saved

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__context, name)
