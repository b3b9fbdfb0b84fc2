"""The activations that become myops's own modules, which have kernels on every device."""

import copy
import importlib
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from myops import converted, nn

Template = Callable[[Any], Module]

# Where its class is defined, and the attributes that it gained. A pickle needs neither library.
_FORMER = "_myops_former"
_QWEN = "transformers.models.qwen2_5_omni.modeling_qwen2_5_omni"

# Where each class is defined, and how to make a module that has the replacement's class and any
# attributes that the original lacks.
_KNOWN: dict[tuple[str, str], Template] = {
    ("torch.nn", "ELU"): lambda old: nn.ELU(old.alpha, old.inplace),
    ("torch.nn", "CELU"): lambda old: nn.CELU(old.alpha, old.inplace),
    ("torch.nn", "Tanh"): lambda _: nn.Tanh(),
    ("transformers.activations", "QuickGELUActivation"): lambda _: nn.QuickGELU(),
    ("transformers.activations", "ReLUSquaredActivation"): lambda _: nn.SquaredReLU(),
    ("transformers.activations", "XIELUActivation"): lambda _: converted.ApertusXIELU(),
    ("transformers.models.dac.modeling_dac", "Snake1d"): lambda _: converted.DacSnake(),
    (_QWEN, "SnakeBeta"): lambda _: converted.QwenSnakeBeta(),
    (_QWEN, "Qwen2_5OmniSnakeBeta"): lambda _: converted.QwenSnakeBeta(),
    ("diffusers.models.autoencoders.autoencoder_oobleck", "Snake1d"): (
        lambda _: converted.OobleckSnake()
    ),
}


def templates() -> dict[object, Template]:
    # A model cannot hold a class whose library has not been imported.
    return {
        getattr(sys.modules.get(where), name, None): template
        for (where, name), template in _KNOWN.items()
    }


def replace(module: Module, make_template: Template) -> None:
    """Raises, with nothing changed, if the replacement does not agree with it."""
    template = make_template(module)
    _probe(module, template)
    former = type(module)
    gained = " ".join(name for name in vars(template) if name not in vars(module))
    _become(module, template)
    vars(module)[_FORMER] = (former.__module__, former.__qualname__, gained)


def restore(module: Module) -> None:
    if _FORMER in vars(module):
        where, name, gained = vars(module)[_FORMER]
        module.__class__ = getattr(importlib.import_module(where), name)
        for attribute in (_FORMER, *gained.split()):
            vars(module).pop(attribute, None)


def _become(module: Module, template: Module) -> None:
    module.__class__ = type(template)
    for name, value in vars(template).items():
        vars(module).setdefault(name, value)


@torch.inference_mode(False)
@torch.enable_grad()
def _probe(module: Module, template: Module) -> None:
    """Compares values and gradients in float64, on copies that hold random parameters."""
    if "forward" in vars(module):
        raise ValueError("its forward method has been replaced")
    generator = torch.Generator("cpu").manual_seed(0)

    def random(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu")

    original = copy.copy(module)
    parameters = {k: random(*p.shape).requires_grad_() for k, p in module.named_parameters()}
    vars(original)["_parameters"] = parameters
    vars(original)["_buffers"] = {k: random(*b.shape) for k, b in module.named_buffers()}
    replacement = copy.copy(original)
    _become(replacement, template)

    channels = max((parameter.numel() for parameter in parameters.values()), default=1)
    x = random(2, channels, 16).mul(3).requires_grad_()
    outcomes = []
    for candidate in (replacement, original):
        result = candidate.forward(x.clone())
        outcomes.append([result, *torch.autograd.grad(result.sum(), [x, *parameters.values()])])
    if not all(torch.allclose(a, b, rtol=1e-7) for a, b in zip(*outcomes, strict=True)):
        raise ValueError("its replacement gives other results on a probe")
