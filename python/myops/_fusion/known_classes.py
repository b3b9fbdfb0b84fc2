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
from myops._compare import Outcome, find_difference
from myops._torch import modes

Template = Callable[[Any], Module]

# Where its class is defined, and the attributes that it gained. A pickle needs neither library.
_FORMER = "_myops_former"
_ANTI_ALIASED_PARTS = {"upsample", "act", "downsample"}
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


def _anti_aliased_snake(old: Any) -> Module:
    template = converted.AntiAliasedSnake()
    template.logscale = bool(getattr(old.act, "alpha_logscale", True))
    return template


def templates(model: Module) -> dict[Module, Template]:
    """For each of its modules that has one."""
    # A model cannot hold a class whose library has not been imported.
    by_class = {
        getattr(sys.modules.get(where), name, None): template
        for (where, name), template in _KNOWN.items()
    }
    found = {m: by_class[type(m)] for m in model.modules() if type(m) in by_class}
    # BigVGAN's layer is copied from project to project, so only its parts and the probe can tell.
    for module in model.modules():
        parts = {name for name, _ in module.named_children()}
        if type(module).__name__.endswith("Activation1d") and parts == _ANTI_ALIASED_PARTS:
            found[module] = _anti_aliased_snake
    return found


def replace(module: Module, make_template: Template) -> None:
    """Raises, with nothing changed, if the replacement does not agree with it."""
    template = make_template(module)
    _probe(module, template)
    former = type(module)
    gained = " ".join(name for name in vars(template) if name not in vars(module))
    _become(module, template)
    is_importable = getattr(sys.modules.get(former.__module__), former.__qualname__, None) is former
    where = former.__module__ if is_importable else former
    vars(module)[_FORMER] = (where, former.__qualname__, gained)


def restore(module: Module) -> None:
    if _FORMER in vars(module):
        where, name, gained = vars(module)[_FORMER]
        is_name = isinstance(where, str)
        module.__class__ = getattr(importlib.import_module(where), name) if is_name else where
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
    if any("forward" in vars(part) for part in module.modules()):
        raise ValueError("its forward method has been replaced")
    generator = torch.Generator("cpu").manual_seed(0)

    def random(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu")

    def with_random_tensors(source: Module) -> Module:
        twin = Module.__new__(type(source))
        vars(twin).update(vars(source), **{key: {} for key in modes.HOOKS})
        vars(twin).update(
            _parameters={
                name: random(*p.shape).requires_grad_()
                for name, p in source.named_parameters(recurse=False)
            },
            _buffers={name: random(*b.shape) for name, b in source.named_buffers(recurse=False)},
            _modules={name: with_random_tensors(child) for name, child in source.named_children()},
        )
        return twin

    original = with_random_tensors(module)
    parameters = dict(original.named_parameters())
    replacement = copy.copy(original)
    _become(replacement, template)

    channels = max((parameter.numel() for parameter in parameters.values()), default=1)
    x = random(2, channels, 16).mul(3).requires_grad_()
    leaves = [x, *parameters.values()]
    ours, eager = (Outcome([each.forward(x.clone())], leaves) for each in (replacement, original))
    if ours.results[0].shape != eager.results[0].shape or find_difference(ours, eager, 1e-7):
        raise ValueError("its replacement gives other results on a probe")
