"""Runs other people's programs on ONNX Runtime, and again with raddle standing in for it.

    python checks/clients.py [NAME...]

Each client must be installed, and some fetch their models from Hugging Face. Each runs in a process
of its own on one core: on ONNX Runtime, on raddle with an empty cache, and on raddle again. The
exit status is 1 if any results differ.
"""

from __future__ import annotations

import argparse
import os
import pickle
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

SENTENCES = [
    "The quick brown fox jumps over the lazy dog.",
    "Compilers turn programs into other programs.",
    "Rain is expected in the north by Tuesday evening, and may last until the end of the week.",
    "Yes.",
]
MINILM = "Xenova/all-MiniLM-L6-v2"
RATE = 16_000


def fetched(repository: str, name: str) -> str:
    from huggingface_hub import hf_hub_download

    return str(hf_hub_download(repository, name))


def babble(seconds: int) -> np.ndarray:
    """Vowel-like tones with pauses, which voice detectors respond to."""
    t = np.arange(20 * RATE) / RATE
    phase = 2 * np.pi * np.cumsum(130 + 35 * np.sin(2 * np.pi * 0.9 * t)) / RATE
    formant = 5 + 3 * np.sin(2 * np.pi * 2.3 * t)
    voice = sum(np.sin(n * phase) * np.exp(-abs(n - formant) / 2) for n in range(1, 20))
    loudness = np.sin(2 * np.pi * 2 * t) ** 2 * (t % 5 < 3)
    noise = np.random.default_rng(0).normal(0, 0.002, t.size)
    return np.resize((0.1 * voice * loudness + noise).astype(np.float32), seconds * RATE)


def rapidocr() -> Any:
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    reader, texts = RapidOCR(params={"Global.log_level": "error"}), []
    for page in range(20):
        image = Image.new("RGB", (640 + 53 * page, 900 - 23 * page), "white")
        for line in range(3 + page % 7):
            text, font = SENTENCES[(page + line) % 3][: 20 + 3 * line], ImageFont.load_default(24)
            ImageDraw.Draw(image).text((20, 20 + 45 * line), text, "black", font)
        texts.append(reader(np.asarray(image)).txts)
    return texts


def magika() -> Any:
    from magika import Magika

    root, judge = Path(__file__).resolve().parent.parent, Magika()
    files = [root / name for name in ("README.md", "Cargo.toml", ".ci/run", "checks/clients.py")]
    return [(str(own.output.label), own.score) for own in judge.identify_paths(files)]


def silero_vad() -> Any:
    import torch
    from silero_vad import load_silero_vad

    return load_silero_vad(onnx=True).audio_forward(torch.from_numpy(babble(60)), RATE).numpy()


def faster_whisper() -> Any:
    from faster_whisper.vad import get_speech_timestamps, get_vad_model

    return get_speech_timestamps(babble(3600)), get_vad_model()(babble(64))


def openwakeword() -> Any:
    from openwakeword.model import Model

    np.random.seed(0)
    model, audio = Model(), (babble(20) * 30_000).astype(np.int16)
    return [list(model.predict(frame).values()) for frame in audio.reshape(-1, 1280)]


def minilm_folder(folder: Path) -> Path:
    folder.mkdir(parents=True)
    for name in ("config", "tokenizer", "tokenizer_config", "special_tokens_map"):
        shutil.copy(fetched(MINILM, f"{name}.json"), folder)
    for name in ("vocab.txt", "onnx/model.onnx"):
        shutil.copy(fetched(MINILM, name), folder)
    return folder


def fastembed() -> Any:
    from fastembed import TextEmbedding

    folder = str(minilm_folder(Path("model")))
    model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=folder)
    return [list(model.embed(SENTENCES[:count] * count * 4)) for count in range(1, 5)]


def chromadb() -> Any:
    from chromadb.utils.embedding_functions import ONNXMiniLM_L6_V2

    model = ONNXMiniLM_L6_V2()
    model.DOWNLOAD_PATH = minilm_folder(Path("model/onnx")).parent
    return [model(SENTENCES[:count] * count) for count in range(1, 5)]


def piper() -> Any:
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = PiperVoice.load(*(fetched("rhasspy/piper-voices", name + end) for end in ("", ".json")))
    quiet = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return [own.audio_float_array for own in voice.synthesize(" ".join(SENTENCES), quiet)]


def kokoro() -> Any:
    """Only the lengths are compared. Its vocoder reads the phases of bins that hold nothing but
    rounding, so that ONNX Runtime's own samples move by a fifth when the style's last bits do."""
    from kokoro_onnx import Kokoro

    style = np.random.default_rng(0).uniform(-0.1, 0.1, (1, 1, 256)).astype(np.float32)
    np.savez("voices.npz", plain=style.repeat(510, axis=0))
    model = Kokoro(fetched("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"), "voices.npz")
    return [model.create(text, "plain", trim=False)[0].size for text in SENTENCES]


def optimum_encoder() -> Any:
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    folder = minilm_folder(Path("model"))
    model = ORTModelForFeatureExtraction.from_pretrained(folder)
    batches = (AutoTokenizer.from_pretrained(folder)(SENTENCES[:n], padding=True) for n in (1, 4))
    return [model(**own.convert_to_tensors("pt")).last_hidden_state.numpy() for own in batches]


def optimum_whisper() -> Any:
    import torch
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
    from transformers import AutoProcessor

    # The run on ONNX Runtime comes first, and exports the model for all.
    if not (folder := Path("../whisper")).exists():
        from optimum.exporters.onnx import main_export

        main_export("openai/whisper-tiny", folder, "automatic-speech-recognition-with-past")
    model = ORTModelForSpeechSeq2Seq.from_pretrained(folder, use_merged=True)
    features = AutoProcessor.from_pretrained(folder)(babble(5), sampling_rate=RATE).input_features
    tokens = model.generate(
        torch.tensor(np.asarray(features)), max_new_tokens=30, min_new_tokens=30
    )
    return tokens.tolist()


# Each with the difference that it may show, as a share of a result's largest number.
CLIENTS: dict[Callable[[], Any], float] = {
    **dict.fromkeys([rapidocr, magika, silero_vad, faster_whisper, openwakeword, piper], 1e-3),
    **dict.fromkeys([fastembed, chromadb, optimum_encoder, optimum_whisper], 1e-4),
    kokoro: 0,
}
BY_NAME = {client.__name__: client for client in CLIENTS}


def leaves(result: Any) -> list[Any]:
    if isinstance(result, dict):
        return leaves(list(result.items()))
    if isinstance(result, list | tuple):
        return [len(result), *(leaf for part in result for leaf in leaves(part))]
    return [result]


def difference(found: Any, expected: Any) -> float:
    """As a share of each array's largest number, or of 1 if that is more and it is a scalar."""

    def between(a: Any, b: Any) -> float:
        a, b = np.asarray(a), np.asarray(b)
        if b.dtype.kind != "f" or a.shape != b.shape:
            return 0.0 if np.array_equal(a, b) else np.inf
        return float(np.abs(a - b).max() / max(np.abs(b).max(), b.ndim == 0))

    return max(map(between, leaves(found), leaves(expected)))


def run_here(name: str, uses_raddle: bool) -> None:
    compiles: list[None] = []
    if uses_raddle:
        import raddle

        raddle.stand_in_for_onnxruntime()
        compile_model = raddle._native.compile

        def counted(program: Any, choices: Any) -> Any:
            compiles.append(None)
            return compile_model(program, choices)

        raddle._native.compile = counted
    else:
        import onnxruntime as ort

        start_session = ort.InferenceSession.__init__

        # It would start a thread for each core of the machine, whatever the process may use.
        def on_one_thread(
            self: Any, model: Any, sess_options: Any = None, *rest: Any, **named: Any
        ) -> None:
            options = sess_options or ort.SessionOptions()
            options.intra_op_num_threads = 1
            start_session(self, model, options, *rest, **named)

        ort.InferenceSession.__init__ = on_one_thread
    start = time.perf_counter()
    result = BY_NAME[name]()
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    Path("result").write_bytes(pickle.dumps((result, seconds, peak >> 10, len(compiles))))


def run_apart(name: str, runtime: str, work: Path) -> tuple[Any, float, int, int]:
    folder = Path(tempfile.mkdtemp(dir=work))
    environment = os.environ | {"RADDLE_CACHE": str(work / "cache"), "ORT_DISABLE_TELEMETRY": "1"}
    command = [sys.executable, os.path.abspath(__file__), name, "--on", runtime]
    subprocess.run(command, cwd=folder, env=environment, check=True)
    outcome: tuple[Any, float, int, int] = pickle.loads((folder / "result").read_bytes())
    return outcome


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=list(BY_NAME), help=", ".join(BY_NAME))
    parser.add_argument("--on", choices=["onnxruntime", "raddle"], help="run once, in this process")
    options = parser.parse_args()
    if options.on:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        run_here(options.names[0], options.on == "raddle")
        return 0
    failures = 0
    for name in options.names:
        with tempfile.TemporaryDirectory() as work:
            runs = [run_apart(name, on, Path(work)) for on in ("onnxruntime", "raddle", "raddle")]
        (expected, seconds, peak, _), (_, cold, _, _), (found, warm, own_peak, compiles) = runs
        off = difference(found, expected)
        is_right = off <= CLIENTS[BY_NAME[name]]
        failures += not is_right
        print(
            f"{name} {'agrees' if is_right else 'DIFFERS'} ({off:.1e}):",
            f"ONNX Runtime {seconds:.1f} s, {peak} MiB; raddle {warm:.1f} s, {own_peak} MiB,",
            f"{compiles} compiles, {cold:.1f} s with an empty cache",
            flush=True,
        )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
