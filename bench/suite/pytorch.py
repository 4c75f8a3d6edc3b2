"""The back end of `torch.compile`, beside Inductor."""

import json
import statistics
import sys
from pathlib import Path

from suite.harness import Failed, Missing, Row, Settings, Table, digits, output_of, pinned, span

CASES = {
    "resnet18": "ResNet18",
    "mobilenetv3_large_100": "MobileNetV3",
    "bert": "BERT, 6 layers",
    "llama": "Llama, 6 layers",
    "pairwise": "log-density of 2000 points",
}
TOLERANCE = 1e-4


def timed(settings: Settings, name: str, backend: str, threads: int) -> Row:
    script = Path(__file__).with_name("torch_peer.py")
    printed = output_of(sys.executable, script, name, backend, threads, settings.seconds)
    row: Row = json.loads(printed.splitlines()[-1])
    if not row["error"] <= TOLERANCE:
        raise Failed(f"{name}: the error of {backend} is {row['error']:.1e}")
    return row


def pytorch(settings: Settings) -> Table:
    """torch.compile with raddle, beside Inductor"""
    if not settings.has("PyTorch", "torch"):
        raise Missing("PyTorch was not installed")
    table = Table(["case", "threads", "ms", "Inductor", "first call, s", "Inductor's, s"])
    speeds, starts = [], []
    for name in (own for own in CASES if own in (settings.only or CASES)):
        for threads in settings.threads:
            with pinned(threads):
                rounds = [
                    [timed(settings, name, backend, threads) for backend in ("raddle", "inductor")]
                    for _ in range(settings.rounds)
                ]
            own, peer, own_first, peer_first = (
                min(each[side][key] for each in rounds)
                for key in ("min_ms", "first_s")
                for side in (0, 1)
            )
            speeds.append(peer / own)
            starts.append(peer_first / own_first)
            cells = digits(own), f"{peer / own:.2f}", f"{own_first:.1f}", f"{peer_first:.1f}"
            table.add(CASES[name], str(threads), *cells)
    table.notes.append(f"The geometric mean is {statistics.geometric_mean(speeds):.2f}.")
    table.summary = (
        f"With `torch.compile`, programs run {span(speeds)} times as fast as with Inductor, "
        f"and their first call ends {min(starts):.0f} to {max(starts):.0f} times sooner."
    )
    return table
