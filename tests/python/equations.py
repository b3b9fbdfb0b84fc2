"""Differential equations, and their derivatives by nested autograd. The benchmarks share it."""

import itertools

import torch
from torch import nn


def nested(f, x, *wanted):
    """As myops.derivatives, for columns as numbers. Each reverse pass is made once."""
    x = x if x.requires_grad else x.detach().requires_grad_()
    value, passes = f(x), {}
    outputs = value.reshape(*x.shape[:-1], -1).unbind(-1)

    def single(output, columns):
        if not columns:
            return outputs[output]
        if (key := (output, columns[:-1])) not in passes:
            lower = single(*key)
            passes[key] = torch.zeros_like(x)
            if lower.requires_grad:
                options = {"create_graph": True, "materialize_grads": True}
                (passes[key],) = torch.autograd.grad(lower, x, torch.ones_like(lower), **options)
        return passes[key][..., columns[-1]]

    def term(weight, columns):
        parts = [single(output, columns) for output in range(len(outputs))]
        return torch.stack(parts if weight is None else [weight * p for p in parts], -1)

    sums = [own.items() if isinstance(own, dict) else [(own, None)] for own in wanted]
    return [sum(term(w, columns) for columns, w in own).view(value.shape) for own in sums]


def tanh_network(*sizes):
    pairs = itertools.pairwise(sizes)
    return nn.Sequential(*(m for pair in pairs for m in (nn.Linear(*pair), nn.Tanh())))[:-1]


def _elasticity(xx, xy, yy):
    u = 2 * xx[:, 0] + 0.5 * yy[:, 0] + 1.5 * xy[:, 1] + 1
    v = 2 * yy[:, 1] + 0.5 * xx[:, 1] + 1.5 * xy[:, 0] + 1
    return torch.stack([u, v], 1)


T, X = (0,), (1,)
# Its outputs, the derivatives that it needs in two columns, and its residual from those.
EQUATIONS = {
    "Burgers": (1, [(), T, X, X * 2], lambda u, t, x, xx: t + u * x - 0.003 * xx),
    "Helmholtz": (1, [(), {T * 2: 1, X * 2: 1}], lambda u, laplacian: laplacian + 16 * u - 1),
    "KdV": (1, [(), T, X, X * 3], lambda u, t, x, xxx: t + u * x + 0.0025 * xxx),
    "elasticity": (2, [(0, 0), (0, 1), (1, 1)], _elasticity),
    "Kuramoto-Sivashinsky": (
        1,
        [(), X, {T: 1, X * 2: 0.39, X * 4: 0.0015}],
        lambda u, x, linear: linear + 6.25 * u * x,
    ),
    "biharmonic plate": (1, [{(0,) * 4: 1, (0, 0, 1, 1): 2, (1,) * 4: 1}], lambda total: total + 1),
    "Monge-Ampère": (1, [(0, 0), (0, 1), (1, 1)], lambda xx, xy, yy: xx * yy - xy**2 - 1),
}


class SignedDistance(nn.Module):
    """An encoding of the points, layers with weight norm and a sharp softplus, and one skip."""

    def __init__(self, width=256, depth=8, octaves=6):
        super().__init__()
        self.octaves, self.skip, code = octaves, depth // 2, 3 + 6 * octaves
        self.layers = nn.ModuleList(
            nn.utils.parametrizations.weight_norm(
                nn.Linear(width if i else code, width - code if i + 1 == self.skip else width)
            )
            for i in range(depth)
        )
        self.last = nn.Linear(width, 1)

    def forward(self, x):
        waves = [wave(x * 2**k) for k in range(self.octaves) for wave in (torch.sin, torch.cos)]
        hidden = code = torch.cat([x, *waves], 1)
        for i, layer in enumerate(self.layers):
            hidden = torch.cat([hidden, code], 1) / 2**0.5 if i == self.skip else hidden
            hidden = nn.functional.softplus(layer(hidden), beta=100)
        return self.last(hidden)
