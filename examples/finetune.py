"""Fine-tunes a language model with LoRA and transformers' Trainer, with and without myops.convert.

It needs transformers, accelerate and peft, and downloads the model at its first run.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

import myops

MANUAL = Path(__file__).parents[1] / "docs/operators.md"


def memory_of_a_step(model: Any, batch: dict[str, Any]) -> tuple[float, float]:
    """In MiB: what the forward pass leaves allocated, and the most that the step holds."""
    on_cuda = model.device.type == "cuda"
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        loss = model(**{name: x.to(model.device) for name, x in batch.items()}).loss
        with torch.autograd.profiler.record_function("backward begins"):
            loss.backward()
    model.zero_grad()
    held = kept = peak = 0
    for event in sorted(profile.kineto_results.events(), key=lambda event: event.start_ns()):
        if event.name() == "backward begins" and not kept:
            kept = held
        elif event.name() == "[memory]" and (event.device_type().name == "CUDA") == on_cuda:
            held += event.nbytes()
            peak = max(peak, held)
    return kept / 2**20, peak / 2**20


def finetune(options: argparse.Namespace, texts: list[Any], convert: bool, checkpoint: bool) -> Any:
    transformers.set_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    lora = peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear")
    model = peft.get_peft_model(model, lora)
    if convert:
        myops.convert(model)

    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            max_steps=options.steps,
            per_device_train_batch_size=1,
            learning_rate=1e-3,
            activation_checkpointing=checkpoint,
            logging_steps=1,
            save_strategy="no",
            dataloader_pin_memory=False,
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=texts)
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()

    losses = " ".join(f"{log['loss']:.4f}" for log in trainer.state.log_history if "loss" in log)
    kept, peak = memory_of_a_step(model, transformers.default_data_collator(texts[:1]))
    name = ("myops" if convert else "eager") + ", checkpointing" * checkpoint
    print(f"{name:21} losses {losses}   kept {kept:.0f} MiB   peak {peak:.0f} MiB", flush=True)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or a folder"
    )
    parser.add_argument("--text", type=Path, default=MANUAL, help="a UTF-8 file to learn")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--tokens", type=int, default=256, help="in each step")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    tokens = tokenizer(options.text.read_text("utf-8-sig"))["input_ids"]
    if len(tokens) < options.tokens:
        parser.error(f"{options.text} has {len(tokens)} tokens, fewer than --tokens")
    starts = range(0, len(tokens) - options.tokens + 1, options.tokens)
    texts = [dict.fromkeys(["input_ids", "labels"], tokens[i : i + options.tokens]) for i in starts]

    for checkpoint in (False, True):
        for convert in (False, True):
            model = finetune(options, texts, convert, checkpoint)

    prompt = tokenizer("The Gaussian activation is", return_tensors="pt").to(model.device)
    print(tokenizer.decode(model.eval().generate(**prompt, max_new_tokens=20, do_sample=False)[0]))


if __name__ == "__main__":
    main()
