"""Time raddle beside autotuned Devito, on folders from export_stencils.py.

    python compare_stencils.py FOLDER... [--threads N] [--rounds 3] [--devito-python PYTHON]

Each round starts a fresh process for raddle and then for Devito, on the same cores. The rates are
the best of all rounds, in 10^9 points a second, and `speed` is raddle's over Devito's. `rounds` has
the least and the greatest of that ratio within one round.

The exit status is 1 if the sums of the final fields differ by more than 1e-5 of their size.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import export_stencils

HERE = Path(__file__).resolve().parent
TOLERANCE = 1e-5


def printed(*command: object) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr}")
    return done.stdout


def race(folder: Path, args: argparse.Namespace) -> bool:
    case = json.loads((folder / "case.json").read_text())
    name, size, steps = case["kernel"], case["size"], case["steps"]
    program = [folder / "program.mlir", "--inputs", folder / "inputs", "--threads", args.threads]
    with tempfile.TemporaryDirectory() as output:
        printed(args.raddle, "run", *program, "--output", output)
        field = np.load(Path(output, f"arg{steps % export_stencils.buffers(name)}.npy"))
    halo = (field.shape[0] - size) // 2
    checksum = field[halo:-halo, halo:-halo, halo:-halo].sum(dtype=np.float64)
    del field

    peer = [args.devito_python, HERE / "devito_peer.py", name, "--json", "--size", size]
    peer += ["--steps", steps, "--threads", args.threads, "--repeats", args.repeats]
    ours: list[float] = []
    theirs: list[dict[str, Any]] = []
    for _ in range(args.rounds):
        timed = printed(args.raddle, "bench", *program, "--json", "--seconds", args.seconds)
        ours.append(size**3 * steps / json.loads(timed)["min_ms"] / 1e6)
        theirs.append(json.loads(printed(*peer)))
    rates = [report["gpoints_per_s"] for report in theirs]
    ratios = [own / other for own, other in zip(ours, rates, strict=True)]
    error = abs(checksum / theirs[0]["checksum"] - 1)
    print(
        f"{name:<10}{size:>5}{steps:>7}{args.threads:>9}{max(ours):>8.2f}{max(rates):>8.2f}"
        f"{max(ours) / max(rates):>7.2f}{min(ratios):>7.2f}-{max(ratios):.2f}{error:>10.1e}",
        flush=True,
    )
    return bool(error <= TOLERANCE)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=1, help="default: 1")
    parser.add_argument("--rounds", type=int, default=3, help="default: 3")
    parser.add_argument("--seconds", type=float, default=1, help="of raddle's round; default: 1")
    parser.add_argument("--repeats", type=int, default=5, help="of Devito's round; default: 5")
    parser.add_argument("--raddle", type=Path, default=HERE.parent / "target/release/raddle")
    parser.add_argument("--devito-python", default=sys.executable, help="one that has Devito")
    args = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    if not 1 <= args.threads <= len(cores) or args.rounds < 1:
        parser.error(f"--threads must be from 1 to {len(cores)}, and --rounds 1 or more")
    os.sched_setaffinity(0, cores[-args.threads :])
    print("kernel     size  steps  threads  raddle  Devito  speed      rounds  checksum")
    agreements = [race(folder, args) for folder in args.folders]
    sys.exit(0 if all(agreements) else 1)


if __name__ == "__main__":
    main()
