"""The rest of ONNX Runtime's interface. Each test of behaviour runs on ONNX Runtime too."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import raddle

X = np.float32([[1, 2, 3], [4, 5, 6]])
both = pytest.mark.parametrize("runtime", [onnxruntime, raddle])


@pytest.fixture
def path(tmp_path):
    proto = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 18], producer_name: "maker", model_version: 3,
         metadata_props: ["alphabet": "abc"]>
        scale (float[n, 3] x, float by) => (float[n, 3] y) <float by = {2}> { y = Mul(x, by) }""")
    (tmp_path / "weights.bin").write_bytes(proto.SerializeToString())
    return tmp_path / "weights.bin"


@both
def test_what_a_model_says_of_itself(runtime, path):
    options = runtime.SessionOptions()
    options.add_free_dimension_override_by_name("n", 2)
    session = runtime.InferenceSession(path, options, disabled_optimizers=[])
    about = session.get_modelmeta()
    assert (about.producer_name, about.graph_name, about.version) == ("maker", "scale", 3)
    assert about.custom_metadata_map == {"alphabet": "abc"}
    assert [each.name for each in session.get_overridable_initializers()] == ["by"]
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [2, 3]
    assert (session.run(None, {"x": X})[0] == 2 * X).all()


@both
def test_bound_tensors_are_read_and_written_in_place(runtime, path):
    session, x, y = runtime.InferenceSession(path), X.copy(), np.zeros_like(X)
    binding, value = session.io_binding(), runtime.OrtValue.ortvalue_from_numpy(x)
    binding.bind_ortvalue_input("x", value)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    value.update_inplace(X + 1)
    session.run_with_iobinding(binding)
    assert (y == 2 * X + 2).all()
    binding.bind_input("x", "cpu", 0, np.float32, X.shape, X.ctypes.data)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    (result,) = binding.get_outputs()
    assert (result.shape(), result.data_type()) == ([2, 3], "tensor(float)")
    assert (binding.copy_outputs_to_cpu()[0] == 2 * X).all()


@both
def test_one_name_may_have_two_sizes(runtime):
    text = """<ir_version: 10, opset_import: ["" : 18]>
        g (float[n] a, float[n] b) => (float[m] y) { y = Concat <axis = 0> (a, b) }"""
    session = runtime.InferenceSession(onnx.parser.parse_model(text).SerializeToString())
    for a, b in [(2, 2), (3, 1), (1, 3), (3, 3)]:
        assert session.run(None, {"a": X[0, :a], "b": X[1, :b]})[0].tolist() == [
            *X[0, :a],
            *X[1, :b],
        ]


def test_an_option_that_would_write_a_file_is_refused(path):
    with pytest.raises(raddle.UsageError, match="enable_profiling"):
        raddle.InferenceSession(path, raddle.SessionOptions(enable_profiling=True))


def test_a_library_that_imports_onnxruntime_gets_raddle(printed, path):
    assert (
        printed(f"""
        import importlib.util, raddle
        raddle.stand_in_for_onnxruntime()
        import onnxruntime
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
        onnxruntime.set_default_logger_severity(3)
        assert importlib.util.find_spec("onnxruntime") and onnxruntime.get_device() == "CPU"
        session = onnxruntime.InferenceSession({str(path)!r})
        try:
            session.run(None, {{"x": [[1.0]]}})
        except InvalidArgument:
            print(type(session).__module__, session.run(None, {{"x": [[1, 2, 3]]}})[0].tolist())
    """)
        == "raddle._ort [[2.0, 4.0, 6.0]]"
    )
