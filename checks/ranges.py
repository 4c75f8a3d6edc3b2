"""Holds MiniLM, compiled once for batch 1..32 and sequence 1..512, against ONNX Runtime.

    python checks/ranges.py target/corpus/models/minilm --raddle BINARY

It compares the outputs at random sizes, with padding in the masks.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).resolve().parent.parent / "bench"))

from corpus.models import MINILM_RANGES, padded_batch, save_tensors

TOLERANCE = 1e-4


def main() -> int:
    import onnxruntime as ort

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--raddle", type=os.path.abspath, default="target/release/raddle")
    parser.add_argument("--sizes", type=int, default=50, help="how many to check")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    settings, model = ort.SessionOptions(), options.folder / "model.onnx"
    settings.intra_op_num_threads = options.threads
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    session = ort.InferenceSession(model, settings)

    with tempfile.TemporaryDirectory() as name:
        work, worst = Path(name), 0.0

        command = [options.raddle, "run", model, *MINILM_RANGES, f"--threads={options.threads}"]
        command += ["--inputs", work / "in", "--output", work / "out"]
        for size in np.random.default_rng(0).integers([1, 1], [33, 513], (options.sizes, 2)):
            inputs = padded_batch(*size)
            shutil.rmtree(work / "in", ignore_errors=True)
            save_tensors(work / "in", inputs)
            (expected,) = session.run(None, inputs)
            subprocess.check_output(command)
            found = np.load(work / "out/last_hidden_state.npy").reshape(expected.shape)
            worst = np.maximum(worst, np.abs(found - expected).max() / np.abs(expected).max())
    print(f"largest error at {options.sizes} sizes: {worst:.1e}")
    return 0 if worst <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
