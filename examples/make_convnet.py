"""Write convnet.onnx: a small residual classifier with seeded, untrained weights.

pip install onnx
python examples/make_convnet.py
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

CLASSES = 10


class Network:
    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def add(self, op: str, name: str, inputs: list[str], **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def parameters(self, name: str, shape: tuple[int, ...]) -> list[str]:
        """A layer's weights and bias, scaled to keep its outputs near 1."""
        weights = self.random.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape)
        named = {f"{name}_w": weights, f"{name}_b": self.random.normal(0, 0.1, shape[0])}
        self.weights += [numpy_helper.from_array(x.astype(np.float32), n) for n, x in named.items()]
        return list(named)

    def conv(self, name: str, x: str, ins: int, outs: int, stride: int = 1) -> str:
        inputs = [x, *self.parameters(name, (outs, ins, 3, 3))]
        return self.add("Conv", name, inputs, pads=[1] * 4, strides=[stride] * 2)


def build() -> onnx.ModelProto:
    net = Network()
    x = net.add("Relu", "relu1", [net.conv("conv1", "image", 3, 16)])
    skip = net.add("MaxPool", "pool", [x], kernel_shape=[2, 2], strides=[2, 2])
    x = net.add("Relu", "relu2", [net.conv("conv2", skip, 16, 16)])
    x = net.add("Add", "residual", [net.conv("conv3", x, 16, 16), skip])
    x = net.conv("conv4", net.add("Relu", "relu3", [x]), 16, 32, stride=2)
    x = net.add("GlobalAveragePool", "average", [net.add("Relu", "relu4", [x])])
    x = net.add("Flatten", "features", [x])
    x = net.add("Gemm", "logits", [x, *net.parameters("logits", (CLASSES, 32))], transB=1)
    net.add("Softmax", "probabilities", [x])

    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, 32, 32])
    result = helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, [1, CLASSES])
    graph = helper.make_graph(net.nodes, "convnet", [image], [result], net.weights)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])


if __name__ == "__main__":
    model = build()
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, Path(__file__).with_name("convnet.onnx"))
