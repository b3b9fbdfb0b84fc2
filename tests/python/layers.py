"""Each layer, with its eager composition around any function."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F

import myops
from checks import assert_near, tensors_of


def kaiser_sinc():
    """The Kaiser-windowed sinc of 12 taps, with a cutoff of 1/4 and a half-width of 0.3."""
    attenuation = 2.285 * 5 * torch.pi * 1.2 + 7.95
    window = torch.kaiser_window(12, periodic=False, beta=0.1102 * (attenuation - 8.7))
    taps = window * torch.sinc((torch.arange(12) - 5.5) / 2)
    return taps / taps.sum()


def filtered(x, taps, positions):
    """For each row of `positions`, the samples there times the taps. The edges are replicated."""
    return (x[..., positions.clamp(0, x.size(-1) - 1)] * taps).sum(-1)


def upsampled(x, taps):
    """Zeros go between the samples, and the filter is centred."""
    taps = taps.flatten().to(x)
    places = torch.arange(2 * x.size(-1), device=x.device)[:, None] + len(taps) // 2 - 1
    places = places - torch.arange(len(taps), device=x.device)
    # The reference pads so little that a filter of odd length misses a sample at the very start.
    is_read = (places % 2 == 0) & (places // 2 >= 1 - len(taps) // 2)
    return 2 * filtered(x, taps * is_read, places // 2)


def downsampled(x, taps):
    taps = taps.flatten().to(x)
    starts = torch.arange(0, x.size(-1), 2, device=x.device)[:, None] - (len(taps) - 1) // 2
    return filtered(x, taps, starts + torch.arange(len(taps), device=x.device))


def eager_anti_aliased(function, inputs, up=None, down=None):
    up, down = (kaiser_sinc() if taps is None else taps for taps in (up, down))
    return lambda *arguments: downsampled(
        function(*(upsampled(x, up) for x in arguments[:inputs]), *arguments[inputs:]), down
    )


def halves(x, dim=-1, interleaved=False, gate_first=True):
    dim %= x.dim()
    parts = x.unflatten(dim, (-1, 2)).unbind(dim + 1) if interleaved else x.chunk(2, dim)
    return parts if gate_first else parts[::-1]


@dataclass(frozen=True)
class Form:
    """`ours` and `eager` take a row of the table, and give a function of `arguments`' results."""

    name: str
    ours: Callable
    eager: Callable
    arguments: Callable  # From an operator's own arguments.
    inputs: int | None = None  # How many the operator must have.

    def __str__(self):
        return self.name

    def sample(self, op, dtype=torch.float64, device="cpu", learned=True, shape=(2, 3, 6)):
        given = op.sample(shape, dtype, device, (shape[1], 1) if learned else None)
        return [a.requires_grad_() if torch.is_tensor(a) else a for a in self.arguments(op, given)]


def _with_weight_and_bias(op, given):
    weight = torch.randn(4, given[0].size(-1)) / 2
    return [weight.to(given[0]), torch.randn(4).to(given[0]), *given]


def _packed(**options):
    return Form(
        "_".join(["packed", *options]),
        lambda op: myops.packed(op.function, **options),
        lambda op: lambda x, *rest: op.reference(*halves(x, **options), *rest),
        lambda op, given: [torch.cat(given[:2], -1), *given[2:]],
        inputs=2,
    )


FORMS = [
    Form(
        "activated_linear",
        lambda op: lambda w, b, *rest: myops.activated_linear(op.function, w, b)(*rest),
        lambda op: lambda w, b, *rest: F.linear(op.reference(*rest), w, b),
        _with_weight_and_bias,
    ),
    Form(
        "anti_aliased",
        lambda op: myops.anti_aliased(op.function),
        lambda op: eager_anti_aliased(op.reference, op.inputs),
        lambda op, given: given,
    ),
    _packed(),
    _packed(interleaved=True, gate_first=False),
]


def compare(ours, eager, arguments, orders=1, slack=1):
    """The value and the gradients up to that order, against `eager` in float64."""
    wide = [
        a.detach().double().requires_grad_(a.requires_grad) if torch.is_tensor(a) else a
        for a in arguments
    ]
    leaves = [[t for t in tensors_of(given) if t.requires_grad] for given in (arguments, wide)]
    actual, expected = [ours(*arguments)], [eager(*wide)]
    dtype, count = actual[0].dtype, actual[0].numel()
    for order in range(orders + 1):
        for a, b in zip(actual, expected, strict=True):
            assert a.shape == b.shape
            spread = slack * max(count / max(a.numel(), 1), 1) ** 0.5  # Of a sum's rounding.
            assert_near(a.double() / spread, b / spread, dtype)
        pairs = [(a, b) for a, b in zip(actual, expected, strict=True) if b.requires_grad]
        if order == orders or not pairs:
            break
        seeds = [torch.randn_like(a) for a, _ in pairs]
        actual, expected = (
            torch.autograd.grad(
                sum((pair[side] * seed).sum() for pair, seed in zip(pairs, seeds, strict=True)),
                leaves[side],
                create_graph=order + 1 < orders,
                materialize_grads=True,
            )
            for side in (0, 1)
        )
        assert [a.dtype for a in actual] == [leaf.dtype for leaf in leaves[0]]
