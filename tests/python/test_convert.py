"""myops.convert, on real models built from small configurations."""

import copy
import logging
import pickle

import pytest
import torch

import myops
from checks import reloaded_script


def library(name):
    return pytest.importorskip(name, reason=f"needs {name}")


def torch_nn():
    layers = [torch.nn.ELU(0.5, inplace=True), torch.nn.CELU(2.0), torch.nn.Tanh()]
    model = torch.nn.Sequential(*(m for layer in layers for m in (torch.nn.Linear(4, 4), layer)))
    return model, lambda m: m(torch.randn(3, 4, dtype=torch.float64))


def language_model(family, **options):
    transformers = library("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "vocab_size": 50}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(family, pad_token_id=0, **sizes, **heads, **options)
    return transformers.AutoModel.from_config(config), lambda m: m(torch.randint(50, [2, 5]))[0]


def dac():
    transformers = library("transformers")
    config = transformers.DacConfig(
        encoder_hidden_size=4, decoder_hidden_size=16, downsampling_ratios=[2, 2], n_codebooks=1
    )
    model = transformers.DacModel(config)
    return model, lambda m: m.decoder(m.encoder(torch.randn(2, 1, 64, dtype=torch.float64)))


def oobleck(logscale):
    model = library("diffusers").AutoencoderOobleck(4, [2, 2], [1, 2], 4, 2)
    for module in model.modules():
        if hasattr(module, "logscale"):
            module.logscale = logscale
    return model, lambda m: m(torch.randn(2, 2, 32, dtype=torch.float64)).sample


def qwen():
    modeling = library("transformers.models.qwen2_5_omni.modeling_qwen2_5_omni")
    config = modeling.Qwen2_5OmniBigVGANConfig(
        mel_dim=4, upsample_initial_channel=8, upsample_rates=[2], upsample_kernel_sizes=[4]
    )
    model = modeling.Qwen2_5OmniToken2WavBigVGANModel(config)
    return model, lambda m: m(torch.randn(1, 4, 12, dtype=torch.float64))


MODELS = {
    "torch.nn": (torch_nn, {"ELU", "CELU", "Tanh"}),
    "clip": (lambda: language_model("clip_text_model"), {"QuickGELU"}),
    "relu2": (lambda: language_model("llama", hidden_act="relu2"), {"SquaredReLU"}),
    "apertus": (lambda: language_model("apertus"), {"ApertusXIELU"}),
    "dac": (dac, {"DacSnake", "Tanh"}),
    "oobleck": (lambda: oobleck(True), {"OobleckSnake"}),
    "oobleck_linear": (lambda: oobleck(False), {"OobleckSnake"}),
    "qwen": (qwen, {"AntiAliasedSnake", "QwenSnakeBeta"}),
}


def ours_in(model):
    return {type(m).__name__ for m in model.modules() if type(m).__module__.startswith("myops.")}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", MODELS)
def test_a_converted_model_is_the_same_model(name):
    build, expected_classes = MODELS[name]
    (original, run), (model, _) = build(), build()
    with torch.no_grad():
        for parameter in original.double().parameters():
            parameter.add_(torch.rand_like(parameter) / 10)
    parameters = list(model.double().parameters())
    assert myops.convert(model) is model
    assert ours_in(model) == expected_classes
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert list(model.state_dict()) == list(original.state_dict())
    model.load_state_dict(original.state_dict())
    original.load_state_dict(model.state_dict())

    outcomes = []
    for each in (model, original):
        torch.manual_seed(1)
        result = run(each)
        result.square().sum().backward()
        outcomes.append([result, *(p.grad for p in each.parameters())])
    torch.testing.assert_close(*outcomes, rtol=1e-5, atol=1e-5)  # Llama's norm is in float32.
    assert ours_in(myops.convert(build()[0].to("meta"))) == expected_classes


def test_hooks_flags_and_the_random_state_survive(caplog):
    shared, calls = torch.nn.ELU(0.5).eval(), []
    shared.register_forward_hook(lambda module, *_: calls.append(module))
    state = torch.get_rng_state()
    with caplog.at_level(logging.INFO, "myops"), torch.inference_mode():
        model = myops.convert(torch.nn.Sequential(shared, shared))
    assert torch.equal(state, torch.get_rng_state())
    assert caplog.messages == ["myops.convert replaced 1 ELU"]
    model(torch.ones(1))
    assert calls == [shared, shared]
    assert (type(shared), shared.training, model.training) == (myops.nn.ELU, False, True)


def test_a_converted_module_scripts_and_pickles():
    snake = library("transformers.models.dac.modeling_dac").Snake1d(3)
    original = torch.nn.Sequential(snake, torch.nn.CELU(2.0))
    model = myops.convert(copy.deepcopy(original))
    for twin in (*reloaded_script(model), pickle.loads(pickle.dumps(model))):
        for x in (torch.randn(2, 3), torch.randn(2, 3, 4, 5)):
            torch.testing.assert_close(twin(x), original(x))


def test_only_exact_classes_that_agree_are_replaced(monkeypatch, caplog):
    class Tanh(torch.nn.Tanh):
        pass

    patched = torch.nn.CELU()
    patched.forward = torch.relu
    monkeypatch.setattr(torch.nn.ELU, "forward", lambda _, x: torch.nn.functional.elu(x, 1.001))
    assert not ours_in(myops.convert(torch.nn.Sequential(Tanh(), torch.nn.ELU(), patched)))
    assert caplog.messages[:2] == [
        "myops.convert left 1 (ELU) as it is: its replacement gives other results on a probe",
        "myops.convert left 2 (CELU) as it is: its forward method has been replaced",
    ]
