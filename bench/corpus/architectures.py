"""Export further architectures, in the folders that models.py describes.

    python bench/run.py export architectures OUTDIR [NAME...]

The vision models of torchvision and timm, and llama, have seeded random weights. The others come
from huggingface.co.
"""

from __future__ import annotations

import inspect
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from corpus.models import Builder, Exporter, Tensors, export, export_torch, image, normal


def calibrated(module: Any, size: int) -> Any:
    """Fits the batch norms to random images. Without that, random weights make values vanish."""
    import torch

    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
    with torch.no_grad():
        module.train()(torch.from_numpy(normal((4, 3, size, size), seed=1)))
    return module.eval()


def vision(
    name: str, exporter: Exporter, path: Path, output: str = "logits", **more: Any
) -> Tensors:
    import torch
    import torchvision

    torch.manual_seed(0)
    module = calibrated(torchvision.models.get_model(name, **more), 224)
    argument = next(iter(inspect.signature(module.forward).parameters))
    return export_torch(path, module, {argument: image()}, [output], exporter)


def modern(name: str, path: Path, **more: Any) -> Tensors:
    import timm
    import torch

    torch.manual_seed(0)
    return export_torch(path, timm.create_model(name, **more), {"x": image()}, ["logits"], "legacy")


def detr(path: Path) -> Tensors:
    from transformers import DetrForObjectDetection

    module = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    return export_torch(
        path, module, {"pixel_values": image(384)}, ["logits", "pred_boxes"], "legacy"
    )


def whisper(path: Path) -> Tensors:
    from transformers import WhisperModel

    module = WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    inputs = {"input_features": normal((1, 80, 3000), scale=0.5)}
    return export_torch(path, module, inputs, ["last_hidden_state"], "legacy")


def wav2vec2(path: Path) -> Tensors:
    from transformers import Wav2Vec2ForCTC

    module = Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    return export_torch(path, module, {"input_values": normal((1, 32000))}, ["logits"], "legacy")


def token_ids(count: int, words: int) -> np.ndarray:
    return np.random.default_rng(count).integers(3, words, (1, count), dtype=np.int64)


def t5(path: Path) -> Tensors:
    from transformers import T5ForConditionalGeneration

    module = T5ForConditionalGeneration.from_pretrained("google-t5/t5-small", use_cache=False)
    inputs = {"input_ids": token_ids(64, 30000), "decoder_input_ids": token_ids(16, 30000)}
    return export_torch(path, module, inputs, ["logits"], "dynamo")


def llama(path: Path) -> Tensors:
    """One step of a small decoder with grouped heads, after 200 cached tokens."""
    import torch
    from transformers import DynamicCache, LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    layers, sizes = 4, {"hidden_size": 576, "intermediate_size": 1536, "vocab_size": 16000}
    config = LlamaConfig(
        num_hidden_layers=layers, num_attention_heads=9, num_key_value_heads=3, **sizes
    )
    names = [f"{kind}{layer}" for layer in range(layers) for kind in ("key", "value")]

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = LlamaForCausalLM(config)

        def forward(self, input_ids: torch.Tensor, **past: torch.Tensor) -> dict[str, Any]:
            cache = DynamicCache()
            for layer in range(layers):
                cache.update(past[f"past_key{layer}"], past[f"past_value{layer}"], layer)
            logits = self.model(input_ids, past_key_values=cache).logits
            present = [part for each in cache.layers for part in (each.keys, each.values)]
            return {"logits": logits} | dict(zip(names, present, strict=True))

    past = {f"past_{name}": normal((1, 3, 200, 64), seed) for seed, name in enumerate(names)}
    inputs = {"input_ids": token_ids(1, 16000)} | past
    return export_torch(path, Step(), inputs, ["logits", *names], "dynamo")


MODELS: dict[str, Builder] = {
    "mobilenet_v2": partial(vision, "mobilenet_v2", "legacy"),
    "mobilenet_v3": partial(vision, "mobilenet_v3_large", "legacy"),
    "efficientnet": partial(vision, "efficientnet_b0", "legacy"),
    "shufflenet": partial(vision, "shufflenet_v2_x1_0", "legacy"),
    "densenet": partial(vision, "densenet121", "legacy"),
    "lraspp": partial(
        vision, "lraspp_mobilenet_v3_large", "legacy", output="out", weights_backbone=None
    ),
    "convnext": partial(modern, "convnext_tiny", ls_init_value=0.5),
    "swin": partial(modern, "swin_tiny_patch4_window7_224"),
    **{build.__name__: build for build in (detr, whisper, wav2vec2, t5, llama)},
}


def main() -> None:
    export(MODELS, __doc__)
