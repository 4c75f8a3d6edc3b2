"""Write single-operator models, in the folder layout of models.py.

    python bench/run.py export ops OUTDIR [NAME...]

All are f32 with static shapes and seeded values. Weights are initializers, as in a real
model, so a runtime may repack them when it loads. Names give the sizes:

    matmul_MxKxN                      MxK input times KxN constant
    conv_<in>to<out>_<H>_k<k>s<s>     HxH input, bias and ReLU: the 11 shapes in ResNet18
    depthwise_<C>_<H>_k3s1            bias, no activation
    softmax_, layernorm_, rmsnorm_    rows x columns, normalised along each row
    globalavgpool_NxCxHxW
    call_overhead                     ReLU of one element: the cost of a call that does nothing

rmsnorm is the opset 23 operator; rmsnorm_expanded is the six nodes that exporters write for
it at older opsets, for runtimes that lack the operator.
"""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx.helper import make_node

from corpus.models import Builder, Tensors, export, normal, save_graph

MATMULS = [(256, 256, 256), (1024, 1024, 1024), (128, 768, 3072), (1, 768, 3072)]
SOFTMAXES = [(14, 185), (1536, 128), (128, 50257)]
# (input channels, output channels, input size, kernel size, stride)
RESNET18_CONVS = [
    (3, 64, 224, 7, 2),
    (64, 64, 56, 3, 1),
    (64, 128, 56, 3, 2),
    (64, 128, 56, 1, 2),
    (128, 128, 28, 3, 1),
    (128, 256, 28, 3, 2),
    (128, 256, 28, 1, 2),
    (256, 256, 14, 3, 1),
    (256, 512, 14, 3, 2),
    (256, 512, 14, 1, 2),
    (512, 512, 7, 3, 1),
]


def matmul(m: int, k: int, n: int, path: Path) -> Tensors:
    nodes = [make_node("MatMul", ["x", "w"], ["y"])]
    return save_graph(path, nodes, {"x": normal((m, k))}, ["y"], {"w": normal((k, n), 1, k**-0.5)})


def conv_relu(ins: int, outs: int, size: int, k: int, stride: int, path: Path) -> Tensors:
    window: dict[str, Any] = {"kernel_shape": [k, k], "strides": [stride] * 2, "pads": [k // 2] * 4}
    nodes = [make_node("Conv", ["x", "w", "b"], ["c"], **window), make_node("Relu", ["c"], ["y"])]
    weights = {"w": normal((outs, ins, k, k), 1, (ins * k * k) ** -0.5), "b": normal([outs], 2)}
    return save_graph(path, nodes, {"x": normal((1, ins, size, size))}, ["y"], weights)


def depthwise(channels: int, size: int, path: Path) -> Tensors:
    window: dict[str, Any] = {"kernel_shape": [3, 3], "pads": [1] * 4}
    nodes = [make_node("Conv", ["x", "w", "b"], ["y"], group=channels, **window)]
    weights = {"w": normal((channels, 1, 3, 3), 1, 1 / 3), "b": normal([channels], 2)}
    return save_graph(path, nodes, {"x": normal((1, channels, size, size))}, ["y"], weights)


def softmax(rows: int, columns: int, path: Path) -> Tensors:
    nodes = [make_node("Softmax", ["x"], ["y"], axis=-1)]
    return save_graph(path, nodes, {"x": normal((rows, columns), scale=3)}, ["y"])


def layernorm(rows: int, columns: int, path: Path) -> Tensors:
    nodes = [make_node("LayerNormalization", ["x", "scale", "bias"], ["y"], axis=-1)]
    weights = {"scale": 1 + normal([columns], 1, 0.1), "bias": normal([columns], 2, 0.1)}
    return save_graph(path, nodes, {"x": normal((rows, columns))}, ["y"], weights)


def rmsnorm(rows: int, columns: int, path: Path) -> Tensors:
    nodes = [make_node("RMSNormalization", ["x", "scale"], ["y"], axis=-1, epsilon=1e-6)]
    weights = {"scale": 1 + normal([columns], 1, 0.1)}
    return save_graph(path, nodes, {"x": normal((rows, columns))}, ["y"], weights, opset=23)


def rmsnorm_expanded(rows: int, columns: int, path: Path) -> Tensors:
    nodes = [
        make_node("Pow", ["x", "two"], ["squares"]),
        make_node("ReduceMean", ["squares"], ["mean"], axes=[-1]),
        make_node("Add", ["mean", "epsilon"], ["guarded"]),
        make_node("Sqrt", ["guarded"], ["rms"]),
        make_node("Div", ["x", "rms"], ["unit"]),
        make_node("Mul", ["unit", "scale"], ["y"]),
    ]
    weights = {
        "two": np.array(2, np.float32),
        "epsilon": np.array(1e-6, np.float32),
        "scale": 1 + normal([columns], 1, 0.1),
    }
    return save_graph(path, nodes, {"x": normal((rows, columns))}, ["y"], weights)


def global_average_pool(shape: tuple[int, ...], path: Path) -> Tensors:
    nodes = [make_node("GlobalAveragePool", ["x"], ["y"])]
    return save_graph(path, nodes, {"x": normal(shape)}, ["y"])


def call_overhead(path: Path) -> Tensors:
    return save_graph(path, [make_node("Relu", ["x"], ["y"])], {"x": normal((1, 1))}, ["y"])


OPS: dict[str, Builder] = {
    **{"matmul_{}x{}x{}".format(*s): partial(matmul, *s) for s in MATMULS},
    **{"conv_{}to{}_{}_k{}s{}".format(*s): partial(conv_relu, *s) for s in RESNET18_CONVS},
    "depthwise_128_56_k3s1": partial(depthwise, 128, 56),
    **{"softmax_{}x{}".format(*s): partial(softmax, *s) for s in SOFTMAXES},
    "layernorm_128x768": partial(layernorm, 128, 768),
    "rmsnorm_128x4096": partial(rmsnorm, 128, 4096),
    "rmsnorm_expanded_128x4096": partial(rmsnorm_expanded, 128, 4096),
    "globalavgpool_1x2048x7x7": partial(global_average_pool, (1, 2048, 7, 7)),
    "call_overhead": call_overhead,
}


def main() -> None:
    export(OPS, __doc__)
