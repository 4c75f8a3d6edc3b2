"""Language models: the rates of reading a prompt, and of generating tokens after it."""

import json
import logging
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from corpus.decoders import DECODERS, PRECISIONS
from suite.harness import ROOT, Row, Settings, Table, digits, output_of, pinned, span

PROMPT, TOKENS = 256, 128
IDS = np.random.default_rng(0).integers(1000, 30000, PROMPT, dtype=np.int32)
FLAGS = ["--state", "past_key_values.*=present.*", "--keep-last", "logits=1"]
RATES = ["prompt_per_s", "tokens_per_s"]


# A peer yields before the prompt, after it, and after the tokens, for each of two streams.
def genai(path: Path, threads: int) -> Iterator[None]:
    import onnxruntime_genai as peer

    config, options = peer.Config(str(path)), {"intra_op_num_threads": threads}
    config.overlay(json.dumps({"model": {"decoder": {"session_options": options}}}))
    model, length = peer.Model(config), PROMPT + TOKENS + 1
    for _ in range(2):
        parameters = peer.GeneratorParams(model)
        parameters.set_search_options(do_sample=False, min_length=length, max_length=length)
        generator = peer.Generator(model, parameters)
        yield
        generator.append_tokens(IDS)
        generator.generate_next_token()
        yield
        for _ in range(TOKENS):
            generator.generate_next_token()
        yield


def llama(path: Path, threads: int) -> Iterator[None]:
    import llama_cpp as peer

    logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
    peer.llama_backend_init()
    file = bytes(path.with_suffix(".gguf"))
    model = peer.llama_model_load_from_file(file, peer.llama_model_default_params())
    ids = (peer.llama_token * PROMPT)(*IDS.tolist())
    for flash_attention in range(2):
        options = peer.llama_context_default_params()
        options.n_ctx, options.flash_attn_type = PROMPT + TOKENS + 1, flash_attention
        options.n_threads = options.n_threads_batch = threads
        context = peer.llama_init_from_model(model, options)
        yield
        for counts in [PROMPT], [1] * TOKENS:
            if any(peer.llama_decode(context, peer.llama_batch_get_one(ids, n)) for n in counts):
                sys.exit("llama.cpp could not decode")
            yield
        peer.llama_free(context)


PEERS = {"llama.cpp": ("llama-cpp-python", llama), "GenAI": ("onnxruntime-genai", genai)}


def print_rates(peer: str, path: str, threads: str) -> None:
    moments = [time.perf_counter() for _ in PEERS[peer][1](Path(path), int(threads))]
    least = np.diff(np.reshape(moments, (-1, 3))).min(0)
    print(json.dumps(dict(zip(RATES, [PROMPT, TOKENS] / least, strict=True))))


def race(settings: Settings, path: Path, threads: int, peers: list[str]) -> dict[str, list[Row]]:
    rows: dict[str, list[Row]] = {name: [] for name in ["raddle", *peers]}
    code = f"import sys; sys.path.insert(0, sys.argv.pop(1)); import {__name__} as own\n"
    code += "own.print_rates(*sys.argv[1:])"
    with pinned(threads):
        for _ in range(settings.rounds):
            rows["raddle"].append(settings.bench(path / "model.onnx", *FLAGS, threads=threads))
            for name in peers:
                printed = output_of(sys.executable, "-c", code, ROOT / "bench", name, path, threads)
                rows[name].append(json.loads(printed))
    return rows


def decoders(settings: Settings) -> Table:
    """SmolLM2 in 4 bits and in f32, beside llama.cpp and ONNX Runtime GenAI"""
    folders, notes = settings.cases("decoders", DECODERS)
    peers = [name for name, (package, _) in PEERS.items() if settings.has(name, package)]
    headings = ["model", "threads", "prompt, tokens/s", *peers, "generation, tokens/s", *peers]
    table = Table([*headings, "of the bandwidth"], notes)
    narrow: dict[str, list[float]] = {rate: [] for rate in RATES}
    for path in [folder / precision for folder in folders for precision in PRECISIONS]:
        for threads in settings.threads:
            rows = race(settings, path, threads, peers)
            cells = [f"{DECODERS[path.parent.name].split('/')[1]}, {path.name}", str(threads)]
            for rate in RATES:
                own, *others = (max(row[rate] for row in each) for each in rows.values())
                cells += [digits(own), *(f"{own / other:.2f}" for other in others)]
                narrow[rate] += [own / max(others)] if others and path.name == "int4" else []
            moved, bandwidth = (
                max(row[key] for row in rows["raddle"])
                for key in ("gb_per_s", "bandwidth_gb_per_s")
            )
            table.add(*cells, f"{moved / bandwidth:.0%}")
    if all(narrow.values()):
        reading, generating = map(span, narrow.values())
        table.summary = (
            f"SmolLM2 in 4 bits reads a prompt {reading} times as fast as with the faster of "
            f"llama.cpp and ONNX Runtime GenAI, and generates {generating} times as fast."
        )
    return table
