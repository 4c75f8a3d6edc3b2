"""Holds raddle against ONNX Runtime on seeded random graphs.

    python checks/fuzz_graphs.py --raddle BINARY [--seed 0] [--cases 100]

The graphs share values, broadcast, have odd sizes and give intermediate results as outputs. Their
inputs have outliers, NaN, infinities, flat rows, exact multiples and equal operands. Each element
has a tolerance of its own, and must pass `--check=full` too. One graph in three is compiled for
ranges of its two dimensions, and one for any sizes, which it must then also serve with one of them
at 0. The folder of a case that fails is kept, and the exit status is 1.
"""

from __future__ import annotations

import argparse
import itertools
import os
import random
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx

from random_graphs import Graph, Tensors, Value, evaluate

# Why ranges of sizes may be refused for a model that ONNX Runtime runs at all of those sizes.
REFUSALS = ["cannot have a range here", "for some of the sizes", "compiled for sizes with"]


def is_right(found: np.ndarray, expected: Value) -> np.ndarray:
    value, tolerance = expected.array, expected.tolerance()
    is_same = (found == value) | ((found != found) & (value != value))
    with np.errstate(invalid="ignore"):
        is_near = ~(np.abs(found.astype(np.float64) - value) > tolerance) & np.isfinite(found)
    return np.asarray(is_same | (is_near & np.isfinite(value) & (not expected.is_exact)))


def run(command: list[str], folder: Path) -> subprocess.CompletedProcess[str]:
    (folder / "command").write_text(" ".join(command) + "\n")
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def runs_at_all(graph: Graph, model: onnx.ModelProto, ranges: dict[str, tuple[int, int]]) -> bool:
    """Whether ONNX Runtime runs the model at the ends of the ranges, and next to them."""
    for sizes in itertools.product(*([low, low + 1, high] for low, high in ranges.values())):
        named = dict(zip(ranges, sizes, strict=True))
        zeros = np.zeros([named.get(each, each) for each in graph.input_shape], np.float32)
        try:
            evaluate(model, model.graph.output[-1].name, [{"x": zeros, "y": zeros}])
        except Exception:
            return False
    return True


def verdict(seed: int, folder: Path, options: argparse.Namespace) -> str:
    graph = Graph.draw(seed)
    model, inputs, expected = graph.finish()
    onnx.save(model, folder / "model.onnx")
    (folder / "in").mkdir()
    for name, value in inputs.items():
        np.save(folder / "in" / f"{name}.npy", value)
    command = [options.raddle, "run", "model.onnx", "--inputs=in", "--output=out", "--check=full"]
    command += [f"--threads={1 + seed % 2}", f"--target={options.target}"]
    draw = random.Random(seed).randint
    ranges = {n: (draw(1, s), s + draw(1, 30)) for n, s in graph.named.items() if seed % 3 == 2}
    dims = [f"--dim={n}={low}..{high}" for n, (low, high) in ranges.items()]
    passed = "passed with ranges" if ranges else "passed"
    if seed % 3 == 1:
        ranges = {name: (size, size + 2) for name, size in graph.named.items()}
        dims, passed = [f"--dim={name}=.." for name in ranges], "passed with any size"
    done = run(command + dims, folder)
    if ranges and done.returncode == 1:
        if any(why in done.stderr for why in REFUSALS) or not runs_at_all(graph, model, ranges):
            done, passed = run(command, folder), "passed once its ranges were refused"
    if done.returncode != 0:
        return f"failed: {done.stderr[:300]}"
    for output in expected:
        name, value = output.name, output.array
        found = np.load(folder / "out" / f"{name}.npy")
        if (found.dtype, found.shape) != (value.dtype, value.shape):
            return f"`{name}` is {found.dtype}{found.shape}, not {value.dtype}{value.shape}"
        if len(places := np.argwhere(~is_right(found, output))):
            at = tuple(places[0].tolist())
            return f"`{name}`{at} is {found[at]}, not {value[at]} within {output.tolerance()[at]}"
    if passed == "passed with any size":
        return when_empty(graph, model, inputs, command + dims, folder) or passed
    return passed


def when_empty(
    graph: Graph, model: onnx.ModelProto, inputs: Tensors, command: list[str], folder: Path
) -> str:
    """Runs with a dimension of 0. The shapes must be those of a compile for that size."""
    axis = graph.input_shape.index(graph.random.choice(list(graph.named)))
    empty = {name: value.take([], axis) for name, value in inputs.items()}
    for name, value in empty.items():
        np.save(folder / "in" / f"{name}.npy", value)
    fixed = run([each for each in command if not each.startswith("--dim")], folder)
    if fixed.returncode != 0:
        return "" if fixed.returncode == 1 else f"failed when empty: {fixed.stderr[:300]}"
    names = [each.name for each in model.graph.output]
    expected = [np.load(folder / "out" / f"{name}.npy") for name in names]
    done = run(command, folder)
    if done.returncode != 0:
        is_refused = done.returncode == 1 and any(why in done.stderr for why in REFUSALS)
        return "" if is_refused else f"failed when empty: {done.stderr[:300]}"
    for name, value in zip(names, expected, strict=True):
        found = np.load(folder / "out" / f"{name}.npy")
        if found.shape != value.shape:
            return f"when empty, `{name}` is {found.shape}, not {value.shape}"
    return "passed with any size, and when empty"


def check(seed: int, options: argparse.Namespace) -> str:
    folder = options.work / str(seed)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    outcome = verdict(seed, folder, options)
    if outcome.startswith("passed"):
        shutil.rmtree(folder)
        return outcome
    print(f"{folder}: {outcome}", flush=True)
    return "failed"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--raddle", type=os.path.abspath, default="target/release/raddle")
    parser.add_argument("--target", default="native")
    parser.add_argument("--seed", type=int, default=0, help="the first")
    parser.add_argument("--cases", type=int, default=100)
    parser.add_argument("--work", type=Path, default=Path("target/tmp/graphs"))
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.cases)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        counts = Counter(pool.map(lambda seed: check(seed, options), seeds))
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
