"""Compares an operator with eager autograd, order by order."""

import itertools

import torch

import myops

_NAMES = (f"formula{count}" for count in itertools.count())


def defined(function, compile=False, **options):
    """The function as an operator with a name of its own."""
    return myops.define("anonymous", name=next(_NAMES), compile=compile, **options)(function)


def decomposition_of(op):
    packet = getattr(torch.ops.anonymous, op.__name__)
    return myops.decompositions()[getattr(packet, "Tensor", packet.default)]


def derivatives(function, arguments, path):
    """The value, and then its gradient in each argument of `path` in turn, with random weights."""
    generator = torch.Generator().manual_seed(1)
    leaves = [argument.detach().requires_grad_() for argument in arguments]
    result = function(*(leaf.clone() for leaf in leaves))
    yield result
    for position in path:
        weights = (torch.rand(result.shape, generator=generator) + 0.5).to(result.dtype)
        if result.requires_grad:
            (result,) = torch.autograd.grad(
                result, leaves[position], weights, create_graph=True, materialize_grads=True
            )
        else:
            result = torch.zeros_like(leaves[position])
        yield result


def assert_same_derivatives(ours, eager, arguments, path=(0, 0), tolerance=1e-9):
    """Wherever eager's value and derivative are finite, for as many orders as it has a rule."""
    expected, is_defined = derivatives(eager, arguments, path), torch.tensor(True)
    for order, actual in enumerate(derivatives(ours, arguments, path)):
        try:
            wanted = next(expected).detach().to(actual.dtype).expand_as(actual)
        except (RuntimeError, NotImplementedError) as error:
            if order == 0 or "not implemented" not in str(error):
                raise
            return
        finite = wanted.isfinite() & (is_defined if is_defined.shape == wanted.shape else True)
        is_defined = finite if order == 0 else is_defined
        torch.testing.assert_close(
            actual[finite],
            wanted[finite],
            rtol=tolerance,
            atol=tolerance,
            msg=lambda message, order=order: f"At order {order} of {path}: {message}",
        )
