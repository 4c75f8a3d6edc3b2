"""Arrays on their way in and out."""

import gc
import tracemalloc
import types

import numpy as np
import pytest

import raddle

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(scope="module")
def double():
    return raddle.compile("kernel f(x: f32[2, 3]) -> y { y[i, j] = x[i, j] + x[i, j] }")


class Capsule:
    """An array of another library, which speaks only DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Negated(Capsule):
    """Like PyTorch's `z.conj().imag`, it exports the values without their sign."""

    def __init__(self, array):
        super().__init__(-array)

    def resolve_neg(self):
        return Capsule(-self.array)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        unaligned,
        Capsule,
        Negated,
        memoryview,
        np.ndarray.tolist,
        lambda x: x.astype(">f4"),
        lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: Capsule(np.asfortranarray(x)),
        lambda x: x.astype(int).tolist(),
    ],
)
def test_every_layout_gives_the_same_result(double, form):
    np.testing.assert_array_equal(double.run({"x": form(X)})["y"], 2 * X)


def test_any_mapping_holds_the_inputs(double):
    np.testing.assert_array_equal(double.run(types.MappingProxyType({"x": X}))["y"], 2 * X)


@pytest.mark.parametrize(
    ("form", "is_copied"), [(np.asarray, False), (Capsule, False), (lambda x: x[::-1], True)]
)
def test_only_a_strided_input_is_copied(form, is_copied):
    model = raddle.compile("kernel f(x: f32[1000000]) -> y { y[] = sum(k) x[k] }")
    value = form(np.ones(10**6, np.float32))
    tracemalloc.start()
    assert model.run({"x": value})["y"] == 10**6
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (peak >= 4 * 10**6) == is_copied


@pytest.mark.parametrize("name", "bool i8 i16 i32 i64 u8 u16 u32 u64 f16 f32 f64".split())
def test_every_type_goes_through(name):
    dtype = np.dtype(name if name == "bool" else f"{name[0]}{int(name[1:]) // 8}")
    model = raddle.compile(f"kernel f(x: {name}[3]) -> y {{ y[i < 3] = x[2 - i] }}")
    x = np.array([0, 1, 100]).astype(dtype)
    np.testing.assert_array_equal(model.run({"x": x})["y"], x[::-1], strict=True)


def test_scalars_are_numbers_or_arrays():
    model = raddle.compile("kernel f(x: i32[]) -> y { y[] = x[] + 1 }")
    for x in 4, np.int32(4), np.array(4, np.int32):
        np.testing.assert_array_equal(model.run({"x": x})["y"], np.array(5, np.int32), strict=True)
    for x in 4.5, 2**31:
        with pytest.raises(raddle.InputError, match="int32 cannot hold"):
            model.run({"x": x})


def test_an_output_is_the_callers_own():
    model = raddle.compile("kernel f(x: f32[2, 3]) -> y { y[i, j] = x[i, j] }")
    first, second = model.run({"x": X})["y"], model.run({"x": -X})["y"][1]
    del model
    gc.collect()
    first += 1
    np.testing.assert_array_equal(first, X + 1)
    np.testing.assert_array_equal(second, -X[1])
    assert X[0, 0] == 0


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, r"`x` has no value; the program takes `x: f32\[2, 3\]`"),
        ({"z": X}, "no input named `z`.*`x`"),
        ({"x": X.T}, r"must be f32\[2, 3\], but its value is f32\[3, 2\]"),
        ({"x": X[:0]}, r"f32\[0, 3\]"),
        ({"x": X.astype(np.float64)}, r"must be f32\[2, 3\], but its value is f64"),
        ({"x": X.astype(np.complex64)}, "array of float32, not of complex64"),
        ({"x": X.astype(np.longdouble)}, "array of float32"),
        ({"x": X.astype(object)}, "array of float32"),
        ({"x": None}, "not of NoneType"),
        ({"x": "text"}, "array of float32"),
        ({"x": [[1], [2, 3]]}, "cannot be read as an array"),
    ],
)
def test_a_wrong_input_says_what_was_expected(double, inputs, message):
    with pytest.raises(raddle.InputError, match=message):
        double.run(inputs)


@pytest.mark.parametrize("inputs", [X, [X], None, {0: X}])
def test_inputs_need_names(double, inputs):
    with pytest.raises(TypeError, match="must map names to arrays"):
        double.run(inputs)


def test_a_bad_index_leaves_the_model_usable():
    model = raddle.compile("kernel f(x: f32[3], at: i64[2]) -> y { y[i] = x[at[i]] }")
    with pytest.raises(raddle.InputError, match="1000000000"):
        model.run({"x": X[0], "at": [0, 10**9]})
    assert model.run({"x": X[0], "at": [2, 1]})["y"].tolist() == [2, 1]


def test_a_conversion_may_change_the_other_inputs():
    model = raddle.compile("kernel f(a: f32[2], b: f32[2]) -> y { y[i] = a[i] + b[i] }")
    inputs = {"a": np.ones(2, np.float32)}

    class Meddler:
        def __array__(self, dtype=None, copy=None):
            inputs.pop("a").resize(0, refcheck=False)
            return np.ones(2, np.float32)

    inputs["b"] = Meddler()
    with pytest.raises(raddle.InputError, match=r"its value is f32\[0\]"):
        model.run(inputs)


def test_a_model_comes_only_from_compile():
    with pytest.raises(TypeError):
        raddle.Model()


@pytest.fixture(scope="module")
def several():
    return raddle.compile(
        """kernel f(x: f32[N], const w: i32[3]) -> y, z, positive, doubled {
          y[i] = x[i] + 1.0
          z[i] = y[i] * y[i]
          positive[i] = x[i] > 0.0
          doubled[i] = w[i] * 2
        }""",
        dims={"N": (1, 99)},
        inputs={"w": np.int32([1, 2, 3])},
    )


@pytest.mark.parametrize("offset", [0, 1, 4])
def test_outputs_go_into_the_callers_arrays(several, offset):
    inputs = {"x": np.linspace(-1, 1, 37, dtype=np.float32)}
    expected = several.run(inputs)
    for names in [["y"], ["z", "positive"], list(expected)]:
        memory = {name: np.full(expected[name].nbytes + 64, 7, np.uint8) for name in names}
        out = {
            name: memory[name][offset : offset - 64].view(expected[name].dtype) for name in names
        }
        results = several.run(inputs, out=out)
        assert list(results) == list(expected)
        assert all(np.array_equal(results[name], expected[name]) for name in expected)
        for name in names:
            assert results[name] is out[name]
            assert set(memory[name][:offset]) | set(memory[name][offset - 64 :]) == {7}


def test_an_unsuitable_array_for_an_output_is_refused_untouched(several):
    memory = np.ones(12, np.float32)
    x, y = memory[:4], memory[4:8]
    for out, cause in [
        ({"why": y}, "`why`"),
        ({"y": np.ones(4)}, "`y` is f32, but its array is f64"),
        ({"y": memory[4:]}, r"`y` has the shape \[4\], but its array has \[8\]"),
        ({"y": y.reshape(2, 2)}, "shape"),
        ({"y": memory[4::2]}, "C order"),
        ({"y": np.ones(4, ">f4")}, "byte order"),
        ({"y": np.frombuffer(bytes(16), np.float32)}, "writable"),
        ({"y": [1.0] * 4}, "NumPy array"),
        ({"y": memory[3:7]}, "shares memory with input `x`"),
        ({"y": y, "z": memory[7:11]}, "shares memory with output `y`"),
    ]:
        with pytest.raises(raddle.InputError, match=cause):
            several.run({"x": x}, out=out)
    with pytest.raises(TypeError, match="`out` must map"):
        several.run({"x": x}, out=y)
    assert (memory == 1).all()
    several.run({"x": x}, out={"y": y, "z": memory[8:]})
    assert memory.tolist() == [1] * 4 + [2] * 4 + [4] * 4


def test_bfloat16_is_that_of_ml_dtypes():
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    model = raddle.compile("kernel f(x: bf16[3]) -> y { y[i] = x[i] * 3.0 }")
    x = np.array([0.1, 0, 85.5, 0, -1e30, 0], bfloat16)[::2]
    expected = (x.astype(np.float32) * 3).astype(bfloat16)
    for given in [x, x.copy(), x.copy().view("V2"), [0.1, 85.5, -1e30]]:
        y = model.run({"x": given})["y"]
        assert y.dtype == bfloat16
        assert np.array_equal(y, expected)
    with pytest.raises(raddle.InputError, match="must be an array"):
        model.run({"x": np.zeros(3, "u1,u1")})


@pytest.mark.parametrize(
    "body",
    [
        "y[i < 64] = x[63 - i] + 1.0\n z[i] = x[i] * w[i]",
        "loop t < 3 with y = x, z = w {\n next y[i] = z[(i + 1) % 64] + y[i]\n next z = y\n }",
    ],
)
def test_an_output_may_go_into_the_array_of_an_input(body):
    model = raddle.compile(f"kernel f(x: f32[64], w: f32[64]) -> y, z {{\n{body}\n}}")
    given = {"x": np.arange(64, dtype=np.float32), "w": np.linspace(1, 2, 64, dtype=np.float32)}
    expected = model.run(given)
    for names in ["xw", "wx"]:
        inputs = {name: own.copy() for name, own in given.items()}
        out = {result: inputs[name] for result, name in zip("yz", names, strict=True)}
        model.run(inputs, out=out)
        assert all(np.array_equal(out[name], expected[name]) for name in "yz")
