"""Quantised and 16-bit models, and f32 models under `--precision fast`."""

import statistics
from pathlib import Path

import numpy as np

from suite.harness import Failed, Settings, Table, digits, span, threads_text
from suite.models import MODELS, TRANSFORMERS, checked_error, installed, is_ok, outputs_of, race
from suite.peers import PEERS

# How much further from the f32 outputs than ONNX Runtime's a result may be.
MAX_DISTANCE = 1.25
FAST_TOLERANCE = 2e-3
FAST = ("--precision", "fast")
QUANTIZED = {
    "minilm_int8": "MiniLM, dynamic 8 bits",
    "bert_int8": "BERT, dynamic 8 bits",
    "resnet50_qdq": "ResNet50, QDQ",
    "resnet18_qlinear": "ResNet18, QLinear",
    "mobilenetv2_qdq": "MobileNetV2, QDQ",
    "minilm_q4": "MiniLM, 4-bit weights",
    "minilm_f16": "MiniLM, `f16`",
    "minilm_fused": "MiniLM, fused `f32`",
}


def read(folder: Path) -> list[np.ndarray]:
    return [np.load(path) for path in sorted(folder.glob("*.npy"))]


def distance(raddle: Path, folder: Path, threads: int) -> float:
    """From float/, as a root mean square and a multiple of that of expected/."""
    ratios = []
    for own, peer, true in zip(
        outputs_of(raddle, folder, threads),
        read(folder / "expected"),
        read(folder / "float"),
        strict=True,
    ):
        # Where ONNX Runtime is as good as exact, the last few bits do not count.
        floor = 1e-6 * np.abs(true).max()
        errors = [max(np.sqrt(np.mean(np.square(each - true))), floor) for each in (own, peer)]
        ratios.append(float(errors[0] / errors[1]))
    if not max(ratios) <= MAX_DISTANCE:
        raise Failed(f"{folder.name}: raddle is {max(ratios):.2f} times as far off as ONNX Runtime")
    return max(ratios)


def fast_error(raddle: Path, folder: Path, threads: int) -> float:
    return checked_error(raddle, folder, threads, FAST, FAST_TOLERANCE)


def quantized(settings: Settings) -> Table:
    """eight quantised, 16-bit and fused models, beside ONNX Runtime and OpenVINO"""
    folders, notes = settings.cases("quantized", QUANTIZED)
    names, absent = installed(settings, "ort", "openvino")
    table = Table(["model"], notes + absent)
    for threads in settings.threads:
        table.headings += [f"{threads_text(threads)}, ms", *(PEERS[name].title for name in names)]
    table.headings += ["distance", "peak MiB", "ONNX Runtime's MiB"]
    against_faster: dict[int, list[float]] = {threads: [] for threads in settings.threads}
    for folder in folders:
        cells = [QUANTIZED[folder.name]]
        for threads in settings.threads:
            rows = race(settings, folder, threads, names, distance)
            own = rows["raddle"]
            # A peer's result may be far from expected/, but its time counts if it ran at all.
            speeds = {n: rows[n]["min_ms"] / own["min_ms"] for n in names if "min_ms" in rows[n]}
            cells += [digits(own["min_ms"])]
            cells += [f"{speeds[n]:.2f}" if n in speeds else "refuses" for n in names]
            against_faster[threads] += sorted(speeds.values())[:1]
        memory = [f"{rows[n]['peak_rss_mib']:.0f}" if n in rows else "" for n in ("raddle", "ort")]
        table.add(*cells, f"{own['relative_error']:.2f}", *memory)
    for threads, all_speeds in against_faster.items():
        if all_speeds:
            mean, count = statistics.geometric_mean(all_speeds), threads_text(threads)
            table.notes.append(f"Against the faster peer on {count}, the mean is {mean:.2f}.")
            table.summary = (
                f"{len(all_speeds)} quantised, 16-bit and fused models run {span(all_speeds)} "
                "times as fast as with the faster of ONNX Runtime and OpenVINO."
            )
    return table


def fast(settings: Settings) -> Table:
    """the seven models under --precision fast, beside the fastest peer in f32"""
    folders, notes = settings.cases("models", MODELS)
    names, absent = installed(settings, "ort", "openvino", "ncnn")
    table = Table(["model"], notes + absent)
    for threads in settings.threads:
        table.headings += [f"{threads_text(threads)}, ms", "the fastest peer"]
    table.headings.append("error")
    for folder in folders:
        cells = [MODELS[folder.name]]
        able = tuple(name for name in names if name != "ncnn" or folder.name not in TRANSFORMERS)
        for threads in settings.threads:
            rows = race(settings, folder, threads, able, fast_error, FAST)
            own = rows["raddle"]
            times = [rows[name]["min_ms"] for name in able if is_ok(rows[name])]
            cells += [digits(own["min_ms"]), f"{min(times) / own['min_ms']:.2f}" if times else ""]
        table.add(*cells, f"{own['relative_error']:.1e}")
    return table
