"""What the tests of convert and of the backend share."""

import torch
from torch import nn

import myops


def under_the_backend(model, **options):
    torch.compiler.reset()  # Dynamo compiles one function only a few times.
    return torch.compile(model, backend="myops", options=options or None)


WAYS = {"convert": myops.convert, "backend": under_the_backend}


def learned(*shape):
    return nn.Parameter(torch.rand(shape) + 0.5)


def module_of(forward, **state):
    """A module of a class of its own."""
    module = type("Custom", (nn.Module,), {"forward": forward})()
    for name, value in state.items():
        setattr(module, name, value)
    return module


class Siren(nn.Module):
    def __init__(self):
        super().__init__()
        self.omega = 3.0

    def forward(self, x, shift: float = 0.0):
        return torch.sin(self.omega * x + shift) * (2.0 if self.training else 1.0)


def swish(x):
    return x * x.sigmoid()


def fused_nodes(result):
    """How many of the nodes in a result's autograd graph are fused formulas."""
    seen, unvisited = set(), [result.grad_fn]
    while unvisited:
        node = unvisited.pop()
        if node is not None and node not in seen:
            seen.add(node)
            unvisited += [edge for edge, _ in node.next_functions]
    return sum(node.name().startswith(("Fused", "LayerNorm")) for node in seen)


def outcome(function, inputs, parameters=(), order=2):
    """The results and their strides, the inputs afterwards, and the gradients at each order."""
    leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    given = [leaf.clone() for leaf in leaves]
    results = function(*given)
    results = list(results) if isinstance(results, (tuple, list)) else [results]
    found = [results, given, [(r.squeeze().stride(), r.requires_grad) for r in results]]
    leaves = [leaf for leaf in (*leaves, *parameters) if leaf.requires_grad]
    for step in range(order):
        results = [r for r in results if r is not None and r.requires_grad]
        if not results:
            break
        loss = sum((r * torch.arange(r.numel()).view(r.shape).cos().to(r)).sum() for r in results)
        results = torch.autograd.grad(
            loss, leaves, create_graph=True, materialize_grads=step > 0, allow_unused=True
        )
        found.append(results)
    zeros = [torch.zeros_like(leaf) for leaf in leaves]
    return found + [zeros] * (3 + order - len(found))


def assert_same_outcome(ours, eager, inputs, order=2, tolerance=1e-9):
    def of(function):
        parameters = function.parameters() if isinstance(function, torch.nn.Module) else ()
        torch.manual_seed(1)
        return outcome(function, inputs, parameters, order)

    torch.testing.assert_close(of(ours), of(eager), rtol=tolerance, atol=tolerance, equal_nan=True)


def assert_same_model(ours, eager, run):
    found = []
    for model in (ours, eager):
        result = run(model.eval())
        loss = (result * torch.arange(result.numel()).view(result.shape).cos()).mean()
        learned = [p for p in model.parameters() if p.requires_grad]
        found.append([result, *torch.autograd.grad(loss, learned, materialize_grads=True)])
    for actual, expected in zip(*found, strict=True):
        scale = expected.abs().max().item()
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3 * scale + 1e-7)
