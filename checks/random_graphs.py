"""Random valid ONNX graphs. ONNX Runtime evaluates each node as it is added.

It also evaluates the node on shadows, which are copies of the operands with noise in their last
digits. How far an element's shadows stray says how much rounding may change that element.
"""

from __future__ import annotations

import os
import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

OPSET = 21
SIZES = [1, 2, 3, 4, 5, 7, 8, 13, 16, 17, 24, 33]
MAX_ELEMENTS = 60_000
MAX_MAGNITUDE = 1e15
STEP = 3.7
SHADOWS, NOISE = 6, 2e-6
# An element may differ by this many times the distance of its farthest shadow.
MARGIN = 50
# What these make of exact values is exact too, and so is safe to compare, sort or round.
EXACT = set(
    "Abs Neg Relu Max Min Transpose Reshape Slice Split Concat Pad Gather Tile Expand Where "
    "MaxPool ReduceMax ReduceMin TopK Trilu DepthToSpace SpaceToDepth Unsqueeze "
    "Less GreaterOrEqual Equal ArgMax Hardmax Shape".split()
)
# For other operators the standard leaves NaN and infinities open, or ONNX Runtime clamps them.
TAKES_ANY_NUMBER = set(
    "Abs Neg Transpose Reshape Slice Split Concat Pad Gather Tile Expand Where Shape Less Equal "
    "GreaterOrEqual Add Sub Mul Div Mean Sqrt Floor Round MatMul Einsum Conv ConvTranspose CumSum "
    "AveragePool ReduceSum ReduceMean ReduceL1 ReduceL2 ReduceSumSquare BatchNormalization".split()
)
# ONNX Runtime spells these with terms that cancel, so its error is a share of the largest operand.
CANCELLING = {"Resize", "InstanceNormalization", "GroupNormalization", "BatchNormalization"}
# ONNX Runtime's error in these is a share of 1, or of the operand, however small the result is.
COARSE = set(
    "Sigmoid Erf Gelu Elu Selu Softplus Mish HardSwish HardSigmoid Sin Cos Log LogSoftmax "
    "Loop Scan ReduceLogSumExp InstanceNormalization GroupNormalization BatchNormalization".split()
)
Tensors = dict[str, np.ndarray]


class Unfit(Exception):
    """The node is not valid, or its result is too large or ill-conditioned to compare."""


@dataclass
class Value:
    name: str
    array: np.ndarray
    is_exact: bool = True
    shadows: list[np.ndarray] = field(default_factory=list)

    def tolerance(self) -> np.ndarray:
        """Of each element. It is not finite where rounding may give any value."""
        if self.is_exact:
            return np.zeros(self.shape)
        with np.errstate(invalid="ignore"):
            distances = np.abs(np.array(self.shadows, np.float64) - self.array)
        return np.asarray(MARGIN * distances.max(axis=0) + 1e-30)

    @property
    def shape(self) -> list[int]:
        return list(self.array.shape)

    @property
    def rank(self) -> int:
        return self.array.ndim


def evaluate(model: onnx.ModelProto, output: str, runs: list[Tensors]) -> list[np.ndarray]:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = ort.InferenceSession(model.SerializeToString(), options)
    return [session.run([output], inputs)[0] for inputs in runs]


def declared(value: Value, shape: Sequence[int | str] | None = None) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(value.array.dtype)
    return helper.make_tensor_value_info(value.name, kind, shape)


def model_of(*parts: Any) -> onnx.ModelProto:
    graph = helper.make_graph(parts[0], "random", *parts[1:])
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])


class Graph:
    def __init__(self, seed: int) -> None:
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[Value] = []
        self.results: list[Value] = []
        shape: list[Any] = self.random.choices(SIZES, k=self.random.randint(2, 4))
        shape[0] = self.random.randint(1, 3) if len(shape) > 2 else shape[0]
        self.recipes = RECIPES
        if self.random.random() < 0.15:
            shape = [self.random.randint(1, 2), *self.random.choices([13, 16, 24, 33], k=3)]
            self.recipes = RECIPES + [dense_window, siblings] * 8
        x = self.delicate(self.uniform(shape))
        y = x.copy() if self.random.random() < 0.15 else self.delicate(self.uniform(shape))
        self.inputs = [self.value("x", x), self.value("y", y)]
        other = self.random.randrange(1, len(shape))
        self.named = {"batch": shape[0], "length": shape[other]}
        shape[0], shape[other] = self.named
        self.input_shape = shape

    @staticmethod
    def draw(seed: int) -> Graph:
        graph = Graph(seed)
        wanted = graph.random.randint(2, 9)
        while len(graph.results) < wanted:
            floats = [v for v in graph.inputs + graph.results if v.array.dtype == np.float32]
            x = floats[-1] if graph.random.random() < 0.7 else graph.random.choice(floats)
            try:
                graph.results.append(graph.random.choice(graph.recipes)(graph, x))
            except Unfit:
                pass
        return graph

    def finish(self) -> tuple[onnx.ModelProto, Tensors, list[Value]]:
        """The model, its inputs and its outputs."""
        outputs = [v for v in self.results[:-1] if self.random.random() < 0.3] + self.results[-1:]
        model = model_of(
            self.nodes,
            [declared(each, self.input_shape) for each in self.inputs],
            [declared(each) for each in outputs],
            [numpy_helper.from_array(each.array, each.name) for each in self.constants],
        )
        return model, {v.name: v.array for v in self.inputs}, outputs

    def value(self, name: str, array: np.ndarray) -> Value:
        return Value(name, array, shadows=[self.noisy(array) for _ in range(SHADOWS)])

    def noisy(self, array: np.ndarray, least: Any = 0) -> np.ndarray:
        if array.dtype.kind != "f":
            return array
        size = np.where(np.isfinite(array), np.abs(array) + least, 0)
        return np.asarray(array + NOISE * size * self.uniform(array.shape), array.dtype)

    def delicate(self, array: np.ndarray) -> np.ndarray:
        """Often gives it values that a careless rewrite gets wrong."""
        kind = self.random.randrange(14)
        places = self.numbers.integers(array.size, size=self.random.randint(1, 3))
        if kind < 4:
            array.flat[places] = [np.nan, self.random.choice([-np.inf, np.inf]), 1e6, -9999][kind]
        elif kind == 4:
            array[...] = array[..., :1] * self.random.choice([1, 100])
        elif kind == 5:
            array[...] = np.round(array * 40) * np.float32(STEP)
        elif kind == 6:
            array[..., self.random.randrange(array.shape[-1]) :] = 0
        return array

    def uniform(self, shape: Sequence[int], scale: float = 1) -> np.ndarray:
        return np.asarray(self.numbers.uniform(-scale, scale, shape), np.float32)

    def constant(self, value: Any, dtype: Any = np.int64) -> Value:
        self.constants.append(self.value(f"c{len(self.constants)}", np.asarray(value, dtype)))
        return self.constants[-1]

    def weights(self, shape: Sequence[int], terms: int = 1) -> Value:
        return self.constant(self.uniform(shape, 1.5 / terms**0.5), np.float32)

    def partner(self, x: Value) -> Value:
        """Something that broadcasts to `x`: an earlier value if there is one, or a constant."""

        def fits(other: Value) -> bool:
            pairs = zip(reversed(other.shape), reversed(x.shape), strict=False)
            is_float = other.array.dtype == np.float32
            return is_float and other.rank <= x.rank and all(a in (1, b) for a, b in pairs)

        earlier = [each for each in self.inputs + self.results if fits(each)]
        if earlier and self.random.random() < 0.6:
            return self.random.choice(earlier)
        kept = x.shape[self.random.randint(0, x.rank) :]
        return self.weights([self.random.choice([1, size, size]) for size in kept])

    def axis(self, x: Value) -> int:
        require(x.rank > 0)
        return self.random.randrange(-x.rank, x.rank)

    def small(self, count: int, least: int, most: int) -> list[int]:
        return [self.random.randint(least, most) for _ in range(count)]

    def add(
        self,
        op: str,
        *inputs: Value | None,
        outputs: int = 1,
        exact: bool = False,
        captured: Sequence[Value] = (),
        **settings: Any,
    ) -> Value:
        """One of the node's outputs. It is `exact` if it must be rounded just as it is written."""
        names = [f"v{len(self.nodes)}_{n}" for n in range(outputs)]
        node = helper.make_node(op, [v.name if v else "" for v in inputs], names, **settings)
        given = {each.name: each for each in [*inputs, *captured] if each}
        ends = [helper.make_empty_tensor_value_info(name) for name in names]
        model = model_of([node], [declared(each) for each in given.values()], ends)
        is_finite = all(np.isfinite(each.array).all() for each in given.values())
        require(is_finite or op in TAKES_ANY_NUMBER)
        is_exact = (exact or op in EXACT) and all(each.is_exact for each in given.values())
        runs = [{name: each.array for name, each in given.items()}]
        for n in range(0 if is_exact else SHADOWS):
            runs.append({name: each.shadows[n] for name, each in given.items()})
        name = self.random.choice(names)
        try:
            array, *shadows = evaluate(model, name, runs)
        except Exception as error:
            raise Unfit from error
        require(0 < array.size <= MAX_ELEMENTS and array.ndim <= 5)
        is_float = array.dtype.kind == "f"
        sizes = np.abs(array[np.isfinite(array) | is_finite]) if is_float else np.zeros(0)
        require(bool((sizes <= MAX_MAGNITUDE).all()))
        self.nodes.append(node)
        if is_exact or not is_float:
            return self.value(name, array)
        least = float(op in COARSE)
        if op in CANCELLING and inputs[0]:
            least = max(least, float(np.abs(inputs[0].array).max()))
        return Value(name, array, False, [self.noisy(own, least) for own in shadows])


def require(condition: bool) -> None:
    if not condition:
        raise Unfit


def unary(g: Graph, x: Value) -> Value:
    ops = "Abs Neg Relu Sigmoid Tanh Erf Exp Gelu Elu Selu Softplus Softsign Mish HardSwish "
    return g.add(g.random.choice((ops + "HardSigmoid LeakyRelu Sin Cos Atan").split()), x)


def positive(g: Graph, x: Value) -> Value:
    return g.add("Add", g.add("Abs", x), g.constant(0.5, np.float32))


def of_positive(g: Graph, x: Value) -> Value:
    return g.add(g.random.choice(["Sqrt", "Log", "Reciprocal"]), positive(g, x))


def binary(g: Graph, x: Value) -> Value:
    op = g.random.choice(["Add", "Add", "Sub", "Mul", "Mul", "Max", "Min", "Mean", "Div"])
    if op == "Div":
        return g.add(op, x, positive(g, g.partner(x)))
    return g.add(op, *g.random.sample([x, g.partner(x)], 2))


def choice(g: Graph, x: Value) -> Value:
    other = g.partner(x)
    require(x.is_exact and other.is_exact)
    test = g.add(g.random.choice(["Less", "GreaterOrEqual", "Equal"]), x, other)
    return g.add("Where", test, g.partner(x), x)


def stepped(g: Graph, x: Value) -> Value:
    require(x.is_exact)
    step = g.constant(STEP, np.float32)
    whole = g.add(
        g.random.choice(["Floor", "Round"]), g.add("Div", x, step, exact=True), exact=True
    )
    return whole if g.random.random() < 0.5 else g.add("Sub", x, g.add("Mul", whole, step))


def cancelling(g: Graph, x: Value) -> Value:
    other = g.partner(x)
    if g.random.random() < 0.5:
        both = g.add("Mul", x, other)
        return g.add("Sub", both, both)
    squares = [g.add("Mul", each, each, exact=True) for each in (x, other)]
    return g.add("Sqrt", g.add("Abs", g.add("Sub", *squares, exact=True)))


def reduction(g: Graph, x: Value) -> Value:
    op = "Reduce" + g.random.choice("Sum Mean Max Min L1 L2 SumSquare LogSumExp".split())
    axes = sorted({g.axis(x) % x.rank for _ in range(g.random.randint(1, 2))})
    return g.add(op, x, g.constant(axes), keepdims=int(g.random.random() < 0.7))


def along_axis(g: Graph, x: Value) -> Value:
    axis, flags = g.axis(x), g.small(2, 0, 1)
    op = g.random.choice("Softmax LogSoftmax CumSum LayerNormalization TopK ArgMax Hardmax".split())
    if op == "CumSum":
        return g.add(op, x, g.constant(axis), reverse=flags[0], exclusive=flags[1])
    if op == "LayerNormalization":
        gain, bias = (g.weights(x.shape[axis:]) for _ in range(2))
        return g.add(op, x, gain, bias, axis=axis, epsilon=0.01)
    require(x.is_exact or "Softmax" in op)
    if op == "TopK":
        k = g.constant(g.small(1, 1, x.shape[axis]))
        return g.add(op, x, k, axis=axis, largest=flags[0], outputs=2)
    return g.add(op, x, axis=axis)


def product(g: Graph, x: Value) -> Value:
    require(x.rank >= 2)
    if g.random.random() < 0.6:
        return g.add("MatMul", x, g.weights([x.shape[-1], g.random.choice(SIZES)], x.shape[-1]))
    other = g.partner(x)
    if g.random.random() < 0.5:
        return g.add("Einsum", x, other, equation="...ik,...jk->...ij")
    order = [*range(other.rank - 2), other.rank - 1, other.rank - 2]
    return g.add("MatMul", x, g.add("Transpose", other, perm=order))


def siblings(g: Graph, x: Value) -> Value:
    """Products of one operand, which the rules may merge."""
    require(x.rank >= 2)
    shape = [x.shape[-1], g.random.choice([16, 32, 48])]
    first, second, third = (g.add("MatMul", x, g.weights(shape, shape[0])) for _ in range(3))
    return g.add("Add", g.add("Mul", first, second), third)


def dense_window(g: Graph, x: Value) -> Value:
    """A convolution that the rules may give to Winograd's algorithm."""
    require(x.rank == 4)
    weights = g.weights([g.random.choice([16, 24, 33]), x.shape[1], 3, 3], 9 * x.shape[1])
    return g.add("Conv", x, weights, pads=[g.random.randint(0, 1)] * 4)


def window(g: Graph, x: Value) -> Value:
    require(x.rank >= 3)
    rank, channels = x.rank - 2, x.shape[1]
    kernel = [3] * rank if g.random.random() < 0.4 else g.small(rank, 1, 4)
    pads = [g.random.randrange(size) for size in kernel * 2]
    settings: dict[str, Any] = {"kernel_shape": kernel, "pads": pads}
    if g.random.random() < 0.5:
        settings["strides"] = g.small(rank, 1, 3)
    op = g.random.choice(["Conv", "Conv", "Conv", "ConvTranspose", "MaxPool", "AveragePool"])
    if "Pool" in op:
        # ONNX Runtime pads a window that is larger than the image, which the standard does not.
        require(all(size <= length for size, length in zip(kernel, x.shape[2:], strict=True)))
        return g.add(op, x, **settings, ceil_mode=g.random.randint(0, 1))
    groups = g.random.choice([1, 1, channels] + [n for n in (2, 4) if channels % n == 0])
    own = g.random.choice(SIZES if groups == 1 else [1, 1, 2, 5])
    shape = [own * groups, channels // groups] if op == "Conv" else [channels, own]
    weights = g.weights(shape + kernel, channels // groups * int(np.prod(kernel)))
    settings["dilations"] = g.small(rank, 1, 1 + (g.random.random() < 0.3))
    return g.add(op, x, weights, g.weights([own * groups]), group=groups, **settings)


def by_channel(g: Graph, x: Value) -> Value:
    require(x.rank >= 3)
    gain, bias, mean = (g.weights(x.shape[1:2]) for _ in range(3))
    op = g.random.choice(["Batch", "Instance", "Group"]) + "Normalization"
    extra = [mean, positive(g, mean)] if op.startswith("Batch") else []
    groups: dict[str, Any] = {"num_groups": g.random.choice([1, 2, 4])} if "Group" in op else {}
    return g.add(op, x, gain, bias, *extra, epsilon=0.01, **groups)


def resize(g: Graph, x: Value) -> Value:
    require(x.rank == 4)
    sizes = x.shape[:2] + [g.random.choice([2 * n, 3 * n, n + 3, n // 2 + 2]) for n in x.shape[2:]]
    mode = g.random.choice(["linear", "cubic", "nearest"])
    transforms = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]
    # Other ratios have ties, which rounding in f32 decides.
    require(mode != "nearest" or all(a % b == 0 for a, b in zip(sizes, x.shape, strict=True)))
    how = g.random.choice(transforms[: 2 if mode == "nearest" else 4])
    return g.add(
        "Resize", x, None, None, g.constant(sizes), mode=mode, coordinate_transformation_mode=how
    )


def transpose(g: Graph, x: Value) -> Value:
    require(x.rank > 1)
    return g.add("Transpose", x, perm=g.random.sample(range(x.rank), x.rank))


def reshape(g: Graph, x: Value) -> Value:
    """Joins two axes or splits one, with the shape computed as exporters do."""
    axis = g.axis(x) % x.rank
    is_joined = g.random.random() < 0.5
    middle = [-1] if is_joined else g.random.sample([-1, g.random.choice([1, 2, 3, 4])], 2)
    parts = [g.add("Shape", x, end=axis)] if axis > 0 else []
    parts.append(g.constant(middle))
    if axis + 1 + is_joined < x.rank:
        parts.append(g.add("Shape", x, start=axis + 1 + is_joined))
    return g.add("Reshape", x, g.add("Concat", *parts, axis=0))


def cut(g: Graph, x: Value) -> Value:
    axis = g.axis(x)
    size = x.shape[axis]
    if g.random.random() < 0.3:
        return g.add("Split", x, axis=axis, num_outputs=2, outputs=2)
    start, end = (g.random.choice([g.random.randint(-size, size), n]) for n in (0, 2**63 - 1))
    step = g.random.choice([1, 1, 2, -1])
    bounds = [end, start] if step < 0 else [start, end]
    return g.add("Slice", x, *(g.constant([n]) for n in (*bounds, axis, step)))


def grow(g: Graph, x: Value) -> Value:
    op, axis = g.random.choice(["Concat", "Concat", "Pad", "Tile", "Expand"]), g.axis(x)
    if op == "Concat":
        return g.add(op, *g.random.sample([x, g.partner(x), unary(g, x)], 2), axis=axis)
    if op == "Pad":
        mode = g.random.choice(["constant", "constant", "edge", "reflect"])
        pads = g.constant(g.small(2, 0, min(3, x.shape[axis] - 1)))
        return g.add(op, x, pads, None, g.constant([axis]), mode=mode)
    if op == "Tile":
        return g.add(op, x, g.constant(g.small(x.rank, 1, 2)))
    return g.add(op, g.partner(x), g.add("Shape", x))


def index(g: Graph, x: Value) -> Value:
    op, axis = g.random.choice(["Gather", "ScatterElements", "ScatterND", "Trilu"]), g.axis(x)
    size = x.shape[axis]
    if op == "Trilu":
        return g.add(op, x, g.constant(g.random.randint(-2, 2)), upper=g.random.randint(0, 1))
    if op == "Gather":
        places = g.numbers.integers(-size, size, g.small(g.random.randint(0, 2), 1, 4))
        return g.add(op, x, g.constant(places), axis=axis)
    if op == "ScatterND":
        rows = g.numbers.permutation(x.shape[0])[: g.random.randint(1, 3), None]
        return g.add(op, x, g.constant(rows), g.weights([len(rows), *x.shape[1:]]))
    shape = [g.random.randint(1, n) for n in x.shape]
    places, how = g.numbers.integers(-size, size, shape), g.random.choice(["add", "max", "mul"])
    return g.add(op, x, g.constant(places), g.weights(shape), axis=axis, reduction=how)


def subgraph(g: Graph, signature: str, nodes: str) -> onnx.GraphProto:
    """Names that start with `_` are its own."""
    text = re.sub(r"\b_", f"s{len(g.nodes)}_", f"body {signature} {{ {nodes} }}")
    return onnx.parser.parse_graph(text)


def branch(g: Graph, x: Value) -> Value:
    require(x.is_exact)
    test = g.add("Less", g.add("ReduceMax", x, keepdims=0), g.constant(0.9, np.float32))
    ops = g.random.sample(["Neg", "Abs", "Relu", "Identity"], 2)
    then, otherwise = (subgraph(g, "() => (_y)", f"_y = {op}({x.name})") for op in ops)
    return g.add("If", test, captured=[x], then_branch=then, else_branch=otherwise)


def repetition(g: Graph, x: Value) -> Value:
    step = "_t = Tanh(_old) _new = Sub(_t, {0}) _slice = Abs(_new)"
    if g.random.random() < 0.5:
        nodes = step.format(x.name) + " _more = Identity(_on)"
        body = subgraph(g, "(int64 _n, bool _on, _old) => (bool _more, _new, _slice)", nodes)
        steps = g.constant(g.random.randint(1, 5))
        return g.add("Loop", steps, g.constant(True, bool), x, outputs=2, body=body)
    axis = g.axis(x)
    start = g.add("ReduceSum", x, g.constant([axis]), keepdims=0)
    body = subgraph(g, "(_old, _row) => (_new, _slice)", step.format("_row"))
    ways: dict[str, Any] = {"scan_input_axes": [axis], "scan_input_directions": g.small(1, 0, 1)}
    return g.add("Scan", start, x, outputs=2, body=body, num_scan_inputs=1, **ways)


def selection(g: Graph, x: Value) -> Value:
    """Its size depends on the data."""
    require(x.is_exact and x.rank > 0)
    limit, axis = g.constant(g.random.uniform(-1, 1), np.float32), g.axis(x) % x.rank
    if g.random.random() < 0.3:
        return g.add("Unique", x, outputs=4, sorted=g.random.randint(0, 1), exact=True)
    if g.random.random() < 0.5:
        places = g.add("Transpose", g.add("NonZero", g.add("Less", x, limit), exact=True))
        return g.add("GatherND", x, places, exact=True)
    require(x.rank > 1)
    others = g.constant([n for n in range(x.rank) if n != axis])
    is_kept = g.add("Less", limit, g.add("ReduceMax", x, others, keepdims=0))
    return g.add("Compress", x, is_kept, axis=axis, exact=True)


RECIPES: list[Callable[[Graph, Value], Value]] = [
    *[unary, binary, window, product] * 3,
    *[reduction, along_axis, transpose, reshape, grow] * 2,
    *[of_positive, choice, by_channel, resize, cut, index, stepped, cancelling],
    *[branch, repetition, selection],
]
