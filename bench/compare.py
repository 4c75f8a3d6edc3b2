"""Time raddle and its peers side by side, on folders from export_models.py or export_ops.py.

    python compare.py models FOLDER... [--threads N] [--peers ort,openvino] [--rounds 3]
    python compare.py ops FOLDER... [--threads N] [--peers ort] [--rounds 3]
    python compare.py check FOLDER... [--threads N]

models  Each round starts a fresh process for raddle and then for each peer, on the same cores,
        so that a busy spell of the machine falls on all alike. `speed` is the peer's least time
        over raddle's: above 1, raddle is faster. `cold` is from the file to ready to run with an
        empty cache, and `load` with a full one. RSS is the peak of the process, which for a peer
        includes Python and NumPy.
ops     The same, with each peer's time for a call that does nothing (the call_overhead folder
        beside the others) taken off its times, and the geometric mean of the speeds.
check   Runs raddle alone, and compares its outputs with expected/, to 1e-4 of the largest value.

The exit status is 1 if anything failed or gave a wrong result.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import peers

TOLERANCE = 1e-4
PEER_TIMEOUT_S = 600
OVERHEAD_CASE = "call_overhead"
BUILT_RADDLE = Path(__file__).resolve().parent.parent / "target" / "release" / "raddle"

Row = dict[str, Any]


class Failed(Exception):
    pass


def peak_rss_mib(pid: int) -> float:
    # The peak that wait4 reports would include this process's, and the C compiler's.
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except OSError:
        return 0
    return next((int(line.split()[1]) for line in lines if line.startswith("VmHWM")), 0) / 1024


@dataclass
class Raddle:
    program: Path
    threads: int

    def call(self, action: str, folder: Path, cache: str, *flags: str) -> tuple[str, float]:
        """What the command printed, and its peak RSS."""
        command = [str(self.program), action, str(folder / "model.onnx"), *flags]
        command += ["--inputs", str(folder / "inputs"), "--threads", str(self.threads)]
        environment = os.environ | {"RADDLE_CACHE": cache}
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
            with subprocess.Popen(command, env=environment, stdout=out, stderr=errors) as process:
                rss = 0.0
                while process.poll() is None:
                    time.sleep(0.05)
                    rss = max(rss, peak_rss_mib(process.pid))
            out.seek(0)
            errors.seek(0)
            if process.returncode != 0:
                raise Failed(f"raddle exited {process.returncode}: {errors.read().strip()}")
            return out.read(), rss

    def bench(self, folder: Path, cache: str, seconds: float) -> Row:
        printed, rss = self.call("bench", folder, cache, "--json", "--seconds", str(seconds))
        row: Row = json.loads(printed)
        return row | {"load_s": row["compile_s"], "peak_rss_mib": rss}

    def error(self, folder: Path, cache: str) -> float:
        """The largest difference from expected/, as a share of an output's largest value."""
        names = sorted(path.name for path in (folder / "expected").glob("*.npy"))
        if not names:
            raise Failed("it has no expected outputs")
        with tempfile.TemporaryDirectory() as output:
            self.call("run", folder, cache, "--output", output)
            got = [np.load(Path(output, name)) for name in names]
        try:
            _, error = peers.compare(got, [np.load(folder / "expected" / name) for name in names])
        except ValueError as mismatch:
            raise Failed(str(mismatch)) from None
        if error > TOLERANCE:
            raise Failed(f"raddle's error is {error:.1e}, past the tolerance of {TOLERANCE:.0e}")
        return error


def time_peer(peer: str, folder: Path, threads: int, seconds: float) -> Row:
    with tempfile.TemporaryDirectory() as scratch:
        model, inputs, outputs = peers.with_static_shapes(folder, Path(scratch))
        job = peers.Job(peer, str(folder), str(model), scratch, inputs, outputs, threads, seconds)
        return peers.run_peer(job, PEER_TIMEOUT_S)


def best(rounds: list[Row]) -> Row:
    """The least times and the most memory, or the first round that went wrong."""
    for row in rounds:
        if row.get("status", "ok") != "ok":
            return row
    least = {key: min(row[key] for row in rounds) for key in ("min_ms", "median_ms", "load_s")}
    return rounds[0] | least | {"peak_rss_mib": max(row["peak_rss_mib"] for row in rounds)}


def race(raddle: Raddle, folder: Path, args: argparse.Namespace) -> dict[str, Row]:
    rounds: dict[str, list[Row]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as cache:
        cold_s = raddle.bench(folder, cache, 0)["compile_s"]
        error = raddle.error(folder, cache)
        for _ in range(args.rounds):
            rounds["raddle"].append(raddle.bench(folder, cache, args.seconds))
            for peer in args.peers:
                rounds[peer].append(time_peer(peer, folder, args.threads, args.seconds))
    rows = {name: best(each) for name, each in rounds.items()}
    rows["raddle"] |= {"cold_s": cold_s, "relative_error": error}
    for peer in args.peers:
        if "load_s" in rows[peer]:
            rows[peer]["cold_s"] = rows[peer].get("compile_s", 0) + rows[peer]["load_s"]
    return rows


def call_overheads(args: argparse.Namespace) -> dict[str, float]:
    folder = args.folders[0].with_name(OVERHEAD_CASE)
    if not folder.is_dir():
        sys.exit(f"{folder} is missing; write it with export_ops.py")
    overheads = {}
    for peer in args.peers:
        row = best([time_peer(peer, folder, args.threads, 0.2) for _ in range(args.rounds)])
        overheads[peer] = row.get("min_ms", 0.0)
        print(f"taking {overheads[peer] * 1e3:.2f} us off each time of {peer}")
    return overheads


# Heading, key and format of each numeric column.
COLUMNS = [
    ("min ms", "min_ms", ".4f"),
    ("median ms", "median_ms", ".4f"),
    ("speed", "speed", ".2f"),
    ("RSS MiB", "peak_rss_mib", ".0f"),
    ("cold s", "cold_s", ".2f"),
    ("load s", "load_s", ".3f"),
    ("error", "relative_error", ".1e"),
]


def print_row(case: str, runtime: str, row: Row) -> None:
    cells = [format(row[key], spec) if key in row else "-" for _, key, spec in COLUMNS]
    status = row.get("reason") or row.get("status", "ok")
    print(peers.table_line(case, runtime, cells, status), flush=True)


def compare(raddle: Raddle, args: argparse.Namespace) -> bool:
    overheads = call_overheads(args) if args.mode == "ops" else {}
    speeds: dict[str, list[float]] = defaultdict(list)
    all_well = True
    print(peers.table_line("case", "runtime", [heading for heading, _, _ in COLUMNS], "status"))
    for folder in args.folders:
        if overheads and folder.name == OVERHEAD_CASE:
            continue
        try:
            rows = race(raddle, folder, args)
        except Failed as failure:
            rows = {"raddle": {"status": "failed", "reason": str(failure)}}
        for name, row in rows.items():
            if row.get("status", "ok") != "ok":
                all_well = False
            elif name != "raddle":
                for key in ("min_ms", "median_ms"):
                    row[key] -= overheads.get(name, 0)
                if row["min_ms"] > 0:
                    row["speed"] = row["min_ms"] / rows["raddle"]["min_ms"]
                    speeds[name].append(row["speed"])
            print_row(folder.name, name, row)
    for peer, ratios in speeds.items():
        mean = statistics.geometric_mean(ratios)
        print(
            f"against {peer}: geometric mean {mean:.2f} of {len(ratios)}, least {min(ratios):.2f}"
        )
    return all_well


def check(raddle: Raddle, folders: list[Path]) -> bool:
    all_well = True
    with tempfile.TemporaryDirectory() as cache:
        for folder in folders:
            try:
                outcome = f"ok, error {raddle.error(folder, cache):.1e}"
            except Failed as failure:
                outcome, all_well = f"failed: {failure}", False
            print(f"{folder.name:<28}{outcome}", flush=True)
    return all_well


def parse_arguments(cores: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mode", choices=["models", "ops", "check"])
    parser.add_argument("folders", nargs="+", type=lambda text: Path(text).resolve())
    parser.add_argument("--threads", type=int, default=1, help="default: 1")
    parser.add_argument("--peers", type=lambda text: text.split(","), default=["ort"])
    parser.add_argument("--rounds", type=int, default=3, help="default: 3")
    parser.add_argument("--seconds", type=float, default=1, help="of each round; default: 1")
    parser.add_argument("--raddle", type=Path, default=BUILT_RADDLE, help="default: release build")
    args = parser.parse_args()
    if not args.raddle.is_file():
        parser.error(f"{args.raddle} is missing; run `cargo build --release`, or give --raddle")
    if unknown := [peer for peer in args.peers if peer not in peers.PEERS]:
        parser.error(f"unknown peer {unknown[0]}; choose from {', '.join(peers.PEERS)}")
    if missing := [folder for folder in args.folders if not (folder / "model.onnx").is_file()]:
        parser.error(f"no model.onnx in {missing[0]}")
    if not 1 <= args.threads <= cores:
        parser.error(f"--threads must be from 1 to {cores}, the physical cores available")
    if args.rounds < 1:
        parser.error("--rounds must be 1 or more")
    return args


def main() -> None:
    cores = peers.physical_cores()
    args = parse_arguments(len(cores))
    raddle = Raddle(args.raddle.resolve(), args.threads)
    if args.mode == "check":
        sys.exit(0 if check(raddle, args.folders) else 1)
    # Every child inherits this, the C compiler too. To choose other cores, start under taskset.
    os.sched_setaffinity(0, cores[-args.threads :])
    sys.exit(0 if compare(raddle, args) else 1)


if __name__ == "__main__":
    main()
