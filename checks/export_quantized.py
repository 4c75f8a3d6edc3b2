"""Export tiny models with the operators and the types of quantisers, as export_faults.py does.

    python checks/export_quantized.py OUTDIR [NAME...]

Weights of 8 bits have only 7, because ONNX Runtime's products saturate on processors without VNNI.
A quantised result may be off by one step, where its last bit decides a tie.
"""

from __future__ import annotations

import re
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from tiny_models import Case, Suite, f32, i32, i64, integers, uniform

# isort: split
from corpus.models import Tensors, normal

SUITE = Suite()
MS = "com.microsoft."
FLOATS = ["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"]


def case(name: str, nodes: str, inputs: Tensors, constants: Tensors, **more: Any) -> None:
    used = {key: value for key, value in constants.items() if key in re.findall(r"\w+", nodes)}
    SUITE.cases[name] = "quantized", partial(Case, nodes, inputs, used, **more)


def typed(values: Any, name: str) -> np.ndarray:
    return np.array(values).astype(helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name)))


def u8(*shape: int, seed: int = 0) -> np.ndarray:
    return integers(shape, 0, 255, seed).astype(np.uint8)


def weights(*shape: int, seed: int = 1) -> np.ndarray:
    return integers(shape, -64, 63, seed).astype(np.int8)


STEPS = {"sa": f32(0.02), "sb": f32(0.03), "sy": f32(0.045)}
STEPS |= {"za": np.array(120, np.uint8), "zb": np.array(3, np.uint8), "zy": np.array(99, np.uint8)}
ONE_STEP: dict[str, Any] = {"rtol": 0, "atol": 2}


def elementwise() -> None:
    pair = {"a": u8(2, 3, 5, 7), "b": u8(3, 1, 7, seed=1)}
    one = {"a": pair["a"]}
    for name, inputs, call in [
        ("mul", pair, "Mul(a, sa, za, b, sb, zb, sy, zy)"),
        ("add_broadcast", pair, "Add(a, sa, za, b, sb, zb, sy, zy)"),
        ("sigmoid", one, "Sigmoid(a, sb, za, sa, zb)"),
        ("leaky_relu", one, "LeakyRelu <alpha = 0.2> (a, sa, za, sy, zy)"),
        ("softmax", one, "Softmax <axis = -1, opset = 13> (a, sb, za, unit, none)"),
        ("global_pool", one, "GlobalAveragePool(a, sa, za, sa, zy)"),
        (
            "average_pool",
            one,
            "AveragePool <kernel_shape = [3, 2], pads = [1, 0, 1, 1]> (a, sa, za, sy, zy)",
        ),
        ("concat", one, "Concat <axis = 1> (sy, zy, a, sa, za, a, sb, zb)"),
        ("where", pair | {"c": u8(7) > 99}, "Where(c, a, sa, za, b, sb, zb, sy, zy)"),
    ]:
        constants = STEPS | {"unit": f32(1 / 256), "none": np.array(0, np.uint8)}
        case(f"qlinear_{name}", f"y = {MS}QLinear{call}", inputs, constants, rtol=0, atol=1)


def products() -> None:
    columns = {"w": weights(70, 40), "sw": uniform((40,), 0.001, 0.002)}
    columns |= {"zw": np.zeros(40, np.int8), "bias": normal((40,)), **STEPS}
    whole = columns | {"w": weights(40, 70), "c": i32(integers((40,), -9999, 9999))}
    gemm = f"y = {MS}QGemm <transB = 1, alpha = 0.5> (a, sa, za, w, sw, zw, c"
    case("qgemm", f"{gemm}, sy, zy)", {"a": u8(9, 70)}, whole, rtol=0, atol=1)
    case("qgemm_to_float", f"{gemm})", {"a": u8(1, 70)}, whole)
    nodes = f"y = {MS}MatMulIntegerToFloat(a, w, sa, sw, za, zw, bias)"
    case("matmul_to_float", nodes, {"a": u8(2, 9, 70)}, columns)
    nodes, any_rows = f"y = {MS}DynamicQuantizeMatMul(x, w, sw, zw, bias)", {"rows": "1..99"}
    unsigned = columns | {"w": u8(70, 40), "zw": u8(40)}
    case("dynamic_matmul", nodes, {"x": normal((9, 70))}, unsigned)
    shapes = {"x": ["rows", 70]}
    case("dynamic_rows", nodes, {"x": normal((9, 70))}, columns, shapes=shapes, ranges=any_rows)
    nodes = f"y = {MS}QAttention <num_heads = 2> (a, w, bias, sa, sw, mask, za, zw)"
    heads = {"w": weights(16, 48), "sw": f32(0.004), "zw": np.array(0, np.int8)}
    inputs = {"a": u8(2, 5, 16), "mask": i32([5, 3])}
    case("qattention", nodes, inputs, heads | STEPS | {"bias": normal((48,))})

    nodes = f"""y, h = {MS}DynamicQuantizeLSTM <hidden_size = 8, direction = "bidirectional">
        (x, w, r, b, , , , , sw, zw, sr, zr)"""
    layer = {"w": weights(2, 10, 32), "r": weights(2, 8, 32, seed=2), "b": normal((2, 64))}
    layer |= {"sw": uniform((2, 32), 0.004, 0.01), "zw": np.zeros((2, 32), np.int8)}
    layer |= {"sr": f32([0.01, 0.02]), "zr": np.zeros(2, np.int8)}
    case("dynamic_lstm", nodes, {"x": normal((6, 3, 10))}, layer, outputs="y h")


def pairs() -> None:
    """Layers between quantise and dequantise, as the static quantiser writes them."""
    for name, (channels, filters, groups, taps, stride) in {
        "stem": (3, 32, 1, 7, 2),
        "winograd": (64, 32, 1, 3, 1),
        "pointwise": (24, 40, 1, 1, 1),
        "depthwise": (24, 24, 24, 3, 2),
        "groups": (24, 48, 3, 3, 1),
    }.items():
        nodes = f"""q = QuantizeLinear(x, sa, za) a = DequantizeLinear(q, sa, za)
            k = DequantizeLinear <axis = 0> (w, sw)
            c = Conv <group = {groups}, strides = [{stride}, {stride}], pads = {[taps // 2] * 4}>
                (a, k, bias)
            y = QuantizeLinear(c, sy, zy)"""
        layer = {"w": weights(filters, channels // groups, taps, taps), "bias": normal((filters,))}
        layer |= {"sw": uniform((filters,), 0.001, 0.003), **STEPS}
        case(f"qdq_{name}", nodes, {"x": normal((1, channels, 23, 24))}, layer, **ONE_STEP)


def blocks() -> None:
    for bits, rows, depth, zeros in [
        (4, 1, 200, ""),
        (4, 9, 160, "packed"),
        (4, 9, 96, "real"),
        (8, 9, 96, "packed"),
        (2, 3, 160, "packed"),
    ]:
        count, columns = -(-depth // 32), 72
        layer = {"w": u8(columns, count, 4 * bits), "s": uniform((columns * count,), 0.01, 0.1)}
        layer |= {"packed": u8(columns * -(-count * bits // 8)), "bias": normal((columns,))}
        layer |= {"real": uniform((columns * count,), 0, 15)}
        nodes = f"""y = {MS}MatMulNBits <K = {depth}, N = {columns}, bits = {bits}, block_size = 32>
            (x, w, s, {zeros}, , bias)"""
        name = f"n_bits_{bits}_{zeros or 'middle'}"
        case(name, nodes, {"x": normal((rows, depth))}, layer, atol=2e-3)
    table = {"s": uniform((10, 3), 0.01, 0.1)}
    for name, data, zero in [
        ("bytes", u8(10, 24), None),
        ("bytes_with_zeros", u8(10, 24), u8(10, 2)),
        ("int4", typed(integers((10, 48), -8, 7), "INT4"), typed(integers((10, 3), -8, 7), "INT4")),
        ("uint4", typed(integers((10, 48), 0, 15), "UINT4"), None),
    ]:
        last, given = ("", {}) if zero is None else (", z", {"z": zero})
        nodes = f"y = {MS}GatherBlockQuantized <block_size = 16> (d, rows, s{last})"
        inputs = {"rows": i64([[9, 0, -2], [3, 3, 1]])}
        case(f"gather_{name}", nodes, inputs, table | {"d": data} | given, opset=21)


def formats() -> None:
    round_trip = "q = QuantizeLinear {} (x, s, z) y = DequantizeLinear(q, s, z)"
    exact: dict[str, Any] = {"rtol": 0, "atol": 0, "opset": 25}
    for name in "INT4", "UINT4", "INT2", "UINT2":
        constants = {"s": f32(0.25), "z": typed(1, name)}
        x = {"x": np.arange(-40, 41, dtype=np.float32) / 8}
        case(f"round_trip_{name.lower()}", round_trip.format(""), x, constants, **exact)
    sizes = np.outer(2.0 ** np.arange(-20, 18), np.arange(32, 64) / 32).ravel()
    x = {"x": f32([*sizes, *-sizes, 0, np.nan])}
    for name in FLOATS:
        constants = {"s": f32(2), "z": typed(0, name)}
        case(f"round_trip_{name.lower()}", round_trip.format(""), x, constants, **exact)
        nodes = f"q = Cast <to = {getattr(TensorProto, name)}, saturate = 0> (x) "
        answers = {"y": typed(x["x"], name).astype(np.float32)}
        nodes += "y = Cast <to = 1> (q)"
        case(f"overflow_{name.lower()}", nodes, x, {}, answers=answers, ort_runs_it=False, **exact)
    # NumPy's types say what each code means.
    for name, count in [*((each, 256) for each in [*FLOATS, "FLOAT8E8M0"]), ("FLOAT4E2M1", 16)]:
        codes = np.arange(count, dtype=np.uint8).view(typed(0, name).dtype)
        answers = {"y": codes.astype(np.float32)}
        nodes = "w = Cast <to = 1> (codes) y = Mul(w, x)"
        given = {"x": f32([1])}, {"codes": codes}
        case(f"codes_{name.lower()}", nodes, *given, answers=answers, ort_runs_it=False, **exact)


if __name__ == "__main__":
    for group in elementwise, products, pairs, blocks, formats:
        group()
    SUITE.main(__doc__)
