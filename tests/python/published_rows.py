"""Norms and softmaxes from papers and libraries, written in the ways that their users write them.

The tests and the benchmarks share it. An argument with a default is a parameter.
"""

import math

import torch
import torch.nn.functional as F


def llama_rms_norm(hidden_states, weight=1.0, eps=1e-6):
    input_dtype = hidden_states.dtype
    hidden_states = hidden_states.to(torch.promote_types(input_dtype, torch.float32))
    variance = hidden_states.pow(2).mean(-1, keepdim=True)
    return weight * (hidden_states * torch.rsqrt(variance + eps)).to(input_dtype)


def gemma_rms_norm(x, weight=0.0, eps=1e-6):
    return (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps) * (1.0 + weight)).type_as(x)


def first_rms_norm(x, scale=1.0, eps=1e-8):
    rms = x.norm(2, dim=-1, keepdim=True) * x.size(-1) ** (-1.0 / 2)
    return scale * (x / (rms + eps))


def unit_rms_norm(x, gamma=1.0):
    return F.normalize(x, dim=-1) * math.sqrt(x.shape[-1]) * gamma


def gated_rms_norm(x, gate, weight=1.0, eps=1e-5):
    return F.rms_norm(x * F.silu(gate), x.shape[-1:], weight, eps)


def scale_norm(x, g=1.0, eps=1e-5):
    return x * (g / torch.norm(x, dim=-1, keepdim=True).clamp(min=eps))


def annotated_layer_norm(x, a=1.0, b=0.0, eps=1e-6):
    return a * (x - x.mean(-1, keepdim=True)) / (x.std(-1, keepdim=True) + eps) + b


def channels_first_layer_norm(x, weight=1.0, bias=0.0, eps=1e-6):
    u = x.mean(1, keepdim=True)
    s = (x - u).pow(2).mean(1, keepdim=True)
    return weight * ((x - u) / torch.sqrt(s + eps)) + bias


def ada_layer_norm(x, scale, shift):
    return F.layer_norm(x, x.shape[-1:], eps=1e-6) * (1 + scale) + shift


def poly_norm(x, w0=1 / 3, w1=1 / 3, w2=1 / 3, bias=0.0, eps=1e-6):
    def norm(x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps)

    return w0 * norm(x**3) + w1 * norm(x**2) + w2 * norm(x) + bias


def grn(x, gamma=0.5, beta=0.0):
    gx = torch.norm(x, p=2, dim=(1, 2), keepdim=True)
    nx = gx / (gx.mean(dim=-1, keepdim=True) + 1e-6)
    return gamma * (x * nx) + beta + x


def filter_response_norm(x, gamma=1.0, beta=0.0, tau=0.1, eps=1e-6):
    nu2 = x.pow(2).mean(dim=[2, 3], keepdim=True)
    return torch.max(gamma * (x * torch.rsqrt(nu2 + eps)) + beta, tau)


def instance_norm(x, eps=1e-5):
    variance, mean = torch.var_mean(x, (-2, -1), correction=0, keepdim=True)
    return (x - mean) / (variance + eps).sqrt()


def squash(s, dim=-1, eps=1e-8):
    squared = (s**2).sum(dim).unsqueeze(dim)
    return squared / (1 + squared) * s / (squared.sqrt() + eps)


def soft_capped_softmax(logits, cap=30.0):
    return torch.softmax(cap * torch.tanh(logits / cap), dim=-1)


def scalable_softmax(x, s=0.43):
    return F.softmax(s * math.log(x.size(-1)) * x, dim=-1)


def softmax_plus_one(x):
    largest = x.max(dim=-1, keepdim=True).values
    powers = torch.exp(x - largest)
    return powers / (powers.sum(-1, keepdim=True) + torch.exp(-largest))


def softpick(x, eps=1e-6):
    largest = x.amax(-1, keepdim=True)
    shifted = torch.exp(x - largest) - torch.exp(-largest)
    return F.relu(shifted) / (shifted.abs().sum(-1, keepdim=True) + eps)


def tempered_log_softmax(x, temperature=2.0):
    return x / temperature - torch.logsumexp(x / temperature, -1, keepdim=True)


def residual_rms_norm(x, residual, weight=1.0, eps=1e-6):
    total = x + residual
    return total, total * torch.rsqrt(total.square().mean(-1, keepdim=True) + eps) * weight


def wire(real, imaginary, omega=2.0, scale=0.5):
    envelope = torch.exp(-omega * imaginary - scale**2 * (real**2 + imaginary**2))
    return envelope * torch.cos(omega * real), envelope * torch.sin(omega * real)
