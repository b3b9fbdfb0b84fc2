"""Activations from papers and libraries, written in the ways that their users write them.

The tests and the benchmarks share it. An argument with a default is a parameter.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


class MemoryEfficientSwish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(ctx, grad):
        x = ctx.saved_tensors[0]
        gate = x.sigmoid()
        return grad * (gate * (1 + x * (1 - gate)))


class ArctanSpike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, width):
        if x.requires_grad:
            ctx.save_for_backward(x)
        ctx.width = width
        return x.ge(0).to(x)

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return ctx.width / 2 / (1 + (ctx.width * math.pi / 2 * x).pow(2)) * grad, None


class TruncatedExp(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.exp()

    @staticmethod
    @torch.amp.custom_bwd(device_type="cuda")
    def backward(ctx, grad):
        return ctx.saved_tensors[0].clamp(min=-15, max=15).exp() * grad


def xielu(x, above=0.2, below=-1.0, beta=0.5, eps=-1e-6):
    negative = (torch.expm1(torch.min(x, eps)) - x) * (beta + F.softplus(below))
    return torch.where(x > 0, F.softplus(above) * x * x + beta * x, negative + beta * x)


def clamped_swiglu(gate, up, alpha=1.702, limit=7.0):
    gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
    return gate * torch.sigmoid(gate * alpha) * (up + 1)


def finer(x, omega=30):
    with torch.no_grad():
        frequency = x.abs() + 1
    return (omega * frequency * x).sin()


def guarded_sinc(x, omega=math.pi):
    angle = x * omega
    return torch.where(angle.abs() < 1e-7, torch.ones_like(angle), angle.sin() / angle)


def flat_snake(x, alpha=1.0):
    rows = x.reshape(x.size(0), x.size(1), -1)
    return (rows + (alpha + 1e-9).reciprocal() * (alpha * rows).sin().pow(2)).reshape(x.shape)


def acon(x, p1=1.0, p2=0.25, beta=1.0):
    return (p1 * x - p2 * x) * torch.sigmoid(beta * (p1 * x - p2 * x)) + p2 * x


def smooth_activation_unit(x, alpha=0.15, n=2.0):
    peak = torch.tensor(2 / math.pi).sqrt() / (2 * n) * torch.exp(-(n**2) * x**2 / 2)
    return peak + (1 + alpha) / 2 * x + (1 - alpha) / 2 * x * (n * x / torch.tensor(2).sqrt()).erf()


def sigmoid_spike(x, slope=4.0):
    surrogate = (slope * x).sigmoid()
    return surrogate + ((x > 0).float() - surrogate).detach()


def learned_step_quantiser(x, step=0.1):
    levels = (x / step).clamp(-8, 7)
    return step * (levels + (levels.round() - levels).detach())


ROOT = math.sqrt(2 / math.pi)

PUBLISHED = {
    "gelu_new": lambda x: 0.5 * x * (1 + torch.tanh(ROOT * (x + 0.044715 * x.pow(3.0)))),
    "gelu_fast": lambda x: 0.5 * x * (1 + torch.tanh(x * ROOT * (1 + 0.044715 * x * x))),
    "gelu_python": lambda x: x * 0.5 * (1 + torch.erf(x / math.sqrt(2))),
    "clipped_gelu": lambda x: F.gelu(x).clip(-10, 10),
    "quick_gelu": lambda x: x * torch.sigmoid(x * 1.702),
    "sqrt_softplus": lambda x: torch.sqrt(F.softplus(x)),
    "laplace": lambda x, mu=0.707, sigma=0.282: 0.5 * (1 + ((x - mu) / (sigma * 2**0.5)).erf()),
    "xielu": xielu,
    "mish": lambda x: x.mul(F.softplus(x).tanh()),
    "hard_swish": lambda x: x.mul(F.relu6(x + 3).div_(6)),
    "hard_mish": lambda x: 0.5 * x * torch.clamp(x + 2, 0, 2),
    "thrifty_swish": lambda x: MemoryEfficientSwish.apply(x),
    "star_relu": lambda x, scale=0.8944, bias=-0.4472: scale * nn.ReLU()(x) ** 2 + bias,
    "float32_silu": lambda x: F.silu(x.float()).to(x.dtype),
    "clamped_swiglu": clamped_swiglu,
    "finer": finer,
    "gauss": lambda x, scale=3.0: (-((scale * x) ** 2)).exp(),
    "wire": lambda u, v, omega=10.0, scale=1.0: (omega * u).cos() * (-((scale * v) ** 2)).exp(),
    "sinc": lambda x, omega=30.0: torch.sinc(x * omega),
    "guarded_sinc": guarded_sinc,
    "hosc": lambda x, beta=8.0: (beta * x.sin()).tanh(),
    "flat_snake": flat_snake,
    "log_snake": lambda x, a=0.0, b=0.0: x + (x * a.exp()).sin() ** 2 * (1 / (b.exp() + 1e-9)),
    "acon": acon,
    "smu": lambda x, a=0.25, mu=1e6: ((1 + a) * x + (1 - a) * x * (mu * (1 - a) * x).erf()) / 2,
    "sau": smooth_activation_unit,
    "derf": lambda x, a=0.5, s=0.0, w=1.0, b=0.0: w * torch.erf(a * x + s) + b,
    "shifted_softplus": lambda x: F.softplus(x) - np.log(2),
    "soft_cap": lambda x, cap=30.0: cap * (x / cap).tanh(),
    "symlog": lambda x: x.sign() * (1 + x.abs()).log(),
    "arctan_spike": lambda x: ArctanSpike.apply(x, 2.0),
    "sigmoid_spike": sigmoid_spike,
    "quantiser": learned_step_quantiser,
    "truncated_exp": lambda x: TruncatedExp.apply(x),
}
