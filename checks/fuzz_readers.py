"""Feeds raddle damaged files, and looks for panics and hangs.

    python checks/fuzz_readers.py FILE_OR_FOLDER... --raddle BINARY [--seed 0] [--cases 1000]

The samples are arrays, and the .onnx, .rad, .yaml and .mlir files that are found. Each case
changes a few bytes, words or lines of one, or some of a model's sizes, attributes and names, and
has raddle generate its code. Any exit status but 0, 1 and 2 is a failure; its file is kept.
"""

from __future__ import annotations

import argparse
import io
import os
import random
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

MAX_SAMPLE_BYTES = 100_000
TIME_LIMIT = 60
NUMBERS = [0, 0, 1, 1, -1, 2, -2, 3, 7, 64, 1 << 20, 1 << 31, 1 << 40, (1 << 63) - 1, -(1 << 63)]
FRACTIONS = [0.0, -1.0, 0.3, 1e-30, 1e30, float("inf"), float("nan")]
COPY = "kernel copy(x: f32[N, M]) -> y { y[i, j] = x[i, j] }"


def damage_bytes(data: bytes, draw: random.Random) -> bytes:
    at = draw.randrange(len(data) + 1)
    piece = draw.choice([b"", draw.randbytes(1), draw.randbytes(4), data[at // 2 : at]])
    return data[:at] + piece + data[at + draw.choice([0, 1, 1, 4, len(data)]) :]


def damage_text(data: bytes, draw: random.Random) -> bytes:
    parts = draw.choice([re.findall(rb"\w+|\W", data), data.splitlines(keepends=True)]) or [b""]
    numbers = [n for n, part in enumerate(parts) if part.isdigit()]
    if numbers and draw.random() < 0.5:
        parts[draw.choice(numbers)] = b"%d" % draw.choice(NUMBERS)
    else:
        parts[draw.randrange(len(parts))] = draw.choice([b"", *draw.choices(parts, k=3)])
    return b"".join(parts)


def with_constants(path: Path) -> onnx.ModelProto:
    """One of ONNX's node tests gets its small inputs as initializers, since shapes need them."""
    model = onnx.load(path, load_external_data=False)
    for position, each in enumerate(model.graph.input):
        data = path.parent / f"test_data_set_0/input_{position}.pb"
        if position > 0 and each.type.HasField("tensor_type") and data.exists():
            tensor = onnx.load_tensor(data)
            if tensor.data_type in (1, 6, 7) and np.prod(tensor.dims) <= 10:
                tensor.name = each.name
                model.graph.initializer.append(tensor)
    return model


def damage_model(model: onnx.ModelProto, draw: random.Random) -> None:
    graph, number = model.graph, draw.choice(NUMBERS)
    node, kind = draw.choice(graph.node), draw.randrange(8)
    if kind < 2 and node.attribute:
        attribute = draw.choice(node.attribute)
        attribute.i, attribute.f = number, draw.choice(FRACTIONS)
        if attribute.ints:
            attribute.ints[draw.randrange(len(attribute.ints))] = number
    elif kind < 4 and graph.initializer:
        tensor = draw.choice(graph.initializer)
        values = numpy_helper.to_array(tensor).copy()
        if values.size and values.dtype.kind in "if":
            new = draw.choice(FRACTIONS) if values.dtype.kind == "f" else number
            with np.errstate(all="ignore"):
                values.flat[draw.randrange(values.size)] = np.array(new).astype(values.dtype)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    elif kind < 6 and graph.input:
        own = draw.choice(graph.input).type.tensor_type
        if draw.random() < 0.2:
            own.elem_type = draw.randrange(1, 17)
        elif own.shape.dim and draw.random() < 0.8:
            draw.choice(own.shape.dim).dim_value = number
        elif own.shape.dim:
            own.shape.dim.pop()
    elif kind == 6 and node.input:
        node.input[draw.randrange(len(node.input))] = draw.choice(["", *node.input])
    else:
        model.opset_import[0].version = draw.randrange(7, 30)


def damaged(sample: Path | None, draw: random.Random) -> bytes:
    """With no sample, an array."""
    changes = range(draw.choice([1, 1, 2, 3]))
    if sample and sample.suffix == ".onnx" and draw.random() < 0.8:
        model = with_constants(sample)
        for _ in changes:
            damage_model(model, draw)
        return bytes(model.SerializeToString())
    array = io.BytesIO()
    np.save(array, np.ones((2, 3), draw.choice(["<f4", ">f4"]), draw.choice(["C", "F"])))
    data = sample.read_bytes() if sample else array.getvalue()
    for _ in changes:
        data = draw.choice([damage_bytes, damage_text, damage_text])(data, draw)
    return data


def check(seed: int, samples: dict[str, list[Path]], options: argparse.Namespace) -> str:
    draw = random.Random(seed)
    ending = draw.choices([*samples, ".npy"], [*(len(v) ** 0.5 for v in samples.values()), 2])[0]
    sample = draw.choice(samples[ending]) if ending in samples else None
    path = options.work / f"{seed}{ending}"
    path.write_bytes(damaged(sample, draw))
    program = [path] if sample else [options.work / "copy.rad", f"--input=x={path}"]
    try:
        done = subprocess.run(
            [options.raddle, "show", *program, "--stage=source"],
            capture_output=True,
            timeout=TIME_LIMIT,
        )
    except subprocess.TimeoutExpired:
        print(f"{path}, from {sample}: no end within {TIME_LIMIT} s", flush=True)
        return "failed"
    if done.returncode not in (0, 1, 2):
        print(f"{path}, from {sample}: {done.stderr[:400]!r}", flush=True)
        return "failed"
    path.unlink()
    return "refused" if done.returncode else "accepted"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("samples", nargs="+", type=Path)
    parser.add_argument("--raddle", type=os.path.abspath, default="target/release/raddle")
    parser.add_argument("--seed", type=int, default=0, help="the first")
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--work", type=Path, default=Path("target/tmp/readers"))
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    (options.work / "copy.rad").write_text(COPY)
    samples: dict[str, list[Path]] = {}
    for path in sorted(each for root in options.samples for each in [root, *root.rglob("*")]):
        is_program = path.suffix in (".onnx", ".rad", ".yaml", ".mlir")
        if is_program and path.stat().st_size <= MAX_SAMPLE_BYTES:
            samples.setdefault(path.suffix, []).append(path)
    seeds = range(options.seed, options.seed + options.cases)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        counts = Counter(pool.map(lambda seed: check(seed, samples, options), seeds))
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
