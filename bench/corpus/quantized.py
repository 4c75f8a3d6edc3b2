"""Export models in the reduced precisions and the fused forms that people deploy.

    python bench/run.py export quantized OUTDIR [NAME...]

The folders are laid out as those of `export models`. Each also has the outputs of the f32 original
in float/, since two right runs of a quantised model can differ by a step at every layer.
"""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnx

from corpus import models
from corpus.models import Builder, Tensors

Converter = Callable[[Path, Path], None]


def made_of(original: Builder, convert: Converter, path: Path) -> Tensors:
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "model.onnx")
        inputs = original(source)
        models.save_tensors(path.parent / "float", models.run_unoptimised(source, inputs))
        convert(source, path)
    return inputs


def published(_: Path, path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), path)


def dynamic(source: Path, path: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(source, path, per_channel=True)


def static(form: str, activations: str, source: Path, path: Path) -> None:
    from onnxruntime import quantization

    class Images:
        batches = ({"x": models.normal((1, 3, 224, 224), seed)} for seed in range(8))

        def get_next(self) -> Any:
            return next(self.batches, None)

    kinds = {"quant_format": quantization.QuantFormat[form]}
    kinds["activation_type"] = quantization.QuantType[activations]
    quantization.quantize_static(source, path, Images(), per_channel=True, **kinds)


def four_bits(source: Path, path: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True)
    quantizer.process()
    onnx.save(quantizer.model.model, path)


def halved(source: Path, path: Path) -> None:
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(source))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(path))


def fused(source: Path, path: Path) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(source), "bert", 12, 384, opt_level=0).save_model_to_file(str(path))


def resnet50(path: Path) -> Tensors:
    return models.export_timm(path, "resnet50.a1_in1k", "legacy")


def mobilenetv2(path: Path) -> Tensors:
    import timm
    import torch

    torch.manual_seed(0)
    module = timm.create_model("mobilenetv2_100")
    # Its weights are random, so the normalisations must learn what keeps the activations in range.
    with torch.no_grad():
        for _ in range(30):
            module(torch.randn(2, 3, 224, 224))
    return models.export_torch(path, module, {"x": models.image()}, ["logits"], "legacy")


RECIPES: dict[str, tuple[Builder, Converter]] = {
    "minilm_int8": (models.minilm, published),
    "bert_int8": (models.bert, dynamic),
    "resnet50_qdq": (resnet50, partial(static, "QDQ", "QUInt8")),
    "resnet18_qlinear": (models.resnet18, partial(static, "QOperator", "QUInt8")),
    "mobilenetv2_qdq": (mobilenetv2, partial(static, "QDQ", "QInt8")),
    "minilm_q4": (models.minilm, four_bits),
    "minilm_f16": (models.minilm, halved),
    "bert_f16": (models.bert, halved),
    "minilm_fused": (models.minilm, fused),
}


def main() -> None:
    models.export({name: partial(made_of, *recipe) for name, recipe in RECIPES.items()}, __doc__)
