"""Control flow, sequences and the operators of other domains, held against ONNX Runtime."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from skl2onnx import to_onnx
from sklearn import ensemble, impute, linear_model, preprocessing, tree
from sklearn.pipeline import make_pipeline

import raddle

RANDOM = np.random.default_rng(0)


def header(opset=20):
    return f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>'


def noise(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def ints(values, dtype=np.int32):
    return np.array(values, dtype)


def model(nodes, inputs, outputs="y", shapes=None, opset=20, **constants):
    proto = onnx.parser.parse_model(f"{header(opset)} g () => () {{ {nodes} }}")
    for name, value in inputs.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        shape = (shapes or {}).get(name, value.shape)
        proto.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, shape))
    proto.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, outputs.split()))
    for name, value in constants.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return proto.SerializeToString()


def assert_same(program, *feeds):
    own, other = raddle.InferenceSession(program), onnxruntime.InferenceSession(program)
    for feed in feeds:
        for found, expected in zip(own.run(None, feed), other.run(None, feed), strict=True):
            if isinstance(expected, list):
                assert found == [pytest.approx(row, abs=1e-5) for row in expected]
            elif expected.dtype.kind == "f":
                np.testing.assert_allclose(found, expected, 1e-4, 2e-5, strict=True)
            else:
                np.testing.assert_array_equal(found, expected, strict=True)


def check(nodes, inputs, outputs="y", **constants):
    assert_same(model(nodes, inputs, outputs, **constants), inputs)


HALVING = """y, n = Loop(most, go, x, zero) <body = b (int64 i, bool on, float[3] v, int64 k)
    => (bool more, float[3] half, int64 count) {
    half = Div(v, two) top = ReduceMax <keepdims = 0> (half) more = Greater(top, two)
    count = Add(k, i) }>"""


@pytest.mark.filterwarnings("error")
def test_a_loop_takes_its_count_and_its_condition_from_data():
    feeds = [
        {"x": np.float32([1, top, 3]), "most": ints(most, np.int64), "go": np.array(go)}
        for top, most, go in [(900, 50, True), (900, 3, True), (5, 50, True), (900, 9, False)]
    ]
    assert_same(model(HALVING, feeds[0], "y n", two=np.float32(2), zero=np.int64(0)), *feeds)


def test_loops_may_nest_change_their_shapes_and_fill_sequences():
    nodes = """empty = SequenceEmpty()
    long, parts = Loop(three, go, x, empty) <body = b (int64 i, bool on, float[?] v,
        seq(float[?]) s) => (bool more, float[?] both, seq(float[?]) all) {
        more = Identity(on)
        doubled = Loop(i, go, v) <body = c (int64 j, bool o, float[?] w) => (bool m, float[?] d) {
            m = Identity(o) d = Add(w, w) }>
        both = Concat <axis = 0> (doubled, x) all = SequenceInsert(s, both) }>
    fewer = SequenceErase(parts, zero) n = SequenceLength(fewer)
    y = ConcatFromSequence <axis = 0> (fewer)"""
    constants = {"three": np.int64(3), "zero": np.int64(0), "go": np.array(True)}
    check(nodes, {"x": noise(2)}, "y long n", **constants)


def test_a_scan_runs_along_any_axis_either_way():
    nodes = """last, y = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1],
        scan_input_directions = [1], scan_output_axes = [-1], scan_output_directions = [1],
        body = b (float[5] old, float[5] row) => (float[5] new, float[5] seen) {
        mixed = MatMul(old, w) both = Add(mixed, row) new = Tanh(both) seen = Neg(new) }>"""
    feeds = [{"x": noise(5, length)} for length in (7, 1, 30)]
    shapes = {"x": [5, "length"]}
    assert_same(model(nodes, feeds[0], "last y", shapes, start=noise(5), w=noise(5, 5) / 3), *feeds)


@pytest.mark.filterwarnings("error")
def test_an_if_on_data_needs_one_compile():
    nodes = """total = ReduceSum <keepdims = 0> (x) up = Greater(total, zero)
    y = If(up) <then_branch = t () => (float[4] a) { a = Relu(x) },
        else_branch = e () => (float[4] b) { b = Neg(x) }>"""
    feeds = [{"x": noise(4) + shift} for shift in (3, -3, 2)]
    assert_same(model(nodes, feeds[0], zero=np.float32(0)), *feeds)


def test_a_branch_that_is_not_taken_cannot_fail():
    nodes = """is_far = Greater(x, four) at = Cast <to = 7> (x)
    y = If(is_far) <then_branch = t () => (float a) { a = Neg(x) },
        else_branch = e () => (float b) { b = Gather(table, at) }>"""
    check(nodes, {"x": np.array(9, np.float32)}, four=np.float32(4), table=noise(5))


@pytest.mark.parametrize(("cell", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_a_recurrent_layer_takes_any_steps_and_any_batch(cell, gates):
    nodes = f'y, h = {cell} <hidden_size = 9, direction = "bidirectional"> (x, w, r, b, n)'
    sizes = [(5, 2), (1, 3), (40, 1)]
    feeds = [{"x": noise(t, n, 4), "n": ints(RANDOM.integers(1, t + 1, n))} for t, n in sizes]
    weights = {"w": noise(2, 9 * gates, 4), "r": noise(2, 9 * gates, 9) / 4}
    shapes = {"x": ["t", "n", 4], "n": ["n"]}
    assert_same(model(nodes, feeds[0], "y h", shapes, b=noise(2, 18 * gates), **weights), *feeds)


@pytest.mark.parametrize("length", [1, 37, 400, 2048])
def test_a_transform_of_any_length_is_numpys(length):
    x = noise(3, length, 2)
    nodes = "y = DFT(x) z = DFT <inverse = 1> (y)"
    y, z = raddle.InferenceSession(model(nodes, {"x": x}, "y z")).run(None, {"x": x})
    expected = np.fft.fft(x[..., 0].astype(float) + 1j * x[..., 1])
    np.testing.assert_allclose(y[..., 0] + 1j * y[..., 1], expected, 1e-6)
    np.testing.assert_allclose(z, x, atol=1e-6)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = com.microsoft.Gelu(x)",
        "y = com.microsoft.BiasGelu(x, b)",
        "y = com.microsoft.FastGelu(x, b)",
        "y = com.microsoft.QuickGelu <alpha = 1.2> (x)",
        "y = com.microsoft.FusedMatMul <transA = 1, alpha = 0.5> (x, x)",
        "y = com.microsoft.FusedMatMul <transBatchA = 1, transBatchB = 1, transB = 1> (x, x)",
        'y, "", "", s = com.microsoft.SkipLayerNormalization(x, x, b, b, b)',
        "y = com.microsoft.SkipSimplifiedLayerNormalization <epsilon = 0.1> (x, x, b)",
        "y = SimplifiedLayerNormalization(x, b)",
        'y = com.microsoft.FusedConv <activation = "Relu", pads = [1, 1]> (x, k)',
        """y = com.microsoft.FusedConv <activation = "HardSigmoid",
            activation_params = [0.3, 0.4]> (x, k)""",
        'y = com.microsoft.FusedConv <activation = "Clip", activation_params = [0.0, 2.0]> (x, k)',
    ],
)
def test_fused_operators(nodes):
    check(nodes, {"x": noise(2, 5, 8)}, b=noise(8), k=noise(3, 5, 3))


def test_embeddings_with_their_norm():
    nodes = "y, n = com.microsoft.EmbedLayerNormalization(ids, kinds, words, places, two, g, g, m)"
    inputs = {"ids": ints([[3, 1, 4], [1, 5, 0]]), "m": ints([[1, 1, 1], [1, 1, 0]])}
    tables = {"words": noise(6, 8), "places": noise(5, 8), "two": noise(2, 8), "g": noise(8)}
    check(nodes, inputs | {"kinds": ints([[0, 1, 1], [0, 0, 1]])}, "y n", **tables)


MASKS = [[7, 4], [7, 6, 0, 2], RANDOM.random((2, 7)) < 0.8, RANDOM.random((2, 3, 7)) < 0.8]


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("is_causal", [0, 1])
def test_attention_with_a_past_and_each_kind_of_mask(mask, is_causal):
    settings = f"<num_heads = 2, unidirectional = {is_causal}>"
    inputs = {"x": noise(2, 3, 8), "mask": ints(mask), "past": noise(2, 2, 2, 4, 4)}
    nodes = f"y, present = com.microsoft.Attention {settings} (x, w, b, mask, past)"
    check(nodes, inputs, "y present", w=noise(8, 24), b=noise(24))
    nodes = f"y, keys, values = com.microsoft.MultiHeadAttention {settings}"
    inputs = {"x": noise(2, 3, 8), "mask": ints(mask), "past": noise(2, 2, 4, 4)}
    if np.shape(mask) != (4,):
        nodes += "(x, x, x, b, mask, more, past, past)"
        check(nodes, inputs, "y keys values", b=noise(24), more=noise(1, 2, 3, 7))


ROWS = noise(300, 6)
SCORE = ROWS[:, 0] * ROWS[:, 1] + ROWS[:, 2]
THREE, NAMES = np.digitize(SCORE, [-0.5, 0.5]) * 2 + 1, np.where(SCORE > 0, "up", "down")


@pytest.mark.parametrize(
    ("steps", "target"),
    [
        ([preprocessing.StandardScaler(), linear_model.LogisticRegression()], THREE),
        ([preprocessing.Normalizer(), linear_model.LogisticRegression()], NAMES),
        ([impute.SimpleImputer(), preprocessing.Binarizer(), linear_model.Ridge()], SCORE),
        ([ensemble.RandomForestClassifier(12, random_state=0)], THREE),
        ([ensemble.RandomForestClassifier(11, random_state=0)], NAMES),
        ([ensemble.GradientBoostingClassifier(n_estimators=20)], NAMES),
        ([ensemble.GradientBoostingClassifier(n_estimators=20)], THREE),
        ([ensemble.GradientBoostingRegressor(n_estimators=20)], SCORE),
        ([tree.DecisionTreeRegressor()], np.c_[SCORE, THREE]),
    ],
)
def test_pipelines_of_scikit_learn(steps, target):
    program = to_onnx(make_pipeline(*steps).fit(ROWS, target), ROWS[:1], target_opset=20)
    assert_same(program.SerializeToString(), {"X": noise(50, 6)}, {"X": noise(1, 6)})


def test_sequences_and_optionals_pass_as_lists_and_none():
    text = """g (seq(float[?]) xs, optional(float[1]) by) => (seq(float[?]) ys, bool has) {
        has = OptionalHasElement(by)
        ys = SequenceMap(xs) <body = b (float[?] x) => (float[?] y) { y = Neg(x) }> }"""
    program = onnx.parser.parse_model(header() + text).SerializeToString()
    own, other = raddle.InferenceSession(program), onnxruntime.InferenceSession(program)
    assert [port.type for port in own.get_inputs()] == [port.type for port in other.get_inputs()]
    for feed in {"xs": [noise(3), noise(5)], "by": noise(1)}, {"xs": [noise(2)], "by": None}:
        (found, has), (expected, _) = own.run(None, feed), other.run(None, feed)
        assert [each.tolist() for each in found] == [each.tolist() for each in expected]
        assert has == (feed["by"] is not None)
