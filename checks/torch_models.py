"""Runs architectures of timm and transformers, with seeded weights, through `torch.compile`.

    python checks/torch_models.py [NAME...]

Each must be within 1e-4 of eager mode's largest value, with no operator left to PyTorch.
"""

from __future__ import annotations

import sys
import time
import warnings
from pathlib import Path

import torch

import raddle

sys.path.append(str(Path(__file__).resolve().parent.parent / "bench"))

from suite.torch_peer import image_model, text_model

IMAGE_MODELS = """
    resnet18 resnext26ts seresnet18 densenet121 vgg11_bn mobilenetv2_050 mobilenetv3_small_075
    efficientnet_b0 tf_efficientnetv2_b0 regnety_002 ghostnet_050 convnext_atto inception_v3
    nf_regnet_b0 vit_tiny_patch16_224 deit3_small_patch16_224 swin_tiny_patch4_window7_224
    mixer_s32_224 poolformer_s12 mobilevit_xxs levit_128s edgenext_xx_small
""".split()
TEXT_MODELS = """
    bert roberta distilbert albert electra deberta-v2 gpt2 gpt_neox opt llama qwen3 gemma2 phi
""".split()
TOLERANCE = 1e-4


def main() -> int:
    warnings.filterwarnings("error", "these operators", raddle.CompileWarning)
    failures = 0
    for name in sys.argv[1:] or IMAGE_MODELS + TEXT_MODELS:
        torch.manual_seed(0)
        torch.compiler.reset()
        sizes = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
        sizes |= {"intermediate_size": 256, "num_key_value_heads": 2}
        function, arguments = (
            text_model(name, **sizes) if name in TEXT_MODELS else image_model(name)
        )
        with torch.no_grad():
            # A gain or a head that starts as zeros would hide what comes before it.
            for own in function.parameters() if isinstance(function, torch.nn.Module) else ():
                own += 0 if own.any() else 0.1 * torch.randn_like(own)
            wanted, start = function(*arguments), time.perf_counter()
            try:
                found = torch.compile(function, backend="raddle")(*arguments)
            except Exception as cause:
                failures += 1
                print(f"{name}: FAILED: {cause}", flush=True)
                continue
        error = float((found - wanted).abs().max() / wanted.abs().max())
        failures += not error <= TOLERANCE
        print(f"{name}: error {error:.1e}, {time.perf_counter() - start:.1f} s", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
