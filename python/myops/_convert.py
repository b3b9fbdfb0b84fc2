"""Replaces the activations that myops knows in an existing model."""

import copy
import logging
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import Module

from myops import converted, nn

Model = TypeVar("Model", bound=Module)
Template = Callable[[Any], Module]

_LOG = logging.getLogger("myops")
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


def convert(model: Model) -> Model:
    """Makes the model's known activations run on myops, in place, and returns the model.

    Each module stays the same object, with its parameters, buffers, hooks and training flag. One
    that does not agree with its replacement on a probe is left alone, with a logged warning.
    """
    if not isinstance(model, Module):
        raise TypeError(f"myops.convert takes a torch.nn.Module, but got {type(model).__name__}")
    # A model cannot hold a class whose library has not been imported.
    templates = {
        getattr(sys.modules.get(where), name, None): template
        for (where, name), template in _KNOWN.items()
    }
    replaced: Counter[str] = Counter()
    for path, module in model.named_modules():
        if type(module) not in templates:
            continue
        name = type(module).__name__
        try:
            template = templates[type(module)](module)
            _probe(module, template)
        except Exception as error:  # Another version of the library may fail in any way.
            _LOG.warning(
                "myops.convert left %s (%s) as it is: %s", path or "the model", name, error
            )
            continue
        _become(module, template)
        _LOG.debug("myops.convert replaced %s (%s)", path or "the model", name)
        replaced[name] += 1
    summary = ", ".join(f"{count} {name}" for name, count in replaced.items())
    _LOG.info("myops.convert replaced %s", summary or "nothing")
    return model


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
