"""Streams, and the operators of language models, held against ONNX Runtime."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from test_operators import RANDOM, assert_same, check, ints, model, noise

import raddle

HEADS, SHARED, SIZE = 6, 2, 16
CACHE = {"past_k": "present_k", "past_v": "present_v"}
PASTS = dict.fromkeys(CACHE, ["B", SHARED, "P", SIZE])
ANGLES = noise(400, SIZE // 2)
TABLES = {"cos": np.cos(ANGLES), "sin": np.sin(ANGLES)}
# They end within, at and beyond the blocks that a cache is stored in.
COUNTS = [61, 1, 1, 1, 1, 70, 1, 2, 1]


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, 1e-4, 2e-5, strict=True)


def grouped(attributes="", is_packed=False):
    """A program with one GroupQueryAttention, and what gives the inputs of a run."""
    widths = {"q": HEADS * SIZE, "k": SHARED * SIZE, "v": SHARED * SIZE}
    widths = {"q": sum(widths.values())} if is_packed else widths
    operands = 'q, "", ""' if is_packed else "q, k, v"
    tables = TABLES if "do_rotary" in attributes else {}
    nodes = f"""y, present_k, present_v = com.microsoft.GroupQueryAttention
        <num_heads = {HEADS}, kv_num_heads = {SHARED} {attributes}>
        ({", ".join([operands, *CACHE, "last", "total", *tables])})"""

    def step(length, count, batch=1):
        feed = {name: noise(batch, count, width) for name, width in widths.items()}
        return feed | {"last": ints([length + count - 1] * batch), "total": ints(length + count)}

    shapes = PASTS | {name: ["B", "S", width] for name, width in widths.items()} | {"last": ["B"]}
    return model(nodes, step(0, 1) | empty(), "y present_k present_v", shapes, **tables), step


def empty(batch=1, length=0):
    return {name: np.zeros((batch, SHARED, length, SIZE), np.float32) for name in CACHE}


def assert_follows(program, feeds, pasts, pairs=CACHE, **options):
    """A stream must give what ONNX Runtime does when its caller passes the state on."""
    stream = raddle.compile(program, state=pairs, **options).stream()
    session = onnxruntime.InferenceSession(program)
    for feed in feeds:
        y, *presents = session.run(["y", *pairs.values()], feed | pasts)
        pasts = dict(zip(pairs, presents, strict=True))
        assert_close(stream.run(feed)["y"], y)
    return stream


def steps(step, counts=COUNTS, **options):
    return [step(sum(counts[:n]), count, **options) for n, count in enumerate(counts)]


@pytest.mark.parametrize(
    "attributes, is_packed",
    [
        ("", False),
        (", do_rotary = 1, scale = 0.3", True),
        (", do_rotary = 1, rotary_interleaved = 1, softcap = 1.5", False),
        (", local_window_size = 7", True),
    ],
)
def test_grouped_queries_append_to_their_cache(attributes, is_packed):
    program, step = grouped(attributes, is_packed)
    assert assert_follows(program, steps(step), empty(), threads=2).length == sum(COUNTS)


def test_a_stream_gives_what_a_cache_of_one_window_does():
    program, step = grouped(", do_rotary = 1, local_window_size = 7, sliding_window_cache = 1")
    assert_follows(program, steps(step), empty(length=9))
    with pytest.raises(raddle.CompileError, match="needs the caches as state"):
        raddle.InferenceSession(program).run(None, step(0, 1) | empty(length=9))


def test_the_first_run_gives_a_stream_its_batch():
    program, step = grouped()
    stream = assert_follows(program, steps(step, [5, 1, 1], batch=3), empty(3))
    with pytest.raises(raddle.InputError, match="`B`|past_k"):
        stream.run(step(7, 1, batch=2))
    stream.reset()
    assert stream.run(step(0, 1, batch=2))["y"].shape == (2, 1, HEADS * SIZE)


def test_a_session_takes_caches_that_grow_and_batches_with_padding():
    program, step = grouped(", do_rotary = 1")
    past = {name: noise(1, SHARED, 90, SIZE) for name in CACHE}
    assert_same(program, step(0, 80) | empty(), step(90, 1) | past, step(90, 30) | past)
    ragged = step(90, 1, batch=2) | {"last": ints([90, 17])}
    ragged |= {name: noise(2, SHARED, 90, SIZE) for name in CACHE}
    own, other = raddle.InferenceSession(program), onnxruntime.InferenceSession(program)
    assert_close(own.run(["y"], ragged)[0], other.run(["y"], ragged)[0])


def test_one_buffer_may_be_both_past_and_present():
    program, step = grouped(", do_rotary = 1")
    feeds, results = steps(step), []
    for runtime in raddle, onnxruntime:
        session, buffers = runtime.InferenceSession(program), empty(length=150)
        binding = session.io_binding()
        for past, present in CACHE.items():
            value = runtime.OrtValue.ortvalue_from_numpy(buffers[past])
            binding.bind_ortvalue_input(past, value)
            binding.bind_ortvalue_output(present, value)
        results.append([*buffers.values()])
        for feed in feeds:
            binding.bind_output("y")
            for name, value in feed.items():
                binding.bind_ortvalue_input(name, runtime.OrtValue.ortvalue_from_numpy(value))
            session.run_with_iobinding(binding)
            results[-1].append(binding.get_outputs()[2].numpy().copy())
    for found, expected in zip(*results, strict=True):
        assert_close(found, expected)


def run_in_place(session, feed, buffers):
    binding = session.io_binding()
    for name, value in (feed | buffers).items():
        binding.bind_cpu_input(name, value)
    for past, buffer in buffers.items():
        binding.bind_output(CACHE[past], "cpu", 0, buffer.dtype, buffer.shape, buffer.ctypes.data)
    session.run_with_iobinding(binding)


def test_a_shared_buffer_gets_only_its_new_rows_and_none_from_a_failed_run(tmp_path):
    program, step = grouped()
    shape, session = (2, SHARED, 100_000, SIZE), raddle.InferenceSession(program)
    buffers = {name: np.memmap(tmp_path / name, np.float32, "w+", shape=shape) for name in CACHE}
    feed = step(9, 1, batch=2) | {"last": ints([9, 4])}
    with pytest.raises(raddle.InputError):
        run_in_place(session, feed | {"last": ints([9, 100_000])}, buffers)
    run_in_place(session, feed, buffers)
    for name, buffer in buffers.items():
        buffer.flush()
        # The file's other pages are holes until something is written there.
        assert (tmp_path / name).stat().st_blocks * 512 < buffer.nbytes / 2
        np.testing.assert_array_equal(buffer[[0, 1], :, [9, 4]].ravel(), feed[name[-1]].ravel())
        assert np.count_nonzero(buffer) == feed["k"].size


@pytest.mark.parametrize("mode, starts", [("linear", [4, 0]), ("circular", [6, 15])])
@pytest.mark.parametrize("axis", [1, 2, 3])
def test_tensor_scatter_writes_in_place_or_into_a_copy(mode, starts, axis):
    nodes = f"""present_k = TensorScatter <axis = {axis}, mode = "{mode}"> (past_k, new, at)
        y = Neg(present_k)"""
    past, feed = noise(2, 7, 7, 7), {"at": ints(starts, np.int64)}
    feed["new"], expected = noise(*past.take(range(3), axis).shape), past.copy()
    for item, start in enumerate(starts):
        rows = np.moveaxis(feed["new"][item], axis - 1, 0)
        np.moveaxis(expected[item], axis - 1, 0)[np.arange(start, start + 3) % 7] = rows
    inputs = feed | {"past_k": past}
    session = raddle.InferenceSession(model(nodes, inputs, "present_k y", opset=24))
    np.testing.assert_array_equal(session.run(None, inputs), [expected, -expected])
    assert not np.array_equal(past, expected)
    run_in_place(session, feed, {"past_k": past})
    np.testing.assert_array_equal(past, expected)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [[[4, 9, 300], [0, 1, 2]], [7]])
def test_rotary_embedding(interleaved, positions):
    nodes = f"y = com.microsoft.RotaryEmbedding <interleaved = {interleaved}> (x, at, cos, sin)"
    for x in noise(2, 3, HEADS * SIZE), noise(2, HEADS, 3, SIZE):
        check(nodes, {"x": x, "at": ints(positions, np.int64)}, **TABLES)


@pytest.mark.parametrize(
    "nodes",
    [
        """present_k = Concat <axis = 2> (past_k, k) present_v = Concat <axis = 2> (past_v, v)
        t = Transpose <perm = [0, 1, 3, 2]> (present_k) s = MatMul(q, t)
        p = Softmax(s) y = MatMul(p, present_v)""",
        'y, present_k, present_v = Attention <is_causal = 1> (q, k, v, "", past_k, past_v)',
    ],
)
def test_other_spellings_of_a_cache(nodes):
    def step(_, count):
        return {name: noise(1, SHARED, count, SIZE) for name in "qkv"}

    shapes = PASTS | dict.fromkeys("qkv", ["B", SHARED, "S", SIZE])
    program = model(nodes, step(0, 1) | empty(), "y present_k present_v", shapes, opset=23)
    stream = assert_follows(program, steps(step), empty())
    stream.truncate(3)
    assert stream.length == 3


def test_a_recurrent_state_starts_as_zeros_and_cannot_be_cut_back():
    nodes = 'y, hn, cn = LSTM <hidden_size = 8> (x, w, r, "", "", h, c)'
    zeros = dict.fromkeys("hc", np.zeros((1, 2, 8), np.float32))
    feeds = [{"x": noise(count, 2, 5)} for count in (3, 1, 4)]
    shapes = {"x": ["T", "B", 5], "h": [1, "B", 8], "c": [1, "B", 8]}
    weights = {"w": noise(1, 32, 5), "r": noise(1, 32, 8)}
    program = model(nodes, feeds[0] | zeros, "y hn cn", shapes, **weights)
    stream = assert_follows(program, feeds, zeros, {"h": "hn", "c": "cn"})
    with pytest.raises(raddle.UsageError, match="replaces `c`"):
        stream.truncate(0)


@pytest.fixture(scope="module")
def decoder():
    program, step = grouped(", do_rotary = 1")
    compiled = raddle.compile(program, state={"past_*": "present_*"}, keep_last={"y": 1})
    feeds, stream = steps(step), compiled.stream()
    return compiled, step, feeds, [stream.run(feed)["y"] for feed in feeds]


def assert_goes_on(stream, decoder, start, end=None):
    for feed, expected in zip(decoder[2][start:end], decoder[3][start:end], strict=True):
        np.testing.assert_array_equal(stream.run(feed)["y"], expected)


def test_only_the_last_position_is_kept(decoder):
    compiled, _, feeds, results = decoder
    (whole,) = onnxruntime.InferenceSession(grouped(", do_rotary = 1")[0]).run(
        ["y"], feeds[0] | empty()
    )
    assert_close(results[0], whole[:, -1:])
    assert [each.name for each in compiled.outputs] == ["y"]


def test_a_stream_is_copied_cut_back_and_reset(decoder):
    stream, step = decoder[0].stream(), decoder[1]
    assert_goes_on(stream, decoder, 0, 2)
    other = copy.copy(stream)
    # What was cut off must not be seen again, even as a factor of 0.
    stream.run({name: own * np.nan if own.ndim > 1 else own for name, own in step(62, 99).items()})
    assert_goes_on(other, decoder, 2)
    stream.truncate(62)
    assert_goes_on(stream, decoder, 2)
    with pytest.raises(raddle.UsageError, match="cannot be cut to 999"):
        stream.truncate(999)
    stream.reset()
    assert_goes_on(stream, decoder, 0)


def test_a_failed_run_leaves_the_state(decoder):
    stream, step = decoder[0].stream(), decoder[1]
    assert_goes_on(stream, decoder, 0, 1)
    beyond_the_tables, padded = step(61, 350), step(61, 2) | {"last": ints([61])}
    for feed in beyond_the_tables, padded, step(60, 1), {}:
        with pytest.raises(raddle.InputError):
            stream.run(feed)
    assert_goes_on(stream, decoder, 1)


def test_streams_run_on_threads_of_their_own(decoder):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: assert_goes_on(decoder[0].stream(), decoder, 0), range(12)))


@pytest.mark.parametrize(
    "options, message",
    [
        ({"state": {"pats_*": "present_*"}}, "no input `pats_"),
        ({"state": {"past_*": "present_k"}}, "both have one"),
        ({"state": {"past_k": "y"}}, "cannot take `y`"),
        ({"keep_last": {"y": 3}, "dims": {"P": 1}}, "3 axes"),
    ],
)
def test_a_wrong_pair_is_named(options, message):
    nodes = "present_k = Concat <axis = 2> (past_k, x) y = Squeeze(x)"
    x = noise(1, SHARED, 3, SIZE)
    program = model(nodes, {"x": x, "past_k": x}, "y present_k", {"past_k": [1, SHARED, "P", SIZE]})
    with pytest.raises(raddle.Error, match=message):
        raddle.compile(program, **options)


@pytest.mark.parametrize("bits, depth, block", [(4, 256, 32), (4, 200, 64), (2, 96, 16)])
@pytest.mark.parametrize("zeros", ["none", "packed", "float"])
@pytest.mark.parametrize("rows", [1, 13])
def test_blocks_of_weights_meet_rows_rounded_to_8_bits(bits, depth, block, zeros, rows):
    columns, blocks = 43, -(-depth // block)

    def packed(codes):
        count = 8 // bits
        padded = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % count)])
        fields = padded.reshape(*codes.shape[:-1], -1, count) << bits * np.arange(count)
        return fields.sum(-1).astype(np.uint8)

    codes, scales = RANDOM.integers(0, 2**bits, (columns, blocks, block)), noise(columns, blocks)
    middle = RANDOM.integers(0, 2**bits, scales.shape) if zeros != "none" else 2 ** (bits - 1)
    constants = {"w": packed(codes), "s": scales}
    if zeros != "none":
        constants["z"] = packed(middle) if zeros == "packed" else np.float32(middle)
    nodes = f"""y = com.microsoft.MatMulNBits <K = {depth}, N = {columns}, bits = {bits},
        block_size = {block}, accuracy_level = 4> (x, {", ".join(constants)})"""
    # Integers that reach 127 in every block are rounded to themselves.
    x = RANDOM.integers(-127, 128, (rows, blocks, block))
    x[..., 0] = 127
    x = (x * 2.0 ** RANDOM.integers(-3, 3, (rows, blocks, 1))).reshape(rows, -1)[:, :depth]
    weights = ((codes - np.expand_dims(middle, -1)) * scales[..., None]).reshape(columns, -1)
    feed = {"x": np.float32(x)}
    found = raddle.compile(model(nodes, feed, **constants)).run(feed)["y"]
    bound = 1e-6 * abs(x) @ abs(weights[:, :depth]).T
    assert (abs(found - x @ weights[:, :depth].T) <= bound).all()
