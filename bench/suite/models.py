"""ONNX models and single operators, beside other runtimes."""

import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from corpus.models import MINILM_RANGES, padded_batch, save_tensors
from corpus.ops import OPS
from suite import peers
from suite.harness import (
    Failed,
    Missing,
    Row,
    Settings,
    Table,
    digits,
    output_of,
    pinned,
    scratch,
    span,
    threads_text,
)
from suite.peers import PEERS

TOLERANCE = 1e-4
PEER_TIMEOUT_S = 600
OVERHEAD_CASE = "call_overhead"
CONVOLUTIONAL = {"resnet18": "ResNet18", "resnet50": "ResNet50", "yolo9000": "YOLO9000"}
TRANSFORMERS = {"minilm": "MiniLM", "bert": "BERT", "vit": "ViT", "gpt2": "DistilGPT2"}
MODELS = CONVOLUTIONAL | TRANSFORMERS
ARCHITECTURES = {
    "mobilenet_v2": "MobileNetV2",
    "mobilenet_v3": "MobileNetV3",
    "efficientnet": "EfficientNet-B0",
    "shufflenet": "ShuffleNetV2",
    "densenet": "DenseNet-121",
    "lraspp": "LR-ASPP",
    "convnext": "ConvNeXt-T",
    "swin": "Swin-T",
    "detr": "DETR",
    "whisper": "Whisper's encoder",
    "wav2vec2": "wav2vec 2.0",
    "t5": "T5-small",
    "llama": "a Llama's cached step",
}


def program(folder: Path) -> list[object]:
    return [folder / "model.onnx", "--inputs", folder / "inputs"]


def outputs_of(
    raddle: Path, folder: Path, threads: int, flags: tuple[str, ...] = ()
) -> list[np.ndarray]:
    """In the order of the names in expected/."""
    paths = sorted((folder / "expected").glob("*.npy"))
    if not paths:
        raise Failed(f"{folder} has no expected outputs")
    with tempfile.TemporaryDirectory() as output:
        output_of(raddle, "run", *program(folder), *flags, "--threads", threads, "--output", output)
        return [np.load(Path(output, path.name)) for path in paths]


def checked_error(
    raddle: Path, folder: Path, threads: int, flags: tuple[str, ...] = (), most: float = TOLERANCE
) -> float:
    """The largest difference from expected/, as a share of an output's largest value."""
    expected = [np.load(path) for path in sorted((folder / "expected").glob("*.npy"))]
    try:
        error = peers.largest_error(outputs_of(raddle, folder, threads, flags), expected)
    except ValueError as mismatch:
        raise Failed(f"{folder.name}: {mismatch}") from None
    if error > most:
        raise Failed(f"{folder.name}: raddle's error of {error:.1e} is past {most:.0e}")
    return error


def is_ok(row: Row) -> bool:
    return bool(row.get("status", "ok") == "ok")


def best(rounds: list[Row]) -> Row:
    """The least times and the most memory, or the first round that failed."""
    if failed := [row for row in rounds if "min_ms" not in row]:
        return failed[0]
    times = "min_ms", "median_ms", "load_s", "cold_s"
    least = {key: min(row[key] for row in rounds) for key in times}
    return (
        min(rounds, key=is_ok)
        | least
        | {"peak_rss_mib": max(row["peak_rss_mib"] for row in rounds)}
    )


@cache
def race(
    settings: Settings,
    folder: Path,
    threads: int,
    names: tuple[str, ...],
    judge: Callable[[Path, Path, int], float] = checked_error,
    flags: tuple[str, ...] = (),
) -> dict[str, Row]:
    """The best round of raddle and of each peer. A round starts a fresh process for each."""
    with pinned(threads), scratch() as work:
        error = judge(settings.raddle, folder, threads)

        def time_raddle() -> Row:
            with scratch():
                cold = replace(settings, seconds=0).bench(*program(folder), *flags, threads=threads)
            row = settings.bench(*program(folder), *flags, threads=threads)
            more = {"cold_s": cold["compile_s"], "relative_error": error}
            return row | more | {"load_s": row["compile_s"]}

        timers: dict[str, Any] = {"raddle": time_raddle}
        model, inputs, outputs = peers.with_static_shapes(folder, work)
        for name in names:
            paths = str(folder), str(model), tempfile.mkdtemp(dir=work)
            job = peers.Job(name, *paths, inputs, outputs, threads, settings.seconds)
            timers[name] = peers.timer(job, PEER_TIMEOUT_S)
        rounds = [{name: run() for name, run in timers.items()} for _ in range(settings.rounds)]
    return {name: best([each[name] for each in rounds]) for name in timers}


def installed(settings: Settings, *default: str) -> tuple[tuple[str, ...], list[str]]:
    """The peers to time, and a note on each that is missing."""
    wanted = settings.peers or default
    names = tuple(name for name in wanted if settings.has(PEERS[name].title, PEERS[name].package))
    absent = [PEERS[name].title for name in wanted if name not in names]
    return names, [f"{title} is missing: it was not installed." for title in absent]


def race_model(
    settings: Settings, folder: Path, threads: int, names: tuple[str, ...]
) -> dict[str, Row]:
    able = tuple(name for name in names if name != "ncnn" or folder.name not in TRANSFORMERS)
    return race(settings, folder, threads, able)


def peer_cell(table: Table, row: Row | None, key: str, over: float = 1, spec: str = ".2f") -> str:
    if row is None:
        return ""
    if is_ok(row):
        return format(row[key] / over, spec)
    table.has_failure = True
    print("a peer went wrong:", row, file=sys.stderr)
    return str(row["status"])


def speeds(settings: Settings, kind: str, titles: dict[str, str], *default: str) -> Table:
    folders, notes = settings.cases(kind, titles)
    names, absent = installed(settings, *default)
    table = Table(["model"], notes + absent)
    for threads in settings.threads:
        table.headings += [f"{threads_text(threads)}, ms", *(PEERS[name].title for name in names)]
    against_fastest = []
    for folder in folders:
        cells = [titles[folder.name]]
        for threads in settings.threads:
            rows = race_model(settings, folder, threads, names)
            own = rows["raddle"]["min_ms"]
            cells += [digits(own), *(peer_cell(table, rows.get(n), "min_ms", own) for n in names)]
        table.add(*cells)
        if times := [rows[n]["min_ms"] for n in names if n in rows and is_ok(rows[n])]:
            against_fastest.append(min(times) / own)
    if against_fastest:
        table.summary = (
            f"With no tuning, on {threads_text(threads)}, {len(against_fastest)} vision and "
            f"language models run {span(against_fastest)} times as fast as with the fastest of "
            f"these runtimes: {', '.join(PEERS[name].title for name in names)}."
        )
    return table


def models(settings: Settings) -> Table:
    """seven models, beside ONNX Runtime, OpenVINO and ncnn"""
    return speeds(settings, "models", MODELS, "ort", "openvino", "ncnn")


def architectures(settings: Settings) -> Table:
    """thirteen further models"""
    return speeds(settings, "architectures", ARCHITECTURES, "ort", "openvino")


def startup(settings: Settings) -> Table:
    """the seven models' times to start, peak memory and error"""
    folders, notes = settings.cases("models", MODELS)
    # With the peers of `models`, a run that measures both tables races only once.
    names, _ = installed(settings, "ort", "openvino", "ncnn")
    threads = settings.threads[-1]
    headings = ["model", "cold compile, s", "cached start, s", "ONNX Runtime's load, s"]
    table = Table([*headings, "peak MiB", "ONNX Runtime's MiB", "error"], notes)
    table.notes.append(f"On {threads_text(threads)}.")
    if "ort" not in names:
        table.notes.append("ONNX Runtime is missing.")
    for folder in folders:
        rows = race_model(settings, folder, threads, names)
        own, peer = rows["raddle"], rows.get("ort")
        table.add(
            MODELS[folder.name],
            f"{own['cold_s']:.2f}",
            f"{own['load_s']:.2f}",
            peer_cell(table, peer, "load_s"),
            f"{own['peak_rss_mib']:.0f}",
            peer_cell(table, peer, "peak_rss_mib", spec=".0f"),
            f"{own['relative_error']:.1e}",
        )
    return table


def operators(settings: Settings) -> Table:
    """single operators on one thread, beside ONNX Runtime and OpenVINO"""
    folders, notes = settings.cases("ops", [name for name in OPS if name != OVERHEAD_CASE])
    empty_call = folders[0].with_name(OVERHEAD_CASE)
    if not empty_call.is_dir():
        raise Missing(f"the case {OVERHEAD_CASE} was not exported")
    names, absent = installed(settings, "ort", "openvino")
    table = Table(["operator", "µs", *(PEERS[name].title for name in names)], notes + absent)
    overheads = race(settings, empty_call, 1, names)
    if failed := [row for row in overheads.values() if not is_ok(row)]:
        raise Failed(f"a peer cannot run {OVERHEAD_CASE}: {failed[0].get('reason')}")
    against_faster = []
    for folder in folders:
        rows = race(settings, folder, 1, names)
        own = rows["raddle"]["min_ms"]
        net = [rows[n] | {"net": rows[n].get("min_ms", 0) - overheads[n]["min_ms"]} for n in names]
        cells = [peer_cell(table, row, "net", own) for row in net]
        table.add(f"`{folder.name}`", digits(own * 1e3), *cells)
        if times := [row["net"] for row in net if is_ok(row) and row["net"] > 0]:
            against_faster.append(min(times) / own)
    if against_faster:
        mean = statistics.geometric_mean(against_faster)
        costs = (f"{overheads[n]['min_ms'] * 1e3:.1f} µs for {PEERS[n].title}" for n in names)
        table.notes.append(f"Against the faster peer, the geometric mean is {mean:.2f}.")
        table.notes.append(f"A call that does nothing takes {' and '.join(costs)}.")
    return table


def ranges(settings: Settings) -> Table:
    """MiniLM compiled once for all sizes, beside a compile for each size"""
    (folder,), _ = settings.cases("models", ["minilm"])
    if not settings.has("ONNX Runtime", "onnxruntime"):
        raise Missing("ONNX Runtime was not installed")
    import onnxruntime

    table = Table(["tokens", "ms", "a compile for that length", "ONNX Runtime"])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)

    def time_length(length: int, work: Path) -> list[float]:
        inputs = padded_batch(1, length)
        save_tensors(work, inputs)
        case = [folder / "model.onnx", "--inputs", work]
        rounds = [
            (
                settings.bench(*case, *MINILM_RANGES, threads=1)["min_ms"],
                settings.bench(*case, threads=1)["min_ms"],
                1e3 * min(peers.time_calls(lambda: session.run(None, inputs), settings.seconds, 3)),
            )
            for _ in range(settings.rounds)
        ]
        return list(np.min(rounds, axis=0))

    with pinned(1), scratch() as work:
        for length in 7, 33, 128, 400:
            own, fixed, peer = time_length(length, work / str(length))
            table.add(str(length), digits(own), f"{fixed / own:.2f}", f"{peer / own:.2f}")
    return table


# The heading, key and format of each column of `compare`.
DETAILS = [
    ("min ms", "min_ms", ".4f"),
    ("median ms", "median_ms", ".4f"),
    ("speed", "speed", ".2f"),
    ("cores busy", "cores", ".2f"),
    ("peak MiB", "peak_rss_mib", ".0f"),
    ("cold s", "cold_s", ".2f"),
    ("load s", "load_s", ".3f"),
    ("error", "relative_error", ".1e"),
]


def compare(settings: Settings, folders: list[Path]) -> Table:
    names, absent = installed(settings, "ort")
    table = Table(["case", "threads", "runtime", *(each[0] for each in DETAILS)], absent)
    for folder, threads in ((folder, count) for folder in folders for count in settings.threads):
        try:
            rows = race(settings, folder, threads, names)
        except Failed as failure:
            rows = {"raddle": {"status": "failed", "reason": str(failure)}}
        for name, row in rows.items():
            if not is_ok(row):
                table.has_failure = True
                table.notes.append(f"{folder.name}, {name}: {row.get('reason', row['status'])}")
            elif name != "raddle":
                row = row | {"speed": row["min_ms"] / rows["raddle"]["min_ms"]}
            cells = [format(row[key], spec) if key in row else "" for _, key, spec in DETAILS]
            table.add(folder.name, str(threads), name, *cells)
    return table
