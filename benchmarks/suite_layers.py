"""The layers, each against what it replaces."""

import copy
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import formulas
import myops
from layers import kaiser_sinc
from pointwise import forward, forward_and_backward
from timing import OURS, Case, Work


def module_with_backward(module: nn.Module, x: Tensor) -> Work:
    leaves = [x.detach().requires_grad_(), *module.parameters()]
    gradient = torch.randn_like(module(x))
    return lambda: torch.autograd.grad(module(leaves[0]), leaves, gradient)


def coordinate_network(activation: nn.Module) -> nn.Module:
    layers = [m for inputs in (2, 256, 256) for m in (nn.Linear(inputs, 256), activation)]
    return nn.Sequential(*layers, nn.Linear(256, 3))


def fitting_step(network: nn.Module, device: torch.device) -> Work:
    optimiser = torch.optim.Adam(network.to(device).parameters(), 1e-4)
    points, colours = (torch.rand(65536, width, device=device) for width in (2, 3))

    def step() -> None:
        optimiser.zero_grad()
        nn.functional.mse_loss(network(2 * points - 1), colours).backward()
        optimiser.step()

    return step


def activated_linear(device: torch.device) -> Iterator[Case]:
    gaussian = myops.nn.Gaussian(sigma=0.1)
    layers = [myops.nn.ActivatedLinear(gaussian, 256, width) for width in (256, 256, 3)]
    networks = {
        OURS: nn.Sequential(nn.Linear(2, 256), *layers),
        "relu": coordinate_network(nn.ReLU()),
        "separate": coordinate_network(gaussian),
    }
    contenders = {name: fitting_step(network, device) for name, network in networks.items()}
    name = "Gaussian 2-256-256-256-3, a training step on 65,536 points"
    yield Case(name, contenders, {"relu": 1 / 1.15}, peak=("relu", 1.05))

    rows = 8192 * (16 if device.type == "cuda" else 1)  # As many blocks on either.
    layer = myops.nn.RBFLinear(256, 64, device=device)
    x = torch.randn(rows, 256, device=device)

    def eager(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        basis = formulas.gaussian(x[..., None], layer.centers, layer.width)
        return F.linear(basis.flatten(-2), weight, bias)

    contenders = {
        OURS: module_with_backward(layer, x),
        "eager": forward_and_backward(eager, (x, layer.weight, layer.bias)),
    }
    name = f"RBFLinear(256, 64) on {rows:,} rows, with backward"
    yield Case(name, contenders, {"eager": 2.5}, peak=rows * 256 * 8 * 4 // 2)

    arguments = [torch.randn(shape, device=device) for shape in ([rows, 1], [2048], [1, 2048])]
    functions = {
        OURS: lambda x, c, weight: myops.activated_linear(myops.gaussian, weight)(x, c, 0.5),
        "separate": lambda x, c, weight: F.linear(myops.gaussian(x, c, 0.5), weight),
    }
    contenders = {name: forward_and_backward(f, arguments) for name, f in functions.items()}
    name = f"RBF sum of {rows:,} points and 2,048 centres, with backward"
    yield Case(name, contenders, {"separate": 1}, peak=rows * 2048 * 4 // 4)


def packed(device: torch.device) -> Iterator[Case]:
    x = torch.randn(1024, 2048, device=device)
    for layout in ("halves", "interleaved"):
        is_interleaved = layout == "interleaved"

        def eager(x: Tensor, is_interleaved: bool = is_interleaved) -> Tensor:
            gate, up = (x[:, ::2], x[:, 1::2]) if is_interleaved else x.chunk(2, -1)
            return F.silu(gate) * up

        contenders = {
            OURS: forward_and_backward(myops.packed(myops.swiglu, -1, is_interleaved), [x]),
            "separate": forward_and_backward(
                myops.swiglu, [h.contiguous() for h in x.chunk(2, -1)]
            ),
            "eager": forward_and_backward(eager, [x]),
        }
        yield Case(
            f"SwiGLU on [1024, 2048], {layout}, with backward", contenders, {"separate": 1 / 1.2}
        )


class EagerAntiAliased(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.alpha, self.beta = (nn.Parameter(torch.ones(channels, 1)) for _ in range(2))
        self.register_buffer("taps", kaiser_sinc().expand(channels, 1, 12))

    def forward(self, x: Tensor) -> Tensor:
        options = {"weight": self.taps, "stride": 2, "groups": x.size(1)}
        x = 2 * F.conv_transpose1d(F.pad(x, (5, 5), "replicate"), **options)[..., 15:-15]
        x = x + (self.beta + 1e-9).reciprocal() * torch.sin(self.alpha * x) ** 2
        return F.conv1d(F.pad(x, (5, 6), "replicate"), **options)


def anti_aliased(device: torch.device) -> Iterator[Case]:
    snake = myops.nn.Snake(1, 1, learnable=True, channels=96)
    modules = {
        OURS: myops.nn.AntiAliased(snake).to(device),
        "eager": EagerAntiAliased(96).to(device),
    }
    x = torch.randn(1, 96, 8192, device=device)
    contenders = {name: forward(module, [x]) for name, module in modules.items()}
    name = "Snake on [1, 96, 8192], learned"
    yield Case(name, contenders, {"eager": 10}, setting=torch.no_grad)
    contenders = {name: module_with_backward(module, x) for name, module in modules.items()}
    yield Case(f"{name}, with backward", contenders, {"eager": 6})


def vocoder(device: torch.device) -> Iterator[Case]:
    from transformers.models.qwen2_5_omni import modeling_qwen2_5_omni as qwen

    config = qwen.Qwen2_5OmniBigVGANConfig()
    eager = qwen.Qwen2_5OmniToken2WavBigVGANModel(config).to(device).eval()
    for module in eager.modules():  # The library's own initial weights would make tiny values.
        getattr(module, "reset_parameters", lambda: None)()
    bare = copy.deepcopy(eager)
    for module in bare.modules():
        if type(module).__name__.endswith("Activation1d"):
            module.forward = lambda x: x
    models = {OURS: myops.convert(copy.deepcopy(eager)), "eager": eager, "no activation": bare}
    mel = torch.randn(1, config.mel_dim, 100, device=device)
    contenders = {name: forward(model, [mel]) for name, model in models.items()}
    name = "Qwen2.5-Omni's BigVGAN after convert, one second of speech"
    yield Case(name, contenders, {"eager": 1.4}, ("no activation", 1.15), setting=torch.no_grad)
