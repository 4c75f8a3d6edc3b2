"""Measure the tuner. Each subcommand starts from an empty database and an empty cache.

rate     checked trials a second, on matmul 512^3 and on the convolution of resnet18_02
peak     the share of the FMA peak that tile_goto reaches on matmul 512^3 within the budget
search   the best time of the guided and of the random search, at equal trials, over five seeds
model    the gain over the rules on folders from export_models.py
"""

from __future__ import annotations

import argparse
import csv
import os
import re
import statistics
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MATMUL = "xtc:matmul:512x512x512"
CONVOLUTION = ROOT / "examples/xtc/graphs/resnet18_02.graph.yaml"


def tune(options: argparse.Namespace, folder: Path, *flags: object) -> str:
    """What the command prints. A wrong result stops the benchmark, and is repeated on stderr."""
    command = [options.raddle, "tune", "--threads", options.threads, *flags]
    done = subprocess.run(
        [str(word) for word in command],
        cwd=folder,
        env=os.environ | {"RADDLE_CACHE": str(folder / "cache")},
        capture_output=True,
        text=True,
    )
    if done.returncode != 0:
        raise SystemExit(f"{done.stdout}{done.stderr}the files are in {folder}")
    return done.stdout


def tune_goto(options: argparse.Namespace, folder: Path, *flags: object) -> list[dict[str, str]]:
    tune(options, folder, MATMUL, "--strategy", "tile_goto", "--csv", "trials.csv", *flags)
    with (folder / "trials.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def fresh(options: argparse.Namespace) -> Path:
    options.work.mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(dir=options.work)).resolve()


def rate(options: argparse.Namespace) -> None:
    cases: list[tuple[str, list[object]]] = [
        ("matmul 512^3", [MATMUL]),
        ("resnet18_02 --node conv", [CONVOLUTION, "--node", "conv"]),
    ]
    for name, flags in cases:
        report = tune(options, fresh(options), *flags, "--budget", options.budget or "15s")
        print(f"{name}: {report.splitlines()[0]}", flush=True)


def peak(options: argparse.Namespace) -> None:
    rows = tune_goto(options, fresh(options), "--budget", options.budget or "60s")
    shares = [float(row["peak"]) for row in rows]
    best = rows[shares.index(max(shares))]
    first = next((f"trial {n + 1}" for n, share in enumerate(shares) if share >= 0.9), "no trial")
    print(f"{len(rows)} trials; 90% of the peak at {first}")
    print(f"best: {float(best['time']) * 1e3:.3f} ms, {max(shares):.1%} of the peak, {best['X']}")


def search(options: argparse.Namespace) -> None:
    best: dict[str, list[float]] = {"guided": [], "random": []}
    for seed in range(options.seeds):
        for method, times in best.items():
            flags = ["--search", method, "--seed", seed, "--trials", options.trials]
            rows = tune_goto(options, fresh(options), *flags, "--seconds", "10ms")
            times.append(min(float(row["time"]) for row in rows) * 1e3)
        guided, random = (times[-1] for times in best.values())
        print(f"seed {seed}: guided {guided:.3f} ms, random {random:.3f} ms", flush=True)
    wins = sum(a < b for a, b in zip(*best.values(), strict=True))
    guided, random = (statistics.geometric_mean(times) for times in best.values())
    print(f"geometric means: guided {guided:.3f} ms, random {random:.3f} ms")
    print(f"guided wins {wins} of {options.seeds}, at {options.trials} trials")


def model(options: argparse.Namespace) -> None:
    for case in (path.resolve() for path in options.models):
        folder = fresh(options)
        flags = ["--inputs", case / "inputs", "--budget", options.budget or "5m"]
        report = tune(options, folder, case / "model.onnx", *flags)
        gains = re.findall(r"^ *[\d.]+ +[\d.]+ +([\d.]+)%", report, re.MULTILINE)
        large = sum(float(gain) > 10 for gain in gains)
        print(f"{case.name} (in {folder}):\n{report}{large} of {len(gains)} kernels gain over 10%")


def main() -> None:
    commands = {each.__name__: each for each in (rate, peak, search, model)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=commands)
    parser.add_argument("models", nargs="*", type=Path, help="for `model`")
    parser.add_argument("--raddle", type=os.path.abspath, default=ROOT / "target/release/raddle")
    parser.add_argument("--work", type=Path, default=ROOT / "target/tuning", help="for databases")
    parser.add_argument("--threads", type=int, default=1, help="of the tuned program")
    parser.add_argument("--budget", help="in place of 15s, 60s and 5m")
    parser.add_argument("--trials", type=int, default=60, help="for `search`")
    parser.add_argument("--seeds", type=int, default=5, help="for `search`")
    options = parser.parse_args()
    if (options.command == "model") != bool(options.models):
        parser.error("`model`, and only `model`, takes folders")
    commands[options.command](options)


if __name__ == "__main__":
    main()
