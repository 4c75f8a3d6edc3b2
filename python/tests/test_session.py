"""`InferenceSession`, held against ONNX Runtime's."""

import multiprocessing
import os
import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import raddle


def model(text, **constants):
    proto = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 18]>' + text)
    for name, value in constants.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return proto.SerializeToString()


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


ATTENTION = model(
    """g (float[batch, length, 8] x, int64[?] unused)
    => (float[batch, length, 8] y, float[?, ?, ?] p) {
      t = Transpose <perm = [0, 2, 1]> (x)
      s = MatMul (x, t)
      p = Softmax (s)
      y = MatMul (p, x)
    }"""
)
CONVOLUTION = model("g (float[n, 2, h, 6] x) => (float y) { y = Conv (x, w) }", w=noise(3, 2, 3, 3))


def attention_feed(batch, length):
    return {"x": noise(batch, length, 8), "unused": np.zeros(1, np.int64)}


@pytest.fixture
def compiles(monkeypatch):
    """The choices of each compile."""
    made, compile = [], raddle._native.compile

    def counted(program, choices):
        compiled = compile(program, choices)
        made.append(choices)
        return compiled

    monkeypatch.setattr(raddle._native, "compile", counted)
    return made


def assert_agree(program, feeds, names=None):
    ours, theirs = raddle.InferenceSession(program), onnxruntime.InferenceSession(program)
    for feed in feeds:
        for found, expected in zip(ours.run(names, feed), theirs.run(names, feed), strict=True):
            np.testing.assert_allclose(found, expected, atol=2e-5, strict=True)


def test_a_script_needs_only_another_import(root):
    def script(ort):
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        path = str(root / "examples/convnet.onnx")
        session = ort.InferenceSession(path, options, providers=ort.get_available_providers()[-1:])
        ports = [(a.name, a.type, a.shape) for a in session.get_inputs() + session.get_outputs()]
        feed = {ports[0][0]: noise(*ports[0][2]).tolist()}
        return ports, session.get_providers(), session.run([ports[1][0]], input_feed=feed)

    found, expected = script(raddle), script(onnxruntime)
    assert found[:2] == expected[:2]
    np.testing.assert_allclose(found[2], expected[2], atol=1e-6)


def test_open_sizes_are_names_or_none():
    ours, theirs = raddle.InferenceSession(ATTENTION), onnxruntime.InferenceSession(ATTENTION)
    assert ours.get_inputs() == [(a.name, a.type, a.shape) for a in theirs.get_inputs()]


def test_all_shapes_cost_one_compile(compiles):
    shapes = [(1, 5), (1, 5), (1, 9), (1, 1), (3, 9), *((n % 7 + 1, n) for n in range(1, 500, 9))]
    assert_agree(ATTENTION, [attention_feed(*each) for each in [*shapes, (2, 600)]], ["p", "y"])
    assert len(compiles) == 1


def test_an_empty_batch_is_no_obstacle():
    relu = model("g (float[n, 2] x) => (float[n, 2] y) { y = Relu (x) }")
    assert_agree(relu, [{"x": noise(n, 2)} for n in (0, 3, 0, 5)])


def test_a_range_ends_where_the_models_table_does(compiles):
    positions = model(
        """g (float[1, n] x) => (float[1, n] y) {
          end = Shape <start = 1> (x)
          part = Slice (table, zero, end)
          y = Add (x, part)
        }""",
        table=noise(77),
        zero=[0],
    )
    assert_agree(positions, [{"x": noise(1, n)} for n in (3, 4, 77, 1, 50)])
    assert len(compiles) == 1
    with pytest.raises(raddle.CompileError, match="broadcast"):
        raddle.InferenceSession(positions).run(None, {"x": noise(1, 78)})


def test_an_image_may_have_any_size(compiles):
    shapes = [(1, 4), (2, 4), (3, 5), (4, 3), (9, 500), (1, 6)]
    assert_agree(CONVOLUTION, [{"x": noise(n, 2, h, 6)} for n, h in shapes])
    assert len(compiles) == 1


def test_an_output_that_declares_no_shape_has_one_inferred():
    proto = onnx.load_from_string(CONVOLUTION)
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    sessions = (own.InferenceSession(proto.SerializeToString()) for own in (raddle, onnxruntime))
    assert [own.get_outputs()[0].shape for own in sessions] == [["n", 3, None, 4]] * 2


def test_a_failed_guard_compiles_another_version(compiles):
    total = model("g (float[n, 3] x, float[m, 3] z) => (float[?, 3] y) { y = Add (x, z) }")
    sizes = [(4, 4), (9, 9), (1, 1), (5, 1), (7, 1), (6, 6), (1, 8), (1, 2)]
    assert_agree(total, [{"x": noise(n, 3), "z": noise(m, 3) + 1} for n, m in sizes])
    assert len(compiles) == 3


def test_a_size_that_must_stay_fixed_warns_once(compiles):
    transform = model("g (float[1, n, 1] x) => (float[1, n, 2] y) { y = DFT (x) }")
    with pytest.warns(raddle.CompileWarning, match="compiled 4 times") as caught:
        assert_agree(transform, [{"x": noise(1, n, 1)} for n in (2, 4, 8, 4, 16, 1)])
    assert [each.filename for each in caught] == [__file__]
    assert len(compiles) == 5


def test_a_shape_may_come_from_an_input(compiles):
    reshape = model("g (float[6] x, int64[2] to) => (float[?, ?] y) { y = Reshape (x, to) }")
    shapes = [2, 3], [3, 2], [2, 3], [6, 1], [1, 6]
    assert_agree(reshape, [{"x": noise(6), "to": np.array(to)} for to in shapes])
    assert len(compiles) == 2
    assert_agree(reshape, [{"x": noise(6), "to": np.array(to)} for to in ([2, 3], [-1, 2], [0, 1])])


def test_an_initializer_may_be_overridden():
    scale = model("g (float[2] x, float[2] by) => (float[2] y) { y = Mul (x, by) }", by=noise(2))
    assert [each.name for each in raddle.InferenceSession(scale).get_inputs()] == ["x"]
    x = {"x": noise(2)}
    assert_agree(scale, [x, {**x, "by": np.ones(2, np.float32)}, x])


def save_product(folder, weight, shape, is_external):
    """Writes into the files that are there, and leaves them their times."""
    text = f"g (float[{shape}] x) => (float[{shape}] y) {{ y = MatMul (x, w) }}"
    proto = onnx.load_from_string(model(text, w=np.eye(64, dtype=np.float32) * weight))
    files = {}
    if is_external:
        files["w.bin"] = proto.graph.initializer[0].raw_data
        onnx.external_data_helper.set_external_data(proto.graph.initializer[0], "w.bin")
        proto.graph.initializer[0].ClearField("raw_data")
    for name, data in {**files, "m.onnx": proto.SerializeToString()}.items():
        (folder / name).write_bytes(data)
        os.utime(folder / name, (1, 1))


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize("shape", ["n, 64", "1, 64"])
@pytest.mark.parametrize("change", ["overwrite", "replace", "delete"])
def test_a_loaded_model_never_changes(tmp_path, change, shape, is_external):
    save_product(tmp_path, 1, shape, is_external)
    session = raddle.InferenceSession(tmp_path / "m.onnx")
    if change != "overwrite":
        for path in list(tmp_path.iterdir()):
            path.unlink()
    if change != "delete":
        save_product(tmp_path, 2, shape, is_external)

    def is_right(rows):
        x = noise(rows if "n" in shape else 1, 64)
        return np.array_equal(session.run(None, {"x": x})[0], x)

    with pytest.raises(TypeError, match="pickle"):
        pickle.dumps(session)
    assert is_right(1) and is_right(2)
    forked = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(not is_right(40)))
    forked.start()
    forked.join()
    assert forked.exitcode == 0 and is_right(200)


def test_a_session_keeps_its_records(tmp_path):
    save_product(tmp_path, 1, "n, 64", is_external=False)
    db = raddle.tune(tmp_path / "m.onnx", dims={"n": 4}, trials=1, db=tmp_path / "a.db").db
    session = raddle.InferenceSession(tmp_path / "m.onnx", db=db)
    db.unlink()
    session.run(None, {"x": noise(4, 64)})
    assert "matched 1 of 1" in session._variants._variants[0].model.notes[0]


def test_a_new_session_sees_an_edit_through_a_memory_map(tmp_path):
    text = "g (float[2, 600] x) => (float[2, 600] y) { y = MatMul (x, w) }"
    proto = onnx.load_from_string(model(text, w=np.zeros((600, 600), np.float32)))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    weights, x = np.memmap(tmp_path / "w.bin", np.float32, "r+"), np.ones((2, 600), np.float32)
    for value in 1, 2:
        # Only the first write to a page changes the file's times, which then grow old.
        weights[:] = value
        time.sleep(2.1)
        (y,) = raddle.InferenceSession(tmp_path / "m.onnx").run(None, {"x": x})
        assert (y == 600 * value).all()


def test_callers_bring_new_shapes_at_once():
    ours, theirs = raddle.InferenceSession(ATTENTION), onnxruntime.InferenceSession(ATTENTION)

    def error(n):
        feed = attention_feed(1 + n % 3, 1 + n % 40)
        return np.abs(ours.run(["y"], feed)[0] - theirs.run(["y"], feed)[0]).max()

    with ThreadPoolExecutor(4) as callers:
        assert max(callers.map(error, range(200))) < 2e-5


@pytest.mark.parametrize(
    ("names", "change", "message"),
    [
        (["z"], {}, "`z` is not an output; the model gives `y`, `p`"),
        (None, {"z": noise(1)}, "`z` is not an input; the model takes `x`, `unused`"),
        (None, {"x": noise(5, 8)}, r"must have the shape \['batch', 'length', 8\]"),
        (None, {"x": noise(1, 5, 9)}, r"'length', 8\], not \[1, 5, 9\]"),
        (None, {"x": np.zeros((1, 5, 8))}, "f32.*f64"),
        (None, {"x": np.zeros((1, 6, 8))}, "f32.*f64"),
    ],
)
def test_a_wrong_call_says_what_was_expected(names, change, message, compiles):
    session, feed = raddle.InferenceSession(ATTENTION), attention_feed(1, 5)
    session.run(None, feed)
    with pytest.raises(raddle.InputError, match=message):
        session.run(names, {**feed, **change})
    with pytest.raises(raddle.InputError, match="`x` has no value"):
        session.run(None, {})
    assert len(compiles) == 1


def test_an_unknown_operator_is_refused_at_once():
    with pytest.raises(raddle.CompileError, match="ImageDecoder"):
        raddle.InferenceSession(model("g (float[n] x) => (float[?] y) { y = ImageDecoder (x) }"))


def test_another_provider_is_a_warning():
    with pytest.warns(UserWarning, match="CUDAExecutionProvider is not available"):
        raddle.InferenceSession(ATTENTION, providers=[("CUDAExecutionProvider", {})])
