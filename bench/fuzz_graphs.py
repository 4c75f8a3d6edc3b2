"""Holds raddle against ONNX Runtime on seeded random graphs.

    python bench/fuzz_graphs.py --raddle BINARY [--seed 0] [--cases 100]

The graphs share values, broadcast, have odd sizes and give intermediate results as outputs. Every
third is compiled for ranges of its two dimensions, and may then be refused. The folder of a case
that fails is kept, and the exit status is 1.
"""

from __future__ import annotations

import argparse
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

from random_graphs import Graph

TOLERANCE = 1e-4


def verdict(seed: int, folder: Path, options: argparse.Namespace) -> str:
    graph = Graph.draw(seed)
    model, inputs, expected = graph.finish()
    onnx.save(model, folder / "model.onnx")
    (folder / "in").mkdir()
    for name, value in inputs.items():
        np.save(folder / "in" / f"{name}.npy", value)
    command = [options.raddle, "run", "model.onnx", "--inputs=in", "--output=out"]
    command += [f"--threads={1 + seed % 2}", f"--target={options.target}"]
    is_open, draw = seed % 3 == 2, random.Random(seed).randint
    if is_open:
        command += [f"--dim={n}={draw(1, s)}..{s + draw(1, 30)}" for n, s in graph.named.items()]
    (folder / "command").write_text(" ".join(command) + "\n")
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode != 0:
        return "refused" if is_open and done.returncode == 1 else f"failed: {done.stderr[:300]}"
    allowed = TOLERANCE * graph.largest()
    for name, value in expected.items():
        found = np.load(folder / "out" / f"{name}.npy")
        if (found.dtype, found.shape) != (value.dtype, value.shape):
            return f"`{name}` is {found.dtype}{found.shape}, not {value.dtype}{value.shape}"
        if not np.allclose(found, value, 0, allowed if value.dtype.kind == "f" else 0):
            return f"`{name}` differs"
    return "passed with ranges" if is_open else "passed"


def check(seed: int, options: argparse.Namespace) -> str:
    folder = options.work / str(seed)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    outcome = verdict(seed, folder, options)
    if outcome.startswith(("passed", "refused")):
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
