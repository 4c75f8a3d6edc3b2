"""The installed Python package, beside ONNX Runtime's."""

import importlib.util
import re
import sys
import time
import timeit
from typing import Any

import numpy as np

from suite.harness import ROOT, Failed, Missing, Settings, Table, digits, pinned, threads_text

ONE_ELEMENT = """<ir_version: 10, opset_import: ["" : 18]>
one (float[1] x) => (float[1] y) { y = Relu (x) }"""
CALLS = 20_000
SENTENCES = 128
TOLERANCE = 1e-5
# Long enough for the other runtime's threads to stop spinning.
PAUSE_SECONDS = 0.3


def require(settings: Settings, *modules: str) -> None:
    for module in modules:
        if not importlib.util.find_spec(module):
            raise Missing(f"the Python package `{module}` was not installed")
    if not settings.has("ONNX Runtime", "onnxruntime"):
        raise Missing("ONNX Runtime was not installed")


def calls(settings: Settings) -> Table:
    """the cost of a call from Python"""
    require(settings, "raddle")
    import onnx.parser
    import onnxruntime

    import raddle

    program = onnx.parser.parse_model(ONE_ELEMENT).SerializeToString()
    feed, model = {"x": np.ones(1, np.float32)}, raddle.compile(program)
    ours, theirs = raddle.InferenceSession(program), onnxruntime.InferenceSession(program)
    timed = {
        "raddle.Model": lambda: model.run(feed),
        "raddle.InferenceSession": lambda: ours.run(None, feed),
        "onnxruntime.InferenceSession": lambda: theirs.run(None, feed),
    }
    rounds = [
        [timeit.timeit(call, number=CALLS) for call in timed.values()]
        for _ in range(5 * settings.rounds)
    ]
    table = Table(["`run` of", "µs"])
    for name, seconds in zip(timed, np.min(rounds, axis=0), strict=True):
        table.add(f"`{name}`", digits(seconds / CALLS * 1e6))
    return table


def sentences() -> list[str]:
    text = " ".join(path.read_text() for path in sorted(ROOT.glob("docs/*.md")))
    found = re.findall(r"(?<=\. )[A-Z][^.|`#]{20,}\.", " ".join(text.split()))
    return found[:SENTENCES]


def embed_all(embed: Any, batch: int, texts: list[str]) -> tuple[Any, float]:
    time.sleep(PAUSE_SECONDS)
    start = time.perf_counter()
    vectors = [embed(texts[first : first + batch]) for first in range(0, len(texts), batch)]
    return np.concatenate(vectors), time.perf_counter() - start


def embeddings(settings: Settings) -> Table:
    """examples/embed_sentences.py, beside the same code on ONNX Runtime"""
    require(settings, "raddle", "tokenizers", "huggingface_hub")
    import onnxruntime

    import raddle

    sys.path.append(str(ROOT / "examples"))
    from embed_sentences import Embedder

    texts, threads = sentences(), settings.threads[-1]
    note = f"{len(texts)} sentences of this manual, on {threads_text(threads)}."
    table = Table(["sentences at a time", "seconds", "ONNX Runtime", "largest difference"], [note])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    with pinned(threads):
        embedders = [Embedder(runtime, options) for runtime in (raddle, onnxruntime)]
        for batch in 1, 8, 32:
            ours, theirs = (embed_all(each, batch, texts)[0] for each in embedders)
            if not (error := np.abs(ours - theirs).max()) <= TOLERANCE:
                raise Failed(f"the embeddings differ by {error:.1e}")
            rounds = [
                [embed_all(each, batch, texts)[1] for each in embedders]
                for _ in range(settings.rounds)
            ]
            own, peer = np.min(rounds, axis=0)
            table.add(str(batch), digits(own), f"{peer / own:.2f}", f"{error:.1e}")
    return table
