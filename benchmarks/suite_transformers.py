"""What whole transformers keep for backward, after myops.convert and under the backend."""

import copy
from collections.abc import Callable, Iterator

import torch
from torch import nn

import zoo
from suite_models import WAYS, Run, step_of
from timing import OURS, Case, allocated_bytes

# Each model, with the share of eager's memory that we aim to keep, and the speed that we aim at.
MODELS: dict[str, tuple[Callable[[], tuple[nn.Module, Run]], float, float]] = {
    "Llama": (zoo.small_llama, 0.56, 0.97),
    "Llama with LoRA": (lambda: zoo.with_lora(*zoo.small_llama()), 0.62, 0.97),
    "GPT-2": (lambda: zoo.gpt2(768, 3, 256), 0.45, 1),
    "BERT": (lambda: zoo.bert(768, 3, 256), 0.66, 0.97),
    "ViT": (lambda: zoo.vit(768, 3, 224), 0.66, 0.97),
    "ConvNeXt-V2": (lambda: zoo.convnext_v2(80, 224), 0.55, 1.15),
}


def _within(setting: Callable[[], object], run: Run) -> Run:
    def within(model: nn.Module) -> torch.Tensor:
        with setting():
            return run(model)

    return within


def _compiled_apart(model: nn.Module) -> Callable[..., object]:
    """Dynamo would serve another call with the same code from its cache, whatever the budget."""
    twin = copy.deepcopy(model)

    def forward(*args: object) -> object:
        return twin(*args)

    forward.__code__ = forward.__code__.replace(co_name=f"forward_{id(twin)}")
    compiled = torch.compile(forward)
    compiled.zero_grad = twin.zero_grad
    return compiled


def training(autocast: bool, device: torch.device) -> Iterator[Case]:
    """Three layers, 256 tokens or two pictures, and no dropout."""
    for name, (build, keeps, faster) in MODELS.items():
        torch.compiler.reset()
        with device:
            eager, run = build()
        if autocast:
            run = _within(lambda: torch.autocast(device.type, torch.bfloat16), run)
        with_budget = _within(
            lambda: torch._functorch.config.patch(activation_memory_budget=0.5), run
        )
        peers = {
            "eager": (eager.eval(), run),
            "Inductor": (_compiled_apart(eager), run),
            "Inductor, budget 0.5": (_compiled_apart(eager), with_budget),
        }
        for way, apply in WAYS.items():
            models = {OURS: (apply(copy.deepcopy(eager)), run)} | peers
            yield Case(
                f"{name}, {way}",
                {who: step_of(*pair) for who, pair in models.items()},
                {} if autocast else {"eager": faster},
                forwards={who: lambda m=m, run=own: run(m) for who, (m, own) in models.items()},
                keeps=keeps,
                count_kept=lambda forward: allocated_bytes(forward, device),
            )


def generation(device: torch.device) -> Iterator[Case]:
    import transformers

    with device:
        config = zoo.small_llama()[0].config
        eager = transformers.AutoModelForCausalLM.from_config(config).eval()
        prompt = torch.randint(3, 1000, [1, 16])
    options = {"min_new_tokens": 32, "max_new_tokens": 32, "use_cache": True, "pad_token_id": 0}
    converted, compiled = WAYS["convert"](copy.deepcopy(eager)), copy.deepcopy(eager)
    compiled.compile(backend="myops")  # A wrapper's generate() would call the model inside it.
    for way, ours in (("convert", converted), ("backend", compiled)):
        models = {OURS: ours, "eager": eager}
        work = {who: lambda m=m: m.generate(prompt, **options) for who, m in models.items()}
        yield Case(f"generate(), 32 tokens, {way}", work, {"eager": 0.95})
