"""Holds examples/embed_sentences.py on raddle against the same code on ONNX Runtime.

    python bench/time_embeddings.py

The sentences are those of the manual. Each time is the least of several rounds, taken in turns, and
includes the tokenizer and the pooling. With --rounds 0, the embeddings are only compared.
"""

import argparse
import re
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import raddle

ROOT = Path(__file__).parent.parent
SENTENCES = 256
TOLERANCE = 1e-5
# Long enough for the other runtime's threads to stop spinning.
PAUSE_SECONDS = 0.3


def sentences() -> list[str]:
    text = " ".join(path.read_text() for path in sorted(ROOT.glob("docs/*.md")))
    found = re.findall(r"(?<=\. )[A-Z][^.|`#]{20,}\.", " ".join(text.split()))
    return found[:SENTENCES]


def embed_all(embed: Any, batch: int, texts: list[str]) -> tuple[Any, float]:
    time.sleep(PAUSE_SECONDS)
    start = time.perf_counter()
    vectors = [embed(texts[first : first + batch]) for first in range(0, len(texts), batch)]
    return np.concatenate(vectors), time.perf_counter() - start


def main() -> int:
    sys.path.append(str(ROOT / "examples"))
    from embed_sentences import Embedder

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    texts, worst = sentences(), 0.0
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads
    embedders = [Embedder(runtime, options) for runtime in (raddle, onnxruntime)]
    for batch in 1, 8, 32:
        (ours, first), (theirs, _) = (embed_all(each, batch, texts) for each in embedders)
        error = np.abs(ours - theirs).max()
        worst = np.maximum(worst, error)
        line = f"{batch:2} of {len(texts)} at a time: error {error:.1e}, first pass {first:.2f} s"
        if args.rounds:
            rounds = [
                [embed_all(each, batch, texts)[1] for each in embedders] for _ in range(args.rounds)
            ]
            own, peer = np.min(rounds, axis=0)
            line += f"; raddle {own:.3f} s, ONNX Runtime {peer:.3f} s, {peer / own:.2f}x"
        print(line, flush=True)
    return 0 if worst <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
