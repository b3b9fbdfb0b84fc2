"""Well-known models, built from configurations. The tests and the benchmarks share it.

Each function takes a width, and returns a model and a function from it to one of its outputs.
"""

import torch


def _transformer(family, width, layers=2, **options):
    import transformers

    config = transformers.AutoConfig.for_model(
        family,
        **{
            "hidden_size": width,
            "intermediate_size": 4 * width,
            "num_hidden_layers": layers,
            "num_attention_heads": max(width // 64, 2),
            "vocab_size": 1000,
            **options,
        },
    )
    return transformers.AutoModel.from_config(config)


def _on_tokens(model, count):
    tokens = torch.randint(3, 1000, [1, count])
    return model, lambda m: m(tokens)[0]


def bert(width, layers=2, tokens=None):
    return _on_tokens(_transformer("bert", width, layers), tokens or width)


def gpt2(width, layers=2, tokens=None):
    model = _transformer("gpt2", width, layers, use_cache=False, bos_token_id=1, eos_token_id=2)
    return _on_tokens(model, tokens or width)


def llama(width, layers=2, tokens=None):
    sizes = {"intermediate_size": width * 43 // 16, "use_cache": False}
    return _on_tokens(_transformer("llama", width, layers, **sizes), tokens or width)


def small_llama():
    """Three layers of SmolLM2-135M's width."""
    sizes = {"intermediate_size": 1536, "num_key_value_heads": 3, "use_cache": False}
    return _on_tokens(_transformer("llama", 576, 3, **sizes), 256)


def with_lora(model, run):
    import peft

    config = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
    return peft.get_peft_model(model, config), run


def vit(width, layers=2, side=32):
    images = torch.randn(2, 3, side, side)
    return _transformer("vit", width, layers, image_size=side), lambda m: m(images)[0]


def convnext_v2(width, side=32):
    import transformers

    sizes = {"hidden_sizes": [width << stage for stage in range(4)], "depths": [2] * 4}
    images = torch.randn(2, 3, side, side)
    return transformers.ConvNextV2Model(transformers.ConvNextV2Config(**sizes)), lambda m: m(
        images
    )[0]


def gemma2(width):
    sizes = {"num_key_value_heads": 2, "head_dim": width // 4, "use_cache": False}
    model = _transformer("gemma2", width, **sizes)
    model.set_attn_implementation("eager")  # The only one that caps its scores.
    return _on_tokens(model, width)


def clip(width):
    model = _transformer("clip_vision_model", width, image_size=width // 2, patch_size=8)
    images = torch.randn(1, 3, width // 2, width // 2)
    return model, lambda m: m(images)[0]


def t5(width):
    sizes = {"d_ff": 3 * width, "num_decoder_layers": 2, "d_kv": width // 4, "use_cache": False}
    model = _transformer("t5", width, feed_forward_proj="gated-gelu", **sizes)
    tokens = torch.randint(1000, [1, width // 2])
    return model, lambda m: m(tokens, decoder_input_ids=tokens)[0]


def whisper(width):
    import transformers

    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 4 * width}
    config = transformers.WhisperConfig(
        d_model=width,
        max_source_positions=width,
        use_cache=False,
        vocab_size=1000,
        decoder_start_token_id=0,
        **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0),
        **{f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in sizes.items()},
    )
    sound, tokens = torch.randn(1, 80, 2 * width), torch.randint(1000, [1, width // 4])
    return transformers.WhisperModel(config), lambda m: m(sound, decoder_input_ids=tokens)[0]


def unet(width):
    import diffusers

    model = diffusers.UNet2DModel(
        block_out_channels=(width // 4, width // 2),
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        norm_num_groups=4,
    )
    images, time = torch.randn(2, 3, width // 8, width // 8), torch.tensor([10, 500])
    return model, lambda m: m(images, time).sample


def dit(width):
    import diffusers

    model = diffusers.DiTTransformer2DModel(4, width // 4, num_layers=2, sample_size=width // 8)
    images, time = torch.randn(2, 4, width // 8, width // 8), torch.tensor([10, 500])
    return model, lambda m: m(images, time, class_labels=time).sample


def _classifier(model, width):
    images = torch.randn(2, 3, max(width // 2, 32), max(width // 2, 32))
    return model, lambda m: m(images)


def efficientnet(width):
    import torchvision

    return _classifier(torchvision.models.efficientnet_b0(num_classes=10), width)


def convnext(width):
    from torchvision.models.convnext import CNBlockConfig, ConvNeXt

    stages = [CNBlockConfig(width // 4, width // 2, 2), CNBlockConfig(width // 2, None, 2)]
    return _classifier(ConvNeXt(stages, layer_scale=0.5, num_classes=10), width)


def faster_rcnn(width):
    from torchvision.models.detection import FasterRCNN, backbone_utils

    backbone = backbone_utils.resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    sizes = {"min_size": width // 2 + 32, "max_size": width, "rpn_post_nms_top_n_test": 16}
    model, images = FasterRCNN(backbone, num_classes=3, **sizes), [torch.rand(3, width, width)]
    return model, lambda m: m(images)[0]["scores"]


ZOO = (bert, t5, whisper, gemma2, clip, unet, dit, efficientnet, convnext, faster_rcnn)


class StarReLU(torch.nn.Module):
    def __init__(self, inplace=False):
        super().__init__()
        self.relu = torch.nn.ReLU(inplace)
        self.scale = torch.nn.Parameter(torch.tensor([0.8944]))
        self.bias = torch.nn.Parameter(torch.tensor([-0.4472]))

    def forward(self, x):
        return self.scale * self.relu(x) ** 2 + self.bias
