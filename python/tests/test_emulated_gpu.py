"""What of a run on a GPU the emulator can show. `python/gpu_tests` has the rest."""

import numpy as np
import pytest

import raddle

LAYER = """kernel layer(x: f16[B, 32], w: f16[32, 32]) -> y {
  y[i, j] = sum(k) f32(x[i, k]) * f32(w[k, j])
}"""
CACHE = """kernel step(x: f32[1, 8], past: f32[T, 8]) -> y, present {
  present[t < T + 1, j] = if t < T then past[t, j] else x[0, j]
  y[j] = sum(t) present[t, j]
}"""


def test_one_compile_takes_any_batch_and_leaves_its_outputs_on_the_device():
    model = raddle.compile(LAYER, dims={"B": None}, target="cuda-emulated")
    random = np.random.default_rng(0)
    for batch in [0, 1, 70, 300]:
        x, w = (random.integers(-4, 5, (rows, 32)).astype("f2") for rows in (batch, 32))
        expected = x.astype("f4") @ w.astype("f4")
        assert np.array_equal(model.run({"x": x, "w": w})["y"], expected)
        y = model.run({"x": x, "w": w}, cuda_stream=0)["y"]
        assert isinstance(y, raddle.DeviceArray) and np.array_equal(y.numpy(), expected)


def test_a_cache_grows_on_the_device_and_can_be_copied_and_cut():
    stream = raddle.compile(CACHE, state={"past": "present"}, target="cuda-emulated").stream()
    rows = np.arange(800, dtype="f4").reshape(100, 1, 8)
    for n, row in enumerate(rows):
        assert np.array_equal(stream.run({"x": row})["y"], rows[: n + 1].sum((0, 1)))
    other = stream.copy()
    other.truncate(2)
    assert np.array_equal(other.run({"x": rows[2]})["y"], rows[:3].sum((0, 1)))
    assert np.array_equal(stream.run({"x": 0 * rows[0]})["y"], rows.sum((0, 1)))


def test_a_processor_has_no_cuda_stream():
    with pytest.raises(raddle.UsageError, match='target="cuda"'):
        raddle.compile(LAYER, dims={"B": 1}).run({}, cuda_stream=0)


def test_a_capsule_describes_what_numpy_and_raddle_put_in():
    array = np.zeros((3, 8), "i2")[:, ::2]
    described = (array.ctypes.data, (0, 16, 1), [3, 4], [8, 2])
    assert raddle._native.open_capsule(array.__dlpack__()) == described
    capsule = raddle._native.new_capsule(array, 256, (2, 32, 1), (5, 7))
    assert raddle._native.open_capsule(capsule) == (256, (2, 32, 1), [5, 7], None)
