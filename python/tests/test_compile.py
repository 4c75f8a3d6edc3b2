"""Programs and options in each of their forms."""

import doctest
import json
import pickle
import re

import numpy as np
import onnx
import onnxruntime
import pytest

import raddle

DENSE = """
kernel dense(a: f32[N, 40], const w: f32[40, 50]) -> y {
  c[i, j] = sum(k) a[i, k] * w[k, j]
  y[i, j] = max(c[i, j], 0.0)
}
"""
A, W = (
    np.random.default_rng(0).standard_normal(shape, np.float32) for shape in [(9, 40), (40, 50)]
)


def assert_dense(model, a=A):
    np.testing.assert_allclose(model.run({"a": a})["y"], np.maximum(a @ W, 0), atol=1e-5)


def dense(**options):
    return raddle.compile(DENSE, **{"dims": {"N": 9}, "inputs": {"w": W}, **options})


def test_a_model_is_a_path_a_proto_or_bytes(root):
    path = root / "examples/convnet.onnx"
    session = onnxruntime.InferenceSession(path)
    (declared,) = session.get_inputs()
    feed = {declared.name: np.random.default_rng(1).standard_normal(declared.shape, np.float32)}
    for program in path, str(path), onnx.load(path), path.read_bytes():
        found = raddle.compile(program).run(feed)
        assert list(found) == ["probabilities"]
        np.testing.assert_allclose(found["probabilities"], session.run(None, feed)[0], atol=1e-6)


@pytest.mark.parametrize("text", [DENSE, DENSE.replace("\n", "\r\n"), "\ufeff" + DENSE])
def test_a_kernel_is_text_or_a_file(text, tmp_path):
    path = tmp_path / "kernel {1}.RAD"
    path.write_bytes(text.encode())
    for program in text, str(path):
        assert_dense(raddle.compile(program, inputs={"a": A, "w": W}))


@pytest.mark.parametrize("sizes", [(1, 9), [1, 9], range(1, 10), (np.int64(1), np.int32(9))])
def test_a_dimension_may_have_a_range(sizes):
    model = dense(dims={"N": sizes})
    assert model.inputs == [raddle.Declaration("a", np.float32, ("N", 40))]
    assert model.outputs[0].shape == ("N", 50)
    assert repr(model) == "<raddle.Model(a: f32[N, 40] -> y: f32[N, 50])>"
    for rows in 1, 4, 9:
        assert_dense(model, A[:rows])
    with pytest.raises(raddle.InputError, match="compiled for 1 to 9"):
        model.run({"a": np.zeros((10, 40), np.float32)})


def test_a_stencil_leaves_its_inputs_alone(root):
    model = raddle.compile(root / "examples/stencils/star5_2d.mlir")
    source, target = (each.name for each in model.inputs)
    u, zeros = np.random.default_rng(2).random((32, 20)), np.zeros((32, 20))
    *_, found = model.run({source: u, target: zeros}).values()
    around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    np.testing.assert_allclose(found[1:-1, 1:-1], 0.5 * u[1:-1, 1:-1] + 0.125 * around)
    assert not zeros.any()


def test_another_target_runs_the_same_program():
    assert_dense(dense(target="cuda-emulated"))


def test_steps_are_built_one_by_one(tmp_path):
    schedule = raddle.Schedule()
    c = schedule["c"]
    io, ii = c.split("i", 4)
    jo, ji = c.split("j", 16)
    ko, ki = c.split("k", 20, names=("outer", "inner"))
    c.reorder(jo, ko, io, ki, ii, ji).unroll(ii).vectorize(ji).parallel(jo)
    _, last = c.cut(ko, 1)
    assert c.split(f"{last}.{ki}", 5) == ("second.innero", "second.inneri")
    c.pack("w").layout("j / 16", "i", "j % 16")
    schedule["y"].compute_at(c, f"{last}.{io}")
    (tmp_path / "steps.rad").write_text(str(schedule))
    for form in schedule, str(schedule), tmp_path / "steps.rad", str(tmp_path / "steps.rad"):
        assert_dense(dense(schedule=form))


def test_the_builder_has_every_step_and_writes_what_is_read(root):
    source = (root / "crates/raddle-schedule/src/step.rs").read_text()
    variants = re.findall(
        r"^    (\w+)\b", source.split("pub enum Action {")[1].split("\n}")[0], re.M
    )
    steps = {re.sub(r"(?<=.)([A-Z])", r"_\1", each).lower() for each in variants}
    assert steps == {name for name in vars(raddle.Stage) if not name.startswith("_")}

    schedule = raddle.Schedule()
    x = schedule["absent"]
    x.split("i", 2), x.fuse("i", "j"), x.cut("i", 1), x.pack("w", "i"), x.pack("w"), x.rfactor("k")
    x.merge("y"), x.reorder("i", "j").vectorize("i").unroll("i").unroll("i", 2).parallel("i")
    x.compute_at("c", "i").inline().accumulate("i").layout("i / 2", "i % 2").pad("i", 0, 1)
    x.prefetch("w", "i", 1).winograd(2).time_tile(2, 2, 8).bind("i", "block.x").store_in("shared")
    x.swizzle(64).tma().pipeline("i", 2).tensorize("i", "wgmma")
    x.store_at("c", "i").fold("i", 2).precompute().factor().narrow("dot_i16", "i").quantize()
    x.specialize().persist(1), x.round_up(2, 2), x.stream(16)
    assert set(re.findall(r"absent\.(\w+)", str(schedule))) == steps
    with pytest.raises(raddle.CompileError, match="no stage .*`absent`"):
        dense(schedule=schedule, target="cuda-emulated")


def test_operands_are_rounded_only_at_fast_precision():
    schedule = raddle.Schedule()
    schedule["c"].quantize()
    with pytest.raises(raddle.CompileError, match='precision="fast"'):
        dense(schedule=schedule)
    with pytest.raises(raddle.UsageError, match="full"):
        dense(precision="half")
    found = dense(schedule=schedule, precision="fast").run({"a": A})["y"]
    norms = np.outer(np.linalg.norm(A, axis=1), np.linalg.norm(W, axis=0))
    assert (abs(found - np.maximum(A @ W, 0)) <= np.sqrt(40) * norms / 32000).all()


def test_a_name_cannot_add_a_step():
    with pytest.raises(raddle.UsageError, match="neither a name"):
        raddle.Schedule()["c"].unroll("i)\n c.parallel(k")
    with pytest.raises(raddle.UsageError, match="no dimension"):
        raddle.Schedule()["c"].layout("i)")


def test_a_descriptor_is_a_dict():
    tiles = {"i": "parallelize", "j": None, "k": {"pack": (1, None, False)}}
    assert_dense(dense(schedule={**tiles, "i#4": {"unroll": None}, "j#16": {"vectorize": True}}))
    segments = {"i": {}, "j[:32]": {"k": {}, "j#16": "vectorize"}, "j[32:]": {"k": {}}}
    assert_dense(dense(schedule=json.loads(json.dumps(segments)), node="c"))
    with pytest.raises(raddle.CompileError, match="reduction"):
        dense(schedule={"i": None, "j": None, "k": "parallelize"})


@pytest.mark.parametrize("text", ["i:\nj:\nk:\n", "i:\rj:\rk:\r", '{"i": {}, "j": {}, "k": {}}'])
def test_a_descriptor_is_text(text):
    assert_dense(dense(schedule=text))


def test_an_illegal_step_is_shown():
    schedule = raddle.Schedule()
    schedule["y"].compute_at("c", "k")
    with pytest.raises(raddle.CompileError, match=r"y\.compute_at\(c, k\)"):
        dense(schedule=schedule)


def test_a_wasteful_step_warns():
    kernel = "kernel f(x: f32[8]) -> y {\n p[k] = x[k] * 2.0\n y[i] = sum(k) p[k] * x[i]\n}"
    with pytest.warns(raddle.CompileWarning, match="times"):
        raddle.compile(kernel, schedule="schedule { p.compute_at(y, i) }")


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"dims": {}}, raddle.CompileError, r'dims=\{"N": SIZE\}'),
        ({"dims": {"M": 2, "N": 9}}, raddle.CompileError, "`M`"),
        ({"dims": {"N": -1}}, raddle.UsageError, "whole number"),
        ({"dims": {"N": 2.5}}, raddle.UsageError, "whole number"),
        ({"dims": {"N": (9, 1)}}, raddle.CompileError, "`N`"),
        ({"dims": {"N": 2**40}}, raddle.CompileError, "N|large"),
        ({"dims": {1: 1}}, TypeError, "dims"),
        ({"inputs": {}}, raddle.CompileError, "`w` is const"),
        ({"inputs": {"v": W}}, raddle.InputError, "no input named `v`"),
        ({"inputs": {"--dim x=1": W}}, raddle.InputError, "no input named `--dim x=1`"),
        ({"db": __file__}, raddle.CompileError, "give db= another file"),
        ({"schedule": "schedule { c.bind(i, block.x) }"}, raddle.CompileError, 'target="cuda"'),
        ({"threads": 0}, raddle.UsageError, "threads"),
        ({"threads": 10**6}, raddle.UsageError, "threads"),
        ({"target": "z80"}, raddle.UsageError, "native"),
        ({"db": "absent.db"}, raddle.CompileError, "absent.db"),
        ({"node": "c"}, raddle.UsageError, "node= goes with schedule="),
        ({"schedule": 3}, TypeError, "raddle.Schedule"),
    ],
)
def test_a_bad_option_is_named(options, kind, message):
    with pytest.raises(kind, match=message):
        dense(**options)


@pytest.mark.parametrize(
    ("program", "kind", "message"),
    [
        ("--dim x=1.onnx", raddle.CompileError, "^--dim x=1.onnx: "),
        ("absent.onnx", raddle.CompileError, "absent.onnx"),
        ("a\0b.onnx", raddle.CompileError, "onnx"),
        ("", raddle.CompileError, "expected `kernel`"),
        ("model", raddle.CompileError, "must end in"),
        (b"", raddle.CompileError, "not an ONNX model"),
        (b"\xff" * 99, raddle.CompileError, "ONNX"),
        ("kernel f(x: f32[2]) -> y { y[i] = z[i] }", raddle.CompileError, "`z`"),
        ("kernel f(x: f32[2]) -> y { y[i] = " + "(" * 10**5, raddle.CompileError, "nest|deep"),
        (None, TypeError, "ModelProto"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_bad_program_is_named(program, kind, message):
    with pytest.raises(kind, match=message):
        raddle.compile(program)


def test_a_missing_compiler_has_its_own_exception(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(raddle.MissingToolError, match="no-such-compiler") as caught:
        dense(compiler="cc")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_the_examples_in_docstrings_hold():
    for module in raddle, raddle._schedule:
        failed, attempted = doctest.testmod(module)
        assert attempted and not failed
