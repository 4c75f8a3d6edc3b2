"""Holds MiniLM, compiled once for batch 1..32 and sequence 1..512, against ONNX Runtime.

    python bench/check_ranges.py target/corpus/models/minilm --raddle BINARY

It compares the outputs at random sizes, with padding in the masks. Then it times batch 1 at a few
lengths, in turns with a compile for that length alone and with ONNX Runtime, by least times.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from export_models import Tensors, save_tensors

RANGES = ["--dim=batch_size=1..32", "--dim=sequence_length=1..512"]
TOLERANCE = 1e-4


def written(folder: Path, batch: int, length: int) -> Tensors:
    draw = np.random.default_rng([batch, length])
    inputs = {
        "input_ids": draw.integers(1000, 30000, (batch, length)),
        "attention_mask": (np.arange(length) <= draw.integers(length, size=(batch, 1))).astype(int),
        "token_type_ids": draw.integers(0, 2, (batch, length)),
    }
    shutil.rmtree(folder, ignore_errors=True)
    save_tensors(folder, inputs)
    return inputs


def least_ms(session: Any, inputs: Tensors, seconds: float) -> float:
    times: list[float] = []
    while sum(times) < seconds:
        start = time.perf_counter()
        session.run(None, inputs)
        times.append(time.perf_counter() - start)
    return min(times) * 1e3


def main() -> int:
    import onnxruntime as ort

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--raddle", type=os.path.abspath, default="target/release/raddle")
    parser.add_argument("--sizes", type=int, default=50, help="how many to check")
    parser.add_argument("--rounds", type=int, default=4, help="0 times nothing")
    parser.add_argument("--seconds", type=float, default=0.4)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    settings, model = ort.SessionOptions(), options.folder / "model.onnx"
    settings.intra_op_num_threads = options.threads
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    session = ort.InferenceSession(model, settings)

    with tempfile.TemporaryDirectory() as name:
        work, worst = Path(name), 0.0

        def raddle(*words: object) -> str:
            command = [options.raddle, *words, model, "--inputs", work / "in"]
            command += ["--threads", options.threads]
            return subprocess.check_output([str(word) for word in command], text=True)

        def bench(*ranges: str) -> float:
            report = raddle("bench", *ranges, "--json", "--seconds", options.seconds)
            return float(json.loads(report)["min_ms"])

        for size in np.random.default_rng(0).integers([1, 1], [33, 513], (options.sizes, 2)):
            (expected,) = session.run(None, written(work / "in", *size))
            raddle("run", *RANGES, "--output", work / "out")
            found = np.load(work / "out/last_hidden_state.npy").reshape(expected.shape)
            worst = np.maximum(worst, np.abs(found - expected).max() / np.abs(expected).max())
        if options.sizes:
            print(f"largest error at {options.sizes} sizes: {worst:.1e}")
        for length in [7, 33, 128, 400] if options.rounds else []:
            inputs = written(work / "in", 1, length)
            rounds = [
                (bench(*RANGES), bench(), least_ms(session, inputs, options.seconds))
                for _ in range(options.rounds)
            ]
            own, fixed, peer = np.min(rounds, axis=0)
            print(f"{length}: {own:.2f} ms; fixed {fixed / own:.2f}, ONNX Runtime {peer / own:.2f}")
    return 0 if worst <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
