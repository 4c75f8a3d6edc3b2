"""Write small single-node models for testing, in the folder layout of bench/corpus/models.py.

    python checks/export_cases.py OUTDIR [NAME...]

They add to ONNX's own node tests: odd and long sizes, constant operands, and attributes that are
easy to get wrong. Each case is written at the first and the last opset from 11 to 20 that allows
it, and wherever the operator's definition changes in between, as OPERATOR_NUMBER_OPSET.
"""

from __future__ import annotations

import itertools
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

sys.path.append(str(Path(__file__).resolve().parent.parent / "bench"))

from corpus.models import Builder, Tensors, export, normal, save_graph

FIRST_OPSET, LAST_OPSET = 11, 20
# The opset from which these attributes are inputs instead.
BECOMES_INPUT = {
    "Squeeze": ("axes", 13),
    "Unsqueeze": ("axes", 13),
    "Split": ("split", 13),
    "ReduceSum": ("axes", 13),
    **{f"Reduce{kind}": ("axes", 18) for kind in ("Max", "Mean", "Min", "Prod")},
}
I64 = np.iinfo(np.int64)


@dataclass
class Const:
    """An operand that is an initializer. A plain array is an input, and None is left out."""

    value: np.ndarray


Operand = np.ndarray | Const | None


@dataclass
class Case:
    op: str
    operands: list[Operand]
    attributes: dict[str, Any] = field(default_factory=dict)
    since: int = FIRST_OPSET
    outputs: int = 1

    def opsets(self) -> list[int]:
        def version(opset: int) -> int:
            return onnx.defs.get_schema(self.op, opset).since_version

        allowed = range(self.since, LAST_OPSET + 1)
        changes = {opset for opset in allowed if version(opset) == opset}
        return sorted(changes | {self.since, max(self.since, LAST_OPSET)})

    def write(self, opset: int, path: Path) -> Tensors:
        operands, attributes = list(self.operands), dict(self.attributes)
        moved, since = BECOMES_INPUT.get(self.op, ("", 0))
        if moved in attributes and opset >= since:
            operands.append(ints(*attributes.pop(moved)))
        names = ["" if x is None else f"x{n}" for n, x in enumerate(operands)]
        named = dict(zip(names, operands, strict=True))
        inputs = {name: x for name, x in named.items() if isinstance(x, np.ndarray)}
        constants = {name: x.value for name, x in named.items() if isinstance(x, Const)}
        outputs = [f"y{n}" for n in range(self.outputs)]
        node = helper.make_node(self.op, names, outputs, **attributes)
        return save_graph(path, [node], inputs, outputs, constants, opset)


SEEDS = itertools.count()


def x(*shape: int) -> np.ndarray:
    return np.asarray(normal(shape, next(SEEDS)))


def w(*shape: int) -> Const:
    return Const(x(*shape))


def whole(low: int, high: int, *shape: int, dtype: type = np.int64) -> np.ndarray:
    return np.asarray(np.random.default_rng(next(SEEDS)).integers(low, high, shape), dtype)


def truth(*shape: int) -> np.ndarray:
    return x(*shape) > 0


def ints(*values: int) -> Const:
    return Const(np.array(values, np.int64))


def scalar(value: float, dtype: type = np.float32) -> Const:
    return Const(np.array(value, dtype))


def elementwise() -> Iterator[Case]:
    for op in ["Abs", "Ceil", "Erf", "Exp", "Floor", "Identity", "Neg", "Relu", "Sigmoid", "Tanh"]:
        yield Case(op, [3 * x(3, 37)])
    for op in ["Log", "Reciprocal", "Sqrt"]:
        yield Case(op, [abs(x(3, 37)) + 0.1])
    for op in ["Add", "Sub", "Mul", "Div"]:
        yield Case(op, [x(2, 1, 19), abs(x(3, 1)) + 0.5])
        yield Case(op, [whole(-50, 50, 5, 7, dtype=np.int32), whole(1, 9, 7, dtype=np.int32)])
    for op in ["Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"]:
        yield Case(op, [whole(0, 3, 5, 19), whole(0, 3, 19)], since=12)
    for op in ["And", "Or", "Xor"]:
        yield Case(op, [truth(3, 1, 19), truth(4, 19)])
    for op in ["Max", "Min", "Sum"]:
        yield Case(op, [x(3, 19), x(19), x(2, 1, 1)])
    special = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1.5, -2.7], np.float32)
    yield Case("IsNaN", [special])
    yield Case("Cast", [special], {"to": TensorProto.BOOL})
    yield Case("Cast", [9 * x(41)], {"to": TensorProto.INT32})
    yield Case("Cast", [x(41)], {"to": TensorProto.FLOAT16})
    yield Case("Cast", [whole(-999, 999, 41)], {"to": TensorProto.INT8})
    yield Case("Cast", [truth(41)], {"to": TensorProto.FLOAT})
    yield Case("CastLike", [whole(-9, 9, 41), w(1)], since=15)
    yield Case("Not", [truth(3, 19)])
    yield Case("Where", [truth(3, 1), x(2, 3, 19), scalar(-np.inf)])
    for exponent in [2, 3, -1, 0.5, 2.5]:
        yield Case("Pow", [abs(x(3, 19)) + 0.5, scalar(exponent)])
    yield Case("Pow", [x(3, 19), whole(0, 4, 19)], since=12)
    yield Case("Clip", [x(3, 19), scalar(-0.5), scalar(0.7)])
    yield Case("Clip", [x(3, 19), None, x()])
    yield Case("Clip", [x(3, 19), scalar(1), scalar(-1)], since=12)
    yield Case("LeakyRelu", [x(3, 19)], {"alpha": 0.3})
    yield Case("PRelu", [x(2, 3, 19), w(3, 1)])
    yield Case("HardSigmoid", [4 * x(3, 19)], {"alpha": 0.3})
    yield Case("HardSwish", [4 * x(3, 19)], since=14)
    for approximate in ["none", "tanh"]:
        yield Case("Gelu", [3 * x(3, 37)], {"approximate": approximate}, since=20)


def products() -> Iterator[Case]:
    shapes: list[tuple[tuple[int, ...], tuple[int, ...]]] = [
        ((13, 29), (29, 37)),
        ((2, 3, 7, 9), (3, 9, 17)),
        ((2, 1, 5, 9), (3, 9, 1)),
        ((9,), (2, 9, 17)),
        ((5, 33), (33,)),
        ((33,), (33,)),
    ]
    for a, b in shapes:
        yield Case("MatMul", [x(*a), x(*b)])
        yield Case("MatMul", [x(*a), w(*b)])
    yield Case("MatMul", [whole(-9, 9, 5, 7), whole(-9, 9, 7, 19)])
    yield Case("Gemm", [x(7, 9), w(19, 9), w(19)], {"transB": 1})
    yield Case("Gemm", [x(9, 7), x(9, 19), x(7, 1)], {"transA": 1, "alpha": 0.5, "beta": -2.0})
    yield Case("Gemm", [w(7, 9), x(9, 19)], {"alpha": 3.0})


def windows() -> Iterator[Case]:
    settings: list[dict[str, Any]] = [
        {},
        {"pads": [1, 1, 1, 1]},
        {"pads": [0, 2, 1, 0], "strides": [2, 3]},
        {"auto_pad": "SAME_UPPER", "strides": [2, 2]},
        {"auto_pad": "SAME_LOWER", "strides": [2, 2]},
        {"auto_pad": "VALID", "strides": [1, 2]},
    ]
    for setting in settings:
        yield Case("Conv", [x(2, 5, 10, 11), w(19, 5, 3, 3), w(19)], setting)
        for op in ["MaxPool", "AveragePool"]:
            yield Case(op, [x(2, 5, 10, 11) - 2], setting | {"kernel_shape": [3, 3]})
    yield Case("Conv", [x(1, 17, 7, 7), w(35, 17, 1, 1)], {"strides": [2, 2]})
    yield Case("Conv", [x(1, 32, 13, 14), w(48, 32, 3, 3)], {"pads": [1] * 4})
    yield Case("Conv", [x(1, 3, 12, 9), x(4, 3, 3, 2), x(4)], {"dilations": [2, 3]})
    yield Case("Conv", [x(1, 6, 9, 9), w(9, 2, 3, 3)], {"group": 3})
    yield Case("Conv", [x(1, 19, 9, 9), w(19, 1, 3, 3), w(19)], {"group": 19, "pads": [1] * 4})
    yield Case("Conv", [x(2, 3, 37), w(5, 3, 4)], {"pads": [2, 1]})
    yield Case("Conv", [x(1, 2, 5, 6, 7), w(3, 2, 2, 3, 3)], {"pads": [1] * 6})
    rounded = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
    yield Case("MaxPool", [x(1, 3, 8, 9)], rounded)
    yield Case("MaxPool", [x(1, 3, 9, 9)], {"kernel_shape": [2, 3], "dilations": [3, 2]})
    for counts in [0, 1]:
        yield Case("AveragePool", [x(1, 3, 8, 9)], rounded | {"count_include_pad": counts}, 19)
    for op in ["GlobalAveragePool", "GlobalMaxPool"]:
        yield Case(op, [x(2, 19, 5, 7)])


def reductions() -> Iterator[Case]:
    for op in ["ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"]:
        yield Case(op, [x(3, 4, 19)], {"axes": [-1]})
        yield Case(op, [x(3, 4, 19)], {"axes": [1, 0], "keepdims": 0})
        yield Case(op, [x(3, 5)])
    yield Case("ReduceSum", [x(3, 5)], {"noop_with_empty_axes": 1}, since=13)
    for op in ["Softmax", "LogSoftmax"]:
        for axis in [{}, {"axis": 1}, {"axis": -1}]:
            yield Case(op, [4 * x(2, 5, 37) + 100], axis)
    statistics: list[Operand] = [w(5), w(5), w(5), Const(abs(x(5)) + 0.1)]
    yield Case("BatchNormalization", [x(2, 5, 3, 7), *statistics], {"epsilon": 0.01})
    yield Case("LayerNormalization", [x(3, 5, 37), w(37), w(37)], since=17)
    yield Case("LayerNormalization", [x(3, 5, 7), w(5, 7)], {"axis": 1}, since=17, outputs=3)
    yield Case("RMSNormalization", [x(3, 37), w(37)], since=23)


def rearrangements() -> Iterator[Case]:
    yield Case("Reshape", [x(2, 3, 20), ints(0, -1, 4)])
    yield Case("Reshape", [x(6, 35), ints(7, 10, 3)])
    yield Case("Reshape", [x(1, 1), ints()])
    yield Case("Reshape", [x(3, 0), ints(0, 5)], {"allowzero": 1}, since=14)
    for axis in [0, -1, 3]:
        yield Case("Flatten", [x(2, 3, 5)], {"axis": axis})
    yield Case("Squeeze", [x(1, 3, 1, 5)])
    yield Case("Squeeze", [x(1, 3, 1, 5)], {"axes": [-2]})
    yield Case("Unsqueeze", [x(3, 5)], {"axes": [-1, 1]})
    yield Case("Transpose", [x(17, 3, 19)])
    yield Case("Transpose", [x(2, 3, 4, 19)], {"perm": [0, 2, 3, 1]})
    yield Case("Expand", [x(3, 1), ints(2, 1, 19)])
    yield Case("Tile", [x(2, 3), ints(3, 7)])
    yield Case("Concat", [x(2, 3, 5), w(2, 1, 5), x(2, 0, 5), x(2, 4, 5)], {"axis": 1})
    yield Case("Concat", [x(3, 17), x(3, 5)], {"axis": -1})
    yield Case("Split", [x(3, 21)], {"axis": 1, "split": [17, 4]}, outputs=2)
    yield Case("Split", [x(7, 3)], {"num_outputs": 3}, since=18, outputs=3)
    yield Case("Slice", [x(5, 37), ints(1, -20), ints(-1, I64.max)])
    yield Case("Slice", [x(5, 37), ints(I64.max - 1), ints(I64.min), ints(-1), ints(-3)])
    yield Case("Slice", [x(5, 37), ints(4), ints(2), ints(0)])
    yield Case("Pad", [x(3, 19), ints(1, -2, 0, 3), scalar(1.5)])
    yield Case("Pad", [x(3, 19), ints(2, 1), None, ints(-1)], since=18)
    positions: list[Operand] = [whole(-7, 7, 2, 5), Const(whole(-7, 7, 9)), ints(6, 4, 2)]
    for indices in [*positions, scalar(-1, np.int64)]:
        yield Case("Gather", [x(7, 19), indices])
    yield Case("Gather", [w(3, 7), whole(-7, 7, 19, dtype=np.int32)], {"axis": 1})
    yield Case("GatherElements", [x(3, 7), whole(-7, 7, 2, 19)], {"axis": 1})
    yield Case("GatherND", [x(4, 4, 19), whole(-4, 4, 5, 2)])
    yield Case("GatherND", [x(3, 4, 5), whole(0, 4, 3, 2, 1)], {"batch_dims": 1}, since=12)


def generators() -> Iterator[Case]:
    yield Case("Shape", [x(2, 3, 5)])
    yield Case("Shape", [x(2, 3, 5)], {"start": -2, "end": 9}, since=15)
    yield Case("Size", [x(2, 3, 5)])
    yield Case("Constant", [], {"value": numpy_helper.from_array(x(3, 5))})
    yield Case("Constant", [], {"value_ints": [3, -5]}, since=12)
    yield Case("ConstantOfShape", [ints(3, 19)], {"value": numpy_helper.from_array(x(1))})
    yield Case("Range", [scalar(value, np.int64) for value in (10, -3, -4)])
    yield Case("Range", [scalar(value) for value in (0.5, 9, 0.25)])


def searches() -> Iterator[Case]:
    for k, largest in [(1, 1), (11, 0), (300, 1)]:
        ties = whole(-40, 40, 2, 1301).astype(np.float32)
        yield Case("TopK", [ties, ints(k)], {"largest": largest}, since=20, outputs=2)
    for flags in [{}, {"reverse": 1, "exclusive": 1}]:
        yield Case("CumSum", [x(300, 3), scalar(0, np.int64)], flags, since=20)
    rows = np.array([[3, -1], [0, 2], [3, 4]])
    yield Case("ScatterND", [x(4, 5, 19), rows, x(3, 19)], {"reduction": "add"}, since=20)
    yield Case("ScatterND", [x(4, 5, 19), Const(rows[:2]), x(2, 19)], since=20)
    yield Case("Pad", [x(3, 5), ints(1, 11, -1, 7)], {"mode": "wrap"}, since=20)
    for order in (0, 1):
        window = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
        yield Case(
            "MaxPool", [x(2, 3, 7, 6)], window | {"storage_order": order}, since=20, outputs=2
        )


def recurrences() -> Iterator[Case]:
    lengths = np.array([9, 2, 5], np.int32)
    kinds: list[tuple[str, int, dict[str, Any]]] = [
        ("RNN", 1, {"activations": ["Relu", "Tanh"], "clip": 0.8}),
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {}),
    ]
    for op, gates, more in kinds:
        weights = [Const(x(2, gates * 19, size) / 4) for size in (5, 19)]
        operands: list[Operand] = [x(9, 3, 5), *weights, w(2, gates * 38), lengths, x(2, 3, 19)]
        operands += [x(2, 3, 19), w(2, 57)] if op == "LSTM" else []
        settings = {"direction": "bidirectional", "hidden_size": 19} | more
        yield Case(op, operands, settings, since=20, outputs=2 + (op == "LSTM"))


def builders() -> dict[str, Builder]:
    found: dict[str, Builder] = {}
    counts: Counter[str] = Counter()
    families = [elementwise, products, windows, reductions, rearrangements, generators]
    for family in [*families, searches, recurrences]:
        for case in family():
            counts[case.op] += 1
            for opset in case.opsets():
                found[f"{case.op}_{counts[case.op]}_{opset}"] = partial(case.write, opset)
    return found


if __name__ == "__main__":
    export(builders(), __doc__)
