"""Sizes that vary, start from 0 or come from data, held against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from test_operators import assert_same, ints, model, noise

import raddle

IMAGE = {"x": ["n", 16, "h", "w"]}
SIZES = [(1, 20, 24), (2, 33, 17), (1, 7, 70), (3, 12, 9)]


def longs(*values):
    return ints(values, np.int64)


def compiled(program, names):
    return raddle.compile(program, dims=dict.fromkeys(names), threads=2)


def assert_one_compile_serves(program, names, feeds):
    own, other = compiled(program, names), onnxruntime.InferenceSession(program)
    for feed in feeds:
        for found, expected in zip(own.run(feed).values(), other.run(None, feed), strict=True):
            np.testing.assert_allclose(found, expected, 1e-4, 1e-4, strict=True)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Conv <pads = [1, 1, 1, 1]> (x, w)",
        'y = Conv <auto_pad = "SAME_LOWER", strides = [2, 3]> (x, w)',
        "y = ConvTranspose <strides = [2, 2], pads = [1, 0, 1, 1]> (x, w)",
        "y = MaxPool <kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1> (x)",
        "y = AveragePool <kernel_shape = [3, 2], pads = [1, 0, 1, 1]> (x)",
        'y = Resize <mode = "linear"> (x, , scales)',
        'y = Pad <mode = "reflect"> (x, pads)',
        "y = Tile(x, repeats)",
        "a, y = Split <axis = 3, num_outputs = 2> (x)",
        "flat = Reshape(x, keep) y = Softmax(flat)",
    ],
)
def test_an_image_operator_takes_any_size(nodes):
    feeds = [{"x": noise(n, 16, h, w)} for n, h, w in SIZES]
    constants = {"w": noise(16, 16, 3, 3) / 12, "scales": np.float32([1, 1, 1.7, 0.5])}
    constants |= {"pads": longs(0, 0, 2, 1, 0, 0, 3, 4), "repeats": longs(1, 1, 2, 3)}
    program = model(nodes, feeds[0], shapes=IMAGE, keep=longs(0, 0, -1), **constants)
    assert_one_compile_serves(program, "nhw", feeds)


def test_a_guard_names_the_sizes_that_break_it():
    nodes = """half = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)
    back = Resize(half, , twice) y = Add(x, back)"""
    twice = np.float32([1, 1, 2, 2])
    program = model(nodes, {"x": noise(1, 16, 2, 2)}, shapes=IMAGE, twice=twice)
    assert_one_compile_serves(program, "nhw", [{"x": noise(2, 16, h, 6)} for h in (2, 30)])
    with pytest.raises(raddle.InputError, match="`h` is 7, but the program was compiled for sizes"):
        compiled(program, "nhw").run({"x": noise(1, 16, 7, 6)})


def test_sums_and_products_take_an_empty_axis():
    nodes = "y = ReduceSum(x, first) t = Transpose(x) z = MatMul(t, x)"
    feeds = [{"x": noise(n, 5)} for n in (0, 3, 0, 700)]
    program = model(nodes, feeds[0], "y z", {"x": ["n", 5]}, first=longs(0))
    assert_one_compile_serves(program, "n", feeds)


@pytest.mark.parametrize("k", [1, 5, 300, 1500])
@pytest.mark.parametrize("largest", [0, 1])
def test_the_best_few_of_any_length_keep_ties_in_order(k, largest):
    feeds = [{"x": np.round(noise(2, n) * 40)} for n in (5000, k, k + 1, 20_011)]
    nodes = f"y, at = TopK <largest = {largest}> (x, k)"
    assert_one_compile_serves(
        model(nodes, feeds[0], "y at", {"x": [2, "n"]}, k=longs(k)), "n", feeds
    )
    assert_same(model(nodes, feeds[0], "y at", k=longs(k)), feeds[0])


def test_boxes_are_filtered_suppressed_and_gathered():
    nodes = """is_good = Greater(scores, least) good = Compress <axis = 1> (boxes, is_good)
    own = Compress(scores, is_good) row = Unsqueeze(own, axes)
    kept = NonMaxSuppression(good, row, most, overlap) at = Gather <axis = 1> (kept, last)
    y = Gather <axis = 1> (good, at)"""

    def feed(count, shift):
        corner = np.abs(noise(1, count, 2)) * 5
        return {"boxes": np.concatenate([corner, corner + 3], 2), "scores": noise(count) + shift}

    feeds = [feed(*each) for each in [(40, 0), (900, 0), (5, -9), (1, 9), (0, 0)]]
    constants = {"least": np.float32(0), "axes": longs(0, 1), "last": np.int64(2)}
    constants |= {"most": longs(2**63 - 1), "overlap": np.float32([0.4])}
    program = model(nodes, feeds[0], "y", {"boxes": [1, "n", 4], "scores": ["n"]}, **constants)
    assert_one_compile_serves(program, "n", feeds)


def test_a_length_may_be_a_sum_of_durations():
    nodes = "total = ReduceSum <keepdims = 0> (x) y = Range(zero, total, one)"
    feeds = [{"x": longs(*each)} for each in [(3, 4), (0, 0), (900, 5, 7000)]]
    program = model(nodes, feeds[0], shapes={"x": ["n"]}, zero=np.int64(0), one=np.int64(1))
    assert_one_compile_serves(program, "n", feeds)


def test_a_test_for_no_boxes_needs_one_compile():
    nodes = """is_good = Greater(x, least) good = Compress(x, is_good) count = Size(good)
    is_empty = Equal(count, zero) y = If(is_empty) <then_branch = a () => (float[?] none) {
        none = Constant <value = float[0] {}> () }, else_branch = b () => (float[?] sorted) {
        all = Shape(good) sorted, at = TopK(good, all) }>"""
    feeds = [{"x": noise(9) + shift} for shift in (0, -9, 9)]
    program = model(nodes, feeds[0], least=np.float32(0), zero=np.int64(0))
    assert_one_compile_serves(program, "", feeds)


def test_random_numbers_have_their_distribution_and_change_with_each_run():
    nodes = """y = RandomNormalLike <mean = 2.0, scale = 3.0, seed = 1.0> (x)
    z = RandomUniformLike <low = -1.0> (x) w = RandomUniformLike <low = -1.0> (x)"""
    feed = {"x": noise(500, 400)}
    program = model(nodes, feed, "y z w")
    one, two = (raddle.compile(program, threads=n) for n in (1, 2))
    first, second = one.run(feed), one.run(feed)
    assert np.array_equal(two.run(feed)["y"], first["y"])
    assert (first["y"].mean(), first["y"].std()) == pytest.approx((2, 3), abs=0.03)
    counts = np.histogram(first["z"], 10, (-1, 1))[0]
    assert counts == pytest.approx([20_000] * 10, abs=600)
    z = first["z"].ravel()
    others = first["w"].ravel(), second["z"].ravel(), np.roll(z, 1), first["y"].ravel()
    assert all(abs(np.corrcoef(z, other)[0, 1]) < 0.01 for other in others)
