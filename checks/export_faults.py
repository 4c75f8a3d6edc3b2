"""Export tiny models that are easy to get wrong, to run slowly or to refuse.

    python checks/export_faults.py OUTDIR [NAME...]

The folders are laid out as by bench/corpus/models.py, and each also has a case.json:

    kind         wrong: the values are at stake; slow: the time; refused: that the model runs at all
    rtol, atol   each element is within atol + rtol * |expected|; NaNs and infinities must match
    flags        what raddle needs besides the model and its inputs, such as ranges of sizes
    compile_s    only where the time to compile is at stake: the most that it should take

Expected values come from ONNX Runtime with optimisations off, unless a case gives its own answers.
A case is written only if ONNX Runtime with its default optimisations stays within half the
tolerance. It runs each slow case in 0.3 to 20 ms on one thread. Outputs must also have the expected
shapes and types.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import helper

from tiny_models import Case, Suite, f16, f32, i8, i32, i64, integers, u8, uniform

# isort: split
from corpus.models import Tensors, normal

INF, NAN = np.inf, np.nan


def shuffled(count: int, seed: int = 0) -> np.ndarray:
    return i64(np.random.default_rng(seed).permutation(count))


def filters(*shape: int) -> np.ndarray:
    """Weights of a convolution that keep its results near unit scale."""
    return normal(shape, 1, float(np.prod(shape[1:])) ** -0.5)


def recurrent(gates: int, features: int, hidden: int, directions: int = 1) -> Tensors:
    """The weights `w` and `r` of an RNN (1 gate), a GRU (3) or an LSTM (4)."""
    return {
        "w": normal((directions, gates * hidden, features), 1, features**-0.5),
        "r": normal((directions, gates * hidden, hidden), 2, 0.5 * hidden**-0.5),
    }


def changed(x: np.ndarray, index: Any, value: float) -> np.ndarray:
    x[index] = value
    return x


SUITE = Suite()
wrong, slow, refused = map(SUITE.kind, ("wrong", "slow", "refused"))

# Wrong: f16 between nodes


@wrong
def f16_layer_norm_spelled_out() -> Case:
    """Rows of a few hundred normalise to unit variance, though their squares do not fit f16."""
    nodes = """
        mean = ReduceMean <axes = [-1]> (x)
        centred = Sub(x, mean)
        squares = Pow(centred, two)
        variance = ReduceMean <axes = [-1]> (squares)
        padded = Add(variance, epsilon)
        deviation = Sqrt(padded)
        y = Div(centred, deviation)
    """
    constants = {"two": f16(2), "epsilon": f16(1e-5)}
    return Case(nodes, {"x": f16(normal((4, 64), 0, 200))}, constants, rtol=1e-2, atol=1e-2)


@wrong
def f16_rms_norm_spelled_out() -> Case:
    """A row with one activation of 400 comes out with a root mean square of 1."""
    nodes = """
        squares = Pow(x, two)
        mean = ReduceMean <axes = [-1]> (squares)
        padded = Add(mean, epsilon)
        root = Sqrt(padded)
        scale = Reciprocal(root)
        y = Mul(x, scale)
    """
    x = f16(changed(normal((4, 96), 0, 20), np.s_[:, 7], 400))
    return Case(nodes, {"x": x}, {"two": f16(2), "epsilon": f16(1e-5)}, rtol=1e-2, atol=1e-2)


@wrong
def f16_residual_then_cast() -> Case:
    """A sum of two f16 tensors that passes 65,504 is still finite in the f32 norm that reads it."""
    nodes = """
        total = Add(x, update)
        wide = Cast <to = 1> (total)
        squares = Mul(wide, wide)
        mean = ReduceMean <axes = [-1]> (squares)
        root = Sqrt(mean)
        unit = Div(wide, root)
        y = Cast <to = 10> (unit)
    """
    x, update = (f16(changed(normal((3, 32), seed, 500), np.s_[:, 4], 40000)) for seed in (0, 1))
    return Case(nodes, {"x": x, "update": update}, rtol=1e-2, atol=1e-2)


@wrong
def f16_linear_attention_f32_state() -> Case:
    """An f32 state beside f16 activations stays f32, and so can hold 100,000."""
    nodes = """y, state = LinearAttention
        <q_num_heads = 1, kv_num_heads = 1, update_rule = "linear", scale = 1.0> (q, k, v, past)"""
    ones = np.ones((1, 8, 4), np.float16)
    inputs: Tensors = {
        "q": ones / 64,
        "k": ones,
        "v": ones / 2,
        "past": f32(np.full((1, 1, 4, 4), 1e5)),
    }
    return Case(nodes, inputs, outputs="y state", opset=27, rtol=2e-3, atol=0)


# Wrong: algebra that changes exact results


@wrong
def product_minus_itself() -> Case:
    """A product less that same product is 0."""
    inputs = {"a": normal((64,), 0, 1000), "b": normal((64,), 1, 1000)}
    return Case("m = Mul(a, b) y = Sub(m, m)", inputs, rtol=0, atol=1e-6)


@wrong
def root_of_equal_squares() -> Case:
    """The root of a*a - b*b is 0 where a equals b, and never NaN."""
    nodes = "aa = Mul(a, a) bb = Mul(b, b) gap = Sub(aa, bb) y = Sqrt(gap)"
    return Case(nodes, {"a": uniform((64,), 1, 9), "b": uniform((64,), 1, 9)})


@wrong
def floor_of_quotient() -> Case:
    """Multiples of 3.7, divided by 3.7 and rounded down, are what a true division gives."""
    x = np.arange(1, 257, dtype=np.float32) * f32(3.7)
    return Case("q = Div(x, step) y = Floor(q)", {"x": x}, {"step": f32(3.7)})


@wrong
def remainder_of_multiples() -> Case:
    """x % 3.7, as PyTorch exports it, is about 0 at multiples of 3.7 and not about 3.7."""
    nodes = "q = Div(x, step) whole = Floor(q) m = Mul(whole, step) y = Sub(x, m)"
    x = np.arange(1, 257, dtype=np.float32) * f32(3.7)
    return Case(nodes, {"x": x}, {"step": f32(3.7)}, atol=1e-3)


@wrong
def quantize_ties() -> Case:
    """Values halfway between two steps go to the even one."""
    x = (np.arange(255, dtype=np.float32) + f32(0.5)) * f32(3.7)
    constants = {"scale": f32(3.7), "zero": u8(0)}
    return Case("y = QuantizeLinear(x, scale, zero)", {"x": x}, constants, rtol=0, atol=0)


@wrong
def log_of_softmax() -> Case:
    """A class 87.1 to 87.3 below the best has that log-probability, and not minus infinity."""
    x = changed(uniform((4, 16), -87.3, -87.1), np.s_[:, 0], 0)
    return Case("p = Softmax(x) y = Log(p)", {"x": x}, atol=1e-2)


@wrong
def layer_norm_flat_row() -> Case:
    """A row whose elements are all equal normalises to 0, however large they are."""
    x = np.repeat(uniform((8, 1), 1000, 9000), 768, axis=1)
    constants = {"gain": f32(np.ones(768)), "bias": f32(np.zeros(768))}
    return Case("y = LayerNormalization(x, gain, bias)", {"x": x}, constants, atol=1e-3)


# Wrong: values that reach outputs which do not depend on them

CONV_3X3 = "y = Conv <pads = [1, 1, 1, 1]> (x, w)"


@wrong
def conv_one_nan() -> Case:
    """One NaN pixel reaches only the 3x3 outputs around it."""
    x = changed(normal((1, 64, 28, 28)), (0, 5, 13, 14), NAN)
    return Case(CONV_3X3, {"x": x}, {"w": filters(64, 64, 3, 3)}, rtol=1e-3, atol=1e-3)


@wrong
def conv_one_outlier() -> Case:
    """One pixel of 1e9 leaves alone the outputs whose windows do not hold it."""
    x = changed(normal((1, 64, 28, 28)), (0, 5, 13, 14), 1e9)
    return Case(CONV_3X3, {"x": x}, {"w": filters(64, 64, 3, 3)}, rtol=1e-3, atol=1e-3)


@wrong
def conv_zero_region() -> Case:
    """Outputs whose windows hold only zeros are exactly 0, so a mask made from them is right."""
    nodes = "c = Conv <pads = [1, 1, 1, 1]> (x, w) y = Greater(c, zero)"
    x = changed(uniform((1, 64, 28, 28), 0.5, 1), np.s_[..., 13:], 0)
    constants = {"w": np.abs(filters(64, 64, 3, 3)), "zero": f32(0)}
    return Case(nodes, {"x": x}, constants, rtol=0, atol=0)


@wrong
def conv_transpose_one_nan() -> Case:
    """One NaN pixel reaches only the 3x3 outputs that its kernel covers."""
    x = changed(normal((1, 4, 6, 6)), (0, 1, 2, 3), NAN)
    return Case("y = ConvTranspose <strides = [2, 2]> (x, w)", {"x": x}, {"w": filters(4, 4, 3, 3)})


@wrong
def grid_sample_far_border() -> Case:
    """With border padding, a point however far outside reads the nearest edge."""
    x, grid = uniform((1, 1, 4, 4), 1, 2), f32([[[[-1e20, -0.25], [0.25, -1e20], [-1e20, -1e20]]]])
    edges = x[0, 0, [1, 0, 0], [0, 2, 0]].reshape(1, 1, 1, 3)
    nodes = 'y = GridSample <padding_mode = "border"> (x, grid)'
    return Case(nodes, {"x": x, "grid": grid}, answers={"y": edges})


@wrong
def grid_sample_zeros_beside_inf() -> Case:
    """With zero padding, a point outside reads 0 even if the nearest edge is infinite."""
    x = changed(uniform((1, 1, 4, 4), 1, 2), np.s_[..., 3], INF)
    grid = f32([[[[3, 0], [2, -0.5], [-0.6, 0.1]]]])
    return Case('y = GridSample <padding_mode = "zeros"> (x, grid)', {"x": x, "grid": grid})


@wrong
def conv_no_data_marker() -> Case:
    """A strip of -9999 beside small measurements leaves those that it does not touch alone."""
    x = changed(normal((1, 32, 30, 30), 0, 0.01), np.s_[..., 9:12], -9999)
    w = np.abs(filters(32, 32, 3, 3))
    return Case(CONV_3X3, {"x": x}, {"w": w}, rtol=1e-4, atol=1e-6)


@wrong
def conv_picks_one_channel() -> Case:
    """A filter that copies one quiet channel is not disturbed by the loud ones that it ignores."""
    x = normal((1, 32, 28, 28)) * f32([1e-6] + [1] * 31).reshape(32, 1, 1)
    w = changed(changed(filters(32, 32, 3, 3), 0, 0), (0, 0, 1, 1), 1)
    return Case(
        "c = Conv <pads = [1, 1, 1, 1]> (x, w) y = Gather <axis = 1> (c, first)",
        {"x": x},
        {"w": w, "first": i64(0)},
        atol=1e-12,
    )


@wrong
def conv_reads_only_padding() -> Case:
    """A filter that looks only upwards gives exactly 0 in the first row."""
    w = changed(filters(32, 32, 3, 3), np.s_[:, :, 1:], 0)
    nodes = "c = Conv <pads = [1, 1, 1, 1]> (x, w) y = Gather <axis = 2> (c, first)"
    return Case(nodes, {"x": normal((1, 32, 28, 28))}, {"w": w, "first": i64(0)}, atol=0)


@wrong
def resize_beside_inf() -> Case:
    """A pixel that falls on one of the source's takes no share of that one's neighbours."""
    nodes = """y = Resize
        <mode = "linear", coordinate_transformation_mode = "align_corners"> (x, "", "", sizes)"""
    x, y = f32([[[[1, 3, INF]]]]), f32([[[[1, 2, 3, INF, INF]]]])
    return Case(nodes, {"x": x}, {"sizes": i64(y.shape)}, answers={"y": y}, ort_runs_it=False)


@wrong
def batch_norm_at_its_mean() -> Case:
    """Values near a large mean keep their digits."""
    x = f32(4096 + np.arange(32).reshape(1, 2, 4, 4) / 64)
    constants = {"g": f32([1, 1]), "b": f32([0, 0]), "m": f32([4096] * 2), "v": f32([0.09] * 2)}
    nodes = "y = BatchNormalization <epsilon = 0.0> (x, g, b, m, v)"
    answers = {"y": f32((x - 4096) / 0.3)}
    return Case(nodes, {"x": x}, constants, answers=answers, ort_runs_it=False, atol=0)


# Wrong: corners of the specification


@wrong
def explicit_cast_to_f16() -> Case:
    """A cast to f16 rounds and overflows, even if the next node casts it back."""
    nodes = "narrow = Cast <to = 10> (x) y = Cast <to = 1> (narrow)"
    answers = {"y": f32([1, 2048, INF, 0])}
    x = f32([1.0001, 2049, 7e4, 1e-9])
    return Case(nodes, {"x": x}, answers=answers, ort_runs_it=False, rtol=0, atol=0)


@wrong
def power_of_large_integers() -> Case:
    """An integer power is exact, though it has more digits than f64 holds."""
    x, answers = i64([3, -7, 5]), {"y": i64([3**39, -(7**21), 5**27])}
    inputs = {"x": x, "n": i64([39, 21, 27])}
    return Case("y = Pow(x, n)", inputs, answers=answers, ort_runs_it=False, rtol=0, atol=0)


@wrong
def default_domain_twice() -> Case:
    """Of two imports of the default domain the highest counts, so Softmax takes one axis."""
    x = normal((2, 3, 4))
    return Case("y = Softmax(x)", {"x": x}, opset=13, earlier_imports=[("", 11)])


@wrong
def reduce_l2_int32() -> Case:
    """The norm of (30000, 40000) is 50000, though its square does not fit int32."""
    x = i32([[30000, 40000], [3, 4], [-120000, 50000]])
    return Case("y = ReduceL2 <axes = [1]> (x)", {"x": x}, rtol=0, atol=0)


@wrong
def reduce_mean_int32() -> Case:
    """The mean of four values near 2e9 is near 2e9, though their sum does not fit int32."""
    x = i32(2_000_000_000 + 4 * np.arange(8).reshape(2, 4))
    return Case("y = ReduceMean <axes = [1]> (x)", {"x": x}, rtol=0, atol=0)


@wrong
def clip_default_bound() -> Case:
    """A bound that is left out is the largest finite number, so infinity is clipped to it."""
    return Case("y = Clip(x, least)", {"x": f32([-INF, -1, 2, INF])}, {"least": f32(0)})


@wrong
def cast_of_constant_infinity() -> Case:
    """Minus infinity cast to int32 is the lowest int32, for a constant as for an input."""
    nodes = "least = Cast <to = 6> (bottom) y = Max(x, least)"
    return Case(nodes, {"x": i32([-5, 0, 7])}, {"bottom": f32(-INF)}, rtol=0, atol=0)


@wrong
def mod_sign_of_zero() -> Case:
    """A remainder of zero has the divisor's sign, which its reciprocal shows."""
    inputs = {"a": f32([-4, 4, -4, 4]), "b": f32([2, 2, -2, -2])}
    return Case("m = Mod(a, b) y = Reciprocal(m)", inputs, opset=28)


# Slow


@slow
def top_k() -> Case:
    """The best 300 of 25,200 scores take about one pass over them."""
    x = f32(shuffled(4 * 25200).reshape(4, -1))
    return Case("y, at = TopK(x, k)", {"x": x}, {"k": i64([300])}, "y at", rtol=0, atol=0)


@slow
def scatter_nd() -> Case:
    """Writing 2,000 rows into a table costs a copy and the rows."""
    at = shuffled(60000)[:2000, None]
    inputs = {"x": normal((60000, 32)), "at": at, "rows": normal((2000, 32), 1)}
    return Case("y = ScatterND(x, at, rows)", inputs)


@slow
def scatter_elements() -> Case:
    """Writing 512 cells in each row costs a copy and the cells."""
    at = np.stack([shuffled(4096, seed)[:512] for seed in range(128)])
    inputs = {"x": normal((128, 4096)), "at": at, "cells": normal(at.shape, 1)}
    return Case("y = ScatterElements <axis = 1> (x, at, cells)", inputs)


@slow
def max_unpool() -> Case:
    """Putting the maxima back in their places takes time in proportion to the image."""
    nodes = """
        most, at = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)
        y = MaxUnpool <kernel_shape = [2, 2], strides = [2, 2]> (most, at)
    """
    return Case(nodes, {"x": normal((1, 20, 64, 64))})


@slow
def dft() -> Case:
    """A transform of 4,096 points takes n log n steps."""
    return Case("y = DFT <axis = 1> (x)", {"x": normal((8, 4096, 2))}, atol=1e-2)


@slow
def stft() -> Case:
    """A spectrogram with frames of 2,048 takes n log n steps for each frame."""
    constants = {"step": i64(512), "window": f32(np.hanning(2048))}
    return Case("y = STFT(x, step, window)", {"x": normal((1, 22050, 1))}, constants, atol=1e-2)


@slow
def atan() -> Case:
    """Atan runs in vectors."""
    return Case("y = Atan(x)", {"x": normal((512, 1024), 0, 3)}, atol=1e-6)


@slow
def sin_cos() -> Case:
    """Sin and Cos run in vectors."""
    x = uniform((256, 1024), -100, 100)
    return Case("y = Sin(x) z = Cos(x)", {"x": x}, outputs="y z", atol=1e-5)


@slow
def cumsum() -> Case:
    """A running sum down the columns takes one pass, in vectors along the rows."""
    return Case("y = CumSum(x, axis)", {"x": uniform((2500, 768), 0, 1)}, {"axis": i64(0)})


@slow
def qlinear_conv() -> Case:
    """A convolution of bytes uses the processor's integer products."""
    nodes = "y = QLinearConv <pads = [1, 1, 1, 1]> (x, xs, xz, w, ws, wz, ys, yz)"
    constants = {"xs": f32(0.02), "xz": u8(128), "ys": f32(0.5), "yz": u8(128)}
    # Weights of 7 bits, so that ONNX Runtime's sums of two products cannot saturate on AVX2.
    constants |= {"w": i8(integers((64, 64, 3, 3), -63, 63, 1)), "ws": f32(0.01), "wz": i8(0)}
    return Case(nodes, {"x": u8(integers((1, 64, 56, 56), 0, 255))}, constants, rtol=0, atol=1)


@slow
def matmul_integer() -> Case:
    """A product of bytes uses the processor's integer products, and is exact."""
    constants = {"w": i8(integers((768, 768), -63, 63, 1)), "xz": u8(120)}
    x = u8(integers((128, 768), 0, 255))
    return Case("y = MatMulInteger(x, w, xz)", {"x": x}, constants, rtol=0, atol=0)


@slow
def depthwise_5x5() -> Case:
    """A depthwise 5x5 convolution is as fast as ONNX Runtime's."""
    nodes = "y = Conv <group = 240, pads = [2, 2, 2, 2]> (x, w)"
    return Case(nodes, {"x": normal((2, 240, 28, 28))}, {"w": filters(240, 1, 5, 5)})


@slow
def depthwise_7x7() -> Case:
    """A depthwise 7x7 convolution is as fast as ONNX Runtime's."""
    nodes = "y = Conv <group = 192, pads = [3, 3, 3, 3]> (x, w)"
    return Case(nodes, {"x": normal((1, 192, 28, 28))}, {"w": filters(192, 1, 7, 7)})


@slow
def gru_1000_steps() -> Case:
    """The time to compile a GRU does not grow with its steps."""
    nodes = "y = GRU <hidden_size = 64> (x, w, r)"
    return Case(nodes, {"x": normal((1000, 1, 32))}, recurrent(3, 32, 64), compile_s=5)


# Refused: the names of dimensions


@refused
def one_name_two_sizes() -> Case:
    """Tokens and a longer mask may both call their axis `sequence`."""
    inputs = {"x": normal((1, 3)), "mask": normal((1, 8), 1)}
    shapes: dict[str, list[int | str]] = {"x": [1, "sequence"], "mask": [1, "sequence"]}
    return Case("y = Concat <axis = 1> (x, mask)", inputs, shapes=shapes)


@refused
def placeholder_name() -> Case:
    """Axes that are all called `None` need not have one size."""
    return Case("y = Relu(x)", {"x": normal((2, 5, 4))}, shapes={"x": ["None", "None", 4]})


@refused
def two_names_one_batch() -> Case:
    """Two inputs whose batches have different names can be added, for a range of batches."""
    inputs = {"a": normal((3, 8)), "b": normal((3, 8), 1)}
    shapes: dict[str, list[int | str]] = {"a": ["unk__0", 8], "b": ["unk__1", 8]}
    return Case("y = Add(a, b)", inputs, shapes=shapes, ranges={"unk__0": "1..8", "unk__1": "1..8"})


@refused
def name_is_a_sum() -> Case:
    """A mask of `past + new` elements fits a cache of `past` joined to `new` tokens."""
    nodes = "all = Concat <axis = 1> (cache, x) y = Mul(all, mask)"
    inputs = {"cache": normal((1, 5)), "x": normal((1, 2), 1), "mask": normal((1, 7), 2)}
    shapes: dict[str, list[int | str]] = {
        "cache": [1, "past"],
        "x": [1, "new"],
        "mask": [1, "past + new"],
    }
    return Case(nodes, inputs, shapes=shapes, ranges={"past": "1..64", "new": "1..16"})


# Refused: ranges of sizes


@refused
def range_conv1d() -> Case:
    """One compile of a Conv1d serves every length of audio."""
    return Case(
        "y = Conv <pads = [1, 1], strides = [2]> (x, w)",
        {"x": normal((1, 4, 37))},
        {"w": filters(8, 4, 3)},
        shapes={"x": [1, 4, "time"]},
        ranges={"time": "8..128"},
    )


@refused
def range_lstm() -> Case:
    """One compile of an LSTM serves every number of steps."""
    return Case(
        "y = LSTM <hidden_size = 8> (x, w, r)",
        {"x": normal((11, 1, 4))},
        recurrent(4, 4, 8),
        shapes={"x": ["steps", 1, 4]},
        ranges={"steps": "1..32"},
    )


@refused
def range_top_k() -> Case:
    """One compile of a TopK serves every number of candidates."""
    return Case(
        "y, at = TopK(x, k)",
        {"x": normal((2, 40))},
        {"k": i64([3])},
        "y at",
        shapes={"x": [2, "candidates"]},
        ranges={"candidates": "4..100"},
    )


@refused
def range_tile() -> Case:
    """An axis with a range of sizes can be tiled."""
    return Case(
        "y = Tile(x, repeats)",
        {"x": normal((5, 4))},
        {"repeats": i64([3, 1])},
        shapes={"x": ["rows", 4]},
        ranges={"rows": "1..16"},
    )


@refused
def range_edge_pad() -> Case:
    """An axis with a range of sizes can be padded with its ends."""
    return Case(
        'y = Pad <mode = "edge"> (x, pads)',
        {"x": normal((2, 9))},
        {"pads": i64([0, 2, 0, 3])},
        shapes={"x": [2, "time"]},
        ranges={"time": "1..32"},
    )


@refused
def range_from_zero() -> Case:
    """A cache may start empty, in the same compile that serves it when it is full."""
    return Case(
        "y = Concat <axis = 1> (cache, x)",
        {"cache": normal((2, 0, 4)), "x": normal((2, 1, 4), 1)},
        shapes={"cache": [2, "past", 4]},
        ranges={"past": "0..64"},
    )


@refused
def range_image_width() -> Case:
    """One compile of a text recogniser's convolution serves every width of line."""
    return Case(
        "y = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (x, w)",
        {"x": normal((1, 3, 16, 45))},
        {"w": filters(8, 3, 3, 3)},
        shapes={"x": ["DynamicDimension.0", 3, 16, "DynamicDimension.1"]},
        ranges={"DynamicDimension.0": "1..4", "DynamicDimension.1": "16..320"},
    )


@refused
def range_static_cache() -> Case:
    """One compile writes any number of new tokens into a cache of fixed size, and attends to it."""
    nodes = """
        keys = TensorScatter <axis = 2> (old_keys, k, start)
        values = TensorScatter <axis = 2> (old_values, v, start)
        y = Attention <is_causal = 1> (q, keys, values, "", "", "", filled)
    """
    inputs = {name: normal((1, 2, 3, 8), seed) for seed, name in enumerate("qkv")}
    inputs |= {"old_keys": normal((1, 2, 16, 8), 3), "old_values": normal((1, 2, 16, 8), 4)}
    return Case(
        nodes,
        inputs | {"start": i64([4]), "filled": i64([7])},
        outputs="y keys values",
        shapes={name: [1, 2, "new", 8] for name in "qkv"},
        ranges={"new": "1..8"},
        opset=24,
    )


# Refused: attributes and types


@refused
def resize_corners_fractional() -> Case:
    """Scaling 5x7 by 1.5 with aligned corners gives 7x10, with the corners where they were."""
    nodes = """y = Resize
        <mode = "linear", coordinate_transformation_mode = "align_corners"> (x, "", scales)"""
    return Case(nodes, {"x": normal((1, 2, 5, 7))}, {"scales": f32([1, 1, 1.5, 1.5])})


@refused
def resize_linear_u8() -> Case:
    """An image of bytes can be resized linearly, to within one level."""
    x = u8(integers((1, 3, 8, 8), 0, 255))
    nodes = 'y = Resize <mode = "linear"> (x, "", "", sizes)'
    return Case(nodes, {"x": x}, {"sizes": i64([1, 3, 12, 12])}, rtol=0, atol=1)


@refused
def lstm_hard_sigmoid() -> Case:
    """An LSTM's gates may be HardSigmoid, as older Keras models have them."""
    nodes = """y = LSTM <hidden_size = 8, activations = ["HardSigmoid", "Tanh", "Tanh"],
        activation_alpha = [0.2], activation_beta = [0.5]> (x, w, r)"""
    return Case(nodes, {"x": normal((6, 2, 4), 0, 2)}, recurrent(4, 4, 8))


@refused
def rnn_3000_steps() -> Case:
    """An RNN may have any number of steps."""
    nodes = "y = RNN <hidden_size = 8> (x, w, r)"
    return Case(nodes, {"x": normal((3000, 1, 4))}, recurrent(1, 4, 8))


@refused
def roi_align_default_sampling() -> Case:
    """Without a sampling_ratio, each bin takes as many samples as it is wide."""
    boxes = f32([[1, 1, 12, 9], [0.5, 3, 4, 14.5]])
    inputs = {"x": normal((1, 2, 16, 16)), "boxes": boxes, "images": i64([0, 0])}
    return Case("y = RoiAlign <output_height = 3, output_width = 3> (x, boxes, images)", inputs)


@refused
def pool_wider_than_image() -> Case:
    """A 3x3 pool of stride 2 on a 2x2 image gives its one maximum."""
    nodes = "y = MaxPool <kernel_shape = [3, 3], strides = [2, 2]> (x)"
    return Case(nodes, {"x": normal((1, 4, 2, 2))})


@refused
def stft_rank_2() -> Case:
    """A signal of batch by samples, as PyTorch exports it, is taken as real."""
    constants = {"step": i64(16), "window": f32(np.hanning(64)), "length": i64(64)}
    return Case("y = STFT(x, step, window, length)", {"x": normal((2, 256))}, constants, atol=1e-3)


# Refused: control flow, sequences, and shapes that depend on data


@refused
def loop() -> Case:
    """A Loop carries a value through five trips, and stacks what each one gives."""
    nodes = """
        y, trace = Loop(trips, go, x) <body = trip (int64 i, bool on, float[4] v)
            => (bool still, float[4] next, float[4] seen) {
            still = Identity(on)
            grown = Add(v, x)
            next = Tanh(grown)
            seen = Identity(next)
        }>
    """
    return Case(nodes, {"x": normal((4,))}, {"trips": i64(5), "go": np.array(True)}, "y trace")


@refused
def scan() -> Case:
    """A Scan gives the moving average of its rows."""
    nodes = """
        last, y = Scan(start, x) <num_scan_inputs = 1, body = step (float[4] old, float[4] row)
            => (float[4] new, float[4] seen) {
            both = Add(old, row)
            new = Mul(both, half)
            seen = Identity(new)
        }>
    """
    constants = {"start": f32(np.zeros(4)), "half": f32(0.5)}
    return Case(nodes, {"x": normal((7, 4))}, constants, "last y")


@refused
def if_on_data() -> Case:
    """An If chooses its branch at run time, from the values of an input of any length."""
    nodes = """
        total = ReduceSum <keepdims = 0> (x)
        positive = Greater(total, zero)
        y = If(positive) <
            then_branch = yes () => (float[n] a) { a = Relu(x) },
            else_branch = no () => (float[n] b) { b = Neg(x) }>
    """
    x = normal((6,))
    return Case(nodes, {"x": x}, {"zero": f32(0)}, shapes={"x": ["n"]}, ranges={"n": "1..16"})


@refused
def sequence_split_at() -> Case:
    """A tensor split into a sequence, as PyTorch exports unbind, gives up its parts."""
    nodes = """
        parts = SplitToSequence <axis = 0, keepdims = 0> (x)
        a = SequenceAt(parts, first)
        b = SequenceAt(parts, last)
        y = Mul(a, b)
    """
    return Case(nodes, {"x": normal((3, 2, 4))}, {"first": i64(0), "last": i64(-1)})


@refused
def non_zero() -> Case:
    """NonZero finds the scores above a threshold at run time, in an input of any length."""
    nodes = "kept = Greater(x, zero) y = NonZero(kept)"
    x = normal((20,))
    return Case(nodes, {"x": x}, {"zero": f32(0)}, shapes={"x": ["n"]}, ranges={"n": "1..64"})


@refused
def non_max_suppression() -> Case:
    """Boxes that overlap a better one by more than half are dropped."""
    corners = uniform((1, 40, 2), 0, 10)
    boxes = np.concatenate([corners, corners + uniform((1, 40, 2), 5, 9, 1)], axis=2)
    inputs = {"boxes": boxes, "scores": uniform((1, 2, 40), 0, 1, 2)}
    constants = {"most": i64([20]), "overlap": f32([0.5]), "least": f32([0.2])}
    return Case("y = NonMaxSuppression(boxes, scores, most, overlap, least)", inputs, constants)


@refused
def unique() -> Case:
    """Unique gives the sorted values, their first places, the inverse and the counts."""
    nodes = "y, first, inverse, counts = Unique(x)"
    return Case(nodes, {"x": integers((30,), 0, 12)}, outputs="y first inverse counts")


# Refused: what quantisers and exporters of decoders write


@refused
def qlinear_add() -> Case:
    """The residual sum of a statically quantised network is right to within one step."""
    a, b = (u8(integers((1, 4, 5, 5), 0, 255, seed)) for seed in (0, 1))
    constants = {"sa": f32(0.02), "sb": f32(0.03), "sy": f32(0.045)}
    constants |= {"za": u8(120), "zb": u8(131), "zy": u8(128)}
    nodes = "y = com.microsoft.QLinearAdd(a, sa, za, b, sb, zb, sy, zy)"
    return Case(nodes, {"a": a, "b": b}, constants, rtol=0, atol=1)


@refused
def int4_blocked_weights() -> Case:
    """Weights of 4 bits, with a scale for each block of 16, multiply as their f32 values do."""
    nodes = "w = DequantizeLinear <axis = 0, block_size = 16> (q, scales) y = MatMul(x, w)"
    q = integers((32, 8), -8, 7).astype(helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4))
    constants = {"q": q, "scales": uniform((2, 8), 0.01, 0.1)}
    # The tolerance leaves room for rounding x to 8 bits, as ONNX Runtime does by default.
    return Case(nodes, {"x": normal((2, 32))}, constants, opset=21, atol=5e-2)


@refused
def group_query_attention_step() -> Case:
    """A new token attends to five cached ones and to itself, and is added to the cache."""
    nodes = """y, keys, values = com.microsoft.GroupQueryAttention
        <num_heads = 4, kv_num_heads = 2> (q, k, v, old_keys, old_values, last, total)"""
    inputs = {"q": normal((1, 1, 64)), "k": normal((1, 1, 32), 1), "v": normal((1, 1, 32), 2)}
    inputs |= {"old_keys": normal((1, 2, 5, 16), 3), "old_values": normal((1, 2, 5, 16), 4)}
    return Case(nodes, inputs | {"last": i32([5]), "total": i32(6)}, outputs="y keys values")


# Refused: classical models


@refused
def ml_tree_regressor() -> Case:
    """Two trees of one split each add up their leaves."""
    nodes = """y = ai.onnx.ml.TreeEnsembleRegressor <n_targets = 1,
        nodes_treeids = [0, 0, 0, 1, 1, 1], nodes_nodeids = [0, 1, 2, 0, 1, 2],
        nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF", "BRANCH_LEQ", "LEAF", "LEAF"],
        nodes_featureids = [0, 0, 0, 2, 0, 0], nodes_values = [0.1, 0.0, 0.0, -0.3, 0.0, 0.0],
        nodes_truenodeids = [1, 0, 0, 1, 0, 0], nodes_falsenodeids = [2, 0, 0, 2, 0, 0],
        target_treeids = [0, 0, 1, 1], target_nodeids = [1, 2, 1, 2], target_ids = [0, 0, 0, 0],
        target_weights = [1.0, 2.0, 10.0, 20.0]> (x)"""
    return Case(nodes, {"x": normal((16, 3))})


@refused
def ml_linear_classifier() -> Case:
    """A logistic regression gives each row's label and its probabilities."""
    nodes = """label, y = ai.onnx.ml.LinearClassifier <classlabels_ints = [3, 5, 7],
        coefficients = [1.0, -0.5, -1.0, 0.25, 0.1, 0.9], intercepts = [0.1, 0.0, -0.2],
        post_transform = "SOFTMAX"> (x)"""
    return Case(nodes, {"x": normal((8, 2))}, outputs="label y")


@refused
def ml_scaler() -> Case:
    """A Scaler takes away each feature's offset, and then scales it."""
    nodes = "y = ai.onnx.ml.Scaler <offset = [1.0, -2.0, 0.5], scale = [0.5, 2.0, 4.0]> (x)"
    return Case(nodes, {"x": normal((8, 3))})


if __name__ == "__main__":
    SUITE.main(__doc__)
