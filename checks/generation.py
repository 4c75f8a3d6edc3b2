"""Holds streams against ONNX Runtime on real models. The exit status is 1 if a check fails.

python checks/generation.py logits FOLDER    on a folder of `bench/run.py export decoders`
python checks/generation.py long FOLDER      4,096 tokens: the slowest, and the peak memory
python checks/generation.py export FOLDER    the exported C must generate the same tokens
python checks/generation.py whisper CLIP     transcribes a mono WAV file of 16 bits at 16 kHz
"""

import re
import subprocess
import sys
import tempfile
import time
import wave
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

import raddle

Arrays = dict[str, Any]
Run = Callable[[Arrays], Arrays]
STATE = {"past_key_values.*": "present.*"}
TEXT = "Farmers mark their sheep with red ochre, so that the flocks on a common can be told apart. "
WHISPER = "Xenova/whisper-tiny"
DRIVER = """
#include <stdio.h>
#include <stdlib.h>
#include "model.h"
static _Alignas(MODEL_ALIGNMENT) char weights[MODEL_WEIGHTS_BYTES], workspace[1 << 28];
static int64_t ids[] = {IDS}, mask[4096];
static float logits[VOCABULARY];
int main(void) {
  if (!fread(weights, sizeof weights, 1, fopen("model.weights", "rb"))) return 1;
  model_context context = {weights, workspace, model_pool_start(2), NULL, 0};
  model_stream *stream = model_stream_new();
  for (int n = 0; n < 4096; n++) mask[n] = 1;
  for (int64_t step = 0, count = sizeof ids / sizeof *ids; step < 64; step++, count = 1) {
    int64_t past = model_stream_length(stream);
    if (model_run(&context, stream, 1, past, count, past + count, ids, mask, logits)) return 1;
    for (int n = ids[0] = 0; n < VOCABULARY; n++) ids[0] = logits[n] > logits[ids[0]] ? n : ids[0];
    printf("%d\\n", (int)ids[0]);
  }
}
"""


def session(path: object, **state: Any) -> Run:
    """ONNX Runtime on one thread, passing its caches on as a stream does."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    peer = onnxruntime.InferenceSession(str(path), options)
    names = [each.name for each in peer.get_outputs()]

    def run(feed: Arrays) -> Arrays:
        results = dict(zip(names, peer.run(None, state | feed), strict=True))
        state.update({name: results[name.replace("past_key_values", "present")] for name in state})
        return results

    return run


def stream_of(folder: Path, **options: Any) -> raddle.Stream:
    path = folder / "model.onnx"
    return raddle.compile(path, state=STATE, keep_last={"logits": 1}, **options).stream()


def last_logits(run: Run, ids: list[int], length: int) -> Any:
    feed = {"input_ids": np.array([ids]), "attention_mask": np.ones((1, length), np.int64)}
    return run(feed)["logits"][0, -1]


def prompt_of(folder: Path, repeats: int) -> list[int]:
    return list(Tokenizer.from_file(str(folder / "int4/tokenizer.json")).encode(TEXT * repeats).ids)


def logits(folder: Path) -> bool:
    ids, found = prompt_of(folder, 6), []
    runs = [(ids[:n], n) if n == 70 else (ids[n - 1 : n], n) for n in range(70, len(ids))]
    for path in folder / "fp32", folder / "int4":
        pasts = raddle.InferenceSession(path / "model.onnx").get_inputs()[2:]
        empty = {own.name: np.zeros((1, int(own.shape[1] or 1), 0, 64), "f4") for own in pasts}
        for run in stream_of(path).run, session(path / "model.onnx", **empty):
            found.append(np.array([last_logits(run, *each) for each in runs]))
    error = abs(found[0] - found[1]).max()
    own, peer = (np.sqrt(np.mean(np.square(each - found[1]))) for each in found[2:])
    largest = abs(found[1]).max()
    print(f"f32: off by {error:.1e}, where the largest logit is {largest:.1f}")
    print(f"4 bits: {own:.3f} from f32, and ONNX Runtime {peer:.3f}")
    return bool(error <= 1e-4 * max(1, largest) and own <= 1.1 * peer)


def long(folder: Path) -> bool:
    stream, seconds = stream_of(folder / "int4", threads=1), []
    for length in range(1, 4097):
        start = time.thread_time()
        last_logits(stream.run, [length], length)
        seconds.append(time.thread_time() - start)
    windows = np.reshape(seconds, (-1, 64))
    worst = (windows.max(1) / np.median(windows, 1)).max()
    peak = int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
    first, last = 1e3 * np.median(windows, 1)[[0, -1]]
    print(f"{first:.1f} to {last:.1f} ms a token, the slowest {worst:.1f} times its neighbours'")
    print(f"{peak:.0f} MiB at the peak")
    return bool(worst < 5)


def export(folder: Path) -> bool:
    stream, tokens = stream_of(folder / "int4"), prompt_of(folder, 1)
    ids = prompt = list(tokens)
    for _ in range(64):
        scores = last_logits(stream.run, ids, len(tokens))
        tokens += (ids := [int(scores.argmax())])
    with tempfile.TemporaryDirectory() as c:
        flags = ["--state=past_key_values.*=present.*", "--keep-last=logits=1", f"--output={c}"]
        build = [sys.executable, "-m", "raddle", "build", str(folder / "int4/model.onnx"), *flags]
        subprocess.run(build, check=True, stdout=subprocess.DEVNULL)
        source = DRIVER.replace("IDS", str(prompt)[1:-1]).replace("VOCABULARY", str(len(scores)))
        Path(c, "main.c").write_text(source)
        line = "make -s libmodel.a && cc -O2 main.c libmodel.a -lm -pthread && ./a.out"
        found = list(map(int, subprocess.check_output(line, shell=True, cwd=c).split()))
    print(f"{sum(np.equal(found, tokens[len(prompt) :]))} of 64 tokens are the same")
    return found == tokens[len(prompt) :]


def whisper(clip: Path) -> bool:
    from huggingface_hub import hf_hub_download
    from transformers import WhisperFeatureExtractor

    names = ["onnx/encoder_model.onnx", "onnx/decoder_model_merged.onnx", "tokenizer.json"]
    encoder, decoder, vocabulary = (hf_hub_download(WHISPER, name) for name in names)
    tokenizer = Tokenizer.from_file(vocabulary)
    marks = ["endoftext", "startoftranscript", "en", "transcribe", "notimestamps"]
    end, *prompt = (tokenizer.get_vocab()[f"<|{mark}|>"] for mark in marks)
    with wave.open(str(clip)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
    features = dict(WhisperFeatureExtractor()(samples, sampling_rate=16000, return_tensors="np"))
    own, cross = (
        [f"{n}.{side}.{part}" for n in range(4) for part in ("key", "value")]
        for side in ("decoder", "encoder")
    )
    nothing = np.zeros((1, 6, 0, 64), np.float32)
    empty = {f"past_key_values.{name}": nothing for name in own + cross}

    # The file has two branches. The first makes the encoder's keys, and the second adds a token.
    def transcribe(encode: Run, begin: Run, step: Run) -> list[int]:
        feed = {"encoder_hidden_states": encode(features)["last_hidden_state"]}
        feed |= {"input_ids": np.array([prompt[:1]]), "use_cache_branch": np.array([False])}
        begun, tokens = begin(feed | empty), list(prompt)
        feed |= {f"past_key_values.{name}": begun[f"present.{name}"] for name in cross}
        for position in range(448):
            feed |= {
                "input_ids": np.array([[tokens[position]]]),
                "use_cache_branch": np.array([True]),
            }
            best = int(step(feed)["logits"].argmax())
            tokens += [best] * (position + 1 == len(tokens))
            if tokens[-1] == end:
                break
        return tokens

    def compiled(path: str, branch: bool | None = None, **options: Any) -> raddle.Model:
        inputs = features if branch is None else {"use_cache_branch": np.array([branch])}
        return raddle.compile(path, inputs=inputs, threads=1, **options)

    dims = {"batch_size": 1, "decoder_sequence_length": 1, "encoder_sequence_length / 2": 1500}
    pairs = {f"past_key_values.{name}": f"present.{name}" for name in own}
    unused = {"past_decoder_sequence_length": 0, "encoder_sequence_length_out": 0}
    ours = [compiled(encoder).run, compiled(decoder, False, dims=dims | unused).run]
    model = compiled(decoder, True, dims=dims | {"encoder_sequence_length_out": 1500}, state=pairs)
    theirs, results = [session(encoder), session(decoder)], []
    for _ in range(3):
        peer = session(decoder, **dict.fromkeys(pairs, nothing))
        for runs in [*ours, model.stream().run], [*theirs, peer]:
            start = time.perf_counter()
            results.append((transcribe(*runs), time.perf_counter() - start))
    seconds = [min(each[1] for each in results[n::2]) for n in range(2)]
    print(tokenizer.decode(results[0][0]))
    print(f"{len(results[0][0])} tokens in {seconds[0]:.3f} s, and ONNX Runtime {seconds[1]:.3f} s")
    return all(each[0] == results[1][0] for each in results)


if __name__ == "__main__":
    checks = {each.__name__: each for each in (logits, long, export, whisper)}
    if len(sys.argv) != 3 or sys.argv[1] not in checks:
        sys.exit(__doc__)
    sys.exit(not checks[sys.argv[1]](Path(sys.argv[2])))
