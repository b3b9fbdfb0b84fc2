"""The activations that become myops's own modules, which have kernels on every device."""

import copy
import dataclasses
import importlib
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from myops import converted, nn
from myops._compare import Outcome, find_difference
from myops._fusion import subclass
from myops._torch import aten, modules

Template = Callable[[Any], Module]

# Where its class is defined, and the attributes that it gained. A pickle needs neither library.
_FORMER = "_myops_former"
_ANTI_ALIASED_PARTS = {"upsample", "act", "downsample"}
_ANTI_ALIASED_STEPS = {
    *("replication_pad1d", "convolution", "clone", "_to_copy", "_unsafe_view"),
    *(
        "index",
        "index_select",
        "cat",
        "stack",
        "flip",
        "constant_pad_nd",
        "copy",
        "new_zeros",
        "zeros_like",
    ),
    *("sum", "mm", "bmm", "mv", "add", "mul", "div", "reciprocal", "pow", "exp", "sin"),
}
_QWEN = "transformers.models.qwen2_5_omni.modeling_qwen2_5_omni"


def _standing_in(module: Any, widens: bool = True) -> Module:
    module._stands_in = converted.StandIn(widens)
    return module


# Where each class is defined, and how to make a module that has the replacement's class and any
# attributes that the original lacks.
_KNOWN: dict[tuple[str, str], Template] = {
    ("torch.nn", "ELU"): lambda old: nn.ELU(old.alpha, old.inplace),
    ("torch.nn", "CELU"): lambda old: nn.CELU(old.alpha, old.inplace),
    ("torch.nn", "Tanh"): lambda _: nn.Tanh(),
    ("transformers.activations", "QuickGELUActivation"): lambda _: _standing_in(
        nn.QuickGELU(), widens=False
    ),
    ("transformers.activations", "ReLUSquaredActivation"): lambda _: _standing_in(nn.SquaredReLU()),
    ("transformers.activations", "XIELUActivation"): lambda _: _standing_in(
        converted.ApertusXIELU()
    ),
    ("transformers.models.dac.modeling_dac", "Snake1d"): lambda _: _standing_in(
        converted.DacSnake()
    ),
    (_QWEN, "SnakeBeta"): lambda _: _standing_in(converted.QwenSnakeBeta()),
    (_QWEN, "Qwen2_5OmniSnakeBeta"): lambda _: _standing_in(converted.QwenSnakeBeta()),
    ("diffusers.models.autoencoders.autoencoder_oobleck", "Snake1d"): (
        lambda _: _standing_in(converted.OobleckSnake())
    ),
}


def _anti_aliased_snake(old: Any) -> Module:
    template = converted.AntiAliasedSnake()
    template.logscale = bool(getattr(old.act, "alpha_logscale", True))
    template._probed_parts = ""
    return template


def _makers_of_templates(model: Module) -> dict[Module, Template]:
    # A model cannot hold a class whose library has not been imported.
    by_class = {
        getattr(sys.modules.get(where), name, None): template
        for (where, name), template in _KNOWN.items()
    }
    found = {m: by_class[type(m)] for m in model.modules() if type(m) in by_class}
    # BigVGAN's layer is copied from project to project, so only its parts and its graph can tell.
    for module in model.modules():
        parts = {name for name, _ in module.named_children()}
        is_named = type(module).__name__.endswith("Activation1d")
        if is_named and parts == _ANTI_ALIASED_PARTS and not subclass.original_class(module):
            found[module] = _anti_aliased_snake
    return found


def probed_templates(model: Module) -> tuple[dict[Module, Module], dict[Module, str]]:
    """For the modules that agree with their replacements, and for the others the reason."""
    templates, obstacles = {}, {}
    for module, make_template in _makers_of_templates(model).items():
        try:
            _probe(module, template := make_template(module))
        except Exception as error:  # Another version of the library may fail in any way.
            obstacles[module] = str(error) or repr(error)
        else:
            templates[module] = template
    return templates, obstacles


def can_recompute(template: Module) -> bool:
    return vars(template).get("_stands_in") is not None


def is_replaced(module: Module) -> bool:
    return _FORMER in vars(module)


def replace(model: Module, templates: dict[Module, Module], recompute: bool) -> None:
    for module, template in templates.items():
        former = type(module)
        gained = " ".join(name for name in vars(template) if name not in vars(module))
        _become(module, template)
        home = sys.modules.get(former.__module__)
        where = former.__module__ if getattr(home, former.__qualname__, None) is former else former
        vars(module)[_FORMER] = (where, former.__qualname__, gained)
    for module in model.modules():
        if can_recompute(module):
            module._stands_in = dataclasses.replace(vars(module)["_stands_in"], recompute=recompute)
        if isinstance(module, converted.AntiAliasedSnake) and module in templates:
            module._probed_parts = module._describe_parts()


def restore(module: Module) -> None:
    if is_replaced(module):
        where, name, gained = vars(module)[_FORMER]
        former = getattr(importlib.import_module(where), name) if isinstance(where, str) else where
        ours = next(cls for cls in type(module).__mro__ if cls.__module__.startswith("myops."))
        subclass.swap_base(module, ours, former)
        for attribute in (_FORMER, *gained.split()):
            vars(module).pop(attribute, None)


def _become(module: Module, template: Module) -> None:
    module.__class__ = type(template)
    for name, value in vars(template).items():
        vars(module).setdefault(name, value)


class _OnlySnakeAndFilters(aten.DispatchMode):
    """Smooth steps that agree on a probe agree everywhere. A clamp, say, may lie beyond it."""

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = op.overloadpacket.__name__
        if not any(x.is_floating_point() for x in aten.tensors_in((args, kwargs))):
            return op(*args, **(kwargs or {}))  # It makes indices or a constant.
        has_other_number = name == "add" and not isinstance(args[1], Tensor) and args[1] != 1e-9
        if has_other_number or not (op.is_view or name.removesuffix("_") in _ANTI_ALIASED_STEPS):
            raise ValueError(f"it has a step that BigVGAN's layer does not have: {name}")
        return op(*args, **(kwargs or {}))


@aten.plain_cpu_autograd()
def _probe(module: Module, template: Module) -> None:
    """Compares values and gradients in float64, on copies that hold random parameters."""
    if any("forward" in vars(part) for part in module.modules()):
        raise ValueError("its forward method has been replaced")
    generator = torch.Generator("cpu").manual_seed(0)

    def random(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu")

    def with_random_tensors(source: Module) -> Module:
        return modules.twin_of(
            source,
            {
                n: random(*p.shape).requires_grad_()
                for n, p in source.named_parameters(recurse=False)
            },
            {name: random(*b.shape) for name, b in source.named_buffers(recurse=False)},
            {name: with_random_tensors(child) for name, child in source.named_children()},
        )

    original = with_random_tensors(module)
    parameters = dict(original.named_parameters())
    replacement = copy.copy(original)
    _become(replacement, template)

    channels = max((parameter.numel() for parameter in parameters.values()), default=1)
    x = random(2, channels, 16).mul(3).requires_grad_()
    leaves = [x, *parameters.values()]
    if isinstance(template, converted.AntiAliasedSnake):
        for is_training in (not module.training, module.training):
            with _OnlySnakeAndFilters():
                Module.train(original, is_training).forward(x.clone())
    ours, eager = (Outcome([each.forward(x.clone())], leaves) for each in (replacement, original))
    if ours.results[0].shape != eager.results[0].shape or find_difference(ours, eager, 1e-7):
        raise ValueError("its replacement gives other results on a probe")
